//! Gives one job the events that a dump from its position would.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::Relay;
use super::hub::Hub;
use super::segment::{HEAD_BYTES, Segment};
use crate::binlog::dump::{FIRST_OFFSET, no_boundary};
use crate::binlog::event::Event;
use crate::binlog::offset::Reached;
use crate::server::{Server, Turn};

const JOIN_WITHIN: Duration = Duration::from_secs(18);
/// Reading a file never waits, so the task spends tokio's cooperative budget once per so many events, to let other tasks run.
const EVENTS_PER_CHARGE: u8 = 32;

static READERS: AtomicU64 = AtomicU64::new(0);

impl Relay {
    /// A reader from `from`, or `None` if the job must go to the source.
    pub(in crate::binlog) async fn join(&self, server: &Server, from: Position) -> Result<Option<Reader>> {
        let hub = &self.writer.hub;
        let silent = |_| Error::new(ErrorKind::Outage, format!("the relay of {} hears nothing", hub.account));
        let attempt =
            tokio::time::timeout(JOIN_WITHIN, self.wait_for_server(server)).await.map_err(silent)??;
        let Some(attempt) = attempt else { return Ok(None) };
        // Asking also fails if the binlog was reset, and so will never get to `from`.
        let logged = hub.state().index.end;
        let end = server.shared_end().await?;
        if end < logged {
            hub.state().must_reconnect = true;
            return Err(Error::new(ErrorKind::Outage, "the relay log goes further than the server's binlog"));
        }
        if end > logged {
            hub.wait_for_more(attempt, logged).await?;
        }
        let mut state = hub.state();
        let start = state.index.extents.iter().map(|extent| extent.start).rfind(|&start| start <= from);
        let Some(start) = start.filter(|&start| Some(start) > state.damaged) else { return Ok(None) };
        let segment = match Segment::open(&hub.folder, start) {
            Ok(segment) => segment,
            Err(why) if is_damage(&why) => {
                state.damaged = Some(start);
                return Ok(None);
            }
            Err(why) => return Err(unreadable(hub, start, &why)),
        };
        let number = READERS.fetch_add(1, Relaxed);
        state.readers.insert(number, None);
        Ok(Some(Reader {
            hub: Arc::clone(hub),
            number,
            attempt,
            segment,
            size_bytes: HEAD_BYTES,
            from,
            read: Reached::exactly(start),
            is_skipping: true,
            described: None,
            events_to_charge: 0,
        }))
    }

    /// Waits until the relay hears from the server that the job has reached, and returns the number of its connection.
    ///
    /// A connection to a server that is gone may look open for a while. Its log would then vouch for a binlog that is not
    /// the one from which the job takes its marks.
    async fn wait_for_server(&self, server: &Server) -> Result<Option<u64>> {
        let hub = &self.writer.hub;
        let (attempt, heard) = {
            let mut state = hub.state();
            state.options = self.options.clone();
            (state.attempt, state.heard)
        };
        hub.asked.notify_one();
        loop {
            let mut news = pin!(hub.news.notified());
            news.as_mut().enable();
            {
                let state = &mut *hub.state();
                match (&state.instance, &state.failure) {
                    (Some(instance), _) if *instance != server.pool.instance && state.attempt > attempt => {
                        return Err(server.pool.two_servers(instance));
                    }
                    (Some(instance), _) if *instance != server.pool.instance => state.must_reconnect = true,
                    (Some(_), _) if state.heard > heard && !state.must_reconnect => {
                        return Ok(Some(state.attempt));
                    }
                    (None, Some((failed, error))) if *failed > attempt || state.is_waiting_for_disk => {
                        return if error.kind() == ErrorKind::Outage { Err(error.clone()) } else { Ok(None) };
                    }
                    _ => {}
                }
            }
            news.await;
        }
    }

    /// Waits for a turn to read the source directly.
    pub(in crate::binlog) async fn direct_read(&self) -> DirectRead {
        let hub = Arc::clone(&self.writer.hub);
        let turn = hub.direct_reads.take().await;
        hub.state().direct_readers += 1;
        DirectRead { hub, midpoint: Position::default(), _turn: turn }
    }
}

/// Held while a job reads the server directly, since the relay log lacks its position.
pub(in crate::binlog) struct DirectRead {
    hub: Arc<Hub>,
    /// The job returns to the relay log only from here on, in the newer half of its size limit, so as not to fall behind again.
    midpoint: Position,
    _turn: Turn,
}

impl DirectRead {
    /// Whether the relay is being written, so that the job will be back on it before the binlog's end.
    pub(in crate::binlog) fn will_end(&self) -> bool {
        self.hub.state().instance.is_some()
    }

    pub(in crate::binlog) fn ends_at(&mut self, position: Position) -> bool {
        if position < self.midpoint {
            return false;
        }
        let state = self.hub.state();
        let Some(midpoint) = state.index.start_within(self.hub.max_bytes / 2) else { return false };
        self.midpoint = midpoint;
        state.instance.is_some() && state.damaged.is_none() && position >= midpoint
    }
}

