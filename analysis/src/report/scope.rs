//! The part of a dataset that a report covers.

use std::collections::BTreeSet;
use std::io;
use std::path::PathBuf;
use std::time::Duration;

use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::schema::Table;
use gprofcollect_format::summary::{counted, duration};
use gprofcollect_format::tables::{processes, windows};

use super::scan::{Batch, read_files};
use super::work::Work;

/// What is empty or `None` leaves nothing out.
#[derive(Default)]
pub struct Filter {
    /// A `run_id`, or `all`. Without it, the latest.
    pub run: Option<String>,
    /// From the start of the run.
    pub from: Option<Duration>,
    /// Likewise.
    pub to: Option<Duration>,
    /// These ranks.
    pub ranks: Vec<i64>,
    /// These GPUs.
    pub gpus: Vec<i64>,
}

pub struct Process {
    pub id: i64,
    pub run_id: Option<i64>,
    pub rank: Option<i64>,
    pub pid: Option<i64>,
    pub host: Option<String>,
    pub start: Option<i64>,
    pub is_complete: bool,
    /// When it recorded. Empty if that is not known.
    pub windows: Vec<[i64; 2]>,
}

impl Process {
    pub fn label(&self) -> String {
        let pid = || self.pid.map(|pid| format!("pid {pid}"));
        self.rank
            .map(|rank| format!("rank {rank}"))
            .or_else(pid)
            .unwrap_or_else(|| format!("process {}", self.id))
    }
}

pub struct Scope<'a> {
    pub dataset: &'a Dataset,
    pub filter: &'a Filter,
    pub processes: Vec<Process>,
    pub runs: BTreeSet<Option<i64>>,
    /// When the run began.
    pub origin: i64,
    period: Option<[i64; 2]>,
    /// That there are other runs.
    pub notice: Option<String>,
}

fn read_processes(dataset: &Dataset) -> io::Result<Vec<Process>> {
    let mut all = Vec::new();
    for (id, paths) in dataset.files(processes::TABLE)? {
        read_files(paths.last(), "run_id rank pid host start_ns complete", |batch| {
            all.extend(batch.rows().take(1).map(|row| Process {
                id,
                run_id: batch.cell("run_id", row),
                rank: batch.cell("rank", row),
                pid: batch.cell("pid", row),
                host: batch.cell::<&str>("host", row).map(Into::into),
                start: batch.cell("start_ns", row),
                is_complete: batch.cell("complete", row).unwrap_or(false),
                windows: Vec::new(),
            }));
        })?;
    }
    Ok(all)
}

impl<'a> Scope<'a> {
    pub fn new(dataset: &'a Dataset, filter: &'a Filter) -> io::Result<Self> {
        let mut processes = read_processes(dataset)?;
        let all_runs: BTreeSet<_> = processes.iter().map(|process| process.run_id).collect();
        let latest = processes.iter().max_by_key(|process| process.start).and_then(|process| process.run_id);
        let name = |run: &Option<i64>| run.map(|id| id.to_string()).unwrap_or_default();
        let runs = match filter.run.as_deref().map(str::trim) {
            None => [latest].into(),
            Some("all") => all_runs.clone(),
            Some(asked) => match all_runs.iter().find(|run| name(run) == asked) {
                Some(&run) => [run].into(),
                None => {
                    let known = all_runs.iter().map(name).collect::<Vec<_>>().join(", ");
                    return Err(io::Error::other(format!(
                        "there is no run {asked}; choose all, or one of {known}"
                    )));
                }
            },
        };
        let notice = (filter.run.is_none() && all_runs.len() > 1).then(|| {
            format!("this is the latest of {} runs, {}; --run chooses", all_runs.len(), name(&latest))
        });
        processes.retain(|process| runs.contains(&process.run_id));
        let origin = processes.iter().filter_map(|process| process.start).min().unwrap_or(0);
        if let Some(rank) =
            filter.ranks.iter().find(|&&rank| processes.iter().all(|process| process.rank != Some(rank)))
        {
            return Err(io::Error::other(format!("there is no rank {rank}; the section `ranks` lists them")));
        }
        processes.retain(|process| {
            filter.ranks.is_empty() || process.rank.is_some_and(|rank| filter.ranks.contains(&rank))
        });
        processes.sort_by_key(|process| (process.run_id, process.rank, process.host.clone(), process.pid));

        let at = |time: Option<Duration>| time.map(|time| origin.saturating_add(time.as_nanos() as i64));
        let period = filter
            .from
            .or(filter.to)
            .map(|_| [at(filter.from).unwrap_or(i64::MIN), at(filter.to).unwrap_or(i64::MAX)]);
        let mut scope = Self { dataset, filter, processes, runs, origin, period, notice };
        let mut all_windows = Vec::new();
        scope.scan(windows::TABLE, "start_ns duration_ns", |process, batch| {
            let [start, length] = batch.integers(["start_ns", "duration_ns"]);
            let window = |row| {
                start.get(row).map(|start| [start, start.saturating_add(length.get(row).unwrap_or(i64::MAX))])
            };
            all_windows.extend(batch.rows().filter_map(window).map(|window| (process, window)));
        })?;
        all_windows.into_iter().for_each(|(process, window)| scope.processes[process].windows.push(window));
        Ok(scope)
    }

    /// A table's files, for each process in turn.
    pub fn files(&self, table: &Table) -> io::Result<Vec<Vec<PathBuf>>> {
        let mut all = self.dataset.files(table)?;
        Ok(self.processes.iter().map(|process| all.remove(&process.id).unwrap_or_default()).collect())
    }

    /// `visit` gets the process's index.
    pub fn scan(&self, table: &Table, columns: &str, mut visit: impl FnMut(usize, &Batch)) -> io::Result<()> {
        let files = self.files(table)?;
        files
            .iter()
            .enumerate()
            .try_for_each(|(process, paths)| read_files(paths, columns, |batch| visit(process, batch)))
    }

    #[inline]
    pub fn has_time(&self, time: Option<i64>) -> bool {
        self.period.is_none_or(|[from, to]| time.is_some_and(|time| (from..to).contains(&time)))
    }

    #[inline]
    pub fn has_gpu(&self, gpu: Option<i64>) -> bool {
        self.filter.gpus.is_empty() || gpu.is_some_and(|gpu| self.filter.gpus.contains(&gpu))
    }

    pub fn is_narrowed(&self) -> bool {
        self.period.is_some() || !self.filter.gpus.is_empty()
    }

    pub fn headline(&self, work: Option<&Work>) -> String {
        let processes = counted(self.processes.len() as u64, "process", "processes");
        let filters =
            if self.is_narrowed() || !self.filter.ranks.is_empty() { ", within the filters" } else { "" };
        let Some(work) = work else { return format!("{processes}{filters}") };
        let (kernels, copies) = (
            work.kernels.iter().map(|group| group.count).sum(),
            work.copies.values().map(|copies| copies.count).sum(),
        );
        format!(
            "{} and {} over {}, from {processes} on {}{filters}",
            counted(kernels, "kernel", "kernels"),
            counted(copies, "copy", "copies"),
            duration(work.span.map_or(0, |[start, end]| end.abs_diff(start))),
            counted(work.lanes.len() as u64, "GPU", "GPUs"),
        )
    }
}
