//! The tree of a node with no ZooKeeper: in memory, with each commit first made durable in the node's folder.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use plimsoll_cluster::{Coordinator, Entry, Memory, MemorySession, Op, Tree, WatchEvent};
use plimsoll_embed::{Error, ErrorKind, Result, Store, StoreWrite};
use plimsoll_storage::{RocksStore, StateFolder};
use tokio::sync::Mutex;

#[derive(Clone)]
pub(crate) struct LocalTree {
    session: Arc<MemorySession>,
    /// Each lasting entry, under its path. It is never claimed, so its epoch stays 0.
    disk: Arc<Mutex<RocksStore>>,
}

impl LocalTree {
    pub(crate) async fn open(folder: StateFolder) -> Result<Self> {
        let mut disk = folder.store()?;
        let mut entries = Vec::new();
        for path in disk.keys("").await? {
            entries.extend(disk.get(&path).await?.map(|data| (path, data)));
        }
        Ok(Self { session: Arc::new(Memory::new(entries).session()), disk: Arc::new(Mutex::new(disk)) })
    }

    async fn write(self, ops: Vec<Op>) -> Result<bool> {
        let mut disk = self.disk.lock().await;
        let mut write = StoreWrite::default();
        let Some(changes) = self.session.dry_run(ops.clone()) else { return Ok(false) };
        let lasting =
            changes.into_iter().filter(|(_, entry)| entry.as_ref().is_none_or(|own| own.session.is_none()));
        write.entries = lasting.map(|(path, entry)| (path, entry.map(|entry| entry.data))).collect();
        if !write.entries.is_empty() {
            disk.write(write).await?;
        }
        self.session.commit(ops).await
    }
}

impl Coordinator for LocalTree {
    fn connect(&self) -> BoxFuture<'_, Result<Arc<dyn Tree>>> {
        ready(Ok(Arc::new(self.clone()) as Arc<dyn Tree>)).boxed()
    }
}

impl Tree for LocalTree {
    fn session(&self) -> i64 {
        self.session.session()
    }

    fn get<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Option<Entry>>> {
        self.session.get(path)
    }

    fn children<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        self.session.children(path)
    }

    /// On a task of its own, so that a caller who gives up cannot leave the memory behind the disk.
    fn commit(&self, ops: Vec<Op>) -> BoxFuture<'_, Result<bool>> {
        let task = tokio::spawn(self.clone().write(ops));
        async { task.await.map_err(|why| Error::new(ErrorKind::State, why))? }.boxed()
    }

    fn next_event(&self) -> BoxFuture<'_, WatchEvent> {
        self.session.next_event()
    }
}
