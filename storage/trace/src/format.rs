//! The format that a ring's segments and a trace share.
//!
//! Each begins with [`MAGIC`] and the version, in four bytes. Frames follow, which in a trace are compressed together by
//! gzip. A frame is its length and its CRC-32, in four bytes each, and whole records in postcard. Numbers are
//! little-endian. The machine's own state, schemas and errors are nested as MessagePack with field names, so that they can
//! gain fields.

use std::io::{self, BufWriter, Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use plimsoll_engine::machine::{Checkpoint, Input, Item, Limits, Machine, Start, named};
use plimsoll_engine::{Error, ErrorKind, Part, Position, Result, Table};
use serde::{Deserialize, Serialize};

const MAGIC: &[u8; 15] = b"plimsoll trace\n";
/// Version 1 does not flag the halves of a split update in whole rows, and is otherwise the same.
const VERSION: u32 = 2;
pub(crate) const RELEASE: &str = env!("CARGO_PKG_VERSION");
pub(crate) const HEAD_BYTES: usize = MAGIC.len() + 4;
const FRAME_HEAD_BYTES: usize = 8;

/// What a recording keeps of each row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Form {
    /// Its key, its length and a keyed digest.
    Digests,
    Whole,
    /// As `Digests`, with a number in place of each key.
    Redacted,
}

/// Begins each segment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    /// Tells one process from another.
    pub(crate) writer: u64,
    /// How many records that writer has made before this one, so that a loss shows.
    pub(crate) records_before: u64,
    pub(crate) form: Form,
    /// Digests can be compared only if this is the same.
    pub(crate) secret_id: u64,
    pub(crate) release: String,
}

/// What a run is made from, as it begins or later.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Setting<T> {
    pub(crate) state: T,
    /// The kind of sink.
    pub(crate) sink: String,
}

