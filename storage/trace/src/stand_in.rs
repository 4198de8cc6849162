//! What stands in for a row that is not kept whole.
//!
//! The machine reads a row only as far as its last watched column, and counts its length. So both stand-ins begin with
//! the cells up to there, the unwatched ones as NULL. In the file, a digest and the row's length follow. In the replay,
//! the digest and zeros fill the row up to that length. A row with too little room keeps only the digest's start.

use highway::{HighwayHash, HighwayHasher, Key};
use plimsoll_engine::Row;
use plimsoll_engine::machine::Mask;

const NULL: u8 = 0;
const DIGEST_BYTES: usize = 8;
/// The digest and the length.
pub(crate) const TRAILER_BYTES: usize = DIGEST_BYTES + 4;
/// No step holds more, since no server sends an event of more than 1 GiB.
const INFLATED_MAX_BYTES: usize = 3 << 30;
const ROW_MAX_BYTES: usize = (1 << 30) + (1 << 20);
const LARGE_BYTES: usize = 16 << 20;

/// The key of the rows' digests. It stays in the state folder, so a trace's digests confirm no guess at a row.
pub(crate) type Secret = [u64; 4];

pub(crate) fn new_secret() -> Secret {
    [(); 4].map(|()| getrandom::u64().expect("the system has a source of randomness"))
}

pub(crate) fn hash(secret: Secret, bytes: &[u8]) -> u64 {
    HighwayHasher::new(Key(secret)).hash64(bytes)
}

/// Makes the stand-in for the file.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Reduce {
    /// From a whole row.
    Whole(Secret),
    /// From the stand-in for the replay.
    Inflated,
}

impl Mask for Reduce {
    #[inline]
    fn row(&mut self, row: Row<'_>, watched: &[usize], out: &mut Vec<u8>) {
        let start = out.len();
        let bytes = row.as_bytes();
        for (column, cell) in row.cells().take(watched.last().map_or(0, |last| last + 1)).enumerate() {
            out.extend_from_slice(if watched.contains(&column) { cell } else { &[NULL] });
        }
        let spare = &bytes[out.len() - start..];
        let mut digest = [0; DIGEST_BYTES];
        let kept_bytes = spare.len().min(DIGEST_BYTES);
        match self {
            Self::Whole(secret) => {
                digest[..kept_bytes].copy_from_slice(&hash(*secret, bytes).to_le_bytes()[..kept_bytes])
            }
            Self::Inflated => digest[..kept_bytes].copy_from_slice(&spare[..kept_bytes]),
        }
        out.extend_from_slice(&digest);
        out.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
    }
}

/// Makes the stand-ins for the replay of one step, from those in the file.
#[derive(Debug, Default)]
pub(crate) struct Inflate {
    size_bytes: usize,
}

impl Mask for Inflate {
    fn row(&mut self, row: Row<'_>, _: &[usize], out: &mut Vec<u8>) {
        let (kept, length) = row.as_bytes().split_last_chunk().expect("a stand-in ends in its row's length");
        let length = u32::from_le_bytes(*length) as usize;
        self.size_bytes += length;
        assert!(length <= ROW_MAX_BYTES, "no row has more than 1 GiB");
        assert!(self.size_bytes <= INFLATED_MAX_BYTES, "a step's rows fit in memory");
        let (start, end) = (out.len(), out.len() + length);
        if length > LARGE_BYTES {
            // Fresh zeros take no memory until they are written to, so a false length costs none.
            let mut zeros = vec![0; end + LARGE_BYTES];
            zeros[..start].copy_from_slice(out);
            *out = zeros;
        }
        out.resize(end, 0);
        out[start..].iter_mut().zip(kept).for_each(|(own, kept)| *own = *kept);
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::Value;
    use plimsoll_engine::source::{ChangesWriter, RowWriter};
    use plimsoll_engine::{Op, source};

    use super::*;

    fn masked(row: &[u8], watched: &[usize], mut mask: impl Mask) -> Vec<u8> {
        let mut out = Vec::new();
        let mut changes = ChangesWriter::default();
        changes.start(Op::Read);
        changes.raw_image(|image| image.extend_from_slice(row));
        let changes: source::Changes = changes.finish();
        mask.row(changes.iter().next().unwrap().after.unwrap(), watched, &mut out);
        out
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn a_false_length_takes_no_memory() {
        let resident_pages = || {
            let figures = std::fs::read_to_string("/proc/self/statm").unwrap();
            figures.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
        };
        let stand_in = [&[NULL; DIGEST_BYTES][..], &(1u32 << 30).to_le_bytes()].concat();
        let mut out = Vec::new();
        let mut changes = ChangesWriter::default();
        changes.start(Op::Read);
        changes.raw_image(|image| image.extend_from_slice(&stand_in));
        let changes = changes.finish();
        let before = resident_pages();
        Inflate::default().row(changes.iter().next().unwrap().after.unwrap(), &[], &mut out);
        assert_eq!(out.len(), 1 << 30);
        assert!(resident_pages() < before + (64 << 20) / 4096);
    }

    #[test]
    fn a_stand_in_has_its_rows_length_and_key_and_no_other_value() {
        let text = Value::Text("a secret value");
        let rows: [(&[Value<'_>], &[usize]); 6] = [
            (&[Value::Int(7), text], &[0]),
            (&[text, Value::Null, Value::Int(7), text], &[2]),
            (&[Value::Int(7)], &[0]),
            (&[Value::Float(1.5), Value::Int(7)], &[1]),
            (&[Value::Int(7), Value::Null], &[0]),
            (&[text, text], &[]),
        ];
        for (values, watched) in rows {
            let mut row = Vec::new();
            values.iter().for_each(|value| RowWriter::new(&mut row).push(*value));
            let reduced = masked(&row, watched, Reduce::Whole([1, 2, 3, 4]));
            let inflated = masked(&reduced, watched, Inflate::default());
            assert_eq!(inflated.len(), row.len());
            assert_eq!(masked(&inflated, watched, Reduce::Inflated), reduced);
            assert!(!reduced.windows(6).any(|bytes| bytes == b"secret"));
            let key = [1, 7, 0, 0, 0, 0, 0, 0, 0];
            assert_eq!(inflated.windows(9).any(|bytes| bytes == key), !watched.is_empty());
        }
    }
}
