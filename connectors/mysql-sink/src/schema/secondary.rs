//! The source's secondary indexes, and the DDL that gives them to a table. A comment tells them from those of its readers.

use plimsoll_engine::Table;
use plimsoll_kit::{IndexPart, SecondaryIndex};
use plimsoll_mysql_client::quote as sql;

use super::alter::index_definition;
use super::layout::{Part, Role};
use super::{Family, Index, Layout, SinkTable, Type};
use crate::server::Dialect;

pub(super) const BUILT: &str = "plimsoll";
/// Of a string that is too long here for an index to hold it whole. Four of them fit one index.
const PREFIX_CHARS: u32 = 191;

pub(crate) fn secondary_indexes(table: &Table) -> Vec<Index> {
    let index = |SecondaryIndex { name, is_special, parts, .. }| {
        let first = &table.columns[parts.first()?.column];
        let role = match Type::of(first).family {
            _ if !is_special => Role::Plain,
            Family::Text => Role::Fulltext,
            Family::Geometry => Role::Spatial,
            _ => return None,
        };
        let part = |IndexPart { column, prefix, is_descending, .. }| Part {
            column: table.columns[column].name.clone(),
            prefix: prefix.filter(|_| !is_special).map(|length| length as u32),
            is_descending,
        };
        Some(Index { name, role, parts: parts.into_iter().map(part).collect() })
    };
    plimsoll_kit::secondary_indexes(table).into_iter().filter_map(index).collect()
}

/// What a table lacks of some indexes, and has beyond them.
#[derive(Debug, Default)]
pub(crate) struct IndexChanges {
    /// Clauses of ALTER TABLE that one statement can do with no copy of the table.
    pub(crate) plain: Vec<String>,
    /// Those that each need a statement of their own.
    pub(crate) special: Vec<String>,
    /// The names of the indexes that its columns do not allow.
    pub(crate) unfit: Vec<String>,
}

impl IndexChanges {
    pub(crate) fn new<'a>(
        found: &SinkTable,
        indexes: impl Iterator<Item = &'a Index>,
        dialect: &Dialect,
    ) -> Self {
        let mut changes = Self::default();
        let mut wanted = Layout::default();
        for index in indexes {
            match adapted(index, &found.layout, dialect) {
                Some(index) if wanted.has(&index) => {}
                Some(index) => wanted.indexes.push(index),
                None => changes.unfit.push(index.name.clone()),
            }
        }
        let mut names = found.index_names.clone();
        for old in
            found.layout.indexes.iter().filter(|old| found.built.contains(&old.name) && !wanted.has(old))
        {
            names.retain(|name| *name != old.name);
            changes.plain.push(format!("DROP INDEX {}", sql::name(&old.name)));
        }
        for new in wanted.indexes.iter().filter(|new| !found.layout.has(new)) {
            let clauses = if new.role == Role::Plain { &mut changes.plain } else { &mut changes.special };
            clauses.push(format!("ADD {} COMMENT '{BUILT}'", index_definition(new, &mut names)));
        }
        changes
    }
}

/// The index with the prefixes that the columns of `layout` allow and need, if that is enough.
fn adapted(index: &Index, layout: &Layout, dialect: &Dialect) -> Option<Index> {
    let cut_to = |most_chars: u32| {
        let part = |part: &Part| {
            let kind = &layout.field(&part.column)?.kind;
            let length = if kind.is_long() { u32::MAX } else { kind.size(0) };
            let is_string = index.role == Role::Plain && matches!(kind.family, Family::Text | Family::Bytes);
            let prefix = part.prefix.unwrap_or(length).min(most_chars);
            Some(Part { prefix: Some(prefix).filter(|prefix| is_string && *prefix < length), ..part.clone() })
        };
        Some(Index { parts: index.parts.iter().map(part).collect::<Option<_>>()?, ..index.clone() })
    };
    [u32::MAX, PREFIX_CHARS].into_iter().filter_map(cut_to).find(|index| layout.can_have(index, dialect))
}
