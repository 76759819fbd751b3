//! Pools whose process and writer both died, as those of forked workers do when they end with `_exit`.

use std::path::{Path, PathBuf};

use super::Writer;
use crate::dataset::Dataset;
use crate::files;
use crate::pool::Drainer;
use crate::process::{self, Process};
use crate::tables::processes;

const PREFIX: &str = "gprofcollect-";
const SUFFIX: &str = ".pool";

/// The path of a process's pool.
pub fn pool_path(directory: &Path, process: &Process) -> PathBuf {
    directory.join(format!("{PREFIX}{:012x}{SUFFIX}", process.process_id))
}

/// Writes this user's orphaned pools into their datasets, and frees them. With `only`, just that dataset's.
///
/// A pool is left alone if its dataset cannot be seen from here, or if the clocks have restarted since.
pub fn finish_orphans(directories: &[PathBuf], only: Option<&Path>) {
    let boot_id = process::boot_id();
    let welcome = |process: &Process| {
        let dataset = Dataset::at(process.output.as_ref());
        process.boot_id == boot_id
            && only.is_none_or(|only| only == dataset.root())
            && dataset.file(processes::TABLE, process.process_id, 0).exists()
    };
    for pool in
        directories.iter().flat_map(|directory| files::list(directory, PREFIX, SUFFIX).unwrap_or_default())
    {
        if Drainer::orphan_label(&pool)
            .is_some_and(|label| Process::from_label(&label).is_ok_and(|process| welcome(&process)))
        {
            Writer::adopt(&pool, welcome).map(Writer::finish).ok();
        }
    }
}
