//! Turns changes into statements.

mod json;
mod literal;
mod loader;
mod postponed;
mod statement;
mod writer;

pub(crate) use literal::{Style, quoted};
pub(crate) use loader::Loader;
use plimsoll_engine::Row;
use postponed::Postponed;
use statement::{Statement, Verb};
use writer::Writer;

/// A row that was kept as its bytes.
pub(crate) fn row(bytes: &[u8]) -> Row<'_> {
    Row::from_bytes(bytes).expect("it was a row")
}
