//! Changes that were logged as statements. Each counts as an unlogged write to every table that it may have reached.

use plimsoll_engine::TableName;
use plimsoll_engine::source::{Ddl, Effect, Target};

use super::session::{Reach, Session};
use crate::selection::{self, Selection};

#[derive(Debug)]
pub(super) struct Dml {
    pub(super) verb: String,
    /// The one table that it writes to, triggers and functions aside, if it has that form.
    pub(super) table: Option<TableName>,
    /// Whether it has no subquery, and no call that could be of a stored function.
    pub(super) is_plain: bool,
    /// Whether it is `DELETE FROM table`, and no more.
    pub(super) empties: bool,
    /// For a CREATE TABLE with a query, what it does to that table.
    pub(super) creates: Option<(Target, Effect)>,
}

impl Dml {
    /// The table, if this is what MySQL 5.7 logs for one in MEMORY that a restart has emptied.
    pub(super) fn emptied_by_restart(&self, session: &Session) -> Option<&TableName> {
        let is_servers = !session.is_mariadb() && !session.is_partial && session.reach == Reach::Unsaid;
        self.table.as_ref().filter(|_| self.empties && is_servers)
    }

    /// All that it may have reached, whether captured or not. A trigger, a view or a stored function can lead any
    /// statement to any table, and the account cannot see those.
    pub(super) fn unlogged_writes(&self, session: &Session, selection: &Selection) -> Vec<Ddl> {
        let captured = self.table.as_ref().filter(|table| selection.captures(table));
        let targets = match (&self.table, &session.reach) {
            (Some(table), _) if captured.is_none() && selection.ignores_statements_on(table) => Vec::new(),
            (_, Reach::Only(databases)) => {
                let own = captured.filter(|table| !databases.contains(&table.database));
                let databases = databases.iter().cloned().map(Target::Database);
                databases.chain(own.cloned().map(Target::Table)).collect()
            }
            // Users cannot put triggers on the server's own tables.
            (Some(table), _) if selection::is_system(&table.database) && self.is_plain => Vec::new(),
            _ => vec![Target::All],
        };
        let (on, other_way) = match &self.table {
            Some(table) if captured.is_none() => (
                format!(" on {table}"),
                format!(
                    ", or add {table} to ignore_statements_on if no trigger, view or function leads it to a captured table"
                ),
            ),
            Some(table) => (format!(" on {table}"), String::new()),
            None => Default::default(),
        };
        let reason = format!(
            "the binlog has the statement {}{on} in place of its rows (to avoid this, set binlog_format = ROW for its \
             writer{other_way})",
            self.verb
        );
        targets
            .into_iter()
            .map(|target| Ddl { target, effect: Effect::UnloggedWrite(reason.clone()) })
            .collect()
    }
}