impl Drop for DirectRead {
    fn drop(&mut self) {
        self.hub.state().direct_readers -= 1;
    }
}

pub(in crate::binlog) struct Reader {
    hub: Arc<Hub>,
    number: u64,
    /// The relay's connection. The stream ends with it, since the next may find another binlog.
    attempt: u64,
    segment: Segment,
    /// How much of the segment is known to be written.
    size_bytes: u64,
    from: Position,
    read: Reached,
    is_skipping: bool,
    /// The binlog file whose format description was passed on last.
    described: Option<u32>,
    events_to_charge: u8,
}

impl Reader {
    pub(in crate::binlog) fn reached(&self) -> Reached {
        if self.is_skipping { Reached::exactly(self.from) } else { self.read }
    }

    pub(in crate::binlog) fn poll_next(&mut self, context: &mut Context<'_>) -> Poll<Result<Event>> {
        loop {
            if self.events_to_charge == 0 {
                ready!(tokio::task::coop::poll_proceed(context)).made_progress();
                self.events_to_charge = EVENTS_PER_CHARGE;
            }
            self.events_to_charge -= 1;
            while self.segment.read_bytes == self.size_bytes {
                ready!(self.poll_more(context))?;
            }
            let is_description = self.segment.read_bytes == HEAD_BYTES;
            let entry = self.segment.next(self.size_bytes).map_err(|why| self.damaged(&why))?;
            let was_skipping = self.is_skipping;
            self.read = entry.end;
            self.is_skipping &= self.read != Reached::exactly(self.from);
            // A stream can begin at the start of a file, which is the end of no event.
            self.is_skipping &=
                !is_description || self.from != Position::new(self.read.position.file, FIRST_OFFSET);
            if self.is_skipping && self.read.position > self.from {
                return Poll::Ready(no_boundary());
            }
            if is_description || !was_skipping {
                let event = self.segment.decode(&entry).map_err(|why| self.damaged(&why))?;
                let file = self.read.position.file;
                if !is_description || file >= self.from.file && self.described.replace(file) != Some(file) {
                    return Poll::Ready(Ok(event));
                }
            }
        }
    }

    /// Finds more of this segment written, or moves to the next.
    fn poll_more(&mut self, context: &mut Context<'_>) -> Poll<Result<()>> {
        let mut state = self.hub.state();
        state.check_connection(self.attempt)?;
        let extents = &state.index.extents;
        let Ok(ordinal) = extents.binary_search_by_key(&self.segment.start, |extent| extent.start) else {
            let cause = "the job has fallen off the relay log, and goes back to the source";
            return Poll::Ready(Err(Error::new(ErrorKind::Outage, cause)));
        };
        if extents[ordinal].size_bytes > self.size_bytes {
            self.size_bytes = extents[ordinal].size_bytes;
            return Poll::Ready(Ok(()));
        }
        let Some(start) = extents.get(ordinal + 1).map(|next| next.start) else {
            state.readers.insert(self.number, Some(context.waker().clone()));
            return Poll::Pending;
        };
        drop(state);
        let next = Segment::open(&self.hub.folder, start);
        let next = next.map_err(|why| self.damaged_at(start, &why))?;
        if next.head.after != self.read.position {
            return Poll::Ready(Err(
                self.damaged(&io::Error::new(io::ErrorKind::InvalidData, "a part of it is missing"))
            ));
        }
        self.segment = next;
        self.size_bytes = HEAD_BYTES;
        Poll::Ready(Ok(()))
    }

    fn damaged(&self, why: &io::Error) -> Error {
        self.damaged_at(self.segment.start, why)
    }

    /// The job's next run goes to the source for what is lost.
    fn damaged_at(&self, start: Position, why: &io::Error) -> Error {
        let mut state = self.hub.state();
        // A relay that connects anew cuts an unfinished transaction off its log.
        let is_cut = state.attempt != self.attempt;
        state.damaged = state.damaged.max((is_damage(why) && !is_cut).then_some(start));
        unreadable(&self.hub, start, why)
    }
}

/// Whether the segment itself is bad. A lack of memory or of file descriptors is temporary, and must not cost the log its events,
/// of which it may be the only copy.
fn is_damage(why: &io::Error) -> bool {
    const ENFILE: i32 = 23;
    const EMFILE: i32 = 24;
    why.kind() != io::ErrorKind::OutOfMemory && !matches!(why.raw_os_error(), Some(ENFILE | EMFILE))
}

fn unreadable(hub: &Hub, start: Position, why: &io::Error) -> Error {
    let path = super::segment::path(&hub.folder, start);
    Error::new(ErrorKind::Outage, format!("cannot read the relay log at {}: {why}", path.display()))
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.hub.state().readers.remove(&self.number);
    }
}
