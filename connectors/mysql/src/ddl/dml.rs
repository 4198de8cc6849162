//! Changes that were logged as statements. Each puts in doubt all the tables that it may have reached.

use plimsoll_engine::TableName;
use plimsoll_engine::source::{Ddl, Effect, Target};

use super::session::{Reach, Session};
use super::statement::Parser;
use crate::selection::{self, Selection};
use crate::sql::Token;

/// What may stand before a parenthesis in a heartbeat. No stored function can be called by such a bare name.
const PLAIN_CALLS: [&str; 17] = [
    "AND",
    "CONCAT",
    "CURRENT_TIMESTAMP",
    "FLOOR",
    "IF",
    "IFNULL",
    "IN",
    "NOT",
    "NOW",
    "OR",
    "ROUND",
    "SYSDATE",
    "UNIX_TIMESTAMP",
    "UTC_TIMESTAMP",
    "VALUE",
    "VALUES",
    "WHERE",
];

#[derive(Debug)]
pub(super) struct Dml {
    verb: String,
    /// The one table that it writes to, triggers and functions aside, if it has that form.
    table: Option<TableName>,
    /// Whether it has no subquery, and no call that could be of a stored function.
    is_plain: bool,
    /// Whether it is `DELETE FROM table`, and no more.
    empties: bool,
    /// For a CREATE TABLE with a query, what it does to that table.
    pub(super) creates: Option<(Target, Effect)>,
}

impl Parser<'_> {
    pub(super) fn dml(&mut self, verb: &str) -> Dml {
        while self.cursor.eat_any(&["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE"]) {}
        let has_target = match verb {
            "INSERT" | "REPLACE" => self.cursor.eat("INTO") || self.cursor.peek().is_some(),
            "UPDATE" => true,
            "DELETE" => self.cursor.eat_any(&["FROM", "QUICK FROM", "QUICK IGNORE FROM"]),
            "LOAD" => self.cursor.any(|token| token.is("TABLE")),
            _ => false,
        };
        let mut table = if has_target { self.named_table() } else { None };
        let empties = verb == "DELETE" && self.cursor.peek().is_none();
        if matches!(verb, "UPDATE" | "DELETE") {
            // At most an alias lies between a single table and the next clause.
            let ends = ["SET", "WHERE", "ORDER", "LIMIT"];
            let between = self.cursor.clone().take_while(|token| !ends.iter().any(|end| token.is(end)));
            let joins = |token: &Token<'_>| {
                matches!(token, Token::Symbol(_))
                    || ["USING", "JOIN", "STRAIGHT_JOIN"].iter().any(|word| token.is(word))
            };
            table = table.filter(|_| !{ between }.any(|token| joins(&token)));
        }
        Dml { verb: verb.to_owned(), table, is_plain: self.is_plain(), empties, creates: None }
    }

    /// The `effect` is `None` for a temporary table.
    pub(super) fn create_select(&mut self, effect: Option<Effect>) -> Dml {
        let (verb, target) = ("CREATE TABLE ... SELECT".to_owned(), self.table().unwrap_or(Target::All));
        let (table, effect) = match &target {
            Target::Table(name) => (Some(name.clone()), effect),
            _ => (None, effect.map(|_| Effect::Replace(format!("{verb} has a name that cannot be read")))),
        };
        Dml { verb, table, is_plain: false, empties: false, creates: effect.map(|effect| (target, effect)) }
    }

    fn named_table(&mut self) -> Option<TableName> {
        match self.table()? {
            Target::Table(name) => Some(name),
            Target::Database(_) | Target::All => None,
        }
    }

    fn is_plain(&mut self) -> bool {
        while let Some(token) = self.cursor.next() {
            let calls = matches!(token, Token::Word(_) | Token::Name(_)) && self.cursor.sees_symbol(b'(');
            if token.is("SELECT")
                || token.is("TABLE")
                || calls && !PLAIN_CALLS.iter().any(|name| token.is(name))
            {
                return false;
            }
        }
        true
    }
}

impl Dml {
    /// The table, if this is what MySQL 5.7 logs for one in MEMORY that a restart has emptied.
    pub(super) fn emptied_by_restart(&self, session: &Session) -> Option<&TableName> {
        let is_servers = !session.is_mariadb() && !session.is_partial && session.reach == Reach::Unsaid;
        self.table.as_ref().filter(|_| self.empties && is_servers)
    }

    /// All that it may have reached, whether captured or not. A trigger, a view or a stored function can lead any
    /// statement to any table, and the account cannot see those.
    pub(super) fn doubts(&self, session: &Session, selection: &Selection) -> Vec<Ddl> {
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
