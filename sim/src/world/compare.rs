//! Repairs by the job, and verifications beside it. Only the simulator's own sinks have them.

use std::any::Any;
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use madsim::task::NodeId;
use plimsoll_engine::run::{self, Listener, Options};
use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Holdings, Part, ReadBack, Result, Run, Sink, SinkInfo,
    Table,
};

use super::clock::{millis, sleep};
use super::sinks::Mirrored;
use super::store::SimStore;
use super::{CONVERGENCE, Contained, Disk, OwnSubject, World, harm};
use crate::model::{Replica, Settings};
use crate::oracle::{Asked, Comparison, Rows};
use crate::plan::Harm;
use crate::{Subject, lock};

/// The processes that verify.
#[derive(Default)]
pub(super) struct Verifiers {
    pub(super) nodes: Vec<NodeId>,
    ended: usize,
}

impl<T: Contained, U: Subject> World<T, U> {
    /// What the sink keeps, if it is one of the simulator's own.
    pub(super) fn mirrored(&self) -> Option<&Disk<Mirrored>> {
        (&*self.subject as &dyn Any).downcast_ref::<OwnSubject>().map(|own| &own.disk)
    }

    pub(super) fn can_compare(&self) -> bool {
        self.mirrored().is_some() && !self.setup.write_only
    }

    /// Has the oracle check each finding against `comparison`.
    pub(super) fn listener(&self, comparison: &Arc<Mutex<Comparison>>) -> Listener {
        let oracle = Arc::clone(&self.oracle);
        let comparison = Arc::clone(comparison);
        Listener(Arc::new(move |_, finding| oracle.check_finding(&mut lock(&comparison), finding)))
    }

    /// Does the harms that are due as a run of process `number` reads the sink back, and says what it must then find.
    pub(super) fn inspect(
        &self,
        number: usize,
        epoch: u64,
        held: BatchId,
        wanted: &Holdings,
    ) -> Result<Comparison> {
        let Some(disk) = self.mirrored() else { return Ok(Comparison::default()) };
        let mut mirrored = disk.read(Mirrored::clone);
        let harms = if mirrored.is_at(epoch, held) { self.take_harms(number) } else { Vec::new() };
        let mut tables = Vec::new();
        for table in wanted.tables() {
            let rows = mirrored.rows(&table.name);
            let is_harmed = harm::inflict(&self.server.replica.database(), &harms, table, rows);
            if is_harmed {
                self.tell(format_args!("{} was harmed", table.name));
                self.oracle.harm(held, epoch, table, rows)?;
                disk.tamper(|mirrored| mirrored.harm(&table.name, rows));
            }
            tables.push((Arc::clone(table), rows.clone()));
        }
        self.oracle.expect(held, Some(epoch), &tables)
    }

    /// Starts a verification, unless the sink has no batch, is in the middle of one, or may have left rows out.
    pub(super) fn verify(self: &Arc<Self>, asked: &Asked, harms: &[(u8, Harm)]) -> Option<()> {
        let mut mirrored = self.mirrored().filter(|_| self.can_compare())?.read(Mirrored::clone);
        let held = mirrored.batch()?;
        let is_restored = mirrored.is_restored;
        let (settings, options, _) = self.arguments();
        self.store.read(|stored| !stored.entries.contains_key("waived")).then_some(())?;
        let mut due = self.oracle.comparable(held, asked).ok()?;
        due.retain(|table| !settings.excluded.contains(&table.name));
        for table in &due {
            harm::inflict(&self.server.replica.database(), harms, table, mirrored.rows(&table.name));
        }
        let comparison = self.expect_of(&mut mirrored, held, due.iter());
        let comparison = Arc::new(Mutex::new(comparison.ok()?));

        let disk = Disk::new(self.control.clone(), Arc::default());
        let stored = self.store.read(Clone::clone);
        disk.tamper(|copy| Clone::clone_from(copy, &stored));
        let store = SimStore {
            disk,
            witness: Arc::default(),
            epoch: Arc::default(),
            kept: Default::default(),
            leaks: None,
        };
        let source = self.source(Settings { pace: None, ..settings }, Arc::default());
        let options = Options {
            limits: options.limits,
            rows_per_second: options.rows_per_second,
            repair: Some(asked.to_repair(&self.server.replica.database())),
            only_compares: true,
            listener: Some(self.listener(&comparison)),
            ..Options::default()
        };
        let sink = ReadOnlySink {
            mirrored,
            held,
            world: Arc::clone(self),
            comparison: Arc::clone(&comparison),
            due,
        };
        let (handle, job) = run::job(source, store, sink, self.clock.clone(), options);

        let nodes = &mut lock(&self.verifiers).nodes;
        let node =
            self.runtime.create_node().ip(Ipv4Addr::from_bits(0x0a02_0001 + nodes.len() as u32).into());
        let node = node.build();
        let world = Arc::clone(self);
        nodes.push(node.id());
        node.spawn(async move {
            job.await;
            let outcome = handle.wait().await;
            world.judge_verification(outcome, &lock(&comparison), is_restored);
        });
        Some(())
    }

