//! What can happen in a run: writes, DDL, what a person does, and faults.

use serde::{Deserialize, Serialize};

/// Something that happens. Times are in milliseconds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlanStep {
    /// A transaction is logged. With no statements it touches only tables that are not captured.
    Write {
        /// Its statements, each with its table.
        statements: Vec<(u8, Statement)>,
        /// How long until a SELECT can see it.
        hidden: u16,
        /// How long until the next step.
        then: u16,
    },
    /// Time passes.
    Wait(u16),
    /// The binlog goes on in a new file.
    Rotate,
    /// Binlog files that no checkpoint needs are purged.
    Purge,
    /// Every binlog file but the newest is purged.
    PurgeAll,
    /// DDL is logged.
    Ddl {
        /// Its table.
        table: u8,
        /// What it does.
        change: Definition,
        /// How long until a SELECT or the catalog shows it.
        hidden: u16,
    },
    /// The job is killed, or stopped, and started again to have this table copied afresh, or with `None` all of them.
    Resync(Option<u8>),
    /// The same, but the sink fails a write first, and only one process is asked, which crashes after so many polls.
    ResyncOnce(Option<u8>, u8),
    /// The job is killed, and started again to park this table. With a number, the sink fails a write first, and only
    /// one process is asked, which crashes after that many polls.
    Park(u8, Option<u8>),
    /// The job is killed, and started again to repair this table, or with `None` all of them. The sink is found with these
    /// harms, each with its table, as far as those are compared.
    Repair(Option<u8>, Vec<(u8, Harm)>),
    /// Beside the job, a process that only compares is run on copies of the store and the sink. The sink's has these harms.
    Verify(Option<u8>, Vec<(u8, Harm)>),
    /// The job is killed, and started again with patterns that leave out the tables whose bits are set.
    Exclude(u8),
    /// The same, to drop those of the tables left out whose bits are set.
    DropRemoved(u8),
    /// The source logs a last transaction and dies, and a replica with a binlog of its own takes its place.
    Failover {
        /// Decides that binlog's positions, and how it orders transactions that do not conflict.
        shuffle: u8,
        /// How many of the last transactions it lacks.
        lost: u8,
    },
    /// A caller waits for the job to catch up, and then expects to read its own writes.
    CatchUp,
    /// The job is stopped cleanly, and started again.
    Stop,
    /// The process dies at its so-manieth next await, and its successor at `again`, counted from its start.
    Crash {
        /// How many more times it is polled.
        after: u8,
        /// The same for its successor.
        again: Option<u8>,
    },
    /// The process dies, and neither disk keeps what it had not synced.
    PowerCut,
    /// The process dies during its next write to this disk, which lands so much later.
    LateWrite(Target, u16),
    /// The process stands still for so long.
    Pause(u16),
    /// The same, but a successor is started meanwhile.
    Zombie(u16),
    /// The source cannot be reached for so long.
    Partition(u16),
    /// One open connection goes silent for good, without being closed.
    HalfOpen(u8),
    /// The stream is cut after so many more events.
    CutStream(u8),
    /// For so long, each packet of the stream is held back, so that the job falls behind.
    SlowStream(u16),
    /// One of the next few calls on the source takes so long.
    SlowCall(u8, u16),
    /// The source is killed, and is back after so long.
    RestartSource(u16),
    /// The same, and it loses the end of its binlog, so that these statements, and then this DDL, have changed its tables with no
    /// events.
    LoseTail(u16, Vec<(u8, Statement)>, Option<(u8, Definition)>),
    /// The next write to this disk fails.
    FailWrite(Target),
    /// The next write to this disk lands, but is reported to have failed.
    #[serde(rename = "DoubtWrite")]
    LoseWriteReply(Target),
    /// This disk is full for so long.
    FullDisk(Target, u16),
    /// Every write to the sink is slow for so long.
    SlowSink(u16),
    /// A volatile sink loses everything while the job runs, or if it has a backup all since that.
    Wipe,
    /// The job's clock is set so many seconds ahead.
    ClockJump(i32),
}

/// What befalls a row of the sink behind the job's back. One that would break a key or a unique index does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Harm {
    /// The so-manieth row is lost.
    Lose(u8),
    /// It gets another value.
    Alter(u8),
    /// A row with this key is added, or in a table with no key the so-manieth once more.
    Add(u8),
}

/// One of the two disks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    /// The store's.
    Store,
    /// The sink's.
    Sink,
}

/// A statement. One that would break a key or a unique index does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Statement {
    /// Inserts this key, with this unique value.
    Insert(u8, u8),
    /// Updates this key, and so many after it.
    Update(u8, u8),
    /// Changes a row's key from the one to the other.
    Move(u8, u8),
    /// Changes the case of a text key, which does not move it in the index.
    #[serde(rename = "Respell")]
    ChangeKeyCase(u8),
    /// Swaps two rows' unique values, by way of a spare one.
    Swap(u8, u8),
    /// Deletes this key.
    Delete(u8),
    /// Deletes this key, and so many after it.
    Purge(u8, u8),
    /// Deletes this key with foreign key checks off, so that its children stay.
    Orphan(u8),
    /// Deletes this key in a multi-table DELETE, which then logs each child that the cascade has removed.
    DeleteJoined(u8),
}

/// DDL. The numbers choose a column, a position or a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Definition {
    /// Adds a column with a default, in place.
    AddColumn(u8),
    /// Drops a column that is in no index, in place.
    DropColumn(u8),
    /// Moves every column, in place.
    Reorder(u8),
    /// Renames a column, in place.
    RenameColumn(u8),
    /// Changes nothing that a sink can see.
    Comment,
    /// Changes every row's values with no row events. It also mends a table that the source refuses.
    Rewrite,
    /// The same, and gives the table another key.
    Rekey {
        /// Whether it takes the key away, if there is one.
        keyless: bool,
    },
    /// Makes it a table that the source refuses.
    Spoil(Refuser),
    /// Empties it.
    Truncate,
    /// Drops it, if it exists.
    Drop,
    /// Drops its database.
    DropDatabase,
    /// Creates it, with so many rows in the same transaction.
    Create(Birth, u8),
    /// Renames it and this other table to each other's names.
    Swap(u8),
    /// Commits an XA transaction whose PREPARE is in no binlog, so that any table may have changed.
    LostXa(Statement),
    /// Runs a statement that is logged without its rows.
    Unlogged(Statement),
    /// Removes every third row with no row events, as `DROP PARTITION` does.
    Prune(u8),
    /// Adds a column by a swap with a new table, as gh-ost does.
    Rebuild(u8),
    /// Drops this one of the foreign keys that the table was made with, or adds it again, in place.
    Relink(u8),
}

/// Where the source finds that it cannot follow a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Refuser {
    /// In the catalog.
    Catalog,
    /// As it prepares a shape that an ALTER has made in place.
    Prepare,
}

/// How the binlog shows a CREATE TABLE.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Birth {
    /// As what it is.
    Plain,
    /// With IF NOT EXISTS.
    IfAbsent,
    /// Not at all, though it shows the rows.
    Unlogged,
    /// As a statement that may have done anything to any table, and with no rows.
    Unparsed,
}
