//! The sink's backend: one run's connection, from fencing the runs before it until its first error.

use std::collections::HashMap;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use plimsoll_engine::{
    BatchId, Change, Error, ErrorKind, Event, Holdings, Op, Reshape, Result, Run, Table, TableName,
};
use plimsoll_kit::sink::{Backend, Batch, Contents, Operation, Rows, finding, outage, refusal};

use crate::client::{self, Cluster, Producer};
use crate::format::{Buffer, RowChange};
use crate::job_state::{JobState, expiry, lost_records};
use crate::replay::{Bounds, Replay};
use crate::reshape::ShapeChange;
use crate::settings::Settings;
use crate::state::{self, ConsumerRows, Found, Head, Ledger, Log, Shapes, TableRecord};
use crate::timeout::Timeout;
use crate::writer::{Output, TableWriter};
use crate::{PartitionBy, view};

/// One run's connection to Kafka.
pub struct Session {
    settings: Arc<Settings>,
    output: Output,
    timeout: Timeout,
    cluster: Cluster,
    state: JobState,
    /// The ledger has the rows of each of these tables as current.
    writers: HashMap<TableName, TableWriter>,
}

impl Backend for Session {
    type Config = Settings;

    async fn open(settings: &Arc<Settings>, run: &Run) -> Result<(Self, Contents)> {
        let cluster = Cluster::connect(settings)?;
        let state_topic = &*settings.options.state_topic;
        if !cluster.list()?.contains_key(state_topic) {
            cluster.create(&state::new_topic(state_topic), false)?;
        }
        state::check_topic(state_topic, &cluster.describe(&[state_topic])?[state_topic])?;

        let mut state = JobState::new(run.job());
        let (producer, timeout) = fence_earlier_runs(&cluster, run, &mut state.ledger)?;
        let output = Output { producer, buffer: Buffer::new(run.clone()) };
        let mut session =
            Self { settings: Arc::clone(settings), output, timeout, cluster, state, writers: HashMap::new() };
        let batch = session.state.ledger.head.batch;
        if let Err(error) = session.load_state().and_then(|()| session.commit_as(batch)) {
            return Err(session.fail(error).await);
        }
        if let Some(warning) = expiry(&session.state.topics) {
            tracing::warn!("{warning}");
        }
        let contents = Contents::new(batch, session.state.ledger.tables().map(TableRecord::stored));
        Ok((session, contents))
    }

    /// Gives a log to each table that was stored with none. Only the job knows which were taken over with no copy.
    async fn resume(&mut self, _: &[Arc<Table>]) -> Result<()> {
        self.state.ledger.update_all(|record| {
            let is_partial =
                self.output.buffer.run.has_inherited(&record.name) || record.rows == ConsumerRows::Stale;
            record.log.get_or_insert(Log::unknown(is_partial));
        });
        Ok(())
    }

    async fn prepare(&mut self, tables: &[&Arc<Table>]) -> Result<()> {
        let targets = tables.iter().map(|table| Ok((&table.name, self.settings.target(&table.name)?)));
        self.state.prepare(&self.cluster, &mut self.output.producer, &targets.collect::<Result<_>>()?)
    }

    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        self.begin()?;
        match operation {
            Operation::Write(rows) => return self.write(rows),
            Operation::Create(table, _) => self.begin_table(table, true)?,
            Operation::Adopt(table, _) => self.begin_table(table, false)?,
            Operation::Alter(reshape) => self.alter(reshape)?,
            Operation::Publish(table) => {
                self.mark(&self.current(&table.name)?, table, Event::Copied(table))?;
                self.state.ledger.update(&table.name, |record| record.is_copying = false);
            }
            Operation::Clear(table) => {
                let record = self.current(&table.name)?;
                self.remove_rows(&record, table, Event::Truncate(table), None)?;
                let log = Some(self.empty_log(&record)?);
                self.state.ledger.set_table(TableRecord { rows: ConsumerRows::None, log, ..record });
            }
            // Consumers keep their rows until the new copy begins, so a table can be parked whatever is wrong with its topic.
            Operation::Retire(name) => self.state.ledger.update(name, |record| {
                if record.rows != ConsumerRows::None || self.state.lost.contains(name) {
                    record.rows = ConsumerRows::Stale;
                }
                record.is_copying = true;
            }),
            Operation::Discard(table) => self.discard(table)?,
            Operation::DiscardLeftover(name) => {
                self.discard(&Arc::new(Table::without_columns(name.clone())))?
            }
        }
        self.writers.remove(operation.table_name());
        Ok(())
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        // The job starts over, and consumers may have read the batches that were lost.
        if batch.id.is_none() {
            self.state.ledger.update_all(|record| {
                record.rows = ConsumerRows::Stale;
                record.log = Some(Log::unknown(true));
            });
        }
        self.state.check_none_lost()?;
        self.commit_as(batch.id)?;
        self.shorten_timeout_if_due()
    }

    /// Kafka itself fences a replaced run, at its next commit.
    async fn probe(&mut self) -> Result<()> {
        self.shorten_timeout_if_due()
    }

    async fn check_targets(&mut self) -> Result<()> {
        self.state.check_targets(&self.cluster)
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        view::read(&self.settings, self.state.clone(), holdings).await
    }

    async fn fail(mut self, error: Error) -> Error {
        let error = self.explain(error);
        self.disconnect();
        error
    }

    async fn close(mut self) -> Result<()> {
        // A run with nothing to commit would otherwise end as if all were well.
        let closed = self.state.check_none_lost().and_then(|()| self.forget_timeout());
        self.disconnect();
        closed
    }

    fn spawn(work: Pin<Box<dyn Future<Output = ()> + Send>>) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        let runtime =
            runtime.map_err(|why| outage(format_args!("cannot start a runtime for Kafka: {why}")))?;
        client::spawn(move || runtime.block_on(work))
    }
}

