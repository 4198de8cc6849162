//! The [`KeptStore`] with a write buffer and a [log](super::log), so that it can return to the state that a checkpoint names.
//!
//! A batch costs one append to the log. The map is written only when the buffer is full, and only edits that the sink may yet lack
//! need an undo then. Edits that fill the buffer between two batches, as those of a fill that delivers nothing do, go to the map alone.
//!
//! | Key | Value |
//! |---|---|
//! | `f` | The format's version. |
//! | `i`, a generation and more | One table's indexes. |
//! | `m` and a name | A record, as MessagePack with field names. |
//! | `r`, a generation and more | One table's rows. A table that is emptied gets a new generation. |
//! | `s` | The [`Stamp`], likewise. |

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Bound, Range};

use bytes::Bytes;
use futures::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::log::{HEADER_BYTES, Kind, NO_UNDO, Stamp};
use crate::ports::kept::{push_edit, take_edit};
use crate::{BatchId, Durable, Edit, Edits, Error, ErrorKind, KEPT_INDEXES, KEPT_ROWS, KeptStore, Result};

/// A store with any other version is built again.
const FORMAT: (&[u8], &[u8]) = (b"f", b"3");
const RECORDS: u8 = b'm';
const STAMP: &[u8] = b"s";
pub(super) const INDEXES: u8 = KEPT_INDEXES;
pub(super) const ROWS: u8 = KEPT_ROWS;
/// About what it takes to find an edit by its key.
const LATEST_BYTES: usize = 96;
/// What one batch may add to the buffer is cut into so many pieces. The allocator uses small blocks again, and maps large ones anew.
const PIECES: usize = 16;

pub(crate) type Syncing = BoxFuture<'static, Result<()>>;

pub(super) struct Ledger {
    store: Box<dyn KeptStore>,
    stamp: Stamp,
    buffer: Buffer,
    /// The earlier values for the edits of the buffer's open piece.
    open_undo: Vec<u8>,
    /// Undo records for its other pieces, unless the sink has them. Each has the mark at its end.
    undo: VecDeque<(u64, Bytes)>,
    /// The memory taken since the mark `logged`, and how much it may be.
    unlogged_bytes: usize,
    limit_bytes: usize,
    /// The number of edits: so far, at the last mark, at the last sync, before the open piece, and in the log or the map.
    count: u64,
    marked: u64,
    synced: u64,
    closed: u64,
    logged: u64,
    /// What the next sync must cover.
    due: Durable,
    /// The segment that is appended to, and for each one before it the mark at its end.
    segment: u64,
    ended: VecDeque<u64>,
    /// The record that was set last, so that a fill need not wait for the store to set it again.
    last_record: Option<(Vec<u8>, Option<Vec<u8>>)>,
    /// Room in which to encode keys and values.
    pub(super) scratch: [Vec<u8>; 4],
    next_generation: u64,
    /// The generations from here on are newer than the last mark, so they need no undoing.
    fresh: u64,
    /// Generations that are not needed from the mark with that number on.
    retired: Vec<(u64, u64)>,
}

/// The edits that the map has not been given.
#[derive(Default)]
struct Buffer {
    /// Redo records, of which the first `logged` are in the log.
    records: Vec<Bytes>,
    logged: usize,
    records_bytes: usize,
    /// The edits after those.
    open: Vec<u8>,
    /// Where each key's last edit is, up to `indexed`. A backlog has few reads, so most of its edits are never looked for.
    latest: BTreeMap<Vec<u8>, Place>,
    indexed: Place,
    unindexed: usize,
}

/// One of a buffer's pieces, of which the last is `open`, and an offset in it.
type Place = (usize, usize);

impl Buffer {
    fn rest(&self, (piece, offset): Place) -> &[u8] {
        &self.records.get(piece).map_or(&*self.open, |record| &record[HEADER_BYTES..])[offset..]
    }

