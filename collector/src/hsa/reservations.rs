//! Who took each place in a queue.
//!
//! An entry is fetched when a thread takes a place, with that thread, its range and the time. The dispatch
//! callback cannot do so: threads share queues, and it runs on whichever rings the doorbell, or on ROCr's own
//! thread when the hardware ring was full.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use gprofcollect_format::pool::{Entry, Ticket};
use gprofcollect_format::records::{Direction, Kernel};

use crate::local;
use crate::session::Session;

/// In a place: the pool was full. Below it is the ticket, and above it the packet's index plus one.
const NO_ROOM: u64 = 1 << Ticket::BITS;
const PAUSED: u64 = NO_ROOM | 1;
const INDEX_SHIFT: u32 = Ticket::BITS + 1;

/// What was done when a place was taken.
pub enum Reservation {
    /// No hook saw it.
    Unseen,
    Paused,
    /// `None` if the pool was full.
    Fetched(Option<Entry<'static>>),
}

impl Reservation {
    /// Whether what is put there falls in a pause.
    #[inline]
    pub fn is_paused(&self, session: &Session) -> bool {
        matches!(self, Self::Paused) || (matches!(self, Self::Unseen) && session.is_paused())
    }

    #[inline]
    pub fn into_entry(self) -> Option<Entry<'static>> {
        if let Self::Fetched(entry) = self { entry } else { None }
    }
}

pub struct Reservations {
    /// By packet index.
    places: Box<[AtomicU64]>,
    /// The index after the last packet that was submitted.
    submitted: AtomicU64,
}

fn tag(index: u64) -> u64 {
    index.wrapping_add(1) << INDEX_SHIFT
}

impl Reservations {
    /// Threads can hold places beyond the ring's end while they wait, so there are at least twice as many.
    pub fn new(ring_packets: u32) -> Self {
        let places = (2 * ring_packets as usize).max(1024).next_power_of_two();
        Self { places: (0..places).map(|_| 0.into()).collect(), submitted: 0.into() }
    }

    #[inline]
    fn place(&self, index: u64) -> &AtomicU64 {
        &self.places[index as usize & (self.places.len() - 1)]
    }

    /// The calling thread has taken `count` places from `first` on. What it will put there is not known yet.
    #[inline]
    pub fn reserve(&self, session: &'static Session, first: u64, count: u64) {
        // Up to here no earlier packet still needs the same place, so this thread has it to itself.
        let limit = self.next_index() + self.places.len() as u64;
        let indices = first..first.saturating_add(count).min(limit);
        if session.is_paused() {
            return indices.for_each(|index| self.place(index).store(tag(index) | PAUSED, Release));
        }
        local::with(session, |local| {
            for index in indices.clone() {
                let entry =
                    local.fetch_work(Direction::default(), |origin| Kernel { origin, ..Kernel::default() });
                self.place(index)
                    .store(tag(index) | entry.map_or(NO_ROOM, |entry| entry.into_ticket().0.into()), Release);
            }
        });
    }

    /// For the dispatch callback, in order of index.
    #[inline]
    pub fn take(&self, session: &'static Session, index: u64) -> Reservation {
        let word = self.place(index).load(Acquire);
        self.submitted.store(index + 1, Release);
        match word % (1 << INDEX_SHIFT) {
            _ if word == 0 || (word ^ tag(index)) >> INDEX_SHIFT != 0 => Reservation::Unseen,
            PAUSED => Reservation::Paused,
            NO_ROOM => Reservation::Fetched(None),
            ticket => Reservation::Fetched(session.pool.redeem(Ticket(ticket as u32))),
        }
    }

    /// The index of the next packet that the dispatch callback has not had.
    #[inline]
    pub fn next_index(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// Gives up the places before `end`, whose packets make no row.
    pub fn skip_to(&self, session: &'static Session, end: u64) {
        (self.next_index()..end)
            .filter_map(|index| self.take(session, index).into_entry())
            .for_each(Entry::discard);
    }
}
