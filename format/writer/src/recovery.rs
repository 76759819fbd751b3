//! Finishes the files of processes whose writers died: from the pool where that is to be had, and else from the
//! journals alone. Each step can be repeated, so a recovery that is killed only has to be run again.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::files::{self, Draft};
use gprofcollect_format::journal::{Block, Journal};
use gprofcollect_format::pool::{AttachError, Drainer};
use gprofcollect_format::process::{Process, fresh_id};
use gprofcollect_format::reader::decode;
use gprofcollect_format::schema::{RANK, Row, cell};
use gprofcollect_format::tables::{monitors, processes};

use crate::control::heartbeat::{HeartbeatFile, LIFETIME, LiveWriter, touch};
use crate::figures::Report;
use crate::join::definitions::Definitions;
use crate::orphans::{is_of_this_boot, never_stored};
use crate::pool_files::pool_path;
use crate::store::retention;
use crate::store::segments::Store;
use crate::writer::Writer;
use crate::writer::callbacks::Callbacks;

/// A reader looks at no more processes than this, since each may be one of a thousand that exit together.
const SAMPLED_PROCESSES: usize = 64;

/// How long a recovery waits for someone else who is finishing a dead process's pool.
const ADOPTER_TIMEOUT: Duration = Duration::from_secs(10);
const ADOPTER_POLL: Duration = Duration::from_millis(10);

/// What has become of the writer of a process whose files are not finished.
#[derive(Debug)]
pub enum State {
    /// It is at work, or is stopped.
    Alive,
    /// It is out of sight, and its heartbeat will count as stopped after this long.
    Undecided(Duration),
    /// It is dead, and has left this pool.
    DeadWithPool(PathBuf),
    /// It is dead, and no pool of its can be used here. The obstacle is `None` if no pool was found.
    Dead(Option<Obstacle>),
}

/// Why a dead process's pool cannot be used.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Obstacle {
    #[error("which is left for {}", .0.display())]
    OfAnotherDataset(PathBuf),
    #[error("its pool is from before a reboot")]
    BeforeReboot,
    #[error("{}", AttachError::NotAPool)]
    Damaged,
    #[error("{}: {cause}", .pool.display())]
    Unusable { pool: PathBuf, cause: AttachError },
}

/// Looks at a dataset's unfinished processes, and finishes them.
pub struct Recovery<'a> {
    dataset: &'a Dataset,
    pool_directories: &'a [PathBuf],
}

/// What [`Recovery::finish`] did.
pub enum Recovered {
    /// It drained the pool.
    Whole(Box<Report>),
    /// It sealed this many blocks of the journals. The process stays incomplete.
    Journals {
        /// The blocks.
        blocks: usize,
        /// Whether there were bytes that are no block, as the end of a write that was cut short is.
        torn: bool,
    },
}

impl<'a> Recovery<'a> {
    /// Pools are looked for where a heartbeat says, and in `pool_directories`.
    pub fn new(dataset: &'a Dataset, pool_directories: &'a [PathBuf]) -> Self {
        Self { dataset, pool_directories }
    }

    /// Whether some writer is known to have died with rows that readers cannot see.
    pub fn is_needed(&self) -> bool {
        let processes = self.dataset.unfinished().unwrap_or_default().into_iter().take(SAMPLED_PROCESSES);
        processes
            .map(|id| self.state(id, SystemTime::now()))
            .any(|state| matches!(state, State::Dead(_) | State::DeadWithPool(_)))
    }

    /// The dead processes that are known only by their pools. The dataset itself may not exist yet.
    pub fn never_stored(&self) -> Vec<i64> {
        never_stored(self.pool_directories, self.dataset)
    }

    /// The time by the clock that stamps the heartbeats, which on a network may not be this host's.
    pub fn file_system_time(&self) -> SystemTime {
        let probe = self.dataset.heartbeat(0).with_file_name(format!(".{:x}", fresh_id()));
        let time = files::append(&probe, b"")
            .and_then(|_| touch(&probe))
            .and_then(|()| probe.metadata()?.modified());
        fs::remove_file(&probe).ok();
        time.unwrap_or_else(|_| SystemTime::now())
    }

    /// The writers that are alive, or may be.
    pub fn live(&self) -> io::Result<Vec<LiveWriter>> {
        let now = self.file_system_time();
        let processes = self.dataset.unfinished()?.into_iter();
        let live = processes.filter(|&id| matches!(self.state(id, now), State::Alive | State::Undecided(_)));
        Ok(live.filter_map(|id| LiveWriter::of(self.dataset, id)).collect())
    }

    /// Waits a while for others who are finishing the pools of this dataset's dead processes. Any job on the host does
    /// that as it starts, and the dataset is to be whole when a recovery ends.
    pub fn wait_for_adopters(&self) {
        let began = Instant::now();
        for process_id in self.dataset.unfinished().unwrap_or_default() {
            let heartbeat = self.dataset.heartbeat(process_id);
            let Some(contents) = HeartbeatFile::read(&heartbeat) else { continue };
            let pool = Path::new(&contents.pool);
            // A writer removes the pool a moment before its heartbeat.
            let is_ending = || {
                !pool.exists()
                    && HeartbeatFile::read(&heartbeat).is_some_and(|now| now.writer_is_alive() == Some(true))
            };
            let mut was_adopted = false;
            while began.elapsed() < ADOPTER_TIMEOUT {
                if Drainer::adopted_label(pool).is_some() {
                    was_adopted = true;
                } else if !(was_adopted && is_ending()) {
                    break;
                }
                thread::sleep(ADOPTER_POLL);
            }
        }
    }

