//! Works out the cascades that a source does not log, from the rows that they change.
//!
//! The **cascade expander** stands between the stream and the machine. It keeps the rows of each table that a foreign key
//! may change, and follows a parent's delete or update with its children's changes. So the machine sees the stream of a
//! source that logs them, and copies and compares such a table as it does any other.
//!
//! Until a table's rows are kept and exact, the machine shares its chunks with their [fill], or else is blocked from reading it. A
//! cascade that cannot be worked out is reported as missed, and the machine then has the table read again.

mod cascade;
mod fill;
mod graph;
mod known;
mod ledger;
mod log;
mod matching;
mod overtaken;
mod reader;
mod recheck;
mod rounds;
mod rows;
mod table;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

pub(crate) use graph::ancestors_of;
pub(crate) use ledger::Syncing;
pub(crate) use matching::{MatchKey, Unmatched};
pub(crate) use rows::Yield;

use self::cascade::{Cascades, Cause, Task};
use self::fill::{Fill, Recent};
use self::graph::{Captures, Graph, NodeId, State, column_named};
use self::known::{KnownTables, is_whole};
use self::ledger::Ledger;
use self::matching::Matcher;
use self::overtaken::Overtaking;
use self::reader::{Reader, matched};
use self::rounds::to_recheck;
use self::rows::KeptRows;
use self::table::{KeptTable, PageSize, Search};
use crate::machine::{Input, Limits, Machine, Request, SharedChunk, Stage, TableId};
use crate::source::{Changes, Chunk, Ddl, Effect, ForeignKey, Packed, Target, Window};
use crate::{BatchId, Filling, KeptStore, Position, Result, Row, Table, TableName};

/// A table with no key is kept for its copy once so many of its snapshots have met a write.
const SNAPSHOT_MISSES_MAX: u32 = 2;
/// No fill begins until there has been no unlogged write for so many ticks, since the next would spoil it.
const QUIET_TICKS: u32 = 2;

/// What one run has found that the next needs. It is found again after a crash.
#[derive(Debug, Default)]
pub(crate) struct NextRunNeeds {
    pub(crate) ancestors: BTreeSet<TableName>,
    kept: BTreeSet<TableName>,
    /// How many catch-ups have had their rechecks.
    catch_ups: u64,
}

pub(crate) struct CascadeExpander<'a> {
    rows: KeptRows<'a>,
    tasks: Vec<Task>,
    fill: Option<Fill>,
    reader: Reader,
    known_tables: KnownTables,
    captures: Captures<'a>,
    limits: Limits,
    only_compares: bool,
    unquiet_ticks: u32,
    /// The table with no key that the machine is reading from the kept rows.
    snapshot: Option<(TableName, Search)>,
    /// Whether a pass may check another page before the driver has had a turn.
    may_check: bool,
    /// The high mark of the machine's cuts. DDL up to there may have garbled them.
    cuts_high: Position,
}

impl<'a> CascadeExpander<'a> {
    pub(crate) fn new(
        captures: Captures<'a>,
        match_key: MatchKey<'a>,
        needs: &NextRunNeeds,
        limits: Limits,
        only_compares: bool,
    ) -> Self {
        let rows = KeptRows {
            graph: Graph::default(),
            ledger: None,
            tables: Vec::new(),
            matcher: Matcher::new(match_key),
            page: PageSize { rows: limits.chunk_rows, size_bytes: limits.part_bytes },
            yields: VecDeque::new(),
            requested: needs.kept.clone(),
            is_changed: true,
            missed: BTreeSet::new(),
            checks: limits.chunk_rows,
            applied: 0,
            has_cascaded: false,
            overtaking: Overtaking::default(),
            rechecks: None,
        };
        Self {
            rows,
            tasks: Vec::new(),
            fill: None,
            reader: Reader::new(limits),
            known_tables: KnownTables::default(),
            captures,
            limits,
            only_compares,
            unquiet_ticks: 0,
            snapshot: None,
            may_check: false,
            cuts_high: Position::default(),
        }
    }

