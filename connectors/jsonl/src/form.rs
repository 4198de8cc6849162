//! Reads a value back from its JSON.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll_engine::Value;
use plimsoll_engine::source::RowWriter;
use serde::Deserialize;
use serde_json::value::RawValue;

/// Which [`Value`] a column's cells are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// [`Value::Int`].
    Int,
    /// [`Value::UInt`].
    UInt,
    /// [`Value::Float`].
    Float,
    /// [`Value::Double`].
    Double,
    /// [`Value::Text`].
    Text,
    /// [`Value::Bytes`].
    Bytes,
}

impl Form {
    /// The form of a column of this type.
    pub fn of(sql_type: &str) -> Self {
        match sql_type.split([' ', '(']).next().unwrap_or_default() {
            "year" | "bit" => Self::UInt,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" if sql_type.contains("unsigned") => {
                Self::UInt
            }
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" => Self::Int,
            "float" => Self::Float,
            "double" => Self::Double,
            "vector" => Self::Bytes,
            name if name.starts_with("geom") => Self::Bytes,
            name if ["binary", "blob", "point", "linestring", "polygon"]
                .iter()
                .any(|end| name.ends_with(end)) =>
            {
                Self::Bytes
            }
            _ => Self::Text,
        }
    }

    /// A number that cannot have its column's sign has the other. A sink may hold such a one while its table is read again.
    pub fn integer(self, digits: &str) -> Option<Value<'static>> {
        let (signed, unsigned) =
            (|| digits.parse().ok().map(Value::Int), || digits.parse().ok().map(Value::UInt));
        if self == Self::UInt { unsigned().or_else(signed) } else { signed().or_else(unsigned) }
    }

    /// Appends `cell` to a row, unless it is not how a value of this form is written.
    pub fn push(self, cell: &RawValue, out: &mut Vec<u8>) -> Option<()> {
        #[derive(Deserialize)]
        struct Text<'a>(#[serde(borrow)] Cow<'a, str>);
        let (cell, mut row) = (cell.get(), RowWriter::new(out));
        let text = || serde_json::from_str(cell).ok().map(|Text(text)| text);
        match self {
            _ if cell == "null" => row.push(Value::Null),
            Self::Int | Self::UInt => row.push(self.integer(cell)?),
            Self::Float => row.push(Value::Float(cell.parse().ok()?)),
            Self::Double => row.push(Value::Double(cell.parse().ok()?)),
            Self::Text => row.push(Value::Text(&text()?)),
            Self::Bytes => row.bytes_with(|out| STANDARD.decode_vec(text()?.as_bytes(), out).ok())?,
        }
        Some(())
    }
}
