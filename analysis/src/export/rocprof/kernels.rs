//! The files with a row for each dispatch: `kernel_trace` and `counter_collection`.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use foldhash::HashMap;

use super::sheets::{Cell, cells};
use super::{Export, end};
use crate::scan::read_files;

const TRACE: &str = "Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name Correlation_Id \
    Start_Timestamp End_Timestamp LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count Workgroup_Size_X \
    Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X Grid_Size_Y Grid_Size_Z";
const COUNTERS: &str = "Correlation_Id Dispatch_Id Agent_Id Queue_Id Process_Id Thread_Id Grid_Size Kernel_Id \
    Kernel_Name Workgroup_Size LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count Counter_Name \
    Counter_Value Start_Timestamp End_Timestamp";
const IDS: [&str; 7] =
    ["gpu", "queue_id", "stream_id", "thread_id", "dispatch_id", "kernel_id", "correlation_id"];
const SIZES: [&str; 8] = [
    "start_ns",
    "duration_ns",
    "shared_bytes",
    "dynamic_shared_bytes",
    "scratch_bytes",
    "registers",
    "accum_registers",
    "scalar_registers",
];
const GEOMETRY: [&str; 7] = ["grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z", "work_items"];
const LDS_GRANULE: u64 = 512;
const MAX_BLOCK: i64 = 1024;

/// By dispatch, each counter's sum over its instances.
type Sums = HashMap<i64, Vec<(Rc<str>, Option<f64>)>>;

fn product(factors: [Option<i64>; 3]) -> Option<i64> {
    factors.into_iter().try_fold(1i64, |product, factor| product.checked_mul(factor?))
}

/// The grid in work-items. Where an axis ends in a partial block, their number says by how much.
fn in_work_items(grid: [Option<i64>; 3], block: [Option<i64>; 3], items: Option<i64>) -> [Option<i64>; 3] {
    let whole = [0, 1, 2].map(|axis| grid[axis]?.checked_mul(block[axis]?));
    let partial = || {
        let items = items
            .filter(|_| items != product(whole) && product(block).is_some_and(|size| size <= MAX_BLOCK))?;
        let sizes = |axis: usize| {
            Some(whole[axis]?.saturating_sub(block[axis]?.clamp(1, MAX_BLOCK) - 1).max(1)..=whole[axis]?)
        };
        let (across, down, deep) = (sizes(0)?, sizes(1)?, sizes(2)?);
        deep.rev().flat_map(|z| down.clone().rev().map(move |y| (y, z))).find_map(|(y, z)| {
            let x = items / y.checked_mul(z)?;
            (across.contains(&x) && x * y * z == items).then_some([x, y, z].map(Some))
        })
    };
    partial().unwrap_or(whole)
}

fn sums(paths: &[PathBuf]) -> io::Result<Sums> {
    let mut sums = Sums::default();
    read_files(paths, "dispatch_id counter value", |batch| {
        let ([dispatch], mut names) = (batch.integers(["dispatch_id"]), batch.texts("counter"));
        for (row, id) in batch.rows().filter_map(|row| Some((row, dispatch.get(row)?))) {
            let (name, value) =
                (names.get(row, |name| Rc::from(name.unwrap_or_default())), batch.cell::<f64>("value", row));
            let counters = sums.entry(id).or_default();
            match counters.iter_mut().rfind(|known| known.0 == name) {
                Some((_, sum)) => *sum = sum.zip(value).map(|(sum, value)| sum + value),
                None => counters.push((name, value)),
            }
        }
    })?;
    Ok(sums)
}

impl Export<'_> {
    pub(super) fn kernels(&mut self, paths: &[PathBuf], counters: &[PathBuf]) -> io::Result<()> {
        let (sums, columns) = (sums(counters)?, [&["name"][..], &IDS, &SIZES, &GEOMETRY].concat().join(" "));
        self.scope.rows(paths, "start_ns", &columns, |batch, rows| {
            let (ids, sizes, geometry) =
                (batch.integers(IDS), batch.integers(SIZES), batch.integers(GEOMETRY));
            for &row in rows {
                let [gpu, queue, stream, thread, dispatch, kernel, correlation] =
                    ids.map(|column| column.get(row));
                let [start, duration, shared, dynamic, scratch, vector, accumulation, scalar] =
                    sizes.map(|column| column.get(row));
                let [grid @ .., block_x, block_y, block_z, items] = geometry.map(|column| column.get(row));
                let (block, name, end) =
                    ([block_x, block_y, block_z], batch.cell::<&str>("name", row), end(start, duration));
                let ([x, y, z], size) = (in_work_items(grid, block, items), product(block));
                let rounded = |bytes: i64| {
                    bytes.saturating_sub(dynamic.unwrap_or(0)).unsigned_abs().next_multiple_of(LDS_GRANULE)
                        as i64
                };
                let shared = if self.is_import { shared } else { shared.map(rounded) };
                let cells = cells![
                    "KERNEL_DISPATCH",
                    self.agents.of(gpu),
                    queue,
                    stream,
                    thread,
                    dispatch,
                    kernel,
                    name,
                    correlation,
                    start,
                    end,
                    shared,
                    scratch,
                    vector,
                    accumulation,
                    scalar,
                    block_x,
                    block_y,
                    block_z,
                    x,
                    y,
                    z
                ];
                self.sheets.row("kernel_trace", TRACE, &cells)?;
                self.sheets.count("kernel", name, duration);
                for (counter, value) in dispatch.and_then(|id| sums.get(&id)).into_iter().flatten() {
                    let cells = cells![
                        correlation,
                        dispatch,
                        self.agents.of(gpu),
                        queue,
                        self.process.pid,
                        thread,
                        product([x, y, z]),
                        kernel,
                        name,
                        size,
                        shared,
                        scratch,
                        vector,
                        accumulation,
                        scalar,
                        &**counter,
                        Cell::Float(*value),
                        start,
                        end
                    ];
                    self.sheets.row("counter_collection", COUNTERS, &cells)?;
                }
            }
            Ok(())
        })
    }
}
