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
use super::relay::{DirectRead, Reader, Relay};

/// A job that reads a relay log gets no heartbeats from the server, so it makes its own. The relay itself ends the stream
/// if the server falls silent.
const HEARTBEAT_EVERY: Duration = Duration::from_secs(2);

pub(super) enum EventSource {
    /// The job has no relay.
    Direct(Box<Dump>),
    ViaRelay(Box<ViaRelay>),
}

impl EventSource {
    pub(super) async fn open(binlog: &Binlog, from: Position, at_end: AtEnd) -> Result<Self> {
        let server = &binlog.server;
        let Some(relay) = server.relay.clone() else {
            return Dump::open(server, from, at_end, &binlog.spill_dir)
                .await
                .map(|dump| Self::Direct(Box::new(dump)));
        };
        let first = Instant::now() + server.pool.connector.network.on_beat(HEARTBEAT_EVERY);
        let mut heartbeats = interval_at(first, HEARTBEAT_EVERY);
        heartbeats.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let route = Route::open(binlog, &relay, from, at_end);
        let binlog = binlog.clone();
        Ok(Self::ViaRelay(Box::new(ViaRelay { binlog, relay, at_end, route, heartbeats, created_at: None })))
    }

    /// The end of the last event.
    pub(super) fn reached(&self) -> Reached {
        match self {
            Self::Direct(dump) => dump.reached(),
            Self::ViaRelay(via_relay) => via_relay.route.reached(),
        }
    }

    /// The next event, or `None` to say only that the connection is alive.
    #[inline]
    pub(super) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        match self {
            Self::Direct(dump) => dump.poll_next(context),
            Self::ViaRelay(via_relay) => match via_relay.poll_next(context) {
                Poll::Pending => via_relay.heartbeats.poll_tick(context).map(|_| Ok(None)),
                ready => ready,
            },
        }
    }
}

/// Reads the relay log, or the server while the job is behind the oldest event in that log.
pub(super) struct ViaRelay {
    binlog: Binlog,
    relay: Relay,
    at_end: AtEnd,
    route: Route,
    heartbeats: Interval,
    /// The binlog file whose format description was passed on last, and when it was created.
    created_at: Option<(u32, u32)>,
}

/// Where the next event comes from.
enum Route {
    Opening(Position, BoxFuture<'static, Result<Route>>),
    Relayed(Box<Reader>),
    Direct(Box<Dump>, DirectRead),
}

impl Route {
    fn open(binlog: &Binlog, relay: &Relay, from: Position, at_end: AtEnd) -> Self {
        let Binlog { server, spill_dir, .. } = binlog.clone();
        let relay = relay.clone();
        let route = async move {
            if let Some(reader) = relay.join(&server, from).await? {
                return Ok(Self::Relayed(Box::new(reader)));
            }
            let direct_read = relay.direct_read().await;
            // A dump that waits leaves a thread on the server for a while after it is closed.
            let at_end = if direct_read.will_end() { AtEnd::Close } else { at_end };
            Ok(Self::Direct(Box::new(Dump::open(&server, from, at_end, &spill_dir).await?), direct_read))
        };
        Self::Opening(from, route.boxed())
    }

    fn reached(&self) -> Reached {
        match self {
            Self::Opening(position, _) => Reached::exactly(*position),
            Self::Relayed(reader) => reader.reached(),
            Self::Direct(dump, _) => dump.reached(),
        }
    }
}

impl ViaRelay {
    fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        let event = loop {
            match &mut self.route {
                Route::Opening(_, opening) => self.route = ready!(opening.poll_unpin(context))?,
                Route::Relayed(reader) => break Some(ready!(reader.poll_next(context))?),
                Route::Direct(dump, direct_read) => {
                    let reached = dump.reached();
                    if !reached.is_exact() || !direct_read.ends_at(reached.position) {
                        break ready!(dump.poll_next(context))?;
                    }
                    self.route = Route::open(&self.binlog, &self.relay, reached.position, self.at_end);
                }
            }
        };
        let Some(created_at) = event.as_ref().and_then(Event::file_created_at) else {
            return Poll::Ready(Ok(event));
        };
        // Each route begins with the file's format description, even inside a transaction. Pass it on only once.
        let file = self.route.reached().position.file;
        Poll::Ready(match self.created_at.replace((file, created_at)) {
            Some(last) if last == (file, created_at) => Ok(None),
            Some((last_file, _)) if last_file == file => {
                Err(Error::new(ErrorKind::Outage, "the relay log and the server have different binlogs"))
            }
            _ => Ok(event),
        })
    }
}