    /// `now` is the [`file_system_time`](Self::file_system_time).
    pub fn state(&self, process_id: i64, now: SystemTime) -> State {
        let heartbeat = self.dataset.heartbeat(process_id);
        let contents = HeartbeatFile::read(&heartbeat);
        let named = contents.as_ref().map(|contents| PathBuf::from(&contents.pool));
        let mut obstacle = None;
        for pool in named
            .into_iter()
            .chain(self.pool_directories.iter().map(|directory| pool_path(directory, process_id)))
        {
            match Drainer::orphan_label(&pool).map(|label| Process::from_label(&label)) {
                Ok(Ok(process)) if process.process_id != process_id => {}
                Ok(Ok(process)) if self.is_a_copy(&process) => {
                    obstacle = Some(Obstacle::OfAnotherDataset(process.output.into()))
                }
                Ok(Ok(process)) if is_of_this_boot(&process) => return State::DeadWithPool(pool),
                Ok(Ok(_)) => obstacle = Some(Obstacle::BeforeReboot),
                Ok(Err(_)) => obstacle = Some(Obstacle::Damaged),
                Err(AttachError::Busy) => return State::Alive,
                Err(AttachError::Io(error)) if error.kind() == io::ErrorKind::NotFound => {}
                Err(cause) => obstacle = Some(Obstacle::Unusable { pool, cause }),
            }
        }
        let age = heartbeat.metadata().and_then(|metadata| metadata.modified()).ok();
        let left = age.and_then(|time| LIFETIME.checked_sub(now.duration_since(time).unwrap_or_default()));
        match (contents.and_then(|contents| contents.writer_is_alive()), left) {
            (Some(true), _) => State::Alive,
            (None, Some(left)) => State::Undecided(left),
            _ => State::Dead(obstacle),
        }
    }

    /// Whether the process's own dataset is another, and is still in its place.
    fn is_a_copy(&self, process: &Process) -> bool {
        let own = Dataset::at(process.output.as_ref());
        let identity = |dataset: &Dataset| {
            dataset.root().metadata().map(|metadata| (metadata.dev(), metadata.ino())).ok()
        };
        own.knows(process.process_id) && identity(&own) != identity(self.dataset)
    }

    /// The process's pid and host, for messages.
    pub fn describe(&self, process_id: i64) -> String {
        let batches = self.dataset.read(processes::TABLE, Some(process_id)).unwrap_or_default();
        if let Some(processes::Row { pid: Some(pid), host: Some(host), .. }) =
            batches.iter().flat_map(processes::Row::all).next()
        {
            return format!("pid {pid} on {host}");
        }
        let batches = self.dataset.read(monitors::TABLE, Some(process_id)).unwrap_or_default();
        match batches.iter().flat_map(monitors::Row::all).next() {
            Some(monitors::Row { host: Some(host), .. }) => format!("the telemetry of {host}"),
            _ => format!("process_id {process_id}"),
        }
    }

    /// Finishes a process whose writer is dead.
    pub fn finish(
        &self,
        process_id: i64,
        pool: Option<&Path>,
        callbacks: Callbacks,
    ) -> io::Result<Recovered> {
        let Some(pool) = pool else { return self.seal_journals(process_id) };
        let writer =
            Writer::adopt_into(pool, Some(self.dataset.root()), |process| process.process_id == process_id);
        let (mut report, _) = writer.map_err(io::Error::other)?.with_callbacks(callbacks).finish();
        match report.failure.take() {
            Some(failure) => Err(io::Error::other(failure)),
            None => Ok(Recovered::Whole(report.into())),
        }
    }

    /// The writer may only have been stopped. Once its drafts are gone and its journals have other names, it can
    /// neither publish over what is done here nor add to what is read.
    fn seal_journals(&self, process_id: i64) -> io::Result<Recovered> {
        let dataset = self.dataset;
        for draft in dataset.work_files(process_id)?.into_iter().filter(|path| Draft::is_one(path)) {
            files::unless_missing(fs::remove_file(&draft)).map_err(files::at(&draft))?;
        }
        let mut blocks = 0;
        let mut torn = false;
        let mut next_commit = 0;
        let mut rank = None;
        let journals = dataset.claim_journals(process_id)?;
        for path in &journals {
            let journal = Journal::read(path)?;
            blocks += journal.blocks.len();
            torn |= journal.torn;
            if let (Some(first), Some(last)) = (journal.blocks.first(), journal.blocks.last()) {
                // Its pool may yet be found, with the entries of the last commit not freed.
                dataset.mark_stored(process_id, first.commit..=last.commit)?;
                next_commit = next_commit.max(last.commit.saturating_add(1));
                rank = rank.or_else(|| rank_in(first));
            }
        }
        retention::tidy(dataset, process_id, next_commit)?;
        let mut store = Store::new(dataset.clone(), Process { process_id, rank, ..Process::default() })?;
        store.replay(&journals, &mut Definitions::default())?;
        files::unless_missing(fs::remove_file(dataset.heartbeat(process_id)))?;
        Ok(Recovered::Journals { blocks, torn })
    }
}

/// The rank of the process that a block is from. Every row has it.
fn rank_in(block: &Block) -> Option<i64> {
    let (_, part) = block.parts.first()?;
    let batches = decode(part.clone()).ok()?;
    cell(batches.iter().find(|batch| batch.num_rows() > 0)?, RANK.name(), 0)
}
