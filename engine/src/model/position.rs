//! Positions in a source's log.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A point between two binlog events. Later positions compare greater.
///
/// [`Run::spell`](crate::Run::spell) writes it as the server does.
// It is stored by position, as `Transaction` is: see there before adding a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Position {
    /// The number in the binlog file's name.
    pub file: u32,
    /// Bytes from the start of that file.
    pub offset: u64,
}

impl Position {
    /// The position `offset` bytes into binlog file number `file`.
    pub const fn new(file: u32, offset: u64) -> Self {
        Self { file, offset }
    }
}

/// Where to resume a stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cursor {
    /// A transaction boundary.
    pub position: Position,
    /// What else the source must know in order to resume there, such as the GTIDs so far. Only the source reads
    /// them, and every checkpoint holds them, so they must stay small.
    pub notes: Arc<BTreeMap<Arc<str>, Arc<str>>>,
}

impl Cursor {
    /// A cursor with no notes.
    pub fn at(position: Position) -> Self {
        Self { position, notes: Arc::default() }
    }

    /// Sets a note, or with `None` removes it.
    pub fn note(&mut self, key: Arc<str>, value: Option<Arc<str>>) {
        let notes = Arc::make_mut(&mut self.notes);
        match value {
            Some(value) => notes.insert(key, value),
            None => notes.remove(&key),
        };
    }
}

/// Whose binlog the positions refer to, and what is taken from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    /// The server's identity.
    pub server: String,
    /// The binlog files' name, without its number.
    pub log_name: String,
    /// The rules that choose tables, in a canonical form.
    pub selection: String,
    /// Whether the server may leave a cascade undone, with no trace of that. The job then compares the tables that cascades have
    /// reached with the source: before it counts as caught up, and from time to time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_skip_cascades: bool,
}

impl Origin {
    /// The name of binlog file number `file`.
    pub fn file_name(&self, file: u32) -> String {
        format!("{}.{file:06}", self.log_name)
    }

    /// A position as the server writes it: `binlog.000002:911`. Sinks, the status and messages all print positions with this.
    pub fn format_position(&self, position: Position) -> String {
        // A sink may call this for every transaction, so it allocates once.
        let mut text = String::with_capacity(self.log_name.len() + 32);
        write!(text, "{}.{:06}:{}", self.log_name, position.file, position.offset)
            .expect("a string takes any text");
        text
    }
}
