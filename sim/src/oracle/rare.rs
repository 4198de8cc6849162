//! Counts the rare situations that a batch shows. Nothing here can fail a run.

use std::sync::atomic::Ordering::Relaxed;

use plimsoll_engine::source::{Effect, Target};
use plimsoll_engine::{Event, Reshape};

use super::Asked;
use super::batch::Batch;
use super::claim::Claim;
use super::shadow::Told;
use super::span::{Fate, fate};
use crate::model::{Action, Database, Image, LOST_XA, Logging, MASKED, RENAME};
use crate::witness::{Situation, Witness};

fn renames_mask(reshape: &Reshape) -> bool {
    let mut columns = reshape.after().columns.iter();
    columns.any(|column| column.name.starts_with(MASKED) && reshape.before().column(&column.name).is_none())
}

impl Batch<'_> {
    /// Counts the rare situations that an event shows.
    pub(super) fn note(&self, event: &Event<'_>, claim: &Claim, number: usize) {
        let Some(shadow) = &claim.shadows[number] else {
            return self.note_arrival(claim, number);
        };
        let is_live = shadow.told == Told::Copied;
        let has_equal_rows = || shadow.rows.windows(2).any(|pair| pair[0].bytes == pair[1].bytes);
        let situation = match event {
            Event::Drop(table) if claim.excluded.contains(&table.name) => Situation::DeselectedDropped,
            Event::Schema(_) if self.previous.is_some_and(|then| then.was_excluded[number]) => {
                Situation::Reselected
            }
            _ if shadow.rows.is_empty() => return,
            Event::Reshape(reshape) if renames_mask(reshape) => Situation::MaskFollowed,
            Event::Reshape(reshape) if reshape.is_provisional() => Situation::Bridged,
            Event::Change(_) if shadow.withheld.is_some() => Situation::RereadCorrected,
            Event::Recopy(_) if shadow.withheld.is_some() && self.intent.resync.is_none() => {
                Situation::RereadRekeyed
            }
            Event::Copied(table) if table.is_keyless() && claim.keeps_rows && !self.database.is_linked() => {
                Situation::KeylessKept
            }
            Event::Copied(_) if has_equal_rows() => Situation::EqualRowsCopied,
            Event::Reshape(_) if shadow.flaw.is_some() => Situation::ReshapedWrong,
            Event::Truncate(_) if shadow.flaw.is_some() => Situation::TruncatedWrong,
            Event::Reshape(_) if is_live => Situation::ReshapedLive,
            Event::Reshape(_) => Situation::ReshapedMidCopy,
            Event::Truncate(_) if !is_live => Situation::TruncatedMidCopy,
            Event::Recopy(table) if claim.excluded.contains(&table.name) => Situation::Deselected,
            Event::Recopy(_) if self.intent.resync == Some(Asked::All) => Situation::AllResynced,
            Event::Recopy(_) if self.is_resynced(number) => Situation::TableResynced,
            Event::Recopy(_) if is_live => Situation::RecopiedLive,
            Event::Recopy(_) => Situation::RecopiedMidCopy,
            Event::Drop(_) => Situation::Dropped,
            _ => return,
        };
        self.witness.count(situation);
    }

    /// Counts why the sink is given a table that it did not have.
    fn note_arrival(&self, claim: &Claim, number: usize) {
        let (Some(previous), table) = (self.previous, &self.database.tables[number]) else { return };
        let schema_version = table.schema_version_by(|entry| claim.executed.contains(entry));
        let was_absent =
            table.schema_version_by(|entry| entry < schema_version.entry.max(1)).schema.is_none();
        self.witness.count_if(previous.left_out[number], Situation::TakenUp);
        if previous.was_excluded[number] {
            let mut others = 0..previous.shadows.len();
            let is_kept = others.any(|other| previous.has_rows(other) && claim.has_rows(other));
            self.witness.count_if(is_kept, Situation::Selected);
        } else if schema_version.is_unlogged {
            self.witness.count(Situation::UnloggedTableFound);
        } else {
            self.witness.count_if(was_absent, Situation::Created);
        }
    }
}