/// Makes the run's producer, which fences all earlier ones, and brings `ledger` up to date.
fn fence_earlier_runs(cluster: &Cluster, run: &Run, ledger: &mut Ledger) -> Result<(Producer, Timeout)> {
    let settings = &cluster.settings;
    loop {
        // Kafka sides with the producer that came last, even a zombie. Most are caught here, before they disturb anyone.
        ledger.read_stable(cluster)?;
        run.check_epoch(ledger.head.epoch)?;
        let recorded = ledger.timeout_seconds;
        let timeout = Timeout::new(recorded, settings.options.transaction_timeout_seconds, Instant::now());
        let producer =
            Producer::fencing(settings, run.job(), settings.batch_bytes.load(Relaxed), timeout.seconds())?;
        // From here on only this producer can change the ledger, or else it can commit nothing.
        ledger.catch_up(cluster)?;
        run.check_epoch(ledger.head.epoch)?;
        if ledger.timeout_seconds == recorded {
            return Ok((producer, timeout));
        }
    }
}

/// Transactions.
impl Session {
    /// Call it for each new producer.
    fn load_state(&mut self) -> Result<()> {
        self.state.load(&self.cluster)?;
        for (topic, ends) in self.state.ledger.ends() {
            self.output.producer.expect_ends(topic, ends.clone());
        }
        if let Err(error) = self.state.check_none_lost() {
            tracing::warn!("{}", error.cause());
        }
        Ok(())
    }

    /// Opens a transaction unless one is open. The records that follow bear the time of this call.
    fn begin(&mut self) -> Result<()> {
        let now_ms = jiff::Timestamp::now().as_millisecond().max(0);
        self.output.buffer.now_ms = now_ms as u64;
        self.output.buffer.batch = self.state.ledger.head.batch.map_or(1, |held| held.number + 1);
        self.output.producer.begin(now_ms)
    }

    fn commit_as(&mut self, batch: Option<BatchId>) -> Result<()> {
        self.begin()?;
        let Output { producer, buffer: Buffer { run, .. } } = &mut self.output;
        let ledger = &mut self.state.ledger;
        ledger.set_head(Head { epoch: run.epoch(), batch });
        ledger.write(producer)?;
        producer.flush()?;
        for (topic, ends) in producer.grown() {
            ledger.set_ends(&topic, ends);
        }
        ledger.write(producer)?;
        self.timeout.note_commit(producer.age().unwrap_or_default(), Instant::now());
        producer.commit()
    }

    /// Makes the next producer begin with the short timeout.
    fn forget_timeout(&mut self) -> Result<()> {
        match self.state.ledger.timeout_seconds {
            Some(_) => self.state.ledger.write_timeout(&self.settings, None),
            None => Ok(()),
        }
    }

    fn shorten_timeout_if_due(&mut self) -> Result<()> {
        if self.output.producer.age().is_some() || !self.timeout.is_too_long(Instant::now()) {
            return Ok(());
        }
        self.forget_timeout()?;
        (self.output.producer, self.timeout) =
            fence_earlier_runs(&self.cluster, &self.output.buffer.run, &mut self.state.ledger)?;
        tracing::info!("batches are quick again, so Kafka transactions get {} s", self.timeout.seconds());
        self.writers.clear();
        // Another job may have taken a topic over, and fenced only the old producer.
        self.load_state()
    }

