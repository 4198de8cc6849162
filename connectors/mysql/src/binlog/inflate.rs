//! MariaDB's compressed events, in which the rows or the statement's text are deflated.

use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::kind;
use crate::reader::Reader;

/// No server sends a larger event.
const INFLATED_MAX_BYTES: u64 = 1 << 30;

/// The type and body that a row event would have had uncompressed. `None` if it is not compressed, or is damaged.
pub(super) fn rows(compressed_kind: u8, event: &[u8]) -> Option<(u8, Vec<u8>)> {
    let kind = match compressed_kind.checked_sub(kind::MARIADB_COMPRESSED_ROWS_FIRST)? {
        place @ 0..3 => kind::WRITE_ROWS_V1 + place,
        place => kind::WRITE_ROWS + place - 3,
    };
    let mut reader = Reader(event);
    super::rows::read_header(&mut reader, kind).ok()?;
    let header = &event[..event.len() - reader.0.len()];
    Some((kind, append(reader, header.to_vec())?))
}

pub(super) fn statement(deflated: &[u8]) -> Option<Vec<u8>> {
    append(Reader(deflated), Vec::new())
}

/// The output grows as it is made, so a false length reserves nothing.
fn append(mut reader: Reader<'_>, mut out: Vec<u8>) -> Option<Vec<u8>> {
    // The top bit is set, three more name the algorithm, and the rest give the size of the length.
    let length_bytes = reader.byte().ok()?.checked_sub(0x80).filter(|size| (1..=4).contains(size))?;
    let wanted_bytes = reader.be(length_bytes.into()).ok().filter(|&bytes| bytes <= INFLATED_MAX_BYTES)?;
    let found_bytes = ZlibDecoder::new(reader.0).take(wanted_bytes + 1).read_to_end(&mut out).ok()?;
    out.shrink_to_fit();
    (found_bytes as u64 == wanted_bytes).then_some(out)
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::bufread::ZlibEncoder;

    use super::*;

    #[test]
    fn only_whole_text_of_the_stated_length_is_taken() {
        let (text, mut deflated) = ([b'x'; 300], Vec::new());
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
