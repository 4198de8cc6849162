//! Fills the kept rows of a table, or of a cycle of tables, from the source, while the stream goes on.
//!
//! A row is **known** once a chunk or the log has shown it, and the stream then keeps it current. A chunk's row is passed over if
//! the log has changed it since the chunk's low mark. If a cascade may have, its range is read again.
//!
//! That leaves two ways to be wrong, each of which has the tables read once more, for the rows that are not known:
//!
//! - A cascade gives a row that is not known another key, in a range that has been read.
//! - In a cycle, a cascade runs through a row that is not known, and so is not seen to reach its known children. Those are left
//!   with no parent. So at the end of a pass, and when a logged row takes the parent's place, they are **forgotten**, with
//!   all below them. The next pass finds those that still exist, and has to check only the children of what was forgotten.
//!
//! Each pass thus leaves fewer uncertain rows than the last, however many cascades there are.
//!
//! Where neither can happen, a range is exact once it has been read. If the machine has yet to copy such a table, the fill is
//! **shared**: it takes the machine's chunks, and the cascades into known rows are delivered. The ranges read are then the ranges
//! copied, in every checkpoint. Any other fill reads for itself, and delivers nothing.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::cascade::{Cause, ChildAction, Task};
use super::graph::{Graph, LinkId, NodeId, Write};
use super::rows::{KeptRows, Yield};
use super::table::{KeptTable, Note, Search};
use crate::machine::{Machine, Ranges, TableId};
use crate::source::{Action, Changes, ChangesWriter, KeyRange, Record};
use crate::{Op, Position, Result, Row, TableName};

pub(super) const RECORD: &str = "fill";

/// What outlasts a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Saved {
    /// Each table, its generation, and the ranges that this pass has read.
    pub(super) members: Vec<(TableName, u64, Ranges)>,
    pass: u32,
    /// Whether nothing is noted about the rows that are not known, as in the first pass.
    is_blind: bool,
    /// Whether another pass is due, and whether that is blind too.
    is_short: bool,
    is_next_blind: bool,
    has_cascaded: bool,
    /// Whether a range that is yet to be read may have known rows.
    has_known_rows: bool,
}

#[derive(Debug)]
pub(super) struct Fill {
    saved: Saved,
    is_saved: bool,
    /// In the order of `saved.members`.
    pub(super) nodes: Vec<NodeId>,
    /// The links between them.
    inner: Vec<LinkId>,
    pub(super) recent: Recent,
    /// For a table with no key, the rows whose counts are not known, once any are.
    pub(super) uncounted: Option<(NodeId, BTreeSet<Vec<u8>>)>,
    /// The links that the end of this pass has yet to check, and how far it is with the last.
    checks: Option<Vec<(LinkId, Search, Vec<u8>)>>,
    pub(super) reported: BTreeSet<(LinkId, Write)>,
    /// The machine's id of its table, if it is shared.
    pub(super) shared: Option<TableId>,
}

/// The rows and values that the stream has changed lately, each with the end of its last such transaction.
#[derive(Debug)]
pub(super) struct Recent {
    keys: BTreeMap<Vec<u8>, Position>,
    size_bytes: usize,
    limit_bytes: usize,
    /// It lacks the transactions up to here.
    pub(super) floor: Position,
    /// The end of the open transaction.
    pub(super) now: Position,
}

impl Recent {
    const KEY_BYTES: usize = 64;

    pub(super) fn new(floor: Position, limit_bytes: usize) -> Self {
        Self { keys: BTreeMap::new(), size_bytes: 0, limit_bytes, floor, now: floor }
    }

    fn note(&mut self, key: Vec<u8>) {
        let size_bytes = Self::KEY_BYTES + key.len();
        if self.now > self.floor && self.keys.insert(key, self.now).is_none() {
            self.size_bytes += size_bytes;
            if self.size_bytes > self.limit_bytes {
                self.forget(self.now);
            }
        }
    }

    pub(super) fn forget(&mut self, up_to: Position) {
        if up_to > self.floor {
            self.floor = up_to;
            self.keys.retain(|_, end| *end > up_to);
            self.size_bytes = self.keys.keys().map(|key| Self::KEY_BYTES + key.len()).sum();
        }
    }

