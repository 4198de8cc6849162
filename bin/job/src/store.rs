//! Both stores behind one type, so that the job is compiled once for them.

use std::path::PathBuf;

use plimsoll_cluster::TreeStore;
use plimsoll_embed::{KeptStore, Result, Scratch, Store, StoreWrite};
use plimsoll_storage::{RocksKept, RocksScratch, RocksStore};

#[derive(Clone)]
pub(crate) enum JobStore {
    Local(RocksStore),
    /// With the state folder, which holds nothing that another node cannot build again.
    Cluster(TreeStore, PathBuf),
}

impl JobStore {
    /// Whether the job may ever have reached its source.
    pub(crate) fn is_claimed(&self) -> bool {
        match self {
            Self::Local(store) => store.is_claimed(),
            Self::Cluster(..) => true,
        }
    }
}

macro_rules! either {
    ($self:ident, $store:ident => $call:expr) => {
        match $self {
            Self::Local($store) => $call.await,
            Self::Cluster($store, _) => $call.await,
        }
    };
}

impl Store for JobStore {
    async fn claim(&mut self) -> Result<u64> {
        either!(self, store => store.claim())
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        either!(self, store => store.get(key))
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        either!(self, store => store.keys(prefix))
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        either!(self, store => store.write(write))
    }

    fn scratch(&mut self) -> Result<Box<dyn Scratch>> {
        match self {
            Self::Local(store) => store.scratch(),
            Self::Cluster(_, state_dir) => Ok(Box::new(RocksScratch::new(state_dir)?)),
        }
    }

    fn kept(&mut self) -> Result<Box<dyn KeptStore>> {
        match self {
            Self::Local(store) => store.kept(),
            Self::Cluster(_, state_dir) => Ok(Box::new(RocksKept::open(state_dir)?)),
        }
    }
}
