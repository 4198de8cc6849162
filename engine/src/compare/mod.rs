//! Compares what a sink holds with the machine's checked rows, and turns each difference into a correction.
//!
//! It sits between the machine and the store, so a correction is saved and committed like any other change.

mod corrections;
mod holdings;
mod scratch;

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

pub use holdings::Holdings;
pub(crate) use scratch::InMemory;
pub use scratch::Scratch;

use self::corrections::Corrections;
use crate::machine::{Body, Item, rewrite_all, watched_columns};
use crate::source::{ChangesWriter, Record};
use crate::{Op, Part, Position, Result, Rewrite, Row, Table, TableName, Transaction};

/// The last corrections of a table come in parts of about this size.
const PART_BYTES: usize = 256 << 10;

/// What a comparison has found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Finding<'a> {
    /// A row that the sink has wrong.
    Difference(Difference<'a>),
    /// All of this table has been compared.
    Compared(&'a Table),
    /// This table was created, altered or dropped, and that was not logged. A repair reads it again, or drops it.
    Unlogged(&'a TableName),
    /// This table cannot be compared, for this reason.
    Skipped(&'a TableName, &'a str),
}

/// A row that is missing from the sink, stray in it, or different. In a table with no key it is one of the first two.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Difference<'a> {
    /// Its table.
    pub table: &'a Arc<Table>,
    /// The row in the source, if it has one.
    pub source: Option<Row<'a>>,
    /// The row in the sink, if it has one.
    pub sink: Option<Row<'a>>,
    /// Where they were compared: at this transaction boundary, or within the transaction that ends there.
    pub position: Position,
}

impl<'a> Difference<'a> {
    /// The row in the source, or else the one in the sink.
    pub fn row(&self) -> Row<'a> {
        self.source.or(self.sink).expect("one side has the row")
    }

    /// The change that brings the sink's row to the source's.
    #[doc(hidden)]
    pub fn correction(&self) -> Record<'a> {
        correction(self.sink, self.source)
    }

    /// The indexes of the columns that differ, if both sides have the row.
    pub fn columns(&self) -> impl Iterator<Item = usize> + 'a {
        let cells = self
            .source
            .zip(self.sink)
            .into_iter()
            .flat_map(|(source, sink)| source.cells().zip(sink.cells()));
        cells.enumerate().filter(|(_, (source, sink))| source != sink).map(|(column, _)| column)
    }
}

pub(crate) fn correction<'a>(before: Option<Row<'a>>, after: Option<Row<'a>>) -> Record<'a> {
    Record { op: before.map_or(Op::Insert, |_| after.map_or(Op::Delete, |_| Op::Update)), before, after }
}

/// Is told of each finding. A run that follows a crash or an outage may find the same again.
#[derive(Clone)]
pub struct Listener(pub Arc<Listen>);

type Listen = dyn Fn(&crate::Run, Finding<'_>) + Send + Sync;

impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Listener")
    }
}

pub(crate) struct Comparer<'a> {
    /// Gone once every table has been compared, and its scratch with it.
    holdings: Option<Holdings>,
    rewrite: Rewrite,
    report: Box<dyn Fn(Finding<'_>) + Send + Sync + 'a>,
    waiting: VecDeque<Item>,
    skipped: BTreeSet<TableName>,
    /// The tables whose changes reach it only as checked rows.
    withheld: BTreeSet<TableName>,
}

impl<'a> Comparer<'a> {
    pub(crate) fn new(
        holdings: Holdings,
        withheld: BTreeSet<TableName>,
        rewrite: Rewrite,
        report: impl Fn(Finding<'_>) + Send + Sync + 'a,
    ) -> Self {
        let waiting = VecDeque::new();
        let mut skipped = BTreeSet::new();
        for (name, why) in holdings.given_up() {
            report(Finding::Skipped(name, why));
            skipped.insert(name.clone());
        }
        Self { holdings: Some(holdings), rewrite, report: Box::new(report), waiting, skipped, withheld }
    }

    pub(crate) fn take(&mut self, part: &Part) {
        self.waiting.extend(part.0.iter().cloned());
    }

    /// The next part to deliver, until all that was taken is used up. Corrections get `unix_seconds` as their time.
    pub(crate) fn poll(&mut self, unix_seconds: u64) -> Result<Option<Part>> {
        let mut items = Vec::new();
        let mut size_bytes = 0;
        while size_bytes < PART_BYTES
            && let Some(item) = self.waiting.pop_front()
        {
            if let Some(item) = self.compare(item, unix_seconds)? {
                size_bytes += item.size_bytes();
                items.push(item);
            }
        }
        self.holdings.take_if(|holdings| holdings.tables().next().is_none());
        Ok((!items.is_empty()).then(|| Part(items.into())))
    }

    fn compare(&mut self, item: Item, unix_seconds: u64) -> Result<Option<Item>> {
        let Item { table, body } = &item;
        if *body == Body::Unlogged {
            self.release(&table.name);
            (self.report)(Finding::Unlogged(&table.name));
            return Ok(None);
        }
        let is_held = self.holdings.as_ref().is_some_and(|holdings| holdings.wants(&table.name));
        if *body == Body::Postponed {
            self.holdings.iter_mut().for_each(|holdings| holdings.release(&table.name));
            return Ok(None);
        }
        let Some(holdings) = self.holdings.as_mut() else { return Ok(Some(item)) };
        let (transaction, last_item) = match body {
            Body::Rows(Some(transaction), _) if is_held => (*transaction, None),
            Body::Checked(position, _) => (Transaction::new(*position, unix_seconds), None),
            Body::Verified(position) => (Transaction::new(*position, unix_seconds), Some(item.clone())),
            _ => {
                match body {
                    Body::Reshape(reshape) => holdings.reshape(reshape)?,
                    Body::Truncate => holdings.empty(&table.name),
                    Body::Recopy if is_held => {
                        self.skip(&table.name, "it needs a new copy, or is not captured any more")
                    }
                    Body::Drop if is_held => self.skip(&table.name, "it is gone"),
                    Body::Schema => self.skip(&table.name, NOT_COPIED),
                    _ => {}
                }
                return Ok(Some(item));
            }
        };
        let position = transaction.end;
        let report = &*self.report;
        let mut corrections = Corrections { table, position, report, changes: ChangesWriter::default() };
        match body {
            Body::Rows(_, changes) => corrections.follow(holdings, &holdings.as_kept(table, changes))?,
            Body::Checked(_, rows) => corrections.check(
                holdings,
                &holdings.as_kept(table, rows),
                self.withheld.contains(&table.name),
            )?,
            _ => {
                let is_done = corrections.finish(holdings, PART_BYTES)?;
                if is_done {
                    holdings.release(&table.name);
                    report(Finding::Compared(table));
                }
                last_item.filter(|_| !is_done).into_iter().for_each(|rest| self.waiting.push_front(rest));
            }
        }
        let changes = rewrite_all(corrections.changes.finish(), &watched_columns(table, &self.rewrite));
        let body = (!changes.is_empty()).then(|| Body::Rows(Some(transaction), changes));
        Ok(body.map(|body| Item { table: Arc::clone(table), body }))
    }

    fn skip(&mut self, name: &TableName, why: &str) {
        if self.release(name) {
            (self.report)(Finding::Skipped(name, why));
        }
    }

    /// Gives up on the table, and returns whether that is news.
    fn release(&mut self, name: &TableName) -> bool {
        self.holdings.iter_mut().for_each(|holdings| holdings.release(name));
        self.skipped.insert(name.clone())
    }
}

pub(crate) const NOT_COPIED: &str = "it is not wholly copied yet";
