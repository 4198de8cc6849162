//! A Kafka cluster, as the `plimsoll` command uses it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use plimsoll_engine::{BatchId, Error, Holdings, Result, Table};
use plimsoll_kit::{Destination, Report, Target, View};
use tokio::sync::oneshot;

use crate::client::{Cluster, Reader, Topic};
use crate::read_back::read_back;
use crate::session::damaged_topics;
use crate::settings::Settings;
use crate::sink::{ended, spawn};
use crate::state::{Claims, Held, Ledger};
use crate::{KafkaSink, Options, check};

/// A Kafka cluster that jobs write to.
pub struct Kafka {
    settings: Arc<Settings>,
}

/// Does `work` on a thread of its own, and tells it whether anyone still waits for it.
async fn with_cluster<T: Send + 'static>(
    settings: &Arc<Settings>,
    work: impl FnOnce(&Cluster, &dyn Fn() -> bool) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (settings, (sender, receiver)) = (Arc::clone(settings), oneshot::channel());
    spawn(move || {
        let outcome = Cluster::connect(&settings).and_then(|cluster| work(&cluster, &|| sender.is_closed()));
        drop(sender.send(outcome));
    })?;
    receiver.await.unwrap_or_else(|_| Err(ended()))
}

impl Destination for Kafka {
    type Options = Options;
    type Sink = KafkaSink;
    type View = KafkaView;

    fn new(target: Target, options: Options) -> Result<Self> {
        Ok(Self { settings: Arc::new(Settings::new(target, options)?) })
    }

    fn sink(&self) -> KafkaSink {
        KafkaSink::new(Arc::clone(&self.settings))
    }

    async fn check(&self, job: Option<u64>, tables: &[Arc<Table>]) -> Report {
        let tables = tables.to_vec();
        with_cluster(&self.settings, move |cluster, _| Ok(check::run(cluster, job, &tables)))
            .await
            .unwrap_or_else(|error| {
                let mut report = Report::default();
                report.problems.push(error);
                report
            })
    }

    async fn view(&self, job: u64) -> Result<KafkaView> {
        with_cluster(&self.settings, move |cluster, _| KafkaView::new(cluster, job)).await
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka").field("address", &self.settings.address).finish_non_exhaustive()
    }
}

/// A job's last batch in Kafka, and its records up to that.
pub struct KafkaView {
    settings: Arc<Settings>,
    job: u64,
    ledger: Ledger,
    claims: Claims,
    /// Those that still have the job's records.
    topics: BTreeMap<String, Topic>,
    /// Why the ledger may not be that of a whole batch.
    doubt: Option<Error>,
}

impl KafkaView {
    fn new(cluster: &Cluster, job: u64) -> Result<Self> {
        let (settings, listed) = (Arc::clone(cluster.settings()), cluster.list()?);
        let (mut ledger, mut claims, mut doubt) = (Ledger::new(job), Claims::default(), None);
        if listed.contains_key(&settings.options.state_topic) {
            let reader = Reader::new(&settings)?;
            doubt = (!ledger.survey(cluster, &reader)?).then(|| reader.left_open());
            claims.catch_up(cluster, &reader)?;
        }
        let damaged = damaged_topics(cluster, &ledger, &listed)?;
        let whole = ledger
            .topics()
            .into_iter()
            .filter(|topic| listed.contains_key(*topic) && !damaged.contains(*topic));
        let topics = cluster.describe(&Vec::from_iter(whole))?;
        Ok(Self { settings, job, ledger, claims, topics, doubt })
    }
}

impl View for KafkaView {
    fn batch(&self) -> Option<BatchId> {
        self.ledger.head.batch
    }

    /// Compaction would remove a record for one that the job adds later.
    fn is_snapshot(&self) -> bool {
        self.topics.values().all(|topic| !topic.is_compacted)
    }

    async fn read_back(self, holdings: Holdings) -> Result<Holdings> {
        let Self { settings, job, ledger, claims, topics, doubt } = self;
        doubt.map_or(Ok(()), Err)?;
        with_cluster(&settings, move |cluster, is_abandoned| {
            let topic_of = |held: &Held| topics.get(&held.seat.topic).filter(|_| claims.uphold(job, held));
            read_back(cluster, &ledger, topic_of, holdings, is_abandoned)
        })
        .await
    }
}

impl fmt::Debug for KafkaView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaView").field("batch", &self.batch()).finish_non_exhaustive()
    }
}
