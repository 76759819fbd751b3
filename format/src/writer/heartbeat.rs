//! How a writer shows that it is alive, to readers on any host. Pids do not cross containers and a parallel
//! file system may have no locks, so it keeps touching a file.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use serde::{Deserialize, Serialize};

use crate::{files, process};

const INTERVAL: Duration = Duration::from_secs(2);
/// A heartbeat that is older has stopped.
pub const LIFETIME: Duration = Duration::from_secs(10);

/// What the file says.
#[derive(Serialize, Deserialize)]
pub struct Whereabouts {
    pub pool: OsString,
    /// The boot and the pid namespace, in which the next two name the writer's process.
    scope: String,
    pid: u32,
    started: Option<String>,
}

fn scope() -> String {
    format!(
        "{} {}",
        process::boot_id().trim(),
        fs::read_link("/proc/self/ns/pid").unwrap_or_default().display()
    )
}

/// When a process started, as the kernel prints it. `None` if there is none that runs.
fn start_time(pid: &str) -> Option<String> {
    let stat = String::from_utf8_lossy(&files::read(format!("/proc/{pid}/stat").as_ref()).ok()?).into_owned();
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
    fields.nth(18).map(Into::into)
}

impl Whereabouts {
    pub fn own(pool: &Path) -> Self {
        Self { pool: pool.into(), scope: scope(), pid: std::process::id(), started: start_time("self") }
    }

    pub fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&files::read(path).ok()?).ok()
    }

    /// `None` if that cannot be seen from here.
    pub fn writer_is_alive(&self) -> Option<bool> {
        // `/proc` can be another namespace's.
        let sees_pids = start_time(&std::process::id().to_string()) == start_time("self");
        (self.scope == scope() && self.started.is_some() && sees_pids)
            .then(|| start_time(&self.pid.to_string()) == self.started)
    }
}

/// Sets a file's time to now, by the clock of its file system.
pub fn touch(path: &Path) -> io::Result<()> {
    Ok(utimensat(
        AT_FDCWD,
        path,
        &TimeSpec::UTIME_NOW,
        &TimeSpec::UTIME_NOW,
        UtimensatFlags::NoFollowSymlink,
    )?)
}

pub struct Heartbeat {
    path: PathBuf,
    pool: PathBuf,
    text: Vec<u8>,
    last: Instant,
}

impl Heartbeat {
    pub fn start(path: PathBuf, pool: &Path) -> io::Result<Self> {
        let whereabouts = Whereabouts::own(pool);
        let heartbeat =
            Self { path, pool: pool.into(), text: serde_json::to_vec(&whereabouts)?, last: Instant::now() };
        files::replace(heartbeat.path.clone(), &heartbeat.text)?;
        Ok(heartbeat)
    }

    /// Failures are left to the writes that matter to report.
    pub fn beat(&mut self) {
        if self.last.elapsed() >= INTERVAL {
            self.last = Instant::now();
            // A writer that was stopped for long may have been taken for dead.
            touch(&self.path).or_else(|_| files::replace(self.path.clone(), &self.text)).ok();
            // Writes through a mapping do not show in a file's time, by which stale pools are judged.
            touch(&self.pool).ok();
        }
    }

    pub fn stop(self) {
        fs::remove_file(self.path).ok();
    }
}
