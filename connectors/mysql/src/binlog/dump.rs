//! One binlog connection, which the server calls a dump.
//!
//! It checks each event's checksum, and that the event begins where the last one ended. It gives a compressed transaction as the
//! events inside it. It does not pass on heartbeats, or the artificial ROTATE events that name the next file.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use mysql_common::binlog::events::BinlogEventHeader;
use mysql_common::packets::{BinlogDumpFlags, ComBinlogDump};
use plimsoll_engine::source::Origin;
use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::event::{self, Event, Format};
use super::offset::{ARTIFICIAL, Discontinuity, Offsets, Precision, Reached};
use super::payload::{Payload, Spilled};
use super::spool::spill_error;
use super::{kind, unfollowable};
use crate::server::wire::{self, PACKET_MAX_BYTES, Wire};
use crate::server::{Flavor, Server, is_unreadable_binlog, split_file_name};

const DOING: &str = "reading the binlog";
const NO_BOUNDARY: &str = "no event of this binlog file ends at the job's position";
/// Where a file's first event begins.
pub(super) const FIRST_OFFSET: u64 = 4;

/// What a dump does at the binlog's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AtEnd {
    /// Waits for new events. An idle server sends a heartbeat every two seconds.
    Wait,
    /// The same, with one every half second. For a relay, since a job that joins it must wait for the server's next message.
    WaitWithFastHeartbeats,
    /// The server ends the stream, which gives an outage. For short reads of old events: no server thread is left waiting.
    Close,
}

pub(super) struct Dump {
    server: Arc<Server>,
    wire: Wire,
    /// Turns an error of the connection into the job's error.
    explain: Box<dyn Fn(mysql_async::Error) -> Error + Send + Sync>,
    spill_dir: PathBuf,
    /// What has arrived of the next packet: a zero byte, and then one event.
    packet: Vec<u8>,
    /// The file that takes the packet instead, if it is a compressed transaction that arrives in pieces.
    spilled: Option<Spilled>,
    /// The events of a compressed transaction that have not been returned yet.
    payload: Option<Payload>,
    format: Format,
    tracker: PositionTracker,
}

impl Dump {
    pub(super) async fn open(
        server: &Arc<Server>,
        from: Position,
        at_end: AtEnd,
        spill_dir: &Path,
    ) -> Result<Self> {
        let mut link = server.pool.take().await?;
        let live_file = server.ask_end(&mut link).await?.file;
        let explain = link.explainer(DOING);
        let mut wire = server.pool.wire().await?;
        server.pool.put(link);
        let heartbeat_ns = if at_end == AtEnd::WaitWithFastHeartbeats { 500_000_000 } else { 2_000_000_000 };
        // Older servers read the `master` names, and newer ones `source`. The capability asks for MariaDB's own GTID events.
        let set_up = format!(
            "SET @master_heartbeat_period = {heartbeat_ns}, @source_heartbeat_period = {heartbeat_ns}, @mariadb_slave_capability = 4, \
             @master_binlog_checksum = 'ALL', @source_binlog_checksum = 'ALL', SESSION net_write_timeout = 28800"
        );
        wire.query(&set_up).await.map_err(&explain)?;
        let tracker = PositionTracker::new(from, live_file, server.flavor == Flavor::MariaDb);
        let file = server.origin.file_name(from.file);
        // The server ends a dump when another connects with the same id, so each picks a random one.
        let server_id = getrandom::u32().expect("the system has a source of randomness") | 1 << 31;
        let flags = if at_end == AtEnd::Close {
            BinlogDumpFlags::BINLOG_DUMP_NON_BLOCK
        } else {
            BinlogDumpFlags::empty()
        };
        let request = ComBinlogDump::new(server_id)
            .with_filename(file.as_bytes())
            .with_pos(tracker.read().offset as u32);
        wire.command(&wire::serialized(&request.with_flags(flags))).await.map_err(&explain)?;
        let server = Arc::clone(server);
        let spill_dir = spill_dir.to_owned();
        Ok(Self {
            server,
            wire,
            explain: Box::new(explain),
            spill_dir,
            packet: Vec::new(),
            spilled: None,
            payload: None,
            format: Format::default(),
            tracker,
        })
    }

    /// The end of the last event, or the position that was asked for if the dump is still before that.
    pub(super) fn reached(&self) -> Reached {
        match self.tracker.offsets.reached {
            Reached { position, .. } if position < self.tracker.from => Reached::exactly(self.tracker.from),
            reached if self.payload.is_some() => Reached { precision: Precision::Inflating, ..reached },
            reached => reached,
        }
    }

    /// Whether the next event has begun to arrive.
    pub(super) fn is_in_event(&self) -> bool {
        self.wire.has_bytes() || !self.packet.is_empty() || self.spilled.is_some() || self.payload.is_some()
    }

