//! Writes the DDL that brings a table from how it is to how it should be, so that running it again does nothing.

use std::collections::VecDeque;

use plimsoll_engine::TableName;
use plimsoll_mysql_client::quote as sql;

use super::layout::{Index, Part, Role};
use super::{Family, Field, Layout, SinkTable, same_name};
use crate::rows::quoted;
use crate::server::Dialect;

/// Where a wanted column comes from.
#[derive(Debug)]
pub(crate) enum Origin {
    /// The column that has this name so far.
    Was(String),
    /// Nowhere. The rows that are there get this literal, or else NULL.
    New(Option<String>),
}

/// Columns that are renamed or made anew. A table's shape may not show whether that has been done, as when two columns
/// trade their names, so the same statement leaves a `mark` as their comment.
#[derive(Debug)]
pub(crate) struct Moves {
    /// One for each wanted column.
    pub(crate) origins: Vec<Origin>,
    pub(crate) mark: String,
}

impl Moves {
    /// A column whose values are needed, and that the table does not have.
    pub(crate) fn lacking(&self, found: &SinkTable) -> Option<&str> {
        let mut needed = self.origins.iter().filter_map(|origin| match origin {
            Origin::Was(name) => Some(&**name),
            Origin::New(_) => None,
        });
        needed
            .find(|name| found.layout.field(name).is_none())
            .filter(|_| !found.comments.contains(&self.mark))
    }
}

pub(crate) fn create(name: &TableName, layout: &Layout, comment: &str) -> String {
    let mut names = Vec::new();
    let indexes = layout.indexes.iter().map(|index| index_definition(index, &mut names));
    let parts = Vec::from_iter(layout.fields.iter().map(definition).chain(indexes));
    format!(
        "CREATE TABLE {} ({}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC DEFAULT CHARSET = utf8mb4 COMMENT = {}",
        sql::table(name),
        parts.join(", "),
        quoted(comment)
    )
}

/// `None` if nothing is left to do. Only columns and indexes that are among the `known` are dropped, since the others are
/// the readers' own, and any secondary index that cannot hold a column's new type. Without `moves`, columns stay in their order.
pub(crate) fn alter(
    found: &SinkTable,
    wanted: &Layout,
    known: &[Layout],
    moves: Option<&Moves>,
    dialect: &Dialect,
) -> Option<String> {
    if moves.is_some_and(|moves| found.comments.contains(&moves.mark)) {
        return None;
    }
    let source = |(position, field): (usize, &Field)| match moves.map(|moves| &moves.origins[position]) {
        Some(Origin::Was(name)) => found.layout.field(name),
        Some(Origin::New(_)) => None,
        None => found.layout.field(&field.name),
    };
    let sources = Vec::from_iter(wanted.fields.iter().enumerate().map(source));
    let new_name = |old: &str| {
        let position =
            sources.iter().position(|source| source.is_some_and(|field| same_name(&field.name, old)))?;
        Some(&wanted.fields[position].name)
    };
    let is_dropped =
        |old: &str| new_name(old).is_none() && known.iter().any(|layout| layout.field(old).is_some());

    let mut clauses = Vec::new();
    let mut kept = Layout::default();
    let mut names = found.index_names.clone();
    for index in &found.layout.indexes {
        let part = |part: &Part| Part {
            column: new_name(&part.column).unwrap_or(&part.column).clone(),
            ..part.clone()
        };
        let renamed = Index { parts: index.parts.iter().map(part).collect(), ..index.clone() };
        let is_known =
            |own: &Index| own.is_like(index) || own.role == Role::Primary && own.for_lookup().is_like(index);
        let is_whole = !index.parts.iter().any(|part| is_dropped(&part.column));
        let is_retyped = |(old, new): (&Part, &Part)| {
            let pair = found.layout.field(&old.column).zip(wanted.field(&new.column));
            pair.is_some_and(|(old, new)| !is_same(old, new))
        };
        let is_in_the_way = !index.is_unique()
            && index.parts.iter().zip(&renamed.parts).any(is_retyped)
            && !wanted.can_have(&renamed, dialect);
        if is_whole && wanted.has(&renamed)
            || !is_in_the_way && !known.iter().flat_map(|layout| &layout.indexes).any(is_known)
        {
            kept.indexes.push(renamed);
        } else {
            names.retain(|name| *name != index.name);
            clauses.push(format!("DROP INDEX {}", sql::name(&index.name)));
        }
    }
    let dropped = found.layout.fields.iter().filter(|field| is_dropped(&field.name));
    clauses.extend(dropped.map(|field| format!("DROP COLUMN {}", sql::name(&field.name))));

    let mut in_order =
        VecDeque::from_iter(found.layout.fields.iter().filter(|old| new_name(&old.name).is_some()));
    for (position, (field, source)) in wanted.fields.iter().zip(&sources).enumerate() {
        let placement = match position.checked_sub(1) {
            Some(before) => format!(" AFTER {}", sql::name(&wanted.fields[before].name)),
            None => " FIRST".to_owned(),
        };
        let mark = moves.map(|moves| format!(" COMMENT {}", quoted(&moves.mark))).unwrap_or_default();
        let Some(old) = *source else {
            let default = match moves.map(|moves| &moves.origins[position]) {
                Some(Origin::New(Some(literal))) => format!(" DEFAULT {literal}"),
                _ => String::new(),
            };
            clauses.push(format!("ADD COLUMN {}{default}{mark}{placement}", definition(field)));
            continue;
        };
        let is_moved = moves.is_some() && in_order.front() != Some(&old);
        in_order.retain(|other| *other != old);
        let is_renamed = moves.is_some() && old.name != field.name;
        if is_moved || is_renamed || !is_same(old, field) {
            let mark = if is_renamed { &*mark } else { "" };
            let placement = if is_moved { &*placement } else { "" };
            clauses.push(format!(
                "CHANGE COLUMN {} {}{mark}{placement}",
                sql::name(&old.name),
                definition(field)
            ));
        }
    }
    let added = wanted.indexes.iter().filter(|index| !kept.has(index));
    clauses.extend(added.map(|index| format!("ADD {}", index_definition(index, &mut names))));
    (!clauses.is_empty()).then(|| format!("ALTER TABLE {} {}", sql::table(&found.name), clauses.join(", ")))
}

