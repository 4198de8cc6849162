//! What a source says of where its DDL moves columns: to other names, to other tables, and into columns that are made from them.

use std::sync::Arc;

use plimsoll_engine::source::{Cursor, Source};
use plimsoll_engine::{Position, Reshape, Result, Table, TableName};
use serde::{Deserialize, Serialize};

/// A source whose columns can be hidden.
pub trait ReadLineage: Source + Sized {
    /// One for each column of a table that it has described.
    fn definitions(table: &Table) -> Vec<Definition>;

    /// Has the stream carry a [`Lineage::NOTE`] for each statement that makes, alters or drops a table.
    #[must_use]
    fn giving_lineage(self) -> Self;

    /// Gives `take` the same for the log from `from` up to `to`, apart from the stream.
    fn lineage(
        &self,
        from: &Cursor,
        to: Position,
        take: impl FnMut(Lineage) + Send,
    ) -> impl Future<Output = Result<()>> + Send;

    /// As `prepare`. The columns at the `excluded` indexes need not be read.
    fn prepare_without(
        &self,
        table: &Arc<Table>,
        excluded: &[usize],
    ) -> impl Future<Output = Result<()>> + Send;

    /// As `bridge`, for tables in which some columns, given by name, hold something other than the server's values.
    fn bridge_masking(
        &self,
        old: &Arc<Table>,
        new: &Arc<Table>,
        is_masked: impl Fn(&str) -> bool,
    ) -> Option<Reshape>;
}

/// What one statement did to the server's tables and columns. Columns' names are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lineage {
    /// Where its transaction begins.
    pub start: Position,
    /// If not, any of its steps may not have happened.
    pub is_certain: bool,
    /// In order.
    pub steps: Vec<TableOperation>,
}

/// A part of a statement.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TableOperation {
    /// A table is made.
    Create {
        /// Its name.
        table: TableName,
        /// Where its columns come from.
        from: Template,
        /// Whether a table of that name stays as it is.
        if_absent: bool,
    },
    /// A table's columns change, all at once.
    Alter(TableName, Vec<Edit>),
    /// The first table takes the second name.
    Rename(TableName, TableName),
    /// Rows may move between the two.
    Exchange(TableName, TableName),
    /// A table is dropped.
    Drop(TableName),
    /// A database is dropped.
    DropDatabase(String),
}

/// Where a new table's columns come from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Template {
    /// The statement lists them.
    Listed(Vec<Definition>),
    /// A query gave them, and their rows. The binlog does not have the query.
    Selected(Vec<Definition>),
    /// They are those of another table.
    Like(TableName),
}

/// A change to one column.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Edit {
    /// Its name before, unless it is added.
    pub old: Option<String>,
    /// What it is after, unless it is dropped.
    pub new: Option<Definition>,
}

/// As much of a column as tells where its values come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Definition {
    /// Its name.
    pub name: String,
    /// Its type and length, such as `varchar(20)`, unless the statement leaves those as they are.
    pub base_type: Option<String>,
    /// Whether it is a generated column.
    pub is_generated: bool,
    /// The words in its expression or its default that may be columns' names.
    pub reads: Vec<String>,
}

impl Lineage {
    /// The key of the note that carries one, as JSON, ahead of its transaction. It must not reach a cursor.
    pub const NOTE: &str = "lineage";
}

/// A name in lower case, letter by letter, as the server compares those of columns and indexes.
pub fn fold_case(name: &str) -> String {
    name.chars().map(|char| char.to_lowercase().next().unwrap_or(char)).collect()
}
