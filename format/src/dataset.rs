//! A dataset's directory: a folder of Parquet files per table, and the journals.
//!
//! Every file's name holds its process's id, so any number of writers share a dataset with no coordination.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;

use crate::encode::{Builder, decode};
use crate::options::is_writable_directory;
use crate::schema::Table;
use crate::tables::TABLES;
use crate::{FORMAT_VERSION, files};

/// Marks a directory as a dataset. It has no leading dot, so that `cp -r DIR/*` takes it along.
const MARKER: &str = "gprofcollect.txt";
const MARKER_TEXT: &str = "This is a gprofcollect dataset: each folder is a table of Parquet files.\n";
const JOURNALS: &str = ".journal";
/// Gives a table without rows its schema. Readers take the schema from the first file, so this sorts last.
const PLACEHOLDER: &str = "z-empty.parquet";

/// A dataset.
#[derive(Clone, Debug)]
pub struct Dataset {
    root: PathBuf,
}

impl Dataset {
    /// A dataset that exists, for reading.
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// Finds most reasons for [`create`](Self::create) to fail, and writes nothing.
    pub fn check(root: &Path) -> io::Result<()> {
        let existing =
            root.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
        if !is_writable_directory(existing) {
            let cause = format!("{} is not a writable directory", existing.display());
            return Err(refusal(root, &io::Error::new(ErrorKind::PermissionDenied, cause)));
        }
        // A rival writes the marker before anything else, so it has to be looked for last.
        let has_entries = fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_some());
        if has_entries && !root.join(MARKER).exists() {
            let cause = "it is not empty, and is not a gprofcollect dataset";
            return Err(refusal(root, &io::Error::new(ErrorKind::DirectoryNotEmpty, cause)));
        }
        Ok(())
    }

    /// Makes `root` a dataset, if it is missing or empty, and adds any tables that it lacks.
    /// The error is one line that names the cause and the fix.
    pub fn create(root: &Path) -> io::Result<Self> {
        Self::check(root)?;
        let dataset = Self::at(root);
        dataset.lay_out().map_err(|error| refusal(root, &error))?;
        Ok(dataset)
    }

    fn lay_out(&self) -> io::Result<()> {
        fs::create_dir_all(&self.root)?;
        match File::create_new(self.root.join(MARKER)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            marker => marker?.write_all(MARKER_TEXT.as_bytes())?,
        }
        for folder in TABLES.iter().map(|table| table.name).chain([JOURNALS]) {
            let folder = self.root.join(folder);
            fs::create_dir_all(&folder).map_err(files::at(&folder))?;
            if !is_writable_directory(&folder) {
                return Err(files::at(&folder)(ErrorKind::PermissionDenied.into()));
            }
        }
        for table in TABLES {
            let placeholder = self.root.join(table.name).join(PLACEHOLDER);
            if !placeholder.exists() {
                files::replace(placeholder, &Builder::new(table).finish(&Default::default()).file?)?;
            }
        }
        Ok(())
    }

    /// Its directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The file with a process's rows from commit `first` on. Newer formats sort first.
    pub(crate) fn file(&self, table: &Table, process_id: i64, first: u64) -> PathBuf {
        self.root.join(table.name).join(format!(
            "f{:03}-{}.parquet",
            999 - FORMAT_VERSION,
            span(process_id, first)
        ))
    }

    /// The journal that those rows wait in.
    pub(crate) fn journal(&self, process_id: i64, first: u64) -> PathBuf {
        self.root.join(JOURNALS).join(format!("{}.journal", span(process_id, first)))
    }

    /// A process's journals, oldest first.
    pub fn journals(&self, process_id: i64) -> io::Result<Vec<PathBuf>> {
        files::list(&self.root.join(JOURNALS), &format!("{process_id:012x}-"), ".journal")
    }

    /// The rows in a table's files: those of one process, or all. Rows in journals are not among them.
    pub fn read(&self, table: &Table, process_id: Option<i64>) -> io::Result<Vec<RecordBatch>> {
        let owner = process_id.map_or_else(String::new, |id| format!("-{id:012x}-"));
        let mut batches = Vec::new();
        for path in files::list(&self.root.join(table.name), "", ".parquet")? {
            if path.file_name().is_some_and(|name| name.to_string_lossy().contains(&owner)) {
                batches
                    .extend(fs::read(&path).and_then(|file| decode(file.into())).map_err(files::at(&path))?);
            }
        }
        Ok(batches)
    }
}

fn span(process_id: i64, first: u64) -> String {
    format!("{process_id:012x}-{first:010}")
}

fn refusal(root: &Path, cause: &io::Error) -> io::Error {
    let message =
        format!("cannot write the trace to {}: {cause}; choose another output directory", root.display());
    io::Error::new(cause.kind(), message)
}
