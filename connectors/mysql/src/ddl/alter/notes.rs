//! What must be known of a table, beyond its columns, in order to follow its ALTERs. Checkpoints hold it, so its
//! form is part of the state format.

use plimsoll_engine::{Column, Table, TableName};
use plimsoll_kit::index_notes::DDL_NOTE;
pub(crate) use plimsoll_kit::index_notes::{Index, Part};
use serde::{Deserialize, Serialize};

use super::ForeignKeys;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Notes {
    /// What a column gets that names none.
    pub(crate) collation: Option<String>,
    /// Every index, in the server's order.
    pub(crate) indexes: Vec<Index>,
    pub(crate) auto_increment: Option<usize>,
    pub(crate) generated: Vec<Generated>,
    /// The columns whose defaults read other columns, as of the last read of the catalog.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) defaults: Vec<Generated>,
    /// `None` if it has had none, or was stored by a release that did not list them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) foreign_keys: Option<ForeignKeys>,
    /// These two stay set when the last such constraint is dropped.
    pub(crate) has_foreign_keys: bool,
    pub(crate) has_checks: bool,
    /// Whether the first column is a primary key that MySQL generated, and keeps first.
    pub(crate) has_generated_key: bool,
    /// For a system-versioned table, the index in a row event of the time at which the row was replaced.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) row_end: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Generated {
    pub(crate) column: usize,
    /// The columns that it reads.
    pub(crate) inputs: Vec<usize>,
    /// Whether its value depends on the settings of the session that works it out, such as its time zone.
    pub(crate) is_unsteady: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) is_virtual: bool,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Notes {
    pub(crate) fn of(table: &Table) -> Option<Self> {
        serde_json::from_str(table.notes.get(DDL_NOTE)?).ok()
    }

    /// The table with these notes and columns.
    pub(crate) fn table(&self, name: TableName, columns: Vec<Column>) -> Table {
        let mut unique: Vec<_> = self.indexes.iter().filter(|index| index.is_unique).collect();
        let key =
            unique.iter().position(|index| index.can_be_key(&columns)).map(|ordinal| unique.remove(ordinal));
        // Their order on the server depends on the table's history.
        unique.sort_by_key(|index| &index.name);
        let width = columns.len();
        let mut table = Table::new(name, columns, key.unwrap_or(&Index::default()).to_unique(width));
        table.unique = unique.iter().map(|index| index.to_unique(width)).collect();
        // Unless the table names the two columns of its period, they come before the hashes.
        let period = if self.row_end.is_some_and(|ordinal| ordinal >= width) { 2 } else { 0 };
        table.hidden_columns = period + unique.iter().filter(|index| index.is_hashed).count();
        self.attach(&mut table);
        table
    }

    pub(crate) fn attach(&self, table: &mut Table) {
        table.notes.insert(DDL_NOTE.to_owned(), serde_json::to_string(self).expect("notes are plain data"));
    }

    /// Gives each column its new index. What was only about dropped columns goes with them.
    pub(super) fn renumber(&mut self, moved: impl Fn(usize) -> Option<usize>) {
        let follow = |column: &mut usize| moved(*column).map(|ordinal| *column = ordinal).is_some();
        self.indexes.retain_mut(|index| {
            index.parts.retain_mut(|part| part.column.as_mut().is_none_or(follow));
            !index.parts.is_empty()
        });
        for computed in [&mut self.generated, &mut self.defaults] {
            computed.retain_mut(|computed| {
                computed.inputs.retain_mut(follow);
                follow(&mut computed.column)
            });
        }
    }

    /// Whether the table has something for which the server may copy it row by row, whatever the ALTER.
    pub(super) fn needs_copying(&self) -> bool {
        let is_plain = |index: &Index| {
            !index.is_special && !index.is_hashed && index.parts.iter().all(|part| part.column.is_some())
        };
        !self.generated.is_empty() || !self.indexes.iter().all(is_plain)
    }
}
