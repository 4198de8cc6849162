//! Parses ALTER TABLE, CREATE INDEX and DROP INDEX. It knows only the clauses that can leave every value as it is.

use super::definition::{Definition, NewIndex};
use super::foreign::NewKey;
use super::{Context, Step, expect, give_up, not_understood};
use crate::ddl::cursor::Cursor;
use crate::ddl::statement::eat_settings;
use crate::sql::Token;

/// No table has more columns, so no statement needs many more clauses.
const CLAUSES_MAX: usize = 4096;

/// A name that the table had before the statement.
#[derive(Debug)]
pub(super) struct Old {
    pub(super) name: String,
    pub(super) if_exists: bool,
}

#[derive(Debug)]
pub(super) enum Edit {
    /// With whether it is skipped if the column exists.
    Add(Definition, bool),
    Change(Old, Definition),
    Rename(Old, String),
    Drop(Old),
    /// A new default or visibility.
    Touch(Old),
}

#[derive(Debug)]
pub(super) enum IndexEdit {
    Drop(Old),
    /// Of a unique index, a foreign key or a check.
    DropConstraint(Old),
    Rename(Old, String),
    /// With whether the index is invisible from now on.
    Hide(Old, bool),
}

#[derive(Debug, Default)]
pub(super) struct Clauses {
    pub(super) edits: Vec<Edit>,
    pub(super) index_edits: Vec<IndexEdit>,
    pub(super) new_indexes: Vec<NewIndex>,
    pub(super) new_keys: Vec<NewKey>,
    pub(super) dropped_keys: Vec<Old>,
    pub(super) adds_check: bool,
    /// The table's new defaults.
    pub(super) charset: Option<String>,
    pub(super) collation: Option<String>,
    /// The character set and the collation of a CONVERT TO.
    pub(super) conversion: Option<(String, Option<String>)>,
    /// Whether some clause may have the server copy the table row by row, and whether one forbids that.
    pub(super) copies: bool,
    pub(super) never_copies: bool,
    /// Whether it is an OPTIMIZE, which a strict `sql_mode` does not make fail.
    pub(super) optimizes: bool,
}

pub(super) struct Parser<'a> {
    pub(super) cursor: Cursor<'a>,
    pub(super) context: &'a Context<'a>,
    pub(super) clauses: Clauses,
}

impl Clauses {
    pub(super) fn parse(text: &[u8], context: &Context<'_>) -> Step<Self> {
        let mut parser =
            Parser { cursor: Cursor::new(text, context.session.mode()), context, clauses: Self::default() };
        if eat_settings(&mut parser.cursor) {
            return give_up("runs under a SET STATEMENT that may change its meaning");
        }
        parser.head()?;
        // Table options and partition clauses need no comma.
        while parser.cursor.peek().is_some() {
            if !(parser.cursor.eat_symbol(b',') || parser.cursor.eat_symbol(b';')) {
                parser.clause()?;
            }
            parser.check_size()?;
        }
        Ok(parser.clauses)
    }
}

