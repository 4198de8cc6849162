//! Keeps columns from the engine, and so from every sink, log and recording.
//!
//! Patterns name columns as the user knows them. `tracker` follows DDL and leaves `marks` on the tables whose columns have
//! other names by now, `screen` applies both to one table, and `guards` refuse a table that DDL does not account for.

mod guards;
mod history;
pub mod lineage;
mod marks;
mod rules;
mod screen;
mod source;
#[cfg(test)]
mod tests;
mod tracker;

use std::fmt;

pub use rules::Rules;
pub use source::Screened;

/// Which columns to leave out, and which to mask. A column stays hidden when it is renamed or its table is copied, and
/// so is one that is generated from it. The `Debug` form leaves out the key.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Columns {
    /// Globs of the form `database.table.column`, for columns that the sink does not get.
    pub exclude: Vec<String>,
    /// The same, for columns that it gets as the HMAC-SHA256 of their text, in hex. NULL stays NULL.
    pub mask: Vec<String>,
    /// The same, for columns that it gets although they come from hidden ones, or may.
    pub allow: Vec<String>,
    /// The secret of the hash, of at least 16 bytes.
    pub mask_key: String,
}

impl fmt::Debug for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Columns")
            .field("exclude", &self.exclude)
            .field("mask", &self.mask)
            .field("allow", &self.allow)
            .finish_non_exhaustive()
    }
}
