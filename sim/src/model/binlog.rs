//! The order in which one server has logged the transactions, and at which positions.

use plimsoll_engine::Position;

use super::Executed;

/// A transaction, or the start of a file.
#[derive(Debug)]
pub(crate) struct Item {
    pub(crate) entry: Option<usize>,
    pub(crate) end: Position,
    /// Every transaction up to and including it.
    pub(crate) executed: Executed,
}

#[derive(Debug)]
pub(crate) struct Binlog {
    /// The first stands for the rows that were there before it.
    pub(crate) items: Vec<Item>,
    /// Files before this one are purged.
    pub(crate) first_file: u32,
    item_bytes: u64,
}

impl Binlog {
    pub(super) fn new(first_file: u32, item_bytes: u64) -> Self {
        let mut executed = Executed::default();
        executed.insert(0);
        let start = Item { entry: None, end: Position::new(first_file, 4), executed };
        Self { items: vec![start], first_file, item_bytes }
    }

    pub(crate) fn last(&self) -> &Item {
        &self.items[self.items.len() - 1]
    }

    /// The index of the item that ends at `position`.
    pub(crate) fn index_of(&self, position: Position) -> Option<usize> {
        self.items.binary_search_by_key(&position, |item| item.end).ok()
    }

    pub(crate) fn entries(&self) -> impl Iterator<Item = usize> {
        self.items.iter().filter_map(|item| item.entry)
    }

    pub(super) fn append(&mut self, entry: usize) {
        let end = self.last().end;
        let mut executed = self.last().executed.clone();
        executed.insert(entry);
        let end = Position::new(end.file, end.offset + self.item_bytes);
        self.items.push(Item { entry: Some(entry), end, executed });
    }

    pub(super) fn rotate(&mut self) {
        let end = Position::new(self.last().end.file + 1, 4);
        let executed = self.last().executed.clone();
        self.items.push(Item { entry: None, end, executed });
    }
}
