//! The [`KeptStore`] with a write buffer and an undo log, so that it can go back to the state that a checkpoint names.
//!
//! | Key | Value |
//! |---|---|
//! | `f` | The format's version. |
//! | `i`, a generation and more | One table's indexes. |
//! | `l` | While changes are being written, the number of the last mark that does not depend on them. |
//! | `m` and a name | A record, as MessagePack with field names. |
//! | `o` | The number of the oldest mark that it can go back to. |
//! | `r`, a generation and more | One table's rows. A table that is emptied gets a new generation. |
//! | `u` and a number | The keys that one write changed, each with its earlier value, and the marks between them. |

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Range};

use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::model::row::{take_with_length, with_length};
use crate::{BatchId, Edits, Error, ErrorKind, KEPT_INDEXES, KEPT_ROWS, KeptStore, Result};

/// A store with any other version is built again.
const FORMAT: (&[u8], &[u8]) = (b"f", b"2");
const WRITING: &[u8] = b"l";
const RECORDS: u8 = b'm';
const OLDEST: &[u8] = b"o";
pub(super) const INDEXES: u8 = KEPT_INDEXES;
pub(super) const ROWS: u8 = KEPT_ROWS;
const UNDO: u8 = b'u';
/// About what it takes to find an edit by its key.
const LATEST_BYTES: usize = 96;

/// The kinds of entry in the undo log.
const WAS_ABSENT: u8 = 0;
const WAS: u8 = 1;
const MARK: u8 = 2;

pub(crate) type Syncing = BoxFuture<'static, Result<()>>;

pub(super) struct Ledger {
    store: Box<dyn KeptStore>,
    /// The changes that the store has not been given.
    edits: Edits,
    /// The place of each key's last edit, among the first `found`. A backlog has few reads, so most of its edits are never looked for.
    latest: BTreeMap<Vec<u8>, usize>,
    found: usize,
    /// The record that was set last, so that a fill need not wait for the store to set it again.
    last_record: Option<(Vec<u8>, Option<Vec<u8>>)>,
    undo: Vec<u8>,
    /// Room in which to encode keys and values.
    pub(super) scratch: [Vec<u8>; 4],
    limit_bytes: usize,
    /// The last mark, or if there is none yet one before the first.
    mark: BatchId,
    is_changed: bool,
    flushed: u64,
    synced: u64,
    /// The number of each stored piece of the undo log, with that of the last mark in it or before it.
    pieces: VecDeque<(u64, u64)>,
    next_piece: u64,
    next_generation: u64,
    /// The generations from here on are newer than the last mark, so they need no undoing.
    fresh: u64,
    /// Generations that are not needed from the mark with that number on.
    retired: Vec<(u64, u64)>,
}

pub(super) fn damaged() -> Error {
    Error::new(ErrorKind::State, "the job's kept rows are damaged")
        .with_remedy("remove the folder `kept` from the state folder, and the job builds them again")
}

fn numbered(kind: u8, number: u64) -> Vec<u8> {
    [kind].into_iter().chain(number.to_be_bytes()).collect()
}

fn number(bytes: &[u8]) -> Result<u64> {
    bytes.last_chunk().copied().map(u64::from_be_bytes).ok_or_else(damaged)
}

fn record_key(name: &str) -> Vec<u8> {
    [&[RECORDS], name.as_bytes()].concat()
}

fn mark_bytes(mark: BatchId) -> Vec<u8> {
    [mark.job, mark.epoch, mark.number].iter().flat_map(|part| part.to_be_bytes()).collect()
}

/// The first key after all that begin with `prefix`.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    let mut end =
        prefix[..=prefix.iter().rposition(|byte| *byte < u8::MAX).expect("it begins with a letter")].to_vec();
    end.last_mut().into_iter().for_each(|byte| *byte += 1);
    end
}

/// An entry of the undo log: its kind, its key or mark, the earlier value, and where it ends.
type Undo<'a> = (u8, &'a [u8], Option<&'a [u8]>, usize);

fn read_piece(piece: &[u8]) -> Result<Vec<Undo<'_>>> {
    let (mut rest, mut entries) = (piece, Vec::new());
    while let Some(&kind) = rest.split_off_first() {
        let key = take_with_length(&mut rest).ok_or_else(damaged)?;
        let value = (kind == WAS).then(|| take_with_length(&mut rest).ok_or_else(damaged)).transpose()?;
        entries.push((kind, key, value, piece.len() - rest.len()));
    }
    Ok(entries)
}

