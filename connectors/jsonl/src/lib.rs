//! Plimsoll's changelog: a file of JSON Lines in which everything up to the last `commit` line is final.

mod file;
mod form;
mod lines;
mod read_back;
mod rows;
mod scan;
mod sink;

// For the other sinks that write JSON.
#[doc(hidden)]
pub use form::Form;
#[doc(hidden)]
pub use lines::{Trail, inherited_schema, reshaped_schema, schema};
pub use rows::RowFormat;
#[doc(hidden)]
pub use rows::spell;
pub use sink::JsonLines;
