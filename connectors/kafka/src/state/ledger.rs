//! One job's records: its last batch, its tables, and how far it has filled each topic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use plimsoll_engine::{BatchId, Result, TableName};
use plimsoll_kit::sink::{CopyState, StoredTable};
use serde::{Deserialize, Serialize};

use super::{PARTITIONS, Target, decode, encode};
use crate::PartitionBy;
use crate::client::{Cluster, Producer};
use crate::partition::partition;
use crate::settings::Settings;

const INSPECT_TIMEOUT: Duration = Duration::from_secs(3);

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
pub(crate) enum ConsumerRows {
    None,
    Current,
    /// Rows that the job no longer keeps up. They are told so when the new copy begins.
    Stale,
}

/// A table as of its last schema.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub(crate) name: TableName,
    #[serde(rename = "seat")]
    pub(crate) target: Target,
    /// The offset of the claim by which it has that target.
    pub(crate) claim: i64,
    /// How many the topic had. Using later ones would send a key's records down two of them, in no order.
    pub(crate) partitions: usize,
    pub(crate) is_keyless: bool,
    pub(crate) rows: ConsumerRows,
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

impl TableRecord {
    /// Whether the job must stop as soon as the topic is lost. Any other table is stopped by its next event instead: the job
    /// may park it or copy it again without telling the sink, and must be able to commit that.
    pub(crate) fn needs_topic(&self) -> bool {
        self.rows == ConsumerRows::Current || self.rows == ConsumerRows::None && !self.is_copying
    }

    pub(crate) fn shapes(&self) -> Shapes {
        self.log.as_ref().map_or(Shapes::Unknown, |log| log.shapes)
    }

    pub(crate) fn set_shapes(&mut self, shapes: Shapes) {
        self.log.iter_mut().for_each(|log| log.shapes = shapes);
    }

    pub(crate) fn start(&self, partition: usize) -> i64 {
        self.log.as_ref().and_then(|log| log.starts.get(partition)).copied().unwrap_or(0)
    }

    /// The partitions that its records may go to.
    pub(crate) fn used_partitions(&self) -> Range<usize> {
        if self.target.layout.partition_by == PartitionBy::Key && !self.is_keyless {
            return 0..self.partitions;
        }
        let only = partition(self.target.place.to_string().as_bytes(), self.partitions);
        only..only + 1
    }

    /// What the sink layer is told. A table that the sink has made stale by itself stays live there until the job retires it.
    pub(crate) fn stored(&self) -> StoredTable {
        let stage = match (self.is_copying, self.rows) {
            (true, ConsumerRows::Stale) => CopyState::Stale,
            (true, _) => CopyState::Copying,
            (false, _) => CopyState::Live,
        };
        StoredTable::new(self.name.clone(), stage, self.target.place.clone())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Ledger {
    pub(crate) job: u64,
    next_offset: i64,
    pub(crate) head: Head,
    /// The timeout that its transactions need, if a batch has outlasted the usual one.
    pub(crate) timeout_seconds: Option<u32>,
    tables: BTreeMap<TableName, TableRecord>,
    ends: BTreeMap<String, Vec<i64>>,
    /// Each record that is still to be written, with its value unless it is deleted.
    unwritten: BTreeMap<String, Option<Vec<u8>>>,
}

impl Ledger {
    pub(crate) fn new(job: u64) -> Self {
        Self { job, ..Self::default() }
    }

    fn partition(&self) -> usize {
        1 + (self.job % (PARTITIONS as u64 - 1)) as usize
    }

    /// Reads up to the first open transaction, and so may miss later batches.
    pub(crate) fn read_stable(&mut self, cluster: &Cluster) -> Result<()> {
        self.read(cluster, cluster.state.stable_end(self.partition())?)
    }

    /// Reads all that has been committed.
    pub(crate) fn catch_up(&mut self, cluster: &Cluster) -> Result<()> {
        let end = cluster.state_end(self.partition())?;
        cluster.state.wait_for(self.partition(), end)?;
        self.read(cluster, end)
    }

    /// Reads for someone who fences nobody. The job may have crashed in a transaction, which only its next run ends.
    /// Returns whether it has seen every batch.
    pub(crate) fn inspect(&mut self, cluster: &Cluster) -> Result<bool> {
        let end = cluster.state_end(self.partition())?;
        if cluster.state.becomes_stable(self.partition(), end, INSPECT_TIMEOUT)? {
            return self.read(cluster, end).map(|()| true);
        }
        tracing::warn!("a transaction is open in the state topic, and may hide the job's last batches");
        self.read_stable(cluster).map(|()| false)
    }

    fn read(&mut self, cluster: &Cluster, end: i64) -> Result<()> {
        let lead = format!("{:016x}/", self.job);
        let mut last = BTreeMap::new();
        let timeout_key = self.timeout_key();
        cluster.state.read(self.partition(), &mut self.next_offset, end, |_, key, value| {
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
                    let record: TableRecord = decode(&key, &value)?;
                    self.tables.insert(record.name.clone(), record);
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

    pub(crate) fn tables(&self) -> impl Iterator<Item = &TableRecord> {
        self.tables.values()
    }

    pub(crate) fn topics(&self) -> BTreeSet<&str> {
        self.tables().map(|record| &*record.target.topic).collect()
    }

    pub(crate) fn table(&self, name: &TableName) -> Option<&TableRecord> {
        self.tables.get(name)
    }

    pub(crate) fn set_table(&mut self, record: TableRecord) {
        self.unwritten.insert(table_key(&record.name), Some(encode(&record)));
        self.tables.insert(record.name.clone(), record);
    }

    /// Changes the table's record, if it has one.
    pub(crate) fn update(&mut self, name: &TableName, change: impl FnOnce(&mut TableRecord)) {
        let Some(record) = self.tables.get_mut(name) else { return };
        let before = record.clone();
        change(record);
        if *record != before {
            self.unwritten.insert(table_key(name), Some(encode(record)));
        }
    }

    pub(crate) fn update_all(&mut self, change: impl Fn(&mut TableRecord)) {
        Vec::from_iter(self.tables.keys().cloned()).iter().for_each(|name| self.update(name, &change));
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
        let record = (self.timeout_key(), seconds.map(|seconds| encode(&Timeout { seconds })));
        self.timeout_seconds = seconds;
        Producer::write_state(settings, self.partition(), &[record])
    }

    /// Adds what has changed to the open transaction.
    pub(crate) fn write(&mut self, producer: &mut Producer) -> Result<()> {
        let unwritten = std::mem::take(&mut self.unwritten).into_iter();
        let records =
            Vec::from_iter(unwritten.map(|(key, value)| (format!("{:016x}/{key}", self.job), value)));
        producer.send_state(self.partition(), &records)
    }
}

fn table_key(name: &TableName) -> String {
    format!("table/{}", serde_json::json!([name.database, name.table]))
}
