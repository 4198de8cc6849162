//! Says where a statement moves columns: to other names, to other tables, and into columns that are made from them.
//!
//! It needs no schema, so it serves every table on the server, also one that is not captured or not read yet.

mod parse;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use mysql_async::binlog::events::QueryEvent;
use plimsoll_columns::lineage::{Definition, Edit, Lineage, TableOperation, Template, fold_case};
use plimsoll_engine::{Position, Result, Table};

use super::session::Session;
use super::{Notes, THREAD_SPECIFIC};
use crate::server::{Flavor, Server};
use crate::sql;

/// One for each column of a table that the source has described.
pub(crate) fn definitions(table: &Table) -> Vec<Definition> {
    let notes = Notes::of(table).unwrap_or_default();
    let name = |index: &usize| fold_case(&table.columns[*index].name);
    let define = |index: usize| {
        let generated = notes.generated.iter().find(|generated| generated.column == index);
        let computed = generated.or(notes.defaults.iter().find(|default| default.column == index));
        let sql_type = sql::tokens(table.columns[index].sql_type.as_bytes(), sql::Mode::default());
        Definition {
            name: name(&index),
            base_type: Some(parse::base_type(sql_type)),
            is_generated: generated.is_some(),
            reads: computed.iter().flat_map(|computed| &computed.inputs).map(name).collect(),
        }
    };
    (0..table.columns.len()).map(define).collect()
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
