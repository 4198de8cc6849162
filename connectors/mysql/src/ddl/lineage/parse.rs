//! Reads the clauses that name, copy or compute columns, and passes over all others.
//!
//! The server has accepted the statement, so unlike the parser of ALTERs this one never gives up.

use std::collections::BTreeSet;

use plimsoll_engine::TableName;

use super::{Definition, Edit, Facts, RawLineage, TableOperation, Template};
use crate::ddl::cursor::Cursor;
use crate::ddl::session::sql_mode;
use crate::ddl::statement::eat_settings;
use crate::ddl::{GENERATED_BY_SERVER, fold_case};
use crate::sql::Token;

/// The reserved words that begin an index, a constraint or a partition where a column could stand.
const NOT_COLUMNS: [&str; 10] = [
    "CHECK",
    "CONSTRAINT",
    "FOREIGN",
    "FULLTEXT",
    "INDEX",
    "KEY",
    "PARTITION",
    "PRIMARY",
    "SPATIAL",
    "UNIQUE",
];
/// The same for words that a column may also have as its name.
const NOT_COLUMN_PHRASES: [&str; 4] = ["PERIOD FOR", "SYSTEM VERSIONING", "VECTOR INDEX", "VECTOR KEY"];
const CONSTANTS: [&str; 5] = ["NULL", "TRUE", "FALSE", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP"];

struct Parser<'a> {
    cursor: Cursor<'a>,
    raw: &'a RawLineage,
    facts: &'a Facts,
    /// Whether the server wrote the statement, in UTF-8 whatever the client speaks.
    is_rewritten: bool,
    unconverted: BTreeSet<Vec<u8>>,
    steps: Vec<TableOperation>,
}

/// The statement's steps, and the names in them that the server has yet to convert.
pub(super) fn steps(raw: &RawLineage, facts: &Facts) -> (Vec<TableOperation>, BTreeSet<Vec<u8>>) {
    let is_rewritten = (has_query(raw, facts) || raw.text.ends_with(GENERATED_BY_SERVER))
        && str::from_utf8(&raw.text).is_ok();
    let mut mode = raw.session.mode();
    if is_rewritten {
        mode.lead_bytes = &[];
    }
    let cursor = Cursor::new(&raw.text, mode);
    let unconverted = BTreeSet::new();
    let mut parser = Parser { cursor, raw, facts, is_rewritten, unconverted, steps: Vec::new() };
    parser.statement();
    (parser.steps, parser.unconverted)
}

/// Whether a CREATE TABLE stands for one with a query. Where the server logs that apart from its rows, only its layout
/// tells: it is that of `SHOW CREATE TABLE`, but with just the keys and options that the user gave.
fn has_query(raw: &RawLineage, facts: &Facts) -> bool {
    let text = String::from_utf8_lossy(&raw.text);
    let (Some((head, columns)), Some((_, options))) = (text.split_once(" (\n  "), text.rsplit_once("\n)"))
    else {
        return raw.ends_with_commit;
    };
    let first_type = columns.split_once(['`', '"']).and_then(|(_, rest)| rest.split_once(['`', '"']));
    let is_laid_out = head.starts_with("CREATE TABLE ")
        && first_type.is_some_and(|(_, rest)| rest.trim_start().starts_with(char::is_lowercase));
    // A dump gives both options, and sets this mode.
    let is_dumped = options.contains(" ENGINE=")
        && options.contains(" CHARSET=")
        && (columns.contains(" KEY ") || raw.session.has(sql_mode::NO_AUTO_VALUE_ON_ZERO));
    // Later releases do so only for other engines than InnoDB, and MariaDB never does.
    let is_innodb = raw.session.is_atomic || options.to_ascii_lowercase().contains("innodb");
    let may_be_apart = facts.logs_select_apart || !raw.session.is_mariadb() && !is_innodb;
    raw.ends_with_commit || may_be_apart && is_laid_out && !is_dumped
}

/// The type that `tokens` begin with, and its length. An integer's display width is left out.
pub(super) fn base_type<'a>(mut tokens: impl Iterator<Item = Token<'a>>) -> String {
    let word = |token| match token {
        Some(Token::Word(word)) => Some(String::from_utf8_lossy(word).to_ascii_lowercase()),
        _ => None,
    };
    let name = word(tokens.next()).unwrap_or_default().replace("integer", "int");
    let has_length = tokens.next() == Some(Token::Symbol(b'(')) && !name.ends_with("int");
    word(tokens.next()).filter(|_| has_length).map_or(name.clone(), |length| format!("{name}({length})"))
}

