//! Brings the kept rows into line with the machine's tables: which are wanted, which are lost, and which are filled next.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use super::fill::Fill;
use super::graph::{Graph, NodeId, State};
use super::rows::KeptRows;
use super::table::KeptTable;
use super::{Captures, Keeper, ancestors_of};
use crate::machine::{Entry, Input, Machine, Stage, TableId, TableList};
use crate::{Result, Table, TableName};

/// What the keeper last knew of the machine's tables.
#[derive(Debug, Default)]
pub(super) struct Stock {
    table_lists: Option<(Seen, Seen, bool)>,
    /// The tables that a parent whose changes cannot be read may change.
    blind: BTreeSet<NodeId>,
    barred: Vec<TableId>,
    /// The tables that the sink could not give in this run.
    pub(super) unrestorable: BTreeSet<TableName>,
    pub(super) needs_new_run: bool,
}

/// A roster as it was. If this shared it, the machine would have to copy it at each change.
#[derive(Debug)]
struct Seen {
    list: Weak<BTreeMap<TableId, Arc<Entry>>>,
    entries: Vec<(TableId, Arc<Entry>)>,
}

impl Seen {
    fn of(list: &TableList) -> Self {
        let entries = list.iter().map(|(&id, entry)| (id, Arc::clone(entry))).collect();
        Self { list: Arc::downgrade(list), entries }
    }

    /// Catches up with `list`, as long as each entry that has changed `is_alike`. Returns whether all are.
    fn follow(&mut self, list: &TableList, is_alike: impl Fn(&Entry, &Entry) -> bool) -> bool {
        if self.list.as_ptr() == Arc::as_ptr(list) {
            return true;
        }
        self.list = Arc::downgrade(list);
        self.entries.len() == list.len()
            && self.entries.iter_mut().zip(list.iter()).all(|((old_id, old), (id, new))| {
                old_id == id
                    && (Arc::ptr_eq(old, new)
                        || is_alike(&std::mem::replace::<Arc<_>>(old, Arc::clone(new)), new))
            })
    }
}

fn is_whole(entry: &Entry) -> bool {
    entry.stage == Stage::Live && !entry.is_being_verified
}

impl Stock {
    /// Whether the machine's tables have changed in a way that matters. Most changes are the ends of copies.
    fn is_outdated(&mut self, machine: &Machine, wished: &BTreeSet<TableName>) -> bool {
        let (tables, ancestors, is_surveyed) = machine.table_lists();
        let Some(old) = &mut self.table_lists else { return true };
        let traits = |entry: &Entry| {
            let is_done = wished.contains(&entry.name) && is_whole(entry);
            (entry.in_force().map(Arc::as_ptr), entry.is_at_rest(), entry.refusal.is_some(), is_done)
        };
        let is_alike = |old: &Entry, new: &Entry| old.name == new.name && traits(old) == traits(new);
        let is_current =
            old.2 == is_surveyed && old.0.follow(tables, is_alike) && old.1.follow(ancestors, is_alike);
        self.table_lists.take_if(|_| !is_current);
        !is_current
    }

    /// Draws the graph anew, and gives each node its rows, or any of `loaded`, if they still fit it.
    pub(super) fn draw(
        &mut self,
        rows: &mut KeptRows<'_>,
        machine: &Machine,
        captures: Captures<'_>,
        loaded: Vec<KeptTable>,
    ) -> Result<()> {
        let (tables, ancestors, is_surveyed) = machine.table_lists();
        self.table_lists = Some((Seen::of(tables), Seen::of(ancestors), is_surveyed));
        let old = std::mem::take(&mut rows.tables).into_iter().flatten().chain(loaded);
        rows.graph = Graph::new(machine.table_lists(), rows.wished.iter(), captures);
        (rows.tables, self.blind) = (vec![None; rows.graph.nodes.len()], rows.graph.blind());
        rows.missed.clear();
        for table in old {
            let fits = |&node: &NodeId| {
                rows.graph.nodes[node].schema().is_some_and(|schema| {
                    let (searched, only) = rows.layout(node);
                    table.serves(schema, &searched, only.as_deref())
                })
            };
            match (rows.graph.find(&table.schema.name).filter(fits), &mut rows.ledger) {
                (Some(node), _) => rows.tables[node] = Some(table),
                (None, Some(ledger)) => table.discard(ledger)?,
                (None, None) => {}
            }
        }
        Ok(())
    }
}