    /// Takes up the rows as of the machine's start, but for those of the `to_verify` tables and their ancestors.
    pub(crate) fn open(
        &mut self,
        machine: &Machine,
        to_verify: &[TableId],
        store: impl FnOnce() -> Result<Box<dyn KeptStore>>,
    ) -> Result<()> {
        if machine.is_taking_over() {
            return Ok(());
        }
        self.known_tables.rebuild_graph(&mut self.rows, machine, self.captures, Vec::new())?;
        let mark = machine.progress().kept;
        let run = machine.view().batch;
        if mark.is_none() && !self.wants_rows(machine) {
            return Ok(());
        }
        let mut ledger = Ledger::open(store()?, mark, run, self.buffer_bytes(false))?;
        let tables = KeptTable::load_all(&mut ledger)?;
        ledger.keep_only(tables.iter().map(|table| table.generation).collect())?;
        self.fill =
            ledger.records(fill::RECORD)?.pop().map(|saved| Fill::resume(saved, self.recent(machine)));
        self.rows.requested.extend(tables.iter().map(|table| table.schema.name.clone()));
        self.rows.ledger = Some(ledger);
        self.known_tables.rebuild_graph(&mut self.rows, machine, self.captures, tables)?;
        for node in 0..self.rows.graph.nodes.len() {
            let graph = &self.rows.graph;
            // The counts of a table with no key are of no use without the snapshot that they began from.
            let is_cut_short = self.fill.iter().flat_map(Fill::members).any(|(name, _, ranges)| {
                *name == *graph.nodes[node].name
                    && !ranges.is_everything()
                    && graph.nodes[node].schema().is_some_and(|own| own.is_keyless())
            });
            if is_cut_short {
                self.rows.discard(node)?;
            } else if graph.nodes[node].delivered().is_some_and(|id| to_verify.contains(&id)) {
                self.rows.discard_with_ancestors(node)?;
            }
        }
        self.check_fill(machine)?;
        if !self.wants_rows(machine) {
            self.rows.ledger.take().map_or(Ok(()), Ledger::clear)?;
            self.rows.yields.push_back(Yield::Input(Input::Kept(None)));
        }
        Ok(())
    }

    /// The limit of the ledger's buffer. While a fill `is_shared`, the machine's chunks and batches take memory beside it.
    fn buffer_bytes(&self, is_shared: bool) -> usize {
        (if is_shared { 2 } else { 4 }) * self.limits.batch_bytes.min(self.limits.chunk_bytes)
    }

    fn recent(&self, machine: &Machine) -> Recent {
        Recent::new(machine.horizon(), self.limits.tail_bytes)
    }

    /// The tables whose rows are wanted, and that the sink can give exactly.
    pub(crate) fn restorable(&self, machine: &Machine) -> Vec<Arc<Table>> {
        self.lacking(machine)
            .filter(|&node| self.is_restorable(machine, node))
            .map(|node| Arc::clone(self.rows.schema(node)))
            .collect()
    }

    /// Begins to take one of those from the sink, or if that `can` not give it after all, has it filled.
    pub(crate) fn begin_restoring(&mut self, name: &TableName, can: bool) -> Result<()> {
        if !can {
            self.known_tables.unrestorable.insert(name.clone());
        }
        self.rows.graph.find(name).filter(|_| can).map_or(Ok(()), |node| self.rows.create(node, Vec::new()))
    }

    /// Takes some of its rows, each with how many there are of it, unless the server must be asked first.
    pub(crate) fn restore(&mut self, name: &TableName, rows: &[(Vec<u8>, u64)]) -> Result<Option<Unmatched>> {
        let node = self.rows.graph.find(name).expect("it is restorable");
        let each = || rows.iter().map(|(row, _)| Row(row));
        let unmatched = self.rows.check(node, each);
        if let Some((table, ledger, matcher)) = self.rows.open(node).filter(|_| unmatched.is_none()) {
            match table.schema.is_keyless() {
                true => rows.iter().try_for_each(|(row, count)| {
                    table.add(ledger, matcher, Row(row), *count as i64).map(drop)
                })?,
                false => table.add_all(ledger, matcher, each())?,
            }
            self.rows.matcher.trim();
        }
        Ok(unmatched)
    }

