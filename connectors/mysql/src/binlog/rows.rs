//! Decodes row events straight into a buffer of changes, with no allocation for a row or a cell.

use std::sync::Arc;

use plimsoll_engine::source::{Changes, ChangesWriter, RowWriter};
use plimsoll_engine::{Error, ErrorKind, Op, Result, Table, Value};

use super::kind;
use super::table_map::{TableMap, Wire};
use crate::reader::{Flaw, Reader};
use crate::spell::time::{self, Date, Time};
use crate::spell::{decimal, json};
use crate::types::{Field, Kind, Layout};

/// The only hidden columns in a row event are the hashes behind MariaDB's long unique indexes.
const HASH_BYTES: u8 = 8;

/// One row event of a captured table, not yet decoded.
#[derive(Debug)]
pub struct RawRows {
    pub(super) map: Arc<TableMap>,
    pub(super) kind: u8,
    pub(super) body: Vec<u8>,
}

pub(crate) fn decode(layout: &Layout, rows: &RawRows) -> Result<Changes> {
    let name = &layout.table.name;
    let refuse = |what: &str, setting: &str| {
        let error = Error::new(ErrorKind::Source, format!("a change to {name} was logged {what}"));
        Err(error.with_new_copy(format_args!("set {setting} for every writer, then")))
    };
    let op = match rows.kind {
        kind::WRITE_ROWS | kind::WRITE_ROWS_V1 => Op::Insert,
        kind::UPDATE_ROWS | kind::UPDATE_ROWS_V1 => Op::Update,
        kind::DELETE_ROWS | kind::DELETE_ROWS_V1 => Op::Delete,
        kind::PARTIAL_UPDATE_ROWS => {
            return refuse("as a partial JSON update", "binlog_row_value_options = ''");
        }
        _ => return refuse("compressed", "log_bin_compress = OFF"),
    };
    let wires = matching_wires(layout, &rows.map)?;
    let images = if op == Op::Update { 2 } else { 1 };
    let mut reader = Reader(&rows.body);
    let damaged =
        |_| Error::new(ErrorKind::Source, format!("a row event of {name} is malformed")).needing_new_copy();
    if !has_every_column(&mut reader, rows.kind >= kind::WRITE_ROWS, wires.len(), images).map_err(damaged)? {
        return refuse("without some of its columns", "binlog_row_image = FULL");
    }

    let mut changes = ChangesWriter::with_capacity(rows.body.len() + rows.body.len() / 2 + 64);
    while !reader.0.is_empty() {
        changes.start(op);
        for _ in 0..images {
            let nulls = reader.take(wires.len().div_ceil(8)).map_err(damaged)?;
            changes.image(|row| {
                for (column, &wire) in wires.iter().enumerate() {
                    let is_null = nulls[column / 8] >> (column % 8) & 1 == 1;
                    let pushed = match (layout.fields.get(column), is_null) {
                        (Some(field), false) => push(wire, field, &mut reader, row),
                        (Some(_), true) => {
                            row.push(Value::Null);
                            Ok(())
                        }
                        (None, false) => reader.take(HASH_BYTES.into()).map(drop),
                        (None, true) => Ok(()),
                    };
                    pushed.map_err(|flaw| layout.explain(column, &flaw))?;
                }
                Ok(())
            })?;
        }
    }
    Ok(changes.finish())
}

/// The event's columns, if they are those of the schema in force.
fn matching_wires<'a>(layout: &Layout, map: &'a TableMap) -> Result<&'a [Wire]> {
    let table = &layout.table;
    let why = match &map.columns {
        None => "a column is stored in a form that is not supported".to_owned(),
        Some(wires) if !has_columns_then_hashes(wires, table) => {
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
        .needing_new_copy())
}

fn has_columns_then_hashes(wires: &[Wire], table: &Table) -> bool {
    wires.get(table.columns.len()..).is_some_and(|hidden| {
        hidden.len() == table.hidden_columns && hidden.iter().all(|&wire| wire == Wire::Int(HASH_BYTES))
    })
}

/// Reads the event's header, up to its first row.
fn has_every_column(
    reader: &mut Reader<'_>,
    has_extra: bool,
    columns: usize,
    images: usize,
) -> Result<bool, Flaw> {
    reader.take(8)?;
    if has_extra {
        let extra_bytes = (reader.le(2)? as usize).checked_sub(2).ok_or(Flaw::Malformed)?;
        reader.take(extra_bytes)?;
    }
    if reader.packed()? != columns {
        return Err(Flaw::Malformed);
    }
    let mut whole = true;
    for _ in 0..images {
        let present = reader.take(columns.div_ceil(8))?;
        whole &= (0..columns).all(|column| present[column / 8] >> (column % 8) & 1 == 1);
    }
    Ok(whole)
}

