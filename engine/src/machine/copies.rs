//! The tables that are not live yet: whose turn it is, and how many reads may be under way.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::copy::TableCopy;
use super::keyless::KeylessCopy;
use super::mask::Mask;
use super::tables::Tables;
use super::{ChunkId, Copied, CopyId, Limits, Refusable, Request, TableId};
use crate::source::{Bound, Changes, Chunk, Described};
use crate::{Error, Position, Result, Table};

/// No other table gets its turn while so many are locked, since each has a tail and waits on a connection.
const LOCKED_MAX: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Copies {
    limits: Limits,
    /// For each table with no tail, the end of the last transaction whose changes to it may have been skipped.
    floors: BTreeMap<TableId, Position>,
    waiting: BTreeSet<TableId>,
    under_way: BTreeMap<TableId, TableCopy>,
    /// The tables with no key that wait, each with how often it has been tried. One that is never quiet holds no
    /// other up. None is tried before the low mark has reached its position, since until then a SELECT may still see
    /// its previous shape.
    keyless: VecDeque<(TableId, u32, Position)>,
    #[serde(rename = "scan")]
    pub(super) keyless_copy: Option<KeylessCopy>,
    /// If there is a choice, the only tables that ever get a turn.
    chosen: Option<BTreeSet<TableId>>,
    /// The table whose chunks are [shared](super::sharing).
    #[serde(default)]
    pub(super) shared: Option<TableId>,
    turns: u64,
    /// How many chunks the source is reading, those of ended turns too.
    reading: usize,
}

