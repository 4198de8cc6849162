//! Reads a row back from a record's fields.

use std::borrow::Cow;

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
use super::encoding::{Encoding, Temporal, ZeroDate, leading_date};
use super::object::Text;
use crate::Decimals;
use crate::state::Layout;

const ZERO_DATE: &str = "0000-00-00 00:00:00";

/// Reads the rows of one shape. Each is written again exactly as it was read.
pub(crate) struct Decoder(Vec<Cell>);

struct Cell {
    name: String,
    encoding: Encoding,
    kind: ValueKind,
    /// Those of a time's fraction.
    digits: usize,
}

/// Why a row cannot be taken into another shape: this column of it has a value that the record does not give.
pub(crate) struct Unknown<'a>(pub(crate) &'a str);

impl Decoder {
    pub(crate) fn new(layout: Layout, table: &Table) -> Self {
        Self(table.columns.iter().map(|column| Cell::new(column, Encoding::of(layout, column))).collect())
    }

    /// Fails with the first column whose field is no value of its type.
    pub(crate) fn row<'a>(&self, fields: &Object<'_>, out: &'a mut Vec<u8>) -> Result<Row<'a>, Unknown<'_>> {
        out.clear();
        for (index, cell) in self.0.iter().enumerate() {
            cell.read(fields.get_near(index, &cell.name), out).ok_or(Unknown(&cell.name))?;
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
        for (index, (cell, filling)) in self.0.iter().zip(reshape.columns()).enumerate() {
            let length = out.len();
            let conversion = reshape.conversion(index);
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
            let encoding = ConnectType::of(column, Decimals::String).encoding;
            matches!(encoding, Encoding::Temporal(..))
                && Cell::new(column, encoding).take(value, out).is_some()
        };
        if !is_replaced {
            RowWriter::new(out).push(value);
        }
    }
}

impl Cell {
    fn new(column: &Column, encoding: Encoding) -> Self {
        let data_type = column.data_type();
        let digits = match data_type {
            DataType::Time(digits) | DataType::DateTime(digits) => digits as usize,
            _ => 0,
        };
        Self { name: column.name.clone(), encoding, kind: data_type.value_kind(), digits }
    }

    /// Appends the value that is written as `field`, if there is one.
    fn read(&self, field: &Json, out: &mut Vec<u8>) -> Option<()> {
        let start = out.len();
        self.parse(field, out)?;
        if self.encoding == Encoding::Changelog {
            return Some(());
        }
        let mut again = Vec::with_capacity(field.get().len());
        self.encoding.write(Row::from_bytes(&out[start..])?.raw_values().next()?, &mut again).ok()?;
        (again == field.get().as_bytes()).then_some(())
    }

    /// Appends `value` as it would be read back.
    fn take(&self, value: Value<'_>, out: &mut Vec<u8>) -> Option<()> {
        let rescaled = match (&self.encoding, value) {
            (&Encoding::Unscaled { scale }, Value::Text(text)) => {
                let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
                Some(format!("{whole}.{fraction:0<scale$.scale$}"))
            }
            _ => None,
        };
        let mut field = Vec::new();
        let text = rescaled.as_deref().or(value.as_str());
        self.encoding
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
        if let (Encoding::Temporal(temporal, was), Encoding::Temporal(_, now)) =
            (&old.encoding, &self.encoding)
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
        let value = Row::from_bytes(&held)?.get(0)?;
        let mut converted = Vec::new();
        match conversion
            .is_some_and(|conversion| conversion.into.push(value, &mut RowWriter::new(&mut converted)))
        {
            true => self.take(Row::from_bytes(&converted)?.get(0)?, out),
            false => self.take(value, out),
        }
    }