    fn expect_of<'a>(
        &self,
        mirrored: &mut Mirrored,
        held: BatchId,
        tables: impl Iterator<Item = &'a Arc<Table>>,
    ) -> Result<Comparison> {
        let tables = tables.map(|table| (Arc::clone(table), Rows::clone(mirrored.rows(&table.name))));
        let tables = Vec::from_iter(tables);
        let mut comparison = self.oracle.expect(held, None, &tables)?;
        if !self.oracle.is_exact(held, |name| mirrored.rows(name).clone())? {
            comparison.allow_for_cascades(&self.server.replica.database());
        }
        Ok(comparison)
    }

    /// A verification cannot start again, so an outage ends it, and so does whatever would stop the job. So does a sink that
    /// `is_restored` from a backup which no run has taken up yet.
    fn judge_verification(&self, outcome: Result<()>, comparison: &Comparison, is_restored: bool) {
        lock(&self.verifiers).ended += 1;
        let reasons = [Replica::PURGED, Replica::REFUSED, Replica::LACKING, Replica::STRANGER];
        let is_old = |error: &Error| {
            ["ends at batch", "state knows nothing"].iter().any(|why| error.cause().contains(why))
        };
        match outcome {
            Ok(()) if comparison.is_complete() => self.tell(format_args!("a verification is done")),
            Ok(()) => drop(self.witness.breach("a verification ends with no finding on one of its tables")),
            Err(error)
                if error.kind() == ErrorKind::Outage
                    || is_restored && is_old(&error)
                    || error.cause().contains(Replica::MISFIT)
                        && self.server.replica.database().has_lost_any_ddl()
                    || self.is_column_refusal(&error)
                    || self.is_unmatched_pattern(&error)
                    || reasons.iter().any(|why| error.cause().contains(why)) =>
            {
                self.tell(format_args!("a verification ended: {}", error.cause()))
            }
            Err(error) => {
                drop(self.witness.breach(format_args!("a verification fails for no reason: {error}")))
            }
        }
    }

    pub(super) async fn await_verifications(&self) -> Result<()> {
        let is_done = |verifiers: &Verifiers| verifiers.ended == verifiers.nodes.len();
        let deadline = Instant::now() + CONVERGENCE;
        while !is_done(&lock(&self.verifiers)) {
            if Instant::now() > deadline {
                return Err(self.witness.breach("a verification never ends"));
            }
            sleep(millis(200)).await;
        }
        Ok(())
    }
}

/// A sink that reads a copy of the real one back, and keeps nothing.
struct ReadOnlySink<T, U> {
    mirrored: Mirrored,
    held: BatchId,
    /// The tables that it must be asked for. A repair that is under way may add others.
    due: Vec<Arc<Table>>,
    world: Arc<World<T, U>>,
    comparison: Arc<Mutex<Comparison>>,
}

impl<T: Contained, U: Subject> Sink for ReadOnlySink<T, U> {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("simulated", Guarantee::Atomic).reads_back(ReadBack::Rows)
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        Ok(Some(self.held))
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        // The others are read back for their cascades.
        let being_verified = self.world.oracle.being_verified(self.held)?;
        let tables = holdings.tables().filter(|table| being_verified.contains(&table.name)).chain(&self.due);
        *lock(&self.comparison) = self.world.expect_of(&mut self.mirrored, self.held, tables)?;
        self.mirrored.read_back(holdings)
    }

    async fn write(&mut self, _: &Part) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, _: &Commit) -> Result<()> {
        Ok(())
    }
}
