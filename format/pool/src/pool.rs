//! The recording side's handle on a pool.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::time::{Duration, Instant};
use std::{io, thread};

use nix::sys::resource::{Resource, getrlimit};

use crate::descriptors;
use crate::layout::{CLOSED, Control, Count, Identity, Kind, Layout, MAGIC, Memory, Phase, Region, VERSION};
use crate::limits::{MAX_BYTES, MIN_BYTES};
use crate::mapping::{Mapping, Role};
use crate::producer::{Entry, OnFull, Producer, Ticket};
use crate::protocol::{Protocol, Record, store_text};
use crate::shared::{Shared, WAIT_STEP};

/// How to open a pool.
#[derive(Clone, Debug)]
pub struct Config {
    /// The size of the file, from [`MIN_BYTES`] to [`MAX_BYTES`].
    pub bytes: u64,
    /// Applies to [`Pool::producer`]. Definitions always wait.
    pub on_full: OnFull,
    /// Tells any drainer whose pool this is. At most a quarter of `bytes`.
    pub label: Vec<u8>,
}

impl Default for Config {
    fn default() -> Self {
        Self { bytes: 32 << 20, on_full: OnFull::Drop, label: Vec::new() }
    }
}

/// No drainer served a flush in time.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("no drainer served the flush in time")]
pub struct FlushTimeout;

/// A pool, as its owner sees it. A forked child does not inherit the memory, and must not use this handle.
pub struct Pool {
    shared: Shared,
    on_full: OnFull,
    path: PathBuf,
}

