//! A store for sinks that do not outlive their process.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::store::{Store, StoreWrite};
use crate::Result;

/// A [`Store`] in memory, for a sink that lives in memory too. Clones share their contents.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    epoch: u64,
    entries: BTreeMap<String, Vec<u8>>,
}

impl MemoryStore {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store for MemoryStore {
    async fn claim(&mut self) -> Result<u64> {
        let mut contents = self.contents();
        contents.epoch += 1;
        Ok(contents.epoch)
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.contents().entries.get(key).cloned())
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        Ok(self.contents().entries.keys().filter(|key| key.starts_with(prefix)).cloned().collect())
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        let mut contents = self.contents();
        write.check_epoch(contents.epoch)?;
        for (key, value) in write.entries {
            match value {
                Some(value) => contents.entries.insert(key, value),
                None => contents.entries.remove(&key),
            };
        }
        Ok(())
    }
}