    fn get(&self, place: Place) -> Edit<'_> {
        take_edit(&mut self.rest(place)).expect("an edit begins there")
    }

    fn index(&mut self) {
        while self.unindexed > 0 {
            let (place, mut rest) = (self.indexed, self.rest(self.indexed));
            let before = rest.len();
            let Some(key) = take_edit(&mut rest).map(|(key, _)| key.to_vec()) else {
                self.indexed = (place.0 + 1, 0);
                continue;
            };
            self.indexed.1 += before - rest.len();
            self.latest.insert(key, place);
            self.unindexed -= 1;
        }
    }
}

pub(super) fn damaged() -> Error {
    Error::new(ErrorKind::State, "the job's kept rows are damaged")
        .with_remedy("remove the folder `kept` from the state folder, and the job builds them again")
}

fn numbered(kind: u8, number: u64) -> Vec<u8> {
    [kind].into_iter().chain(number.to_be_bytes()).collect()
}

fn record_key(name: &str) -> Vec<u8> {
    [&[RECORDS], name.as_bytes()].concat()
}

/// The first key after all that begin with `prefix`.
fn end_of(prefix: &[u8]) -> Vec<u8> {
    let mut end =
        prefix[..=prefix.iter().rposition(|byte| *byte < u8::MAX).expect("it begins with a letter")].to_vec();
    end.last_mut().into_iter().for_each(|byte| *byte += 1);
    end
}

fn encode(record: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(record).expect("records are plain data")
}

fn write_stamp(store: &mut dyn KeptStore, stamp: &Stamp) -> Result<()> {
    store.write(Edits::from_iter([(STAMP, Some(&*encode(stamp)))]))
}

/// Brings the map to the state at `mark`, and returns whether that could be done.
fn return_to(store: &mut dyn KeptStore, mark: BatchId) -> Result<bool> {
    if store.get(FORMAT.0)?.as_deref() != Some(FORMAT.1) {
        return Ok(false);
    }
    let stamp = store.get(STAMP)?.and_then(|bytes| rmp_serde::from_slice::<Stamp>(&bytes).ok());
    let Some(stamp) = stamp.filter(|stamp| stamp.covers(mark)) else { return Ok(false) };
    // A crash may come during the replay.
    let mut during = stamp.clone();
    during.unsure = stamp.unsure.start.min(mark.number)..stamp.unsure.end.max(mark.number);
    write_stamp(store, &during)?;
    stamp.replay(store, mark.number)
}

fn clear(store: &mut dyn KeptStore) -> Result<()> {
    // The format is written first, so one without it is empty.
    store.get(FORMAT.0)?.map_or(Ok(()), |_| store.clear(&[], &[u8::MAX]))
}

impl Ledger {
    /// Brings the store to `mark`, or if it cannot, empties it. New marks are those of `run`, whose number is ignored.
    pub(super) fn open(
        mut store: Box<dyn KeptStore>,
        mark: Option<BatchId>,
        run: BatchId,
        limit_bytes: usize,
    ) -> Result<Self> {
        let last = mark.map_or(0, |mark| mark.number);
        let origin = match mark {
            Some(mark) if return_to(&mut *store, mark)? => mark,
            _ => {
                clear(&mut *store)?;
                store.write(Edits::from_iter([(FORMAT.0, Some(FORMAT.1))]))?;
                BatchId { number: last + 1, ..run }
            }
        };
        let stamp = Stamp::new(origin, run);
        write_stamp(&mut *store, &stamp)?;
        let segment = store.segments()?.last().map_or(0, |last| last + 1);
        store.trim(segment)?;
        Ok(Self {
            store,
            stamp,
            buffer: Buffer::default(),
            open_undo: Vec::new(),
            undo: VecDeque::new(),
            unlogged_bytes: 0,
            limit_bytes,
            count: origin.number,
            marked: last,
            synced: last,
            closed: origin.number,
            logged: origin.number,
            due: Durable::All,
            segment,
            ended: VecDeque::new(),
            last_record: None,
            scratch: Default::default(),
            next_generation: 0,
            fresh: 0,
            retired: Vec::new(),
        })
    }

    pub(super) fn set_limit(&mut self, limit_bytes: usize) {
        self.limit_bytes = limit_bytes;
    }

