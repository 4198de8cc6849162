//! How one table's rows become documents, and the way back.

use std::sync::Arc;

use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Filling, OwnedRow, Reshape, Result, Row, Table, TableName, Value, ValueKind};
use plimsoll_kit::json::{RowFormat, read_value, write_value};
use plimsoll_kit::sink::refusal;
use plimsoll_kit::{Merge, ORIGIN_COLUMN, Place};
use serde_json::json;
use serde_json::value::RawValue;

use crate::client::SYSTEM;
use crate::id;
use crate::names::{self, MARK_FIELD};
use crate::scan::{Hit, Source};

pub(crate) struct Codec {
    pub(crate) table: Arc<Table>,
    pub(crate) place: Place,
    pub(crate) fields: Vec<String>,
    kinds: Vec<ValueKind>,
    format: RowFormat,
    /// The fields that follow the columns, and the closing brace.
    tail: String,
}

impl Codec {
    /// Its documents bear `mark`.
    pub(crate) fn new(table: &Arc<Table>, place: &Place, mark: &str) -> Result<Self> {
        if table.is_keyless() {
            let cause =
                format!("{SYSTEM} cannot hold {}: it has no key to make a document's id from", table.name);
            return Err(refusal(cause).with_parking_of(&table.name, "give it a primary key"));
        }
        Ok(Self::with_fields(table, names::fields(table)?, place, mark))
    }

    pub(crate) fn without_columns(name: &TableName, place: &Place) -> Self {
        Self::with_fields(&Arc::new(Table::without_columns(name.clone())), Vec::new(), place, "")
    }

    fn with_fields(table: &Arc<Table>, fields: Vec<String>, place: &Place, mark: &str) -> Self {
        let mut renamed = Table::clone(table);
        renamed.columns.iter_mut().zip(&fields).for_each(|(column, field)| column.name.clone_from(field));
        let origin = place.merge.map(|_| format!(",\"{ORIGIN_COLUMN}\":{}", json!(place.origin)));
        Self {
            table: Arc::clone(table),
            fields,
            kinds: table.columns.iter().map(|column| column.data_type().value_kind()).collect(),
            format: RowFormat::new(&renamed),
            place: place.clone(),
            tail: format!("{},\"{MARK_FIELD}\":\"{mark}\"}}", origin.unwrap_or_default()),
        }
    }

    /// About what a document takes beside its values.
    pub(crate) fn overhead_bytes(&self) -> usize {
        self.tail.len() + self.fields.iter().map(|field| field.len() + 4).sum::<usize>()
    }

    /// The origin, if ids begin with it.
    fn key_origin(&self) -> Option<&str> {
        (self.place.merge == Some(Merge::Key)).then_some(&self.place.origin)
    }

    pub(crate) fn id(&self, row: Row<'_>) -> Result<String> {
        let key = self.table.key.columns.iter().map(|&column| row.get(column).unwrap_or(Value::Null));
        id::join(&Vec::from_iter(self.key_origin().map(Value::Text).into_iter().chain(key)))
    }

