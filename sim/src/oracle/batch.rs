//! Checks one batch event by event: each is allowed when it comes, each change comes once and in order, and no table
//! is forgotten without a reason.

use std::sync::Arc;

use plimsoll_engine::{Change, Event, Op, Part, ReadBack, Row, SinkInfo};

use super::claim::{Claim, rows_at};
use super::shadow::{self, Flaw, Told};
use super::span::{Fate, Half, Span, net};
use super::{Asked, Intent};
use crate::model::{Action, Database};
use crate::witness::{Situation, Witness};

/// A batch under examination.
pub(super) struct Batch<'a> {
    pub(super) database: &'a Database,
    pub(super) previous: Option<&'a Claim>,
    pub(super) parts: &'a [Part],
    /// What its run was asked to do, as far as that concerns this batch.
    pub(super) intent: Intent,
    pub(super) sink: &'a SinkInfo,
    /// Whether some run may have found its kept rows gone.
    pub(super) has_lost_kept: bool,
    pub(super) witness: &'a Witness,
}

impl<'a> Batch<'a> {
    /// Applies the batch to `claim`'s shadows.
    pub(super) fn check(&self, claim: &mut Claim) -> Result<(), String> {
        let Self { database, witness, .. } = *self;
        let span = Span::new(database, self.previous, claim, witness);
        let mut delivered = Vec::new();
        let mut forgotten = vec![false; database.tables.len()];
        let mut last_transaction = None;
        let mut truncated = forgotten.clone();
        claim.is_troubled = self.is_troubled(claim);
        // Whether the last word on each table is a schema that has replaced another.
        let mut is_replaced = forgotten.clone();
        self.previous
            .iter()
            .filter(|_| self.intent.may_skip_gap)
            .for_each(|then| claim.skip_gap_from(&then.executed));
        // A repair that is under way streams on past such a write, in the same batch.
        let repairing = self.previous.iter().flat_map(|then| &then.being_verified);
        repairing
            .filter(|&&number| span.has_unlogged_write[number])
            .for_each(|&number| claim.begin_verifying(number));
        claim.allow_for_skips(database);
        let is_flawed = |number| {
            claim.flaw(number).is_some()
                || span.fates[number] == Fate::Replaced
                || span.has_unlogged_write[number]
        };
        let flawed = Vec::from_iter((0..database.tables.len()).map(is_flawed));
        // The halves given to each table with a flaw, corrections among them.
        let mut mixed = vec![Vec::new(); flawed.len()];
        for (rank, event) in self.parts.iter().flat_map(|part| part.events().enumerate()) {
            let name =
                &shadow::table_of(&event).ok_or_else(|| format!("the oracle does not know {event:?}"))?.name;
            let number = database.number(name).ok_or("a table is unknown")?;
            let wrong = |why: &str| format!("{why}: {} in {name}", describe(&event));
            self.note(&event, claim, number);
            self.check_form(&event).map_err(wrong)?;
            match event {
                Event::Change(change @ Change { transaction: Some(transaction), .. }) => {
                    witness.count_if(
                        rank == 0 && last_transaction == Some(transaction),
                        Situation::TransactionInParts,
                    );
                    last_transaction = Some(transaction);
                    if self.is_needless(claim, number, &change) {
                        return Err(wrong("a re-read changes a row that is right"));
                    }
                    if flawed[number] {
                        let halves = [(change.before, false), (change.after, true)].into_iter();
                        mixed[number]
                            .extend(halves.filter_map(|(row, is_added)| Some((row?.as_bytes(), is_added))));
                    } else if !forgotten[number] {
                        if !self.is_paired_rightly(claim, number, &change) {
                            return Err(wrong("the binlog has no update with these two halves"));
                        }
                        delivered.extend(
                            self.halves(claim, number, &change)
                                .ok_or_else(|| wrong("no transaction ends there"))?,
                        );
                    }
                }
                Event::Schema(_) => is_replaced[number] = claim.shadows[number].is_some(),
                Event::Copied(_) => is_replaced[number] = false,
                Event::Truncate(_) => truncated[number] = true,
                Event::Recopy(_) | Event::Drop(_) => {
                    is_replaced[number] = false;
                    let is_again = std::mem::replace(&mut forgotten[number], true);
                    self.check_reason(&event, claim, number, &span, is_again).map_err(wrong)?;
                }
                _ => {}
            }
            // A cascade is worked out from the kept rows, and the copy may have read what a skipped one has left.
            let may_differ = |claim: &Claim| claim.unconfirmed_in_sink.contains(&number);
            if claim.is_after_skip
                && (may_differ(claim) || self.previous.is_some_and(may_differ))
                && let (Event::Change(change), Some(shadow)) = (&event, &mut claim.shadows[number])
            {
                Arc::make_mut(shadow).make_fit(change).map_err(wrong)?;
            }
            shadow::apply(&mut claim.shadows[number], &event, &self.sink.rewrite).map_err(wrong)?;
            if matches!(event, Event::Schema(_)) {
                claim.allow_for_skips(database);
            }
        }
        self.check_parking(claim, &forgotten)?;
        for (number, table) in database.tables.iter().enumerate() {
            if is_replaced[number] && !claim.begun[number] {
                return Err(format!("it ends the old rows of {} before any new ones are read", table.name));
            }
            if self.is_to_be_dropped(claim, number) && claim.shadows[number].is_some() {
                return Err(format!("it was asked to drop {}", table.name));
            }
        }
        for number in (0..flawed.len()).filter(|&number| span.has_gap || span.has_unlogged_write[number]) {
            claim.begin_verifying(number);
            let situation = if span.has_gap { Situation::VerifiedAtGap } else { Situation::VerifiedForWrite };
            witness.count_if(claim.being_verified.contains(&number) && !self.intent.may_skip_gap, situation);
        }
        self.check_rereads(claim, &span)?;
        let is_found_right =
            |number: &usize| !claim.to_recheck.contains(number) && claim.flaw(*number).is_none();
        let mut rechecked = self.previous.iter().flat_map(|then| &then.to_recheck);
        witness.count_if(!claim.is_troubled && rechecked.any(is_found_right), Situation::RecheckedRight);
        witness.count_if(
            self.previous.is_some_and(|then| {
                let has_changes =
                    self.parts.iter().flat_map(Part::events).any(|event| matches!(event, Event::Change(_)));
                let is_live =
                    then.is_copied() && then.being_verified.is_empty() && claim.being_verified.is_empty();
                claim.is_after_skip && is_live && then.executed == claim.executed && has_changes
            }),
            Situation::SkipRepaired,
        );
        witness.count_if(claim.left_out.contains(&true), Situation::LeftOut);
        let Some(previous) = self.previous else {
            return if self.intent.takeover { self.take_over(claim) } else { Ok(()) };
        };

        let is_afresh = self.intent.resync == Some(Asked::All) || self.intent.may_skip_gap;
        if !is_afresh && !claim.executed.covers(&previous.executed) {
            return Err("it takes back transactions".to_owned());
        }
        let is_plain = self.intent.resync.is_none() && !is_afresh;
        witness.count_if(claim.server != previous.server && is_plain, Situation::FailedOver);
        for (number, table) in database.tables.iter().enumerate() {
            let (then, now) = (&previous.copied[number], &claim.copied[number]);
            if !forgotten[number]
                && then.iter().zip(now).any(|(then, now)| then > now)
                && !self.is_excused(claim, number)
                && span.fates[number] == Fate::Kept
                && !claim.withheld.contains(&number)
            {
                return Err(format!("it takes back a range of {}", table.name));
            }
            let has_rows = previous.has_rows(number);
            if self.intent.is_resync_due && self.is_resynced(number) && has_rows && !forgotten[number] {
                return Err(format!("it leaves out the resync of {}", table.name));
            }
        }
        // The log shows when DDL has begun a re-read, but not when anything else has.
        let is_withheld = |number: usize| {
            let has_ended = forgotten[number] || truncated[number];
            previous.withheld.contains(&number)
                || claim.withheld.contains(&number)
                    && (span.fates[number] != Fate::Replaced || previous.being_verified.contains(&number))
                || (has_ended || claim.withheld.contains(&number)) && self.may_miss(claim, number)
                || has_ended && span.has_unlogged_write[number]
        };
        let is_due = Vec::from_iter(
            (0..flawed.len()).map(|number| !self.is_excused(claim, number) && !is_withheld(number)),
        );
        let is_owed = |half: &Half<'_>| is_due[half.table] && previous.copied[half.table][half.key];
        let (exact, loose): (Vec<_>, Vec<_>) =
            span.halves.iter().filter(|half| is_owed(half)).partition(|half| !flawed[half.table]);
        let mut mixed: Vec<_> = mixed.into_iter().map(Vec::into_iter).collect();
        let is_among = |half: Half<'_>| {
            database.entries[half.entry].has_cascade()
                || mixed[half.table].any(|given| given == (half.row, half.is_added))
        };
        let is_same = net(database, delivered.into_iter().filter(is_owed))
            == net(database, exact.into_iter())
            && loose.into_iter().all(is_among);
        is_same
            .then_some(())
            .ok_or("its changes to copied ranges are not the binlog's, each once and in order".to_owned())
    }

    /// What an event demands of its batch.
    fn check_form(&self, event: &Event<'_>) -> Result<(), &'static str> {
        let takes_over = self.intent.takeover && self.previous.is_none();
        match event {
            Event::Reshape(_) if self.parts.iter().flat_map(Part::events).nth(1).is_some() => {
                Err("its batch holds more")
            }
            Event::Schema(_) if takes_over => Err("a takeover's sink would forget its rows"),
            Event::Inherit(_) if !takes_over => Err("the job does not take over"),
            _ => Ok(()),
        }
    }

    pub(super) fn is_resynced(&self, number: usize) -> bool {
        self.intent.resync.as_ref().is_some_and(|asked| asked.has(number))
            || self.intent.may_resync.contains(&number)
    }

    fn is_to_be_dropped(&self, claim: &Claim, number: usize) -> bool {
        let name = &self.database.tables[number].base.name;
        claim.excluded.contains(name) && self.intent.drop_removed.contains(name)
    }

    /// Whether a person has asked for the table to be forgotten, or for its changes to be skipped.
    fn is_excused(&self, claim: &Claim, number: usize) -> bool {
        self.intent.may_skip_gap || self.is_unwanted(claim, number)
    }

    fn is_unwanted(&self, claim: &Claim, number: usize) -> bool {
        self.is_resynced(number)
            || claim.suspended[number]
            || claim.excluded.contains(&self.database.tables[number].base.name)
    }

    fn check_reason(
        &self,
        event: &Event<'_>,
        claim: &Claim,
        number: usize,
        span: &Span<'_>,
        is_again: bool,
    ) -> Result<(), &'static str> {
        let fate = span.fates[number];
        let shadow = claim.shadows[number].as_ref();
        let schema_versions = &self.database.tables[number].schema_versions;
        // After a skipped gap, a table keeps its rows unless it was not whole, or has had DDL that the job did not follow.
        let is_skipped_over = match claim.flaw(number) {
            Some(Flaw::Adrift(then)) => {
                !claim.has_rows(number)
                    || schema_versions.iter().any(|schema_version| {
                        then.contains(schema_version.entry) != claim.executed.contains(schema_version.entry)
                    })
            }
            _ => self.intent.may_skip_gap && !is_again,
        };
        self.witness.count_if(
            is_skipped_over && claim.flaw(number).is_some() && claim.has_rows(number),
            Situation::RecopiedAfterSkip,
        );
        let is_excluded = claim.excluded.contains(&self.database.tables[number].base.name);
        let is_comparable =
            self.sink.read_back != ReadBack::Nothing && shadow.is_some_and(|own| own.told == Told::Copied);
        // The catalog is read for it, and may show DDL that was lost or is yet to be streamed.
        let is_altered = self.database.has_lost_ddl(number)
            || schema_versions.iter().any(|schema_version| !claim.executed.contains(schema_version.entry));
        let may_recopy_at_gap =
            !is_comparable && (self.sink.read_back != ReadBack::Nothing || self.sink.volatile);
        let is_rekeyed = shadow.is_some_and(|shadow| self.may_be_rekeyed(shadow, number));
        let withheld = shadow.and_then(|shadow| shadow.withheld.as_ref());
        let may_miss = self.may_miss(claim, number);
        let has_reason = match event {
            Event::Drop(_) if is_excluded => self.is_to_be_dropped(claim, number),
            Event::Recopy(_) if is_excluded => !is_again,
            _ if is_skipped_over => true,
            Event::Recopy(_) if span.has_gap && may_recopy_at_gap => {
                self.witness.count(Situation::RecopiedAtGap);
                true
            }
            Event::Recopy(_) if claim.suspended[number] => !is_again,
            Event::Recopy(_) if is_rekeyed && (withheld.is_some() || is_altered) => true,
            Event::Recopy(_) if !is_comparable && may_miss && self.has_left_skipping_server(claim) => true,
            Event::Recopy(_) if self.database.setup.stop_at_ddl => self.is_resynced(number) && !is_again,
            Event::Recopy(_) if self.is_resynced(number) || self.previous.is_none() => true,
            Event::Recopy(_) if is_comparable => is_rekeyed && (fate == Fate::Replaced || may_miss),
            Event::Recopy(_) => fate == Fate::Replaced || span.has_unlogged_write[number] || may_miss,
            _ if withheld.is_some_and(|since| {
                schema_versions.iter().any(|schema_version| {
                    schema_version.schema.is_none() && !since.contains(schema_version.entry)
                })
            }) =>
            {
                true
            }
            // The catalog may show that a table is gone which waited to be read afresh.
            _ if shadow.is_some_and(|shadow| shadow.told != Told::Copied && shadow.rows.is_empty()) => true,
            _ => self.is_unwanted(claim, number) || fate != Fate::Kept || self.previous.is_none(),
        };
        has_reason.then_some(()).ok_or("nothing calls for the table to be forgotten")
    }

    fn halves(
        &self,
        claim: &Claim,
        number: usize,
        change: &Change<'a>,
    ) -> Option<impl Iterator<Item = Half<'a>> + use<'a>> {
        let table = &self.database.tables[number];
        let entry = self.entry_of(claim, change)?;
        let half = |row: Option<Row<'a>>, is_added| {
            let mut identity = Vec::new();
            row?.project(&change.table.key.columns, &mut identity);
            Some(Half {
                entry,
                table: number,
                key: table.rank(&identity).unwrap_or(0),
                row: row?.as_bytes(),
                is_added,
            })
        };
        Some(half(change.before, false).into_iter().chain(half(change.after, true)))
    }

    /// Whether a change that names its other half comes from one update. A cascade may take its rows in any order.
    fn is_paired_rightly(&self, claim: &Claim, number: usize, change: &Change<'_>) -> bool {
        let Some(other_half) = change.other_half else { return true };
        let rows = [change.before, change.after].map(|row| Some(row.unwrap_or(other_half).as_bytes()));
        let has_update = |action: &Action| match action {
            Action::Rows(table, _, edits, _) if *table == number => edits.iter().any(|(before, after)| {
                [before, after].map(|image| image.as_ref().map(|image| &image.shown[..])) == rows
            }),
            _ => false,
        };
        self.entry_of(claim, change)
            .map(|entry| &self.database.entries[entry])
            .is_some_and(|entry| entry.has_cascade() || entry.actions.iter().any(has_update))
    }

    /// The entry of the log that made a change.
    fn entry_of(&self, claim: &Claim, change: &Change<'_>) -> Option<usize> {
        let binlog = &self.database.servers[claim.server];
        binlog.items[binlog.index_of(change.transaction?.end)?].entry
    }

    /// A takeover's first batch finds the first rows in the sink, and adds none.
    fn take_over(&self, claim: &mut Claim) -> Result<(), String> {
        self.witness.count(Situation::TookOver);
        self.witness.count_if(self.intent.may_skip_gap, Situation::Adopted);
        claim.took_over = true;
        if claim.executed != self.database.servers[0].items[0].executed {
            return Err("it does not stand where the takeover begins".to_owned());
        }
        for (table, shadow) in self.database.tables.iter().zip(&mut claim.shadows) {
            let Some(shadow) = shadow.as_mut().map(Arc::make_mut) else { continue };
            if shadow.told != Told::Copied || !shadow.rows.is_empty() {
                return Err(format!("a takeover copies {}", table.name));
            }
            for row in rows_at(table, &claim.executed, |_| true).into_iter().filter_map(Row::from_bytes) {
                shadow.insert(row)?;
            }
        }
        Ok(())
    }
}

fn describe(event: &Event<'_>) -> String {
    match event {
        Event::Change(Change { op: Op::Read, after, .. }) => format!("the copy of {after:?}"),
        Event::Change(change) => format!("{:?} from {:?} to {:?}", change.op, change.before, change.after),
        other => format!("{other:?}").chars().take_while(char::is_ascii_alphabetic).collect(),
    }
}
