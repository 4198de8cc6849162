//! Gathers a batch's changes into statements. It encodes the next one while the server runs the last.

use std::collections::HashMap;
use std::sync::Arc;

use plimsoll_engine::{Op, OwnedRow, Result, Table, TableName};
use plimsoll_kit::sink::{Net, Operation, Rows, TableState, joined, target_gone, with_some_remedy};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::task::JoinSet;

use super::{Postponed, Statement, Verb, Writer};
use crate::schema::definition;
use crate::tables::Catalog;

#[derive(Debug)]
pub(crate) struct Loader {
    /// The statement that is running has this lock.
    catalog: Arc<Mutex<Catalog>>,
    running: JoinSet<Result<()>>,
    writers: HashMap<TableName, CachedWriter>,
    /// How many batches have ended.
    batches: u64,
    /// Copied rows, which need no netting. They come before all that is in `net`.
    copied: Option<Statement>,
    net: Net,
    /// The tables that are being repaired.
    repairs: HashMap<TableName, Postponed>,
}

/// A writer is right for as long as the table that it writes to keeps its definition. Someone may alter that table between two
/// batches, and no write need fail for it, since the server rounds some values with no warning.
#[derive(Debug)]
struct CachedWriter {
    writer: Arc<Writer>,
    location: TableName,
    definition: Vec<u8>,
    /// The batch that last saw that definition. Nobody can change it until that batch ends.
    checked_in: u64,
}

impl Loader {
    pub(crate) fn new(catalog: Catalog) -> Self {
        Self {
            catalog: Arc::new(Mutex::new(catalog)),
            running: JoinSet::new(),
            writers: HashMap::new(),
            batches: 0,
            copied: None,
            net: Net::default(),
            repairs: HashMap::new(),
        }
    }

    /// The connection, once the running statement has succeeded.
    pub(crate) async fn catalog(&mut self) -> Result<OwnedMutexGuard<Catalog>> {
        if let Some(ended) = self.running.join_next().await {
            joined(ended).map_err(with_some_remedy)?;
        }
        Ok(self.idle_catalog().expect("no statement is running"))
    }

    /// The connection, unless it is in use.
    pub(crate) fn idle_catalog(&self) -> Option<OwnedMutexGuard<Catalog>> {
        Arc::clone(&self.catalog).try_lock_owned().ok()
    }

    /// The connection, once every change so far has been written.
    pub(crate) async fn flush(&mut self) -> Result<OwnedMutexGuard<Catalog>> {
        self.send_gathered().await?;
        self.catalog().await
    }

    pub(crate) async fn write(&mut self, rows: Rows<'_>) -> Result<()> {
        let writer = self.writer(rows.table()).await?;
        for change in rows.changes() {
            let (Op::Read, Some(row)) = (change.op, change.after) else {
                self.net.add(change, rows.is_repairing());
                if self.net.is_full() {
                    self.send_gathered().await?;
                }
                continue;
            };
            if !self.net.is_empty() || self.copied.as_ref().is_some_and(|copied| !copied.is_for(&writer)) {
                self.send_gathered().await?;
            }
            let copied = self.copied.get_or_insert_with(|| Statement::new(&writer, Verb::Insert));
            if let Some(full) = copied.push(row)? {
                self.send([full]).await?;
            }
        }
        Ok(())
    }

    /// Takes note of an operation on a whole table, after a [`flush`](Self::flush).
    pub(crate) fn note(&mut self, operation: Operation<'_>) {
        let name = operation.table_name();
        self.writers.remove(name);
        match (self.repairs.get(name), operation) {
            (Some(postponed), Operation::Alter(reshape)) => postponed.reshape(reshape),
            (Some(postponed), Operation::Clear(_) | Operation::Retire(_)) => drop(postponed.take()),
            (_, Operation::Discard(_)) => drop(self.repairs.remove(name)),
            _ => {}
        }
    }

    /// Call it before the table's first change.
    pub(crate) fn begin_repair(&mut self, name: &TableName) {
        self.repairs.insert(name.clone(), Postponed::default());
    }

    /// Writes the rows that have waited for the end of a repair, and is strict again with their tables.
    pub(crate) async fn end_repairs(&mut self, tables: &[TableState<'_>]) -> Result<()> {
        for state in tables.iter().filter(|state| !state.is_repairing) {
            let Some(postponed) = self.repairs.remove(state.name) else { continue };
            self.flush().await?;
            self.writers.remove(state.name);
            let rows = postponed.take();
            if let Some(table) = state.schema.filter(|_| !rows.is_empty()) {
                let writer = self.writer(table).await?;
                self.send(Statement::all(&writer, Verb::Insert, rows.iter().map(OwnedRow::as_row))?).await?;
            }
        }
        Ok(())
    }

    pub(crate) fn end_batch(&mut self, ddl_follows: bool) {
        self.batches += 1;
        // DDL moves rows to other tables, and gives columns other types.
        if ddl_follows {
            self.writers.clear();
        }
    }

    async fn writer(&mut self, table: &Arc<Table>) -> Result<Arc<Writer>> {
        match self.writers.get(&table.name) {
            Some(cached) if cached.checked_in == self.batches => Ok(Arc::clone(&cached.writer)),
            _ => Box::pin(self.check_writer(table)).await,
        }
    }

    /// For a table's first change in a batch. It takes one round trip if the table has not been altered.
    async fn check_writer(&mut self, table: &Arc<Table>) -> Result<Arc<Writer>> {
        let name = &table.name;
        let catalog = &mut *self.catalog().await?;
        if let Some(cached) = self.writers.get_mut(name)
            && definition(&mut catalog.link, &cached.location).await?.as_ref() == Some(&cached.definition)
        {
            cached.checked_in = self.batches;
            return Ok(Arc::clone(&cached.writer));
        }
        let copy = catalog.writable_copy(name).await?;
        let location = catalog.location(&copy);
        let definition =
            definition(&mut catalog.link, &location).await?.ok_or_else(|| target_gone(name, &location))?;
        let found = catalog.describe_existing(&location, name).await?;
        let postponed = self.repairs.get(name).cloned();
        let writer = Arc::new(Writer::new(table, &copy, &found, &catalog.dialect, postponed)?);
        let cached =
            CachedWriter { writer: Arc::clone(&writer), location, definition, checked_in: self.batches };
        self.writers.insert(name.clone(), cached);
        Ok(writer)
    }

    async fn send_gathered(&mut self) -> Result<()> {
        let copied = self.copied.take();
        self.send(copied).await?;
        let net = std::mem::take(&mut self.net);
        let (mut deletes, mut inserts) = (Vec::new(), Vec::new());
        for changed in net.tables() {
            let writer = &self.writers[&changed.table().name].writer;
            let deleted = changed.deleted();
            if writer.table.is_keyless() {
                for (row, count) in deleted {
                    deletes.extend(Statement::all(writer, Verb::DeleteEqual(count), [row])?);
                }
            } else {
                deletes.extend(Statement::all(writer, Verb::Delete, deleted.map(|(row, _)| row))?);
            }
            inserts.extend(Statement::all(writer, Verb::Insert, changed.inserted())?);
        }
        self.send(deletes.into_iter().chain(inserts)).await
    }

    /// Returns while the last one runs.
    async fn send(&mut self, statements: impl IntoIterator<Item = Statement>) -> Result<()> {
        for statement in statements {
            let mut catalog = self.catalog().await?;
            self.running.spawn(async move { statement.run(&mut catalog.link).await });
            // The new task waits on this thread, and would otherwise begin only once the next statement is encoded.
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}
