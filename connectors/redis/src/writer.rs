//! The backend: turns the sink layer's operations into commands for the scripts.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use plimsoll_engine::{
    Change, Error, Filling, Holdings, OwnedRow, Reshape, Result, Row, Run, Table, TableName, Value,
};
use plimsoll_kit::rejected;
use plimsoll_kit::sink::{
    Backend, Batch, Contents, CopyState, Operation, StoredTable, lacks_rows, needs_resync, outage, refusal,
};

use crate::Format;
use crate::codec::Codec;
use crate::connection::Connection;
use crate::layout::quoted;
use crate::ledger::{self, Ledger};
use crate::options::Config;
use crate::read_back::{self, key_of_placeholder};
use crate::registry::{Record, Registry};
use crate::search::{Pages, Search};
use crate::server::Server;
use crate::step::Command;

/// One run's connection to Redis.
pub struct Writer {
    config: Arc<Config>,
    connection: Connection,
    job: u64,
    ledger: Ledger,
    registry: Registry,
    codecs: HashMap<TableName, Arc<Codec>>,
    /// The new tables that have yet to be searched for keys that the job did not write. One SCAN serves them all.
    unsearched: BTreeMap<TableName, Arc<Table>>,
    /// The sets of the tables that give up keys in this batch.
    freed: Vec<String>,
}

impl Backend for Writer {
    type Config = Config;

    /// Keys that are evicted between two checks are lost unnoticed.
    const CHECK_TARGETS_EVERY: std::time::Duration = std::time::Duration::from_secs(2);

    async fn open(config: &Arc<Config>, run: &Run) -> Result<(Self, Contents)> {
        let connection = config.endpoint.connect().await?;
        check_server(config, &connection, run.job()).await?.check_rights(&connection).await?;
        let ledger = Ledger::open(connection.clone(), run, config.step_keys).await?;
        let registry = Registry::read(&connection, run.job(), config.existing).await?;
        let stored =
            |own: &Record| StoredTable::new(own.name.clone(), CopyState::Live, own.layout.place.clone());
        let contents = Contents::new(ledger.held(), registry.records().map(stored));
        let writer = Self {
            config: Arc::clone(config),
            connection,
            job: run.job(),
            ledger,
            registry,
            codecs: HashMap::new(),
            unsearched: BTreeMap::new(),
            freed: Vec::new(),
        };
        Ok((writer, contents))
    }

    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        match operation {
            Operation::Create(table, _) => self.create(table).await,
            Operation::Adopt(..) => Err(refusal("Redis cannot start without a copy")),
            Operation::Write(rows) => {
                let codec = self.codec(rows.table()).await?;
                for change in rows.changes() {
                    self.ledger.make_room(change.transaction).await?;
                    self.write(&codec, change, rows.is_repairing())?;
                }
                Ok(())
            }
            Operation::Alter(reshape) => self.alter(&reshape.converting()).await,
            Operation::Clear(table) => {
                self.codec(table).await?;
                self.on_table(&table.name, &[Command::MARK_ALL_STALE, Command::SWEEP]).await
            }
            Operation::Publish(table) => self.publish(table).await,
            Operation::Retire(name) => self.on_table(name, &[Command::MARK_ALL_STALE]).await,
            // A sweep removes only keys that the job has recorded as its own.
            Operation::Discard(_) | Operation::DiscardLeftover(_) => {
                self.discard(operation.table_name()).await
            }
        }
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.search_new_tables().await?;
        while !self.ledger.commit(batch.id, &self.registry.changes()).await? {
            self.refresh_registry().await?;
        }
        self.registry.forget_changes();
        self.freed.clear();
        Ok(())
    }

    async fn probe(&mut self) -> Result<()> {
        self.ledger.probe().await
    }

    /// A key that holds no row becomes stale. Its removal then spares a row that the repair writes there first.
    async fn read_back(&mut self, mut holdings: Holdings) -> Result<Holdings> {
        let mut search = Search::new(self.registry.codecs(holdings.tables(), &self.config)?, Vec::new());
        while let Some(mut page) = search.next(&self.connection).await? {
            (holdings, page) = read_back::add_page(holdings, page).await?;
            for found in page {
                found.check_may_take(self.config.existing)?;
                if !(found.holds_row && found.is_live) {
                    let command = if found.holds_row { Command::MARK_LIVE } else { Command::MARK_STALE };
                    self.ledger.add(&found.codec.header, command, Some(&found.key)).await?;
                }
            }
        }
        // No table is claimed, so no other job's claim can be in the way.
        self.ledger.commit(self.ledger.held(), &self.registry.changes()).await?;
        Ok(holdings)
    }

    /// Eviction can be turned on at any time, and nothing else would show it.
    async fn check_targets(&mut self) -> Result<()> {
        check_server(&self.config, &self.connection, self.job).await.map(drop)
    }

    async fn fail(self, error: Error) -> Error {
        self.ledger.close().await;
        error
    }

    async fn close(self) -> Result<()> {
        self.ledger.close().await;
        Ok(())
    }
}

