//! The foreign keys in force, as links between tables, with what follows from them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::machine::{Entry, TableId, TableList, is_ancestor};
use crate::source::{Action, ForeignKey};
use crate::{Column, DataType, Error, Table, TableName};

/// [`ReadSchemas::captures`](crate::source::ReadSchemas::captures).
pub(crate) type Captures<'a> = &'a (dyn Fn(&TableName) -> bool + Sync);

/// Indexes into [`Graph::nodes`] and [`Graph::links`].
pub(super) type NodeId = usize;
pub(super) type LinkId = usize;

/// A table that has a link, or whose rows are kept for another reason.
#[derive(Debug)]
pub(super) struct Node {
    pub(super) name: Arc<TableName>,
    pub(super) state: State,
    /// Its own foreign keys, and those that refer to it.
    pub(super) parents: Vec<LinkId>,
    pub(super) children: Vec<LinkId>,
    /// The columns that any of those compares.
    pub(super) linked: Vec<usize>,
}

#[derive(Debug)]
pub(super) enum State {
    InForce(TableId, Arc<Table>),
    /// It may exist, and its changes cannot be read.
    Unread,
    Refused(Error),
    Absent,
}

#[derive(Debug)]
pub(super) struct Link {
    pub(super) key: ForeignKey,
    pub(super) child: NodeId,
    pub(super) parent: NodeId,
    /// The parent's columns, if they are known and their values can be matched with the child's.
    pub(super) referenced: Option<Vec<usize>>,
}

/// What befalls a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Write {
    Delete,
    Update,
}

#[derive(Debug, Default)]
pub(super) struct Graph {
    pub(super) nodes: Vec<Node>,
    pub(super) links: Vec<Link>,
    ids: BTreeMap<Arc<TableName>, NodeId>,
}

impl Node {
    pub(super) fn schema(&self) -> Option<&Arc<Table>> {
        if let State::InForce(_, schema) = &self.state { Some(schema) } else { None }
    }

    /// Its id in the machine, if the sink gets its rows.
    pub(super) fn delivered(&self) -> Option<TableId> {
        if let State::InForce(id, _) = self.state { Some(id).filter(|id| !is_ancestor(*id)) } else { None }
    }
}

impl Link {
    pub(super) fn action(&self, cause: Write) -> Action {
        if cause == Write::Delete { self.key.on_delete } else { self.key.on_update }
    }

    /// What it does to the child's rows after `cause` has befallen the parent's.
    pub(super) fn effect(&self, cause: Write) -> Option<Write> {
        match (self.action(cause), cause) {
            (Action::None, _) => None,
            (Action::Cascade, Write::Delete) => Some(Write::Delete),
            _ => Some(Write::Update),
        }
    }
}

pub(super) fn overlap(a: &[usize], b: &[usize]) -> bool {
    a.iter().any(|column| b.contains(column))
}

/// The index of a column by its name in any case, as a server finds it.
pub(super) fn column_named(table: &Table, name: &str) -> Option<usize> {
    table
        .column(name)
        .or_else(|| table.columns.iter().position(|own| own.name.to_lowercase() == name.to_lowercase()))
}

pub(super) fn is_integer(column: &Column) -> bool {
    matches!(column.data_type(), DataType::Integer { .. })
}

/// Whether the server matches the two columns just as their match keys do. It compares stored forms, which for a type such
/// as DECIMAL depend on its size.
fn are_matchable(child: &Column, parent: &Column) -> bool {
    use DataType::{Char, Integer, VarBinary, VarChar};
    let are_alike = match (child.data_type(), parent.data_type()) {
        (Integer { is_unsigned: child, .. }, Integer { is_unsigned: parent, .. }) => child == parent,
        (Char(_) | VarChar(_) | VarBinary(_), Char(_) | VarChar(_) | VarBinary(_)) => true,
        _ => child.sql_type == parent.sql_type,
    };
    are_alike && child.collation == parent.collation
}