    /// Aborts the open transaction, and returns the error that lies behind `error`.
    fn explain(&mut self, error: Error) -> Error {
        let age = self.output.producer.age().unwrap_or_default();
        self.output.producer.abort();
        // A broker that is down would only keep the questions below waiting.
        if error.kind() != ErrorKind::Outage || Cluster::connect(&self.settings).is_err() {
            return error;
        }
        // The aborted records may have filled such a topic so far that the next run would see nothing wrong.
        for topic in self.output.producer.rewound() {
            if let Err(other) = self.state.revoke_claims(&self.cluster, &topic) {
                return refusal(format_args!(
                    "{}, and that cannot be recorded: {}",
                    error.cause(),
                    other.cause()
                ))
                .with_resync("run", " for the tables in that topic");
            }
        }
        let run = &self.output.buffer.run;
        let mut ledger = Ledger::new(run.job());
        if let Ok(Err(replaced)) =
            ledger.read_stable(&self.cluster).map(|()| run.check_epoch(ledger.head.epoch))
        {
            return replaced;
        }
        let limit_seconds = self.timeout.seconds();
        if age.as_secs() < limit_seconds.into() {
            return error;
        }
        let cause = format!("a batch took more than the {limit_seconds} s that its Kafka transaction may");
        match self.timeout.longer() {
            Some(seconds) => ledger.write_timeout(&self.settings, Some(seconds)).err().unwrap_or_else(|| {
                outage(format_args!("{cause}, so the next try gets {seconds} s"))
                    .with_remedy("start the job again, if it does not try again by itself")
            }),
            // Another try at the same batch would end in the same way.
            None => finding(
                format_args!("{cause}: {}", error.cause()),
                "raise the sink's `transaction_timeout_seconds`, and the brokers' transaction.max.timeout.ms to match",
            ),
        }
    }

    /// The clients are slow to end, so the job waits for that only with TLS: the process may exit at once, and OpenSSL's exit
    /// handler would free what their threads use.
    fn disconnect(mut self) {
        self.output.producer.abort();
        if !self.settings.has_tls {
            drop(client::spawn(move || drop(self)));
        }
    }
}

/// Tables.
impl Session {
    fn current(&self, name: &TableName) -> Result<TableRecord> {
        self.state.current(&self.settings, name).cloned()
    }

    fn writer(&mut self, record: &TableRecord, table: &Arc<Table>) -> Result<TableWriter> {
        let topic = &self.state.topics[&record.target.topic];
        TableWriter::new(&self.settings, record, table, topic, &mut self.output.producer)
    }

    fn mark(&mut self, record: &TableRecord, table: &Arc<Table>, mark: Event<'_>) -> Result<()> {
        self.writer(record, table)?.mark(mark, &mut self.output)
    }

    fn write(&mut self, rows: Rows<'_>) -> Result<()> {
        let table = rows.table();
        let writer = match self.writers.get_mut(&table.name) {
            Some(writer) if writer.is_for(table) && !self.state.lost.contains(&table.name) => writer,
            _ => {
                let writer = self.writer(&self.current(&table.name)?, table)?;
                self.state.ledger.update(&table.name, |record| record.rows = ConsumerRows::Current);
                self.writers.entry(table.name.clone()).insert_entry(writer).into_mut()
            }
        };
        for Change { op, before, after, transaction, other_half, .. } in rows.changes() {
            writer.send(RowChange { op, before, after, transaction, other_half }, &mut self.output)?;
        }
        Ok(())
    }

    /// Records the table in the target that `prepare` has claimed. If it `is_copied`, consumers' earlier rows are removed.
    fn begin_table(&mut self, table: &Arc<Table>, is_copied: bool) -> Result<()> {
        let name = &table.name;
        let target = self.settings.target(name)?;
        let job = self.output.buffer.run.job();
        for other in self.state.ledger.tables().filter(|other| other.name != *name) {
            target
                .owner(job, name)
                .relation_to(other.target.owner(job, &other.name), self.settings.existing)?;
        }
        let topic = &self.state.topics[&target.topic];
        target.check_compaction(table, topic.is_compacted)?;
        let Some(&(claim, state::Claim { found, .. })) = self.state.claims.own(job, &target) else {
            return Err(outage(format_args!("another job has just taken the topic {}", target.topic)));
        };
        let mut new = TableRecord {
            name: name.clone(),
            target,
            claim,
            partitions: topic.partitions,
            is_keyless: table.is_keyless(),
            rows: if is_copied { ConsumerRows::None } else { ConsumerRows::Current },
            is_copying: is_copied,
            log: Some(Log::unknown(true)),
        };
        if is_copied {
            new.log = Some(self.remove_earlier_rows(&new, table, found)?);
        }
        self.mark(&new, table, if is_copied { Event::Schema(table) } else { Event::Inherit(table) })?;
        self.state.lost.remove(name);
        self.state.ledger.set_table(new);
        Ok(())
    }

