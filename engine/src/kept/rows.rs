//! The kept rows of the graph's tables, and what is lost with them.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::graph::{Graph, LinkId, NodeId, Write};
use super::ledger::Ledger;
use super::matching::{Matcher, Unmatched};
use super::overtaken::Overtaking;
use super::rounds::Rechecks;
use super::table::{KeptTable, Note, PageSize};
use crate::machine::{Input, TableId, Unconfirmed};
use crate::source::Changes;
use crate::{Result, Row, Table, TableName};

/// What the expander has for the feed.
#[derive(Debug)]
pub(crate) enum Yield {
    Input(Input),
    /// Changes to a table that is delivered, in the open transaction.
    Rows(Arc<TableName>, Changes),
    Ask(Unmatched),
}

pub(super) struct KeptRows<'a> {
    pub(super) graph: Graph,
    /// There is none until a run begins that needs one.
    pub(super) ledger: Option<Ledger>,
    /// For each node, its rows. They are exact at the stream's position, unless they are being filled.
    pub(super) tables: Vec<Option<KeptTable>>,
    pub(super) matcher: Matcher<'a>,
    pub(super) page: PageSize,
    pub(super) yields: VecDeque<Yield>,
    /// The tables whose rows are wanted, though no cascade into them is common.
    pub(super) requested: BTreeSet<TableName>,
    /// Whether rows have been lost, gained or requested since the expander last reconciled them with the machine's tables.
    pub(super) is_changed: bool,
    /// The cascades whose loss the open transaction has reported.
    pub(super) missed: BTreeSet<(LinkId, Write)>,
    /// How many changes are held against the kept rows between two ticks. That finds rows that were changed unlogged, but it takes
    /// a read, which is most of a change's cost in a backlog.
    pub(super) checks: usize,
    /// How many have been applied since the last tick.
    pub(super) applied: usize,
    /// Whether the open transaction has had a cascade. Its later changes are all checked, since a statement that reaches a row after
    /// its own cascade logs that row too.
    pub(super) has_cascaded: bool,
    pub(super) overtaking: Overtaking,
    /// There are none unless the server may skip a cascade.
    pub(super) rechecks: Option<Rechecks>,
}

impl<'a> KeptRows<'a> {
    pub(super) fn schema(&self, node: NodeId) -> &Arc<Table> {
        self.graph.nodes[node].schema().expect("only a table whose schema is in force has changes")
    }

    /// The node's rows, with what it takes to read and change them.
    pub(super) fn open(&mut self, node: NodeId) -> Option<(&KeptTable, &mut Ledger, &Matcher<'a>)> {
        Some((self.tables[node].as_ref()?, self.ledger.as_mut()?, &self.matcher))
    }

    /// The columns by which the node's rows are searched, and the only ones that are needed, if not all.
    pub(super) fn layout(&self, node: NodeId) -> (Vec<Vec<usize>>, Option<Vec<usize>>) {
        let own = &self.graph.nodes[node];
        let searched = own.parents.iter().map(|&link| self.graph.links[link].key.columns.clone());
        let only = own.linked.iter().chain(&self.schema(node).key.columns).copied();
        (searched.collect(), own.delivered().is_none().then(|| only.collect()))
    }

    /// Gives the node no rows, which can also be searched by each of `more`.
    pub(super) fn create(&mut self, node: NodeId, more: Vec<Vec<usize>>) -> Result<()> {
        self.discard(node)?;
        let (searched, only) = self.layout(node);
        let schema = Arc::clone(self.schema(node));
        if let Some(ledger) = &mut self.ledger {
            self.tables[node] = Some(KeptTable::create(ledger, &schema, [searched, more].concat(), only)?);
        }
        self.is_changed = true;
        Ok(())
    }

    pub(super) fn discard(&mut self, node: NodeId) -> Result<()> {
        let Some((table, ledger)) = self.tables[node].take().zip(self.ledger.as_mut()) else { return Ok(()) };
        self.is_changed = true;
        table.discard(ledger)
    }

    /// What must be asked before these rows of the node can be kept or set off a cascade.
    pub(super) fn check<'r, Rows: Iterator<Item = Row<'r>>>(
        &self,
        node: NodeId,
        rows: impl Fn() -> Rows,
    ) -> Option<Unmatched> {
        let indexed = self.tables[node].iter().flat_map(KeptTable::indexed);
        let linked = &self.graph.nodes[node].linked;
        let columns = linked.iter().copied().chain(indexed.filter(|column| !linked.contains(column)));
        self.matcher.check(self.schema(node), columns, rows)
    }

    /// The key of a note about the children of `link`.
    pub(super) fn note_key(&self, kind: Note, link: LinkId, matched: &[u8]) -> Option<Vec<u8>> {
        let link = &self.graph.links[link];
        let number = self.schema(link.child).foreign_keys.iter().position(|key| *key == link.key)?;
        Some(self.tables[link.child].as_ref()?.note_key(kind, number, matched))
    }

    /// Gives up the node's rows, and those of the ancestors that lead to it and are not delivered.
    pub(super) fn discard_with_ancestors(&mut self, node: NodeId) -> Result<()> {
        let above = self.graph.relatives(node, true, |above| self.graph.nodes[above].delivered().is_none());
        above.into_iter().try_for_each(|node| self.discard(node))
    }

    /// Has the kept rows that a cascade may reach rechecked, if the server may have skipped it.
    pub(super) fn ask_rechecks(&mut self, link: LinkId, cause: Write) {
        let Some(rechecks) = &mut self.rechecks else { return };
        let reached = self.graph.reach(link, cause, &mut rechecks.reported).into_iter();
        let kept = reached.filter(|&node| self.tables[node].is_some());
        let tables = Vec::from_iter(kept.filter_map(|node| self.graph.nodes[node].delivered()));
        tables.into_iter().for_each(|table| self.ask_recheck(table));
    }

    pub(super) fn ask_recheck(&mut self, table: TableId) {
        self.rechecks.iter_mut().for_each(|rechecks| rechecks.note_unconfirmed(table));
        self.yields.push_back(Yield::Input(Input::Unconfirmed(table, Unconfirmed::KeptRows)));
    }

    /// Tells the machine that it may lack changes to the node.
    pub(super) fn report(&mut self, node: NodeId) {
        self.yields.extend(self.graph.nodes[node].delivered().map(|id| Yield::Input(Input::Missed(id))));
    }

    /// The same, and gives up the node's rows.
    pub(super) fn lose(&mut self, node: NodeId) -> Result<()> {
        self.report(node);
        self.discard(node)
    }

    /// The same for all that it leads to.
    pub(super) fn lose_below(&mut self, node: NodeId) -> Result<()> {
        self.graph.relatives(node, false, |_| true).into_iter().try_for_each(|node| self.lose(node))
    }

    /// Loses a node that a cascade has reached, so that more will.
    pub(super) fn miss(&mut self, node: NodeId) -> Result<()> {
        if !self.graph.needs_rows(node) {
            self.is_changed |= self.requested.insert(TableName::clone(&self.graph.nodes[node].name));
        }
        self.lose(node)
    }

    /// The same for all that a cascade which cannot be worked out may reach.
    pub(super) fn miss_cascade(&mut self, link: LinkId, cause: Write) -> Result<()> {
        self.graph.reach(link, cause, &mut self.missed).into_iter().try_for_each(|node| self.miss(node))
    }
}
