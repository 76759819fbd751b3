//! The writer: drains one pool into a dataset. The launcher runs one per process, and a process that has
//! no launcher runs its own.
//!
//! A commit journals the rows, and only then frees their entries. So when a writer leaves or dies, the
//! next one goes on from the pool and the dataset alone, and each record is stored exactly once.

mod definitions;
mod disk;
mod join;
mod ledger;
mod orphans;
mod rows;
mod status;
mod store;

use std::io;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use self::join::Join;
use self::ledger::Ledger;
pub use self::orphans::{finish_orphans, pool_path};
pub use self::status::{Exit, Status};
use self::store::Store;
use crate::clock;
use crate::dataset::Dataset;
use crate::pool::{AttachError, Drainer};
use crate::process::Process;
use crate::summary::Report;

const BUSY_PAUSE: Duration = Duration::from_millis(5);
const IDLE_PAUSE: Duration = Duration::from_millis(40);
const COMMIT_INTERVAL: Duration = Duration::from_millis(500);
/// The share of the pool that one commit should hold: large row groups, with room left while it lasts.
const COMMIT_SHARE: f64 = 0.2;
/// The seconds between seals. The first rows are readable soon, and a long run makes few files.
const SEAL_SECONDS: [u64; 4] = [10, 60, 300, 600];
const MAX_SEGMENT_BYTES: usize = 128 << 20;

/// A thread to run a writer on. Demangling deep templates needs its large stack.
pub fn thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new().name(name.into()).stack_size(16 << 20)
}

/// Drains one pool.
pub struct Writer {
    drainer: Drainer,
    join: Join,
    ledger: Ledger,
    store: Store,
    status: Status,
    /// The share of the pool that is drained and not committed.
    held: f64,
    committed_at: Instant,
    sealed_at: Instant,
    seals: usize,
}

impl Writer {
    /// Takes on a pool, if `welcome` accepts its process, and creates its dataset if need be.
    /// Whatever an earlier writer left is finished first.
    pub fn adopt(pool: &Path, welcome: impl FnOnce(&Process) -> bool) -> Result<Self, AttachError> {
        let mut found = None;
        let drainer = Drainer::attach_with(pool, |label, commit| {
            let process =
                Some(Process::from_label(label)?).filter(welcome).ok_or(io::ErrorKind::InvalidInput)?;
            let dataset = Dataset::create(process.output.as_ref())?;
            let stored = Store::has_commit(&dataset, process.process_id, commit)?;
            found = Some((process, dataset));
            Ok(stored)
        })?;
        let (process, dataset) = found.ok_or(AttachError::NotAPool)?;

        let mut join = Join::new(process.clone());
        let mut ledger = Ledger::new(&process);
        let mut store = Store::new(dataset.clone(), process.clone())?;
        let mut status = Status::new(dataset.clone(), process.clone());
        store.replay(&mut join.definitions)?;
        if drainer.commit_number() > 0 {
            ledger.restore(&dataset, &process)?;
            join.report.attached = status.restore()?;
        }
        status.write()?;
        join.read_clocks();
        let now = Instant::now();
        Ok(Self {
            drainer,
            join,
            ledger,
            store,
            status,
            held: 0.0,
            committed_at: now,
            sealed_at: now,
            seals: 0,
        })
    }

    /// Writes until the process ends or `leave` is set. Unparking the thread makes it look at once.
    pub fn run(mut self, leave: &AtomicBool) -> (Report, Status) {
        let mut pause = BUSY_PAUSE;
        loop {
            let leaving = leave.load(SeqCst);
            // A pool whose file has been removed still works, but only its owner can end it.
            if self.drainer.is_closed() || self.drainer.owner_is_alive().is_ok_and(|alive| !alive) {
                return self.finish();
            }
            if leaving {
                return self.leave();
            }
            let drained = self.step();
            pause = if drained > 0.0 { BUSY_PAUSE } else { IDLE_PAUSE.min(pause * 2) };
            if drained < COMMIT_SHARE / 2.0 {
                std::thread::park_timeout(pause);
            }
        }
    }

