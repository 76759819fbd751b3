//! A process's code objects and kernels. Kernel rows are joined to them, and an unload changes their own
//! rows, so they stay in memory and their files are written again whole, until they are retired.

use std::collections::{BTreeMap, BTreeSet};

use arrow_array::RecordBatch;
use gprofcollect_format::definitions;
use gprofcollect_format::encode::{Builder, Encoded};
use gprofcollect_format::names::{demangle, is_internal, short_name};
use gprofcollect_format::process::Process;
use gprofcollect_format::schema::{Row, Table};
use gprofcollect_format::splice::Splicer;
use gprofcollect_format::tables::{code_objects, kernel_symbols};

use super::fields::{filled, known, measured};
use crate::figures::{Ranking, Usage};
use crate::records::{CodeObject, Symbol};

const GROUP_ROWS: usize = 2048;

/// A loaded kernel. The text of its row is kept beside it.
pub struct Kernel {
    pub row: kernel_symbols::Row<'static>,
    pub name: String,
    pub internal: bool,
    pub usage: Usage,
    /// `None` if it is the same as `name`.
    mangled_name: Option<Box<str>>,
}

impl Kernel {
    /// `None` if the vendor gave none.
    #[inline]
    pub fn name(&self) -> Option<&str> {
        filled(&self.name)
    }

    pub fn add_usage_to(&self, ranking: &mut Ranking) {
        if self.usage.calls > 0 {
            ranking.add(self.name().unwrap_or("(no name)").into(), self.usage);
        }
    }
}

/// Some of the definitions, by id.
#[derive(Default)]
pub struct Selection {
    pub modules: BTreeSet<i64>,
    pub kernels: BTreeSet<i64>,
}

impl Selection {
    pub fn overlaps(&self, other: &Self) -> bool {
        !self.modules.is_disjoint(&other.modules) || !self.kernels.is_disjoint(&other.kernels)
    }

    /// The definitions in some rows of a table.
    pub fn of(table: &Table, batch: &RecordBatch) -> Self {
        let mut selection = Self::default();
        if table.name == code_objects::TABLE.name {
            selection.modules.extend(code_objects::Row::all(batch).filter_map(|row| row.code_object_id));
        } else {
            selection.kernels.extend(kernel_symbols::Row::all(batch).filter_map(|row| row.kernel_id));
        }
        selection
    }
}

/// Rows for both tables. Modules can have hundreds of megabytes of code, so compressing them is left to the thread
/// that does not drain the pool.
pub struct DefinitionRows {
    modules: Builder,
    kernels: Encoded,
}

impl DefinitionRows {
    /// A file for each of [`Definitions::TABLES`].
    pub fn encode(mut self, process: &Process) -> [Encoded; 2] {
        [self.modules.finish(process), self.kernels]
    }
}

struct Module {
    row: code_objects::Row<'static>,
    uri: Option<String>,
    storage: Option<String>,
}

#[derive(Default)]
pub struct Definitions {
    /// Boxed, since a map that doubles would otherwise take up to three times their size.
    kernels: foldhash::HashMap<i64, Box<Kernel>>,
    modules: BTreeMap<i64, Module>,
    /// The files of the modules that samples or thread traces need.
    bytes: BTreeMap<i64, Vec<u8>>,
    /// Unloads that were drained before their loads: the order within one drain is that of the slots.
    early_unloads: BTreeMap<i64, Option<i64>>,
    /// Those whose rows have changed since they were last journalled.
    changed: Selection,
    /// The modules that have been unloaded, and the kernels that the process has forgotten.
    dead: Selection,
}

impl Definitions {
    pub const TABLES: [&Table; 2] = definitions::TABLES;

    /// Whether a table is one of the two that definitions are in.
    pub fn is_their_table(name: &str) -> bool {
        definitions::is_their_table(name)
    }

    #[inline]
    pub fn kernel(&mut self, kernel_id: i64) -> Option<&mut Kernel> {
        self.kernels.get_mut(&kernel_id).map(Box::as_mut)
    }

    pub fn find_kernel(&self, kernel_id: i64) -> Option<&Kernel> {
        self.kernels.get(&kernel_id).map(Box::as_ref)
    }

    pub fn kernels(&self) -> impl Iterator<Item = &Kernel> {
        self.kernels.values().map(Box::as_ref)
    }

