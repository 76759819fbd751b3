//! `gprofcollect export`: a dataset in other tools' formats.

mod att;
mod cuda_log;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::process::shell_word;
use gprofcollect_format::schema::{Row, Table};
use gprofcollect_format::tables::processes;
use gprofcollect_format::writer::Recovery;

use crate::{Failure, say};

pub const FORMATS: [&str; 3] = ["att", "cuda-key-value", "cuda-csv"];

pub struct Request {
    pub directory: PathBuf,
    pub format: String,
    pub output: PathBuf,
    /// A `run_id`, or `all`. Without it, the latest.
    pub run: Option<String>,
    pub config: Option<PathBuf>,
}

/// A process that is exported.
struct Source {
    process_id: i64,
    pid: i64,
    run_id: Option<i64>,
    start_ns: Option<i64>,
}

fn sources(dataset: &Dataset, run: Option<&str>) -> Result<Vec<Source>, String> {
    let mut sources = Vec::new();
    for batch in dataset.read(processes::TABLE, None).map_err(|error| error.to_string())? {
        for (index, processes::Row { pid, run_id, start_ns, .. }) in processes::Row::all(&batch).enumerate() {
            let process_id =
                gprofcollect_format::schema::cell(&batch, "process_id", index).unwrap_or_default();
            sources.push(Source { process_id, pid: pid.unwrap_or_default(), run_id, start_ns });
        }
    }
    sources.sort_by_key(|source| source.start_ns);
    let mut runs: Vec<String> =
        sources.iter().filter_map(|source| Some(source.run_id?.to_string())).collect();
    let latest = runs.last().cloned().unwrap_or_default();
    runs.sort();
    runs.dedup();
    match run {
        Some("all") => return Ok(sources),
        Some(run) if !runs.iter().any(|known| known == run) => {
            return Err(format!("there is no run {run}; choose all, or one of {}", runs.join(", ")));
        }
        None if runs.len() > 1 => {
            say(&format!("taking the latest of {} runs, {latest}; --run chooses", runs.len()))
        }
        _ => {}
    }
    sources.retain(|source| source.run_id.is_some_and(|id| id.to_string() == run.unwrap_or(&latest)));
    Ok(sources)
}

/// One whose files cannot be read counts too, so that exporting it says why.
fn has_rows(dataset: &Dataset, table: &Table, source: &Source) -> bool {
    dataset.stream(table, source.process_id, 1).map_or(true, |mut rows| rows.next().is_some())
}

/// Makes a directory that holds nothing yet.
fn create_empty(directory: &Path) -> Result<(), String> {
    let listed = std::fs::create_dir_all(directory).and_then(|()| directory.read_dir());
    match listed.map(|mut entries| entries.next()) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => Err(format!("{} is not empty; name a new directory", directory.display())),
        Err(error) => {
            Err(format!("cannot write to {}: {error}; name another directory", directory.display()))
        }
    }
}

pub fn run(request: &Request) -> Result<ExitCode, Failure> {
    let dataset = Dataset::open(&request.directory).map_err(|error| error.to_string())?;
    if Recovery::new(&dataset, &[]).is_needed() {
        let directory = shell_word(&request.directory.to_string_lossy());
        say(&format!(
            "warning: some rows are in journals, and are left out; run `gprofcollect recover {directory}` first"
        ));
    }
    let sources = sources(&dataset, request.run.as_deref())?;
    match &*request.format {
        "att" => att::export(&dataset, &sources, &request.output)?,
        layout => cuda_log::export(&dataset, &sources, request, layout == "cuda-csv")?,
    }
    Ok(ExitCode::SUCCESS)
}
