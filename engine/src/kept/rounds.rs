//! Decides when tables are [rechecked](super::recheck): one at a time, in **rounds**.
//!
//! A table needs a recheck once a cascade may have reached it, and its checkpoint says so. One that differs is corrected. A catch-up
//! waits for a round that begins after the stream has reached the log's end, and other rounds take a small share of the time.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::cascade::Task;
use super::graph::{LinkId, NodeId, Write};
use super::known::is_whole;
use super::ledger::Ledger;
use super::recheck::{Outcome, Recheck};
use super::rows::{KeptRows, Yield};
use super::{CascadeExpander, NextRunNeeds};
use crate::Result;
use crate::machine::{Input, Machine, Progress, Request, TableId, TableList, Unconfirmed};

/// Unless a catch-up waits for it, a round begins so many ticks after the last,
const REST_TICKS_MIN: u32 = 60;
/// and no sooner than so many times as long as that took.
const REST_FACTOR: u32 = 20;

#[derive(Debug, Default)]
pub(super) struct Rechecks {
    /// The cascades that the open transaction has reported.
    pub(super) reported: BTreeSet<(LinkId, Write)>,
    /// Whether rows may have been lost since it last looked, and the tables whose loss it has reported.
    pub(super) may_have_lost: bool,
    lost: BTreeSet<TableId>,
    round: Option<Round>,
    pub(super) current: Option<Recheck>,
    /// Whether its corrections have a transaction open.
    pub(super) is_correcting: bool,
    rest_ticks: u32,
    /// So many of the job's catch-ups have had their round, and so many have also had its corrections committed.
    catch_ups: u64,
    pub(super) served: u64,
    /// The number of the kept rows' mark after the last corrections.
    corrected: u64,
    /// Whether a request is unanswered, even one of a recheck that has ended.
    is_asking: bool,
    /// Whether there may be a step to take that waits for nothing.
    pub(super) wants_turn: bool,
}

#[derive(Debug)]
struct Round {
    tables: BTreeSet<TableId>,
    catch_ups: u64,
    ticks: u32,
}

impl Rechecks {
    /// `due` are the tables that need a recheck.
    pub(super) fn tick(&mut self, due: impl FnOnce() -> BTreeSet<TableId>) {
        self.rest_ticks = self.rest_ticks.saturating_sub(1);
        match &mut self.round {
            Some(round) => round.ticks += u32::from(self.current.is_some()),
            None if self.rest_ticks == 0 => self.begin_round(due(), self.catch_ups),
            None => {}
        }
    }

    /// Begins a round for so many `catch_ups`, unless one is under way.
    fn begin_round(&mut self, tables: BTreeSet<TableId>, catch_ups: u64) {
        self.round.get_or_insert(Round { tables, catch_ups, ticks: 0 });
        self.wants_turn = true;
    }

    /// The tables that the round has yet to find right, of those that are `still_due`. It ends if there are none.
    fn remaining(&mut self, still_due: impl Fn(TableId) -> bool) -> Vec<TableId> {
        let Some(round) = &mut self.round else { return Vec::new() };
        round.tables.retain(|&id| still_due(id));
        let remaining = Vec::from_iter(round.tables.iter().copied());
        if let Some(round) = self.round.take_if(|_| remaining.is_empty()) {
            self.catch_ups = self.catch_ups.max(round.catch_ups);
            self.rest_ticks = REST_TICKS_MIN.max(round.ticks.saturating_mul(REST_FACTOR));
        }
        remaining
    }

    /// Takes note that the table may have just gone wrong. If a correction has done that, the round must put it right.
    pub(super) fn note_unconfirmed(&mut self, id: TableId) {
        self.current.iter_mut().for_each(|recheck| recheck.is_inconclusive |= recheck.id == id);
        self.round.iter_mut().for_each(|round| round.tables.extend(self.is_correcting.then_some(id)));
    }

    fn count_right(&mut self, id: TableId) {
        self.round.iter_mut().for_each(|round| round.tables.retain(|own| *own != id));
    }

    /// Whether another table's recheck may begin.
    fn is_idle(&self) -> bool {
        self.current.is_none() && !self.is_asking
    }

    fn end_current(&mut self, ledger: Option<&mut Ledger>) -> Result<()> {
        self.current.take().zip(ledger).map_or(Ok(()), |(recheck, ledger)| recheck.end(ledger))
    }
}

