//! The contract suite, for sinks that do real I/O. It needs no madsim, no RocksDB and no MySQL.

mod saboteur;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plimsoll_engine::run::{self, Options};
use plimsoll_engine::{MemoryStore, Result, Sink, Store, Table};
use tokio::sync::Notify;

use self::saboteur::{Sabotage, Saboteur};
use crate::model::{Direct, ModelSource, Replica, TokioClock};
use crate::oracle::{Oracle, Watched};
use crate::plan::{Plan, Step};
use crate::witness::Witness;
use crate::{Failure, Subject};

/// Only keeps a sink that hangs from hanging the test.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs seeded workloads through the real engine into a sink, with crashes and rival runs, and checks every commit
/// by reading the sink back.
///
/// ```no_run
/// # async fn test<U: plimsoll_sim::Subject>(empty_database: impl AsyncFnMut() -> U) -> Result<(), plimsoll_sim::Failure> {
/// plimsoll_sim::Contract::new().seeds(20).check(empty_database).await
/// # }
/// ```
///
/// A seed fixes the workload and the crashes. Where batches end depends on real time.
#[derive(Clone, Debug)]
pub struct Contract {
    seeds: u64,
    tables: Vec<Arc<Table>>,
}

impl Default for Contract {
    fn default() -> Self {
        Self::new()
    }
}

impl Contract {
    /// Ten seeds, on up to three tables of the form `sim.tN (k, seat UNIQUE, version)`.
    pub fn new() -> Self {
        Self { seeds: 10, tables: Vec::new() }
    }

    /// Runs this many seeds. `PLIMSOLL_SEED` in the environment runs that one alone.
    #[must_use]
    pub fn seeds(mut self, count: u64) -> Self {
        self.seeds = count;
        self
    }

    /// Runs on these tables. Values follow each column's type. A column in an index must have room for 100 values.
    #[must_use]
    pub fn tables(mut self, tables: impl IntoIterator<Item = Table>) -> Self {
        self.tables = tables.into_iter().map(Arc::new).collect();
        self
    }

    /// Checks a new, empty subject for each seed. Call it inside a tokio runtime.
    pub async fn check<U: Subject>(&self, mut subject: impl AsyncFnMut() -> U) -> Result<(), Failure> {
        for seed in crate::subject::seeds(self.seeds)? {
            let store = MemoryStore::default();
            self.run(seed, subject().await, |_| store.clone()).await?;
        }
        Ok(())
    }

    /// The same, for a sink that comes with a store of its own. `store` is called after each `connect`.
    pub async fn check_with_store<U: Subject, S: Store>(
        &self,
        mut subject: impl AsyncFnMut() -> U,
        store: impl Fn(&U) -> S,
    ) -> Result<(), Failure> {
        for seed in crate::subject::seeds(self.seeds)? {
            self.run(seed, subject().await, &store).await?;
        }
        Ok(())
    }

    async fn run<U: Subject, S: Store>(
        &self,
        seed: u64,
        subject: U,
        store: impl Fn(&U) -> S,
    ) -> Result<(), Failure> {
        let (plan, witness) = (Plan::generate(seed), Arc::new(Witness::default()));
        let replica = Replica::new(&plan.setup, &self.tables);
        let oracle = Oracle::new(Arc::clone(&replica), Arc::clone(&witness));
        let trial = Trial { plan: &plan, replica, oracle, subject: Arc::new(subject) };
        match tokio::time::timeout(PATIENCE, trial.run(store)).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => drop(witness.breach(format_args!("the job stopped: {error}"))),
            Err(_) => {
                drop(witness.breach(format_args!("the job did not catch up in {} s", PATIENCE.as_secs())))
            }
        }
        let explain = |breach| {
            Failure(format!("seed {seed}: {breach}\n\nTo run this seed alone, set PLIMSOLL_SEED={seed}."))
        };
        witness.first_breach().map(explain).map_or(Ok(()), Err)
    }
}

struct Trial<'a, U> {
    plan: &'a Plan,
    replica: Arc<Replica>,
    oracle: Arc<Oracle>,
    subject: Arc<U>,
}

impl<U: Subject> Trial<'_, U> {
    /// Runs one process for each kind of sabotage, and a last one in peace.
    async fn run<S: Store>(&self, store: impl Fn(&U) -> S) -> Result<()> {
        let mut writes = self.plan.steps.iter().filter_map(|step| match step {
            Step::Write { statements, .. } => Some(statements),
            _ => None,
        });
        let mut kinds = vec![
            Sabotage::BeforeCommit,
            Sabotage::DuringCommit(0),
            Sabotage::DuringCommit(1 + self.plan.schedule % 7),
            Sabotage::AfterCommit,
        ];
        kinds.extend([Sabotage::Rival, Sabotage::Orphan].into_iter().filter(|_| self.subject.is_shared()));
        let first = self.plan.schedule as usize % kinds.len();
        kinds.rotate_left(first);
        for (round, sabotage) in kinds.into_iter().map(Some).chain([None]).enumerate() {
            let (struck, commits_left) =
                (Arc::new(Notify::new()), (self.plan.schedule as usize / 5 + round) % 3);
            let (subject, oracle) = (Arc::clone(&self.subject), Arc::clone(&self.oracle));
            let sink = Watched::new(subject.connect()?, Arc::clone(&subject), Arc::clone(&oracle));
            let sink = Saboteur {
                sink,
                subject,
                oracle,
                sabotage,
                commits_left,
                run: None,
                struck: Arc::clone(&struck),
            };
            let (source, volatile) =
                (ModelSource::new(Direct(Arc::clone(&self.replica))), sink.info().volatile);
            let options = Options { limits: self.plan.setup.limits(), ..Options::default() };
            // A rival may have used the next epoch without claiming it.
            let mut store = store(&self.subject);
            store.claim().await?;
            let (handle, job) = run::job(source, store, sink, TokioClock, options);
            let work = async {
                for statements in writes.by_ref().take(if sabotage.is_some() { 14 } else { usize::MAX }) {
                    self.replica.write(statements, SystemTime::now());
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                handle.catch_up().await?;
                let held = self.oracle.check_contents(&*self.subject, "once the job had caught up").await?;
                let last = self.replica.database().log.len() - 1;
                self.oracle.check_current(held, last)?;
                handle.stop().await
            };
            tokio::select! {
                (outcome, ()) = async { tokio::join!(work, job) } => outcome?,
                () = struck.notified() => {}
            }
            if volatile {
                self.subject.wipe();
            }
        }
        Ok(())
    }
}
