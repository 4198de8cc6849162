//! MariaDB's compressed events, in which the rows or the statement's text are deflated, and its COMPRESSED columns.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::{DeflateDecoder, ZlibDecoder};

use super::kind;
use crate::reader::Reader;

/// No server sends a larger event.
const INFLATED_MAX_BYTES: u64 = 1 << 30;

/// The type and body that a row event would have had uncompressed. `None` if it is not compressed, or is damaged.
pub(super) fn rows(compressed_kind: u8, event: &[u8]) -> Option<(u8, Vec<u8>)> {
    let kind = match compressed_kind.checked_sub(kind::MARIADB_COMPRESSED_ROWS_FIRST)? {
        index @ 0..3 => kind::WRITE_ROWS_V1 + index,
        index => kind::WRITE_ROWS + index - 3,
    };
    let mut reader = Reader(event);
    super::rows::read_header(&mut reader, kind).ok()?;
    let header = &event[..event.len() - reader.0.len()];
    Some((kind, append(reader, header.to_vec())?))
}

pub(super) fn statement(deflated: &[u8]) -> Option<Vec<u8>> {
    append(Reader(deflated), Vec::new())
}

/// A short value, or one that would not shrink, is stored as it is after a zero.
pub(super) fn value(stored: &[u8]) -> Option<Cow<'_, [u8]>> {
    match stored {
        [] => Some(Cow::Borrowed(stored)),
        [0, plain @ ..] => Some(Cow::Borrowed(plain)),
        _ => append(Reader(stored), Vec::new()).map(Cow::Owned),
    }
}

/// The output grows as it is made, so a false length reserves nothing.
fn append(mut reader: Reader<'_>, mut out: Vec<u8>) -> Option<Vec<u8>> {
    /// Whether zlib's header and checksum are left out.
    const IS_BARE: u8 = 8;
    // The top bit is set, three more name the algorithm, and the last three give the size of the length.
    let head = reader.byte().ok()?;
    let length_bytes = (head & !IS_BARE).checked_sub(0x80).filter(|size| (1..=4).contains(size))?;
    let wanted_bytes = reader.be(length_bytes.into()).ok().filter(|&bytes| bytes <= INFLATED_MAX_BYTES)?;
    let found_bytes = match head & IS_BARE {
        0 => ZlibDecoder::new(reader.0).take(wanted_bytes + 1).read_to_end(&mut out),
        _ => DeflateDecoder::new(reader.0).take(wanted_bytes + 1).read_to_end(&mut out),
    };
    out.shrink_to_fit();
    (found_bytes.ok()? as u64 == wanted_bytes).then_some(out)
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::ZlibEncoder;

    use super::*;

    #[test]
    fn only_whole_text_of_the_stated_length_is_taken() {
        let text = [b'x'; 300];
        let mut deflated = Vec::new();
        ZlibEncoder::new(&text[..], Compression::default()).read_to_end(&mut deflated).unwrap();
        let inflated = |header: &[u8], deflated: &[u8]| statement(&[header, deflated].concat());
        assert_eq!(inflated(b"\x82\x01\x2c", &deflated).as_deref(), Some(&text[..]));
        for header in [&b"\x82\x01\x2b"[..], b"\x82\x01\x2d", b"\x92\x01\x2c", b"\x84\xff\xff\xff\xff", b""] {
            assert_eq!(inflated(header, &deflated), None, "{header:?}");
        }
        assert_eq!(inflated(b"\x82\x01\x2c", &deflated[..deflated.len() / 2]), None);
        *deflated.last_mut().unwrap() ^= 1;
        assert_eq!(inflated(b"\x82\x01\x2c", &deflated), None);
    }
}
