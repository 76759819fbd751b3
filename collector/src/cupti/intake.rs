//! Turns CUPTI's records into ours, joined to their launches, devices and graph nodes.

use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use cupti_sys::*;
use gprofcollect_format::clock::Pair;
use gprofcollect_format::pool::Producer;
use gprofcollect_format::records::{
    Allocation, Attributes, Details, Device, Direction, Dispatch, Kernel, Memory, MemoryOperation, Origin,
    Outcome, Overhead, Place, Queue, QueueOperation, Record, Resources, Severity, Status, Transfer,
};
use gprofcollect_nvidia::errors::explain;

use super::Backend;
use super::activity::{Activity, Damage, Records};
use super::devices::Devices;
use super::graphs::Graphs;
use super::kinds::{cache_split, direction, memory, overhead_name};
use super::launches::{Launch, Launches};
use super::names::Name;
use super::noted::{Noted, UNREPORTED};
use super::symbols::Symbols;
use super::verdicts::Verdict;
use super::wall::Wall;
use crate::guard::locked;
use crate::session::Session;

/// The records that are read from CUPTI, with no lock held, before they are taken in.
const BATCH: usize = 128;
const MAX_WAITING_STREAMS: usize = 1 << 12;

/// What CUPTI's records of kernels, copies and fills have in common.
struct Work {
    times: [u64; 2],
    correlation: u32,
    stream: u32,
    graph_id: u32,
    graph_node_id: u64,
}

macro_rules! work {
    ($record:expr) => {
        Work {
            times: [$record.start, $record.end],
            correlation: $record.correlationId,
            stream: $record.streamId,
            graph_id: $record.graphId,
            graph_node_id: $record.graphNodeId,
        }
    };
}

pub struct Intake {
    session: &'static Session,
    producer: Producer<'static>,
    pub wall: Wall,
    pub launches: Noted,
    pub graphs: Graphs,
    pub devices: Devices,
    symbols: Symbols,
    /// Streams whose device has not been reported yet.
    waiting_streams: Vec<(Queue, u32)>,
    without_launch: u64,
    skipped: u64,
    range: Vec<u8>,
    text: Vec<u8>,
}

impl Backend {
    /// The intake, knowing of all launches so far and of any step of the clock.
    pub fn fresh_intake(&self) -> MutexGuard<'_, Intake> {
        let pair = self.cupti.read_clock();
        let mut intake = locked(&self.intake);
        pair.into_iter().for_each(|pair| intake.wall.observe(pair));
        intake.absorb(&self.launches);
        intake
    }

    pub fn take_in(&self, mut records: Records<'_>) {
        drop(self.fresh_intake());
        let mut batch = [Activity::Other; BATCH];
        loop {
            let count = batch.iter_mut().zip(&mut records).map(|(place, activity)| *place = activity).count();
            let mut intake = locked(&self.intake);
            batch[..count].iter().for_each(|activity| intake.add(self, activity));
            if count < BATCH {
                break;
            }
        }
        match records.damage {
            None => {}
            Some(Damage::CutOff(
                CUPTI_ACTIVITY_KIND_MEMCPY | CUPTI_ACTIVITY_KIND_MEMCPY2 | CUPTI_ACTIVITY_KIND_MEMSET,
            )) => {
                self.session.lose::<Transfer>("unreadable", Some(1));
            }
            Some(Damage::CutOff(CUPTI_ACTIVITY_KIND_MEMORY2)) => {
                self.session.lose::<Allocation>("unreadable", Some(1))
            }
            Some(Damage::CutOff(CUPTI_ACTIVITY_KIND_OVERHEAD)) => {
                self.session.lose::<Overhead>("unreadable", Some(1))
            }
            Some(Damage::CutOff(_)) => self.session.lose::<Kernel>("unreadable", Some(1)),
            Some(Damage::Refused(code)) => self.lose_unknown("unreadable", || {
                format!("the rest of a buffer of CUPTI's is lost, since reading it gave {}", explain(code))
            }),
        }
        self.count_dropped();
    }

    pub fn count_dropped(&self) {
        match self.cupti.dropped() {
            Ok(0) => {}
            Ok(dropped) => {
                self.buffers.heard();
                self.session.lose::<Kernel>("vendor_dropped", Some(dropped as u64));
            }
            Err(failure) => self.lose_unknown("vendor_dropped", || {
                format!("records may have been dropped: {} gave {}", failure.call, explain(failure.code))
            }),
        }
    }
}

