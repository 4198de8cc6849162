//! The contract suite, for sinks that do real I/O. It needs no madsim, no RocksDB and no MySQL.

mod kill;
mod saboteur;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use plimsoll_engine::run::{self, Listener, Options, TableFilter};
use plimsoll_engine::{
    Difference, Finding, Guarantee, MemoryStore, ReadBack, Repair, Result, Row, Run, Sink, Store, Table,
    TableName,
};
use tokio::sync::Notify;

use self::saboteur::{Sabotage, Saboteur};
use crate::model::{Direct, ModelSource, Replica, Settings, TokioClock};
use crate::oracle::{Asked, Intent, Oracle, Watched, show_row};
use crate::plan::{Definition, Plan, PlanStep};
use crate::witness::Witness;
use crate::{Contents, Failure, Subject};

/// Only keeps a sink that hangs from hanging the test.
const PATIENCE: Duration = Duration::from_secs(120);

/// Runs seeded workloads through the real engine into a sink, with DDL, resyncs, parking, crashes and rival runs, and checks commits
/// by reading the sink back. [`check_kills`](Self::check_kills) adds processes that are really killed.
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
    rows_only: bool,
}

impl Default for Contract {
    fn default() -> Self {
        Self::new()
    }
}

impl Contract {
    /// Ten seeds, on up to three tables of the form `sim.tN (k, seat UNIQUE, version)`.
    pub fn new() -> Self {
        Self { seeds: 10, tables: Vec::new(), rows_only: false }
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

    /// Leaves out DDL, resyncs, parking and tables with no key, for a sink that refuses those.
    #[must_use]
    pub fn rows_only(mut self) -> Self {
        self.rows_only = true;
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
        let mut plan = Plan::generate(seed.wrapping_mul(2) + 1).with_plain_tables();
        let witness = Arc::new(Witness::default());
        plan.schedule = seed;
        plan.setup.stop_at_ddl = false;
        let plan = if self.rows_only { plan.rows_only() } else { with_each_event(plan) };
        let replica = Replica::new(&plan.setup, &self.tables);
        let oracle = Oracle::new(Arc::clone(&replica), Arc::clone(&witness));
        let trial =
            Trial { plan: &plan, replica, oracle, subject: Arc::new(subject), rows_only: self.rows_only };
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
    rows_only: bool,
}

/// A sink is tried on few seeds, so each gets what a generated plan has only now and then.
fn with_each_event(mut plan: Plan) -> Plan {
    let choice = plan.schedule as u8;
    let (first, last) = (0, plan.setup.tables.len() as u8 - 1);
    plan.setup.tables[0].absent = false;
    plan.setup.tables[usize::from(last)].keyless = choice % 2 == 1;
    let changes = [
        (first, Definition::AddColumn(choice)),
        (last, Definition::Reorder(choice)),
        (first, Definition::DropColumn(choice)),
        (last, Definition::Rewrite),
        (first, Definition::RenameColumn(choice)),
        (last, Definition::Truncate),
        (first, Definition::Rebuild(choice)),
        (first, Definition::Drop),
        (first, Definition::Create(crate::plan::Birth::Plain, 6)),
    ];
    for (number, (table, change)) in changes.into_iter().enumerate() {
        plan.steps.insert(20 + 10 * number, PlanStep::Ddl { table, change, hidden: 0 });
    }
    plan
}

impl<U: Subject> Trial<'_, U> {
    /// The resync that a round's process is started with, and the tables that its patterns leave out.
    fn request_for(&self, round: usize) -> (Option<Asked>, Vec<TableName>) {
        match round {
            _ if self.rows_only => (None, Vec::new()),
            2 => (Some(Asked::Tables(vec![0])), Vec::new()),
            3 => (None, self.replica.database().names(1 << (self.plan.schedule % 3))),
            5 => (Some(Asked::All), Vec::new()),
            _ => (None, Vec::new()),
        }
    }

    /// Runs one process for each kind of sabotage, and a last one in peace.
    async fn run<S: Store>(&self, store_for: impl Fn(&U) -> S) -> Result<()> {
        let mut steps = self.plan.steps.iter().filter(|step| match step {
            PlanStep::Ddl { change, .. } => !matches!(change, Definition::Spoil(_) | Definition::Unlogged(_)),
            step => matches!(step, PlanStep::Write { .. }),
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
        // As the command does, it keeps a wish for a resync until a batch has carried it out.
        let mut unmet = None;
        for (round, sabotage) in kinds.into_iter().map(Some).chain([None]).enumerate() {
            let struck = Arc::new(Notify::new());
            let commits_left = (self.plan.schedule as usize / 5 + round) % 3;
            let subject = Arc::clone(&self.subject);
            let oracle = Arc::clone(&self.oracle);
            let (asked, excluded) = self.request_for(round);
            let asked = asked.or(unmet.take());
            let resync = asked.as_ref().map(|asked| asked.to_option(&self.replica.database()));
            let mut intent = Intent::new(asked.clone(), false);
            intent.park.extend((round == 1 && !self.rows_only).then_some(0));
            intent.may_park = vec![0];
            let park = Vec::from_iter(
                intent.park.iter().map(|&table| self.replica.database().tables[table].name.clone()),
            );
            let dropped = if self.plan.schedule % 4 < 2 { excluded.clone() } else { Vec::new() };
            intent.drop_removed.clone_from(&dropped);
            let drop_removed = TableFilter::new(move |name| dropped.contains(name));
            let mut sink =
                Watched::new(subject.connect()?, Arc::clone(&subject), Arc::clone(&oracle), intent);
            sink.may_block_readers = true;
            let watched = Arc::clone(&sink.job);
            let sink = Saboteur {
                sink,
                subject,
                oracle,
                sabotage,
                commits_left,
                run: None,
                struck: Arc::clone(&struck),
            };
            let settings = Settings { excluded: excluded.clone(), ..Settings::default() };
            let source = ModelSource::watched(Direct(Arc::clone(&self.replica)), settings, Arc::default());
            let volatile = sink.info().volatile;
            let is_convergent = sink.info().guarantee == Guarantee::Convergent;
            let options = Options {
                limits: self.plan.setup.limits(),
                resync,
                park,
                drop_removed,
                ..Options::default()
            };
            // A rival may have used the next epoch without claiming it.
            let mut store = store_for(&self.subject);
            let earlier_epoch = store.claim().await?;
            let (handle, job) = run::job(source, store, sink, TokioClock, options);
            watched.get_or_init(|| handle.clone());
            let work = async {
                for step in steps.by_ref().take(if sabotage.is_some() { 16 } else { usize::MAX }) {
                    match *step {
                        PlanStep::Write { ref statements, .. } => {
                            self.replica.write(statements, SystemTime::now())
                        }
                        PlanStep::Ddl { table, change, .. } => {
                            self.replica.define(table, change, SystemTime::now())
                        }
                        _ => unreachable!("no other step is taken"),
                    }
                    tokio::time::sleep(Duration::from_millis(1)).await;
                }
                handle.catch_up().await?;
                let held = self.oracle.check_contents(&*self.subject, "once the job had caught up").await?;
                self.oracle.check_current(held, &self.oracle.logged(), &excluded, false)?;
                handle.stop().await
            };
            tokio::select! {
                (outcome, ()) = async { tokio::join!(work, job) } => outcome?,
                () = struck.notified() => {}
            }
            // After a breach the sink may be in any state, so a later error would only hide the cause.
            if self.oracle.witness.first_breach().is_some() {
                return Ok(());
            }
            // Any other sink parks nothing for a lost wish, and may be in the middle of a batch until it is opened.
            if is_convergent {
                let held = self.subject.read_back(&mut Contents::default()).await?;
                unmet = asked.filter(|_| held.is_none_or(|held| held.epoch <= earlier_epoch));
            }
            if sabotage.is_none() {
                return self.check_read_back(&store_for, excluded).await;
            }
            if volatile {
                self.subject.wipe();
            }
        }
        Ok(())
    }

    /// Has a job that has caught up repair every table. The sink is right, so any difference is a fault of its `read_back`.
    async fn check_read_back<S: Store>(
        &self,
        store: impl Fn(&U) -> S,
        excluded: Vec<TableName>,
    ) -> Result<()> {
        let sink = self.subject.connect()?;
        if sink.info().read_back == ReadBack::Nothing {
            return Ok(());
        }
        let mut intent = Intent::default();
        intent.may_park = vec![0];
        let mut sink = Watched::new(sink, Arc::clone(&self.subject), Arc::clone(&self.oracle), intent);
        sink.may_block_readers = true;
        let witness = Arc::clone(&self.oracle.witness);
        let listener = move |_: &Run, finding: Finding<'_>| {
            let Finding::Difference(Difference { table, source, sink, .. }) = finding else { return };
            let show = |row: Option<Row<'_>>| {
                row.map_or("no row".to_owned(), |row| show_row(Some(table), row.as_bytes()))
            };
            let what = format!(
                "the sink's `read_back` gives {} of {}, where readers see {}",
                show(sink),
                table.name,
                show(source)
            );
            drop(witness.breach(what));
        };
        let options = Options {
            limits: self.plan.setup.limits(),
            repair: Some(Repair::All),
            listener: Some(Listener(Arc::new(listener))),
            ..Options::default()
        };
        let settings = Settings { excluded, ..Settings::default() };
        let source = ModelSource::watched(Direct(Arc::clone(&self.replica)), settings, Arc::default());
        let (handle, job) = run::job(source, store(&self.subject), sink, TokioClock, options);
        tokio::join!(async { handle.catch_up().await.and(handle.stop().await) }, job).0
    }
}
