//! Where a job keeps its checkpoints.

use crate::compare::InMemory;
use crate::ports::kept::Transient;
use crate::{Error, ErrorKind, KeptStore, Result, Scratch};

/// A small durable map from text to bytes, owned by one job.
///
/// The engine decides what the keys mean and versions the values. A store promises three things:
///
/// 1. A write is **atomic**, and **durable** once it returns.
/// 2. Epochs only rise, and once [`claim`](Store::claim) has returned one, **no write of an older epoch lands**,
///    however long it has been under way.
/// 3. Reads see every write that has landed.
///
/// A call may be dropped before it completes, and one that fails may still have taken effect.
pub trait Store: Send + 'static {
    /// Begins a new epoch, durably, and returns it. The first is 1.
    fn claim(&mut self) -> impl Future<Output = Result<u64>> + Send;

    /// The value under `key`.
    fn get(&mut self, key: &str) -> impl Future<Output = Result<Option<Vec<u8>>>> + Send;

    /// Every key that begins with `prefix`, in any order.
    fn keys(&mut self, prefix: &str) -> impl Future<Output = Result<Vec<String>>> + Send;

    /// Applies `write`, unless [`StoreWrite::check_epoch`] refuses it.
    fn write(&mut self, write: StoreWrite) -> impl Future<Output = Result<()>> + Send;

    /// Where a repair keeps the sink's rows of the tables that it compares. By default that is in memory.
    fn scratch(&mut self) -> Result<Box<dyn Scratch>> {
        Ok(Box::new(InMemory::default()))
    }

    /// Where the job keeps the rows that foreign keys may change. A run asks at most once, and only if it has such rows.
    /// By default they go into a [scratch](Self::scratch), so that each run builds them again.
    fn kept(&mut self) -> Result<Box<dyn KeptStore>> {
        Ok(Box::new(Transient(self.scratch()?)))
    }
}

/// One atomic change to a [`Store`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoreWrite {
    /// The writer's epoch.
    pub epoch: u64,
    /// The keys to set, or with `None` to remove, in order.
    pub entries: Vec<(String, Option<Vec<u8>>)>,
    /// The number of the batch whose checkpoint this is, if it is one. A store that shares its transactions
    /// with an atomic sink may hold the write back and make it part of that batch's commit.
    pub batch: Option<u64>,
}

impl StoreWrite {
    /// Fails unless the write belongs to `newest`, the last epoch that was claimed.
    pub fn check_epoch(&self, newest: u64) -> Result<()> {
        check_epoch(self.epoch, newest)
    }
}

pub(crate) fn check_epoch(own: u64, newest: u64) -> Result<()> {
    if own < newest {
        let cause =
            format!("a newer run (epoch {newest}) has taken the job over from this one (epoch {own})");
        return Err(Error::new(ErrorKind::Stopped, cause));
    }
    Ok(())
}
