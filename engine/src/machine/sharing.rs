//! Shares a table's chunks with the [cascade expander](crate::kept), so that one read both copies the table and fills its kept rows.
//!
//! The stream lacks the cascades into rows that are not kept yet, so an overlay alone does not make such a chunk exact. It is merged
//! only once the expander has taken all its rows, and is otherwise read again.

use super::{Machine, Ranges, Stage, TableId};
use crate::source::{Changes, KeyRange};
use crate::{BatchId, Position};

/// A chunk whose high mark the stream has passed, and that waits for [`Input::Taken`](super::Input::Taken).
pub(crate) struct SharedChunk<'a> {
    pub(crate) range: &'a KeyRange,
    /// As the SELECT found them.
    pub(crate) rows: &'a Changes,
    pub(crate) low: Position,
}

impl Machine {
    /// Whether the table is being copied, or waits to be, and just these ranges of it are.
    pub(crate) fn has_copied_just(&self, id: TableId, ranges: &Ranges) -> bool {
        self.is_uncopied(id)
            && match self.copies.under_way().get(&id) {
                Some(copy) => copy.copied().ranges == *ranges,
                None => *ranges == Ranges::default(),
            }
    }

    /// The next chunk of the table that the expander is to take.
    pub(crate) fn shared_chunk(&self, id: TableId) -> Option<SharedChunk<'_>> {
        self.copies.under_way().get(&id)?.shared_chunk(self.cursor.position)
    }

    /// The least low mark that such a chunk may yet have.
    pub(crate) fn shared_low_mark(&self, id: TableId) -> Position {
        let oldest = self.copies.under_way().get(&id).and_then(|copy| copy.shared_low_mark());
        oldest.unwrap_or(self.visibility.low_mark())
    }

    /// No chunk from before this point counts, for the table that was shared or the one that is now.
    pub(super) fn share(&mut self, table: Option<TableId>) {
        let old = std::mem::replace(&mut self.copies.shared, table).filter(|old| Some(*old) != table);
        for id in old.into_iter().chain(table) {
            match self.is_uncopied(id) {
                true if self.is_begun(id) => {
                    self.copies.restart(id, self.tables.described(id), self.horizon())
                }
                true => self.begin_anew(id),
                false => {}
            }
        }
    }

    pub(super) fn end_taking(&mut self, id: TableId, is_whole: bool, kept: Option<BatchId>) {
        self.copies.get_mut(id).expect("it has shared a chunk").end_taking(is_whole);
        self.kept = kept.or(self.kept);
        self.outbox.touch();
    }

    fn is_uncopied(&self, id: TableId) -> bool {
        let entry = self.tables.captured().get(&id);
        entry.is_some_and(|entry| entry.stage == Stage::Uncopied && !entry.is_being_verified)
    }
}
