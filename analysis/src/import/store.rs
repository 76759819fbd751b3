//! Joins a process's events to their launches and ranges, and drafts its files.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::io;
use std::path::PathBuf;

use foldhash::HashMap;
use gprofcollect_format::bulk;
use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::files::Draft;
use gprofcollect_format::names::is_internal;
use gprofcollect_format::process::{Process, id_from};
use gprofcollect_format::schema::Row;
use gprofcollect_format::tables::{self, TABLES, processes};

use super::collective::{Collective, is_library_kernel, operation};
use super::model::{Call, Kernel, Period, Range, Trace};

/// What an import holds.
#[derive(Default)]
pub struct Totals {
    /// The rows that were added, by table.
    pub rows: BTreeMap<&'static str, u64>,
    /// Kinds of event that no table takes.
    pub left_out: BTreeMap<String, u64>,
}

/// Which pushed ranges are open when. They are in order of their starts, so a range's id is its index plus one.
struct Nesting<'a> {
    ranges: &'a [Range],
    /// Each range's parent and depth.
    parents: Vec<(Option<usize>, i64)>,
    /// Each thread's pushed ranges.
    threads: HashMap<Option<i64>, Vec<usize>>,
}

impl<'a> Nesting<'a> {
    fn new(ranges: &'a [Range]) -> Self {
        let mut nesting = Self { ranges, parents: Vec::new(), threads: HashMap::default() };
        for (index, range) in ranges.iter().enumerate() {
            let parent = nesting.around(range.thread, range.period);
            nesting.parents.push((parent, parent.map_or(0, |parent| nesting.parents[parent].1 + 1)));
            nesting.threads.entry(range.thread).or_default().extend((range.kind == "push").then_some(index));
        }
        nesting
    }

    fn upward(&self, index: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(index, |&index| self.parents[index].0)
    }

    /// The innermost that is open as something starts. One that ends just then holds only what has no length.
    fn around(&self, thread: Option<i64>, period: Period) -> Option<usize> {
        let (pushed, time) = (self.threads.get(&thread)?, period.start?);
        let latest =
            pushed[..pushed.partition_point(|&index| self.ranges[index].period.start <= Some(time))].last();
        let is_open = |end: i64| time < end || period.end() == Some(end);
        self.upward(latest.copied()).find(|&index| self.ranges[index].period.end().is_none_or(is_open))
    }
}

/// What a kernel or a copy takes from the call that launched it.
#[derive(Default)]
struct Origin {
    time: Option<i64>,
    thread: Option<i64>,
    range: Option<usize>,
}

struct Joined<'a> {
    trace: &'a Trace,
    nesting: Nesting<'a>,
    /// The first call with each id, which is the outermost.
    launches: HashMap<i64, &'a Call>,
}

fn range_id(index: Option<usize>) -> Option<i64> {
    index.map(|index| index as i64 + 1)
}

impl<'a> Joined<'a> {
    fn new(trace: &'a Trace) -> Self {
        let launches =
            trace.calls.iter().rev().filter_map(|call| Some((call.correlation.filter(|&id| id != 0)?, call)));
        Self { trace, nesting: Nesting::new(&trace.ranges), launches: launches.collect() }
    }

    fn time(&self, time: Option<i64>) -> Option<i64> {
        time?.checked_add(self.trace.epoch_offset.unwrap_or(0))
    }

    fn origin(&self, correlation: Option<i64>) -> Origin {
        let Some(call) = correlation.and_then(|id| self.launches.get(&id)) else { return Origin::default() };
        Origin {
            time: call.period.start,
            thread: call.thread,
            range: self.nesting.around(call.thread, call.period),
        }
    }

