//! One traced queue: the life of a dispatch.
//!
//! 1. [`Reservations::reserve`], when a thread takes a place in the queue, fetches an entry.
//! 2. [`Queue::submit`], the dispatch callback, adds what the packet says, and gives the packet a signal.
//! 3. [`Queue::poll`], on the poller, sees the signal drop, adds the times, and releases the entry.

use std::collections::VecDeque;
use std::sync::Mutex;

use gprofcollect_format::clock;
use gprofcollect_format::pool::Entry;
use gprofcollect_format::records::{Device, Dispatch};
use ringbuf::traits::{Consumer, Observer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};

use super::code::Cache;
use super::pacer::Pacer;
use super::packet::Packet;
use super::reservations::{Reservation, Reservations};
use super::signal::Signal;
use super::timing::Work;
use super::{Backend, dispatch, locked};
use crate::missed;

/// Signals are made in batches, when more kernels are in flight than ever before on that queue.
const SIGNAL_BATCH: usize = 256;
/// Kernels end nearly in order, so a sweep stops after this many that are still running.
const LOOKAHEAD: usize = 64;

#[derive(Clone, Copy)]
struct Running {
    signal: Signal,
    work: Work,
}

/// A packet as the program wrote it.
#[derive(Clone, Copy)]
pub struct Source {
    pub index: u64,
    pub signal_handle: u64,
}

/// What the dispatch callback owns. ROCr runs it for one queue at a time.
pub struct Submitter {
    /// The packets to hand on.
    pub packets: Vec<Packet>,
    pub pacer: Option<Pacer>,
    kernels: Cache,
    running: HeapProd<Running>,
    recycled: HeapCons<Signal>,
    fresh: Vec<Signal>,
    all_signals: Vec<Signal>,
    /// The latest signals that the program gave to two pieces of work at once. Their timestamps fit neither.
    shared: [Option<Signal>; 8],
    buffer: Vec<u64>,
}

struct Sweeper {
    incoming: HeapCons<Running>,
    running: VecDeque<Running>,
    recycled: HeapProd<Signal>,
}

pub struct Queue {
    pub id: u64,
    pub agent: u64,
    pub device: Device,
    /// The address and the number of packets of the ring that the program writes.
    pub ring: (usize, u32),
    /// Whether another tool intercepts it too, and gets the packets first.
    pub is_shared: bool,
    pub reservations: Reservations,
    pub submitter: Mutex<Submitter>,
    sweeper: Mutex<Sweeper>,
}

impl Queue {
    pub fn new(
        backend: &Backend,
        id: u64,
        agent: u64,
        ring: (usize, u32),
        pacer: Option<Pacer>,
        is_shared: bool,
    ) -> Self {
        let capacity = (2 * ring.1 as usize).max(4 * SIGNAL_BATCH).next_power_of_two();
        let (running, incoming) = HeapRb::new(capacity).split();
        let (recycler, recycled) = HeapRb::new(capacity).split();
        let mut submitter = Submitter {
            packets: Vec::with_capacity(16),
            pacer,
            kernels: Cache::default(),
            running,
            recycled,
            fresh: Vec::with_capacity(SIGNAL_BATCH),
            all_signals: Vec::new(),
            shared: [None; _],
            buffer: Vec::with_capacity(64),
        };
        submitter.make_signals(backend);
        Self {
            id,
            agent,
            device: backend.agents.device(agent),
            ring,
            is_shared,
            reservations: Reservations::new(ring.1),
            submitter: submitter.into(),
            sweeper: Sweeper { incoming, running: VecDeque::new(), recycled: recycler }.into(),
        }
    }

    /// Records a packet, and adds it, with whatever must follow it, to `submitter.packets`. `source` is where
    /// the program wrote it, unless another tool has added it.
    #[inline]
    pub fn submit(
        &self,
        backend: &Backend,
        submitter: &mut Submitter,
        source: Option<Source>,
        mut packet: Packet,
    ) {
        let reservation = source
            .map_or(Reservation::Unseen, |source| self.reservations.take(backend.session, source.index));
        let theirs = packet.signal();
        if theirs.is_some_and(|signal| !backend.watches.settle(backend, signal)) {
            submitter.shared.rotate_right(1);
            submitter.shared[0] = theirs;
        }
        let Some(work) = self.record(backend, submitter, source, &packet, reservation) else {
            return submitter.packets.push(packet);
        };
        // Another tool's signal is for this packet alone, though the sdk's starts at 0.
        let is_a_tools =
            self.is_shared && source.is_none_or(|source| source.signal_handle != packet.signal_handle());
        let watch = |signal: Signal| {
            (signal.awaits_one() || is_a_tools) && backend.watches.arm(signal, Some(self.agent), work)
        };
        if theirs.is_some_and(|signal| !submitter.shared.contains(&theirs) && watch(signal)) {
            return submitter.packets.push(packet);
        }
        let Some(signal) = submitter.fresh.pop().or_else(|| self.find_signal(backend, submitter)) else {
            work.end(&backend.session.pool, None, 0);
            return submitter.packets.push(packet);
        };
        // There is a place for every signal.
        submitter.running.try_push(Running { signal, work }).ok();
        packet.set_signal(signal);
        submitter.packets.push(packet);
        // The GPU completes the program's signal too, so that the program never waits for our thread.
        submitter.packets.extend(theirs.map(|signal| packet.follower(signal)));
    }

