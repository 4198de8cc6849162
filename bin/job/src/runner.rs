//! Wires a job up, watches it, starts it again for a request, and stops it when asked.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use plimsoll_cluster::TreeStore;
use plimsoll_embed::{Error, ErrorKind, Finding, Handle, Job, Phase, Result, Retention, Run, Status};
use plimsoll_jsonl::JsonLines;
use plimsoll_storage::{Mirror, StateFolder};
use tokio::sync::watch;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use crate::config::{Config, SinkChoice};
use crate::remote::{AnyDestination, Gate, GatedSink};
use crate::report::{Report, State};
use crate::requests::{self, Kind, Requests, TableSelection};
use crate::signals::Stops;
use crate::store::JobStore;

const POLL_EVERY: Duration = Duration::from_secs(1);
const ASK_RETENTION_EVERY: Duration = Duration::from_secs(300);
/// How long the job waits for checks whose refusals it would also meet by itself.
const CHECK_FOR: Duration = Duration::from_secs(10);

/// What ends the job, beside a stop or an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Stopped,
    CaughtUp,
    /// No repair is asked for or under way, and every table is copied.
    Repaired,
}

/// Whoever runs the job: `plimsoll sync`, or the service.
pub trait Supervisor: Send {
    /// How often a job that is not following is shown.
    const SHOW_EVERY: Duration;
    /// How often `status.json` is written, beside at each change of state.
    const SAVE_EVERY: Duration;
    /// The state folder is searched for requests once in so many polls of the job.
    const POLLS_PER_SEARCH: u64;

    fn show(&mut self, report: &Report, status: &Status);

    /// Takes the last report.
    fn finish(&mut self, report: &Report) -> impl Future<Output = ()> + Send;

    /// The job's store, if that is not in its state folder.
    fn store(&self) -> Option<TreeStore> {
        None
    }

    /// The requests that are not in the state folder, oldest first.
    fn requests(&self) -> Vec<(Kind, TableSelection)> {
        Vec::new()
    }

    /// Says that the job has committed the start of those.
    fn served(&mut self) {}

    /// Leaves a request where the job's next run will find it.
    fn ask(
        &mut self,
        config: &Config,
        kind: Kind,
        wanted: TableSelection,
    ) -> impl Future<Output = Result<()>> + Send {
        std::future::ready(requests::save(&config.state_dir, kind, &wanted).map(drop))
    }
}

/// Runs `job`, which is the config's, in its locked state folder. Returns whether it got as far as `until`.
pub async fn run<K: Supervisor>(
    config: &Config,
    job: Job,
    folder: StateFolder,
    until: Until,
    supervisor: &mut K,
    stops: &mut Stops,
) -> Result<bool> {
    let folder = config.memory_mib.into_iter().fold(folder, StateFolder::memory_mib);
    let job = config.recording.iter().cloned().fold(job, Job::record).on_finding(log_finding);
    let (answers, retention) = watch::channel(None);
    let mut tasks = JoinSet::new();
    tasks.spawn(keep_asking_retention(job.clone(), answers));
    let mut report = Report::load(&config.state_dir);
    let requests = Requests::default();
    // Opening the database can take a while, and the last run's outcome is not this one's.
    report.state = State::Starting;
    report.error = None;
    report.save(&config.state_dir);
    let mut runner =
        Runner { config, until, supervisor, report, earlier_changes: 0, requests, retention, saved_at: None };
    // The lock is held until the last report is saved.
    let outcome = runner.run(&job, folder.clone(), stops).await;
    match &outcome {
        Ok(_) => {
            runner.report.state = State::Stopped;
            runner.report.error = None;
        }
        Err(error) => runner.report.fail(error),
    }
    runner.report.save(&config.state_dir);
    drop(folder);
    runner.supervisor.finish(&runner.report).await;
    outcome
}

fn log_finding(_: &Run, finding: Finding<'_>) {
    match finding {
        Finding::Compared(table) => {
            tracing::info!("{} is compared, and its corrections are delivered", table.name)
        }
        Finding::Unlogged(name) => {
            tracing::warn!("{name} was created, altered or dropped by a statement that was not logged")
        }
        Finding::Skipped(name, why) => tracing::info!("{name} is not compared, since {why}"),
        _ => {}
    }
}