    fn range_name(&self, index: Option<usize>) -> Option<&'a str> {
        Some(&self.trace.ranges[index?].name)
    }

    fn kernel(&self, kernel: &'a Kernel) -> tables::kernels::Row<'a> {
        let (shape, origin) = (&*kernel.shape, self.origin(kernel.correlation));
        let ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]) = (shape.grid, shape.block);
        let [registers, accum_registers, scalar_registers] = shape.registers;
        tables::kernels::Row {
            gpu: shape.gpu,
            dispatch_id: kernel.dispatch_id,
            kernel_id: shape.kernel_id,
            name: shape.name.as_deref(),
            start_ns: self.time(kernel.period.start),
            duration_ns: kernel.period.duration,
            submit_ns: self.time(kernel.submit.or(origin.time)),
            status: kernel.period.status("untimed"),
            stream_id: shape.stream,
            queue_id: shape.queue,
            thread_id: shape.thread.or(origin.thread),
            correlation_id: kernel.correlation,
            range_id: range_id(origin.range),
            range: self.range_name(origin.range),
            graph_id: shape.graph,
            graph_node_id: shape.graph_node,
            grid_x,
            grid_y,
            grid_z,
            block_x,
            block_y,
            block_z,
            work_items: shape.work_items,
            shared_bytes: shape.shared_bytes,
            scratch_bytes: shape.scratch_bytes,
            registers,
            accum_registers,
            scalar_registers,
            wave_size: shape.wave_size,
            serialized: shape.is_serialized,
            internal: shape.name.as_deref().map(is_internal),
            context_id: shape.context,
            dynamic_shared_bytes: shape.dynamic_shared_bytes,
            ..Default::default()
        }
    }

    fn copies(&self) -> impl Iterator<Item = tables::copies::Row<'a>> {
        self.trace.copies.iter().zip(1..).map(|(copy, id)| {
            let origin = self.origin(copy.correlation);
            tables::copies::Row {
                gpu: copy.gpu,
                copy_id: Some(id),
                kind: copy.kind,
                bytes: copy.bytes,
                src_gpu: copy.gpus[0],
                src_memory: copy.memories[0],
                dst_gpu: copy.gpus[1],
                dst_memory: copy.memories[1],
                src_agent: copy.agents[0],
                dst_agent: copy.agents[1],
                start_ns: self.time(copy.period.start),
                duration_ns: copy.period.duration,
                submit_ns: self.time(origin.time),
                status: copy.period.status("untimed"),
                stream_id: copy.stream,
                thread_id: copy.thread.or(origin.thread),
                correlation_id: copy.correlation,
                range_id: range_id(origin.range),
                range: self.range_name(origin.range),
                ..Default::default()
            }
        })
    }

    fn calls(&self) -> impl Iterator<Item = tables::api_calls::Row<'a>> {
        self.trace.calls.iter().map(|call| tables::api_calls::Row {
            domain: Some(call.domain),
            name: Some(&call.name),
            start_ns: self.time(call.period.start),
            duration_ns: call.period.duration,
            status: call.period.status("unfinished"),
            thread_id: call.thread,
            correlation_id: call.correlation,
            range_id: range_id(self.nesting.around(call.thread, call.period)),
            result: call.result,
            source_domain: call.source_domain.as_deref(),
            ..Default::default()
        })
    }

    fn ranges(&self) -> impl Iterator<Item = tables::ranges::Row<'a>> {
        self.trace.ranges.iter().zip(&self.nesting.parents).zip(1..).map(|((range, &(parent, depth)), id)| {
            tables::ranges::Row {
                range_id: Some(id),
                parent_id: range_id(parent),
                depth: Some(depth),
                kind: Some(range.kind),
                name: Some(&range.name),
                domain: range.domain.as_deref(),
                start_ns: self.time(range.period.start),
                duration_ns: range.period.duration.filter(|_| range.kind != "mark"),
                status: range.period.status(if range.kind == "mark" { "ok" } else { "unfinished" }),
                thread_id: range.thread,
                correlation_id: range.correlation,
                source_domain: range.source_domain.as_deref(),
            }
        })
    }

    /// Each part comes from the nearest that has it: the kernel, a range around its launch, or its name.
    fn collective(&self, kernel: &'a Kernel) -> Option<tables::collectives::Row<'a>> {
        let (name, own) = (kernel.shape.name.as_deref()?, kernel.shape.collective.as_ref());
        (own.is_some() || is_library_kernel(name)).then_some(())?;
        let around = self.nesting.upward(self.origin(kernel.correlation).range);
        let mut known: Vec<&Collective> = own
            .into_iter()
            .chain(around.filter_map(|index| self.trace.ranges[index].collective.as_deref()))
            .collect();
        // One with a group is PyTorch's full description.
        known.sort_by_key(|collective| collective.size.is_none());
        Some(tables::collectives::Row {
            gpu: kernel.shape.gpu,
            operation: known.iter().find_map(|known| known.operation).or_else(|| operation(name)),
            bytes: known.iter().find_map(|known| known.bytes),
            communicator: known.iter().find_map(|known| known.communicator.as_deref()),
            communicator_size: known.iter().find_map(|known| known.size),
            dispatch_id: kernel.dispatch_id,
            correlation_id: kernel.correlation,
            start_ns: self.time(kernel.period.start),
            duration_ns: kernel.period.duration,
        })
    }

    fn collectives(&self) -> impl Iterator<Item = tables::collectives::Row<'a>> {
        let mut of_kernels =
            self.trace.kernels.iter().filter_map(|kernel| self.collective(kernel)).peekable();
        let has_kernels = of_kernels.peek().is_some();
        let calls = self.trace.calls.iter().filter(move |call| !has_kernels && call.domain == "rccl");
        of_kernels.chain(calls.filter_map(|call| {
            Some(tables::collectives::Row {
                operation: Some(operation(&call.name)?),
                correlation_id: call.correlation,
                start_ns: self.time(call.period.start),
                duration_ns: call.period.duration,
                ..Default::default()
            })
        }))
    }

    fn pc_samples(&self) -> impl Iterator<Item = tables::pc_samples::Row<'a>> {
        let kernels = self.trace.kernels.iter().filter(|_| !self.trace.pc_samples.is_empty());
        let gpus: HashMap<_, _> = kernels.map(|kernel| (kernel.dispatch_id, kernel.shape.gpu)).collect();
        self.trace.pc_samples.iter().map(move |sample| tables::pc_samples::Row {
            gpu: gpus.get(&sample.dispatch_id).copied().flatten(),
            dispatch_id: sample.dispatch_id,
            code_object_id: sample.code_object,
            pc_offset: sample.offset,
            time_ns: self.time(sample.time),
            samples: Some(1),
            issued: sample.issued,
            stall_reason: sample.stall_reason.as_deref(),
            instruction_type: sample.instruction_type.as_deref(),
            instruction: sample.instruction.as_deref(),
            exec_mask: sample.exec_mask,
            source: sample.source.as_deref(),
            correlation_id: sample.correlation,
            waves: sample.waves,
            issued_reason: sample.issued_reason.as_deref(),
            ..Default::default()
        })
    }
}

