//! File operations whose errors name the path, and which keep no descriptor open: a host program may
//! close ours, and its next file would get our bytes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// Adds a path to an error's message.
pub fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Appends to a file, which is created if need be.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    File::options()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(bytes))
        .map_err(at(path))
}

/// Waits until a file or directory is on disk.
pub fn sync(path: &Path) -> io::Result<()> {
    match File::open(path).and_then(|file| file.sync_data()) {
        // Some file systems cannot sync a directory.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
        result => result.map_err(at(path)),
    }
}

/// The paths in a directory, sorted, whose names start and end as given.
pub fn list(directory: &Path, prefix: &str, suffix: &str) -> io::Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(directory).map_err(at(directory))? {
        let entry = entry?;
        if entry.file_name().to_str().is_some_and(|name| name.starts_with(prefix) && name.ends_with(suffix)) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

/// A file that is being written, hidden from readers until it is whole.
pub struct Draft {
    work: PathBuf,
    path: PathBuf,
}

impl Draft {
    /// Starts an empty draft of `path`. Drafts of one path that can exist together need different tags.
    pub fn new(path: PathBuf, tag: u64) -> io::Result<Self> {
        let work =
            path.with_file_name(format!(".{}.{tag:x}.part", path.file_name().unwrap_or_default().display()));
        File::create(&work).map_err(at(&work))?;
        Ok(Self { work, path })
    }

    /// Adds to it.
    pub fn append(&self, bytes: &[u8]) -> io::Result<()> {
        // Were it created again after someone removed it, a file without its start would be published.
        let file = File::options().append(true).open(&self.work);
        file.and_then(|mut file| file.write_all(bytes)).map_err(at(&self.work))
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
    let draft = Draft::new(path, crate::process::fresh_id().cast_unsigned())?;
    draft.append(bytes)?;
    draft.publish()
}
