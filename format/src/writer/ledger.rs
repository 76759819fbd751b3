//! Balances a pool's books: each record that was offered is a row, or is counted in `losses`.

use std::io;

use super::join::Join;
use crate::clock;
use crate::dataset::Dataset;
use crate::pool::Books;
use crate::process::Process;
use crate::records::{KINDS, Kernel, Record};
use crate::schema::Row;
use crate::tables::losses;

const POOL_FULL: &str = "pool_full";
/// No process offers this many, so a larger count has been overwritten.
const IMPLAUSIBLE: u64 = 1 << 48;

pub struct Ledger {
    /// Drops that are in `losses` already, by table.
    reported: foldhash::HashMap<String, u64>,
    since: u64,
    /// Whether some loss has no number.
    pub has_unknown_loss: bool,
}

impl Ledger {
    pub fn new(process: &Process) -> Self {
        Self { reported: Default::default(), since: process.start, has_unknown_loss: false }
    }

    /// Reads what earlier writers reported.
    pub fn restore(&mut self, dataset: &Dataset, process: &Process) -> io::Result<()> {
        for batch in dataset.read(losses::TABLE, Some(process.process_id))? {
            for row in losses::Row::all(&batch) {
                self.has_unknown_loss |= row.lost.is_none();
                if let (Some(table), Some(POOL_FULL), Some(lost)) = (row.table_name, row.cause, row.lost) {
                    *self.reported.entry(table.into()).or_default() += lost as u64;
                }
            }
        }
        Ok(())
    }

    /// Adds rows for the records dropped since the last call.
    pub fn report_drops(&mut self, books: &Books, join: &mut Join) {
        let now = clock::now();
        for &(_, table) in KINDS {
            let kinds = KINDS.iter().filter(|kind| kind.1 == table);
            let dropped = kinds.fold(0u64, |sum, kind| sum.saturating_add(books.dropped(kind.0)));
            let reported = self.reported.get(table).copied().unwrap_or(0);
            if reported < dropped && dropped < IMPLAUSIBLE {
                join.loss(table, POOL_FULL, Some(dropped - reported), [self.since, now]);
                self.reported.insert(table.into(), dropped);
            }
        }
        self.since = now;
    }

    /// Adds rows for whatever else is missing, once everything has been drained and committed.
    pub fn close(&mut self, books: &Books, join: &mut Join) {
        self.report_drops(books, join);
        let period = [join.report.process.start, self.since];
        let damaged = books.corrupt + join.damaged > 0;
        if join.unsubmitted > 0 {
            // Some of those packets may have been barriers.
            join.loss(Kernel::TABLE, "unsubmitted", None, period);
        }
        for &(kind, table) in KINDS {
            let no_rows = if kind == Kernel::KIND { join.unsubmitted } else { 0 };
            let rows = books.delivered(kind).wrapping_sub(no_rows);
            let missing =
                books.offered(kind).checked_sub(rows).and_then(|rest| rest.checked_sub(books.dropped(kind)));
            match missing.filter(|_| books.offered(kind) < IMPLAUSIBLE) {
                // Damaged entries have no kind to go by, so that doubt is put down to `kernels`.
                _ if damaged && kind == Kernel::KIND => join.loss(table, "pool_damaged", None, period),
                Some(0) => {}
                Some(lost) if !damaged => join.loss(table, "interrupted", Some(lost), period),
                _ => join.loss(table, "pool_damaged", None, period),
            }
        }
    }
}
