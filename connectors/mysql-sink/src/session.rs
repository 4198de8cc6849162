//! One run's work, on a task of its own. It writes the next statement while the server runs the last.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_engine::machine::TableList;
use plimsoll_engine::{Change, Commit, ErrorKind, Event, Op, Part, Result, Run, Table, TableName};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use crate::places::{Desk, Fence, Fit};
use crate::rows::{Net, Postponed, Statement, Verb, Writer};

const WATCH_EVERY: Duration = Duration::from_secs(5);
/// With very many tables, a job waits so many times as long as it took to look for them.
const WATCH_REST_FACTOR: u32 = 50;

/// A sender that is dropped means that the session has ended with an error.
#[derive(Debug)]
pub(crate) enum Order {
    /// These tables are about to be repaired.
    Repair(Vec<TableName>),
    Write(Part),
    Commit(Commit, oneshot::Sender<()>),
    Probe(oneshot::Sender<()>),
    Close(oneshot::Sender<()>),
}

/// The connection, which a statement takes along to a task of its own.
struct Line {
    idle: Option<Box<Desk>>,
    busy: JoinSet<(Box<Desk>, Result<()>)>,
}

impl Line {
    async fn desk(&mut self) -> Result<&mut Desk> {
        if let Some(ended) = self.busy.join_next().await {
            let (desk, outcome) = ended.map_err(crate::sink::crashed)?;
            self.idle = Some(desk);
            outcome?;
        }
        Ok(self.idle.as_mut().expect("no statement is under way"))
    }

    async fn send(&mut self, statement: Statement) -> Result<()> {
        self.desk().await?;
        let mut desk = self.idle.take().expect("no statement is under way");
        self.busy.spawn(async move {
            let postponed = desk.doubted.get_mut(statement.table());
            let outcome = statement.run(&mut desk.link, postponed).await;
            (desk, outcome)
        });
        // The new task waits on this thread, and would otherwise begin only once the next statement is written.
        tokio::task::yield_now().await;
        Ok(())
    }
}

pub(crate) struct Session {
    line: Line,
    fence: Fence,
    /// Those of this batch, whose tables nobody can alter until it ends.
    fits: HashMap<TableName, Fit>,
    earlier_fits: HashMap<TableName, Fit>,
    last_writer: Option<Arc<Writer>>,
    /// Copied rows, which need no netting. They come before all that is in `net`.
    copied: Option<Statement>,
    net: Net,
    is_in_batch: bool,
    /// Only a run's first batch parks or removes tables.
    has_committed: bool,
    has_abandoned_orphans: bool,
    /// The tables as of the last batch.
    reviewed: TableList,
    /// When to look for tables that are gone. It is `None` until the batch that parks or resyncs some, if one is to come.
    next_watch: Option<Instant>,
}

impl Session {
    pub(crate) fn new(desk: Desk, fence: Fence, run: &Run) -> Self {
        let line = Line { idle: Some(Box::new(desk)), busy: JoinSet::new() };
        let (fits, earlier_fits, last_writer, copied, net, is_in_batch, has_abandoned_orphans) =
            Default::default();
        let next_watch = (!run.forgets_tables()).then(Instant::now);
        Self {
            line,
            fence,
            fits,
            earlier_fits,
            last_writer,
            copied,
            net,
            is_in_batch,
            has_committed: false,
            has_abandoned_orphans,
            reviewed: TableList::default(),
            next_watch,
        }
    }

    /// Its end closes the connections, and so rolls back what is not committed.
    pub(crate) async fn run(mut self, mut orders: mpsc::Receiver<Order>) -> Result<()> {
        while let Some(order) = orders.recv().await {
            let (outcome, done) = match order {
                Order::Repair(tables) => {
                    let tables = tables.into_iter().map(|name| (name, Postponed::default()));
                    (self.line.desk().await.map(|desk| desk.doubted.extend(tables)), None)
                }
                Order::Write(part) => (self.write(&part).await, None),
                Order::Commit(commit, done) => (self.commit(&commit).await, Some(done)),
                Order::Probe(done) => (self.probe().await, Some(done)),
                Order::Close(done) => (self.watch().await, Some(done)),
            };
            if let Err(error) = outcome {
                // A job that has taken a table over may have pulled it away under this batch, which is then the real cause.
                if let (ErrorKind::Sink, Some(desk)) = (error.kind(), &mut self.line.idle) {
                    self.fence.check(desk).await?;
                }
                return Err(error);
            }
            // The caller may have been dropped.
            done.map(|done| done.send(()));
        }
        Ok(())
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.is_in_batch = true;
        for event in part.events() {
            if let Event::Change(change) = event {
                self.change(change).await?;
                continue;
            }
            self.flush().await?;
            let name = self.line.desk().await?.follow(&mut self.fence, event).await?;
            self.fits.remove(name);
            self.earlier_fits.remove(name);
            self.last_writer = None;
        }
        Ok(())
    }

