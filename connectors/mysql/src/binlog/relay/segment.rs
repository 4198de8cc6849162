//! One file of a relay log: a run of one binlog file's events, beginning with that file's format description.
//!
//! | Part | Fields, little-endian |
//! |---|---|
//! | Head | `plimsoll relay\n`, the format (4 bytes), a digest of the server's identity (4), and the file (4) and offset (8) at which the segment before it ends. |
//! | Each event | Its size (4), the binlog offset after it (8), flags (1), a CRC-32 of those and the event (4), and the event. |
//!
//! Each CRC goes on from the one before it, so an event that is missing or repeated fails like one that is damaged. In
//! format 1 each stood alone.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use plimsoll_engine::{Error, Position};

use crate::binlog::event::{Event, Format, header};
use crate::binlog::kind;
use crate::binlog::offset::{Precision, Reached};

const MAGIC: &[u8; 15] = b"plimsoll relay\n";
const FORMAT: u32 = 2;
pub(super) const HEAD_BYTES: u64 = 35;
const FRAME_BYTES: usize = 17;
const BUFFER_BYTES: usize = 32 << 10;
/// The event is part of a compressed transaction, and has no checksum of its own.
const INNER: u8 = 1;
/// More of that transaction follows, so no stream can begin after this event.
const INFLATING: u8 = 2;
/// The event has no position, so no stream can begin after it either. Its offset is the least that it can be.
const AT_LEAST: u8 = 4;

pub(super) fn path(folder: &Path, start: Position) -> PathBuf {
    folder.join(format!("{:010}-{:020}.relay", start.file, start.offset))
}

/// Where the segment with this file name begins.
pub(super) fn start_of(name: &str) -> Option<Position> {
    let (file, offset) = name.strip_suffix(".relay")?.split_once('-')?;
    Some(Position::new(file.parse().ok()?, offset.parse().ok()?))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Head {
    pub(super) identity: u32,
    pub(super) after: Position,
}

impl Head {
    pub(super) fn write(self, out: &mut impl Write) -> io::Result<()> {
        let [format, identity, file] = [FORMAT, self.identity, self.after.file].map(u32::to_le_bytes);
        out.write_all(&[&MAGIC[..], &format, &identity, &file, &self.after.offset.to_le_bytes()].concat())
    }
}

/// The checksums of one segment.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Chain {
    last: u32,
    pub(super) is_format_1: bool,
}

impl Chain {
    fn next(&mut self, fields: &[u8], body: &[u8]) -> u32 {
        let mut sum = crc32fast::Hasher::new_with_initial(if self.is_format_1 { 0 } else { self.last });
        sum.update(fields);
        sum.update(body);
        self.last = sum.finalize();
        self.last
    }
}

/// Appends an event and its frame to `out`.
pub(super) fn encode(event: &Event, end: Reached, chain: &mut Chain, out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + FRAME_BYTES, 0);
    out.extend_from_slice(event.as_bytes());
    let (frame, body) = out[start..].split_at_mut(FRAME_BYTES);
    frame[..4].copy_from_slice(&u32::try_from(body.len()).map_err(io::Error::other)?.to_le_bytes());
    frame[4..12].copy_from_slice(&end.position.offset.to_le_bytes());
    let precision = match end.precision {
        Precision::Exact => 0,
        Precision::AtLeast => AT_LEAST,
        Precision::Inflating => INFLATING,
    };
    frame[12] = INNER * u8::from(event.is_inner) + precision;
    let sum = chain.next(&frame[..13], body);
    frame[13..].copy_from_slice(&sum.to_le_bytes());
    Ok(())
}

/// An event as the log holds it.
pub(super) struct Entry {
    pub(super) end: Reached,
    is_inner: bool,
    body: Bytes,
}

/// Reads a segment from its start.
pub(super) struct Segment {
    pub(super) start: Position,
    pub(super) head: Head,
    pub(super) read_bytes: u64,
    pub(super) chain: Chain,
    file: BufReader<File>,
    format: Format,
}

impl Segment {
    /// A later format fails as [`ErrorKind::Unsupported`].
    pub(super) fn open(folder: &Path, start: Position) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(BUFFER_BYTES, File::open(path(folder, start))?);
        if take(&mut file)? != *MAGIC {
            return Err(ErrorKind::InvalidData.into());
        }
        let format = u32::from_le_bytes(take(&mut file)?);
        Error::check_format("it", format.into(), 1..=FORMAT.into())
            .map_err(|error| io::Error::new(ErrorKind::Unsupported, error.cause()))?;
        let identity = u32::from_le_bytes(take(&mut file)?);
        let after = Position::new(u32::from_le_bytes(take(&mut file)?), u64::from_le_bytes(take(&mut file)?));
        let head = Head { identity, after };
        let chain = Chain { last: 0, is_format_1: format == 1 };
        Ok(Self { start, head, read_bytes: HEAD_BYTES, chain, file, format: Format::default() })
    }

    /// The next entry, which must end within the file's first `size_bytes`.
    pub(super) fn next(&mut self, size_bytes: u64) -> io::Result<Entry> {
        let frame: [u8; FRAME_BYTES] = take(&mut self.file)?;
        let mut fields = &frame[..];
        let body_bytes = u32::from_le_bytes(take(&mut fields)?);
        let offset = u64::from_le_bytes(take(&mut fields)?);
        let [flags] = take(&mut fields)?;
        let sum = u32::from_le_bytes(take(&mut fields)?);
        self.read_bytes += FRAME_BYTES as u64 + u64::from(body_bytes);
        if self.read_bytes > size_bytes {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let mut body = vec![0; body_bytes as usize];
        self.file.read_exact(&mut body)?;
        if self.chain.next(&frame[..13], &body) != sum {
            return Err(io::Error::new(ErrorKind::InvalidData, "an event is damaged, missing or repeated"));
        }
        let precision = match flags & !INNER {
            0 => Precision::Exact,
            INFLATING => Precision::Inflating,
            _ => Precision::AtLeast,
        };
        let end = Reached { position: Position::new(self.start.file, offset), precision };
        Ok(Entry { end, is_inner: flags & INNER != 0, body: body.into() })
    }

    /// The segment's first entry must be decoded before any other.
    pub(super) fn decode(&mut self, entry: &Entry) -> io::Result<Event> {
        // An inner event may end in a checksum that is not its own. Its header does not count that.
        let size_bytes = header(&entry.body)?.event_size() as usize;
        let event = self.format.read(entry.body.slice(..size_bytes.min(entry.body.len())), entry.is_inner)?;
        if event.header().event_type_raw() == kind::FORMAT_DESCRIPTION {
            let description = self.format.description();
            let is_mariadb = description.server_version().contains("MariaDB");
            if self.chain.is_format_1 && is_mariadb && description.split_version() >= (11, 4, 0) {
                let cause = "it has format 1, which may repeat the events of MariaDB 11.4 and later";
                return Err(io::Error::new(ErrorKind::InvalidData, cause));
            }
        }
        Ok(event)
    }
}

fn take<const BYTES: usize>(input: &mut impl Read) -> io::Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    input.read_exact(&mut bytes).map(|()| bytes)
}
