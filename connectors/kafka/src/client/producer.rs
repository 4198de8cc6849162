//! A producer that holds a bounded amount, and knows where each partition that it writes to ends.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use plimsoll_engine::{Error, Result};
use plimsoll_kit::sink::outage;
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig,
};
use rdkafka::{ClientContext, Message as _};

use super::errors::{classify, failure, lock};
use super::{CALL_TIMEOUT, RETRY_TIMEOUT};
use crate::Compression;
use crate::settings::Settings;

/// The size up to which records are sent together, unless a topic takes less. The client has one request for a partition
/// under way at a time, so this is nearly all that a topic takes by default.
pub(crate) const BATCH_BYTES: usize = 960 << 10;
const QUEUE_MAX_BYTES: usize = 8 << 20;
/// About what the client keeps for a record beside its value.
const RECORD_BYTES: usize = 256;
const SERVE_EVERY_RECORDS: usize = 1024;
const POLL_PAUSE: Duration = Duration::from_micros(500);

#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) value: Option<&'a [u8]>,
    pub(crate) header: Option<(&'a str, &'a [u8])>,
}

/// A key in the state topic, and its value unless it is deleted.
pub(crate) type StateRecord = (String, Option<Vec<u8>>);

#[derive(Default)]
struct Deliveries(Mutex<Delivered>);

#[derive(Default)]
struct Delivered {
    bytes: usize,
    /// For each partition, the offset after the last record that it is known to hold.
    ends: Vec<Vec<i64>>,
    /// For each topic and partition, the first offset of the open transaction.
    firsts: BTreeMap<(usize, usize), i64>,
    /// The topics that put a record where they had one already.
    rewound: BTreeSet<usize>,
    failure: Option<Error>,
}

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    /// The topic's number.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, topic: usize) {
        let delivered = &mut *lock(&self.0);
        let (Ok(message) | Err((_, message))) = result;
        delivered.bytes += message.payload_len() + RECORD_BYTES;
        if let Err((error, _)) = result {
            delivered
                .failure
                .get_or_insert_with(|| failure(format_args!("write to {}", message.topic()), error));
            return;
        }
        let ends = &mut delivered.ends[topic];
        let partition = message.partition() as usize;
        if ends.len() <= partition {
            ends.resize(partition + 1, 0);
        }
        if message.offset() >= ends[partition] {
            ends[partition] = message.offset() + 1;
            delivered.firsts.entry((topic, partition)).or_insert(message.offset());
        } else if message.offset() < 0 {
            // That may happen to a record that was sent twice. The job could not find it again.
            let cause = format_args!("Kafka does not say where it has put a record of {}", message.topic());
            delivered.failure.get_or_insert_with(|| outage(cause));
        } else {
            delivered.rewound.insert(topic);
            let cause = format_args!("the topic {} has lost records that the job gave it", message.topic());
            delivered.failure = Some(outage(cause));
        }
    }
}

pub(crate) struct Producer {
    client: BaseProducer<Deliveries>,
    /// By their numbers. The first is the state topic.
    topics: Vec<String>,
    /// The size up to which it sends records together.
    pub(crate) batch_bytes: usize,
    sent_bytes: usize,
    /// What has been sent since deliveries were last taken.
    unserved_records: usize,
    unserved_bytes: usize,
    /// When the open transaction began.
    begun: Option<Instant>,
    /// The time that records bear. With none, the client reads the clock for each.
    stamp_ms: Option<i64>,
}

impl Producer {
    /// Writes records to a partition of the state topic at once, outside any transaction.
    pub(crate) fn write_state(settings: &Settings, partition: usize, records: &[StateRecord]) -> Result<()> {
        if records.is_empty() {
            return Ok(());
        }
        let mut producer =
            Self::new(settings, &[("acks", "all"), ("max.in.flight", "1"), ("linger.ms", "0")])?;
        producer.send_state(partition, records)?;
        producer.flush()
    }

