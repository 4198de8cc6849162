//! Says what a logged statement is, and which tables it touches. What it does not understand, it says so of.
//!
//! Statements can hold passwords and row values, so only their first keywords and their tables leave this file.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_engine::TableName;
use plimsoll_engine::source::{Effect, Target};

use super::Statement;
use super::cursor::Cursor;
use super::dml::Dml;
use super::session::Session;
use crate::selection::is_working_table;
use crate::sql::Token;

#[derive(Debug)]
pub(super) enum Parsed {
    /// It delimits a transaction.
    Control(Statement),
    /// Its keywords, if it is understood, and all that it touches, whether captured or not.
    Ddl(String, Vec<(Target, Touch)>),
    Dml(Dml),
}

/// What a statement that ran to its end did to one target.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Touch {
    Sure(Effect),
    /// That depends on the table's schema, and on the statement's clauses.
    Alter,
    /// It built the table anew from its own rows.
    Rebuild,
    /// It set the table aside, and gave its name to this working table.
    Swap(TableName),
}

pub(super) const RENAMED: &str = "RENAME TABLE gives another table its name";
/// A statement that is not understood, and has more names, stands for every table.
const NAMES_MAX: usize = 256;
const HARMLESS_VERBS: [&str; 6] = ["FLUSH", "GRANT", "INSTALL", "RELEASE", "REVOKE", "UNINSTALL"];
const DML_VERBS: [&str; 9] =
    ["CALL", "DELETE", "DO", "INSERT", "LOAD", "REPLACE", "SELECT", "UPDATE", "WITH"];
const TABLE_OBJECTS: [&str; 7] = ["TABLE", "TABLES", "INDEX", "SEQUENCE", "DATABASE", "SCHEMA", "TEMPORARY"];
/// What CREATE, ALTER, DROP and RENAME can name without touching a table.
const HARMLESS_OBJECTS: [&str; 16] = [
    "EVENT",
    "FUNCTION",
    "INSTANCE",
    "LIBRARY",
    "LOGFILE",
    "PACKAGE",
    "POLICY",
    "PROCEDURE",
    "REFERENCE",
    "RESOURCE",
    "ROLE",
    "SERVER",
    "TABLESPACE",
    "TRIGGER",
    "USER",
    "VIEW",
];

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

pub(super) struct Parser<'a> {
    pub(super) cursor: Cursor<'a>,
    pub(super) session: &'a Session,
    /// The session's default database.
    pub(super) database: &'a str,
    pub(super) lower_case_names: bool,
}

fn replace(reason: &str) -> Touch {
    Touch::Sure(Effect::Replace(reason.to_owned()))
}

/// Whether a table that gets this name is about to have a successor, as in gh-ost's swap in two steps.
fn is_set_aside(new: &Target) -> bool {
    matches!(new, Target::Table(name) if is_working_table(&name.table))
}

fn harmless() -> Parsed {
    Parsed::Ddl(String::new(), Vec::new())
}

/// Takes MariaDB's `SET STATEMENT setting = value FOR`, which it logs whole. Returns whether that may have had the
/// statement read or run otherwise than its event says.
pub(super) fn eat_settings(cursor: &mut Cursor<'_>) -> bool {
    let mut matters = false;
    while cursor.eat("SET STATEMENT") {
        for token in cursor.take_while(|token| !token.is("FOR")) {
            matters |= matches!(token, Token::Name(_))
                || ["sql_mode", "old_mode", "old_alter_table", "alter_algorithm"]
                    .iter()
                    .any(|name| token.is(name));
        }
    }
    matters
}

