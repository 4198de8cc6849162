//! Writes a row, or its key, as a JSON object.

use plimsoll_engine::source::RawValue;
use plimsoll_engine::{Row, Table};

use super::{Encoding, Extra, Reason, origin_field, quoted};
use crate::Format;
use crate::state::Target;

#[derive(PartialEq)]
struct Field {
    /// `,"name":`
    lead: Vec<u8>,
    encoding: Encoding,
}

impl Field {
    fn new(name: &str, encoding: Encoding) -> Self {
        Self { lead: format!(",{}:", quoted(name)).into_bytes(), encoding }
    }
}

/// The fields that follow the columns, and the end of the object.
fn tail(extras: &[Extra]) -> Vec<u8> {
    let fields = extras.iter().map(|(name, text)| format!(",{}:{}", quoted(name), quoted(text)));
    (fields.collect::<String>() + "}").into_bytes()
}

#[inline]
fn write_object<'a>(
    cells: impl Iterator<Item = (&'a Field, RawValue<'a>)>,
    tail: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), Reason> {
    let start = out.len();
    for (Field { lead, encoding }, value) in cells {
        out.extend_from_slice(lead);
        let name = || String::from_utf8_lossy(&lead[1..lead.len() - 1]);
        encoding.write(value, out).map_err(|why| format!("its column {} {why}", name()))?;
    }
    out.extend_from_slice(tail);
    // The comma before the first field becomes the start of the object.
    match out[start] {
        b',' => out[start] = b'{',
        _ => out.insert(start, b'{'),
    }
    Ok(())
}

pub(super) struct Fields {
    fields: Vec<Field>,
    tail: Vec<u8>,
}

impl Fields {
    pub(super) fn new(target: &Target, table: &Table) -> Self {
        let fields =
            table.columns.iter().map(|column| Field::new(&column.name, Encoding::of(target.layout, column)));
        Self { fields: fields.collect(), tail: tail(origin_field(target).as_slice()) }
    }

    pub(super) fn write(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), Reason> {
        write_object(self.fields.iter().zip(row.raw_values()), &self.tail, out)
    }

    pub(super) fn write_or_null(&self, row: Option<Row<'_>>, out: &mut Vec<u8>) -> Result<(), Reason> {
        match row {
            Some(row) => return self.write(row, out),
            None => out.extend_from_slice(b"null"),
        }
        Ok(())
    }

    /// Writes the columns of `row` in which it differs from `other`.
    pub(super) fn write_changed(
        &self,
        row: Row<'_>,
        other: Row<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Reason> {
        let differs = row.cells().zip(other.cells()).map(|(own, other)| own != other);
        let cells = self.fields.iter().zip(row.raw_values()).zip(differs);
        write_object(cells.filter_map(|(cell, differs)| differs.then_some(cell)), b"}", out)
    }
}

pub(super) struct Key {
    fields: Vec<Field>,
    /// The index of each in the row.
    columns: Vec<usize>,
    tail: Vec<u8>,
    /// `{"schema":...,"payload":`, or nothing.
    wrapper: Vec<u8>,
}

impl Key {
    pub(super) fn new(target: &Target, table: &Table, extras: &[Extra], schema: Option<String>) -> Self {
        let fields = table.key_columns().map(|column| match target.layout.format {
            Format::Debezium => Field::new(&column.name, Encoding::of(target.layout, column).for_key()),
            _ => Field::new(&column.name, Encoding::Changelog),
        });
        let wrapper = schema.map(|schema| format!(r#"{{"schema":{schema},"payload":"#)).unwrap_or_default();
        Self {
            fields: fields.collect(),
            columns: table.key.columns.clone(),
            tail: tail(extras),
            wrapper: wrapper.into_bytes(),
        }
    }

    pub(super) fn looks_like(&self, other: &Self) -> bool {
        self.fields == other.fields && (self.fields.is_empty() || self.wrapper == other.wrapper)
    }

    /// Writes nothing if the table has no key.
    pub(super) fn write(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), Reason> {
        if !self.fields.is_empty() {
            out.extend_from_slice(&self.wrapper);
            self.write_payload(row, out)?;
            out.extend(self.wrapper.first().map(|_| b'}'));
        }
        Ok(())
    }

    pub(super) fn write_payload(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), Reason> {
        let value = |&column: &usize| row.raw_values().nth(column).expect("a row has its key's columns");
        write_object(self.fields.iter().zip(self.columns.iter().map(value)), &self.tail, out)
    }

    pub(super) fn for_mark(&self, id: &str) -> String {
        match self.wrapper.is_empty() {
            true => format!(r#"{{"_mark":"{id}"}}"#),
            false => format!(r#"{{"schema":null,"payload":{{"_mark":"{id}"}}}}"#),
        }
    }
}