#[inline]
fn push(wire: Wire, field: &Field, reader: &mut Reader<'_>, row: &mut RowWriter<'_>) -> Result<(), Flaw> {
    match (wire, &field.kind) {
        (Wire::Int(bytes), Kind::Int { unsigned: true, .. }) => {
            row.push(Value::UInt(reader.le(bytes.into())?))
        }
        (Wire::Int(bytes), _) => {
            let spare_bits = 64 - 8 * u32::from(bytes);
            row.push(Value::Int((reader.le(bytes.into())? << spare_bits) as i64 >> spare_bits));
        }
        (Wire::Year, _) => {
            row.push(Value::UInt(Some(reader.le(1)?).filter(|&year| year > 0).map_or(0, |year| 1900 + year)))
        }
        (Wire::Bit(bits), _) => row.push(Value::UInt(reader.be(bits.div_ceil(8).into())?)),
        (Wire::Float, _) => row.push(Value::Float(field.real(f32::from_bits(reader.le(4)? as u32)))),
        (Wire::Double, _) => row.push(Value::Double(field.real(f64::from_bits(reader.le(8)?)))),
        (Wire::Decimal { precision, scale }, _) => {
            row.text_with(|out| decimal::write_binary(reader, precision, scale, out))?
        }
        (Wire::Date, _) => {
            let packed = reader.le(3)? as u32;
            row.text_with(|out| {
                Date { year: packed >> 9, month: packed >> 5 & 15, day: packed & 31 }.write(out)
            });
        }
        (Wire::Time(digits), _) => {
            // Whole and fraction are one offset number, so a negative fraction borrows from the whole.
            let fraction_bits = 8 * u32::from(digits.div_ceil(2));
            let signed =
                reader.be(3 + usize::from(digits.div_ceil(2)))? as i64 - (0x80_0000 << fraction_bits);
            let (whole, fraction) =
                (signed.abs() >> fraction_bits, signed.abs() & ((1 << fraction_bits) - 1));
            let time = Time {
                negative: signed < 0,
                micros: micros(fraction as u64, digits),
                ..Time::unpack(whole << 24)
            };
            row.text_with(|out| time.write(digits, out));
        }
        (Wire::DateTime(digits), _) => {
            let (date, time) = time::unpack_datetime((reader.be(5)? & ((1 << 39) - 1)) << 24);
            let time = Time { micros: micros(reader.be(digits.div_ceil(2).into())?, digits), ..time };
            row.text_with(|out| date.write_with(time, digits, out));
        }
        (Wire::Timestamp(digits), _) => {
            let (seconds, fraction) = (reader.be(4)? as u32, reader.be(digits.div_ceil(2).into())?);
            let (date, time) = time::from_unix(seconds, micros(fraction, digits))?;
            row.text_with(|out| date.write_with(time, digits, out));
        }
        (Wire::Enum(bytes), Kind::Enum(labels)) => {
            labels.push_one(reader.le(bytes.into())?, field.in_key, row)?
        }
        (Wire::Set(bytes), Kind::Set(labels)) => {
            labels.push_many(reader.le(bytes.into())?, field.in_key, row)?
        }
        (Wire::Json(_), _) => {
            row.text_with(|out| json::write_as(string(wire, reader)?, field.bare_doubles, out))?
        }
        _ => field.push_string(string(wire, reader)?, row)?,
    }
    Ok(())
}

/// A fraction is stored with an even number of digits.
#[inline]
fn micros(fraction: u64, digits: u8) -> u32 {
    (fraction * [0, 10_000, 100, 1][usize::from(digits.div_ceil(2))]) as u32
}

#[inline]
fn string<'a>(wire: Wire, reader: &mut Reader<'a>) -> Result<&'a [u8], Flaw> {
    reader.counted(match wire {
        Wire::Fixed(max_bytes) | Wire::Varying(max_bytes) => 1 + usize::from(max_bytes > 255),
        Wire::Blob(size) | Wire::Json(size) | Wire::Geometry(size) | Wire::Vector(size) => size.into(),
        _ => return Err(Flaw::Malformed),
    })
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::Row;
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;

    const COLUMNS: [(&str, Wire); 16] = [
        ("mediumint", Wire::Int(3)),
        ("year", Wire::Year),
        ("bit(64)", Wire::Bit(64)),
        ("float", Wire::Float),
        ("decimal(12,10)", Wire::Decimal { precision: 12, scale: 10 }),
        ("date", Wire::Date),
        ("time(1)", Wire::Time(1)),
        ("time(6)", Wire::Time(6)),
        ("datetime(3)", Wire::DateTime(3)),
        ("timestamp(5)", Wire::Timestamp(5)),
        ("binary(2)", Wire::Fixed(2)),
        ("tinyblob", Wire::Blob(1)),
        ("enum('a','?')", Wire::Enum(1)),
        ("set('','b')", Wire::Set(1)),
        ("json", Wire::Json(4)),
        ("inet6", Wire::Fixed(16)),
    ];

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn any_bytes_give_whole_rows_or_an_error(
            columns in vec(select(&COLUMNS[..]), 1..3),
            kind in kind::WRITE_ROWS..=kind::DELETE_ROWS,
            has_header in prop::bool::weighted(0.9),
            bytes in vec(prop_oneof![Just(0), 0..4u8, any::<u8>()], 0..24),
        ) {
            let (sql_types, wires): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
            let layout = Layout::of(&sql_types);
            let mut body = Vec::new();
            if has_header {
                body.extend([0; 8].into_iter().chain([2, 0, wires.len() as u8, 0xff]));
                body.extend((kind == kind::UPDATE_ROWS).then_some(0xff));
            }
            body.extend(bytes);
            let map = Arc::new(TableMap { name: Arc::new(layout.table.name.clone()), columns: Some(wires) });
            if let Ok(changes) = decode(&layout, &RawRows { map, kind, body }) {
                for image in changes.iter().flat_map(|record| [record.before, record.after]).flatten() {
                    let width = Row::from_bytes(image.as_bytes()).map(|row| row.values().count());
                    prop_assert_eq!(width, Some(sql_types.len()));
                }
            }
        }
    }
}