impl Parser<'_> {
    pub(super) fn parse(mut self, text: &[u8]) -> Parsed {
        let may_be_misread = eat_settings(&mut self.cursor) || self.session.is_partial;
        if self.cursor.peek().is_none() {
            return harmless();
        }
        let verb = self.cursor.keyword().unwrap_or_default();
        let start = self.cursor.clone();
        self.statement(&verb, text).unwrap_or_else(|| {
            let shown = if verb.len() <= 16 && verb.bytes().all(|byte| byte.is_ascii_uppercase()) {
                &*verb
            } else {
                ""
            };
            let reason = format!("a statement that begins with \"{shown}\" is not understood");
            self.cursor = start;
            let targets = self.nameable().filter(|_| !may_be_misread).unwrap_or(vec![Target::All]);
            Parsed::Ddl(String::new(), targets.into_iter().map(|target| (target, replace(&reason))).collect())
        })
    }

    /// Each table and database that a word in the rest of the statement could name. `None` if they cannot all be read.
    fn nameable(&mut self) -> Option<Vec<Target>> {
        let mut tables = BTreeSet::new();
        let mut databases = BTreeSet::new();
        while let Some(token) = self.cursor.peek() {
            if matches!(token, Token::Symbol(_) | Token::Text(_)) {
                self.cursor.next();
                continue;
            }
            let introduces_name =
                self.cursor.sees(&["TABLE", "TABLES", "DATABASE", "SCHEMA", "EXISTS", "TO"]);
            let first = self.stored_name()??;
            if self.cursor.eat_symbol(b'.') {
                // Without the first name, the second is a table's if a keyword stands before `.name`.
                let second = self.stored_name()??;
                tables.insert(TableName::new(self.stored(self.database), &second));
                tables.insert(TableName::new(&first, second));
            } else if introduces_name && matches!(self.cursor.peek(), Some(Token::Text(_))) {
                return None;
            } else {
                databases.insert(first.clone());
            }
            tables.insert(TableName::new(self.stored(self.database), first));
            if tables.len() > NAMES_MAX {
                return None;
            }
        }
        // The server is asked for each of these by name, and fails for one that no table can have.
        tables.retain(|name| {
            [&name.database, &name.table].iter().all(|part| (1..=64).contains(&part.chars().count()))
        });
        Some(
            databases
                .into_iter()
                .map(Target::Database)
                .chain(tables.into_iter().map(Target::Table))
                .collect(),
        )
    }

    fn statement(&mut self, verb: &str, text: &[u8]) -> Option<Parsed> {
        Some(Parsed::Control(match verb {
            "BEGIN" => Statement::Begin,
            "COMMIT" => Statement::Commit,
            "SAVEPOINT" => Statement::Savepoint(self.savepoint()?),
            "ROLLBACK" if self.cursor.eat_any(&["TO SAVEPOINT", "TO"]) => {
                Statement::RollbackTo(self.savepoint()?)
            }
            "ROLLBACK" => Statement::Rollback,
            "XA" => {
                let id = text.splitn(3, |&byte| byte == b' ').nth(2)?.to_vec();
                match &*self.cursor.keyword()? {
                    "START" => Statement::Begin,
                    "END" => Statement::XaEnd,
                    "COMMIT" => Statement::XaCommit(id),
                    "ROLLBACK" => Statement::XaRollback(id),
                    _ => return None,
                }
            }
            "SET" if self.cursor.sees(&["PASSWORD", "DEFAULT"]) => return Some(harmless()),
            "TRUNCATE" => {
                self.cursor.eat("TABLE");
                let touched = vec![(self.table()?, Touch::Sure(Effect::Truncate))];
                return Some(Parsed::Ddl("TRUNCATE TABLE".to_owned(), touched));
            }
            "CREATE" | "ALTER" | "DROP" | "RENAME" | "REPAIR" | "OPTIMIZE" => return self.definition(verb),
            "ANALYZE" => {
                self.cursor.eat_any(&["NO_WRITE_TO_BINLOG", "LOCAL"]);
                if self.cursor.sees(&["TABLE", "TABLES"]) {
                    return Some(harmless());
                }
                // MariaDB runs the statement that it is asked to analyse.
                let verb = self.cursor.find_map(|token| DML_VERBS.into_iter().find(|verb| token.is(verb)))?;
                return Some(Parsed::Dml(self.dml(verb)));
            }
            _ if HARMLESS_VERBS.contains(&verb) => return Some(harmless()),
            _ if DML_VERBS.contains(&verb) => return Some(Parsed::Dml(self.dml(verb))),
            _ => return None,
        }))
    }

    /// The server writes these names itself, in UTF-8.
    fn savepoint(&mut self) -> Option<String> {
        Some(String::from_utf8_lossy(&self.cursor.name()?).into_owned())
    }

    fn definition(&mut self, verb: &str) -> Option<Parsed> {
        let replaces = self.cursor.eat("OR REPLACE");
        // The server quotes a definer's name, so no modifier before the object's kind can pass for one.
        let object = loop {
            match self.cursor.keyword() {
                Some(word) if HARMLESS_OBJECTS.contains(&&*word) => return Some(harmless()),
                Some(word) if TABLE_OBJECTS.contains(&&*word) => break word,
                Some(_) => {}
                None => drop(self.cursor.next()?),
            }
        };
        let conditional = self.cursor.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
        let keywords = format!("{verb}{} {object}", if replaces { " OR REPLACE" } else { "" });
        let each = |targets: Vec<Target>, touch: Touch| {
            targets.into_iter().map(|one| (one, touch.clone())).collect()
        };
        let touched = match (verb, &*object) {
            (_, "DATABASE" | "SCHEMA") if replaces || verb == "DROP" => {
                vec![(Target::Database(self.stored_name()??), Touch::Sure(Effect::Drop))]
            }
            ("CREATE", "TEMPORARY") if self.cursor.eat("TABLE") && self.selects() => {
                self.cursor.eat("IF NOT EXISTS");
                return Some(Parsed::Dml(self.create_select(None)));
            }
            // It takes the place of any table with its name.
            (_, "SEQUENCE") if replaces => vec![(self.table()?, replace(&keywords))],
            (_, "DATABASE" | "SCHEMA" | "TEMPORARY" | "SEQUENCE") => Vec::new(),
            (_, "INDEX") => {
                self.cursor.find(|token| token.is("ON"))?;
                vec![(self.table()?, Touch::Alter)]
            }
            ("CREATE", _) if self.selects() => {
                let effect = if replaces { Effect::Replace(keywords) } else { Effect::CreateIfAbsent };
                return Some(Parsed::Dml(self.create_select(Some(effect))));
            }
            ("CREATE", _) if replaces => vec![(self.table()?, replace(&keywords))],
            ("CREATE", _) => vec![(self.table()?, Touch::Sure(Effect::CreateIfAbsent))],
            ("ALTER", _) => self.altered()?,
            ("RENAME", _) => self.renamed(conditional)?,
            ("DROP", _) => each(self.listed()?, Touch::Sure(Effect::Drop)),
            ("OPTIMIZE", _) => each(self.listed()?, Touch::Rebuild),
            _ => each(self.listed()?, replace("REPAIR TABLE may delete rows")),
        };
        Some(Parsed::Ddl(keywords, touched))
    }

    /// The table, its new name, and any table that it trades a partition with.
    fn altered(&mut self) -> Option<Vec<(Target, Touch)>> {
        let table = self.table()?;
        let mut names = Vec::new();
        let mut partners = Vec::new();
        // The end of a comment that never began shows that part of one has been read as clauses.
        let mut is_sure = true;
        while let Some(token) = self.cursor.next() {
            is_sure &= token != Token::Symbol(b'*') || !self.cursor.sees_symbol(b'/');
            if token.is("RENAME") && !self.cursor.sees(&["COLUMN", "INDEX", "KEY"]) {
                let _ = self.cursor.eat_any(&["TO", "AS"]) || self.cursor.eat_symbol(b'=');
                names.push(self.table()?);
            } else if token.is("TABLE") {
                partners.push(self.table()?);
            }
        }
        let renamed = replace("ALTER TABLE gives another table its name");
        Some(match (&names[..], &partners[..]) {
            ([], []) => vec![(table, Touch::Alter)],
            ([name], []) if *name == table => vec![(table, Touch::Alter)],
            ([name], []) if is_sure && !is_set_aside(name) => {
                vec![(table, Touch::Sure(Effect::Drop)), (name.clone(), renamed)]
            }
            _ => {
                let touch = replace("ALTER TABLE moves rows from one table to another");
                [table].into_iter().chain(names).chain(partners).map(|one| (one, touch.clone())).collect()
            }
        })
    }

    /// The net effect of `a TO b, c TO a` on each name.
    fn renamed(&mut self, conditional: bool) -> Option<Vec<(Target, Touch)>> {
        // Whether each name was in use before the statement, and whether it is after.
        let mut names = BTreeMap::<TableName, (bool, bool)>::new();
        let mut touched = Vec::new();
        let renamed = replace(RENAMED);
        let mut is_swap = false;
        let mut steps = Vec::new();
        loop {
            let from = self.table()?;
            self.cursor.find(|token| token.is("TO"))?;
            let to = self.table()?;
            is_swap |= is_set_aside(&to);
            steps.push((from.clone(), to.clone()));
            for (target, is_filled) in [(from, false), (to, true)] {
                match target {
                    // Under IF EXISTS, any of the steps may have been skipped.
                    Target::Table(name) if !conditional => {
                        names.entry(name).or_insert((!is_filled, is_filled)).1 = is_filled;
                    }
                    unsure => touched.push((unsure, renamed.clone())),
                }
            }
            if !self.cursor.eat_symbol(b',') {
                break;
            }
        }
        touched.extend(names.into_iter().filter_map(|(name, in_use)| match in_use {
            (_, true) => Some((Target::Table(name), renamed.clone())),
            (true, false) if is_swap => Some((Target::Table(name), renamed.clone())),
            (true, false) => Some((Target::Table(name), Touch::Sure(Effect::Drop))),
            (false, false) => None,
        }));
        if let [(table, aside), (Target::Table(working), successor)] = &steps[..]
            && !conditional
            && table == successor
            && is_set_aside(aside)
            && is_working_table(&working.table)
            && *aside != Target::Table(working.clone())
        {
            touched
                .iter_mut()
                .filter(|(own, _)| own == table)
                .for_each(|own| own.1 = Touch::Swap(working.clone()));
        }
        self.cursor.all(|token| token == Token::Symbol(b';')).then_some(touched)
    }

    fn listed(&mut self) -> Option<Vec<Target>> {
        let mut targets = vec![self.table()?];
        while self.cursor.eat_symbol(b',') {
            targets.push(self.table()?);
        }
        Some(targets)
    }

    /// Whether a query follows. The row format never logs one, and it may call a function that changes any table.
    fn selects(&self) -> bool {
        let mut cursor = self.cursor.clone();
        while let Some(token) = cursor.next() {
            if token.is("SELECT") || token.is("TABLE") || token.is("VALUES") && !cursor.sees(&["LESS", "IN"])
            {
                return true;
            }
        }
        false
    }

    /// The inner `None` stands for a name in a character set that is not known here.
    fn stored_name(&mut self) -> Option<Option<String>> {
        let raw = self.cursor.name()?;
        // The server may have written it in UTF-8, and its closing quote has then been taken for half a character.
        if raw.contains(&b'`') && !self.session.mode().lead_bytes.is_empty() {
            return None;
        }
        Some(self.session.decode_name(raw).map(|name| self.stored(&name)))
    }

    fn stored(&self, name: &str) -> String {
        if self.lower_case_names { super::fold_case(name) } else { name.to_owned() }
    }

    /// A table or, where its name cannot be read, all that it could be.
    pub(super) fn table(&mut self) -> Option<Target> {
        let first = if self.cursor.sees_symbol(b'.') {
            Some(self.stored(self.database))
        } else {
            self.stored_name()?
        };
        let (database, table) = match self.cursor.eat_symbol(b'.') {
            true => (first, self.stored_name()?),
            false => (Some(self.stored(self.database)), first),
        };
        Some(match (database, table) {
            (Some(database), Some(table)) => Target::Table(TableName::new(database, table)),
            (Some(database), None) => Target::Database(database),
            (None, _) => Target::All,
        })
    }

    fn dml(&mut self, verb: &str) -> Dml {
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
    fn create_select(&mut self, effect: Option<Effect>) -> Dml {
        let verb = "CREATE TABLE ... SELECT".to_owned();
        let target = self.table().unwrap_or(Target::All);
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
