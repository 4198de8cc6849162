//! Runs a statement as InnoDB does: a row at a time, each followed by its cascades, depth first.

use std::sync::Arc;

use plimsoll_engine::source::Action as Reaction;
use plimsoll_engine::{Row, Value};

use super::links::{self, ID};
use super::table::{Edit, Image, Lock, TableData};
use super::{Action, Database, Logging};
use crate::plan::Statement;

const DEPTH_MAX: usize = 15;
/// A server that skips cascades leaves one row in about so many as it was.
const SKIPS_ONE_IN: usize = 11;

fn value(image: &Image, column: usize) -> Value<'_> {
    Row::from_bytes(&image.bytes).and_then(|row| row.get(column)).expect("a row has its table's columns")
}

/// What foreign keys compare: texts match in any case.
fn matched(image: &Image, column: usize) -> Option<u8> {
    Some(links::meaning(value(image, column))?.0)
}

/// What a DELETE that joins a parent to its children logs of a child that the parent's cascade has removed.
fn repeat(cascade: &Action) -> Option<Action> {
    let Action::Rows(child, schema, edits, Logging::Cascade(1)) = cascade else { return None };
    edits[0].1.is_none().then(|| Action::Rows(*child, Arc::clone(schema), edits.clone(), Logging::Repeated))
}

impl Database {
    /// The change to a row is left out if a cascade from it would be refused.
    pub(super) fn execute(&mut self, number: usize, statement: Statement) -> Vec<Action> {
        self.statements += 1;
        let keys = self.tables[number].rows.len() as u8;
        let (parts, logging) = match statement {
            Statement::Purge(key, more) => (
                (key % keys..keys).take(1 + usize::from(more)).map(Statement::Delete).collect(),
                Logging::Checked,
            ),
            Statement::Orphan(key) => (vec![Statement::Delete(key)], Logging::Unchecked),
            Statement::DeleteJoined(key) => (vec![Statement::Delete(key)], Logging::Checked),
            other => (vec![other], Logging::Checked),
        };
        let mut logged = Vec::new();
        let mut cascades = Vec::new();
        for part in parts {
            let may_cascade = logging == Logging::Checked && self.is_linked();
            let saved = may_cascade.then(|| Vec::from_iter(self.tables.iter().map(TableData::save)));
            let count = cascades.len();
            let edits = self.tables[number].execute(self.entries.len(), part, self.statements);
            edits.iter().for_each(|edit| self.lock_values(number, edit));
            if let Some(saved) = saved
                && edits.iter().try_for_each(|edit| self.cascade(number, edit, &[], &mut cascades)).is_none()
            {
                self.tables.iter_mut().zip(saved).for_each(|(table, saved)| table.roll_back(saved));
                cascades.truncate(count);
                continue;
            }
            logged.extend(edits);
        }
        let is_joined = matches!(statement, Statement::DeleteJoined(_));
        let repeats = Vec::from_iter(cascades.iter().filter(|_| is_joined).filter_map(repeat));
        let schema = self.tables[number].schema.clone().filter(|_| !logged.is_empty());
        schema
            .map(|schema| Action::Rows(number, schema, logged, logging))
            .into_iter()
            .chain(cascades)
            .chain(repeats)
            .collect()
    }

    /// Writers of a parent and of its children wait for each other.
    fn lock_values(&mut self, number: usize, (before, after): &Edit) {
        let Some(schema) = self.tables[number].schema.clone().filter(|_| self.is_linked()) else { return };
        for column in schema.foreign_keys.iter().map(|key| key.columns[0]).chain(schema.column(ID)) {
            let values = before.iter().chain(after).filter_map(|image| matched(image, column));
            self.tables[0].locks.extend(values.map(Lock::Value));
        }
    }

    /// `above` has each change that led to this one: its table, if it was an update. Returns `None` if the server would refuse.
    fn cascade(
        &mut self,
        number: usize,
        (before, after): &Edit,
        above: &[Option<usize>],
        out: &mut Vec<Action>,
    ) -> Option<()> {
        let parent = self.tables[number].schema.clone()?;
        let Some((before, id)) = before.as_ref().zip(parent.column(ID)) else { return Some(()) };
        let new = after.as_ref().map(|after| value(after, id));
        if new == Some(value(before, id)) {
            return Some(());
        }
        let above = [above, &[after.as_ref().map(|_| number)]].concat();
        for child in 0..self.tables.len() {
            let Some(schema) = self.tables[child].schema.clone() else { continue };
            for key in schema.foreign_keys.iter().filter(|key| key.parent == parent.name) {
                let set = match if new.is_some() { key.on_update } else { key.on_delete } {
                    Reaction::None => continue,
                    Reaction::Cascade => new,
                    Reaction::SetNull => Some(Value::Null),
                };
                for rank in 0..self.tables[child].rows.len() {
                    let row = self.tables[child].rows[rank].as_ref();
                    if row.is_none_or(|row| matched(row, key.columns[0]) != matched(before, id)) {
                        continue;
                    }
                    if self.setup.skips_cascades
                        && self.server() == 0
                        && (self.statements as usize + rank).is_multiple_of(SKIPS_ONE_IN)
                    {
                        self.skips.push(self.entries.len());
                        continue;
                    }
                    if above.len() > DEPTH_MAX || set.is_some() && above.contains(&Some(child)) {
                        return None;
                    }
                    let edit = self.tables[child].follow(
                        self.entries.len(),
                        rank,
                        set.map(|set| (key.columns[0], set)),
                    )?;
                    if edit.0.as_ref().map(|image| &image.bytes) != edit.1.as_ref().map(|image| &image.bytes)
                    {
                        self.lock_values(child, &edit);
                        out.push(Action::Rows(
                            child,
                            Arc::clone(&schema),
                            vec![edit.clone()],
                            Logging::Cascade(above.len()),
                        ));
                        self.cascade(child, &edit, &above, out)?;
                    }
                }
            }
        }
        Some(())
    }
}