    /// The job's producer. Once this returns, every earlier one is fenced, and its transaction has been decided.
    pub(crate) fn fencing(
        settings: &Settings,
        job: u64,
        batch_bytes: usize,
        timeout_seconds: u32,
    ) -> Result<Self> {
        let compression = match settings.options.compression {
            Compression::None => "none",
            Compression::Gzip => "gzip",
            Compression::Snappy => "snappy",
            Compression::Lz4 => "lz4",
        };
        let mut producer = Self::new(
            settings,
            &[
                ("transactional.id", &format!("plimsoll-{job:016x}")),
                ("transaction.timeout.ms", &(timeout_seconds * 1000).to_string()),
                ("compression.type", compression),
                ("batch.size", &batch_bytes.to_string()),
                // The client's thread spins while a record is overdue and its partition has a request under way. A longer
                // wait would spare that, but it stalls a full queue over many partitions, since `flush` seldom ends it.
                ("linger.ms", "10"),
            ],
        )?;
        producer.batch_bytes = batch_bytes;
        producer
            .client
            .init_transactions(CALL_TIMEOUT)
            .map_err(|error| failure("begin Kafka transactions", &error))?;
        Ok(producer)
    }

    fn new(settings: &Settings, own: &[(&str, &str)]) -> Result<Self> {
        // Each topic has its own limit on a record, and `send` bounds the queue.
        let unbounded = [("message.max.bytes", "1000000000"), ("queue.buffering.max.kbytes", "2147483647")];
        let mut config = settings.client(&[own, &unbounded].concat());
        config.set("queue.buffering.max.messages", "0");
        let client = config.create_with_context(Deliveries::default());
        let mut producer = Self {
            client: client.map_err(|error| failure("connect to Kafka", &error))?,
            topics: Vec::new(),
            batch_bytes: 0,
            sent_bytes: 0,
            unserved_records: 0,
            unserved_bytes: 0,
            begun: None,
            stamp_ms: None,
        };
        producer.topic(&settings.options.state_topic);
        producer.learn_topics()?;
        Ok(producer)
    }

    /// Spares the first record for a topic a wait for the client's next round of questions.
    pub(crate) fn learn_topics(&self) -> Result<()> {
        let found = self.client.client().fetch_metadata(None, RETRY_TIMEOUT);
        found.map(drop).map_err(|error| failure("list Kafka's topics", &error))
    }

    /// The number by which records are sent to this topic.
    pub(crate) fn topic(&mut self, name: &str) -> usize {
        self.topics.iter().position(|known| known == name).unwrap_or_else(|| {
            self.topics.push(name.to_owned());
            lock(&self.client.context().0).ends.push(Vec::new());
            self.topics.len() - 1
        })
    }

    /// From here on, a record that lands below one of these ends fails its transaction.
    pub(crate) fn expect_ends(&mut self, name: &str, ends: Vec<i64>) {
        let topic = self.topic(name);
        lock(&self.client.context().0).ends[topic] = ends;
    }

    /// The ends of the tables' topics that the open transaction has written to.
    pub(crate) fn grown(&self) -> BTreeMap<String, Vec<i64>> {
        let Delivered { ends, firsts, .. } = &*lock(&self.client.context().0);
        let grown = BTreeSet::from_iter(firsts.range((1, 0)..).map(|(&(topic, _), _)| topic));
        grown.into_iter().map(|topic| (self.topics[topic].clone(), ends[topic].clone())).collect()
    }

    /// For each partition of the topic that the open transaction has written to, the offsets that hold its records.
    pub(crate) fn uncommitted(&mut self, name: &str) -> Result<BTreeMap<usize, Range<i64>>> {
        self.flush()?;
        let topic = self.topic(name);
        let Delivered { ends, firsts, .. } = &*lock(&self.client.context().0);
        let own = firsts.range((topic, 0)..(topic + 1, 0));
        Ok(own.map(|(&(_, partition), &first)| (partition, first..ends[topic][partition])).collect())
    }

    pub(crate) fn rewound(&self) -> Vec<String> {
        lock(&self.client.context().0).rewound.iter().map(|topic| self.topics[*topic].clone()).collect()
    }

    /// Opens a transaction unless one is open. The records that follow bear the time `now_ms`.
    pub(crate) fn begin(&mut self, now_ms: i64) -> Result<()> {
        self.stamp_ms = Some(now_ms);
        if self.begun.is_none() {
            self.client
                .begin_transaction()
                .map_err(|error| self.failed("begin a Kafka transaction", &error))?;
            self.begun = Some(Instant::now());
        }
        Ok(())
    }

