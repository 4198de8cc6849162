//! The simulated replica: tables, transactions, DDL, a binlog for each server, and the source port over them.

mod binlog;
mod calls;
mod cascade;
mod cells;
mod database;
mod define;
mod executed;
mod lineage;
mod links;
mod replica;
mod secrets;
mod shapes;
mod slot;
mod source;
mod table;
mod transport;
mod view;

#[cfg(madsim)]
pub(crate) use calls::Pace;
#[cfg(madsim)]
pub(crate) use cells::ESSAY_MAX_BYTES;
pub use cells::{Record, default_table, row};
pub use database::Alter;
pub(crate) use database::{Action, Database, Logging};
pub(crate) use define::{LOST_XA, RENAME};
pub(crate) use executed::Executed;
pub(crate) use links::in_effect as links_in_effect;
pub use replica::{Dump, LoggedRows, Packet, Replica};
pub(crate) use secrets::MASKED;
#[cfg(madsim)]
pub(crate) use secrets::{EXCLUDED, MASK_KEY, SECRET};
pub(crate) use shapes::{bridge, is_refused};
pub(crate) use slot::Slot;
pub use source::{ModelSource, Settings};
pub(crate) use table::{Image, TableData};
pub use transport::{Direct, TokioClock, Transport};
