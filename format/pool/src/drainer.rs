//! The reading side of a pool.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};

use crate::descriptors;
use crate::layout::{
    CLOSED, Checked, Control, Count, IDENTITY_WORDS, Identity, Kind, Layout, MAGIC, Memory, Phase, Region,
    State, VERSION,
};
use crate::limits::MAX_BYTES;
use crate::mapping::{Mapping, Role};
use crate::protocol::{Protocol, Record, Taken};

/// Why a pool cannot be drained.
#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    /// Another drainer is attached.
    #[error("the pool has a drainer already")]
    Busy,
    /// The file is no pool of this user's, or its header has been overwritten.
    #[error("not a pool of this user's, or a damaged one")]
    NotAPool,
    /// The pool has this other version. It is left alone.
    #[error("the pool has version {0}, and this release reads {VERSION}")]
    Version(u64),
    /// The file cannot be opened or mapped.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A pool's counts since it was opened. For a caller of [`Pool::offer`](crate::Pool::offer), offered
/// equals delivered plus dropped once the pool is closed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Books {
    offered: [u64; Kind::COUNT],
    dropped: [u64; Kind::COUNT],
    delivered: [u64; Kind::COUNT],
    /// Entries that this drainer found overwritten, and could not hand over.
    pub corrupt: u64,
}

impl Books {
    /// Calls of [`Pool::offer`](crate::Pool::offer).
    pub fn offered(&self, kind: Kind) -> u64 {
        self.offered[kind.index()]
    }

    /// Records that found the pool full.
    pub fn dropped(&self, kind: Kind) -> u64 {
        self.dropped[kind.index()]
    }

    /// Entries that were handed to a handler and committed.
    pub fn delivered(&self, kind: Kind) -> u64 {
        self.delivered[kind.index()]
    }
}

/// What all of a pool's drainers have done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct History {
    pub drains: u64,
    pub commits: u64,
}

/// The one reader of a pool.
///
/// Draining and freeing are two steps, so that the caller can store what it was handed in between. If it
/// dies there, the next drainer decides, by [`attach_with`](Self::attach_with), whether to see it again.
pub struct Drainer {
    protocol: Protocol<Mapping>,
    taken: Taken,
    label: Vec<u8>,
    path: PathBuf,
}

impl Drainer {
    /// Attaches to a pool. What an earlier drainer left uncommitted is drained again.
    pub fn attach(path: &Path) -> Result<Self, AttachError> {
        Self::attach_with(path, |_, _| Ok(false))
    }

    /// Attaches to a pool. `was_stored` gets the label and the [`commit_number`](Self::commit_number), and
    /// says whether an earlier drainer stored that commit's records: they are then freed, not repeated.
    pub fn attach_with(
        path: &Path,
        was_stored: impl FnOnce(&[u8], u64) -> io::Result<bool>,
    ) -> Result<Self, AttachError> {
        let file = open(path)?;
        let (layout, label) = read_identity(&file)?;
        if !Role::Drainer.take(&file)? {
            return Err(AttachError::Busy);
        }
        // The last drainer may have closed the pool between the two steps above.
        if file.metadata()?.nlink() == 0 {
            return Err(io::Error::from(io::ErrorKind::NotFound).into());
        }
        let protocol = Protocol { memory: Mapping::new(&file)?, layout };
        if protocol.memory.words().len() < layout.label {
            return Err(AttachError::NotAPool);
        }
        // If the number is lost, the question is put with one that no commit has.
        let stored = was_stored(&label, protocol.commit_number().unwrap_or(u64::MAX))?;
        let taken = protocol.resume(stored);
        Ok(Self { protocol, taken, label, path: path.to_owned() })
    }

    /// The label of a pool that has neither a live owner nor a drainer, and else `Busy`. Looking disturbs nobody.
    pub fn orphan_label(path: &Path) -> Result<Vec<u8>, AttachError> {
        let file = open(path)?;
        // Its owner took the lock before it wrote the header, so the header has to be read first.
        let identity = read_identity(&file);
        if file.metadata()?.uid() != nix::unistd::geteuid().as_raw() {
            return Err(io::Error::from(io::ErrorKind::PermissionDenied).into());
        }
        if Role::Owner.is_held(&file)? || Role::Drainer.is_held(&file)? {
            return Err(AttachError::Busy);
        }
        let (_, label) = identity?;
        Ok(label)
    }

