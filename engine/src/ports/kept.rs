//! Where a job keeps the rows that foreign keys may change.

use futures::FutureExt;
use futures::future::BoxFuture;

use crate::{Result, Scratch};

/// The first byte of the keys of rows. They are most of the bytes, and a copy writes them in order, so a store may keep them apart.
/// No scan covers both such keys and others.
pub const KEPT_ROWS: u8 = b'r';
/// The same for the keys of indexes, which are small, come in no order, and are mostly scanned.
pub const KEPT_INDEXES: u8 = b'i';

/// A key, with its new value, or with `None` if it is removed.
pub type Edit<'a> = (&'a [u8], Option<&'a [u8]>);

/// Changes to a [`KeptStore`], in order, in one buffer.
#[derive(Debug, Default)]
pub struct Edits {
    data: Vec<u8>,
    /// Where each key begins and ends, and where its value ends. A value begins after one byte that no removal has.
    places: Vec<[usize; 3]>,
}

impl Edits {
    pub(crate) fn with_capacity(size_bytes: usize) -> Self {
        Self { data: Vec::with_capacity(size_bytes), places: Vec::new() }
    }

    pub(crate) fn push(&mut self, (key, value): Edit<'_>) {
        let start = self.data.len();
        self.data.extend_from_slice(key);
        if let Some(value) = value {
            self.data.push(0);
            self.data.extend_from_slice(value);
        }
        self.places.push([start, start + key.len(), self.data.len()]);
    }

    pub(crate) fn get(&self, place: usize) -> Edit<'_> {
        let [start, middle, end] = self.places[place];
        (&self.data[start..middle], self.data[middle..end].get(1..))
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.places.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    /// The memory that they take.
    pub fn size_bytes(&self) -> usize {
        self.data.len() + size_of_val(&*self.places)
    }

    /// Each of them, in order.
    pub fn iter(&self) -> impl Iterator<Item = Edit<'_>> {
        (0..self.len()).map(|place| self.get(place))
    }
}

impl<'a> FromIterator<Edit<'a>> for Edits {
    fn from_iter<I: IntoIterator<Item = Edit<'a>>>(each: I) -> Self {
        let mut edits = Self::default();
        each.into_iter().for_each(|edit| edits.push(edit));
        edits
    }
}

/// An ordered map from bytes to bytes, which may be as large as the tables. Only one run has it at a time.
///
/// Reads see every earlier change. A crash leaves it as it was during or after some call, no earlier than the last
/// [`sync`](Self::sync) that has ended. It may also be lost whole, or be an old copy: the job notices, and builds it again. The calls may
/// block on a disk.
pub trait KeptStore: Send {
    /// The value under `key`.
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits the entries from the key `from` up to but not including `to`, in order, until `visit` returns false.
    fn scan(&mut self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()>;

    /// Makes these changes, of which the last to each key counts. It need not be atomic: a crash during it may leave any of them.
    fn write(&mut self, edits: Edits) -> Result<()>;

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

    fn write(&mut self, edits: Edits) -> Result<()> {
        edits.iter().try_for_each(|(key, value)| self.0.set(key, value).map(drop))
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
