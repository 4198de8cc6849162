//! The cluster, and the settings that say how to write to it.

use std::sync::Arc;

use plimsoll_engine::{Guarantee, ReadBack, Result, SinkInfo, Table};
use plimsoll_kit::sink::bad_config;
use plimsoll_kit::{Destination, Existing, Report, Routes, Target, View};
use serde::Deserialize;

use crate::client::Client;
use crate::state::StateIndex;
use crate::{ElasticsearchSink, check, names, read_back};

/// What the user and the password of the URL are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Auth {
    /// An account's.
    #[default]
    Basic,
    /// An API key's id and secret. With no user, the password is the key in its encoded form.
    ApiKey,
}

/// This sink's own keys in the config's `[sink]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// How to log in.
    pub auth: Auth,
    /// The index in which jobs keep their records. All jobs that write to one index must share it.
    pub state_index: String,
    /// The size of a bulk request, unless one document is larger.
    pub bulk_bytes: usize,
    /// How many bulk requests are under way at once.
    pub bulk_requests: usize,
}

impl Default for Options {
    fn default() -> Self {
        let state_index = "plimsoll-state".to_owned();
        Self { auth: Auth::Basic, state_index, bulk_bytes: 1 << 20, bulk_requests: 4 }
    }
}

/// An Elasticsearch or OpenSearch cluster, with an index for each table and a document for each row.
#[derive(Clone, Debug)]
pub struct Elasticsearch(Arc<Cluster>);

/// The way to a cluster, and the sink's settings.
#[derive(Debug)]
pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) state: StateIndex,
    pub(crate) routes: Routes,
    pub(crate) existing: Existing,
    pub(crate) options: Options,
}

impl Destination for Elasticsearch {
    type Options = Options;
    type Sink = ElasticsearchSink;

    fn new(target: Target, options: Options) -> Result<Self> {
        for (key, value, least, most) in [
            ("bulk_bytes", options.bulk_bytes, 1 << 10, 64 << 20),
            ("bulk_requests", options.bulk_requests, 1, 32),
        ] {
            if !(least..=most).contains(&value) {
                return Err(bad_config(
                    format!("{key} cannot be {value}"),
                    format_args!("give a number from {least} to {most}"),
                ));
            }
        }
        if names::legal(&options.state_index) != options.state_index {
            let cause = format!("state_index cannot be {:?}", options.state_index);
            return Err(bad_config(cause, "give a name of lower-case letters, digits and inner dashes"));
        }
        let client = Client::new(&target, options.auth)?;
        let state = StateIndex { client: client.clone(), name: options.state_index.clone() };
        let Target { routes, existing, .. } = target;
        Ok(Self(Arc::new(Cluster { client, state, routes, existing, options })))
    }

    fn sink(&self) -> ElasticsearchSink {
        let info = SinkInfo::new("elasticsearch", Guarantee::Convergent).reads_back(ReadBack::Rows);
        ElasticsearchSink::new(Arc::clone(&self.0), self.0.routes.clone(), info)
    }

    async fn survey(&self, job: Option<u64>, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
        check::run(&self.0, job, tables, report).await
    }

    async fn view(&self, job: u64) -> Result<View> {
        read_back::view(Arc::clone(&self.0), job).await
    }
}
