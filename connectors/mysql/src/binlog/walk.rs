//! The binlog, read transaction by transaction.

use std::task::{Context, Poll, ready};

use plimsoll_engine::{ErrorKind, Position, Result};

use super::assemble::{Assembler, Group};
use super::dump::{AtEnd, FIRST_OFFSET, not_inflated};
use super::event::Event;
use super::gtid::{Gtid, GtidSet};
use super::offset::Precision;
use super::tap::Tap;
use super::{Binlog, kind, malformed, stop};

#[allow(clippy::large_enum_variant, reason = "a box would cost an allocation for each transaction")]
pub(super) enum Step {
    /// Nothing has ended, but the connection lives.
    Alive,
    /// An event outside any transaction.
    Between(Box<Event>),
    /// A whole transaction, and where it began.
    Transaction(Position, Group),
}

pub(super) struct Walk {
    binlog: Binlog,
    tap: Tap,
    assembler: Assembler,
    /// The end of the last step but `Alive`.
    pub(super) boundary: Position,
}

/// What a file begins with.
pub(super) struct Head {
    /// When it was begun, in seconds since 1970.
    pub(super) stamp: u32,
    /// The transactions of all earlier files.
    pub(super) before: GtidSet,
}

impl Walk {
    pub(super) async fn open(binlog: &Binlog, from: Position, at_end: AtEnd) -> Result<Self> {
        let tap = Tap::open(binlog, from, at_end).await?;
        let mut assembler =
            Assembler::new(binlog.rules.clone(), binlog.spill_dir.clone(), binlog.server.is_aliyun);
        assembler.heeds_cascades = binlog.server.can_log_cascades;
        Ok(Self { binlog: binlog.clone(), tap, assembler, boundary: from })
    }

    /// Opens a file, and reads it up to its first transaction.
    pub(super) async fn open_file(binlog: &Binlog, file: u32, at_end: AtEnd) -> Result<(Self, Head)> {
        let (mut walk, mut stamp) = (Self::open(binlog, Position::new(file, FIRST_OFFSET), at_end).await?, 0);
        loop {
            match walk.skim().await? {
                Step::Alive => {}
                Step::Between(event) if walk.boundary.file == file => {
                    stamp = stamp_of(&event).unwrap_or(stamp);
                    let before = GtidSet::before_file(&event).map_err(|_| malformed(&event))?;
                    if let Some(before) = before {
                        return Ok((walk, Head { stamp, before }));
                    }
                }
                _ => {
                    let name = binlog.server.origin.file_name(file);
                    return stop(format_args!("{name} does not list the transactions before it"));
                }
            }
        }
    }

    /// About how far it has read, also inside a transaction.
    pub(super) fn reached(&self) -> Position {
        self.tap.reached().position
    }

    /// Reads one event. A transaction that is not `wanted` comes with no work. It may be dropped at any time.
    pub(super) async fn next(&mut self, wanted: impl Fn(Option<&Gtid>) -> bool) -> Result<Step> {
        std::future::poll_fn(|context| self.poll_next(context, &wanted)).await
    }

    #[inline]
    pub(super) fn poll_next(
        &mut self,
        context: &mut Context<'_>,
        wanted: impl FnOnce(Option<&Gtid>) -> bool,
    ) -> Poll<Result<Step>> {
        let step = match ready!(self.tap.poll_next(context)) {
            Ok(Some(event)) => self.take(event, wanted),
            Ok(None) => Ok(Step::Alive),
            Err(error) => Err(error),
        };
        Poll::Ready(step.map_err(|error| match error.kind() {
            ErrorKind::Outage => error,
            _ => {
                error.context(format_args!("at {}", self.binlog.server.origin.format_position(self.boundary)))
            }
        }))
    }

    /// The same, where no transaction's work is wanted.
    pub(super) async fn skim(&mut self) -> Result<Step> {
        self.next(|_| false).await
    }

    #[inline]
    fn take(&mut self, event: Event, wanted: impl FnOnce(Option<&Gtid>) -> bool) -> Result<Step> {
        let step = match self.assembler.take(&event, wanted)? {
            Some(group) => Step::Transaction(self.boundary, group),
            None if self.assembler.is_between_transactions() => Step::Between(Box::new(event)),
            None => return Ok(Step::Alive),
        };
        let reached = self.tap.reached();
        self.boundary = match reached.precision {
            Precision::Exact => reached.position,
            Precision::AtLeast => return stop("the binlog does not say where a transaction ends"),
            Precision::Inflating => return Err(not_inflated()),
        };
        Ok(step)
    }
}

/// When the file was begun, if this is its first event. That tells it from another file of the same name.
pub(super) fn stamp_of(event: &Event) -> Option<u32> {
    (event.header().event_type_raw() == kind::FORMAT_DESCRIPTION).then(|| event.header().timestamp())
}

/// Whether this is the first event of a file that the server began as it started.
pub(super) fn is_server_start(event: &Event) -> bool {
    stamp_of(event).is_some() && event.data().get(52..56).is_some_and(|created| created != [0; 4])
}
