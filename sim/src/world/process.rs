//! The processes that run the job, and the supervisor that starts one whenever none is left.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use madsim::task::NodeId;
use plimsoll_columns::lineage::ReadLineage;
use plimsoll_columns::{Rules, Screened};
use plimsoll_engine::run::{self, Activity, Recorder};
use plimsoll_engine::source::Source;
use plimsoll_engine::{Error, Handle, Phase, Readiness, Result};
use plimsoll_trace::Tape;

use super::clock::{between, sleep};
use super::kept::SimKept;
use super::leaks::LeakCheck;
use super::network::Client;
use super::plants::{PlantedSink, PlantedSource, PlantedStore};
use super::store::SimStore;
use super::{Contained, World};
use crate::model::{ModelSource, Settings, TableData};
use crate::oracle::Watched;
use crate::witness::{Situation, Witness};
use crate::{Contents, Subject, lock};

#[derive(Clone)]
pub(super) struct Process {
    pub(super) number: usize,
    pub(super) node: NodeId,
    pub(super) handle: Handle,
    /// How many more times it is polled before it crashes.
    pub(super) fuse: Arc<Mutex<Option<u8>>>,
    /// The last epoch that it claimed.
    pub(super) epoch: Arc<AtomicU64>,
    /// How many transactions had been logged when it started.
    pub(super) since: usize,
    is_dead: Arc<AtomicBool>,
    recorder: Option<Arc<dyn Recorder>>,
}

impl Process {
    /// Ends its recording as a clean stop would, so that the last steps of a failing run are in its trace.
    pub(super) fn end_recording(&self) {
        self.recorder.iter().for_each(|recorder| recorder.record(Activity::End(None)));
        self.is_dead.store(true, Relaxed);
    }
}

/// A recorder that ends with its process. A simulated crash runs destructors, and a real one records no last words.
#[derive(Debug)]
struct ProcessRecorder {
    recorders: Vec<Arc<dyn Recorder>>,
    is_dead: Arc<AtomicBool>,
}

impl Recorder for ProcessRecorder {
    fn record(&self, activity: Activity<'_>) {
        if !(matches!(activity, Activity::End(_)) && self.is_dead.load(Relaxed)) {
            self.recorders.iter().for_each(|recorder| recorder.record(activity));
        }
    }
}

#[derive(Default)]
pub(super) struct Processes {
    /// Oldest first.
    pub(super) alive: Vec<Process>,
    pub(super) started: usize,
    /// The fuse of the next process.
    pub(super) next_fuse: Option<u8>,
    /// The kept rows on the machine that ran the last process, and on another.
    kept: [SimKept; 2],
}

impl<T: Contained, U: Subject> World<T, U> {
    pub(super) fn newest(&self) -> Option<Process> {
        lock(&self.processes).alive.last().cloned()
    }

    pub(super) fn start(self: &Arc<Self>) {
        let sink = match self.subject.connect() {
            Ok(sink) => PlantedSink::new(sink, Arc::clone(&self.subject), self.plant),
            Err(error) => return drop(self.witness.breach(format_args!("the sink cannot be made: {error}"))),
        };
        let (settings, mut options, intent) = self.arguments();
        let is_dead = Arc::<AtomicBool>::default();
        let leaks =
            LeakCheck { replica: Arc::clone(&self.server.replica), witness: Arc::clone(&self.witness) };
        let leaks = self.setup.hides_columns.then_some(leaks);
        let recorders =
            self.tape.iter().map(Tape::recorder).chain(leaks.clone().map(|leaks| Arc::new(leaks) as _));
        let recorders = Vec::from_iter(recorders);
        if !recorders.is_empty() {
            options.recorder = Some(Arc::new(ProcessRecorder { recorders, is_dead: Arc::clone(&is_dead) }));
        }
        let mut sink = Watched::new(sink, Arc::clone(&self.subject), Arc::clone(&self.oracle), intent);
        let world = Arc::clone(self);
        let comparison = Arc::default();
        let number = lock(&self.processes).started + 1;
        options.listener = Some(self.listener(&comparison));
        sink.inspector = Some(Box::new(move |epoch, held, wanted| {
            world.inspect(number, epoch, held, wanted).map(|expected| *lock(&comparison) = expected)
        }));
        let epoch = Arc::clone(&settings.epoch);
        let source = self.source(settings, Arc::clone(&self.witness));
        let store = SimStore {
            epoch: Arc::clone(&epoch),
            disk: self.store.clone(),
            kept: self.take_kept(number).checked_by(leaks.clone()),
            leaks,
            witness: Arc::clone(&self.witness),
        };
        let store = PlantedStore { store, plant: self.plant, unwritten: None };
        let recorder = options.recorder.clone();
        let watched = Arc::clone(&sink.job);
        let (handle, job) = run::job(source, store, sink, self.clock.clone(), options);
        watched.get_or_init(|| handle.clone());

        let mut processes = lock(&self.processes);
        processes.started = number;
        [&self.store.faults, &self.sink.faults]
            .into_iter()
            .for_each(|faults| lock(faults).processes = number);
        let node =
            self.runtime.create_node().ip(Ipv4Addr::from_bits(0x0a01_0000 + number as u32).into()).build();
        let since = self.server.replica.database().entries.len();
        let fuse = Arc::new(Mutex::new(processes.next_fuse.take()));
        let process = Process { number, node: node.id(), handle, fuse, epoch, since, is_dead, recorder };
        processes.alive.push(process.clone());
        self.tell(format_args!("process {number} started"));

        let world = Arc::clone(self);
        node.spawn(async move {
            let outcome = world.live(&process, job).await;
            world.supervise(&process, outcome);
        });
    }

