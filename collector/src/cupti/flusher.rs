//! Gets records out of CUPTI's buffers while the process lives: on a timer, before a context ends, and at exit.
//! It also notices when CUPTI has begun to give them to someone else.

use std::mem::offset_of;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::thread::{self, Thread};
use std::time::Duration;

use cupti_sys::CUpti_ActivityKernel8;
use gprofcollect_format::pool::Entry;
use gprofcollect_format::records::{Held, Part, Record};
use gprofcollect_nvidia::errors::explain;

use super::buffers::BUFFER_BYTES;
use super::library::Failure;
use super::{Backend, hooks};
use crate::api::Role;
use crate::guard::{guarded, locked};
use crate::session::Session;
use crate::waiting::wait_until;

const TICK: Duration = Duration::from_millis(100);
/// While launches go on and flushes bring nothing, they grow rarer, down to one in so many ticks: each may use
/// up a buffer of another tool's.
const MAX_TICKS_BETWEEN: u32 = 16;
const FLUSHES_BEFORE_VERDICT: u32 = 3;
const KERNELS_PER_BUFFER: usize = BUFFER_BYTES / size_of::<CUpti_ActivityKernel8>();
/// How long an ending program is held for work that is still on the GPU.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);
const TIMER_PATIENCE: Duration = Duration::from_secs(2);
/// A thread that never stops launching must not keep the process from ending.
const MAX_EXIT_FLUSHES: u32 = 8;
const NOT_SUSPECTED: u64 = u64::MAX;

pub struct Flusher {
    /// Tells the writer, if the process dies, whether records died with it.
    held: Entry<'static>,
    timer: OnceLock<Thread>,
    timer_id: AtomicU32,
    timer_is_flushing: AtomicBool,
    has_new_context: AtomicBool,
    is_forcing: AtomicBool,
    /// The buffers' count of events when a takeover was found. Until that moves, nothing is flushed.
    taken_over_at: AtomicU64,
    has_given_up: AtomicBool,
    exit_flushes: AtomicU32,
    /// Set between an exit flush and the next submission, which needs another.
    is_finished: AtomicBool,
}

impl Flusher {
    pub fn new(session: &'static Session) -> Result<Self, String> {
        session.pool.offer(Held::KIND);
        let held = session.pool.definer().fetch(Held::KIND, Held::default().words(), b"");
        Ok(Self {
            held: held.map_err(|full| full.to_string())?,
            timer: OnceLock::new(),
            timer_id: 0.into(),
            timer_is_flushing: false.into(),
            has_new_context: false.into(),
            is_forcing: false.into(),
            taken_over_at: NOT_SUSPECTED.into(),
            has_given_up: false.into(),
            exit_flushes: 0.into(),
            is_finished: false.into(),
        })
    }

    /// CUPTI has a record for work that the program has just submitted.
    #[inline]
    pub fn submitted(&self) {
        1u64.store(&self.held, offset_of!(Held, submitted));
        if self.is_finished.load(Relaxed)
            && self.is_finished.swap(false, SeqCst)
            && self.exit_flushes.load(SeqCst) < MAX_EXIT_FLUSHES
        {
            hooks::flush_at_exit();
        }
    }

    pub fn context_created(&self) {
        self.has_new_context.store(true, SeqCst);
    }

    /// CUPTI has shut down, and a further call would start it again.
    pub fn give_up(&self) {
        self.has_given_up.store(true, SeqCst);
    }

    /// Whether the records that arrive now may be of work that has not ended.
    pub fn is_forcing(&self) -> bool {
        self.is_forcing.load(SeqCst)
    }

    pub fn is_timer(&self, thread_id: u32) -> bool {
        thread_id != 0 && thread_id == self.timer_id.load(Relaxed)
    }
}

impl Backend {
    pub fn start_flusher(&'static self) -> Result<(), String> {
        let timer =
            thread::Builder::new().name("gprof-flusher".into()).spawn(|| guarded(|| self.flush_on_timer()));
        self.flusher
            .timer
            .set(timer.map_err(|error| format!("cannot start a thread: {error}"))?.thread().clone())
            .ok();
        Ok(())
    }

    fn may_flush(&self) -> bool {
        !self.flusher.has_given_up.load(SeqCst)
            && self.flusher.taken_over_at.load(SeqCst) != u64::from(self.buffers.events())
    }

    /// From an API callback, the only kind that may flush. A new context's device is fetched before there can
    /// be work that needs it, or that holds its record back.
    #[inline]
    pub fn flush_if_due(&self, role: Role) {
        let new_context = &self.flusher.has_new_context;
        if (role == Role::EndContext || (new_context.load(Relaxed) && new_context.swap(false, SeqCst)))
            && self.may_flush()
        {
            self.cupti.flush(false).ok();
        }
    }

