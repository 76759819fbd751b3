//! Turns records into rows. The records come from memory that the traced program can overwrite, so no
//! value in them may cause a panic.

use std::collections::BTreeMap;

use super::definitions::Definitions;
use crate::clock::{self, HOST_CLOCKS, Pair};
use crate::encode::{Builder, Encoded};
use crate::pool;
use crate::process::Process;
use crate::records::{
    Allocation, Backend, CodeObject, Diagnostic, Kernel, Loss, Memory, Outcome, Queue, Range, RangeKind,
    Record, Status, Symbol, Transfer, Unload,
};
use crate::summary::{Report, Usage, add_loss};
use crate::tables::{allocations, clocks, copies, diagnostics, kernels, losses, queues, ranges};

pub struct Join {
    pub definitions: Definitions,
    pub report: Report,
    /// The backend and its libraries, if they are news.
    pub backend: Option<(String, String)>,
    /// Entries for packets that never reached the backend's dispatch callback.
    pub unsubmitted: u64,
    /// Entries that are no record.
    pub damaged: u64,
    kernels: Builder,
    copies: Builder,
    ranges: Builder,
    allocations: Builder,
    queues: Builder,
    clocks: Builder,
    /// By table and cause, until they have been stored: a number and a period.
    losses: BTreeMap<(String, String), (Option<u64>, [u64; 2])>,
    diagnostics: Builder,
}

struct Times {
    status: Option<&'static str>,
    start_ns: Option<i64>,
    duration_ns: Option<i64>,
    complete_ns: Option<i64>,
}

fn known(value: u64) -> Option<i64> {
    (value != 0).then_some(value as i64)
}

fn two_words(text: &str) -> (&str, &str) {
    text.split_once(' ').unwrap_or((text, ""))
}

impl Join {
    pub fn new(process: Process) -> Self {
        Self {
            definitions: Definitions::default(),
            report: Report { process, ..Report::default() },
            backend: None,
            unsubmitted: 0,
            damaged: 0,
            kernels: Builder::new(kernels::TABLE),
            copies: Builder::new(copies::TABLE),
            ranges: Builder::new(ranges::TABLE),
            allocations: Builder::new(allocations::TABLE),
            queues: Builder::new(queues::TABLE),
            clocks: Builder::new(clocks::TABLE),
            losses: BTreeMap::new(),
            diagnostics: Builder::new(diagnostics::TABLE),
        }
    }

    pub fn add(&mut self, entry: pool::Record<'_>) {
        fn apply<R: Record>(
            join: &mut Join,
            entry: &pool::Record<'_>,
            add: impl FnOnce(&mut Join, &R, &str),
        ) {
            match R::parse(entry) {
                // Validating is much faster than the lossy conversion.
                Some((record, text)) => match str::from_utf8(text) {
                    Ok(text) => add(join, record, text),
                    Err(_) => add(join, record, &String::from_utf8_lossy(text)),
                },
                None => join.damaged += 1,
            }
        }
        match entry.kind() {
            Kernel::KIND => apply(self, &entry, Self::kernel),
            Transfer::KIND => apply(self, &entry, Self::copy),
            Range::KIND => apply(self, &entry, Self::range),
            Allocation::KIND => apply(self, &entry, |join, record, _| join.allocation(record)),
            Queue::KIND => apply(self, &entry, |join, record, _| join.queue(record)),
            Symbol::KIND => apply(self, &entry, |join, record, name| join.definitions.define(record, name)),
            CodeObject::KIND => {
                apply(self, &entry, |join, record, uri| {
                    join.definitions.load(&join.report.process, record, uri)
                });
            }
            Unload::KIND => apply(self, &entry, |join, record: &Unload, _| {
                join.definitions.unload(record.code_object_id as i64, join.time(record.time));
            }),
            Backend::KIND => apply(self, &entry, |join, _: &Backend, text| {
                let (name, libraries) = two_words(text);
                join.backend = Some((name.into(), libraries.into()));
                join.report.attached = true;
            }),
            Loss::KIND => apply(self, &entry, |join, record: &Loss, text| {
                let (table, cause) = two_words(text);
                join.loss(table, cause, Some(record.lost).filter(|&lost| lost != 0), [record.time; 2]);
            }),
            Diagnostic::KIND => apply(self, &entry, Self::diagnostic),
            _ => self.damaged += 1,
        }
    }

    #[inline]
    fn time(&self, steady: u64) -> Option<i64> {
        self.report.process.time(steady)
    }

