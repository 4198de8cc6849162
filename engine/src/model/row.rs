//! Rows as packed bytes, so that a batch needs one buffer and a cell needs none.
//!
//! A cell is a tag and its payload. Numbers are little-endian; text and bytes follow a four-byte length. Stores
//! keep rows in this form, so it is part of the state format.

use std::fmt;

use super::decimal::Decimal;
use super::temporal::{Date, DateTime, Time};

const NULL: u8 = 0;
const INT: u8 = 1;
const UINT: u8 = 2;
const FLOAT: u8 = 3;
const DOUBLE: u8 = 4;
const TEXT: u8 = 5;
const BYTES: u8 = 6;

pub(crate) const LENGTH_BYTES: usize = 4;

/// One cell. It is the same whether the row was copied or streamed.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value<'a> {
    /// SQL NULL.
    Null,
    /// A signed integer column.
    Int(i64),
    /// An unsigned integer, YEAR or BIT column.
    UInt(u64),
    /// A FLOAT column.
    Float(f32),
    /// A DOUBLE column.
    Double(f64),
    /// Text, ENUM, SET, JSON, DECIMAL, UUID, INET, and dates and times, as the server prints them. TIMESTAMP is
    /// in UTC.
    Text(&'a str),
    /// A binary string, geometry or VECTOR, as a SELECT returns it.
    Bytes(&'a [u8]),
}

impl<'a> Value<'a> {
    /// The integer, if this is one and it fits.
    pub fn as_i64(self) -> Option<i64> {
        match self {
            Self::Int(n) => Some(n),
            Self::UInt(n) => n.try_into().ok(),
            _ => None,
        }
    }

    /// The integer, if this is one and it is not negative.
    pub fn as_u64(self) -> Option<u64> {
        match self {
            Self::Int(n) => n.try_into().ok(),
            Self::UInt(n) => Some(n),
            _ => None,
        }
    }

    /// The text, if this is text.
    pub fn as_str(self) -> Option<&'a str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The bytes, if this is a binary value.
    pub fn as_bytes(self) -> Option<&'a [u8]> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// The number, if this is a DECIMAL.
    pub fn as_decimal(self) -> Option<Decimal> {
        Decimal::parse(self.as_str()?.as_bytes())
    }

    /// The date, if this is a DATE.
    pub fn as_date(self) -> Option<Date> {
        Date::parse(self.as_str()?.as_bytes())
    }

    /// The time, if this is a TIME.
    pub fn as_time(self) -> Option<Time> {
        Time::parse(self.as_str()?.as_bytes())
    }

    /// The date and time, if this is a DATETIME or a TIMESTAMP.
    pub fn as_datetime(self) -> Option<DateTime> {
        DateTime::parse(self.as_str()?.as_bytes())
    }
}

/// A value whose text is left as bytes, for an encoder that would only copy them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RawValue<'a> {
    /// UTF-8, which was checked when the row was made.
    Text(&'a [u8]),
    /// Anything but text.
    Other(Value<'a>),
}

/// One image of a row, with a value for each of its table's columns. Rows are equal if their bytes are.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Row<'a>(pub(crate) &'a [u8]);

impl<'a> Row<'a> {
    /// Reads back what [`Row::as_bytes`] gave. `None` if these bytes are not a row.
    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        let mut rest = bytes;
        while !rest.is_empty() {
            value(take_cell(&mut rest)?)?;
        }
        Some(Self(bytes))
    }

    /// The row in a form that can be stored. Later releases read these bytes, and give the same for the same values.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// The values, in column order.
    pub fn values(self) -> impl Iterator<Item = Value<'a>> {
        self.cells().map(|cell| value(cell).expect("a row holds well-formed cells"))
    }

    /// The same, without checking each text again.
    #[doc(hidden)]
    #[inline]
    pub fn raw_values(self) -> impl Iterator<Item = RawValue<'a>> {
        self.cells().map(
            #[inline(always)]
            |cell| match cell {
                [TEXT, _, _, _, _, text @ ..] => RawValue::Text(text),
                _ => RawValue::Other(value(cell).expect("a row holds well-formed cells")),
            },
        )
    }

    /// The value in this column, or `None` past the last one.
    pub fn get(self, column: usize) -> Option<Value<'a>> {
        self.cells().nth(column).and_then(value)
    }

    /// Each cell's bytes, which are equal exactly when the values are identical.
    #[doc(hidden)]
    #[inline]
    pub fn cells(self) -> impl Iterator<Item = &'a [u8]> {
        let mut rest = self.0;
        std::iter::from_fn(move || take_cell(&mut rest))
    }

    /// Appends the row made of these columns alone. For a key's columns, that is the row's identity. It can be
    /// stored, as [`as_bytes`](Self::as_bytes) can.
    pub fn project(self, columns: &[usize], out: &mut Vec<u8>) {
        for &column in columns {
            out.extend_from_slice(self.cells().nth(column).expect("an index names its table's columns"));
        }
    }
}

