//! Writes a JSON document so that the server prints it again as it is.
//!
//! MySQL's JSON parser reads every fraction as a double, and may be off in the last bit of a long one. So a document with a
//! DECIMAL or a long double is put together from SQL values, which are read exactly.

use super::literal::push_text;

/// So many digits, and their power of ten, are exact as doubles, and one division rounds correctly.
const EXACT_DIGITS: usize = 15;
/// As MySQL 5.7 prints that double. It would be read as an integer, which has no such value.
const NEGATIVE_ZERO: &str = "-0";

pub(super) fn push(document: &[u8], out: &mut Vec<u8>) {
    let is_inexact = |token: &[u8]| matches!(token[0], b'-' | b'0'..=b'9') && !is_parsed_exactly(token);
    let start = out.len();
    if !tokens(document).any(is_inexact) || push_built(document, out).is_none() {
        out.truncate(start);
        push_text(document, out);
    }
}

/// `None` if it is not JSON, which the server is left to say.
fn push_built(document: &[u8], out: &mut Vec<u8>) -> Option<()> {
    serde_json::from_slice::<serde::de::IgnoredAny>(document).ok()?;
    out.extend_from_slice(b"CAST(");
    for token in tokens(document) {
        let text = str::from_utf8(token).ok()?;
        match text {
            "{" => out.extend_from_slice(b"JSON_OBJECT("),
            "[" => out.extend_from_slice(b"JSON_ARRAY("),
            "}" | "]" => out.push(b')'),
            ":" | "," => out.push(b','),
            "true" | "false" | "null" => out.extend_from_slice(format!("CAST('{text}' AS JSON)").as_bytes()),
            _ if text.starts_with('"') => {
                push_text(serde_json::from_str::<String>(text).ok()?.as_bytes(), out)
            }
            _ => {
                out.extend_from_slice(token);
                out.extend_from_slice(if is_plain_double(text) { b"e0" } else { b"" });
            }
        }
    }
    out.extend_from_slice(b" AS JSON)");
    Some(())
}

fn is_parsed_exactly(number: &[u8]) -> bool {
    let text = str::from_utf8(number).unwrap_or_default();
    if text == NEGATIVE_ZERO {
        return false;
    }
    text.parse::<i64>().is_ok()
        || text.parse::<u64>().is_ok()
        || number.iter().filter(|byte| byte.is_ascii_digit()).count() <= EXACT_DIGITS && is_plain_double(text)
}

/// Whether the server prints some double in this way, with no exponent.
fn is_plain_double(text: &str) -> bool {
    let Ok(number) = text.parse::<f64>() else { return false };
    match text.strip_suffix(".0") {
        Some(whole) => number.abs() < 1e15 && number.to_string() == whole,
        // Where two texts of the shortest length read back, the server and `ryu` take the nearer.
        None if text.contains('.') && !text.contains(['e', 'E']) && number.abs() >= 1e-15 => {
            let digits = |text: &str| -> String {
                let mantissa = text.split('e').next().unwrap_or_default();
                mantissa.chars().filter(char::is_ascii_digit).skip_while(|digit| *digit == '0').collect()
            };
            digits(text) == digits(ryu::Buffer::new().format(number))
        }
        None => text == NEGATIVE_ZERO,
    }
}

fn tokens(mut rest: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        rest = rest.trim_ascii_start();
        let length = match rest.first()? {
            b'{' | b'}' | b'[' | b']' | b':' | b',' => 1,
            b'"' => string_length(rest),
            _ => rest
                .iter()
                .take_while(|byte| !b"{}[]:,\"".contains(byte) && !byte.is_ascii_whitespace())
                .count(),
        };
        rest.split_off(..length)
    })
}

fn string_length(text: &[u8]) -> usize {
    let mut end = 1;
    while let Some(position) = text.get(end..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if text[end + position] == b'"' {
            return end + position + 1;
        }
        end += position + 2;
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(document: &str) -> String {
        let mut out = Vec::new();
        push(document.as_bytes(), &mut out);
        String::from_utf8(out).expect("it is text")
    }

    #[test]
    fn only_a_document_with_an_inexact_number_is_built() {
        assert_eq!(written(r#"{"a\"1.50": [1, -2.5, 3.0]}"#), r#"'{"a\\"1.50": [1, -2.5, 3.0]}'"#);
        assert_eq!(
            written(r#"{"it's": [1.50, 0.30000000000000004, 1e-20, null]}"#),
            "CAST(JSON_OBJECT('it''s',JSON_ARRAY(1.50,0.30000000000000004e0,1e-20,CAST('null' AS JSON))) AS JSON)"
        );
        assert_eq!(written("[0, -0]"), "CAST(JSON_ARRAY(0,-0e0) AS JSON)");
        assert_eq!(written("[1.50); DO (1]"), "'[1.50); DO (1]'");
    }
}