impl Writer {
    async fn create(&mut self, table: &Arc<Table>) -> Result<()> {
        let name = &table.name;
        let layout = self.config.layout(table)?;
        if !self.registry.has_claims() {
            self.refresh_registry().await?;
        }
        let has_new_keys =
            self.registry.find(name).is_none_or(|old| old.layout.to_string() != layout.to_string());
        if has_new_keys || self.config.replaces() || self.unsearched.contains_key(name) {
            self.unsearched.insert(name.clone(), Arc::clone(table));
        }
        let rivals = self.registry.claim(name, layout)?;
        self.codecs.remove(name);
        self.on_table(name, &[Command::MARK_ALL_STALE]).await?;
        let header = self.registry.get(name)?.header(self.config.replaces());
        for set in rivals.iter().flat_map(Record::sets) {
            self.ledger.add(&header, Command::MARK_ALL_STALE, Some(set.as_bytes())).await?;
        }
        Ok(())
    }

    fn write(&mut self, codec: &Arc<Codec>, change: Change<'_>, is_repairing: bool) -> Result<()> {
        let Change { table, before, after, .. } = change;
        let key = |row| codec.key(row).map_err(|why| rejected("Redis", table, row, why));
        let new_key = after.map(key).transpose()?;
        let step = self.ledger.step();
        if let Some(before) = before {
            let old_key = key(before)?;
            // A real row may look like a placeholder, so it is removed as both.
            let malformed_key = is_repairing.then(|| key_of_placeholder(table, before)).flatten();
            malformed_key.iter().for_each(|key| step.add(&codec.header, Command::REMOVE_STALE, Some(key)));
            // A row that is wrong may have lost its key to one that is right.
            let may_have_lost_key = malformed_key.is_some() || is_repairing && !codec.is_keyed_by_row();
            match (Some(&old_key) == new_key.as_ref(), may_have_lost_key) {
                (true, _) => {}
                (_, true) => step.remove_if_held(codec, &old_key, before)?,
                (_, false) => step.add(&codec.header, Command::REMOVE, Some(&old_key)),
            }
        }
        after.zip(new_key).map_or(Ok(()), |(row, key)| self.ledger.write(codec, &key, row))
    }

    /// Reads each row and writes it anew. That can be done twice, since no row changes before the commit.
    async fn alter(&mut self, reshape: &Reshape) -> Result<()> {
        let name = &reshape.after().name;
        let mut record = self.registry.get(name)?.clone();
        let old = Codec::new(reshape.before(), &record, self.config.replaces());
        record.layout = self.config.layout(reshape.after())?;
        let lost = || needs_resync(name, format!("{name} has lost a column of its keys {}", old.layout));
        let expected = old.layout.reshaped(reshape).ok_or_else(lost)?;
        record.layout.check_unmoved(&expected, name)?;
        self.registry.put(record);
        self.codecs.remove(name);
        let new = self.codec(reshape.after()).await?;
        if keeps_values(reshape, new.layout.format) {
            return Ok(());
        }
        let mut pages = Pages::of_set(&old.live_set);
        let mut before = Vec::new();
        while let Some(page) = pages.next(&self.connection, |_| true).await? {
            for (key, stored) in page {
                let row = old.decode(&key, &stored, &mut before).map(|row| reshape.applied(row));
                let keeps_key =
                    |row: &Row<'_>| !reshape.is_provisional() || new.key(*row).is_ok_and(|own| own == key);
                self.ledger.make_room(None).await?;
                match row.as_ref().map(OwnedRow::as_row).filter(keeps_key) {
                    Some(row) => self.ledger.write(&new, &key, row)?,
                    // The repair might not take such a key for one of the table's. It writes the row anew.
                    None if reshape.is_provisional() => {
                        self.ledger.step().add(&new.header, Command::REMOVE, Some(&key));
                    }
                    None => return Err(malformed(name, &key)),
                }
            }
        }
        Ok(())
    }

