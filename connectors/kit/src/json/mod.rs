//! Rows and schemas as JSON, as the changelog has them. Numbers keep all their digits, and binary values are base64.

mod change;
mod event;
mod rows;
mod transaction;

pub use change::ChangeFormat;
pub use event::write_event;
use plimsoll_engine::{Error, ErrorKind};
pub use rows::{PIECE_BYTES, RowFormat, read_value, write_value};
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