impl Parser<'_> {
    pub(super) fn check_size(&self) -> Step<()> {
        let Clauses { edits, index_edits, new_indexes, dropped_keys, .. } = &self.clauses;
        expect(edits.len() + index_edits.len() + new_indexes.len() + dropped_keys.len() <= CLAUSES_MAX)
    }

    fn head(&mut self) -> Step<()> {
        if self.cursor.eat("CREATE") {
            return self.create_index();
        }
        if self.cursor.eat("DROP INDEX") {
            let index = self.old()?;
            self.clauses.index_edits.push(IndexEdit::Drop(index));
            expect(self.cursor.eat("ON"))?;
        } else {
            expect(self.cursor.eat_any(&["ALTER ONLINE", "ALTER"]))?;
            if self.cursor.sees(&["IGNORE"]) {
                return give_up("with IGNORE may delete rows");
            }
            expect(self.cursor.eat_any(&["TABLE IF EXISTS", "TABLE"]))?;
        }
        self.skip_table()?;
        self.skip_wait();
        Ok(())
    }

    fn clause(&mut self) -> Step<()> {
        if self.option()? || self.partitions()? {
            return Ok(());
        }
        let edit = match &*self.cursor.keyword().ok_or_else(not_understood)? {
            "ADD" => return self.add(),
            "DROP" => return self.drop(),
            "ALTER" => return self.alter(),
            "MODIFY" => {
                self.cursor.eat("COLUMN");
                let (if_exists, definition) = (self.cursor.eat("IF EXISTS"), self.definition()?);
                Edit::Change(Old { name: definition.name.clone(), if_exists }, definition)
            }
            "CHANGE" => {
                self.cursor.eat("COLUMN");
                Edit::Change(self.old()?, self.definition()?)
            }
            "RENAME" if self.cursor.eat("COLUMN") => Edit::Rename(self.old()?, self.new_name()?),
            "RENAME" if self.cursor.eat_any(&["INDEX", "KEY"]) => {
                let edit = IndexEdit::Rename(self.old()?, self.new_name()?);
                self.clauses.index_edits.push(edit);
                return Ok(());
            }
            // Only a statement that gives the table the name that it has comes here.
            "RENAME" => {
                let _ = self.cursor.eat_any(&["TO", "AS"]) || self.cursor.eat_symbol(b'=');
                return self.skip_table();
            }
            "CONVERT" if self.cursor.eat_any(&["TO CHARACTER SET", "TO CHAR SET", "TO CHARSET"]) => {
                let charset = self.setting()?;
                let collation = self.cursor.eat("COLLATE").then(|| self.setting()).transpose()?;
                return expect(self.clauses.conversion.replace((charset, collation)).is_none());
            }
            "DISCARD" | "IMPORT" => return give_up("discards or imports a tablespace"),
            _ => return Err(not_understood()),
        };
        self.clauses.edits.push(edit);
        Ok(())
    }

    fn add(&mut self) -> Step<()> {
        if !self.cursor.eat("COLUMN") && self.constraint()? {
            return Ok(());
        }
        let (if_absent, is_list) = (self.cursor.eat("IF NOT EXISTS"), self.cursor.eat_symbol(b'('));
        loop {
            if !(is_list && self.constraint()?) {
                let definition = self.definition()?;
                self.clauses.edits.push(Edit::Add(definition, if_absent));
            }
            self.check_size()?;
            if !(is_list && self.cursor.eat_symbol(b',')) {
                return expect(!is_list || self.cursor.eat_symbol(b')'));
            }
        }
    }

    fn drop(&mut self) -> Step<()> {
        let edit = if self.cursor.eat("PRIMARY KEY") {
            IndexEdit::Drop(Old { name: "PRIMARY".to_owned(), if_exists: false })
        } else if self.cursor.eat_any(&["INDEX", "KEY"]) {
            IndexEdit::Drop(self.old()?)
        } else if self.cursor.eat("CONSTRAINT") {
            IndexEdit::DropConstraint(self.old()?)
        } else if self.cursor.eat("FOREIGN KEY") {
            return self.old().map(|key| self.clauses.dropped_keys.push(key));
        } else if self.cursor.eat("CHECK") {
            return self.old().map(|_| ());
        } else {
            self.cursor.eat("COLUMN");
            let column = self.old()?;
            self.clauses.edits.push(Edit::Drop(column));
            self.cursor.eat_any(&["RESTRICT", "CASCADE"]);
            return self.expect_comma();
        };
        self.clauses.index_edits.push(edit);
        Ok(())
    }

    fn alter(&mut self) -> Step<()> {
        if self.cursor.eat_any(&["INDEX", "KEY"]) {
            let edit = IndexEdit::Hide(self.old()?, self.invisibility().ok_or_else(not_understood)?);
            self.clauses.index_edits.push(edit);
        } else if self.cursor.eat_any(&["CHECK", "CONSTRAINT"]) {
            self.name()?;
            self.clauses.copies = true;
            expect(self.cursor.eat_any(&["ENFORCED", "NOT ENFORCED"]))?;
        } else {
            self.cursor.eat("COLUMN");
            let column = self.old()?;
            self.clauses.edits.push(Edit::Touch(column));
            if !self.cursor.eat_any(&["DROP DEFAULT", "SET VISIBLE", "SET INVISIBLE"]) {
                expect(self.cursor.eat("SET DEFAULT"))?;
                self.default_value()?;
            }
        }
        Ok(())
    }

    /// Takes `= value`, and gives the value in lower case.
    pub(super) fn setting(&mut self) -> Step<String> {
        self.cursor.eat_symbol(b'=');
        let value = match self.cursor.next() {
            Some(Token::Word(word)) => word.to_vec(),
            Some(Token::Name(value) | Token::Text(value)) => value,
            _ => return Err(not_understood()),
        };
        Ok(String::from_utf8_lossy(&value).to_ascii_lowercase())
    }

    pub(super) fn name(&mut self) -> Step<String> {
        let raw = self.cursor.name().ok_or_else(not_understood)?;
        match self.context.charset_numbered(self.context.session.client)? {
            "binary" => self.context.decode(&raw, "utf8mb3"),
            charset => self.context.decode(&raw, charset),
        }
    }

    fn old(&mut self) -> Step<Old> {
        Ok(Old { if_exists: self.cursor.eat("IF EXISTS"), name: self.qualified_name()? })
    }

    /// Takes a name, which may stand after a dot, or after those of its table and its database.
    pub(super) fn qualified_name(&mut self) -> Step<String> {
        self.cursor.eat_symbol(b'.');
        let mut name = self.name()?;
        while self.cursor.eat_symbol(b'.') {
            name = self.name()?;
        }
        Ok(name)
    }

    fn new_name(&mut self) -> Step<String> {
        expect(self.cursor.eat("TO"))?;
        self.name()
    }

    /// Keeps `DROP SYSTEM VERSIONING` and its like from passing for a column and an option.
    pub(super) fn expect_comma(&self) -> Step<()> {
        let is_end = matches!(self.cursor.peek(), None | Some(Token::Symbol(b',' | b')' | b';')));
        expect(is_end || self.cursor.sees(&["PARTITION", "REMOVE"]))
    }

    pub(super) fn skip_table(&mut self) -> Step<()> {
        self.cursor.eat_symbol(b'.');
        expect(
            self.cursor.name().is_some() && (!self.cursor.eat_symbol(b'.') || self.cursor.name().is_some()),
        )
    }

    pub(super) fn skip_wait(&mut self) {
        if !self.cursor.eat("NOWAIT") && self.cursor.eat("WAIT") {
            self.cursor.next();
        }
    }
}
