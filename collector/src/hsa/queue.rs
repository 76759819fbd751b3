//! One traced queue: the life of a dispatch.
//!
//! 1. [`Queue::reserve`], when a thread takes a place in the queue, fetches an entry with that thread, its
//!    range and the time. The dispatch callback cannot do so: threads share queues, and it runs on whichever
//!    rings the doorbell, or on ROCr's own thread when the hardware ring was full.
//! 2. [`Queue::submit`], the dispatch callback, adds what the packet says, and gives the packet a signal.
//! 3. [`Queue::poll`], on the poller, sees the signal drop, adds the times, and releases the entry.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use gprofcollect_format::clock;
use gprofcollect_format::pool::{Entry, Ticket};
use gprofcollect_format::records::{
    Device, Direction, Dispatch, Kernel, Origin, Outcome, Part, Place, Record, Status, Transfer,
};
use ringbuf::traits::{Consumer, Observer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};

use super::blit::Span;
use super::code::Cache;
use super::pacer::Pacer;
use super::packet::Packet;
use super::signal::Signal;
use super::timing::Work;
use super::{Backend, locked};
use crate::{local, missed};

/// Signals are made in batches, when more kernels are in flight than ever before on that queue.
const SIGNAL_BATCH: usize = 256;
/// Kernels end nearly in order, so a sweep stops after this many that are still running.
const LOOKAHEAD: usize = 64;
/// In a reservation: the pool was full. Below it is the ticket, and above it the packet's index plus one.
const NO_ROOM: u64 = 1 << Ticket::BITS;
const INDEX_SHIFT: u32 = Ticket::BITS + 1;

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
    /// By packet index. Threads can hold places beyond the ring's end while they wait, so it is twice as long.
    reservations: Box<[AtomicU64]>,
    /// The index after the last packet that was submitted.
    submitted: AtomicU64,
    pub submitter: Mutex<Submitter>,
    sweeper: Mutex<Sweeper>,
}

