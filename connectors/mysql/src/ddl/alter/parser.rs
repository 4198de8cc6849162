//! Parses ALTER TABLE, CREATE INDEX and DROP INDEX. It knows only the clauses that can leave every value as it is.

use plimsoll_engine::source::Action;

use super::clauses::{
    Clauses, ColumnPosition, Definition, Edit, IndexEdit, IndexKind, Literal, NewIndex, NewKey, NewPart,
    OldName, WrittenType,
};
use super::{Attempt, Context, expect, give_up, not_understood};
use crate::ddl::cursor::Cursor;
use crate::ddl::fold_case;
use crate::ddl::session::sql_mode;
use crate::ddl::statement::eat_settings;
use crate::sql::Token;

/// No table has more columns, so no statement needs many more clauses.
const CLAUSES_MAX: usize = 4096;

/// No index has more.
const PARTS_MAX: usize = 32;

/// Each type, and the other ways to write it. A phrase comes before any that it begins with.
const SYNONYMS: [(&str, &[&str]); 12] = [
    (
        "nvarchar",
        &[
            "NATIONAL CHARACTER VARYING",
            "NATIONAL CHAR VARYING",
            "NATIONAL VARCHAR",
            "NCHAR VARCHAR",
            "NCHAR VARYING",
        ],
    ),
    ("nchar", &["NATIONAL CHARACTER", "NATIONAL CHAR"]),
    ("varchar", &["CHARACTER VARYING", "CHAR VARYING", "VARCHARACTER"]),
    ("char", &["CHARACTER"]),
    ("mediumblob", &["LONG VARBINARY"]),
    ("mediumtext", &["LONG VARCHAR", "LONG"]),
    ("tinyint", &["INT1"]),
    ("smallint", &["INT2"]),
    ("mediumint", &["INT3", "MIDDLEINT"]),
    ("int", &["INT4", "INTEGER"]),
    ("bigint", &["INT8"]),
    ("decimal", &["DEC", "NUMERIC", "FIXED"]),
];

/// Table options that say nothing of what the rows hold.
const HARMLESS_OPTIONS: [&str; 23] = [
    "AUTO_INCREMENT",
    "AUTOEXTEND_SIZE",
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "COMMENT",
    "COMPRESSION",
    "DELAY_KEY_WRITE",
    "ENCRYPTED",
    "ENCRYPTION",
    "ENCRYPTION_KEY_ID",
    "KEY_BLOCK_SIZE",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "PAGE_CHECKSUM",
    "PAGE_COMPRESSED",
    "PAGE_COMPRESSION_LEVEL",
    "ROW_FORMAT",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "TABLESPACE",
    "TABLE_CHECKSUM",
];

/// Those of them that no server copies a table for.
const NEVER_COPYING_OPTIONS: [&str; 7] = [
    "AUTO_INCREMENT",
    "COMMENT",
    "KEY_BLOCK_SIZE",
    "ROW_FORMAT",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
];

/// The server deletes a row that belongs in no partition. A new list may leave some out, and an EXCHANGE PARTITION
/// WITHOUT VALIDATION may have brought some in.
const MOVES_ROWS: &str = "moves the rows of a partition, which may delete rows";

pub(super) fn parse(text: &[u8], context: &Context<'_>) -> Attempt<Clauses> {
    let mut parser =
        Parser { cursor: Cursor::new(text, context.session.mode()), context, clauses: Clauses::default() };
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

struct Parser<'a> {
    cursor: Cursor<'a>,
    context: &'a Context<'a>,
    clauses: Clauses,
}

