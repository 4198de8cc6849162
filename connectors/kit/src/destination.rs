//! A sink that is a server, as the `plimsoll` command uses it.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use plimsoll_engine::run::TableFilter;
use plimsoll_engine::{BatchId, Error, Holdings, Result, Scratch, Sink, Table};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::sink::with_some_remedy;
use crate::{Pattern, Routes, Tls};

/// What a sink does about rows in one of its target tables that this job did not put there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Existing {
    /// It stops the job, and leaves them alone.
    #[default]
    Refuse,
    /// It takes the target over. A copy replaces them, and a job that starts with no copy keeps them.
    Replace,
    /// The same, for a job that begins by repairing them.
    Adopt,
}

/// What every such sink is told. Its `Debug` form leaves out the URL, which holds the password.
#[derive(Clone)]
#[non_exhaustive]
pub struct Target {
    /// The server, with any user and password.
    pub url: String,
    /// With this, every connection uses TLS and checks the server's certificate, unless MySQL is given another [`Tls::mode`].
    pub tls: Option<Tls>,
    /// Where each table goes.
    pub routes: Routes,
    /// What to do about rows that are there already.
    pub existing: Existing,
    /// What the job reads, for a sink that could be the same server.
    #[doc(hidden)]
    pub captured: Option<Captured>,
    /// Makes room for a table's rows, for a sink that works them out from its own log. By default they go into memory.
    pub scratch: Option<MakeScratch>,
}

/// Makes a new, empty [`Scratch`].
pub type MakeScratch = Arc<dyn Fn() -> Result<Box<dyn Scratch>> + Send + Sync>;

/// A job's source, as its config gives it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Captured {
    /// The server, with its user and password.
    pub url: String,
    /// How it is reached.
    pub tls: Option<Tls>,
    /// Patterns for the tables that are captured.
    pub tables: Vec<String>,
    /// Patterns for those that are left out.
    pub exclude: Vec<String>,
    /// Patterns for those that the sink drops once they are not captured.
    pub drop_removed: Vec<String>,
}

impl Captured {
    /// The tables of that server which match `tables`, and not `exclude`.
    pub fn new(url: String, tls: Option<Tls>, tables: Vec<String>, exclude: Vec<String>) -> Self {
        Self { url, tls, tables, exclude, drop_removed: Vec::new() }
    }
}

impl Target {
    /// The server at `url`, where each table keeps its name.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            tls: None,
            routes: Routes::default(),
            existing: Existing::default(),
            captured: None,
            scratch: None,
        }
    }

    /// The tables that the sink will be told to drop, if they are not captured. It keeps any other.
    #[doc(hidden)]
    pub fn drop_removed(&self) -> Result<TableFilter> {
        Pattern::any_of(self.captured.as_ref().map_or(&[], |captured| &captured.drop_removed))
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("routes", &self.routes).finish_non_exhaustive()
    }
}

/// What a look at a sink found. Each entry has the setting or command that fixes it as its remedy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The server's product and version, if it was reached.
    pub version: Option<String>,
    /// What a job cannot run with.
    pub problems: Vec<Error>,
    /// What it can, at some cost or risk.
    pub warnings: Vec<Error>,
}

/// A server that jobs write to. It may hold the rows of several, so it keeps each job's batch apart.
///
/// It is to be called, not implemented: a later release may add to it. A sink of your own implements [`Sink`].
pub trait Destination: Sized + Send + Sync + 'static {
    /// Its own keys in the config's `[sink]`.
    type Options: DeserializeOwned + Clone + Send + Sync + 'static;
    /// What writes to it.
    type Sink: Sink;

    /// Checks the settings. It connects to nothing.
    fn new(target: Target, options: Self::Options) -> Result<Self>;

    /// A sink for one job. It connects when it is opened.
    fn sink(&self) -> Self::Sink;

    /// Lists what would stop a job with these tables, and what is risky. It changes nothing and fences nobody. `job` is the
    /// job's id, unless it has not begun. A server that cannot be reached is one of the problems.
    fn check(&self, job: Option<u64>, tables: &[Arc<Table>]) -> impl Future<Output = Report> + Send {
        async move {
            let mut report = Report::default();
            let outcome = self.survey(job, tables, &mut report).await;
            report.problems.extend(outcome.err().map(with_some_remedy));
            // Tables that share a target share its faults.
            for list in [&mut report.problems, &mut report.warnings] {
                let mut seen = HashSet::new();
                list.retain(|error| seen.insert(error.cause().to_owned()));
            }
            report
        }
    }

    /// Fills in the report for [`check`](Self::check), and fails with a problem that keeps it from going on.
    #[doc(hidden)]
    fn survey(
        &self,
        job: Option<u64>,
        tables: &[Arc<Table>],
        report: &mut Report,
    ) -> impl Future<Output = Result<()>> + Send;

    /// What the server holds of this job, which writes nothing meanwhile. It changes nothing and fences nobody.
    #[doc(hidden)]
    fn view(&self, job: u64) -> impl Future<Output = Result<View>> + Send;
}

/// What a [`Destination`] holds of one job.
pub struct View {
    /// The last batch committed.
    pub batch: Option<BatchId>,
    /// Whether it stays as it is when the job goes on. If not, the job is held up until it has been read.
    pub is_snapshot: bool,
    read: Box<dyn FnOnce(Holdings) -> BoxFuture<'static, Result<Holdings>> + Send>,
}

impl View {
    /// `read` does as [`Sink::read_back`]. It fails with an outage if the server also holds a part of the next batch.
    pub fn new<F: Future<Output = Result<Holdings>> + Send + 'static>(
        batch: Option<BatchId>,
        is_snapshot: bool,
        read: impl FnOnce(Holdings) -> F + Send + 'static,
    ) -> Self {
        Self { batch, is_snapshot, read: Box::new(|holdings| read(holdings).boxed()) }
    }

    /// Gives `holdings` the rows.
    pub async fn read_back(self, holdings: Holdings) -> Result<Holdings> {
        (self.read)(holdings).await.map_err(with_some_remedy)
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("batch", &self.batch).finish_non_exhaustive()
    }
}
