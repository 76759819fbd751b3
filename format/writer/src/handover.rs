//! How a process gives its pool to the launcher's writer.
//!
//! It sends the pool's path over a Unix socket, and the launcher answers once it is draining. Without an
//! answer the process runs a writer itself. The socket is abstract, so a killed launcher leaves no file;
//! as anyone can reach such a socket, each side checks that the other is the same user.

use std::ffi::OsString;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use gprofcollect_format::pool::{Pool, descriptors};
use gprofcollect_format::process::{Process, command_of};
use nix::sys::socket::{MsgFlags, getsockopt, send, sockopt};

const TIMEOUT: Duration = Duration::from_secs(5);
const DISK_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_MESSAGE_BYTES: u64 = 1 << 20;
/// Begins the message of a process that has no pool. No path begins so.
const UNTRACED: u8 = 0;

/// Returns the peer's pid, if it is this user.
fn check_peer(stream: &UnixStream) -> io::Result<i32> {
    let peer = getsockopt(stream, sockopt::PeerCredentials)?;
    if peer.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    stream.set_read_timeout(Some(TIMEOUT))?;
    Ok(peer.pid())
}

/// A plain write could raise SIGPIPE in the host.
fn send_all(stream: &UnixStream, bytes: &[u8]) -> io::Result<()> {
    send(stream.as_raw_fd(), bytes, MsgFlags::MSG_NOSIGNAL)?;
    stream.shutdown(Shutdown::Write)
}

fn receive_all(stream: &UnixStream) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    stream.take(MAX_MESSAGE_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns whether the launcher at `address` now drains the pool.
pub fn offer(address: &[u8], pool: &Pool) -> bool {
    let answer = || {
        let stream = descriptors::connect(address)?;
        check_peer(&stream)?;
        send_all(&stream, pool.path().as_os_str().as_bytes())?;
        stream.set_read_timeout(Some(DISK_TIMEOUT))?;
        let start = Instant::now();
        loop {
            match receive_all(&stream) {
                Ok(answer) => return Ok(!answer.is_empty()),
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                // It has the pool, and is waiting for its disk.
                Err(_) if pool.has_drainer()? => return Ok(true),
                Err(_) if start.elapsed() >= TIMEOUT => return Ok(false),
                Err(_) => {}
            }
        }
    };
    answer().unwrap_or(false)
}

/// Tells the launcher at `address` that this process uses a GPU and runs untraced, so that the dataset says so.
pub fn report_untraced(address: &[u8], process: &Process) -> io::Result<()> {
    let stream = descriptors::connect(address)?;
    check_peer(&stream)?;
    send_all(&stream, &[&[UNTRACED], &process.to_label()[..]].concat())?;
    // The launcher must have it before this process can end.
    receive_all(&stream)?;
    Ok(())
}

/// What a process sends.
pub enum Message {
    /// It offers its pool.
    Pool {
        /// As the launcher sees it.
        pid: i32,
        /// The pool's file.
        path: PathBuf,
    },
    /// It runs untraced.
    Untraced(Box<Process>),
}

/// The launcher's end.
pub struct HandoverListener {
    listener: UnixListener,
    address: String,
}

/// One process's connection. Dropping this declines its pool.
pub struct Connection(UnixStream);

impl HandoverListener {
    /// Opens one at a new address.
    pub fn open() -> io::Result<Self> {
        let address = format!("gprofcollect-{:012x}", gprofcollect_format::process::fresh_id());
        Ok(Self { listener: descriptors::listen(address.as_bytes())?, address })
    }

    /// What to give to [`offer`].
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Waits for the next process. Fails once the listener is closed.
    pub fn next(&self) -> io::Result<Connection> {
        Ok(Connection(self.listener.accept()?.0))
    }

    /// Refuses all further connections, and wakes [`next`](Self::next).
    pub fn close(&self) {
        nix::sys::socket::shutdown(self.listener.as_raw_fd(), nix::sys::socket::Shutdown::Both).ok();
    }
}

impl Connection {
    /// Reads what it has sent.
    pub fn receive(&self) -> io::Result<Message> {
        let pid = check_peer(&self.0)?;
        let bytes = receive_all(&self.0)?;
        Ok(match bytes.strip_prefix(&[UNTRACED]) {
            Some(label) => {
                let process =
                    Process { command: command_of(&pid.to_string()), ..Process::from_label(label)? };
                Message::Untraced(process.into())
            }
            None => Message::Pool { pid, path: OsString::from_vec(bytes).into() },
        })
    }

    /// Tells it that its pool is being drained.
    pub fn accept(self) {
        // One that has stopped waiting finds the pool taken, which tells it as much.
        send_all(&self.0, b"y").ok();
    }
}
