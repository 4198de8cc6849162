//! Notices when the machine's tables change in a way that matters to the kept rows, and then builds the graph again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use super::graph::{Captures, Graph, NodeId};
use super::rows::KeptRows;
use super::table::KeptTable;
use crate::machine::{Entry, Machine, Stage, TableId, TableList};
use crate::{Result, TableName};

/// What the expander last knew of the machine's tables.
#[derive(Debug, Default)]
pub(super) struct KnownTables {
    table_lists: Option<(SeenList, SeenList, bool)>,
    /// The tables that a parent whose changes cannot be read may change.
    pub(super) below_unreadable: BTreeSet<NodeId>,
    /// The tables that the machine was last told not to read.
    pub(super) blocked: Vec<TableId>,
    /// The table whose chunks it was last told to share.
    pub(super) shared: Option<TableId>,
    /// The tables that the sink could not give in this run.
    pub(super) unrestorable: BTreeSet<TableName>,
    pub(super) needs_new_run: bool,
    /// Whether a fill is to begin once the open transaction has ended.
    pub(super) is_fill_due: bool,
}

/// A table list as it was. If this shared it, the machine would have to copy it at each change.
#[derive(Debug)]
struct SeenList {
    list: Weak<BTreeMap<TableId, Arc<Entry>>>,
    entries: Vec<(TableId, Arc<Entry>)>,
}

impl SeenList {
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

pub(super) fn is_whole(entry: &Entry) -> bool {
    entry.stage == Stage::Live && !entry.is_being_verified
}

impl KnownTables {
    /// Whether the machine's tables have changed in a way that matters. Most changes are the ends of copies.
    pub(super) fn is_outdated(&mut self, machine: &Machine, requested: &BTreeSet<TableName>) -> bool {
        let (tables, ancestors, is_surveyed) = machine.table_lists();
        let Some(old) = &mut self.table_lists else { return true };
        let traits = |entry: &Entry| {
            let is_done = requested.contains(&entry.name) && is_whole(entry);
            (entry.in_force().map(Arc::as_ptr), entry.is_at_rest(), entry.refusal.is_some(), is_done)
        };
        let is_alike = |old: &Entry, new: &Entry| old.name == new.name && traits(old) == traits(new);
        let is_current =
            old.2 == is_surveyed && old.0.follow(tables, is_alike) && old.1.follow(ancestors, is_alike);
        self.table_lists.take_if(|_| !is_current);
        !is_current
    }

    /// Builds the graph again, and gives each node its rows, or any of `loaded`, if they still fit it.
    pub(super) fn rebuild_graph(
        &mut self,
        rows: &mut KeptRows<'_>,
        machine: &Machine,
        captures: Captures<'_>,
        loaded: Vec<KeptTable>,
    ) -> Result<()> {
        let (tables, ancestors, is_surveyed) = machine.table_lists();
        self.table_lists = Some((SeenList::of(tables), SeenList::of(ancestors), is_surveyed));
        let old = std::mem::take(&mut rows.tables).into_iter().flatten().chain(loaded);
        rows.graph = Graph::new(machine.table_lists(), rows.requested.iter(), captures);
        rows.tables = vec![None; rows.graph.nodes.len()];
        self.below_unreadable = rows.graph.below_unreadable();
        rows.missed.clear();
        rows.rechecks.iter_mut().for_each(|rechecks| rechecks.reported.clear());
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