impl Intake {
    pub fn new(session: &'static Session, clock: Option<Pair>) -> Self {
        Self {
            session,
            producer: session.pool.producer(),
            wall: Wall::new(session.epoch_offset, clock),
            launches: Noted::new(),
            graphs: Graphs::new(),
            devices: Devices::new(),
            symbols: Symbols::new(),
            waiting_streams: Vec::new(),
            without_launch: 0,
            skipped: 0,
            range: Vec::new(),
            text: Vec::new(),
        }
    }

    /// A launch is noted before its call goes on, so it is here before its record can be.
    pub fn absorb(&mut self, launches: &Launches) {
        for launch in std::iter::from_fn(|| launches.queue.pop()).take(launches.queue.len()) {
            self.launches.insert(launch);
        }
    }

    #[inline]
    fn add(&mut self, backend: &Backend, activity: &Activity<'_>) {
        let trace = self.session.trace;
        match *activity {
            Activity::Kernel { record, name, cache, priority } if trace.kernels => {
                self.kernel(backend, record, name, cache, priority);
            }
            Activity::Copy(record) if trace.copies => {
                let direction = direction(record.copyKind);
                let on = |is_gpu: bool| is_gpu.then_some(record.deviceId);
                let src =
                    self.place(record.srcKind, on(!matches!(direction, Direction::H2D | Direction::H2H)));
                let dst =
                    self.place(record.dstKind, on(matches!(direction, Direction::H2D | Direction::D2D)));
                self.copy(backend, work!(record), direction, record.bytes, [src, dst]);
            }
            Activity::PeerCopy(record) if trace.copies => {
                let src = self.place(record.srcKind, Some(record.srcDeviceId));
                let dst = self.place(record.dstKind, Some(record.dstDeviceId));
                self.copy(backend, work!(record), Direction::P2P, record.bytes, [src, dst]);
            }
            Activity::Fill(record) if trace.copies => {
                let dst = self.place(record.memoryKind, Some(record.deviceId));
                self.copy(backend, work!(record), Direction::FILL, record.bytes, [Place::default(), dst]);
            }
            Activity::Memory(record) if trace.allocations => self.allocation(backend, record),
            Activity::Device { record, name } => {
                self.devices.add(self.session, record, name);
                self.release_streams(false);
            }
            // Those of our own timer hold nobody up, and would never cease.
            Activity::Overhead { record, thread_id }
                if !backend.flusher.is_timer(thread_id)
                    && self.verdict(None, [record.start, record.end]) != Verdict::REJECTED =>
            {
                let [start, end] = self.wall.steady([record.start, record.end], 0).unwrap_or_default();
                let overhead = Overhead { start, end, thread_id: thread_id.into() };
                self.emit(&overhead, overhead_name(record.overheadKind));
            }
            Activity::Other => self.skipped += 1,
            _ => {}
        }
    }

    fn emit<R: Record>(&mut self, record: &R, text: &str) {
        self.session.pool.offer(R::KIND);
        self.producer.fetch(R::KIND, record.words(), text.as_bytes()).map(|entry| entry.release()).ok();
    }

    #[inline]
    fn launch_of(&mut self, backend: &Backend, work: &Work) -> (u64, Option<Launch>) {
        let correlation_id = backend.launches.widen_reported(work.correlation);
        (correlation_id, self.launches.get(correlation_id, work.graph_id != 0))
    }

    /// Without a launch, it goes by whether the work ran in a window.
    #[inline]
    fn verdict(&self, launch: Option<Launch>, times: [u64; 2]) -> Verdict {
        let is_in_a_pause =
            || self.wall.steady(times, 0).is_some_and(|times| !self.session.steering.overlaps(times));
        launch.map_or_else(
            || if is_in_a_pause() { Verdict::REJECTED } else { Verdict::default() },
            |launch| launch.verdict,
        )
    }

