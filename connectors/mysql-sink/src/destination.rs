//! The server, as the `plimsoll` command uses it.

use std::sync::Arc;

use plimsoll_engine::{Guarantee, ReadBack, Result, SinkInfo, Table};
use plimsoll_kit::sink::LayeredSink;
use plimsoll_kit::{Destination, Report, Target, View};

use crate::session::Session;
use crate::settings::Settings;
use crate::{Options, check, view};

/// Writes one job's tables. An error in a `write` may come out of a later one, or out of the `commit`.
pub type MySqlSink = LayeredSink<Session>;

/// A MySQL or MariaDB server that jobs write tables to.
#[derive(Clone, Debug)]
pub struct MySql(Arc<Settings>);

impl Destination for MySql {
    type Options = Options;
    type Sink = MySqlSink;

    fn new(target: Target, options: Options) -> Result<Self> {
        Settings::new(target, options).map(Arc::new).map(Self)
    }

    fn sink(&self) -> MySqlSink {
        let info = SinkInfo::new("mysql", Guarantee::Atomic).reads_back(ReadBack::Rows);
        LayeredSink::new(Arc::clone(&self.0), self.0.routes.clone(), info)
    }

    async fn survey(&self, job: Option<u64>, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
        Box::pin(check::run(&self.0, job, tables, report)).await
    }

    async fn view(&self, job: u64) -> Result<View> {
        view::open(&self.0, job).await
    }
}
