//! Writes a value so that the server stores exactly it.

use plimsoll_engine::Value;
use plimsoll_engine::source::RawValue;

use super::json;
use crate::schema::{Family, Type};

/// How the values of one column are written, given its type in the source and its type in the sink.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Style {
    Plain,
    /// A string would be compared with it as a double.
    Decimal,
    /// A number would be compared with it as a double.
    Text,
    Json,
    /// An ENUM for which empty text is no label, but the invalid value.
    Labelled,
    /// A FLOAT or DOUBLE with declared digits, which may store a little more than this, its greatest value.
    Bounded(f64),
}

impl Style {
    pub(crate) fn of(source: &Type, sink: &Type) -> Self {
        match sink.family {
            Family::Decimal if source.family == Family::Decimal => Self::Decimal,
            Family::Text | Family::Bytes => Self::Text,
            Family::Json => Self::Json,
            Family::Enum if !sink.labels.contains(&String::new()) => Self::Labelled,
            Family::Float if sink.sizes.len() == 2 => {
                let power = |exponent: u32| (0..exponent).fold(1.0, |power: f64, _| power * 10.0);
                Self::Bounded(power(sink.size(0).saturating_sub(sink.size(1))) - 1.0 / power(sink.size(1)))
            }
            _ => Self::Plain,
        }
    }

    /// Returns whether the server warns as it stores the value, though it stores it exactly.
    #[inline]
    pub(crate) fn push(self, value: RawValue<'_>, out: &mut Vec<u8>) -> bool {
        let text = match value {
            RawValue::Text(text) => text,
            RawValue::Other(Value::Text(text)) => text.as_bytes(),
            RawValue::Other(value) => {
                self.push_other(value, out);
                return false;
            }
        };
        match self {
            Self::Decimal if is_decimal(text) => out.extend_from_slice(text),
            Self::Json => json::push(text, out),
            _ => push_text(text, out),
        }
        self == Self::Labelled && text.is_empty()
    }

    #[inline]
    fn push_other(self, value: Value<'_>, out: &mut Vec<u8>) {
        let mut digits = |digits: &str| match self {
            Self::Text => push_text(digits.as_bytes(), out),
            _ => out.extend_from_slice(digits.as_bytes()),
        };
        match value {
            Value::Int(number) => digits(itoa::Buffer::new().format(number)),
            Value::UInt(number) => digits(itoa::Buffer::new().format(number)),
            // The server reads every number as a double, and a FLOAT's own digits would be rounded twice.
            Value::Float(number) => self.push_float(number.into(), out),
            Value::Double(number) => self.push_float(number, out),
            Value::Bytes(bytes) => {
                out.extend_from_slice(b"X'");
                let start = out.len();
                out.resize(start + 2 * bytes.len(), 0);
                hex::encode_to_slice(bytes, &mut out[start..]).expect("each byte has room for two digits");
                out.push(b'\'');
            }
            Value::Null => out.extend_from_slice(b"NULL"),
            other => unreachable!("{other:?} is text"),
        }
    }

    fn push_float(self, number: f64, out: &mut Vec<u8>) {
        let number = if let Self::Bounded(max) = self { number.clamp(-max, max) } else { number };
        let mut buffer = ryu::Buffer::new();
        let text = buffer.format(number);
        out.extend_from_slice(text.as_bytes());
        // With no exponent it would be a DECIMAL, which has no negative zero.
        if !text.contains('e') {
            out.extend_from_slice(b"e0");
        }
    }

    /// The literal, and what [`push`](Self::push) returns.
    pub(crate) fn format(self, value: Value<'_>) -> (String, bool) {
        let mut out = Vec::new();
        let warns = self.push(RawValue::Other(value), &mut out);
        (String::from_utf8(out).expect("a literal is text"), warns)
    }
}

fn is_decimal(text: &[u8]) -> bool {
    let digits = text.strip_prefix(b"-").unwrap_or(text);
    digits.first().is_some_and(u8::is_ascii_digit)
        && digits.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'.'))
}

/// Doubling both signs keeps text inside its quotes under any `sql_mode`.
#[inline]
pub(super) fn push_text(mut text: &[u8], out: &mut Vec<u8>) {
    out.push(b'\'');
    while let Some(position) = memchr::memchr2(b'\'', b'\\', text) {
        out.extend_from_slice(&text[..=position]);
        out.push(text[position]);
        text = &text[position + 1..];
    }
    out.extend_from_slice(text);
    out.push(b'\'');
}

pub(crate) fn quoted(text: &str) -> String {
    Style::Plain.format(Value::Text(text)).0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(quoted(r"a'); --\"), r"'a''); --\\'");
        assert_eq!(Style::Plain.format(Value::Bytes(b"'\xf0")).0, "X'27f0'");
        assert_eq!(Style::Decimal.format(Value::Text("-0.50")).0, "-0.50");
        assert_eq!(Style::Decimal.format(Value::Text("1--1")).0, "'1--1'");
    }
}