    /// Takes the answer to [`Yield::Ask`].
    pub(crate) fn learn(&mut self, asked: Unmatched, keys: &Packed) {
        self.rows.matcher.learn(asked, keys);
    }

    /// The schema under which it needs these changes of a table decoded, if it needs them.
    #[inline]
    pub(crate) fn interest(
        &self,
        name: &TableName,
        may_cascade: impl FnOnce() -> bool,
    ) -> Option<&Arc<Table>> {
        let node = self.rows.graph.find(name)?;
        let own = &self.rows.graph.nodes[node];
        own.schema().filter(|_| self.rows.tables[node].is_some() || !own.children.is_empty() && may_cascade())
    }

    /// Takes logged changes that it has an interest in. They come back from [`poll`](Self::poll), with their cascades.
    pub(crate) fn take_rows(&mut self, name: &TableName, changes: Changes, may_cascade: bool) {
        self.rows.matcher.trim();
        let node = self.rows.graph.find(name).expect("it has an interest in them");
        self.tasks.push(Task::Changes(node, changes, Cause::Logged { may_cascade }));
    }

    /// Looks at an input from the stream that the machine is about to take, and returns one that must come before it.
    #[inline]
    pub(crate) fn preview(&mut self, machine: &Machine, input: &Input) -> Result<Option<Input>> {
        // An ancestor that leads to no table now may do so again, so its foreign keys must not go stale.
        if self.rows.graph.nodes.is_empty()
            && self.rows.ledger.is_none()
            && machine.table_lists().1.is_empty()
        {
            return Ok(None);
        }
        match input {
            Input::Begin(transaction) => {
                self.rows.missed.clear();
                self.rows.has_cascaded = false;
                self.rows.overtaking = Overtaking::in_transaction(transaction.end);
                if let Some(fill) = &mut self.fill {
                    self.reader.visibility.take_transaction(machine.cursor().position, transaction.end);
                    fill.recent.now = transaction.end;
                    fill.reported.clear();
                }
                if let Some(rechecks) = &mut self.rows.rechecks {
                    rechecks.reported.clear();
                    let visibility = rechecks.current.iter_mut().map(|recheck| &mut recheck.visibility);
                    visibility
                        .for_each(|own| own.take_transaction(machine.cursor().position, transaction.end));
                }
            }
            Input::Ddl(ddl) => self.take_ddl(machine, ddl)?,
            Input::Gap { .. } if !self.only_compares => {
                (0..self.rows.tables.len()).try_for_each(|node| self.rows.discard(node))?;
                self.check_fill(machine)?;
                return self.mark();
            }
            Input::Commit => return self.mark(),
            _ => {}
        }
        Ok(None)
    }

    fn mark(&mut self) -> Result<Option<Input>> {
        Ok(self.save()?.map(|mark| Input::Kept(Some(mark))))
    }

    /// Gives the present state a name, if it has changed since the last.
    fn save(&mut self) -> Result<Option<BatchId>> {
        self.fill.iter_mut().try_for_each(|fill| fill.save(&mut self.rows))?;
        Ok(self.rows.ledger.as_mut().and_then(Ledger::mark))
    }