impl Ledger {
    /// Takes the store back to `mark`, or if it cannot, empties it. New marks are those of `run`, whose number is ignored.
    pub(super) fn open(
        store: Box<dyn KeptStore>,
        mark: Option<BatchId>,
        run: BatchId,
        limit_bytes: usize,
    ) -> Result<Self> {
        let last = mark.map_or(0, |mark| mark.number);
        let mut ledger = Self {
            store,
            edits: Edits::default(),
            latest: BTreeMap::new(),
            found: 0,
            last_record: None,
            undo: Vec::new(),
            scratch: Default::default(),
            limit_bytes,
            mark: BatchId { number: last, ..run },
            is_changed: false,
            flushed: last,
            synced: last,
            pieces: VecDeque::new(),
            next_piece: 0,
            next_generation: 0,
            fresh: 0,
            retired: Vec::new(),
        };
        if !mark.map_or(Ok(false), |mark| ledger.go_back(mark))? {
            ledger.clear()?;
            ledger.write(FORMAT.0, Some(FORMAT.1))?;
            ledger.is_changed = true;
        }
        Ok(ledger)
    }

    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.store.write(Edits::from_iter([(key, value)]))
    }

    pub(super) fn clear(&mut self) -> Result<()> {
        // The format is written first, so one without it is empty.
        self.store.get(FORMAT.0)?.map_or(Ok(()), |_| self.store.clear(&[], &[u8::MAX]))
    }

    fn go_back(&mut self, mark: BatchId) -> Result<bool> {
        let oldest = self.store.get(OLDEST)?.map_or(Ok(0), |bytes| number(&bytes))?;
        let newest = self.store.get(WRITING)?.map_or(Ok(u64::MAX), |bytes| number(&bytes))?;
        if self.store.get(FORMAT.0)?.as_deref() != Some(FORMAT.1) || !(oldest..=newest).contains(&mark.number)
        {
            return Ok(false);
        }
        let (wanted, mut keys) = (mark_bytes(mark), Vec::new());
        self.store.scan(&[UNDO], &[UNDO + 1], &mut |key, _| {
            keys.push(key.to_vec());
            true
        })?;
        while let Some(key) = keys.pop() {
            let piece = self.store.get(&key)?.ok_or_else(damaged)?;
            let entries = read_piece(&piece)?;
            let found = entries.iter().position(|(kind, own, ..)| *kind == MARK && *own == wanted);
            let later = entries[found.unwrap_or(0)..].iter().rev().filter(|(kind, ..)| *kind != MARK);
            let rest = found.map(|place| &piece[..entries[place].3]);
            // What is being undone must not be gone back to, should a crash come between.
            self.write(WRITING, Some(&mark.number.to_be_bytes()))?;
            self.store.write(later.map(|(_, key, value, _)| (*key, *value)).collect())?;
            self.write(&key, rest)?;
            if found.is_some() {
                for key in keys.iter().chain([&key]) {
                    self.pieces.push_back((number(key)?, mark.number));
                }
                self.next_piece = number(&key)? + 1;
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Removes every generation but these. Call it once, before any other is begun.
    pub(super) fn keep_only(&mut self, mut generations: Vec<u64>) -> Result<()> {
        // An earlier mark may need one of the others.
        self.write(OLDEST, Some(&self.mark.number.to_be_bytes()))?;
        self.write(WRITING, None)?;
        generations.sort_unstable();
        for generation in generations.into_iter().chain([u64::MAX]) {
            if self.next_generation < generation {
                self.remove(self.next_generation..generation)?;
            }
            self.next_generation = generation.checked_add(1).unwrap_or(self.next_generation);
        }
        self.fresh = self.next_generation;
        Ok(())
    }

    fn remove(&mut self, generations: Range<u64>) -> Result<()> {
        for kind in [INDEXES, ROWS] {
            let (from, to, mut has_any) =
                (numbered(kind, generations.start), numbered(kind, generations.end), false);
            self.store.scan(&from, &to, &mut |_, _| std::mem::replace(&mut has_any, true))?;
            if has_any {
                self.store.clear(&from, &to)?;
            }
        }
        Ok(())
    }

    pub(super) fn new_generation(&mut self) -> u64 {
        self.next_generation += 1;
        self.next_generation - 1
    }

    /// Has the generation removed once no mark needs it.
    pub(super) fn retire(&mut self, generation: u64) {
        self.retired.push((self.mark.number + 1, generation));
    }

    /// Whether it would hold too much, with so many of its edits `found`.
    fn is_full(&self, found: usize) -> bool {
        self.edits.size_bytes() + found * LATEST_BYTES + self.undo.len() >= self.limit_bytes
    }

    /// Has `latest` and the store show every change.
    fn settle(&mut self) -> Result<()> {
        if self.is_full(self.edits.len()) {
            return self.flush();
        }
        let places = std::mem::replace(&mut self.found, self.edits.len())..self.edits.len();
        self.latest.extend(places.map(|place| (self.edits.get(place).0.to_vec(), place)));
        Ok(())
    }

    pub(super) fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.settle()?;
        match self.latest.get(key) {
            Some(&place) => Ok(self.edits.get(place).1.map(Vec::from)),
            None => self.store.get(key),
        }
    }

    /// Visits the entries that begin with `prefix`, from the key `from` on, in order, until `visit` returns false.
    pub(super) fn scan(
        &mut self,
        prefix: &[u8],
        from: &[u8],
        mut visit: impl FnMut(&[u8], &[u8]) -> bool,
    ) -> Result<()> {
        self.settle()?;
        let (from, to) = (from.max(prefix), end_of(prefix));
        let newer = self.latest.range::<[u8], _>((Bound::Included(from), Bound::Excluded(&*to)));
        let mut newer = newer.map(|(_, &place)| self.edits.get(place)).peekable();
        let mut goes_on = true;
        self.store.scan(from, &to, &mut |key, value| {
            let mut is_replaced = false;
            while goes_on && let Some((own, new)) = newer.next_if(|(own, _)| *own <= key) {
                is_replaced = own == key;
                goes_on = new.is_none_or(|new| visit(own, new));
            }
            goes_on = goes_on && (is_replaced || visit(key, value));
            goes_on
        })?;
        while goes_on && let Some((own, new)) = newer.next() {
            goes_on = new.is_none_or(|new| visit(own, new));
        }
        Ok(())
    }

    /// Changes an entry whose value is `old`.
    pub(super) fn set(&mut self, key: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) -> Result<()> {
        self.edits.push((key, new));
        self.note_undo(key, old);
        if self.is_full(self.found) { self.flush() } else { Ok(()) }
    }

    fn note_undo(&mut self, key: &[u8], old: Option<&[u8]>) {
        self.is_changed = true;
        if matches!(key.split_first(), Some((&(INDEXES | ROWS), rest)) if *rest >= self.fresh.to_be_bytes()[..])
        {
            return;
        }
        self.undo.push(if old.is_some() { WAS } else { WAS_ABSENT });
        for bytes in [key].into_iter().chain(old) {
            with_length(&mut self.undo, |out| out.extend_from_slice(bytes));
        }
    }

    /// The records whose names begin so.
    pub(super) fn records<T: DeserializeOwned>(&mut self, start: &str) -> Result<Vec<T>> {
        let mut records = Vec::new();
        self.scan(&record_key(start), &[], |_, value| {
            records.push(rmp_serde::from_slice(value).map_err(|_| damaged()));
            true
        })?;
        records.into_iter().collect()
    }

    pub(super) fn set_record(&mut self, name: &str, record: Option<&impl Serialize>) -> Result<()> {
        let (key, new) = (
            record_key(name),
            record.map(|record| rmp_serde::to_vec_named(record).expect("records are plain data")),
        );
        let last = self.last_record.replace((key.clone(), new.clone())).filter(|(own, _)| *own == key);
        let old = last.map_or_else(|| self.get(&key), |(_, value)| Ok(value))?;
        self.set(&key, old.as_deref(), new.as_deref())
    }

    /// Gives the present state a name, if it has changed since the last.
    pub(super) fn mark(&mut self) -> Option<BatchId> {
        std::mem::take(&mut self.is_changed).then(|| {
            (self.mark.number, self.fresh) = (self.mark.number + 1, self.next_generation);
            self.undo.push(MARK);
            with_length(&mut self.undo, |out| out.extend(mark_bytes(self.mark)));
            self.mark
        })
    }

    /// Once this sync and all earlier ones have ended, a crash leaves it able to go back to `mark`.
    pub(super) fn sync(&mut self, mark: BatchId) -> Result<Option<Syncing>> {
        if mark.number <= self.synced {
            return Ok(None);
        }
        self.flush()?;
        self.synced = self.mark.number;
        Ok(Some(self.store.sync()))
    }

    /// Gives up going back to before `mark`.
    pub(super) fn forget_before(&mut self, mark: BatchId) -> Result<()> {
        let spent = self.pieces.partition_point(|(_, last)| *last < mark.number);
        let retired = Vec::from_iter(self.retired.extract_if(.., |(from, _)| *from <= mark.number));
        if spent == 0 && retired.is_empty() {
            return Ok(());
        }
        let keys = Vec::from_iter(self.pieces.drain(..spent).map(|(piece, _)| numbered(UNDO, piece)));
        self.write(OLDEST, Some(&mark.number.to_be_bytes()))?;
        self.store.write(keys.iter().map(|key| (&**key, None)).collect())?;
        retired.into_iter().try_for_each(|(_, generation)| self.remove(generation..generation + 1))
    }

    /// Passes all changes on to the store. A write is not atomic, so their undo goes first.
    fn flush(&mut self) -> Result<()> {
        self.write(WRITING, Some(&self.flushed.to_be_bytes()))?;
        if !self.undo.is_empty() {
            self.store.write(Edits::from_iter([(&*numbered(UNDO, self.next_piece), Some(&*self.undo))]))?;
            self.pieces.push_back((self.next_piece, self.mark.number));
            self.next_piece += 1;
        }
        let room = Edits::with_capacity(self.edits.size_bytes().min(self.limit_bytes));
        self.store.write(std::mem::replace(&mut self.edits, room))?;
        (self.latest, self.found, self.flushed) = (BTreeMap::new(), 0, self.mark.number);
        self.undo.clear();
        // One very large row must not keep its room.
        self.scratch.iter_mut().chain([&mut self.undo]).for_each(|room| room.shrink_to(self.limit_bytes));
        self.write(WRITING, None)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use futures::FutureExt;

    use super::*;

    /// It fails after the first change of a write that sets a value to `added`.
    #[derive(Clone, Default)]
    struct Torn(Arc<Mutex<BTreeMap<Vec<u8>, Vec<u8>>>>);

    impl KeptStore for Torn {
        fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
            Ok(self.0.lock().unwrap().get(key).cloned())
        }

        fn scan(
            &mut self,
            from: &[u8],
            to: &[u8],
            visit: &mut dyn FnMut(&[u8], &[u8]) -> bool,
        ) -> Result<()> {
            self.0.lock().unwrap().range(from.to_vec()..to.to_vec()).all(|(key, value)| visit(key, value));
            Ok(())
        }

        fn write(&mut self, edits: Edits) -> Result<()> {
            let mut entries = self.0.lock().unwrap();
            let is_torn = edits.iter().any(|(_, value)| value == Some(b"added"));
            for (key, value) in edits.iter().take(if is_torn { 1 } else { usize::MAX }) {
                entries.remove(key);
                entries.extend(value.map(|value| (key.to_vec(), value.to_vec())));
            }
            if is_torn { Err(damaged()) } else { Ok(()) }
        }

        fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
            self.0.lock().unwrap().retain(|key, _| !(from..to).contains(&&**key));
            Ok(())
        }

        fn sync(&mut self) -> Syncing {
            std::future::ready(Ok(())).boxed()
        }
    }

    #[test]
    fn a_torn_write_is_undone_and_no_mark_after_it_is_trusted() {
        let (run, key) =
            (BatchId { job: 1, epoch: 1, number: 0 }, |last| [numbered(ROWS, 0), vec![last]].concat());
        for (place, left) in [(0, [true, false, false]), (1, [false; 3])] {
            let store = Torn::default();
            let mut ledger = Ledger::open(Box::new(store.clone()), None, run, 1 << 20).unwrap();
            ledger.new_generation();
            ledger.set(&key(0), None, Some(b"set")).unwrap();
            let before = ledger.mark().unwrap();
            drop(ledger.sync(before).unwrap());
            (1..3).for_each(|last| ledger.set(&key(last), None, Some(b"added")).unwrap());
            let marks = [before, ledger.mark().unwrap()];
            assert!(ledger.sync(marks[1]).is_err());

            let mut ledger = Ledger::open(Box::new(store), Some(marks[place]), run, 1 << 20).unwrap();
            assert_eq!([0, 1, 2].map(|last| ledger.get(&key(last)).unwrap().is_some()), left);
        }
    }
}
