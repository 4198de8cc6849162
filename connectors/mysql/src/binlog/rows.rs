//! Decodes row events straight into a buffer of changes, with no allocation for a row or a cell.

use std::sync::Arc;

use plimsoll_engine::source::{Changes, ChangesWriter, RowWriter};
use plimsoll_engine::{Error, ErrorKind, Op, Result, Value};
use serde::{Deserialize, Serialize};

use super::table_map::{TableMap, Wire};
use super::touched::Suspect;
use super::values::{push, string};
use super::{json_diff, kind};
use crate::ddl::Notes;
use crate::reader::{Flaw, Reader};
use crate::spell::json;
use crate::types::{Field, Layout};

/// A row event's hidden columns are BIGINTs: the hashes behind MariaDB's long unique indexes, or Aliyun's own key.
const HIDDEN_BYTES: u8 = 8;
/// Cells take up to about twice what the event does, except in a large event, which is mostly one value.
const SLACK_MAX_BYTES: usize = 16 << 10;

/// One row event of a captured table, not yet decoded.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RawRows {
    pub(super) map: Arc<TableMap>,
    pub(super) kind: u8,
    pub(super) body: Vec<u8>,
    #[serde(skip)]
    pub(super) suspect: Option<Suspect>,
}

/// The flags of a row event.
pub(super) mod flag {
    pub(in crate::binlog) const ENDS_STATEMENT: u8 = 1;
    /// Foreign keys were not checked: the session had turned that off, or the first row was changed by a cascade.
    pub(in crate::binlog) const NO_CHECKS: u8 = 2;
    /// MySQL's `USE_SQL_FOREIGN_KEY_F`.
    pub(in crate::binlog) const LOGS_CASCADES: u8 = 0x10;

    /// Whether the event has any of `flags`.
    pub(in crate::binlog) fn has(event: &[u8], flags: u8) -> bool {
        event.get(6).is_some_and(|own| own & flags != 0)
    }
}

pub(crate) fn decode(layout: &Layout, rows: &RawRows) -> Result<Changes> {
    let op = match rows.kind {
        kind::WRITE_ROWS | kind::WRITE_ROWS_V1 => Op::Insert,
        kind::UPDATE_ROWS | kind::UPDATE_ROWS_V1 | kind::PARTIAL_UPDATE_ROWS => Op::Update,
        kind::DELETE_ROWS | kind::DELETE_ROWS_V1 => Op::Delete,
        _ => return Err(damaged(layout)),
    };
    let (wires, mut reader) = (matching_wires(layout, &rows.map)?, Reader(&rows.body));
    let header = read_header(&mut reader, rows.kind).ok().filter(|header| header.columns == wires.len());
    let wires = &wires[..logged_columns(layout, &header.ok_or_else(|| damaged(layout))?)?];

    let changes = ChangesWriter::with_capacity(rows.body.len() + rows.body.len().min(SLACK_MAX_BYTES) + 64);
    let mut decoder = Decoder { layout, wires, reader, changes };
    while !decoder.reader.0.is_empty() {
        decoder.changes.start(op);
        if rows.kind == kind::PARTIAL_UPDATE_ROWS {
            decoder.partial_update()?;
        } else {
            for _ in 0..images(rows.kind) {
                decoder.image(|column, field, reader, row| push(wires[column], field, reader, row))?;
            }
        }
    }
    Ok(decoder.changes.finish())
}

fn damaged(layout: &Layout) -> Error {
    let name = &layout.table.name;
    Error::new(ErrorKind::Source, format!("a row event of {name} is malformed"))
        .with_new_copy_of(name, "to go on,")
}

struct Decoder<'a> {
    layout: &'a Layout,
    wires: &'a [Wire],
    reader: Reader<'a>,
    changes: ChangesWriter,
}

impl<'a> Decoder<'a> {
    /// Reads one image, and has `cell` read each of its columns that is neither NULL nor hidden.
    #[inline]
    fn image(
        &mut self,
        mut cell: impl FnMut(usize, &Field, &mut Reader<'a>, &mut RowWriter<'_>) -> Result<(), Flaw>,
    ) -> Result<()> {
        let Self { layout, wires, reader, changes } = self;
        let nulls = reader.take(wires.len().div_ceil(8)).map_err(|_| damaged(layout))?;
        changes.image(|row| {
            for column in 0..wires.len() {
                let pushed = match (layout.fields.get(column), is_set(nulls, column)) {
                    (Some(field), false) => cell(column, field, reader, row),
                    (Some(_), true) => {
                        row.push(Value::Null);
                        Ok(())
                    }
                    (None, false) => reader.take(HIDDEN_BYTES.into()).map(drop),
                    (None, true) => Ok(()),
                };
                pushed.map_err(|flaw| layout.explain(column, &flaw))?;
            }
            Ok(())
        })
    }

