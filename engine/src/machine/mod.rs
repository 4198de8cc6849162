//! The pure state machine. It has no clock, thread, socket or randomness: the same inputs give the same outputs.
//!
//! [`Machine::handle`] feeds it. [`Machine::poll_request`] gives what to ask of the source, and
//! [`Machine::poll_output`] what to store and deliver. One machine serves one run; after an error it takes only
//! ticks and confirmations, so that the whole transactions before the error can still be drained.

mod ancestors;
mod catalog;
mod checkpoint;
mod copies;
mod copy;
mod ddl;
mod gap;
mod io;
mod keyless;
mod mask;
mod merge;
mod outbox;
mod ranges;
mod reread;
mod rewrite;
mod rows;
mod sharing;
mod split;
mod tables;
mod tail;
mod takeover;
mod verify;
mod view;
mod visibility;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use checkpoint::{Checkpoint, Copied, Entry, Progress, Stage, TableList, Unconfirmed};
pub(crate) use copy::disorder;
pub use io::{
    ChunkId, CopyId, Input, Interest, Limits, OnSchemaChange, Output, Refusable, Request, Start, TableId,
};
pub use mask::{Mask, SORT_MIN_BYTES};
pub use ranges::Ranges;
pub(crate) use rewrite::all as rewrite_all;
pub use rewrite::watched_columns;
pub use view::{ChunkView, CopyView, View};

use serde::{Deserialize, Serialize};

use self::catalog::CatalogRead;
use self::copies::Copies;
use self::keyless::KeylessCopy;
use self::outbox::Outbox;
use self::reread::Repairs;
pub(crate) use self::sharing::SharedChunk;
pub(crate) use self::split::Splitter;
use self::tables::Tables;
pub(crate) use self::tables::{FIRST_ANCESTOR, is_ancestor};
use self::takeover::Takeover;
pub(crate) use self::visibility::Visibility;
pub use crate::model::batch::{Body, Item};
pub use crate::model::named;
use crate::source::{Cursor, Origin};
use crate::{BatchId, Position, Result, Table, TableName, Transaction};

/// Copies tables in chunks, merges the binlog into them, and cuts the result into batches.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Machine {
    limits: Limits,
    on_schema_change: OnSchemaChange,
    origin: Arc<Origin>,
    /// The last transaction boundary that the stream has passed.
    cursor: Cursor,
    /// When the transaction before that boundary was logged.
    unix_seconds: u64,
    open: Option<Transaction>,
    /// The changes to the cursor's notes that wait for the next boundary.
    notes: Vec<(Arc<str>, Option<Arc<str>>)>,
    /// The progress at the last boundary, once the open transaction or snapshot has changed the tables.
    boundary: Option<Box<Progress>>,
    visibility: Visibility,
    catalog: CatalogRead,
    takeover: Option<Takeover>,
    only_compares: bool,
    #[serde(default)]
    repairs: Repairs,
    tables: Tables,
    copies: Copies,
    copied_rows: u64,
    #[serde(default)]
    kept: Option<BatchId>,
    outbox: Outbox,
    failed: bool,
}

impl Machine {
    /// A machine whose stream begins at `start.progress.cursor`.
    pub fn new(start: Start, limits: Limits) -> Self {
        let Progress {
            origin,
            cursor,
            unix_seconds,
            surveyed,
            tables,
            mut copying,
            copied_rows,
            ancestors,
            kept,
        } = start.progress;
        // What was logged before this point is in no tail, so no chunk counts until it is proved visible.
        let floor = cursor.position;
        let mut tables = Tables::new(tables, start.rewrite);
        verify::begin(&mut tables, &start.to_verify, start.has_skipped_gap);
        let mut copies = Copies::new(limits, start.only_compares.then(|| tables.being_verified().clone()));
        let is_due = |entry: &Entry| {
            entry.stage == Stage::Uncopied || entry.stage == Stage::Live && entry.is_being_verified
        };
        for (&id, _) in tables.captured().iter().filter(|(_, entry)| is_due(entry)) {
            match copying.remove(&id).filter(|_| !start.only_compares) {
                Some(copied) => copies.begin(id, tables.described(id), copied, floor),
                None => copies.enqueue(id, tables.schema(id), floor),
            }
        }
        assert!(copying.is_empty(), "a checkpoint comes with its tables");
        let mut machine = Self {
            on_schema_change: start.on_schema_change,
            takeover: start.takeover.then(|| Takeover::From(cursor.clone())),
            only_compares: start.only_compares,
            repairs: Repairs::new(start.read_back, start.is_volatile),
            open: None,
            notes: Vec::new(),
            boundary: None,
            visibility: Visibility::default(),
            catalog: CatalogRead::new(floor, surveyed),
            outbox: Outbox::new(start.job, start.epoch, start.held, &limits),
            failed: false,
            limits,
            origin,
            cursor,
            unix_seconds,
            tables,
            copies,
            copied_rows,
            kept,
        };
        if start.resynced.is_some() || start.held.is_some() && !start.parked.is_empty() {
            machine.outbox.fill();
        }
        start.resynced.into_iter().flatten().for_each(|id| machine.set_aside(id, false));
        start.dropped.into_iter().for_each(|id| machine.drop_table(id));
        machine.set_removed(&start.removed);
        for name in &start.parked {
            let id = machine.tables.list(name);
            machine.set_aside(id, true);
        }
        machine.tables.set_ancestors(ancestors);
        machine.left_out().into_iter().for_each(|id| machine.tables.change(id, |entry| entry.refusal = None));
        machine.postpone_unread();
        for id in start.reread {
            // The sink has not been read back yet.
            machine.repairs.postpone(id);
            machine.reread(id);
        }
        machine.begin_checking_shapes();
        machine
    }

