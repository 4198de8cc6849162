//! Cuts output into batches of whole transactions and whole chunks.
//!
//! A batch is sealed as soon as the pipeline has room for another, so batches are small when the job is idle and
//! grow under load, up to a limit that only one transaction or chunk can pass.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::mask::Mask;
use super::{Checkpoint, Limits, Output, Progress};
use crate::model::batch::Item;
use crate::source::Changes;
use crate::{BatchId, Part, Rewrite};

/// One batch's checkpoint is saved while the sink commits the batch before it.
const UNCONFIRMED_MAX: u64 = 2;
/// About what a sink keeps for a change beside its row. It makes narrow rows count toward a batch's size.
const CHANGE_BYTES: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Items {
    items: Vec<Item>,
    size_bytes: usize,
}

impl Items {
    fn push(&mut self, item: Item) {
        self.size_bytes += item.size_bytes();
        self.items.push(item);
    }

    fn take(&mut self) -> Option<Output> {
        let Self { items, .. } = std::mem::take(self);
        (!items.is_empty()).then(|| Output::Part(Part(items.into())))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Outbox {
    pub(super) job: u64,
    pub(super) epoch: u64,
    part_bytes: usize,
    /// The size of the whole transactions and chunks in the batch under way, and the size at which it is full.
    filled_bytes: usize,
    batch_bytes: usize,
    /// Output that is ready to be polled.
    queue: VecDeque<Output>,
    /// Whole transactions and chunks that do not fill a part yet.
    whole: Items,
    /// Output of the open transaction.
    held: Items,
    /// Whether the batch under way holds a whole transaction or chunk.
    filled: bool,
    /// The size below which it waits for more chunks, until a tick or a transaction comes.
    #[serde(default)]
    least_bytes: usize,
    /// Whether it holds part of the open transaction, and so cannot be sealed.
    torn: bool,
    /// Whether it is to end with that transaction.
    is_apart: bool,
    /// The last batch sealed, and the one before it.
    sealed: Option<(BatchId, Option<BatchId>)>,
    confirmed: u64,
    /// Whether the store lacks some progress, or the news that the last batch was committed.
    unrecorded: bool,
    amend_due: bool,
}

impl Outbox {
    pub(super) fn new(job: u64, epoch: u64, held: Option<BatchId>, limits: &Limits) -> Self {
        Self {
            job,
            epoch,
            part_bytes: limits.part_bytes,
            filled_bytes: 0,
            batch_bytes: limits.batch_bytes,
            queue: VecDeque::new(),
            whole: Items::default(),
            held: Items::default(),
            filled: false,
            least_bytes: 0,
            torn: false,
            is_apart: false,
            sealed: held.map(|held| (held, None)),
            confirmed: held.map_or(0, |held| held.number),
            unrecorded: false,
            amend_due: false,
        }
    }

    /// Adds output that is whole by itself.
    pub(super) fn push(&mut self, item: Item) {
        self.filled = true;
        self.filled_bytes += item.size_bytes() + CHANGE_BYTES * item.body.changes().map_or(0, Changes::len);
        self.whole.push(item);
        if self.whole.size_bytes >= self.part_bytes {
            self.queue.extend(self.whole.take());
        }
    }

    /// Whether the batch under way should take no more.
    pub(super) fn is_full(&self) -> bool {
        self.filled_bytes >= self.batch_bytes || self.is_apart
    }

    /// Whether a batch is due.
    pub(super) fn is_filled(&self) -> bool {
        self.filled
    }

    /// Makes a batch due, though it may hold nothing.
    pub(super) fn fill(&mut self) {
        self.filled = true;
        self.least_bytes = 0;
    }

    /// Has a new batch wait until it has this size. 0 ends the wait of any.
    pub(super) fn wait_for(&mut self, size_bytes: usize) {
        if !self.filled || size_bytes == 0 {
            self.least_bytes = size_bytes;
        }
    }

    /// Whether the sink has been given any batch.
    pub(super) fn has_begun(&self) -> bool {
        self.sealed.is_some()
    }

    /// Adds output of the open transaction, or of a snapshot. Returns whether that now fills a part.
    pub(super) fn hold(&mut self, item: Item) -> bool {
        self.held.push(item);
        self.held.size_bytes >= self.part_bytes
    }

    /// Sends a part of a large transaction ahead. The output before the transaction, which stands at `progress`,
    /// is sealed first, so that it is committed even if the transaction never ends.
    pub(super) fn release_early(&mut self, progress: Progress) {
        if self.filled {
            self.seal(progress);
        }
        self.torn = true;
        self.queue.extend(self.held.take());
    }

    /// Gives the open transaction a batch of its own, since a sink may have no way to take its DDL back.
    pub(super) fn set_apart(&mut self, progress: Progress) {
        self.release_early(progress);
        self.is_apart = true;
    }

    /// Ends the open transaction.
    pub(super) fn release(&mut self) {
        self.touch();
        self.filled |= std::mem::take(&mut self.torn);
        // The vector is kept, since most transactions have an item or two.
        let mut items = std::mem::take(&mut self.held).items;
        if !items.is_empty() {
            self.least_bytes = 0;
        }
        items.drain(..).for_each(|item| self.push(item));
        self.held.items = items;
    }

    /// Takes note of progress that may have made no output.
    pub(super) fn touch(&mut self) {
        self.unrecorded = true;
    }

    pub(super) fn tick(&mut self) {
        self.amend_due = self.unrecorded;
        self.least_bytes = 0;
    }

    pub(super) fn confirm(&mut self, number: u64) {
        assert!((self.confirmed..=self.sealed_number()).contains(&number), "batches are confirmed in order");
        self.confirmed = number;
    }

    pub(super) fn is_settled(&self) -> bool {
        !self.filled && self.confirmed == self.sealed_number()
    }

    pub(super) fn is_backed_up(&self) -> bool {
        !self.queue.is_empty()
    }

    pub(super) fn has_output(&self) -> bool {
        self.is_backed_up() || self.needs_progress()
    }

    /// Whether the next output is a checkpoint that has yet to be made.
    pub(super) fn needs_progress(&self) -> bool {
        // One that has filled a part comes of a backlog, where fewer commits matter more than an early one.
        let unconfirmed_max = if self.filled_bytes < self.part_bytes { UNCONFIRMED_MAX } else { 1 };
        let may_seal = self.filled
            && self.filled_bytes >= self.least_bytes
            && self.sealed_number() - self.confirmed < unconfirmed_max;
        let may_amend = self.amend_due && self.sealed.is_some() && self.is_settled();
        !self.is_backed_up() && (may_seal || may_amend)
    }

    /// The next output. `progress` is given exactly when [`Self::needs_progress`] says so.
    pub(super) fn poll(&mut self, progress: Option<Progress>) -> Option<Output> {
        match progress {
            Some(progress) if self.filled => self.seal(progress),
            Some(progress) => {
                let (batch, previous) = self.sealed?;
                self.unrecorded = false;
                self.amend_due = false;
                self.queue.push_back(Output::Amend(Arc::new(Checkpoint { batch, previous, progress })));
            }
            None => {}
        }
        self.queue.pop_front()
    }

    pub(super) fn size_bytes(&self) -> usize {
        let queued = self.queue.iter().map(|output| match output {
            Output::Part(part) => part.size_bytes(),
            Output::Seal { .. } | Output::Amend(_) => 0,
        });
        queued.chain([self.whole.size_bytes, self.held.size_bytes]).sum()
    }

    /// The numbers of the last batch sealed, and of the last confirmed.
    pub(super) fn numbers(&self) -> (u64, u64) {
        (self.sealed_number(), self.confirmed)
    }

    pub(super) fn mask(&mut self, rewrite: &Rewrite, mask: &mut impl Mask) {
        self.queue.iter_mut().for_each(|output| output.mask(rewrite, mask));
        self.whole.items.iter_mut().chain(&mut self.held.items).for_each(|item| item.mask(rewrite, mask));
    }

    fn sealed_number(&self) -> u64 {
        self.sealed.map_or(0, |(batch, _)| batch.number)
    }

    /// Ends the batch under way, which stands at `progress`.
    pub(super) fn seal(&mut self, progress: Progress) {
        assert!(!self.torn, "a batch holds whole transactions");
        let batch = BatchId::new(self.job, self.epoch, self.sealed_number() + 1);
        let previous = self.sealed.map(|(previous, _)| previous);
        let checkpoint = Arc::new(Checkpoint { batch, previous, progress });
        self.queue.extend(self.whole.take());
        self.queue.push_back(Output::Seal { checkpoint, confirmed: self.confirmed });
        self.sealed = Some((batch, previous));
        self.filled_bytes = 0;
        self.is_apart = false;
        self.filled = false;
        self.unrecorded = true;
        self.amend_due = false;
        self.least_bytes = 0;
    }
}
