//! Understands logged statements: which tables they touch, and what an ALTER leaves of one.

mod statement;

use std::sync::Arc;

use mysql_async::binlog::events::{QueryEvent, StatusVarVal};
use plimsoll_engine::source::{Ddl, Effect, Target};
use plimsoll_engine::{Error, ErrorKind, Result, Table, TableName};

use self::statement::{Context, Parsed};
use crate::selection::Selection;
use crate::server::Server;
use crate::sql::Mode;

/// An ALTER of one captured table, not yet interpreted.
#[derive(Debug)]
pub struct RawAlter;

/// One thing that a statement did to captured tables.
#[derive(Debug)]
pub(crate) enum Change {
    Ddl(Ddl),
    Alter(TableName, RawAlter),
}

#[derive(Debug)]
pub(crate) enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    /// These three with the transaction's id as the server wrote it.
    XaEnd(Vec<u8>),
    XaCommit(Vec<u8>),
    XaRollback(Vec<u8>),
    /// Anything else, with what it did to captured tables, if anything.
    Changes(Vec<Change>),
}

/// What it takes to understand one server's statements for one job.
#[derive(Clone, Debug)]
pub(crate) struct Rules {
    pub(crate) selection: Arc<Selection>,
    pub(crate) lower_case_names: bool,
}

impl Rules {
    pub(crate) fn new(server: &Server, selection: Arc<Selection>) -> Self {
        Self { selection, lower_case_names: server.lower_case_names }
    }

    /// The rules of a stock server, for the binlog's fixtures.
    #[cfg(test)]
    pub(crate) fn of(selection: Arc<Selection>) -> Self {
        Self { selection, lower_case_names: false }
    }
}

pub(crate) fn statement_format(verb: &str) -> Error {
    Error::new(
        ErrorKind::Source,
        format!("the binlog has a {verb} statement in place of the rows that it changed"),
    )
    .with_new_copy("set binlog_format = ROW for every writer, then")
}

/// Fails for a statement that may have changed captured rows without showing how.
pub(crate) fn classify(query: &QueryEvent<'_>, _header_flags: u16, rules: &Rules) -> Result<Statement> {
    let database = query.schema();
    let mut context =
        Context { database: &database, lower_case_names: rules.lower_case_names, ..Context::default() };
    for variable in query.status_vars().iter() {
        match variable.get_value() {
            Ok(StatusVarVal::SqlMode(flags)) => {
                context.mode =
                    Mode { ansi_quotes: flags.0 & 1 << 2 != 0, no_backslash_escapes: flags.0 & 1 << 20 != 0 };
            }
            // These are the collations of utf8mb3 and utf8mb4 that clients connect with.
            Ok(StatusVarVal::Charset { charset_client, .. }) => {
                context.utf8 =
                    matches!(charset_client, 33 | 45 | 46 | 83 | 192..=247 | 255..=323 | 2048..=2503);
            }
            _ => {}
        }
    }
    Ok(match statement::classify(query.query_raw(), context) {
        Parsed::Begin => Statement::Begin,
        Parsed::Commit => Statement::Commit,
        Parsed::Rollback => Statement::Rollback,
        Parsed::Savepoint(name) => Statement::Savepoint(name),
        Parsed::RollbackTo(name) => Statement::RollbackTo(name),
        Parsed::XaEnd(id) => Statement::XaEnd(id),
        Parsed::XaCommit(id) => Statement::XaCommit(id),
        Parsed::XaRollback(id) => Statement::XaRollback(id),
        Parsed::Harmless => Statement::Changes(Vec::new()),
        Parsed::Ddl(verb, targets) => {
            let changes = targets.into_iter().filter_map(|target| {
                let (target, effect) = match target {
                    statement::Target::Table(name) => (Target::Table(name), Effect::Replace(verb.clone())),
                    statement::Target::TableIfAbsent(name) => (Target::Table(name), Effect::CreateIfAbsent),
                    statement::Target::Database(name) => (Target::Database(name), Effect::Drop),
                };
                let is_relevant = match &target {
                    Target::Table(name) => rules.selection.captures(name),
                    Target::Database(name) => rules.selection.may_capture_in(name),
                    Target::All => true,
                };
                is_relevant.then_some(Change::Ddl(Ddl { target, effect }))
            });
            Statement::Changes(changes.collect())
        }
        Parsed::Dml(verb) => return Err(statement_format(&verb)),
        Parsed::Unknown(verb) => {
            let effect = Effect::Replace(format!("a {verb} statement is not understood"));
            Statement::Changes(vec![Change::Ddl(Ddl { target: Target::All, effect })])
        }
    })
}

pub(crate) async fn interpret(_: &Server, _: &Arc<Table>, _: RawAlter) -> Result<Effect> {
    Ok(Effect::Replace("ALTER TABLE".to_owned()))
}
