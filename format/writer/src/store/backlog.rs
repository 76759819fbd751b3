//! Blocks that wait for a disk that has stalled. Each is a file in a folder beside the pool, so it is in shared memory
//! and outlives its writer as the pool does.

use std::collections::VecDeque;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::files;
use gprofcollect_format::journal::{Block, Journal};
use gprofcollect_format::pool::descriptors;

use super::segments::Store;
use crate::room;

/// Its limit, in pools. A row takes about a tenth of the room of its record.
const POOLS: u64 = 4;
/// Under `--max-size` it all has to fit at once, so it takes at most this part of the limit.
const PARTS_OF_MAX_SIZE: u64 = 32;

struct WaitingBlock {
    commit: u64,
    bytes: u64,
}

pub struct Backlog {
    folder: PathBuf,
    /// Oldest first.
    blocks: VecDeque<WaitingBlock>,
    bytes: u64,
    limit: u64,
}

fn folder_of(pool: &Path) -> PathBuf {
    pool.with_extension("backlog")
}

fn block_path(folder: &Path, commit: u64) -> PathBuf {
    folder.join(format!("{commit:020}"))
}

/// Anyone can make a folder of that name in a shared directory.
fn is_private(folder: &Path) -> bool {
    folder.symlink_metadata().is_ok_and(|metadata| {
        metadata.is_dir() && metadata.uid() == nix::unistd::geteuid().as_raw() && metadata.mode() & 0o077 == 0
    })
}

fn read(path: &Path) -> io::Result<Block> {
    Journal::read(path)?.blocks.pop().ok_or_else(|| files::at(path)(io::ErrorKind::InvalidData.into()))
}

/// Whether a pool's backlog has the whole block of this commit.
pub fn holds(pool: &Path, commit: u64) -> bool {
    let folder = folder_of(pool);
    is_private(&folder) && read(&block_path(&folder, commit)).is_ok()
}

/// Removes a pool's backlog, if it has one.
pub fn remove(pool: &Path) {
    let folder = folder_of(pool);
    if is_private(&folder) {
        for block in files::list(&folder, "", "").unwrap_or_default() {
            fs::remove_file(block).ok();
        }
        fs::remove_dir(folder).ok();
    }
}

/// Makes a journal of what an earlier writer left. Returns whether a block before `next_commit` could not be read.
pub fn inherit(pool: &Path, dataset: &Dataset, process_id: i64, next_commit: u64) -> io::Result<bool> {
    let folder = folder_of(pool);
    if !is_private(&folder) {
        return Ok(false);
    }
    let mut is_damaged = false;
    let mut journal = None;
    for path in files::list(&folder, "", "")? {
        match read(&path) {
            // The write that had stalled went through.
            Ok(block) if journal.is_none() && Store::has_commit(dataset, process_id, block.commit)? => {}
            Ok(block) => {
                let journal = journal.get_or_insert_with(|| {
                    // A journal of this name can hold only the torn start of this block.
                    let journal = dataset.journal(process_id, block.commit);
                    fs::remove_file(&journal).ok();
                    journal
                });
                block.append_to(journal)?;
            }
            Err(error) if error.kind() != io::ErrorKind::InvalidData => return Err(error),
            Err(_) => is_damaged |= path != block_path(&folder, next_commit),
        }
        fs::remove_file(&path).map_err(files::at(&path))?;
    }
    fs::remove_dir(folder).ok();
    Ok(is_damaged)
}

impl Backlog {
    pub fn new(pool: &Path, pool_bytes: u64, max_size: Option<u64>) -> Self {
        let limit = (POOLS * pool_bytes).min(max_size.map_or(u64::MAX, |size| size / PARTS_OF_MAX_SIZE));
        Self { folder: folder_of(pool), blocks: VecDeque::new(), bytes: 0, limit }
    }

    pub fn len(&self) -> usize {
        self.blocks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// The program needs shared memory too, so this takes about a quarter of what is free there at most.
    pub fn has_room(&self) -> bool {
        self.bytes < self.limit
            && room::free_bytes(&self.folder).is_none_or(|free| free > 3 * self.bytes + self.limit / 16)
    }

    pub fn push(&mut self, block: &Block) -> io::Result<()> {
        DirBuilder::new().mode(0o700).create(&self.folder).ok();
        if !is_private(&self.folder) {
            return Err(files::at(&self.folder)(io::ErrorKind::PermissionDenied.into()));
        }
        let path = block_path(&self.folder, block.commit);
        let bytes = block.to_bytes();
        if let Err(error) = descriptors::append(File::options().create(true).append(true), &path, &bytes) {
            fs::remove_file(&path).ok();
            return Err(files::at(&path)(error));
        }
        self.blocks.push_back(WaitingBlock { commit: block.commit, bytes: bytes.len() as u64 });
        self.bytes += bytes.len() as u64;
        Ok(())
    }

    pub fn oldest(&self) -> io::Result<Block> {
        let WaitingBlock { commit, .. } = self.blocks.front().ok_or(io::ErrorKind::NotFound)?;
        read(&block_path(&self.folder, *commit))
    }

    pub fn remove_oldest(&mut self) {
        if let Some(WaitingBlock { commit, bytes }) = self.blocks.pop_front() {
            fs::remove_file(block_path(&self.folder, commit)).ok();
            self.bytes -= bytes;
        }
        if self.blocks.is_empty() {
            fs::remove_dir(&self.folder).ok();
        }
    }
}
