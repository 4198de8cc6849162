//! Decodes row events straight into a buffer of changes, with no allocation for a row or a cell.

use std::sync::Arc;

use plimsoll_engine::source::{Changes, ChangesWriter, RowWriter};
use plimsoll_engine::{Error, ErrorKind, Op, Result, Value};
use serde::{Deserialize, Serialize};

use super::stale_images::MaybeStale;
use super::table_map::{Encoding, TableMap};
use super::values::{push, skip, string};
use super::{json_diff, kind};
use crate::ddl::Notes;
use crate::format::json;
use crate::reader::{DecodeError, Reader};
use crate::types::{Field, Layout};

/// The forms of a row event's hidden columns: the hashes behind MariaDB's long unique indexes or Aliyun's own key, and the
/// period of a system-versioned table.
const HIDDEN: [Encoding; 2] = [Encoding::Int(8), Encoding::Timestamp(6)];
/// The last microsecond of a TIMESTAMP, before MariaDB 11.5 and since. A current row's period ends there.
const ENDS_OF_TIME: [&[u8]; 2] = [b"\x7f\xff\xff\xff\x0f\x42\x3f", b"\xff\xff\xff\xff\x0f\x42\x3f"];
/// Cells take up to about twice what the event does, except in a large event, which is mostly one value.
const SLACK_MAX_BYTES: usize = 16 << 10;

/// One row event of a captured table, not yet decoded.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RawRows {
    pub(super) map: Arc<TableMap>,
    pub(super) kind: u8,
    pub(super) body: bytes::Bytes,
    #[serde(skip)]
    pub(super) maybe_stale: Option<MaybeStale>,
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
    let (encodings, header, reader) = open(layout, rows)?;
    if let Some(why) = why_partial(layout, &header) {
        return Err(Error::new(ErrorKind::Source, why).with_new_copy_of(&layout.table.name, "to go on,"));
    }
    let changes = ChangesWriter::with_capacity(rows.body.len() + rows.body.len().min(SLACK_MAX_BYTES) + 64);
    let [first, last] = header.present.map(|bits| Present::new(bits, encodings.len()));
    let present = &[first, last][..images(rows.kind)];
    let mut decoder = Decoder { layout, encodings, reader, changes };
    while !decoder.reader.0.is_empty() {
        if let Some(row_end) = layout.row_end {
            decoder.versioned(op, present, row_end)?;
            continue;
        }
        decoder.changes.start(op);
        if rows.kind == kind::PARTIAL_UPDATE_ROWS {
            decoder.partial_update([first, last])?;
        } else {
            present.iter().try_for_each(|&present| decoder.whole_image(present))?;
        }
    }
    Ok(decoder.changes.finish())
}

/// The forms of the event's columns, its header, and its rows.
fn open<'a>(layout: &Layout, rows: &'a RawRows) -> Result<(&'a [Encoding], Header<'a>, Reader<'a>)> {
    let encodings = matching_wires(layout, &rows.map)?;
    let mut reader = Reader(&rows.body);
    let header = read_header(&mut reader, rows.kind).ok().filter(|header| header.columns == encodings.len());
    Ok((encodings, header.ok_or_else(|| damaged(layout))?, reader))
}

impl RawRows {
    /// Whether its images lack any column, be it one that the job needs or not.
    pub(super) fn lacks_columns(&self) -> bool {
        let header = read_header(&mut Reader(&self.body), self.kind);
        header.is_ok_and(|header| (0..header.columns).any(|column| header.lacks(column)))
    }

    pub(super) fn why_partial(&self, layout: &Layout) -> Option<String> {
        why_partial(layout, &open(layout, self).ok()?.1)
    }
}

/// The columns that one image of each row has.
#[derive(Clone, Copy)]
struct Present<'a> {
    bits: &'a [u8],
    count: usize,
}

impl<'a> Present<'a> {
    fn new(bits: &'a [u8], columns: usize) -> Self {
        Self { bits, count: (0..columns).filter(|&column| is_set(bits, column)).count() }
    }

