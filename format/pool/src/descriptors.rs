//! Opening files and sockets inside a program that may close every descriptor at any moment, as a daemon does. Its next
//! file would get our number, and then our bytes.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};

/// A program that has just closed everything is far from using this many.
const HIGH_NUMBER: i32 = 512;
/// So many high numbers are used in turn. One that is closed under a thread of ours is then not at once another's.
const HIGH_NUMBERS: u8 = 64;
const ATTEMPTS: usize = 1000;

/// Whether an error says that the program has closed the descriptor.
pub fn was_closed(error: &io::Error) -> bool {
    error.raw_os_error() == Some(Errno::EBADF as i32)
}

fn identity(metadata: Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

/// Gives a descriptor that was just made a high number. `is_ours` tells it from what the program has put in its place.
fn move_high<T: AsFd + From<OwnedFd>>(low: T, is_ours: impl Fn(&T) -> bool) -> io::Result<T> {
    static TURN: AtomicU8 = AtomicU8::new(0);
    let wanted = HIGH_NUMBER + i32::from(TURN.fetch_add(1, Relaxed) % HIGH_NUMBERS);
    let high = match fcntl(&low, FcntlArg::F_DUPFD_CLOEXEC(wanted)) {
        // SAFETY: the descriptor has just been made, and nothing else owns it.
        Ok(number) => Some(T::from(unsafe { OwnedFd::from_raw_fd(number) })),
        Err(Errno::EBADF) => None,
        // The limit on descriptors is lower.
        Err(_) if is_ours(&low) => return Ok(low),
        Err(_) => None,
    };
    if is_ours(&low) {
        drop(low);
    } else {
        // That number is now free, or the program's.
        std::mem::forget(low);
    }
    high.filter(is_ours).ok_or_else(|| Errno::EBADF.into())
}

/// Makes the attempts to open one file.
struct Opener<'a> {
    options: OpenOptions,
    path: &'a Path,
}

impl<'a> Opener<'a> {
    fn new(options: &OpenOptions, path: &'a Path) -> Self {
        Self { options: options.clone(), path }
    }

    fn attempt(&mut self) -> io::Result<File> {
        let low = self.options.open(self.path)?;
        // If it had to be new, the file that a further attempt finds is ours.
        self.options.create_new(false);
        // If the file has been renamed meanwhile, it is opened again.
        let wanted = self.path.metadata().map(identity).ok();
        move_high(low, |file| file.metadata().is_ok_and(|metadata| Some(identity(metadata)) == wanted))
    }
}

fn persist<T>(attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let settled =
        std::iter::repeat_with(attempt).take(ATTEMPTS).find(|result| !result.as_ref().is_err_and(was_closed));
    settled.unwrap_or_else(|| Err(Errno::EBADF.into()))
}

/// Opens a file under a number that the program will not soon reuse.
pub fn open(options: &OpenOptions, path: &Path) -> io::Result<File> {
    let mut opener = Opener::new(options, path);
    persist(|| opener.attempt())
}

/// Runs `work` on the file, and again on a new descriptor if the program has closed the last.
pub fn with<T>(
    options: &OpenOptions,
    path: &Path,
    mut work: impl FnMut(&File) -> io::Result<T>,
) -> io::Result<T> {
    let mut opener = Opener::new(options, path);
    persist(|| {
        let file = opener.attempt()?;
        let result = work(&file);
        close(file);
        result
    })
}

/// Dropping a `File` that the program has closed would abort a debug build.
fn close(file: File) {
    nix::unistd::close(file).ok();
}

/// The names in a directory, without `.` and `..`.
pub fn names_in(directory: &Path) -> io::Result<Vec<OsString>> {
    let mut opener = Opener::new(File::options().read(true), directory);
    persist(|| {
        let mut entries = Dir::from_fd(opener.attempt()?.into())?;
        let names: Result<Vec<_>, _> =
            entries.iter().map(|entry| entry.map(|entry| entry.file_name().to_owned())).collect();
        // Its `drop` panics if the program has closed the descriptor.
        std::panic::catch_unwind(AssertUnwindSafe(|| drop(entries))).ok();
        Ok(names?
            .into_iter()
            .map(|name| OsString::from_vec(name.into_bytes()))
            .filter(|name| name != "." && name != "..")
            .collect())
    })
}

/// Writes each byte once, whatever becomes of the descriptor meanwhile. `options` must append.
/// Returns whether the file still had its name afterwards.
pub fn append(options: &OpenOptions, path: &Path, mut bytes: &[u8]) -> io::Result<bool> {
    with(options, path, |mut file| {
        while !bytes.is_empty() {
            match file.write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => bytes = &bytes[written..],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        let written = identity(file.metadata()?);
        Ok(path.metadata().is_ok_and(|named| identity(named) == written))
    })
}

fn new_socket() -> io::Result<OwnedFd> {
    let is_unused = |socket: &UnixStream| {
        socket.local_addr().is_ok_and(|address| address.is_unnamed()) && socket.peer_addr().is_err()
    };
    persist(|| {
        let low = socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?;
        Ok(move_high(UnixStream::from(low), is_unused)?.into())
    })
}

/// Connects to an abstract socket.
pub fn connect(name: &[u8]) -> io::Result<UnixStream> {
    let stream = new_socket()?;
    socket::connect(stream.as_raw_fd(), &UnixAddr::new_abstract(name)?)?;
    Ok(stream.into())
}

/// Opens an abstract socket for others to connect to.
pub fn listen(name: &[u8]) -> io::Result<UnixListener> {
    let listener = new_socket()?;
    socket::bind(listener.as_raw_fd(), &UnixAddr::new_abstract(name)?)?;
    socket::listen(&listener, Backlog::MAXCONN)?;
    Ok(listener.into())
}
