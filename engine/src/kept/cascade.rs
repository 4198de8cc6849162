//! Applies the stream's changes to the kept rows, and works out the cascades that they set off, a page at a time.

use super::fill::Fill;
use super::graph::{LinkId, NodeId, Write};
use super::matching::cell;
use super::overtaken::{self, Overtaken};
use super::rounds::Rechecks;
use super::rows::{KeptRows, Yield};
use super::table::Search;
use crate::compare::correction;
use crate::machine::{TableList, Unconfirmed};
use crate::source::{Action, Changes, ChangesWriter, Record, RowWriter};
use crate::{Op, Result, Row, Value};

/// Work that is due before the stream goes on. The last is done first.
#[derive(Debug)]
pub(super) enum Task {
    Changes(NodeId, Changes, Cause),
    /// Rows of a table are to be found and changed.
    Search(NodeId, Search, ChildAction),
}

/// Where changes come from, and so what is left to do with them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cause {
    Logged {
        may_cascade: bool,
    },
    /// A cascade, whose changes are applied together: the one may set off another that changes the next.
    Cascade,
    /// The same, once they are applied.
    Applied,
    /// They bring rows that a skipped cascade has left wrong to the source's, and set nothing off.
    Correction,
    /// They are the deletes of rows that a fill does not trust.
    Forgotten,
}

impl Task {
    /// The children of a row that the source lacks are most likely gone too, and are rechecked in any case.
    pub(super) fn correct(node: NodeId, corrections: Changes) -> Self {
        let deletes = corrections.iter().all(|record| record.after.is_none());
        Self::Changes(node, corrections, if deletes { Cause::Cascade } else { Cause::Correction })
    }
}

#[derive(Debug)]
pub(super) enum ChildAction {
    Delete,
    /// These columns get these cells.
    Set(Vec<(usize, Vec<u8>)>),
    Forget,
}

pub(super) struct Cascades<'k, 'a> {
    pub(super) rows: &'k mut KeptRows<'a>,
    pub(super) fill: Option<&'k mut Fill>,
    pub(super) tasks: &'k mut Vec<Task>,
    /// Whether the rows may be wrong, as those that a verification has from the sink.
    pub(super) is_lenient: bool,
    pub(super) captured: &'k TableList,
}

impl Cascades<'_, '_> {
    pub(super) fn run(&mut self, task: Task) -> Result<()> {
        match task {
            Task::Changes(node, changes, cause @ (Cause::Cascade | Cause::Correction | Cause::Forgotten)) => {
                self.apply_all(node, changes, cause)
            }
            Task::Changes(node, changes, cause) => self.take_each(node, changes, cause),
            Task::Search(node, search, action) => self.search(node, search, action),
        }
    }

    /// Puts the task back, and returns true, if the server must be asked first.
    fn must_ask(&mut self, node: NodeId, changes: &Changes, cause: Cause) -> bool {
        let Some(unmatched) = self.rows.check(node, || changes.iter().flat_map(Record::images)) else {
            return false;
        };
        self.rows.yields.push_back(Yield::Ask(unmatched));
        self.tasks.push(Task::Changes(node, changes.clone(), cause));
        true
    }

    fn is_filling(&self, node: NodeId) -> bool {
        self.fill.as_ref().is_some_and(|fill| fill.has(node)) && self.rows.tables[node].is_some()
    }

    fn deliver(&mut self, node: NodeId, changes: Changes) {
        let node = &self.rows.graph.nodes[node];
        if node.delivered().is_some() && !changes.is_empty() {
            self.rows.yields.push_back(Yield::Rows(node.name.clone(), changes));
        }
    }

    fn apply_all(&mut self, node: NodeId, changes: Changes, cause: Cause) -> Result<()> {
        if self.must_ask(node, &changes, cause) {
            return Ok(());
        }
        let is_filling = self.is_filling(node);
        for record in changes.iter() {
            match self.fill.as_mut().filter(|_| is_filling) {
                Some(fill) if cause == Cause::Forgotten => {
                    fill.forget(self.rows, node, record.before.expect("it is a delete"), self.tasks)?
                }
                Some(fill) => fill.apply(self.rows, node, record, true)?,
                None if cause != Cause::Forgotten => self.apply(node, record, false)?,
                None => {}
            }
        }
        if cause != Cause::Forgotten {
            self.rows.has_cascaded = true;
            if cause == Cause::Cascade && !self.rows.graph.nodes[node].children.is_empty() {
                self.tasks.push(Task::Changes(node, changes.clone(), Cause::Applied));
            }
            let is_shared = self.fill.as_ref().is_some_and(|fill| fill.shared.is_some());
            if (!is_filling || is_shared) && self.rows.tables[node].is_some() {
                self.deliver(node, changes);
            }
        }
        Ok(())
    }

