//! One binlog connection, which the server calls a dump: checks each event, and keeps the position.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures::StreamExt;
use mysql_async::binlog::BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32 as CRC32;
use mysql_async::binlog::TransactionPayloadCompressionType;
use mysql_async::binlog::events::{BinlogEventHeader, Event, TransactionPayloadEvent};
use mysql_async::{BinlogStream, BinlogStreamRequest};
use plimsoll_engine::source::Origin;
use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::offset::{ARTIFICIAL, Discontinuity, Offsets, Precision, Reached};
use super::{kind, stop};
use crate::server::{Flavor, Server, split_file_name};

const DOING: &str = "reading the binlog";
/// Where a file's first event begins.
pub(super) const FIRST_OFFSET: u64 = 4;

/// What a dump does at the binlog's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum AtEnd {
    Wait,
    /// The same with quicker heartbeats, for a relay, since a job joins it only at one.
    Pulse,
    /// For a look at events that have been streamed. The server then keeps no thread waiting after it.
    Close,
}

pub(super) struct Dump {
    server: Arc<Server>,
    events: BinlogStream,
    explain: Box<dyn Fn(mysql_async::Error) -> Error + Send + Sync>,
    tracker: Tracker,
}

impl Dump {
    pub(super) async fn open(server: &Arc<Server>, from: Position, at_end: AtEnd) -> Result<Self> {
        let mut link = server.pool.take().await?;
        let heartbeat_ns = if at_end == AtEnd::Pulse { 500_000_000 } else { 2_000_000_000 };
        // The heartbeat has two names. The capability asks for MariaDB's own GTID events.
        let set_up = format!(
            "SET @master_heartbeat_period = {heartbeat_ns}, @source_heartbeat_period = {heartbeat_ns}, @mariadb_slave_capability = 4"
        );
        link.run(DOING, &set_up).await?;
        let live_file = server.ask_end(&mut link).await?.file;
        let tracker = Tracker::new(from, live_file, server.flavor == Flavor::MariaDb);
        let (explain, file) = (link.explainer(DOING), server.origin.file_name(from.file));
        // The server ends a stream when another comes with the same id, so each draws its own.
        let server_id = getrandom::u32().expect("the system has a source of randomness") | 1 << 31;
        let mut request = BinlogStreamRequest::new(server_id)
            .with_filename(file.as_bytes())
            .with_pos(tracker.read().offset);
        if at_end == AtEnd::Close {
            request = request.with_non_blocking();
        }
        let events = link.conn.get_binlog_stream(request).await.map_err(&explain)?;
        Ok(Self { server: Arc::clone(server), events, explain: Box::new(explain), tracker })
    }

    /// The end of the last event.
    pub(super) fn reached(&self) -> Reached {
        let tracker = &self.tracker;
        match tracker.offsets.reached {
            Reached { position, .. } if position < tracker.from => Reached::exactly(tracker.from),
            reached if tracker.inflated_bytes > 0 => Reached { precision: Precision::Inflating, ..reached },
            reached => reached,
        }
    }

    /// The next event, or `None` for one that only shows the connection to be alive.
    #[inline]
    pub(super) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        // The client takes an event apart before its checksum can be checked, and panics at some kinds of damage.
        let polled = catch_unwind(AssertUnwindSafe(|| self.events.poll_next_unpin(context)));
        let event = ready!(polled.map_err(|_| damaged("a binlog event cannot be read"))?)
            .ok_or_else(|| Error::new(ErrorKind::Outage, "the server ended the binlog stream"))?
            .map_err(&self.explain)?;
        Poll::Ready(Ok(self.tracker.take(&event, &self.server.origin)?.then_some(event)))
    }
}

#[derive(Debug)]
struct Tracker {
    from: Position,
    /// These are short of `from` while events are being skipped.
    offsets: Offsets,
    is_skipping: bool,
    /// Whether a format description has come. Before it, the client cannot tell where an event's checksum begins.
    is_described: bool,
    /// How much of a compressed transaction is yet to come. Its events have no checksum or position.
    inflated_bytes: u64,
    /// The file that the server was writing as the dump began.
    live_file: u32,
    /// Whether the last event has said that its file ends.
    is_closed: bool,
}

