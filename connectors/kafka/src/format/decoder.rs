//! Reads a row back from a record's fields.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll_engine::source::{Conversion, RawValue, RowWriter};
use plimsoll_engine::{
    Column, DataType, Date, DateTime, Decimal, Filling, Reshape, Row, Table, Time, Value, ValueKind,
};
use plimsoll_kit::json::read_value;
use serde_json::value::RawValue as Json;

use super::Object;
use super::connect::ConnectType;
use super::object::Text;
use super::spelling::{Spelling, Temporal, ZeroDate, leading_date};
use crate::Decimals;

const ZERO_DATE: &str = "0000-00-00 00:00:00";

/// Reads the rows of one shape. Each is written again exactly as it was read.
pub(crate) struct Decoder(Vec<Cell>);

struct Cell {
    name: String,
    spelling: Spelling,
    kind: ValueKind,
    /// Those of a time's fraction.
    digits: usize,
}

/// Why a row cannot be taken into another shape: this column of it has a value that the record does not give.
pub(crate) struct Unknown<'a>(pub(crate) &'a str);

impl Decoder {
    pub(super) fn new<'a>(table: &Table, spellings: impl Iterator<Item = &'a Spelling>) -> Self {
        Self(
            table
                .columns
                .iter()
                .zip(spellings)
                .map(|(column, spelling)| Cell::new(column, spelling.clone()))
                .collect(),
        )
    }

    /// Fails with the first column whose field is no value of its type.
    pub(crate) fn row<'a>(&self, fields: &Object<'_>, out: &'a mut Vec<u8>) -> Result<Row<'a>, Unknown<'_>> {
        out.clear();
        for (place, cell) in self.0.iter().enumerate() {
            cell.read(fields.get_near(place, &cell.name), out).ok_or(Unknown(&cell.name))?;
        }
        Ok(Row::from_bytes(out).expect("cells make a row"))
    }

    /// Takes a row that `old` would read through `reshape`. If that is provisional, a comparison follows, and NULL stands
    /// in for what cannot be worked out: a placeholder would cost each row a second record.
    pub(crate) fn reshaped<'a>(
        &self,
        old: &Self,
        reshape: &Reshape,
        fields: &Object<'_>,
        out: &'a mut Vec<u8>,
    ) -> Result<Row<'a>, Unknown<'_>> {
        out.clear();
        for (place, (cell, filling)) in self.0.iter().zip(reshape.columns()).enumerate() {
            let (length, conversion) = (out.len(), reshape.conversion(place));
            let taken = match conversion.map_or(filling, |conversion| Filling::Was(conversion.was)) {
                Filling::Was(was) => {
                    let field = fields.get_near(was, &old.0[was].name);
                    cell.take_over(&old.0[was], field, conversion, reshape.is_provisional(), out)
                }
                Filling::Fill(value) if !reshape.is_provisional() => cell.take(value, out),
                _ => None,
            };
            match taken {
                Some(()) => {}
                None if reshape.is_provisional() => {
                    out.truncate(length);
                    RowWriter::new(out).push(Value::Null);
                }
                None => return Err(Unknown(&cell.name)),
            }
        }
        Ok(Row::from_bytes(out).expect("cells make a row"))
    }
}

/// Appends `row` as it is read back from Debezium's format, which has no zero dates.
pub(crate) fn as_debezium_keeps(table: &Table, row: Row<'_>, out: &mut Vec<u8>) {
    for (column, value) in table.columns.iter().zip(row.values()) {
        let is_zero = |text: &str| leading_date(text.as_bytes()).is_some_and(Date::is_zero);
        let is_replaced = value.as_str().is_some_and(is_zero) && {
            let spelling = ConnectType::of(column, Decimals::String).spelling;
            matches!(spelling, Spelling::Temporal(..))
                && Cell::new(column, spelling).take(value, out).is_some()
        };
        if !is_replaced {
            RowWriter::new(out).push(value);
        }
    }
}

impl Cell {
    fn new(column: &Column, spelling: Spelling) -> Self {
        let data_type = column.data_type();
        let digits = match data_type {
            DataType::Time(digits) | DataType::DateTime(digits) => digits as usize,
            _ => 0,
        };
        Self { name: column.name.clone(), spelling, kind: data_type.value_kind(), digits }
    }

    /// Appends the value that is written as `field`, if there is one.
    fn read(&self, field: &Json, out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        self.parse(field, out)?;
        if self.spelling == Spelling::Changelog {
            return Some(());
        }
        let mut again = Vec::with_capacity(field.get().len());
        self.spelling.write(Row::from_bytes(&out[start..])?.raw_values().next()?, &mut again).ok()?;
        (again == field.get().as_bytes()).then_some(())
    }

    /// Appends `value` as it would be read back.
    fn take(&self, value: Value<'_>, out: &mut Vec<u8>) -> Option<()> {
        let rescaled = match (&self.spelling, value) {
            (&Spelling::Unscaled { scale }, Value::Text(text)) => {
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                Some(format!("{whole}.{fraction:0<scale$.scale$}"))
            }
            _ => None,
        };
        let mut field = Vec::new();
        let text = rescaled.as_deref().or(value.as_str());
        self.spelling
            .write(text.map_or(RawValue::Other(value), |text| RawValue::Text(text.as_bytes())), &mut field)
            .ok()?;
        self.read(serde_json::from_slice(&field).ok()?, out)
    }

