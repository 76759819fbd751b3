//! Drafts each process's files, and publishes them together.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{Hash, Hasher};
use std::io;
use std::path::PathBuf;

use gprofcollect_format::bulk;
use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::files::Draft;
use gprofcollect_format::process::{Process, id_from};
use gprofcollect_format::schema::Row;
use gprofcollect_format::tables::{self, TABLES, processes};

use super::join::{Joined, order};
use super::model::{Period, Trace};

/// What an import holds.
#[derive(Default)]
pub struct Totals {
    /// The rows that were added, by table.
    pub rows: BTreeMap<&'static str, u64>,
    /// Kinds of event that no table takes.
    pub left_out: BTreeMap<String, u64>,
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
