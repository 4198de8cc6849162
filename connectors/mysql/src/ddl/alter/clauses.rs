//! The parsed form of an ALTER TABLE, a CREATE INDEX or a DROP INDEX.

use plimsoll_engine::source::Action;

/// A name that the table had before the statement.
#[derive(Debug)]
pub(super) struct OldName {
    pub(super) name: String,
    pub(super) if_exists: bool,
}

#[derive(Debug)]
pub(super) enum Edit {
    /// With whether it is skipped if the column exists.
    Add(Definition, bool),
    Change(OldName, Definition),
    Rename(OldName, String),
    Drop(OldName),
    /// A new default or visibility.
    Touch(OldName),
}

#[derive(Debug)]
pub(super) enum IndexEdit {
    Drop(OldName),
    /// Of a unique index, a foreign key or a check.
    DropConstraint(OldName),
    Rename(OldName, String),
    /// With whether the index is invisible from now on.
    Hide(OldName, bool),
}

#[derive(Debug, Default)]
pub(super) struct Clauses {
    pub(super) edits: Vec<Edit>,
    pub(super) index_edits: Vec<IndexEdit>,
    pub(super) new_indexes: Vec<NewIndex>,
    pub(super) new_keys: Vec<NewKey>,
    pub(super) dropped_keys: Vec<OldName>,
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

#[derive(Debug)]
pub(super) enum ColumnPosition {
    First,
    After(String),
}

#[derive(Debug)]
pub(super) struct Definition {
    pub(super) name: String,
    pub(super) written: WrittenType,
    /// `None` if it does not say.
    pub(super) nullable: Option<bool>,
    pub(super) default: Option<Literal>,
    /// Whether that stood in no parentheses.
    pub(super) is_default_bare: bool,
    pub(super) auto_increment: bool,
    /// Whether it brings an index with it.
    pub(super) is_indexed: bool,
    pub(super) position: Option<ColumnPosition>,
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

/// A foreign key as a statement defines it.
#[derive(Debug)]
pub(super) struct NewKey {
    pub(super) name: Option<String>,
    /// Whether servers differ in what they call it, or in whether they make it at all.
    pub(super) is_unsure: bool,
    pub(super) columns: Vec<String>,
    pub(super) database: Option<String>,
    pub(super) parent: String,
    pub(super) parent_columns: Vec<String>,
    pub(super) actions: (Action, Action),
}

/// A column's type as the statement writes it.
#[derive(Debug, Default)]
pub(super) struct WrittenType {
    pub(super) base: String,
    pub(super) numbers: Vec<usize>,
    pub(super) labels: Vec<Literal>,
    pub(super) unsigned: bool,
    pub(super) zerofill: bool,
    pub(super) charset: Option<String>,
    pub(super) collation: Option<String>,
    /// Whether it asks for the binary collation of its character set.
    pub(super) is_binary: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Literal {
    Null,
    /// With its sign.
    Number(String),
    /// With the character set that stood before it, if one did.
    Text(Vec<u8>, Option<String>),
    /// Written in hexadecimal or in bits, with whether every server also takes it for a number.
    Bytes(Vec<u8>, bool),
    /// A date or time, after the keyword of its type.
    Typed(String, Vec<u8>),
    /// `[]` or `{}`, made by a function.
    EmptyJson(&'static str),
    /// The time at which the statement began, with so many fractional digits.
    Now(u8),
    /// Not a constant, or not one that is understood.
    Computed,
}
