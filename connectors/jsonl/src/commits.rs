//! Commit lines: writes them, finds the last one, and checks that the file is as it was written.
//!
//! Each gives its own offset in the file, and the CRC-32 of every byte before its `crc32` field.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crc32fast::Hasher;
use memchr::memmem;
use plimsoll_engine::{BatchId, Error};
use plimsoll_kit::json;
use serde::Deserialize;

const FORMAT: u32 = 1;
const LINE_START: &[u8] = b"{\"op\":\"";
/// A job that has no table yet begins with a commit line.
const FILE_STARTS: [&[u8]; 2] = [b"{\"op\":\"schema\",\"table\":\"", FIRST_COMMIT_START];
const FIRST_COMMIT_START: &[u8] = b"{\"op\":\"commit\",\"batch\":1,\"position\":\"";
const COMMIT_START: &[u8] = b"\n{\"op\":\"commit\"";
const CRC_FIELD: &[u8] = b",\"crc32\":";
/// More than any commit line takes.
const LINE_MAX_BYTES: usize = 4096;
const BLOCK_BYTES: u64 = 1 << 18;
/// How much of the file's end is read again at a start, so that a start does not slow down as the file grows.
/// An edit before that shows only if it changes the file's length.
const CHECKED_BYTES: u64 = 8 << 20;

/// The file up to some point.
#[derive(Clone, Debug, Default)]
pub(crate) struct Extent {
    pub(crate) length: u64,
    pub(crate) crc: Hasher,
}

impl Extent {
    pub(crate) fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len() as u64;
        self.crc.update(bytes);
    }
}

/// The commit line that follows `before`.
pub(crate) fn commit_line(batch: BatchId, position: &str, before: &Extent) -> Vec<u8> {
    let mut line = format!("{{\"op\":\"commit\",\"batch\":{},\"position\":", batch.number).into_bytes();
    json::write(position, &mut line);
    line.extend(format!(",\"id\":\"{batch}\",\"format\":{FORMAT},\"offset\":{}", before.length).bytes());
    let mut crc = before.crc.clone();
    crc.update(&line);
    line.extend_from_slice(CRC_FIELD);
    line.extend(format!("{}}}\n", crc.finalize()).bytes());
    line
}

#[derive(Debug)]
pub(crate) enum Damage {
    Io(io::Error),
    /// With how that shows.
    Edited(&'static str),
    /// It has no commit line, and does not begin as a changelog does.
    Foreign,
    /// It is in a format that this release does not read.
    Format(Error),
}

impl From<io::Error> for Damage {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// The last batch in the file, and the file up to the end of its commit line.
pub(crate) fn committed(file: &File) -> Result<(Option<BatchId>, Extent), Damage> {
    committed_checking(file, CHECKED_BYTES)
}

fn committed_checking(file: &File, checked_bytes: u64) -> Result<(Option<BatchId>, Extent), Damage> {
    let length = file.metadata()?.len();
    let (mut batch, mut extent) = (None, Extent::default());
    if let Some(last) = last_commit(file, length)? {
        if let Some(earlier) = last_commit(file, last.summed.saturating_sub(checked_bytes))? {
            extent = Extent { length: earlier.summed, crc: Hasher::new_with_initial(earlier.crc32) };
        }
        extend(&mut extent, file, last.summed)?;
        if extent.crc.clone().finalize() != last.crc32 {
            return Err(Damage::Edited("its contents do not match its last commit line's checksum"));
        }
        extend(&mut extent, file, last.end)?;
        batch = Some(last.batch);
    } else if !is_begun(file, length)? {
        return Err(Damage::Foreign);
    }
    // What follows will be cut off, so it must be a batch that was begun. A power cut can leave zeros instead.
    let rest = read(file, extent.length, length.min(extent.length + LINE_START.len() as u64))?;
    if !LINE_START.starts_with(&rest) && rest.first() != Some(&0) {
        return Err(Damage::Edited("it holds text that is no part of a changelog"));
    }
    Ok((batch, extent))
}

/// Whether a file with no commit line is a first batch that was cut short. All of it will be removed, and other
/// tools' files can begin with an `op` or with a zero too.
fn is_begun(file: &File, length: u64) -> io::Result<bool> {
    let start = read(file, 0, length.min(BLOCK_BYTES))?;
    let is_ours = FILE_STARTS.iter().any(|ours| start.starts_with(ours) || ours.starts_with(&start));
    Ok(is_ours || start.iter().all(|&byte| byte == 0))
}

struct CommitLine {
    batch: BatchId,
    crc32: u32,
    /// The end of what `crc32` covers.
    summed: u64,
    end: u64,
}

/// The last whole commit line within the first `length` bytes.
fn last_commit(file: &File, length: u64) -> Result<Option<CommitLine>, Damage> {
    let mut end = length;
    while end > 0 {
        let start = end.saturating_sub(BLOCK_BYTES);
        // Reading past the block takes in a line that begins in it and ends in the next.
        let block = read(file, start, length.min(end + LINE_MAX_BYTES as u64))?;
        for found in memmem::rfind_iter(&block, COMMIT_START) {
            let line = &block[found + 1..];
            if let Some(line_end) = memchr::memchr(b'\n', line) {
                return parse(&line[..=line_end], start + found as u64 + 1).map(Some);
            }
        }
        end = start;
    }
    let start = read(file, 0, length.min(LINE_MAX_BYTES as u64))?;
    let line_end = memchr::memchr(b'\n', &start).filter(|_| start.starts_with(FIRST_COMMIT_START));
    line_end.map(|line_end| parse(&start[..=line_end], 0)).transpose()
}

fn parse(line: &[u8], at: u64) -> Result<CommitLine, Damage> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    #[derive(Deserialize)]
    struct Fields {
        id: String,
        offset: u64,
        crc32: u32,
    }
    let foreign = || Damage::Edited("a commit line is not as Plimsoll writes them");
    let Versioned { format } = serde_json::from_slice(line).map_err(|_| foreign())?;
    Error::check_format("a commit line", format.into(), FORMAT.into()..=FORMAT.into())
        .map_err(Damage::Format)?;
    let Fields { id, offset, crc32 } = serde_json::from_slice(line).map_err(|_| foreign())?;
    if offset != at {
        return Err(Damage::Edited("text was added or removed before a commit line"));
    }
    let summed = at + memmem::rfind(line, CRC_FIELD).ok_or_else(foreign)? as u64;
    Ok(CommitLine { batch: id.parse().map_err(|_| foreign())?, crc32, summed, end: at + line.len() as u64 })
}

fn extend(extent: &mut Extent, file: &File, end: u64) -> io::Result<()> {
    while extent.length < end {
        extent.add(&read(file, extent.length, end.min(extent.length + BLOCK_BYTES))?);
    }
    Ok(())
}

fn read(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (end - start) as usize];
    file.read_exact_at(&mut bytes, start).map(|()| bytes)
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    /// A changelog with a row line of each of these sizes, each in a batch of its own, and where each batch ends.
    /// A size of 0 gives a batch with no line.
    fn changelog(sizes: &[usize]) -> (Vec<u8>, Vec<usize>) {
        let (mut bytes, mut ends) = (Vec::new(), Vec::new());
        for (number, size) in (1..).zip(sizes) {
            if *size > 0 {
                bytes.extend(format!("{{\"op\":\"schema\",\"table\":\"{}\"}}\n", "x".repeat(*size)).bytes());
            }
            let mut before = Extent::default();
            before.add(&bytes);
            bytes.extend(commit_line(BatchId::new(9, 1, number), "binlog.000001:4", &before));
            ends.push(bytes.len());
        }
        (bytes, ends)
    }