impl Keeper<'_> {
    pub(super) fn is_wanted(&self, machine: &Machine, node: NodeId) -> bool {
        let own = &self.rows.graph.nodes[node];
        let awaits_scan =
            |id: TableId| self.rows.schema(node).is_keyless() && !is_whole(&machine.table_lists().0[&id]);
        let has_reason = || !own.parents.is_empty() || own.delivered().is_some_and(awaits_scan);
        own.schema().is_some()
            && (self.rows.graph.needs_rows(node) || self.rows.wished.contains(&*own.name) && has_reason())
    }

    pub(super) fn wants_rows(&self, machine: &Machine) -> bool {
        (0..self.rows.tables.len()).any(|node| self.is_wanted(machine, node))
    }

    /// The tables whose rows are wanted and could be had.
    pub(super) fn lacking(&self, machine: &Machine) -> impl Iterator<Item = NodeId> {
        let lacks = move |&node: &NodeId| {
            self.rows.tables[node].is_none()
                && !self.stock.blind.contains(&node)
                && self.is_wanted(machine, node)
        };
        (0..self.rows.tables.len()).filter(lacks)
    }

    pub(super) fn is_restorable(&self, machine: &Machine, node: NodeId) -> bool {
        let own = &self.rows.graph.nodes[node];
        own.delivered().filter(|_| !self.stock.unrestorable.contains(&*own.name)).is_some_and(|id| {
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
    pub(super) fn check_fill(&mut self, machine: &Machine) -> Result<()> {
        let Some(fill) = &mut self.fill else { return Ok(()) };
        let (is_whole, mut nodes) = (fill.attach(&self.rows), fill.nodes.clone());
        nodes.sort_unstable();
        if is_whole && self.cycle(machine, nodes[0]).0 == nodes {
            return Ok(());
        }
        nodes.into_iter().try_for_each(|node| self.rows.discard(node))?;
        self.end_fill()
    }

    /// Catches up with any change to the tables or their rows, and returns an input that the machine must take at once.
    #[inline]
    pub(crate) fn take_stock(&mut self, machine: &Machine) -> Result<Option<Input>> {
        if !self.tasks.is_empty() || machine.is_taking_over() {
            return Ok(None);
        }
        let is_outdated = self.stock.is_outdated(machine, &self.rows.wished);
        if is_outdated || self.rows.is_changed { self.adjust(machine, is_outdated) } else { Ok(None) }
    }

    fn adjust(&mut self, machine: &Machine, is_outdated: bool) -> Result<Option<Input>> {
        if is_outdated || self.rows.wished.iter().any(|name| self.rows.graph.find(name).is_none()) {
            self.stock.draw(&mut self.rows, machine, self.captures, Vec::new())?;
        }
        let graph = &self.rows.graph;
        for link in &graph.links {
            if let State::Refused(error) = &graph.nodes[link.parent].state {
                return Err(link.key.unfollowed(&graph.nodes[link.child].name, error));
            }
        }
        for node in 0..self.rows.tables.len() {
            if self.stock.blind.contains(&node) {
                self.rows.lose(node)?;
            } else if !self.is_wanted(machine, node) {
                self.rows.discard(node)?;
            }
        }
        self.check_fill(machine)?;

        let lacking = BTreeSet::from_iter(self.lacking(machine));
        let needs_rows = |&node: &NodeId| self.rows.ledger.is_none() || self.is_restorable(machine, node);
        self.stock.needs_new_run =
            !self.only_compares && (lacking.iter().any(needs_rows) || self.lacks_ancestor(machine));
        if !self.stock.needs_new_run
            && self.fill.is_none()
            && self.unquiet_ticks == 0
            && self.rows.ledger.is_some()
        {
            self.begin_fill(machine, &lacking)?;
        }
        self.rows.is_changed = false;

        // A verification gets no new run, and so no store. It passes over a table that a cascade reaches.
        let awaited = lacking.iter().filter(|_| !self.only_compares || self.rows.ledger.is_some());
        let unready = awaited.chain(&self.stock.blind).chain(self.fill.iter().flat_map(|fill| &fill.nodes));
        let barred = Vec::from_iter(BTreeSet::from_iter(
            unready.filter_map(|&node| self.rows.graph.nodes[node].delivered()),
        ));
        Ok((barred != self.stock.barred).then(|| {
            self.stock.barred.clone_from(&barred);
            Input::Bar(barred)
        }))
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
        let is_clear = |&node: &NodeId| self.cycle(machine, node).1.is_disjoint(&self.stock.blind);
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