impl Parser<'_> {
    fn statement(&mut self) -> Option<()> {
        eat_settings(&mut self.cursor);
        let verb = self.cursor.keyword()?;
        let replaces = self.cursor.eat("OR REPLACE");
        while self.cursor.eat_any(&["ONLINE", "IGNORE"]) {}
        let object = self.cursor.keyword()?;
        let conditional = self.cursor.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
        match (&*verb, &*object) {
            ("CREATE", "TABLE") => self.create(conditional),
            ("ALTER", "TABLE") => self.alter(),
            ("RENAME", "TABLE" | "TABLES") => loop {
                let from = self.table()?;
                self.cursor.find(|token| token.is("TO"))?;
                let to = self.table()?;
                self.steps.push(if conditional {
                    TableOperation::Exchange(from, to)
                } else {
                    TableOperation::Rename(from, to)
                });
                self.cursor.eat_symbol(b',').then_some(())?;
            },
            ("DROP", "TABLE" | "TABLES") => loop {
                let table = self.table()?;
                self.steps.push(TableOperation::Drop(table));
                self.cursor.eat_symbol(b',').then_some(())?;
            },
            (_, "DATABASE" | "SCHEMA") if replaces || verb == "DROP" => {
                let name = self.name()?;
                self.steps.push(TableOperation::DropDatabase(self.stored(&name)));
                Some(())
            }
            _ => None,
        }
    }

    fn create(&mut self, if_absent: bool) -> Option<()> {
        let table = self.table()?;
        self.cursor.eat_symbol(b'(');
        let from = match self.cursor.eat("LIKE") {
            true => Template::Like(self.table()?),
            false if has_query(self.raw, self.facts) => Template::Selected(self.definitions()),
            false => Template::Listed(self.definitions()),
        };
        self.steps.push(TableOperation::Create { table, from, if_absent });
        Some(())
    }

    fn alter(&mut self) -> Option<()> {
        let table = self.table()?;
        let mut edits = Vec::new();
        let mut moves = Vec::new();
        if !self.cursor.eat("NOWAIT") && self.cursor.eat("WAIT") {
            self.cursor.next();
        }
        while self.cursor.peek().is_some() {
            self.clause(&table, &mut edits, &mut moves);
            while !self.is_at_end_of_item() {
                if self.cursor.eat("TABLE") {
                    moves
                        .extend(self.table().map(|partner| TableOperation::Exchange(table.clone(), partner)));
                } else {
                    self.skip();
                }
            }
            self.cursor.next();
        }
        // Of several new names, the last one counts.
        let last = moves.iter().rposition(|step| matches!(step, TableOperation::Rename(..)));
        let moves = moves.into_iter().enumerate();
        let moves =
            moves.filter(|(at, step)| Some(*at) == last || matches!(step, TableOperation::Exchange(..)));
        self.steps.extend((!edits.is_empty()).then_some(TableOperation::Alter(table, edits)));
        self.steps.extend(moves.map(|(_, step)| step));
        Some(())
    }

    fn clause(
        &mut self,
        table: &TableName,
        edits: &mut Vec<Edit>,
        moves: &mut Vec<TableOperation>,
    ) -> Option<()> {
        let verb = self.cursor.keyword()?;
        let names_column = self.cursor.eat("COLUMN");
        if verb == "RENAME" && !names_column && !self.cursor.sees(&["INDEX", "KEY"]) {
            let _ = self.cursor.eat_any(&["TO", "AS"]) || self.cursor.eat_symbol(b'=');
            moves.push(TableOperation::Rename(table.clone(), self.table()?));
            return Some(());
        }
        self.cursor.eat_any(&["IF EXISTS", "IF NOT EXISTS"]);
        if verb == "ADD" {
            let added =
                if self.cursor.eat_symbol(b'(') { self.definitions() } else { vec![self.definition()?] };
            edits.extend(added.into_iter().map(|new| Edit { old: None, new: Some(new) }));
            return Some(());
        }
        let (old, new) = match &*verb {
            "DROP" => (self.column()?, None),
            "CHANGE" => (self.column()?, Some(self.definition()?)),
            "MODIFY" => self.definition().map(|new| (new.name.clone(), Some(new)))?,
            "RENAME" => {
                let old = self.column()?;
                self.cursor.eat("TO");
                (old, Some(Definition { name: self.column()?, ..Definition::default() }))
            }
            "ALTER" => {
                let mut new = Definition { name: self.column()?, ..Definition::default() };
                self.cursor.eat("SET DEFAULT").then(|| self.operand(&mut new.reads))?;
                (new.name.clone(), Some(new))
            }
            _ => return None,
        };
        edits.push(Edit { old: Some(old), new });
        Some(())
    }

    /// Takes a list up to and with its closing parenthesis, and gives the columns in it.
    fn definitions(&mut self) -> Vec<Definition> {
        let mut columns = Vec::new();
        loop {
            columns.extend(self.definition());
            while !self.is_at_end_of_item() {
                self.skip();
            }
            if self.cursor.next() != Some(Token::Symbol(b',')) {
                return columns;
            }
        }
    }

    fn definition(&mut self) -> Option<Definition> {
        let mut column = Definition { name: self.column()?, ..Definition::default() };
        column.base_type = Some(base_type(self.cursor.clone()));
        while !self.is_at_end_of_item() {
            let is_generated = self.cursor.eat("AS");
            // A foreign key's `SET DEFAULT` is followed by no value.
            if is_generated || !self.cursor.eat("SET DEFAULT") && self.cursor.eat("DEFAULT") {
                column.is_generated |= is_generated;
                self.operand(&mut column.reads);
            } else if !self.is_at_end_of_item() {
                self.skip();
            }
        }
        Some(column)
    }

    /// Takes a constant, a name, a call or an expression in parentheses, and adds the names in it to `reads`.
    fn operand(&mut self, reads: &mut Vec<String>) {
        let mut depth = 0usize;
        while depth > 0 || !self.is_at_end_of_item() {
            // These are followed by a type, a character set or a collation.
            let is_no_column =
                self.cursor.eat_any(&["AS", "USING", "COLLATE"]) || self.cursor.sees(&CONSTANTS);
            let Some(token) = self.cursor.next() else { return };
            // A word before a text is part of that constant, as in `b'1'`.
            let is_prefix = matches!(self.cursor.peek(), Some(Token::Symbol(b'(') | Token::Text(_)));
            match token {
                Token::Symbol(b'(') => depth += 1,
                Token::Symbol(b')') => depth = depth.saturating_sub(1),
                Token::Word(_) if is_prefix => continue,
                Token::Word(word) if !is_no_column => reads.push(fold_case(&self.decode(word.to_vec()))),
                Token::Name(name) if !is_no_column => reads.push(fold_case(&self.decode(name))),
                _ => {}
            }
            if depth == 0 && !self.cursor.eat_symbol(b'.') {
                return;
            }
        }
    }

    fn is_at_end_of_item(&self) -> bool {
        matches!(self.cursor.peek(), None | Some(Token::Symbol(b',' | b')')))
    }

    /// Takes one token, or a pair of parentheses and all between them.
    fn skip(&mut self) {
        if !self.cursor.eat_parentheses() {
            self.cursor.next();
        }
    }

    /// Takes a column's name, which may stand after its table's.
    fn column(&mut self) -> Option<String> {
        if self.cursor.sees(&NOT_COLUMNS) || self.cursor.eat_any(&NOT_COLUMN_PHRASES) {
            return None;
        }
        self.cursor.eat_symbol(b'.');
        let mut name = self.name()?;
        while self.cursor.eat_symbol(b'.') {
            name = self.name()?;
        }
        Some(fold_case(&name))
    }

    fn table(&mut self) -> Option<TableName> {
        let first = if self.cursor.sees_symbol(b'.') { self.raw.database.clone() } else { self.name()? };
        let (database, table) = match self.cursor.eat_symbol(b'.') {
            true => (first, self.name()?),
            false => (self.raw.database.clone(), first),
        };
        Some(TableName::new(self.stored(&database), self.stored(&table)))
    }

    fn stored(&self, name: &str) -> String {
        if self.facts.lower_case_names { fold_case(name) } else { name.to_owned() }
    }

    fn name(&mut self) -> Option<String> {
        let is_name = matches!(self.cursor.peek()?, Token::Word(_) | Token::Name(_));
        is_name.then(|| self.cursor.name()).flatten().map(|raw| self.decode(raw))
    }

    fn decode(&mut self, raw: Vec<u8>) -> String {
        let lossy = String::from_utf8_lossy(&raw).into_owned();
        if self.is_rewritten {
            return lossy;
        }
        let known = self.raw.session.decode_name(raw.clone()).or_else(|| self.facts.names.get(&raw).cloned());
        known.unwrap_or_else(|| {
            self.unconverted.insert(raw);
            lossy
        })
    }
}