/// Deletes the rows that would share their key with another once the table is as `wanted`, whose first index is that key.
pub(crate) fn delete_duplicates(name: &TableName, wanted: &Layout, moves: &Moves) -> String {
    let value = |part: &Part| {
        let mut fields = wanted.fields.iter().zip(&moves.origins);
        let (field, Origin::Was(old)) = fields.find(|(field, _)| field.name == part.column)? else {
            return None;
        };
        let old = format!("{}.{}", sql::table(name), sql::name(old));
        let length = part.prefix.unwrap_or(field.kind.size(0));
        Some(match (field.kind.range(), field.kind.family, &field.collation) {
            (Some((min, max)), ..) => format!("LEAST(GREATEST(CAST({old} AS DECIMAL(20)), {min}), {max})"),
            (_, Family::Text, Some(collation)) => {
                let charset = sql::name(collation.split('_').next()?);
                let trim = if field.kind.name == "char" { "RTRIM" } else { "" };
                format!(
                    "{trim}(LEFT(CONVERT({old} USING {charset}), {length})) COLLATE {}",
                    sql::name(collation)
                )
            }
            (_, Family::Bytes, _) => format!("LEFT({old}, {length})"),
            _ => old,
        })
    };
    let values = Vec::from_iter(wanted.indexes[0].parts.iter().filter_map(value));
    let each = |write: fn(usize, &str) -> String, separator| {
        Vec::from_iter(values.iter().enumerate().map(|(position, value)| write(position + 1, value)))
            .join(separator)
    };
    format!(
        "DELETE {table} FROM {table} JOIN (SELECT {} FROM {table} GROUP BY {} HAVING COUNT(*) > 1) AS duplicates ON {}",
        each(|number, value| format!("{value} AS _plimsoll_{number}"), ", "),
        each(|number, _| number.to_string(), ", "),
        each(|number, value| format!("{value} = duplicates._plimsoll_{number}"), " AND "),
        table = sql::table(name),
    )
}

fn is_same(old: &Field, new: &Field) -> bool {
    old.kind.is_like(&new.kind) && (&old.collation, old.is_nullable) == (&new.collation, new.is_nullable)
}

fn definition(field: &Field) -> String {
    let collation = field.collation.as_deref().map(|name| format!(" COLLATE {}", sql::name(name)));
    let null = if field.is_nullable { "NULL" } else { "NOT NULL" };
    format!("{} {}{} {null}", sql::name(&field.name), field.kind, collation.unwrap_or_default())
}

/// Gives the index a name that is not `taken`, and takes it.
pub(super) fn index_definition(index: &Index, taken: &mut Vec<String>) -> String {
    let part = |part: &Part| {
        let prefix = part.prefix.map(|length| format!("({length})")).unwrap_or_default();
        format!("{}{prefix}{}", sql::name(&part.column), if part.is_descending { " DESC" } else { "" })
    };
    let parts = Vec::from_iter(index.parts.iter().map(part)).join(", ");
    if index.role == Role::Primary {
        return format!("PRIMARY KEY ({parts})");
    }
    let numbered = (2..).map(|number| format!("{:.58}_{number}", index.name));
    let mut names = [index.name.clone()].into_iter().chain(numbered);
    let name =
        names.find(|name| !taken.iter().any(|other| same_name(name, other))).expect("some number is free");
    let kind = match index.role {
        Role::Unique => "UNIQUE ",
        Role::Fulltext => "FULLTEXT ",
        Role::Spatial => "SPATIAL ",
        Role::Primary | Role::Plain => "",
    };
    let definition = format!("{kind}KEY {} ({parts})", sql::name(&name));
    taken.push(name);
    definition
}