    fn last_batch(bytes: &[u8], checked_bytes: u64) -> Result<(u64, usize), Damage> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        let (batch, extent) = committed_checking(&file, checked_bytes)?;
        assert_eq!(extent.crc.finalize(), crc32fast::hash(&bytes[..extent.length as usize]));
        Ok((batch.map_or(0, |batch| batch.number), extent.length as usize))
    }

    #[test]
    fn a_file_cut_anywhere_gives_its_last_whole_batch() {
        for (bytes, ends) in [changelog(&[1, 2, 3]), changelog(&[0, 0, 1])] {
            for cut in 0..=bytes.len() {
                let whole = ends.iter().filter(|end| **end <= cut).count();
                let wanted = (whole as u64, whole.checked_sub(1).map_or(0, |last| ends[last]));
                assert_eq!(last_batch(&bytes[..cut], CHECKED_BYTES).unwrap(), wanted);
                assert_eq!(last_batch(&bytes[..cut], 10).unwrap(), wanted);
            }
        }
    }

    #[test]
    fn a_commit_line_is_found_across_a_block_boundary() {
        let (bytes, ends) = changelog(&[1, 2 * BLOCK_BYTES as usize]);
        for cut in ends[0] + BLOCK_BYTES as usize - 160..ends[0] + BLOCK_BYTES as usize + 10 {
            assert_eq!(last_batch(&bytes[..cut], CHECKED_BYTES).unwrap(), (1, ends[0]));
        }
    }

    #[test]
    fn no_edit_passes_for_the_last_batch() {
        let (bytes, _) = changelog(&[1, 2]);
        for place in 0..bytes.len() {
            let (mut changed, mut shortened) = (bytes.clone(), bytes.clone());
            changed[place] ^= 1;
            shortened.remove(place);
            for edited in [changed, shortened] {
                assert!(!matches!(last_batch(&edited, CHECKED_BYTES), Ok((2, _))), "byte {place}");
            }
        }
    }

    #[test]
    fn text_that_is_not_ours_is_never_offered_for_cutting() {
        let (bytes, _) = changelog(&[1]);
        let appended = [&bytes[..], b"my notes\n"].concat();
        assert!(matches!(last_batch(&appended, CHECKED_BYTES), Err(Damage::Edited(_))));
        for text in [&b"my notes\n"[..], b"{\"op\":\"c\"}\n", b"\0\0\0\x18ftyp"] {
            assert!(matches!(last_batch(text, CHECKED_BYTES), Err(Damage::Foreign)));
        }
        assert_eq!(last_batch(&[0; 99], CHECKED_BYTES).unwrap(), (0, 0));
    }
}
