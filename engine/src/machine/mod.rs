//! The pure state machine. It has no clock, thread, socket or randomness: the same inputs give the same outputs.
//!
//! [`Machine::handle`] feeds it. [`Machine::poll_request`] gives what to ask of the source, and
//! [`Machine::poll_output`] what to store and deliver. One machine serves one run; after an error it takes no
//! more input, but the whole transactions before the error can still be drained.

mod catalog;
mod checkpoint;
mod copy;
mod io;
mod merge;
mod outbox;
mod ranges;
mod rewrite;
mod split;
mod tail;
mod visibility;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use checkpoint::{Checkpoint, Copied, Progress};
pub use io::{ChunkId, Input, Interest, Limits, Output, Request, Start, TableId};
pub use ranges::Ranges;

use self::catalog::{CatalogRead, Tables};
use self::copy::TableCopy;
use self::outbox::Outbox;
use self::visibility::Visibility;
use crate::model::batch::{Body, Item};
use crate::source::{Changes, Cursor, Ddl, Described, Packed};
use crate::{Position, Result, Rewrite, TableName, Transaction};

/// Copies tables in chunks, merges the binlog into them, and cuts the result into batches.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Machine {
    limits: Limits,
    rewrite: Rewrite,
    /// The last transaction boundary that the stream has passed.
    cursor: Cursor,
    /// When the transaction before that boundary was logged.
    unix_seconds: u64,
    open: Option<Transaction>,
    visibility: Visibility,
    /// `None` once the tables are known.
    catalog: Option<CatalogRead>,
    tables: Tables,
    /// Tables from this one on wait for their turn. Those before it are being copied, or are live.
    next_table: TableId,
    copies: BTreeMap<TableId, TableCopy>,
    copied_rows: u64,
    outbox: Outbox,
}

impl Machine {
    /// A machine whose stream begins at `start.progress.cursor`.
    pub fn new(start: Start, limits: Limits) -> Self {
        let Start { job, epoch, held, progress, tables, rewrite } = start;
        assert_eq!(tables.len(), progress.tables, "a checkpoint comes with its tables");
        // What was logged before this point is in no tail, so no chunk counts until it is proved visible.
        let floor = progress.cursor.position;
        let tables = Tables::new(tables, &rewrite, floor);
        let copies =
            progress.copying.into_iter().map(|(id, copied)| (id, tables.begin_copy(id, copied, &limits)));
        Self {
            cursor: progress.cursor,
            unix_seconds: progress.unix_seconds,
            open: None,
            visibility: Visibility::default(),
            catalog: held.is_none().then(|| CatalogRead::new(floor)),
            next_table: progress.next_table,
            copies: copies.collect(),
            copied_rows: progress.copied_rows,
            outbox: Outbox::new(job, epoch, held, limits.part_bytes),
            tables,
            rewrite,
            limits,
        }
    }

    /// What the machine wants of the row changes of this table, at this point of the stream.
    pub fn interest(&self, name: &TableName) -> Result<Interest> {
        if self.catalog.is_some() {
            return Ok(Interest::None);
        }
        let id = self.tables.find(name)?;
        let table = Arc::clone(self.tables.schema(id));
        Ok(match id {
            id if id >= self.next_table => Interest::Mention(id),
            id if self.copies.contains_key(&id) => Interest::RowsAndKeys(id, table),
            id => Interest::Rows(id, table),
        })
    }

