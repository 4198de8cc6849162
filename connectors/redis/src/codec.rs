//! Turns one table's rows into keys and values, and back.

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::source::{Packed, RowWriter};
use plimsoll_engine::{Error, Result, Row, Table, Value, ValueKind};
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_kit::json::{RowFormat, read_value, write_value};
use plimsoll_kit::sink::refusal;
use serde_json::value::RawValue;

use crate::Format;
use crate::layout::{Layout, escape};
use crate::registry::Record;

/// No escaped value begins like this. Any number of rows may have NULL in a unique index, so the row's key follows.
const NULL_MARK: &[u8] = b"%null";

/// What a key holds.
#[derive(Debug)]
pub(crate) enum Stored {
    Hash(HashMap<Vec<u8>, Vec<u8>>),
    Text(Vec<u8>),
    Other,
}

impl Stored {
    pub(crate) fn origin(&self) -> Option<String> {
        match self {
            Self::Hash(fields) => String::from_utf8(fields.get(ORIGIN_COLUMN.as_bytes())?.clone()).ok(),
            Self::Text(text) => serde_json::from_str(members(text)?.get(ORIGIN_COLUMN)?.get()).ok(),
            Self::Other => None,
        }
    }
}

fn members(text: &[u8]) -> Option<HashMap<String, &RawValue>> {
    serde_json::from_slice(text).ok()
}

pub(crate) struct Codec {
    pub(crate) table: Arc<Table>,
    pub(crate) layout: Layout,
    /// See [`Record::header`] and [`Record::sets`].
    pub(crate) header: Vec<u8>,
    pub(crate) live_set: String,
    pub(crate) stale_set: String,
    kinds: Vec<ValueKind>,
    json: RowFormat,
}

impl Codec {
    pub(crate) fn new(table: &Arc<Table>, record: &Record, replaces: bool) -> Arc<Self> {
        let [live_set, stale_set] = record.sets();
        let kinds = table.columns.iter().map(|column| column.data_type().value_kind()).collect();
        Arc::new(Self {
            table: Arc::clone(table),
            layout: record.layout.clone(),
            header: record.header(replaces),
            live_set,
            stale_set,
            kinds,
            json: RowFormat::new(table),
        })
    }

    pub(crate) fn origin(&self) -> Option<&str> {
        self.layout.place.merge.map(|_| &*self.layout.place.origin)
    }

    /// Whether the key has all of the table's own, so that it can hold no other row.
    pub(crate) fn is_keyed_by_row(&self) -> bool {
        let has = |column: &usize| self.layout.segments.iter().any(|segment| segment.column == Some(*column));
        self.table.key.columns.iter().all(has)
    }

    pub(crate) fn key(&self, row: Row<'_>) -> Result<Vec<u8>> {
        let mut key = Vec::with_capacity(64);
        let mut buffer = Vec::new();
        let value = |column| row.get(column).unwrap_or(Value::Null);
        for (index, segment) in self.layout.segments.iter().enumerate() {
            key.extend((index > 0).then_some(b':'));
            key.extend_from_slice(segment.before.as_bytes());
            match segment.column.map(value) {
                None => {}
                Some(Value::Null) => {
                    key.extend_from_slice(NULL_MARK);
                    for &column in &self.table.key.columns {
                        key.push(b',');
                        escape(plain(value(column), &mut buffer)?, b"%:,", &mut key);
                    }
                }
                Some(value) => escape(plain(value, &mut buffer)?, b"%:", &mut key),
            }
            key.extend_from_slice(segment.after.as_bytes());
        }
        Ok(key)
    }

    /// Whether some row could have this key. With an integer column, `user:count` is none of `user:{id}`.
    pub(crate) fn matches(&self, key: &[u8]) -> bool {
        let segments = &self.layout.segments;
        let texts = Vec::from_iter(key.split(|byte| *byte == b':'));
        let fits = |value: &[u8], column: usize| {
            let digits = value.strip_prefix(b"-").unwrap_or(value);
            !matches!(self.kinds[column], ValueKind::Int | ValueKind::UInt)
                || value.starts_with(NULL_MARK)
                || !digits.is_empty() && digits.iter().all(u8::is_ascii_digit)
        };
        texts.len() == segments.len()
            && segments.iter().zip(texts).all(|(segment, text)| {
                segment
                    .value(text)
                    .is_some_and(|value| segment.column.is_none_or(|column| fits(value, column)))
            })
    }

    /// Gives `emit` each field and its value, or the one string.
    pub(crate) fn encode(
        &self,
        row: Row<'_>,
        buffer: &mut Vec<u8>,
        mut emit: impl FnMut(&[u8]),
    ) -> Result<()> {
        match self.layout.format {
            Format::Hash => {
                let origin = self.origin().map(|origin| (ORIGIN_COLUMN, Value::Text(origin)));
                let columns = self.table.columns.iter().map(|column| &*column.name).zip(row.values());
                for (name, value) in columns.filter(|(_, value)| *value != Value::Null).chain(origin) {
                    emit(name.as_bytes());
                    emit(plain(value, buffer)?);
                }
            }
            Format::Json => {
                buffer.clear();
                self.json.write(row, buffer).map_err(|_| not_finite())?;
                if let Some(origin) = self.origin() {
                    buffer.pop();
                    buffer.extend_from_slice(format!(",\"{ORIGIN_COLUMN}\":").as_bytes());
                    write_value(Value::Text(origin), buffer)?;
                    buffer.push(b'}');
                }
                emit(buffer);
            }
        }
        Ok(())
    }

    /// The row that would be written exactly like this, under this key, if there is one.
    pub(crate) fn decode<'a>(&self, key: &[u8], stored: &Stored, out: &'a mut Vec<u8>) -> Option<Row<'a>> {
        out.clear();
        let columns = self.table.columns.iter().zip(&self.kinds);
        match (self.layout.format, stored) {
            (Format::Hash, Stored::Hash(fields)) => {
                for (column, kind) in columns {
                    let field = fields.get(column.name.as_bytes());
                    RowWriter::new(out).push(field.map_or(Some(Value::Null), |field| kind.parse(field))?);
                }
            }
            (Format::Json, Stored::Text(text)) => {
                let members = members(text)?;
                for (column, kind) in columns {
                    read_value(*kind, members.get(&column.name)?, out)?;
                }
            }
            _ => return None,
        }
        let row = Row::from_bytes(out)?;
        let mut again = Packed::default();
        self.encode(row, &mut Vec::new(), |item| again.push_with(|out| out.extend_from_slice(item))).ok()?;
        let again = Vec::from_iter(again.iter());
        let is_same = match stored {
            Stored::Hash(fields) => {
                again.len() == 2 * fields.len()
                    && again.chunks(2).all(|pair| fields.get(pair[0]).is_some_and(|value| value == pair[1]))
            }
            Stored::Text(text) => again == [text],
            Stored::Other => false,
        };
        let has_key = self.table.key.columns.iter().all(|&column| row.get(column) != Some(Value::Null));
        (is_same && has_key && self.key(row).ok()? == key).then_some(row)
    }
}

/// A value that is not NULL, as a field or a key has it.
fn plain<'a>(value: Value<'a>, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
    Ok(match value {
        Value::Text(text) => text.as_bytes(),
        Value::Bytes(bytes) => bytes,
        number => {
            buffer.clear();
            write_value(number, buffer).map_err(|_| not_finite())?;
            buffer
        }
    })
}

fn not_finite() -> Error {
    refusal("it has a number that is not finite")
}
