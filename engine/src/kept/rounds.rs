//! Decides when tables are [rechecked](super::recheck): one at a time, in **rounds**.
//!
//! A table needs a recheck once a cascade may have reached it, and its checkpoint says so. One that differs is read again. A catch-up
//! waits for a round that begins after the stream has reached the log's end, and other rounds take a small share of the time.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::graph::{LinkId, NodeId, Write};
use super::ledger::Ledger;
use super::recheck::{Outcome, Recheck};
use super::rows::{KeptRows, Yield};
use super::{CascadeExpander, NextRunNeeds};
use crate::Result;
use crate::machine::{Input, Machine, Request, TableId, TableList};

/// Unless a catch-up waits for it, a round begins so many ticks after the last,
const REST_TICKS_MIN: u32 = 60;
/// and no sooner than so many times as long as that took.
const REST_FACTOR: u32 = 20;

#[derive(Debug, Default)]
pub(super) struct Rechecks {
    /// Whether the server of this run may skip a cascade. If not, an earlier one has left tables to recheck.
    pub(super) may_skip: bool,
    /// The cascades that the open transaction has reported.
    pub(super) reported: BTreeSet<(LinkId, Write)>,
    /// Whether rows may have been lost since it last looked, and the tables whose loss it has reported.
    pub(super) may_have_lost: bool,
    lost: BTreeSet<TableId>,
    round: Option<Round>,
    pub(super) current: Option<Recheck>,
    rest_ticks: u32,
    /// So many of the job's catch-ups have had their round.
    pub(super) catch_ups: u64,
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
            Some(round) => round.ticks += 1,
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

    fn count_right(&mut self, id: TableId) {
        self.round.iter_mut().for_each(|round| round.tables.retain(|own| *own != id));
    }

    /// Whether another table's recheck may begin.
    fn is_idle(&self) -> bool {
        self.current.is_none() && !self.is_asking
    }

    fn end_current(&mut self, ledger: Option<&mut Ledger>) {
        self.current.take().zip(ledger).into_iter().for_each(|(recheck, ledger)| recheck.end(ledger));
    }
}

impl CascadeExpander<'_> {
    /// Has it recheck tables if the server `may_skip` a cascade, or some still need that.
    pub(crate) fn plan_rechecks(&mut self, machine: &Machine, may_skip: bool, needs: &NextRunNeeds) {
        let tables = machine.table_lists().0;
        let mut lost = to_recheck(tables);
        if self.only_compares || !may_skip && lost.is_empty() {
            return;
        }
        // Those are read again from their start as it is, and to report one would end each run before it has.
        lost.retain(|id| tables[id].is_withheld);
        let catch_ups = needs.catch_ups;
        self.rows.rechecks =
            Some(Rechecks { may_skip, lost, catch_ups, rest_ticks: REST_TICKS_MIN, ..Rechecks::default() });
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
        let Some(node) = self.rechecked() else { return Ok(false) };
        let KeptRows { rechecks: Some(rechecks), ledger: Some(ledger), tables, page, .. } = &mut self.rows
        else {
            return Ok(false);
        };
        let (recheck, kept) = rechecks.current.as_mut().zip(tables[node].as_ref()).expect("it is rechecked");
        let outcome = recheck.step(kept, ledger, *page, machine.cursor().position)?;
        let Recheck { id, has_cascaded, .. } = *recheck;
        match outcome {
            Outcome::Waiting | Outcome::Working => return Ok(outcome == Outcome::Working),
            Outcome::Same => {
                rechecks.end_current(Some(ledger));
                rechecks.count_right(id);
                if !has_cascaded {
                    self.rows.yields.push_back(Yield::Input(Input::Recheck { table: id, is_needed: false }));
                }
            }
            Outcome::Different => {
                tracing::warn!("the server has skipped a cascade into {}", recheck.schema.name);
                self.rows.lose_below(node)?;
                self.rows.discard_with_ancestors(node)?;
            }
        }
        Ok(true)
    }

    /// The table that is being rechecked. That ends if its rows or its shape are not those that it began with.
    fn rechecked(&mut self) -> Option<NodeId> {
        let KeptRows { rechecks, graph, tables, ledger, .. } = &mut self.rows;
        let rechecks = rechecks.as_mut()?;
        let recheck = rechecks.current.as_ref()?;
        let node = graph.find(&recheck.schema.name).filter(|&node| {
            tables[node].as_ref().is_some_and(|kept| recheck.is_of(kept))
                && graph.nodes[node].schema().is_some_and(|schema| Arc::ptr_eq(schema, &recheck.schema))
        });
        if node.is_none() {
            rechecks.end_current(ledger.as_mut());
        }
        node
    }

    /// Turns to the round's next table that does not wait for its rows.
    fn begin_recheck(&mut self, machine: &Machine) -> bool {
        let KeptRows { rechecks, graph, tables: kept, ledger, .. } = &mut self.rows;
        let Some(rechecks) = rechecks.as_mut().filter(|own| own.is_idle()) else { return false };
        let tables = machine.table_lists().0;
        let due = rechecks.remaining(|id| tables.get(&id).is_some_and(|entry| entry.needs_recheck));
        rechecks.current = due.into_iter().find_map(|id| {
            let node = graph.find(&tables[&id].name)?;
            let (schema, kept) = graph.nodes[node].schema().zip(kept[node].as_ref())?;
            Some(Recheck::new(id, schema, kept, ledger.as_mut()?, machine.horizon()))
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
            inputs.extend(unwanted.into_iter().map(|table| Input::Recheck { table, is_needed: false }));
        }
        self.rows.yields.extend(inputs.into_iter().map(Yield::Input));
        Ok(!self.rows.yields.is_empty())
    }

    /// How many of the catch-ups that were `asked` for are served by a sink that holds `tables` at the log's end. Those that
    /// wait for rechecks get a round.
    pub(crate) fn serve_catch_ups(&mut self, machine: &Machine, tables: &TableList, asked: u64) -> u64 {
        let Some(rechecks) = &mut self.rows.rechecks else { return asked };
        // What a recheck has found may not have reached the sink.
        if tables != machine.table_lists().0 || !self.rows.yields.is_empty() {
            return 0;
        }
        if rechecks.catch_ups < asked {
            match to_recheck(tables) {
                due if due.is_empty() => rechecks.catch_ups = asked,
                due => rechecks.begin_round(due, asked),
            }
        }
        asked.min(rechecks.catch_ups)
    }

    /// The next thing to ask of the source for a recheck. Its answer goes to [`take_recheck_answer`](Self::take_recheck_answer).
    pub(crate) fn poll_recheck_request(&mut self, machine: &Machine) -> Option<Request> {
        self.rechecked().filter(|_| !self.rows.is_changed && self.fill.is_none())?;
        let rechecks = self.rows.rechecks.as_mut().filter(|rechecks| !rechecks.is_asking)?;
        let request =
            rechecks.current.as_mut()?.poll_request(machine.cursor().position, self.limits.chunk_rows);
        rechecks.is_asking = request.is_some();
        request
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
    tables.iter().filter(|(_, entry)| entry.needs_recheck).map(|(&id, _)| id).collect()
}