    /// Drains once, and commits and seals if that is due. Returns the share of the pool that it drained.
    pub fn step(&mut self) -> f64 {
        let drained = self.drainer.drain(|entry| self.join.add(entry));
        self.held += drained;
        if self.held >= COMMIT_SHARE
            || self.committed_at.elapsed() >= COMMIT_INTERVAL
            || self.drainer.commit_is_awaited()
            || (self.held > 0.0 && self.drainer.usage() >= 0.6)
        {
            self.commit();
        }
        let interval = Duration::from_secs(SEAL_SECONDS[self.seals.min(SEAL_SECONDS.len() - 1)]);
        let open_bytes = self.store.open_bytes();
        if (open_bytes > 0 && self.sealed_at.elapsed() >= interval) || open_bytes >= MAX_SEGMENT_BYTES {
            self.seal();
        }
        drained
    }

    /// Journals what has been drained, and frees it. Rows that cannot be stored are counted and freed too,
    /// so that the program runs on.
    fn commit(&mut self) {
        self.ledger.report_drops(&self.drainer.books(), &mut self.join);
        if let Some((backend, libraries)) = self.join.backend.take() {
            let written = self.status.set_backend(backend, libraries);
            self.note(written);
        }
        let rows = self.join.take();
        let block = (!rows.is_empty()).then(|| self.store.journal(self.drainer.commit_number(), &rows));
        self.drainer.commit();
        (self.held, self.committed_at) = (0.0, Instant::now());
        let result = match block {
            None => Ok(()),
            Some(Ok(block)) => {
                self.join.stored();
                self.store.file(&block)
            }
            Some(Err(error)) => {
                self.join.not_stored(&rows);
                Err(error)
            }
        };
        self.note(result);
    }

    fn seal(&mut self) {
        self.join.read_clocks();
        self.commit();
        let sealed = self.store.seal(&self.join.definitions);
        self.note(sealed);
        (self.sealed_at, self.seals) = (Instant::now(), self.seals + 1);
    }

    fn note(&mut self, result: io::Result<()>) {
        if let Err(error) = result {
            self.join.report.failure.get_or_insert_with(|| error.to_string());
        }
    }

    fn seal_and_wait(&mut self) {
        self.seal();
        let published = self.store.wait();
        self.note(published);
        for kernel in self.join.definitions.kernels().filter(|kernel| kernel.usage.calls > 0) {
            self.join
                .report
                .usage
                .entry(kernel.name().unwrap_or("(no name)").into())
                .or_default()
                .add(kernel.usage);
        }
    }

    /// Ends the dataset of a process that has ended: what is in flight becomes `unfinished` rows.
    pub fn finish(mut self) -> (Report, Status) {
        self.status.end(clock::now(), Exit::from_note(self.drainer.note()));
        self.drainer.drain_unfinished(|entry| self.join.add(entry));
        self.commit();
        self.ledger.close(&self.drainer.books(), &mut self.join);
        self.seal_and_wait();

        let report = &self.join.report;
        let counted = !self.ledger.has_unknown_loss && report.losses.values().all(Option::is_some);
        let written = self.status.set_complete(counted && report.failure.is_none());
        self.note(written);
        let mut report = self.join.report;
        if let Err(error) = self.drainer.close() {
            report.failure.get_or_insert_with(|| format!("cannot remove the pool: {error}"));
        }
        (report, self.status)
    }

    /// Makes what has been recorded readable, and leaves the pool to the next writer.
    pub fn leave(mut self) -> (Report, Status) {
        self.drainer.drain(|entry| self.join.add(entry));
        self.seal_and_wait();
        let pool = self.drainer.path().to_owned();
        if self.drainer.detach()
            && let Ok(successor) = Self::adopt(&pool, |_| true)
        {
            let (rest, status) = successor.finish();
            return (self.join.report.followed_by(rest), status);
        }
        (Report { running: true, ..self.join.report }, self.status)
    }
}
