//! The simulated store of kept rows. Each machine that runs the job has its own.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use madsim::rand::{Rng, thread_rng};
use plimsoll_engine::{Edit, Edits, KeptStore, Result};

use super::Plant;
use super::clock::{between, sleep};
use crate::lock;

/// The keys that one step changed, each with its earlier value.
type Undo = Vec<(Vec<u8>, Option<Vec<u8>>)>;

#[derive(Clone, Default)]
struct Volume {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    steps: usize,
    unsynced: Vec<Undo>,
    /// The last step of several changes before the last sync.
    last_synced: Undo,
}

impl Volume {
    fn set(&mut self, key: &[u8], value: Option<Vec<u8>>) -> Option<Vec<u8>> {
        match value {
            Some(value) => self.entries.insert(key.to_vec(), value),
            None => self.entries.remove(key),
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct SimKept(Arc<Mutex<Volume>>);

impl SimKept {
    pub(super) fn is_empty(&self) -> bool {
        lock(&self.0).entries.is_empty()
    }

    fn step<'a>(&self, edits: impl Iterator<Item = Edit<'a>>) {
        let mut volume = lock(&self.0);
        let undo = edits.map(|(key, value)| (key.to_vec(), volume.set(key, value.map(Vec::from)))).collect();
        volume.unsynced.push(undo);
        volume.steps += 1;
    }

    /// What a crash may leave of it, and whether that lacks anything.
    pub(super) fn after_crash(&self, plant: Option<Plant>) -> (Self, bool) {
        let mut volume = lock(&self.0).clone();
        let unsynced = std::mem::take(&mut volume.unsynced);
        let left = if unsynced.is_empty() { 0 } else { thread_rng().gen_range(0..=unsynced.len()) };
        let last = std::mem::take(&mut volume.last_synced);
        let torn = last.iter().take(if plant == Some(Plant::TornKeptWrite) { last.len() / 2 } else { 0 });
        let lost = torn.chain(unsynced[left..].iter().flatten());
        for (key, value) in Vec::from_iter(lost).into_iter().rev() {
            volume.set(key, value.clone());
        }
        (Self(Arc::new(Mutex::new(volume))), left < unsynced.len())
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

    fn sync(&mut self) -> BoxFuture<'static, Result<()>> {
        let (volume, steps) = (Arc::clone(&self.0), lock(&self.0).steps);
        Box::pin(async move {
            sleep(between(0, 2)).await;
            let volume = &mut *lock(&volume);
            let synced = volume.unsynced.len().saturating_sub(volume.steps - steps);
            volume.last_synced =
                volume.unsynced.drain(..synced).rfind(|step| step.len() > 1).unwrap_or_default();
            Ok(())
        })
    }
}
