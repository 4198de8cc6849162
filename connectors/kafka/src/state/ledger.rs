//! One job's records: its last batch, its tables, and how far it has filled each topic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use plimsoll_engine::{BatchId, Result, TableName};
use serde::{Deserialize, Serialize};

use super::{PARTITIONS, Seat, decode, encode};
use crate::PartitionBy;
use crate::client::{Cluster, Message, Outlet, Reader};
use crate::partition::partition;
use crate::settings::Settings;

const SURVEY_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Head {
    /// The newest run that has opened the sink.
    pub(crate) epoch: u64,
    pub(crate) batch: Option<BatchId>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Ends {
    ends: Vec<i64>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Timeout {
    seconds: u32,
}

/// What consumers hold of a table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Rows {
    None,
    Current,
    /// Rows that the job no longer keeps up. They are told so when the new copy begins.
    Stale,
}

/// A table as of its last schema.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Held {
    pub(crate) name: TableName,
    pub(crate) seat: Seat,
    /// The offset of the claim by which it has that seat.
    pub(crate) claim: i64,
    /// How many the topic had. Using later ones would send a key's records down two of them, in no order.
    pub(crate) partitions: usize,
    pub(crate) is_keyless: bool,
    pub(crate) rows: Rows,
    /// Whether its copy has yet to end.
    pub(crate) is_copying: bool,
    /// A record that was stored without it gets it with the job's next batch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) log: Option<Log>,
}

/// How far a table's records account for the rows that consumers hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Log {
    /// For each partition, an offset below which no record matters any more. One that is not listed is 0.
    pub(crate) starts: Vec<i64>,
    /// Whether consumers may hold rows that no record shows: from before the job, or from records that were lost.
    pub(crate) is_partial: bool,
    pub(crate) shapes: Shapes,
}

/// Whether the records have kept up with the table's changes of shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Shapes {
    Current,
    /// Consumers were left to follow one by themselves.
    Behind,
    Unknown,
}

impl Log {
    /// For a table of which consumers hold no rows as of `starts`.
    pub(crate) fn empty_at(starts: Vec<i64>) -> Self {
        Self { starts, is_partial: false, shapes: Shapes::Current }
    }

    pub(crate) fn unknown(is_partial: bool) -> Self {
        Self { starts: Vec::new(), is_partial, shapes: Shapes::Unknown }
    }
}

impl Held {
    /// Whether the job must stop as soon as the topic is lost. Any other table is stopped by its next event instead: the job
    /// may park it or copy it again with no word to the sink, and must be able to commit that.
    pub(crate) fn needs_topic(&self) -> bool {
        self.rows == Rows::Current || self.rows == Rows::None && !self.is_copying
    }

    pub(crate) fn start(&self, partition: usize) -> i64 {
        self.log.as_ref().and_then(|log| log.starts.get(partition)).copied().unwrap_or(0)
    }

    /// The partitions that its records may go to.
    pub(crate) fn used_partitions(&self) -> Range<usize> {
        if self.seat.layout.partition_by == PartitionBy::Key && !self.is_keyless {
            return 0..self.partitions;
        }
        let only = partition(self.seat.place.to_string().as_bytes(), self.partitions);
        only..only + 1
    }

    /// Fails unless another of the job's tables can have `seat` beside this one.
    pub(crate) fn check_leaves_room(&self, seat: &Seat, name: &TableName) -> Result<()> {
        seat.check_beside(&self.seat, name).map_err(|error| {
            let lead = format!(
                "route it elsewhere, merge both with the same `origin` and format, \
                 name {} in `drop_removed` if it is not captured any more",
                self.name
            );
            error.with_parking_of(name, lead)
        })
    }
}

pub(crate) struct Ledger {
    job: u64,
    next_offset: i64,
    pub(crate) head: Head,
    /// The timeout that its transactions need, if a batch has outlasted the usual one.
    pub(crate) timeout_seconds: Option<u32>,
    tables: BTreeMap<TableName, Held>,
    ends: BTreeMap<String, Vec<i64>>,
    /// Each record that is still to be written, with its value unless it is deleted.
    unwritten: BTreeMap<String, Option<Vec<u8>>>,
}

impl Ledger {
    pub(crate) fn new(job: u64) -> Self {
        let (tables, ends, unwritten) = Default::default();
        Self { job, next_offset: 0, head: Head::default(), timeout_seconds: None, tables, ends, unwritten }
    }

    fn partition(&self) -> usize {
        1 + (self.job % (PARTITIONS as u64 - 1)) as usize
    }

    /// Reads what is in sight. It does not wait for an open transaction, and so may miss later batches.
    pub(crate) fn glance(&mut self, reader: &Reader) -> Result<()> {
        self.read(reader, reader.stable_end(self.partition())?)
    }

    /// Reads all that has been committed.
    pub(crate) fn catch_up(&mut self, cluster: &Cluster, reader: &Reader) -> Result<()> {
        self.read(reader, reader.true_end(cluster, self.partition())?)
    }

    /// Reads for someone who fences nobody. The job may have crashed in a transaction, which only its next run ends.
    /// Returns whether it has seen every batch.
    pub(crate) fn survey(&mut self, cluster: &Cluster, reader: &Reader) -> Result<bool> {
        match reader.true_end_within(cluster, self.partition(), SURVEY_PATIENCE)? {
            Some(end) => self.read(reader, end).map(|()| true),
            None => {
                tracing::warn!(
                    "a transaction is open in the state topic, and may hide the job's last batches"
                );
                self.glance(reader).map(|()| false)
            }
        }
    }