/// Sorts, and numbers the dispatches if the source does not.
fn order(trace: &mut Trace) {
    // Of two that start together, the longer holds the other.
    let key = |period: Period| (period.start, std::cmp::Reverse(period.duration.unwrap_or(i64::MAX)));
    trace.kernels.sort_by_key(|kernel| key(kernel.period));
    trace.copies.sort_by_key(|copy| key(copy.period));
    trace.calls.sort_by_key(|call| key(call.period));
    trace.ranges.sort_by_key(|range| (key(range.period), range.kind == "mark"));
    if trace.kernels.iter().all(|kernel| kernel.dispatch_id.is_none()) {
        trace.kernels.iter_mut().zip(1..).for_each(|(kernel, id)| kernel.dispatch_id = Some(id));
    }
}

/// It goes by the events, and not by how their file was named, zipped or saved, or which others came with it.
fn identify(trace: &Trace) -> i64 {
    let mut hasher = twox_hash::XxHash3_64::new();
    (trace.backend, trace.rank).hash(&mut hasher);
    trace
        .kernels
        .iter()
        .for_each(|kernel| (kernel.period, &kernel.shape.name, kernel.shape.gpu).hash(&mut hasher));
    if trace.kernels.iter().all(|kernel| kernel.period.start.is_none()) {
        trace.periods().for_each(|period| period.hash(&mut hasher));
        trace
            .counters
            .iter()
            .for_each(|value| (&value.counter, value.value.map(f64::to_bits)).hash(&mut hasher));
    }
    id_from(&hasher.finish().to_string())
}

/// A row of `processes`, which waits for the id of the run.
struct Entry {
    process: Process,
    numbers: processes::Row<'static>,
    host: Option<String>,
    command: Option<String>,
}

pub struct Store<'a> {
    dataset: &'a Dataset,
    /// By table, the files that the dataset had.
    existing: BTreeMap<&'static str, BTreeMap<i64, Vec<PathBuf>>>,
    drafts: Vec<Draft>,
    entries: BTreeMap<i64, Entry>,
    totals: Totals,
}

/// One process's files, and their numbers of rows.
struct Drafts<'a> {
    dataset: &'a Dataset,
    process: &'a Process,
    files: Vec<(&'static str, u64, Draft)>,
}

