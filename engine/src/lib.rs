//! Plimsoll's consistency engine: a pure state machine, its ports, and the driver that joins them.
//!
//! The items at the root are what a sink is written against. `plimsoll-embed` re-exports them, and those that are
//! documented stay compatible, but for their serde forms other than that of [`BatchId`]. The modules are for Plimsoll's
//! own connectors and simulator, and may change.

mod backoff;
mod compare;
mod driver;
mod error;
mod kept;
pub mod machine;
mod model;
mod ports;
pub mod remedy;

pub use backoff::Backoff;
pub use compare::{Difference, Finding, Holdings, Scratch};
pub use driver::{Handle, Phase, Readiness, Repair, Resync, Status, TableStatus};
pub use error::{Error, ErrorKind, Result};
pub use machine::OnSchemaChange;
pub use model::batch::{BatchId, Change, Event, Part, Transaction};
pub use model::changes::Op;
pub use model::conversion::ValueKind;
pub use model::data_type::{DataType, GeometryKind};
pub use model::decimal::Decimal;
pub use model::position::Position;
pub use model::reshape::{Filling, Reshape};
pub use model::row::{OwnedRow, Row, Value};
pub use model::table::{Column, Table, TableName, UniqueIndex};
pub use model::temporal::{Date, DateTime, Time};
pub use ports::kept::{Durable, Edit, Edits, KEPT_INDEXES, KEPT_ROWS, KeptStore};
pub use ports::memory::MemoryStore;
pub use ports::sink::{Commit, Committing, Guarantee, ReadBack, Rewrite, Run, Sink, SinkInfo};
pub use ports::store::{Store, StoreWrite};

/// The source port, and the types in which a source hands over rows.
pub mod source {
    pub use crate::model::changes::{Changes, ChangesWriter, Record};
    pub use crate::model::conversion::{Conversion, ValueKind};
    pub use crate::model::data_type::DeclaredType;
    pub use crate::model::ddl::{Ddl, Effect, Target};
    pub use crate::model::key::{Bound, KeyRange, Packed};
    pub use crate::model::position::{Cursor, Origin};
    pub use crate::model::row::{RawValue, RowWriter};
    pub use crate::model::table::{Action, ForeignKey};
    pub use crate::ports::source::{
        Catalog, Chunk, Connect, Described, FollowCascades, LogEvent, Packet, Pages, Proof, ReadLog,
        ReadSchemas, ReadTables, Scope, Source, Window,
    };
}

/// Runs a job against the ports.
pub mod run {
    pub use crate::compare::Listener;
    pub use crate::driver::{
        Options, RequestKind, Requested, TableSelection, has_committed, job, saved_job, saved_progress,
        stored_job,
    };
    pub use crate::model::filter::TableFilter;
    pub use crate::ports::clock::Clock;
    pub use crate::ports::recorder::{Activity, Recorder};
}