    /// Takes an image's bits for NULL, and tells of each column in turn whether a value follows.
    #[inline]
    fn values(
        self,
        reader: &mut Reader<'a>,
        columns: usize,
    ) -> Result<impl Iterator<Item = bool> + use<'a>, DecodeError> {
        let nulls = reader.take(self.count.div_ceil(8))?;
        let mut index = 0;
        Ok((0..columns).map(move |column| {
            (self.count == columns || is_set(self.bits, column)) && {
                index += 1;
                !is_set(nulls, index - 1)
            }
        }))
    }
}

fn damaged(layout: &Layout) -> Error {
    let name = &layout.table.name;
    Error::new(ErrorKind::Source, format!("a row event of {name} is malformed"))
        .with_new_copy_of(name, "to go on,")
}

struct Decoder<'a> {
    layout: &'a Layout,
    encodings: &'a [Encoding],
    reader: Reader<'a>,
    changes: ChangesWriter,
}

impl<'a> Decoder<'a> {
    /// Reads one image, and has `cell` read each of its columns that is not NULL, excluded or hidden.
    #[inline]
    fn image(
        &mut self,
        present: Present<'a>,
        mut cell: impl FnMut(usize, &Field, &mut Reader<'a>, &mut RowWriter<'_>) -> Result<(), DecodeError>,
    ) -> Result<()> {
        let Self { layout, encodings, reader, changes } = self;
        let values = present.values(reader, encodings.len()).map_err(|_| damaged(layout))?;
        changes.image(|row| {
            for (column, has_value) in values.enumerate() {
                let pushed = match (layout.fields.get(column), has_value) {
                    (Some(field), true) if !field.is_excluded => cell(column, field, reader, row),
                    (field, _) => {
                        field.inspect(|_| row.push(Value::Null));
                        if has_value { skip(encodings[column], field, reader).map(drop) } else { Ok(()) }
                    }
                };
                pushed.map_err(|flaw| layout.explain(column, &flaw))?;
            }
            Ok(())
        })
    }

    #[inline]
    fn whole_image(&mut self, present: Present<'a>) -> Result<()> {
        let encodings = self.encodings;
        self.image(present, |column, field, reader, row| push(encodings[column], field, reader, row))
    }