    /// Reads an update whose after-image may hold, in place of a JSON document, the steps to it from the old one.
    fn partial_update(&mut self) -> Result<()> {
        let wires = self.wires;
        let is_json = |column: usize| matches!(wires[column], Wire::Json(_));
        let documents_before = |column: usize| (0..column).filter(|&earlier| is_json(earlier)).count();
        let mut old = vec![None; wires.len()];
        self.image(|column, field, reader, row| {
            if is_json(column) {
                old[column] = Some(string(wires[column], &mut reader.clone())?);
            }
            push(wires[column], field, reader, row)
        })?;
        // A bit for each JSON column says whether it is given in steps.
        let in_steps = self.reader.packed().and_then(|options| match options {
            0 => Ok(&[][..]),
            1 => self.reader.take(documents_before(wires.len()).div_ceil(8)),
            _ => Err(Flaw::Malformed),
        });
        let in_steps = in_steps.map_err(|_| damaged(self.layout))?;
        self.image(|column, field, reader, row| {
            if !is_json(column) || !is_set(in_steps, documents_before(column)) {
                return push(wires[column], field, reader, row);
            }
            let new = json_diff::apply(old[column].ok_or(Flaw::Malformed)?, string(wires[column], reader)?)?;
            row.text_with(|out| json::write(&new, field.bare_doubles, out))
        })
    }
}

#[inline]
fn is_set(bits: &[u8], place: usize) -> bool {
    bits.get(place / 8).is_some_and(|byte| byte >> (place % 8) & 1 == 1)
}

pub(super) fn images(kind: u8) -> usize {
    1 + usize::from(matches!(kind, kind::UPDATE_ROWS | kind::UPDATE_ROWS_V1 | kind::PARTIAL_UPDATE_ROWS))
}

/// The event's columns, if they are those of the schema in force.
fn matching_wires<'a>(layout: &Layout, map: &'a TableMap) -> Result<&'a [Wire]> {
    let table = &layout.table;
    let fits_hidden = |hidden: &[Wire]| {
        let is_row_id =
            map.may_end_in_row_id && table.is_keyless() && hidden.len() == table.hidden_columns + 1;
        (is_row_id || hidden.len() == table.hidden_columns)
            && hidden.iter().all(|&wire| wire == Wire::Int(HIDDEN_BYTES))
    };
    let why = match &map.columns {
        None => "a column is stored in a form that is not supported".to_owned(),
        Some(wires) if !wires.get(table.columns.len()..).is_some_and(fits_hidden) => {
            format!("it has {} columns, not {}", wires.len(), table.columns.len() + table.hidden_columns)
        }
        Some(wires) => match wires.iter().zip(&layout.fields).position(|(wire, field)| !wire.fits(field)) {
            None => return Ok(wires),
            Some(place) => format!(
                "the column {} is not of type {}",
                table.columns[place].name, table.columns[place].sql_type
            ),
        },
    };
    Err(Error::new(ErrorKind::Source, format!("{} in the binlog differs from its schema: {why}", table.name))
        .with_new_copy_of(&table.name, "to go on,"))
}

/// How many columns each image has. They are all of the table's own, and any hidden ones.
fn logged_columns(layout: &Layout, header: &Header<'_>) -> Result<usize> {
    let (own, table) = (layout.fields.len(), &layout.table);
    let mut missing =
        (0..header.columns).filter(|&column| !header.present.iter().all(|bits| is_set(bits, column)));
    let is_in_none = |column| !header.present.iter().any(|bits| is_set(bits, column));
    let Some(first) = missing.clone().next() else { return Ok(header.columns) };
    // MariaDB 11.8 leaves generated columns out of updates and deletes, and its hidden ones are such.
    if first == own && (own..header.columns).all(is_in_none) {
        return Ok(own);
    }
    let (name, generated) = (&table.name, Notes::of(table).unwrap_or_default().generated);
    let is_generated = |column| column >= own || generated.iter().any(|it| it.column == column);
    let (cause, lead) = match table.columns.get(first).filter(|_| missing.all(is_generated)) {
        Some(column) => (
            format!(
                "the server logs updates and deletes of {name} without its generated column {}",
                column.name
            ),
            "exclude the table, or drop its generated columns or make them plain ones, then",
        ),
        None => (
            format!("a change to {name} was logged without some of its columns"),
            "set binlog_row_image = FULL for every writer, then",
        ),
    };
    Err(Error::new(ErrorKind::Source, cause).with_new_copy_of(name, lead))
}

pub(super) struct Header<'a> {
    /// How many the table has.
    columns: usize,
    /// For the first image of each row and for its last, a bit for each column that it has.
    present: [&'a [u8]; 2],
}

/// Reads an event up to its first row.
pub(super) fn read_header<'a>(reader: &mut Reader<'a>, kind: u8) -> Result<Header<'a>, Flaw> {
    reader.take(8)?;
    if kind >= kind::WRITE_ROWS {
        let extra_bytes = (reader.le(2)? as usize).checked_sub(2).ok_or(Flaw::Malformed)?;
        reader.take(extra_bytes)?;
    }
    let columns = reader.packed()?;
    let first = reader.take(columns.div_ceil(8))?;
    let last = if images(kind) == 2 { reader.take(columns.div_ceil(8))? } else { first };
    Ok(Header { columns, present: [first, last] })
}