    /// Appends the value that `old` has written as `field`. With `may_guess`, a stand-in for a zero date counts as a date.
    fn take_over(
        &self,
        old: &Self,
        field: &Json,
        conversion: Option<&Conversion>,
        may_guess: bool,
        out: &mut Vec<u8>,
    ) -> Option<()> {
        if let (Spelling::Temporal(temporal, was), Spelling::Temporal(_, now)) =
            (&old.spelling, &self.spelling)
            && was != now
            && *temporal != Temporal::Span
        {
            match (was, field.get()) {
                // No TIMESTAMP is that early, and a column that can be made NOT NULL holds no NULL.
                (ZeroDate::Epoch, r#""1970-01-01T00:00:00Z""#) | (ZeroDate::Null, "null") => {
                    return self.take(Value::Text(ZERO_DATE), out);
                }
                (ZeroDate::Epoch, "0") if !may_guess => return None,
                _ => {}
            }
        }
        let mut held = Vec::new();
        old.read(field, &mut held)?;
        let (value, mut converted) = (Row::from_bytes(&held)?.get(0)?, Vec::new());
        match conversion
            .is_some_and(|conversion| conversion.into.push(value, &mut RowWriter::new(&mut converted)))
        {
            true => self.take(Row::from_bytes(&converted)?.get(0)?, out),
            false => self.take(value, out),
        }
    }

    fn parse(&self, field: &Json, out: &mut Vec<u8>) -> Option<()> {
        let text = || serde_json::from_str(field.get()).ok().map(|Text(text)| text);
        let bytes = || STANDARD.decode(&*text()?).ok();
        let push = |value: Value<'_>, out: &mut Vec<u8>| RowWriter::new(out).push(value);
        match &self.spelling {
            _ if field.get() == "null" => push(Value::Null, out),
            Spelling::Changelog | Spelling::Connect => read_value(self.kind, field, out)?,
            Spelling::Boolean => push(Value::UInt(field.get().parse::<bool>().ok()?.into()), out),
            Spelling::Bits(_) => {
                push(Value::UInt(bytes()?.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))), out);
            }
            Spelling::Unscaled { scale } => {
                push(Value::Text(&Decimal::from_unscaled(&bytes()?, *scale)?.to_string()), out)
            }
            Spelling::Temporal(Temporal::Zoned, _) => {
                push(Value::Text(&text()?.strip_suffix('Z')?.replacen('T', " ", 1)), out);
            }
            Spelling::Temporal(temporal, _) => {
                let count: i64 = field.get().parse().ok()?;
                let digits = self.digits;
                let datetime = |count| Some(format!("{:.digits$}", DateTime::from_unix_microseconds(count)?));
                let text = match temporal {
                    Temporal::Days => Date::from_unix_days(count)?.to_string(),
                    Temporal::Span => format!("{:.digits$}", Time { microseconds: count }),
                    Temporal::Milliseconds => datetime(count.checked_mul(1000)?)?,
                    _ => datetime(count)?,
                };
                push(Value::Text(&text), out);
            }
            Spelling::Geometry { .. } => {
                let parts = Object::parse(field.get())?;
                let srid: Option<u32> = serde_json::from_str(parts.get("srid").get()).ok()?;
                let wkb = STANDARD
                    .decode(&*serde_json::from_str::<Text<'_>>(parts.get("wkb").get()).ok()?.0)
                    .ok()?;
                push(Value::Bytes(&[&srid.unwrap_or(0).to_le_bytes(), &*wkb].concat()), out);
            }
            Spelling::Vector => {
                let entries: Vec<&Json> = serde_json::from_str(field.get()).ok()?;
                let entries = entries.iter().map(|entry| entry.get().parse().ok().map(f32::to_le_bytes));
                push(Value::Bytes(entries.collect::<Option<Vec<_>>>()?.as_flattened()), out);
            }
            Spelling::Canal | Spelling::Year => {
                let text = text()?;
                match self.kind {
                    ValueKind::Int => push(Value::Int(text.parse().ok()?), out),
                    ValueKind::UInt => push(Value::UInt(text.parse().ok()?), out),
                    ValueKind::Float => push(Value::Float(text.parse().ok()?), out),
                    ValueKind::Double => push(Value::Double(text.parse().ok()?), out),
                    ValueKind::Text => push(Value::Text(&text), out),
                    ValueKind::Bytes => {
                        let bytes = text.chars().map(|char| u8::try_from(char).ok());
                        push(Value::Bytes(&bytes.collect::<Option<Vec<_>>>()?), out);
                    }
                }
            }
            Spelling::EnumIndex(labels) => match text()?.parse::<usize>().ok()?.checked_sub(1) {
                Some(place) => push(Value::Text(labels.get(place)?), out),
                None => push(Value::Text(""), out),
            },
            Spelling::SetMask(labels) => {
                let mask: u64 = text()?.parse().ok()?;
                let members = labels.iter().enumerate().filter(|(place, _)| mask >> place & 1 == 1);
                push(Value::Text(&Vec::from_iter(members.map(|(_, label)| &**label)).join(",")), out);
            }
        }
        Some(())
    }
}