fn tag(index: u64) -> u64 {
    index.wrapping_add(1) << INDEX_SHIFT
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
            fresh: Vec::new(),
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
            reservations: (0..capacity).map(|_| 0.into()).collect(),
            submitted: 0.into(),
            submitter: submitter.into(),
            sweeper: Sweeper { incoming, running: VecDeque::new(), recycled: recycler }.into(),
        }
    }

    #[inline]
    fn reservation(&self, index: u64) -> &AtomicU64 {
        &self.reservations[index as usize & (self.reservations.len() - 1)]
    }

    /// The calling thread has taken `count` places from `first` on. What it will put there is not known yet.
    #[inline]
    pub fn reserve(&self, backend: &Backend, first: u64, count: u64) {
        // Up to here no earlier packet still needs the same reservation, so this thread has it to itself.
        let limit = self.submitted.load(Acquire) + self.reservations.len() as u64;
        local::with(backend.session, |local| {
            for index in first..first.saturating_add(count).min(limit) {
                let ticket = local
                    .fetch_work(Direction::default(), |origin| Kernel { origin, ..Kernel::default() })
                    .map(Entry::into_ticket);
                self.reservation(index)
                    .store(tag(index) | ticket.map_or(NO_ROOM, |ticket| ticket.0.into()), Release);
            }
        });
    }

    /// The outer `None` means that no hook saw the place being taken, the inner that the pool was full.
    #[inline]
    fn take_reservation(&self, backend: &Backend, index: u64) -> Option<Option<Entry<'static>>> {
        let word = self.reservation(index).load(Acquire);
        self.submitted.store(index + 1, Release);
        if word == 0 || (word ^ tag(index)) >> INDEX_SHIFT != 0 {
            return None;
        }
        Some(
            (word & NO_ROOM == 0)
                .then(|| backend.session.pool.redeem(Ticket((word % NO_ROOM) as u32)))
                .flatten(),
        )
    }

    /// The index of the next packet that the dispatch callback has not had.
    pub fn next_index(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// Gives up the place of a packet that another tool has not passed on as it was.
    pub fn skip(&self, backend: &Backend, index: u64) {
        self.take_reservation(backend, index).flatten().into_iter().for_each(Entry::discard);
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
        let reservation = source.and_then(|source| self.take_reservation(backend, source.index));
        let theirs = packet.signal();
        if theirs.is_some_and(|signal| !backend.watches.settle(backend, signal)) {
            submitter.shared.rotate_right(1);
            submitter.shared[0] = theirs;
        }
        let Some(work) = self.record(backend, submitter, source, &packet, reservation) else {
            return submitter.packets.push(packet);
        };
        let watch =
            |signal: Signal| signal.awaits_one() && backend.watches.arm(signal, Some(self.agent), work);
        if theirs.is_some_and(|signal| !submitter.shared.contains(&theirs) && watch(signal)) {
            return submitter.packets.push(packet);
        }
        let Some(signal) = submitter.recycled.try_pop().or_else(|| self.find_signal(backend, submitter))
        else {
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
        reservation: Option<Option<Entry<'static>>>,
    ) -> Option<Work> {
        let (pool, trace) = (&backend.session.pool, backend.session.trace);
        let Some((kernel_object, geometry)) = packet.dispatch() else {
            let entry = reservation.flatten();
            if source.is_some() {
                backend.other_packet(self.id, packet, entry.as_ref(), &mut submitter.buffer);
            }
            entry.into_iter().for_each(Entry::discard);
            return None;
        };
        missed::dispatch_seen();
        let entry = reservation.unwrap_or_else(|| {
            let record =
                Kernel { origin: Origin { time: clock::now(), ..Origin::default() }, ..Kernel::default() };
            pool.producer().fetch_uncounted(Kernel::KIND, record.words(), b"").ok()
        });
        let kernel = submitter.kernels.look_up(&backend.code, kernel_object);
        let dispatch_id = if trace.kernels { pool.offer(Kernel::KIND) } else { 0 };
        let span = trace.copies.then(|| packet.span(&kernel)).flatten();
        let copy = span
            .and_then(|span| fetch_copy(backend, entry.as_ref(), &span, dispatch_id, &mut submitter.buffer));
        let entry = match entry {
            Some(entry) if trace.kernels => {
                let (kernel_id, queue_id, device) = (kernel.kernel_id, self.id as u32, self.device);
                let Source { index: queue_index, signal_handle } =
                    source.unwrap_or(Source { index: u64::MAX, signal_handle: 0 });
                let dispatch = Dispatch {
                    dispatch_id,
                    queue_index,
                    signal_handle,
                    kernel_id,
                    queue_id,
                    device,
                    ..geometry
                };
                dispatch.store(&entry, offset_of!(Kernel, dispatch));
                Status::UNFINISHED.store(&entry, offset_of!(Kernel, outcome.status));
                Some(entry)
            }
            Some(entry) => {
                entry.discard();
                None
            }
            None => {
                trace.kernels.then(|| pool.count_dropped(Kernel::KIND));
                None
            }
        };
        Work::new([entry, copy])
    }

    /// No signal has come back. Up to twice the ring's size more are made. Past that, half of them belong
    /// to kernels that have ended, and the poller is late.
    #[cold]
    fn find_signal(&self, backend: &Backend, submitter: &mut Submitter) -> Option<Signal> {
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

/// The row in `copies` of a kernel that copies or fills. It has the kernel's origin.
fn fetch_copy(
    backend: &Backend,
    kernel: Option<&Entry<'_>>,
    span: &Span,
    dispatch_id: u64,
    buffer: &mut Vec<u64>,
) -> Option<Entry<'static>> {
    let pool = &backend.session.pool;
    let copy_id = pool.offer(Transfer::KIND);
    let Some((kernel, range)) = kernel.and_then(|entry| Kernel::parse(&entry.read(buffer)?)) else {
        pool.count_dropped(Transfer::KIND);
        return None;
    };
    let record = Transfer {
        outcome: Outcome { status: Status::UNFINISHED, ..Outcome::default() },
        origin: kernel.origin,
        copy_id,
        dispatch_id,
        bytes: span.bytes,
        src: if span.src == 0 { Place::default() } else { backend.place(span.src) },
        dst: backend.place(span.dst),
    };
    local::with(backend.session, |local| local.fetch(&record, range))
}