    #[inline]
    fn times(&mut self, outcome: &Outcome) -> Times {
        let timed = outcome.status == Status::OK && outcome.start != 0 && outcome.end >= outcome.start;
        let status = match outcome.status {
            _ if timed => Status::OK,
            Status::UNFINISHED => Status::UNFINISHED,
            _ => Status::UNTIMED,
        };
        self.report.unfinished += u64::from(status == Status::UNFINISHED);
        self.report.untimed += u64::from(status == Status::UNTIMED);
        Times {
            status: status.text(),
            start_ns: self.time(outcome.start).filter(|_| timed),
            duration_ns: timed.then(|| (outcome.end - outcome.start) as i64),
            complete_ns: self.time(outcome.complete),
        }
    }

    fn kernel(&mut self, Kernel { outcome, origin, dispatch }: &Kernel, range: &str) {
        if outcome.status == Status::default() {
            self.unsubmitted += 1;
            return;
        }
        let times = self.times(outcome);
        let submit_ns = self.time(origin.time);
        let mut symbol = self.definitions.kernel(dispatch.kernel_id.into());
        if let Some(symbol) = &mut symbol {
            symbol.usage.add(Usage { calls: 1, ns: times.duration_ns.unwrap_or(0) as u64 });
        }
        let symbol = symbol.map(|symbol| &*symbol);
        let block = dispatch.block.map(u32::from);
        let [x, y, z] = [0, 1, 2].map(|axis| match (dispatch.grid[axis], block[axis]) {
            (blocks, size) if dispatch.grid_counts_blocks != 0 => {
                (Some(blocks), i64::from(blocks) * i64::from(size))
            }
            (items, size) => ((size != 0).then(|| items.div_ceil(size)), items.into()),
        });
        self.report.kernels += 1;
        self.kernels.push(&kernels::Row {
            gpu: dispatch.device.gpu(),
            device_id: dispatch.device.id(),
            dispatch_id: known(dispatch.dispatch_id),
            kernel_id: known(dispatch.kernel_id.into()),
            name: symbol.map(|symbol| symbol.name.as_str()),
            start_ns: times.start_ns,
            duration_ns: times.duration_ns,
            submit_ns,
            complete_ns: times.complete_ns,
            status: times.status,
            queue_id: known(dispatch.queue_id.into()),
            queue_index: Some(dispatch.queue_index as i64),
            thread_id: known(origin.thread_id),
            range_id: known(origin.range_id),
            range: known(origin.range_id).map(|_| range),
            grid_x: x.0.map(Into::into),
            grid_y: y.0.map(Into::into),
            grid_z: z.0.map(Into::into),
            block_x: Some(block[0].into()),
            block_y: Some(block[1].into()),
            block_z: Some(block[2].into()),
            work_items: x.1.checked_mul(y.1).and_then(|items| items.checked_mul(z.1)),
            shared_bytes: Some(dispatch.shared_bytes.into()),
            scratch_bytes: Some(dispatch.scratch_bytes.into()),
            registers: symbol.and_then(|symbol| symbol.row.registers),
            accum_registers: symbol.and_then(|symbol| symbol.row.accum_registers),
            scalar_registers: symbol.and_then(|symbol| symbol.row.scalar_registers),
            wave_size: symbol.and_then(|symbol| symbol.row.wave_size),
            signal_handle: known(dispatch.signal_handle),
            serialized: Some(false),
            internal: symbol.map(|symbol| symbol.internal),
            ..Default::default()
        });
    }

    fn copy(&mut self, record: &Transfer, range: &str) {
        let Transfer { origin, src, dst, .. } = record;
        // The runtime refused it.
        if record.outcome.status == Status::default() {
            return;
        }
        let kind = match (src.memory == Memory::DEVICE, dst.memory == Memory::DEVICE) {
            _ if src.address == 0 => Some("fill"),
            _ if src.memory.text().and(dst.memory.text()).is_none() => None,
            (true, true) if src.device == dst.device => Some("d2d"),
            (true, true) => Some("p2p"),
            (true, false) => Some("d2h"),
            (false, true) => Some("h2d"),
            (false, false) => Some("h2h"),
        };
        let times = self.times(&record.outcome);
        self.report.copies += 1;
        self.copies.push(&copies::Row {
            gpu: src.device.gpu().or(dst.device.gpu()),
            device_id: src.device.id().or(dst.device.id()),
            copy_id: known(record.copy_id),
            kind,
            bytes: Some(record.bytes as i64),
            src_gpu: src.device.gpu(),
            src_device_id: src.device.id(),
            src_address: known(src.address),
            src_memory: src.memory.text(),
            dst_gpu: dst.device.gpu(),
            dst_device_id: dst.device.id(),
            dst_address: known(dst.address),
            dst_memory: dst.memory.text(),
            dispatch_id: known(record.dispatch_id),
            start_ns: times.start_ns,
            duration_ns: times.duration_ns,
            submit_ns: self.time(origin.time),
            complete_ns: times.complete_ns,
            status: times.status,
            thread_id: known(origin.thread_id),
            range_id: known(origin.range_id),
            range: known(origin.range_id).map(|_| range),
            ..Default::default()
        });
    }

