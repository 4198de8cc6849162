//! Plimsoll's changelog: a file of JSON Lines in which everything up to the last `commit` line is final.

mod commits;
mod file;
mod lines;
mod read_back;
mod sink;

pub use plimsoll_kit::json::RowFormat;
pub use sink::JsonLines;
