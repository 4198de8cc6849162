//! The layout of the database: one column family, so that it is flushed and recovered as a whole.
//!
//! | Key | Value |
//! |---|---|
//! | `format` | The version of this layout, in decimal. |
//! | `epoch` | The newest epoch, in decimal. |
//! | `s/KEY` | What the engine stores under KEY. |
//! | `h/NUMBER` | The name of the batch that the mirror holds. Each commit removes the last one's key. |
//! | `t/ID` | A mirrored table's schema, as JSON. |
//! | `r/ID KEY` | One of its rows. |

use plimsoll_engine::{Row, Table, Value};

pub(crate) const FORMAT_VERSION: u64 = 1;

pub(crate) const FORMAT: &[u8] = b"format";
pub(crate) const EPOCH: &[u8] = b"epoch";
pub(crate) const HELD: &[u8] = b"h/";
pub(crate) const TABLES: &[u8] = b"t/";
pub(crate) const STORED: &[u8] = b"s/";

pub(crate) fn stored(key: &str) -> Vec<u8> {
    [STORED, key.as_bytes()].concat()
}

pub(crate) fn held(number: u64) -> Vec<u8> {
    [HELD, &number.to_be_bytes()].concat()
}

pub(crate) fn copied(id: u32) -> Vec<u8> {
    [&b"c/"[..], &id.to_be_bytes()].concat()
}

pub(crate) fn table(id: u32) -> Vec<u8> {
    [TABLES, &id.to_be_bytes()].concat()
}

pub(crate) fn rows(id: u32) -> [u8; 6] {
    let [a, b, c, d] = id.to_be_bytes();
    [b'r', b'/', a, b, c, d]
}

/// Writes a row's key into `out`. Integers keep their order, so a copy arrives sorted. A string's length follows
/// it, which keeps distinct keys distinct and strings roughly in order.
pub(crate) fn row(id: u32, table: &Table, row: Row<'_>, out: &mut Vec<u8>) {
    out.clear();
    out.extend(rows(id));
    for &column in &table.key.columns {
        let mut string =
            |bytes: &[u8]| out.extend(bytes.iter().copied().chain((bytes.len() as u32).to_be_bytes()));
        match row.get(column) {
            Some(Value::Text(text)) => string(text.as_bytes()),
            Some(Value::Bytes(bytes)) => string(bytes),
            Some(Value::Int(number)) => out.extend((number as u64 ^ 1 << 63).to_be_bytes()),
            Some(Value::UInt(number)) => out.extend(number.to_be_bytes()),
            _ => row.project(&[column], out),
        }
    }
}
