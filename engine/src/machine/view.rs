//! A look inside the machine, for replay.

use std::sync::Arc;

use super::copy::TableCopy;
use super::tail::Tail;
use super::{ChunkId, Copied, Limits, Machine, TableId, TableList};
use crate::source::{KeyRange, Origin};
use crate::{BatchId, Position, Rewrite, Transaction};

/// The machine's state, apart from its copies.
#[derive(Clone, Copy, Debug)]
pub struct View<'a> {
    /// Its bounds.
    pub limits: Limits,
    /// Whose binlog it reads.
    pub origin: &'a Arc<Origin>,
    /// The last transaction boundary that the stream has passed.
    pub position: Position,
    /// The transaction that the stream is in.
    pub open: Option<Transaction>,
    /// The newest position that is proved visible.
    pub low_mark: Position,
    /// The tables, as of this point of the stream.
    pub tables: &'a TableList,
    /// Which updates are rewritten.
    pub rewrite: &'a Rewrite,
    /// The batch that is being filled.
    pub batch: BatchId,
    /// The number of the last batch that the sink is known to hold.
    pub confirmed: u64,
}

/// A table whose turn it is.
#[derive(Clone, Debug)]
pub struct CopyView<'a> {
    /// The table.
    pub table: TableId,
    /// What is copied, or compared.
    pub copied: &'a Copied,
    /// Its tail lacks the transactions that end at or before this.
    pub floor: Position,
    /// The size of its tail.
    pub tail_bytes: usize,
    pub(super) tail: &'a Tail,
    /// Its chunks in flight.
    pub chunks: Vec<ChunkView<'a>>,
}

impl CopyView<'_> {
    /// How much of its tail counts toward the limit, which is all but the largest row. It goes through the tail.
    pub fn counted_tail_bytes(&self) -> usize {
        self.tail_bytes - self.tail.images().map(|(_, image)| image.size_bytes()).max().unwrap_or(0)
    }
}

/// A chunk between its low mark and its merge.
#[derive(Clone, Copy, Debug)]
pub struct ChunkView<'a> {
    /// Its read.
    pub id: ChunkId,
    /// Its keys.
    pub range: &'a KeyRange,
    /// How many of them have changed since its low mark, or `None` if too many have.
    pub overlaid: Option<usize>,
    /// How many rows its SELECT found, and its high mark, once that has ended.
    pub read: Option<(usize, Position)>,
}

impl Machine {
    /// Its state.
    pub fn view(&self) -> View<'_> {
        let (sealed, confirmed) = self.outbox.numbers();
        View {
            limits: self.limits,
            origin: &self.origin,
            position: self.cursor.position,
            open: self.open,
            low_mark: self.visibility.low_mark(),
            tables: self.tables.captured(),
            rewrite: self.tables.rewrite(),
            batch: BatchId::new(self.outbox.job, self.outbox.epoch, sealed + 1),
            confirmed,
        }
    }

    /// The tables whose turn it is.
    pub fn copy_views(&self) -> impl Iterator<Item = CopyView<'_>> {
        self.copies.under_way().values().map(TableCopy::view)
    }
}