    /// The label of a pool whose owner is dead and that somebody is draining. Looking disturbs nobody.
    pub fn adopted_label(path: &Path) -> Option<Vec<u8>> {
        let file = open(path).ok()?;
        let (_, label) = read_identity(&file).ok()?;
        (!Role::Owner.is_held(&file).ok()? && Role::Drainer.is_held(&file).ok()?).then_some(label)
    }

    /// How far its drainers have come with a pool, unless that cannot be read. Looking disturbs nobody.
    pub fn history(path: &Path) -> Option<History> {
        let file = open(path).ok()?;
        let (layout, _) = read_identity(&file).ok()?;
        let read = |control: Control| {
            let mut word = [0; 8];
            let offset = layout.control + control as usize * Mapping::LINE_WORDS;
            file.read_exact_at(&mut word, offset as u64 * 8).ok().map(|()| u64::from_ne_bytes(word))
        };
        Some(History { drains: read(Control::Heartbeat)?, commits: Checked(read(Control::Commits)?).get()? })
    }

    /// The label that the pool was opened with.
    pub fn label(&self) -> &[u8] {
        &self.label
    }

    /// Hands each released entry to `handle`, once. Returns the share of the pool that they take up.
    pub fn drain(&mut self, handle: impl FnMut(Record<'_>)) -> f64 {
        self.protocol.drain(&mut self.taken, false, handle) as f64 / self.protocol.slot_count() as f64
    }

    /// As [`drain`](Self::drain), and the entries in flight too. For a pool that has ended.
    pub fn drain_unfinished(&mut self, handle: impl FnMut(Record<'_>)) -> f64 {
        self.protocol.drain(&mut self.taken, true, handle) as f64 / self.protocol.slot_count() as f64
    }

    /// Begins a *round*: notes the entries that are released now, for [`drain_batch`](Self::drain_batch). They
    /// include those that an earlier round has left.
    pub fn begin_round(&mut self) {
        self.protocol.begin_round(&mut self.taken, false);
    }

    /// As [`drain`](Self::drain), but only the round's next entries, and about this share of the pool at most.
    pub fn drain_batch(&mut self, share: f64, handle: impl FnMut(Record<'_>)) -> f64 {
        let slots = self.protocol.slot_count() as f64;
        self.protocol.drain_batch(&mut self.taken, (share * slots).ceil() as usize, handle) as f64 / slots
    }

    /// Whether all the entries of the last round have been handed over.
    pub fn round_is_over(&self) -> bool {
        self.taken.round.is_over()
    }

    /// The size of the pool.
    pub fn bytes(&self) -> u64 {
        size_of_val(self.protocol.memory.words()) as u64
    }

    /// Frees what has been drained, and ends the flushes that were asked for before the last whole round.
    pub fn commit(&mut self) {
        self.protocol.commit(&mut self.taken);
    }

    /// The number of the next commit, counted from 0 over all drainers. It never falls: if it was overwritten
    /// between two drainers it leaps ahead, which counts as [`corrupt`](Books::corrupt).
    pub fn commit_number(&self) -> u64 {
        self.taken.commit
    }

    /// Whether a producer is waiting for the next commit.
    pub fn commit_is_awaited(&self) -> bool {
        !self.protocol.flush_served(self.taken.flush)
    }

    /// Whether producers drop records when the pool is full, and do not wait.
    pub fn drops_when_full(&self) -> bool {
        self.protocol.memory.words()[Identity::BlocksWhenFull as usize].load(Relaxed) != 1
    }

    /// The share of slots that are not free, in the fuller of the reserved and the general part.
    pub fn usage(&self) -> f64 {
        self.general_usage().max(self.protocol.usage(Region::Reserved))
    }

    /// The same for the general part alone. Only there are records dropped, since definitions wait for room.
    pub fn general_usage(&self) -> f64 {
        self.protocol.usage(Region::General)
    }

    /// As [`Pool::iterate`](crate::Pool::iterate).
    pub fn iterate(&self, visit: impl FnMut(Record<'_>)) {
        self.protocol.iterate(visit);
    }

    /// As [`iterate`](Self::iterate), and the released entries that have not been drained too.
    pub fn iterate_undrained(&self, visit: impl FnMut(Record<'_>)) {
        let is_undrained =
            |state: State| matches!(state.phase(), Phase::Fetched | Phase::Released) && !state.is_taken();
        self.protocol.iterate_where(is_undrained, visit);
    }

    /// Whether the owner has called [`Pool::close`](crate::Pool::close).
    pub fn is_closed(&self) -> bool {
        self.protocol.control(Control::Closed).load(SeqCst) == CLOSED
    }

    /// Whether the owner still has the pool mapped. `NotFound` if someone has removed the file.
    pub fn owner_is_alive(&self) -> io::Result<bool> {
        descriptors::with(File::options().read(true), &self.path, |file| Role::Owner.is_held(file))
    }

    /// The last word given to [`Pool::set_note`](crate::Pool::set_note), or 0.
    pub fn note(&self) -> u64 {
        self.protocol.control(Control::Note).load(Acquire)
    }

    /// As [`Pool::mailbox`](crate::Pool::mailbox).
    pub fn mailbox(&self, index: usize) -> u64 {
        self.protocol.mailbox(index)
    }

    /// As [`Pool::set_mailbox`](crate::Pool::set_mailbox).
    pub fn set_mailbox(&self, index: usize, number: u64) {
        self.protocol.set_mailbox(index, number);
    }

    /// Leaves a word for the next drainer.
    pub fn set_memo(&self, memo: u64) {
        self.protocol.control(Control::Memo).store(memo, SeqCst);
    }

    /// The last word that any drainer gave to [`set_memo`](Self::set_memo), or 0.
    pub fn memo(&self) -> u64 {
        self.protocol.control(Control::Memo).load(SeqCst)
    }

    /// The counts as they stand.
    pub fn books(&self) -> Books {
        let column = |count| std::array::from_fn(|kind| self.protocol.count(kind, count).load(Relaxed));
        Books {
            offered: column(Count::Offered),
            dropped: column(Count::Dropped),
            delivered: column(Count::Delivered),
            corrupt: self.taken.corrupt,
        }
    }

    /// Leaves the pool to another drainer. Returns whether it is closed by now: its owner may then have
    /// seen this drainer still attached, and be relying on it.
    pub fn detach(self) -> bool {
        let offset = self.protocol.control_offset(Control::Closed) as u64 * 8;
        drop(self.protocol);
        let mut word = [0; 8];
        let read = open(&self.path).and_then(|file| file.read_exact_at(&mut word, offset));
        read.is_ok() && u64::from_ne_bytes(word) == CLOSED
    }

    /// Where the pool's file is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Commits, and removes the pool's file. The memory is freed once the owner has let go of it too.
    pub fn close(mut self) -> io::Result<Books> {
        self.commit();
        match fs::remove_file(&self.path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            _ => Ok(self.books()),
        }
    }
}

/// Anyone can put a link or a FIFO in a shared directory.
fn open(path: &Path) -> io::Result<File> {
    let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
    descriptors::open(File::options().read(true).write(true).custom_flags(flags), path)
}

fn read_identity(file: &File) -> Result<(Layout, Vec<u8>), AttachError> {
    let metadata = file.metadata()?;
    let mut identity = [0u64; IDENTITY_WORDS];
    if metadata.uid() != nix::unistd::geteuid().as_raw()
        || file.read_exact_at(bytemuck::cast_slice_mut(&mut identity), 0).is_err()
        || identity[Identity::Magic as usize] != MAGIC
    {
        return Err(AttachError::NotAPool);
    }
    if identity[Identity::Version as usize] != VERSION {
        return Err(AttachError::Version(identity[Identity::Version as usize]));
    }
    let bytes = metadata.len();
    let label_bytes = identity[Identity::LabelBytes as usize];
    if bytes > MAX_BYTES || label_bytes > bytes / 4 {
        return Err(AttachError::NotAPool);
    }
    let layout = Layout::fitting::<Mapping>((bytes - label_bytes.next_multiple_of(8)) as usize);
    if layout.chunks < 2 || layout.chunks as u64 != identity[Identity::Chunks as usize] {
        return Err(AttachError::NotAPool);
    }
    let mut label = vec![0; label_bytes as usize];
    file.read_exact_at(&mut label, layout.label as u64 * 8)?;
    Ok((layout, label))
}
