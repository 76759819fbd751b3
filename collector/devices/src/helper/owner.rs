//! The side of the launcher or the traced program.

use std::io::{self, BufRead, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use gprofcollect_format::pool::descriptors;
use gprofcollect_format::process::fresh_id;
use gprofcollect_writer::timeouts::EXIT_PATIENCE;

use super::protocol::{Assignment, Progress};
use crate::monitor::START_PATIENCE;
use crate::settings::Settings;

/// How long to wait for a helper that has begun to write. It leaves the owner time to print its summary.
const WRITE_PATIENCE: Duration = EXIT_PATIENCE.saturating_sub(Duration::from_secs(1));
/// However late the owner is, it reads what has already arrived.
const LEAST_WAIT: Duration = Duration::from_millis(1);

/// Why the telemetry is incomplete.
#[derive(Debug, thiserror::Error)]
pub enum HelperError {
    /// It could not write its files.
    #[error("{0}")]
    Failed(String),
    /// Its newest polls are still in its pool, which is now an orphan.
    #[error("the process that polls the GPUs died")]
    Died,
}

/// A helper process that was started.
pub struct Helper {
    /// The name of its abstract socket.
    address: String,
}

impl Helper {
    /// `spawn` starts a process that calls [`serve`](super::serve). It gets that process's standard input, and the
    /// value of its [`VARIABLE`](super::VARIABLE).
    pub fn start(
        settings: Settings,
        spawn: impl FnOnce(OwnedFd, String) -> io::Result<()>,
    ) -> io::Result<Self> {
        let address = format!("gprofcollect-monitor-{:x}", fresh_id());
        let assignment = Assignment { owner_pid: std::process::id() as i32, settings };
        spawn(descriptors::listen(address.as_bytes())?.into(), serde_json::to_string(&assignment)?)?;
        Ok(Self { address })
    }

    /// Tells it to finish its files.
    pub fn stop(self) -> Stopping {
        Stopping { connection: descriptors::connect(self.address.as_bytes()), since: Instant::now() }
    }
}

/// A helper that was told to stop.
pub struct Stopping {
    connection: io::Result<UnixStream>,
    since: Instant,
}

impl Stopping {
    /// Waits for its files, and not for a driver. A helper that is late is left to finish by itself.
    pub fn wait(self) -> Result<(), HelperError> {
        let connection = match self.connection {
            Ok(connection) => connection,
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => return Err(HelperError::Died),
            // The owner is out of descriptors, perhaps. The helper stops when the owner has gone.
            Err(_) => return Ok(()),
        };
        let mut lines = BufReader::new(&connection).lines();
        let mut patience = START_PATIENCE;
        loop {
            let left = patience.saturating_sub(self.since.elapsed()).max(LEAST_WAIT);
            connection.set_read_timeout(Some(left)).ok();
            let line = match lines.next() {
                Some(Ok(line)) => line,
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                // The helper has been told to stop, and finishes by itself.
                Some(Err(error)) if descriptors::was_closed(&error) => return Ok(()),
                Some(Err(_)) | None => return Err(HelperError::Died),
            };
            match serde_json::from_str(&line) {
                Ok(Progress::Writing) => patience = WRITE_PATIENCE,
                Ok(Progress::Done { error: None }) => return Ok(()),
                Ok(Progress::Done { error: Some(message) }) => return Err(HelperError::Failed(message)),
                Err(_) => return Err(HelperError::Died),
            }
        }
    }
}
