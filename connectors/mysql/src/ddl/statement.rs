//! Says what a logged statement is, and which tables it touches. What it does not understand, it says so of.
//!
//! Statements can hold passwords and row values, so only their first keywords and their tables leave this file.

use std::iter::Peekable;

use plimsoll_engine::TableName;

use crate::sql::{self, Mode, Token};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Parsed {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    /// These three with the transaction's id as the server wrote it.
    XaEnd(Vec<u8>),
    XaCommit(Vec<u8>),
    XaRollback(Vec<u8>),
    /// It touches no table.
    Harmless,
    /// Its keywords, and all that it touches, whether captured or not.
    Ddl(String, Vec<Target>),
    /// Its first keyword. It changes rows that no row event shows.
    Dml(String),
    /// Its first keyword.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Target {
    Table(TableName),
    TableIfAbsent(TableName),
    Database(String),
}

/// How the statement was run.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Context<'a> {
    pub(super) database: &'a str,
    pub(super) mode: Mode,
    /// Whether its text is UTF-8. If not, only names in ASCII are understood.
    pub(super) utf8: bool,
    pub(super) lower_case_names: bool,
}

const HARMLESS_VERBS: [&str; 8] =
    ["ANALYZE", "FLUSH", "GRANT", "INSTALL", "OPTIMIZE", "RELEASE", "REVOKE", "UNINSTALL"];
const DML_VERBS: [&str; 9] =
    ["CALL", "DELETE", "DO", "INSERT", "LOAD", "REPLACE", "SELECT", "UPDATE", "WITH"];
const CREATE_SELECT: &str = "CREATE TABLE ... SELECT";
/// What CREATE, ALTER, DROP and RENAME can name without touching a table.
const HARMLESS_OBJECTS: [&str; 18] = [
    "EVENT",
    "FUNCTION",
    "INSTANCE",
    "LIBRARY",
    "LOGFILE",
    "PACKAGE",
    "PROCEDURE",
    "REFERENCE",
    "RESOURCE",
    "ROLE",
    "SERVER",
    "TABLESPACE",
    "TEMPORARY",
    "TRIGGER",
    "USER",
    "VIEW",
    "DATABASE",
    "SCHEMA",
];

pub(super) fn classify(text: &[u8], context: Context<'_>) -> Parsed {
    if text == b"BEGIN" {
        return Parsed::Begin;
    }
    let mut parser = Parser { tokens: sql::tokens(text, context.mode).peekable(), context };
    let verb = parser.keyword().unwrap_or_default();
    parser.statement(&verb, text).unwrap_or(Parsed::Unknown(verb))
}

struct Parser<'a, I: Iterator<Item = Token<'a>>> {
    tokens: Peekable<I>,
    context: Context<'a>,
}