    fn take_ddl(&mut self, machine: &Machine, Ddl { target, effect }: &Ddl) -> Result<()> {
        self.rows.is_changed = true;
        let graph = &self.rows.graph;
        for node in
            Vec::from_iter((0..graph.nodes.len()).filter(|&node| target.covers(&graph.nodes[node].name)))
        {
            match effect {
                Effect::Reshape(reshape) => {
                    let fill = self.fill.as_mut().filter(|fill| fill.has(node));
                    // The machine drops its reads, and keeps its ranges. A shared fill must do the same.
                    let may_reshape = fill.as_ref().is_none_or(|fill| fill.shared.is_some());
                    fill.into_iter().for_each(|fill| fill.recent.forget(fill.recent.now));
                    let kept = self.rows.tables[node]
                        .as_mut()
                        .zip(self.rows.ledger.as_mut())
                        .filter(|_| may_reshape);
                    if !kept.map_or(Ok(false), |(table, ledger)| table.reshape(ledger, reshape))? {
                        self.rows.discard(node)?;
                    }
                }
                Effect::Truncate if self.is_wanted(machine, node) => self.rows.create(node, Vec::new())?,
                Effect::UnloggedWrite(_) if !self.only_compares => {
                    self.unquiet_ticks = QUIET_TICKS;
                    // It may have cascaded too.
                    for below in self.rows.graph.relatives(node, false, |_| true) {
                        self.rows.discard(below)?;
                        let below = &self.rows.graph.nodes[below];
                        if below.delivered().is_some() && !target.covers(&below.name) {
                            let ddl = Ddl {
                                target: Target::Table(TableName::clone(&below.name)),
                                effect: effect.clone(),
                            };
                            self.rows.yields.push_back(Yield::Input(Input::Ddl(ddl)));
                        }
                    }
                }
                _ => {}
            }
        }
        // A foreign key follows its parent, and the parent's columns, to their new names.
        let is_stale = |key: &&ForeignKey| match effect {
            _ if !target.covers(&key.parent) => false,
            Effect::Drop | Effect::Replace(_) => true,
            Effect::Reshape(reshape) => key.parent_columns.iter().any(|name| {
                let now =
                    column_named(reshape.after(), name).and_then(|column| reshape.columns().nth(column));
                now != column_named(reshape.before(), name).map(Filling::Was)
            }),
            Effect::CreateIfAbsent | Effect::Truncate | Effect::UnloggedWrite(_) => false,
        };
        let (tables, ancestors, _) = machine.table_lists();
        for table in tables.values().chain(ancestors.values()).filter_map(|entry| entry.in_force()) {
            let is_ended = target.covers(&table.name) && !matches!(effect, Effect::Reshape(_));
            if let Some(key) = table.foreign_keys.iter().find(is_stale).filter(|_| !is_ended) {
                let effect = Effect::Replace(format!(
                    "DDL on {} may have changed its foreign key {}",
                    key.parent, key.name
                ));
                let ddl = Ddl { target: Target::Table(table.name.clone()), effect };
                self.rows.yields.push_back(Yield::Input(Input::Ddl(ddl)));
            }
        }
        Ok(())
    }

    /// Whether the stream must wait for it.
    #[inline]
    pub(crate) fn is_busy(&self) -> bool {
        let is_correcting = self.rows.rechecks.as_ref().is_some_and(|rechecks| rechecks.is_correcting);
        !self.tasks.is_empty() || !self.rows.yields.is_empty() || self.reader.holds_stream() || is_correcting
    }

    /// The next thing that is due before the stream's next step. The machine must want the stream.
    pub(crate) fn poll(&mut self, machine: &Machine) -> Result<Option<Yield>> {
        loop {
            if let Some(next) = self.rows.yields.pop_front() {
                return Ok(Some(next));
            }
            if let Some(task) = self.tasks.pop() {
                let Self { rows, fill, tasks, .. } = self;
                let captured = machine.table_lists().0;
                Cascades { rows, fill: fill.as_mut(), tasks, is_lenient: self.only_compares, captured }
                    .run(task)?;
            } else if let Some(input) = self.reconcile(machine)? {
                return Ok(Some(Yield::Input(input)));
            } else if self.rows.yields.is_empty() && !self.commit_corrections()? {
                if self.rows.ledger.is_none() && self.rows.rechecks.is_none() || !machine.is_at_boundary() {
                    return Ok(None);
                }
                if !self.report_lost(machine)?
                    && !self.go_on_filling(machine)?
                    && !self.go_on_rechecking(machine)?
                {
                    return Ok(self.mark()?.map(Yield::Input));
                }
            }
        }
    }

