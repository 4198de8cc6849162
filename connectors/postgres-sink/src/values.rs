//! Names, types and values as PostgreSQL has them. Every value that it is given reads back as the source's.

use std::borrow::Cow;
use std::io::Write;

use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{DataType, Value, ValueKind};
use postgres_protocol::escape::escape_identifier;

const NAME_MAX_BYTES: usize = 63;
const SYSTEM_COLUMNS: [&str; 6] = ["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
const TIMESTAMP: &str = "timestamp without time zone";
/// Each type holds every value of those before it.
const WIDENINGS: [&[&str]; 3] =
    [&["smallint", "integer", "bigint", "numeric"], &["real", "double precision"], &["date", TIMESTAMP]];
/// Text cannot hold NUL, so that becomes the first of these noncharacters. The second goes before either where the source has it.
const NUL: char = '\u{fdd0}';
const ESCAPE: char = '\u{fdd1}';
const ZERO_DATE: &str = "-infinity";

/// A quoted name. One that the server would cut short ends in its checksum, and that of a system column in `_`.
pub(crate) fn identifier(name: &str) -> String {
    if name.len() <= NAME_MAX_BYTES {
        let suffix = if SYSTEM_COLUMNS.contains(&name) { "_" } else { "" };
        return escape_identifier(&format!("{name}{suffix}"));
    }
    let end = (0..=NAME_MAX_BYTES - 9).rfind(|end| name.is_char_boundary(*end)).unwrap_or_default();
    escape_identifier(&format!("{}_{:08x}", &name[..end], crc32fast::hash(name.as_bytes())))
}

/// The column's type, as `format_type` prints it.
pub(crate) fn type_for(source: &DataType) -> String {
    let integer = |bits| match bits {
        ..=16 => "smallint",
        17..=32 => "integer",
        33..=64 => "bigint",
        _ => "numeric(20,0)",
    };
    String::from(match *source {
        DataType::Integer { bits, is_unsigned } => integer(bits + u32::from(is_unsigned)),
        DataType::Bit(bits) => integer(bits + 1),
        DataType::Year => "smallint",
        DataType::Decimal { precision, scale } => return format!("numeric({precision},{scale})"),
        DataType::Float => "real",
        DataType::Double => "double precision",
        DataType::Date => "date",
        DataType::Time(_) => "interval",
        DataType::DateTime(_) => TIMESTAMP,
        DataType::Timestamp(_) => "timestamp with time zone",
        DataType::Json => "json",
        DataType::Uuid => "uuid",
        _ if source.value_kind() == ValueKind::Bytes => "bytea",
        _ => "text",
    })
}

/// A type that holds the values of both. A bare `numeric` keeps each value's scale, and text holds anything.
pub(crate) fn common_type<'a>(one: &'a str, other: &'a str) -> &'a str {
    if one == other {
        return one;
    }
    let bare = [one, other].map(|name| if name.starts_with("numeric(") { "numeric" } else { name });
    let types = WIDENINGS.iter().find(|types| bare.iter().all(|name| types.contains(name)));
    types.and_then(|types| types.iter().copied().rfind(|name| bare.contains(name))).unwrap_or("text")
}

/// Appends the text that the server reads as `value`, which is not NULL.
pub(crate) fn encode(value: Value<'_>, source: &DataType, out: &mut Vec<u8>) {
    let is_dated = matches!(source, DataType::Date | DataType::DateTime(_) | DataType::Timestamp(_));
    let written = match value {
        Value::Int(number) => write!(out, "{number}"),
        Value::UInt(number) => write!(out, "{number}"),
        Value::Float(number) => write!(out, "{number:e}"),
        Value::Double(number) => write!(out, "{number:e}"),
        Value::Bytes(bytes) => write!(out, "\\x{}", hex::encode(bytes)),
        Value::Text(text) if is_dated && !text.bytes().any(|byte| matches!(byte, b'1'..=b'9')) => {
            out.write_all(ZERO_DATE.as_bytes())
        }
        Value::Text(text) if !text.bytes().any(|byte| matches!(byte, 0 | 0xef)) => {
            out.write_all(text.as_bytes())
        }
        Value::Text(text) => text.chars().try_for_each(|char| match char {
            '\0' => write!(out, "{NUL}"),
            NUL | ESCAPE => write!(out, "{ESCAPE}{char}"),
            _ => write!(out, "{char}"),
        }),
        other => unreachable!("{other:?} has no text"),
    };
    written.expect("a vector takes any bytes");
}

/// The same as a text of its own, unless it is NULL.
pub(crate) fn to_text(value: Value<'_>, source: &DataType) -> Option<String> {
    let mut text = Vec::new();
    (value != Value::Null).then(|| encode(value, source, &mut text))?;
    String::from_utf8(text).ok()
}

/// Appends the value that the server prints as `text`. One that the source could not have is given as text, and so differs.
pub(crate) fn decode(text: Option<&str>, source: &DataType, out: &mut RowWriter<'_>) {
    let Some(text) = text else { return out.push(Value::Null) };
    let (bytes, restored);
    let value = match source.value_kind() {
        ValueKind::Bytes => {
            bytes = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
            bytes.as_deref().map(Value::Bytes)
        }
        ValueKind::Text => {
            restored = restore(text, source);
            Some(Value::Text(&restored))
        }
        number => number.parse(text.as_bytes()),
    };
    out.push(value.unwrap_or(Value::Text(text)));
}

fn restore<'a>(text: &'a str, source: &DataType) -> Cow<'a, str> {
    let (text, digits) = match (source, text) {
        (DataType::Date, ZERO_DATE) => ("0000-00-00", 0),
        (DataType::Date, _) => (text.strip_suffix(" 00:00:00").unwrap_or(text), 0),
        (DataType::DateTime(digits) | DataType::Timestamp(digits), ZERO_DATE) => {
            ("0000-00-00 00:00:00", *digits)
        }
        (DataType::Time(digits) | DataType::DateTime(digits) | DataType::Timestamp(digits), _) => {
            (text.strip_suffix("+00").unwrap_or(text), *digits)
        }
        _ if text.contains([NUL, ESCAPE]) => {
            let mut chars = text.chars();
            let next = || match chars.next()? {
                ESCAPE => chars.next(),
                NUL => Some('\0'),
                char => Some(char),
            };
            return std::iter::from_fn(next).collect();
        }
        _ => (text, 0),
    };
    // The server leaves out the zeros at the end of a fraction.
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if digits == 0 { text.into() } else { format!("{whole}.{fraction:0<0$}", digits as usize).into() }
}
