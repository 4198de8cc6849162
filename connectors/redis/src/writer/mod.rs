//! Turns a run's events into steps, and commits them.

mod tables;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use plimsoll_engine::{
    BatchId, Change, Commit, Error, ErrorKind, Event, Part, Result, Row, Table, TableName, Transaction,
};
use plimsoll_kit::rejected;

use crate::ledger::{Ledger, Outcome};
use crate::options::Rules;
use crate::read_back::key_of_stand_in;
use crate::registry::Registry;
use crate::shape::Shape;
use crate::step::{Size, Step};

const STEP_BYTES: usize = 4 << 20;

#[derive(Debug)]
pub(crate) struct Writer {
    pub(crate) ledger: Ledger,
    pub(crate) registry: Registry,
    pub(crate) held: Option<BatchId>,
    /// The tables that were read back in this run.
    pub(crate) repaired: HashSet<TableName>,
    rules: Arc<Rules>,
    pub(crate) job: u64,
    argument_bytes_max: usize,
    shapes: HashMap<TableName, Arc<Shape>>,
    step: Step,
    /// The source transaction under way, and what the step held before it.
    transaction: (Option<Transaction>, Size),
    /// The tables whose new keys have yet to be searched for strangers.
    unsearched: BTreeMap<TableName, Arc<Table>>,
    /// The sets of the tables that give up keys in this batch.
    freed: Vec<String>,
    has_dropped_orphans: bool,
}

impl Writer {
    pub(crate) async fn new(
        mut ledger: Ledger,
        job: u64,
        held: Option<BatchId>,
        rules: Arc<Rules>,
    ) -> Result<Self> {
        Ok(Self {
            registry: Registry::read(&mut ledger.link, job).await?,
            argument_bytes_max: crate::server::argument_bytes_max(&mut ledger.link).await?,
            ledger,
            held,
            rules,
            job,
            repaired: HashSet::new(),
            shapes: HashMap::new(),
            step: Step::default(),
            transaction: Default::default(),
            unsearched: BTreeMap::new(),
            freed: Vec::new(),
            has_dropped_orphans: false,
        })
    }

    /// Forgets the batch that is held, and makes every row stale.
    pub(crate) async fn start_over(&mut self) -> Result<()> {
        for name in self.registry.names() {
            self.on_table(&name, &["pour"]).await?;
        }
        self.commit_as(None).await
    }

