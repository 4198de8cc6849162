//! One deterministic run on madsim: the replica, the network, two disks, and the processes that run the job.

mod clock;
mod compare;
mod disk;
mod faults;
mod harm;
mod kept;
mod layered;
mod leaks;
mod network;
mod operator;
mod plants;
mod process;
mod requests;
#[cfg(test)]
mod scale;
mod sinks;
mod store;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::plan::Statement;
pub use disk::Disk;
use madsim::runtime::{Handle, NodeHandle, Runtime};
use madsim::task::NodeId;
pub use plants::Plant;
use plimsoll_engine::Phase;
use plimsoll_engine::machine::{Limits, Progress};
use plimsoll_engine::run::saved_progress;
use plimsoll_engine::{BatchId, Result, Sink, Table};
use plimsoll_trace::Tape;
pub(crate) use sinks::OwnSubject;

use self::clock::{SimClock, sleep};
use self::compare::Verifiers;
use self::network::Server;
use self::operator::Config;
use self::process::{Process, Processes};
use self::store::Stored;
use crate::model::{Replica, Slot};
use crate::oracle::Oracle;
use crate::plan::{Plan, PlanStep, Setup};
use crate::witness::{SITUATIONS, Situation, Witness};
use crate::{Subject, lock};

/// How long the job has to catch up once the faults have stopped. It spans the longest of the driver's own deadlines.
const CONVERGENCE: Duration = Duration::from_secs(700);
const UNDER_LOAD: Duration = Duration::from_secs(10);

/// What a [`Disk`] can hold.
pub(crate) trait Contained: Clone + Default + Send + 'static {}
impl<T: Clone + Default + Send + 'static> Contained for T {}

/// How a run ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The hash of its inputs and outputs.
    pub trace: u64,
    /// How often it reached each rare situation.
    pub counts: [u64; SITUATIONS.len()],
    /// What went wrong, if anything.
    pub breach: Option<String>,
}

/// Runs `plan` on `tables`, or the default ones if there are none, into the subject that `subject` makes.
pub(crate) fn run<T: Contained, U: Subject>(
    plan: &Plan,
    tables: &[Arc<Table>],
    plant: Option<Plant>,
    tape: Option<&Tape>,
    subject: &(impl Fn(Disk<T>, &Setup) -> U + Sync),
) -> Outcome {
    let witness = Arc::new(Witness::default());
    let simulate = || {
        let mut config = madsim::Config::default();
        config.net.send_latency = Duration::from_micros(50)..Duration::from_millis(2);
        Runtime::with_seed_and_config(plan.schedule, config).block_on(async {
            let world = World::new(plan, tables, plant, tape.cloned(), subject, Arc::clone(&witness));
            drop(world.play(plan).await);
            world.tear_down().await;
        });
    };
    // A fresh thread has fresh hash keys, so a run is the same alone as within a batch.
    if let Err(panic) = std::thread::scope(|scope| scope.spawn(simulate).join()) {
        let message =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        witness.breach(format_args!("a panic: {}", message.unwrap_or("with no message")));
    }
    let (trace, counts) = witness.summary();
    Outcome { trace, counts, breach: witness.first_breach() }
}

struct World<T, U> {
    runtime: Handle,
    /// Runs the disks, the supervisor and the timers of faults.
    control: NodeHandle,
    source_node: NodeId,
    /// That of the job's machines.
    clock: SimClock,
    server: Arc<Server>,
    slot: Arc<Slot>,
    store: Disk<Stored>,
    sink: Disk<T>,
    subject: Arc<U>,
    is_volatile: OnceLock<bool>,
    wipes: AtomicU64,
    processes: Mutex<Processes>,
    verifiers: Mutex<Verifiers>,
    config: Mutex<Config>,
    setup: Setup,
    limits: Limits,
    buffer_bound: usize,
    plant: Option<Plant>,
    tape: Option<Tape>,
    oracle: Arc<Oracle>,
    witness: Arc<Witness>,
    began: Instant,
}

impl<T: Contained, U: Subject> World<T, U> {
    fn new(
        plan: &Plan,
        tables: &[Arc<Table>],
        plant: Option<Plant>,
        tape: Option<Tape>,
        subject: impl Fn(Disk<T>, &Setup) -> U,
        witness: Arc<Witness>,
    ) -> Arc<Self> {
        let runtime = Handle::current();
        let replica = Replica::new(&plan.setup, tables);
        let limits = plan.setup.limits();
        let server = Arc::new(Server {
            replica: Arc::clone(&replica),
            faults: Mutex::default(),
            packet_bytes: 0.into(),
            witness: Arc::clone(&witness),
        });
        let listener = Arc::downgrade(&server);
        let listen = move || listener.upgrade().expect("the world outlives its nodes").listen();
        let control = runtime.create_node().build();
        let sink = Disk::new(control.clone(), Arc::clone(&witness));
        Arc::new(Self {
            source_node: runtime.create_node().ip(network::ADDRESS.ip()).init(listen).build().id(),
            store: Disk::new(control.clone(), Arc::clone(&witness)),
            subject: Arc::new(subject(sink.clone(), &plan.setup)),
            clock: SimClock::default(),
            is_volatile: OnceLock::new(),
            wipes: AtomicU64::new(0),
            processes: Mutex::default(),
            verifiers: Mutex::default(),
            config: Mutex::new(Config::new(&plan.setup)),
            setup: plan.setup.clone(),
            buffer_bound: buffer_bound(&limits, &replica),
            oracle: Oracle::new(replica, Arc::clone(&witness)),
            slot: Arc::new(Slot::new(Arc::clone(&witness))),
            began: Instant::now(),
            runtime,
            control,
            server,
            sink,
            limits,
            plant,
            tape,
            witness,
        })
    }

