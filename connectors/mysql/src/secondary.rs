//! A table's indexes that forbid nothing, for a sink that builds them too.

use plimsoll_engine::Table;

use crate::ddl::{Index, Notes, Part};

/// The note in which a table with hidden columns has the server's form of itself.
pub const WHOLE_NOTE: &str = "whole";

/// An index that is not unique.
#[derive(Clone, Debug)]
pub struct SecondaryIndex {
    /// Its name.
    pub name: String,
    /// Whether it is FULLTEXT, SPATIAL or VECTOR.
    pub is_special: bool,
    /// Each column's name, the length of its prefix, and whether it is descending.
    pub parts: Vec<(String, Option<usize>, bool)>,
}

/// Those that queries can use. Each ends before its first expression or excluded column.
pub fn secondary_indexes(table: &Table) -> Vec<SecondaryIndex> {
    let whole = table.notes.get(WHOLE_NOTE).and_then(|text| serde_json::from_str::<Table>(text).ok());
    let whole = whole.as_ref().unwrap_or(table);
    let all = Notes::of(whole).unwrap_or_default().indexes;
    // The server drops the index that it made for a foreign key once another will do.
    let is_superseded = |index: &Index| {
        index.is_doubtful
            && all.iter().any(|other| !other.is_doubtful && other.parts.starts_with(&index.parts))
    };
    let part = |part: &Part| {
        let name = &whole.columns.get(part.column?)?.name;
        table.column(name).map(|_| (name.clone(), part.prefix, part.is_descending))
    };
    let secondary = |index: &Index| SecondaryIndex {
        name: index.name.clone(),
        is_special: index.is_special,
        parts: index.parts.iter().map_while(part).collect(),
    };
    let used = all.iter().filter(|index| !index.is_unique && !index.is_invisible && !is_superseded(index));
    used.map(secondary).filter(|index| !index.parts.is_empty()).collect()
}