    /// Makes way for a new copy, and returns its log.
    fn remove_earlier_rows(&mut self, new: &TableRecord, table: &Arc<Table>, found: Found) -> Result<Log> {
        let topic = &new.target.topic;
        let old = self.state.ledger.table(&new.name).cloned();
        if found == Found::Nothing && old.is_none() {
            // None of its records is under way, so a job with many tables need not wait for each.
            return Ok(Log::empty_at(self.state.first_offsets.get(topic).cloned().unwrap_or_default()));
        }
        // A partition that the new copy does not reach would wait for its end for ever.
        let mark_for = |old: &TableRecord| match old.used_partitions() == new.used_partitions() {
            true => Event::Recopy(table),
            false => Event::Drop(table),
        };
        if found != Found::Nothing && old.as_ref().is_none_or(|old| old.claim != new.claim) {
            // Rows that this job did not write may be in any partition.
            let log = Some(Log::unknown(false));
            let mut foreign =
                TableRecord { rows: ConsumerRows::Stale, is_keyless: false, log, ..new.clone() };
            foreign.target.layout.partition_by = PartitionBy::Key;
            let ends = self.cluster.ends_of(topic, new.partitions)?;
            self.remove_rows(&foreign, table, mark_for(&foreign), Some(ends))?;
        }
        let is_lost = self.state.lost.contains(&new.name);
        if let Some(mut old) = old.filter(|old| !is_lost || old.target.topic == *topic) {
            if is_lost {
                old.log = Some(Log::unknown(true));
            }
            if old.target.topic == *topic {
                old.partitions = old.partitions.min(new.partitions);
            }
            match if old.target == new.target { mark_for(&old) } else { Event::Drop(table) } {
                Event::Recopy(_) if old.rows == ConsumerRows::None => {}
                mark => self.remove_rows(&old, table, mark, None)?,
            }
        }
        self.empty_log(new)
    }

    fn discard(&mut self, table: &Arc<Table>) -> Result<()> {
        let is_lost = self.state.lost.remove(&table.name);
        match self.state.ledger.table(&table.name).cloned() {
            Some(record) if !is_lost => self.remove_rows(&record, table, Event::Drop(table), None)?,
            Some(record) if record.rows == ConsumerRows::Current => return Err(lost_records(&record)),
            _ => {}
        }
        self.state.ledger.remove_table(&table.name);
        Ok(())
    }

    /// Makes consumers forget a table's rows: by `mark` if they act on that, and otherwise by a delete for each row. `ends` is as
    /// for [`replay`](Self::replay).
    fn remove_rows(
        &mut self,
        record: &TableRecord,
        table: &Arc<Table>,
        mark: Event<'_>,
        ends: Option<Vec<i64>>,
    ) -> Result<()> {
        if !record.target.has_marks() && record.rows == ConsumerRows::None {
            return Ok(());
        }
        let name = &record.name;
        if record.target.has_marks() || self.settings.allow_truncate.matches(name) {
            return self.mark(record, table, mark);
        }
        tracing::info!(
            "reading the topic {} back, to send a delete for each row of {name}",
            record.target.topic
        );
        let mut replay = self.replay(record, ends)?;
        if let Some(why) = replay.fault(0) {
            return Err(cannot_delete(name, mark, &why));
        }
        let mut writer = self.writer(record, table)?;
        replay.visit(0, |held| writer.delete(&held, &mut self.output))
    }

    /// The log of a table whose rows have just been removed.
    fn empty_log(&mut self, record: &TableRecord) -> Result<Log> {
        self.output.producer.flush()?;
        self.cluster.ends_of(&record.target.topic, record.partitions).map(Log::empty_at)
    }

