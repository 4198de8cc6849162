//! The keys that a job's TOML file may have.

use std::path::PathBuf;

use plimsoll_kit::{Existing, Merge};
use serde::Deserialize;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct File {
    pub(super) state_dir: Option<Spanned<PathBuf>>,
    pub(super) memory_mib: Option<Spanned<usize>>,
    pub(super) source: Source,
    #[serde(default)]
    pub(super) snapshot: Snapshot,
    pub(super) sink: Option<Spanned<Sink>>,
    #[serde(default)]
    pub(super) recorder: Recorder,
    #[serde(default)]
    pub(super) columns: Columns,
    pub(super) monitor: Option<Spanned<crate::monitor::Settings>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [source] table")]
pub(super) struct Source {
    pub(super) url: String,
    pub(super) name: Option<Spanned<String>>,
    pub(super) tables: Vec<String>,
    #[serde(default)]
    pub(super) exclude: Vec<String>,
    #[serde(default)]
    pub(super) drop_removed: Vec<String>,
    pub(super) start: Option<Spanned<toml::Value>>,
    pub(super) on_schema_change: Option<SchemaChoice>,
    #[serde(default)]
    pub(super) accept_cascades: Vec<String>,
    #[serde(default)]
    pub(super) ignore_statements_on: Vec<String>,
    #[serde(default)]
    pub(super) trust_swaps: Vec<String>,
    #[serde(default)]
    pub(super) accept_crashes: Vec<String>,
    #[serde(default)]
    pub(super) accept_binlog_filter: bool,
    pub(super) retry_seconds: Option<u64>,
    pub(super) tls: Option<Spanned<Tls>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SchemaChoice {
    Recopy,
    Stop,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table of TLS settings")]
pub(super) struct Tls {
    pub(super) mode: Option<Spanned<String>>,
    pub(super) ca: Option<Spanned<PathBuf>>,
    pub(super) server_name: Option<String>,
    pub(super) cert: Option<Spanned<PathBuf>>,
    pub(super) key: Option<Spanned<PathBuf>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [snapshot] table")]
pub(super) struct Snapshot {
    pub(super) chunk_rows: Option<Spanned<usize>>,
    pub(super) readers: Option<Spanned<usize>>,
    pub(super) rows_per_second: Option<Spanned<u64>>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [recorder] table")]
pub(super) struct Recorder {
    pub(super) enabled: Option<bool>,
    pub(super) rows: Option<RowsChoice>,
    pub(super) max_mib: Option<Spanned<usize>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RowsChoice {
    Digests,
    Whole,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [sink] table")]
pub(super) struct Sink {
    pub(super) kind: SinkKind,
    pub(super) path: Option<Spanned<PathBuf>>,
    pub(super) url: Option<Spanned<String>>,
    pub(super) tls: Option<Spanned<Tls>>,
    #[serde(default)]
    pub(super) route: Vec<Spanned<Route>>,
    pub(super) existing: Option<Spanned<Existing>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[sink.route]] table")]
pub(super) struct Route {
    pub(super) from: String,
    pub(super) to: String,
    pub(super) origin: Option<Merge>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum SinkKind {
    Mirror,
    Jsonl,
    Kafka,
    Mysql,
    #[serde(alias = "postgresql")]
    Postgres,
    Redis,
    #[serde(alias = "opensearch")]
    Elasticsearch,
}

impl SinkKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Mirror => "mirror",
            Self::Jsonl => "jsonl",
            Self::Kafka => "kafka",
            Self::Mysql => "mysql",
            Self::Postgres => "postgres",
            Self::Redis => "redis",
            Self::Elasticsearch => "elasticsearch",
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [columns] table")]
pub(super) struct Columns {
    pub(super) exclude: Vec<String>,
    pub(super) mask: Vec<String>,
    pub(super) allow: Vec<String>,
    /// A message about its type would quote it.
    pub(super) mask_key: Option<Spanned<toml::Value>>,
}
