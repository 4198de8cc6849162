//! What the binlog holds between two claims.

use plimsoll_engine::TableName;
use plimsoll_engine::source::{Effect, Target};

use super::claim::Claim;
use super::rare::{note_ddl, note_update};
use crate::model::{Action, Database, is_refused};
use crate::witness::Witness;

/// One image that a transaction removed or added.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Half<'a> {
    pub(super) entry: usize,
    pub(super) table: usize,
    /// Its place in the index, or 0 if there is none.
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

pub(super) struct Span<'a> {
    /// The changes to each table for as long as its rows are kept.
    pub(super) halves: Vec<Half<'a>>,
    /// The worst that befalls each table.
    pub(super) fates: Vec<Fate>,
    /// Whether some changes were not logged.
    pub(super) has_gap: bool,
}

impl<'a> Span<'a> {
    pub(super) fn new(
        database: &'a Database,
        previous: Option<&Claim>,
        claim: &Claim,
        witness: &Witness,
    ) -> Self {
        let mut span =
            Self { halves: Vec::new(), fates: vec![Fate::Kept; database.tables.len()], has_gap: false };
        let Some(previous) = previous else {
            span.has_gap = (0..database.entries.len())
                .any(|entry| database.entries[entry].is_gap() && claim.executed.contains(entry));
            return span;
        };
        let is_new = |entry: &usize| claim.executed.contains(*entry) && !previous.executed.contains(*entry);
        for entry in database.servers[claim.server].entries().filter(is_new) {
            span.has_gap |= database.entries[entry].is_gap();
            for action in &database.entries[entry].actions {
                let Action::Rows(table, schema, edits) = action else {
                    note_ddl(database, previous, (entry, action), witness);
                    let tables = span.fates.iter_mut().zip(&database.tables);
                    tables.for_each(|(worst, table)| *worst = fate(action, &table.base.name).max(*worst));
                    continue;
                };
                let table = *table;
                for (before, after) in edits.iter().filter(|_| span.fates[table] == Fate::Kept) {
                    for (image, is_added) in before
                        .iter()
                        .map(|image| (image, false))
                        .chain(after.iter().map(|image| (image, true)))
                    {
                        let key = if schema.is_keyless() { 0 } else { image.record.key.into() };
                        span.halves.push(Half { entry, table, key, row: &image.bytes, is_added });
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
