//! The sink's own keys in the config.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How records are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// The changelog's lines, which can express every event.
    #[default]
    Plimsoll,
    /// Debezium's JSON.
    Debezium,
    /// Canal's flat JSON.
    Canal,
}

/// How Debezium's format writes a DECIMAL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Decimals {
    /// Base64 of the unscaled value, as Debezium does by default.
    #[default]
    Precise,
    /// Its digits.
    String,
}

/// What chooses a record's partition, and so what keeps its order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum PartitionBy {
    /// The row's key. A table with no key goes by its name.
    #[default]
    Key,
    /// The table's name.
    Table,
}

/// How the URL's user and password are presented.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub enum Sasl {
    /// As they are.
    #[serde(rename = "plain")]
    Plain,
    /// By SCRAM-SHA-256.
    #[serde(rename = "scram-sha-256")]
    ScramSha256,
    /// By SCRAM-SHA-512.
    #[serde(rename = "scram-sha-512")]
    ScramSha512,
}

/// How records are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    None,
    /// With gzip.
    Gzip,
    /// With Snappy.
    Snappy,
    /// With LZ4.
    #[default]
    Lz4,
}

/// The Kafka sink's settings.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// How records are written.
    pub format: Format,
    /// Whether Debezium's keys and values carry their schemas.
    pub schemas: bool,
    /// How Debezium's format writes a DECIMAL.
    pub decimals: Decimals,
    /// Whether a tombstone follows each of Debezium's deletes.
    pub tombstones: bool,
    /// Begins the topic of each table that has no route.
    pub prefix: String,
    /// One topic for all tables.
    pub topic: Option<String>,
    /// What chooses a record's partition.
    pub partition_by: PartitionBy,
    /// The partitions of a topic that the job creates. By default, the broker's number.
    pub partitions: Option<u16>,
    /// The replicas of a topic that the job creates. By default, the broker's number.
    pub replicas: Option<u8>,
    /// Other settings of a table's topic that the job creates, such as `retention.ms`, which is unlimited by default.
    pub topic_config: BTreeMap<String, String>,
    /// Patterns of the tables whose consumers act on a truncate record in Debezium's or Canal's format. Those of any
    /// other get a delete for each row.
    pub allow_truncate: Vec<String>,
    /// Patterns of the tables whose consumers in those formats cope with a change of columns that they are not told of.
    /// Those of any other get an update for each row.
    pub allow_reshape: Vec<String>,
    /// The topic in which jobs keep their last batch.
    pub state_topic: String,
    /// More brokers to ask first, each as `host:port`.
    pub brokers: Vec<String>,
    /// How the URL's user and password are presented. By default, as they are.
    pub sasl: Option<Sasl>,
    /// How records are compressed.
    pub compression: Compression,
    /// The longest that one batch may take. Transactions get that long only while shorter timeouts do not suffice.
    pub transaction_timeout_seconds: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: Format::default(),
            schemas: false,
            decimals: Decimals::default(),
            tombstones: true,
            prefix: "plimsoll".to_owned(),
            topic: None,
            partition_by: PartitionBy::default(),
            partitions: None,
            replicas: None,
            topic_config: BTreeMap::new(),
            allow_truncate: Vec::new(),
            allow_reshape: Vec::new(),
            state_topic: "_plimsoll".to_owned(),
            brokers: Vec::new(),
            sasl: None,
            compression: Compression::default(),
            // The most that a broker allows unless it is told otherwise.
            transaction_timeout_seconds: 900,
        }
    }
}
