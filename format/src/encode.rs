//! Rows to Parquet.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{ColumnChunkMetaData, KeyValue};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesPtr};
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::TypePtr;
use zstd::bulk::Compressor;

use crate::columns::{Cell, ColumnBuilder};
use crate::pages::Chunk;
use crate::process::Process;
use crate::reader::ParquetFile;
use crate::schema::{Row, Table, Type};
use crate::version::{FORMAT_VERSION, VERSION_KEY};

type Group<'a> = SerializedRowGroupWriter<'a, Vec<u8>>;

// Making these anew would cost a small commit more than its rows do.
thread_local! {
    /// By table.
    static LAYOUTS: RefCell<BTreeMap<&'static str, (TypePtr, WriterPropertiesPtr)>> = RefCell::default();
    static ZSTD: RefCell<Option<Compressor<'static>>> = RefCell::default();
}

fn make_layout(table: &Table) -> io::Result<(TypePtr, WriterPropertiesPtr)> {
    let schema = table.schema();
    // pandas takes its metadata from the Arrow schema. A second copy would add a third to every footer.
    let metadata = vec![KeyValue::new(VERSION_KEY.into(), FORMAT_VERSION.to_string())];
    let mut properties = WriterProperties::builder()
        .set_key_value_metadata(Some(metadata))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .build();
    add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
    Ok((ArrowSchemaConverter::new().convert(&schema)?.root_schema_ptr(), properties.into()))
}

/// The schema and the properties of a table's files.
pub(crate) fn layout(table: &Table) -> io::Result<(TypePtr, WriterPropertiesPtr)> {
    if let Some(known) = LAYOUTS.with_borrow(|layouts| layouts.get(table.name).cloned()) {
        return Ok(known);
    }
    let made = make_layout(table)?;
    LAYOUTS.with_borrow_mut(|layouts| layouts.insert(table.name, made.clone()));
    Ok(made)
}

/// Adds a column that is encoded already, from the place in `bytes` that `metadata` gives.
pub(crate) fn append_chunk(
    group: &mut Group<'_>,
    bytes: &Bytes,
    metadata: ColumnChunkMetaData,
) -> io::Result<()> {
    let chunk = ColumnCloseResult {
        bytes_written: metadata.compressed_size() as u64,
        rows_written: metadata.num_values() as u64,
        metadata,
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    };
    Ok(group.append_column(bytes, chunk)?)
}

/// Where a column's values are.
pub(crate) enum Source<'a> {
    Rows(&'a ColumnBuilder),
    /// It has one for each [shape](crate::shaped). Beside it is the shape of each row.
    Shapes(&'a ColumnBuilder, &'a [u32]),
}

/// A file of one row group, from the table's own columns.
pub(crate) fn encode<'a>(
    table: &Table,
    process: &Process,
    rows: usize,
    sources: impl Iterator<Item = Source<'a>>,
) -> io::Result<Bytes> {
    let (schema, properties) = layout(table)?;
    let mut file = SerializedFileWriter::new(Vec::new(), schema, properties)?;
    if rows == 0 {
        return Ok(file.into_inner()?.into());
    }
    let common = [Some(process.process_id), process.rank].map(|value| {
        let mut column = ColumnBuilder::default();
        Cell::append(value, &mut column, 0);
        Chunk::new(Type::Int, &column, rows)
    });
    let own = table.columns.iter().zip(sources).map(|(column, source)| match source {
        Source::Rows(values) => Chunk::new(column.type_, values, rows),
        Source::Shapes(values, shape_of_row) => Chunk::of_shapes(column.type_, values, shape_of_row),
    });
    let descriptors = file.schema_descr().columns().to_vec();
    let mut zstd = ZSTD.take().map_or_else(|| Compressor::new(1), Ok)?;
    let mut group = file.next_row_group()?;
    for (chunk, descriptor) in common.into_iter().chain(own).zip(descriptors) {
        let (bytes, metadata) = chunk.compress(descriptor, &mut zstd)?;
        append_chunk(&mut group, &bytes, metadata)?;
    }
    group.close()?;
    ZSTD.set(Some(zstd));
    Ok(file.into_inner()?.into())
}

/// Gathers rows of one table and one process.
pub struct Builder {
    table: &'static Table,
    columns: Vec<ColumnBuilder>,
    rows: usize,
}

/// A table's rows as a whole Parquet file.
pub struct Encoded {
    /// Whose rows they are.
    pub table: &'static Table,
    /// How many there are.
    pub rows: usize,
    /// The file, unless they could not be encoded.
    pub file: io::Result<Bytes>,
}

impl Builder {
    /// It has no rows yet.
    pub fn new(table: &'static Table) -> Self {
        Self { table, columns: table.columns.iter().map(|_| ColumnBuilder::default()).collect(), rows: 0 }
    }

