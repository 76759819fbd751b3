//! Counter tracks: telemetry, counters over time, and those of each kernel. Each function returns its number of values.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use foldhash::HashMap;
use gprofcollect_format::tables::telemetry;

use super::lanes::numbered;
use super::proto::{self, Event};
use super::stream::Stream;
use crate::scan::read_files;
use crate::scope::Scope;

/// A kernel's GPU and start, by its `dispatch_id`.
pub type Dispatches = HashMap<i64, (Option<i64>, i64)>;

fn write(
    stream: &mut Stream<'_>,
    owner: &str,
    gpu: Option<i64>,
    name: &str,
    time: i64,
    value: f64,
) -> io::Result<()> {
    let track = stream.track(&[owner, &numbered("GPU", gpu), name], true)?;
    stream.event(time, Event { kind: proto::COUNTER, track, value: Some(value), ..Event::default() })
}

pub fn telemetry(
    scope: &Scope<'_>,
    paths: &[PathBuf],
    owner: &str,
    stream: &mut Stream<'_>,
) -> io::Result<u64> {
    let names = telemetry::TABLE.columns.iter().map(|column| column.name);
    let measures: Vec<_> = names.filter(|name| !["gpu", "device_id", "time_ns"].contains(name)).collect();
    let mut count = 0;
    scope.rows(paths, "time_ns", &measures.join(" "), |batch, rows| {
        for name in &measures {
            let [gpu, time, values] = batch.integers(["gpu", "time_ns", name]);
            for (row, time, value) in
                rows.iter().filter_map(|&row| Some((row, time.get(row)?, values.get(row)?)))
            {
                write(stream, owner, gpu.get(row), name, time, value as f64)?;
                count += 1;
            }
        }
        Ok(())
    })?;
    Ok(count)
}

pub fn samples(
    scope: &Scope<'_>,
    paths: &[PathBuf],
    owner: &str,
    stream: &mut Stream<'_>,
) -> io::Result<u64> {
    let mut count = 0;
    scope.rows(paths, "start_ns", "counter dimensions value", |batch, rows| {
        let [gpu, start] = batch.integers(["gpu", "start_ns"]);
        for (row, time, value) in
            rows.iter().filter_map(|&row| Some((row, start.get(row)?, batch.cell("value", row)?)))
        {
            let parts =
                ["counter", "dimensions"].into_iter().filter_map(|column| batch.cell::<&str>(column, row));
            write(stream, owner, gpu.get(row), &parts.collect::<Vec<_>>().join(" "), time, value)?;
            count += 1;
        }
        Ok(())
    })?;
    Ok(count)
}

/// Each counter's sum over its instances, from the kernel's start.
pub fn of_kernels(
    paths: &[PathBuf],
    kernels: &Dispatches,
    owner: &str,
    stream: &mut Stream<'_>,
) -> io::Result<u64> {
    let mut sums = BTreeMap::<_, f64>::new();
    read_files(paths, "dispatch_id counter value", |batch| {
        let ([dispatch], mut names) = (batch.integers(["dispatch_id"]), batch.texts("counter"));
        for (row, id) in batch
            .rows()
            .filter_map(|row| Some((row, dispatch.get(row).filter(|id| kernels.contains_key(id))?)))
        {
            let name = names.get(row, |name| {
                std::rc::Rc::<str>::from(format!("{} per kernel", name.unwrap_or_default()))
            });
            batch
                .cell::<f64>("value", row)
                .into_iter()
                .for_each(|value| *sums.entry((id, name.clone())).or_default() += value);
        }
    })?;
    for ((id, name), &sum) in &sums {
        let (gpu, start) = kernels[id];
        write(stream, owner, gpu, name, start, sum)?;
    }
    Ok(sums.len() as u64)
}