    /// Joins work to its launch and its graph node, and leaves its record's text in `self.text`.
    #[inline]
    fn join(
        &mut self,
        backend: &Backend,
        work: Work,
        (correlation_id, launch): (u64, Option<Launch>),
        mut details: Details,
    ) -> (Outcome, Origin) {
        let (origin, name) =
            launch.map_or((Origin::default(), Name::EMPTY), |launch| (launch.origin, launch.name));
        let is_named = backend.launches.ranges.read(name, &mut self.range);
        self.without_launch += u64::from(launch.is_none());
        details.correlation_id = correlation_id;
        details.external_id = launch.map_or(0, |launch| launch.external_id);
        details.stream = u64::from(work.stream) + 1;
        (details.graph_id, details.graph_node_id) = (work.graph_id, work.graph_node_id);
        details.range_is_nameless = (!is_named).into();
        let range = if is_named { &self.range[..] } else { &[] };
        details.write_text(self.graphs.capture_range(work.graph_node_id), range, &mut self.text);

        let outcome = match self.wall.steady(work.times, origin.time) {
            Some([start, end]) => Outcome { status: Status::OK, start, end, complete: 0 },
            None if work.times[1] == 0 && backend.flusher.is_forcing() => {
                Outcome { status: Status::UNFINISHED, ..Outcome::default() }
            }
            None => Outcome { status: Status::UNTIMED, ..Outcome::default() },
        };
        (outcome, Origin { has_details: 1, ..origin })
    }

    #[inline]
    fn kernel(
        &mut self,
        backend: &Backend,
        record: &CUpti_ActivityKernel8,
        name: &[u8],
        cache: u8,
        priority: Option<i32>,
    ) {
        let narrow = |value: u32| u16::try_from(value).unwrap_or(u16::MAX);
        let attributes = Attributes {
            context_id: record.contextId,
            dynamic_shared_bytes: record.dynamicSharedMemory as u32,
            shared_carveout_bytes: record.sharedMemoryExecuted,
            priority: priority.and_then(|priority| priority.try_into().ok()).unwrap_or(i16::MIN),
            cluster: [record.clusterX, record.clusterY, record.clusterZ].map(narrow),
            cache_requested: cache_split(cache & 0xf),
            cache_executed: cache_split(cache >> 4),
            cooperative: matches!(
                record.launchType.into(),
                CUPTI_ACTIVITY_LAUNCH_TYPE_COOPERATIVE_SINGLE_DEVICE
                    | CUPTI_ACTIVITY_LAUNCH_TYPE_COOPERATIVE_MULTI_DEVICE
            )
            .into(),
            padding: 0,
        };
        let device = self.devices.get(record.deviceId).unwrap_or_default();
        let resources = Resources {
            shared_bytes: record.staticSharedMemory as u32,
            scratch_bytes: record.localMemoryPerThread,
            registers: record.registersPerThread.into(),
            wave_size: 32,
            ..Resources::UNKNOWN
        };
        let (work, load) = (work!(record), self.symbols.launched(backend, name, device, resources));
        let launch = self.launch_of(backend, &work);
        let mut verdict = self.verdict(launch.1, work.times);
        if let Some(verdicts) = backend.verdicts.as_ref().filter(|_| verdict == Verdict::default()) {
            let admitted = verdicts.selection.admit(load.selection_id, device);
            backend
                .profiling
                .iter()
                .zip(admitted)
                .for_each(|(profiling, admitted)| profiling.missed(admitted));
            verdict =
                admitted.map_or(Verdict::REJECTED, |_| Verdict::taken(verdicts.next_dispatch_id(), false));
        }
        if verdict == Verdict::REJECTED {
            return;
        }
        let offered = self.session.pool.offer(Kernel::KIND);
        let dispatch = Dispatch {
            dispatch_id: if backend.verdicts.is_some() { verdict.dispatch_id() } else { offered },
            serialized: (verdict.is_serialized() || record.kind == CUPTI_ACTIVITY_KIND_KERNEL).into(),
            device,
            kernel_id: load.kernel_id,
            grid: [record.gridX, record.gridY, record.gridZ].map(i32::cast_unsigned),
            shared_bytes: resources.shared_bytes.saturating_add(attributes.dynamic_shared_bytes),
            scratch_bytes: resources.scratch_bytes,
            block: [record.blockX, record.blockY, record.blockZ].map(|size| narrow(size as u32)),
            grid_counts_blocks: 1,
            queue_index: u64::MAX,
            ..Dispatch::default()
        };
        let (outcome, origin) =
            self.join(backend, work, launch, Details { attributes, ..Details::default() });
        self.emit_joined(&Kernel { outcome, origin, dispatch });
    }