    fn range(&mut self, record: &Range, name: &str) {
        let open = record.end == 0 && record.kind != RangeKind::MARK;
        self.report.ranges += 1;
        self.report.unfinished += u64::from(open);
        self.ranges.push(&ranges::Row {
            range_id: known(record.range_id),
            parent_id: known(record.origin.range_id),
            depth: Some(record.depth.into()),
            kind: record.kind.text(),
            name: Some(name),
            domain: None,
            start_ns: self.time(record.origin.time),
            duration_ns: known(record.end).map(|end| end.wrapping_sub(record.origin.time as i64)),
            status: if open { Status::UNFINISHED } else { Status::OK }.text(),
            thread_id: known(record.origin.thread_id),
        });
    }

    fn allocation(&mut self, record: &Allocation) {
        self.allocations.push(&allocations::Row {
            gpu: record.device.gpu(),
            device_id: record.device.id(),
            operation: record.operation.text(),
            address: known(record.address),
            bytes: known(record.bytes),
            memory: record.memory.text(),
            segment: record.segment.text(),
            flags: (record.flags != u64::MAX).then_some(record.flags as i64),
            is_code: Some(record.is_code != 0),
            time_ns: self.time(record.origin.time),
            thread_id: known(record.origin.thread_id),
            range_id: known(record.origin.range_id),
        });
    }

    fn queue(&mut self, record: &Queue) {
        self.queues.push(&queues::Row {
            gpu: record.device.gpu(),
            device_id: record.device.id(),
            queue_id: known(record.queue_id),
            operation: record.operation.text(),
            time_ns: self.time(record.origin.time),
            packets: Some(record.packets.into()),
            thread_id: known(record.origin.thread_id),
        });
    }

    fn diagnostic(&mut self, record: &Diagnostic, message: &str) {
        let (time_ns, severity) = (self.time(record.time), record.severity.text());
        self.diagnostics.push(&diagnostics::Row { time_ns, severity, message: Some(message) });
    }

    pub fn loss(&mut self, table: &str, cause: &str, lost: Option<u64>, [start, end]: [u64; 2]) {
        add_loss(&mut self.report.losses, table, cause, lost);
        let (total, period) =
            self.losses.entry((table.into(), cause.into())).or_insert((Some(0), [start, end]));
        (*total, period[1]) = (total.zip(lost).map(|(total, lost)| total.saturating_add(lost)), end);
    }

    pub fn read_clocks(&mut self) {
        for (name, clock) in HOST_CLOCKS {
            let pair = Pair::read(clock);
            self.clocks.push(&clocks::Row {
                clock: Some(name),
                time_ns: self.time(pair.steady),
                clock_ns: Some(pair.other as i64),
                error_ns: Some(pair.error as i64),
            });
        }
    }

    /// Takes out the rows that have been added, definitions first. [`stored`](Self::stored) or
    /// [`not_stored`](Self::not_stored) must follow.
    pub fn take(&mut self) -> Vec<Encoded> {
        let mut losses = Builder::new(losses::TABLE);
        for ((table, cause), (lost, [start, end])) in &self.losses {
            losses.push(&losses::Row {
                table_name: Some(table),
                cause: Some(cause),
                lost: lost.map(|lost| lost as i64),
                start_ns: self.time(*start),
                end_ns: self.time(*end),
            });
        }
        let Self { kernels, copies, ranges, allocations, queues, clocks, diagnostics, .. } = self;
        let [mut objects, mut symbols] = self.definitions.changes();
        let tables = [
            &mut objects,
            &mut symbols,
            kernels,
            copies,
            ranges,
            allocations,
            queues,
            clocks,
            &mut losses,
            diagnostics,
        ];
        tables
            .into_iter()
            .filter(|builder| builder.rows() > 0)
            .map(|builder| builder.finish(&self.report.process))
            .collect()
    }

    pub fn stored(&mut self) {
        self.losses.clear();
        self.definitions.forget_changes();
    }

    /// Definitions and losses are offered again. The other rows are lost.
    pub fn not_stored(&mut self, tables: &[Encoded]) {
        for Encoded { table, rows, .. } in tables {
            if !Definitions::hold(table) && table.name != losses::TABLE.name {
                self.loss(table.name, "write_failed", Some(*rows as u64), [clock::now(); 2]);
            }
        }
    }
}