    /// Returns whether it has done something.
    fn go_on_filling(&mut self, machine: &Machine) -> Result<bool> {
        let Some(fill) = &mut self.fill else { return Ok(false) };
        if let Some(table) = fill.shared {
            return machine
                .shared_chunk(table)
                .map_or(Ok(false), |chunk| self.take_shared(table, &chunk).map(|()| true));
        }
        if fill.unread().is_some() {
            return self.reader.merge(&mut self.rows, fill, machine.cursor().position, &mut self.tasks);
        }
        if !std::mem::take(&mut self.may_check) {
            return Ok(false);
        }
        if fill.end_pass(&mut self.rows, &mut self.tasks)? {
            self.end_fill()?;
        }
        Ok(true)
    }

    /// Takes one of the machine's chunks into a shared fill.
    fn take_shared(&mut self, table: TableId, chunk: &SharedChunk<'_>) -> Result<()> {
        let fill = self.fill.as_mut().expect("it is shared");
        let node = fill.nodes[0];
        if chunk.low < fill.recent.floor {
            // It has lost track of the cascades since, so the machine must wait for a later low mark.
            self.rows.yields.push_back(Yield::Input(Input::Share(Some(table))));
            return Ok(());
        }
        let Some(read) = matched(&mut self.rows, node, chunk.rows) else { return Ok(()) };
        let is_whole = fill.take_chunk(&mut self.rows, node, &read, chunk.low, &mut self.tasks)?;
        self.rows.matcher.trim();
        if is_whole {
            fill.count_read(node, chunk.range.clone());
        }
        if fill.unread().is_none() {
            self.end_fill()?;
        }
        let kept = self.save()?;
        self.rows.yields.push_back(Yield::Input(Input::Taken { table, is_whole, kept }));
        Ok(())
    }

    fn end_fill(&mut self) -> Result<()> {
        self.fill = None;
        self.rows.is_changed = true;
        self.reader.cancel();
        self.rows.ledger.as_mut().map_or(Ok(()), |ledger| ledger.set_record(fill::RECORD, None::<&()>))
    }

    /// Lets it do a bounded piece of the work that waits for nothing.
    pub(crate) fn give_turn(&mut self) {
        self.may_check = true;
    }

    /// Whether it has such work.
    pub(crate) fn wants_turn(&self) -> bool {
        self.fill.as_ref().is_some_and(|fill| fill.unread().is_none())
            || self.rows.rechecks.as_ref().is_some_and(|rechecks| rechecks.wants_turn)
    }

    pub(crate) fn tick(&mut self, machine: &Machine) {
        self.rows.rechecks.iter_mut().for_each(|own| own.tick(|| to_recheck(machine.table_lists().0)));
        // Where there are too many to check them all, a small sample serves.
        let applied = std::mem::take(&mut self.rows.applied);
        let most = self.limits.chunk_rows;
        self.rows.checks = if applied > most { most.div_ceil(32) } else { most };
        self.rows.is_changed |= self.unquiet_ticks == 1;
        self.unquiet_ticks = self.unquiet_ticks.saturating_sub(1);
    }

    /// The next thing to ask of the source for a fill. Its answer goes to [`take_answer`](Self::take_answer).
    pub(crate) fn poll_request(&mut self, machine: &Machine) -> Option<Request> {
        let fill = self.fill.as_mut().filter(|_| !self.rows.is_changed)?;
        if let Some(table) = fill.shared {
            fill.recent.forget(machine.shared_low_mark(table));
            return None;
        }
        self.reader.poll(&self.rows, fill, machine.cursor().position, machine.horizon())
    }

    pub(crate) fn take_answer(&mut self, input: Input) -> Result<()> {
        self.reader.take(input)
    }

    /// Whether the snapshot that it asked for is still needed.
    pub(crate) fn needs_snapshot(&self) -> bool {
        self.reader.needs_snapshot()
    }

    pub(crate) fn has_rows(&self) -> bool {
        self.rows.ledger.is_some()
    }

    pub(crate) fn note_cuts(&mut self, high: Position) {
        self.cuts_high = self.cuts_high.max(high);
    }

