//! Turns the values of a SELECT into cells. It uses the binary protocol, since the text one rounds FLOAT.

use mysql_async::Value as Sql;
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Result, Value};

use crate::format::time::{Date, Time};
use crate::format::{decimal, json};
use crate::reader::{DecodeError, Reader};
use crate::types::{Field, Kind, Layout};

/// Appends `found`, which has a value for each of `columns`.
pub(super) fn push_row(
    layout: &Layout,
    columns: impl Iterator<Item = usize>,
    found: &mysql_async::Row,
    row: &mut RowWriter<'_>,
) -> Result<()> {
    for (index, column) in columns.enumerate() {
        let value = found.as_ref(index).ok_or(DecodeError::Malformed);
        value
            .and_then(|value| push(&layout.fields[column], value, row))
            .map_err(|flaw| layout.explain(column, &flaw))?;
    }
    Ok(())
}

#[inline(always)]
fn push(field: &Field, value: &Sql, row: &mut RowWriter<'_>) -> Result<(), DecodeError> {
    let unsigned = || match *value {
        Sql::Int(number) => u64::try_from(number).map_err(|_| DecodeError::Malformed),
        Sql::UInt(number) => Ok(number),
        _ => Err(DecodeError::Malformed),
    };
    match (&field.kind, value) {
        (_, Sql::NULL) => row.push(Value::Null),
        (Kind::Int { unsigned: false, .. }, &Sql::Int(number)) => row.push(Value::Int(number)),
        (Kind::Int { unsigned: true, .. } | Kind::Year, _) => row.push(Value::UInt(unsigned()?)),
        (Kind::Bit(_), Sql::Bytes(bytes)) => row.push(Value::UInt(Reader(bytes).be(bytes.len())?)),
        (Kind::Float, &Sql::Float(number)) => row.push(Value::Float(field.real(number))),
        (Kind::Double, &Sql::Double(number)) => row.push(Value::Double(field.real(number))),
        (Kind::Decimal { .. }, Sql::Bytes(bytes)) if bytes.is_ascii() => {
            row.text_with(|out| out.extend_from_slice(decimal::unpadded(bytes)));
        }
        (Kind::Json, Sql::Bytes(bytes)) => {
            let text = simdutf8::basic::from_utf8(bytes).map_err(|_| DecodeError::NotText)?;
            row.text_with(|out| json::write_selected(text, out));
        }
        (Kind::Enum(labels), _) => labels.push_one(unsigned()?, field.in_key, row)?,
        (Kind::Set(labels), _) => labels.push_many(unsigned()?, field.in_key, row)?,
        (kind, &Sql::Date(year, month, day, hour, minute, second, micros)) => {
            let date = Date { year: year.into(), month: month.into(), day: day.into() };
            let time = Time {
                negative: false,
                hour: hour.into(),
                minute: minute.into(),
                second: second.into(),
                micros,
            };
            match *kind {
                Kind::Date => row.text_with(|out| date.write(out)),
                Kind::DateTime(digits) | Kind::Timestamp(digits) => {
                    row.text_with(|out| date.write_with(time, digits, out))
                }
                _ => return Err(DecodeError::Malformed),
            }
        }
        (&Kind::Time(digits), &Sql::Time(negative, days, hour, minute, second, micros)) => {
            let hour = days.saturating_mul(24).saturating_add(hour.into());
            let time = Time { negative, hour, minute: minute.into(), second: second.into(), micros };
            row.text_with(|out| time.write(digits, out));
        }
        (kind, Sql::Bytes(bytes)) if kind.is_string() => field.push_string(bytes, row)?,
        _ => return Err(DecodeError::Malformed),
    }
    Ok(())
}