impl Copies {
    pub(super) fn new(limits: Limits, chosen: Option<BTreeSet<TableId>>) -> Self {
        Self {
            limits,
            floors: BTreeMap::new(),
            waiting: BTreeSet::new(),
            under_way: BTreeMap::new(),
            keyless: VecDeque::new(),
            keyless_copy: None,
            chosen,
            shared: None,
            turns: 0,
            reading: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.floors.is_empty() && self.under_way.is_empty()
    }

    /// Adds a table of which nothing is copied.
    pub(super) fn enqueue(&mut self, id: TableId, table: &Table, floor: Position) {
        self.floors.insert(id, floor);
        if self.chosen.as_ref().is_some_and(|chosen| !chosen.contains(&id)) {
            return;
        }
        if table.is_keyless() {
            self.keyless.push_back((id, 0, floor));
        } else {
            self.waiting.insert(id);
        }
    }

    /// Begins a turn at a table of which `copied` is copied already.
    pub(super) fn begin(&mut self, table: TableId, described: &Described, copied: Copied, floor: Position) {
        self.turns += 1;
        let id = CopyId { table, turn: self.turns };
        self.under_way.insert(table, TableCopy::new(id, described, copied, floor, self.limits));
    }

    /// Forgets all about the table.
    pub(super) fn cancel(&mut self, id: TableId) {
        self.under_way.remove(&id);
        if self.floors.remove(&id).is_some() && !self.waiting.remove(&id) {
            self.keyless.retain(|(other, ..)| *other != id);
            self.keyless_copy.take_if(|copy| copy.table == id);
        }
    }

    /// The same, for a table whose rows the sink forgets. It has nothing left to compare, so it is not chosen any more.
    pub(super) fn abandon(&mut self, id: TableId) {
        self.cancel(id);
        if let Some(chosen) = &mut self.chosen {
            chosen.remove(&id);
        }
    }

    /// Keeps what is copied of a table that changes shape at `end`, and drops its tail and what is being read.
    pub(super) fn restart(&mut self, id: TableId, described: &Described, end: Position) {
        if let Some(copy) = self.under_way.remove(&id) {
            self.begin(id, described, copy.copied().clone(), end);
        } else if self.has_floor(id) {
            self.cancel(id);
            self.enqueue(id, &described.table, end);
        }
    }

    /// Whether the table waits for its turn, or is read in a snapshot.
    pub(super) fn has_floor(&self, id: TableId) -> bool {
        self.floors.contains_key(&id)
    }

    pub(super) fn raise_floor(&mut self, id: TableId, end: Position) {
        *self.floors.get_mut(&id).expect("only a table with no tail is mentioned") = end;
    }

    pub(super) fn get_mut(&mut self, id: TableId) -> Option<&mut TableCopy> {
        self.under_way.get_mut(&id)
    }

    pub(super) fn is_under_way(&self, id: TableId) -> bool {
        self.under_way.contains_key(&id)
    }

    pub(super) fn has_copied_some(&self, id: TableId) -> bool {
        self.under_way.get(&id).is_some_and(|copy| copy.copied().ranges.iter().next().is_some())
    }

    pub(super) fn under_way(&self) -> &BTreeMap<TableId, TableCopy> {
        &self.under_way
    }

    pub(super) fn mask(&mut self, tables: &Tables, mask: &mut impl Mask) {
        self.under_way.iter_mut().for_each(|(&id, copy)| copy.mask(tables.watched(id), mask));
        self.keyless_copy.iter_mut().for_each(|copy| copy.mask(mask));
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.under_way.values().map(TableCopy::size_bytes).sum()
    }

    pub(super) fn forget(&mut self, low_mark: Position) {
        self.under_way.values_mut().for_each(|copy| copy.forget(low_mark));
    }

    /// The next request. Without `has_room`, rows could only wait for the stream or the sink, so none are read.
    pub(super) fn poll(
        &mut self,
        tables: &Tables,
        low_mark: Position,
        has_room: bool,
        may_begin: impl Fn(TableId) -> bool,
    ) -> Option<Request> {
        if has_room
            && self.keyless_copy.is_none()
            && let Some(index) = self.keyless.iter().position(|(id, ..)| may_begin(*id))
            && self.keyless[index].2 <= low_mark
            && let Some((id, missed, _)) = self.keyless.remove(index)
        {
            self.keyless_copy = Some(KeylessCopy::new(id, missed, low_mark));
            return Some(Request::OpenSnapshot { table: Arc::clone(tables.schema(id)), missed });
        }
        let copies = || self.under_way.values();
        let waiting = copies().map(TableCopy::chunks_waiting).sum();
        let row_bytes = copies().map(TableCopy::row_bytes).max().unwrap_or(0);
        let may_read = has_room && self.limits.may_read(self.reading, waiting, row_bytes);
        if may_read
            && copies().all(|copy| copy.is_handed_out() || copy.is_locked())
            && self.locked().count() < LOCKED_MAX
            && let Some(id) = self.waiting.iter().copied().find(|id| may_begin(*id))
        {
            self.waiting.remove(&id);
            let floor = self.floors.remove(&id).expect("a table that waits has a floor");
            self.begin(id, tables.described(id), Copied::default(), floor);
        }
        self.under_way.iter_mut().find_map(|(&id, copy)| {
            let read = may_read.then(|| copy.poll_read(low_mark, self.shared == Some(id))).flatten();
            self.reading += usize::from(read.is_some());
            read.or_else(|| copy.poll_cut(low_mark))
        })
    }

    pub(super) fn take_cuts(&mut self, id: CopyId, bounds: Vec<Bound>) -> Result<()> {
        self.in_turn(id).map_or(Ok(()), |copy| copy.take_cuts(bounds))
    }

    pub(super) fn take_chunk(&mut self, id: ChunkId, chunk: Chunk) {
        self.reading -= 1;
        if let Some(copy) = self.in_turn(id.copy) {
            copy.take_chunk(id.serial, chunk);
        }
    }

    pub(super) fn take_refusal(&mut self, of: Refusable, error: Error, high: Position) {
        let id = match of {
            Refusable::OpenSnapshot => return self.keyless_copy().take_refusal(error, high),
            Refusable::Cut(id) => id,
            Refusable::Read(id) => {
                self.reading -= 1;
                id.copy
            }
        };
        if let Some(copy) = self.in_turn(id) {
            copy.take_refusal(error, high);
        }
    }

    pub(super) fn take_lock(&mut self, of: Refusable) {
        let (id, serial) = match of {
            Refusable::OpenSnapshot => unreachable!("a snapshot that meets a lock is not opened"),
            Refusable::Cut(id) => (id, None),
            Refusable::Read(id) => (id.copy, Some(id.serial)),
        };
        self.reading -= usize::from(serial.is_some());
        if let Some(copy) = self.in_turn(id) {
            copy.take_lock(serial);
        }
    }

    pub(super) fn locked(&self) -> impl Iterator<Item = TableId> {
        self.under_way.iter().filter(|(_, copy)| copy.is_locked()).map(|(&id, _)| id)
    }

    pub(super) fn keyless_copy(&mut self) -> &mut KeylessCopy {
        self.keyless_copy.as_mut().expect("no DDL ends a snapshot while the stream stands still for it")
    }

    /// Merges a chunk whose high mark the stream has passed. Also returns whether its table is now wholly copied.
    pub(super) fn merge_one(&mut self, position: Position) -> Option<(TableId, Changes, bool)> {
        let mut copies = self.under_way.iter_mut();
        let (id, rows) = copies.find_map(|(&id, copy)| Some((id, copy.merge_one(position)?)))?;
        let is_complete = self.under_way[&id].is_complete();
        if is_complete {
            self.under_way.remove(&id);
        }
        Some((id, rows, is_complete))
    }

    /// Judges the refusals and the snapshot whose high marks the stream has passed.
    pub(super) fn judge(&mut self, position: Position) -> Result<()> {
        self.under_way.values().try_for_each(|copy| copy.check_refusal(position))?;
        if let Some(copy) = &mut self.keyless_copy
            && copy.is_missed(position, self.floors[&copy.table])?
        {
            self.keyless.push_back((copy.table, copy.missed.saturating_add(1), Position::default()));
            self.keyless_copy = None;
        }
        Ok(())
    }

    fn in_turn(&mut self, id: CopyId) -> Option<&mut TableCopy> {
        self.get_mut(id.table).filter(|copy| copy.id() == id)
    }
}
