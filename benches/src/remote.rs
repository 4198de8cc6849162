//! The servers that contenders write to, and the check of what has arrived there.

use std::time::{Duration, Instant};

use plimsoll_tests::{Broker, OpenSearch, PASSWORD, PostgresServer, RedisServer};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::Result;
use crate::delivery::{Format, Orders};
use crate::figures::System;
use crate::job::Job;
use crate::source::Source;

const READ_MAX: Duration = Duration::from_secs(600);

/// A new server, as durable as it comes. Redis, which comes with nothing durable, syncs each write.
#[derive(Debug)]
pub enum Remote {
    /// With the number of the run, which its topic bears.
    Kafka(Broker, u32),
    MySql(Source),
    Postgres(PostgresServer),
    Redis(RedisServer),
    Search(OpenSearch),
}

impl Remote {
    pub fn start(system: System) -> Result<Self> {
        Ok(match system {
            System::Kafka => Self::Kafka(Broker::for_benchmark(), 0),
            System::MySql => {
                let target = Source::start(2)?;
                target.server.run("GRANT ALL ON *.* TO cdc@'%'");
                target.settle();
                Self::MySql(target)
            }
            System::Postgres => {
                Self::Postgres(PostgresServer::start(&["shared_buffers=2GB", "max_wal_size=2GB"]))
            }
            System::Redis => {
                Self::Redis(RedisServer::start(&["--appendonly", "yes", "--appendfsync", "always"]))
            }
            System::Search => {
                Self::Search(OpenSearch::start_with(&["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC"], &[]))
            }
        })
    }

    /// An empty sink for the next run. A broker is kept, since a new one spends a third of a run compiling its own code.
    pub fn renew(self, system: System) -> Result<Self> {
        if let Self::Kafka(broker, run) = self {
            return Ok(Self::Kafka(broker, run + 1));
        }
        drop(self);
        Self::start(system)
    }

    /// What the names of its topics begin with.
    pub fn prefix(&self) -> Option<String> {
        if let Self::Kafka(_, run) = self { Some(format!("bench{run}")) } else { None }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Kafka(broker, _) => broker.port,
            Self::MySql(target) => target.server.port,
            Self::Postgres(server) => server.port,
            Self::Redis(server) => server.port,
            Self::Search(server) => server.port,
        }
    }

    /// The body of Plimsoll's `[sink]`.
    pub fn config(&self, kafka_format: &str) -> String {
        let more =
            self.prefix().map(|prefix| format!("format = \"{kafka_format}\"\nprefix = \"{prefix}\"\n"));
        let (kind, scheme) = match self {
            Self::Kafka(..) => ("kafka", "kafka://".to_owned()),
            Self::MySql(_) => ("mysql", format!("mysql://cdc:{PASSWORD}@")),
            Self::Postgres(server) => return format!("kind = \"postgres\"\nurl = \"{}\"\n", server.url()),
            Self::Redis(_) => ("redis", "redis://".to_owned()),
            Self::Search(_) => ("opensearch", "http://".to_owned()),
        };
        let query = if matches!(self, Self::MySql(_)) { "?ssl-mode=disabled" } else { "" };
        format!(
            "kind = \"{kind}\"\nurl = \"{scheme}127.0.0.1:{}{query}\"\n{}",
            self.port(),
            more.unwrap_or_default()
        )
    }

    /// Fails unless `job` has brought it to `orders`.
    pub fn check(&self, job: &Job, orders: &Orders) -> Result<()> {
        match self {
            Self::Kafka(broker, _) => {
                consume(broker, &self.prefix().unwrap_or_default())?.check_equals(orders)
            }
            Self::MySql(target) => target.orders(job.database).check_equals(orders),
            Self::Postgres(_) | Self::Redis(_) | Self::Search(_) => job.verify(),
        }
    }
}

/// What a `read_committed` consumer makes of the topic, which has one partition.
fn consume(broker: &Broker, prefix: &str) -> Result<Orders> {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", broker.address())
        .set("group.id", "bench")
        .set("enable.auto.commit", "false")
        .set("enable.partition.eof", "true")
        .set("isolation.level", "read_committed")
        .set("fetch.queue.backoff.ms", "10")
        .create()?;
    let mut partitions = TopicPartitionList::new();
    partitions.add_partition_offset(&format!("{prefix}.shop.orders"), 0, Offset::Beginning)?;
    consumer.assign(&partitions)?;
    let mut held = Orders::default();
    let deadline = Instant::now() + READ_MAX;
    while Instant::now() < deadline {
        match consumer.poll(Duration::from_secs(1)) {
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(held),
            Some(message) => message?.payload().map_or(Ok(()), |value| held.apply(Format::Changes, value))?,
            None => {}
        }
    }
    Err("the topic's end was never reached".into())
}
