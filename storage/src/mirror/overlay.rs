//! Commits a batch of any size in one step, in bounded memory.
//!
//! A small batch waits in memory and lands in one write. A large one is staged in the overlay, where readers pass it
//! over. Its commit is the one small write that tells them to lay it over the rows. It is then moved into place, which
//! changes nothing that they see, and so can be begun again after a crash.

use std::cmp::Ordering;
use std::collections::HashMap;

use plimsoll_engine::remedy::{Command, Remedy};
use plimsoll_engine::{BatchId, Error, ErrorKind, Result, Row, StoreWrite};
use rocksdb::{WriteBatch, WriteBatchIterator};

use super::records::{self, Head, Overlay};
use crate::db::{Db, Reader};
use crate::keys;

/// The size at which a batch goes to disk: more than a full batch and the chunk that filled it. The product's tests make batches of several times this.
const MEMORY_BYTES: usize = 9 << 20;
/// The size of the pieces in which the rest of it does, and in which it is moved into place.
const PIECE_BYTES: usize = 4 << 20;
/// What an entry of `counts` takes beside its row.
const COUNT_BYTES: usize = 192;

/// The batch under way.
pub(super) struct Pending {
    pub(super) head: Head,
    entries: WriteBatch,
    /// By key, rows of keyless tables and how many more times each is held. They become entries when those are written.
    counts: HashMap<Vec<u8>, (Vec<u8>, i64)>,
    counts_bytes: usize,
    /// The largest value in `entries`. It does not count toward their size, since staging it would only copy it.
    largest_bytes: usize,
}

impl Pending {
    pub(super) fn new(head: Head) -> Self {
        Self {
            head,
            entries: WriteBatch::default(),
            counts: HashMap::new(),
            counts_bytes: 0,
            largest_bytes: 0,
        }
    }

    /// Sets a key under a generation, or with `None` removes it.
    pub(super) fn set(&mut self, db: &Db, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(value) => self.entries.put(key, value),
            None => self.entries.delete(key),
        }
        self.largest_bytes = self.largest_bytes.max(value.map_or(0, <[u8]>::len));
        self.stay_small(db)
    }

    /// Holds a keyless table's row `more` more times.
    pub(super) fn count(&mut self, db: &Db, key: &[u8], row: Row<'_>, more: i64) -> Result<()> {
        if let Some((_, count)) = self.counts.get_mut(key) {
            *count += more;
            return Ok(());
        }
        self.counts.insert(key.to_owned(), (row.as_bytes().to_owned(), more));
        self.counts_bytes += COUNT_BYTES + row.as_bytes().len();
        self.stay_small(db)
    }

    fn stay_small(&mut self, db: &Db) -> Result<()> {
        let limit = if self.head.overlay == Overlay::Empty { MEMORY_BYTES } else { PIECE_BYTES };
        let size_bytes = self.entries.size_in_bytes() - self.largest_bytes + self.counts_bytes;
        if size_bytes < limit { Ok(()) } else { self.stage(db) }
    }

    /// Writes what is in memory to the overlay.
    pub(super) fn stage(&mut self, db: &Db) -> Result<()> {
        let entries = self.take_entries(&db.reader)?;
        let mut staged = Staged(WriteBatch::with_capacity_bytes(entries.size_in_bytes() / 8 * 9));
        entries.iterate(&mut staged);
        drop(entries);
        self.head.overlay = Overlay::Staged;
        self.write(db, staged.0)
    }

    fn take_entries(&mut self, reader: &Reader) -> Result<WriteBatch> {
        let mut entries = std::mem::take(&mut self.entries);
        let mut value = Vec::new();
        self.counts_bytes = 0;
        self.largest_bytes = 0;
        for (key, (row, more)) in std::mem::take(&mut self.counts) {
            let staged = match self.head.overlay {
                Overlay::Empty => None,
                Overlay::Staged | Overlay::Committed => reader.get(&keys::overlaid(&key))?,
            };
            let held = match staged.map_or_else(|| reader.get(&key), |staged| Ok(Some(staged)))? {
                Some(held) if !held.is_empty() => records::unpack(reader, &held)?.0,
                _ => 0,
            };
            match held.checked_add_signed(more) {
                None => {
                    return Err(Error::new(
                        ErrorKind::Sink,
                        "the mirror lacks a row that the source has removed",
                    )
                    .with_remedy(
                        Remedy::from("run ")
                            .command(Command::Repair)
                            .text(", which delivers the rows that differ"),
                    ));
                }
                Some(0) => entries.delete(key),
                Some(count) => {
                    records::pack(count, &row, &mut value);
                    entries.put(key, &value);
                }
            }
        }
        Ok(entries)
    }

    /// Commits the batch, its `checkpoint`, and whatever `finish` adds. [`settle`](Self::settle) must follow.
    pub(super) fn commit(
        &mut self,
        db: &Db,
        (batch, checkpoint): (BatchId, &StoreWrite),
        finish: impl FnOnce(&mut WriteBatch),
    ) -> Result<()> {
        if self.head.overlay == Overlay::Staged {
            self.stage(db)?;
            self.head.overlay = Overlay::Committed;
        }
        let mut write = self.take_entries(&db.reader)?;
        finish(&mut write);
        self.head.batch = Some(batch);
        self.head.advance(&db.reader, &mut write);
        db.commit(checkpoint, write)
    }

    /// Empties the overlay. If it is committed, its entries for the generations that are `kept` go into place.
    pub(super) fn settle(&mut self, db: &Db, kept: impl Fn(u64) -> bool) -> Result<()> {
        let mut next = (self.head.overlay == Overlay::Committed).then(|| keys::OVERLAY.to_owned());
        while let Some(from) = next {
            // Each step has an iterator of its own, since one keeps the write buffers of its time in memory.
            let mut entries = db.reader.entries(keys::OVERLAY);
            let mut write = WriteBatch::default();
            entries.seek(from);
            while let Some((key, value)) = entries.item().filter(|_| write.size_in_bytes() < PIECE_BYTES) {
                let key = &key[keys::OVERLAY.len()..];
                match keys::generation_of(key).is_some_and(&kept) {
                    true if value.is_empty() => write.delete(key),
                    true => write.put(key, value),
                    false => {}
                }
                entries.next();
            }
            entries.status().map_err(|why| db.reader.failed(why))?;
            next = entries.key().map(<[u8]>::to_owned);
            drop(entries);
            self.write(db, write)?;
        }
        let mut write = WriteBatch::default();
        write.delete_range(keys::OVERLAY, keys::OVERLAY_END);
        self.head.overlay = Overlay::Empty;
        self.write(db, write)
    }

    fn write(&mut self, db: &Db, mut write: WriteBatch) -> Result<()> {
        self.head.advance(&db.reader, &mut write);
        db.write(write)
    }
}