/// Add variants only at the end: postcard goes by their order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    Segment(Segment),
    /// In milliseconds since 1970.
    Time(u64),
    Begin(#[serde(with = "named")] Box<Setting<(Start, Limits)>>),
    Snapshot(#[serde(with = "named")] Box<Setting<Machine>>),
    Input(Input),
    /// The machine's answer to the input before.
    Refusal(#[serde(with = "named")] Error),
    /// These two by their digests.
    Requests(u64),
    Output(u64),
    /// A repair's correction, as one change.
    Correction(Position, #[serde(with = "named")] Item),
    Undecoded(#[serde(with = "named")] Undecoded),
    Rejected(#[serde(with = "named")] Rejected),
    Outage(#[serde(with = "named")] Error),
    End(#[serde(with = "named")] Option<Error>),
}

/// Row changes that the source could not decode.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Undecoded {
    pub(crate) table: Arc<Table>,
    /// Empty if it was redacted.
    #[serde(rename = "exhibit")]
    pub(crate) reproduction: Bytes,
    pub(crate) error: Error,
}

/// A batch that the sink rejected, with its rows whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rejected {
    pub(crate) parts: Vec<Part>,
    pub(crate) is_whole: bool,
    pub(crate) commit: Option<Arc<Checkpoint>>,
    pub(crate) error: Error,
}

pub(crate) fn head() -> Vec<u8> {
    [&MAGIC[..], &VERSION.to_le_bytes()].concat()
}

/// What follows the head.
pub(crate) fn body(bytes: &[u8]) -> Result<&[u8]> {
    let Some((version, body)) = bytes.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk) else {
        if MAGIC.starts_with(bytes) || bytes.starts_with(MAGIC) {
            return Err(damaged(if bytes.is_empty() { "it is empty" } else { "it is cut short" }));
        }
        return Err(Error::new(ErrorKind::State, "this is not a Plimsoll trace").with_remedy(
            "make one with `plimsoll trace CONFIG --out FILE`, and if it was sent in an archive, unpack that",
        ));
    };
    Error::check_format("the trace", u32::from_le_bytes(*version).into(), 1..=VERSION.into())?;
    Ok(body)
}

pub(crate) fn damaged(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::State, format!("the trace is damaged: {why}"))
        .with_remedy("copy it again as a binary file, or make a new one with `plimsoll trace`")
}

/// Writes by calling a function.
struct Through<F>(F);

impl<F: FnMut(&[u8]) -> io::Result<()>> Write for Through<F> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Gives `write` what [`named`] makes of `value`, a piece at a time.
fn stream(value: &impl Serialize, write: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(256 << 10, Through(write));
    rmp_serde::encode::write_named(&mut out, value).map_err(io::Error::other)?;
    out.flush()
}

/// The frame that is being filled.
#[derive(Debug)]
pub(crate) struct Frame(Vec<u8>);

impl Frame {
    pub(crate) fn new() -> Self {
        Self(vec![0; FRAME_HEAD_BYTES])
    }

    pub(crate) fn push(&mut self, record: &Record) {
        append(record, &mut self.0);
    }

    /// Ends the frame with a record that holds every table's schema, and so is never whole in memory. Returns the record's size.
    pub(crate) fn finish_with(
        &mut self,
        record: &Record,
        mut write: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<usize> {
        match record {
            Record::Begin(setting) => self.finish_streaming(2, setting, &mut write),
            Record::Snapshot(setting) => self.finish_streaming(3, setting, &mut write),
            _ => unreachable!("no other record is so large"),
        }
    }

    fn finish_streaming(
        &mut self,
        variant: u32,
        value: &impl Serialize,
        write: &mut impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<usize> {
        let mut size_bytes = 0;
        let mut crc = crc32fast::Hasher::new();
        stream(value, |piece| {
            size_bytes += piece.len();
            crc.update(piece);
            Ok(())
        })?;
        append(&(variant, size_bytes), &mut self.0);
        self.finish_before((size_bytes, &crc), &mut *write)?;
        stream(value, write).map(|()| size_bytes)
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.0.len() - FRAME_HEAD_BYTES
    }

    /// Gives the finished frame to `write`, unless it is empty, and begins another.
    pub(crate) fn finish(&mut self, write: impl FnOnce(&[u8]) -> io::Result<()>) -> io::Result<()> {
        self.finish_before((0, &crc32fast::Hasher::new()), write)
    }

    /// The same, for a frame whose last bytes are yet to be written, and have this size and checksum.
    fn finish_before(
        &mut self,
        (rest_bytes, rest_crc): (usize, &crc32fast::Hasher),
        write: impl FnOnce(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (head, records) = self.0.split_at_mut(FRAME_HEAD_BYTES);
        let mut crc = crc32fast::Hasher::new();
        crc.update(records);
        crc.combine(rest_crc);
        let written = match u32::try_from(records.len() + rest_bytes) {
            Ok(0) => Ok(()),
            Ok(length) => {
                head.copy_from_slice(&[length.to_le_bytes(), crc.finalize().to_le_bytes()].concat());
                write(&self.0)
            }
            Err(_) => Err(io::Error::other("a step takes more than 4 GiB")),
        };
        self.0.truncate(FRAME_HEAD_BYTES);
        self.0.shrink_to(1 << 20);
        written
    }
}

pub(crate) fn append(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::to_io(value, out).expect("plain data goes into a vector");
}

/// The next frame, head and all, or `None` at the end.
pub(crate) fn read_frame(from: &mut impl Read) -> io::Result<Option<Vec<u8>>> {
    let mut frame = Vec::new();
    if from.take(FRAME_HEAD_BYTES as u64).read_to_end(&mut frame)? == 0 {
        return Ok(None);
    }
    let &[length, crc] = frame.as_chunks().0 else { return Err(io::ErrorKind::UnexpectedEof.into()) };
    let length = u64::from(u32::from_le_bytes(length));
    if from.take(length).read_to_end(&mut frame)? as u64 != length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    // A power cut can leave zeros, which would pass for an empty frame.
    if length == 0 || crc32fast::hash(&frame[FRAME_HEAD_BYTES..]) != u32::from_le_bytes(crc) {
        return Err(io::Error::other("a frame fails its checksum"));
    }
    Ok(Some(frame))
}

/// The records of some frames.
pub(crate) struct Records<R> {
    frames: R,
    frame: Vec<u8>,
    read_bytes: usize,
}

impl<R: Read> Records<R> {
    pub(crate) fn new(frames: R) -> Self {
        Self { frames, frame: Vec::new(), read_bytes: 0 }
    }

    pub(crate) fn next(&mut self) -> Result<Option<Record>> {
        if self.read_bytes == self.frame.len() {
            let Some(frame) = read_frame(&mut self.frames).map_err(unreadable)? else { return Ok(None) };
            self.frame = frame;
            self.read_bytes = FRAME_HEAD_BYTES;
        }
        let (record, rest) = postcard::take_from_bytes(&self.frame[self.read_bytes..])
            .map_err(|_| damaged("a record cannot be read"))?;
        self.read_bytes = self.frame.len() - rest.len();
        Ok(Some(record))
    }
}

pub(crate) fn unreadable(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::UnexpectedEof { damaged("it is cut short") } else { damaged(error) }
}
