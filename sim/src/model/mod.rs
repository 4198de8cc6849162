//! The simulated replica: tables, transactions, a binlog, and the source port over them.

mod binlog;
mod cells;
mod database;
mod source;

pub use binlog::Replica;
pub use cells::{Record, default_table, row};
pub(crate) use database::{Database, Edit, EntryKind, ImageId};
pub use source::{Direct, ModelSource, TokioClock, Transport};