    /// The rows that consumers will hold of a table once the open transaction commits. Committed records count up to `ends`,
    /// or else up to the job's last.
    fn replay(&mut self, record: &TableRecord, ends: Option<Vec<i64>>) -> Result<Replay> {
        let topic = &record.target.topic;
        let committed = ends.or_else(|| self.state.ledger.ends().get(topic).cloned()).unwrap_or_default();
        let bounds = Bounds { committed, open: self.output.producer.uncommitted(topic)? };
        let replay = Replay::play(&self.cluster, &self.state.topics[topic], &[record], &bounds, &|| false)?;
        // That may have taken long, so the next records get a new time.
        self.begin().map(|()| replay)
    }

    /// Applies a schema change. Where the format has no record for one, each row that it changes gets an update.
    fn alter(&mut self, reshape: &Reshape) -> Result<()> {
        let name = &reshape.after().name;
        // A new schema comes before any more of its rows.
        if self.state.ledger.table(name).is_some_and(|record| record.rows == ConsumerRows::Stale) {
            return Ok(());
        }
        let record = self.current(name)?;
        let has_marks = record.target.has_marks();
        let change = ShapeChange::new(&self.settings.options, &record.target, reshape)?;
        if record.rows == ConsumerRows::None
            || change.keeps_keys && (has_marks || change.changed_columns.is_empty())
        {
            return self.mark(&record, reshape.after(), Event::Reshape(reshape));
        }
        if !change.keeps_keys || !self.settings.allow_reshape.matches(name) {
            let topic = &record.target.topic;
            tracing::info!("reading the topic {topic} back, to give the rows of {name} their new shape");
            let mut replay = self.replay(&record, None)?;
            let unreadable = replay.fault(0);
            // A new copy begins with a delete for each row, and those come from the topic too.
            let can_copy = unreadable.is_none() || has_marks || self.settings.allow_truncate.matches(name);
            let fault = match unreadable {
                None => change.find_fault(&mut replay, record.shapes())?,
                fault => fault,
            };
            match fault {
                None => return self.reshape_rows(record, reshape, &change, &mut replay),
                Some(why) if !reshape.is_provisional() => return Err(change.refusal(&why, can_copy)),
                // The comparison that follows corrects the rows, or else has the table copied again.
                Some(_) => {}
            }
        }
        self.state.ledger.update(name, |record| match change.keeps_keys {
            true => record.set_shapes(Shapes::Behind),
            false => record.rows = ConsumerRows::Stale,
        });
        Ok(())
    }

    /// Brings each row that consumers hold into the new shape.
    fn reshape_rows(
        &mut self,
        mut record: TableRecord,
        reshape: &Reshape,
        change: &ShapeChange<'_>,
        replay: &mut Replay,
    ) -> Result<()> {
        let has_marks = record.target.has_marks();
        let mut writer = self.writer(&record, reshape.after())?;
        writer.encoder.follow(&change.old_encoder);
        if has_marks {
            // Consumers of our own format get the rows under their new keys as a new copy.
            self.mark(&record, reshape.before(), Event::Recopy(reshape.before()))?;
            record.log = Some(self.empty_log(&record)?);
            writer.mark(Event::Schema(reshape.after()), &mut self.output)?;
        } else if !change.keeps_keys {
            // A row's new key may be another's old one.
            replay.visit(0, |held| writer.delete(&held, &mut self.output))?;
        }
        let op = if has_marks { Op::Read } else { Op::Insert };
        let mut room = Vec::new();
        replay.visit(0, |held| {
            let Ok(row) = change.row(&held, &mut room) else { unreachable!("each row was tried") };
            let added = RowChange { op, before: None, after: Some(row), transaction: None, other_half: None };
            match change.keeps_keys {
                true => writer.update(&held, row, &mut self.output),
                false => writer.send(added, &mut self.output),
            }
        })?;
        if has_marks && !record.is_copying {
            writer.mark(Event::Copied(reshape.after()), &mut self.output)?;
        }
        if !reshape.is_provisional() {
            record.set_shapes(Shapes::Current);
        }
        self.state.ledger.set_table(record);
        Ok(())
    }
}

fn cannot_delete(name: &TableName, mark: Event<'_>, why: &str) -> Error {
    let what = match mark {
        Event::Truncate(_) => "was truncated",
        Event::Recopy(_) => "is to be copied again",
        _ => "was dropped or moved",
    };
    let error =
        refusal(format_args!("{name} {what}, and the job cannot send a delete for each of its rows: {why}"));
    let lead = format!(
        "add \"{name}\" to the sink's `allow_truncate` once its consumers act on a truncate record or will be rebuilt"
    );
    if matches!(mark, Event::Drop(_)) { error.with_remedy(lead) } else { error.with_parking_of(name, lead) }
}