impl Graph {
    /// `others` get nodes even if they have no link.
    pub(super) fn new<'a>(
        (tables, ancestors, is_surveyed): (&TableList, &TableList, bool),
        others: impl Iterator<Item = &'a TableName>,
        captures: impl Fn(&TableName) -> bool,
    ) -> Self {
        let entries: BTreeMap<_, _> =
            tables.iter().chain(ancestors.iter()).map(|(&id, entry)| (&entry.name, (id, &**entry))).collect();
        let state = |name: &TableName| match entries.get(name) {
            Some((_, Entry { refusal: Some(error), .. })) => State::Refused(error.clone()),
            Some(&(id, entry)) => match entry.in_force() {
                Some(schema) => State::InForce(id, Arc::clone(schema)),
                None if is_ancestor(id) && entry.is_removed => State::Absent,
                None => State::Unread,
            },
            None if is_surveyed && captures(name) => State::Absent,
            None => State::Unread,
        };
        let mut graph = Self::default();
        for name in others {
            graph.add_node(name, &state);
        }
        let has_keys =
            |entry: &&Arc<Entry>| entry.in_force().is_some_and(|table| !table.foreign_keys.is_empty());
        for entry in tables.values().filter(has_keys) {
            let child = graph.add_node(&entry.name, &state);
            graph.add_links(child, |_| true, &state);
        }
        // An ancestor's own key counts only if what it does sets off a link that does.
        let mut next = 0;
        while let Some(below) = graph.links.get(next) {
            let key = below.key.clone();
            let referenced = below.referenced.clone();
            let node = below.parent;
            let counts = |above: &ForeignKey| {
                let updates = above.on_delete == Action::SetNull || above.on_update != Action::None;
                above.on_delete == Action::Cascade && key.on_delete != Action::None
                    || updates
                        && key.on_update != Action::None
                        && referenced.as_ref().is_none_or(|referenced| overlap(referenced, &above.columns))
            };
            graph.add_links(node, counts, &state);
            graph.add_links_that_keep_exact(node, &state);
            next += 1;
        }
        graph
    }

    fn add_node(&mut self, name: &TableName, state: &impl Fn(&TableName) -> State) -> NodeId {
        self.find(name).unwrap_or_else(|| {
            let name = Arc::new(name.clone());
            self.ids.insert(Arc::clone(&name), self.nodes.len());
            self.nodes.push(Node {
                state: state(&name),
                name,
                parents: Vec::new(),
                children: Vec::new(),
                linked: Vec::new(),
            });
            self.nodes.len() - 1
        })
    }

    /// A table with a link has rows that may be kept. So each key counts that deletes them, or changes a column that is kept.
    fn add_links_that_keep_exact(&mut self, node: NodeId, state: &impl Fn(&TableName) -> State) {
        let mut links = 0;
        while let Node { parents, linked, state: State::InForce(_, table), .. } = &self.nodes[node]
            && std::mem::replace(&mut links, parents.len()) < parents.len()
        {
            let kept = [&linked[..], &table.key.columns].concat();
            self.add_links(
                node,
                |key| key.on_delete == Action::Cascade || overlap(&kept, &key.columns),
                state,
            );
        }
    }

    fn add_links(
        &mut self,
        child: NodeId,
        counts: impl Fn(&ForeignKey) -> bool,
        state: &impl Fn(&TableName) -> State,
    ) {
        let Some(table) = self.nodes[child].schema().cloned() else { return };
        for key in table.foreign_keys.iter().filter(|key| counts(key)) {
            // Some tools add the same key again at each start, under a new name.
            let is_same = |link: &LinkId| {
                ForeignKey { name: key.name.clone(), ..self.links[*link].key.clone() } == *key
            };
            if self.nodes[child].parents.iter().any(is_same) {
                continue;
            }
            let parent = self.add_node(&key.parent, state);
            let link = self.links.len();
            let referenced: Option<Vec<_>> = self.nodes[parent].schema().and_then(|above| {
                let find = |(name, &own): (&String, &usize)| {
                    column_named(above, name)
                        .filter(|&found| are_matchable(&table.columns[own], &above.columns[found]))
                };
                key.parent_columns.iter().zip(&key.columns).map(find).collect()
            });
            self.nodes[child].parents.push(link);
            self.nodes[parent].children.push(link);
            for (node, columns) in
                [(child, &key.columns[..]), (parent, referenced.as_deref().unwrap_or_default())]
            {
                let linked = &mut self.nodes[node].linked;
                linked.extend(columns);
                linked.sort_unstable();
                linked.dedup();
            }
            self.links.push(Link { key: key.clone(), child, parent, referenced });
        }
    }

    pub(super) fn find(&self, name: &TableName) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    /// The links that `effect`, which `link` has had on its child, may set off in turn.
    pub(super) fn set_off(&self, link: LinkId, effect: Write) -> impl Iterator<Item = LinkId> {
        let Link { key, child, .. } = &self.links[link];
        self.nodes[*child].children.iter().copied().filter(move |&below| {
            let below = &self.links[below];
            let is_touched =
                below.referenced.as_ref().is_none_or(|referenced| overlap(referenced, &key.columns));
            below.effect(effect).is_some() && (effect == Write::Delete || is_touched)
        })
    }

    /// The tables that may change if `cause` befalls a parent of `link`, but for what is reached through `seen`, which grows.
    pub(super) fn reach(
        &self,
        link: LinkId,
        cause: Write,
        seen: &mut BTreeSet<(LinkId, Write)>,
    ) -> Vec<NodeId> {
        let mut open = vec![(link, cause)];
        let mut nodes = Vec::new();
        while let Some((link, cause)) = open.pop() {
            if let Some(effect) = self.links[link].effect(cause).filter(|_| seen.insert((link, cause))) {
                nodes.push(self.links[link].child);
                open.extend(self.set_off(link, effect).map(|below| (below, effect)));
            }
        }
        nodes
    }

    /// The tables that a parent whose changes cannot be read may change.
    pub(super) fn below_unreadable(&self) -> BTreeSet<NodeId> {
        let is_unread = |link: &LinkId| {
            !matches!(self.nodes[self.links[*link].parent].state, State::InForce(..) | State::Absent)
        };
        let causes = (0..self.links.len())
            .filter(is_unread)
            .flat_map(|link| [(link, Write::Delete), (link, Write::Update)]);
        let mut seen = BTreeSet::new();
        causes.flat_map(|(link, cause)| self.reach(link, cause, &mut seen)).collect()
    }

    /// Whether rows are deleted or nulled in it, which is too common to wait for. A key seldom changes.
    pub(super) fn needs_rows(&self, node: NodeId) -> bool {
        self.nodes[node].parents.iter().any(|&link| self.links[link].key.on_delete != Action::None)
    }

    /// `node` and the tables that lead to it, or that it leads to, through those that are `among`.
    pub(super) fn relatives(
        &self,
        node: NodeId,
        upward: bool,
        among: impl Fn(NodeId) -> bool,
    ) -> BTreeSet<NodeId> {
        let mut open = vec![node];
        let mut found = BTreeSet::from([node]);
        while let Some(node) = open.pop() {
            let Node { parents, children, .. } = &self.nodes[node];
            for link in (if upward { parents } else { children }).iter().map(|&link| &self.links[link]) {
                let next = if upward { link.parent } else { link.child };
                if among(next) && found.insert(next) {
                    open.push(next);
                }
            }
        }
        found
    }

    /// Whether the columns that `link` changes are in another link of the child too.
    pub(super) fn is_entangled(&self, link: LinkId) -> bool {
        let Link { key, child, .. } = &self.links[link];
        let Node { parents, children, .. } = &self.nodes[*child];
        parents.iter().any(|&other| other != link && overlap(&self.links[other].key.columns, &key.columns))
            || children
                .iter()
                .flat_map(|&other| &self.links[other].referenced)
                .any(|own| overlap(own, &key.columns))
    }

    /// Whether what `cause` makes `link` do to a row depends on the order in which the server takes its keys, or is not known.
    pub(super) fn is_uncertain(&self, link: LinkId, cause: Write) -> bool {
        let own = &self.links[link];
        let Node { parents, .. } = &self.nodes[self.links[link].child];
        let nulls_its_columns = |other: &LinkId| {
            let other = (*other != link).then(|| &self.links[*other].key);
            other.is_some_and(|other| {
                other.on_delete == Action::SetNull && overlap(&other.columns, &own.key.columns)
            })
        };
        own.effect(cause) == Some(Write::Update) && own.key.has_dependents
            || own.action(cause) == Action::SetNull && self.is_entangled(link)
            || parents.iter().any(nulls_its_columns)
    }

    /// Whether an update through `link` gives rows of its child other keys.
    pub(super) fn moves_keys(&self, link: LinkId) -> bool {
        let Link { key, child, .. } = &self.links[link];
        self.nodes[*child].schema().is_some_and(|table| overlap(&key.columns, &table.key.columns))
    }
}

/// The parents of `tables`, at any distance, that are not `delivered`. `schema` gives those that are known.
pub(crate) fn ancestors_of<'a>(
    tables: impl Iterator<Item = &'a Arc<Table>>,
    is_delivered: impl Fn(&TableName) -> bool,
    schema: impl Fn(&TableName) -> Option<&'a Arc<Table>>,
) -> BTreeSet<TableName> {
    let mut open = Vec::from_iter(tables);
    let mut found = BTreeSet::new();
    while let Some(table) = open.pop() {
        for parent in table.foreign_keys.iter().map(|key| &key.parent).filter(|parent| !is_delivered(parent))
        {
            open.extend(found.insert(parent.clone()).then(|| schema(parent)).flatten());
        }
    }
    found
}