    /// Answers the machine's request for rows from the kept ones, if it can. They stand at the stream's very position.
    pub(crate) fn answer(&mut self, machine: &Machine, request: &Request) -> Result<Option<Input>> {
        let exact = |expander: &Self, name: &TableName| {
            let node = expander.rows.graph.find(name).filter(|&node| expander.rows.tables[node].is_some());
            node.filter(|&node| expander.fill.as_ref().is_none_or(|fill| !fill.has(node)))
        };
        let (low, high) = (machine.horizon(), machine.horizon());
        let size = PageSize { rows: self.limits.chunk_rows, size_bytes: self.limits.chunk_bytes };
        Ok(match request {
            // A verification has its rows from the sink.
            Request::OpenSnapshot { table, missed } if !self.only_compares => {
                self.snapshot = exact(self, &table.name).map(|_| (table.name.clone(), Search::default()));
                let gives_up = self.snapshot.is_none() && *missed >= SNAPSHOT_MISSES_MAX;
                if gives_up {
                    self.rows.requested.insert(table.name.clone());
                    self.rows.is_changed = true;
                }
                (gives_up || self.snapshot.is_some()).then_some(Input::Window(Window {
                    opened: !gives_up,
                    low,
                    high,
                }))
            }
            Request::Read { id, table, range, .. } if !self.only_compares && !self.rows.is_changed => {
                let kept = exact(self, &table.name).and_then(|node| self.rows.open(node));
                let rows = kept.map_or(Ok(None), |(table, ledger, _)| table.range(ledger, range, size))?;
                let high = high.max(self.cuts_high);
                rows.map(|rows| Input::Chunk { id: *id, chunk: Chunk { rows, rest: None, high } })
            }
            Request::Page if self.snapshot.is_some() => {
                let node = self.snapshot.as_ref().and_then(|(name, _)| exact(self, name));
                let (table, ledger, _) =
                    node.and_then(|node| self.rows.open(node)).expect("losing them ends the snapshot");
                let page =
                    self.snapshot.as_mut().map(|(_, search)| search.next(table, ledger, size)).transpose()?;
                Some(Input::Page(page.filter(|page| !page.is_empty())))
            }
            _ => None,
        })
    }

    /// Begins to make the rows that a checkpoint names durable. That must end before the checkpoint is saved.
    pub(crate) fn sync(&mut self, mark: Option<BatchId>) -> Result<Option<Syncing>> {
        self.rows.ledger.as_mut().zip(mark).map_or(Ok(None), |(ledger, mark)| ledger.sync(mark))
    }

    /// Says that no earlier checkpoint is likely to be needed. If one is, the rows are built again.
    pub(crate) fn forget_before(&mut self, mark: Option<BatchId>) -> Result<()> {
        self.rows.ledger.as_mut().zip(mark).map_or(Ok(()), |(ledger, mark)| ledger.forget_before(mark))
    }

    /// Whether the run should end here, so that the next has more ancestors, a store, or rows from the sink.
    #[inline]
    pub(crate) fn needs_new_run(&self, machine: &Machine) -> bool {
        self.known_tables.needs_new_run && machine.is_at_boundary() && self.rows.yields.is_empty()
    }

    /// Adds what the next run needs.
    pub(crate) fn pass_on(&self, needs: &mut NextRunNeeds) {
        needs.kept.clone_from(&self.rows.requested);
        self.rows.rechecks.iter().for_each(|rechecks| needs.catch_ups = rechecks.served);
    }

    fn is_wanted(&self, machine: &Machine, node: NodeId) -> bool {
        let own = &self.rows.graph.nodes[node];
        let awaits_snapshot =
            |id: TableId| self.rows.schema(node).is_keyless() && !is_whole(&machine.table_lists().0[&id]);
        let has_reason = || !own.parents.is_empty() || own.delivered().is_some_and(awaits_snapshot);
        own.schema().is_some()
            && (self.rows.graph.needs_rows(node) || self.rows.requested.contains(&*own.name) && has_reason())
    }