    /// Takes changes up to the first that has consequences, which come before the rest.
    fn take_each(&mut self, node: NodeId, mut changes: Changes, cause: Cause) -> Result<()> {
        let mut taken = 0;
        let mut is_repeat = false;
        let mut next = Vec::new();
        let kept = match &self.rows.tables[node] {
            Some(table) if cause != Cause::Applied => table.narrow(changes.clone()),
            _ => changes.clone(),
        };
        let may_cascade = cause != Cause::Logged { may_cascade: false };
        for record in kept.iter() {
            if self.rows.check(node, || record.images()).is_some() {
                if taken == 0 && self.must_ask(node, &changes, cause) {
                    return Ok(());
                }
                break;
            }
            let is_filling = self.is_filling(node);
            let overtaken =
                if cause == Cause::Applied { None } else { overtaken::check(self.rows, node, record)? };
            match self.fill.as_mut().filter(|_| is_filling) {
                _ if cause == Cause::Applied => {}
                // It is taken by itself.
                _ if overtaken.is_some() && taken > 0 => break,
                _ if overtaken == Some(Overtaken::Uncertain) => self.rows.lose_below(node)?,
                // The cascade has delivered this delete if the row was known, and has its chunk read again if not.
                _ if overtaken == Some(Overtaken::Repeat) => is_repeat = true,
                Some(fill) => {
                    fill.make_way(self.rows, node, record, &mut next)?;
                    if !next.is_empty() {
                        break;
                    }
                    fill.apply(self.rows, node, record, false)?;
                }
                None => {
                    next.extend(self.make_way(node, record)?);
                    if !next.is_empty() {
                        break;
                    }
                    self.apply(node, record, self.rows.has_cascaded)?;
                }
            }
            taken += 1;
            if let Some(before) = record.before.filter(|_| may_cascade) {
                for index in 0..self.rows.graph.nodes[node].children.len() {
                    next.extend(self.set_off(
                        self.rows.graph.nodes[node].children[index],
                        before,
                        record.after,
                    )?);
                }
            }
            if is_repeat || !next.is_empty() {
                break;
            }
        }
        let head = changes.split_to(taken);
        if cause != Cause::Applied && !is_repeat {
            self.deliver(node, head);
        }
        self.tasks.extend((!changes.is_empty()).then_some(Task::Changes(node, changes, cause)));
        self.tasks.extend(next.into_iter().rev());
        Ok(())
    }

    /// The correction that must come before a logged change, if it shows that the server has skipped a cascade.
    fn make_way(&mut self, node: NodeId, record: Record<'_>) -> Result<Option<Task>> {
        if self.rows.rechecks.is_none() {
            return Ok(None);
        }
        let id = self.rows.graph.nodes[node].delivered();
        let has_same_rows = id.is_none_or(|id| self.captured[&id].unconfirmed != Unconfirmed::Sink);
        let Some((table, ledger, _)) = self.rows.open(node).filter(|_| has_same_rows) else {
            return Ok(None);
        };
        for image in record.images() {
            let wanted = record.before.filter(|before| table.row_key(*before) == table.row_key(image));
            let held = table.held(ledger, image)?;
            let held = held.as_deref().map(Row);
            if held != wanted && (wanted.is_some() || !table.schema.is_keyless()) {
                let mut changes = ChangesWriter::default();
                changes.push(correction(held, wanted));
                id.into_iter().for_each(|id| self.rows.ask_recheck(id));
                return Ok(Some(Task::correct(node, changes.finish())));
            }
        }
        Ok(None)
    }

    /// Applies a change to rows that should be exact, if there are any.
    fn apply(&mut self, node: NodeId, record: Record<'_>, must_check: bool) -> Result<()> {
        let may_be_wrong = self.is_lenient || self.rows.rechecks.is_some();
        let is_trusted = !must_check && self.rows.applied >= self.rows.checks && !may_be_wrong;
        let KeptRows { rechecks, tables, ledger, .. } = &mut *self.rows;
        if let Some(Rechecks { current: Some(recheck), is_correcting, .. }) = rechecks
            && let Some(ledger) = ledger
            && tables[node].as_ref().is_some_and(|table| recheck.is_of(table))
        {
            recheck.take_change(ledger, record, *is_correcting)?;
        }
        self.rows.applied += usize::from(self.rows.tables[node].is_some());
        let Some((table, ledger, matcher)) = self.rows.open(node) else { return Ok(()) };
        if is_trusted && table.can_trust() {
            return table.replace(ledger, matcher, record, None);
        }
        if table.apply(ledger, matcher, record)? {
            return Ok(());
        }
        if self.is_lenient && table.overwrite(ledger, matcher, record)? {
            return Ok(());
        }
        // The table has been changed unlogged, or the rows came from a sink that was wrong.
        self.rows.lose_below(node)
    }