    /// The table that it gathers rows of.
    pub fn table(&self) -> &'static Table {
        self.table
    }

    /// Adds a row of its table.
    #[inline(always)]
    pub fn push<'a, R: Row<'a>>(&mut self, row: &R) {
        row.append_to(&mut self.columns, self.rows);
        self.rows += 1;
    }

    /// Adds rows that were read back. A column that they lack, being older, is null.
    pub fn extend(&mut self, batch: &RecordBatch) {
        for (column, builder) in self.table.columns.iter().zip(&mut self.columns) {
            builder.extend(
                column.type_,
                batch.column_by_name(column.name).map(|array| &**array),
                self.rows..self.rows + batch.num_rows(),
            );
        }
        self.rows += batch.num_rows();
    }

    /// Adds the rows of a file, a column at a time. Decoding all at once takes 200 KB for each. After an error, the
    /// builder is of no use.
    pub fn extend_from(&mut self, file: &ParquetFile) -> io::Result<()> {
        for (column, builder) in self.table.columns.iter().zip(&mut self.columns) {
            let mut row = self.rows;
            for batch in file.whole_column(column.name)? {
                let batch = batch?;
                let array = batch.column_by_name(column.name).map(|array| &**array);
                builder.extend(column.type_, array, row..row + batch.num_rows());
                row += batch.num_rows();
            }
        }
        self.rows += file.rows() as usize;
        Ok(())
    }

    /// How many rows it has gathered.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The size of its distinct texts and of its bytes.
    pub fn text_bytes(&self) -> usize {
        self.columns.iter().map(ColumnBuilder::text_bytes).sum()
    }

    /// Takes the rows out, as rows of `process`.
    pub fn finish(&mut self, process: &Process) -> Encoded {
        let rows = self.rows;
        let file = encode(self.table, process, rows, self.columns.iter().map(Source::Rows));
        self.clear();
        Encoded { table: self.table, rows, file }
    }

    pub(crate) fn columns(&self) -> &[ColumnBuilder] {
        &self.columns
    }

    pub(crate) fn clear(&mut self) {
        self.columns.iter_mut().for_each(ColumnBuilder::clear);
        self.rows = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reader::decode;
    use crate::schema::cell;
    use crate::tables::kernels;

    /// Runs of nulls and of values, from a range of so many.
    fn column(random: &mut fastrand::Rng, rows: usize, distinct: i64) -> Vec<Option<i64>> {
        let longest_run = [1, 9, 2 * rows][random.usize(..3)];
        let nulls = random.u8(..3);
        let mut values = Vec::new();
        while values.len() < rows {
            let value = (random.u8(..4) >= nulls)
                .then(|| random.i64(..).rem_euclid(distinct).wrapping_mul(i64::MAX / 3));
            values.resize(values.len() + random.usize(1..=longest_run), value);
        }
        values
    }

    /// `Row::all` would look up all 50 columns for each row, and take minutes.
    fn rows_in_four_columns(batch: &RecordBatch) -> impl Iterator<Item = kernels::Row<'_>> {
        let filled = ["gpu", "start_ns", "internal", "name"];
        for column in kernels::TABLE.columns.iter().filter(|column| !filled.contains(&column.name)) {
            assert_eq!(batch[column.name].null_count(), batch.num_rows(), "{}", column.name);
        }
        (0..batch.num_rows()).map(move |index| kernels::Row {
            gpu: cell(batch, filled[0], index),
            start_ns: cell(batch, filled[1], index),
            internal: cell(batch, filled[2], index),
            name: cell(batch, filled[3], index),
            ..Default::default()
        })
    }

    #[test]
    fn integers_that_never_repeat_need_no_dictionary() {
        const ROWS: i64 = 20_000;
        let row =
            |index| kernels::Row { gpu: (index % 100 != 0).then_some(index * 7919), ..Default::default() };
        let mut builder = Builder::new(kernels::TABLE);
        builder.push(&row(1));
        let bytes_of_one_row = builder.finish(&Process::default()).file.unwrap().len();
        (0..ROWS).for_each(|index| builder.push(&row(index)));
        let file = builder.finish(&Process::default()).file.unwrap();
        assert!(file.len() - bytes_of_one_row < ROWS as usize, "{} bytes", file.len());
        assert!(decode(file).unwrap().iter().flat_map(rows_in_four_columns).eq((0..ROWS).map(row)));
    }

    #[test]
    fn the_crates_reader_gets_back_any_mix_of_runs_nulls_and_key_widths() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut builder = Builder::new(kernels::TABLE);
        let shapes = [(1, 2), (7, 2), (8, 3), (9, 3), (130, 5), (3000, 256), (3000, 257)].repeat(12);
        for (count, distinct) in shapes.into_iter().chain([(120_000, 1 << 40); 4]) {
            let [ints, deltas, bools, texts] =
                [distinct, distinct, 2, distinct].map(|distinct| column(&mut random, count, distinct));
            let texts: Vec<_> = texts.iter().map(|text| text.map(|text| format!("{text}é"))).collect();
            let row = |index: usize| kernels::Row {
                gpu: ints[index],
                start_ns: deltas[index],
                internal: bools[index].map(|value| value != 0),
                name: texts[index].as_deref(),
                ..Default::default()
            };
            for index in 0..count {
                builder.push(&row(index));
            }
            // Later rounds read what the one before wrote, as gathering does.
            for round in 0..3 {
                let file = builder.finish(&Process::default()).file.unwrap();
                let batches = decode(file.clone()).unwrap();
                let read: Vec<_> = batches.iter().flat_map(rows_in_four_columns).collect();
                let written: Vec<_> = (0..count).map(row).collect();
                assert!(read == written, "{count} rows of {distinct} values");
                if round == 0 {
                    for batch in &batches {
                        builder.extend(batch);
                    }
                } else if round == 1 {
                    builder.extend_from(&ParquetFile::from_bytes(file).unwrap()).unwrap();
                }
            }
        }
    }
}
