//! Prints MySQL's binary JSON byte for byte as a SELECT does, so that a streamed document equals a copied one.

use base64::Engine;

use super::time::{Time, unpack_datetime};
use super::{decimal, integer};
use crate::reader::{DecodeError, Reader};

/// The server refuses documents deeper than 100.
const DEPTH_MAX: usize = 150;

/// With `bare_doubles`, a whole double gets no `.0`, as on MySQL 5.7.
pub(crate) fn write(document: &[u8], bare_doubles: bool, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    // A NOT NULL column that was given no value holds no bytes.
    let (&kind, value) = document.split_first().unwrap_or((&LITERAL, &[0]));
    let start = out.len();
    // Values are found by offset, so a damaged document could name the same bytes over and over.
    Printer { limit_bytes: start + 16 * document.len() + 256, bare_doubles, out }.value(kind, value, 0)?;
    str::from_utf8(&out[start..]).map(drop).map_err(|_| DecodeError::NotText)
}

/// Appends a document as a SELECT gave it. MySQL 5.7 leaves two control characters unescaped, which is not JSON.
pub(crate) fn write_selected(text: &str, out: &mut Vec<u8>) {
    for piece in text.as_bytes().split_inclusive(|&byte| byte < 0x20) {
        match piece {
            [plain @ .., control @ ..0x20] => {
                out.extend_from_slice(plain);
                escape(*control, out);
            }
            plain => out.extend_from_slice(plain),
        }
    }
}

const LITERAL: u8 = 4;

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    limit_bytes: usize,
    bare_doubles: bool,
}

impl Printer<'_> {
    fn value(&mut self, kind: u8, data: &[u8], depth: usize) -> Result<(), DecodeError> {
        if depth > DEPTH_MAX || self.out.len() > self.limit_bytes {
            return Err(DecodeError::Malformed);
        }
        let mut reader = Reader(data);
        match kind {
            0..=3 => self.container(kind < 2, 2 << (kind & 1), data, depth)?,
            LITERAL => {
                let literal = ["null", "true", "false"]
                    .get(usize::from(reader.byte()?))
                    .ok_or(DecodeError::Malformed)?;
                self.out.extend_from_slice(literal.as_bytes());
            }
            5 => integer(reader.le(2)? as i16, self.out),
            6 => integer(reader.le(2)?, self.out),
            7 => integer(reader.le(4)? as i32, self.out),
            8 => integer(reader.le(4)?, self.out),
            9 => integer(reader.le(8)? as i64, self.out),
            10 => integer(reader.le(8)?, self.out),
            11 => double(f64::from_bits(reader.le(8)?), self.bare_doubles, self.out)?,
            12 => string(variable_length(&mut reader)?, self.out),
            15 => opaque(reader.byte()?, variable_length(&mut reader)?, self.out)?,
            _ => return Err(DecodeError::Malformed),
        }
        Ok(())
    }

    /// `width` is the size of the container's counts and offsets.
    fn container(
        &mut self,
        is_object: bool,
        width: usize,
        data: &[u8],
        depth: usize,
    ) -> Result<(), DecodeError> {
        let at = |offset: u64| data.get(offset as usize..).ok_or(DecodeError::Malformed);
        let mut values = Reader(data);
        let count = values.le(width)? as usize;
        values.take(width)?;
        let mut keys = Reader(values.take(if is_object { count * (width + 2) } else { 0 })?);
        self.out.push(if is_object { b'{' } else { b'[' });
        for index in 0..count {
            if index > 0 {
                self.out.extend_from_slice(b", ");
            }
            if is_object {
                let offset = keys.le(width)?;
                let length = keys.le(2)?;
                string(Reader(at(offset)?).take(length as usize)?, self.out);
                self.out.extend_from_slice(b": ");
            }
            let kind = values.byte()?;
            let slot = values.take(width)?;
            let inlined = matches!(kind, 4..=6) || matches!(kind, 7 | 8) && width == 4;
            self.value(kind, if inlined { slot } else { at(Reader(slot).le(width)?)? }, depth + 1)?;
        }
        self.out.push(if is_object { b'}' } else { b']' });
        Ok(())
    }
}

/// Bytes after a length that takes seven bits from each of its own bytes.
fn variable_length<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8], DecodeError> {
    let mut length = 0;
    for shift in (0..35).step_by(7) {
        let byte = reader.byte()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return reader.take(length);
        }
    }
    Err(DecodeError::Malformed)
}

fn string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    text.iter().for_each(|&byte| escape(byte, out));
    out.push(b'"');
}

