//! Writes one value as a format wants it.

use std::fmt::{Debug, LowerExp};
use std::io::Write;

use plimsoll_engine::source::RawValue;
use plimsoll_engine::{Column, DataType, Date, DateTime, Decimal, Time, Value};

use super::connect::ConnectType;
use super::{Reason, number};
use crate::Format;
use crate::state::Layout;

const NOT_IN_CALENDAR: &str =
    "holds a date that is not in the calendar, which Debezium's format cannot express";

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Encoding {
    Changelog,
    /// The same but for the escapes in text.
    Connect,
    Boolean,
    /// So many bytes, the lowest first.
    Bits(usize),
    /// A DECIMAL's digits as an integer, in the fewest bytes of two's complement.
    Unscaled {
        scale: usize,
    },
    Temporal(Temporal, ZeroDate),
    Geometry {
        is_point: bool,
    },
    Vector,
    /// Everything as a string.
    Canal,
    Year,
    EnumIndex(Vec<String>),
    SetMask(Vec<String>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Temporal {
    Days,
    Span,
    Milliseconds,
    Microseconds,
    Zoned,
}

/// What stands for a date whose month or day is zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ZeroDate {
    Null,
    Epoch,
    Refuse,
}

impl Encoding {
    /// That of the column in a record's value.
    pub(crate) fn of(layout: Layout, column: &Column) -> Self {
        match (layout.format, column.data_type()) {
            (Format::Plimsoll, _) => Self::Changelog,
            (Format::Debezium, _) => ConnectType::of(column, layout.decimals).encoding,
            (Format::Canal, DataType::Enum(labels)) => Self::EnumIndex(labels),
            (Format::Canal, DataType::Set(labels)) => Self::SetMask(labels),
            (Format::Canal, DataType::Year) => Self::Year,
            (Format::Canal, _) => Self::Canal,
        }
    }

    /// A stand-in for a zero date would give two rows the same key.
    pub(super) fn for_key(self) -> Self {
        match self {
            Self::Temporal(temporal, _) => Self::Temporal(temporal, ZeroDate::Refuse),
            other => other,
        }
    }

    /// Whether it writes each value that `old` takes as that does.
    pub(crate) fn extends(&self, old: &Self) -> bool {
        match (self, old) {
            (Self::EnumIndex(labels), Self::EnumIndex(old)) | (Self::SetMask(labels), Self::SetMask(old)) => {
                labels.starts_with(old)
            }
            _ => self == old,
        }
    }

    #[inline(always)]
    pub(super) fn write(&self, value: RawValue<'_>, out: &mut Vec<u8>) -> Result<(), Reason> {
        match (self, value) {
            (_, RawValue::Other(Value::Null)) => out.extend_from_slice(b"null"),
            (Self::Connect | Self::Canal, RawValue::Text(value)) => text(value, out),
            (Self::Connect | Self::Changelog, RawValue::Other(Value::Int(value))) => number(value, out),
            (Self::Connect | Self::Changelog, RawValue::Other(Value::UInt(value))) => number(value, out),
            (_, RawValue::Text(value)) => return self.convert_text(value, out),
            (_, RawValue::Other(value)) => return self.convert(value, out),
        }
        Ok(())
    }

    fn convert_text(&self, value: &[u8], out: &mut Vec<u8>) -> Result<(), Reason> {
        let index_of =
            |labels: &[String], label: &[u8]| labels.iter().position(|known| known.as_bytes() == label);
        let unlisted = || "holds a label that its type does not list".to_owned();
        match self {
            Self::Changelog => {
                return changelog(Value::Text(str::from_utf8(value).map_err(|_| mismatch())?), out);
            }
            Self::Unscaled { .. } => {
                return changelog(Value::Bytes(Decimal::parse(value).ok_or_else(mismatch)?.unscaled()), out);
            }
            Self::Temporal(temporal, zero) => return temporal.write(value, *zero, out),
            // The server stores an invalid label as index 0, and shows that as an empty one.
            Self::EnumIndex(labels) => match index_of(labels, value) {
                None if !value.is_empty() => return Err(unlisted()),
                index => in_quotes(index.map_or(0, |index| index + 1), out),
            },
            Self::SetMask(labels) => {
                let mut members = value.split(|byte| *byte == b',').filter(|_| !value.is_empty());
                let mask =
                    members.try_fold(0, |mask, member| Some(mask | 1_u64 << index_of(labels, member)?));
                in_quotes(mask.ok_or_else(unlisted)?, out);
            }
            _ => return Err(mismatch()),
        }
        Ok(())
    }

    fn convert(&self, value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Reason> {
        match (self, value) {
            (Self::Changelog | Self::Connect, value) => return changelog(value, out),
            (Self::Boolean, Value::UInt(bit)) => {
                out.extend_from_slice(if bit == 0 { b"false" } else { b"true" })
            }
            (Self::Bits(length), Value::UInt(bits)) => {
                return changelog(Value::Bytes(bits.to_le_bytes().get(..*length).ok_or_else(mismatch)?), out);
            }
            (Self::Geometry { is_point }, Value::Bytes(bytes)) => return geometry(bytes, *is_point, out),
            (Self::Vector, Value::Bytes(bytes)) => {
                out.push(b'[');
                for entry in bytes.as_chunks().0 {
                    changelog(Value::Float(f32::from_le_bytes(*entry)), out)?;
                    out.push(b',');
                }
                out.pop_if(|last| *last == b',');
                out.push(b']');
            }
            (Self::Year, Value::UInt(0)) => out.extend_from_slice(b"\"0000\""),
            (Self::Canal | Self::Year, Value::UInt(value)) => in_quotes(value, out),
            (Self::Canal, Value::Int(value)) => in_quotes(value, out),
            (Self::Canal, Value::Float(value)) => java_float(value, value.into(), out),
            (Self::Canal, Value::Double(value)) => java_float(value, value, out),
            (Self::Canal, Value::Bytes(bytes)) => {
                text(String::from_iter(bytes.iter().copied().map(char::from)).as_bytes(), out)
            }
            _ => return Err(mismatch()),
        }
        Ok(())
    }
}

impl Temporal {
    fn write(self, value: &[u8], zero: ZeroDate, out: &mut Vec<u8>) -> Result<(), Reason> {
        let count = match self {
            Self::Days | Self::Zoned => leading_date(value).and_then(Date::unix_days),
            Self::Span => Time::parse(value).map(|time| time.microseconds),
            Self::Milliseconds | Self::Microseconds => {
                DateTime::parse(value).and_then(DateTime::unix_microseconds)
            }
        };
        let is_zero = || self != Self::Span && leading_date(value).is_some_and(Date::is_zero);
        match (count, zero) {
            (Some(_), _) if self == Self::Zoned => {
                let (date, time) = value.get(..10).zip(value.get(11..)).ok_or_else(mismatch)?;
                [b"\"", date, b"T", time, b"Z\""].iter().for_each(|piece| out.extend_from_slice(piece));
            }
            (Some(count), _) if self == Self::Milliseconds => number(count.div_euclid(1000), out),
            (Some(count), _) => number(count, out),
            (None, ZeroDate::Null) if is_zero() => out.extend_from_slice(b"null"),
            (None, ZeroDate::Epoch) if is_zero() => {
                out.extend_from_slice(if self == Self::Zoned { b"\"1970-01-01T00:00:00Z\"" } else { b"0" });
            }
            (None, _) => return Err(NOT_IN_CALENDAR.to_owned()),
        }
        Ok(())
    }
}

/// The date of a DATE, a DATETIME or a TIMESTAMP.
#[inline]
pub(super) fn leading_date(text: &[u8]) -> Option<Date> {
    Date::parse(text.get(..10)?)
}

fn mismatch() -> Reason {
    "holds a value that does not fit its type".to_owned()
}

fn changelog(value: Value<'_>, out: &mut Vec<u8>) -> Result<(), Reason> {
    plimsoll_kit::json::write_value(value, out).map_err(|_| "holds a value that JSON cannot".to_owned())
}

fn in_quotes(value: impl itoa::Integer, out: &mut Vec<u8>) {
    out.push(b'"');
    number(value, out);
    out.push(b'"');
}

/// Writes UTF-8 as a string, with the escapes of Connect's converter, so that a key has the same bytes and so the same partition.
#[inline]
pub(super) fn text(value: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    // With no early exit, the compiler looks at many bytes at once.
    match value
        .iter()
        .fold(false, |any, &byte| any | !(0x20..0xf0).contains(&byte) | (byte == b'"') | (byte == b'\\'))
    {
        false => out.extend_from_slice(value),
        true => escape(value, out),
    }
    out.push(b'"');
}

fn escape(value: &[u8], out: &mut Vec<u8>) {
    for char in str::from_utf8(value).expect("a row's text is UTF-8").chars() {
        match char {
            '"' | '\\' => out.extend_from_slice(&[b'\\', char as u8]),
            '\u{8}' => out.extend_from_slice(b"\\b"),
            '\t' => out.extend_from_slice(b"\\t"),
            '\n' => out.extend_from_slice(b"\\n"),
            '\u{c}' => out.extend_from_slice(b"\\f"),
            '\r' => out.extend_from_slice(b"\\r"),
            ' '..='\u{7f}' => out.push(char as u8),
            '\u{80}'..='\u{ffff}' => out.extend_from_slice(char.encode_utf8(&mut [0; 4]).as_bytes()),
            _ => char.encode_utf16(&mut [0; 2]).iter().for_each(|unit| drop(write!(out, "\\u{unit:04X}"))),
        }
    }
}

/// The server keeps a geometry as its SRID and then its WKB, both with the lowest byte first.
fn geometry(bytes: &[u8], is_point: bool, out: &mut Vec<u8>) -> Result<(), Reason> {
    let (srid, wkb) = bytes.split_first_chunk().ok_or_else(mismatch)?;
    out.push(b'{');
    for (lead, at) in [("\"x\":", 5), ("\"y\":", 13)].into_iter().filter(|_| is_point) {
        out.extend_from_slice(lead.as_bytes());
        let axis = wkb.get(at..).and_then(<[u8]>::first_chunk).ok_or_else(mismatch)?;
        changelog(Value::Double(f64::from_le_bytes(*axis)), out)?;
        out.push(b',');
    }
    out.extend_from_slice(b"\"wkb\":");
    changelog(Value::Bytes(wkb), out)?;
    out.extend_from_slice(b",\"srid\":");
    match u32::from_le_bytes(*srid) {
        0 => out.extend_from_slice(b"null"),
        srid => number(srid, out),
    }
    out.extend_from_slice(if is_point { b"}" } else { br#","extensions":null}"# });
    Ok(())
}

/// Writes it in quotes as Java's `toString` does.
fn java_float(value: impl Debug + LowerExp, size: f64, out: &mut Vec<u8>) {
    if size == 0.0 || (1e-3..1e7).contains(&size.abs()) {
        return drop(write!(out, "\"{value:?}\""));
    }
    let text = format!("{value:e}");
    let (digits, exponent) = text.split_once('e').unwrap_or((&text, "0"));
    drop(write!(out, "\"{digits}{}E{exponent}\"", if digits.contains('.') { "" } else { ".0" }));
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use base64::engine::general_purpose::STANDARD;

    use super::*;

    fn encoded(encoding: &Encoding, value: RawValue<'_>) -> Result<String, Reason> {
        let mut out = Vec::new();
        encoding.write(value, &mut out).map(|()| serde_json::from_slice(&out).unwrap())
    }

    #[test]
    fn a_decimal_is_base64() {
        let text = encoded(&Encoding::Unscaled { scale: 2 }, RawValue::Text(b"-1.29")).unwrap();
        assert_eq!(STANDARD.decode(text).unwrap(), [255, 127]);
    }

    #[test]
    fn any_text_reads_back() {
        let all = String::from_iter(('\0'..'\u{900}').chain(['\u{ffff}', '😀']));
        assert_eq!(encoded(&Encoding::Connect, RawValue::Text(all.as_bytes())).unwrap(), all);
    }

    #[test]
    fn canal_writes_as_java_does() {
        let double = |value| encoded(&Encoding::Canal, RawValue::Other(Value::Double(value))).unwrap();
        assert_eq!([0.0, 2.0, 0.001, 1e7, -1.5e-4].map(double), ["0.0", "2.0", "0.001", "1.0E7", "-1.5E-4"]);
        assert_eq!(encoded(&Encoding::Canal, RawValue::Other(Value::Bytes(b"a\xff"))).unwrap(), "aÿ");
        let labels: Vec<String> = ["a", "b", "c"].map(String::from).into();
        assert_eq!(encoded(&Encoding::SetMask(labels.clone()), RawValue::Text(b"a,c")).unwrap(), "5");
        assert_eq!(encoded(&Encoding::EnumIndex(labels.clone()), RawValue::Text(b"c")).unwrap(), "3");
        assert!(encoded(&Encoding::EnumIndex(labels), RawValue::Text(b"d")).is_err());
    }

    #[test]
    fn a_zero_date_is_no_key() {
        let encoding = Encoding::Temporal(Temporal::Zoned, ZeroDate::Epoch);
        let zero = RawValue::Text(b"0000-00-00 00:00:00");
        assert_eq!(encoded(&encoding, zero).unwrap(), "1970-01-01T00:00:00Z");
        assert!(encoded(&encoding.for_key(), zero).is_err());
    }
}