    fn read(&mut self, reader: &Reader, end: i64) -> Result<()> {
        let (lead, mut last) = (format!("{:016x}/", self.job), BTreeMap::new());
        let timeout_key = self.timeout_key();
        reader.read(self.partition(), &mut self.next_offset, end, |_, key, value| {
            if key == timeout_key.as_bytes() {
                let timeout = value.map(|value| decode::<Timeout>(&timeout_key, value)).transpose()?;
                self.timeout_seconds = timeout.map(|timeout| timeout.seconds);
            } else if let Some(key) = key.strip_prefix(lead.as_bytes()) {
                last.insert(String::from_utf8_lossy(key).into_owned(), value.map(<[u8]>::to_vec));
            }
            Ok(())
        })?;
        for (key, value) in last {
            match (key.split_once('/'), value) {
                (Some(("table", _)), Some(value)) => {
                    let held: Held = decode(&key, &value)?;
                    self.tables.insert(held.name.clone(), held);
                }
                (Some(("table", _)), None) => self.tables.retain(|name, _| table_key(name) != key),
                (Some(("ends", topic)), Some(value)) => {
                    self.ends.insert(topic.to_owned(), decode::<Ends>(&key, &value)?.ends);
                }
                (Some(("ends", topic)), None) => drop(self.ends.remove(topic)),
                (_, value) => self.head = decode(&key, &value.unwrap_or_default())?,
            }
        }
        Ok(())
    }

    pub(crate) fn tables(&self) -> impl Iterator<Item = &Held> {
        self.tables.values()
    }

    pub(crate) fn topics(&self) -> BTreeSet<&str> {
        self.tables().map(|held| &*held.seat.topic).collect()
    }

    pub(crate) fn table(&self, name: &TableName) -> Option<&Held> {
        self.tables.get(name)
    }

    pub(crate) fn set_table(&mut self, held: Held) {
        self.unwritten.insert(table_key(&held.name), Some(encode(&held)));
        self.tables.insert(held.name.clone(), held);
    }

    pub(crate) fn set_rows(&mut self, name: &TableName, rows: Rows) {
        if let Some(held) = self.tables.get(name).filter(|held| held.rows != rows) {
            self.set_table(Held { rows, ..held.clone() });
        }
    }

    pub(crate) fn set_copying(&mut self, name: &TableName, is_copying: bool) {
        if let Some(held) = self.tables.get(name) {
            self.set_table(Held { is_copying, ..held.clone() });
        }
    }

    pub(crate) fn set_log(&mut self, name: &TableName, log: Log) {
        if let Some(held) = self.tables.get(name) {
            self.set_table(Held { log: Some(log), ..held.clone() });
        }
    }

    pub(crate) fn remove_table(&mut self, name: &TableName) {
        self.tables.remove(name);
        self.unwritten.insert(table_key(name), None);
    }

    /// For each topic and partition, the offset after the job's last record.
    pub(crate) fn ends(&self) -> &BTreeMap<String, Vec<i64>> {
        &self.ends
    }

    pub(crate) fn set_ends(&mut self, topic: &str, ends: Vec<i64>) {
        self.unwritten.insert(format!("ends/{topic}"), Some(encode(&Ends { ends: ends.clone() })));
        self.ends.insert(topic.to_owned(), ends);
    }

    pub(crate) fn remove_ends(&mut self, topic: &str) {
        if self.ends.remove(topic).is_some() {
            self.unwritten.insert(format!("ends/{topic}"), None);
        }
    }

    pub(crate) fn set_head(&mut self, head: Head) {
        self.unwritten.insert("head".to_owned(), Some(encode(&head)));
        self.head = head;
    }

    fn timeout_key(&self) -> String {
        format!("timeout/{:016x}", self.job)
    }

    /// Writes it at once, outside any transaction, since the job's own has just failed.
    pub(crate) fn write_timeout(&mut self, settings: &Settings, seconds: Option<u32>) -> Result<()> {
        let (key, value) = (self.timeout_key(), seconds.map(|seconds| encode(&Timeout { seconds })));
        let mut outlet = Outlet::plain(settings)?;
        let topic = outlet.topic(&settings.options.state_topic);
        let message = Message { key: Some(key.as_bytes()), value: value.as_deref(), header: None };
        outlet.send(topic, self.partition(), &message)?;
        self.timeout_seconds = seconds;
        outlet.flush()
    }

    /// Adds what has changed to the open transaction.
    pub(crate) fn write(&mut self, outlet: &mut Outlet, state_topic: &str) -> Result<()> {
        let topic = outlet.topic(state_topic);
        for (key, value) in std::mem::take(&mut self.unwritten) {
            let key = format!("{:016x}/{key}", self.job);
            let message = Message { key: Some(key.as_bytes()), value: value.as_deref(), header: None };
            outlet.send(topic, self.partition(), &message)?;
        }
        Ok(())
    }
}

fn table_key(name: &TableName) -> String {
    format!("table/{}", serde_json::json!([name.database, name.table]))
}
