//! Copies and fills that ROCr carries out.

use std::sync::atomic::Ordering::{Acquire, Release};

use gprofcollect_format::clock;
use gprofcollect_format::records::{Origin, Outcome, Place, Record, Status, Transfer};

use super::Backend;
use super::signal::Signal;
use super::timing::Work;
use crate::local;

/// A copy that is about to be handed to ROCr. It is recorded only if ROCr takes it.
pub struct Intent {
    origin: Origin,
    src: Place,
    dst: Place,
    bytes: u64,
    /// Its completion signal, if that is its alone.
    signal: Option<Signal>,
}

impl Backend {
    /// Called for each signal of an asynchronous copy. Returns it, if it can time that copy.
    pub fn claim_for_copy(&self, signal: Option<Signal>) -> Option<Signal> {
        if self.session.trace.copies && !self.timing_copies.load(Acquire) {
            self.runtime.time_copies();
            self.timing_copies.store(true, Release);
        }
        signal.filter(|&signal| self.watches.settle(self, signal) && signal.awaits_one())
    }

    /// `places` gives the source and the destination. `None` if there is nothing to record.
    pub fn intend(
        &self,
        bytes: u64,
        signal: Option<Signal>,
        places: impl FnOnce() -> (Place, Place),
    ) -> Option<Intent> {
        (self.session.trace.copies && bytes > 0).then(|| {
            let (src, dst) = places();
            Intent { origin: local::with(self.session, |local| local.origin()), src, dst, bytes, signal }
        })
    }

    fn fetch_copy(&self, intent: &Intent) -> Option<Work> {
        let pool = &self.session.pool;
        let record = Transfer {
            outcome: Outcome { status: Status::UNFINISHED, ..Outcome::default() },
            origin: intent.origin,
            copy_id: pool.offer(Transfer::KIND),
            dispatch_id: 0,
            bytes: intent.bytes,
            src: intent.src,
            dst: intent.dst,
        };
        let entry = local::with(self.session, |local| local.fetch_in_range(&record));
        if entry.is_none() {
            pool.count_dropped(Transfer::KIND);
        }
        Work::new([entry, None])
    }

    /// ROCr has queued the copy.
    pub fn copy_queued(&self, intent: Intent) {
        let Some(work) = self.fetch_copy(&intent) else { return };
        if !intent.signal.is_some_and(|signal| self.watches.arm(signal, None, work)) {
            work.end(&self.session.pool, None, 0);
        }
    }

    /// ROCr has done the copy, during the call.
    pub fn copy_done(&self, intent: Intent) {
        let now = clock::now();
        if let Some(work) = self.fetch_copy(&intent) {
            work.end(&self.session.pool, Some([intent.origin.time, now]), now);
        }
    }
}
