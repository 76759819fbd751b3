//! Opening files inside a program that may close every descriptor at any moment, as a daemon does. Its next
//! file would get our number, and then our bytes.
#![allow(unsafe_code)]

use std::fs::{File, Metadata, OpenOptions};
use std::io::{self, Write};
use std::os::fd::FromRawFd;
use std::os::unix::fs::MetadataExt;
use std::panic::AssertUnwindSafe;
use std::path::Path;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};

/// A program that has just closed everything is far from using this many.
const HIGH_NUMBER: i32 = 512;
const ATTEMPTS: usize = 1000;

fn was_closed(error: &io::Error) -> bool {
    error.raw_os_error() == Some(Errno::EBADF as i32)
}

fn identity(metadata: Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

fn open_once(options: &OpenOptions, path: &Path) -> io::Result<File> {
    let low = options.open(path)?;
    let high = match fcntl(&low, FcntlArg::F_DUPFD_CLOEXEC(HIGH_NUMBER)) {
        // SAFETY: the descriptor has just been made, and nothing else owns it.
        Ok(number) => Some(unsafe { File::from_raw_fd(number) }),
        Err(Errno::EBADF) => None,
        // The limit on descriptors is lower.
        Err(_) => return Ok(low),
    };
    // If the file has been renamed meanwhile, it is opened again.
    let wanted = path.metadata().map(identity).ok();
    let is_ours = |file: &File| file.metadata().is_ok_and(|metadata| Some(identity(metadata)) == wanted);
    if !is_ours(&low) {
        // That number is now free, or the program's.
        std::mem::forget(low);
    }
    high.filter(is_ours).ok_or_else(|| Errno::EBADF.into())
}

fn persist<T>(attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let settled =
        std::iter::repeat_with(attempt).take(ATTEMPTS).find(|result| !result.as_ref().is_err_and(was_closed));
    settled.unwrap_or_else(|| Err(Errno::EBADF.into()))
}

/// Opens a file under a number that the program will not soon reuse.
pub fn open(options: &OpenOptions, path: &Path) -> io::Result<File> {
    persist(|| open_once(options, path))
}

/// Runs `work` on the file, and again on a new descriptor if the program has closed the last.
pub fn with<T>(
    options: &OpenOptions,
    path: &Path,
    mut work: impl FnMut(&File) -> io::Result<T>,
) -> io::Result<T> {
    persist(|| {
        let file = open_once(options, path)?;
        let result = work(&file);
        close(file);
        result
    })
}

/// Dropping a `File` that the program has closed would abort a debug build.
fn close(file: File) {
    nix::unistd::close(file).ok();
}

/// The names in a directory that are UTF-8, without `.` and `..`.
pub fn names_in(directory: &Path) -> io::Result<Vec<String>> {
    persist(|| {
        let mut entries = Dir::from_fd(open_once(File::options().read(true), directory)?.into())?;
        let names: Result<Vec<_>, _> =
            entries.iter().map(|entry| entry.map(|entry| entry.file_name().to_owned())).collect();
        // Its `drop` panics if the program has closed the descriptor.
        std::panic::catch_unwind(AssertUnwindSafe(|| drop(entries))).ok();
        Ok(names?
            .into_iter()
            .filter_map(|name| name.into_string().ok())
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