/// A [`Row`] that owns its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct OwnedRow(pub(crate) Vec<u8>);

impl OwnedRow {
    /// The row.
    pub fn as_row(&self) -> Row<'_> {
        Row(&self.0)
    }
}

impl From<Row<'_>> for OwnedRow {
    fn from(row: Row<'_>) -> Self {
        Self(row.0.to_vec())
    }
}

impl<'a> FromIterator<Value<'a>> for OwnedRow {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut bytes = Vec::new();
        values.into_iter().for_each(|value| RowWriter::new(&mut bytes).push(value));
        Self(bytes)
    }
}

impl fmt::Debug for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A recording's stand-in for a row ends in bytes that are no cells.
        f.debug_list().entries(self.cells().map_while(value)).finish()
    }
}

#[inline]
fn take_cell<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (&tag, payload) = rest.split_first()?;
    let payload_bytes = match tag {
        NULL => 0,
        FLOAT => 4,
        INT | UINT | DOUBLE => 8,
        _ => LENGTH_BYTES + u32::from_le_bytes(*payload.first_chunk()?) as usize,
    };
    rest.split_off(..1 + payload_bytes)
}

#[inline(always)]
fn value(cell: &[u8]) -> Option<Value<'_>> {
    let (&tag, payload) = cell.split_first()?;
    Some(match tag {
        NULL => Value::Null,
        INT => Value::Int(i64::from_le_bytes(*payload.first_chunk()?)),
        UINT => Value::UInt(u64::from_le_bytes(*payload.first_chunk()?)),
        FLOAT => Value::Float(f32::from_le_bytes(*payload.first_chunk()?)),
        DOUBLE => Value::Double(f64::from_le_bytes(*payload.first_chunk()?)),
        TEXT => Value::Text(str::from_utf8(&payload[LENGTH_BYTES..]).ok()?),
        BYTES => Value::Bytes(&payload[LENGTH_BYTES..]),
        _ => return None,
    })
}

/// Appends cells to a buffer.
#[derive(Debug)]
pub struct RowWriter<'a>(&'a mut Vec<u8>);

impl<'a> RowWriter<'a> {
    /// Writes at the end of `buffer`.
    #[inline]
    pub fn new(buffer: &'a mut Vec<u8>) -> Self {
        Self(buffer)
    }

    /// Appends one value.
    #[inline(always)]
    pub fn push(&mut self, value: Value<'_>) {
        match value {
            Value::Null => self.0.push(NULL),
            Value::Int(n) => self.word(INT, n.to_le_bytes()),
            Value::UInt(n) => self.word(UINT, n.to_le_bytes()),
            Value::Float(n) => self.head(FLOAT, n.to_le_bytes()),
            Value::Double(n) => self.word(DOUBLE, n.to_le_bytes()),
            Value::Text(text) => self.string(TEXT, text.as_bytes()),
            Value::Bytes(bytes) => self.string(BYTES, bytes),
        }
    }

    /// Appends the text that `write` appends, which must be UTF-8.
    #[inline]
    pub fn text_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.0.push(TEXT);
        with_length(self.0, write)
    }

    /// Appends the binary string that `write` appends.
    #[inline]
    pub fn bytes_with<T>(&mut self, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        self.0.push(BYTES);
        with_length(self.0, write)
    }

    #[inline]
    fn word(&mut self, tag: u8, [a, b, c, d, e, f, g, h]: [u8; 8]) {
        self.0.extend_from_slice(&[tag, a, b, c, d, e, f, g, h]);
    }

    #[inline]
    fn head(&mut self, tag: u8, [a, b, c, d]: [u8; 4]) {
        self.0.extend_from_slice(&[tag, a, b, c, d]);
    }

    #[inline]
    fn string(&mut self, tag: u8, bytes: &[u8]) {
        self.head(tag, length(bytes.len()));
        self.0.extend_from_slice(bytes);
    }
}

/// Puts the length of what `write` appends in front of it.
#[inline]
pub(crate) fn with_length<T>(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    out.extend_from_slice(&[0; LENGTH_BYTES]);
    let start = out.len();
    let result = write(out);
    let length = length(out.len() - start);
    out[start - LENGTH_BYTES..start].copy_from_slice(&length);
    result
}

#[inline]
fn length(size_bytes: usize) -> [u8; LENGTH_BYTES] {
    u32::try_from(size_bytes).expect("a server sends no row of 4 GiB").to_le_bytes()
}

/// Takes what [`with_length`] wrote.
#[inline]
pub(crate) fn take_with_length<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u32::from_le_bytes(*rest.split_off(..LENGTH_BYTES)?.first_chunk()?);
    rest.split_off(..length as usize)
}