    pub fn load(&mut self, process: &Process, record: &CodeObject, uri: &str) {
        self.changed.modules.insert(record.code_object_id as i64);
        let unload_ns = self.early_unloads.remove(&(record.code_object_id as i64)).flatten();
        self.keep_module(code_objects::Row {
            gpu: record.device.gpu(),
            device_id: record.device.id(),
            code_object_id: Some(record.code_object_id as i64),
            uri: filled(uri),
            storage: record.storage.text(),
            load_address: known(record.load_address),
            load_bytes: known(record.load_bytes),
            load_delta: known(record.load_address).map(|_| record.load_delta),
            load_ns: process.time(record.time),
            unload_ns,
            data: None,
        });
    }

    pub fn keep_bytes(&mut self, code_object_id: i64, bytes: Vec<u8>) {
        self.bytes.insert(code_object_id, bytes);
        self.changed.modules.insert(code_object_id);
    }

    pub fn unload(&mut self, code_object_id: i64, time: Option<i64>) {
        if let Some(module) = self.modules.get_mut(&code_object_id) {
            module.row.unload_ns = time;
            self.dead.modules.insert(code_object_id);
            self.changed.modules.insert(code_object_id);
        } else {
            self.early_unloads.insert(code_object_id, time);
        }
    }

    /// A kernel can be defined again, in any order: a sample knows its code object, and a launch its resources.
    pub fn define(&mut self, record: &Symbol, mangled_name: &str) {
        let earlier =
            self.kernels.get(&(record.kernel_id as i64)).map(|kernel| kernel.row.clone()).unwrap_or_default();
        let resources = &record.resources;
        let name = filled(mangled_name);
        self.changed.kernels.insert(record.kernel_id as i64);
        self.keep_kernel(kernel_symbols::Row {
            gpu: record.device.gpu(),
            device_id: record.device.id(),
            kernel_id: Some(record.kernel_id as i64),
            code_object_id: known(record.code_object_id).or(earlier.code_object_id),
            mangled_name: name,
            name: name.map(demangle).as_deref(),
            address: known(record.address),
            kernarg_bytes: measured(resources.kernarg_bytes),
            shared_bytes: measured(resources.shared_bytes).or(earlier.shared_bytes),
            scratch_bytes: measured(resources.scratch_bytes).or(earlier.scratch_bytes),
            registers: measured(resources.registers).or(earlier.registers),
            accum_registers: measured(resources.accum_registers),
            scalar_registers: measured(resources.scalar_registers),
            wave_size: measured(resources.wave_size).or(earlier.wave_size),
            ..Default::default()
        });
    }

    /// Takes in rows that an earlier writer stored. A later row replaces an earlier one.
    pub fn restore(&mut self, table: &Table, batch: &RecordBatch) {
        if table.name == code_objects::TABLE.name {
            for row in code_objects::Row::all(batch) {
                self.keep_module(row);
            }
        } else {
            for row in kernel_symbols::Row::all(batch) {
                self.keep_kernel(row);
            }
        }
    }

    fn keep_module(&mut self, row: code_objects::Row<'_>) {
        let module = Module {
            row: row.without_text(),
            uri: row.uri.map(Into::into),
            storage: row.storage.map(Into::into),
        };
        if row.unload_ns.is_some() {
            self.dead.modules.extend(row.code_object_id);
        }
        if let (Some(id), Some(data)) = (row.code_object_id, row.data) {
            self.bytes.insert(id, data.into());
        }
        self.modules.insert(row.code_object_id.unwrap_or_default(), module);
    }

    fn keep_kernel(&mut self, row: kernel_symbols::Row<'_>) {
        let name = row.name.unwrap_or_default();
        let kernel = Kernel {
            row: row.without_text(),
            name: name.into(),
            internal: is_internal(name),
            usage: row
                .kernel_id
                .and_then(|id| self.kernels.get(&id))
                .map(|kernel| kernel.usage)
                .unwrap_or_default(),
            mangled_name: row.mangled_name.filter(|mangled| *mangled != name).map(Into::into),
        };
        self.kernels.insert(row.kernel_id.unwrap_or_default(), Box::new(kernel));
    }

    /// The rows that have changed since they were last journalled.
    pub fn changes(&self, process: &Process) -> Vec<Encoded> {
        if self.changed.modules.is_empty() && self.changed.kernels.is_empty() {
            return Vec::new();
        }
        self.rows_of(&self.changed, process)
            .encode(process)
            .into_iter()
            .filter(|file| file.rows > 0)
            .collect()
    }

