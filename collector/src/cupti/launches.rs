//! Carries who launched what from the program's threads to the intake, with no lock and in bounded memory.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use crossbeam_queue::ArrayQueue;
use gprofcollect_format::records::Origin;

use super::verdicts::Verdict;

const QUEUED_LAUNCHES: usize = 1 << 15;
/// Ranges' names go round a ring of this many words.
const NAME_WORDS: u64 = 1 << 18;
/// How far the id of a call that is under way can be behind those of other threads.
const MAX_LAG: u32 = 1 << 24;

/// Where in the ring a name is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name {
    position: u64,
    bytes: u32,
}

impl Name {
    pub const EMPTY: Self = Self { position: 0, bytes: 0 };
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub correlation_id: u64,
    pub external_id: u64,
    pub origin: Origin,
    pub name: Name,
    pub verdict: Verdict,
}

pub struct Launches {
    pub queue: ArrayQueue<Launch>,
    /// Those that found the queue full.
    pub overflows: AtomicU64,
    names: Box<[AtomicU64]>,
    names_end: AtomicU64,
    /// A recent correlation id, in full. CUPTI's have 32 bits, and a busy program uses them up in an hour.
    recent_id: AtomicU64,
}

/// The number that ends in `id` and is at most `max_lag` below `recent`, or else the next above it.
#[inline]
fn widen(recent: u64, id: u32, max_lag: u32) -> u64 {
    let behind = (recent as u32).wrapping_sub(id);
    let earlier = recent.checked_sub(behind.into()).filter(|_| behind <= max_lag);
    earlier.unwrap_or(recent + u64::from(behind.wrapping_neg()))
}

impl Launches {
    pub fn new() -> Self {
        Self {
            queue: ArrayQueue::new(QUEUED_LAUNCHES),
            overflows: 0.into(),
            names: (0..NAME_WORDS).map(|_| 0.into()).collect(),
            names_end: 0.into(),
            recent_id: 0.into(),
        }
    }

    pub fn push_or_count(&self, launch: Launch) {
        if self.queue.push(launch).is_err() {
            self.overflows.fetch_add(1, Relaxed);
        }
    }

    /// The full id of a call that is under way. Calls that we do not hear may have used up any number of ids.
    #[inline]
    pub fn widen_current(&self, id: u32) -> u64 {
        let recent = self.recent_id.load(Relaxed);
        let full = widen(recent, id, MAX_LAG);
        // Seldom, so that threads do not fight over it.
        if full > recent + u64::from(MAX_LAG / 2) {
            self.recent_id.fetch_max(full, Relaxed);
        }
        full
    }

    /// The full id in a record, which can be old.
    #[inline]
    pub fn widen_reported(&self, id: u32) -> u64 {
        let recent = self.recent_id.load(Relaxed);
        let full = widen(recent, id, u32::MAX / 2);
        // Except just at a wrap, 0 stands for work that no call caused.
        if id == 0 && full.abs_diff(recent) > MAX_LAG.into() { 0 } else { full }
    }

    /// Stores a range's name, unless `last` shows that this thread did so lately.
    #[inline]
    pub fn name(&self, last: &Cell<(u64, Name)>, range_id: u64, text: &[u8]) -> Name {
        let (last_id, name) = last.get();
        if text.is_empty() {
            return Name::EMPTY;
        }
        if last_id == range_id && self.names_end.load(Relaxed).wrapping_sub(name.position) < NAME_WORDS / 16 {
            return name;
        }
        let position = self.names_end.fetch_add(text.len().div_ceil(8) as u64, Relaxed);
        fence(Release); // OVERWRITE
        for (index, piece) in (position..).zip(text.chunks(8)) {
            let mut bytes = [0; 8];
            bytes[..piece.len()].copy_from_slice(piece);
            self.names[(index % NAME_WORDS) as usize].store(u64::from_ne_bytes(bytes), Relaxed);
        }
        let name = Name { position, bytes: text.len() as u32 };
        last.set((range_id, name));
        name
    }

    /// Copies a name into `text`. Returns false if the ring has come round to it since.
    #[inline]
    pub fn read_name(&self, name: Name, text: &mut Vec<u8>) -> bool {
        text.clear();
        for index in name.position..name.position + u64::from(name.bytes.div_ceil(8)) {
            text.extend_from_slice(&self.names[(index % NAME_WORDS) as usize].load(Relaxed).to_ne_bytes());
        }
        text.truncate(name.bytes as usize);
        fence(Acquire); // OVERWRITE
        name.bytes == 0 || self.names_end.load(Relaxed) - name.position <= NAME_WORDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_keep_rising_through_wraps_and_late_records_get_theirs() {
        let launches = Launches::new();
        for step in [7, 1 << 20, 1 << 30, (3 << 30) + 5] {
            let start = launches.widen_current(launches.recent_id.load(Relaxed) as u32).max(1 << 13);
            for id in (1..40).map(|index| start + index * step) {
                assert_eq!(launches.widen_current(id as u32), id);
                assert_eq!(launches.widen_current((id - 3) as u32), id - 3);
                assert_eq!(launches.widen_reported((id - 5000) as u32), id - 5000);
            }
        }
    }

    #[test]
    fn work_that_no_call_caused_has_no_id_and_moves_nothing() {
        let launches = Launches::new();
        assert_eq!(launches.widen_current(3_000_000_000), 3_000_000_000);
        assert_eq!(launches.widen_reported(0), 0);
        assert_eq!(launches.widen_current(3_000_000_001), 3_000_000_001);
    }

    #[test]
    fn a_name_is_read_back_whole_or_not_at_all() {
        let (launches, last, mut text) = (Launches::new(), Cell::new((0, Name::EMPTY)), Vec::new());
        let first = launches.name(&last, 1, b"eleven long");
        assert!(launches.name(&last, 1, b"eleven long") == first);
        assert!(launches.read_name(first, &mut text) && text == b"eleven long");
        let long = [b'x'; 60_001];
        let latest = (2..40).fold(first, |_, range_id| launches.name(&last, range_id, &long));
        assert!(launches.read_name(latest, &mut text) && text == long);
        assert!(!launches.read_name(first, &mut text));
    }
}
