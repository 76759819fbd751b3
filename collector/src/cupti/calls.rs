//! What happens on the program's thread as it enters and leaves a function of CUDA.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use gprofcollect_format::pool::OnFull;
use gprofcollect_format::records::{Domain, QueueOperation};

use super::Backend;
use super::functions::causes_rows;
use super::launches::Launch;
use super::names::Name;
use super::verdicts::{Site, Verdict, Verdicts};
use crate::api::{self, Function, Role};
use crate::guard::locked;
use crate::local;
use crate::waiting::wait_until;

const MAX_KERNEL_NAME: usize = 512;
const QUEUE_PATIENCE: Duration = Duration::from_secs(1);

struct Thread {
    /// The correlation id of its latest runtime call, which the driver calls inside that share.
    outer: Cell<u64>,
    /// That of the latest call whose launch was noted.
    noted: Cell<u64>,
    /// The latest range whose name was stored, and where.
    named: Cell<(u64, Name)>,
    /// The latest launch that has turned out to make a record, or not to.
    settled: Cell<u64>,
    /// The buffers' count of events when the launch that is under way began. `None` if it makes no record.
    events: Cell<Option<u32>>,
    /// How deep it is in calls that copy graph nodes.
    instantiating: Cell<u32>,
}

thread_local! {
    static THREAD: Thread = const {
        Thread {
            outer: Cell::new(0),
            noted: Cell::new(0),
            named: Cell::new((0, Name::EMPTY)),
            settled: Cell::new(0),
            events: Cell::new(None),
            instantiating: Cell::new(0),
        }
    };
}

