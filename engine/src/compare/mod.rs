//! Compares what a sink holds with the machine's checked rows, and turns each difference into a correction.
//!
//! It sits between the machine and the store, so a correction is saved and committed like any other change.

mod holdings;
mod scratch;

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::sync::Arc;

pub use holdings::Holdings;
pub(crate) use scratch::InMemory;
pub use scratch::Scratch;

use crate::machine::{Body, Item, rewrite_all, watched_columns};
use crate::source::{Changes, ChangesWriter, Record};
use crate::{Op, Part, Position, Result, Rewrite, Row, Table, TableName, Transaction};

/// Stray rows are deleted in parts of about this size.
const PART_BYTES: usize = 256 << 10;

/// What a comparison has found.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Finding<'a> {
    /// A row that the sink has wrong.
    Difference(Difference<'a>),
    /// All of this table has been compared.
    Compared(&'a Table),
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

    /// The places of the columns that differ, if both sides have the row.
    pub fn columns(&self) -> impl Iterator<Item = usize> + 'a {
        let cells = self
            .source
            .zip(self.sink)
            .into_iter()
            .flat_map(|(source, sink)| source.cells().zip(sink.cells()));
        cells.enumerate().filter(|(_, (source, sink))| source != sink).map(|(column, _)| column)
    }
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
}

/// Gathers the corrections to one table at one position.
struct Corrections<'a> {
    table: &'a Arc<Table>,
    position: Position,
    report: &'a (dyn Fn(Finding<'_>) + Send + Sync),
    changes: ChangesWriter,
}

impl Corrections<'_> {
    fn bring(&mut self, sink: Option<Row<'_>>, source: Option<Row<'_>>) {
        let op = match (sink, source) {
            _ if sink == source => return,
            (None, _) => Op::Insert,
            (_, None) => Op::Delete,
            _ => Op::Update,
        };
        (self.report)(Finding::Difference(Difference {
            table: self.table,
            source,
            sink,
            position: self.position,
        }));
        self.changes.push(Record { op, before: sink, after: source });
    }
}

impl<'a> Comparer<'a> {
    pub(crate) fn new(
        holdings: Holdings,
        rewrite: Rewrite,
        report: impl Fn(Finding<'_>) + Send + Sync + 'a,
    ) -> Self {
        let (waiting, skipped) = Default::default();
        Self { holdings: Some(holdings), rewrite, report: Box::new(report), waiting, skipped }
    }

    pub(crate) fn take(&mut self, part: &Part) {
        self.waiting.extend(part.0.iter().cloned());
    }

    /// The next part to deliver, until all that was taken is used up. Corrections get `unix_seconds` as their time.
    pub(crate) fn poll(&mut self, unix_seconds: u64) -> Result<Option<Part>> {
        let (mut items, mut size_bytes) = (Vec::new(), 0);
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
        let Some(holdings) = self.holdings.as_mut() else { return Ok(Some(item)) };
        let is_held = holdings.wants(&table.name);
        let (transaction, strays_after) = match body {
            Body::Rows(Some(transaction), _) if is_held => (*transaction, None),
            Body::Checked(position, _) => (Transaction::new(*position, unix_seconds), None),
            Body::Verified(position) => (Transaction::new(*position, unix_seconds), Some(item.clone())),
            _ => {
                match body {
                    Body::Reshape(reshape) => holdings.reshape(reshape)?,
                    Body::Truncate => holdings.empty(&table.name),
                    Body::Recopy if is_held => {
                        self.skip(&table.name, "its shape has changed, so it needs a new copy")
                    }
                    Body::Drop if is_held => {
                        self.skip(&table.name, "it is gone, or is not captured any more")
                    }
                    Body::Schema => self.skip(&table.name, NOT_COPIED),
                    _ => {}
                }
                return Ok(Some(item));
            }
        };
        let (position, report) = (transaction.end, &*self.report);
        let mut corrections = Corrections { table, position, report, changes: ChangesWriter::default() };
        match body {
            Body::Rows(_, changes) => follow(holdings, changes, &mut corrections)?,
            Body::Checked(_, rows) => check(holdings, rows, &mut corrections)?,
            _ => {
                let is_done = holdings.take_unseen(table, |stray| {
                    corrections.bring(Some(stray), None);
                    corrections.changes.size_bytes() < PART_BYTES
                })?;
                if is_done {
                    holdings.release(&table.name);
                    report(Finding::Compared(table));
                }
                strays_after.filter(|_| !is_done).into_iter().for_each(|rest| self.waiting.push_front(rest));
            }
        }
        let changes = rewrite_all(corrections.changes.finish(), &watched_columns(table, &self.rewrite));
        let body = (!changes.is_empty()).then(|| Body::Rows(Some(transaction), changes));
        Ok(body.map(|body| Item { table: Arc::clone(table), body }))
    }

    fn skip(&mut self, name: &TableName, why: &str) {
        self.holdings.iter_mut().for_each(|holdings| holdings.release(name));
        if self.skipped.insert(name.clone()) {
            (self.report)(Finding::Skipped(name, why));
        }
    }
}

pub(crate) const NOT_COPIED: &str = "it is not wholly copied yet";

/// Passes streamed changes on. Where the sink lacks one's before-image, it is first brought to that.
fn follow(holdings: &mut Holdings, changes: &Changes, corrections: &mut Corrections<'_>) -> Result<()> {
    for record in changes.iter() {
        let held = holdings.apply(corrections.table, record.before, record.after)?;
        corrections.bring(held.as_deref().map(Row), record.before);
        corrections.changes.push(record);
    }
    Ok(())
}

fn check(holdings: &mut Holdings, rows: &Changes, corrections: &mut Corrections<'_>) -> Result<()> {
    for record in rows.iter() {
        match (record.op, record.after) {
            (Op::Read, Some(row)) => {
                let held = holdings.see(corrections.table, row)?;
                corrections.bring(held.as_deref().map(Row), Some(row));
            }
            (_, Some(row)) => holdings.vouch_for(corrections.table, row)?,
            (_, None) => {}
        }
    }
    Ok(())
}
