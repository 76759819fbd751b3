//! Column chunks, laid out here and not by the `parquet` crate.
//!
//! The crate hashes every value of every column, even of one that never changes, and with it the writer
//! is slower than a launch loop. Here such a column costs nothing per row. Keys take whole bytes, which
//! needs no bit packing, and zstd squeezes out the rest.

use std::io;

use arrow_buffer::{BooleanBuffer, bit_util};
use bytes::{BufMut, Bytes};
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use crate::columns::{ColumnBuilder, Contents};
use crate::deltas::{put_deltas, put_varint};
use crate::dictionary::{TextPage, hardly_repeat, intern};
use crate::schema::Type;

/// A column's pages, before compression.
pub struct Chunk {
    rows: usize,
    /// The number of entries, and the entries.
    dictionary: Option<(usize, Vec<u8>)>,
    /// Of the values, unless there is a dictionary.
    encoding: Encoding,
    data: Vec<u8>,
    statistics: Option<Statistics>,
}

/// A run of one byte-wide value, in Parquet's hybrid of run lengths and bit packing.
fn put_run(to: &mut Vec<u8>, count: usize, value: u8) {
    put_varint(to, (count as u64) << 1);
    to.push(value);
}

/// The start of `count` packed values, which have to be padded to a multiple of eight.
fn put_packed_header(to: &mut Vec<u8>, count: usize) {
    put_varint(to, (count.div_ceil(8) as u64) << 1 | 1);
}

/// The start of a data page: which rows have a value.
fn definition_levels(rows: usize, null_rows: &[usize]) -> Vec<u8> {
    let mut levels = Vec::new();
    if null_rows.is_empty() {
        put_run(&mut levels, rows, 1);
    } else {
        let mut present = vec![0xff; rows.div_ceil(8)];
        for &row in null_rows {
            bit_util::unset_bit(&mut present, row);
        }
        put_packed_header(&mut levels, rows);
        levels.extend(present);
    }
    with_length(&levels)
}

fn with_length(levels: &[u8]) -> Vec<u8> {
    [&(levels.len() as u32).to_le_bytes()[..], levels].concat()
}

fn put_keys(to: &mut Vec<u8>, keys: impl ExactSizeIterator<Item = u32>, entries: usize) {
    let width = (1..4).find(|width| entries <= 1 << (8 * width)).unwrap_or(4);
    to.push(8 * width as u8);
    put_packed_header(to, keys.len());
    let end = to.len() + keys.len().next_multiple_of(8) * width;
    match width {
        1 => to.extend(keys.map(|key| key as u8)),
        2 => to.extend(keys.flat_map(|key| (key as u16).to_le_bytes())),
        _ => keys.for_each(|key| to.put_uint_le(key.into(), width)),
    }
    to.resize(end, 0);
}

fn text_dictionary(texts: &TextPage) -> (usize, Vec<u8>) {
    (texts.len(), texts.bytes().into())
}

/// What the keys of a column's values stand for.
enum Meanings<'a> {
    /// 0 and 1.
    Booleans,
    Integers(Vec<i64>),
    Texts(&'a TextPage),
}

/// The keys of some of a column's values, and their meanings.
fn keys_of<'a>(type_: Type, column: &'a ColumnBuilder, values: &[i64]) -> (Vec<u32>, Meanings<'a>) {
    let as_keys = || values.iter().map(|&key| key as u32).collect();
    match type_ {
        Type::Bool => (as_keys(), Meanings::Booleans),
        Type::Category | Type::Text => (as_keys(), Meanings::Texts(column.texts())),
        _ => {
            let (distinct, keys) = intern(values);
            (keys, Meanings::Integers(distinct))
        }
    }
}

impl Chunk {
    /// It has no values yet.
    fn with_levels(rows: usize, levels: Vec<u8>) -> Self {
        Self { rows, dictionary: None, encoding: Encoding::PLAIN, data: levels, statistics: None }
    }

    fn of_same(type_: Type, column: &ColumnBuilder, value: Option<i64>, rows: usize) -> Self {
        let mut levels = Vec::new();
        put_run(&mut levels, rows, value.is_some().into());
        let mut chunk = Self::with_levels(rows, with_length(&levels));
        match (type_, value) {
            (_, None) => {}
            (Type::Float | Type::Blob, _) => chunk.data.extend_from_slice(column.plain()),
            (Type::Bool, Some(value)) => chunk.data.put_bytes(0xff * value as u8, rows.div_ceil(8)),
            (_, Some(value)) => {
                chunk.data.push(8);
                put_run(&mut chunk.data, rows, 0);
                match type_ {
                    Type::Int | Type::Delta => chunk.set_integers(&[value], 0),
                    _ => chunk.dictionary = Some(text_dictionary(column.texts())),
                }
            }
        }
        chunk
    }

    /// `keys` are those of the rows that are not null.
    fn of_keys(
        rows: usize,
        null_rows: &[usize],
        keys: impl ExactSizeIterator<Item = u32>,
        meanings: Meanings<'_>,
    ) -> Self {
        let mut chunk = Self::with_levels(rows, definition_levels(rows, null_rows));
        match meanings {
            Meanings::Booleans => {
                let bytes = keys.len().div_ceil(8);
                chunk.data.extend(&keys.map(|key| key != 0).collect::<BooleanBuffer>().values()[..bytes]);
            }
            Meanings::Integers(distinct) => {
                put_keys(&mut chunk.data, keys, distinct.len());
                chunk.set_integers(&distinct, null_rows.len());
            }
            Meanings::Texts(texts) => {
                put_keys(&mut chunk.data, keys, texts.len());
                chunk.dictionary = Some(text_dictionary(texts));
            }
        }
        chunk
    }

