//! One run's connection: the backend that the sink layer drives.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{BatchId, Error, ErrorKind, Holdings, Reshape, Result, Run, Table, TableName};
use plimsoll_kit::sink::{Backend, Batch, Contents, Net, Operation, Stage, StoredTable};
use plimsoll_kit::{Place, View};

use crate::destination::{Claim, Settings, Snapshot};
use crate::records::{FORMAT, Record, Records, TableCopy};
use crate::rows::TableRows;

const CLOSE_WITHIN: Duration = Duration::from_secs(10);

/// One run's connection to PostgreSQL.
pub struct Session {
    settings: Arc<Settings>,
    records: Records,
    run: Run,
    held: Option<BatchId>,
    is_in_batch: bool,
    net: Net,
    /// The tables that the open batch has written to.
    opened: HashMap<TableName, TableRows>,
    /// The tables whose rows may differ from those that their changes take for granted.
    repairing: HashSet<TableName>,
}

impl Backend for Session {
    type Config = Settings;

    async fn open(settings: &Arc<Settings>, run: &Run) -> Result<(Self, Contents)> {
        let (job, epoch) = (format!("{:016x}", run.job()), run.epoch());
        let records = settings.connect(run.job(), &format!("plimsoll {job} {epoch:020}")).await?;
        let (connection, schema) = (&records.connection, &records.schema);
        if !records.exist().await? {
            connection.run("BEGIN").await?;
            connection.lock_name(schema).await?;
            records.create().await?;
            connection.run("COMMIT").await?;
        }
        run.check_epoch(records.head().await?.0)?;
        // An older run that hangs would keep its locks.
        let sql = format!(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user AND datname = current_database() \
             AND application_name LIKE 'plimsoll {job} %' AND application_name < current_setting('application_name'); \
             INSERT INTO {schema}.jobs AS old VALUES ('{job}', {FORMAT}, {epoch}) ON CONFLICT (job) DO UPDATE SET epoch = greatest(old.epoch, {epoch})"
        );
        connection.run(&sql).await?;
        let (newest, held) = records.head().await?;
        run.check_epoch(newest)?;
        let tables = records.all().await?.into_iter();
        let contents = Contents::new(
            held,
            tables.map(|record| {
                StoredTable::new(record.name.clone(), record.stage, record.newest().1.place.clone())
            }),
        );
        let session = Self {
            settings: Arc::clone(settings),
            records,
            run: run.clone(),
            held,
            is_in_batch: false,
            net: Net::default(),
            opened: HashMap::new(),
            repairing: HashSet::new(),
        };
        Ok((session, contents))
    }

    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        self.begin().await?;
        if let Operation::Write(rows) = operation {
            rows.changes().for_each(|change| self.net.add(change));
            return if self.net.is_full() { self.flush().await } else { Ok(()) };
        }
        self.flush().await?;
        self.opened.clear();
        let name = operation.table_name();
        let record = self.records.lock(self.run.job(), name).await?;
        let current = match operation {
            Operation::Alter(reshape) => Some(reshape.before()),
            Operation::Clear(table) | Operation::Publish(table) => Some(table),
            _ => None,
        };
        if let Some(table) = current {
            TableRows::open(&self.records.connection, table, record.as_ref()).await?;
        }
        let new = || Record {
            job: self.run.job(),
            name: name.clone(),
            stage: Stage::Stale,
            shown: None,
            staged: None,
        };
        let mut record = record.unwrap_or_else(new);
        match operation {
            Operation::Create(table, place) => self.create(&mut record, table, place, false).await?,
            Operation::Adopt(table, place) => self.create(&mut record, table, place, true).await?,
            Operation::Alter(reshape) => self.alter(&mut record, reshape).await?,
            Operation::Clear(_) => self.delete_rows(record.newest().0, &record.newest().1.own_rows()).await?,
            Operation::Publish(_) => {
                self.publish(&mut record).await?;
                record.stage = Stage::Live;
            }
            Operation::Retire(_) => self.retire(&mut record).await?,
            Operation::Discard(_) | Operation::DiscardLeftover(_) => {
                self.retire(&mut record).await?;
                self.remove_shown(&mut record).await?;
            }
            Operation::Write(_) => unreachable!("it has been netted"),
        }
        self.records.save(&record).await
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        self.begin().await?;
        self.flush().await?;
        let sql = format!(
            "UPDATE {}.jobs SET batch = nullif($1, '') WHERE job = '{:016x}' AND epoch = {} AND coalesce(batch, '') = $2 RETURNING 1",
            self.records.schema,
            self.run.job(),
            self.run.epoch(),
        );
        let [id, previous] =
            [batch.id, batch.previous].map(|id| id.map(|id| id.to_string()).unwrap_or_default());
        if !self.records.connection.has_any(&sql, &[&id, &previous]).await? {
            return self.probe().await.and(Err(changed()));
        }
        self.records.connection.run("COMMIT").await?;
        self.held = batch.id;
        self.is_in_batch = false;
        self.opened.clear();
        for table in batch.changed.iter().filter(|table| !table.is_repairing) {
            self.repairing.remove(table.name);
        }
        Ok(())
    }

    async fn probe(&mut self) -> Result<()> {
        let (epoch, held) = self.records.head().await?;
        self.run.check_epoch(epoch)?;
        if (epoch, held) == (self.run.epoch(), self.held) { Ok(()) } else { Err(changed()) }
    }

    async fn scan(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.repairing.extend(holdings.tables().map(|table| table.name.clone()));
        Snapshot::open(&self.settings, self.run.job()).await?.read_back(holdings).await
    }

    async fn audit(&mut self) -> Result<()> {
        let Some(Record { name, shown: Some(copy), .. }) = self.records.lost().await? else { return Ok(()) };
        Err(Error::new(ErrorKind::Sink, format!("the sink's table {} is gone", copy.target))
            .with_new_copy_of(&name, "to make it anew,"))
    }

    /// A job that had nothing to write must not end as if all were well while a table is gone.
    async fn close(mut self) -> Result<()> {
        if self.is_in_batch {
            Ok(())
        } else {
            tokio::time::timeout(CLOSE_WITHIN, self.audit()).await.unwrap_or(Ok(()))
        }
    }
}

