//! Refuses a table in which a hidden column may have got a name that no DDL in the binlog accounts for.

use std::collections::BTreeMap;

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use plimsoll_kit::Glob;

use crate::lineage::Definition;
use crate::marks::{Marks, Subject, same_names};
use crate::rules::has_word;

/// The error for `columns` of a table, which only a person can tell from hidden ones.
pub(crate) fn unsure_columns(table: &TableName, columns: &[&str], cause: String) -> Error {
    let patterns = Vec::from_iter(columns.iter().map(|column| {
        let parts = [&table.database, &table.table, *column].map(Glob::escape);
        // A pattern is split at its dots, and `?` matches one.
        serde_json::Value::from(parts.map(|part| part.replace('.', "?")).join(".")).to_string()
    }));
    let each = if columns.len() == 1 { "" } else { "each of " };
    let patterns = patterns.join(", ");
    Error::new(ErrorKind::Source, cause).with_remedy(format_args!(
        "in [columns], add {each}{patterns} to `exclude` or `mask`, or to `allow` if the sink may have it"
    ))
}

/// Refuses a table that lacks a column which a pattern names outright, unless it was seen to be renamed or dropped.
pub(crate) fn check_named(table: Subject<'_>) -> Result<()> {
    let held = table.held();
    let names = table.columns.iter().map(|column| &column.name).chain(&held).chain(&table.marks.dropped);
    table.rules.unmet(table.name, &Vec::from_iter(names)).map_or(Ok(()), |pattern| {
        Err(Error::new(ErrorKind::Source, format!("{} has no column that {pattern:?} matches", table.name))
            .with_remedy(
                "if the column was renamed, give its new name; if it was dropped, remove the pattern",
            ))
    })
}

/// Refuses a table whose name has another's in it, as a backup's or a schema tool's has, and that shows what is hidden there.
pub(crate) fn check_not_copy(table: Subject<'_>, marked: &BTreeMap<TableName, Marks>) -> Result<()> {
    let Subject { rules, name, .. } = table;
    let is_original = |other: &TableName| {
        other != name && other.database == name.database && has_word(&name.table, &other.table)
    };
    let originals = Vec::from_iter(marked.iter().filter(|(other, _)| is_original(other)));
    let original_of = |column: &str| {
        let marked = originals.iter().find(|(original, marks)| {
            !Subject { rules, name: original, marks, columns: &[] }.origins(column).is_empty()
                && !rules.hides_by_name(original, column)
        });
        rules.original_of(name, column).or(marked.map(|(original, _)| &*original.table))
    };
    let names = table.columns.iter().map(|column| &*column.name);
    let exposed =
        Vec::from_iter(names.filter(|name| original_of(name).is_some() && table.shows_by_default(name)));
    let Some(original) = exposed.first().and_then(|column| original_of(column)) else { return Ok(()) };
    let cause = format!("{name} may be a copy of {original}, but its column {} is not hidden", exposed[0]);
    Err(unsure_columns(name, &exposed, cause))
}

/// Refuses a table that has lost a hidden column since it was `before`, and has another that may be that one.
/// Where some of the binlog is `unseen`, the column may also have traded its name for another's.
pub(crate) fn check_successor(before: Subject<'_>, after: Subject<'_>, unseen: bool) -> Result<()> {
    let accounted_for = &after.held() | &after.marks.dropped;
    let index = |table: Subject<'_>, name: &str| table.columns.iter().position(|column| column.name == name);
    // The nearest column before this one that both forms have.
    let anchor = |table: Subject<'_>, at: usize| {
        let mut earlier = table.columns[..at].iter().rev().map(|column| &column.name);
        earlier.find(|name| index(before, name).and(index(after, name)).is_some()).cloned()
    };
    for (was_at, hidden) in before.columns.iter().enumerate() {
        let origins = same_names(before.origins(&hidden.name));
        let is_lost = origins.is_disjoint(&accounted_for);
        let is_at = index(after, &hidden.name);
        if origins.is_empty() || !is_lost && !unseen {
            continue;
        }
        let may_be_it = |at: usize, column: &Definition| match (index(before, &column.name), is_at) {
            (None, _) if is_lost => true,
            (Some(old), _) if is_lost => {
                let is_retyped = column.base_type != before.columns[old].base_type;
                old == was_at || unseen && (is_retyped || column.base_type == hidden.base_type)
            }
            (None, Some(is_at)) => at < is_at && anchor(after, at) == anchor(before, was_at),
            (Some(old), Some(is_at)) => (old < was_at) != (at < is_at),
            (_, None) => false,
        };
        let suspects = after.columns.iter().enumerate().filter(|(at, column)| may_be_it(*at, column));
        let suspects = suspects.map(|(_, column)| &*column.name).filter(|name| after.shows_by_default(name));
        let suspects = Vec::from_iter(suspects);
        if !suspects.is_empty() {
            let cause = format!(
                "the hidden column {}.{} may have become {} by a change that the job could not follow",
                after.name,
                hidden.name,
                suspects.join(" or ")
            );
            return Err(unsure_columns(after.name, &suspects, cause));
        }
    }
    Ok(())
}