    fn parse(&self, field: &Json, out: &mut Vec<u8>) -> Option<()> {
        let owned_text;
        let owned_bytes;
        let value = match (&self.encoding, self.kind) {
            _ if field.get() == "null" => Value::Null,
            (Encoding::Changelog | Encoding::Connect, kind) => return read_value(kind, field, out),
            (Encoding::Boolean, _) => Value::UInt(field.get().parse::<bool>().ok()?.into()),
            (Encoding::Bits(_), _) => {
                Value::UInt(bytes(field)?.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
            }
            (_, ValueKind::Int) => Value::Int(text(field)?.parse().ok()?),
            (_, ValueKind::UInt) => Value::UInt(text(field)?.parse().ok()?),
            (_, ValueKind::Float) => Value::Float(text(field)?.parse().ok()?),
            (_, ValueKind::Double) => Value::Double(text(field)?.parse().ok()?),
            (_, ValueKind::Text) => {
                owned_text = self.parse_text(field)?;
                Value::Text(&owned_text)
            }
            (_, ValueKind::Bytes) => {
                owned_bytes = self.parse_bytes(field)?;
                Value::Bytes(&owned_bytes)
            }
        };
        RowWriter::new(out).push(value);
        Some(())
    }

    fn parse_text(&self, field: &Json) -> Option<String> {
        let digits = self.digits;
        let count = || field.get().parse::<i64>().ok();
        let datetime = |count| Some(format!("{:.digits$}", DateTime::from_unix_microseconds(count)?));
        Some(match &self.encoding {
            Encoding::Unscaled { scale } => Decimal::from_unscaled(&bytes(field)?, *scale)?.to_string(),
            Encoding::Temporal(Temporal::Zoned, _) => text(field)?.strip_suffix('Z')?.replacen('T', " ", 1),
            Encoding::Temporal(Temporal::Days, _) => Date::from_unix_days(count()?)?.to_string(),
            Encoding::Temporal(Temporal::Span, _) => format!("{:.digits$}", Time { microseconds: count()? }),
            Encoding::Temporal(Temporal::Milliseconds, _) => datetime(count()?.checked_mul(1000)?)?,
            Encoding::Temporal(Temporal::Microseconds, _) => datetime(count()?)?,
            Encoding::EnumIndex(labels) => match text(field)?.parse::<usize>().ok()?.checked_sub(1) {
                Some(index) => labels.get(index)?.clone(),
                None => String::new(),
            },
            Encoding::SetMask(labels) => {
                let mask: u64 = text(field)?.parse().ok()?;
                let members = labels.iter().enumerate().filter(|(index, _)| mask >> index & 1 == 1);
                Vec::from_iter(members.map(|(_, label)| &**label)).join(",")
            }
            _ => text(field)?.into_owned(),
        })
    }

    fn parse_bytes(&self, field: &Json) -> Option<Vec<u8>> {
        match self.encoding {
            Encoding::Geometry { .. } => {
                let parts = Object::parse(field.get())?;
                let srid: Option<u32> = serde_json::from_str(parts.get("srid").get()).ok()?;
                Some([&srid.unwrap_or(0).to_le_bytes(), &*bytes(parts.get("wkb"))?].concat())
            }
            Encoding::Vector => {
                let entries: Vec<&Json> = serde_json::from_str(field.get()).ok()?;
                let entries = entries.iter().map(|entry| entry.get().parse().ok().map(f32::to_le_bytes));
                Some(entries.collect::<Option<Vec<_>>>()?.into_flattened())
            }
            _ => text(field)?.chars().map(|char| u8::try_from(char).ok()).collect(),
        }
    }
}

fn text(field: &Json) -> Option<Cow<'_, str>> {
    serde_json::from_str(field.get()).ok().map(|Text(text)| text)
}

fn bytes(field: &Json) -> Option<Vec<u8>> {
    STANDARD.decode(&*text(field)?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zero_year_reads_back() {
        let cell = Cell::new(&Column::new("born", "year", true), Encoding::Year);
        let mut row = Vec::new();
        cell.read(serde_json::from_str(r#""0000""#).unwrap(), &mut row).unwrap();
        assert_eq!(Row::from_bytes(&row).unwrap().get(0), Some(Value::UInt(0)));
    }
}
