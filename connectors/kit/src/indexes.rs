//! A table's indexes that are not unique, for a sink that builds them too.

use plimsoll_engine::Table;
use serde::Deserialize;

use crate::index_notes::{DDL_NOTE, Index, Part, WHOLE_NOTE};

/// An index that is not unique.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SecondaryIndex {
    /// Its name.
    pub name: String,
    /// Whether it is a full-text, spatial or vector index. The type of its first column tells which.
    pub is_special: bool,
    /// Its columns, in order. There is at least one.
    pub parts: Vec<IndexPart>,
}

/// One column of a [`SecondaryIndex`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IndexPart {
    /// Its position in [`Table::columns`].
    pub column: usize,
    /// The length that is indexed, if that is not the whole value.
    pub prefix: Option<usize>,
    /// Whether it is sorted in descending order.
    pub is_descending: bool,
}

/// The table's secondary indexes that queries can use. Each ends before its first expression or excluded column.
pub fn secondary_indexes(table: &Table) -> Vec<SecondaryIndex> {
    #[derive(Default, Deserialize)]
    struct Listed {
        indexes: Vec<Index>,
    }
    let whole = table.notes.get(WHOLE_NOTE).and_then(|text| serde_json::from_str::<Table>(text).ok());
    let whole = whole.as_ref().unwrap_or(table);
    let listed = whole.notes.get(DDL_NOTE).and_then(|text| serde_json::from_str::<Listed>(text).ok());
    let all = listed.unwrap_or_default().indexes;
    // The server drops the index that it made for a foreign key once another will do.
    let is_superseded = |index: &Index| {
        index.may_not_exist
            && all.iter().any(|other| !other.may_not_exist && other.parts.starts_with(&index.parts))
    };
    let part = |part: &Part| {
        let column = table.column(&whole.columns.get(part.column?)?.name)?;
        Some(IndexPart { column, prefix: part.prefix, is_descending: part.is_descending })
    };
    let secondary = |index: &Index| SecondaryIndex {
        name: index.name.clone(),
        is_special: index.is_special,
        parts: index.parts.iter().map_while(part).collect(),
    };
    let used = all.iter().filter(|index| !index.is_unique && !index.is_invisible && !is_superseded(index));
    used.map(secondary).filter(|index| !index.parts.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::{Column, TableName, UniqueIndex};

    use super::*;

    #[test]
    fn stored_indexes_are_read_and_end_before_an_excluded_column() {
        let table = |names: &[&str]| {
            let columns = names.iter().map(|name| Column::new(*name, "int", false)).collect();
            Table::new(TableName::new("shop", "orders"), columns, UniqueIndex::new("PRIMARY", vec![0]))
        };
        let stored = r#"{"collation":null,"indexes":[
            {"name":"PRIMARY","parts":[{"column":0}],"is_unique":true},
            {"name":"made_for_a_key","parts":[{"column":2,"is_descending":true}],"is_doubtful":true},
            {"name":"both","parts":[{"column":2,"is_descending":true},{"column":1,"prefix":4}]}]}"#;
        let mut whole = table(&["id", "secret", "day"]);
        whole.notes.insert(DDL_NOTE.to_owned(), stored.to_owned());
        let both = |parts| [SecondaryIndex { name: "both".to_owned(), is_special: false, parts }];
        let day = |column| IndexPart { column, prefix: None, is_descending: true };
        let secret = IndexPart { column: 1, prefix: Some(4), is_descending: false };
        assert_eq!(secondary_indexes(&whole), both(vec![day(2), secret]));

        let mut shown = table(&["id", "day"]);
        shown.notes.insert(WHOLE_NOTE.to_owned(), serde_json::to_string(&whole).unwrap());
        assert_eq!(secondary_indexes(&shown), both(vec![day(1)]));
    }
}
