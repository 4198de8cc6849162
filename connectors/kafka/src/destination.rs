//! A Kafka cluster, as the `plimsoll` command uses it.

use std::fmt;
use std::sync::Arc;

use plimsoll_engine::{Guarantee, ReadBack, Result, SinkInfo, Table};
use plimsoll_kit::sink::LayeredSink;
use plimsoll_kit::{Destination, Report, Target, View};

use crate::client::with_cluster;
use crate::session::Session;
use crate::settings::Settings;
use crate::{Options, check, view};

/// A Kafka cluster that jobs write to.
pub struct Kafka(Arc<Settings>);

/// Writes one job's batches to Kafka.
pub type KafkaSink = LayeredSink<Session>;

impl Destination for Kafka {
    type Options = Options;
    type Sink = KafkaSink;

    fn new(target: Target, options: Options) -> Result<Self> {
        Settings::new(target, options).map(Arc::new).map(Self)
    }

    fn sink(&self) -> KafkaSink {
        // Each transaction ends with a flush and several round trips, during which nothing is sent.
        let info = SinkInfo::new("kafka", Guarantee::ExactlyOnce).large_batches().reads_back(ReadBack::Log);
        LayeredSink::new(Arc::clone(&self.0), self.0.routes.clone(), info)
    }

    async fn survey(&self, job: Option<u64>, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
        let tables = tables.to_vec();
        *report = with_cluster(&self.0, move |cluster, _| Ok(check::run(cluster, job, &tables))).await?;
        Ok(())
    }

    async fn view(&self, job: u64) -> Result<View> {
        with_cluster(&self.0, move |cluster, _| view::open(cluster, job)).await
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka").field("address", &self.0.address).finish_non_exhaustive()
    }
}