    /// The source as a shipped job has it, behind the column rules.
    pub(super) fn source(&self, settings: Settings, witness: Arc<Witness>) -> impl Source + use<T, U> {
        let source =
            PlantedSource::new(ModelSource::watched(Client::default(), settings, witness), self.plant);
        let rules =
            Rules::new(&self.columns(), ModelSource::<Client>::definitions).expect("the patterns are valid");
        Screened::new(source, rules, self.clock.clone())
    }

    /// The kept rows that process `number` finds. Now and then it runs on the other machine, as it must beside a zombie.
    fn take_kept(&self, number: usize) -> SimKept {
        let Processes { alive, kept, .. } = &mut *lock(&self.processes);
        if !alive.is_empty() || number % 5 == 4 {
            self.witness.count_if(!kept[0].is_empty(), Situation::KeptElsewhere);
            self.oracle.note_kept_lost();
            kept.swap(0, 1);
        }
        let is_short;
        (kept[0], is_short) = kept[0].after_crash(self.plant);
        self.witness.count_if(is_short, Situation::KeptRolledBack);
        kept[0].clone()
    }

    /// Polls the job until it ends, or until its fuse has burnt down, which gives `None`.
    async fn live(&self, process: &Process, job: impl Future<Output = ()>) -> Option<Result<()>> {
        let mut job = pin!(job);
        let mut outage = None;
        let ended = std::future::poll_fn(|context| {
            let status = process.handle.status();
            let held = status.buffered_bytes;
            let bound = self.buffer_bound + self.server.packet_bytes.load(Relaxed);
            if held > bound {
                self.witness
                    .breach(format_args!("the job buffers {held} bytes, and its limits allow {bound}"));
            }
            if status.error != outage {
                outage = status.error;
                outage.iter().for_each(|error| self.note_outage(process, error));
                self.check_readiness(process, outage.is_some());
            }
            let mut fuse = lock(&process.fuse);
            if *fuse == Some(0) {
                self.witness.count_if(
                    status.phase == Phase::Starting && process.number > 1,
                    Situation::CrashInRecovery,
                );
                process.is_dead.store(true, Relaxed);
                return Poll::Ready(false);
            }
            *fuse = fuse.map(|polls| polls - 1);
            drop(fuse);
            job.as_mut().poll(context).map(|()| true)
        });
        let has_ended = ended.await;
        self.check_readiness(process, has_ended);
        if has_ended { Some(process.handle.wait().await) } else { None }
    }

    /// A job that delivers nothing must not vouch for a table.
    fn check_readiness(&self, process: &Process, is_halted: bool) {
        let is_live = |table: &TableData| process.handle.readiness(&table.name) == Readiness::Live;
        if is_halted && self.server.replica.database().tables.iter().any(is_live) {
            self.witness.breach("a job that has ended, or is waiting out an outage, calls a table live");
        }
    }

    fn note_outage(&self, process: &Process, error: &Error) {
        self.tell(format_args!("process {} will try again: {}", process.number, error.cause()));
        let is_silence = error.cause().contains("was silent") || error.cause().contains("took more than");
        self.witness.count_if(is_silence, Situation::SilenceNoticed);
    }

    pub(super) fn kill(self: &Arc<Self>, process: &Process) {
        process.is_dead.store(true, Relaxed);
        self.supervise(process, None);
    }

    fn supervise(self: &Arc<Self>, process: &Process, outcome: Option<Result<()>>) {
        let mut processes = lock(&self.processes);
        let Some(index) = processes.alive.iter().position(|alive| alive.number == process.number) else {
            return;
        };
        processes.alive.remove(index);
        drop(processes);
        self.settle_requests(process, outcome.is_none());
        match outcome {
            None => self.tell(format_args!("process {} crashed", process.number)),
            Some(Ok(())) => self.tell(format_args!("process {} stopped", process.number)),
            Some(Err(error)) => {
                self.tell(format_args!("process {} ended: {}", process.number, error.cause()));
                self.judge(process, &error);
            }
        }
        let world = Arc::clone(self);
        let node = process.node;
        // The process may be the caller, and nothing can kill its own node.
        self.control.spawn(async move {
            world.runtime.kill(node);
            sleep(between(0, 20)).await;
            if world.needs_process() {
                world.before_start();
                world.start();
                world.note_checkpoint_ahead().await;
            }
        });
    }

    fn needs_process(&self) -> bool {
        lock(&self.processes).alive.is_empty() && self.witness.first_breach().is_none()
    }

    async fn note_checkpoint_ahead(&self) {
        let Ok(held) = self.subject.read_back(&mut Contents::default()).await else { return };
        let newest = self.checkpoints().iter().map(|(batch, _)| batch.number).max();
        self.witness.count_if(newest > held.map(|held| held.number), Situation::CheckpointAhead);
    }

    /// A sink inside the process has died with it.
    fn before_start(&self) {
        if !self.subject.is_shared() && self.is_volatile.get() == Some(&true) {
            self.wipe();
        }
    }
}