    /// The table's schema at this point of the stream, if one is in force.
    pub fn schema(&self, name: &TableName) -> Option<&Arc<Table>> {
        self.tables.entry(self.tables.find(name)?).in_force().filter(|_| self.takeover.is_none())
    }

    /// The tables as of this point of the stream, the ancestors, and whether every captured table that changes is among them.
    pub(crate) fn table_lists(&self) -> (&TableList, &TableList, bool) {
        (self.tables.captured(), self.tables.ancestors(), self.catalog.lists_all_changed())
    }

    /// The transaction in which the cascade expander may now correct rows. It ends where the stream stands, so no note may wait for the next boundary.
    pub(crate) fn transaction_for_corrections(&self) -> Option<Transaction> {
        self.notes.is_empty().then(|| Transaction::new(self.cursor.position, self.unix_seconds))
    }

    pub(crate) fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Whether the stream is between transactions, and no snapshot is being delivered.
    pub(crate) fn is_at_boundary(&self) -> bool {
        self.is_output_whole()
    }

    /// Whether the machine takes the stream's next step now. Ask before each.
    pub fn wants_stream(&self) -> bool {
        !self.is_spent() && !self.copies.keyless_copy.as_ref().is_some_and(KeylessCopy::holds_stream)
    }

    /// The table whose snapshot the machine may still need.
    pub fn snapshot_table(&self) -> Option<TableId> {
        self.copies.keyless_copy.as_ref().map(|copy| copy.table)
    }

    /// Takes one input. An error means that the guarantee cannot be kept past this point.
    pub fn handle(&mut self, input: Input) -> Result<()> {
        let outcome = self.take(input).and_then(|()| self.settle());
        self.failed |= outcome.is_err();
        outcome
    }

    /// The next thing to ask of the source. Each request must be answered with its [`Input`].
    pub fn poll_request(&mut self) -> Option<Request> {
        if self.is_live() {
            return None;
        }
        let position = self.cursor.position;
        let low_mark = self.visibility.low_mark();
        if self.visibility.want_proof(position, self.horizon()) {
            return Some(Request::Prove);
        }
        if let Some(scope) = self.catalog.poll(low_mark, &self.tables) {
            return Some(Request::Describe(scope));
        }
        if self.takeover.is_some() || !self.catalog.unchecked.is_empty() && !self.catalog.is_surveyed() {
            return None;
        }
        let is_backed_up = self.outbox.is_backed_up();
        if let Some(copy) = self.copies.keyless_copy.as_mut().filter(|copy| copy.is_draining()) {
            return (!is_backed_up && copy.want_page()).then_some(Request::Page);
        }
        let has_room =
            !is_backed_up && !self.visibility.is_far_behind(position, self.limits.far_behind_bytes);
        let may_begin = |id| {
            let entry = self.tables.entry(id);
            !self.catalog.unchecked.contains(&entry.name)
                && reread::may_begin(&self.repairs, id, entry.is_unsettled && !self.only_compares)
        };
        self.copies.poll(&self.tables, low_mark, has_room, may_begin)
    }

    /// Whether [`poll_output`](Self::poll_output) would give something.
    pub fn has_output(&self) -> bool {
        self.outbox.has_output()
    }

    /// Whether output is waiting that was made some time ago.
    pub(crate) fn is_backed_up(&self) -> bool {
        self.outbox.is_backed_up()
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
        self.outbox.has_begun() && !self.is_committing()
    }

    /// The last transaction boundary that the stream has passed.
    pub fn cursor(&self) -> &Cursor {
        &self.cursor
    }

    /// How far the machine has got, as of that boundary.
    pub fn progress(&self) -> Progress {
        self.boundary.as_deref().cloned().unwrap_or_else(|| Progress {
            origin: Arc::clone(&self.origin),
            cursor: self.cursor.clone(),
            unix_seconds: self.unix_seconds,
            surveyed: self.catalog.is_surveyed(),
            tables: Arc::clone(self.tables.captured()),
            copying: self.copying(),
            copied_rows: self.copied_rows,
            ancestors: Arc::clone(self.tables.ancestors()),
            kept: self.kept,
        })
    }

