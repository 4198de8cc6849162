//! Parses the definitions of columns, indexes and constraints.

use super::clauses::{IndexEdit, Old, Parser};
use super::literal::Literal;
use super::types::Written;
use super::{Step, expect, give_up, not_understood};
use crate::sql::Token;

/// No index has more.
const PARTS_MAX: usize = 32;

#[derive(Debug)]
pub(super) enum Place {
    First,
    After(String),
}

#[derive(Debug)]
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) written: Written,
    /// `None` if it does not say.
    pub(super) nullable: Option<bool>,
    pub(super) default: Option<Literal>,
    /// Whether that stood in no parentheses.
    pub(super) is_default_bare: bool,
    pub(super) auto_increment: bool,
    /// Whether it brings an index with it.
    pub(super) is_indexed: bool,
    pub(super) place: Option<Place>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum IndexKind {
    #[default]
    Plain,
    Special,
    Unique,
    Primary,
    /// The index that the server makes for a foreign key, if none will do.
    Implied,
}

#[derive(Debug, Default)]
pub(super) struct NewIndex {
    pub(super) kind: IndexKind,
    pub(super) name: Option<String>,
    pub(super) parts: Vec<NewPart>,
    pub(super) if_absent: bool,
    pub(super) asks_for_hash: bool,
    pub(super) is_invisible: bool,
}

#[derive(Clone, Debug, Default)]
pub(super) struct NewPart {
    /// `None` for an expression.
    pub(super) column: Option<String>,
    pub(super) prefix: Option<usize>,
    pub(super) is_descending: bool,
}