    fn wants_rows(&self, machine: &Machine) -> bool {
        (0..self.rows.tables.len()).any(|node| self.is_wanted(machine, node))
    }

    /// The tables whose rows are wanted and could be had.
    fn lacking(&self, machine: &Machine) -> impl Iterator<Item = NodeId> {
        let lacks = move |&node: &NodeId| {
            self.rows.tables[node].is_none()
                && !self.known_tables.below_unreadable.contains(&node)
                && self.is_wanted(machine, node)
        };
        (0..self.rows.tables.len()).filter(lacks)
    }

    fn is_restorable(&self, machine: &Machine, node: NodeId) -> bool {
        let own = &self.rows.graph.nodes[node];
        own.delivered().filter(|_| !self.known_tables.unrestorable.contains(&*own.name)).is_some_and(|id| {
            let entry = &machine.table_lists().0[&id];
            machine.is_comparable(id)
                && entry.stage == Stage::Live
                && (!entry.is_being_verified || self.only_compares)
        })
    }

    /// The wanted tables that both lead to `node` and follow from it, and all that lead to it.
    fn cycle(&self, machine: &Machine, node: NodeId) -> (Vec<NodeId>, BTreeSet<NodeId>) {
        let [above, below] = [true, false]
            .map(|upward| self.rows.graph.relatives(node, upward, |node| self.is_wanted(machine, node)));
        (above.intersection(&below).copied().collect(), above)
    }

    /// Gives up a fill that has lost rows, or whose tables are no longer just those of a cycle.
    fn check_fill(&mut self, machine: &Machine) -> Result<()> {
        let Some(fill) = &mut self.fill else { return Ok(()) };
        let is_whole = fill.attach(&self.rows);
        let is_shared = fill.shared.is_some();
        let mut nodes = fill.nodes.clone();
        nodes.sort_unstable();
        if is_whole && self.cycle(machine, nodes[0]).0 == nodes {
            return Ok(());
        }
        // A shared fill has delivered its cascades, and the open transaction may yet log those rows too.
        if is_shared && self.rows.has_cascaded && !machine.is_at_boundary() {
            nodes.iter().for_each(|&node| self.rows.report(node));
        }
        nodes.into_iter().try_for_each(|node| self.rows.discard(node))?;
        self.end_fill()
    }

    /// Catches up with any change to the tables or their rows, and returns the next input that the machine must take at once.
    #[inline]
    pub(crate) fn reconcile(&mut self, machine: &Machine) -> Result<Option<Input>> {
        if !self.tasks.is_empty() || machine.is_taking_over() {
            return Ok(None);
        }
        let is_outdated = self.known_tables.is_outdated(machine, &self.rows.requested);
        let is_due = self.rows.is_changed || self.known_tables.is_fill_due && machine.is_at_boundary();
        if is_outdated || is_due { self.adjust(machine, is_outdated) } else { Ok(None) }
    }

