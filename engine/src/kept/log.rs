//! The log by which the kept rows are brought to any recent mark after a crash.
//!
//! A run's edits are numbered, and a **mark** is how many there have been. A record has the edits between two marks: either as they
//! were made, to redo them, or with the earlier values, to undo them. The map's [`Stamp`] says which of them are needed. So the log
//! is not trusted to be whole: if it lacks one, the rows are built again.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use serde::{Deserialize, Serialize};

use crate::ports::kept::edits_in;
use crate::{BatchId, Edit, KeptStore, Result};

/// A record begins with its kind, its run's job and epoch, and the marks before and after it.
pub(super) const HEADER_BYTES: usize = 1 + 4 * 8;
/// Stands in an undo record for an edit that needs no undoing.
pub(super) const NO_UNDO: Edit<'_> = (&[], None);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Redo,
    Undo,
}

/// What the map holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Stamp {
    /// The mark at which the run began. It may be an earlier run's.
    origin: BatchId,
    /// The run's job and epoch.
    run: (u64, u64),
    /// No earlier mark can be returned to.
    pub(super) oldest: u64,
    /// The map has every edit before these, any of these, and none after them.
    pub(super) unsure: Range<u64>,
}

impl Stamp {
    pub(super) fn new(origin: BatchId, run: BatchId) -> Self {
        let number = origin.number;
        Self { origin, run: (run.job, run.epoch), oldest: number, unsure: number..number }
    }

    pub(super) fn mark(&self, number: u64) -> BatchId {
        BatchId { job: self.run.0, epoch: self.run.1, number }
    }

    pub(super) fn covers(&self, mark: BatchId) -> bool {
        let is_own = mark == self.mark(mark.number) && mark.number > self.origin.number;
        mark.number >= self.oldest && (is_own || mark == self.origin)
    }

    pub(super) fn record(&self, kind: Kind, marks: Range<u64>, edits: &[u8]) -> Bytes {
        let mut record = Vec::with_capacity(HEADER_BYTES + edits.len());
        record.put_u8(kind as u8);
        [self.run.0, self.run.1, marks.start, marks.end].into_iter().for_each(|part| record.put_u64(part));
        record.put_slice(edits);
        record.into()
    }

    /// A record's marks and edits, if it is of this run and kind.
    fn parse<'a>(&self, kind: Kind, record: &'a [u8]) -> Option<(Range<u64>, &'a [u8])> {
        let (mut header, edits) = record.split_at_checked(HEADER_BYTES)?;
        let is_wanted = header.get_u8() == kind as u8 && (header.get_u64(), header.get_u64()) == self.run;
        is_wanted.then(|| (header.get_u64()..header.get_u64(), edits))
    }

    /// Brings the map to the state at `mark`, and returns whether the log had all that this takes.
    pub(super) fn replay(&self, store: &mut dyn KeptStore, mark: u64) -> Result<bool> {
        let segments = store.segments()?;
        let mut undone = self.unsure.end;
        for &segment in segments.iter().rev() {
            if undone <= mark {
                break;
            }
            let (records, mut undo) = (store.records(segment)?, Vec::new());
            for (marks, edits) in records.iter().rev().filter_map(|record| self.parse(Kind::Undo, record)) {
                if marks.end == undone && undone > mark {
                    undone = marks.start.max(mark);
                    let later = Vec::from_iter(between(marks.start, edits, undone..marks.end));
                    undo.extend(later.into_iter().rev().filter(|edit| *edit != NO_UNDO));
                }
            }
            store.write(undo.into_iter().collect())?;
        }
        let mut redone = self.unsure.start;
        for &segment in &segments {
            if redone >= mark {
                break;
            }
            let (records, mut redo) = (store.records(segment)?, Vec::new());
            for (marks, edits) in records.iter().filter_map(|record| self.parse(Kind::Redo, record)) {
                if marks.contains(&redone) && redone < mark {
                    redo.extend(between(marks.start, edits, redone..mark));
                    redone = marks.end.min(mark);
                }
            }
            store.write(redo.into_iter().collect())?;
        }
        Ok(undone <= mark && redone >= mark)
    }
}

/// Those between two `marks` of the edits that follow the mark `start`.
fn between(start: u64, edits: &[u8], marks: Range<u64>) -> impl Iterator<Item = Edit<'_>> {
    (start..).zip(edits_in(edits)).filter(move |(number, _)| marks.contains(number)).map(|(_, edit)| edit)
}
