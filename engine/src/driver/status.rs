//! What a job reports about itself. All of it describes what the sink has committed.

use std::sync::Arc;
use std::time::Duration;

use crate::machine::{Progress, Stage, TableId};
use crate::{Error, Table, TableName};

/// What a job is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Phase {
    /// Connecting, or reading the catalog.
    Starting,
    /// Copying or repairing tables, and following the binlog for what is copied.
    Copying,
    /// Following the binlog, with every table copied but for any that are [suspended](Status::suspended).
    Following,
    /// Delivering nothing, since every table is suspended.
    Suspended,
    /// Waiting out an outage, or for a sink that has not answered for 10 s. [`Status::error`] says which. An outage lasts
    /// until the job gets further than it was, however often it connects meanwhile.
    Retrying,
    /// Stopped on request.
    Stopped,
    /// Stopped by [`Status::error`].
    Failed,
}

/// How much of a table the sink holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Readiness {
    /// None of it yet.
    Waiting,
    /// Some key ranges. A row that the sink lacks may just not be copied yet.
    Copying,
    /// All of it, but some rows may be wrong: a repair is under way.
    Repairing,
    /// All of it. A row that the sink lacks did not exist at [`Status::position`].
    Live,
    /// None that is current. It has been parked, and gets no changes until it is resynced.
    Suspended,
    /// Whatever it held when the job ended, or when it began [retrying](Phase::Retrying). It gets no changes now. Only
    /// [`Handle::readiness`](crate::Handle::readiness) says this: a [`TableStatus`] is as of [`Status::position`].
    Stale,
}

/// One table's progress.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableStatus {
    /// The table.
    pub table: Arc<Table>,
    /// How much of it the sink holds.
    pub readiness: Readiness,
    /// How many rows are copied, while it is [`Readiness::Copying`].
    pub copied_rows: Option<u64>,
    /// The server's guess at its rows when its copy began.
    pub estimated_rows: u64,
}

/// A job's state at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Status {
    /// What it is doing.
    pub phase: Phase,
    /// The transaction boundary at which the sink is exact, such as `binlog.000002:911`.
    pub position: Option<String>,
    /// The copied ranges of every table hold all that the source logged until this long ago. It is an upper
    /// bound, refreshed each second, and it grows during an outage.
    pub lag: Option<Duration>,
    /// How many rows have been copied, over all tables and runs.
    pub copied_rows: u64,
    /// How many streamed changes have been committed since this handle's job was started.
    pub changes: u64,
    /// The memory that the engine holds in tails, chunks and output that waits for the sink.
    pub buffered_bytes: usize,
    /// The outage being waited out, or what stopped the job.
    pub error: Option<Error>,
    /// What some step has been doing for over 30 s, such as `reading a chunk of shop.orders`. The rest of the job may be going on.
    pub waiting: Option<String>,
    /// Whether the job was started with a resync, a repair or a table to park, and has yet to commit the start of it. Until then, a
    /// crash forgets it.
    pub resync_pending: bool,
    pub(super) progress: Arc<Progress>,
}

impl Status {
    /// Each captured table whose schema the sink has been given.
    pub fn tables(&self) -> impl Iterator<Item = TableStatus> {
        self.progress.tables.keys().filter_map(|&id| self.table_at(id))
    }

    /// The tables that are parked, whether or not the sink has been given their schemas.
    pub fn suspended(&self) -> impl Iterator<Item = &TableName> {
        self.progress.tables.values().filter(|entry| entry.is_suspended).map(|entry| &entry.name)
    }

    /// The tables that the job has ceased to capture, and whose rows the sink keeps.
    pub fn removed(&self) -> impl Iterator<Item = &TableName> {
        self.progress.tables.values().filter(|entry| entry.is_removed).map(|entry| &entry.name)
    }

    /// The tables that appeared while the job ran and that it cannot follow, each with the reason. The sink has none of
    /// them. The job takes one up by itself once it can.
    pub fn left_out(&self) -> impl Iterator<Item = (&TableName, &Error)> {
        self.progress.tables.values().filter_map(|entry| Some((&entry.name, entry.refusal.as_ref()?)))
    }

    /// The captured table named `database.table`.
    pub fn table(&self, name: &str) -> Option<TableStatus> {
        self.table_at(find(&self.progress, name)?)
    }

    fn table_at(&self, id: TableId) -> Option<TableStatus> {
        let entry = &self.progress.tables[&id];
        let described = entry.described.as_ref().filter(|_| !entry.is_removed)?;
        Some(TableStatus {
            table: Arc::clone(&described.table),
            readiness: readiness(&self.progress, id),
            copied_rows: self.progress.copying.get(&id).map(|copied| copied.rows),
            estimated_rows: described.estimated_rows,
        })
    }
}

pub(super) fn find(progress: &Progress, name: &str) -> Option<TableId> {
    progress.tables.iter().find(|(_, entry)| entry.name == name && !entry.is_removed).map(|(&id, _)| id)
}

pub(super) fn readiness(progress: &Progress, id: TableId) -> Readiness {
    if progress.tables[&id].is_suspended {
        Readiness::Suspended
    } else if progress.tables[&id].is_being_verified {
        Readiness::Repairing
    } else if progress.tables[&id].stage == Stage::Live {
        Readiness::Live
    } else if progress.copying.contains_key(&id) {
        Readiness::Copying
    } else {
        Readiness::Waiting
    }
}
