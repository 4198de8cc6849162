//! Rows and schemas as JSON, as the changelog has them. Numbers keep all their digits, and binary values are base64.

mod change;
mod rows;
mod schema;
mod transaction;

pub use change::ChangeFormat;
use plimsoll_engine::{Error, ErrorKind};
pub use rows::{PIECE_BYTES, RowFormat, read_value, write_value};
pub use schema::{begin_line, write_inherited_schema, write_reshaped_schema, write_schema};
use serde::Serialize;
pub use transaction::TransactionFields;

/// Appends plain data.
#[doc(hidden)]
#[inline]
pub fn write(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("plain data goes into a vector");
}

/// The error for a value or an event that the format has no way to write.
#[doc(hidden)]
pub fn unwritable(what: &impl std::fmt::Debug) -> Error {
    Error::new(ErrorKind::Sink, format!("the changelog has no form for {what:?}"))
}