    #[inline]
    fn emit_joined<R: Record>(&mut self, record: &R) {
        self.producer.fetch(R::KIND, record.words(), &self.text).map(|entry| entry.release()).ok();
    }

    /// The id of a function that has PC samples.
    pub fn sampled_kernel(&mut self, name: &[u8], device: Device, code_object_id: u64) -> u32 {
        self.symbols.sampled(self.session, name, device, code_object_id)
    }

    fn place(&self, kind: impl Into<CUpti_ActivityMemoryKind>, device: Option<u32>) -> Place {
        let device = device.and_then(|id| self.devices.get(id)).unwrap_or_default();
        Place { device, memory: memory(kind), ..Place::default() }
    }

    fn copy(
        &mut self,
        backend: &Backend,
        work: Work,
        direction: Direction,
        bytes: u64,
        [src, dst]: [Place; 2],
    ) {
        let launch = self.launch_of(backend, &work);
        if self.verdict(launch.1, work.times) == Verdict::REJECTED || !self.session.traces_copy([&src, &dst])
        {
            return;
        }
        let copy_id = self.session.pool.offer(Transfer::KIND);
        let (outcome, origin) = self.join(backend, work, launch, Details { direction, ..Details::default() });
        self.emit_joined(&Transfer { outcome, origin, copy_id, dispatch_id: 0, bytes, src, dst });
    }

    fn allocation(&mut self, backend: &Backend, record: &CUpti_ActivityMemory3) {
        let correlation_id = backend.launches.widen_reported(record.correlationId);
        let launch = self.launches.get(correlation_id, false);
        if self.verdict(launch, [record.timestamp; 2]) == Verdict::REJECTED {
            return;
        }
        let origin = launch.map(|launch| launch.origin).unwrap_or_default();
        let time = self.wall.steady([record.timestamp; 2], origin.time).map_or(origin.time, |times| times[0]);
        let is_host = matches!(memory(record.memoryKind), Memory::PAGEABLE | Memory::PINNED);
        let Place { device, memory, .. } =
            self.place(record.memoryKind, (!is_host).then_some(record.deviceId));
        let allocation = Allocation {
            origin: Origin { time, ..origin },
            address: record.address,
            bytes: record.bytes,
            device,
            flags: u64::MAX,
            correlation_id,
            stream: if record.isAsync != 0 { u64::from(record.streamId) + 1 } else { 0 },
            operation: match record.memoryOperationType {
                CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION => MemoryOperation::ALLOCATE,
                CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE => MemoryOperation::FREE,
                _ => MemoryOperation::default(),
            },
            memory,
            ..Allocation::default()
        };
        self.emit(&allocation, "");
    }

    pub fn stream(
        &mut self,
        operation: QueueOperation,
        origin: Origin,
        stream: Option<u32>,
        device: Option<u32>,
    ) {
        let stream = stream.map_or(0, |id| u64::from(id) + 1);
        self.waiting_streams
            .push((Queue { origin, stream, operation, ..Queue::default() }, device.unwrap_or(u32::MAX)));
        self.release_streams(device.is_none() || self.waiting_streams.len() >= MAX_WAITING_STREAMS);
    }

    fn release_streams(&mut self, all: bool) {
        for (record, id) in std::mem::take(&mut self.waiting_streams) {
            match self.devices.get(id) {
                None if !all => self.waiting_streams.push((record, id)),
                device => self.emit(&Queue { device: device.unwrap_or_default(), ..record }, ""),
            }
        }
    }

    pub fn finish(&mut self, launches: &Launches) {
        self.release_streams(true);
        let forgotten = self.launches.forgotten() + launches.overflows.load(Relaxed);
        let (without_launch, skipped) =
            (std::mem::take(&mut self.without_launch), std::mem::take(&mut self.skipped));
        if without_launch > 0 && forgotten > 0 {
            let message = format!(
                "{without_launch} kernels and copies have no thread, submit time or range: over \
                 {UNREPORTED} launches were waiting for CUPTI's records at once"
            );
            self.session.diagnose(Severity::WARNING, &message);
        }
        if skipped > 0 {
            let message = format!(
                "{skipped} of CUPTI's records were of kinds that another tool enabled, and were skipped"
            );
            self.session.diagnose(Severity::WARNING, &message);
        }
    }
}