    pub(crate) fn write(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<()> {
        self.format.write(row, out)?;
        out.pop();
        out.extend_from_slice(self.tail.as_bytes());
        Ok(())
    }

    /// A document of the `old` shape in this one. Fields that are no columns stay.
    pub(crate) fn reshaped(&self, old: &Self, reshape: &Reshape, hit: &Hit) -> Result<Vec<u8>> {
        let source = &hit.source().ok_or_else(|| {
            let name = &self.table.name;
            let cause = format!("the document {:?} of {name} cannot be read, to change its shape", hit.id);
            refusal(cause).with_new_copy_of(name, "to replace it,")
        })?;
        let mut out = Vec::new();
        let begin_field = |field: &String, out: &mut Vec<u8>| {
            out.push(if out.is_empty() { b'{' } else { b',' });
            out.extend_from_slice(format!("{}:", json!(field)).as_bytes());
        };
        // A bulk request has a document on each line, and one that a person wrote may have several lines.
        let copy =
            |cell: &RawValue, out: &mut Vec<u8>| out.extend(cell.get().bytes().filter(|byte| *byte != b'\n'));
        let converted = reshape.is_provisional().then(|| reshape.applied(old.cells(source).as_row()));
        let mut converted = converted.iter().flat_map(|row| row.as_row().values());
        for (field, filling) in self.fields.iter().zip(reshape.columns()) {
            begin_field(field, &mut out);
            let converted = converted.next();
            match filling {
                Filling::Was(was) => copy(source.get(&old.fields[was]).unwrap_or(&RawValue::NULL), &mut out),
                Filling::Fill(value) => write_value(converted.unwrap_or(value), &mut out)?,
                other => return Err(refusal(format!("the sink does not know {other:?}"))),
            }
        }
        let is_known = |field: &String| {
            [MARK_FIELD, ORIGIN_COLUMN].contains(&&**field)
                || old.fields.contains(field)
                || self.fields.contains(field)
        };
        for (field, cell) in source.iter().filter(|(field, _)| !is_known(field)) {
            begin_field(field, &mut out);
            copy(cell, &mut out);
        }
        out.extend_from_slice(self.tail.as_bytes());
        Ok(out)
    }

    /// The row that a document stands for, unless no row has its id. It equals no row of the source's if a field is not
    /// as this sink writes it. A missing field is NULL, as it is to a search.
    pub(crate) fn read(&self, id: &str, source: &Source<'_>) -> Option<OwnedRow> {
        let row = self.cells(source);
        if self.is_key_of(id, &row) {
            return Some(row);
        }
        // A correction finds the document by the key in its id. The value at the end makes sure that there is one.
        let kinds = self.table.key.columns.iter().map(|&column| self.kinds[column]);
        let key =
            id::split(id, &Vec::from_iter(self.key_origin().iter().map(|_| ValueKind::Text).chain(kinds)))?;
        let mut values = Vec::from_iter(row.as_row().values());
        let key_values = Row::from_bytes(&key)?.values().skip(self.key_origin().iter().len());
        self.table.key.columns.iter().zip(key_values).for_each(|(&column, value)| values[column] = value);
        let keyed = values.into_iter().chain([Value::Null]).collect();
        self.is_key_of(id, &keyed).then_some(keyed)
    }

    /// Whether the document has no routing, and the id that its own key fields give.
    pub(crate) fn is_found_by_key(&self, hit: &Hit) -> bool {
        hit.routing.is_none() && self.is_key_of(&hit.id, &self.cells(&hit.source().unwrap_or_default()))
    }

    fn cells(&self, source: &Source<'_>) -> OwnedRow {
        let mut row = Vec::new();
        for (field, kind) in self.fields.iter().zip(&self.kinds) {
            read_cell(*kind, source.get(field).unwrap_or(&RawValue::NULL), &mut row);
        }
        Row::from_bytes(&row).expect("cells make a row").into()
    }

    fn is_key_of(&self, id: &str, row: &OwnedRow) -> bool {
        let row = row.as_row();
        let has_kind = |&column: &usize| {
            matches!(
                (self.kinds[column], row.get(column)),
                (ValueKind::Int | ValueKind::UInt, Some(Value::Int(_) | Value::UInt(_)))
                    | (ValueKind::Float, Some(Value::Float(_)))
                    | (ValueKind::Double, Some(Value::Double(_)))
                    | (ValueKind::Text, Some(Value::Text(_)))
                    | (ValueKind::Bytes, Some(Value::Bytes(_)))
            )
        };
        self.table.key.columns.iter().all(has_kind) && self.id(row).is_ok_and(|own| own == id)
    }
}

/// A cell that does not fit its column becomes a value of another kind, which shows it as well as may be.
fn read_cell(kind: ValueKind, cell: &RawValue, row: &mut Vec<u8>) {
    let start = row.len();
    let text = cell.get();
    // A number that is out of range would read as infinite, which cannot be shown.
    let overflows = match kind {
        ValueKind::Float => text.parse().is_ok_and(f32::is_infinite),
        _ => text.parse().is_ok_and(f64::is_infinite),
    };
    if overflows || read_value(kind, cell, row).is_none() {
        row.truncate(start);
        RowWriter::new(row).push(match (kind, text.parse()) {
            (ValueKind::Text, Ok(number)) if !overflows => Value::Double(number),
            (ValueKind::Text, _) => Value::Bytes(text.as_bytes()),
            _ => Value::Text(text),
        });
    }
}
