//! Where a job keeps the rows that foreign keys may change.

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::model::row::{take_with_length, with_length};
use crate::{Result, Scratch};

/// The first byte of the keys of rows. They are most of the bytes, and a copy writes them in order, so a store may keep them apart.
/// No scan covers both such keys and others.
pub const KEPT_ROWS: u8 = b'r';
/// The same for the keys of indexes, which are small, come in no order, and are mostly scanned.
pub const KEPT_INDEXES: u8 = b'i';

/// A key, with its new value, or with `None` if it is removed.
pub type Edit<'a> = (&'a [u8], Option<&'a [u8]>);

/// Appends an edit: its key with its length, whether it has a value, and that with its length.
pub(crate) fn push_edit(out: &mut Vec<u8>, (key, value): Edit<'_>) {
    with_length(out, |out| out.extend_from_slice(key));
    out.push(value.is_some().into());
    if let Some(value) = value {
        with_length(out, |out| out.extend_from_slice(value));
    }
}

/// Takes what [`push_edit`] wrote.
pub(crate) fn take_edit<'a>(rest: &mut &'a [u8]) -> Option<Edit<'a>> {
    let key = take_with_length(rest)?;
    let has_value = *rest.split_off_first()? != 0;
    Some((key, if has_value { Some(take_with_length(rest)?) } else { None }))
}

pub(crate) fn edits_in(mut bytes: &[u8]) -> impl Iterator<Item = Edit<'_>> {
    std::iter::from_fn(move || take_edit(&mut bytes))
}

/// Changes to a [`KeptStore`], in order.
#[derive(Debug, Default)]
pub struct Edits(pub(crate) Vec<Bytes>);

impl Edits {
    /// Each of them, in order.
    pub fn iter(&self) -> impl Iterator<Item = Edit<'_>> {
        const CACHE_LINE_BYTES: usize = 64;
        self.0.iter().flat_map(|bytes| {
            // An edit is found only by the length of the last, so each would wait for memory in turn. These reads overlap.
            std::hint::black_box(bytes.iter().step_by(CACHE_LINE_BYTES).fold(0, |sum, byte| sum ^ byte));
            edits_in(bytes)
        })
    }
}

impl<'a> FromIterator<Edit<'a>> for Edits {
    fn from_iter<I: IntoIterator<Item = Edit<'a>>>(each: I) -> Self {
        let mut bytes = Vec::new();
        each.into_iter().for_each(|edit| push_edit(&mut bytes, edit));
        Self(vec![bytes.into()])
    }
}

/// What a [`KeptStore`] is asked to make durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durable {
    /// The records that have been appended. That need not wait for a long write to the map.
    Log,
    /// Those, and the map.
    All,
}

/// An ordered map from bytes to bytes, which may be as large as the tables, and a log of records in numbered segments. Only one run
/// has it at a time.
///
/// Reads see every earlier change. A crash leaves the log as it was after some call, and the map as it was during or after that
/// call or an earlier one, each no earlier than its last [`sync`](Self::sync) that has ended. Either may also be lost whole, or be an
/// old copy: the job notices, and builds it again. The calls may block on a disk.
pub trait KeptStore: Send {
    /// The value under `key`.
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// Visits the entries from the key `from` up to but not including `to`, in order, until `visit` returns false.
    fn scan(&mut self, from: &[u8], to: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()>;

    /// Makes these changes, of which the last to each key counts. It need not be atomic: a crash during it may leave any of them.
    fn write(&mut self, edits: Edits) -> Result<()>;

    /// Removes the entries from the key `from` up to but not including `to`.
    fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()>;

    /// Adds a record to the last segment of the log, or begins a later one with it.
    fn append(&mut self, segment: u64, record: Bytes) -> Result<()>;

    /// The numbers of the segments, in order.
    fn segments(&mut self) -> Result<Vec<u64>>;

    /// A segment's records, up to the first that is damaged.
    fn records(&mut self, segment: u64) -> Result<Vec<Bytes>>;

    /// Removes the segments before this one, but not until every earlier change to the map is durable.
    fn trim(&mut self, segment: u64) -> Result<()>;

    /// Begins to make the changes so far durable. More calls may come before that has ended.
    fn sync(&mut self, what: Durable) -> BoxFuture<'static, Result<()>>;
}

/// One that lasts for a run, and so needs no log.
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

    fn append(&mut self, _: u64, _: Bytes) -> Result<()> {
        Ok(())
    }

    fn segments(&mut self) -> Result<Vec<u64>> {
        Ok(Vec::new())
    }

    fn records(&mut self, _: u64) -> Result<Vec<Bytes>> {
        Ok(Vec::new())
    }

    fn trim(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn sync(&mut self, _: Durable) -> BoxFuture<'static, Result<()>> {
        std::future::ready(Ok(())).boxed()
    }
}