    /// What a link has to do about a change to a row of its parent.
    fn set_off(&mut self, id: LinkId, before: Row<'_>, after: Option<Row<'_>>) -> Result<Option<Task>> {
        let link = &self.rows.graph.links[id];
        let cause = if after.is_some() { Write::Update } else { Write::Delete };
        let child = link.child;
        let parent = self.rows.schema(link.parent);
        if link.action(cause) == Action::None {
            return Ok(None);
        }
        let Some(referenced) = &link.referenced else {
            return self.rows.miss_cascade(id, cause).map(|()| None);
        };
        let is_same = |after| referenced.iter().all(|&column| cell(before, column) == cell(after, column));
        let key = |row| self.rows.matcher.key(parent, referenced, row);
        let Some(matched) = Some(before).filter(|_| !after.is_some_and(is_same)).and_then(key) else {
            return Ok(None);
        };
        let columns = link.key.columns.clone();
        let moved_to = after.and_then(key);
        let action = self.action(id, cause, before, after);
        self.rows.ask_rechecks(id, cause);
        let is_filling = self.is_filling(child);
        let fill = self.fill.as_mut().filter(|_| is_filling);
        // The fill of a cycle forgets rows, so one that it lacks may have had a change since the cascade.
        if fill.as_ref().map_or(self.is_lenient, |fill| !fill.is_cyclic()) {
            overtaken::note_cascade(self.rows, id, &matched, moved_to.as_deref())?;
        }
        if let Some(fill) = fill {
            fill.take_cascade(self.rows, id, cause, &matched, moved_to)?;
        }
        if let Some((table, ledger, _)) = self.rows.open(child) {
            if !table.has(ledger, &columns, &matched)? {
                return Ok(None);
            }
            if let Some(action) = action {
                return Ok(Some(Task::Search(child, Search::new(&columns, matched), action)));
            }
        }
        self.rows.miss_cascade(id, cause).map(|()| None)
    }

    /// What befalls the children, if that is certain.
    fn action(
        &self,
        id: LinkId,
        cause: Write,
        before: Row<'_>,
        after: Option<Row<'_>>,
    ) -> Option<ChildAction> {
        let link = Some(&self.rows.graph.links[id]).filter(|_| !self.rows.graph.is_uncertain(id, cause))?;
        if link.action(cause) == Action::SetNull {
            let mut null = Vec::new();
            RowWriter::new(&mut null).push(Value::Null);
            return Some(ChildAction::Set(
                link.key.columns.iter().map(|&column| (column, null.clone())).collect(),
            ));
        }
        let Some(after) = after else { return Some(ChildAction::Delete) };
        let child = self.rows.schema(link.child);
        let parent = self.rows.schema(link.parent);
        let pairs = link.key.columns.iter().zip(link.referenced.as_ref()?);
        let changed = pairs.filter(|&(_, &column)| cell(before, column) != cell(after, column));
        let cells = changed.map(|(&own, &column)| {
            // A CHAR and a VARCHAR keep trailing spaces differently.
            let may_be_padded = child.columns[own].sql_type != parent.columns[column].sql_type
                && after.get(column).and_then(Value::as_str).is_some_and(|text| text.ends_with(' '));
            (!may_be_padded).then(|| (own, cell(after, column).to_vec()))
        });
        cells.collect::<Option<_>>().map(ChildAction::Set)
    }

    fn search(&mut self, node: NodeId, mut search: Search, action: ChildAction) -> Result<()> {
        let size = self.rows.page;
        let Some((table, ledger, matcher)) = self.rows.open(node) else {
            // Its rows were lost on another path, which may not have led to all below it.
            return self.rows.lose_below(node);
        };
        let before = search.clone();
        let found = search.next(table, ledger, size)?;
        let mut changes = ChangesWriter::default();
        let mut new = Vec::new();
        match search.has_matched(&table.schema, matcher, &found) {
            Ok(true) => {}
            Ok(false) => return self.rows.lose_below(node),
            Err(unmatched) => {
                self.rows.yields.push_back(Yield::Ask(unmatched));
                self.tasks.push(Task::Search(node, before, action));
                return Ok(());
            }
        }
        for row in found.iter().filter_map(|record| record.after) {
            let ChildAction::Set(cells) = &action else {
                changes.push(Record { op: Op::Delete, before: Some(row), after: None });
                continue;
            };
            new.clear();
            for (column, old) in row.cells().enumerate() {
                new.extend_from_slice(
                    cells.iter().find(|(own, _)| *own == column).map_or(old, |(_, cell)| cell),
                );
            }
            if new != row.as_bytes() {
                changes.push(Record { op: Op::Update, before: Some(row), after: Some(Row(&new)) });
            }
        }
        self.rows.matcher.trim();
        let cause = if matches!(action, ChildAction::Forget) { Cause::Forgotten } else { Cause::Cascade };
        self.tasks.extend((!search.is_done()).then_some(Task::Search(node, search, action)));
        self.tasks.push(Task::Changes(node, changes.finish(), cause));
        Ok(())
    }
}
