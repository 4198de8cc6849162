//! Applies events.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_engine::{Change, Commit, Error, ErrorKind, Event, Part, Result, Table, TableName, UniqueIndex};

use super::{Session, check_compaction, lost};
use crate::format::Mark;
use crate::state::{Found, Held, Log, Rows};

impl Session {
    pub(crate) fn write(&mut self, part: &Part) -> Result<()> {
        self.complete_ledger();
        self.seat_newcomers(part)?;
        self.begin_part()?;
        for event in part.events() {
            match event {
                Event::Change(change) => self.change(&change)?,
                Event::Schema(table) => self.begin_table(table, true)?,
                Event::Inherit(table) => self.begin_table(table, false)?,
                Event::Copied(table) => {
                    self.mark(&self.current(&table.name)?, table, Mark::Copied)?;
                    self.set_copying(&table.name, false);
                }
                Event::Reshape(reshape) => self.reshape(reshape)?,
                Event::Truncate(table) => {
                    let held = self.current(&table.name)?;
                    self.forget(&held, table, Mark::Truncate)?;
                    self.set_rows(&table.name, Rows::None);
                    let log = self.empty_log(&held)?;
                    self.ledger.set_log(&table.name, log);
                }
                // Consumers keep their rows until the new copy begins, so a table can be parked whatever ails its topic.
                Event::Recopy(table) => {
                    let is_empty = self.ledger.table(&table.name).is_some_and(|held| held.rows == Rows::None);
                    if !is_empty || self.lost.contains(&table.name) {
                        self.set_rows(&table.name, Rows::Stale);
                    }
                    self.set_copying(&table.name, true);
                }
                Event::Drop(table) => self.drop_table(table)?,
                other => {
                    return Err(Error::new(
                        ErrorKind::Sink,
                        format!("the Kafka sink does not know {other:?}"),
                    ));
                }
            }
        }
        Ok(())
    }

    fn begin_part(&mut self) -> Result<()> {
        self.scratch.begin_part(self.held().map_or(1, |held| held.number + 1));
        self.outlet.begin()
    }

    fn change(&mut self, change: &Change<'_>) -> Result<()> {
        let table = change.table;
        let stream = match self.streams.get_mut(&table.name) {
            Some(stream) if stream.is_for(table) => stream,
            _ => {
                let stream = self.stream(&self.current(&table.name)?, table)?;
                self.ledger.set_rows(&table.name, Rows::Current);
                self.streams.entry(table.name.clone()).insert_entry(stream).into_mut()
            }
        };
        stream.send(change, &self.run, &mut self.scratch, &mut self.outlet)
    }

    /// A table with a stream is taken to have current rows.
    pub(super) fn set_rows(&mut self, name: &TableName, rows: Rows) {
        self.streams.remove(name);
        self.ledger.set_rows(name, rows);
    }

    fn set_copying(&mut self, name: &TableName, is_copying: bool) {
        self.streams.remove(name);
        self.ledger.set_copying(name, is_copying);
    }

    /// The table's record, if the job may go on writing where that says.
    pub(super) fn current(&self, name: &TableName) -> Result<Held> {
        let Some(held) = self.ledger.table(name).filter(|held| held.rows != Rows::Stale) else {
            let cause = format!("the state topic has no current record of {name}");
            return Err(Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, "to go on,"));
        };
        if self.lost.contains(name) {
            return Err(lost(held));
        }
        self.settings.seat(name)?.check_unmoved(&held.seat, name)?;
        Ok(held.clone())
    }

    fn begin_table(&mut self, table: &Arc<Table>, is_copied: bool) -> Result<()> {
        let (name, seat) = (&table.name, self.settings.seat(&table.name)?);
        for other in self.ledger.tables().filter(|other| other.name != *name) {
            other.check_leaves_room(&seat, name)?;
        }
        let topic = &self.topics[&seat.topic];
        check_compaction(&seat, table, topic.is_compacted)?;
        let Some(&(claim, ref claimed)) = self.claims.own(self.run.job(), &seat) else {
            return Err(Error::new(
                ErrorKind::Outage,
                format!("another job has just taken the topic {}", seat.topic),
            ));
        };
        let (partitions, is_keyless, found) = (topic.partitions, table.is_keyless(), claimed.found);
        let rows = if is_copied { Rows::None } else { Rows::Current };
        let log = Some(Log::unknown(true));
        let mut new = Held {
            name: name.clone(),
            seat,
            claim,
            partitions,
            is_keyless,
            rows,
            is_copying: is_copied,
            log,
        };
        let old = self.ledger.table(name).cloned();
        let is_lost = self.lost.remove(name);
        if is_copied {
            let is_first = found == Found::Nothing && old.is_none();
            if found != Found::Nothing && old.as_ref().is_none_or(|old| old.claim != claim) {
                self.replace_found(&new, table)?;
            }
            match old {
                Some(old) if is_lost && old.seat.topic != new.seat.topic => {}
                Some(old) if is_lost => {
                    self.replace_own(Held { log: Some(Log::unknown(true)), ..old }, &new, table)?
                }
                Some(old) => self.replace_own(old, &new, table)?,
                None => {}
            }
            new.log = Some(match is_first {
                // None of its records is under way, so a job with many tables need not wait for each.
                true => Log::empty_at(self.first_offsets.get(&new.seat.topic).cloned().unwrap_or_default()),
                false => self.empty_log(&new)?,
            });
        }
        self.mark(&new, table, if is_copied { Mark::Schema } else { Mark::Inherit })?;
        self.streams.remove(name);
        self.ledger.set_table(new);
        Ok(())
    }

    /// A job that has started over never hears of a table that was dropped in the batches that were lost.
    pub(super) fn drop_orphans(&mut self, commit: &Commit) -> Result<()> {
        let progress = &commit.checkpoint().progress;
        if !progress.is_live() || std::mem::replace(&mut self.has_dropped_orphans, true) {
            return Ok(());
        }
        let known = BTreeSet::from_iter(progress.tables.values().map(|entry| &entry.name));
        let names = self.ledger.tables().map(|held| &held.name);
        let orphans =
            Vec::from_iter(names.filter(|name| !known.contains(name) && self.run.may_drop(name)).cloned());
        self.begin_part()?;
        orphans.into_iter().try_for_each(|name| {
            self.drop_table(&Arc::new(Table::new(name, Vec::new(), UniqueIndex::new("", Vec::new()))))
        })
    }

    fn drop_table(&mut self, table: &Arc<Table>) -> Result<()> {
        let name = &table.name;
        match self.ledger.table(name).cloned() {
            Some(held) if !self.lost.contains(name) => self.forget(&held, table, Mark::Drop)?,
            Some(held) if held.rows == Rows::Current => return Err(lost(&held)),
            _ => {}
        }
        self.lost.remove(name);
        self.streams.remove(name);
        self.ledger.remove_table(name);
        Ok(())
    }

    pub(super) fn mark(&mut self, held: &Held, table: &Arc<Table>, mark: Mark<'_>) -> Result<()> {
        self.marks += 1;
        let id = format!("{:016x}-{}-{}", self.run.job(), self.run.epoch(), self.marks);
        self.stream(held, table)?.mark(mark, &id, &self.run, &mut self.scratch, &mut self.outlet)
    }
}