impl CascadeExpander<'_> {
    /// Has it recheck tables, if the server may skip a cascade.
    pub(crate) fn plan_rechecks(&mut self, machine: &Machine, needs: &NextRunNeeds) {
        if self.only_compares || !machine.origin().may_skip_cascades {
            return;
        }
        // Each run compares a withheld table from its start. Reporting it again would end the run first, and so would every later one.
        let tables = machine.table_lists().0;
        let mut lost = to_recheck(tables);
        lost.retain(|id| tables[id].is_withheld);
        let catch_ups = needs.catch_ups;
        self.rows.rechecks = Some(Rechecks {
            lost,
            catch_ups,
            served: catch_ups,
            rest_ticks: REST_TICKS_MIN,
            ..Rechecks::default()
        });
    }

    /// What the machine must be told before the source answers its `request`.
    pub(crate) fn before_reading_source(&self, machine: &Machine, request: &Request) -> Option<Input> {
        let Request::Read { id, .. } = request else { return None };
        let table = id.copy.table;
        let entry = self.rows.rechecks.as_ref().and_then(|_| machine.table_lists().0.get(&table))?;
        (entry.unconfirmed == Unconfirmed::KeptRows).then_some(Input::Unconfirmed(table, Unconfirmed::Sink))
    }

    /// Takes a step of the rechecks, which wait for any fill. Returns whether there was one.
    pub(super) fn go_on_rechecking(&mut self, machine: &Machine) -> Result<bool> {
        if self.rows.rechecks.is_none() || self.fill.is_none() && !std::mem::take(&mut self.may_check) {
            return Ok(false);
        }
        let has_stepped = self.fill.is_none() && (self.step_recheck(machine)? || self.begin_recheck(machine));
        self.rows.rechecks.iter_mut().for_each(|rechecks| rechecks.wants_turn = has_stepped);
        Ok(has_stepped)
    }

    fn step_recheck(&mut self, machine: &Machine) -> Result<bool> {
        let Some((node, transaction)) = self.rechecked()?.zip(machine.transaction_for_corrections()) else {
            return Ok(false);
        };
        let KeptRows { rechecks: Some(rechecks), ledger: Some(ledger), tables, page, .. } = &mut self.rows
        else {
            return Ok(false);
        };
        let (recheck, kept) = rechecks.current.as_mut().zip(tables[node].as_ref()).expect("it is rechecked");
        let outcome = recheck.step(kept, ledger, *page, machine.cursor().position)?;
        let Recheck { id, is_inconclusive, .. } = *recheck;
        let entry = &machine.table_lists().0[&id];
        match outcome {
            Outcome::Waiting => return Ok(false),
            Outcome::Working => {}
            Outcome::Same => {
                rechecks.end_current(Some(ledger))?;
                rechecks.count_right(id);
                let confirmed = (!is_inconclusive).then_some(Input::Unconfirmed(id, Unconfirmed::Nothing));
                self.rows.yields.extend(confirmed.map(Yield::Input));
            }
            // They may not fit what the sink has. The report may end the run, so the loss of the rows is saved first.
            Outcome::Corrections(_) if entry.unconfirmed == Unconfirmed::Sink => {
                self.rows.lose_below(node)?;
                self.mark()?.into_iter().for_each(|kept| self.rows.yields.push_front(Yield::Input(kept)));
            }
            Outcome::Corrections(changes) => {
                let (name, count) = (&entry.name, changes.len());
                tracing::warn!(
                    "correcting {count} of the rows of {name}: the server may have skipped a cascade"
                );
                rechecks.is_correcting = true;
                rechecks.reported.clear();
                self.rows.missed.clear();
                self.rows.yields.push_back(Yield::Input(Input::Begin(transaction)));
                self.tasks.push(Task::correct(node, changes));
            }
        }
        Ok(true)
    }

    /// Ends the transaction of some corrections, if one is open. Returns whether it was.
    pub(super) fn commit_corrections(&mut self) -> Result<bool> {
        if !self.rows.rechecks.as_mut().is_some_and(|own| std::mem::take(&mut own.is_correcting)) {
            return Ok(false);
        }
        if let Some((mark, rechecks)) = self.save()?.zip(self.rows.rechecks.as_mut()) {
            rechecks.corrected = mark.number;
            self.rows.yields.push_back(Yield::Input(Input::Kept(Some(mark))));
        }
        self.rows.yields.push_back(Yield::Input(Input::Commit));
        Ok(true)
    }

    /// The table that is being rechecked. That ends if a fill begins, or its rows or its shape are not those that it began with.
    fn rechecked(&mut self) -> Result<Option<NodeId>> {
        let KeptRows { rechecks, graph, tables, ledger, .. } = &mut self.rows;
        let Some(rechecks) = rechecks else { return Ok(None) };
        let Some(recheck) = &rechecks.current else { return Ok(None) };
        let node = graph.find(&recheck.schema.name).filter(|&node| {
            self.fill.is_none()
                && tables[node].as_ref().is_some_and(|kept| recheck.is_of(kept))
                && graph.nodes[node].schema().is_some_and(|schema| Arc::ptr_eq(schema, &recheck.schema))
        });
        if node.is_none() {
            rechecks.end_current(ledger.as_mut())?;
        }
        Ok(node)
    }

    /// Turns to the round's next table that is kept, and that the sink has whole.
    fn begin_recheck(&mut self, machine: &Machine) -> bool {
        let KeptRows { rechecks, graph, tables: kept, ledger, .. } = &mut self.rows;
        let Some(rechecks) = rechecks.as_mut().filter(|own| own.is_idle()) else { return false };
        let tables = machine.table_lists().0;
        let due =
            rechecks.remaining(|id| tables.get(&id).is_some_and(|entry| !entry.unconfirmed.is_nothing()));
        rechecks.current = due.into_iter().find_map(|id| {
            let entry = Some(&tables[&id]).filter(|entry| is_whole(entry))?;
            let kept = kept[graph.find(&entry.name)?].as_ref()?;
            Some(Recheck::new(id, entry.described.as_ref()?, kept, ledger.as_mut()?, machine.horizon()))
        });
        rechecks.current.is_some()
    }

    /// Has each table read again that has lost its kept rows before their recheck. Those that come from the source would say nothing
    /// of the sink's. Returns whether there was any.
    pub(super) fn report_lost(&mut self, machine: &Machine) -> Result<bool> {
        if !self.rows.rechecks.as_mut().is_some_and(|own| std::mem::take(&mut own.may_have_lost)) {
            return Ok(false);
        }
        let tables = machine.table_lists().0;
        let wanted = |id: &TableId| {
            self.rows.graph.find(&tables[id].name).filter(|&node| self.is_wanted(machine, node))
        };
        let is_had = |node: NodeId| match &self.rows.tables[node] {
            Some(_) => self.fill.as_ref().is_none_or(|fill| !fill.has(node)),
            None => self.is_restorable(machine, node),
        };
        let mut lost = to_recheck(tables);
        lost.retain(|id| !wanted(id).is_some_and(is_had));
        let unwanted = Vec::from_iter(lost.iter().copied().filter(|id| wanted(id).is_none()));
        let rechecks = self.rows.rechecks.as_mut().expect("they may have lost rows");
        let mut inputs = Vec::from_iter(lost.difference(&rechecks.lost).map(|&id| Input::Missed(id)));
        rechecks.lost = lost;
        if !unwanted.is_empty() {
            // No checkpoint may name their old rows, and vouch for them.
            inputs.extend(self.mark()?);
            inputs.extend(unwanted.into_iter().map(|table| Input::Unconfirmed(table, Unconfirmed::Nothing)));
        }
        self.rows.yields.extend(inputs.into_iter().map(Yield::Input));
        Ok(!self.rows.yields.is_empty())
    }

    /// How many of the catch-ups that were `asked` for are served by a sink that has got to `progress`, at the log's end. Those that
    /// wait for rechecks get a round.
    pub(crate) fn serve_catch_ups(&mut self, machine: &Machine, progress: &Progress, asked: u64) -> u64 {
        let Some(rechecks) = &mut self.rows.rechecks else { return asked };
        // What a recheck has found may not have reached the sink.
        let tables = &progress.tables;
        let is_corrected = progress.kept.map_or(0, |mark| mark.number) >= rechecks.corrected;
        if tables != machine.table_lists().0 || !is_corrected || !self.rows.yields.is_empty() {
            return 0;
        }
        if rechecks.catch_ups < asked {
            match to_recheck(tables) {
                due if due.is_empty() => rechecks.catch_ups = asked,
                due => rechecks.begin_round(due, asked),
            }
        }
        rechecks.served = rechecks.catch_ups;
        asked.min(rechecks.served)
    }

    /// The next thing to ask of the source for a recheck. Its answer goes to [`take_recheck_answer`](Self::take_recheck_answer).
    pub(crate) fn poll_recheck_request(&mut self, machine: &Machine) -> Result<Option<Request>> {
        let may_ask = self.rechecked()?.is_some() && !self.rows.is_changed;
        let Some(rechecks) = self.rows.rechecks.as_mut().filter(|own| may_ask && !own.is_asking) else {
            return Ok(None);
        };
        let position = machine.cursor().position;
        let request = rechecks.current.as_mut().and_then(|own| own.poll_request(position, &self.limits));
        rechecks.is_asking = request.is_some();
        Ok(request)
    }

    pub(crate) fn take_recheck_answer(&mut self, input: Input) -> Result<()> {
        let rechecks = self.rows.rechecks.as_mut().expect("they have asked");
        rechecks.is_asking = false;
        let current = rechecks.current.as_mut().zip(self.rows.ledger.as_mut());
        current.map_or(Ok(()), |(recheck, ledger)| recheck.take(ledger, input))
    }

    pub(crate) fn recheck_needs_snapshot(&self) -> bool {
        self.rows.rechecks.iter().flat_map(|rechecks| &rechecks.current).any(Recheck::needs_snapshot)
    }
}

pub(super) fn to_recheck(tables: &TableList) -> BTreeSet<TableId> {
    tables.iter().filter(|(_, entry)| !entry.unconfirmed.is_nothing()).map(|(&id, _)| id).collect()
}
