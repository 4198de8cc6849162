//! The changes to uncopied ranges that a SELECT might still miss.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mask::{Mask, SORT_MIN_BYTES};
use crate::model::batch::OVERHEAD_BYTES;
use crate::{Position, Row};

/// What a change left under one key.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Image {
    pub(super) sort: Vec<u8>,
    /// The key's cells.
    pub(super) identity: Vec<u8>,
    /// `None` after a delete.
    pub(super) row: Option<Vec<u8>>,
}

impl Image {
    pub(super) fn size_bytes(&self) -> usize {
        let row_bytes = self.row.as_ref().map_or(0, Vec::len);
        OVERHEAD_BYTES + self.sort.len().max(SORT_MIN_BYTES) + self.identity.len() + row_bytes
    }

    pub(super) fn mask(self: &mut Arc<Self>, watched: &[usize], mask: &mut impl Mask) {
        let Self { sort, identity, row } = Arc::make_mut(self);
        mask.sort_key(sort);
        mask.cells(identity);
        for row in row.iter_mut() {
            mask.row(Row(&std::mem::take(row)), watched, row);
        }
    }
}

/// One table's tail: every change after its floor, until that change is proved visible.
///
/// A tail that outgrows its limit is emptied and its floor raised. That costs a wait for the next proof, which
/// is cheaper than a spill to disk, and just as safe. One row does not count, however large it is and however often it changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Tail {
    /// Transactions that end at or before this are not in the tail.
    floor: Position,
    /// Each image with the end of its transaction, oldest first.
    images: VecDeque<(Position, Arc<Image>)>,
    size_bytes: usize,
    limit_bytes: usize,
    /// The size of its largest image when it last shrank, until any is proved visible.
    #[serde(default)]
    allowed_bytes: usize,
}

impl Tail {
    pub(super) fn new(floor: Position, limit_bytes: usize) -> Self {
        Self { floor, images: VecDeque::new(), size_bytes: 0, limit_bytes, allowed_bytes: 0 }
    }

    /// Adds what the transaction that ends at `end` left under a key.
    pub(super) fn push(&mut self, end: Position, image: Arc<Image>) {
        if end <= self.floor {
            return;
        }
        self.size_bytes += image.size_bytes();
        self.images.push_back((end, image));
        if self.size_bytes > self.limit_bytes + self.allowed_bytes {
            self.shrink(end);
        }
    }

    /// Drops each image that a later one hides. If that is not enough, it drops them all.
    fn shrink(&mut self, end: Position) {
        let mut seen = BTreeSet::new();
        let is_last = Vec::from_iter(self.images.iter().rev().map(|(_, image)| seen.insert(&image.identity)));
        let mut is_last = is_last.into_iter().rev();
        self.images.retain(|_| is_last.next() == Some(true));
        self.size_bytes = self.images().map(|(_, image)| image.size_bytes()).sum();
        self.allowed_bytes = self.images().map(|(_, image)| image.size_bytes()).max().unwrap_or(0);
        if self.size_bytes > self.limit_bytes / 2 + self.allowed_bytes {
            *self = Self::new(end, self.limit_bytes);
        }
    }

    /// Drops what every later SELECT is sure to see.
    pub(super) fn forget(&mut self, low_mark: Position) {
        let visible = self.images.partition_point(|(end, _)| *end <= low_mark);
        if visible > 0 {
            self.allowed_bytes = 0;
        }
        self.size_bytes -= self.images.drain(..visible).map(|(_, image)| image.size_bytes()).sum::<usize>();
    }

    /// Whether the tail holds everything that a SELECT with this low mark might miss.
    pub(super) fn is_complete_from(&self, low_mark: Position) -> bool {
        low_mark >= self.floor
    }

    pub(super) fn floor(&self) -> Position {
        self.floor
    }

    pub(super) fn mask(&mut self, watched: &[usize], mask: &mut impl Mask) {
        self.images.iter_mut().for_each(|(_, image)| image.mask(watched, mask));
    }

    pub(super) fn images(&self) -> impl Iterator<Item = (Position, &Arc<Image>)> {
        self.images.iter().map(|(end, image)| (*end, image))
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.size_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> Position {
        Position::new(1, offset)
    }

    fn image(key: u8, size_bytes: usize) -> Arc<Image> {
        let mut image = Image { sort: vec![key], identity: vec![key], row: None };
        image.row = Some(vec![0; size_bytes - image.size_bytes()]);
        Arc::new(image)
    }

    #[test]
    fn a_large_row_is_allowed_for_until_any_change_is_proved_visible() {
        for (low_mark, last_bytes, floor) in [(0, 100, 0), (1, 600, 3)] {
            let mut tail = Tail::new(at(0), 1000);
            tail.push(at(1), image(1, 5000));
            (2..4).for_each(|key| tail.push(at(2), image(key, 300)));
            tail.forget(at(low_mark));
            tail.push(at(3), image(4, last_bytes));
            assert_eq!(tail.floor(), at(floor));
        }
    }
}