    /// The next event, or `None` if something else has arrived, such as a heartbeat, a skipped event or a part of an event.
    #[inline]
    pub(super) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        if let Some(payload) = &mut self.payload {
            // Inflating never waits for the network, so give other tasks a turn here.
            ready!(tokio::task::coop::poll_proceed(context)).made_progress();
            let event =
                payload.next().and_then(|bytes| self.format.read(bytes, true)).map_err(|_| not_inflated())?;
            self.payload.take_if(|payload| payload.is_exhausted());
            return Poll::Ready(Ok(Some(event)));
        }
        let is_whole = ready!(self.wire.poll_read(context, &mut self.packet)).map_err(&self.explain)?;
        Poll::Ready(if is_whole { self.take_packet() } else { self.take_piece().map(|()| None) })
    }

    /// Takes a part of a packet that is still arriving. A compressed transaction goes to a file, and any other stays in memory.
    fn take_piece(&mut self) -> Result<()> {
        let mut piece = &self.packet[..];
        if self.spilled.is_none() {
            let Some(Ok(header)) = piece.strip_prefix(&[0]).map(event::header) else { return Ok(()) };
            let size_bytes = PACKET_MAX_BYTES.min(header.event_size() as usize);
            if header.event_type_raw() != kind::TRANSACTION_PAYLOAD {
                // Reserve it all now. A buffer that grows may be copied, and so be in memory twice.
                self.packet.reserve_exact((1 + size_bytes).saturating_sub(self.packet.len()));
                return Ok(());
            }
            self.spilled = Some(
                Spilled::new(&self.spill_dir, size_bytes, self.format.has_checksum).map_err(spill_error)?,
            );
            piece = &piece[1..];
        }
        self.spilled.iter_mut().try_for_each(|spilled| spilled.append(piece)).map_err(spill_error)?;
        self.packet.clear();
        Ok(())
    }

    #[inline]
    fn take_packet(&mut self) -> Result<Option<Event>> {
        let packet = std::mem::take(&mut self.packet);
        let origin = &self.server.origin;
        if let Some(mut spilled) = self.spilled.take() {
            spilled.append(&packet).map_err(spill_error)?;
            let (header, payload) = spilled.finish().map_err(|_| not_inflated())?;
            let header = event::header(&header).map_err(|_| not_inflated())?;
            self.payload = self.tracker.pass(&header, origin)?.then_some(payload);
            return Ok(None);
        }
        if !packet.starts_with(&[0]) {
            self.wire.check(&packet).map_err(&self.explain)?;
            return Err(match wire::is_end(&packet) {
                true => Error::new(ErrorKind::Outage, "the server ended the binlog stream"),
                false => (self.explain)(wire::unexpected(packet)),
            });
        }
        let event = self
            .format
            .read(Bytes::from(packet).slice(1..), false)
            .map_err(|_| damaged("a binlog event cannot be read"))?;
        if !self.tracker.take(&event, origin)? {
            return Ok(None);
        }
        if event.header().event_type_raw() != kind::TRANSACTION_PAYLOAD {
            return Ok(Some(event));
        }
        self.payload = Some(Payload::of(event.shared_data()).map_err(|_| not_inflated())?);
        Ok(None)
    }
}

/// Checks that no event is missing or repeated, and skips those before `from`.
///
/// A request has only 32 bits for its offset. So for a position past 4 GiB, the dump reads from the file's start and skips to it.
#[derive(Debug)]
struct PositionTracker {
    from: Position,
    /// How far the dump has read. That is before `from` while events are being skipped.
    offsets: Offsets,
    is_skipping: bool,
    /// Whether a format description has come. Before it, nothing says where an event's checksum begins.
    is_described: bool,
    /// The file that the server was writing as the dump began.
    live_file: u32,
    /// Whether the last event was the ROTATE that the server logs at the end of a file.
    is_closed: bool,
}

impl PositionTracker {
    fn new(from: Position, live_file: u32, is_mariadb: bool) -> Self {
        let offset = if from.offset > u32::MAX.into() { FIRST_OFFSET } else { from.offset };
        Self {
            from,
            offsets: Offsets::new(Position::new(from.file, offset), is_mariadb),
            is_skipping: false,
            is_described: false,
            live_file,
            is_closed: false,
        }
    }

    fn read(&self) -> Position {
        self.offsets.reached.position
    }

    /// Returns whether to pass the event on.
    fn take(&mut self, event: &Event, origin: &Origin) -> Result<bool> {
        let header = event.header();
        let kind = header.event_type_raw();
        let is_heartbeat = matches!(kind, kind::HEARTBEAT | kind::HEARTBEAT_V2);
        self.is_described |= kind == kind::FORMAT_DESCRIPTION;
        if !self.is_described {
            return Ok(false);
        }
        if !event.passes_checksum() {
            return Err(damaged("a binlog event fails its checksum"));
        }
        if is_heartbeat {
            return Ok(false);
        }
        if kind == kind::ROTATE && header.flags_raw() & ARTIFICIAL != 0 {
            return self.rotate(event.data(), origin).map(|()| false);
        }
        self.pass(&header, origin)
    }