    async fn change(&mut self, change: Change<'_>) -> Result<()> {
        let writer = match self.last_writer.take() {
            Some(writer) if Arc::ptr_eq(&writer.table, change.table) => writer,
            _ => match self.fits.get(&change.table.name) {
                Some(fit) => Arc::clone(&fit.writer),
                None => self.first_writer(change.table).await?,
            },
        };
        if let (Op::Read, Some(row)) = (change.op, change.after) {
            if !self.net.is_empty() || self.copied.as_ref().is_some_and(|copied| !copied.is_for(&writer)) {
                self.flush().await?;
            }
            if let Some(full) =
                self.copied.get_or_insert_with(|| Statement::new(&writer, Verb::Insert)).push(row)?
            {
                self.line.send(full).await?;
            }
        } else {
            self.net.add(&writer, change);
            if self.net.is_full() {
                self.flush().await?;
            }
        }
        self.last_writer = Some(writer);
        Ok(())
    }

    /// For a table's first change in a batch. It may have been altered since the last.
    async fn first_writer(&mut self, table: &Arc<Table>) -> Result<Arc<Writer>> {
        let desk = self.line.desk().await?;
        let fit = match self.earlier_fits.remove(&table.name) {
            Some(fit) if desk.still_fits(&fit).await? => fit,
            _ => desk.fit(table).await?,
        };
        let writer = Arc::clone(&fit.writer);
        self.fits.insert(table.name.clone(), fit);
        Ok(writer)
    }

    async fn flush(&mut self) -> Result<()> {
        if let Some(copied) = self.copied.take() {
            self.line.send(copied).await?;
        }
        for statement in std::mem::take(&mut self.net).into_statements()? {
            self.line.send(statement).await?;
        }
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.flush().await?;
        self.end_repairs(commit).await?;
        let desk = self.line.desk().await?;
        if !std::mem::replace(&mut self.has_committed, true) {
            desk.forget_tables_at_rest(commit).await?;
        }
        if !self.has_abandoned_orphans && commit.checkpoint().progress.is_live() {
            desk.abandon_orphans(&self.fence, commit).await?;
            self.has_abandoned_orphans = true;
        }
        let tables = &commit.checkpoint().progress.tables;
        desk.review(tables, &std::mem::replace(&mut self.reviewed, Arc::clone(tables))).await?;
        self.earlier_fits.extend(self.fits.drain());
        self.last_writer = None;
        // DDL moves rows to other tables, and gives columns other types.
        if desk.is_due() {
            self.earlier_fits.clear();
        }
        self.is_in_batch = false;
        self.fence.commit(desk, commit).await?;
        // The engine probes only an idle job. Looking after the commit lets lost tables be parked one by one.
        self.next_watch.get_or_insert_with(Instant::now);
        self.watch_if_due().await
    }

    /// Writes the rows that have waited for this batch, and is strict again with their tables.
    async fn end_repairs(&mut self, commit: &Commit) -> Result<()> {
        let desk = self.line.desk().await?;
        if desk.doubted.is_empty() {
            return Ok(());
        }
        let tables = commit.checkpoint().progress.tables.values();
        let tables: HashMap<_, _> = tables.map(|entry| (&entry.name, entry)).collect();
        let is_repaired = |name: &TableName| tables.get(name).is_none_or(|entry| !entry.is_being_verified);
        for (name, postponed) in Vec::from_iter(desk.doubted.extract_if(|name, _| is_repaired(name))) {
            self.fits.remove(&name);
            self.earlier_fits.remove(&name);
            let table = tables.get(&name).and_then(|entry| entry.schema());
            let Some(table) = table.filter(|_| postponed.rows().next().is_some()) else { continue };
            let mut open = Statement::new(&self.first_writer(table).await?, Verb::Insert);
            for row in postponed.rows() {
                if let Some(full) = open.push(row)? {
                    self.line.send(full).await?;
                }
            }
            self.line.send(open).await?;
        }
        Ok(())
    }

    async fn probe(&mut self) -> Result<()> {
        if !self.is_in_batch {
            self.fence.probe(self.line.desk().await?).await?;
        }
        self.watch_if_due().await
    }

    async fn watch_if_due(&mut self) -> Result<()> {
        if self.next_watch.is_some_and(|next| next <= Instant::now()) { self.watch().await } else { Ok(()) }
    }

    async fn watch(&mut self) -> Result<()> {
        if !self.is_in_batch && self.next_watch.is_some() {
            let start = Instant::now();
            self.line.desk().await?.check_all_in_place().await?;
            self.next_watch = Some(start + WATCH_EVERY.max(start.elapsed() * WATCH_REST_FACTOR));
        }
        Ok(())
    }
}
