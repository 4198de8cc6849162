//! Writes values as the server prints them. Copied and streamed rows both come through here.

pub(crate) mod address;
pub(crate) mod decimal;
pub(crate) mod json;
pub(crate) mod time;

/// Appends the last `width` decimal digits of `number`.
#[inline]
fn digits(mut number: u32, width: usize, out: &mut Vec<u8>) {
    let mut text = [0; 9];
    let end = out.len() + width;
    for index in text[..width].iter_mut().rev() {
        *index = b'0' + (number % 10) as u8;
        number /= 10;
    }
    // A copy of a fixed length needs no call.
    out.extend_from_slice(&text);
    out.truncate(end);
}

/// The last two decimal digits of `number`.
#[inline]
fn pair(number: u32) -> [u8; 2] {
    [b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

#[inline]
fn integer(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}
