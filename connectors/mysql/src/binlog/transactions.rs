//! Reads the binlog transaction by transaction, and keeps the position of the last boundary.

use std::task::{Context, Poll, ready};

use plimsoll_engine::{ErrorKind, Position, Result};

use super::assemble::{Assembler, EventGroup};
use super::dump::{AtEnd, FIRST_OFFSET, not_inflated};
use super::event::Event;
use super::event_source::EventSource;
use super::gtid::{Gtid, GtidSet};
use super::offset::Precision;
use super::{Binlog, malformed, unfollowable};

/// What one event has completed.
#[allow(clippy::large_enum_variant, reason = "a box would cost an allocation for each transaction")]
pub(super) enum LogItem {
    /// Nothing, but the connection is alive.
    KeepAlive,
    /// An event outside any transaction.
    Between(Box<Event>),
    /// A whole transaction, and where it began.
    Transaction(Position, EventGroup),
}

pub(super) struct TransactionReader {
    binlog: Binlog,
    events: EventSource,
    assembler: Assembler,
    /// The end of the last transaction, or of the last event between transactions.
    pub(super) boundary: Position,
}

/// What a file begins with.
pub(super) struct FileHead {
    /// When it was created, in seconds since 1970.
    pub(super) created_at: u32,
    /// The transactions of all earlier files.
    pub(super) before: GtidSet,
}

impl TransactionReader {
    pub(super) async fn open(binlog: &Binlog, from: Position, at_end: AtEnd) -> Result<Self> {
        let events = EventSource::open(binlog, from, at_end).await?;
        let mut assembler =
            Assembler::new(binlog.rules.clone(), binlog.spill_dir.clone(), binlog.server.is_aliyun);
        assembler.can_log_cascades = binlog.server.can_log_cascades;
        Ok(Self { binlog: binlog.clone(), events, assembler, boundary: from })
    }

    /// Opens a file, and reads it up to its first transaction.
    pub(super) async fn open_file(binlog: &Binlog, file: u32, at_end: AtEnd) -> Result<(Self, FileHead)> {
        let mut reader = Self::open(binlog, Position::new(file, FIRST_OFFSET), at_end).await?;
        let mut created_at = 0;
        loop {
            match reader.next_without_changes().await? {
                LogItem::KeepAlive => {}
                LogItem::Between(event) if reader.boundary.file == file => {
                    created_at = event.file_created_at().unwrap_or(created_at);
                    let before = GtidSet::before_file(&event).map_err(|_| malformed(&event))?;
                    if let Some(before) = before {
                        return Ok((reader, FileHead { created_at, before }));
                    }
                }
                _ => {
                    let name = binlog.server.origin.file_name(file);
                    return unfollowable(format_args!("{name} does not list the transactions before it"));
                }
            }
        }
    }

    /// About how far it has read, also inside a transaction.
    pub(super) fn reached(&self) -> Position {
        self.events.reached().position
    }

    /// Reads one event. A transaction that is not `wanted` comes without its changes. Dropping the future loses no event.
    pub(super) async fn next(&mut self, wanted: impl Fn(Option<&Gtid>) -> bool) -> Result<LogItem> {
        std::future::poll_fn(|context| self.poll_next(context, &wanted)).await
    }

    #[inline]
    pub(super) fn poll_next(
        &mut self,
        context: &mut Context<'_>,
        wanted: impl FnOnce(Option<&Gtid>) -> bool,
    ) -> Poll<Result<LogItem>> {
        let item = match ready!(self.events.poll_next(context)) {
            Ok(Some(event)) => self.take(event, wanted),
            Ok(None) => Ok(LogItem::KeepAlive),
            Err(error) => Err(error),
        };
        Poll::Ready(item.map_err(|error| match error.kind() {
            ErrorKind::Outage => error,
            _ => {
                error.context(format_args!("at {}", self.binlog.server.origin.format_position(self.boundary)))
            }
        }))
    }

    /// Reads one event, for a caller that needs only positions, GTIDs and other facts about transactions.
    pub(super) async fn next_without_changes(&mut self) -> Result<LogItem> {
        self.next(|_| false).await
    }

    #[inline]
    fn take(&mut self, event: Event, wanted: impl FnOnce(Option<&Gtid>) -> bool) -> Result<LogItem> {
        let item = match self.assembler.take(&event, wanted)? {
            Some(group) => LogItem::Transaction(self.boundary, group),
            None if self.assembler.is_between_transactions() => LogItem::Between(Box::new(event)),
            None => return Ok(LogItem::KeepAlive),
        };
        let reached = self.events.reached();
        self.boundary = match reached.precision {
            Precision::Exact => reached.position,
            Precision::AtLeast => return unfollowable("the binlog does not say where a transaction ends"),
            Precision::Inflating => return Err(not_inflated()),
        };
        Ok(item)
    }
}