    fn adjust(&mut self, machine: &Machine, is_outdated: bool) -> Result<Option<Input>> {
        if is_outdated || self.rows.requested.iter().any(|name| self.rows.graph.find(name).is_none()) {
            self.known_tables.rebuild_graph(&mut self.rows, machine, self.captures, Vec::new())?;
        }
        self.rows.rechecks.iter_mut().for_each(|rechecks| rechecks.may_have_lost = true);
        let graph = &self.rows.graph;
        for link in &graph.links {
            if let State::Refused(error) = &graph.nodes[link.parent].state {
                return Err(link.key.unfollowed(&graph.nodes[link.child].name, error));
            }
        }
        for node in 0..self.rows.tables.len() {
            if self.known_tables.below_unreadable.contains(&node) {
                self.rows.lose(node)?;
            } else if !self.is_wanted(machine, node) {
                self.rows.discard(node)?;
            }
        }
        self.check_fill(machine)?;

        let lacking = BTreeSet::from_iter(self.lacking(machine));
        let needs_rows = |&node: &NodeId| self.rows.ledger.is_none() || self.is_restorable(machine, node);
        self.known_tables.needs_new_run =
            !self.only_compares && (lacking.iter().any(needs_rows) || self.lacks_ancestor(machine));
        self.known_tables.is_fill_due = !lacking.is_empty()
            && !self.known_tables.needs_new_run
            && self.fill.is_none()
            && self.unquiet_ticks == 0
            && self.rows.ledger.is_some();
        // A fill empties its whole cycle, whose exact rows must yet show what the open transaction's cascades have overtaken.
        if machine.is_at_boundary() && std::mem::take(&mut self.known_tables.is_fill_due) {
            self.begin_fill(machine, &lacking)?;
        }
        let shared = self.share_fill(machine);
        self.rows.is_changed = std::mem::replace(&mut self.known_tables.shared, shared) != shared;
        if self.rows.is_changed {
            let limit_bytes = self.buffer_bytes(shared.is_some());
            self.rows.ledger.iter_mut().for_each(|ledger| ledger.set_limit(limit_bytes));
            return Ok(Some(Input::Share(shared)));
        }

        // A verification gets no new run, and so no store. It passes over a table that a cascade reaches.
        let awaited = lacking.iter().filter(|_| !self.only_compares || self.rows.ledger.is_some());
        let unready = awaited
            .chain(&self.known_tables.below_unreadable)
            .chain(self.fill.iter().flat_map(|fill| &fill.nodes));
        let blocked = Vec::from_iter(BTreeSet::from_iter(
            unready
                .filter_map(|&node| self.rows.graph.nodes[node].delivered())
                .filter(|&id| Some(id) != shared),
        ));
        Ok((blocked != self.known_tables.blocked).then(|| {
            self.known_tables.blocked.clone_from(&blocked);
            Input::Block(blocked)
        }))
    }

    /// Has the fill take the machine's chunks if it can, and returns their table.
    fn share_fill(&mut self, machine: &Machine) -> Option<TableId> {
        // A fill cannot tell a row that it has yet to read from one that a skipped cascade has made it delete.
        let fill = self.fill.as_mut().filter(|_| !self.only_compares && self.rows.rechecks.is_none())?;
        fill.shared = fill.shareable(&self.rows, machine);
        fill.shared.inspect(|_| self.reader.cancel())
    }

    fn lacks_ancestor(&self, machine: &Machine) -> bool {
        let (tables, ancestors, _) = machine.table_lists();
        let known: BTreeMap<_, _> = ancestors.values().map(|entry| (&entry.name, entry.in_force())).collect();
        let parked =
            BTreeSet::from_iter(tables.values().filter(|entry| entry.is_suspended).map(|entry| &entry.name));
        let schemas = tables.values().filter_map(|entry| entry.in_force());
        let is_delivered = |name: &TableName| (self.captures)(name) && !parked.contains(name);
        let schema = |name: &TableName| -> Option<&Arc<Table>> { known.get(name).copied().flatten() };
        ancestors_of(schemas, is_delivered, schema).iter().any(|name| !known.contains_key(name))
    }

    /// Parents come first, since a cascade through rows that are not kept yet would spoil the fill. A table waits for
    /// the schemas of all above it, which may yet put it in a cycle.
    fn begin_fill(&mut self, machine: &Machine, lacking: &BTreeSet<NodeId>) -> Result<()> {
        let is_clear =
            |&node: &NodeId| self.cycle(machine, node).1.is_disjoint(&self.known_tables.below_unreadable);
        let Some(mut node) = lacking.iter().copied().find(is_clear) else { return Ok(()) };
        let nodes = loop {
            let (cycle, above) = self.cycle(machine, node);
            match above.into_iter().find(|above| lacking.contains(above) && !cycle.contains(above)) {
                Some(above) => node = above,
                None => break cycle,
            }
        };
        let recent = self.recent(machine);
        let mut fill = Fill::begin(&mut self.rows, nodes, recent)?;
        assert!(fill.attach(&self.rows), "a new fill has its rows");
        self.fill = Some(fill);
        Ok(())
    }
}
