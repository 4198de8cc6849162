//! Kills a process in the middle of a real sink's commit. Dropping a future cannot cut a commit short between two blocking calls.
//!
//! The process is the test's own program, started again. It notes in a file what each batch should leave in the sink, and kills
//! itself at a chosen fraction of the time that its last commit took.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant, SystemTime};

use plimsoll_engine::run::{self, Options};
use plimsoll_engine::source::Origin;
use plimsoll_engine::{
    BatchId, Commit, Event, Guarantee, MemoryStore, Part, Result, Run, Sink, SinkInfo, Table,
};
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};

use super::{Contract, PATIENCE};
use crate::model::{Direct, ModelSource, Replica, Settings, TokioClock};
use crate::oracle::{HeldTable, Intent, Oracle, Watched, differ};
use crate::plan::{KEYS_MAX, Plan, PlanStep, Statement};
use crate::witness::Witness;
use crate::{Contents, Failure, Subject};

/// Tells the program that it is to be killed. It holds the trial's folder.
const DOOMED: &str = "PLIMSOLL_DOOMED";
const KILLS_PER_SEED: u64 = 4;
/// The kill comes in this commit of those that have rows.
const FATAL_COMMIT: usize = 3;

/// What the sink holds at one batch.
#[derive(Serialize, Deserialize)]
struct Expected {
    batch: Option<BatchId>,
    tables: BTreeMap<String, HeldTable>,
}

/// What a trial's folder holds.
struct Folder(PathBuf);

impl Folder {
    fn subject(&self) -> PathBuf {
        self.0.join("subject")
    }

    /// The last batch that was committed, and the one that was begun after it.
    fn note(&self) -> PathBuf {
        self.0.join("note")
    }

    /// Why the process ended by itself.
    fn failure(&self) -> PathBuf {
        self.0.join("failure")
    }
}

impl Contract {
    /// Kills a process during a commit, four times for each seed, and checks that the sink then holds just one batch. The workload is
    /// [rows only](Self::rows_only). The sink must not be volatile or convergent.
    ///
    /// `subject` is given a folder that is empty at first. It is called in the doomed process, and then with the same folder in this
    /// one, and must lead to the same system both times. That process runs the calling test again, so give this a test of its own.
    pub async fn check_kills<U: Subject>(
        &self,
        mut subject: impl AsyncFnMut(&Path) -> U,
    ) -> Result<(), Failure> {
        let trials = crate::subject::seeds(self.seeds * KILLS_PER_SEED)?;
        if let Some(folder) = std::env::var_os(DOOMED) {
            let folder = Folder(folder.into());
            let doomed = self.run_doomed(trials.start, subject(&folder.subject()).await, &folder);
            let failure = tokio::time::timeout(PATIENCE, doomed).await.unwrap_or("the job hangs".to_owned());
            std::process::exit(std::fs::write(folder.failure(), failure).map_or(2, |()| 1));
        }
        for trial in trials {
            let explain = |why| {
                Failure(format!("seed {trial}: {why}\n\nTo run this seed alone, set PLIMSOLL_SEED={trial}."))
            };
            let temporary = tempfile::tempdir().map_err(|why| explain(why.to_string()))?;
            let folder = Folder(temporary.path().to_owned());
            let expected = run_until_killed(trial, &folder).map_err(|why| explain(why.to_string()))?;
            check_survivor(&subject(&folder.subject()).await, &expected).await.map_err(explain)?;
        }
        Ok(())
    }

    /// It returns only with what has gone wrong before the kill.
    async fn run_doomed<U: Subject>(&self, trial: u64, subject: U, folder: &Folder) -> String {
        let mut plan = Plan::generate(2 * trial).rows_only();
        // The plan's own statements may all miss their rows, and these cannot.
        let sure = [Statement::Purge(0, KEYS_MAX), Statement::Insert(0, 0)].repeat(FATAL_COMMIT);
        let write = |statement| PlanStep::Write { statements: vec![(0, statement)], hidden: 0, then: 0 };
        plan.steps.extend(sure.into_iter().map(write));
        let witness = Arc::new(Witness::default());
        let replica = Replica::new(&plan.setup, &self.tables);
        let oracle = Oracle::new(Arc::clone(&replica), Arc::clone(&witness));
        let work = async {
            let sink = Doomed {
                sink: subject.connect()?,
                oracle: Arc::clone(&oracle),
                note: folder.note(),
                // Multiples of the golden ratio spread evenly, however many trials there are.
                fraction: ((trial + 1) as f64 * 0.618_034).fract(),
                has_rows: false,
                durations: Vec::new(),
            };
            let sink = Watched::new(sink, Arc::new(subject), oracle, Intent::default());
            let source =
                ModelSource::watched(Direct(Arc::clone(&replica)), Settings::default(), Arc::default());
            let options = Options { limits: plan.setup.limits(), ..Options::default() };
            let (handle, job) = run::job(source, MemoryStore::default(), sink, TokioClock, options);
            let writes = async {
                for step in &plan.steps {
                    if let PlanStep::Write { statements, .. } = step {
                        replica.write(statements, SystemTime::now());
                        handle.catch_up().await?;
                    }
                }
                handle.stop().await
            };
            tokio::join!(writes, job).0
        };
        let outcome = work.await;
        witness.first_breach().unwrap_or_else(|| match outcome {
            Ok(()) => "the workload has too few commits".to_owned(),
            Err(error) => format!("the job stopped: {error}"),
        })
    }
}

