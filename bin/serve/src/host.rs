//! Runs the jobs that the scheduler gives this node, each on a task of its own.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use plimsoll_cluster::{Host, Job, Node, Request, TreeStore};
use plimsoll_embed::{Error, ErrorKind, Relays, Result, Status};
use plimsoll_job::config::{Config, Policy};
use plimsoll_job::monitor::Webhook;
use plimsoll_job::report::Report;
use plimsoll_job::requests::{Kind, TableSelection};
use plimsoll_job::runner::{self, Supervisor, Until};
use plimsoll_storage::StateFolder;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use crate::blocking;
use crate::file_budget::FileBudget;
use crate::folders::Folders;
use crate::hosted::HostedJob;

const TICK: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

/// This node and its jobs.
pub(crate) struct Jobs {
    pub(crate) node: Node,
    pub(crate) is_clustered: bool,
    pub(crate) folders: Folders,
    pub(crate) policy: Policy,
    pub(crate) relays: Relays,
    pub(crate) webhook: Option<Webhook>,
    pub(crate) lag_limit: Option<Duration>,
    pub(crate) file_budget: FileBudget,
    pub(crate) hosted_jobs: Mutex<BTreeMap<String, HostedJob>>,
}

impl Jobs {
    pub(crate) fn hosted_jobs(&self) -> MutexGuard<'_, BTreeMap<String, HostedJob>> {
        self.hosted_jobs.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The policy is applied on each node and at each start, since the operator may have narrowed it.
    pub(crate) fn config(&self, name: &str, text: &str) -> Result<Config> {
        Config::submitted(text, &self.folders.of(name), &self.policy)
    }

    pub(crate) async fn run_timers(self: Arc<Self>) {
        let mut swept_at = Instant::now();
        loop {
            sleep(TICK).await;
            self.hosted_jobs().values_mut().for_each(HostedJob::tick);
            if swept_at.elapsed() >= SWEEP_EVERY && self.node.cluster().borrow().is_connected() {
                let relays = self.relays.clone();
                tokio::task::spawn_blocking(move || relays.sweep());
                swept_at = Instant::now();
            }
        }
    }

    fn admit(&self, name: &str, job: &Job) -> Result<Config> {
        let config = self.config(name, &job.config)?;
        self.folders.admit(name, job, &config).map(|()| config)
    }

    /// What is wrong with the job is met when it is run.
    fn hold(&self, name: &str, job: &Arc<Job>) {
        let config = self.admit(name, job).ok();
        let is_new = !self.hosted_jobs().contains_key(name);
        if is_new {
            let mut hosted = HostedJob::new(
                job,
                config.as_ref().map(|own| Report::load(&own.state_dir)).unwrap_or_default(),
            );
            let node = Some(&*self.node.member().name);
            hosted.alarm = self.webhook.as_ref().map(|webhook| webhook.alarm(name, node, &hosted.report));
            self.hosted_jobs().insert(name.to_owned(), hosted);
        }
        // One that failed before it began has no position to keep, and may have a wrong password.
        let needs_relay = job.failure.is_none() || self.hosted_jobs()[name].report.position.is_some();
        let source = config.as_ref().filter(|_| needs_relay).and_then(|config| config.source().ok());
        let relay = source.and_then(|source| self.relays.keep(&source).ok());
        if let Some(hosted) = self.hosted_jobs().get_mut(name) {
            hosted.hold(job);
            hosted.relay = relay;
            if let Some((alarm, config)) = hosted.alarm.as_mut().zip(config.as_ref()) {
                alarm.report_outage_after(config.retry_for);
            }
            hosted.lag_limit = config.and_then(|config| config.monitor.lag_limit()).or(self.lag_limit);
        }
    }
}

pub(crate) struct Runner(pub(crate) Arc<Jobs>);