    /// Moves past an event of the file that has passed its checksum. Returns whether to pass it on.
    fn pass(&mut self, header: &BinlogEventHeader, origin: &Origin) -> Result<bool> {
        let kind = header.event_type_raw();
        self.is_skipping = self.read() < self.from;
        self.is_closed = kind == kind::ROTATE;
        let has_moved = self.offsets.pass(header).map_err(|Discontinuity| {
            let at = origin.format_position(self.read());
            damaged(&format!("binlog events were skipped or repeated: the next does not begin at {at}"))
        })?;
        if !has_moved {
            return Ok(kind == kind::FORMAT_DESCRIPTION);
        }
        if self.is_skipping && self.read() >= self.from && self.offsets.reached != Reached::exactly(self.from)
        {
            return no_boundary();
        }

        Ok(!self.is_skipping || kind == kind::FORMAT_DESCRIPTION)
    }

    /// Takes the artificial ROTATE that names the file which the server is about to send. That must be this file or the next.
    fn rotate(&mut self, data: &[u8], origin: &Origin) -> Result<()> {
        let name = String::from_utf8_lossy(data.get(8..).unwrap_or_default());
        let read = self.read();
        match split_file_name(&name).filter(|(log_name, _)| *log_name == origin.log_name) {
            Some((_, file)) if file == read.file => Ok(()),
            Some((_, file)) if file.checked_sub(1) == Some(read.file) && read >= self.from => {
                // The server was still writing this file after the dump began, yet it has no final ROTATE. The binlog may have been
                // reset: the dump then goes on from the deleted file to the new binlog's file with the next number. Reconnect,
                // since only a new connection can tell.
                if read.file >= self.live_file && !self.is_closed {
                    return Err(Error::new(
                        ErrorKind::Outage,
                        format!("{name} follows a file that has no end"),
                    ));
                }
                self.offsets.begin_file(Position::new(file, FIRST_OFFSET));
                Ok(())
            }
            Some((_, file)) if file.checked_sub(1) == Some(read.file) => no_boundary(),
            _ => unfollowable(format_args!("the binlog goes on in {name}, which does not follow")),
        }
    }
}

fn damaged(cause: &str) -> Error {
    Error::new(ErrorKind::Source, cause).with_new_copy(
        "start the job again; if it fails at the same position, the server's binlog file is damaged, so",
    )
}

pub(super) fn no_boundary<T>() -> Result<T> {
    unfollowable(NO_BOUNDARY)
}

/// Whether the error says that a file cannot be read from the position asked for. It comes from the server, or from a reader that
/// skips to that position and finds that no event ends there.
pub(super) fn is_unreadable(error: &Error) -> bool {
    is_unreadable_binlog(error) || error.cause().ends_with(NO_BOUNDARY)
}

pub(super) fn not_inflated() -> Error {
    damaged("a compressed transaction cannot be inflated")
}

#[cfg(test)]
mod tests {
    use super::super::fixture::event_at;
    use super::*;

    /// Whether each of the four events up to just past 4 GiB is passed on.
    fn passed(from: u64) -> Result<Vec<bool>> {
        const GIB_4: u64 = 1 << 32;
        let mut tracker = PositionTracker {
            is_described: true,
            ..PositionTracker::new(Position::new(1, GIB_4 + from), 1, false)
        };
        assert_eq!(tracker.offsets.reached.position.offset, FIRST_OFFSET);
        tracker.offsets.begin_file(Position::new(1, GIB_4 - 54));
        let take = |end: u64| tracker.take(&event_at(kind::XID, 0, end as u32, &[0; 8]), &Origin::default());
        [GIB_4 - 27, GIB_4, GIB_4 + 27, GIB_4 + 54].into_iter().map(take).collect()
    }

    #[test]
    fn a_position_past_4_gib_is_reached_by_skipping() {
        assert_eq!(passed(0), Ok(vec![false, false, true, true]));
        assert!(passed(1).is_err());
    }

    #[test]
    fn a_file_that_ends_before_such_a_position_is_unreadable() {
        let origin = Origin { log_name: "binlog".to_owned(), ..Origin::default() };
        let mut tracker = PositionTracker::new(Position::new(1, 1 << 32), 2, false);
        let error = tracker.rotate(b"\x04\0\0\0\0\0\0\0binlog.000002", &origin).unwrap_err();
        assert!(is_unreadable(&error), "{error}");
    }
}
