//! A transaction that MySQL has compressed. It is inflated an event at a time, and waits in a file if it is large even when compressed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, ErrorKind, Read, Seek, Write};
use std::path::Path;

use bytes::Bytes;
use mysql_common::io::ReadMysqlExt;

use super::event::{self, CHECKSUM_BYTES, HEADER_BYTES};
use crate::server::wire::PACKET_MAX_BYTES;

/// The fields that come before the events.
const END: u64 = 0;
const SIZE: u64 = 1;
const METHOD: u64 = 2;
const INFLATED_SIZE: u64 = 3;
const ZSTD: u64 = 0;
const NONE: u64 = 255;

/// The events of one.
pub(super) struct Payload {
    events: Box<dyn Read + Send + Sync>,
    left_bytes: u64,
}

impl Payload {
    /// `data` is that of its event.
    pub(super) fn open(mut data: impl BufRead + Send + Sync + 'static) -> io::Result<Self> {
        let mut size = 0;
        let mut method = NONE;
        let mut inflated_size = 0;
        loop {
            let field = match data.read_lenenc_int()? {
                END => break,
                field => field,
            };
            let length = data.read_lenenc_int()?;
            let mut value = data.by_ref().take(length);
            match field {
                SIZE => size = value.read_lenenc_int()?,
                METHOD => method = value.read_lenenc_int()?,
                INFLATED_SIZE => inflated_size = value.read_lenenc_int()?,
                _ => {}
            }
            io::copy(&mut value, &mut io::sink())?;
        }
        match method {
            NONE if size > 0 => Ok(Self { events: Box::new(data), left_bytes: size }),
            ZSTD if inflated_size > 0 => {
                let events = BufReader::new(zstd::Decoder::with_buffer(data.take(size))?);
                Ok(Self { events: Box::new(events), left_bytes: inflated_size })
            }
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    pub(super) fn of(data: Bytes) -> io::Result<Self> {
        Self::open(Cursor::new(data))
    }

    pub(super) fn is_exhausted(&self) -> bool {
        self.left_bytes == 0
    }

    /// The bytes of the next event.
    pub(super) fn next(&mut self) -> io::Result<Bytes> {
        let mut header = [0; HEADER_BYTES];
        self.events.read_exact(&mut header)?;
        let size_bytes = event::header(&header)?.event_size() as usize;
        let left_bytes = self.left_bytes.checked_sub(size_bytes as u64);
        self.left_bytes = left_bytes
            .filter(|_| (HEADER_BYTES..=PACKET_MAX_BYTES).contains(&size_bytes))
            .ok_or(ErrorKind::InvalidData)?;
        let mut bytes = vec![0; size_bytes];
        bytes[..HEADER_BYTES].copy_from_slice(&header);
        self.events.read_exact(&mut bytes[HEADER_BYTES..]).map(|()| bytes.into())
    }
}

/// The event of a large one, as far as it has arrived.
pub(super) struct Spilled {
    file: File,
    sum: crc32fast::Hasher,
    /// How much of it comes before its checksum and is yet to arrive, and what has arrived of the checksum.
    left_bytes: usize,
    theirs: Vec<u8>,
    has_checksum: bool,
}

impl Spilled {
    pub(super) fn new(folder: &Path, size_bytes: usize, has_checksum: bool) -> io::Result<Self> {
        let left_bytes = size_bytes.saturating_sub(if has_checksum { CHECKSUM_BYTES } else { 0 });
        Ok(Self {
            file: tempfile::tempfile_in(folder)?,
            sum: Default::default(),
            left_bytes,
            theirs: Vec::new(),
            has_checksum,
        })
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        let (own, sum) = bytes.split_at(bytes.len().min(self.left_bytes));
        self.left_bytes -= own.len();
        self.sum.update(own);
        self.theirs.extend(sum.iter().take(CHECKSUM_BYTES + 1));
        self.file.write_all(own)
    }

    /// Its header and its events, unless it fails its checksum.
    pub(super) fn finish(mut self) -> io::Result<([u8; HEADER_BYTES], Payload)> {
        let sum = self.sum.finalize().to_le_bytes();
        if self.left_bytes > 0 || self.theirs != if self.has_checksum { &sum[..] } else { &[] } {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut header = [0; HEADER_BYTES];
        self.file.rewind()?;
        self.file.read_exact(&mut header)?;
        Ok((header, Payload::open(BufReader::new(self.file))?))
    }
}
