//! File operations whose errors name the path, and which keep no descriptor open: a host program may
//! close ours, and its next file would get our bytes.

use std::fs::{self, File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::time::SystemTime;

use nix::unistd::{AccessFlags, access};

use crate::pool::descriptors;

static OPERATIONS_ENDED: AtomicU64 = AtomicU64::new(0);

/// Counts this process's operations on files that have ended. While it rises, the file system is slow, and not hung.
pub fn operations_ended() -> u64 {
    OPERATIONS_ENDED.load(Relaxed)
}

/// Counts an operation that has ended, and passes its result on.
pub(crate) fn noted<T>(result: T) -> T {
    OPERATIONS_ENDED.fetch_add(1, Relaxed);
    result
}

/// Tells a file from one that has replaced it. The number of an inode is not enough, since that is soon used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    inode: u64,
    size: u64,
    modified: Option<SystemTime>,
}

impl Identity {
    /// That of the file that has this metadata.
    pub fn of(metadata: &Metadata) -> Self {
        Self { inode: metadata.ino(), size: metadata.len(), modified: metadata.modified().ok() }
    }
}

/// Whether this user can create files in `path`.
pub fn is_writable_directory(path: &Path) -> bool {
    path.is_dir() && access(path, AccessFlags::W_OK | AccessFlags::X_OK).is_ok()
}

/// Adds a path to an error's message.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Appends to a file, which is created if need be. Returns false if someone renamed or removed it meanwhile.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<bool> {
    noted(descriptors::append(File::options().create(true).append(true), path, bytes)).map_err(at(path))
}

/// A file's contents.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let read = |mut file: &File| {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map(|_| bytes)
    };
    let bytes = descriptors::with(File::options().read(true), path, read).map_err(at(path));
    // The kernel's own files answer while a disk hangs, so reading them is no sign of progress.
    if path.starts_with("/proc") || path.starts_with("/sys") { bytes } else { noted(bytes) }
}

/// For a change to a file that someone else may have removed first.
pub fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Waits until a file or directory is on disk.
pub fn sync(path: &Path) -> io::Result<()> {
    match noted(descriptors::with(File::options().read(true), path, File::sync_data)) {
        // Some file systems cannot sync a directory.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        result => result.map_err(at(path)),
    }
}

/// The paths in a directory, sorted, whose names start and end as given.
pub fn list(directory: &Path, prefix: &str, suffix: &str) -> io::Result<Vec<PathBuf>> {
    let names = descriptors::names_in(directory).map_err(at(directory))?.into_iter();
    let mut paths: Vec<_> = names
        .filter_map(|name| name.into_string().ok())
        .filter(|name| name.starts_with(prefix) && name.ends_with(suffix))
        .map(|name| directory.join(name))
        .collect();
    paths.sort();
    Ok(paths)
}

/// Differs between hosts and containers, which can have the same pids.
fn random_tag() -> i64 {
    (RandomState::new().hash_one(()) >> 16) as i64
}

/// A file that is being written, hidden from readers until it is whole.
pub struct Draft {
    work: PathBuf,
    path: PathBuf,
}

impl Draft {
    /// Starts an empty draft of `path`, apart from any other writer's.
    pub fn new(path: PathBuf) -> io::Result<Self> {
        static TAG: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(random_tag()));
        let name = path.file_name().unwrap_or_default().display();
        let tag = TAG.fetch_add(1, Relaxed);
        // A forked child has the same tags.
        let work = path.with_file_name(format!(".{name}.{tag:x}-{:x}.part", std::process::id()));
        append(&work, b"")?;
        Ok(Self { work, path })
    }

    /// Whether a file is some writer's draft.
    pub fn is_one(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "part")
    }

    /// Where it is until it is published.
    pub fn work_path(&self) -> &Path {
        &self.work
    }

    /// Adds to it.
    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        // Were it created again after someone removed it, a file without its start would be published.
        noted(descriptors::append(File::options().append(true), &self.work, bytes))
            .map(drop)
            .map_err(at(&self.work))
    }

    /// Gives it its name, replacing any file there, once it is on disk.
    pub fn publish(self) -> io::Result<()> {
        sync(&self.work)?;
        fs::rename(&self.work, &self.path).map_err(at(&self.path))
    }

    /// The directory that it is in.
    pub fn directory(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // Already gone if it was published.
        fs::remove_file(&self.work).ok();
    }
}

/// Writes a whole file, so that a reader sees the old one or the new one.
pub fn replace(path: PathBuf, bytes: &[u8]) -> io::Result<()> {
    let draft = Draft::new(path)?;
    draft.append(bytes)?;
    draft.publish()
}
