//! Arrow batches to Parquet and back.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{KeyValue, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use crate::FORMAT_VERSION;
use crate::schema::{Table, Type};

const VERSION_KEY: &str = "gprofcollect.format_version";

fn writer<W: Write + Send>(table: &Table, sink: W) -> io::Result<ArrowWriter<W>> {
    let schema = table.schema();
    let mut metadata = vec![KeyValue::new(VERSION_KEY.into(), FORMAT_VERSION.to_string())];
    metadata.extend(schema.metadata().iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone())));
    let mut properties = WriterProperties::builder()
        .set_key_value_metadata(Some(metadata))
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_data_page_row_count_limit(1 << 17)
        .set_write_batch_size(1 << 13);
    for column in table.all_columns() {
        properties = match column.type_ {
            Type::Delta => properties
                .set_column_dictionary_enabled(column.name.into(), false)
                .set_column_encoding(column.name.into(), Encoding::DELTA_BINARY_PACKED),
            // Bounds let readers skip by time and id. On values that repeat they only cost.
            _ => properties.set_column_statistics_enabled(column.name.into(), EnabledStatistics::None),
        };
    }
    Ok(ArrowWriter::try_new(sink, schema, Some(properties.build()))?)
}

/// A whole Parquet file.
pub fn encode(table: &Table, batches: &[RecordBatch]) -> io::Result<Bytes> {
    let mut writer = writer(table, Vec::new())?;
    batches.iter().try_for_each(|batch| writer.write(batch))?;
    Ok(writer.into_inner()?.into())
}

/// The rows of a Parquet file.
pub fn decode(file: Bytes) -> io::Result<Vec<RecordBatch>> {
    let reader = ParquetRecordBatchReaderBuilder::try_new(file)?.with_batch_size(1 << 16).build()?;
    reader.collect::<Result<_, _>>().map_err(io::Error::other)
}

/// Makes one Parquet file of many, by copying their row groups as they are.
pub struct Splicer(SerializedFileWriter<Vec<u8>>);

impl Splicer {
    pub fn new(table: &Table) -> io::Result<Self> {
        Ok(Self(writer(table, Vec::new())?.into_serialized_writer()?.0))
    }

    /// Returns the next bytes of the joined file.
    pub fn append(&mut self, file: &Bytes) -> io::Result<Vec<u8>> {
        for group in ParquetMetaDataReader::new().parse_and_finish(file)?.row_groups() {
            let mut joined = self.0.next_row_group()?;
            for column in group.columns() {
                let chunk = ColumnCloseResult {
                    bytes_written: column.compressed_size() as u64,
                    rows_written: group.num_rows() as u64,
                    metadata: column.clone(),
                    bloom_filter: None,
                    column_index: None,
                    offset_index: None,
                };
                joined.append_column(file, chunk)?;
            }
            joined.close()?;
        }
        self.0.flush()?;
        Ok(std::mem::take(self.0.inner_mut()))
    }

    /// Returns its last bytes.
    pub fn finish(self) -> io::Result<Vec<u8>> {
        Ok(self.0.into_inner()?)
    }
}
