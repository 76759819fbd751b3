//! Ending the entries of GPU work.

use std::mem::offset_of;

use gprofcollect_format::pool::{Entry, Pool, Ticket};
use gprofcollect_format::records::{Kernel, Outcome, Part, Status, Transfer};

const _: () = assert!(offset_of!(Kernel, outcome) == 0 && offset_of!(Transfer, outcome) == 0);

/// The entries of one piece of work: a kernel's, a copy's, or both when a kernel does the copy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Work([u32; 2]);

const NO_ENTRY: u32 = u32::MAX;

impl Work {
    #[inline]
    pub fn new(entries: [Option<Entry<'_>>; 2]) -> Option<Self> {
        let tickets = entries.map(|entry| entry.map_or(NO_ENTRY, |entry| entry.into_ticket().0));
        (tickets != [NO_ENTRY; 2]).then_some(Self(tickets))
    }

    pub fn to_word(self) -> u64 {
        bytemuck::cast(self.0)
    }

    pub fn from_word(word: u64) -> Self {
        Self(bytemuck::cast(word))
    }

    /// Releases it. `seen` is when it was seen to have ended, or 0 if it was not.
    #[inline]
    pub fn end(self, pool: &Pool, times: Option<[u64; 2]>, seen: u64) {
        let [start, end] = times.unwrap_or_default();
        let status = if times.is_some() { Status::OK } else { Status::UNTIMED };
        self.release(pool, Outcome { status, start, end, complete: seen });
    }

    #[inline]
    pub fn release(self, pool: &Pool, outcome: Outcome) {
        for entry in self.0.into_iter().filter_map(|ticket| pool.redeem(Ticket(ticket))) {
            // The status goes last, so that a death in between leaves no `ok` without times.
            entry.write(1, &outcome.words()[1..]);
            entry.write(0, &outcome.words()[..1]);
            entry.release();
        }
    }
}
