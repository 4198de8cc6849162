//! The sink layer: what every sink that is a server has in common, written once.
//!
//! Implement [`Backend`] for a connection to your server, and [`LayeredSink`] is a [`Sink`](plimsoll_engine::Sink) over it.
//!
//! | Part | Does |
//! |---|---|
//! | [`LayeredSink`] | Runs each run's backend off the job's task, and passes calls to it in order. |
//! | The planner | Turns events into [`Operation`]s, and adds those that no event calls for. It has no I/O. |
//! | [`Backend`] | Fences older runs, applies operations, commits, and reads rows back. |
//! | [`Owner`] | Decides whether two tables may share a target. |
//! | [`staging`] | Decides where each copy of a table goes, for a database whose transactions cover DDL. |
//! | [`Net`] | Folds many changes into the rows to delete and the rows to insert. |
//!
//! A table gets `Create`, its copied rows and `Publish`, and then `Write`, `Alter` and `Clear` in any order. `Retire` stops writing
//! to it and keeps its rows, and `Discard` removes them. A table is retired before it is copied again, and when it is **at rest**:
//! parked by a person, not captured any more, or left out because the source cannot follow it.
//!
//! A **copy** is one snapshot of a table with the changes since. Its **target** is the table, topic, index or key prefix that
//! readers use, and the routes name it in a `Place`. Merged tables, or **shards**, share a target. A row's **origin** is its shard.

mod backend;
mod errors;
mod net;
mod operation;
mod owner;
mod planner;
mod session;
pub mod staging;
mod task;
mod worker;

pub use backend::{Backend, Contents, StoredTable};
pub use errors::{
    bad_config, finding, lacks_rows, needs_resync, outage, read_record, record_changed, refusal, taken_over,
    target_gone, with_some_remedy,
};
pub use net::{Net, NetTable};
pub use operation::{Batch, CopyState, Operation, Rows, TableState};
pub use owner::{Owner, Relation};
pub use task::{blocking, joined};
pub use worker::LayeredSink;
