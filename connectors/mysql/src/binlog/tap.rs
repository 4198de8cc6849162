//! Where a job gets its events: from a relay log while that has them, and otherwise from a dump of its own.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;

use plimsoll_engine::{Error, ErrorKind, Position, Result};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use super::Binlog;
use super::dump::{AtEnd, Dump};
use super::event::Event;
use super::offset::Reached;
use super::relay::{Detour, Reader, Relay};
use super::walk::stamp_of;

/// In place of the server's heartbeats. The relay itself ends the stream if the server falls silent.
const PULSE_EVERY: Duration = Duration::from_secs(2);

pub(super) enum Tap {
    Own(Box<Dump>),
    Shared(Box<Shared>),
}

impl Tap {
    pub(super) async fn open(binlog: &Binlog, from: Position, at_end: AtEnd) -> Result<Self> {
        let server = &binlog.server;
        let Some(relay) = server.relay.clone() else {
            return Dump::open(server, from, at_end, &binlog.spill_dir)
                .await
                .map(|dump| Self::Own(Box::new(dump)));
        };
        let mut pulse = interval_at(Instant::now() + plimsoll_kit::on_beat(PULSE_EVERY), PULSE_EVERY);
        pulse.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (way, binlog) = (Way::seek(binlog, &relay, from, at_end), binlog.clone());
        Ok(Self::Shared(Box::new(Shared { binlog, relay, at_end, way, pulse, stamp: None })))
    }

    /// The end of the last event.
    pub(super) fn reached(&self) -> Reached {
        match self {
            Self::Own(dump) => dump.reached(),
            Self::Shared(shared) => shared.way.reached(),
        }
    }

    /// The next event, or `None` for a sign of life.
    #[inline]
    pub(super) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        match self {
            Self::Own(dump) => dump.poll_next(context),
            Self::Shared(shared) => match shared.poll_next(context) {
                Poll::Pending => shared.pulse.poll_tick(context).map(|_| Ok(None)),
                ready => ready,
            },
        }
    }
}

pub(super) struct Shared {
    binlog: Binlog,
    relay: Relay,
    at_end: AtEnd,
    way: Way,
    pulse: Interval,
    /// The binlog file whose format description was passed on last, and when it was begun.
    stamp: Option<(u32, u32)>,
}

enum Way {
    Seeking(Position, BoxFuture<'static, Result<Way>>),
    Relayed(Box<Reader>),
    Direct(Box<Dump>, Detour),
}

impl Way {
    fn seek(binlog: &Binlog, relay: &Relay, from: Position, at_end: AtEnd) -> Self {
        let (Binlog { server, spill_dir, .. }, relay) = (binlog.clone(), relay.clone());
        let way = async move {
            if let Some(reader) = relay.join(&server, from).await? {
                return Ok(Self::Relayed(Box::new(reader)));
            }
            let detour = relay.detour().await;
            // A dump that waits leaves a thread on the server for a while after it is closed.
            let at_end = if detour.will_end() { AtEnd::Close } else { at_end };
            Ok(Self::Direct(Box::new(Dump::open(&server, from, at_end, &spill_dir).await?), detour))
        };
        Self::Seeking(from, way.boxed())
    }

    fn reached(&self) -> Reached {
        match self {
            Self::Seeking(position, _) => Reached::exactly(*position),
            Self::Relayed(reader) => reader.reached(),
            Self::Direct(dump, _) => dump.reached(),
        }
    }
}

impl Shared {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        let event = loop {
            match &mut self.way {
                Way::Seeking(_, seeking) => self.way = ready!(seeking.poll_unpin(context))?,
                Way::Relayed(reader) => break Some(ready!(reader.poll_next(context))?),
                Way::Direct(dump, detour) => {
                    let reached = dump.reached();
                    if !reached.is_exact() || !detour.ends_at(reached.position) {
                        break ready!(dump.poll_next(context))?;
                    }
                    self.way = Way::seek(&self.binlog, &self.relay, reached.position, self.at_end);
                }
            }
        };
        let Some(stamp) = event.as_ref().and_then(stamp_of) else { return Poll::Ready(Ok(event)) };
        // Each way begins with a format description, also in the middle of a transaction.
        let file = self.way.reached().position.file;
        Poll::Ready(match self.stamp.replace((file, stamp)) {
            Some(last) if last == (file, stamp) => Ok(None),
            Some((last_file, _)) if last_file == file => {
                Err(Error::new(ErrorKind::Outage, "the relay log and the server have different binlogs"))
            }
            _ => Ok(event),
        })
    }
}