#[inline]
fn escape(byte: u8, out: &mut Vec<u8>) {
    match byte {
        b'"' | b'\\' => out.extend_from_slice(&[b'\\', byte]),
        8 => out.extend_from_slice(b"\\b"),
        12 => out.extend_from_slice(b"\\f"),
        b'\n' => out.extend_from_slice(b"\\n"),
        b'\r' => out.extend_from_slice(b"\\r"),
        b'\t' => out.extend_from_slice(b"\\t"),
        ..0x20 => out.extend_from_slice(format!("\\u{byte:04x}").as_bytes()),
        _ => out.push(byte),
    }
}

/// The shortest digits that read back, laid out by the server's rule for when to use an exponent.
fn double(number: f64, bare: bool, out: &mut Vec<u8>) -> Result<(), DecodeError> {
    if !number.is_finite() {
        return Err(DecodeError::Malformed);
    }
    let (digits, point) = shortest_digits(number.abs());
    let count = digits.len() as i32;
    let zeros = |count: i32| "0".repeat(count as usize);
    let text = match point {
        -14..=0 if count - point <= 32 => format!("0.{}{digits}", zeros(-point)),
        1.. if point < count => format!("{}.{}", &digits[..point as usize], &digits[point as usize..]),
        1..=15 => format!("{digits}{}{}", zeros(point - count), if bare { "" } else { ".0" }),
        _ if count == 1 => format!("{digits}e{}", point - 1),
        _ => format!("{}.{}e{}", &digits[..1], &digits[1..], point - 1),
    };
    if number.is_sign_negative() {
        out.push(b'-');
    }
    out.extend_from_slice(text.as_bytes());
    Ok(())
}

/// The significant digits of a number that is not negative, and how many of them stand before the point.
fn shortest_digits(number: f64) -> (String, i32) {
    let mut buffer = ryu::Buffer::new();
    let text = buffer.format_finite(number);
    let (mantissa, exponent) = text.split_once('e').unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let significant = all.trim_start_matches('0');
    let point = exponent.parse().unwrap_or(0) + whole.len() as i32 - (all.len() - significant.len()) as i32;
    match significant.trim_end_matches('0') {
        "" => ("0".to_owned(), 1),
        digits => (digits.to_owned(), point),
    }
}

/// A value of an SQL type that JSON lacks. `column_type` is the protocol's number for that type.
fn opaque(column_type: u8, data: &[u8], out: &mut Vec<u8>) -> Result<(), DecodeError> {
    let mut reader = Reader(data);
    if column_type == 246 {
        let precision = reader.byte()?;
        let scale = reader.byte()?;
        return decimal::write_binary(&mut reader, precision, scale, out);
    }
    out.push(b'"');
    match column_type {
        10 => unpack_datetime(reader.le(8)?).0.write(out),
        11 => Time::unpack(reader.le(8)? as i64).write(6, out),
        7 | 12 => {
            let (date, time) = unpack_datetime(reader.le(8)?);
            date.write_with(time, 6, out);
        }
        _ => {
            let lines: Vec<_> =
                data.chunks(57).map(|line| base64::engine::general_purpose::STANDARD.encode(line)).collect();
            out.extend_from_slice(format!("base64:type{column_type}:{}", lines.join("\\n")).as_bytes());
        }
    }
    out.push(b'"');
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// An object that holds an array of a literal, a string, a double, a decimal and a time.
    const DOCUMENT: &[u8] = b"\0\x01\0\x39\0\x0b\0\x01\0\x02\x0c\0k\x05\0\x2d\0\
        \x04\x01\0\x0c\x13\0\x0b\x15\0\x0f\x1d\0\x0f\x23\0\
        \x01\n\0\0\0\0\0\0\xf0\x3f\xf6\x04\x03\x01\x73\xfa\x0b\x08\x01\0\0\0\0\0\0\0";

    fn printed(document: &[u8]) -> Result<String, DecodeError> {
        let mut out = Vec::new();
        write(document, false, &mut out).map(|()| String::from_utf8(out).expect("it was checked"))
    }

    #[test]
    fn a_document_prints_as_the_server_does() {
        assert_eq!(printed(DOCUMENT).as_deref(), Ok(r#"{"k": [true, "\n", 1.0, -12.5, "00:00:00.000001"]}"#));
    }

    #[test]
    fn a_document_that_holds_itself_is_refused() {
        assert_eq!(printed(b"\x02\x01\0\x07\0\x02\0\0"), Err(DecodeError::Malformed));
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(3000))]

        #[test]
        fn a_damaged_document_gives_text_or_an_error(edits in vec((0..DOCUMENT.len(), any::<u8>()), 1..4)) {
            let mut document = DOCUMENT.to_vec();
            edits.into_iter().for_each(|(index, byte)| document[index] = byte);
            drop(printed(&document));
        }
    }
}