/// The setting can change while the job runs.
async fn keep_asking_retention(job: Job, answers: watch::Sender<Option<Retention>>) {
    loop {
        sleep(ASK_RETENTION_EVERY).await;
        if let Ok(Ok(findings)) = timeout(CHECK_FOR, job.check_server()).await {
            answers.send_replace(findings.retention);
        }
    }
}

enum Output {
    Mirror(Mirror),
    Jsonl(PathBuf),
    Remote(Box<dyn AnyDestination>),
}

enum Ending {
    Reached,
    Done,
    Request,
}

struct Runner<'a, K> {
    config: &'a Config,
    until: Until,
    supervisor: &'a mut K,
    report: Report,
    /// The changes committed before the job was last started again.
    earlier_changes: u64,
    /// Those that the job was started with, until it has committed them.
    requests: Requests,
    retention: watch::Receiver<Option<Retention>>,
    saved_at: Option<Instant>,
}

fn open(config: &Config, folder: StateFolder, store: Option<TreeStore>) -> Result<(JobStore, Output)> {
    let output = match &config.sink {
        SinkChoice::Mirror => {
            return folder.mirror().map(|(store, mirror)| (JobStore::Local(store), Output::Mirror(mirror)));
        }
        SinkChoice::Jsonl(path) => Output::Jsonl(path.clone()),
        SinkChoice::Remote(remote) => Output::Remote(remote.destination()?),
    };
    match store {
        Some(store) => Ok((JobStore::Cluster(store, config.state_dir.clone()), output)),
        None => Ok((JobStore::Local(folder.store()?), output)),
    }
}

