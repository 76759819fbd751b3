//! A dataset's directory: a folder of Parquet files per table, and the journals.
//!
//! Every file's name holds its process's id, so any number of writers share a dataset with no coordination.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use arrow_array::RecordBatch;
use nix::libc::O_DIRECTORY;

use crate::encode::Builder;
use crate::error::DatasetError;
use crate::file_name::{FileName, text_of};
use crate::files::{self, Draft, is_writable_directory};
use crate::pool::descriptors;
use crate::reader::read_whole;
use crate::schema::Table;
use crate::tables::{TABLES, monitors, processes};

/// Marks a directory as a dataset. It has no leading dot, so that `cp -r DIR/*` takes it along.
const MARKER: &str = "gprofcollect.txt";
const MARKER_TEXT: &str = "This is a gprofcollect dataset: each folder is a table of Parquet files.\n\
                           If a job was killed, `gprofcollect recover` on this directory adds its last rows.\n";
const JOURNALS: &str = ".journal";
const HEARTBEATS: &str = ".live";
const INDEXES: &str = ".index";
const CLAIMED: &str = "claimed.journal";
/// Gives a table without rows its schema. Readers take the schema from the first file, so this sorts last.
const PLACEHOLDER: &str = "z-empty.parquet";

/// A file that says which commits of a process were stored from a journal that has gone since.
pub struct StoredMark {
    /// That process.
    pub process_id: i64,
    /// Those commits.
    pub commits: RangeInclusive<u64>,
    /// The file.
    pub path: PathBuf,
}

impl StoredMark {
    fn parse(path: PathBuf) -> Option<Self> {
        let (process, commits) = text_of(&path).strip_suffix(".stored")?.split_once('-')?;
        let (first, last) = commits.split_once('.')?;
        Some(Self {
            process_id: parse_process_id(process)?,
            commits: first.parse().ok()?..=last.parse().ok()?,
            path,
        })
    }
}

/// A journal, as its name describes it.
#[allow(missing_docs)]
pub struct JournalFile {
    pub process_id: i64,
    pub first_commit: u64,
    pub path: PathBuf,
}

/// What all processes have in the folder of journals, oldest first.
#[derive(Default)]
#[allow(missing_docs)]
pub struct JournalFolder {
    pub journals: Vec<JournalFile>,
    pub stored_marks: Vec<StoredMark>,
}

/// A dataset.
#[derive(Clone, Debug)]
pub struct Dataset {
    root: PathBuf,
}

impl Dataset {
    /// The key of the [`lease`](Self::lease) that `compact` holds.
    pub const COMPACTION: i64 = 0;

    /// A dataset that exists, for reading.
    pub fn at(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// A dataset that should exist. The error is one line that names the cause and the fix.
    pub fn open(root: &Path) -> io::Result<Self> {
        let cause = match descriptors::open(File::options().read(true).custom_flags(O_DIRECTORY), root) {
            Ok(_) if root.join(MARKER).exists() => return Ok(Self::at(root)),
            Ok(_) => io::Error::other(format!("it has no {MARKER}")),
            Err(error) => error,
        };
        Err(DatasetError::NotADataset { root: root.into(), cause }.into())
    }

    /// Finds most reasons for [`create`](Self::create) to fail, and writes nothing.
    pub fn check(root: &Path) -> io::Result<()> {
        let existing =
            root.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(Path::new("."));
        if !is_writable_directory(existing) {
            let cause = format!("{} is not a writable directory", existing.display());
            return Err(not_writable(root, io::Error::new(ErrorKind::PermissionDenied, cause)));
        }
        // A rival writes the marker before anything else, so it has to be looked for last.
        let has_entries = descriptors::names_in(root).is_ok_and(|names| !names.is_empty());
        if has_entries && !root.join(MARKER).exists() {
            let cause = "it is not empty, and is not a gprofcollect dataset";
            return Err(not_writable(root, io::Error::new(ErrorKind::DirectoryNotEmpty, cause)));
        }
        Ok(())
    }

    /// Makes `root` a dataset, if it is missing or empty, and adds any tables that it lacks.
    /// The error is one line that names the cause and the fix.
    pub fn create(root: &Path) -> io::Result<Self> {
        Self::check(root)?;
        let dataset = Self::at(root);
        dataset.lay_out().map_err(|error| not_writable(root, error))?;
        Ok(dataset)
    }

    fn lay_out(&self) -> io::Result<()> {
        fs::create_dir_all(&self.root)?;
        let marker = self.root.join(MARKER);
        match descriptors::append(
            File::options().append(true).create_new(true),
            &marker,
            MARKER_TEXT.as_bytes(),
        ) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ => {}
        }
        for folder in TABLES.iter().map(|table| table.name).chain([JOURNALS, HEARTBEATS]) {
            let folder = self.root.join(folder);
            fs::create_dir_all(&folder).map_err(files::at(&folder))?;
            if !is_writable_directory(&folder) {
                return Err(files::at(&folder)(ErrorKind::PermissionDenied.into()));
            }
        }
        // A dataset that lacks a table can be from an earlier release, whose placeholders lack columns too. The
        // missing ones come last, so that an interrupted attempt is made again.
        let placeholder = |table: &Table| self.root.join(table.name).join(PLACEHOLDER);
        let (present, missing): (Vec<&Table>, Vec<&Table>) =
            TABLES.iter().copied().partition(|table| placeholder(table).exists());
        if !missing.is_empty() {
            for table in present.into_iter().chain(missing) {
                files::replace(placeholder(table), &Builder::new(table).finish(&Default::default()).file?)?;
            }
        }
        Ok(())
    }

