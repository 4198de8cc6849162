//! A Kafka cluster, as the `plimsoll` command uses it.

use std::fmt;
use std::sync::Arc;

use plimsoll_engine::{Guarantee, ReadBack, Result, SinkInfo, Table};
use plimsoll_kit::sink::LayeredSink;
use plimsoll_kit::{Destination, Report, Target};

use crate::client::with_cluster;
use crate::session::Session;
use crate::settings::Settings;
use crate::{KafkaView, Options, check};

/// A Kafka cluster that jobs write to.
pub struct Kafka {
    settings: Arc<Settings>,
}

/// Writes one job's batches to Kafka.
pub type KafkaSink = LayeredSink<Session>;

impl Destination for Kafka {
    type Options = Options;
    type Sink = KafkaSink;
    type View = KafkaView;

    fn new(target: Target, options: Options) -> Result<Self> {
        Ok(Self { settings: Arc::new(Settings::new(target, options)?) })
    }

    fn sink(&self) -> KafkaSink {
        // Each transaction ends with a flush and several round trips, during which nothing is sent.
        let info = SinkInfo::new("kafka", Guarantee::ExactlyOnce).large_batches().reads_back(ReadBack::Log);
        LayeredSink::new(Arc::clone(&self.settings), self.settings.routes.clone(), info)
    }

    async fn check(&self, job: Option<u64>, tables: &[Arc<Table>]) -> Report {
        let tables = tables.to_vec();
        let checked = with_cluster(&self.settings, move |cluster, _| Ok(check::run(cluster, job, &tables)));
        checked.await.unwrap_or_else(|error| {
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
