//! Writes a correction's record by hand, since only the engine's driver can make the `Difference` that a recorder takes.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use plimsoll_engine::Position;
use plimsoll_engine::machine::{Item, named};
use plimsoll_trace::Trace;
use serde::Serialize;

/// The length of a trace's head, and the index of a correction among the kinds of record, in format 1.
const HEAD_BYTES: usize = 19;
const CORRECTION: u8 = 8;

#[derive(Serialize)]
struct Named<'a>(#[serde(with = "named")] &'a Item);

/// A trace of whole rows, with a correction as one more step.
pub fn with_correction(trace: &Trace, position: Position, item: &Item) -> Trace {
    let (head, body) = trace.as_bytes().split_at(HEAD_BYTES);
    let mut frames = Vec::new();
    GzDecoder::new(body).read_to_end(&mut frames).expect("the trace is whole");
    let record = postcard::to_stdvec(&(CORRECTION, position, Named(item))).expect("a record is plain data");
    frames.extend(
        [record.len() as u32, crc32fast::hash(&record)].into_iter().flat_map(u32::to_le_bytes).chain(record),
    );
    let mut packer = GzEncoder::new(head.to_vec(), Compression::fast());
    let bytes = packer.write_all(&frames).and_then(|()| packer.finish()).expect("a vector takes any bytes");
    Trace::from_bytes(bytes).expect("the trace is still whole")
}