    /// Has every row journalled again, since some commit that had them was lost.
    pub fn change_all(&mut self) {
        self.changed = self.all();
    }

    /// To be called once the [`changes`](Self::changes) have been journalled.
    pub fn forget_changes(&mut self) {
        self.changed = Selection::default();
    }

    pub fn len(&self) -> usize {
        self.modules.len() + self.kernels.len()
    }

    /// Marks kernels that no later launch will use.
    pub fn forget(&mut self, kernel_ids: impl Iterator<Item = i64>) {
        self.dead.kernels.extend(kernel_ids);
    }

    pub fn has_dead(&self) -> bool {
        !(self.dead.modules.is_empty() && self.dead.kernels.is_empty())
    }

    /// What no launch will use again, but for the kernels that are `needed` and their modules.
    pub fn dead(&self, needed: &BTreeSet<i64>) -> Selection {
        let mut modules = self.dead.modules.clone();
        for module in needed.iter().filter_map(|id| self.kernels.get(id)?.row.code_object_id) {
            modules.remove(&module);
        }
        let mut kernels: BTreeSet<i64> = self.dead.kernels.difference(needed).copied().collect();
        for (id, kernel) in &self.kernels {
            if kernel.row.code_object_id.is_some_and(|module| modules.contains(&module)) {
                kernels.insert(*id);
            }
        }
        Selection { modules, kernels }
    }

    /// Lets go of definitions whose rows are stored for good.
    pub fn remove(&mut self, retired: &Selection, ranking: &mut Ranking) {
        for id in &retired.modules {
            self.modules.remove(id);
            self.dead.modules.remove(id);
        }
        for id in &retired.kernels {
            self.dead.kernels.remove(id);
            if let Some(kernel) = self.kernels.remove(id) {
                kernel.add_usage_to(ranking);
            }
        }
    }

    pub fn all(&self) -> Selection {
        Selection {
            modules: self.modules.keys().copied().collect(),
            kernels: self.kernels.keys().copied().collect(),
        }
    }

    /// The rows of some definitions.
    pub fn rows_of(&self, selection: &Selection, process: &Process) -> DefinitionRows {
        let mut modules = Builder::new(code_objects::TABLE);
        for module in selection.modules.iter().filter_map(|id| self.modules.get(id)) {
            self.push_module(&mut modules, module);
        }
        let kernels: Vec<_> = selection.kernels.iter().filter_map(|id| self.kernels.get(id)).collect();
        let kernels = encode_in_groups(kernel_symbols::TABLE, process, &kernels, |rows, kernel| {
            self.push_kernel(rows, kernel)
        });
        DefinitionRows { modules, kernels }
    }

    fn push_module(&self, rows: &mut Builder, module: &Module) {
        rows.push(&code_objects::Row {
            uri: module.uri.as_deref(),
            storage: module.storage.as_deref(),
            data: module.row.code_object_id.and_then(|id| self.bytes.get(&id)).map(Vec::as_slice),
            ..module.row
        });
    }

    fn push_kernel(&self, rows: &mut Builder, kernel: &Kernel) {
        let module = kernel.row.code_object_id.and_then(|id| self.modules.get(&id));
        rows.push(&kernel_symbols::Row {
            mangled_name: kernel.mangled_name.as_deref().or(kernel.name()),
            name: kernel.name(),
            short_name: kernel.name().map(short_name).as_deref(),
            load_ns: module.and_then(|module| module.row.load_ns),
            unload_ns: module.and_then(|module| module.row.unload_ns),
            ..kernel.row
        });
    }
}

/// One file with a row for each item. It is built a row group at a time, since a builder holds a copy of each name.
fn encode_in_groups<T>(
    table: &'static Table,
    process: &Process,
    items: &[T],
    push: impl Fn(&mut Builder, &T),
) -> Encoded {
    let mut rows = Builder::new(table);
    let mut encode_group = |group: &[T]| {
        for item in group {
            push(&mut rows, item);
        }
        rows.finish(process).file
    };
    let mut splice_groups = || {
        let mut splicer = Splicer::new(table)?;
        let mut file = Vec::new();
        for group in items.chunks(GROUP_ROWS) {
            file.extend(splicer.append(&encode_group(group)?)?);
        }
        file.extend(splicer.finish()?);
        Ok(file.into())
    };
    let file = if items.len() > GROUP_ROWS { splice_groups() } else { encode_group(items) };
    Encoded { table, rows: items.len(), file }
}
