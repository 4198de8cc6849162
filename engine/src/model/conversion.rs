//! Carries a value over into a column of another type, as a stand-in until a repair gives the source's own.

use serde::{Deserialize, Serialize};

use super::row::{RowWriter, Value};

/// Which [`Value`] a column's cells are, unless they are NULL.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ValueKind {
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

/// A column that has kept its name, and whose old values may not fit it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Conversion {
    /// Its index among the new columns.
    #[serde(rename = "place")]
    pub index: usize,
    /// Its index among the old ones.
    pub was: usize,
    /// What its cells were.
    pub from: ValueKind,
    /// What they are now.
    pub into: ValueKind,
}

impl Conversion {
    /// Whether each value stays the same number, text or bytes.
    pub fn keeps_values(&self) -> bool {
        self.from == self.into || self.from.is_integer() && self.into.is_integer()
    }
}

impl ValueKind {
    /// Whether it is an integer, signed or not.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int | Self::UInt)
    }

    /// Reads a value of this kind: a number from its digits, and a string as it is. An integer that cannot have this sign has the
    /// other, since a sink may hold such a value while its table is read again.
    #[inline]
    pub fn parse(self, raw: &[u8]) -> Option<Value<'_>> {
        let text = || str::from_utf8(raw).ok();
        let signed = || text()?.parse().ok().map(Value::Int);
        let unsigned = || text()?.parse().ok().map(Value::UInt);
        match self {
            Self::Int => signed().or_else(unsigned),
            Self::UInt => unsigned().or_else(signed),
            Self::Float => text()?.parse().ok().map(Value::Float),
            Self::Double => text()?.parse().ok().map(Value::Double),
            Self::Text => text().map(Value::Text),
            Self::Bytes => Some(Value::Bytes(raw)),
        }
    }

    /// Appends `value` as this kind. Returns false, and appends nothing, if it cannot be one.
    #[doc(hidden)]
    pub fn push(self, value: Value<'_>, out: &mut RowWriter<'_>) -> bool {
        let printed;
        let bytes = match value {
            Value::Null => return false,
            Value::Text(text) => text.as_bytes(),
            Value::Bytes(bytes) => bytes,
            number => {
                printed = match number {
                    Value::Int(number) => number.to_string(),
                    Value::UInt(number) => number.to_string(),
                    Value::Float(number) if self == Self::Double => f64::from(number).to_string(),
                    Value::Float(number) => number.to_string(),
                    Value::Double(number) => number.to_string(),
                    other => unreachable!("{other:?} is no number"),
                };
                printed.as_bytes()
            }
        };
        let text = str::from_utf8(bytes).ok();
        let real = || text?.parse::<f64>().ok().filter(|number| number.is_finite());
        let integer = || text?.parse::<i128>().ok().or_else(|| Some(real()?.round() as i128));
        let converted = match self {
            Self::Int => integer().and_then(|number| number.try_into().ok()).map(Value::Int),
            Self::UInt => integer().and_then(|number| number.try_into().ok()).map(Value::UInt),
            Self::Float => {
                real().map(|number| number as f32).filter(|number| number.is_finite()).map(Value::Float)
            }
            Self::Double => real().map(Value::Double),
            Self::Text => text.map(Value::Text),
            Self::Bytes => Some(Value::Bytes(bytes)),
        };
        converted.map(|value| out.push(value)).is_some()
    }
}
