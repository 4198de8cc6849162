//! The simulated store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use plimsoll_engine::{ErrorKind, KeptStore, Result, Store, StoreWrite};

use super::Disk;
use super::clock::{between, sleep};
use super::kept::SimKept;
use super::leaks::LeakCheck;
use crate::witness::{Situation, Witness};

#[derive(Clone, Default)]
pub(super) struct Stored {
    pub(super) epoch: u64,
    pub(super) entries: BTreeMap<Arc<str>, Arc<[u8]>>,
}

pub(super) struct SimStore {
    pub(super) disk: Disk<Stored>,
    pub(super) witness: Arc<Witness>,
    /// Tells the supervisor the last epoch claimed.
    pub(super) epoch: Arc<AtomicU64>,
    pub(super) kept: SimKept,
    pub(super) leaks: Option<LeakCheck>,
}

impl Store for SimStore {
    async fn claim(&mut self) -> Result<u64> {
        let claim = |stored: &mut Stored| {
            stored.epoch += 1;
            Ok(stored.epoch)
        };
        self.disk.write(claim).await.inspect(|epoch| self.epoch.store(*epoch, Relaxed))
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        sleep(between(0, 1)).await;
        Ok(self.disk.read(|stored| stored.entries.get(key).map(|value| value.to_vec())))
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        sleep(between(0, 1)).await;
        Ok(self.disk.read(|stored| {
            stored.entries.keys().filter(|key| key.starts_with(prefix)).map(|key| key.to_string()).collect()
        }))
    }

    fn kept(&mut self) -> Result<Box<dyn KeptStore>> {
        Ok(Box::new(self.kept.clone()))
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        self.witness.trace(&write.entries);
        self.leaks.iter().for_each(|leaks| leaks.check("the store", &write.entries));
        let outcome = self.disk.write(move |stored| {
            write.check_epoch(stored.epoch)?;
            for (key, value) in write.entries {
                match value {
                    Some(value) => stored.entries.insert(key.into(), value.into()),
                    None => stored.entries.remove(&*key),
                };
            }
            Ok(())
        });
        outcome.await.inspect_err(|error| {
            self.witness.count_if(error.kind() == ErrorKind::Stopped, Situation::FencedByStore)
        })
    }
}
