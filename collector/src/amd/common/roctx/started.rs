//! The open ranges of `roctxRangeStartA`, by the id that the vendor's library gave each.
//!
//! With this table the program gets that id, and not the collector's own 64-bit handle. The difference shows in
//! Python, where `ctypes` cuts a result to 32 bits unless it is told the type.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

use crate::core::lock::locked;
use crate::core::session;
use crate::core::tallies::Cut;

const SLOT_BITS: u32 = 13;
/// How many slots in a row may hold a given id. It bounds the time of every call.
const WINDOW: usize = 32;
/// The states of a slot that holds no range. A handle is never this small.
const FREE: u64 = 0;
const BEING_FILLED: u64 = 1;

struct Slot {
    handle: AtomicU64,
    library: AtomicUsize,
    id: AtomicU64,
}

static SLOTS: [Slot; 1 << SLOT_BITS] =
    [const { Slot { handle: AtomicU64::new(FREE), library: AtomicUsize::new(0), id: AtomicU64::new(0) } };
        1 << SLOT_BITS];

/// A program with more open ranges than this leaks them. It is more than a default pool's
/// [`OpenRanges`](crate::core::open_ranges::OpenRanges) keep, so that ranges can be ended for as long as on CUDA.
const MAX_OVERFLOW: usize = 1 << 19;

/// The ranges that found no slot.
struct Overflow {
    /// By id and library.
    handles: BTreeMap<(u64, usize), u64>,
    /// The oldest ranges are a job's outermost, which do end. Those below this id are never forgotten.
    spared_below: u64,
}

/// It takes thousands of open ranges to need this lock.
static OVERFLOW: Mutex<Overflow> = Mutex::new(Overflow { handles: BTreeMap::new(), spared_below: 0 });
/// The process that has used `OVERFLOW`, or 0. A forked child has a copy of the lock in any state, and leaves it alone.
static OVERFLOW_OWNER: AtomicU32 = AtomicU32::new(0);
/// The ids of the forgotten ranges lie between these. Nothing is lost until the program stops one of them.
static LOWEST_FORGOTTEN: AtomicU64 = AtomicU64::new(u64::MAX);
static HIGHEST_FORGOTTEN: AtomicU64 = AtomicU64::new(0);

fn window(id: u64) -> impl Iterator<Item = &'static Slot> {
    // Fibonacci hashing, which spreads consecutive ids evenly.
    let first = (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOT_BITS)) as usize;
    (first..first + WINDOW).map(|index| &SLOTS[index % SLOTS.len()])
}

pub fn remember(library: usize, id: u64, handle: u64) {
    for slot in window(id) {
        if slot.handle.compare_exchange(FREE, BEING_FILLED, Acquire, Relaxed).is_ok() {
            slot.library.store(library, Relaxed);
            slot.id.store(id, Relaxed);
            slot.handle.store(handle, Release);
            return;
        }
    }
    if let Some(forgotten) = remember_in_overflow(library, id, handle) {
        LOWEST_FORGOTTEN.fetch_min(forgotten, Relaxed);
        HIGHEST_FORGOTTEN.fetch_max(forgotten, Relaxed);
    }
}

/// Returns the id of a range that can no longer be ended: an older one, or this.
#[cold]
fn remember_in_overflow(library: usize, id: u64, handle: u64) -> Option<u64> {
    let pid = std::process::id();
    if OVERFLOW_OWNER.compare_exchange(0, pid, Release, Acquire).is_err_and(|owner| owner != pid) {
        return Some(id);
    }
    let mut overflow = locked(&OVERFLOW);
    overflow.handles.insert((id, library), handle);
    if overflow.handles.len() <= MAX_OVERFLOW / 2 {
        overflow.spared_below = id;
    }
    if overflow.handles.len() <= MAX_OVERFLOW {
        return None;
    }
    let (&(forgotten, its_library), _) = overflow.handles.range((overflow.spared_below, 0)..).next()?;
    overflow.handles.remove(&(forgotten, its_library));
    Some(forgotten)
}

/// Forgets a range, and returns its handle.
pub fn take(library: usize, id: u64) -> Option<u64> {
    for slot in window(id) {
        let handle = slot.handle.load(Acquire);
        let is_match =
            handle > BEING_FILLED && slot.id.load(Relaxed) == id && slot.library.load(Relaxed) == library;
        // Handles do not repeat, so this fails if the slot has been given to another range meanwhile.
        if is_match && slot.handle.compare_exchange(handle, FREE, Release, Relaxed).is_ok() {
            return Some(handle);
        }
    }
    take_from_overflow(library, id)
}

#[cold]
fn take_from_overflow(library: usize, id: u64) -> Option<u64> {
    let owner = OVERFLOW_OWNER.load(Acquire);
    if owner != 0
        && owner == std::process::id()
        && let Some(handle) = locked(&OVERFLOW).handles.remove(&(id, library))
    {
        return Some(handle);
    }
    if (LOWEST_FORGOTTEN.load(Relaxed)..=HIGHEST_FORGOTTEN.load(Relaxed)).contains(&id) {
        session::current()?.tallies.add(Cut::RangeEnd, 1);
    }
    None
}