    /// `values` are those of the rows that are not null.
    fn of_deltas(rows: usize, null_rows: &[usize], values: &[i64]) -> Self {
        let mut chunk = Self::with_levels(rows, definition_levels(rows, null_rows));
        chunk.encoding = Encoding::DELTA_BINARY_PACKED;
        put_deltas(&mut chunk.data, values);
        chunk.set_statistics(values, null_rows.len());
        chunk
    }

    pub fn new(type_: Type, column: &ColumnBuilder, rows: usize) -> Self {
        let (values, null_rows) = match column.contents() {
            Contents::Same(value) => return Self::of_same(type_, column, value, rows),
            Contents::Various { values, null_rows } => (values, null_rows),
        };
        match type_ {
            Type::Float | Type::Blob => {
                let mut chunk = Self::with_levels(rows, definition_levels(rows, null_rows));
                chunk.data.extend_from_slice(column.plain());
                chunk
            }
            Type::Delta => Self::of_deltas(rows, null_rows, values),
            Type::Int if hardly_repeat(values) => Self::of_deltas(rows, null_rows, values),
            Type::Int | Type::Bool | Type::Category | Type::Text => {
                let (keys, meanings) = keys_of(type_, column, values);
                Self::of_keys(rows, null_rows, keys.into_iter(), meanings)
            }
        }
    }

    /// `column` has a value for each shape.
    pub fn of_shapes(type_: Type, column: &ColumnBuilder, shape_of_row: &[u32]) -> Self {
        const NULL: u32 = u32::MAX;
        let rows = shape_of_row.len();
        let (values, null_shapes) = match column.contents() {
            Contents::Same(value) => return Self::of_same(type_, column, value, rows),
            Contents::Various { values, null_rows } => (values, null_rows),
        };
        let most_shapes_are_new = values.len() > rows / 2;
        if type_ == Type::Int && most_shapes_are_new && null_shapes.is_empty() && hardly_repeat(values) {
            let of_rows: Vec<_> = shape_of_row.iter().map(|&shape| values[shape as usize]).collect();
            return Self::of_deltas(rows, &[], &of_rows);
        }
        let (keys, meanings) = keys_of(type_, column, values);
        let mut keys = keys.into_iter();
        let mut nulls = null_shapes.iter().peekable();
        let key_of_shape: Vec<_> = (0..values.len() + null_shapes.len())
            .map(|shape| if nulls.next_if_eq(&&shape).is_some() { NULL } else { keys.next().unwrap_or(NULL) })
            .collect();
        let keys = shape_of_row.iter().map(|&shape| key_of_shape[shape as usize]);
        if null_shapes.is_empty() {
            return Self::of_keys(rows, &[], keys, meanings);
        }
        let null_rows: Vec<_> =
            keys.clone().enumerate().filter(|(_, key)| *key == NULL).map(|(row, _)| row).collect();
        let keys: Vec<_> = keys.filter(|&key| key != NULL).collect();
        Self::of_keys(rows, &null_rows, keys.into_iter(), meanings)
    }

    fn set_integers(&mut self, distinct: &[i64], nulls: usize) {
        self.dictionary =
            Some((distinct.len(), distinct.iter().flat_map(|value| value.to_le_bytes()).collect()));
        self.set_statistics(distinct, nulls);
    }

    fn set_statistics(&mut self, values: &[i64], nulls: usize) {
        let (min, max) =
            values.iter().fold((i64::MAX, i64::MIN), |(min, max), &value| (min.min(value), max.max(value)));
        let [min, max] = [min, max].map(|bound| (!values.is_empty()).then_some(bound));
        self.statistics = Some(Statistics::int64(min, max, None, Some(nulls as u64), false));
    }

    /// The chunk's bytes, and its entry in a file's footer.
    pub fn compress(
        self,
        column: ColumnDescPtr,
        zstd: &mut Compressor<'_>,
    ) -> io::Result<(Bytes, ColumnChunkMetaData)> {
        let mut sink = TrackedWrite::new(Vec::new());
        let mut writer = SerializedPageWriter::new(&mut sink);
        let mut encodings = vec![Encoding::RLE, self.encoding];
        let mut uncompressed = 0;
        let mut encoding = self.encoding;
        if let Some((entries, bytes)) = &self.dictionary {
            let buf = zstd.compress(bytes)?.into();
            let num_values = *entries as u32;
            let page = Page::DictionaryPage { buf, num_values, encoding, is_sorted: false };
            uncompressed += writer.write_page(CompressedPage::new(page, bytes.len()))?.uncompressed_size;
            encoding = Encoding::RLE_DICTIONARY;
            encodings.push(encoding);
        }
        let page = Page::DataPage {
            buf: zstd.compress(&self.data)?.into(),
            num_values: self.rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let data = writer.write_page(CompressedPage::new(page, self.data.len()))?;
        let bytes = sink.into_inner()?;

        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size((uncompressed + data.uncompressed_size) as i64)
            .set_dictionary_page_offset(self.dictionary.map(|_| 0))
            .set_data_page_offset(data.offset as i64);
        if let Some(statistics) = self.statistics {
            metadata = metadata.set_statistics(statistics);
        }
        Ok((bytes.into(), metadata.build()?))
    }
}