impl Parser<'_> {
    pub(super) fn definition(&mut self) -> Step<Definition> {
        let (name, written) = (self.qualified_name()?, self.written()?);
        let (nullable, default, is_default_bare, auto_increment, is_indexed, place) = Default::default();
        let mut column = Definition {
            name,
            written,
            nullable,
            default,
            is_default_bare,
            auto_increment,
            is_indexed,
            place,
        };
        while self.attribute(&mut column)? {
            self.check_size()?;
        }
        if self.cursor.eat("FIRST") {
            column.place = Some(Place::First);
        } else if self.cursor.eat("AFTER") {
            column.place = Some(Place::After(self.name()?));
        }
        self.expect_comma().map(|()| column)
    }

    /// Takes one of a column's attributes, if one is next.
    fn attribute(&mut self, column: &mut Definition) -> Step<bool> {
        let mut index = None;
        let nullable = self.cursor.sees(&["NULL"]);
        if self.cursor.eat_any(&["NULL", "NOT NULL"]) {
            // Servers differ in which of the two wins.
            expect(column.nullable.replace(nullable) != Some(!nullable))?;
        } else if self.cursor.eat("DEFAULT") {
            column.is_default_bare = !self.cursor.sees_symbol(b'(');
            column.default = Some(self.default_value()?);
        } else if self.cursor.eat("ON UPDATE") {
            self.literal()?;
        } else if self.cursor.eat("AUTO_INCREMENT") {
            column.auto_increment = true;
        } else if self.cursor.eat_any(&["UNIQUE KEY", "UNIQUE"]) {
            index = Some(IndexKind::Unique);
        } else if self.cursor.eat_any(&["PRIMARY KEY", "KEY"]) {
            index = Some(IndexKind::Primary);
        } else if self.cursor.sees(&["REFERENCES"]) {
            self.references(None, None)?;
            index = Some(IndexKind::Implied);
        } else if self.cursor.eat("COLLATE") {
            column.written.collation = Some(self.setting()?);
        } else if self.cursor.eat("COMMENT") {
            self.setting()?;
        } else if self.cursor.sees(&["COMPRESSED"]) {
            self.compression()?;
        } else if self.cursor.eat_any(&["COLUMN_FORMAT", "STORAGE", "SRID"]) {
            self.clauses.copies = true;
            self.setting()?;
        } else if self.cursor.sees(&["CONSTRAINT", "CHECK"]) {
            self.symbol()?;
            self.check()?;
        } else if self.cursor.sees(&["AS", "GENERATED"]) {
            return give_up(format!("defines the generated column {}", column.name));
        } else {
            return Ok(self.cursor.eat_any(&["VISIBLE", "INVISIBLE"]));
        }
        if let Some(kind) = index {
            column.is_indexed = true;
            let parts = vec![NewPart { column: Some(column.name.clone()), ..NewPart::default() }];
            self.clauses.new_indexes.push(NewIndex { kind, parts, ..NewIndex::default() });
        }
        Ok(true)
    }

    /// Takes an index, a foreign key or a check, if one is next.
    pub(super) fn constraint(&mut self) -> Step<bool> {
        let starts =
            ["CONSTRAINT", "CHECK", "PRIMARY", "UNIQUE", "FOREIGN", "FULLTEXT", "SPATIAL", "INDEX", "KEY"];
        if !self.cursor.sees(&starts) {
            return Ok(false);
        }
        let symbol = self.symbol()?;
        if self.cursor.sees(&["CHECK"]) {
            return self.check().map(|()| true);
        }
        let mut index = self.index_head()?;
        if !self.cursor.sees_symbol(b'(') && !self.cursor.sees(&["USING"]) {
            index.name = Some(self.name()?);
        }
        self.index_options(&mut index)?;
        self.index_parts(&mut index)?;
        self.index_options(&mut index)?;
        if index.kind == IndexKind::Implied {
            self.references(symbol.as_deref(), Some(&index))?;
            // Servers differ in which of two names they give the index.
            if symbol.is_some() && index.name.is_some() {
                let (kind, name, parts) = (index.kind, symbol.clone(), index.parts.clone());
                self.clauses.new_indexes.push(NewIndex { kind, name, parts, ..NewIndex::default() });
            }
        }
        index.name = index.name.or(symbol);
        self.clauses.new_indexes.push(index);
        self.expect_comma().map(|()| true)
    }

    /// What follows CREATE.
    pub(super) fn create_index(&mut self) -> Step<()> {
        let replaces = self.cursor.eat("OR REPLACE");
        let (mut index, name) = (self.index_head()?, self.name()?);
        if replaces {
            self.clauses.index_edits.push(IndexEdit::Drop(Old { name: name.clone(), if_exists: true }));
        }
        index.name = Some(name);
        self.index_options(&mut index)?;
        expect(self.cursor.eat("ON"))?;
        self.skip_table()?;
        self.index_parts(&mut index)?;
        self.skip_wait();
        self.index_options(&mut index)?;
        self.clauses.new_indexes.push(index);
        Ok(())
    }

    /// Takes `CONSTRAINT name`, of which either may be missing.
    fn symbol(&mut self) -> Step<Option<String>> {
        let is_named =
            self.cursor.eat("CONSTRAINT") && !self.cursor.sees(&["CHECK", "PRIMARY", "UNIQUE", "FOREIGN"]);
        is_named.then(|| self.name()).transpose()
    }

    fn check(&mut self) -> Step<()> {
        expect(self.cursor.eat("CHECK") && self.cursor.eat_parentheses())?;
        self.cursor.eat_any(&["ENFORCED", "NOT ENFORCED"]);
        (self.clauses.adds_check, self.clauses.copies) = (true, true);
        Ok(())
    }

    fn index_head(&mut self) -> Step<NewIndex> {
        let kind = match &*self.cursor.keyword().ok_or_else(not_understood)? {
            "INDEX" | "KEY" => IndexKind::Plain,
            "FULLTEXT" | "SPATIAL" => IndexKind::Special,
            "UNIQUE" => IndexKind::Unique,
            "PRIMARY" => IndexKind::Primary,
            "FOREIGN" => IndexKind::Implied,
            _ => return Err(not_understood()),
        };
        self.cursor.eat_any(&["INDEX", "KEY"]);
        Ok(NewIndex { kind, if_absent: self.cursor.eat("IF NOT EXISTS"), ..NewIndex::default() })
    }

    fn index_parts(&mut self, index: &mut NewIndex) -> Step<()> {
        expect(self.cursor.eat_symbol(b'('))?;
        loop {
            let mut part = NewPart::default();
            if !self.cursor.eat_parentheses() {
                part.column = Some(self.name()?);
                part.prefix = self.numbers()?.first().copied();
            }
            part.is_descending = !self.cursor.eat("ASC") && self.cursor.eat("DESC");
            index.parts.push(part);
            if !self.cursor.eat_symbol(b',') || index.parts.len() > PARTS_MAX {
                return expect(self.cursor.eat_symbol(b')'));
            }
        }
    }

    fn index_options(&mut self, index: &mut NewIndex) -> Step<()> {
        loop {
            if self.cursor.eat_any(&["USING", "TYPE"]) {
                index.asks_for_hash = self.setting()? == "hash";
            } else if self.cursor.eat_any(&["COMMENT", "KEY_BLOCK_SIZE", "WITH PARSER"]) {
                self.setting()?;
            } else if let Some(is_invisible) = self.invisibility() {
                index.is_invisible = is_invisible;
            } else {
                return Ok(());
            }
        }
    }

    /// Takes the words that hide an index from queries, or show it to them.
    pub(super) fn invisibility(&mut self) -> Option<bool> {
        // MariaDB accepts VISIBLE and INVISIBLE, but its own words are the others.
        if self.context.session.is_mariadb() && self.cursor.sees(&["INVISIBLE"]) {
            return None;
        }
        let is_invisible = self.cursor.eat_any(&["INVISIBLE", "IGNORED"]);
        (is_invisible || self.cursor.eat_any(&["VISIBLE", "NOT IGNORED"])).then_some(is_invisible)
    }

    /// Takes `(1)` or `(1, 2)`, if one is next.
    pub(super) fn numbers(&mut self) -> Step<Vec<usize>> {
        let mut numbers = Vec::new();
        if self.cursor.eat_symbol(b'(') {
            loop {
                let Some(Token::Word(word)) = self.cursor.next() else { return Err(not_understood()) };
                let number = str::from_utf8(word).ok().and_then(|word| word.parse::<u32>().ok());
                numbers.push(number.ok_or_else(not_understood)? as usize);
                if numbers.len() == 2 || !self.cursor.eat_symbol(b',') {
                    break expect(self.cursor.eat_symbol(b')'))?;
                }
            }
        }
        Ok(numbers)
    }
}
