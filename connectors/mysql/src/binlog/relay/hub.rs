//! What a relay's one writer and its readers share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Waker;
use std::time::Duration;

use plimsoll_engine::{Error, ErrorKind, Position, Result};
use tokio::sync::Notify;

use super::log::Index;
use crate::server::{Connector, Turns};

/// So many jobs at a time go to the source for what the relay lacks, so that a crowd that starts together does not use up
/// its connections. One that takes longer than a turn does not keep the next waiting.
const DIRECT_READS: (usize, Duration) = (4, Duration::from_secs(1));

pub(super) struct Hub {
    /// `user@host:port`.
    pub(super) account: String,
    pub(super) folder: PathBuf,
    pub(super) max_bytes: u64,
    pub(super) direct_reads: Turns,
    state: Mutex<State>,
    /// Wakes those who wait to join, at any word from the server and at any failure.
    pub(super) news: Notify,
    /// Wakes the writer.
    pub(super) asked: Notify,
}

#[derive(Default)]
pub(super) struct State {
    /// The connection options of the job that joined last, whose password the server has just accepted.
    pub(super) options: Connector,
    /// Another job's options, with other credentials, to try after a failure to connect. That job may not be running.
    other_options: Option<Connector>,
    pub(super) index: Index,
    /// Counts the tries to connect.
    pub(super) attempt: u64,
    /// The server that the latest try has reached, once its binlog is known to be the one in the log. `None` after a failure.
    pub(super) instance: Option<Arc<str>>,
    /// Counts the times that the server was heard.
    pub(super) heard: u64,
    /// The last try that failed, unless one has succeeded since.
    pub(super) failure: Option<(u64, Error)>,
    /// Whether the writer is waiting out a failure of its disk.
    pub(super) is_waiting_for_disk: bool,
    /// The start of the newest segment that a reader found damaged.
    pub(super) damaged: Option<Position>,
    pub(super) must_reconnect: bool,
    /// Each reader by its number, with its waker while it waits at the end.
    pub(super) readers: BTreeMap<u64, Option<Waker>>,
    pub(super) direct_readers: usize,
}

impl Hub {
    pub(super) fn new(account: String, folder: PathBuf, max_bytes: u64, options: Connector) -> Self {
        let state = Mutex::new(State { options, ..State::default() });
        let direct_reads = Turns::new(DIRECT_READS);
        Self { account, folder, max_bytes, direct_reads, state, news: Notify::new(), asked: Notify::new() }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says that the server has just been heard, and that `index` can be read. Returns how many readers there are.
    pub(super) fn publish(&self, instance: &Arc<str>, index: &Index) -> usize {
        let mut state = self.state();
        state.instance = Some(Arc::clone(instance));
        state.failure = None;
        state.heard += 1;
        if state.index.extents != index.extents {
            state.index.clone_from(index);
            state.wake_readers();
        }
        self.news.notify_waiters();
        state.readers.len()
    }

    /// Waits until the log has grown past `logged`, as the server's binlog has.
    ///
    /// After a reset it never does: the relay gets heartbeats from the deleted file until it notices, and meanwhile its log must
    /// not vouch for the new binlog.
    pub(super) async fn wait_for_more(&self, attempt: u64, logged: Position) -> Result<()> {
        loop {
            let mut news = pin!(self.news.notified());
            news.as_mut().enable();
            self.state().check_connection(attempt)?;
            if self.state().index.end > logged {
                return Ok(());
            }
            news.await;
        }
    }

    /// Ends every reader's stream, as the loss of a connection of its own would.
    pub(super) fn fail(&self, error: Error, is_waiting_for_disk: bool) {
        let mut state = self.state();
        state.instance = None;
        state.failure = Some((state.attempt, error));
        state.is_waiting_for_disk = is_waiting_for_disk;
        state.wake_readers();
        self.news.notify_waiters();
    }
}

impl State {
    /// Fails unless the connection of that try is still up.
    pub(super) fn check_connection(&self, attempt: u64) -> Result<()> {
        if self.attempt == attempt && self.instance.is_some() {
            return Ok(());
        }
        let why = self.failure.as_ref().map_or("it has connected anew", |(_, error)| error.cause());
        Err(Error::new(ErrorKind::Outage, format!("the relay was interrupted: {why}")))
    }

    pub(super) fn offer(&mut self, options: &Connector) {
        if options.account != self.options.account {
            self.other_options = Some(options.clone());
        }
    }

    pub(super) fn try_other_password(&mut self) {
        self.other_options.iter_mut().for_each(|other| std::mem::swap(other, &mut self.options));
    }

    fn wake_readers(&mut self) {
        self.readers.values_mut().filter_map(Option::take).for_each(Waker::wake);
    }
}
