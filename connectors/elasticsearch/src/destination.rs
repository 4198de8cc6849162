//! The cluster, and the settings that say how to write to it.

use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Guarantee, ReadBack, Result, SinkInfo, Table};
use plimsoll_kit::{Destination, Existing, Report, Routes, Target};
use serde::Deserialize;

use crate::client::Client;
use crate::record::JobRecord;
use crate::state::StateIndex;
use crate::{ElasticsearchSink, ElasticsearchView, check, names};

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
    type View = ElasticsearchView;

    fn new(target: Target, options: Options) -> Result<Self> {
        for (key, value, least, most) in [
            ("bulk_bytes", options.bulk_bytes, 1 << 10, 64 << 20),
            ("bulk_requests", options.bulk_requests, 1, 32),
        ] {
            if !(least..=most).contains(&value) {
                return Err(Error::new(ErrorKind::Config, format!("{key} cannot be {value}"))
                    .with_remedy(format_args!("give a number from {least} to {most}")));
            }
        }
        if names::legal(&options.state_index) != options.state_index {
            let cause = format!("state_index cannot be {:?}", options.state_index);
            return Err(Error::new(ErrorKind::Config, cause)
                .with_remedy("give a name of lower-case letters, digits and inner dashes"));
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

    async fn check(&self, job: Option<u64>, tables: &[Arc<Table>]) -> Report {
        let mut report = Report::default();
        let outcome = check::run(&self.0, job, tables, &mut report).await;
        report.problems.extend(outcome.err());
        report.warnings.dedup();
        report
    }

    async fn view(&self, job: u64) -> Result<ElasticsearchView> {
        let record = JobRecord::load(&self.0.state, job).await?;
        Ok(ElasticsearchView { cluster: Arc::clone(&self.0), job, record })
    }
}