impl<'a, I: Iterator<Item = Token<'a>>> Parser<'a, I> {
    fn statement(&mut self, verb: &str, text: &[u8]) -> Option<Parsed> {
        Some(match verb {
            "BEGIN" => Parsed::Begin,
            "COMMIT" => Parsed::Commit,
            "SAVEPOINT" => Parsed::Savepoint(self.name()?),
            "ROLLBACK" if self.eat("TO") => {
                self.eat("SAVEPOINT");
                Parsed::RollbackTo(self.name()?)
            }
            "ROLLBACK" => Parsed::Rollback,
            "XA" => {
                let id = text.splitn(3, |&byte| byte == b' ').nth(2)?.to_vec();
                match &*self.keyword()? {
                    "START" => Parsed::Begin,
                    "END" => Parsed::XaEnd(id),
                    "COMMIT" => Parsed::XaCommit(id),
                    "ROLLBACK" => Parsed::XaRollback(id),
                    _ => return None,
                }
            }
            "SET" if self.eat("PASSWORD") || self.eat("DEFAULT") => Parsed::Harmless,
            // MariaDB logs `SET STATEMENT setting = value FOR ...` whole.
            "SET" if self.eat("STATEMENT") => {
                self.tokens.find(|token| token.is("FOR"))?;
                let verb = self.keyword()?;
                return if verb == "SET" { None } else { self.statement(&verb, text) };
            }
            "TRUNCATE" => {
                self.eat("TABLE");
                Parsed::Ddl("TRUNCATE TABLE".to_owned(), vec![Target::Table(self.table()?)])
            }
            "CREATE" | "ALTER" | "DROP" | "RENAME" | "REPAIR" => self.definition(verb)?,
            _ if HARMLESS_VERBS.contains(&verb) => Parsed::Harmless,
            _ if DML_VERBS.contains(&verb) => Parsed::Dml(verb.to_owned()),
            _ => return None,
        })
    }

    fn definition(&mut self, verb: &str) -> Option<Parsed> {
        let mut destroys = verb == "DROP";
        // The server quotes a definer's name, so no modifier before the object's kind can pass for one.
        let object = loop {
            let Some(word) = self.keyword() else {
                self.tokens.next()?;
                continue;
            };
            destroys |= word == "REPLACE";
            if ["TABLE", "TABLES", "INDEX", "SEQUENCE"].contains(&&*word)
                || HARMLESS_OBJECTS.contains(&&*word)
            {
                break word;
            }
        };
        let conditional = self.eat_condition();
        let targets = match (verb, &*object) {
            (_, "DATABASE" | "SCHEMA") if destroys => vec![Target::Database(self.stored_name()?)],
            ("CREATE", "TEMPORARY") if self.selects() => {
                return Some(Parsed::Dml(CREATE_SELECT.to_owned()));
            }
            _ if HARMLESS_OBJECTS.contains(&&*object) => return Some(Parsed::Harmless),
            (_, "INDEX") => {
                self.tokens.find(|token| token.is("ON"))?;
                vec![Target::Table(self.table()?)]
            }
            ("CREATE", _) => {
                let table = self.table()?;
                if self.selects() {
                    return Some(Parsed::Dml(CREATE_SELECT.to_owned()));
                }
                vec![if conditional { Target::TableIfAbsent(table) } else { Target::Table(table) }]
            }
            ("ALTER", _) => self.altered()?,
            _ => self.listed()?,
        };
        Some(Parsed::Ddl(format!("{verb} {object}"), targets))
    }

    /// The table, its new name, and any table that it exchanges a partition with.
    fn altered(&mut self) -> Option<Vec<Target>> {
        let mut targets = vec![Target::Table(self.table()?)];
        while let Some(token) = self.tokens.next() {
            let renames = token.is("RENAME") && !(self.eat("COLUMN") || self.eat("INDEX") || self.eat("KEY"));
            if renames {
                let _ = self.eat("TO")
                    || self.eat("AS")
                    || self.tokens.next_if_eq(&Token::Symbol(b'=')).is_some();
            }
            if renames || token.is("TABLE") {
                targets.push(Target::Table(self.table()?));
            }
        }
        Some(targets)
    }

    /// The tables of `a, b` or `a TO b, c TO d`.
    fn listed(&mut self) -> Option<Vec<Target>> {
        let mut targets = vec![Target::Table(self.table()?)];
        while self.tokens.any(|token| token == Token::Symbol(b',') || token.is("TO")) {
            targets.push(Target::Table(self.table()?));
        }
        Some(targets)
    }

    /// Whether a query follows. The row format never logs one, and it may call a function that changes any table.
    fn selects(&mut self) -> bool {
        self.tokens.any(|token| token.is("SELECT"))
    }

    /// Takes `IF EXISTS` or `IF NOT EXISTS`.
    fn eat_condition(&mut self) -> bool {
        self.eat("IF") && self.tokens.any(|token| token.is("EXISTS"))
    }

    fn eat(&mut self, keyword: &str) -> bool {
        self.tokens.next_if(|token| token.is(keyword)).is_some()
    }

    fn keyword(&mut self) -> Option<String> {
        let Token::Word(word) = self.tokens.next_if(|token| matches!(token, Token::Word(_)))? else {
            return None;
        };
        Some(String::from_utf8_lossy(word).to_ascii_uppercase())
    }

    fn name(&mut self) -> Option<String> {
        let bytes = match self.tokens.next()? {
            Token::Word(word) => word.to_vec(),
            Token::Name(name) => name,
            Token::Text(_) | Token::Symbol(_) => return None,
        };
        String::from_utf8(bytes).ok().filter(|name| self.context.utf8 || name.is_ascii())
    }

    fn stored_name(&mut self) -> Option<String> {
        self.name().map(|name| if self.context.lower_case_names { name.to_lowercase() } else { name })
    }

    fn table(&mut self) -> Option<TableName> {
        let first = self.stored_name()?;
        Some(match self.tokens.next_if_eq(&Token::Symbol(b'.')) {
            Some(_) => TableName::new(first, self.stored_name()?),
            None => TableName::new(self.context.database, first),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONTEXT: Context<'_> = Context {
        database: "d",
        mode: Mode { ansi_quotes: false, no_backslash_escapes: false },
        utf8: true,
        lower_case_names: false,
    };

    fn touched(sql: &str, context: Context<'_>) -> String {
        let Parsed::Ddl(_, targets) = classify(sql.as_bytes(), context) else { panic!("not DDL: {sql}") };
        let names = targets.iter().map(|target| match target {
            Target::Table(name) => name.to_string(),
            Target::TableIfAbsent(name) => format!("{name}?"),
            Target::Database(name) => format!("{name}.*"),
        });
        names.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn ddl_names_every_table_that_it_touches() {
        for (sql, wanted) in [
            ("/* x */ ALTER\n TABLE e . `t``` ADD c INT COMMENT 'RENAME TO y'", "e.t`"),
            ("ALTER ONLINE IGNORE TABLE IF EXISTS a RENAME COLUMN x TO y, RENAME AS e.b", "d.a e.b"),
            ("ALTER TABLE a EXCHANGE PARTITION p WITH TABLE b", "d.a d.b"),
            ("/*!40000 ALTER TABLE a DISABLE KEYS */", "d.a"),
            ("DROP TABLE IF EXISTS `a`,`e`.`b` /* generated by server */", "d.a e.b"),
            ("RENAME /* gh-ost */ TABLE a TO b, c NOWAIT TO e.a", "d.a d.b d.c e.a"),
            ("truncate user", "d.user"),
            ("CREATE UNIQUE INDEX i USING BTREE ON a (x)", "d.a"),
            ("CREATE SPATIAL INDEX `view` ON a (x)", "d.a"),
            ("DROP INDEX i ON a", "d.a"),
            ("CREATE TABLE IF NOT EXISTS a LIKE b", "d.a?"),
            ("CREATE OR REPLACE TABLE view (x INT)", "d.view"),
            ("REPAIR NO_WRITE_TO_BINLOG TABLE a, b QUICK", "d.a d.b"),
            ("DROP SCHEMA IF EXISTS e", "e.*"),
            ("CREATE OR REPLACE DATABASE e", "e.*"),
            ("SET STATEMENT max_statement_time = 1 FOR ALTER TABLE a FORCE", "d.a"),
        ] {
            assert_eq!(touched(sql, CONTEXT), wanted, "{sql}");
        }
        let mode = Mode { ansi_quotes: true, no_backslash_escapes: true };
        let context = Context { mode, lower_case_names: true, ..CONTEXT };
        assert_eq!(touched(r#"ALTER TABLE "A" COMMENT '\', RENAME "É""#, context), "d.a d.é");
    }

    #[test]
    fn statements_about_other_things_are_harmless() {
        for sql in [
            "CREATE ALGORITHM=UNDEFINED DEFINER=`table`@`%` SQL SECURITY DEFINER VIEW `v` AS TABLE t",
            "CREATE DEFINER=`root`@`localhost` TRIGGER x BEFORE INSERT ON t FOR EACH ROW DELETE FROM t",
            "DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`",
            "CREATE DATABASE IF NOT EXISTS d",
            "ALTER USER 'a'@'%' IDENTIFIED BY 'x'",
            "RENAME USER a TO b",
            "SET PASSWORD FOR a = 'x'",
            "ANALYZE TABLE t",
        ] {
            assert_eq!(classify(sql.as_bytes(), CONTEXT), Parsed::Harmless, "{sql}");
        }
    }

    #[test]
    fn the_rest_is_not_guessed_at() {
        assert_eq!(classify(b"update t set secret = 1", CONTEXT), Parsed::Dml("UPDATE".to_owned()));
        assert_eq!(classify(b"IMPORT TABLE FROM 'x'", CONTEXT), Parsed::Unknown("IMPORT".to_owned()));
        assert_eq!(classify(b"CREATE WIDGET w", CONTEXT), Parsed::Unknown("CREATE".to_owned()));
        for sql in ["CREATE TABLE e.t SELECT f()", "CREATE TEMPORARY TABLE t AS (SELECT f())"] {
            assert_eq!(classify(sql.as_bytes(), CONTEXT), Parsed::Dml(CREATE_SELECT.to_owned()));
        }
        let latin1 = Context { utf8: false, ..CONTEXT };
        assert_eq!(classify("DROP TABLE é".as_bytes(), latin1), Parsed::Unknown("DROP".to_owned()));
    }
}
