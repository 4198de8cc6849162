//! DECIMAL values, with the column's scale and no padding.

use super::digits;
use crate::reader::{Flaw, Reader};

/// The bytes that a group of so many digits takes.
const GROUP_BYTES: [usize; 10] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

/// Reads the binary form: big-endian groups of nine digits outward from the point, with the first bit flipped,
/// and every bit flipped if the number is negative.
pub(crate) fn write_binary(
    reader: &mut Reader<'_>,
    precision: u8,
    scale: u8,
    out: &mut Vec<u8>,
) -> Result<(), Flaw> {
    let whole = usize::from(precision.checked_sub(scale).ok_or(Flaw::Malformed)?);
    let scale = usize::from(scale);
    let negative = reader.0.first().ok_or(Flaw::Malformed)? & 0x80 == 0;
    let mut first = true;
    let mut group = |width: usize, out: &mut Vec<u8>| {
        if width > 0 {
            let bits = 8 * GROUP_BYTES[width];
            let sign = u64::from(std::mem::take(&mut first)) << (bits - 1);
            let flip = if negative { (1 << bits) - 1 } else { 0 };
            digits((reader.be(GROUP_BYTES[width])? ^ sign ^ flip) as u32, width, out);
        }
        Ok(())
    };
    if negative {
        out.push(b'-');
    }
    let start = out.len();
    out.push(b'0');
    group(whole % 9, out)?;
    (0..whole / 9).try_for_each(|_| group(9, out))?;
    let zeros = leading_zeros(&out[start..]);
    out.drain(start..start + zeros);
    if scale > 0 {
        out.push(b'.');
        (0..scale / 9).try_for_each(|_| group(9, out))?;
        group(scale % 9, out)?;
    }
    Ok(())
}

/// Drops the padding of a ZEROFILL column from the server's text.
pub(crate) fn unpadded(text: &[u8]) -> &[u8] {
    &text[leading_zeros(text)..]
}

/// How many zeros stand before another digit.
fn leading_zeros(text: &[u8]) -> usize {
    text.windows(2).take_while(|pair| pair[0] == b'0' && pair[1].is_ascii_digit()).count()
}
