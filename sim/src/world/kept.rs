//! The simulated store of kept rows. Each machine that runs the job has its own.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};

use futures::future::BoxFuture;
use madsim::rand::{Rng, thread_rng};
use plimsoll_engine::{KeptStore, Result, Writes};

use super::Plant;
use super::clock::{between, sleep};
use crate::lock;

/// The keys that one call changed, each with its earlier value.
type Undo = Vec<(Vec<u8>, Option<Vec<u8>>)>;

#[derive(Clone, Default)]
struct Volume {
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    calls: usize,
    unsynced: Vec<Undo>,
    /// The last call before the last sync.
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

    fn write(&mut self, writes: &mut Writes<'_>) -> Result<()> {
        let mut volume = lock(&self.0);
        let undo =
            writes.map(|(key, value)| (key.to_vec(), volume.set(key, value.map(<[u8]>::to_vec)))).collect();
        volume.unsynced.push(undo);
        volume.calls += 1;
        Ok(())
    }

    /// A crash may come between its halves.
    fn load(&mut self, entries: &[(&[u8], &[u8])]) -> Result<()> {
        assert!(entries.is_sorted_by(|(key, _), (next, _)| key < next), "a load's keys rise");
        (0..2).try_for_each(|first| {
            self.write(&mut entries.iter().skip(first).step_by(2).map(|&(key, value)| (key, Some(value))))
        })
    }

    fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        let mut keys = Vec::new();
        self.scan(from, to, &mut |key, _| {
            keys.push(key.to_vec());
            true
        })?;
        self.write(&mut keys.iter().map(|key| (&**key, None)))
    }

    fn sync(&mut self) -> BoxFuture<'static, Result<()>> {
        let (volume, calls) = (Arc::clone(&self.0), lock(&self.0).calls);
        Box::pin(async move {
            sleep(between(0, 2)).await;
            let volume = &mut *lock(&volume);
            let synced = volume.unsynced.len().saturating_sub(volume.calls - calls);
            volume.last_synced = volume.unsynced.drain(..synced).next_back().unwrap_or_default();
            Ok(())
        })
    }
}
