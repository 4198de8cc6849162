//! Reads the records of one topic.

use std::time::{Duration, Instant};

use plimsoll_engine::{Backoff, Error, Result};
use plimsoll_kit::sink::outage;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message, Offset, TopicPartitionList};

use super::cluster::offsets;
use super::errors::{Listener, failure};
use super::{CALL_TIMEOUT, with_retries};
use crate::settings::Settings;

/// Which records a reader is shown.
#[derive(Clone, Copy)]
pub(crate) enum Isolation {
    Committed,
    /// Also those of transactions that are open or were aborted.
    Uncommitted,
}

pub(crate) struct Reader {
    consumer: BaseConsumer<Listener>,
    topic: String,
}

impl Reader {
    pub(crate) fn new(settings: &Settings, topic: &str, isolation: Isolation) -> Result<Self> {
        let level = match isolation {
            Isolation::Committed => "read_committed",
            Isolation::Uncommitted => "read_uncommitted",
        };
        let config = settings.client(&[
            ("isolation.level", level),
            // The client wants a group, though it joins none and stores no offset.
            ("group.id", "plimsoll"),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            ("fetch.wait.max.ms", "5"),
            ("fetch.error.backoff.ms", "20"),
            // The client fetches ahead by this much, and looks again that often.
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.queue.backoff.ms", "5"),
            // A broker sends a record of any size whole.
            ("receive.message.max.bytes", "2000000000"),
        ]);
        let consumer = config.create_with_context(Listener::default());
        let consumer = consumer.map_err(|error| failure("connect to Kafka", &error))?;
        Ok(Self { consumer, topic: topic.to_owned() })
    }

    /// The offset below which every transaction has ended.
    pub(crate) fn stable_end(&self, partition: usize) -> Result<i64> {
        Ok(with_retries(|| offsets(&self.consumer, &[(&self.topic, partition)], Offset::End))?[0])
    }

    /// Waits until every transaction below `end` has ended. A consumer is shown nothing beyond the start of an open one, so
    /// one job's crash could otherwise hide another's last batch.
    pub(crate) fn wait_for(&self, partition: usize, end: i64) -> Result<()> {
        self.becomes_stable(partition, end, CALL_TIMEOUT)?.then_some(()).ok_or_else(|| self.left_open())
    }

    /// Whether that happens within `limit`.
    pub(crate) fn becomes_stable(&self, partition: usize, end: i64, limit: Duration) -> Result<bool> {
        let start = Instant::now();
        let mut backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(50));
        while self.stable_end(partition)? < end {
            if start.elapsed() > limit {
                return Ok(false);
            }
            std::thread::sleep(backoff.next_delay());
        }
        Ok(true)
    }

    pub(crate) fn left_open(&self) -> Error {
        outage(format_args!("a job has left a transaction open in the topic {}", self.topic))
            .with_remedy("start that job again, or wait until its transaction times out")
    }

    /// Gives `take` the offset, key and value of each record from `next` up to `end`, which is stable, and moves `next` on.
    pub(crate) fn read(
        &self,
        partition: usize,
        next: &mut i64,
        end: i64,
        mut take: impl FnMut(i64, &[u8], Option<&[u8]>) -> Result<()>,
    ) -> Result<()> {
        if *next >= end {
            return Ok(());
        }
        let failed = |error| failure(format_args!("read the topic {}", self.topic), &error);
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(&self.topic, partition as i32, Offset::Offset(*next)).map_err(failed)?;
        self.consumer.assign(&list).map_err(failed)?;
        let mut progress = Instant::now();
        loop {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) if message.offset() >= end => break,
                Some(Ok(message)) => {
                    take(message.offset(), message.key().unwrap_or_default(), message.payload())?;
                    progress = Instant::now();
                    if message.offset() + 1 == end {
                        break;
                    }
                }
                // The last offsets may hold no record: a transaction's end, or what was aborted.
                Some(Err(KafkaError::PartitionEOF(ended))) if ended == partition as i32 => break,
                Some(Err(
                    KafkaError::PartitionEOF(_)
                    | KafkaError::MessageConsumption(Code::GroupAuthorizationFailed),
                ))
                | None => {}
                Some(Err(error)) => return Err(failed(error)),
            }
            if progress.elapsed() > CALL_TIMEOUT {
                return Err(outage(format_args!("Kafka does not send the topic {}", self.topic)));
            }
        }
        *next = end;
        self.consumer.unassign().map_err(failed)
    }
}