impl Tracker {
    fn new(from: Position, live_file: u32, is_mariadb: bool) -> Self {
        // A request has 32 bits for its offset.
        let offset = if from.offset > u32::MAX.into() { FIRST_OFFSET } else { from.offset };
        Self {
            from,
            offsets: Offsets::new(Position::new(from.file, offset), is_mariadb),
            is_skipping: false,
            is_described: false,
            inflated_bytes: 0,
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
        if self.inflated_bytes > 0 {
            // Where the client cannot inflate a transaction, it goes on to the next event without a word.
            let is_inner = header.log_pos() == 0 && !is_heartbeat && kind != kind::ROTATE;
            let is_whole = header.event_size() as usize >= BinlogEventHeader::LEN;
            let left_bytes = self.inflated_bytes.checked_sub(header.event_size().into());
            self.inflated_bytes = left_bytes.filter(|_| is_inner && is_whole).ok_or_else(not_inflated)?;
            return Ok(!self.is_skipping);
        }
        verify(event)?;
        if is_heartbeat {
            return Ok(false);
        }
        if kind == kind::ROTATE && header.flags_raw() & ARTIFICIAL != 0 {
            return self.rotate(event.data(), origin).map(|()| false);
        }
        (self.is_skipping, self.is_closed) = (self.read() < self.from, kind == kind::ROTATE);
        let has_moved = self.offsets.pass(&header).map_err(|Discontinuity| {
            let at = origin.spell(self.read());
            damaged(&format!("binlog events were skipped or repeated: the next does not begin at {at}"))
        })?;
        if !has_moved {
            return Ok(kind == kind::FORMAT_DESCRIPTION);
        }
        if self.is_skipping && self.read() >= self.from && self.offsets.reached != Reached::exactly(self.from)
        {
            return no_boundary();
        }
        if kind == kind::TRANSACTION_PAYLOAD {
            self.inflated_bytes =
                inflated_bytes(event).filter(|&bytes| bytes > 0).ok_or_else(not_inflated)?;
            return Ok(false);
        }
        Ok(!self.is_skipping || kind == kind::FORMAT_DESCRIPTION)
    }

    fn rotate(&mut self, data: &[u8], origin: &Origin) -> Result<()> {
        let name = String::from_utf8_lossy(data.get(8..).unwrap_or_default());
        let read = self.read();
        match split_file_name(&name).filter(|(log_name, _)| *log_name == origin.log_name) {
            Some((_, file)) if file == read.file => Ok(()),
            Some((_, file)) if file.checked_sub(1) == Some(read.file) && read >= self.from => {
                // A reset leaves a dump waiting in the deleted file, from which it goes on to the new binlog's next. Another
                // connection can tell whether that has happened.
                if read.file >= self.live_file && !self.is_closed {
                    return Err(Error::new(
                        ErrorKind::Outage,
                        format!("{name} follows a file that has no end"),
                    ));
                }
                self.offsets.begin_file(Position::new(file, FIRST_OFFSET));
                Ok(())
            }
            _ => stop(format_args!("the binlog goes on in {name}, which does not follow")),
        }
    }
}

fn inflated_bytes(event: &Event) -> Option<u64> {
    let payload: TransactionPayloadEvent<'_> = event.read_event().ok()?;
    Some(match payload.algorithm() {
        TransactionPayloadCompressionType::NONE => payload.payload_size(),
        _ => payload.uncompressed_size(),
    })
}

fn damaged(cause: &str) -> Error {
    Error::new(ErrorKind::Source, cause).with_new_copy(
        "start the job again; if it fails at the same place, the server's binlog file is damaged, so",
    )
}

pub(super) fn no_boundary<T>() -> Result<T> {
    stop("no event of this binlog file ends at the job's position")
}

pub(super) fn not_inflated() -> Error {
    damaged("a compressed transaction cannot be inflated")
}

fn verify(event: &Event) -> Result<()> {
    let is_summed = event.footer().get_checksum_alg() == Ok(Some(CRC32));
    if is_summed && event.checksum() != Some(event.calc_checksum(CRC32).to_le_bytes()) {
        return Err(damaged("a binlog event fails its checksum"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::fixture::event_at;
    use super::*;

    /// Whether each of the four events up to just past 4 GiB is passed on.
    fn passed(from: u64) -> Result<Vec<bool>> {
        const GIB_4: u64 = 1 << 32;
        let mut tracker =
            Tracker { is_described: true, ..Tracker::new(Position::new(1, GIB_4 + from), 1, false) };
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
}