    #[inline]
    fn record(
        &self,
        backend: &Backend,
        submitter: &mut Submitter,
        source: Option<Source>,
        packet: &Packet,
        reservation: Reservation,
    ) -> Option<Work> {
        if reservation.is_paused(backend.session) {
            missed::dispatch_seen();
            return None;
        }
        let Some((kernel_object, geometry)) = packet.dispatch() else {
            let entry = reservation.into_entry();
            if source.is_some() {
                backend.other_packet(self.id, packet, entry.as_ref(), &mut submitter.buffer);
            }
            entry.into_iter().for_each(Entry::discard);
            return None;
        };
        let kernel = submitter.kernels.look_up(&backend.code, kernel_object);
        let (queue_index, signal_handle) =
            source.map_or((u64::MAX, 0), |source| (source.index, source.signal_handle));
        let (kernel_id, queue_id, device) = (kernel.kernel_id, self.id as u32, self.device);
        let dispatch = Dispatch { queue_index, signal_handle, kernel_id, queue_id, device, ..geometry };
        let span = backend.session.trace.copies.then(|| packet.span(&kernel)).flatten();
        let passes =
            backend.session.selection.iter().all(|selection| selection.admit(kernel_id, device).is_some());
        let place = |address| backend.place(address);
        dispatch::begin(backend.session, reservation, (dispatch, passes), span, place, &mut submitter.buffer)
            .0
    }

    /// Signals come back in batches, since that ring is in the poller's cache. If none has, up to twice the ring's
    /// size more are made. Past that, half of them belong to kernels that have ended, and the poller is late.
    #[cold]
    fn find_signal(&self, backend: &Backend, submitter: &mut Submitter) -> Option<Signal> {
        submitter.fresh.extend(submitter.recycled.pop_iter().take(SIGNAL_BATCH));
        if submitter.fresh.is_empty() {
            submitter.make_signals(backend);
        }
        submitter.fresh.pop().or_else(|| {
            self.sweep(backend, usize::MAX);
            submitter.recycled.try_pop()
        })
    }

    /// Releases the kernels that have ended. Returns whether there were any, or any still running.
    pub fn poll(&self, backend: &Backend) -> bool {
        self.sweep(backend, LOOKAHEAD)
    }

    fn sweep(&self, backend: &Backend, lookahead: usize) -> bool {
        let Sweeper { incoming, running, recycled } = &mut *locked(&self.sweeper);
        running.extend(incoming.pop_iter());
        let any = !running.is_empty();
        let (mut next, mut seen) = (0, 0);
        while next < lookahead.min(running.len()) {
            let Running { signal, work } = running[next];
            if signal.value() > 0 {
                next += 1;
                continue;
            }
            let times = (signal.end_ticks() != 0)
                .then(|| backend.runtime.dispatch_time(self.agent, signal))
                .flatten();
            // One reading serves all the kernels that had ended by then.
            if times.is_none_or(|[_, end]| end > seen) {
                seen = clock::now();
            }
            work.end(&backend.session.pool, times, seen);
            signal.rearm();
            recycled.try_push(signal).ok();
            running.remove(next);
        }
        any
    }

    /// The queue has been destroyed. What was still running stays `unfinished`. Returns its signals.
    pub fn retire(&self, backend: &Backend) -> Vec<Signal> {
        self.sweep(backend, usize::MAX);
        locked(&self.sweeper).running.clear();
        let mut submitter = locked(&self.submitter);
        let mut signals = std::mem::take(&mut submitter.all_signals);
        signals.extend(submitter.pacer.take().iter().flat_map(Pacer::signals));
        signals
    }
}

impl Submitter {
    fn make_signals(&mut self, backend: &Backend) {
        let room = self.running.capacity().get() - self.all_signals.len();
        self.fresh
            .extend(std::iter::from_fn(|| backend.runtime.create_signal()).take(SIGNAL_BATCH.min(room)));
        self.all_signals.extend(&self.fresh);
    }
}
