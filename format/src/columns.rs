//! A table's columns, while rows are being added.

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int32Type, Int64Type};

use crate::dictionary::{TextPage, Texts};

const KEPT_PLAIN_BYTES: usize = 4 << 20;

/// A column's type, and with it its encoding. Every integer has 64 bits, so no product overflows in SQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    /// An integer that takes few values: dictionary-encoded, but delta-encoded where they turn out to be many.
    Int,
    /// An integer that is close to the one before: delta-encoded.
    Delta,
    /// True or false.
    Bool,
    /// Text that repeats: an Arrow dictionary, and a category in pandas.
    Category,
    /// Text that does not.
    Text,
    /// A floating-point number of 64 bits.
    Float,
    /// Bytes.
    Blob,
}

/// A type that columns hold.
pub trait Cell<'a>: Sized {
    /// Adds a value to a column of this type, which has `row` rows so far.
    fn append(value: Option<Self>, column: &mut ColumnBuilder, row: usize);
    /// `None` if the array is of another type.
    fn get(array: &'a dyn Array, index: usize) -> Option<Self>;
}

impl Cell<'_> for i64 {
    #[inline(always)]
    fn append(value: Option<Self>, column: &mut ColumnBuilder, row: usize) {
        column.push(value, row);
    }

    fn get(array: &dyn Array, index: usize) -> Option<Self> {
        Some(array.as_primitive_opt::<Int64Type>()?.value(index))
    }
}

impl Cell<'_> for bool {
    #[inline(always)]
    fn append(value: Option<Self>, column: &mut ColumnBuilder, row: usize) {
        column.push(value.map(Into::into), row);
    }

    fn get(array: &dyn Array, index: usize) -> Option<Self> {
        Some(array.as_boolean_opt()?.value(index))
    }
}

impl<'a> Cell<'a> for &'a str {
    #[inline(always)]
    fn append(value: Option<Self>, column: &mut ColumnBuilder, row: usize) {
        let key = value.map(|text| column.texts.key(text).into());
        column.push(key, row);
    }

    fn get(array: &'a dyn Array, index: usize) -> Option<Self> {
        match array.as_dictionary_opt::<Int32Type>() {
            Some(dictionary) => Self::get(dictionary.values(), dictionary.key(index)?),
            None => Some(array.as_string_opt::<i32>()?.value(index)),
        }
    }
}

impl Cell<'_> for f64 {
    #[inline(always)]
    fn append(value: Option<Self>, column: &mut ColumnBuilder, row: usize) {
        column.push(value.map(|_| 0), row);
        if let Some(value) = value {
            column.plain.extend(value.to_le_bytes());
        }
    }

    fn get(array: &dyn Array, index: usize) -> Option<Self> {
        Some(array.as_primitive_opt::<Float64Type>()?.value(index))
    }
}

impl<'a> Cell<'a> for &'a [u8] {
    fn append(value: Option<Self>, column: &mut ColumnBuilder, row: usize) {
        column.push(value.map(|_| 0), row);
        if let Some(bytes) = value {
            column.plain.extend((bytes.len() as u32).to_le_bytes());
            column.plain.extend_from_slice(bytes);
        }
    }

    fn get(array: &'a dyn Array, index: usize) -> Option<Self> {
        Some(array.as_binary_opt::<i64>()?.value(index))
    }
}

/// One column. Text is held as keys into `texts`, and booleans as 0 and 1. Floats and bytes are in `plain`,
/// as Parquet has them, and their values here are 0.
///
/// Most columns have one value in all the rows of a commit. Until a second comes, nothing is stored.
#[derive(Default)]
#[repr(C, align(64))]
pub struct ColumnBuilder {
    // What each row touches shares a cache line.
    first: Option<i64>,
    varies: bool,
    values: Vec<i64>,
    null_rows: Vec<usize>,
    texts: Texts,
    plain: Vec<u8>,
}

/// What a column holds.
pub(crate) enum Contents<'a> {
    /// Every row has this value.
    Same(Option<i64>),
    Various {
        /// Those that are not null.
        values: &'a [i64],
        null_rows: &'a [usize],
    },
}

impl ColumnBuilder {
    #[inline(always)]
    fn push(&mut self, value: Option<i64>, row: usize) {
        if self.varies {
            self.push_varying(value);
        } else if value != self.first {
            self.push_different(value, row);
        }
    }

    #[inline(always)]
    fn push_varying(&mut self, value: Option<i64>) {
        match value {
            Some(value) => self.values.push(value),
            None => self.null_rows.push(self.values.len() + self.null_rows.len()),
        }
    }

    #[cold]
    fn push_different(&mut self, value: Option<i64>, row: usize) {
        if row == 0 {
            self.first = value;
            return;
        }
        self.varies = true;
        for _ in 0..row {
            self.push_varying(self.first);
        }
        self.push_varying(value);
    }

    /// Adds text that may not be UTF-8. It is checked only when it is new.
    #[inline(always)]
    pub(crate) fn push_text(&mut self, text: Option<&[u8]>, row: usize) {
        let key = text.map(|text| self.texts.key_of_bytes(text).into());
        self.push(key, row);
    }

    /// Adds these rows from an array, or nulls without one.
    pub(crate) fn extend(&mut self, type_: Type, array: Option<&dyn Array>, rows: std::ops::Range<usize>) {
        for (index, row) in rows.enumerate() {
            let array = array.filter(|array| array.is_valid(index));
            match type_ {
                Type::Int | Type::Delta => {
                    i64::append(array.and_then(|array| Cell::get(array, index)), self, row)
                }
                Type::Bool => bool::append(array.and_then(|array| Cell::get(array, index)), self, row),
                Type::Float => f64::append(array.and_then(|array| Cell::get(array, index)), self, row),
                Type::Blob => <&[u8]>::append(array.and_then(|array| Cell::get(array, index)), self, row),
                Type::Category | Type::Text => {
                    <&str>::append(array.and_then(|array| Cell::get(array, index)), self, row)
                }
            }
        }
    }

    pub(crate) fn contents(&self) -> Contents<'_> {
        if self.varies {
            Contents::Various { values: &self.values, null_rows: &self.null_rows }
        } else {
            Contents::Same(self.first)
        }
    }

    pub(crate) fn texts(&self) -> &TextPage {
        &self.texts.page
    }

    pub(crate) fn plain(&self) -> &[u8] {
        &self.plain
    }

    pub(crate) fn text_bytes(&self) -> usize {
        self.texts.page.bytes().len() + self.plain.len()
    }

    /// Keeps the memory of the values, which would otherwise be faulted in again for each commit.
    pub(crate) fn clear(&mut self) {
        self.varies = false;
        self.first = None;
        self.texts.clear();
        self.values.clear();
        self.null_rows.clear();
        self.plain.clear();
        self.plain.shrink_to(KEPT_PLAIN_BYTES);
    }
}
