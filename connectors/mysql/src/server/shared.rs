//! What the jobs of one account share beside its binlog: connections, and a few turns at using them.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{Position, Result};
use tokio::sync::{Mutex, Semaphore, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::connection::Idle;
use super::{Link, Logging, Server};

/// How many may go at once, and for how long one counts. By default a server takes 151 connections in all.
pub(super) const LINKS: (usize, Duration) = (24, Duration::from_secs(5));
/// Fewer, so that marks and proofs do not wait behind chunks.
const READS: (usize, Duration) = (8, Duration::from_secs(5));
/// Each job asks for the binlog's end every second.
const END_PAUSE_PER_JOB: Duration = Duration::from_millis(1);
const END_PAUSE_MAX: Duration = Duration::from_millis(200);

/// Lets a few go at once, in the order in which they came. A turn lapses, so that work which is stuck, as on a table's
/// lock or a slow sink, does not hold the other jobs up.
#[derive(Debug)]
pub(crate) struct Turns {
    permits: Arc<Semaphore>,
    lasts: Duration,
}

/// It ends when it is dropped.
#[derive(Debug)]
pub(crate) struct Turn {
    _held: oneshot::Sender<()>,
}

impl Turns {
    pub(crate) fn new((count, lasts): (usize, Duration)) -> Self {
        Self { permits: Arc::new(Semaphore::new(count)), lasts }
    }

    pub(crate) async fn take(&self) -> Turn {
        let permit = Arc::clone(&self.permits).acquire_owned().await;
        let (held, ended) = oneshot::channel();
        let lapse = timeout(self.lasts, ended);
        tokio::spawn(async move { drop((lapse.await, permit)) });
        Turn { _held: held }
    }
}

/// The binlog's end, and what the server logged just after that was read.
type Look = (Position, Arc<Logging>);

#[derive(Debug)]
pub(crate) struct SharedConnections {
    pub(super) idle: Arc<Idle>,
    pub(super) links: Turns,
    reads: Turns,
    /// When the last look was taken, at which server, and what it showed.
    look: Mutex<Option<(Instant, Arc<str>, Look)>>,
}

impl SharedConnections {
    pub(crate) fn new() -> Self {
        Self {
            idle: Arc::default(),
            links: Turns::new(LINKS),
            reads: Turns::new(READS),
            look: Mutex::default(),
        }
    }
}

impl Server {
    /// Waits for a turn to read a table.
    pub(crate) async fn turn_to_read(&self) -> Option<Turn> {
        Some(self.relay.as_ref()?.connections.reads.take().await)
    }

    /// The end of the binlog.
    pub(crate) async fn shared_end(&self) -> Result<Position> {
        self.shared_look().await.map(|(end, _)| end)
    }

    /// The same, unless the binlog up to there may lack changes.
    pub(crate) async fn checked_end(&self) -> Result<Position> {
        let (end, logging) = self.shared_look().await?;
        if let Some(setting) = &logging.unsynced {
            self.unsynced.get_or_init(|| Arc::clone(setting));
        }
        logging.check_since(&self.logging).map(|()| end)
    }

    /// One look serves all the jobs that called before it was taken.
    async fn shared_look(&self) -> Result<Look> {
        let called_at = Instant::now();
        let before = self.reaches(Position::default());
        let accept = |(end, logging): Look| Ok((self.accept_end(end, before)?, logging));
        let Some(connections) = self.relay.as_ref().map(|relay| &relay.connections) else {
            return accept(self.look().await?);
        };
        let mut last = connections.look.lock().await;
        match &*last {
            Some((asked_at, instance, look)) if *asked_at > called_at && *instance == self.pool.instance => {
                return accept(look.clone());
            }
            Some((asked_at, ..)) => {
                // A job has a few references.
                let jobs = Arc::strong_count(connections) as u32 / 4;
                sleep_until(*asked_at + END_PAUSE_MAX.min(END_PAUSE_PER_JOB * jobs)).await;
            }
            None => {}
        }
        let asked_at = Instant::now();
        let look = self.look().await?;
        *last = Some((asked_at, Arc::clone(&self.pool.instance), look.clone()));
        accept(look)
    }

    async fn look(&self) -> Result<Look> {
        let mut link: Link = self.pool.take().await?;
        let end = self.ask_end(&mut link).await?;
        let logging = Logging::read(&mut link, self.flavor, self.logging.logs_replicated).await?;
        self.pool.put(link);
        Ok((end, Arc::new(logging)))
    }
}
