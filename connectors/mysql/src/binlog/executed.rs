//! Tracks the GTID set of the transactions that the job has delivered, and saves it in the cursor's notes. A file position means
//! nothing on another server, so after a failover [`locate`](super::locate) finds the job's position from this set.
//!
//! A job that starts at a file position does not know which GTIDs come before that. It works them out while it streams:
//!
//! 1. It waits for the commits that are under way, so that the server's executed set covers all that is before the stream.
//! 2. It reads that set, and then the end of the binlog. The set may also have transactions that the job has yet to stream, but
//!    none that is past this end.
//! 3. When the stream reaches this end, the job has delivered exactly that set plus what it has streamed. It saves the result, and
//!    from then on adds each transaction's GTID.
//!
//! A transaction with no GTID makes the set useless. It is dropped, and worked out again once the server logs GTIDs.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{Position, Result};

use super::gtid::{Gtid, GtidSet, Series};
use super::notes;
use super::sender::PacketSender;
use crate::server::{Flavor, Link, Server, unexpected};

const DOING: &str = "reading the server's GTIDs";
/// A commit is over within a few of these. A session that holds a GTID for longer does not hold the stream up.
const PAUSE: Duration = Duration::from_millis(5);
const PAUSES_MAX: usize = 20;

/// How far the set has been worked out.
#[derive(Debug, PartialEq, Eq)]
enum SetState {
    /// The server logs transactions with no GTID.
    Anonymous,
    /// The server's set is read once these transactions have finished. `None` until the server has been asked which those are.
    Unread(Option<Vec<String>>),
    /// The set is exact once the stream has reached this position.
    ExactFrom(Position),
    /// It is exact, and is in the notes.
    Saved,
}

#[derive(Debug)]
pub(super) struct ExecutedGtids {
    pub(super) set: GtidSet,
    state: SetState,
    /// The series of the last GTID that was saved, and the key of its note. Most transactions come from one server.
    last: Option<(Series, Arc<str>)>,
    /// A buffer for that note's text.
    members: String,
}

impl ExecutedGtids {
    pub(super) fn new(set: GtidSet) -> Self {
        let state = if set.is_empty() { SetState::Unread(None) } else { SetState::Saved };
        Self { set, state, last: None, members: String::new() }
    }

    /// Adds the GTID of a transaction that is about to be sent.
    pub(super) fn add(&mut self, gtid: Option<&Gtid>, sender: &mut PacketSender) {
        let Some(gtid) = gtid else {
            // No set can say whether another server has this one.
            self.reset(sender);
            self.state = SetState::Anonymous;
            return;
        };
        self.set.insert(gtid);
        match self.state {
            SetState::Anonymous => self.state = SetState::Unread(None),
            SetState::Unread(_) | SetState::ExactFrom(_) => {}
            SetState::Saved => {
                self.last.take_if(|(series, _)| *series != gtid.series);
                let (series, key) =
                    self.last.get_or_insert_with(|| (gtid.series.clone(), notes::series_key(&gtid.series)));
                self.members.clear();
                self.set.write_members(series, &mut self.members);
                sender.note(Arc::clone(key), Some(self.members.as_str().into()));
            }
        }
    }

    /// Drops the set and its notes, so that [`read_if_unknown`](Self::read_if_unknown) reads it from the server again.
    pub(super) fn reset(&mut self, sender: &mut PacketSender) {
        if self.state == SetState::Saved {
            self.set.lasts().for_each(|last| sender.note(notes::series_key(&last.series), None));
        }
        self.set = GtidSet::default();
        self.state = SetState::Unread(None);
    }

    /// Writes the set into the notes once it is exact. Call it before each boundary is sent.
    pub(super) fn save_if_exact(&mut self, position: Position, sender: &mut PacketSender) {
        if matches!(self.state, SetState::ExactFrom(from) if from <= position) {
            self.state = SetState::Saved;
            notes::write_gtids(&self.set).for_each(|(key, members)| sender.note(key, Some(members)));
        }
    }

    /// Reads the server's executed set, unless it has been read or the server logs no GTIDs.
    pub(super) async fn read_if_unknown(&mut self, server: &Server) -> Result<()> {
        let SetState::Unread(unfinished) = &mut self.state else { return Ok(()) };
        let mut link = server.pool.take().await?;
        if !has_gtids(server, &mut link).await? {
            self.state = SetState::Anonymous;
        } else if server.flavor == Flavor::MariaDb || are_finished(unfinished, server, &mut link).await? {
            let variable = match server.flavor {
                Flavor::MySql => "gtid_executed",
                // It grows as transactions are logged, visible or not.
                Flavor::MariaDb => "gtid_binlog_state",
            };
            self.set.extend(&read_set(&mut link, variable).await?);
            self.state = SetState::ExactFrom(server.end(&mut link).await?);
        }
        server.pool.put(link);
        Ok(())
    }
}

async fn are_finished(
    unfinished: &mut Option<Vec<String>>,
    server: &Server,
    link: &mut Link,
) -> Result<bool> {
    for _ in 0..if unfinished.is_none() { PAUSES_MAX } else { 1 } {
        let owned = server.prove(link).await?.named;
        let unfinished = unfinished.get_or_insert_with(|| owned.clone());
        unfinished.retain(|gtid| owned.contains(gtid));
        if unfinished.is_empty() {
            return Ok(true);
        }
        tokio::time::sleep(PAUSE).await;
    }
    Ok(false)
}

/// Whether the server gives every transaction a GTID.
pub(super) async fn has_gtids(server: &Server, link: &mut Link) -> Result<bool> {
    Ok(server.flavor == Flavor::MariaDb
        || link.row::<String>(DOING, "SELECT @@global.gtid_mode").await? == "ON")
}

pub(crate) async fn read_set(link: &mut Link, variable: &'static str) -> Result<GtidSet> {
    let text: String = link.row(DOING, &format!("SELECT @@global.{variable}")).await?;
    GtidSet::parse(&text).ok_or_else(|| unexpected(DOING))
}