    pub(super) fn clear(mut self) -> Result<()> {
        clear(&mut *self.store)?;
        self.store.trim(self.segment + 1)
    }

    /// Removes every generation but these. Call it once, before any other is begun.
    pub(super) fn keep_only(&mut self, mut generations: Vec<u64>) -> Result<()> {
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

    /// Has the generation removed once no mark needs it. An edit must follow.
    pub(super) fn retire(&mut self, generation: u64) {
        self.retired.push((self.count + 1, generation));
    }

    /// Has the buffer's index and the map show every edit.
    fn index(&mut self) -> Result<()> {
        self.unlogged_bytes += self.buffer.unindexed.min((self.count - self.logged) as usize) * LATEST_BYTES;
        if self.unlogged_bytes >= self.limit_bytes {
            return self.flush();
        }
        self.buffer.index();
        Ok(())
    }

    pub(super) fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.index()?;
        match self.buffer.latest.get(key) {
            Some(&place) => Ok(self.buffer.get(place).1.map(Vec::from)),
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
        self.index()?;
        let (from, to) = (from.max(prefix), end_of(prefix));
        let newer = self.buffer.latest.range::<[u8], _>((Bound::Included(from), Bound::Excluded(&*to)));
        let mut newer = newer.map(|(_, &place)| self.buffer.get(place)).peekable();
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
        let is_fresh = match key.split_first().map(|(kind, rest)| (*kind, rest.first_chunk())) {
            Some((INDEXES | ROWS, Some(generation))) => u64::from_be_bytes(*generation) >= self.fresh,
            _ => false,
        };
        let before = self.buffer.open.len() + self.open_undo.len();
        push_edit(&mut self.buffer.open, (key, new));
        push_edit(&mut self.open_undo, if is_fresh { NO_UNDO } else { (key, old) });
        let open_bytes = self.buffer.open.len() + self.open_undo.len();
        self.unlogged_bytes += open_bytes - before;
        self.buffer.unindexed += 1;
        self.count += 1;
        if open_bytes >= self.limit_bytes / PIECES {
            self.close_piece();
        }
        if self.unlogged_bytes >= self.limit_bytes { self.flush() } else { Ok(()) }
    }

    /// Makes a redo record and an undo record of the open piece.
    fn close_piece(&mut self) {
        let marks = std::mem::replace(&mut self.closed, self.count)..self.count;
        if marks.is_empty() {
            return;
        }
        let [redo, undo] =
            [(Kind::Redo, &mut self.buffer.open), (Kind::Undo, &mut self.open_undo)].map(|(kind, edits)| {
                let record = self.stamp.record(kind, marks.clone(), edits);
                edits.clear();
                // One very large row must not keep its room.
                edits.shrink_to(2 * self.limit_bytes / PIECES);
                record
            });
        self.buffer.records_bytes += redo.len();
        self.buffer.records.push(redo);
        self.undo.push_back((self.count, undo));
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
        let (key, new) = (record_key(name), record.map(encode));
        let last = self.last_record.replace((key.clone(), new.clone())).filter(|(own, _)| *own == key);
        let old = last.map_or_else(|| self.get(&key), |(_, value)| Ok(value))?;
        self.set(&key, old.as_deref(), new.as_deref())
    }

    /// Gives the present state a name, if it has changed since the last.
    pub(super) fn mark(&mut self) -> Option<BatchId> {
        (self.marked < self.count).then(|| {
            self.marked = self.count;
            self.fresh = self.next_generation;
            self.stamp.mark(self.count)
        })
    }

    /// Once this sync and all earlier ones have ended, a crash leaves it able to return to `mark`.
    pub(super) fn sync(&mut self, mark: BatchId) -> Result<Option<Syncing>> {
        if mark.number <= self.synced {
            return Ok(None);
        }
        self.close_piece();
        for record in &self.buffer.records[self.buffer.logged..] {
            self.store.append(self.segment, record.clone())?;
        }
        self.buffer.logged = self.buffer.records.len();
        self.logged = self.count;
        self.unlogged_bytes = 0;
        self.synced = self.count;
        let syncing = self.store.sync(std::mem::replace(&mut self.due, Durable::Log));
        let index_bytes = (self.count - self.stamp.unsure.end) as usize * LATEST_BYTES;
        let undo_bytes: usize = self.undo.iter().map(|(_, record)| record.len()).sum();
        if self.buffer.records_bytes + index_bytes + undo_bytes >= 2 * self.limit_bytes {
            self.flush()?;
        }
        Ok(Some(syncing))
    }

    /// Gives up returning to before `mark`.
    pub(super) fn forget_before(&mut self, mark: BatchId) -> Result<()> {
        self.stamp.oldest = self.stamp.oldest.max(mark.number);
        self.undo.drain(..self.undo.partition_point(|(end, _)| *end <= mark.number));

        let retired = Vec::from_iter(self.retired.extract_if(.., |(from, _)| *from <= mark.number));
        if !retired.is_empty() {
            // The buffer may have their rows, and the stamp must forbid the marks that need them.
            self.flush()?;
            retired.into_iter().try_for_each(|(_, generation)| self.remove(generation..generation + 1))?;
        }
        let spent = self.ended.partition_point(|end| *end <= mark.number);
        self.ended.drain(..spent);
        if spent > 0 { self.store.trim(self.segment - self.ended.len() as u64) } else { Ok(()) }
    }

    /// Passes the buffer on to the map.
    fn flush(&mut self) -> Result<()> {
        self.close_piece();
        self.undo.drain(..).try_for_each(|(_, record)| self.store.append(self.segment, record))?;
        self.ended.push_back(self.count);
        self.segment += 1;

        let Buffer { records, open, .. } = std::mem::take(&mut self.buffer);
        self.buffer.open = open;
        if self.logged < self.count {
            self.due = Durable::All;
        }
        self.logged = self.count;
        self.unlogged_bytes = 0;
        self.scratch.iter_mut().for_each(|room| room.shrink_to(self.limit_bytes / PIECES));

        self.stamp.unsure.end = self.count;
        write_stamp(&mut *self.store, &self.stamp)?;
        self.store.write(Edits(records.into_iter().map(|record| record.slice(HEADER_BYTES..)).collect()))?;
        self.stamp.unsure.start = self.count;
        write_stamp(&mut *self.store, &self.stamp)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use futures::FutureExt;

    use super::*;

    type Contents = (BTreeMap<Vec<u8>, Vec<u8>>, BTreeMap<u64, Vec<Bytes>>);

    /// Remembers what it has held after each single change.
    #[derive(Clone)]
    struct Filmed(Arc<Mutex<Vec<Contents>>>);

    impl Filmed {
        fn of(contents: Contents) -> Self {
            Self(Arc::new(Mutex::new(vec![contents])))
        }

        fn frames(&self) -> Vec<Contents> {
            self.0.lock().unwrap().clone()
        }

        fn now(&self) -> Contents {
            self.0.lock().unwrap().last().unwrap().clone()
        }

        fn change(&self, change: impl FnOnce(&mut Contents)) -> Result<()> {
            let mut contents = self.now();
            change(&mut contents);
            self.0.lock().unwrap().push(contents);
            Ok(())
        }
    }

    impl KeptStore for Filmed {
        fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
            Ok(self.now().0.remove(key))
        }

        fn scan(
            &mut self,
            from: &[u8],
            to: &[u8],
            visit: &mut dyn FnMut(&[u8], &[u8]) -> bool,
        ) -> Result<()> {
            self.now().0.range(from.to_vec()..to.to_vec()).all(|(key, value)| visit(key, value));
            Ok(())
        }

        fn write(&mut self, edits: Edits) -> Result<()> {
            BTreeMap::from_iter(edits.iter()).into_iter().try_for_each(|(key, value)| {
                self.change(|(map, _)| {
                    map.remove(key);
                    map.extend(value.map(|value| (key.to_vec(), value.to_vec())));
                })
            })
        }

        fn clear(&mut self, from: &[u8], to: &[u8]) -> Result<()> {
            self.change(|(map, _)| map.retain(|key, _| !(from..to).contains(&&**key)))
        }

        fn append(&mut self, segment: u64, record: Bytes) -> Result<()> {
            self.change(|(_, log)| log.entry(segment).or_default().push(record))
        }

        fn segments(&mut self) -> Result<Vec<u64>> {
            Ok(self.now().1.into_keys().collect())
        }

        fn records(&mut self, segment: u64) -> Result<Vec<Bytes>> {
            Ok(self.now().1[&segment].clone())
        }

        fn trim(&mut self, segment: u64) -> Result<()> {
            self.change(|(_, log)| log.retain(|own, _| *own >= segment))
        }

        fn sync(&mut self, _: Durable) -> Syncing {
            std::future::ready(Ok(())).boxed()
        }
    }

    const LIMIT_BYTES: usize = 320;
    type Values = [Option<Vec<u8>>; 4];

    fn run(epoch: u64) -> BatchId {
        BatchId { job: 1, epoch, number: 0 }
    }

    fn key(place: usize) -> Vec<u8> {
        [numbered(ROWS, 0), vec![place as u8]].concat()
    }

    /// The values at `mark` unless they must be built again, and the store's frames meanwhile.
    fn recover(contents: Contents, mark: BatchId, epoch: u64) -> (Option<Values>, Vec<Contents>) {
        let store = Filmed::of(contents);
        let mut ledger = Ledger::open(Box::new(store.clone()), Some(mark), run(epoch), LIMIT_BYTES).unwrap();
        let values =
            ledger.mark().is_none().then(|| [0, 1, 2, 3].map(|place| ledger.get(&key(place)).unwrap()));
        (values, store.frames())
    }

    /// Each batch is confirmed two later. Some fill the buffer by themselves, and others together.
    #[test]
    fn a_crash_at_any_point_leaves_every_unconfirmed_mark_and_a_lost_record_never_gives_wrong_rows() {
        let store = Filmed::of(Contents::default());
        let mut ledger = Ledger::open(Box::new(store.clone()), None, run(1), LIMIT_BYTES).unwrap();
        ledger.new_generation();
        let (mut values, mut edits) = (Values::default(), 0_u8);
        // Each mark, its values, and the frames during which it may be needed.
        let mut marks: Vec<(BatchId, Values, Range<usize>)> = Vec::new();
        for size in [2, 1, 2, 2, 1, 11, 1, 2, 2, 2, 9, 1] {
            for _ in 0..size {
                edits += 1;
                let (place, new) = (usize::from(edits) * 3 % 4, (edits % 5 > 0).then(|| vec![edits]));
                ledger.set(&key(place), values[place].as_deref(), new.as_deref()).unwrap();
                values[place] = new;
            }
            let mark = ledger.mark().unwrap();
            drop(ledger.sync(mark).unwrap());
            let frames = store.frames().len();
            marks.push((mark, values.clone(), frames - 1..usize::MAX));
            if let [.., spent, confirmed, _, _] = &mut *marks {
                spent.2.end = frames;
                ledger.forget_before(confirmed.0).unwrap();
            }
        }

        let mut rebuilt = 0;
        for (frame, contents) in store.frames().into_iter().enumerate() {
            for (mark, values, needed) in &marks {
                let (found, during) = recover(contents.clone(), *mark, 2);
                assert!(found.as_ref().map_or(!needed.contains(&frame), |found| found == values));
                for contents in during.into_iter().filter(|_| needed.contains(&frame)) {
                    assert_eq!(recover(contents, *mark, 3).0.as_ref(), Some(values));
                }
                for segment in contents.1.keys() {
                    let mut damaged = contents.clone();
                    damaged.1.get_mut(segment).unwrap().remove(0);
                    let (found, _) = recover(damaged, *mark, 2);
                    rebuilt += usize::from(found.is_none() && needed.contains(&frame));
                    assert!(found.is_none_or(|found| found == *values));
                }
            }
        }
        assert!(rebuilt > 0);
    }
}