    /// The low mark, while the copy needs more of the binlog to be proved visible than that.
    pub fn unproved_from(&self) -> Option<Position> {
        let low_mark = self.visibility.low_mark();
        (!self.is_live() && low_mark < self.horizon()).then_some(low_mark)
    }

    /// A table whose copy waits for another session's lock.
    pub fn locked(&self) -> Option<&TableName> {
        self.copies.locked().next().map(|id| &self.tables.entry(id).name)
    }

    /// The memory held in tails, chunks and undelivered output.
    pub fn buffered_bytes(&self) -> usize {
        self.outbox.size_bytes() + self.copies.size_bytes()
    }

    fn take(&mut self, input: Input) -> Result<()> {
        match input {
            Input::Begin(transaction) => self.begin(transaction),
            Input::Rows { table, changes, sort_keys } => self.route(table, changes, sort_keys.as_ref()),
            Input::Mention(table) => self.copies.raise_floor(table, self.transaction().end),
            Input::Skipped(name) => self.skip(name),
            Input::Ddl(ddl) => self.ddl(ddl)?,
            Input::Note(key, value) => self.notes.push((key, value)),
            Input::Commit => {
                let transaction = self.open.take().expect("a commit follows its begin");
                self.unix_seconds = transaction.unix_seconds;
                self.boundary = None;
                self.outbox.release();
                self.advance(transaction.end);
                self.seal_if_full();
            }
            Input::Advance(position) => self.advance(position),
            Input::Proof(proof) => self.visibility.take_proof(proof),
            Input::Catalog(catalog) => self.catalog.take_reply(catalog),
            Input::Cuts { copy, bounds } => self.copies.take_cuts(copy, bounds)?,
            Input::Chunk { id, chunk } => self.copies.take_chunk(id, chunk),
            Input::Window(window) => self.copies.keyless_copy().take_window(window),
            Input::Page(page) => self.take_page(page),
            Input::Refused { of, error, high } => self.copies.take_refusal(of, error, high),
            Input::Locked(of) => self.copies.take_lock(of),
            Input::Confirmed(number) => self.outbox.confirm(number),
            Input::Tick => {
                self.outbox.tick();
                self.count_quiet_tick();
                self.retry_left_out();
            }
            Input::Missed(id) => self.miss(id)?,
            Input::Unconfirmed(id, unconfirmed) => self.set_unconfirmed(id, unconfirmed)?,
            Input::Unreadable(id) => self.recopy(id),
            Input::Block(ids) => self.block(ids.into_iter().collect()),
            Input::Kept(kept) => {
                self.kept = kept;
                self.outbox.touch();
            }
            Input::Share(table) => self.share(table),
            Input::Taken { table, is_whole, kept } => self.end_taking(table, is_whole, kept),
            Input::Gap { to, error, catalog } => self.pass_gap(to, error, &catalog)?,
        }
        Ok(())
    }

    /// Does all that waited for the stream to reach a boundary, unless the output is in the middle of something.
    fn settle(&mut self) -> Result<()> {
        self.copies.forget(self.visibility.low_mark());
        if !self.is_output_whole() || self.failed || self.repairs.has_passed_gap {
            return Ok(());
        }
        self.adopt_catalog()?;
        self.finish_takeover();
        self.seal_if_full();
        self.merge_chunks();
        self.copies.judge(self.cursor.position)
    }

    /// A comparison is not saved. What the sink holds is read anew for each run, so it begins anew too.
    fn copying(&self) -> BTreeMap<TableId, Copied> {
        let copies = self.copies.under_way().iter().filter(|&(&id, _)| !self.is_being_verified(id));
        copies.map(|(&id, copy)| (id, copy.copied().clone())).collect()
    }

    /// Whether it has nothing to do but follow the stream, so that [`poll_request`](Self::poll_request) does nothing.
    pub fn is_live(&self) -> bool {
        self.copies.is_empty() && self.catalog.is_done(&self.tables)
    }

    /// The end of the latest transaction that the stream has begun.
    pub(crate) fn horizon(&self) -> Position {
        self.open.map_or(self.cursor.position, |open| open.end)
    }

    fn transaction(&self) -> Transaction {
        self.open.expect("changes come inside a transaction")
    }

    fn begin(&mut self, transaction: Transaction) {
        assert!(self.wants_stream(), "the stream stands still when asked to");
        let is_logged = transaction.end > self.cursor.position;
        let may_correct =
            self.origin.may_skip_cascades && self.transaction_for_corrections() == Some(transaction);
        assert!(is_logged || may_correct, "the stream never goes back");
        assert!(self.open.replace(transaction).is_none(), "transactions do not nest");
        if is_logged && !self.is_live() {
            self.visibility.take_transaction(self.cursor.position, transaction.end);
        }
    }

    fn advance(&mut self, position: Position) {
        assert!(self.open.is_none(), "the stream advances between transactions");
        assert!(position >= self.cursor.position, "the stream never goes back");
        self.cursor.position = position;
        self.notes.drain(..).for_each(|(key, value)| self.cursor.note(key, value));
        self.outbox.touch();
    }
}
