//! Copies the server's binlog into the log over one connection, and connects again after any failure.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use plimsoll_engine::remedy::Command;
use plimsoll_engine::{Backoff, Error, ErrorKind, Position, Result};
use tokio::time::{sleep, timeout};

use super::hub::Hub;
use super::log::{Identity, Log};
use crate::binlog::dump::{AtEnd, Dump};
use crate::binlog::event::Event;
use crate::binlog::{node, unfollowable};
use crate::server::Server;

const SILENCE_MAX: Duration = Duration::from_secs(15);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// Each try on a bad disk would cost every job a restart.
const DISK_RETRY_PAUSE: Duration = Duration::from_secs(60);
const HEARTBEATS_PER_CHECK: u64 = 2;
/// The server sends an event only once it is synced, which may take a moment.
const CHECKS_BEHIND_MAX: u32 = 4;
const BURST_MAX_BYTES: usize = 1 << 20;
/// Waking a job costs about this much, so a busy server's events are gathered for longer the more jobs there are.
const GATHER_PER_READER: Duration = Duration::from_micros(250);
/// The timer is too coarse for less.
const GATHER_MIN: Duration = Duration::from_millis(2);

pub(super) async fn run(hub: Arc<Hub>) {
    let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
    let mut refused_at = None;
    loop {
        let heard = hub.state().heard;
        let Err(error) = connect_and_write(&hub, &mut refused_at).await;
        if hub.state().heard == heard {
            hub.state().try_other_password();
        }
        let is_waiting_for_disk = error.kind() == ErrorKind::State;
        if hub.state().failure.as_ref().is_none_or(|(_, last)| *last != error) {
            tracing::warn!("the relay of {} is interrupted: {}", hub.account, error.cause());
        }
        if hub.state().heard != heard {
            backoff.reset();
        }
        hub.fail(error, is_waiting_for_disk);
        sleep(if is_waiting_for_disk { DISK_RETRY_PAUSE } else { FIRST_PAUSE }).await;
        drop(timeout(backoff.next_delay() - FIRST_PAUSE, hub.asked.notified()).await);
    }
}

/// `refused_at` is where the log ended when the binlog last could not be followed.
async fn connect_and_write(hub: &Hub, refused_at: &mut Option<Position>) -> Result<std::convert::Infallible> {
    let options = {
        let mut state = hub.state();
        state.attempt += 1;
        state.is_waiting_for_disk = false;
        state.must_reconnect = false;
        state.options.clone()
    };
    let (server, problems) = in_time(Server::connect(options, String::new(), None)).await?;
    problems.into_iter().next().map_or(Ok(()), Err)?;
    let binlog = crc32fast::hash(format!("{} {}", server.origin.server, server.origin.log_name).as_bytes());
    let identity =
        Identity { binlog, node: node(&server).map_or(0, |node| crc32fast::hash(node.as_bytes())) };
    let log = Log::open(&hub.folder, hub.max_bytes, identity).map_err(|why| unwritable(hub, &why))?;
    let mut writer = Writer { hub, server: Arc::new(server), log };
    writer.remove_damage()?;
    let Err(error) = writer.follow().await;
    // One failure may be damage in transit. After two at the same position, no job could get past it either, so empty the log. Jobs
    // that are behind it then read the server directly, and get the error from there.
    let is_refused = matches!(error.advice(), Some(Command::Resync(_)));
    if is_refused && refused_at.replace(writer.log.index.end) == Some(writer.log.index.end) {
        writer.log.remove_through(writer.log.index.end).map_err(|why| unwritable(hub, &why))?;
        return Err(Error::new(ErrorKind::Outage, format!("its log is begun afresh: {}", error.cause())));
    }
    Err(error)
}

/// What has happened since the last event.
#[derive(Default)]
struct Quiet {
    heartbeats: u64,
    checks_behind: u32,
}

struct Writer<'a> {
    hub: &'a Hub,
    server: Arc<Server>,
    log: Log,
}

