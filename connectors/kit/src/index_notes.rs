//! The form in which a source lists a table's indexes in its notes. Checkpoints hold it, so it is part of the state format.

use plimsoll_engine::{Column, UniqueIndex};
use serde::{Deserialize, Serialize};

/// The note that holds a JSON object, whose `indexes` are a list of [`Index`].
pub const DDL_NOTE: &str = "ddl";
/// The note in which a table with hidden columns has the server's form of itself.
pub const WHOLE_NOTE: &str = "whole";

/// Any index of a table.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Index {
    /// Its name.
    pub name: String,
    /// Its columns and expressions, in order.
    pub parts: Vec<Part>,
    /// Whether it forbids equal values.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unique: bool,
    /// MariaDB keeps a long unique index as a hash in a column of its own, and logs that column. MySQL does not log
    /// the columns behind its indexes on expressions.
    #[serde(skip_serializing_if = "is_default")]
    pub is_hashed: bool,
    /// Whether queries ignore it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_invisible: bool,
    /// Whether it is FULLTEXT, SPATIAL or VECTOR.
    #[serde(skip_serializing_if = "is_default")]
    pub is_special: bool,
    /// Whether it may not exist. The server makes an index for a foreign key that lacks one, and drops it unasked
    /// once another will do. The catalog does not tell such an index from the rest.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "is_doubtful")]
    pub may_not_exist: bool,
}

/// One column or expression of an [`Index`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Part {
    /// `None` for an expression.
    pub column: Option<usize>,
    /// Whether it is sorted in descending order.
    #[serde(skip_serializing_if = "is_default")]
    pub is_descending: bool,
    /// The length that is indexed, if that is not the whole value.
    #[serde(skip_serializing_if = "is_default")]
    pub prefix: Option<usize>,
}

impl Index {
    /// Whether it is the primary key.
    pub fn is_primary(&self) -> bool {
        self.name == "PRIMARY"
    }

    /// Whether any part of it may be NULL.
    pub fn is_nullable(&self, columns: &[Column]) -> bool {
        self.parts.iter().any(|part| part.column.is_none_or(|column| columns[column].nullable))
    }

    /// Whether it can identify a row, given that it is unique.
    pub fn can_be_key(&self, columns: &[Column]) -> bool {
        !self.is_hashed && !self.is_invisible && !self.is_nullable(columns)
    }

    /// Its form in a [`Table`](plimsoll_engine::Table) of `width` columns.
    pub fn to_unique(&self, width: usize) -> UniqueIndex {
        let mut index = UniqueIndex::new(&self.name, Vec::new());
        for Part { column, is_descending, prefix } in &self.parts {
            // An expression may read any column.
            index.columns.extend(column.map_or(0..width, |column| column..column + 1));
            index.descending.extend(column.filter(|_| *is_descending));
            index.prefixes.extend(column.zip(*prefix));
        }
        index
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
