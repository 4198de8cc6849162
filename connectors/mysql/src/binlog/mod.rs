//! Reads the binlog: events in, committed transactions out.
//!
//! # The path of a change
//!
//! | Module | Takes | Gives |
//! |---|---|---|
//! | [`dump`] | Packets from one replication connection | Events, checked by checksum and by position ([`offset`]), and inflated ([`payload`]) |
//! | [`event_source`] | A dump of the job's own, or a [`relay`] log that jobs share | The same events either way |
//! | [`transactions`] | Events | Whole transactions, which [`assemble`] builds, holding their rows in a [`spool`] |
//! | [`stream`] | Transactions | Those that the job lacks, with the cursor's [`notes`] brought up to date |
//! | [`sender`] | Those | Packets of the engine's `LogEvent`s, in a bounded queue |
//! | [`row_event`] | One row event and its table's schema | Changes, which [`rows`] decodes with [`table_map`] and [`values`] |
//!
//! # What the stream tracks
//!
//! A **boundary** is a position between two transactions. A job's **cursor** is a boundary with **notes**: a few small texts that
//! every checkpoint saves. Each of these modules keeps what it needs after a restart in such notes:
//!
//! - [`executed`]: the GTIDs that the job has delivered, and on MariaDB a [`fingerprint`] of the last ones.
//! - [`prepared`]: XA transactions, whose rows are logged when they are prepared but count only at their commit.
//! - [`crash`]: whether a crash of the server may have lost the end of a file. That is a **gap**, and has the sink repaired.
//! - [`swaps`]: the ALTERs that gh-ost or pt-online-schema-change has run on a table that it will swap in.
//! - [`cascades`]: whether a server that should log its cascades has failed to.
//!
//! # Reading beside the stream
//!
//! These open a short-lived [`TransactionReader`](transactions::TransactionReader) of their own: [`takeover`] finds where
//! a job with a `start` begins, [`locate`] finds the job's position on another server after a failover, [`xa_search`]
//! looks back for the PREPARE of an XA transaction, and [`lineage`] reads the DDL in a part that the job skips.

mod assemble;
mod cascades;
mod crash;
mod dump;
mod event;
mod event_source;
mod executed;
mod fingerprint;
#[cfg(test)]
mod fixture;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod fuzz;
mod gtid;
mod inflate;
mod json_diff;
mod lineage;
mod locate;
mod notes;
mod offset;
mod payload;
mod prepared;
mod relay;
pub(crate) mod reproduction;
mod row_event;
mod rows;
mod savepoints;
mod sender;
mod spool;
mod stale_images;
mod stream;
mod swaps;
mod table_map;
mod takeover;
mod transactions;
mod values;
mod xa_search;

use std::path::PathBuf;
use std::sync::Arc;

pub(crate) use cascades::UnloggedCascades;
use event::Event;
pub(crate) use executed::read_set;
pub(crate) use gtid::GtidSet;
pub(crate) use notes::read_gtids;
use plimsoll_engine::{Error, ErrorKind, Result};
pub use relay::{Relay, RelayStatus, Relays};
pub use row_event::RowEvent;
use rows::{RawRows, decode};

use crate::ddl::Rules;
use crate::server::{Flavor, Server};
use crate::types::Registry;

/// One server's binlog, as one job reads it.
#[derive(Clone, Debug)]
pub(crate) struct Binlog {
    pub(crate) server: Arc<Server>,
    pub(crate) rules: Rules,
    pub(crate) registry: Arc<Registry>,
    /// Where a large transaction waits for its commit.
    pub(crate) spill_dir: PathBuf,
    /// The files at whose end the server has crashed and lost nothing.
    pub(crate) accept_crashes: Arc<[String]>,
    pub(crate) unlogged_cascades: Arc<UnloggedCascades>,
}

