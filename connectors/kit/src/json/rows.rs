//! Writes rows as JSON objects, and reads their values back.

use std::borrow::Cow;

use base64::engine::general_purpose::STANDARD;
use base64::{Engine, encoded_len};
use plimsoll_engine::source::{RawValue, RowWriter};
use plimsoll_engine::{Result, Row, Table, Value, ValueKind};
use serde::Deserialize;
use serde_json::value::RawValue as RawJson;

use super::{unwritable, write};

const BLOCK_BYTES: usize = 32;
/// Lines are handed on in pieces of about this size, which stay in the processor's cache. Base64 needs no padding after one.
#[doc(hidden)]
pub const PIECE_BYTES: usize = 450 << 10;

/// Writes one table's rows as JSON objects, as the changelog has them.
#[derive(Clone, Debug)]
pub struct RowFormat {
    leads: Vec<Lead>,
}

/// What goes before a value: `{"id":`, `,"name":`. It is kept in padded blocks, since those are copied with no call.
#[derive(Clone, Debug)]
struct Lead {
    blocks: Vec<[u8; BLOCK_BYTES]>,
    length: usize,
}

impl RowFormat {
    /// The format for rows of `table`.
    pub fn new(table: &Table) -> Self {
        let leads = table.columns.iter().enumerate().map(|(index, column)| {
            let mut lead = vec![if index == 0 { b'{' } else { b',' }];
            write(&column.name, &mut lead);
            lead.push(b':');
            let length = lead.len();
            lead.resize(length.next_multiple_of(BLOCK_BYTES), 0);
            Lead { blocks: lead.as_chunks().0.to_vec(), length }
        });
        Self { leads: leads.collect() }
    }

    /// Appends `row` as an object, with no line end.
    pub fn write(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        for (lead, value) in self.leads.iter().zip(row.raw_values()) {
            let end = out.len() + lead.length;
            lead.blocks.iter().for_each(|block| out.extend_from_slice(block));
            out.truncate(end);
            match value {
                RawValue::Text(text) if is_plain(text) => {
                    out.push(b'"');
                    out.extend_from_slice(text);
                    out.push(b'"');
                }
                RawValue::Text(text) => write(str::from_utf8(text).expect("a row's text is UTF-8"), out),
                RawValue::Other(value) => write_value(value, out)?,
            }
        }
        out.push(b'}');
        Ok(())
    }

    /// The same, but `out` is given to `take` after each piece of a long value, so that the whole is never held.
    pub(super) fn write_in_pieces(
        &self,
        row: Row<'_>,
        out: &mut Vec<u8>,
        take: &mut impl FnMut(Vec<u8>),
    ) -> Result<()> {
        for (lead, value) in self.leads.iter().zip(row.values()) {
            out.extend(&lead.blocks.as_flattened()[..lead.length]);
            let (mut rest, mut is_first) = (Some(value), true);
            while let Some(value) = rest {
                let (piece, start);
                ((piece, rest), start) = (split(value), out.len());
                write_value(piece, out)?;
                // The quotes between two pieces are left out.
                if !std::mem::take(&mut is_first) {
                    out.remove(start);
                }
                if rest.is_some() {
                    out.pop();
                    take(std::mem::take(out));
                }
            }
        }
        out.push(b'}');
        Ok(())
    }
}

/// A value's first piece, and any more of it.
fn split(value: Value<'_>) -> (Value<'_>, Option<Value<'_>>) {
    match value {
        Value::Bytes(bytes) if bytes.len() > PIECE_BYTES => {
            (Value::Bytes(&bytes[..PIECE_BYTES]), Some(Value::Bytes(&bytes[PIECE_BYTES..])))
        }
        Value::Text(text) if text.len() > PIECE_BYTES => {
            let end =
                (0..=PIECE_BYTES).rfind(|&end| text.is_char_boundary(end)).expect("a text begins with one");
            (Value::Text(&text[..end]), Some(Value::Text(&text[end..])))
        }
        whole => (whole, None),
    }
}