impl Backend {
    /// Returns a word for [`leaving`](Self::leaving).
    #[inline]
    pub fn entering<'a>(
        &self,
        function: &Function,
        correlation: u32,
        site: impl Fn() -> Site<'a>,
        name_address: usize,
    ) -> u64 {
        let correlation_id = self.launches.widen_current(correlation);
        THREAD.with(|thread| {
            let nested = function.domain == Domain::CUDA_DRIVER && thread.outer.get() == correlation_id;
            if function.domain == Domain::CUDA {
                thread.outer.set(correlation_id);
            }
            self.flush_if_due(function.role);
            if function.role == Role::StopProfiler {
                self.session.vendor_switch(false);
            }
            if function.role == Role::Instantiate {
                thread.instantiating.set(thread.instantiating.get() + 1);
            }
            let launches_graph = function.role == Role::LaunchGraph && self.has_kernel_nodes.load(Relaxed);
            if (function.role == Role::Launch || launches_graph)
                && causes_rows(function.role, self.session.trace)
            {
                thread.events.set(Some(self.buffers.events()));
            }
            let verdict = self
                .verdicts
                .as_ref()
                .map_or(Some(Verdict::default()), |verdicts| self.select(verdicts, function, site()));
            let notes = causes_rows(function.role, self.session.trace)
                && verdict.is_some()
                && thread.noted.replace(correlation_id) != correlation_id;
            let records = function.is_recorded(nested);
            if !notes && !records {
                return 0;
            }
            local::with(self.session, |local| {
                let origin = local.origin();
                if notes {
                    let verdict = verdict
                        .filter(|&verdict| verdict != Verdict::default() || !self.session.is_paused())
                        .unwrap_or(Verdict::REJECTED);
                    let mut launch = Launch { origin, verdict, ..Launch::withdrawn(correlation_id) };
                    if verdict != Verdict::REJECTED {
                        let range = || local.range().unwrap_or_default();
                        launch.kernel =
                            self.name_kernel(function.role, name_address, origin.time, || site().name);
                        launch.name = self.launches.ranges.store(&thread.named, origin.range_id, range);
                        launch.external_id = local.external_id();
                    }
                    self.note(launch);
                }
                let call = (origin, correlation_id);
                if records { api::begin(self.session, local, function, call, |_| ()) } else { 0 }
            })
        })
    }

    #[inline]
    fn name_kernel<'a>(
        &self,
        role: Role,
        address: usize,
        time: u64,
        name: impl FnOnce() -> &'a [u8],
    ) -> Name {
        // No name is at the first three addresses.
        let (key, stand_in): (_, &[u8]) = match role {
            Role::Launch if address != 0 => (address, b""),
            Role::Launch => (2, b"(a kernel)"),
            Role::LaunchGraph => (1, b"(a graph)"),
            _ => return Name::EMPTY,
        };
        let text = || if stand_in.is_empty() { name() } else { stand_in };
        self.launches.kernels.store(key as u64, time, || {
            let text = text();
            &text[..text.len().min(MAX_KERNEL_NAME)]
        })
    }

    /// The driver's calls have the context and the kernel. `None` for a runtime's launch that is left to those.
    #[inline(never)]
    fn select(&self, verdicts: &Verdicts, function: &Function, site: Site<'_>) -> Option<Verdict> {
        let is_judged = verdicts.by_launch && function.role == Role::Launch;
        if function.domain != Domain::CUDA_DRIVER {
            return (!is_judged).then(Verdict::default);
        }
        if function.role == Role::BeginCapture {
            verdicts.capture_changed(true);
            self.profiling
                .iter()
                .zip(site.context)
                .for_each(|(profiling, context)| profiling.await_kernel(context));
        }
        if let Some((profiling, context)) =
            self.profiling.as_ref().zip(site.context).filter(|_| function.role.submits())
        {
            profiling.entering(self, context, function.role != Role::Submit);
        }
        Some(match is_judged {
            true if self.session.is_paused() => Verdict::REJECTED,
            true => self.judge(verdicts, site),
            false => Verdict::default(),
        })
    }

    /// The counterpart of [`select`](Self::select), as a call of the driver returns.
    #[inline(never)]
    fn selected_call_returned(&self, verdicts: &Verdicts, role: Role, has_succeeded: bool) {
        match (role, has_succeeded) {
            (Role::BeginCapture, false) | (Role::EndCapture, _) => verdicts.capture_changed(false),
            (Role::Launch | Role::LaunchGraph, has_launched) => {
                verdicts.launch_returned(has_launched);
                self.profiling.iter().for_each(|profiling| profiling.leaving(self, has_launched))
            }
            _ => {}
        }
    }

    #[inline]
    fn note(&self, launch: Launch) {
        if let Err(launch) = self.launches.queue.push(launch) {
            self.make_room();
            self.launches.push_or_count(launch);
        }
    }

    /// Nobody has emptied the queue for a long time. This thread does, and waits for another only if it may block.
    #[cold]
    fn make_room(&self) {
        let absorb = || self.intake.try_lock().map(|mut intake| intake.absorb(&self.launches)).is_ok();
        let patience =
            if self.session.options.on_full == OnFull::Block { QUEUE_PATIENCE } else { Duration::ZERO };
        wait_until(patience, || absorb() || !self.launches.queue.is_full());
    }

    /// The first call of a program begins before there is a subscriber, so `word` may be anything.
    #[inline(always)]
    pub fn leaving(&self, function: &Function, correlation: u32, word: u64, result: Option<u32>) {
        if let Some(verdicts) = self.verdicts.as_ref().filter(|_| function.domain == Domain::CUDA_DRIVER) {
            self.selected_call_returned(verdicts, function.role, result == Some(0));
        }
        if function.is_recorded(false) {
            api::end(self.session, word, self.launches.widen_current(correlation), result);
        }
        match function.role {
            Role::Launch | Role::LaunchGraph => {
                let events = THREAD.with(|thread| thread.events.take()).filter(|_| result == Some(0));
                events.into_iter().for_each(|events| self.buffers.launched_since(events));
                // The innermost call settles it. One that failed, or was captured, makes no record.
                let correlation_id = self.launches.widen_current(correlation);
                let is_unsettled = THREAD.with(|thread| {
                    thread.noted.get() == correlation_id
                        && thread.settled.replace(correlation_id) != correlation_id
                });
                (is_unsettled && events.is_none()).then(|| self.note(Launch::withdrawn(correlation_id)));
            }
            Role::Instantiate => {
                THREAD.with(|thread| thread.instantiating.set(thread.instantiating.get().saturating_sub(1)))
            }
            Role::CreateContext => self.flush_if_due(function.role),
            Role::StartProfiler => self.session.vendor_switch(true),
            _ => {}
        }
        if causes_rows(function.role, self.session.trace) && result == Some(0) {
            self.flusher.submitted();
        }
    }

    /// A node was captured or added. Those that instantiation makes get their ranges from their originals.
    pub fn node_created(&self, is_kernel: bool, node_id: impl FnOnce() -> Option<u64>) {
        self.has_kernel_nodes.fetch_or(is_kernel, Relaxed);
        let instantiating = THREAD.with(|thread| {
            thread.events.set(None);
            thread.instantiating.get() > 0
        });
        if !instantiating
            && let Some(range) = local::with(self.session, |local| local.range().map(<[u8]>::to_vec))
            && let Some(node_id) = node_id()
        {
            locked(&self.intake).graphs.captured(node_id, &range);
        }
    }

    pub fn node_cloned(&self, original: Option<u64>, clone: Option<u64>) {
        if let Some((original, clone)) = original.zip(clone) {
            locked(&self.intake).graphs.cloned(original, clone);
        }
    }

    pub fn stream_changed(&self, operation: QueueOperation, [stream, device]: [Option<u32>; 2]) {
        let origin = local::with(self.session, |local| local.origin());
        locked(&self.intake).stream(operation, origin, stream, device);
    }
}
