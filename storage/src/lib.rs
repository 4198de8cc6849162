//! A job's state folder, on RocksDB: its checkpoints, and the mirror, which is the default sink.
//!
//! ```no_run
//! # fn main() -> plimsoll_engine::Result<()> {
//! let (store, sink) = plimsoll_storage::StateFolder::lock("state")?.mirror()?;
//! # Ok(()) }
//! ```

mod db;
mod folder;
mod kept;
mod keys;
mod mirror;
mod scratch;
mod store;

pub use folder::StateFolder;
#[doc(hidden)]
pub use kept::RocksKept;
pub use mirror::{Mirror, Snapshot};
#[doc(hidden)]
pub use scratch::RocksScratch;
pub use store::RocksStore;