/// Returns the two batches between which the process was killed.
fn run_until_killed(trial: u64, folder: &Folder) -> Result<[Expected; 2], Box<dyn std::error::Error>> {
    std::fs::create_dir(folder.subject())?;
    let mut command = Command::new(std::env::current_exe()?);
    // The test harness names each thread after its test.
    match std::thread::current().name().filter(|name| *name != "main") {
        Some(test) => command.args([test, "--exact", "--include-ignored"]),
        None => command.args(std::env::args_os().skip(1)),
    };
    let output = command.env(DOOMED, &folder.0).env("PLIMSOLL_SEED", trial.to_string()).output()?;
    if output.status.code().is_some() {
        let printed = [output.stdout, output.stderr].concat();
        let why = std::fs::read_to_string(folder.failure());
        return Err(why
            .unwrap_or(format!("the process ended before its kill:\n{}", String::from_utf8_lossy(&printed)))
            .into());
    }
    Ok(ron::from_str(&std::fs::read_to_string(folder.note())?)?)
}

async fn check_survivor(subject: &impl Subject, expected: &[Expected; 2]) -> Result<(), String> {
    let begun = expected[1].batch.expect("a batch was begun");
    let mut contents = Contents::default();
    let recovered = async {
        let mut sink = subject.connect()?;
        let opened = sink.open(&Run::new(begun.job, begun.epoch + 1, Origin::default())).await?;
        let seen = subject.read_back(&mut contents).await?;
        sink.close().await.map(|()| (opened, seen))
    };
    let when = format!("after a kill during the commit of batch {}", begun.number);
    let (opened, seen) = recovered.await.map_err(|error| format!("{when}, the sink fails: {error}"))?;
    let Some(expected) = expected.iter().find(|expected| expected.batch == opened && opened == seen) else {
        return Err(format!("{when}, the sink opens with {opened:?}, and its readers see {seen:?}"));
    };
    let number = opened.map_or(0, |batch| batch.number);
    let names = expected.tables.keys().chain(contents.0.keys());
    for name in names {
        let (schema, rows) = expected.tables.get(name).map(|(schema, rows)| (&**schema, rows)).unzip();
        let wanted = rows.into_iter().flatten().map(Vec::as_slice).collect();
        differ(name, schema, contents.sorted_rows(name), wanted).map_err(|difference| {
            format!("{when}, the sink names batch {number}, but {difference}: rows and the batch's name must be stored in one step")
        })?;
    }
    Ok(())
}

/// Kills its process during one of its commits.
struct Doomed<S> {
    sink: S,
    oracle: Arc<Oracle>,
    note: PathBuf,
    /// How far through that commit.
    fraction: f64,
    /// Whether the open batch has any.
    has_rows: bool,
    /// Those of the commits that had rows.
    durations: Vec<Duration>,
}

impl<S: Sink> Doomed<S> {
    fn expected(&self, batch: Option<BatchId>) -> Result<Expected> {
        Ok(Expected {
            batch,
            tables: batch.map(|batch| self.oracle.tables_at(batch)).transpose()?.unwrap_or_default(),
        })
    }

    fn kill_after(delay: Duration) {
        let started = Arc::new(Barrier::new(2));
        let killer = Arc::clone(&started);
        std::thread::spawn(move || {
            killer.wait();
            // A commit may take less than the shortest sleep.
            let start = Instant::now();
            while start.elapsed() < delay {
                std::thread::yield_now();
            }
            kill_process(getpid(), Signal::KILL)
        });
        started.wait();
    }
}

impl<S: Sink> Sink for Doomed<S> {
    fn info(&self) -> SinkInfo {
        self.sink.info()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        let info = self.info();
        if info.volatile || info.guarantee == Guarantee::Convergent {
            return Err(self
                .oracle
                .witness
                .breach("a volatile or convergent sink need not be whole after a kill"));
        }
        self.sink.open(run).await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.sink.resume(tables).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.has_rows |= part.events().any(|event| matches!(event, Event::Change(_)));
        self.sink.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        if !std::mem::take(&mut self.has_rows) {
            return self.sink.commit(commit).await;
        }
        if let Some(last) = self.durations.last().filter(|_| self.durations.len() + 1 == FATAL_COMMIT) {
            let expected = [self.expected(commit.checkpoint().previous)?, self.expected(Some(commit.id()))?];
            let note = ron::to_string(&expected).expect("it is plain data");
            std::fs::write(&self.note, note).map_err(|why| self.oracle.witness.breach(why))?;
            Self::kill_after(last.mul_f64(self.fraction));
            self.sink.commit(commit).await?;
            return std::future::pending().await;
        }
        let start = Instant::now();
        self.sink.commit(commit).await?;
        self.durations.push(start.elapsed());
        Ok(())
    }
}