    async fn publish(&mut self, table: &Arc<Table>) -> Result<()> {
        self.codec(table).await?;
        self.on_table(&table.name, &[Command::SWEEP]).await?;
        let mut record = self.registry.get(&table.name)?.clone();
        if !std::mem::take(&mut record.former).is_empty() {
            self.freed.extend(record.sets());
            self.registry.put(record);
            self.codecs.remove(&table.name);
        }
        Ok(())
    }

    async fn discard(&mut self, name: &TableName) -> Result<()> {
        self.on_table(name, &[Command::MARK_ALL_STALE, Command::SWEEP]).await?;
        self.unsearched.remove(name);
        self.codecs.remove(name);
        self.freed.extend(self.registry.remove(name));
        Ok(())
    }

    /// Fails unless the table's keys may be written.
    async fn codec(&mut self, table: &Arc<Table>) -> Result<Arc<Codec>> {
        if let Some(codec) = self.codecs.get(&table.name).filter(|codec| Arc::ptr_eq(&codec.table, table)) {
            return Ok(Arc::clone(codec));
        }
        if self.unsearched.contains_key(&table.name) {
            self.search_new_tables().await?;
        }
        let codec = self.registry.codec(table, &self.config)?;
        self.codecs.insert(table.name.clone(), Arc::clone(&codec));
        Ok(codec)
    }

    /// Refuses the new tables' keys that the job did not write, or has them swept at the end of the copy.
    async fn search_new_tables(&mut self) -> Result<()> {
        let tables = std::mem::take(&mut self.unsearched);
        let mut search =
            Search::new(self.registry.codecs(tables.values(), &self.config)?, self.freed.clone());
        while let Some(page) = search.next(&self.connection).await? {
            for found in page.iter().filter(|found| !found.is_own()) {
                found.check_may_take(self.config.existing)?;
                self.ledger.add(&found.codec.header, Command::MARK_STALE, Some(&found.key)).await?;
            }
        }
        Ok(())
    }

    /// Keys that another job has given up are free only once its batch is applied.
    async fn refresh_registry(&mut self) -> Result<()> {
        self.registry.refresh(&self.connection).await?;
        self.ledger.finish_all().await
    }

    /// Adds commands on all of a table's keys, if the job has any.
    async fn on_table(&mut self, name: &TableName, commands: &[Command]) -> Result<()> {
        let Some(record) = self.registry.find(name) else { return Ok(()) };
        let header = record.header(self.config.replaces());
        for command in commands {
            self.ledger.add(&header, *command, None).await?;
        }
        Ok(())
    }
}

/// Fails unless the server is a primary that keeps every key.
async fn check_server(config: &Config, connection: &Connection, job: u64) -> Result<Server> {
    let server = Server::read(connection).await?;
    // After a failover, the name may lead to the old primary for a while.
    server.check_primary().map_err(|error| match config.has_reached_primary.load(Ordering::Relaxed) {
        true => outage(error),
        false => error,
    })?;
    config.has_reached_primary.store(true, Ordering::Relaxed);
    match server.check_eviction() {
        Ok(()) => Ok(server),
        // Any row may be gone by the time that the policy is put right.
        Err(error) => ledger::forget(connection, job).await.and(Err(error)),
    }
}

fn malformed(name: &TableName, key: &[u8]) -> Error {
    let key = quoted(key);
    let cause =
        format!("{name} changes shape, but its key {key} in Redis does not hold a row as the job wrote it");
    lacks_rows(name, cause)
}

/// Whether every key would be written as it is. A hash has no order, and no field for a NULL.
fn keeps_values(reshape: &Reshape, format: Format) -> bool {
    let (before, after) = (&reshape.before().columns, &reshape.after().columns);
    let is_kept = |(column, filling): (usize, Filling<'_>)| match filling {
        Filling::Was(was) => {
            before[was].name == after[column].name && (was == column || format == Format::Hash)
        }
        filling => filling == Filling::Fill(Value::Null) && format == Format::Hash,
    };
    reshape.columns().filter(|filling| matches!(filling, Filling::Was(_))).count() == before.len()
        && reshape.columns().enumerate().all(is_kept)
}