    pub(crate) async fn write(&mut self, part: &Part) -> Result<()> {
        for event in part.events() {
            match event {
                Event::Change(change) => self.change(change).await?,
                Event::Schema(table) => self.schema(table).await?,
                Event::Copied(table) => self.copied(table).await?,
                Event::Reshape(reshape) => self.reshape(reshape).await?,
                Event::Truncate(table) => {
                    self.shape(table).await?;
                    self.on_table(&table.name, &["pour", "sweep"]).await?;
                }
                Event::Recopy(table) => self.on_table(&table.name, &["pour"]).await?,
                Event::Drop(table) => self.drop_table(&table.name).await?,
                // A volatile sink never starts with no copy, so `Inherit` is among these.
                _ => {
                    return Err(Error::new(
                        ErrorKind::Sink,
                        "the Redis sink was sent an event that it does not know",
                    ));
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn commit(&mut self, commit: &Commit) -> Result<()> {
        commit.check_follows(self.held)?;
        // A job that has started over never hears of a table that was dropped in a batch that the server lost.
        let progress = &commit.checkpoint().progress;
        if !self.has_dropped_orphans && progress.is_live() {
            let known: HashSet<_> = progress.tables.values().map(|entry| &entry.name).collect();
            let mut orphans = self.registry.names();
            orphans.retain(|name| !known.contains(name) && self.ledger.run.may_drop(name));
            for name in &orphans {
                self.drop_table(name).await?;
            }
            self.has_dropped_orphans = true;
        }
        self.commit_as(Some(commit.id())).await
    }

    pub(crate) async fn commit_as(&mut self, id: Option<BatchId>) -> Result<()> {
        self.search().await?;
        if self.ledger.has_staged() && self.step.size().keys > 0 {
            self.stage().await?;
        }
        loop {
            match self.ledger.commit(&self.step, [self.held, id], &self.registry.changes()).await? {
                Outcome::Committed => break,
                Outcome::Holds(found) => return Err(self.loss(found)),
                Outcome::Revised => self.refresh().await?,
            }
        }
        self.registry.settle();
        self.freed.clear();
        (self.held, self.step, self.transaction) = (id, Step::default(), Default::default());
        Ok(())
    }

    pub(crate) fn loss(&self, found: Option<BatchId>) -> Error {
        let name = |id: Option<BatchId>| id.map_or("nothing".to_owned(), |id| format!("batch {id}"));
        let (server, found, held) = (&self.ledger.link.server, name(found), name(self.held));
        Error::new(ErrorKind::Outage, format!("Redis at {server} holds {found}, and not {held}"))
    }

    /// Adds an operation that need not be seen together with the one before.
    pub(crate) async fn add(&mut self, context: &[u8], name: &str, arguments: &[&[u8]]) -> Result<()> {
        self.make_room(None).await?;
        self.step.add(context, name, arguments);
        Ok(())
    }

    async fn change(&mut self, Change { table, before, after, transaction, .. }: Change<'_>) -> Result<()> {
        let shape = self.shape(table).await?;
        self.make_room(transaction).await?;
        let key = |row| shape.key(row).map_err(|why| rejected("Redis", table, row, why));
        let new_key = after.map(key).transpose()?;
        if let Some(before) = before {
            let is_repaired = !self.repaired.is_empty() && self.repaired.contains(&table.name);
            let old_key = key(before)?;
            // A real row may look like a stand-in, so it is removed as both.
            let stood_for = is_repaired.then(|| key_of_stand_in(table, before)).flatten();
            stood_for.iter().for_each(|key| self.step.add(&shape.context, "remove_stale", &[key]));
            // A row that is wrong may have lost its key to one that is right.
            let may_have_lost_key = stood_for.is_some() || is_repaired && !shape.is_keyed_by_row();
            match (Some(&old_key) == new_key.as_ref(), may_have_lost_key) {
                (true, _) => {}
                (_, true) => self.step.remove_if_held(&shape, &old_key, before)?,
                (_, false) => self.step.add(&shape.context, "remove", &[&old_key]),
            }
        }
        after.zip(new_key).map_or(Ok(()), |(row, key)| self.put(&shape, &key, row))
    }

    fn put(&mut self, shape: &Arc<Shape>, key: &[u8], row: Row<'_>) -> Result<()> {
        let (before, limit) = (self.step.size().bytes, self.argument_bytes_max / 4);
        self.step.write(shape, key, row).map_err(|why| rejected("Redis", &shape.table, row, why))?;
        match self.step.size().bytes - before {
            bytes if bytes <= limit => Ok(()),
            bytes => {
                let why = format!(
                    "it takes {bytes} bytes, and the limit is {limit}, a quarter of proto-max-bulk-len"
                );
                Err(rejected("Redis", &shape.table, row, why))
            }
        }
    }

    /// Ends a step that is full: between two transactions, unless one fills a step by itself.
    async fn make_room(&mut self, transaction: Option<Transaction>) -> Result<()> {
        let (size, is_new) = (self.step.size(), transaction.is_none() || transaction != self.transaction.0);
        let from = if is_new { Size::default() } else { self.transaction.1 };
        let bytes_max = STEP_BYTES.min(self.argument_bytes_max / 8);
        if size.keys - from.keys >= self.rules.step_keys || size.bytes - from.bytes >= bytes_max {
            self.stage().await?;
        }
        if is_new {
            self.transaction = (transaction, self.step.size());
        }
        Ok(())
    }

    async fn stage(&mut self) -> Result<()> {
        self.transaction.1 = Size::default();
        self.ledger.stage(&std::mem::take(&mut self.step)).await
    }
}