impl Pool {
    /// Creates the pool at `path`, which must not exist, readable by this user alone.
    ///
    /// All the memory is reserved now: a full file system is an error here, never a `SIGBUS` later.
    pub fn open(path: &Path, config: &Config) -> io::Result<Self> {
        if !(MIN_BYTES..=MAX_BYTES).contains(&config.bytes) || config.label.len() as u64 > config.bytes / 4 {
            let message = "a pool takes 1 MiB to 8 GiB, and its label at most a quarter of that";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        // Going past this limit would raise SIGXFSZ, which kills.
        if getrlimit(Resource::RLIMIT_FSIZE)?.0 < config.bytes {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "the pool is larger than `ulimit -f`"));
        }
        let file =
            descriptors::open(File::options().read(true).write(true).create_new(true).mode(0o600), path)?;
        let protocol = Self::format(&file, config).inspect_err(|_| drop(fs::remove_file(path)))?;
        Ok(Self { shared: Shared::new(protocol), on_full: config.on_full, path: path.to_owned() })
    }

    fn format(file: &File, config: &Config) -> io::Result<Protocol<Mapping>> {
        Role::Owner.take(file)?;
        // A signal interrupts a long reservation.
        while let Err(error) = nix::fcntl::posix_fallocate(file, 0, config.bytes as _) {
            if error != nix::errno::Errno::EINTR {
                return Err(error.into());
            }
        }
        let layout =
            Layout::fitting::<Mapping>(config.bytes as usize - config.label.len().next_multiple_of(8));
        let protocol = Protocol::format(Mapping::new(file)?, layout);
        let words = protocol.memory.words();
        store_text(&words[layout.label..], &config.label);
        words[Identity::Version as usize].store(VERSION, Relaxed);
        words[Identity::Chunks as usize].store(layout.chunks as u64, Relaxed);
        words[Identity::LabelBytes as usize].store(config.label.len() as u64, Relaxed);
        words[Identity::BlocksWhenFull as usize].store((config.on_full == OnFull::Block).into(), Relaxed);
        words[Identity::Magic as usize].store(MAGIC, Release);
        Ok(protocol)
    }

    /// Where the pool's file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A handle for one thread to fetch with.
    pub fn producer(&self) -> Producer<'_> {
        Producer::new(&self.shared, Region::General, self.on_full)
    }

    /// A producer that uses only half of the pool, for entries that must never crowd the others out.
    pub fn modest_producer(&self) -> Producer<'_> {
        Producer::new(&self.shared, Region::Half, self.on_full)
    }

    /// How many slots it has. Each [`Ticket`] is below this.
    pub fn slots(&self) -> usize {
        self.shared.protocol.slot_count()
    }

    /// A number that changes with each commit.
    pub fn last_commit(&self) -> u64 {
        self.shared.protocol.control(Control::Commits).load(Relaxed)
    }

    /// A producer of definitions: entries that others refer to. They have an eighth of the pool to
    /// themselves, and reach the handler before anything that was released after them.
    pub fn definer(&self) -> Producer<'_> {
        Producer::new(&self.shared, Region::Reserved, OnFull::Block)
    }

    /// Counts one record as offered, and returns its number among those of its kind, from 1.
    ///
    /// The pool does not call this itself. A caller that does gets ids, and books that can be checked.
    #[inline]
    pub fn offer(&self, kind: Kind) -> u64 {
        self.shared.protocol.count(kind.index(), Count::Offered).fetch_add(1, Relaxed).wrapping_add(1)
    }

    /// Counts one record as dropped. [`Producer::fetch`] does so itself.
    pub fn count_dropped(&self, kind: Kind) {
        self.shared.count_dropped(kind);
    }

    /// Counts one record that was offered as dropped, and as `items` of them, if it stood for so many.
    pub fn count_dropped_as(&self, kind: Kind, items: u64) {
        self.shared.protocol.count(kind.index(), Count::Offered).fetch_add(items.wrapping_sub(1), Relaxed);
        self.shared.protocol.count(kind.index(), Count::Dropped).fetch_add(items, Relaxed);
    }

    /// The entry that [`Entry::into_ticket`] was called on, or `None` if no entry is in flight there.
    #[inline(always)]
    pub fn redeem(&self, ticket: Ticket) -> Option<Entry<'_>> {
        let slot = Some(ticket.slot()).filter(|&slot| slot < self.shared.protocol.slot_count())?;
        let state = self.shared.protocol.state(slot);
        (state.phase() == Phase::Fetched && !state.is_taken()).then(|| Entry::new(&self.shared, slot, state))
    }

    /// Visits the entries that are fetched and not released. One that changes meanwhile may be left out.
    pub fn iterate(&self, visit: impl FnMut(Record<'_>)) {
        self.shared.protocol.iterate(visit);
    }

    /// Waits until everything released before this call has been drained and committed.
    pub fn flush(&self, timeout: Duration) -> Result<(), FlushTimeout> {
        let flush = self.shared.protocol.ask_flush();
        let start = Instant::now();
        while !self.shared.protocol.flush_served(flush) {
            if start.elapsed() >= timeout {
                return Err(FlushTimeout);
            }
            thread::sleep(WAIT_STEP);
        }
        Ok(())
    }

    /// Leaves a word for the drainer: see [`Drainer::note`](crate::Drainer::note).
    pub fn set_note(&self, note: u64) {
        self.shared.protocol.control(Control::Note).store(note, Release);
    }

    /// One of [`MAILBOX_SLOTS`](crate::MAILBOX_SLOTS) numbers of 44 bits that the owner and the drainer leave for each other.
    /// 0 if it was never set, or has been overwritten.
    pub fn mailbox(&self, index: usize) -> u64 {
        self.shared.protocol.mailbox(index)
    }

    /// Sets one.
    pub fn set_mailbox(&self, index: usize, number: u64) {
        self.shared.protocol.set_mailbox(index, number);
    }

    /// Tells the drainer that nothing more will come, so that it hands over the rest and frees the memory.
    /// Entries may still be fetched and released, but nobody promises to read them.
    pub fn close(&self) {
        self.shared.protocol.control(Control::Closed).store(CLOSED, SeqCst);
    }

    /// A number that changes each time that a drainer looks at the pool. Reading it takes no system call.
    pub fn drains(&self) -> u64 {
        self.shared.protocol.control(Control::Heartbeat).load(Relaxed)
    }

    /// Whether a drainer is attached. Fails with `NotFound` once one has closed the pool.
    pub fn has_drainer(&self) -> io::Result<bool> {
        descriptors::with(File::options().read(true), &self.path, |file| Role::Drainer.is_held(file))
    }
}
