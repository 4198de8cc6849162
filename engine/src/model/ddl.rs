//! Statements that change captured tables other than row by row.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Reshape, TableName};

/// What one statement did to some captured tables.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Ddl {
    /// What it touches.
    pub target: Target,
    /// What it leaves there.
    pub effect: Effect,
}

/// What a [`Ddl`] touches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    /// A table that the job's patterns match.
    Table(TableName),
    /// Every table of a database.
    Database(String),
    /// Every table.
    All,
}

impl Target {
    pub(crate) fn covers(&self, name: &TableName) -> bool {
        match self {
            Self::Table(table) => table == name,
            Self::Database(database) => *database == name.database,
            Self::All => true,
        }
    }
}

/// What a [`Ddl`] leaves of its target.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Effect {
    /// A table: the same one if there was one, else a new one.
    CreateIfAbsent,
    /// The same rows, in this shape.
    Reshape(Arc<Reshape>),
    /// The same shape, with no rows.
    Truncate,
    /// Nothing.
    Drop,
    /// Anything at all, so the table must be read afresh. It holds the reason, which users see: what was done, with
    /// no row values, such as "ALTER TABLE changes the type of price".
    Replace(String),
    /// The same shape, with rows that may have changed other than as the log shows. It holds the reason, likewise.
    #[serde(rename = "Doubt")]
    UnloggedWrite(String),
}
