//! One table's copy: which ranges are copied, which chunks are in flight, and where each change goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mask::{self, Mask};
use super::merge::Overlay;
use super::split::Splitter;
use super::tail::{Image, Tail};
use super::{ChunkId, ChunkView, Copied, CopyId, CopyView, Limits, Request, SharedChunk};
use crate::source::{Bound, Changes, ChangesWriter, Chunk, Described, KeyRange, Record};
use crate::{Error, ErrorKind, Position, Result, Table};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct TableCopy {
    id: CopyId,
    table: Arc<Table>,
    limits: Limits,
    copied: Copied,
    splitter: Splitter,
    tail: Tail,
    chunks: BTreeMap<u64, InFlight>,
    next_serial: u64,
    /// The size of a row, by the last chunk or else the server's guess.
    row_bytes: usize,
    /// Whether that is from a chunk, and not the catalog's estimate.
    #[serde(default)]
    is_measured: bool,
    /// The first request that the source refused, and its high mark.
    refusal: Option<(Error, Position)>,
    /// Whether another session has the table locked. Until a cut gets through, it takes no reader.
    #[serde(default)]
    is_locked: bool,
}

/// A chunk between its low mark and its merge.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct InFlight {
    range: KeyRange,
    /// `None` once it has outgrown its limit, or may lack a cascade. The chunk is then read again.
    overlay: Option<Overlay>,
    /// The rows and the high mark, once the SELECT has ended.
    read: Option<(Changes, Position)>,
    /// The low mark, while it is [shared](super::sharing) and has not been taken.
    #[serde(default)]
    shared_low: Option<Position>,
}

impl InFlight {
    /// Its rows, if the stream has passed its high mark.
    fn rows_at(&self, position: Position) -> Option<&Changes> {
        self.read.as_ref().filter(|(_, high)| *high <= position).map(|(rows, _)| rows)
    }

    /// Lays over it what the transaction that ends at `end` left under a key.
    fn lay(&mut self, end: Position, image: &Arc<Image>, limit_bytes: usize) {
        // The SELECT has seen that change, and any cascade into the row since, which the stream lacks if the row is not kept.
        if self.shared_low.is_some_and(|low| end <= low) {
            return;
        }
        if let Some(overlay) = self.overlay.as_mut().filter(|_| self.range.contains(&image.sort)) {
            overlay.lay(image);
            self.overlay.take_if(|overlay| overlay.exceeds(limit_bytes));
        }
    }
}

impl TableCopy {
    pub(super) fn new(
        id: CopyId,
        described: &Described,
        copied: Copied,
        floor: Position,
        limits: Limits,
    ) -> Self {
        Self {
            id,
            refusal: None,
            is_locked: false,
            is_measured: false,
            table: Arc::clone(&described.table),
            splitter: Splitter::new(copied.ranges.gaps()),
            tail: Tail::new(floor, limits.tail_bytes),
            chunks: BTreeMap::new(),
            next_serial: 0,
            row_bytes: described.estimated_row_bytes,
            copied,
            limits,
        }
    }

