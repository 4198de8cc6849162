//! Places in a binlog.

use serde::{Deserialize, Serialize};

/// A place between two binlog events. Later places compare greater.
///
/// [`Run::spell`](crate::Run::spell) writes it as the server does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Position {
    /// The number in the binlog file's name.
    pub file: u32,
    /// Bytes from the start of that file.
    pub offset: u64,
}

impl Position {
    /// The place `offset` bytes into binlog file number `file`.
    pub const fn new(file: u32, offset: u64) -> Self {
        Self { file, offset }
    }
}

/// Where to resume a stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cursor {
    /// A transaction boundary.
    pub position: Position,
    /// Tells this file from a later one of the same name, as after a binlog reset. `None` until the stream
    /// has shown it.
    pub file_stamp: Option<u64>,
}

/// Whose binlog the positions refer to, and what is taken from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The server's identity.
    pub server: String,
    /// The binlog files' name, without its number.
    pub log_name: String,
    /// The rules that choose tables, in a canonical form.
    pub selection: String,
}

impl Origin {
    /// The name of binlog file number `file`.
    pub fn file_name(&self, file: u32) -> String {
        format!("{}.{file:06}", self.log_name)
    }

    /// A position as the server writes it: `binlog.000002:911`.
    pub fn spell(&self, position: Position) -> String {
        format!("{}:{}", self.file_name(position.file), position.offset)
    }
}