    /// How long the transaction has been open, if one is.
    pub(crate) fn age(&self) -> Option<Duration> {
        self.begun.map(|begun| begun.elapsed())
    }

    pub(crate) fn send(&mut self, topic: usize, partition: usize, message: &Message<'_>) -> Result<()> {
        let header =
            |(key, value)| OwnedHeaders::new_with_capacity(1).insert(Header { key, value: Some(value) });
        let record = BaseRecord {
            topic: &self.topics[topic],
            partition: Some(partition as i32),
            key: message.key,
            payload: message.value,
            headers: message.header.map(header),
            timestamp: self.stamp_ms,
            delivery_opaque: topic,
        };
        if let Err((error, _)) = self.client.send(record) {
            return Err(self.failed(&format!("write to {}", self.topics[topic]), &error));
        }
        let bytes = message.value.map_or(0, <[u8]>::len) + RECORD_BYTES;
        self.sent_bytes += bytes;
        self.unserved_bytes += bytes;
        self.unserved_records += 1;
        if self.unserved_records >= SERVE_EVERY_RECORDS || self.unserved_bytes >= QUEUE_MAX_BYTES / 8 {
            self.unserved_records = 0;
            self.unserved_bytes = 0;
            self.serve_until(QUEUE_MAX_BYTES)?;
        }
        Ok(())
    }

    /// Sends records to a partition of the state topic.
    pub(crate) fn send_state(&mut self, partition: usize, records: &[StateRecord]) -> Result<()> {
        records.iter().try_for_each(|(key, value)| {
            let message = Message { key: Some(key.as_bytes()), value: value.as_deref(), header: None };
            self.send(0, partition, &message)
        })
    }

    /// Returns once the brokers hold every record sent.
    pub(crate) fn flush(&mut self) -> Result<()> {
        self.serve_until(0)
    }

    /// Takes delivery reports until at most `queued_max_bytes` lack one. The client's own waits run their full length.
    fn serve_until(&self, queued_max_bytes: usize) -> Result<()> {
        let mut progress = Instant::now();
        let mut last_bytes = None;
        let mut pauses = 0;
        loop {
            self.client.poll(Duration::ZERO);
            let delivered = lock(&self.client.context().0);
            delivered.failure.clone().map_or(Ok(()), Err)?;
            let queued_bytes = self.sent_bytes - delivered.bytes;
            drop(delivered);
            if last_bytes.replace(queued_bytes) != Some(queued_bytes) {
                progress = Instant::now();
                continue;
            }
            if queued_bytes <= queued_max_bytes {
                return Ok(());
            }
            if progress.elapsed() > CALL_TIMEOUT {
                return Err(outage(format_args!(
                    "Kafka has taken no record for {} s",
                    CALL_TIMEOUT.as_secs()
                )));
            }
            // This ends the wait for more records to send along, though only if a broker's thread wakes in time.
            if queued_max_bytes == 0 && pauses < 8 {
                drop(self.client.flush(Duration::ZERO));
            }
            pauses += 1;
            std::thread::sleep(if pauses < 200 { POLL_PAUSE } else { 10 * POLL_PAUSE });
        }
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        self.flush()?;
        self.client
            .commit_transaction(CALL_TIMEOUT)
            .map_err(|error| self.failed("commit a Kafka transaction", &error))?;
        self.begun = None;
        lock(&self.client.context().0).firsts.clear();
        Ok(())
    }

    /// Frees consumers from waiting for the open transaction. If it fails, the next run or the timeout does that.
    pub(crate) fn abort(&mut self) {
        if self.begun.take().is_some() {
            self.client.purge(PurgeConfig::default().queue());
            drop(self.client.flush(Duration::from_secs(1)));
            drop(self.client.abort_transaction(Duration::from_secs(2)));
        }
    }

    /// A call on a producer that has failed says only that, so the first failure is looked for.
    fn failed(&self, doing: &str, error: &KafkaError) -> Error {
        self.client.poll(Duration::from_millis(20));
        match self.client.client().fatal_error() {
            Some((code, why)) => classify(doing, code, why),
            None => lock(&self.client.context().0).failure.clone().unwrap_or_else(|| failure(doing, error)),
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        self.abort();
    }
}