impl Drafts<'_> {
    fn add<'r, R: Row<'r>>(&mut self, rows: impl Iterator<Item = R>) -> io::Result<()> {
        let mut count = 0;
        let draft = bulk::draft(self.dataset, self.process, rows.inspect(|_| count += 1))?;
        self.files.extend(draft.map(|draft| (R::TABLE.name, count, draft)));
        Ok(())
    }

    fn add_all(&mut self, joined: &Joined<'_>) -> io::Result<()> {
        let trace = joined.trace;
        self.add(trace.kernels.iter().map(|kernel| joined.kernel(kernel)))?;
        self.add(joined.copies())?;
        self.add(joined.calls())?;
        self.add(joined.ranges())?;
        self.add(joined.collectives())?;
        self.add(joined.pc_samples())?;
        self.add(trace.counters.iter().map(|value| tables::counters::Row {
            gpu: value.gpu,
            dispatch_id: value.dispatch_id,
            counter: Some(&value.counter),
            dimensions: value.dimensions.as_deref(),
            value: value.value,
            ..Default::default()
        }))?;
        self.add(trace.counter_samples.iter().map(|(period, value)| tables::counter_samples::Row {
            gpu: value.gpu,
            start_ns: joined.time(period.start),
            duration_ns: period.duration,
            counter: Some(&value.counter),
            dimensions: value.dimensions.as_deref(),
            value: value.value,
            ..Default::default()
        }))?;
        self.add(trace.devices.iter().map(|device| tables::devices::Row {
            model: device.model.as_deref().filter(|model| !model.is_empty()),
            architecture: device.architecture.as_deref(),
            source: Some("import"),
            ..device.numbers
        }))?;
        self.add(trace.truncation.iter().map(|_| tables::losses::Row {
            table_name: Some(tables::kernels::TABLE.name),
            cause: Some("truncated"),
            ..Default::default()
        }))?;
        self.add(trace.truncation.iter().map(|message| tables::diagnostics::Row {
            time_ns: None,
            severity: Some("warning"),
            message: Some(message),
        }))
    }
}

impl<'a> Store<'a> {
    pub fn new(dataset: &'a Dataset) -> io::Result<Self> {
        let existing =
            TABLES.iter().map(|table| Ok((table.name, dataset.files(table)?))).collect::<io::Result<_>>()?;
        Ok(Self {
            dataset,
            existing,
            drafts: Vec::new(),
            entries: BTreeMap::new(),
            totals: Totals::default(),
        })
    }

    /// Returns false if the dataset has it already. If more of its files have come since, they replace it.
    pub fn add(&mut self, mut trace: Trace) -> io::Result<bool> {
        order(&mut trace);
        let (joined, process_id) = (Joined::new(&trace), identify(&trace));
        if self.entries.contains_key(&process_id) {
            return Ok(false);
        }
        let process = Process { process_id, rank: trace.rank, ..Process::default() };
        let mut drafts = Drafts { dataset: self.dataset, process: &process, files: Vec::new() };
        drafts.add_all(&joined)?;
        let had = |table: &str| self.existing[table].contains_key(&process_id);
        let is_new = !had(processes::TABLE.name) || !drafts.files.iter().all(|file| had(file.0));
        for (table, rows, draft) in drafts.files.into_iter().filter(|_| is_new) {
            *self.totals.rows.entry(table).or_default() += rows;
            self.drafts.push(draft);
        }
        for (kind, count) in trace.left_out.iter().filter(|_| is_new) {
            *self.totals.left_out.entry(kind.clone()).or_default() += count;
        }
        let numbers = processes::Row {
            pid: trace.pid,
            start_ns: joined.time(trace.periods().filter_map(|period| period.start).min()),
            end_ns: joined.time(trace.periods().filter_map(Period::end).max()),
            complete: Some(trace.truncation.is_none()),
            time_base: Some(if trace.epoch_offset.is_some() { "epoch" } else { "source" }),
            backend: Some(trace.backend),
            ..Default::default()
        };
        let (host, command) = (trace.host.clone(), trace.command.clone());
        self.entries.insert(process_id, Entry { process, numbers, host, command });
        Ok(is_new)
    }

    /// The rows of `processes` come last, so an import that is killed shows nothing, and can be repeated.
    pub fn publish(mut self) -> io::Result<Option<Totals>> {
        let run_id = Some(id_from(&format!("{:?}", self.entries.keys().collect::<BTreeSet<_>>())));
        for Entry { process, numbers, host, command } in self.entries.values() {
            let row =
                processes::Row { run_id, host: host.as_deref(), command: command.as_deref(), ..*numbers };
            self.drafts.extend(bulk::draft(self.dataset, process, [row].into_iter())?);
        }
        self.drafts.into_iter().try_for_each(Draft::publish)?;
        self.totals.rows.insert(processes::TABLE.name, self.entries.len() as u64);
        Ok(Some(self.totals).filter(|_| !self.entries.is_empty()))
    }
}