impl Parser<'_> {
    // Statements, their clauses, and names.

    fn check_size(&self) -> Attempt<()> {
        let Clauses { edits, index_edits, new_indexes, dropped_keys, .. } = &self.clauses;
        expect(edits.len() + index_edits.len() + new_indexes.len() + dropped_keys.len() <= CLAUSES_MAX)
    }

    fn head(&mut self) -> Attempt<()> {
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

    fn clause(&mut self) -> Attempt<()> {
        if self.option()? || self.partitions()? {
            return Ok(());
        }
        let edit = match &*self.cursor.keyword().ok_or_else(not_understood)? {
            "ADD" => return self.add(),
            "DROP" => return self.drop(),
            "ALTER" => return self.alter(),
            "MODIFY" => {
                self.cursor.eat("COLUMN");
                let if_exists = self.cursor.eat("IF EXISTS");
                let definition = self.definition()?;
                Edit::Change(OldName { name: definition.name.clone(), if_exists }, definition)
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

    fn add(&mut self) -> Attempt<()> {
        if !self.cursor.eat("COLUMN") && self.constraint()? {
            return Ok(());
        }
        let if_absent = self.cursor.eat("IF NOT EXISTS");
        let is_list = self.cursor.eat_symbol(b'(');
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

    fn drop(&mut self) -> Attempt<()> {
        let edit = if self.cursor.eat("PRIMARY KEY") {
            IndexEdit::Drop(OldName { name: "PRIMARY".to_owned(), if_exists: false })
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

    fn alter(&mut self) -> Attempt<()> {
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
    fn setting(&mut self) -> Attempt<String> {
        self.cursor.eat_symbol(b'=');
        let value = match self.cursor.next() {
            Some(Token::Word(word)) => word.to_vec(),
            Some(Token::Name(value) | Token::Text(value)) => value,
            _ => return Err(not_understood()),
        };
        Ok(String::from_utf8_lossy(&value).to_ascii_lowercase())
    }

    fn name(&mut self) -> Attempt<String> {
        let raw = self.cursor.name().ok_or_else(not_understood)?;
        match self.context.charset_numbered(self.context.session.client)? {
            "binary" => self.context.decode(&raw, "utf8mb3"),
            charset => self.context.decode(&raw, charset),
        }
    }

    fn old(&mut self) -> Attempt<OldName> {
        Ok(OldName { if_exists: self.cursor.eat("IF EXISTS"), name: self.qualified_name()? })
    }

    /// Takes a name, which may stand after a dot, or after those of its table and its database.
    fn qualified_name(&mut self) -> Attempt<String> {
        self.cursor.eat_symbol(b'.');
        let mut name = self.name()?;
        while self.cursor.eat_symbol(b'.') {
            name = self.name()?;
        }
        Ok(name)
    }

    fn new_name(&mut self) -> Attempt<String> {
        expect(self.cursor.eat("TO"))?;
        self.name()
    }

    /// Keeps `DROP SYSTEM VERSIONING` and its like from passing for a column and an option.
    fn expect_comma(&self) -> Attempt<()> {
        let is_end = matches!(self.cursor.peek(), None | Some(Token::Symbol(b',' | b')' | b';')));
        expect(is_end || self.cursor.sees(&["PARTITION", "REMOVE"]))
    }

    fn skip_table(&mut self) -> Attempt<()> {
        self.cursor.eat_symbol(b'.');
        expect(
            self.cursor.name().is_some() && (!self.cursor.eat_symbol(b'.') || self.cursor.name().is_some()),
        )
    }

    fn skip_wait(&mut self) {
        if !self.cursor.eat("NOWAIT") && self.cursor.eat("WAIT") {
            self.cursor.next();
        }
    }

    // Definitions of columns, indexes and constraints.

    fn definition(&mut self) -> Attempt<Definition> {
        let name = self.qualified_name()?;
        let written = self.written()?;
        let mut column = Definition {
            name,
            written,
            nullable: None,
            default: None,
            is_default_bare: false,
            auto_increment: false,
            is_indexed: false,
            position: None,
        };
        while self.attribute(&mut column)? {
            self.check_size()?;
        }
        if self.cursor.eat("FIRST") {
            column.position = Some(ColumnPosition::First);
        } else if self.cursor.eat("AFTER") {
            column.position = Some(ColumnPosition::After(self.name()?));
        }
        self.expect_comma().map(|()| column)
    }

    /// Takes one of a column's attributes, if one is next.
    fn attribute(&mut self, column: &mut Definition) -> Attempt<bool> {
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
    fn constraint(&mut self) -> Attempt<bool> {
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
                let kind = index.kind;
                let name = symbol.clone();
                let parts = index.parts.clone();
                self.clauses.new_indexes.push(NewIndex { kind, name, parts, ..NewIndex::default() });
            }
        }
        index.name = index.name.or(symbol);
        self.clauses.new_indexes.push(index);
        self.expect_comma().map(|()| true)
    }

    /// What follows CREATE.
    fn create_index(&mut self) -> Attempt<()> {
        let replaces = self.cursor.eat("OR REPLACE");
        let mut index = self.index_head()?;
        let name = self.name()?;
        if replaces {
            self.clauses.index_edits.push(IndexEdit::Drop(OldName { name: name.clone(), if_exists: true }));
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
    fn symbol(&mut self) -> Attempt<Option<String>> {
        let is_named =
            self.cursor.eat("CONSTRAINT") && !self.cursor.sees(&["CHECK", "PRIMARY", "UNIQUE", "FOREIGN"]);
        is_named.then(|| self.name()).transpose()
    }

    fn check(&mut self) -> Attempt<()> {
        expect(self.cursor.eat("CHECK") && self.cursor.eat_parentheses())?;
        self.cursor.eat_any(&["ENFORCED", "NOT ENFORCED"]);
        self.clauses.adds_check = true;
        self.clauses.copies = true;
        Ok(())
    }

    fn index_head(&mut self) -> Attempt<NewIndex> {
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

    fn index_parts(&mut self, index: &mut NewIndex) -> Attempt<()> {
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

    fn index_options(&mut self, index: &mut NewIndex) -> Attempt<()> {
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
    fn invisibility(&mut self) -> Option<bool> {
        // MariaDB accepts VISIBLE and INVISIBLE, but its own words are the others.
        if self.context.session.is_mariadb() && self.cursor.sees(&["INVISIBLE"]) {
            return None;
        }
        let is_invisible = self.cursor.eat_any(&["INVISIBLE", "IGNORED"]);
        (is_invisible || self.cursor.eat_any(&["VISIBLE", "NOT IGNORED"])).then_some(is_invisible)
    }

    /// Takes `(1)` or `(1, 2)`, if one is next.
    fn numbers(&mut self) -> Attempt<Vec<usize>> {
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

    // Foreign keys.

    /// Takes a REFERENCES clause. It belongs to the constraint `symbol` with its `index`, or else to a column's definition.
    fn references(&mut self, symbol: Option<&str>, index: Option<&NewIndex>) -> Attempt<()> {
        expect(self.cursor.eat("REFERENCES"))?;
        self.cursor.eat_symbol(b'.');
        let mut database = None;
        let mut parent = self.name()?;
        let mut parent_columns = Vec::new();
        if self.cursor.eat_symbol(b'.') {
            database = Some(std::mem::replace(&mut parent, self.name()?));
        }
        let mut goes_on = self.cursor.eat_symbol(b'(');
        while goes_on {
            parent_columns.push(fold_case(&self.name()?));
            goes_on = self.cursor.eat_symbol(b',');
            expect(goes_on || self.cursor.eat_symbol(b')'))?;
        }
        // With one of these, InnoDB may ignore the actions.
        let has_match = self.cursor.eat_any(&["MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE"]);
        // Older servers name the constraint after its index.
        let ignores_index = !self.context.session.is_mariadb() && self.context.dialect.version >= (8, 0, 16);
        let is_plain = |index: &NewIndex| {
            !index.if_absent && (symbol.is_some() || index.name.is_none() || ignores_index)
        };
        let parts = index.iter().flat_map(|index| &index.parts);
        self.clauses.new_keys.push(NewKey {
            name: symbol.map(str::to_owned),
            is_unsure: has_match || !index.is_some_and(is_plain),
            columns: parts.filter_map(|part| part.column.clone()).collect(),
            database,
            parent,
            parent_columns,
            actions: actions(&mut self.cursor)?,
        });
        self.clauses.copies = true;
        Ok(())
    }

    // Types.

    fn written(&mut self) -> Attempt<WrittenType> {
        let synonym = SYNONYMS.iter().find(|(_, phrases)| self.cursor.eat_any(phrases));
        let base = synonym.map(|(base, _)| (*base).to_owned()).or_else(|| self.cursor.keyword());
        let mut written =
            WrittenType { base: base.ok_or_else(not_understood)?.to_lowercase(), ..WrittenType::default() };
        if written.base == "double" {
            self.cursor.eat("PRECISION");
        }
        if matches!(&*written.base, "enum" | "set") {
            while self.cursor.eat_symbol(if written.labels.is_empty() { b'(' } else { b',' }) {
                written.labels.push(self.literal()?);
            }
            expect(self.cursor.eat_symbol(b')'))?;
        }
        written.numbers = self.numbers()?;
        loop {
            if self.cursor.eat_any(&["CHARACTER SET", "CHAR SET", "CHARSET"]) {
                written.charset = Some(self.setting()?);
            } else if self.cursor.eat("BINARY") {
                written.is_binary = true;
            } else if self.cursor.sees(&["COMPRESSED"]) {
                self.compression()?;
            } else if self.cursor.eat("UNSIGNED") {
                written.unsigned = true;
            } else if self.cursor.eat("ZEROFILL") {
                written.unsigned = true;
                written.zerofill = true;
            } else if !self.cursor.eat("SIGNED") {
                self.settle(&mut written);
                return Ok(written);
            }
        }
    }

    /// Takes MariaDB's COMPRESSED, which shows in no schema. It takes a byte, so outside strict mode it may cut a value short.
    fn compression(&mut self) -> Attempt<()> {
        expect(self.cursor.eat("COMPRESSED") && self.context.session.has(sql_mode::STRICT))?;
        self.clauses.copies = true;
        if self.cursor.sees_symbol(b'=') { self.setting().map(drop) } else { Ok(()) }
    }

    /// Replaces the names that stand for other types, some of them only under some `sql_mode`.
    fn settle(&self, written: &mut WrittenType) {
        let session = self.context.session;
        let is_oracle = session.is_mariadb() && session.has(sql_mode::ORACLE);
        let is_bare = written.numbers.is_empty();
        let base = match &*written.base {
            "bool" | "boolean" => {
                written.numbers = vec![1];
                "tinyint"
            }
            national @ ("nchar" | "nvarchar") => {
                written.charset = Some("utf8mb3".to_owned());
                if national == "nchar" { "char" } else { "varchar" }
            }
            "json" if session.is_mariadb() => {
                written.charset = Some("utf8mb4".to_owned());
                written.is_binary = true;
                "longtext"
            }
            "real" if session.has(sql_mode::REAL_AS_FLOAT) => "float",
            "float4" => "float",
            "real" | "float8" => "double",
            "timestamp" if session.has(sql_mode::MAXDB) => "datetime",
            "date" if is_oracle => "datetime",
            "blob" if is_oracle && is_bare => "longblob",
            "clob" if is_oracle => "longtext",
            "varchar2" if is_oracle => "varchar",
            "raw" if is_oracle => "varbinary",
            "number" if is_oracle && is_bare => "double",
            "number" if is_oracle => "decimal",
            _ => return,
        };
        written.base = base.to_owned();
    }

    // Constants.

    /// What follows DEFAULT.
    fn default_value(&mut self) -> Attempt<Literal> {
        if !self.cursor.sees_symbol(b'(') {
            return self.literal();
        }
        // MySQL gives TEXT and BLOB columns a default only as an expression, which it may copy the table for.
        self.clauses.copies = true;
        let start = self.cursor.clone();
        self.cursor.next();
        // The server keeps an expression as text, and not every character survives that.
        let survives = |literal: &Literal| match literal {
            Literal::Text(bytes, _) => {
                bytes.iter().all(|byte| (b' '..=b'~').contains(byte) && !b"'\\".contains(byte))
            }
            Literal::Now(_) => false,
            _ => true,
        };
        match self.literal() {
            Ok(literal) if survives(&literal) && self.cursor.eat_symbol(b')') => Ok(literal),
            _ => {
                self.cursor = start;
                expect(self.cursor.eat_parentheses()).map(|()| Literal::Computed)
            }
        }
    }

    fn literal(&mut self) -> Attempt<Literal> {
        let sign = if self.cursor.eat_symbol(b'-') { "-" } else { "" };
        let is_signed = !sign.is_empty() || self.cursor.eat_symbol(b'+');
        if let Some(text) = self.strings().filter(|_| !is_signed) {
            return Ok(Literal::Text(text, None));
        }
        let word = self.cursor.keyword().ok_or_else(not_understood)?;
        let literal = match (&*word, word.as_bytes()) {
            (_, [b'0', b'X' | b'B', ..]) | ("X" | "B", _) => self.digits(&word)?,
            (_, [b'0'..=b'9' | b'.', ..]) => return Ok(Literal::Number(format!("{sign}{word}"))),
            ("NULL", _) => Literal::Null,
            ("TRUE", _) => Literal::Number("1".to_owned()),
            ("FALSE", _) => Literal::Number("0".to_owned()),
            ("CURRENT_TIMESTAMP" | "LOCALTIME" | "LOCALTIMESTAMP" | "NOW", _) => self.now(),
            ("N", _) => Literal::Text(self.strings().ok_or_else(not_understood)?, Some("utf8mb3".to_owned())),
            (_, [b'_', ..]) => self.introduced(word[1..].to_ascii_lowercase())?,
            _ => match self.strings() {
                Some(text) => Literal::Typed(word, text),
                None => self.call(&word),
            },
        };
        Ok(if is_signed { Literal::Computed } else { literal })
    }

    /// Takes what follows CURRENT_TIMESTAMP.
    fn now(&mut self) -> Literal {
        let ahead = Vec::from_iter(self.cursor.clone().take(3));
        match (self.cursor.eat_parentheses(), &ahead[..]) {
            (false, _) | (true, [_, Token::Symbol(b')'), ..]) => Literal::Now(0),
            (true, [_, Token::Word([digit @ b'0'..=b'6']), Token::Symbol(b')')]) => {
                Literal::Now(digit - b'0')
            }
            _ => Literal::Computed,
        }
    }

    /// Takes the arguments of a function, if it has any.
    fn call(&mut self, function: &str) -> Literal {
        let is_bare = self.cursor.clone().nth(1) == Some(Token::Symbol(b')'));
        match (self.cursor.eat_parentheses() && is_bare, function) {
            (true, "JSON_ARRAY") => Literal::EmptyJson("[]"),
            (true, "JSON_OBJECT") => Literal::EmptyJson("{}"),
            _ => Literal::Computed,
        }
    }

    /// Strings that stand side by side are one.
    fn strings(&mut self) -> Option<Vec<u8>> {
        let mut joined = None::<Vec<u8>>;
        while let Some(Token::Text(text)) = self.cursor.peek() {
            joined.get_or_insert_default().extend(text);
            self.cursor.next();
        }
        joined
    }

    fn introduced(&mut self, charset: String) -> Attempt<Literal> {
        let bytes = match self.strings() {
            Some(text) => text,
            None => {
                let word = self.cursor.keyword().ok_or_else(not_understood)?;
                let Literal::Bytes(bytes, _) = self.digits(&word)? else { return Err(not_understood()) };
                bytes
            }
        };
        Ok(if charset == "binary" {
            Literal::Bytes(bytes, false)
        } else {
            Literal::Text(bytes, Some(charset))
        })
    }

    /// The rest of `0x61`, `X'61'`, `0b1` or `B'1'`.
    fn digits(&mut self, word: &str) -> Attempt<Literal> {
        let (base, digits) = match word.as_bytes() {
            [b'0', base @ (b'X' | b'B'), digits @ ..] => (*base, digits.to_vec()),
            [base @ (b'X' | b'B')] => (*base, self.strings().ok_or_else(not_understood)?),
            _ => return Err(not_understood()),
        };
        let (radix, width) = if base == b'X' { (16, 2) } else { (2, 8) };
        let byte = |digits: &[u8]| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        let bytes =
            digits.rchunks(width).rev().map(byte).collect::<Option<_>>().ok_or_else(not_understood)?;
        Ok(Literal::Bytes(bytes, word != "X"))
    }

    // Table options and partitions.

    /// Takes a table option, or a clause on how to run the statement, if one is next.
    fn option(&mut self) -> Attempt<bool> {
        if self.cursor.eat_any(&["DEFAULT CHARACTER SET", "DEFAULT CHARSET", "CHARACTER SET", "CHARSET"]) {
            self.clauses.charset = Some(self.setting()?);
        } else if self.cursor.eat_any(&["DEFAULT COLLATE", "COLLATE"]) {
            self.clauses.collation = Some(self.setting()?);
        } else if self.cursor.eat("ENGINE") {
            if !["innodb", "innobase"].contains(&&*self.setting()?) {
                return give_up("changes the engine");
            }
        } else if self.cursor.eat("ALGORITHM") {
            let algorithm = self.setting()?;
            self.clauses.copies |= algorithm == "copy";
            self.clauses.never_copies |= ["inplace", "instant", "nocopy"].contains(&&*algorithm);
        } else if self.cursor.eat("LOCK") {
            // MariaDB can copy a table without a lock.
            self.clauses.never_copies |= self.setting()? == "none" && !self.context.session.is_mariadb();
        } else if self.cursor.sees(&HARMLESS_OPTIONS) {
            self.clauses.copies |= !self.cursor.sees(&NEVER_COPYING_OPTIONS);
            self.cursor.next();
            self.setting()?;
        } else {
            let bare = ["FORCE", "ENABLE KEYS", "DISABLE KEYS", "WITH VALIDATION", "WITHOUT VALIDATION"];
            return Ok(self.cursor.eat_any(&bare));
        }
        Ok(true)
    }

    /// Takes a clause on partitions, if one is next. It is the statement's last.
    fn partitions(&mut self) -> Attempt<bool> {
        self.clauses.optimizes |= self.cursor.sees(&["OPTIMIZE"]);
        let keeping = ["ADD", "ANALYZE", "CHECK", "COALESCE", "OPTIMIZE"];
        let mut eat = |verb: &str| self.cursor.sees(&[verb]) && self.cursor.eat(&format!("{verb} PARTITION"));
        if ["DROP", "TRUNCATE", "REPAIR"].into_iter().any(&mut eat) {
            return give_up("removes the rows of a partition");
        }
        if eat("REORGANIZE") {
            if !self.leaves_no_row_out() {
                return give_up(MOVES_ROWS);
            }
        } else if eat("REBUILD") {
            return give_up(MOVES_ROWS);
        } else if keeping.into_iter().any(eat) {
            self.cursor.by_ref().for_each(std::mem::drop);
        } else if self.cursor.eat("REMOVE PARTITIONING") {
            self.clauses.copies = true;
        } else if self.cursor.eat("PARTITION BY") {
            return give_up("partitions the table anew");
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    /// Takes the new partitions, and returns whether every row has one: they go by a hash, or end in MAXVALUE.
    fn leaves_no_row_out(&mut self) -> bool {
        let mut is_open = true;
        while self.cursor.any(|token| token.is("VALUES") || token.is("DEFAULT")) {
            let is_range = self.cursor.eat("LESS THAN");
            self.cursor.eat_symbol(b'(');
            is_open = is_range && self.cursor.eat("MAXVALUE");
        }
        is_open
    }
}

/// Takes what a foreign key does on a delete and on an update. InnoDB treats SET DEFAULT as RESTRICT.
fn actions(cursor: &mut Cursor<'_>) -> Attempt<(Action, Action)> {
    let mut on_delete = Action::None;
    let mut on_update = Action::None;
    loop {
        let action = match cursor.eat("ON DELETE") {
            true => &mut on_delete,
            false if cursor.eat("ON UPDATE") => &mut on_update,
            false => return Ok((on_delete, on_update)),
        };
        if cursor.eat("CASCADE") {
            *action = Action::Cascade;
        } else if cursor.eat("SET NULL") {
            *action = Action::SetNull;
        } else {
            expect(cursor.eat_any(&["RESTRICT", "NO ACTION", "SET DEFAULT"]))?;
        }
    }
}
