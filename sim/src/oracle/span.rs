//! What the binlog holds between two claims.

use plimsoll_engine::TableName;
use plimsoll_engine::source::{Ddl, Effect, Target};

use super::claim::Claim;
use super::rare::{note_cascade, note_ddl, note_update};
use crate::model::{Action, Database, Logging, is_refused};
use crate::witness::Witness;

/// One image that a transaction removed or added.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Half<'a> {
    pub(super) entry: usize,
    pub(super) table: usize,
    /// Its rank in the index, or 0 if there is none.
    pub(super) key: usize,
    pub(super) row: &'a [u8],
    pub(super) is_added: bool,
}

/// What becomes of the rows that a sink holds of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    Kept,
    Dropped,
    Replaced,
}

pub(super) fn fate(action: &Action, name: &TableName) -> Fate {
    let effect = match action {
        Action::Alter(alter) if alter.before.name == *name => &alter.effect,
        Action::Ddl(ddl) => match &ddl.target {
            Target::Table(table) if table != name => return Fate::Kept,
            Target::Database(database) if *database != name.database => return Fate::Kept,
            _ => &ddl.effect,
        },
        _ => return Fate::Kept,
    };
    match effect {
        Effect::Replace(_) => Fate::Replaced,
        Effect::Reshape(reshape) if is_refused(reshape.after()) => Fate::Replaced,
        Effect::Drop => Fate::Dropped,
        _ => Fate::Kept,
    }
}

/// Whether it is a write to the table that was logged without its rows.
pub(super) fn is_unlogged_write(action: &Action, name: &TableName) -> bool {
    matches!(action, Action::Ddl(Ddl { target: Target::Table(table), effect: Effect::UnloggedWrite(_) }) if table == name)
}

/// Leaves just the net effect of each transaction with a cascade, which may take its rows in any order.
pub(super) fn net<'a>(database: &Database, halves: impl Iterator<Item = Half<'a>>) -> Vec<Half<'a>> {
    let mut netted: Vec<Half<'a>> = Vec::new();
    for half in halves {
        if !database.entries[half.entry].has_cascade() {
            netted.push(half);
            continue;
        }
        let start = netted.iter().rposition(|other| other.entry != half.entry).map_or(0, |rank| rank + 1);
        match netted[start..].binary_search(&Half { is_added: !half.is_added, ..half }) {
            Ok(rank) => drop(netted.remove(start + rank)),
            Err(_) => netted.insert(start + netted[start..].partition_point(|other| *other < half), half),
        }
    }
    netted
}

pub(super) struct Span<'a> {
    /// The changes to each table for as long as its rows are kept.
    pub(super) halves: Vec<Half<'a>>,
    /// The worst that befalls each table.
    pub(super) fates: Vec<Fate>,
    /// Whether some changes were not logged.
    pub(super) has_gap: bool,
    /// For each table, whether a write that was logged without its rows may have reached it.
    pub(super) has_unlogged_write: Vec<bool>,
}

impl<'a> Span<'a> {
    pub(super) fn new(
        database: &'a Database,
        previous: Option<&Claim>,
        claim: &Claim,
        witness: &Witness,
    ) -> Self {
        let count = database.tables.len();
        let mut span = Self {
            halves: Vec::new(),
            fates: vec![Fate::Kept; count],
            has_gap: false,
            has_unlogged_write: vec![false; count],
        };
        let is_new = |entry: &usize| {
            claim.executed.contains(*entry) && previous.is_none_or(|then| !then.executed.contains(*entry))
        };
        for entry in database.servers[claim.server].entries().filter(is_new) {
            span.has_gap |= database.entries[entry].is_gap();
            for action in &database.entries[entry].actions {
                let &Action::Rows(table, ref schema, ref edits, logging) = action else {
                    previous
                        .iter()
                        .for_each(|previous| note_ddl(database, previous, (entry, action), witness));
                    let is_write =
                        database.tables.iter().any(|table| is_unlogged_write(action, &table.base.name));
                    for (number, table) in database.tables.iter().enumerate() {
                        span.fates[number] = fate(action, &table.base.name).max(span.fates[number]);
                        span.has_unlogged_write[number] |= is_unlogged_write(action, &table.base.name)
                            || is_write && database.was_child(number);
                    }
                    continue;
                };
                let Some(previous) = previous else { continue };
                note_cascade(database, [previous, claim], (entry, action), witness);
                let is_due = span.fates[table] == Fate::Kept && logging != Logging::Repeated;
                for (before, after) in edits.iter().filter(|_| is_due) {
                    for (image, is_added) in before
                        .iter()
                        .map(|image| (image, false))
                        .chain(after.iter().map(|image| (image, true)))
                    {
                        let key = if schema.is_keyless() { 0 } else { image.record.key.into() };
                        span.halves.push(Half { entry, table, key, row: &image.shown, is_added });
                    }
                    if let Some((before, after)) = before.as_ref().zip(after.as_ref()) {
                        note_update(
                            [before, after],
                            [&previous.copied[table], &claim.copied[table]],
                            witness,
                        );
                    }
                }
            }
        }
        span
    }
}