impl<K: Supervisor> Runner<'_, K> {
    async fn run(&mut self, job: &Job, folder: StateFolder, stops: &mut Stops) -> Result<bool> {
        let config = self.config.clone();
        let store = self.supervisor.store();
        let opened = spawn_blocking(move || open(&config, folder, store)).await;
        let (store, output) = opened.map_err(|why| Error::new(ErrorKind::State, why))??;
        tokio::select! {
            checked = self.check_server(job, &store) => checked?,
            _ = stops.recv() => return Ok(false),
        }
        loop {
            // Rows are never adopted unseen, even if this was cancelled.
            if self.config.adopts && !plimsoll_engine::run::has_committed(&mut store.clone()).await? {
                self.supervisor
                    .ask(self.config, Kind::Repair, TableSelection { all: true, ..TableSelection::default() })
                    .await?;
            }
            self.requests = Requests::load_after(self.supervisor.requests(), &self.config.state_dir)?;
            let asked = self.requests.ask(job.clone());
            let wanted = &self.requests.wanted;
            for (doing, tables) in
                [("resyncing", &wanted.resync), ("parking", &wanted.park), ("repairing", &wanted.repair)]
            {
                tables.iter().for_each(|tables| tracing::info!("{doing} {tables}, as was asked"));
            }
            let handle = match &output {
                Output::Mirror(mirror) => asked.start(store.clone(), mirror.clone())?,
                Output::Jsonl(path) => asked.start(store.clone(), JsonLines::new(path))?,
                Output::Remote(destination) => asked.start(
                    store.clone(),
                    GatedSink::new(destination.sink(), Gate::open(&self.config.state_dir)?),
                )?,
            };
            match self.until_ended(&handle, &store, stops).await {
                Ok(Ending::Request) => self.earlier_changes = self.report.changes,
                Ok(ending) => return Ok(matches!(ending, Ending::Reached)),
                Err(error) if self.report.position.is_some() => return Err(error),
                Err(error) => {
                    tokio::select! {
                        () = list_other_problems(job, &error) => {}
                        _ = stops.recv() => {}
                    }
                    return Err(error);
                }
            }
        }
    }

    /// The job meets by itself all that it cannot be exact with. It would not notice a server that keeps no binlog,
    /// which refuses only a new job: one that has begun would lose its position by waiting.
    async fn check_server(&mut self, job: &Job, store: &JobStore) -> Result<()> {
        let Ok(findings) = timeout(CHECK_FOR, job.check_server()).await else { return Ok(()) };
        let findings = findings?;
        self.report.keep(findings.retention);
        findings.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        let Some(lack) = findings.retention.and_then(|retention| retention.check().err()) else {
            return Ok(());
        };
        if plimsoll_engine::run::has_committed(&mut store.clone()).await? || self.report.position.is_some() {
            tracing::warn!("{lack}");
            return Ok(());
        }
        list_other_problems(job, &lack).await;
        Err(lack)
    }

    async fn until_ended(&mut self, handle: &Handle, store: &JobStore, stops: &mut Stops) -> Result<Ending> {
        let mut outcome = tokio::select! {
            outcome = handle.catch_up(), if self.until == Until::CaughtUp => outcome.map(|()| Ending::Reached),
            outcome = handle.wait() => outcome.map(|()| Ending::Done),
            outcome = self.keep_reporting(handle, store) => outcome,
            _ = stops.recv() => Ok(Ending::Done),
        };
        let stopped = tokio::select! {
            stopped = handle.stop() => stopped,
            _ = stops.recv() => {
                outcome = outcome.map(|_| Ending::Done);
                Ok(())
            }
        };
        let polled = self.poll(handle);
        outcome.and_then(|ending| stopped.and(polled).map(|_| ending))
    }

    /// Ends for a request that is new or cancelled, or for a job that has never reached its server. That is more likely a wrong address
    /// than an outage, so it is not waited out.
    async fn keep_reporting(&mut self, handle: &Handle, store: &JobStore) -> Result<Ending> {
        let mut polls: u64 = 0;
        loop {
            polls += 1;
            if let Some(error) = self.poll(handle)?.filter(|_| !store.is_claimed()) {
                return Err(error);
            }
            if polls.is_multiple_of(K::POLLS_PER_SEARCH)
                && self.requests.have_changed(&self.config.state_dir)?
            {
                return Ok(Ending::Request);
            }
            let is_following = self.report.state.is_streaming();
            if self.until == Until::Repaired && self.requests.is_empty() && is_following {
                return Ok(Ending::Reached);
            }
            // Once there is no bar to draw, an idle job need not wake so often.
            sleep(if is_following { plimsoll_kit::on_beat(POLL_EVERY) } else { K::SHOW_EVERY }).await;
        }
    }

    /// Shows and saves the job's status. Returns the outage that it is waiting out, if any.
    fn poll(&mut self, handle: &Handle) -> Result<Option<Error>> {
        let status = handle.status();
        let before = self.report.state;
        self.report.update(&status);
        self.report.changes = self.earlier_changes + status.changes;
        if self.retention.has_changed().unwrap_or(false) {
            self.report.keep(*self.retention.borrow_and_update());
        }
        self.supervisor.show(&self.report, &status);
        // How the run ends is said last: after a stop, the job may start again.
        let has_ended = matches!(status.phase, Phase::Stopped | Phase::Failed);
        let is_served = !self.requests.is_empty() && !status.resync_pending;
        let is_due = self.saved_at.is_none_or(|then| then.elapsed() >= K::SAVE_EVERY);
        if !has_ended && (before != self.report.state || is_served || is_due) {
            self.report.save(&self.config.state_dir);
            self.saved_at = Some(Instant::now());
        }
        if is_served {
            self.supervisor.served();
            self.requests.remove()?;
        }
        Ok(status.error.filter(|_| status.phase == Phase::Retrying))
    }
}

/// A job stops at its first problem. For a new one, this saves meeting the rest one start at a time.
async fn list_other_problems(job: &Job, error: &Error) {
    if error.kind() != ErrorKind::Source {
        return;
    }
    let Ok(Ok(findings)) = timeout(CHECK_FOR, job.check()).await else { return };
    // A server that turns the account away may give another reason each time.
    let others = findings.problems.iter().filter(|_| findings.version.is_some());
    others
        .filter(|other| !crate::check::is_same(other, error))
        .for_each(|other| tracing::warn!("also: {other}"));
}
