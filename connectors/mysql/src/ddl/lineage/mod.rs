//! Says where a statement moves columns: to other names, to other tables, and into columns that are made from them.
//!
//! It needs no schema, so it serves every table on the server, also one that is not captured or not read yet.

mod parse;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use mysql_async::binlog::events::QueryEvent;
use plimsoll_engine::{Position, Result, Table, TableName};
use serde::{Deserialize, Serialize};

pub use super::fold_case;
use super::session::Session;
use super::{Notes, THREAD_SPECIFIC};
use crate::server::{Flavor, Server};
use crate::sql;

/// What one statement did to the server's tables and columns. Columns' names are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lineage {
    /// Where its transaction begins.
    pub start: Position,
    /// If not, any of its steps may not have happened.
    pub is_certain: bool,
    /// In order.
    pub steps: Vec<TableOperation>,
}

/// A part of a statement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Template {
    /// The statement lists them.
    Listed(Vec<Definition>),
    /// A query gave them, and their rows. The binlog does not have the query.
    Selected(Vec<Definition>),
    /// They are those of another table.
    Like(TableName),
}

/// A change to one column.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edit {
    /// Its name before, unless it is added.
    pub old: Option<String>,
    /// What it is after, unless it is dropped.
    pub new: Option<Definition>,
}

/// As much of a column as tells where its values come from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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

impl Definition {
    /// One for each column of a table that the source has described.
    pub fn all_of(table: &Table) -> Vec<Self> {
        let notes = Notes::of(table).unwrap_or_default();
        let name = |index: &usize| fold_case(&table.columns[*index].name);
        let define = |index: usize| {
            let generated = notes.generated.iter().find(|generated| generated.column == index);
            let computed = generated.or(notes.defaults.iter().find(|default| default.column == index));
            let sql_type = sql::tokens(table.columns[index].sql_type.as_bytes(), sql::Mode::default());
            Self {
                name: name(&index),
                base_type: Some(parse::base_type(sql_type)),
                is_generated: generated.is_some(),
                reads: computed.iter().flat_map(|computed| &computed.inputs).map(name).collect(),
            }
        };
        (0..table.columns.len()).map(define).collect()
    }
}

/// A logged statement whose lineage is yet to be read. The text may hold values and passwords.
pub(crate) struct RawLineage {
    text: Vec<u8>,
    database: String,
    session: Session,
    is_certain: bool,
    /// Whether it is inside a transaction, where the only CREATE TABLE is one with a query.
    ends_with_commit: bool,
}

impl std::fmt::Debug for RawLineage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RawLineage").finish_non_exhaustive()
    }
}

/// What the parser needs to be told of the server.
#[derive(Debug, Default)]
struct Facts {
    lower_case_names: bool,
    /// Whether it logs the CREATE of `CREATE TABLE ... SELECT` apart from the rows, as MySQL before 8.0.21 does.
    logs_select_apart: bool,
    /// Names in the client's character set, as text.
    names: BTreeMap<Vec<u8>, String>,
}

impl RawLineage {
    /// `None` if the statement has none.
    pub(crate) fn of(
        query: &QueryEvent<'_>,
        flags: u16,
        flavor: Flavor,
        ends_with_commit: bool,
    ) -> Option<Self> {
        let text = query.query_raw();
        let session = Session::read(query.status_vars_raw(), flavor);
        let is_shadowed = flags & THREAD_SPECIFIC != 0 && !text.ends_with(super::GENERATED_BY_SERVER);
        let is_certain = query.error_code() == 0 && !is_shadowed && !session.is_partial;
        let raw = Self {
            text: text.to_vec(),
            database: query.schema().into(),
            session,
            is_certain,
            ends_with_commit,
        };
        (!raw.session.is_void && !parse::steps(&raw, &Facts::default()).0.is_empty()).then_some(raw)
    }

    /// Reads it, and has the server convert any name that is in a character set other than UTF-8.
    pub(crate) async fn read(&self, server: &Server, start: Position) -> Result<Lineage> {
        const DOING: &str = "converting a name";
        let mut link = server.pool.take().await?;
        let mut facts = Facts {
            lower_case_names: server.lower_case_names,
            logs_select_apart: server.flavor == Flavor::MySql && link.conn.server_version() < (8, 0, 21),
            names: BTreeMap::new(),
        };
        for name in parse::steps(self, &facts).1 {
            let id = self.session.client;
            let sql = format!("SELECT character_set_name FROM information_schema.collations WHERE id = {id}");
            let charset = link.rows::<String>(DOING, &sql).await?.pop().filter(|charset| charset != "binary");
            let bytes = sql::bytes(&name);
            let charset = sql::name(charset.as_deref().unwrap_or("utf8mb4"));
            let sql = format!("SELECT CONVERT(CONVERT({bytes} USING {charset}) USING utf8mb4)");
            let text: Option<Vec<u8>> = link.row(DOING, &sql).await?;
            let text = String::from_utf8_lossy(text.as_ref().unwrap_or(&name)).into_owned();
            facts.names.insert(name, text);
        }
        server.pool.put(link);
        Ok(Lineage { start, is_certain: self.is_certain, steps: parse::steps(self, &facts).0 })
    }
}
