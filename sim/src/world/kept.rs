//! The simulated store of kept rows. Each machine that runs the job has its own.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::future::BoxFuture;
use madsim::rand::{Rng, thread_rng};
use plimsoll_engine::{Durable, Edit, Edits, KeptStore, Result};

use super::Plant;
use super::clock::{between, sleep};
use super::leaks::LeakCheck;
use crate::lock;

/// One step of a change to the map.
#[derive(Clone, Default)]
struct Step {
    /// The keys that it changed, each with its earlier value.
    undo: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    /// How many records had been appended, and how many trimmed, before it.
    appended: usize,
    first_record: usize,
}

#[derive(Clone, Default)]
struct Volume {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    steps: usize,
    unsynced: Vec<Step>,
    /// The last step of several changes that has been synced.
    last_synced: Step,
    /// Each record with its segment, how many of them are durable, and the first that is not trimmed.
    log: Vec<(u64, Bytes)>,
    synced_records: usize,
    first_record: usize,
}

impl Volume {
    fn log(&self) -> impl Iterator<Item = &(u64, Bytes)> {
        self.log[self.first_record..].iter()
    }

    fn set(&mut self, key: &[u8], value: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match value {
            Some(value) => self.entries.insert(key.to_vec(), value),
            None => self.entries.remove(key),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct SimKept(Arc<Mutex<Volume>>, Option<LeakCheck>);

impl SimKept {
    pub(super) fn checked_by(self, leaks: Option<LeakCheck>) -> Self {
        Self(self.0, leaks)
    }

    fn check(&self, given: &impl Hash) {
        self.1.iter().for_each(|leaks| leaks.check("the store of kept rows", given));
    }

    pub(super) fn is_empty(&self) -> bool {
        let volume = lock(&self.0);
        volume.entries.is_empty() && volume.log().next().is_none()
    }

    fn step<'a>(&self, edits: impl Iterator<Item = Edit<'a>>) {
        let mut volume = lock(&self.0);
        let undo = edits.map(|(key, value)| (key.to_vec(), volume.set(key, value.map(Vec::from)))).collect();
        let step = Step { undo, appended: volume.log.len(), first_record: volume.first_record };
        volume.unsynced.push(step);
        volume.steps += 1;
    }

    /// What a crash may leave of it, and whether that lacks anything.
    pub(super) fn after_crash(&self, plant: Option<Plant>) -> (Self, bool) {
        let mut volume = lock(&self.0).clone();
        let unsynced = std::mem::take(&mut volume.unsynced);
        let left = if unsynced.is_empty() { 0 } else { thread_rng().gen_range(0..=unsynced.len()) };
        let last = std::mem::take(&mut volume.last_synced).undo;
        let torn = last.iter().take(if plant == Some(Plant::TornKeptWrite) { last.len() / 2 } else { 0 });
        let lost = torn.chain(unsynced[left..].iter().flat_map(|step| &step.undo));
        for (key, value) in Vec::from_iter(lost).into_iter().rev() {
            volume.set(key, value.clone());
        }
        volume.first_record = unsynced.get(left).map_or(volume.first_record, |step| step.first_record);
        let appended = volume.log.len();
        let least = unsynced[..left].last().map_or(0, |step| step.appended).max(volume.synced_records);
        volume.synced_records =
            if least == appended { least } else { thread_rng().gen_range(least..=appended) };
        volume.log.truncate(volume.synced_records);
        let is_lacking = left < unsynced.len() || volume.synced_records < appended;
        (Self(Arc::new(Mutex::new(volume)), None), is_lacking)
    }
}

impl KeptStore for SimKept {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(lock(&self.0).entries.get(key).cloned())
    }

    fn scan(&mut self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let volume = lock(&self.0);
        volume
            .entries
            .range::<[u8], _>((Bound::Included(from), Bound::Excluded(to)))
            .all(|(key, value)| visit(key, value));
        Ok(())
    }

    /// A crash may come between two steps, each of which changes every other key.
    fn write(&mut self, edits: Edits) -> Result<()> {
        let latest = BTreeMap::from_iter(edits.iter());
        self.check(&latest);
        for first in 0..latest.len().min(2) {
            self.step(latest.iter().skip(first).step_by(2).map(|(key, value)| (*key, *value)));
        }
        Ok(())
    }

    fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        let mut keys = Vec::new();
        self.scan(from, to, &mut |key, _| {
            keys.push(key.to_vec());
            true
        })?;
        self.step(keys.iter().map(|key| (&**key, None)));
        Ok(())
    }

    fn append(&mut self, segment: u64, record: Bytes) -> Result<()> {
        self.check(&record);
        lock(&self.0).log.push((segment, record));
        Ok(())
    }

    fn segments(&mut self) -> Result<Vec<u64>> {
        let mut segments = Vec::from_iter(lock(&self.0).log().map(|(segment, _)| *segment));
        segments.dedup();
        Ok(segments)
    }

    fn records(&mut self, segment: u64) -> Result<Vec<Bytes>> {
        Ok(lock(&self.0).log().filter(|(own, _)| *own == segment).map(|(_, record)| record.clone()).collect())
    }

    fn trim(&mut self, segment: u64) -> Result<()> {
        self.step(std::iter::empty());
        let volume = &mut *lock(&self.0);
        volume.first_record += volume.log().take_while(|(own, _)| *own < segment).count();
        Ok(())
    }

    fn sync(&mut self, what: Durable) -> BoxFuture<'static, Result<()>> {
        let volume = Arc::clone(&self.0);
        let steps = if what == Durable::All { lock(&volume).steps } else { 0 };
        let appended = lock(&volume).log.len();
        Box::pin(async move {
            sleep(between(0, 2)).await;
            let volume = &mut *lock(&volume);
            volume.synced_records = volume.synced_records.max(appended);
            let synced = volume.unsynced.len().saturating_sub(volume.steps - steps);
            if let Some(step) = volume.unsynced.drain(..synced).rfind(|step| step.undo.len() > 1) {
                volume.last_synced = step;
            }
            Ok(())
        })
    }
}
