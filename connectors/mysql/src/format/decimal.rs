//! DECIMAL values, with the column's scale and no padding.

use super::digits;
use crate::reader::{DecodeError, Reader};

/// The bytes that a group of so many digits takes.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// Reads the binary form: big-endian groups of nine digits outward from the point, with the first bit flipped,
/// and every bit flipped if the number is negative.
pub(crate) fn write_binary(
    reader: &mut Reader<'_>,
    precision: u8,
    scale: u8,
    out: &mut Vec<u8>,
) -> Result<(), DecodeError> {
    let whole = usize::from(precision.checked_sub(scale).ok_or(DecodeError::Malformed)?);
    let scale = usize::from(scale);
    let negative = reader.0.first().ok_or(DecodeError::Malformed)? & 0x80 == 0;
    let mut first = true;
    let mut group = |width: usize| {
        let bits = 8 * GROUP_BYTES[width];
        let sign = u64::from(std::mem::take(&mut first)) << (bits - 1);
        let flip = if negative { (1 << bits) - 1 } else { 0 };
        Ok((reader.be(GROUP_BYTES[width])? ^ sign ^ flip) as u32)
    };
    if negative {
        out.push(b'-');
    }
    let start = out.len();
    let mut left = whole;
    while left > 0 {
        let width = (left - 1) % 9 + 1;
        match (group(width)?, out.len() == start) {
            (0, true) => {}
            (number, true) => digits(number, width.min(number.ilog10() as usize + 1), out),
            (number, false) => digits(number, width, out),
        }
        left -= width;
    }
    if out.len() == start {
        out.push(b'0');
    }
    if scale > 0 {
        out.push(b'.');
    }
    for done in (0..scale).step_by(9) {
        let width = (scale - done).min(9);
        digits(group(width)?, width, out);
    }
    Ok(())
}

/// Drops the padding of a ZEROFILL column from the server's text.
#[inline]
pub(crate) fn unpadded(text: &[u8]) -> &[u8] {
    &text[text.windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit()).count()..]
}