    /// Its directory.
    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The file with a process's rows from commit `first` on. Newer formats sort first.
    pub fn file(&self, table: &Table, process_id: i64, first: u64) -> PathBuf {
        self.file_named(table, &FileName::Segment { process_id, number: first })
    }

    /// The path of any file of a table.
    pub fn file_named(&self, table: &Table, name: &FileName) -> PathBuf {
        self.root.join(table.name).join(name.text())
    }

    /// The [index](crate::index) of a process's files.
    pub fn index(&self, process_id: i64) -> PathBuf {
        self.root.join(INDEXES).join(format!("{process_id:012x}"))
    }

    /// The file that names the one process that does some task for all.
    pub fn lease(&self, key: i64) -> PathBuf {
        self.root.join(HEARTBEATS).join(format!(".lease-{key:012x}"))
    }

    /// The journal that those rows wait in.
    pub fn journal(&self, process_id: i64, first: u64) -> PathBuf {
        self.root.join(JOURNALS).join(format!("{process_id:012x}-{first:010}.journal"))
    }

    /// The commit that a journal is named by.
    pub fn first_commit_of(journal: &Path) -> Option<u64> {
        let (_process, rest) = text_of(journal).split_once('-')?;
        let (first_commit, _extensions) = rest.split_once('.')?;
        first_commit.parse().ok()
    }

    /// A process's journals, oldest first.
    pub fn journals(&self, process_id: i64) -> io::Result<Vec<PathBuf>> {
        files::list(&self.root.join(JOURNALS), &format!("{process_id:012x}-"), ".journal")
    }

    /// Renames a process's journals, so that a writer that is still alive starts new ones. Returns them all.
    pub fn claim_journals(&self, process_id: i64) -> io::Result<Vec<PathBuf>> {
        let mut claimed = Vec::new();
        for path in self.journals(process_id)? {
            let new = path.with_extension(CLAIMED);
            // If an earlier claim has that name, this one waits for the next recovery.
            if path.to_string_lossy().ends_with(CLAIMED) {
                claimed.push(path);
            } else if !new.exists() {
                fs::rename(&path, &new).map_err(files::at(&path))?;
                claimed.push(new);
            }
        }
        Ok(claimed)
    }

    /// Leaves an empty file, which says that these commits were stored, for when their
    /// journal has gone.
    pub fn mark_stored(&self, process_id: i64, commits: RangeInclusive<u64>) -> io::Result<()> {
        let path =
            self.journal(process_id, *commits.start()).with_extension(format!("{}.stored", commits.end()));
        files::append(&path, b"")?;
        Ok(())
    }

    /// The files that [`mark_stored`](Self::mark_stored) has left.
    pub fn stored_marks(&self, process_id: i64) -> io::Result<Vec<StoredMark>> {
        let paths = files::list(&self.root.join(JOURNALS), &format!("{process_id:012x}-"), ".stored")?;
        Ok(paths.into_iter().filter_map(StoredMark::parse).collect())
    }

    /// Lists the folder of journals, which a copy made with `cp DIR/*` lacks.
    pub fn journal_folder(&self) -> io::Result<JournalFolder> {
        let mut folder = JournalFolder::default();
        let paths = match files::list(&self.root.join(JOURNALS), "", "") {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(folder),
            paths => paths?,
        };
        for path in paths {
            if !text_of(&path).ends_with(".journal") {
                folder.stored_marks.extend(StoredMark::parse(path));
            } else if let Some(process_id) = text_of(&path).get(..12).and_then(parse_process_id)
                && let Some(first_commit) = Self::first_commit_of(&path)
            {
                folder.journals.push(JournalFile { process_id, first_commit, path });
            }
        }
        Ok(folder)
    }

