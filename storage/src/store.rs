//! The store port over the database.

use std::sync::Arc;

use plimsoll_engine::{Error, KeptStore, Result, Scratch, Store, StoreWrite};
use rocksdb::WriteBatch;

use crate::db::Db;
use crate::{RocksKept, RocksScratch, keys};

/// A durable [`Store`] in a [`StateFolder`](crate::StateFolder). It runs on tokio.
///
/// A clone is the same store, for a later job to take over.
#[derive(Clone, Debug)]
pub struct RocksStore(Arc<Db>);

impl RocksStore {
    pub(crate) fn new(db: Arc<Db>) -> Self {
        Self(db)
    }

    /// Whether any run, of this process or an earlier one, has claimed it. A run does once it has reached its source.
    #[doc(hidden)]
    pub fn is_claimed(&self) -> bool {
        self.0.is_claimed()
    }
}

impl Store for RocksStore {
    async fn claim(&mut self) -> Result<u64> {
        self.0.run(Db::claim).await
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let key = keys::stored(key);
        self.0.run(move |db| db.reader.get(&key)).await
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        let prefix = prefix.to_owned();
        self.0
            .run(move |db| {
                let mut found = Vec::new();
                db.reader.scan(&keys::stored(&prefix), |rest, _| {
                    found.push(format!("{prefix}{}", String::from_utf8_lossy(rest)));
                    Ok::<_, Error>(())
                })?;
                Ok(found)
            })
            .await
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        if let Some((number, mut staged)) = write.batch.zip(self.0.staged()) {
            staged.insert(number, write);
            return Ok(());
        }
        self.0.run(move |db| db.commit(&write, WriteBatch::default())).await
    }

    fn scratch(&mut self) -> Result<Box<dyn Scratch>> {
        Ok(Box::new(RocksScratch::new(&self.0.reader.folder)?))
    }

    fn kept(&mut self) -> Result<Box<dyn KeptStore>> {
        Ok(Box::new(RocksKept::within(&self.0.reader.folder, self.0.folder.memory)?))
    }
}