/// Whether JSON takes `text` with no escape. It looks at eight bytes at a time.
#[inline]
fn is_plain(text: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    // Some byte's top bit is set in this if, and only if, some byte of `word` is below `limit`.
    let below = |word: u64, limit: u64| word.wrapping_sub(ONES * limit) & !word;
    let escapes = |bytes: &[u8; 8]| {
        let word = u64::from_ne_bytes(*bytes);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        below(word, 0x20) | equal(b'"') | equal(b'\\')
    };
    match text.last_chunk() {
        Some(last) => {
            text.as_chunks().0.iter().fold(escapes(last), |all, word| all | escapes(word)) & ONES << 7 == 0
        }
        None => text.iter().all(|&byte| byte >= 0x20 && byte != b'"' && byte != b'\\'),
    }
}

/// Appends one value, as the changelog writes it.
#[inline(always)]
pub fn write_value(value: Value<'_>, out: &mut Vec<u8>) -> Result<()> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Int(number) => write(&number, out),
        Value::UInt(number) => write(&number, out),
        Value::Float(number) if number.is_finite() => write(&number, out),
        Value::Double(number) if number.is_finite() => write(&number, out),
        Value::Text(text) => write(text, out),
        Value::Bytes(bytes) => {
            let start = out.len() + 1;
            out.resize(start + encoded_len(bytes.len(), true).expect("a value fits in memory") + 1, b'"');
            STANDARD.encode_slice(bytes, &mut out[start..]).expect("there is room");
        }
        other => return Err(unwritable(&other)),
    }
    Ok(())
}

/// Appends to a row the value of this kind that [`write_value`] writes as `cell`. `None` if there is no such value.
pub fn read_value(kind: ValueKind, cell: &RawJson, row: &mut Vec<u8>) -> Option<()> {
    #[derive(Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
    let cell = cell.get();
    let text = || serde_json::from_str(cell).ok().map(|Text(text)| text);
    let mut row = RowWriter::new(row);
    match kind {
        _ if cell == "null" => row.push(Value::Null),
        ValueKind::Text => row.push(Value::Text(&text()?)),
        ValueKind::Bytes => row.bytes_with(|out| STANDARD.decode_vec(text()?.as_bytes(), out).ok())?,
        number => row.push(number.parse(cell.as_bytes())?),
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::{Column, TableName, UniqueIndex};

    use super::*;

    #[test]
    fn a_row_in_pieces_is_the_same_text() {
        let columns = ["a", "b", "c", "d"].map(|name| Column::new(name, "text", true)).into();
        let format = RowFormat::new(&Table::new(
            TableName::new("d", "t"),
            columns,
            UniqueIndex::new("PRIMARY", vec![0]),
        ));
        let (text, bytes, mut row) =
            ("é\"表\n".repeat(PIECE_BYTES / 3), vec![7; 2 * PIECE_BYTES + 1], Vec::new());
        for value in [Value::Int(1), Value::Text(&text), Value::Bytes(&bytes), Value::Null] {
            RowWriter::new(&mut row).push(value);
        }
        let (row, mut whole, mut pieces, mut last) =
            (Row::from_bytes(&row).unwrap(), Vec::new(), Vec::new(), Vec::new());
        format.write(row, &mut whole).unwrap();
        format.write_in_pieces(row, &mut last, &mut |piece| pieces.push(piece)).unwrap();
        assert!(pieces.len() == 4 && [pieces.concat(), last].concat() == whole);
    }

    #[test]
    fn any_character_at_any_place_is_written_as_serde_writes_it() {
        for (length, name) in (0..20).map(|length| (length, "n\"".repeat(length * 2))) {
            let columns = vec![Column::new(&name, "text", true)];
            let table = Table::new(TableName::new("d", "t"), columns, UniqueIndex::new("PRIMARY", vec![0]));
            for (index, char) in
                (0..=length).flat_map(|index| ('\0'..'\u{150}').map(move |char| (index, char)))
            {
                let (mut text, mut row, mut out) = ("!".repeat(length), Vec::new(), Vec::new());
                text.insert(index, char);
                RowWriter::new(&mut row).push(Value::Text(&text));
                RowFormat::new(&table).write(Row::from_bytes(&row).unwrap(), &mut out).unwrap();
                assert_eq!(String::from_utf8(out).unwrap(), serde_json::json!({ &name: text }).to_string());
            }
        }
    }
}
