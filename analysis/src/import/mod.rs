//! Other profilers' files, as one run of a dataset.
//!
//! A reader streams its `input` into a `model` of each process, which is joined by `join` and drafted by `store`. No draft is
//! published until every file has been read.

mod collective;
mod input;
mod join;
mod json;
mod kineto;
mod model;
mod nsys;
mod numbers;
mod rocprof_csv;
mod rocprof_json;
mod sheet;
mod store;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use gprofcollect_format::dataset::Dataset;

pub(crate) use self::collective::operation;
use self::input::{Format, Input};
use self::model::Trace;
use self::store::Store;
pub use self::store::Totals;

const FORMATS: &str = "import takes PyTorch profiler JSON, nsys's SQLite export, rocprofv3's JSON and CSV, and \
                       rocprof's CSV";
const MAX_DIRECTORY_DEPTH: usize = 4;

/// What the user is told along the way.
pub trait Listener {
    /// How much of a file has been read, from 0 to 1.
    fn progress(&self, path: &Path, share: f64);
    /// A line that stays.
    fn note(&self, message: &str);
}

/// Why a reader stopped early.
enum Stop {
    /// What has been read is whole.
    Truncated,
    /// With the place and the cause.
    Damaged(String),
    /// It is no trace at all.
    Unknown(String),
    /// It goes with a trace, and has no events of its own.
    Companion,
}

type Reading<T = ()> = Result<T, Stop>;

/// Each file, and whether it was named itself and so has to be a trace.
fn expand(path: &Path, depth: usize, files: &mut Vec<(PathBuf, bool)>) -> Result<(), String> {
    if !path.is_dir() {
        files.push((path.into(), depth == 0));
        return Ok(());
    }
    if Dataset::open(path).is_ok() || depth > MAX_DIRECTORY_DEPTH {
        return Ok(());
    }
    let entries = fs::read_dir(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.is_file() || path.is_dir());
    paths.sort();
    paths.iter().try_for_each(|path| expand(path, depth + 1, files))
}

fn read(input: Input<'_>, traces: &mut Vec<Trace>) -> Reading {
    match input.format {
        Format::Sqlite => nsys::read(input, traces),
        Format::Sheet => rocprof_csv::read(input, traces),
        Format::Json => {
            let mut json = json::Json::new(input);
            let mut kineto = kineto::Reader::default();
            let mut is_rocprof = false;
            let result = json.object(|json, key| match key {
                "rocprofiler-sdk-tool" => {
                    is_rocprof = true;
                    json.array(|json| rocprof_json::read(json, traces))
                }
                key => kineto.member(json, key),
            });
            let is_kineto = kineto.finish(traces);
            match result.and_then(|()| json.end()) {
                Ok(()) if !is_rocprof && !is_kineto => {
                    Err(Stop::Unknown("it is JSON with no events of PyTorch's or rocprofv3's".into()))
                }
                result => result,
            }
        }
    }
}

/// The files of one process, which are several only for CSV.
fn read_group(files: &[(PathBuf, bool)], listener: &dyn Listener) -> Result<Vec<Trace>, String> {
    let mut traces = Vec::new();
    for (path, is_named) in files {
        let (shown, before) = (path.display(), traces.iter().map(Trace::rows).sum::<usize>());
        let result = Input::open(path, listener).and_then(|input| read(input, &mut traces));
        let has_grown = traces.iter().map(Trace::rows).sum::<usize>() > before;
        match result {
            Ok(()) => {}
            Err(Stop::Truncated) if has_grown => {
                let warning = format!("{shown} is cut off; what is whole in it was imported");
                listener.note(&format!("warning: {warning}"));
                traces.iter_mut().for_each(|trace| trace.truncation = Some(warning.clone()));
            }
            Err(Stop::Truncated) => {
                return Err(format!("{shown} is cut off before its first event; record it again"));
            }
            Err(Stop::Damaged(cause)) => return Err(format!("{shown}: {cause}")),
            Err(Stop::Unknown(cause)) if *is_named => return Err(format!("{shown}: {cause}; {FORMATS}")),
            Err(Stop::Unknown(_) | Stop::Companion) => {
                listener.note(&format!("passed over {shown}: it has no events"))
            }
        }
    }
    traces.retain(|trace| trace.rows() > 0);
    Ok(traces)
}

fn import_into(dataset: &Dataset, paths: &[PathBuf], listener: &dyn Listener) -> Result<Totals, String> {
    let mut files = Vec::new();
    paths.iter().try_for_each(|path| expand(path, 0, &mut files))?;
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for file in files {
        let (group, order) = rocprof_csv::group_of(&file.0.canonicalize().unwrap_or(file.0.clone()));
        groups.entry(group).or_default().push((order, file));
    }
    let cannot_write = |error| format!("cannot write the dataset: {error}");
    let mut store = Store::new(dataset).map_err(cannot_write)?;
    for mut group in groups.into_values() {
        group.sort();
        // Each kind of file is in a group once, so this is one that was named twice.
        group.dedup_by_key(|file| file.0);
        let files: Vec<_> = group.into_iter().map(|file| file.1).collect();
        for trace in read_group(&files, listener)? {
            if !store.add(trace).map_err(cannot_write)? {
                listener.note(&format!("{} is in the dataset already", files[0].0.display()));
            }
        }
    }
    store.publish().map_err(cannot_write)?.ok_or_else(|| format!("there are no events to import; {FORMATS}"))
}

/// Imports files, and those in directories. After an error, `output` is as it was.
pub fn import(paths: &[PathBuf], output: &Path, listener: &dyn Listener) -> Result<Totals, String> {
    let (existed, was_dataset) = (output.exists(), Dataset::open(output).is_ok());
    let dataset = Dataset::create(output).map_err(|error| error.to_string())?;
    import_into(&dataset, paths, listener).inspect_err(|_| {
        // Unless another writer has come meanwhile.
        let is_unused =
            dataset.files(gprofcollect_format::tables::processes::TABLE).is_ok_and(|all| all.is_empty());
        if !was_dataset && is_unused {
            for entry in fs::read_dir(output).into_iter().flatten().flatten() {
                fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path())).ok();
            }
            (!existed).then(|| fs::remove_dir(output));
        }
    })
}
