//! What the sink must hold, as far as the trace shows, and whether each change fits that.
//!
//! A row is known by its key and its digest. Batches that a crash took back are undone. Tables with no key are left out.

use std::collections::{HashMap, HashSet, VecDeque};

use plimsoll_engine::machine::{Body, Item, Machine, Mask, watched_columns};
use plimsoll_engine::source::Record;
use plimsoll_engine::{Op, Row, Table, TableName};

use super::{Scene, words};
use crate::stand_in::TRAILER_BYTES;

#[derive(Clone, Copy, Debug)]
struct Known {
    /// The row's digest and length, or `None` once it is deleted.
    print: Option<[u8; TRAILER_BYTES]>,
    /// The table's shape then.
    shape: u64,
    step: u64,
}

#[derive(Debug, Default)]
struct Held {
    rows: HashMap<Box<[u8]>, Known>,
    /// Whether the trace has all of them, so that any other is not held.
    is_whole: bool,
    shape: u64,
}

#[derive(Debug)]
enum Undo {
    Row(Box<[u8]>, Option<Known>),
    Table(Held),
}

/// A change that does not fit what the sink holds.
#[derive(Debug)]
pub(super) struct Misfit {
    pub(super) table: TableName,
    pub(super) key: String,
    pub(super) how: String,
}

#[derive(Debug, Default)]
pub(super) struct Shadow {
    tables: HashMap<TableName, Held>,
    /// A repair changes these behind the machine's back.
    being_verified: HashSet<TableName>,
    /// For each item of the batches that are not confirmed, with the batch's number.
    undo: VecDeque<(u64, TableName, Vec<Undo>)>,
}

impl Shadow {
    /// Begins a run whose sink holds the batches up to `held`.
    pub(super) fn begin(&mut self, held: u64, machine: &Machine) {
        for (_, name, steps) in self.undo.drain(..).rev().take_while(|(batch, ..)| *batch > held) {
            let table = self.tables.entry(name).or_default();
            for undo in steps.into_iter().rev() {
                match undo {
                    Undo::Row(key, Some(known)) => drop(table.rows.insert(key, known)),
                    Undo::Row(key, None) => drop(table.rows.remove(&key)),
                    Undo::Table(old) => *table = old,
                }
            }
        }
        let being_verified = machine.view().tables.values().filter(|entry| entry.is_being_verified);
        self.being_verified = being_verified.map(|entry| entry.name.clone()).collect();
        self.tables.retain(|name, _| !self.being_verified.contains(name));
    }

    pub(super) fn confirm(&mut self, number: u64) {
        self.undo.drain(..self.undo.partition_point(|(batch, ..)| *batch <= number));
    }

    pub(super) fn take(&mut self, scene: &Scene, machine: &Machine, batch: u64, item: &Item) -> Vec<Misfit> {
        let Item { table, body } = item;
        let mut undo = Vec::new();
        let mut misfits = Vec::new();
        if matches!(body, Body::Verified(_) | Body::Recopy | Body::Drop) {
            self.being_verified.remove(&table.name);
        }
        if self.being_verified.contains(&table.name) || table.is_keyless() && body.changes().is_some() {
            return misfits;
        }
        let held = self.tables.entry(table.name.clone()).or_default();
        match body {
            Body::Rows(_, changes) => {
                let watched = watched_columns(table, machine.view().rewrite);
                for record in changes.iter() {
                    let (how, key, old) = held.apply(scene, table, &watched, record);
                    undo.push(Undo::Row(key, old));
                    let key = || words::key(table, record.images().next().expect("a change has an image"));
                    misfits.extend(how.map(|how| Misfit { table: table.name.clone(), key: key(), how }));
                }
            }
            Body::Schema | Body::Inherit => {
                held.is_whole |= held.rows.is_empty() && *body == Body::Schema;
                undo.push(Undo::Table(Held::default()));
            }
            Body::Truncate | Body::Recopy | Body::Drop => {
                undo.push(Undo::Table(std::mem::replace(held, Held { is_whole: true, ..Held::default() })));
            }
            Body::Reshape(_) => held.shape = scene.number,
            Body::Copied | Body::Checked(..) | Body::Verified(_) | Body::Unlogged | Body::Postponed => {}
        }
        self.undo.push_back((batch, table.name.clone(), undo));
        misfits
    }
}

impl Held {
    /// Returns how the change does not fit, if it does not, with its row's key and what was known of that.
    fn apply(
        &mut self,
        scene: &Scene,
        table: &Table,
        watched: &[usize],
        record: Record<'_>,
    ) -> (Option<String>, Box<[u8]>, Option<Known>) {
        let print = |row: Row<'_>| {
            let mut reduced = Vec::new();
            scene.reduce().row(row, watched, &mut reduced);
            *reduced.last_chunk().expect("a stand-in has its trailer")
        };
        let mut keys = record.images().map(|image| {
            let mut key = Vec::new();
            image.project(&table.key.columns, &mut key);
            key.into_boxed_slice()
        });
        let key = keys.next().expect("a change has an image");
        let known = Known { print: record.after.map(print), shape: self.shape, step: scene.number };
        let old = self.rows.insert(key.clone(), known);
        let change = match record.op {
            Op::Read => "the copy reads it",
            Op::Insert => "it is inserted",
            Op::Update => "it is updated",
            _ => "it is deleted",
        };
        let how = match (record.before, old) {
            _ if keys.any(|other| other != key) => Some("an update changes its key".to_owned()),
            (None, Some(Known { print: Some(_), step, .. })) => {
                Some(format!("{change}, but the sink has held it since step {step}"))
            }
            (Some(_), Some(Known { print: None, step, .. })) => {
                Some(format!("{change}, but it was deleted at step {step}"))
            }
            (Some(_), None) if self.is_whole => Some(format!("{change}, but the sink was never given it")),
            (Some(before), Some(Known { print: Some(held), shape, step }))
                if shape == self.shape && held != print(before) =>
            {
                Some(format!(
                    "{change}, but its before-image is not the row that the sink was given at step {step}"
                ))
            }
            _ => None,
        };
        (how, key, old)
    }
}