/// Counts the rare situations that one statement of a transaction brings on tables with rows in the sink.
pub(super) fn note_ddl(
    database: &Database,
    previous: &Claim,
    (entry, action): (usize, &Action),
    witness: &Witness,
) {
    let Action::Ddl(ddl) = action else { return };
    for (number, table) in database.tables.iter().enumerate() {
        let is_gone = || table.schema_version_by(|other| other <= entry).schema.is_none();
        witness.count(match (&ddl.target, &ddl.effect) {
            _ if !previous.has_rows(number) || fate(action, &table.base.name) == Fate::Kept => continue,
            (Target::Database(_), Effect::Drop) => Situation::DatabaseDropped,
            (_, Effect::Replace(reason)) if reason == LOST_XA => Situation::RecopiedForXa,
            (_, Effect::Replace(reason)) if reason == RENAME && is_gone() => Situation::RenamedAway,
            (_, Effect::Replace(reason)) if reason == RENAME => Situation::Swapped,
            _ => continue,
        });
    }
}

/// Counts the rare situations that a cascade shows, if the job has worked it out.
pub(super) fn note_cascade(
    database: &Database,
    [then, now]: [&Claim; 2],
    (entry, action): (usize, &Action),
    witness: &Witness,
) {
    let &Action::Rows(table, ref schema, ref edits, logging) = action else { return };
    let [(Some(before), after)] = &edits[..] else { return };
    let key = if schema.is_keyless() { 0 } else { usize::from(before.record.key) };
    let is_whole = |claim: &Claim| claim.copied[table][key] && !claim.being_verified.contains(&table);
    witness.count_if(logging == Logging::Repeated && is_whole(then), Situation::DeleteRepeated);
    if !is_whole(then) || !is_whole(now) {
        return;
    }
    let Logging::Cascade(depth) = logging else { return };
    witness.count(match after {
        None => Situation::CascadeDeleted,
        Some(after) if after.identity == before.identity => Situation::CascadeUpdated,
        Some(_) => Situation::CascadeMovedKey,
    });
    witness.count_if(depth >= 3, Situation::CascadeDeep);
    witness.count_if(schema.is_keyless(), Situation::CascadeKeyless);
    let is_mid_copy = now.copied[table].contains(&false);
    let is_in_one_pass = is_mid_copy && !database.tables[table].was_read_to_end.load(Relaxed);
    witness.count_if(is_mid_copy, Situation::CascadeMidCopy);
    witness.count_if(is_in_one_pass, Situation::CascadeInOnePass);
    let [Action::Rows(_, first, ..), Action::Rows(_, second, _, Logging::Cascade(_)), ..] =
        &database.entries[entry].actions[..]
    else {
        return;
    };
    witness.count_if(first.name == second.name, Situation::CascadeInOwnTable);
    witness.count_if(now.excluded.contains(&first.name), Situation::CascadeFromUncaptured);
    witness.count_if(depth > 1 && now.excluded.contains(&second.name), Situation::CascadeThroughUncaptured);
}

/// Counts the rare situations that an update shows, given which keys were copied then and now.
pub(super) fn note_update([before, after]: [&Image; 2], [then, now]: [&[bool]; 2], witness: &Witness) {
    let (from, to) = (usize::from(before.record.key), usize::from(after.record.key));
    witness.count_if(!now[from] && then[to], Situation::MoveIntoCopied);
    witness.count_if(then[from] && !now[to], Situation::MoveOutOfCopied);
    witness
        .count_if(from == to && then[from] && before.identity != after.identity, Situation::KeyCaseChanged);
    let mid_copy = then[from] && now.contains(&false);
    witness.count_if(mid_copy && before.record.seat != after.record.seat, Situation::UniqueChangedMidCopy);
}