    /// Reads a change to a system-versioned table, and keeps what it does to the current rows. A delete is logged as an
    /// update that ends the row's period, and an update also inserts the old row as history.
    fn versioned(&mut self, op: Op, present: &[Present<'a>], row_end: usize) -> Result<()> {
        let mut ahead = self.reader;
        let mut current = [None; 2];
        for (start, present) in current.iter_mut().zip(present) {
            let image = ahead;
            let values =
                present.values(&mut ahead, self.encodings.len()).map_err(|_| damaged(self.layout))?;
            for (column, _) in values.enumerate().filter(|(_, has_value)| *has_value) {
                let value = skip(self.encodings[column], self.layout.fields.get(column), &mut ahead);
                if ENDS_OF_TIME.contains(&value.map_err(|_| damaged(self.layout))?) && column == row_end {
                    *start = Some((image, *present));
                }
            }
        }
        match (op, current) {
            (_, [None, None]) => {}
            (Op::Update, [Some(_), None]) => self.changes.start(Op::Delete),
            (Op::Update, [None, Some(_)]) => self.changes.start(Op::Insert),
            _ => self.changes.start(op),
        }
        for (image, present) in current.into_iter().flatten() {
            self.reader = image;
            self.whole_image(present)?;
        }
        self.reader = ahead;
        Ok(())
    }

    /// Reads an update whose after-image may hold, in place of a JSON document, the steps to it from the old one.
    fn partial_update(&mut self, [before, after]: [Present<'a>; 2]) -> Result<()> {
        let encodings = self.encodings;
        let is_json = |column: usize| matches!(encodings[column], Encoding::Json(_));
        let documents_before = |column: usize| (0..column).filter(|&earlier| is_json(earlier)).count();
        let mut old = vec![None; encodings.len()];
        self.image(before, |column, field, reader, row| {
            if is_json(column) {
                old[column] = Some(string(encodings[column], &mut reader.clone())?);
            }
            push(encodings[column], field, reader, row)
        })?;
        // A bit for each JSON column says whether it is given in steps.
        let in_steps = self.reader.packed().and_then(|options| match options {
            0 => Ok(&[][..]),
            1 => self.reader.take(documents_before(encodings.len()).div_ceil(8)),
            _ => Err(DecodeError::Malformed),
        });
        let in_steps = in_steps.map_err(|_| damaged(self.layout))?;
        self.image(after, |column, field, reader, row| {
            if !is_json(column) || !is_set(in_steps, documents_before(column)) {
                return push(encodings[column], field, reader, row);
            }
            let new = json_diff::apply(
                old[column].ok_or(DecodeError::Malformed)?,
                string(encodings[column], reader)?,
            )?;
            row.text_with(|out| json::write(&new, field.bare_doubles, out))
        })
    }
}

#[inline]
fn is_set(bits: &[u8], index: usize) -> bool {
    bits.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

pub(super) fn images(kind: u8) -> usize {
    1 + usize::from(matches!(kind, kind::UPDATE_ROWS | kind::UPDATE_ROWS_V1 | kind::PARTIAL_UPDATE_ROWS))
}

/// The event's columns, if they are those of the schema in force.
fn matching_wires<'a>(layout: &Layout, map: &'a TableMap) -> Result<&'a [Encoding]> {
    let table = &layout.table;
    let fits_hidden = |hidden: &[Encoding]| {
        let is_row_id =
            map.may_end_in_row_id && table.is_keyless() && hidden.len() == table.hidden_columns + 1;
        (is_row_id || hidden.len() == table.hidden_columns)
            && hidden.iter().all(|encoding| HIDDEN.contains(encoding))
    };
    let why = match &map.columns {
        None => "a column is stored in a form that is not supported".to_owned(),
        Some(encodings) if !encodings.get(table.columns.len()..).is_some_and(fits_hidden) => {
            format!("it has {} columns, not {}", encodings.len(), table.columns.len() + table.hidden_columns)
        }
        Some(encodings) => {
            match encodings.iter().zip(&layout.fields).position(|(encoding, field)| !encoding.fits(field)) {
                None => return Ok(encodings),
                Some(index) => format!(
                    "the column {} is not of type {}",
                    table.columns[index].name, table.columns[index].sql_type
                ),
            }
        }
    };
    Err(Error::new(ErrorKind::Source, format!("{} in the binlog differs from its schema: {why}", table.name))
        .with_new_copy_of(&table.name, "to go on,"))
}

/// Why the images lack a column that the job needs, if they do.
fn why_partial(layout: &Layout, header: &Header<'_>) -> Option<String> {
    let is_needed = |column: usize| {
        layout.row_end == Some(column) || layout.fields.get(column).is_some_and(|field| !field.is_excluded)
    };
    let mut missing = (0..header.columns).filter(|&column| header.lacks(column) && is_needed(column));
    let first = missing.clone().next()?;
    let table = &layout.table;
    let name = &table.name;
    let generated = Notes::of(table).unwrap_or_default().generated;
    let is_generated = |column| generated.iter().any(|it| it.column == column);
    Some(match table.columns.get(first).filter(|_| missing.all(is_generated)) {
        // MariaDB 11.8 does so.
        Some(column) => format!(
            "the server logs updates and deletes of {name} without its generated column {} (to avoid this, add its \
             generated columns to `exclude` in [columns])",
            column.name
        ),
        None => format!(
            "a change to {name} was logged without some of its columns (to avoid this, set binlog_row_image = FULL for \
             its writer)"
        ),
    })
}

pub(super) struct Header<'a> {
    /// How many the table has.
    columns: usize,
    /// For the first image of each row and for its last, a bit for each column that it has.
    present: [&'a [u8]; 2],
}

impl Header<'_> {
    fn lacks(&self, column: usize) -> bool {
        !self.present.iter().all(|bits| is_set(bits, column))
    }
}

/// Reads an event up to its first row.
pub(super) fn read_header<'a>(reader: &mut Reader<'a>, kind: u8) -> Result<Header<'a>, DecodeError> {
    reader.take(8)?;
    if kind >= kind::WRITE_ROWS {
        let extra_bytes = (reader.le(2)? as usize).checked_sub(2).ok_or(DecodeError::Malformed)?;
        reader.take(extra_bytes)?;
    }
    let columns = reader.packed()?;
    let first = reader.take(columns.div_ceil(8))?;
    let last = if images(kind) == 2 { reader.take(columns.div_ceil(8))? } else { first };
    Ok(Header { columns, present: [first, last] })
}