    /// Returns whether all that was submitted before has come in.
    fn flush(&self, forced: bool) -> Result<bool, Failure> {
        let held = &self.flusher.held;
        1u64.store(held, offset_of!(Held, outstanding));
        0u64.store(held, offset_of!(Held, submitted));
        std::sync::atomic::fence(SeqCst);
        let loan = self.buffers.next_loan();
        if self.buffers.lent() + self.buffers.silent_launches() > 0 || forced {
            self.cupti.flush(forced)?;
        }
        self.count_dropped();
        Ok(self.settle(loan))
    }

    fn settle(&self, loan: u64) -> bool {
        let settled = !self.buffers.holds_loan_before(loan) && !self.has_unexplained_launches();
        u64::from(!settled).store(&self.flusher.held, offset_of!(Held, outstanding));
        settled
    }

    /// Whether more kernels were launched than the buffers that CUPTI has of ours could hold.
    fn has_unexplained_launches(&self) -> bool {
        self.buffers.silent_launches() > self.buffers.lent() * KERNELS_PER_BUFFER
    }

    fn flush_on_timer(&self) {
        let flusher = &self.flusher;
        flusher.timer_id.store(nix::unistd::gettid().as_raw() as u32, Relaxed);
        let (mut ticks_between, mut ticks, mut suspicions) = (1, 0, 0);
        let (mut events, mut launches) = (self.buffers.events(), 0);
        loop {
            flusher.timer_is_flushing.store(false, SeqCst);
            thread::park_timeout(TICK);
            flusher.timer_is_flushing.store(true, SeqCst);
            if flusher.exit_flushes.load(SeqCst) > 0
                || !self.session.is_recording()
                || flusher.has_given_up.load(SeqCst)
            {
                return flusher.timer_is_flushing.store(false, SeqCst);
            }
            drop(self.fresh_intake());
            ticks += 1;
            if events != self.buffers.events() {
                (ticks_between, suspicions) = (1, 0);
            }
            let is_launching = std::mem::replace(&mut launches, self.buffers.silent_launches()) != launches;
            if (is_launching && ticks < ticks_between) || !self.may_flush() {
                continue;
            }
            events = self.buffers.events();
            let settled = self.flush(false).unwrap_or(false);
            ticks = 0;
            ticks_between = if settled { 1 } else { MAX_TICKS_BETWEEN.min(ticks_between * 2) };
            suspicions = if self.has_unexplained_launches() { suspicions + 1 } else { 0 };
            if suspicions >= FLUSHES_BEFORE_VERDICT {
                self.report_takeover();
            }
        }
    }

    fn report_takeover(&self) {
        self.flusher.taken_over_at.store(self.buffers.events().into(), SeqCst);
        self.lose_unknown("taken_over", || {
            format!(
                "CUPTI no longer hands over its records, so CUDA work is missing from the trace. Likely another \
                 tool, such as torch.profiler, has taken over its buffers, and lacks its own first records: use one at a time. If there is none, \
                 name a newer CUPTI with --cupti. Loaded are {}",
                self.libraries
            )
        });
    }

    /// Waits for the records of all that has been submitted.
    pub fn gather(&self, patience: Duration) {
        if self.flusher.exit_flushes.load(SeqCst) == 0 && self.may_flush() {
            wait_until(patience, || self.flush(false).unwrap_or(true));
            self.profiling.iter().for_each(|profiling| profiling.gather());
        }
    }

    /// The flush at exit. CUDA may have begun to shut down, so any call can fail.
    pub fn finish(&self) {
        let flusher = &self.flusher;
        flusher.exit_flushes.fetch_add(1, SeqCst);
        flusher.timer.get().inspect(|timer| timer.unpark());
        wait_until(TIMER_PATIENCE, || !flusher.timer_is_flushing.load(SeqCst));
        flusher.is_finished.store(true, SeqCst);
        if self.may_flush() {
            // Few flushes, for the sake of a tool that may have taken over.
            wait_until(EXIT_PATIENCE, || self.flush(false).unwrap_or(true));
            self.profiling.iter().for_each(|profiling| profiling.finish());
            let loan = self.buffers.next_loan();
            flusher.is_forcing.store(true, SeqCst);
            match self.flush(true) {
                // CUPTI's own thread may still be handing a buffer over.
                Ok(_) if wait_until(EXIT_PATIENCE, || self.settle(loan)) => {}
                Ok(_) if self.intake.try_lock().is_err() => {}
                Ok(_) => self.report_takeover(),
                Err(_) if self.settle(loan) => {}
                Err(Failure { call, code }) => {
                    flusher.give_up();
                    self.lose_unknown("vendor_error", || format!("at exit, {call} gave {}", explain(code)));
                }
            }
            flusher.is_forcing.store(false, SeqCst);
        }
        // That loss has its row already.
        if !self.may_flush() {
            self.profiling
                .iter()
                .filter(|_| !flusher.has_given_up.load(SeqCst))
                .for_each(|profiling| profiling.finish());
            Held::default().store(&flusher.held, 0);
        }
        locked(&self.intake).finish(&self.launches);
    }
}
