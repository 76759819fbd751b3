//! Questions about one table of a dataset.

use std::path::Path;

use arrow_array::RecordBatch;
use gprofcollect_format::dataset::Dataset;
use gprofcollect_format::schema::cell;
use gprofcollect_format::tables::TABLES;

pub struct Rows {
    name: &'static str,
    batches: Vec<RecordBatch>,
}

#[derive(Clone, Copy)]
pub struct Row<'a>(&'a RecordBatch, usize);

impl<'a> Row<'a> {
    pub fn number(self, column: &str) -> Option<i64> {
        cell(self.0, column, self.1)
    }

    pub fn float(self, column: &str) -> Option<f64> {
        cell(self.0, column, self.1)
    }

    /// Any value as text, with `null` for none.
    pub fn shown(self, column: &str) -> String {
        (cell::<&'a str>(self.0, column, self.1).map(str::to_owned))
            .or_else(|| self.number(column).map(|number| number.to_string()))
            .or_else(|| cell::<bool>(self.0, column, self.1).map(|flag| flag.to_string()))
            .unwrap_or_else(|| "null".into())
    }

    /// A column that does not exist meets no condition, so that a misspelt one cannot pass as null.
    fn meets(self, condition: &str) -> bool {
        let (column, wanted) = condition.split_once('=').unwrap_or((condition, "*"));
        self.0.column_by_name(column).is_some_and(|array| match wanted {
            "*" => array.is_valid(self.1),
            _ => self.shown(column) == wanted,
        })
    }
}

impl Rows {
    pub fn read(dataset: &Path, name: &str) -> Result<Self, String> {
        let table =
            TABLES.iter().find(|table| table.name == name).ok_or(format!("there is no table {name}"))?;
        let batches = Dataset::at(dataset).read(table, None);
        Ok(Self {
            name: table.name,
            batches: batches.map_err(|error| format!("cannot read the trace: {error}"))?,
        })
    }

    /// `conditions` are words such as `grid_x=2`, `range=null`, and `stream_id=*` for anything but null.
    pub fn matching(&self, conditions: &str) -> impl Iterator<Item = Row<'_>> {
        let rows =
            self.batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |index| Row(batch, index)));
        rows.filter(move |row| conditions.split_whitespace().all(|condition| row.meets(condition)))
    }

    pub fn count(&self, conditions: &str) -> i64 {
        self.matching(conditions).count() as i64
    }

    /// The values of a column that are not null.
    pub fn numbers(&self, column: &str, conditions: &str) -> Vec<i64> {
        self.matching(conditions).filter_map(|row| row.number(column)).collect()
    }

    pub fn expect(&self, wanted: i64, conditions: &str) -> Result<(), String> {
        self.compare("rows", wanted, conditions, |conditions| self.count(conditions))
    }

    pub fn expect_bytes(&self, wanted: i64, conditions: &str) -> Result<(), String> {
        self.compare("bytes", wanted, conditions, |conditions| self.numbers("bytes", conditions).iter().sum())
    }

    /// A shortfall is put down to the first condition that leaves too little.
    fn compare(
        &self,
        unit: &str,
        wanted: i64,
        conditions: &str,
        measure: impl Fn(&str) -> i64,
    ) -> Result<(), String> {
        if measure(conditions) == wanted {
            return Ok(());
        }
        let words: Vec<_> = conditions.split_whitespace().collect();
        let mut starts = (1..words.len()).map(|length| words[..length].join(" "));
        let conditions = starts.find(|start| measure(start) < wanted).unwrap_or(words.join(" "));
        Err(format!(
            "{} has {} {unit} with {conditions}, and should have {wanted}",
            self.name,
            measure(&conditions)
        ))
    }
}
