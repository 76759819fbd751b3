//! The CSV files of rocprofv3, which has one for each kind of record, and of rocprof, which has one for all.

use std::path::{Path, PathBuf};

use foldhash::HashSet;
use gprofcollect_format::names::demangle;
use gprofcollect_format::tables::devices;

use super::input::Input;
use super::model::{Device, Period, Sample, Shape, Trace, Transfer, Value};
use super::sheet::{Header, Row, each_row, find_header, key};
use super::{Reading, Stop};

/// How rocprofv3 ends its files' names, in the order in which they have to be read.
const ENDINGS: [&str; 10] = [
    "agent_info",
    "kernel_trace",
    "counter_collection",
    "hip_api_trace",
    "hsa_api_trace",
    "rccl_api_trace",
    "marker_api_trace",
    "memory_copy_trace",
    "pc_sampling_host_trap",
    "pc_sampling_stochastic",
];
const START: &str = "starttimestamp beginns";
const END: &str = "endtimestamp endns";
const DISPATCH: &str = "dispatchid index";
const AGENT: &str = "agentid gpuid";
const SHARED: &str = "ldsblocksize groupsegmentsize ldsperworkgroup lds";
const SCRATCH: &str = "scratchsize privatesegmentsize scratchperworkitem scr";
const REGISTERS: [&str; 3] = ["vgprcount archvgpr vgpr", "accumvgprcount accumvgpr", "sgprcount sgpr"];
/// rocprof's other columns that are no counters.
const PLAIN: &str = "kernelname kernelid queueid queueindex pid tid grd wgr gridsize workgroupsize wavesize fbar sig obj \
                     dispatchns completens durationns correlationid unnamed";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Agents,
    Kernels,
    Calls,
    Copies,
    Samples,
    /// Totals, or records that no table takes.
    Other,
}

/// What the files of one process have in common, and this one's place among them.
pub fn group_of(path: &Path) -> (PathBuf, usize) {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(".gz").strip_suffix(".csv");
    let known =
        ENDINGS.iter().enumerate().find_map(|(order, ending)| Some((stem?.strip_suffix(ending)?, order)));
    known.map_or((path.into(), 0), |(prefix, order)| (path.with_file_name(format!("{prefix}*")), order))
}

fn classify(header: &Header) -> Option<Kind> {
    let has = |keys| header.place(keys).is_some();
    let kinds = [
        (has("kernelname") && has(DISPATCH) || has("kernelname") && has(START), Kind::Kernels),
        (has("function") && has("domain") && has(START), Kind::Calls),
        (has("direction") && has(START), Kind::Copies),
        (has("sampletimestamp"), Kind::Samples),
        (has("agenttype") && has("nodeid"), Kind::Agents),
        (has("totaldurationns") || has("kind") && has(START), Kind::Other),
    ];
    kinds.into_iter().find_map(|(is_it, kind)| is_it.then_some(kind))
}

/// rocprof has a column for each counter, and for each instance as `NAME[3]`.
fn counter_columns(header: &Header) -> Vec<(usize, &str, Option<String>)> {
    let known = [START, END, DISPATCH, AGENT, SHARED, SCRATCH, PLAIN].into_iter().chain(REGISTERS);
    let known: HashSet<_> = known.flat_map(str::split_whitespace).collect();
    let is_wide = header.place("countername kind").is_none();
    // Files of several passes that were joined number their repeated columns.
    let is_counter = |name: &str| {
        !name.is_empty() && !known.contains(key(name).trim_end_matches(|c: char| c.is_ascii_digit()))
    };
    let columns = header.names.iter().enumerate().filter(|(_, name)| is_wide && is_counter(name));
    let split = |(place, name): (usize, _)| match str::split_once(name, '[') {
        Some((name, instance)) => (place, name, Some(format!("INSTANCE={}", instance.trim_end_matches(']')))),
        None => (place, name, None),
    };
    columns.map(split).collect()
}

struct Reader<'a> {
    traces: &'a mut Vec<Trace>,
    counter_columns: Vec<(usize, &'a str, Option<String>)>,
    /// The process and id of each dispatch so far.
    dispatches: HashSet<(usize, i64)>,
    is_first_version: bool,
}

fn period(row: &Row<'_>, may_be_cut: bool) -> Result<Period, String> {
    let [start, end] = [START, END].map(|keys| row.integer(keys).filter(|&time| time != 0));
    let period = Period::between(start, end);
    if may_be_cut && start.is_some() && period.duration.is_none() { Err(String::new()) } else { Ok(period) }
}