    /// Takes one input. An error means that the guarantee cannot be kept past this point.
    pub fn handle(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Begin(transaction) => self.begin(transaction),
            Input::Rows { table, changes, sort_keys } => self.route(table, changes, sort_keys.as_ref()),
            Input::Mention(table) => self.tables.raise_floor(table, self.transaction().end),
            Input::Ddl(ddl) => self.ddl(&ddl)?,
            Input::Commit => self.commit(),
            Input::Advance(cursor) => {
                assert!(self.open.is_none(), "the stream advances between transactions");
                assert!(cursor.position >= self.cursor.position, "the stream never goes back");
                self.cursor = cursor;
                self.outbox.touch();
            }
            Input::Proof(proof) => self.visibility.take_proof(proof),
            Input::Catalog(catalog) => self.catalog.as_mut().expect("it was asked for").take_reply(catalog),
            Input::Cuts { table, bounds } => self.copy(table).take_cuts(bounds)?,
            Input::Chunk { id, chunk } => self.copy(id.table).take_chunk(id.serial, chunk)?,
            Input::Confirmed(number) => self.outbox.confirm(number),
            Input::Tick => self.outbox.tick(),
        }
        let low_mark = self.visibility.low_mark();
        self.copies.values_mut().for_each(|copy| copy.forget(low_mark));
        if self.open.is_none() {
            self.adopt_catalog();
            self.merge_chunks();
        }
        Ok(())
    }

    /// The next thing to ask of the source. Each request must be answered with its [`Input`].
    pub fn poll_request(&mut self) -> Option<Request> {
        if self.is_live() {
            return None;
        }
        if self.visibility.want_proof(self.cursor.position, self.horizon()) {
            return Some(Request::Prove);
        }
        match &mut self.catalog {
            Some(catalog) => catalog.want_read(self.visibility.low_mark()).then_some(Request::Describe),
            None => self.poll_copy(),
        }
    }

    /// Whether [`poll_output`](Self::poll_output) would give something.
    pub fn has_output(&self) -> bool {
        self.outbox.has_output()
    }

    /// The next thing to store and deliver. The longer the caller waits, the larger the batch.
    pub fn poll_output(&mut self) -> Option<Output> {
        let progress = self.outbox.needs_progress().then(|| self.progress());
        self.outbox.poll(progress)
    }

    /// Whether some whole transaction or chunk has yet to be confirmed.
    pub fn is_committing(&self) -> bool {
        !self.outbox.is_settled()
    }

    /// Whether the sink is exact at [`progress`](Self::progress).
    pub fn is_settled(&self) -> bool {
        self.catalog.is_none() && !self.is_committing()
    }

    /// How far the machine has got, as of the last transaction boundary.
    pub fn progress(&self) -> Progress {
        Progress {
            cursor: self.cursor,
            unix_seconds: self.unix_seconds,
            tables: self.tables.len(),
            next_table: self.next_table,
            copying: self.copies.iter().map(|(&id, copy)| (id, copy.copied().clone())).collect(),
            copied_rows: self.copied_rows,
        }
    }

    /// The low mark, while the copy needs more of the binlog to be proved visible than that.
    pub fn unproved_from(&self) -> Option<Position> {
        let low_mark = self.visibility.low_mark();
        (!self.is_live() && low_mark < self.horizon()).then_some(low_mark)
    }

    /// The captured tables, by [`TableId`]. Empty until the catalog has been adopted.
    pub fn tables(&self) -> &Arc<[Described]> {
        self.tables.described()
    }

    /// The memory held in tails, chunks and undelivered output.
    pub fn buffered_bytes(&self) -> usize {
        self.outbox.size_bytes() + self.copies.values().map(TableCopy::size_bytes).sum::<usize>()
    }

    fn is_live(&self) -> bool {
        self.catalog.is_none() && self.copies.is_empty() && self.next_table == self.tables.len()
    }

    /// The end of the latest transaction that the stream has begun.
    fn horizon(&self) -> Position {
        self.open.map_or(self.cursor.position, |open| open.end)
    }

    fn transaction(&self) -> Transaction {
        self.open.expect("changes come inside a transaction")
    }

    fn copy(&mut self, table: TableId) -> &mut TableCopy {
        self.copies.get_mut(&table).expect("a table is being copied while requests about it are out")
    }

    fn begin(&mut self, transaction: Transaction) {
        assert!(transaction.end > self.cursor.position, "the stream never goes back");
        assert!(self.open.replace(transaction).is_none(), "transactions do not nest");
        if !self.is_live() {
            self.visibility.take_transaction(self.cursor.position, transaction.end);
        }
    }

    fn route(&mut self, id: TableId, changes: Changes, sort_keys: Option<&Packed>) {
        assert!(id < self.next_table, "a table that waits is only mentioned");
        let transaction = self.transaction();
        let watched = self.tables.watched(id);
        let emitted = match self.copies.get_mut(&id) {
            None => rewrite::all(changes, watched),
            Some(copy) => {
                let sort_keys = sort_keys.expect("a table that is being copied needs sort keys");
                copy.route(rewrite::keyed(&changes, sort_keys, watched), transaction.end)
            }
        };
        if !emitted.is_empty() {
            let item = Item {
                table: Arc::clone(self.tables.schema(id)),
                body: Body::Rows(Some(transaction), emitted),
            };
            if self.outbox.hold(item) {
                self.outbox.release_early(self.progress());
            }
        }
    }

    fn ddl(&mut self, ddl: &Ddl) -> Result<()> {
        let end = self.transaction().end;
        match &mut self.catalog {
            Some(catalog) => catalog.invalidate(end),
            None => self.tables.check_untouched(ddl)?,
        }
        Ok(())
    }

    fn commit(&mut self) {
        let transaction = self.open.take().expect("a commit follows its begin");
        self.cursor.position = transaction.end;
        self.unix_seconds = transaction.unix_seconds;
        self.outbox.release();
    }

    fn adopt_catalog(&mut self) {
        let position = self.cursor.position;
        let Some(described) = self.catalog.as_mut().and_then(|catalog| catalog.take_settled(position)) else {
            return;
        };
        self.catalog = None;
        // Row changes up to here were skipped undecoded.
        self.tables = Tables::new(described.into(), &self.rewrite, position);
        for id in 0..self.tables.len() {
            self.outbox.push(Item { table: Arc::clone(self.tables.schema(id)), body: Body::Schema });
        }
    }

    fn merge_chunks(&mut self) {
        for (&id, copy) in &mut self.copies {
            while let Some(rows) = copy.merge_one(self.cursor.position) {
                self.copied_rows += rows.len() as u64;
                self.outbox.touch();
                if !rows.is_empty() {
                    self.outbox.push(Item {
                        table: Arc::clone(self.tables.schema(id)),
                        body: Body::Rows(None, rows),
                    });
                }
            }
        }
        self.copies.retain(|_, copy| !copy.is_complete());
    }

    fn poll_copy(&mut self) -> Option<Request> {
        let (reading, held) = self.copies.values().fold((0, 0), |(reading, held), copy| {
            (reading + copy.chunks_reading(), held + copy.chunks_held())
        });
        // A chunk that could only wait, for the stream or for the sink, is not read yet.
        let may_read = reading < self.limits.readers
            && held < 2 * self.limits.readers
            && !self.outbox.is_backed_up()
            && !self.visibility.is_far_behind(self.cursor.position, self.limits.far_behind_bytes);
        if may_read
            && self.next_table < self.tables.len()
            && self.copies.values().all(TableCopy::is_handed_out)
        {
            let id = self.next_table;
            self.copies.insert(id, self.tables.begin_copy(id, Copied::default(), &self.limits));
            self.next_table += 1;
        }
        let low_mark = self.visibility.low_mark();
        self.copies.iter_mut().find_map(|(&id, copy)| {
            let read = may_read.then(|| copy.poll_read(id, low_mark)).flatten();
            read.or_else(|| copy.poll_cut(id))
        })
    }
}