    /// The file that a process's writer keeps touching.
    pub fn heartbeat(&self, process_id: i64) -> PathBuf {
        self.root.join(HEARTBEATS).join(format!("{process_id:012x}"))
    }

    /// Whether a process has begun to write here.
    pub fn knows(&self, process_id: i64) -> bool {
        [processes::TABLE, monitors::TABLE].iter().any(|table| self.file(table, process_id, 0).exists())
    }

    /// The processes that have a journal or a heartbeat. They are being written, or need recovery.
    pub fn unfinished(&self) -> io::Result<Vec<i64>> {
        let mut processes = BTreeSet::new();
        for (folder, suffix) in [(JOURNALS, ".journal"), (HEARTBEATS, "")] {
            // A copy made with `cp DIR/*` has neither.
            let folder = self.root.join(folder);
            if !folder.exists() {
                continue;
            }
            for path in files::list(&folder, "", suffix)? {
                processes.extend(text_of(&path).get(..12).and_then(parse_process_id));
            }
        }
        Ok(processes.into_iter().collect())
    }

    /// A process's files in a table's folder, hidden ones included.
    fn owned(&self, table: &Table, process_id: i64) -> io::Result<Vec<PathBuf>> {
        let mut paths = files::list(&self.root.join(table.name), "", "")?;
        paths.retain(|path| owner_of(path) == Some(process_id));
        Ok(paths)
    }

    /// The files that a process's writer has published in a table, oldest first, each with its first commit.
    pub fn files_of(&self, table: &Table, process_id: i64) -> io::Result<Vec<(u64, PathBuf)>> {
        let with_first_commit = |path: PathBuf| match FileName::of(&path)? {
            FileName::Segment { number, .. } => Some((number, path)),
            _ => None,
        };
        Ok(self.owned(table, process_id)?.into_iter().filter_map(with_first_commit).collect())
    }

    /// A process's drafts and other hidden files.
    pub fn work_files(&self, process_id: i64) -> io::Result<Vec<PathBuf>> {
        let mut paths = files::list(&self.root.join(HEARTBEATS), &format!(".{process_id:012x}."), "")?;
        for table in TABLES {
            paths.extend(
                self.owned(table, process_id)?.into_iter().filter(|path| text_of(path).starts_with('.')),
            );
        }
        Ok(paths)
    }

    /// The drafts of merged files and of indexes, which only `compact` makes.
    pub fn compaction_drafts(&self) -> io::Result<Vec<PathBuf>> {
        let is_of_merged_file = |draft: &Path| {
            let name = text_of(draft).split_inclusive(".parquet").next().unwrap_or_default();
            FileName::parse(name.trim_start_matches('.')).is_some_and(|name| name.is_compacted())
        };
        let mut drafts = Vec::new();
        for folder in TABLES.iter().map(|table| table.name).chain([INDEXES]) {
            let mut hidden = match files::list(&self.root.join(folder), ".", "") {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                hidden => hidden?,
            };
            hidden.retain(|path| Draft::is_one(path) && (folder == INDEXES || is_of_merged_file(path)));
            drafts.append(&mut hidden);
        }
        Ok(drafts)
    }

    /// The rows in a table's files: those of one process, or all. It is for writers, and
    /// readers take a [snapshot](crate::snapshot), which has the journals too.
    pub fn read(&self, table: &Table, process_id: Option<i64>) -> io::Result<Vec<RecordBatch>> {
        let paths = match process_id {
            Some(id) => self.files_of(table, id)?.into_iter().map(|(_, path)| path).collect(),
            None => files::list(&self.root.join(table.name), "", ".parquet")?,
        };
        let mut batches = Vec::new();
        for path in paths {
            batches.extend(read_whole(&path)?);
        }
        Ok(batches)
    }
}

fn parse_process_id(digits: &str) -> Option<i64> {
    i64::from_str_radix(digits, 16).ok()
}

/// The process that a table's file, or a draft of one, belongs to. Its id follows the format.
fn owner_of(path: &Path) -> Option<i64> {
    parse_process_id(text_of(path).split('-').nth(1)?)
}

fn not_writable(root: &Path, cause: io::Error) -> io::Error {
    DatasetError::NotWritable { root: root.into(), cause }.into()
}
