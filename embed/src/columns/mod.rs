//! Keeps columns from the engine, and so from every sink, log and recording.

mod rules;
mod screen;
mod source;
#[cfg(test)]
mod tests;

use std::fmt;

pub(crate) use rules::Rules;
pub(crate) use source::Screened;

/// Which columns to leave out, and which to mask. Its `Debug` form leaves out the key.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Columns {
    /// Globs of the form `database.table.column`, for columns that the sink does not get.
    pub exclude: Vec<String>,
    /// The same, for columns that it gets as the HMAC-SHA256 of their text, in hex. NULL stays NULL.
    pub mask: Vec<String>,
    /// The secret of that hash, of at least 16 bytes.
    pub mask_key: String,
}

impl fmt::Debug for Columns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Columns")
            .field("exclude", &self.exclude)
            .field("mask", &self.mask)
            .finish_non_exhaustive()
    }
}