impl Host for Runner {
    fn hold<'a>(&'a self, name: &'a str, job: &'a Arc<Job>) -> BoxFuture<'a, ()> {
        let jobs = Arc::clone(&self.0);
        let name = name.to_owned();
        let job = Arc::clone(job);
        tokio::task::spawn_blocking(move || jobs.hold(&name, &job)).map(drop).boxed()
    }

    fn run<'a>(
        &'a self,
        name: &'a str,
        job: &'a Arc<Job>,
        stop: oneshot::Receiver<()>,
    ) -> BoxFuture<'a, Result<()>> {
        let span = tracing::info_span!("job", name = %name);
        let run = Run { jobs: Arc::clone(&self.0), name: name.to_owned(), job: Job::clone(job) };
        let task = tokio::spawn(run.until(stop).instrument(span.clone()));
        let ended = async move {
            let crashed =
                |why| Error::new(ErrorKind::State, why).with_remedy("resume the job, and report this bug");
            let Err(error) = task.await.unwrap_or_else(|why| Err(crashed(why))) else { return Ok(()) };
            if let Some(hosted) = self.0.hosted_jobs().get_mut(name) {
                match error.kind() {
                    ErrorKind::Outage | ErrorKind::Stopped => {
                        if hosted.report.error != Some((&error).into()) {
                            tracing::warn!("{}; it will be tried again", error.cause());
                        }
                        hosted.retry(&error);
                    }
                    _ => tracing::error!("failed: {}", error.cause()),
                }
            }
            Err(error)
        };
        ended.instrument(span).boxed()
    }

    fn release(&self, name: &str) {
        self.0.hosted_jobs().remove(name);
    }

    fn erase<'a>(&'a self, name: &'a str, id: &'a str) -> BoxFuture<'a, Result<()>> {
        let jobs = Arc::clone(&self.0);
        let name = name.to_owned();
        let id = id.to_owned();
        blocking(move || jobs.folders.erase(&name, &id)).boxed()
    }
}

struct Run {
    jobs: Arc<Jobs>,
    name: String,
    /// Without the requests that this run has served.
    job: Job,
}

impl Run {
    async fn until(mut self, stop: oneshot::Receiver<()>) -> Result<()> {
        let _permit = self.jobs.file_budget.take()?;
        let jobs = Arc::clone(&self.jobs);
        let name = self.name.clone();
        let job = self.job.clone();
        let (mut config, folder) = blocking(move || {
            let config = jobs.admit(&name, &job)?;
            StateFolder::lock(&config.state_dir).map(|folder| (config, folder))
        })
        .await?;
        config.share(&self.jobs.relays);
        let (sender, mut stops) = mpsc::unbounded_channel();
        let pass_on = async {
            drop(stop.await);
            sender.send(()).ok();
            std::future::pending().await
        };
        tokio::select! {
            outcome = runner::run(&config, config.job()?, folder, Until::Stopped, &mut self, &mut stops) => outcome.map(drop),
            never = pass_on => never,
        }
    }
}

impl Supervisor for Run {
    const SHOW_EVERY: Duration = Duration::from_millis(500);
    const SAVE_EVERY: Duration = Duration::from_secs(30);
    const POLLS_PER_SEARCH: u64 = 10;

    fn show(&mut self, report: &Report, status: &Status) {
        self.jobs
            .hosted_jobs()
            .get_mut(&self.name)
            .into_iter()
            .for_each(|hosted| hosted.show(report, status.position.is_some()));
    }

    async fn finish(&mut self, _: &Report) {}

    fn store(&self) -> Option<TreeStore> {
        (!self.job.pinned).then(|| self.jobs.node.store(&self.name, &self.job.id))
    }

    fn requests(&self) -> Vec<(Kind, TableSelection)> {
        let wanted = |tables: &[String]| TableSelection {
            all: tables.is_empty(),
            tables: tables.iter().cloned().collect(),
        };
        self.job.requests.iter().map(|request| (request.kind, wanted(&request.tables))).collect()
    }

    /// If this is lost, the next run begins that work again.
    fn served(&mut self) {
        let node = self.jobs.node.clone();
        let name = self.name.clone();
        let served = std::mem::take(&mut self.job.requests);
        tokio::spawn(async move {
            let remove = |job: &mut Job| {
                job.requests.retain(|request| !served.contains(request));
                Ok::<_, Error>(())
            };
            while node.update(&name, remove).await.is_err_and(|error| error.kind() == ErrorKind::Outage) {
                sleep(TICK).await;
            }
        });
    }

    /// It goes into the job's record, since the next run may be on another node.
    async fn ask(&mut self, _: &Config, kind: Kind, wanted: TableSelection) -> Result<()> {
        let request = Request { number: crate::random(), kind, tables: wanted.tables.into_iter().collect() };
        if self.job.requests.iter().any(|known| (known.kind, &known.tables) == (kind, &request.tables)) {
            return Ok(());
        }
        let add = |job: &mut Job| {
            if (&job.id, job.revision) != (&self.job.id, self.job.revision) {
                return Err(Error::new(ErrorKind::Stopped, "the job has been changed"));
            }
            job.requests.push(request.clone());
            Ok(())
        };
        self.jobs.node.update(&self.name, add).await?;
        self.job.requests.push(request);
        Ok(())
    }
}
