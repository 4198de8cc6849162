//! Where a comparison keeps a sink's rows.

use std::collections::BTreeMap;
use std::ops::Bound;

use crate::Result;

/// An ordered map from bytes to bytes that lasts until it is dropped. Nothing in it need survive a crash.
pub trait Scratch: Send {
    /// The value under `key`.
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Sets the value under `key`, or with `None` removes it.
    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()>;

    /// Visits the entries from the key `from` on, in order, until `visit` returns false.
    fn scan(&mut self, from: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()>;
}

#[derive(Debug, Default)]
pub(crate) struct InMemory(BTreeMap<Vec<u8>, Vec<u8>>);

impl Scratch for InMemory {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(self.0.get(key).cloned())
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(value) => self.0.insert(key.to_vec(), value.to_vec()),
            None => self.0.remove(key),
        };
        Ok(())
    }

    fn scan(&mut self, from: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut entries = self.0.range::<[u8], _>((Bound::Included(from), Bound::Unbounded));
        entries.find(|(key, value)| !visit(key, value));
        Ok(())
    }
}
