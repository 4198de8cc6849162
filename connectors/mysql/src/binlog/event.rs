//! One binlog event, in the bytes that it came in.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use mysql_common::binlog::consts::{BinlogChecksumAlg, BinlogVersion};
use mysql_common::binlog::events::{BinlogEventFooter, BinlogEventHeader, FormatDescriptionEvent};
use mysql_common::binlog::{BinlogCtx, BinlogEvent};
use mysql_common::io::ParseBuf;

use super::kind;

pub(super) const HEADER_BYTES: usize = BinlogEventHeader::LEN;
pub(super) const CHECKSUM_BYTES: usize = 4;
/// Where a header has its flags.
const FLAGS_AT: usize = 17;
/// The flag of a format description whose file is open. It is set after the checksum is made.
const IN_USE: u8 = 1;

#[derive(Clone, Debug)]
pub(super) struct Event {
    header: BinlogEventHeader,
    bytes: Bytes,
    /// Where its data ends.
    end: usize,
    has_checksum: bool,
    /// Whether it is part of a compressed transaction, and so has no checksum or position.
    pub(super) is_inner: bool,
    description: Arc<FormatDescriptionEvent<'static>>,
}

/// What the last format description has said of the events after it.
#[derive(Debug)]
pub(super) struct Format {
    description: Arc<FormatDescriptionEvent<'static>>,
    pub(super) has_checksum: bool,
}

impl Default for Format {
    fn default() -> Self {
        Self {
            description: Arc::new(FormatDescriptionEvent::new(BinlogVersion::Version4)),
            has_checksum: false,
        }
    }
}

pub(super) fn header(bytes: &[u8]) -> io::Result<BinlogEventHeader> {
    ParseBuf(bytes).parse(())
}

impl Format {
    /// Takes the bytes of one event.
    #[inline]
    pub(super) fn read(&mut self, bytes: Bytes, is_inner: bool) -> io::Result<Event> {
        let header = header(&bytes)?;
        let is_description = header.event_type_raw() == kind::FORMAT_DESCRIPTION && !is_inner;
        let mut footer_bytes = 0;
        if is_description {
            let footer = BinlogEventFooter::read(&bytes[HEADER_BYTES..])?.get_checksum_alg();
            self.has_checksum = footer == Ok(Some(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32));
            // It names the algorithm, and has room for a checksum even if there is none.
            footer_bytes = if footer == Ok(None) { 0 } else { 1 + CHECKSUM_BYTES };
        } else if self.has_checksum && !is_inner {
            footer_bytes = CHECKSUM_BYTES;
        }
        if header.event_size() as usize != bytes.len() || bytes.len() < HEADER_BYTES + footer_bytes {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let end = bytes.len() - footer_bytes;
        let has_checksum = self.has_checksum && !is_inner;
        let event =
            Event { header, bytes, end, has_checksum, is_inner, description: Arc::clone(&self.description) };
        if is_description {
            self.description = Arc::new(event.read_event::<FormatDescriptionEvent<'_>>()?.into_owned());
        }
        Ok(event)
    }

    pub(super) fn description(&self) -> &FormatDescriptionEvent<'static> {
        &self.description
    }
}

impl Event {
    pub(super) fn header(&self) -> BinlogEventHeader {
        self.header
    }

    pub(super) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(super) fn data(&self) -> &[u8] {
        &self.bytes[HEADER_BYTES..self.end]
    }

    /// Its data, with no copy.
    pub(super) fn shared_data(&self) -> Bytes {
        self.bytes.slice(HEADER_BYTES..self.end)
    }

    pub(super) fn read_event<'a, T: BinlogEvent<'a>>(&'a self) -> io::Result<T> {
        let mut data = ParseBuf(self.data());
        let event = data.parse(BinlogCtx::new(self.end, &self.description, self.header.event_type_raw()))?;
        if data.is_empty() { Ok(event) } else { Err(io::ErrorKind::InvalidData.into()) }
    }

    /// When the binlog file was created, in seconds since 1970, if this is the file's first event. That tells the file from
    /// another of the same name, as after a reset.
    pub(super) fn file_created_at(&self) -> Option<u32> {
        (self.header.event_type_raw() == kind::FORMAT_DESCRIPTION).then(|| self.header.timestamp())
    }

    /// Whether this is the first event of a file that the server created as it started.
    pub(super) fn is_server_start(&self) -> bool {
        self.file_created_at().is_some() && self.data().get(52..56).is_some_and(|created| created != [0; 4])
    }

    /// Whether it passes its checksum, if it has one.
    #[inline]
    pub(super) fn passes_checksum(&self) -> bool {
        let Some((bytes, sum)) = self.bytes.split_last_chunk().filter(|_| self.has_checksum) else {
            return true;
        };
        let sum = u32::from_le_bytes(*sum);
        if self.header.event_type_raw() != kind::FORMAT_DESCRIPTION {
            return crc32fast::hash(bytes) == sum;
        }
        let mut closed = bytes.to_vec();
        closed[FLAGS_AT] &= !IN_USE;
        crc32fast::hash(&closed) == sum
    }
}
