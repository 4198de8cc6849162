//! The shape of a captured table.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::data_type::{DataType, DeclaredType};

/// A table's database and name. It displays as `database.table`.
// It is stored by position, as `Transaction` is: see there before adding a field.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TableName {
    /// The database.
    pub database: String,
    /// The table within it.
    pub table: String,
}

impl TableName {
    /// The table `table` in `database`.
    pub fn new(database: impl Into<String>, table: impl Into<String>) -> Self {
        Self { database: database.into(), table: table.into() }
    }
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}

impl PartialEq<str> for TableName {
    fn eq(&self, text: &str) -> bool {
        text.strip_prefix(&self.database).and_then(|rest| rest.strip_prefix('.')) == Some(&self.table)
    }
}

impl PartialEq<&str> for TableName {
    fn eq(&self, text: &&str) -> bool {
        *self == **text
    }
}

/// One column of a [`Table`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Its type as `SHOW COLUMNS` gives it, such as `decimal(9,4)` or `int unsigned`. See [`data_type`](Self::data_type).
    pub sql_type: String,
    /// Whether it may hold NULL.
    pub nullable: bool,
    /// Its collation, if it holds text.
    pub collation: Option<String>,
}

impl Column {
    /// A column with no collation.
    pub fn new(name: impl Into<String>, sql_type: impl Into<String>, nullable: bool) -> Self {
        Self { name: name.into(), sql_type: sql_type.into(), nullable, collation: None }
    }

    /// What it holds. Each call works that out from [`sql_type`](Self::sql_type), so ask once for a table and not for each row.
    pub fn data_type(&self) -> DataType {
        DeclaredType::parse(&self.sql_type).map_or(DataType::Other, |declared| declared.data_type())
    }
}

/// A primary key or unique index.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct UniqueIndex {
    /// Its name: `PRIMARY` for a primary key.
    pub name: String,
    /// Its columns, as indexes into [`Table::columns`], in the index's order.
    pub columns: Vec<usize>,
    /// Those of its columns that it sorts in descending order.
    pub descending: Vec<usize>,
    /// Those of its columns of which it holds only the start, each with that length.
    pub prefixes: BTreeMap<usize, usize>,
}

impl UniqueIndex {
    /// An ascending index over these columns.
    pub fn new(name: impl Into<String>, columns: Vec<usize>) -> Self {
        Self { name: name.into(), columns, descending: Vec::new(), prefixes: BTreeMap::new() }
    }
}

/// What a foreign key does to the rows that refer to one that is deleted, or whose referenced values change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Action {
    /// Nothing, as with `RESTRICT`.
    None,
    /// They are deleted too, or get the new values.
    Cascade,
    /// Their referring columns become NULL.
    SetNull,
}

/// A foreign key by which the source changes a table's rows without logging them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ForeignKey {
    /// The constraint's name.
    pub name: String,
    /// The referring columns, as indexes into [`Table::columns`].
    pub columns: Vec<usize>,
    /// The table that they refer to, which need not be captured, or exist.
    pub parent: TableName,
    /// The names of its columns that they refer to, in any case. If one is renamed, the job reads this table again.
    pub parent_columns: Vec<String>,
    /// What it does on a delete.
    pub on_delete: Action,
    /// What it does on an update.
    pub on_update: Action,
    /// Whether other columns are worked out from the referring ones, so that an updated row is not known.
    pub has_dependents: bool,
}

/// A captured table's schema.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Table {
    /// Its name.
    pub name: TableName,
    /// Every column that `SHOW COLUMNS` lists, in order. A row has one value for each.
    pub columns: Vec<Column>,
    /// What identifies a row: the primary key, else the first unique index over NOT NULL columns. It has no
    /// columns if there is neither, and the table is then a multiset: it may hold equal rows.
    pub key: UniqueIndex,
    /// Its other unique indexes.
    pub unique: Vec<UniqueIndex>,
    /// The foreign keys whose cascades the job has to work out.
    #[doc(hidden)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    /// How many columns the server logs after these for its own use, as MariaDB does for a long unique index.
    #[doc(hidden)]
    pub hidden_columns: usize,
    /// What else the source must know in order to follow the table's DDL. Only the source reads it.
    #[doc(hidden)]
    pub notes: BTreeMap<String, String>,
}

impl Table {
    /// A table with no other unique index.
    pub fn new(name: TableName, columns: Vec<Column>, key: UniqueIndex) -> Self {
        let (unique, foreign_keys, hidden_columns, notes) = Default::default();
        Self { name, columns, key, unique, foreign_keys, hidden_columns, notes }
    }

    /// A stand-in for a table of which only the name is known.
    pub fn without_columns(name: TableName) -> Self {
        Self::new(name, Vec::new(), UniqueIndex::new("", Vec::new()))
    }

    /// The columns of its [key](Self::key), in that key's order.
    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.columns.iter().map(|&column| &self.columns[column])
    }

    /// Whether it has no [key](Self::key).
    pub fn is_keyless(&self) -> bool {
        self.key.columns.is_empty()
    }

    /// Whether a sink could not tell the two apart.
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        (&self.columns, &self.key, &self.unique) == (&other.columns, &other.key, &other.unique)
    }

    /// Whether the two also have the same cascades.
    #[doc(hidden)]
    pub fn acts_like(&self, other: &Self) -> bool {
        let has = |table: &Self, key| table.foreign_keys.contains(key);
        self.looks_like(other)
            && self.foreign_keys.iter().all(|key| has(other, key))
            && other.foreign_keys.iter().all(|key| has(self, key))
    }

    /// The index of the column with this name.
    pub fn column(&self, name: &str) -> Option<usize> {
        self.columns.iter().position(|column| column.name == name)
    }
}

impl ForeignKey {
    /// Why its cascades into `child` cannot be followed, given the `refusal` of its parent.
    pub(crate) fn unfollowed(&self, child: &TableName, refusal: &crate::Error) -> crate::Error {
        let key = &self.name;
        let lead = refusal.structured_remedy().map_or("".into(), |own| own.clone().text(", or "));
        refusal.clone().context(format_args!("following the cascades of {child}.{key}")).with_remedy(
            lead.text(format_args!(
                "add \"{child}.{key}\" to accept_cascades if the sink can do without them"
            )),
        )
    }
}