impl Binlog {
    /// The numbers of the files that are retained, oldest first.
    async fn files(&self) -> Result<Vec<u32>> {
        let mut link = self.server.pool.take().await?;
        let files = self.server.files(&mut link).await?;
        self.server.pool.put(link);
        Ok(files)
    }
}

/// A limit on memory or on a count. Unit tests get the small one, so that the simulation's short transactions reach it.
const fn limit(shipped: usize, in_unit_tests: usize) -> usize {
    if cfg!(test) { in_unit_tests } else { shipped }
}

/// What tells a MariaDB node from others with its `server_id`, as those of a Galera cluster may be.
fn node(server: &Server) -> Option<&Arc<str>> {
    (server.flavor == Flavor::MariaDb).then_some(&server.pool.instance)
}

/// The error for a binlog that cannot be followed past this point. Only a new copy gets the job going again.
fn unfollowable<T>(cause: impl std::fmt::Display) -> Result<T> {
    Err(Error::new(ErrorKind::Source, cause).needing_new_copy())
}

fn malformed(event: &Event) -> Error {
    let kind = event.header().event_type_raw();
    Error::new(ErrorKind::Source, format!("an event of type {kind} is malformed")).needing_new_copy()
}

/// The numbers of the event types that are told apart.
mod kind {
    pub(super) const QUERY: u8 = 2;
    pub(super) const STOP: u8 = 3;
    pub(super) const ROTATE: u8 = 4;
    pub(super) const INTVAR: u8 = 5;
    pub(super) const APPEND_BLOCK: u8 = 9;
    pub(super) const DELETE_FILE: u8 = 11;
    pub(super) const RAND: u8 = 13;
    pub(super) const USER_VAR: u8 = 14;
    pub(super) const FORMAT_DESCRIPTION: u8 = 15;
    pub(super) const XID: u8 = 16;
    pub(super) const BEGIN_LOAD_QUERY: u8 = 17;
    pub(super) const EXECUTE_LOAD_QUERY: u8 = 18;
    pub(super) const TABLE_MAP: u8 = 19;
    pub(super) const WRITE_ROWS_V1: u8 = 23;
    pub(super) const UPDATE_ROWS_V1: u8 = 24;
    pub(super) const DELETE_ROWS_V1: u8 = 25;
    pub(super) const INCIDENT: u8 = 26;
    pub(super) const HEARTBEAT: u8 = 27;
    pub(super) const IGNORABLE: u8 = 28;
    pub(super) const ROWS_QUERY: u8 = 29;
    pub(super) const WRITE_ROWS: u8 = 30;
    pub(super) const UPDATE_ROWS: u8 = 31;
    pub(super) const DELETE_ROWS: u8 = 32;
    pub(super) const GTID: u8 = 33;
    pub(super) const ANONYMOUS_GTID: u8 = 34;
    pub(super) const PREVIOUS_GTIDS: u8 = 35;
    pub(super) const TRANSACTION_CONTEXT: u8 = 36;
    pub(super) const VIEW_CHANGE: u8 = 37;
    pub(super) const XA_PREPARE: u8 = 38;
    pub(super) const PARTIAL_UPDATE_ROWS: u8 = 39;
    pub(super) const TRANSACTION_PAYLOAD: u8 = 40;
    pub(super) const HEARTBEAT_V2: u8 = 41;
    pub(super) const TAGGED_GTID: u8 = 42;
    pub(super) const MARIADB_ANNOTATE_ROWS: u8 = 160;
    pub(super) const MARIADB_CHECKPOINT: u8 = 161;
    pub(super) const MARIADB_GTID: u8 = 162;
    pub(super) const MARIADB_GTID_LIST: u8 = 163;
    pub(super) const MARIADB_START_ENCRYPTION: u8 = 164;
    pub(super) const MARIADB_COMPRESSED_QUERY: u8 = 165;
    pub(super) const MARIADB_COMPRESSED_ROWS_FIRST: u8 = 166;
    pub(super) const MARIADB_COMPRESSED_ROWS_LAST: u8 = 171;
}