impl Reader<'_> {
    /// Only rocprof puts several processes in a file.
    fn process(&mut self, pid: Option<i64>) -> usize {
        let index =
            self.traces.iter().position(|trace| !self.is_first_version || trace.pid == pid).unwrap_or_else(
                || {
                    self.traces.push(Trace::new(if self.is_first_version { "rocprof" } else { "rocprofv3" }));
                    self.traces.len() - 1
                },
            );
        self.traces[index].pid = self.traces[index].pid.or(pid);
        index
    }

    fn kernel(&mut self, index: usize, row: &Row<'_>, period: Period) -> Result<(), String> {
        let trace = &mut self.traces[index];
        let axes = |name: &str, flat: &str| match row.header.place(&format!("{name}x")) {
            Some(_) => ["x", "y", "z"].map(|axis| row.integer(&format!("{name}{axis}"))),
            None => [row.integer(flat), Some(1), Some(1)],
        };
        let name = row.text("kernelname").trim_end_matches(" [clone .kd]").trim_end_matches(".kd");
        let (counter, gpu) = (row.text("countername"), trace.gpu_of(row.integer(AGENT)));
        let shape = Shape {
            name: trace.texts.filled(&demangle(name)),
            kernel_id: row.integer("kernelid"),
            gpu,
            stream: row.integer("streamid"),
            queue: row.integer("queueid"),
            thread: row.integer("threadid tid"),
            shared_bytes: row.integer(SHARED),
            scratch_bytes: row.integer(SCRATCH),
            registers: REGISTERS.map(|keys| row.integer(keys)),
            wave_size: row.integer("wavesize"),
            is_serialized: (!counter.is_empty() || !self.counter_columns.is_empty()).then_some(true),
            ..Shape::default()
        };
        let shape =
            shape.in_work_items(axes("gridsize", "gridsize grd"), axes("workgroupsize", "workgroupsize wgr"));
        let (dispatch_id, correlation) = (row.integer(DISPATCH), row.integer("correlationid"));
        let (submit, value) = (row.integer("dispatchns"), row.required_float("countervalue"));
        row.check()?;
        if dispatch_id.is_none_or(|id| self.dispatches.insert((index, id))) || counter.is_empty() {
            let kernel = trace.add_kernel(period, correlation, shape);
            (kernel.dispatch_id, kernel.submit) = (dispatch_id, submit);
        }
        if let Some(counter) = trace.texts.filled(counter) {
            trace.counters.push(Value { dispatch_id, gpu, counter, dimensions: None, value });
        }
        for (place, name, dimensions) in &self.counter_columns {
            // A column of words is somebody's notes.
            if let Ok(Some(value)) = row.float(*place) {
                let (counter, dimensions) =
                    (trace.texts.get(name), dimensions.as_ref().map(|text| trace.texts.get(text)));
                trace.counters.push(Value { dispatch_id, gpu, counter, dimensions, value: Some(value) });
            }
        }
        Ok(())
    }

    fn row(&mut self, kind: Kind, row: &Row<'_>, may_be_cut: bool) -> Result<(), String> {
        let (index, period) = (self.process(row.integer("processid pid")), period(row, may_be_cut)?);
        let is_labelled = match (kind, &*key(row.text("kind"))) {
            (Kind::Kernels, label) => matches!(label, "" | "kerneldispatch"),
            (Kind::Copies, label) => matches!(label, "" | "memorycopy"),
            _ => true,
        };
        let has_place = period.start.or(row.integer(DISPATCH)).is_some() || !matches!(kind, Kind::Kernels);
        if !is_labelled || !has_place {
            row.check()?;
            return Err("it is no record, but perhaps totals or units; remove that line".into());
        }
        let (trace, thread, correlation) =
            (&mut self.traces[index], row.integer("threadid"), row.integer("correlationid"));
        match kind {
            Kind::Kernels => self.kernel(index, row, period)?,
            Kind::Calls => {
                row.check()?;
                let (name, domain) = (row.text("function"), trace.texts.filled(row.text("domain")));
                if row.text("domain").to_ascii_uppercase().starts_with("MARKER") {
                    let range = trace.add_roctx(period, name, thread, None);
                    (range.correlation, range.source_domain) = (correlation, domain);
                } else {
                    trace.add_call(period, name, thread, correlation).source_domain = domain;
                }
            }
            Kind::Copies => {
                let agents = ["sourceagentid", "destinationagentid"].map(|keys| row.integer(keys));
                let (bytes, stream) = (row.integer("bytes size"), row.integer("streamid"));
                row.check()?;
                let copy = trace.amd_copy(row.text("direction"), agents);
                trace.copies.push(Transfer { period, correlation, bytes, stream, thread, ..copy });
            }
            Kind::Samples => {
                let issued = row.integer("waveissuedinstruction").map(|issued| issued != 0);
                let sample = Sample {
                    time: row.integer("sampletimestamp"),
                    dispatch_id: row.integer("dispatchid"),
                    correlation,
                    waves: row.integer("wavecount"),
                    exec_mask: row.integer("execmask"),
                    instruction: trace.texts.filled(row.text("instruction")),
                    source: trace.texts.filled(row.text("instructioncomment")),
                    ..trace.stochastic(issued, row.text("instructiontype"), row.text("stallreason"))
                };
                row.check()?;
                trace.pc_samples.push(sample);
            }
            Kind::Agents => {
                let gpu =
                    row.text("agenttype").eq_ignore_ascii_case("gpu").then_some(trace.devices.len() as i64);
                let agent = row.integer("logicalnodeid nodeid");
                trace.agents.extend(agent.map(|id| (id, gpu)));
                let numbers =
                    devices::Row { gpu, agent, compute_units: row.integer("cucount"), ..Default::default() };
                let [model, architecture] = ["productname", "name"].map(|keys| Some(row.text(keys).into()));
                trace.devices.extend(gpu.map(|_| Device { numbers, model, architecture }));
                row.check()?;
            }
            Kind::Other => {}
        }
        Ok(())
    }
}

/// Adds to the traces of the group's earlier files.
pub fn read(input: Input<'_>, traces: &mut Vec<Trace>) -> Reading {
    let unknown = if input.head.trim_ascii().is_empty() {
        "it is empty"
    } else {
        "its first 50 lines have no header that is known"
    };
    let (header, kind, above) = find_header(&input.head, classify).ok_or(Stop::Unknown(unknown.into()))?;
    if kind == Kind::Other {
        return Err(Stop::Companion);
    }
    let earlier = traces.iter().enumerate().flat_map(|(index, trace)| {
        trace.kernels.iter().filter_map(move |kernel| Some((index, kernel.dispatch_id?)))
    });
    let dispatches = earlier.collect();
    let is_first_version = header.place("gpuid").is_some();
    let mut reader =
        Reader { traces, counter_columns: counter_columns(&header), dispatches, is_first_version };
    each_row(input, &header, above, |row, may_be_cut| reader.row(kind, row, may_be_cut))
}