    /// Returns the changes to copied ranges. The others go into the tail, and over their chunk if it is in flight.
    pub(super) fn route<'a>(
        &mut self,
        changes: impl Iterator<Item = (Record<'a>, &'a [u8])>,
        end: Position,
    ) -> Changes {
        let mut emitted = ChangesWriter::default();
        for (record, sort) in changes {
            if self.copied.ranges.contains(sort) {
                emitted.push(record);
                continue;
            }
            let mut identity = Vec::new();
            record
                .images()
                .next()
                .expect("a change has an image")
                .project(&self.table.key.columns, &mut identity);
            let row = record.after.map(|row| row.as_bytes().to_vec());
            let image = Arc::new(Image { sort: sort.to_vec(), identity, row });
            self.chunks.values_mut().for_each(|chunk| chunk.lay(end, &image, self.limits.tail_bytes));
            self.tail.push(end, image);
        }
        emitted.finish()
    }

    pub(super) fn forget(&mut self, low_mark: Position) {
        self.tail.forget(low_mark);
    }

    pub(super) fn id(&self) -> CopyId {
        self.id
    }

    /// A cut waits for the floor too, since until then a SELECT may still see the table's previous shape.
    pub(super) fn poll_cut(&mut self, low_mark: Position) -> Option<Request> {
        if !self.may_select(low_mark) {
            return None;
        }
        let range = self.splitter.poll_cut(if self.is_locked { usize::MAX } else { self.limits.readers })?;
        Some(Request::Cut { copy: self.id, table: Arc::clone(&self.table), range, rows: self.chunk_rows() })
    }

    pub(super) fn take_cuts(&mut self, bounds: Vec<Bound>) -> Result<()> {
        self.is_locked = false;
        self.splitter.take_cuts(bounds).ok_or_else(|| disorder(&self.table))
    }

    /// Starts a chunk whose low mark is `low_mark`, if one is ready and the low mark has reached the floor.
    pub(super) fn poll_read(&mut self, low_mark: Position, is_shared: bool) -> Option<Request> {
        let awaits_row_size = Limits::awaits_row_size(self.chunks.len(), self.is_measured);
        if self.is_locked || awaits_row_size || !self.may_select(low_mark) {
            return None;
        }
        let range = self.splitter.next_chunk()?;
        let mut chunk = InFlight {
            range: range.clone(),
            overlay: Some(Overlay::default()),
            read: None,
            shared_low: is_shared.then_some(low_mark),
        };
        self.tail.images().for_each(|(end, image)| chunk.lay(end, image, self.limits.tail_bytes));
        let serial = self.next_serial;
        self.next_serial += 1;
        self.chunks.insert(serial, chunk);
        let id = ChunkId { copy: self.id, serial };
        Some(Request::Read { id, table: Arc::clone(&self.table), range, rows: self.chunk_rows() })
    }

    pub(super) fn take_chunk(&mut self, serial: u64, reply: Chunk) {
        let mut chunk = self.chunks.remove(&serial).expect("the chunk was asked for");
        if let Some(bound) = reply.rest {
            let Some((read, rest)) = chunk.range.split(bound) else {
                return self.take_refusal(disorder(&self.table), reply.high);
            };
            chunk.overlay.iter_mut().for_each(|overlay| overlay.narrow(&read));
            chunk.range = read;
            self.splitter.put_back(rest);
        }
        self.row_bytes = reply.rows.size_bytes().checked_div(reply.rows.len()).unwrap_or(self.row_bytes);
        self.is_measured = true;
        assert!(chunk.read.replace((reply.rows, reply.high)).is_none(), "a read is answered once");
        self.chunks.insert(serial, chunk);
    }

    /// Takes back the chunk with this serial number, or else the range that was being cut.
    pub(super) fn take_lock(&mut self, serial: Option<u64>) {
        self.is_locked = true;
        match serial.map(|serial| self.chunks.remove(&serial).expect("the chunk was asked for")) {
            Some(chunk) => self.splitter.put_back(chunk.range),
            None => self.splitter.cancel_cut(),
        }
    }

    pub(super) fn is_locked(&self) -> bool {
        self.is_locked
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    pub(super) fn take_refusal(&mut self, error: Error, high: Position) {
        self.refusal.get_or_insert((error, high));
    }

    /// Fails once the stream has passed a refusal's high mark. DDL that explained it would have ended this turn.
    pub(super) fn check_refusal(&self, position: Position) -> Result<()> {
        match &self.refusal {
            Some((error, high)) if *high <= position => Err(error.clone()),
            _ => Ok(()),
        }
    }

    pub(super) fn shared_chunk(&self, position: Position) -> Option<SharedChunk<'_>> {
        let oldest = self.chunks.values().next().filter(|chunk| chunk.overlay.is_some())?;
        Some(SharedChunk { range: &oldest.range, rows: oldest.rows_at(position)?, low: oldest.shared_low? })
    }

    pub(super) fn shared_low_mark(&self) -> Option<Position> {
        self.chunks.values().find_map(|chunk| chunk.shared_low)
    }

    pub(super) fn end_taking(&mut self, is_whole: bool) {
        let oldest = self.chunks.values_mut().next().expect("it has shared a chunk");
        assert!(oldest.shared_low.take().is_some(), "a chunk is taken once");
        oldest.overlay.take_if(|_| !is_whole);
    }

    /// Merges the oldest chunk if the stream has passed its high mark, and counts its range as copied from `position`
    /// on. Later ones wait for it, because a sink takes rows much faster in key order.
    pub(super) fn merge_one(&mut self, position: Position) -> Option<Changes> {
        loop {
            let is_due = |chunk: &InFlight| {
                chunk.rows_at(position).is_some() && (chunk.shared_low.is_none() || chunk.overlay.is_none())
            };
            let oldest = self.chunks.first_entry().filter(|chunk| is_due(chunk.get()))?;
            let InFlight { range, overlay, read, .. } = oldest.remove();
            let Some((overlay, (rows, _))) = overlay.zip(read) else {
                self.splitter.put_back(range);
                continue;
            };
            let rows = overlay.merge(rows, &range, &self.table.key.columns);
            self.copied.rows += rows.len() as u64;
            self.copied.ranges.insert(range);
            return Some(rows);
        }
    }

    pub(super) fn copied(&self) -> &Copied {
        &self.copied
    }

    pub(super) fn is_complete(&self) -> bool {
        self.copied.ranges.is_everything()
    }

    /// Whether every uncopied range is with a reader.
    pub(super) fn is_handed_out(&self) -> bool {
        self.splitter.is_empty()
    }

    /// How many chunks have been read, and wait for their high mark.
    pub(super) fn chunks_waiting(&self) -> usize {
        self.chunks.values().filter(|chunk| chunk.read.is_some()).count()
    }

    pub(super) fn size_bytes(&self) -> usize {
        let overlays = self.chunks.values().flat_map(|chunk| &chunk.overlay).map(Overlay::size_bytes);
        let rows = self.chunks.values().flat_map(|chunk| &chunk.read).map(|(rows, _)| rows.size_bytes());
        overlays.chain(rows).chain([self.tail.size_bytes()]).sum()
    }

    pub(super) fn view(&self) -> CopyView<'_> {
        let chunks = self.chunks.iter().map(|(&serial, chunk)| ChunkView {
            id: ChunkId { copy: self.id, serial },
            range: &chunk.range,
            overlaid: chunk.overlay.as_ref().map(Overlay::keys),
            read: chunk.read.as_ref().map(|(rows, high)| (rows.len(), *high)),
        });
        let floor = self.tail.floor();
        let tail_bytes = self.tail.size_bytes();
        CopyView {
            table: self.id.table,
            copied: &self.copied,
            floor,
            tail_bytes,
            tail: &self.tail,
            chunks: chunks.collect(),
        }
    }

    pub(super) fn mask(&mut self, watched: &[usize], mask: &mut impl Mask) {
        mask.table(&mut self.table);
        let ranges = self.copied.ranges.iter_mut().chain(self.splitter.ranges_mut());
        ranges.for_each(|range| mask::range(range, mask));
        self.tail.mask(watched, mask);
        for InFlight { range, overlay, read, .. } in self.chunks.values_mut() {
            mask::range(range, mask);
            overlay.iter_mut().for_each(|overlay| overlay.mask(watched, mask));
            read.iter_mut().for_each(|(rows, _)| mask.changes(rows, watched));
        }
        self.refusal.iter_mut().for_each(|(error, _)| mask.error(error));
    }

    fn may_select(&self, low_mark: Position) -> bool {
        self.refusal.is_none() && self.tail.is_complete_from(low_mark)
    }

    fn chunk_rows(&self) -> usize {
        self.limits.rows_for(self.row_bytes)
    }
}

pub(crate) fn disorder(table: &Table) -> Error {
    let cause = format!("the server's index on {} does not sort keys as their sort keys say", table.name);
    Error::new(ErrorKind::Source, cause).with_remedy("run CHECK TABLE on it, or exclude it")
}