    fn has(&self, key: &[u8], after: Position) -> bool {
        self.keys.get(key).is_some_and(|end| *end > after)
    }

    pub(super) fn rows_of(&self, table: &KeptTable, after: Position) -> impl Iterator<Item = &Vec<u8>> {
        let prefix = table.row_prefix();
        self.keys
            .iter()
            .filter(move |(key, end)| key.starts_with(&prefix) && **end > after)
            .map(|(key, _)| key)
    }
}

fn inner_links(graph: &Graph, nodes: &[NodeId]) -> Vec<LinkId> {
    let links = nodes.iter().flat_map(|&node| &graph.nodes[node].parents);
    links.copied().filter(|&link| nodes.contains(&graph.links[link].parent)).collect()
}

fn delete(row: Row<'_>) -> Record<'_> {
    Record { op: Op::Delete, before: Some(row), after: None }
}

fn forgetting(node: NodeId, row: Row<'_>) -> Task {
    let mut changes = ChangesWriter::default();
    changes.push(delete(row));
    Task::Changes(node, changes.finish(), Cause::Forgotten)
}

impl Fill {
    pub(super) fn begin(rows: &mut KeptRows<'_>, nodes: Vec<NodeId>, recent: Recent) -> Result<Self> {
        let inner = inner_links(&rows.graph, &nodes);
        let mut members = Vec::new();
        for &node in &nodes {
            let links = inner.iter().map(|&link| &rows.graph.links[link]).filter(|link| link.parent == node);
            rows.create(node, links.filter_map(|link| link.referenced.clone()).collect())?;
            let table = rows.tables[node].as_ref().expect("a fill begins only with a ledger");
            members.push((table.schema.name.clone(), table.generation, Ranges::default()));
        }
        Ok(Self {
            is_saved: false,
            ..Self::resume(Saved { members, is_blind: true, ..Saved::default() }, recent)
        })
    }

    /// It has no tables until it has been [attached](Self::attach).
    pub(super) fn resume(saved: Saved, recent: Recent) -> Self {
        Self {
            saved,
            is_saved: true,
            nodes: Vec::new(),
            inner: Vec::new(),
            recent,
            uncounted: None,
            checks: None,
            reported: BTreeSet::new(),
            shared: None,
        }
    }

    pub(super) fn members(&self) -> &[(TableName, u64, Ranges)] {
        &self.saved.members
    }

    /// Finds its tables in a new graph, and returns whether they all still have their rows.
    pub(super) fn attach(&mut self, rows: &KeptRows<'_>) -> bool {
        let find = |(name, generation, _): &(TableName, u64, _)| {
            rows.graph
                .find(name)
                .filter(|&node| rows.tables[node].as_ref().is_some_and(|own| own.generation == *generation))
        };
        let old = std::mem::replace(&mut self.nodes, self.saved.members.iter().filter_map(find).collect());
        if self.nodes.len() < self.saved.members.len() {
            return false;
        }
        if let Some((node, _)) = &mut self.uncounted {
            *node = self.nodes[old.iter().position(|old| old == node).expect("it is a member")];
        }
        self.inner = inner_links(&rows.graph, &self.nodes);
        self.checks = None;
        self.reported.clear();
        // A parent's columns may be matched otherwise now.
        self.inner.iter().map(|&link| &rows.graph.links[link]).all(|link| {
            let parent = rows.tables[link.parent].as_ref().expect("it was just found");
            parent.serves(&parent.schema, link.referenced.as_slice(), Some(&[]))
        })
    }

    /// The machine's id of its table, if it can be shared from here on.
    pub(super) fn shareable(&self, rows: &KeptRows<'_>, machine: &Machine) -> Option<TableId> {
        let (&[node], [(.., ranges)]) = (&*self.nodes, &*self.saved.members) else { return None };
        let may_move_keys = |&id: &LinkId| {
            let link = &rows.graph.links[id];
            [Write::Delete, Write::Update].into_iter().any(|cause| link.effect(cause) == Some(Write::Update))
                && (rows.graph.moves_keys(id) || link.key.has_dependents)
        };
        let takes_one_pass = self.saved.pass == 0
            && !self.saved.is_short
            && !self.is_cyclic()
            && !rows.schema(node).is_keyless()
            && !rows.graph.nodes[node].parents.iter().any(may_move_keys);
        rows.graph.nodes[node].delivered().filter(|&id| takes_one_pass && machine.has_copied_just(id, ranges))
    }

    pub(super) fn is_cyclic(&self) -> bool {
        !self.inner.is_empty()
    }

    pub(super) fn has(&self, node: NodeId) -> bool {
        self.nodes.contains(&node)
    }

    pub(super) fn save(&mut self, rows: &mut KeptRows<'_>) -> Result<()> {
        match rows.ledger.as_mut().filter(|_| !std::mem::replace(&mut self.is_saved, true)) {
            Some(ledger) => ledger.set_record(RECORD, Some(&self.saved)),
            None => Ok(()),
        }
    }

    fn raise(&mut self, flag: fn(&mut Saved) -> &mut bool) {
        self.is_saved &= std::mem::replace(flag(&mut self.saved), true);
    }

    /// The next table to read, and what this pass has read of it.
    pub(super) fn unread(&self) -> Option<(NodeId, &Ranges)> {
        let members = self.nodes.iter().zip(&self.saved.members);
        members.map(|(&node, (.., ranges))| (node, ranges)).find(|(_, ranges)| !ranges.is_everything())
    }

    pub(super) fn count_read(&mut self, node: NodeId, range: KeyRange) {
        let ordinal = self.nodes.iter().position(|own| *own == node).expect("it is a member");
        self.saved.members[ordinal].2.insert(range);
        self.uncounted.take_if(|(own, _)| *own == node);
        self.is_saved = false;
    }

    fn is_read(&self, node: NodeId) -> bool {
        self.nodes
            .iter()
            .zip(&self.saved.members)
            .any(|(own, (.., ranges))| *own == node && ranges.is_everything())
    }

    /// Whether a cycle is one in which a row with a parent may yet be wrong, so that no cascade must come during a fill.
    fn is_tangled(&self, rows: &KeptRows<'_>) -> bool {
        self.inner.iter().any(|&id| {
            let link = &rows.graph.links[id];
            let parent = rows.schema(rows.graph.links[id].parent);
            let is_unique = |referenced: &Vec<usize>| {
                let mut indexes = parent.unique.iter().chain([&parent.key]);
                indexes.any(|index| index.columns.iter().all(|column| referenced.contains(column)))
            };
            parent.is_keyless()
                || !link.referenced.as_ref().is_some_and(is_unique)
                || link.key.on_delete == Action::SetNull && rows.graph.is_entangled(id)
        })
    }

    /// Takes note of a cascade into one of its tables, whose rows that are not known it may reach too.
    pub(super) fn take_cascade(
        &mut self,
        rows: &mut KeptRows<'_>,
        link: LinkId,
        cause: Write,
        matched: &[u8],
        moved_to: Option<Vec<u8>>,
    ) -> Result<()> {
        for node in rows.graph.reach(link, cause, &mut self.reported) {
            if !self.has(node) {
                rows.miss(node)?;
            } else if self.shared.is_none() {
                rows.report(node);
            }
        }
        let own = &rows.graph.links[link];
        let is_cyclic = self.is_cyclic();
        let child = own.child;
        let updates = own.effect(cause) == Some(Write::Update);
        let is_keyless = rows.schema(child).is_keyless();
        if is_cyclic && (self.is_tangled(rows) || updates && rows.graph.is_entangled(link))
            || is_keyless && updates && self.uncounted.is_some()
        {
            return rows.discard(child);
        }
        if is_keyless && updates {
            self.recent.forget(self.recent.now);
        }
        self.raise(|saved| &mut saved.has_cascaded);
        self.recent.note(
            rows.tables[child].as_ref().expect("it is being filled").value_key(&own.key.columns, matched),
        );
        if !updates || !rows.graph.moves_keys(link) {
            return Ok(());
        }
        // Only where no other key moves them do the rows that are not known keep to the values that are noted.
        let moves = |&&other: &&LinkId| {
            rows.graph.links[other].key.on_update != Action::None && rows.graph.moves_keys(other)
        };
        if is_cyclic || rows.graph.nodes[child].parents.iter().filter(moves).count() > 1 {
            self.raise(|saved| &mut saved.is_next_blind);
        } else if !self.saved.is_blind
            && self.noted(rows, Note::Moved, link, matched)?.is_none_or(|pass| pass + 1 < self.saved.pass)
        {
            return Ok(());
        }
        self.raise(|saved| &mut saved.is_short);
        moved_to.map_or(Ok(()), |matched| self.note(rows, Note::Moved, link, &matched))
    }

    fn noted(
        &self,
        rows: &mut KeptRows<'_>,
        kind: Note,
        link: LinkId,
        matched: &[u8],
    ) -> Result<Option<u32>> {
        let Some((key, ledger)) = rows.note_key(kind, link, matched).zip(rows.ledger.as_mut()) else {
            return Ok(None);
        };
        Ok(ledger.get(&key)?.and_then(|pass| pass.try_into().ok()).map(u32::from_le_bytes))
    }

    fn note(&self, rows: &mut KeptRows<'_>, kind: Note, link: LinkId, matched: &[u8]) -> Result<()> {
        let Some((key, ledger)) = rows.note_key(kind, link, matched).zip(rows.ledger.as_mut()) else {
            return Ok(());
        };
        let old = ledger.get(&key)?;
        ledger.set(&key, old.as_deref(), Some(&self.saved.pass.to_le_bytes()))
    }

    /// Adds what must be forgotten before a logged change is applied: the rows that it shows to be wrong, and those that it
    /// would give a parent again.
    pub(super) fn make_way(
        &mut self,
        rows: &mut KeptRows<'_>,
        node: NodeId,
        record: Record<'_>,
        next: &mut Vec<Task>,
    ) -> Result<()> {
        if rows.schema(node).is_keyless() {
            return Ok(());
        }
        let Some((table, ledger, _)) = rows.open(node) else { return Ok(()) };
        for image in record.images() {
            let held = table.get(ledger, image)?;
            let wrong = held.as_deref().map(Row).filter(|held| Some(*held) != record.before);
            next.extend(wrong.map(|held| forgetting(node, held)));
        }
        let Some(after) = record.after.filter(|_| self.saved.has_cascaded) else { return Ok(()) };
        for &link in &self.inner {
            let link = &rows.graph.links[link];
            let Some(referenced) = link.referenced.as_ref().filter(|_| link.parent == node) else { continue };
            let key = |row| rows.matcher.key(rows.schema(node), referenced, row);
            let Some(matched) = key(after).filter(|new| record.before.and_then(key).as_ref() != Some(new))
            else {
                continue;
            };
            for (node, columns) in [(link.child, &link.key.columns), (node, referenced)] {
                let Some((table, ledger)) = rows.tables[node].as_ref().zip(rows.ledger.as_mut()) else {
                    continue;
                };
                self.recent.note(table.value_key(columns, &matched));
                if table.has(ledger, columns, &matched)? {
                    next.push(Task::Search(node, Search::new(columns, matched.clone()), ChildAction::Forget));
                }
            }
        }
        Ok(())
    }

    /// Applies a change, which makes its row known. One that is logged has had [way made](Self::make_way) for it.
    pub(super) fn apply(
        &mut self,
        rows: &mut KeptRows<'_>,
        node: NodeId,
        record: Record<'_>,
        is_cascade: bool,
    ) -> Result<()> {
        let is_read = self.is_read(node);
        let Some((table, ledger, matcher)) = rows.open(node) else { return Ok(()) };
        if !table.schema.is_keyless() {
            record.images().for_each(|row| self.recent.note(table.row_key(row)));
            self.raise(|saved| &mut saved.has_known_rows);
            let is_known = record.before.map(|row| table.get(ledger, row)).transpose()?.flatten().is_some();
            let record = Record { before: record.before.filter(|_| is_known), ..record };
            let fits = record.images().next().is_none() || table.apply(ledger, matcher, record)?;
            return match self.shared {
                _ if fits => Ok(()),
                Some(_) => rows.lose(node),
                None => rows.discard(node),
            };
        }
        for (row, by) in [(record.before, -1), (record.after, 1)] {
            let Some((row, key)) = row.map(|row| (row, table.row_key(row))) else { continue };
            if is_cascade {
                // Such a cascade deletes every row that it finds, whatever the count so far.
                let had = table.add(ledger, matcher, row, 0)?;
                table.add(ledger, matcher, row, -had)?;
            } else if is_read
                || self.uncounted.as_ref().is_some_and(|(own, keys)| *own == node && !keys.contains(&key))
            {
                table.add(ledger, matcher, row, by)?;
            } else {
                self.recent.note(key);
            }
        }
        Ok(())
    }

    /// Ceases to know a row, and has its children follow.
    pub(super) fn forget(
        &mut self,
        rows: &mut KeptRows<'_>,
        node: NodeId,
        row: Row<'_>,
        next: &mut Vec<Task>,
    ) -> Result<()> {
        // The sink may have the wrong row too.
        if self.shared.is_some() {
            return rows.lose(node);
        }
        let Some((table, ledger, matcher)) = rows.open(node) else { return Ok(()) };
        if table.schema.is_keyless() || !table.apply(ledger, matcher, delete(row))? {
            return Ok(());
        }
        // Only a chunk that has seen the row's last change can make it known again.
        if let Some(&changed) = self.recent.keys.get(&table.row_key(row)) {
            self.recent.forget(changed);
        }
        self.raise(|saved| &mut saved.is_short);
        if !self.is_cyclic() {
            self.raise(|saved| &mut saved.is_next_blind);
        }
        for &id in &self.inner {
            let link = &rows.graph.links[id];
            let referenced = link.referenced.as_ref().filter(|_| link.parent == node);
            if let Some(matched) =
                referenced.and_then(|columns| rows.matcher.key(rows.schema(node), columns, row))
            {
                next.push(Task::Search(
                    link.child,
                    Search::new(&link.key.columns, matched.clone()),
                    ChildAction::Forget,
                ));
                self.note(rows, Note::ForgottenParent, id, &matched)?;
            }
        }
        Ok(())
    }

    /// Whether a cascade since `low` may have changed a row that a SELECT has read.
    pub(super) fn may_be_stale(
        &self,
        rows: &KeptRows<'_>,
        node: NodeId,
        row: Row<'_>,
        low: Position,
    ) -> bool {
        let Some(table) = rows.tables[node].as_ref().filter(|_| !self.recent.keys.is_empty()) else {
            return false;
        };
        let own = rows.graph.nodes[node].parents.iter().map(|&link| &rows.graph.links[link].key.columns);
        let inner = self.inner.iter().map(|&link| &rows.graph.links[link]).filter(|link| link.parent == node);
        own.chain(inner.flat_map(|link| &link.referenced)).any(|columns| {
            let matched = rows.matcher.key(&table.schema, columns, row);
            matched.is_some_and(|matched| self.recent.has(&table.value_key(columns, &matched), low))
        })
    }

    /// Takes the rows of a chunk, once the stream has passed its high mark. Returns whether all of them are known.
    pub(super) fn take_chunk(
        &mut self,
        rows: &mut KeptRows<'_>,
        node: NodeId,
        chunk: &Changes,
        low: Position,
        next: &mut Vec<Task>,
    ) -> Result<bool> {
        let mut new = Vec::with_capacity(chunk.len());
        let mut is_whole = true;
        for row in chunk.iter().filter_map(|record| record.after) {
            let may_be_stale = self.may_be_stale(rows, node, row, low);
            let Some((table, ledger, _)) = rows.open(node) else { return Ok(false) };
            if self.saved.has_known_rows {
                if self.recent.has(&table.row_key(row), low) {
                    continue;
                }
                if let Some(held) = table.get(ledger, row)? {
                    let is_wrong = !may_be_stale && held != row.as_bytes();
                    next.extend(is_wrong.then(|| forgetting(node, Row(&held))));
                    is_whole &= !is_wrong || self.shared.is_none();
                    continue;
                }
            }
            is_whole &= !may_be_stale;
            new.extend((!may_be_stale).then_some(row));
        }
        if !is_whole {
            self.raise(|saved| &mut saved.has_known_rows);
        }
        rows.open(node)
            .map_or(Ok(()), |(table, ledger, matcher)| table.add_all(ledger, matcher, new.into_iter()))?;
        Ok(is_whole)
    }

    /// Once every table has been read, checks some rows for their parents. Returns whether the rows are now exact.
    pub(super) fn end_pass(&mut self, rows: &mut KeptRows<'_>, next: &mut Vec<Task>) -> Result<bool> {
        let due = self.inner.iter().filter(|_| self.saved.has_cascaded);
        let checks = self
            .checks
            .get_or_insert_with(|| due.map(|&link| (link, Search::default(), Vec::new())).collect());
        if let Some((id, search, from)) = checks.last_mut() {
            let id = *id;
            let is_blind = self.saved.is_blind;
            let (values, is_done) = match is_blind {
                true => referred(rows, id, search)?,
                false => forgotten_parents(rows, id, self.saved.pass - 1, from)?,
            };
            if is_done {
                checks.pop();
            }
            let link = &rows.graph.links[id];
            let parent =
                rows.tables[link.parent].as_ref().zip(rows.ledger.as_mut()).zip(link.referenced.as_ref());
            let Some(((parent, ledger), referenced)) = parent else { return Ok(false) };
            for matched in values {
                if !parent.has(ledger, referenced, &matched)? {
                    next.push(Task::Search(
                        link.child,
                        Search::new(&link.key.columns, matched),
                        ChildAction::Forget,
                    ));
                }
            }
            return Ok(false);
        }
        if !self.saved.is_short {
            return Ok(true);
        }
        let Saved { mut members, pass, is_next_blind, has_cascaded, .. } = std::mem::take(&mut self.saved);
        for (&node, (.., ranges)) in self.nodes.iter().zip(&mut members) {
            // No row of a table with no key is ever forgotten.
            if !rows.schema(node).is_keyless() {
                *ranges = Ranges::default();
            }
        }
        let pass = pass + 1;
        let is_blind = is_next_blind;
        self.saved =
            Saved { members, pass, is_blind, has_cascaded, has_known_rows: true, ..Saved::default() };
        self.is_saved = false;
        self.checks = None;
        Ok(false)
    }
}

/// The values that the next page of a link's children refer to, and whether that was the last.
fn referred(rows: &mut KeptRows<'_>, link: LinkId, search: &mut Search) -> Result<(BTreeSet<Vec<u8>>, bool)> {
    let child = rows.graph.links[link].child;
    let columns = rows.graph.links[link].key.columns.clone();
    let size = rows.page;
    let Some((table, ledger, matcher)) = rows.open(child) else { return Ok((BTreeSet::new(), true)) };
    let before = search.clone();
    let page = search.next(table, ledger, size)?;
    let children = || page.iter().filter_map(|record| record.after);
    if let Some(unmatched) = matcher.check(&table.schema, columns.iter().copied(), children) {
        *search = before;
        rows.yields.push_back(Yield::Ask(unmatched));
        return Ok((BTreeSet::new(), false));
    }
    let values = children().filter_map(|row| matcher.key(&table.schema, &columns, row)).collect();
    rows.matcher.trim();
    Ok((values, search.is_done()))
}

/// The same for the values whose parents were last forgotten in that `pass`.
fn forgotten_parents(
    rows: &mut KeptRows<'_>,
    link: LinkId,
    pass: u32,
    from: &mut Vec<u8>,
) -> Result<(BTreeSet<Vec<u8>>, bool)> {
    let mut values = BTreeSet::new();
    let mut left = rows.page.rows;
    let start = std::mem::take(from);
    if let Some((prefix, ledger)) = rows.note_key(Note::ForgottenParent, link, &[]).zip(rows.ledger.as_mut())
    {
        ledger.scan(&prefix, &start, |key, noted| {
            values.extend((noted == pass.to_le_bytes()).then(|| key[prefix.len()..].to_vec()));
            *from = [key, &[0]].concat();
            left -= 1;
            left > 0
        })?;
    }
    Ok((values, left > 0))
}
