//! Keeps the GTIDs of all that the job has in its cursor's notes, so that it can find its position on another server.
//!
//! A job that starts at a position does not know them. The server's executed set, read once everything before the
//! stream is in it, reaches no further than the binlog's end read after that. From that end on, the job has just that
//! set and what it has streamed.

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

#[derive(Debug, PartialEq, Eq)]
enum Knowledge {
    /// The server logs transactions with no GTID.
    Anonymous,
    /// The server must be asked, once these transactions are finished. `None` before it is asked which those are.
    Wanted(Option<Vec<String>>),
    /// The set is whole from this position on.
    From(Position),
    Noted,
}

#[derive(Debug)]
pub(super) struct ExecutedGtids {
    pub(super) set: GtidSet,
    knowledge: Knowledge,
    /// The last series that was noted and its key, since one server makes most transactions.
    last: Option<(Series, Arc<str>)>,
    members: String,
}

impl ExecutedGtids {
    pub(super) fn new(set: GtidSet) -> Self {
        let knowledge = if set.is_empty() { Knowledge::Wanted(None) } else { Knowledge::Noted };
        Self { set, knowledge, last: None, members: String::new() }
    }

    /// Takes the GTID of a transaction that is about to be sent.
    pub(super) fn take(&mut self, gtid: Option<&Gtid>, sender: &mut PacketSender) {
        let Some(gtid) = gtid else {
            // No set can say whether another server has this one.
            self.forget(sender);
            self.knowledge = Knowledge::Anonymous;
            return;
        };
        self.set.insert(gtid);
        match self.knowledge {
            Knowledge::Anonymous => self.knowledge = Knowledge::Wanted(None),
            Knowledge::Wanted(_) | Knowledge::From(_) => {}
            Knowledge::Noted => {
                self.last.take_if(|(series, _)| *series != gtid.series);
                let (series, key) =
                    self.last.get_or_insert_with(|| (gtid.series.clone(), notes::series_key(&gtid.series)));
                self.members.clear();
                self.set.write_members(series, &mut self.members);
                sender.note(Arc::clone(key), Some(self.members.as_str().into()));
            }
        }
    }

    /// Drops the set and its notes, so that [`learn`](Self::learn) reads it from the server again.
    pub(super) fn forget(&mut self, sender: &mut PacketSender) {
        if self.knowledge == Knowledge::Noted {
            self.set.lasts().for_each(|last| sender.note(notes::series_key(&last.series), None));
        }
        self.set = GtidSet::default();
        self.knowledge = Knowledge::Wanted(None);
    }

    /// Writes the set into the notes once it is whole. Call it before each boundary is sent.
    pub(super) fn reach(&mut self, position: Position, sender: &mut PacketSender) {
        if matches!(self.knowledge, Knowledge::From(from) if from <= position) {
            self.knowledge = Knowledge::Noted;
            notes::write_gtids(&self.set).for_each(|(key, members)| sender.note(key, Some(members)));
        }
    }

    /// Asks the server, if the set is not known and can be.
    pub(super) async fn learn(&mut self, server: &Server) -> Result<()> {
        let Knowledge::Wanted(unfinished) = &mut self.knowledge else { return Ok(()) };
        let mut link = server.pool.take().await?;
        if !has_gtids(server, &mut link).await? {
            self.knowledge = Knowledge::Anonymous;
        } else if server.flavor == Flavor::MariaDb || are_finished(unfinished, server, &mut link).await? {
            let variable = match server.flavor {
                Flavor::MySql => "gtid_executed",
                // It grows as transactions are logged, visible or not.
                Flavor::MariaDb => "gtid_binlog_state",
            };
            self.set.extend(&read_set(&mut link, variable).await?);
            self.knowledge = Knowledge::From(server.end(&mut link).await?);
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