    fn tell(&self, what: std::fmt::Arguments<'_>) {
        self.witness.tell(format!("at {} ms: {what}", self.began.elapsed().as_millis()));
    }

    async fn play(self: &Arc<Self>, plan: &Plan) -> Result<()> {
        lock(&self.sink.faults).is_local = !self.subject.is_shared();
        // The source is listening by then.
        sleep(Duration::from_millis(10)).await;
        let is_volatile = self.subject.connect().is_ok_and(|sink| sink.info().volatile);
        self.is_volatile.get_or_init(|| is_volatile);
        lock(&self.config).takeover &= !is_volatile;
        self.oracle.set_preloaded(lock(&self.config).takeover);
        self.adopt();
        let (before, after) = plan.steps.split_at(plan.steps.len().min(plan.setup.late_start.into()));
        for step in before {
            self.take(step).await;
        }
        self.start();
        for step in after {
            if self.witness.first_breach().is_some() {
                return Ok(());
            }
            self.take(step).await;
        }
        self.disarm();
        // Without a probe, a job learns of a wipe only when it next commits or starts.
        match (self.wipes.load(Relaxed), self.subject.is_probed()) {
            (0, _) => {}
            (_, true) => sleep(Duration::from_secs(10)).await,
            (_, false) => self.kill_all(),
        }
        if plan.setup.skips_cascades && plan.schedule.is_multiple_of(3) {
            self.await_rechecks().await?;
        }
        self.converge().await?;
        self.await_verifications().await?;
        if plan.setup.steady_load {
            self.copy_under_load().await?;
        }
        if plan.setup.quiet_ending {
            self.server.replica.rotate();
            self.converge().await?;
            if self.subject.is_probed() && plan.schedule.is_multiple_of(2) {
                self.take(&PlanStep::Wipe).await;
            }
            sleep(Duration::from_secs(30)).await;
            self.converge().await?;
            sleep(Duration::from_secs(2)).await;
            lock(&self.config).harshly_purged = false;
            self.check_store()?;
            self.check_acknowledged()?;
            self.purge_before(u32::MAX);
            self.kill_all();
            self.converge().await?;
            self.witness.count(Situation::OutlivedPurge);
        }
        Ok(())
    }

    /// Requires that a job which nobody asks to catch up still rechecks its tables.
    async fn await_rechecks(&self) -> Result<()> {
        let is_due = || self.oracle.awaits_recheck();
        let deadline = Instant::now() + 3 * CONVERGENCE;
        let was_due = is_due();
        while is_due() && self.witness.first_breach().is_none() {
            if Instant::now() > deadline {
                return Err(self.witness.breach("a table is never rechecked"));
            }
            sleep(Duration::from_secs(5)).await;
        }
        self.witness.count_if(was_due, Situation::RecheckedUnasked);
        Ok(())
    }

    /// Has every table copied again, and requires that to end while their first rows keep changing.
    async fn copy_under_load(self: &Arc<Self>) -> Result<()> {
        // With no key, each version of a row is another row, and a tight tail holds too few of those.
        let has_keyless = |database: &crate::model::Database| {
            let counts = |entry| database.binlog().last().executed.contains(entry);
            let mut schemas =
                database.tables.iter().flat_map(|table| &table.schema_version_by(counts).schema);
            schemas.any(|schema| schema.is_keyless())
        };
        self.take(&PlanStep::Resync(None)).await;
        let rows: usize =
            self.server.replica.database().tables.iter().map(|table| table.versions.len()).sum();
        let paced = Duration::from_secs(
            (2 * rows as u64).checked_div(self.setup.rows_per_second.into()).unwrap_or(0),
        );
        // With tight batches the sink commits hardly 100 such transactions a second, and a chunk waits for the stream.
        let then = if self.setup.tight.0 { 20 } else { 10 };
        let deadline = Instant::now() + UNDER_LOAD + paced;
        while self
            .newest()
            .is_none_or(|own| !matches!(own.handle.status().phase, Phase::Following | Phase::Suspended))
        {
            // The operator may make such a table meanwhile.
            if self.setup.tight.1 && has_keyless(&self.server.replica.database()) {
                return self.converge().await;
            }
            if Instant::now() > deadline || self.witness.first_breach().is_some() {
                return Err(self
                    .witness
                    .breach("the job does not get through a copy while a row keeps changing"));
            }
            let statements = Vec::from([0, 1, 2].map(|table| (table, Statement::Update(0, 0))));
            self.take(&PlanStep::Write { statements, hidden: then - 2, then }).await;
        }
        self.witness.count(Situation::CopiedUnderLoad);
        self.converge().await
    }