struct Staged(WriteBatch);

impl WriteBatchIterator for Staged {
    fn put(&mut self, key: &[u8], value: &[u8]) {
        self.0.put(keys::overlaid(key), value);
    }

    fn delete(&mut self, key: &[u8]) {
        self.put(key, &[]);
    }
}

/// Visits in order the values whose keys begin with `prefix`, with the overlay laid over them if `is_overlaid`.
pub(super) fn scan<E: From<Error>>(
    reader: &Reader,
    prefix: &[u8],
    is_overlaid: bool,
    mut visit: impl FnMut(&[u8]) -> Result<(), E>,
) -> Result<(), E> {
    if !is_overlaid {
        return reader.scan(prefix, |_, value| visit(value));
    }
    let mut under = reader.entries(prefix);
    let mut over = reader.entries(&keys::overlaid(prefix));
    under.seek_to_first();
    over.seek_to_first();
    loop {
        // An iterator that has failed looks like one that has ended, and the other's rows alone would be wrong.
        under.status().and(over.status()).map_err(|why| reader.failed(why))?;
        let order = match (under.key(), over.key()) {
            (None, None) => return Ok(()),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(under), Some(over)) => under.cmp(&over[keys::OVERLAY.len()..]),
        };
        let first = if order.is_lt() { &mut under } else { &mut over };
        first.value().filter(|value| !value.is_empty()).map_or(Ok(()), &mut visit)?;
        first.next();
        if order.is_eq() {
            under.next();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::sync::Arc;

    use super::*;
    use crate::StateFolder;

    type Rows = BTreeMap<u8, Vec<u8>>;

    fn seen(db: &Db) -> Vec<Vec<u8>> {
        let mut values = Vec::new();
        let head = Head::load(&db.reader).unwrap();
        let scanned = scan(&db.reader, &keys::rows(1), head.overlay == Overlay::Committed, |value| {
            values.push(value.to_owned());
            Ok::<_, Error>(())
        });
        scanned.map(|()| values).unwrap()
    }

    /// Adds, replaces and removes rows, some of them twice.
    fn change(db: &Db, round: u8, row_bytes: usize, rows: &mut Rows) -> Pending {
        let mut pending = Pending::new(Head::load(&db.reader).unwrap());
        for step in 0..60u8 {
            let key = step.wrapping_mul(7).wrapping_add(round) % 45 + round * 5;
            let value = (step % 4 != round % 4).then(|| vec![step ^ round << 6; row_bytes]);
            pending.set(db, &[&keys::rows(1)[..], &[key]].concat(), value.as_deref()).unwrap();
            rows.remove(&key);
            rows.extend(value.map(|value| (key, value)));
        }
        pending
    }

    #[test]
    fn a_large_batch_is_whole_or_absent_after_a_crash_at_each_step() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Db::open(StateFolder::lock(folder.path()).unwrap(), true).unwrap();
        let (mut db, mut rows): (Arc<Db>, _) = (open(), Rows::new());
        let large = MEMORY_BYTES / 20;
        for (round, (row_bytes, commits)) in (0..).zip([(9, true), (large, false), (large, true), (9, true)])
        {
            let mut changed = rows.clone();
            let mut pending = change(&db, round, row_bytes, &mut changed);
            assert_eq!(pending.head.overlay == Overlay::Staged, row_bytes == large);
            assert!(seen(&db).iter().eq(rows.values()));
            if commits {
                pending.commit(&db, (BatchId::new(1, 1, 1), &StoreWrite::default()), |_| {}).unwrap();
                rows = changed;
            }
            drop(db);
            db = open();
            assert!(seen(&db).iter().eq(rows.values()));
            Pending::new(Head::load(&db.reader).unwrap()).settle(&db, |_| true).unwrap();
            assert!(seen(&db).iter().eq(rows.values()));
            db.reader
                .scan(keys::OVERLAY, |key, _| Err(db.reader.damaged(format!("{key:?} is left"))))
                .unwrap();
        }
    }
}