impl Writer<'_> {
    async fn follow(&mut self) -> Result<std::convert::Infallible> {
        let mut dump = in_time(self.open()).await?;
        let mut quiet = Quiet::default();
        loop {
            self.log.flush().map_err(|why| unwritable(self.hub, &why))?;
            self.remove_damage()?;
            if self.log.created_at().is_none() || self.hub.state().must_reconnect {
                return Err(Error::new(
                    ErrorKind::Outage,
                    "a job has found it damaged, or on another server",
                ));
            }
            let readers = self.hub.publish(&self.server.pool.instance, &self.log.index);
            let gather = GATHER_PER_READER * readers as u32;
            if let Some(event) = in_time(poll_fn(|context| dump.poll_next(context))).await? {
                let mut burst_bytes = self.append(event, &dump)?;
                burst_bytes += self.take_waiting(&mut dump)?;
                if burst_bytes < BURST_MAX_BYTES && gather >= GATHER_MIN {
                    sleep(gather).await;
                    self.take_waiting(&mut dump)?;
                }
                quiet = Quiet::default();
            } else if !dump.is_in_event() {
                in_time(self.check_quiet(&mut quiet)).await?;
            }
        }
    }

    /// After a reset, the server goes on sending heartbeats from the deleted file.
    async fn check_quiet(&self, quiet: &mut Quiet) -> Result<()> {
        quiet.heartbeats += 1;
        if quiet.heartbeats.is_multiple_of(HEARTBEATS_PER_CHECK) {
            self.server.reaches(self.log.index.end);
            quiet.checks_behind += u32::from(self.server.shared_end().await? > self.log.index.end);
        }
        match quiet.checks_behind {
            ..CHECKS_BEHIND_MAX => Ok(()),
            _ => {
                Err(Error::new(ErrorKind::Outage, "the binlog has grown, and the server sends nothing of it"))
            }
        }
    }

    /// Goes on from the log's end, or begins it at the binlog's, since a job that is behind must hold no other back.
    async fn open(&mut self) -> Result<Dump> {
        let (created_at, mut from): (Option<u32>, Position) = (self.log.created_at(), self.log.index.end);
        if created_at.is_none() {
            let mut link = self.server.pool.take().await?;
            from = self.server.end(&mut link).await?;
            self.server.pool.put(link);
        }
        let mut dump =
            Dump::open(&self.server, from, AtEnd::WaitWithFastHeartbeats, &self.hub.folder).await?;
        let description = loop {
            if let Some(event) = poll_fn(|context| dump.poll_next(context)).await? {
                break event;
            }
        };
        match created_at {
            None => self.append(description, &dump).map(|_| dump),
            Some(_) if created_at == description.file_created_at() => Ok(dump),
            Some(_) => unfollowable("the binlog was reset"),
        }
    }

    fn take_waiting(&mut self, dump: &mut Dump) -> Result<usize> {
        let mut size_bytes = 0;
        while size_bytes < BURST_MAX_BYTES
            && let Poll::Ready(event) = dump.poll_next(&mut Context::from_waker(Waker::noop()))
        {
            size_bytes += event?.map_or(Ok(0), |event| self.append(event, dump))?;
        }
        Ok(size_bytes)
    }

    fn append(&mut self, event: Event, dump: &Dump) -> Result<usize> {
        let size_bytes = event.header().event_size() as usize;
        let appended = self.log.append(event, dump.reached());
        appended.map(|()| size_bytes).map_err(|why| unwritable(self.hub, &why))
    }

    fn remove_damage(&mut self) -> Result<()> {
        let mut state = self.hub.state();
        let Some(damaged) = state.damaged.take() else { return Ok(()) };
        self.log.remove_through(damaged).map_err(|why| unwritable(self.hub, &why))?;
        state.index.extents.retain(|extent| extent.start > damaged);
        Ok(())
    }
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = || format!("the server was silent for {} s", SILENCE_MAX.as_secs());
    timeout(SILENCE_MAX, work).await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Outage, silent())))
}

fn unwritable(hub: &Hub, why: &io::Error) -> Error {
    // The writer before this one may be just ending.
    let kind = if why.kind() == io::ErrorKind::WouldBlock { ErrorKind::Outage } else { ErrorKind::State };
    Error::new(kind, format!("cannot use the relay log {}: {why}", hub.folder.display()))
        .with_remedy("check its permissions and its disk; meanwhile each job reads the source by itself")
}