    /// Waits until the job has caught up, and checks what the sink then holds.
    async fn converge(self: &Arc<Self>) -> Result<()> {
        let deadline = Instant::now() + CONVERGENCE;
        loop {
            if let Some(breach) = self.witness.first_breach() {
                return Err(self.witness.breach(breach));
            }
            if Instant::now() > deadline {
                let seconds = CONVERGENCE.as_secs();
                return Err(self
                    .witness
                    .breach(format_args!("the job has not caught up {seconds} s after the last fault")));
            }
            match self.newest() {
                None => sleep(Duration::from_millis(20)).await,
                Some(process) => {
                    match madsim::time::timeout(Duration::from_secs(30), process.handle.catch_up()).await {
                        // A zombie knows nothing of what its rival has begun, and with no writes may never learn that it is one.
                        Ok(Ok(())) if self.is_fenced(&process) => self.kill(&process),
                        Ok(Ok(())) if process.handle.status().error.is_none() => break,
                        _ => sleep(Duration::from_millis(1)).await,
                    }
                }
            }
        }
        let held = self.oracle.check_contents(&*self.subject, "at the end").await?;
        self.oracle.check_current(held, &self.oracle.logged(), &self.excluded(), false)
    }

    /// A job at rest keeps one checkpoint, one record of each table, and nothing else that grows.
    fn check_store(&self) -> Result<()> {
        let tables = self.newest().map_or(0, |process| {
            let status = process.handle.status();
            status.tables().count()
                + status.removed().count()
                + status.left_out().count()
                + status.suspended().filter(|name| status.table(&name.to_string()).is_none()).count()
        });
        let keys: Vec<_> = self
            .store
            .read(|stored| stored.entries.keys().filter(|key| key.contains('/')).cloned().collect());
        if keys.len() == 1 + tables {
            return Ok(());
        }
        Err(self.witness.breach(format_args!("a job at rest with {tables} tables keeps {keys:?}")))
    }

    /// A job at rest has acknowledged every binlog file but the last, so that a slot would not keep them for ever.
    fn check_acknowledged(&self) -> Result<()> {
        let database = self.server.replica.database();
        let acknowledged = self.slot.acknowledged(database.server());
        if acknowledged.is_some_and(|position| position.file == database.end().file) {
            return Ok(());
        }
        Err(self.witness.breach(format_args!("a job at rest has acknowledged only {acknowledged:?}")))
    }

    /// The checkpoints that a power cut would leave.
    fn checkpoints(&self) -> Vec<(BatchId, Progress)> {
        self.store.read_durable(|stored| {
            stored.entries.iter().filter_map(|(key, value)| saved_progress(key, value)).collect()
        })
    }

    fn oldest_needed_file(&self) -> Option<u32> {
        let server = self.server.replica.database().server().to_string();
        // Until the job has found its position on this server, any of its files may be needed.
        let file = |progress: &Progress| {
            if progress.origin.server == server { progress.cursor.position.file } else { 0 }
        };
        self.checkpoints().iter().map(|(_, progress)| file(progress)).min()
    }

    /// A task that sleeps is leaked unless its node is killed first.
    async fn tear_down(&self) {
        let alive = std::mem::take(&mut lock(&self.processes).alive);
        alive.iter().for_each(Process::end_recording);
        let verifiers = std::mem::take(&mut lock(&self.verifiers).nodes);
        let nodes = alive.iter().map(|process| process.node).chain(verifiers);
        for node in nodes.chain([self.source_node, self.control.id()]) {
            self.runtime.resume(node);
            self.runtime.kill(node);
        }
        sleep(Duration::from_millis(1)).await;
    }
}

/// The most that the limits let the machine hold besides one packet's output, whatever the size of the tables or of the backlog.
fn buffer_bound(limits: &Limits, replica: &Replica) -> usize {
    let database = replica.database();
    let columns = database.tables.iter().map(|table| table.base.columns.len()).max().unwrap_or(0);
    let has_long_rows = database.setup.tables.iter().any(|table| table.shape.long_rows);
    let row_bytes = 40 * (columns + 3) + if has_long_rows { crate::model::ESSAY_MAX_BYTES } else { 0 };
    let chunk_bytes = limits.chunk_bytes.min(limits.chunk_rows * row_bytes) + row_bytes;
    let chunks = 2 * limits.readers * (chunk_bytes + limits.tail_bytes + row_bytes);
    database.tables.len() * (limits.tail_bytes + row_bytes + 100) + 2 * chunks + 2 * limits.part_bytes
}
