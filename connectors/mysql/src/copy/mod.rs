//! Cuts and reads chunks, and sorts keys as the server's index does.

mod chunk;
mod collation;
mod matching;
mod order;
mod overflow;
mod query;
mod select;
mod snapshot;

pub(crate) use chunk::{cut, read};
pub(crate) use collation::Collation;
pub(crate) use matching::Matchers;
pub(crate) use order::{needs_server, sort_keys};
pub(crate) use snapshot::open_snapshot;
