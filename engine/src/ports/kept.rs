//! Where a job keeps the rows that foreign keys may change.

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::{Result, Scratch};

/// The first byte of the keys of rows. They are most of the bytes, and a copy writes them in order, so a store may keep them apart.
/// No scan covers both such keys and others.
pub const KEPT_ROWS: u8 = b'r';

/// Keys, each with its new value, or with `None` if it is removed.
pub type Writes<'a> = dyn Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + 'a;

/// An ordered map from bytes to bytes, which may be as large as the tables. Only one run has it at a time.
///
/// Reads see every earlier change. A crash leaves it as it was after some call at or after the last
/// [`sync`](Self::sync) that has ended. It may also be lost whole, or be an old copy: the job notices, and builds it again. The calls may
/// block on a disk.
pub trait KeptStore: Send {
    /// The value under `key`.
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits the entries from the key `from` up to but not including `to`, in order, until `visit` returns false.
    fn scan(&mut self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()>;

    /// Makes these changes, in order, as one atomic step.
    fn write(&mut self, writes: &mut Writes<'_>) -> Result<()>;

    /// Sets many entries, whose keys rise. It need not be atomic: a crash during it may leave any of them.
    fn load(&mut self, entries: &[(&[u8], &[u8])]) -> Result<()> {
        self.write(&mut entries.iter().map(|&(key, value)| (key, Some(value))))
    }

    /// Removes the entries from the key `from` up to but not including `to`.
    fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()>;

    /// Begins to make every change so far durable. More calls may come before that has ended.
    fn sync(&mut self) -> BoxFuture<'static, Result<()>>;
}

/// One that lasts for a run.
pub(crate) struct Transient(pub(crate) Box<dyn Scratch>);

impl KeptStore for Transient {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get(key)
    }

    fn scan(&mut self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        self.0.scan(from, &mut |key, value| key < to && visit(key, value))
    }

    fn write(&mut self, writes: &mut Writes<'_>) -> Result<()> {
        for (key, value) in writes {
            self.0.set(key, value)?;
        }
        Ok(())
    }

    fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
        const PAGE_KEYS: usize = 4096;
        let mut from = from.to_vec();
        loop {
            let mut keys = Vec::new();
            self.scan(&from, to, &mut |key, _| {
                keys.push(key.to_vec());
                keys.len() < PAGE_KEYS
            })?;
            keys.iter().try_for_each(|key| self.0.set(key, None))?;
            let Some(last) = keys.pop() else { return Ok(()) };
            from = last;
        }
    }

    fn sync(&mut self) -> BoxFuture<'static, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }
}