/// Opening the sink again shows what has happened.
fn changed() -> Error {
    Error::new(ErrorKind::Outage, "the job's record in the sink was changed, as by a restore")
}

impl Session {
    async fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_in_batch, true) {
            Ok(())
        } else {
            self.records.connection.run("BEGIN").await
        }
    }

    /// Writes the netted rows. No two tables have a constraint in common, but for shards, whose deletes so come first.
    async fn flush(&mut self) -> Result<()> {
        let (net, connection) = (std::mem::take(&mut self.net), &self.records.connection);
        for changes in net.tables() {
            let (table, name) = (changes.table(), &changes.table().name);
            if !self.opened.contains_key(name) {
                let record = self.records.lock(self.run.job(), name).await?;
                self.opened.insert(name.clone(), TableRows::open(connection, table, record.as_ref()).await?);
            }
            let is_repairing = self.repairing.contains(name);
            let mut rows = Vec::from_iter(changes.deleted(is_repairing));
            if is_repairing && !table.is_keyless() {
                rows.extend(changes.inserted(true).map(|row| (row, 1)));
            }
            if !rows.is_empty() && self.opened[name].delete(connection, &rows).await? > 0 && !is_repairing {
                return Err(Error::new(
                    ErrorKind::Sink,
                    format!("the sink lacks a row of {name} that the job has given it"),
                )
                .with_repair_of(name, "run"));
            }
        }
        for changes in net.tables() {
            let name = &changes.table().name;
            let rows = Vec::from_iter(changes.inserted(self.repairing.contains(name)));
            if !rows.is_empty() {
                self.opened[name].insert(connection, &rows).await?;
            }
        }
        Ok(())
    }

    /// Begins a copy, or if it `adopts` takes the rows that are in the target for one.
    async fn create(&self, record: &mut Record, table: &Table, place: &Place, adopts: bool) -> Result<()> {
        let (connection, copy) = (&self.records.connection, TableCopy::new(table, place));
        self.retire(record).await?;
        let claim = self.take_target(&table.name, &copy).await?;
        record.stage = Stage::Copying;
        if adopts && claim.has_rows {
            Settings::check_adoptable(connection, &copy).await?;
            if record.shown.as_ref().is_some_and(|shown| shown.target != copy.target) {
                self.remove_shown(record).await?;
            }
            connection.mark(&copy.target).await?;
            record.shown = Some(copy);
        } else if claim.has_rows || record.shown.is_some() {
            self.stage(record, copy).await?;
        } else {
            self.show(record, copy, Vec::new()).await?;
        }
        Ok(())
    }

    /// Locks the copy's target, and fences out any job that has the same table there.
    async fn take_target(&self, name: &TableName, copy: &TableCopy) -> Result<Claim> {
        self.records.connection.lock_name(&copy.target).await?;
        let claim = self.settings.claim(&self.records, name, copy).await?;
        for (job, name) in &claim.rivals {
            let Some(mut rival) = self.records.lock(*job, name).await? else { continue };
            self.retire(&mut rival).await?;
            rival.shown.take_if(|shown| shown.target == copy.target);
            self.records.save(&rival).await?;
        }
        Ok(claim)
    }

    /// Gives the copy an empty staging table.
    async fn stage(&self, record: &mut Record, copy: TableCopy) -> Result<()> {
        let number: String =
            self.records.connection.query("SELECT gen_random_uuid()::text", &[]).await?[0].get(0);
        let staging = format!("{}.\"copy {number}\"", self.records.schema);
        self.records.connection.conform(&staging, &copy.layout, &[], true).await?;
        record.staged = Some((staging, copy));
        Ok(())
    }

    /// Makes the target fit the copy, none of whose rows are in it. It loses the `spent` columns that no other shard has.
    async fn show(&self, record: &mut Record, copy: TableCopy, mut spent: Vec<String>) -> Result<()> {
        let (connection, target) = (&self.records.connection, &copy.target);
        let (shards, found) = (self.shards(record, target).await?, connection.describe(target).await?);
        for (shard, is_current) in &shards {
            spent.retain(|name| shard.layout.type_of(name).is_none());
            // A column that was dropped behind the job's back would come back empty, and nothing would show the loss any more.
            if let (true, Err(why)) =
                (is_current, found.clone().unwrap_or_default().check_holds(&shard.layout))
            {
                let cause = format!("{target} no longer holds the rows of {}: {why}", shard.place.origin);
                return Err(Error::new(ErrorKind::Sink, cause).with_remedy("resync each of its shards"));
            }
        }
        let has_rows =
            found.is_some() && connection.has_any(&format!("SELECT FROM {target} LIMIT 1"), &[]).await?;
        let is_alone = !has_rows && shards.iter().all(|(_, is_current)| !is_current);
        connection.create_schema(&copy.schema).await?;
        // It has a key only while all its shards have the same.
        let mut wanted = copy.layout.clone();
        if !is_alone && shards.iter().any(|(shard, _)| shard.layout.check_key(&wanted).is_err()) {
            wanted.key.clear();
        }
        connection.conform(target, &wanted, &spent, is_alone).await?;
        connection.mark(target).await?;
        record.shown = Some(copy);
        Ok(())
    }

    /// The copies of other tables that are in `target`, and whether each takes changes.
    async fn shards(&self, own: &Record, target: &str) -> Result<Vec<(TableCopy, bool)>> {
        let mut others = self.records.at(target).await?;
        others.retain(|other| (other.job, &other.name) != (own.job, &own.name));
        let shown =
            |other: Record| Some((other.shown?, other.stage != Stage::Stale && other.staged.is_none()));
        Ok(others.into_iter().filter_map(shown).filter(|(copy, _)| copy.target == target).collect())
    }

    /// Puts the staged rows, if any, in place of those that readers have.
    async fn publish(&self, record: &mut Record) -> Result<()> {
        let Some((staging, copy)) = record.staged.take() else { return Ok(()) };
        let (connection, target) = (&self.records.connection, &copy.target);
        // The target may have come, or got rows, since the copy began.
        let claim = self.take_target(&record.name, &copy).await?;
        let old = record.shown.take_if(|old| old.target == *target);
        self.remove_shown(record).await?;
        if claim.is_foreign {
            connection.run(&format!("DROP TABLE {target}")).await?;
        } else if claim.has_rows {
            let is_shared = claim.is_mergeable && old.as_ref().is_none_or(|old| old.place.merge.is_some());
            let rows = if is_shared { old.as_ref().unwrap_or(&copy).own_rows() } else { "TRUE".to_owned() };
            self.delete_rows(target, &rows).await?;
        }
        let spent = old.into_iter().flat_map(|old| old.layout.columns).map(|(name, _)| name);
        self.show(record, copy.clone(), spent.collect()).await?;
        connection.copy_rows(&staging, target, &copy.layout, "TRUE").await?;
        connection.run(&format!("DROP TABLE {staging}")).await
    }

    /// The rows of a shard are altered in a staging table, since those of the others must stay as they are.
    async fn alter(&self, record: &mut Record, reshape: &Reshape) -> Result<()> {
        let (connection, old) = (&self.records.connection, record.newest().1.clone());
        let new = TableCopy::new(reshape.after(), &old.place);
        if reshape.keeps_rows() && new.layout == old.layout {
            return Ok(());
        }
        let is_shared = record.staged.is_none() && old.place.merge.is_some();
        if is_shared {
            self.stage(record, old.clone()).await?;
            connection.copy_rows(&old.target, record.newest().0, &old.layout, &old.own_rows()).await?;
        }
        connection.reshape(record.newest().0, reshape, &old.layout, &new.layout).await?;
        match &mut record.staged {
            Some((_, staged)) => *staged = new,
            None => record.shown = Some(new),
        }
        if is_shared { self.publish(record).await } else { Ok(()) }
    }

    async fn retire(&self, record: &mut Record) -> Result<()> {
        record.stage = Stage::Stale;
        let Some((staging, _)) = record.staged.take() else { return Ok(()) };
        self.records.connection.run(&format!("DROP TABLE IF EXISTS {staging}")).await
    }

    /// Removes the rows that readers have, and their table unless it has others. One that has lost its mark is not the job's any more.
    async fn remove_shown(&self, record: &mut Record) -> Result<()> {
        let (connection, Some(copy)) = (&self.records.connection, record.shown.take()) else { return Ok(()) };
        let target = &copy.target;
        connection.lock_name(target).await?;
        if !connection.is_marked(target).await? {
            return Ok(());
        }
        let has_other_rows = connection
            .has_any(&format!("SELECT FROM {target} WHERE ({}) IS NOT TRUE LIMIT 1", copy.own_rows()), &[])
            .await?;
        match has_other_rows || !self.shards(record, target).await?.is_empty() {
            true => self.delete_rows(target, &copy.own_rows()).await,
            false => connection.run(&format!("DROP TABLE {target}")).await,
        }
    }

    /// TRUNCATE would hold up readers, and hide the rows from their snapshots.
    async fn delete_rows(&self, table: &str, condition: &str) -> Result<()> {
        self.records.connection.check_unreferenced(table).await?;
        self.records.connection.run(&format!("DELETE FROM {table} WHERE {condition}")).await
    }
}
