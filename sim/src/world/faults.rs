//! Carries out the steps of a plan.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

use madsim::net::NetSim;

use super::clock::{millis, sleep};
use super::disk::WriteFault;
use super::requests::Request;
use super::{Contained, World};
use crate::plan::{PlanStep, Statement, Target};
use crate::witness::Situation;
use crate::{Contents, Subject, lock};

impl<T: Contained, U: Subject> World<T, U> {
    pub(super) async fn take(self: &Arc<Self>, step: &PlanStep) {
        if !matches!(step, PlanStep::Write { .. } | PlanStep::Wait(_)) {
            self.tell(format_args!("{step:?}"));
        }
        let replica = &self.server.replica;
        let newest = self.newest();
        let disk = |target| match target {
            Target::Store => lock(&self.store.faults),
            Target::Sink => lock(&self.sink.faults),
        };
        let park = |table| Request::Park(replica.database().nth(table));
        // A job knows no DDL from before its first batch, nor any that it must search for and cannot.
        let hides_ddl = match step {
            PlanStep::Ddl { .. } => !self.has_history(),
            // A job that has started over needs the log from before that, which no checkpoint names.
            PlanStep::Purge => self.store.read(|stored| stored.entries.contains_key("history")),
            _ => matches!(step, PlanStep::PurgeAll | PlanStep::Failover { .. } | PlanStep::HalfOpen(_)),
        };
        replica.database().may_hide_ddl |= hides_ddl;
        match *step {
            PlanStep::Write { ref statements, hidden, then } => {
                replica.write(statements, SystemTime::now() + millis(hidden));
                if then > 0 {
                    sleep(millis(then)).await;
                }
            }
            PlanStep::Wait(wait) => sleep(millis(wait)).await,
            PlanStep::Rotate => replica.rotate(),
            PlanStep::Purge => self.oldest_needed_file().into_iter().for_each(|file| self.purge_before(file)),
            PlanStep::PurgeAll => {
                lock(&self.config).harshly_purged = true;
                self.purge_before(u32::MAX);
            }
            PlanStep::Ddl { table, change, hidden } => {
                replica.define(table, change, SystemTime::now() + millis(hidden))
            }
            PlanStep::Resync(table) => self.ask(Request::Resync(self.asked(table)), true).await,
            PlanStep::Park(table, None) => self.ask(park(table), true).await,
            PlanStep::Park(table, Some(after)) => {
                self.leave_batch_unfinished(table, after).await;
                self.ask(park(table), false).await;
                lock(&self.processes).next_fuse = Some(after);
            }
            PlanStep::ResyncOnce(table, after) => {
                self.leave_batch_unfinished(table.unwrap_or(0), after).await;
                self.ask(Request::Resync(self.asked(table)), false).await;
                lock(&self.processes).next_fuse = Some(after);
            }
            PlanStep::Repair(table, ref harms) => self.ask_repair(self.asked(table), harms).await,
            PlanStep::Verify(table, ref harms) => drop(self.verify(&self.asked(table), harms)),
            PlanStep::Exclude(tables) => self.exclude(tables),
            PlanStep::DropRemoved(tables) => self.drop_removed(tables),
            PlanStep::Failover { shuffle, lost } => {
                self.runtime.kill(self.source_node);
                replica.write(&[(shuffle, Statement::Update(shuffle, 0))], SystemTime::now());
                sleep(millis(u16::from(shuffle % 32))).await;
                replica.fail_over(shuffle, lost, SystemTime::now());
                self.runtime.restart(self.source_node);
            }
            PlanStep::CatchUp => drop(self.control.spawn(Arc::clone(self).read_own_writes())),
            PlanStep::Stop => newest
                .into_iter()
                .for_each(|process| drop(self.control.spawn(async move { process.handle.stop().await }))),
            PlanStep::Crash { after, again } => {
                newest.iter().for_each(|process| *lock(&process.fuse) = Some(after));
                lock(&self.processes).next_fuse = again;
            }
            PlanStep::PowerCut => {
                self.kill_all();
                self.store.cut_power();
                self.sink.cut_power();
            }
            PlanStep::LateWrite(target, late) => {
                let world = Arc::downgrade(self);
                let crash = move || world.upgrade().iter().for_each(World::kill_all);
                disk(target).next = Some(WriteFault::Late(millis(late), Box::new(crash)));
            }
            PlanStep::Pause(pause) | PlanStep::Zombie(pause) => {
                let Some(process) = newest else { return };
                self.runtime.pause(process.node);
                self.later(pause, move |world| world.runtime.resume(process.node));
                if matches!(step, PlanStep::Zombie(_)) && self.subject.is_shared() {
                    self.start();
                }
            }
            PlanStep::Partition(duration) => {
                NetSim::current().clog_node(self.source_node);
                self.later(duration, |world| NetSim::current().unclog_node(world.source_node));
            }
            PlanStep::HalfOpen(which) => {
                let open: Vec<_> = lock(&self.server.faults)
                    .connections
                    .iter()
                    .filter_map(|silent| silent.upgrade())
                    .collect();
                open.iter().cycle().nth(which.into()).inspect(|silent| silent.store(true, Relaxed));
            }
            PlanStep::CutStream(events) => lock(&self.server.faults).cut_after = Some(events.into()),
            PlanStep::SlowStream(duration) => {
                lock(&self.server.faults).slow_until = Some(Instant::now() + millis(duration))
            }
            PlanStep::SlowCall(before, slow) => {
                lock(&self.server.faults).slow_call = Some((before, millis(slow)))
            }
            PlanStep::RestartSource(down) => {
                self.runtime.kill(self.source_node);
                // Nobody writes to a server that is down.
                sleep(millis(down)).await;
                replica.recover(SystemTime::now());
                self.runtime.restart(self.source_node);
            }
            PlanStep::LoseTail(down, ref statements, ddl) => {
                self.runtime.kill(self.source_node);
                sleep(millis(down)).await;
                // A takeover takes it on trust that the binlog has any DDL since its start.
                replica.lose_tail(statements, ddl.filter(|_| !self.setup.takeover), SystemTime::now());
                self.runtime.restart(self.source_node);
            }
            PlanStep::FailWrite(target) => disk(target).next = Some(WriteFault::Fail),
            PlanStep::LoseWriteReply(target) => disk(target).next = Some(WriteFault::LoseReply),
            PlanStep::FullDisk(target, duration) => {
                disk(target).full_until = Some(Instant::now() + millis(duration))
            }
            PlanStep::SlowSink(duration) => {
                disk(Target::Sink).slow_until = Some(Instant::now() + millis(duration))
            }
            PlanStep::Wipe if self.subject.is_shared() && self.is_volatile.get() == Some(&true) => {
                self.wipe()
            }
            PlanStep::Wipe => {}
            PlanStep::ClockJump(seconds) => self.clock.jump(seconds),
        }
    }

    async fn leave_batch_unfinished(&self, table: u8, key: u8) {
        lock(&self.sink.faults).next = Some(WriteFault::Fail);
        self.server.replica.write(&[(table, Statement::Update(key, 0))], SystemTime::now());
        sleep(millis(30)).await;
    }

    /// Disarms the faults that have not struck yet. Those under way end by themselves.
    pub(super) fn disarm(&self) {
        [&self.store.faults, &self.sink.faults].into_iter().for_each(|faults| lock(faults).next = None);
        let mut network = lock(&self.server.faults);
        network.cut_after = None;
        network.slow_call = None;
        let mut processes = lock(&self.processes);
        processes.next_fuse = None;
        processes.alive.iter().for_each(|process| *lock(&process.fuse) = None);
    }

    pub(super) fn kill_all(self: &Arc<Self>) {
        let alive = lock(&self.processes).alive.clone();
        alive.iter().for_each(|process| self.kill(process));
    }

    pub(super) fn wipe(&self) {
        self.wipes.fetch_add(1, Relaxed);
        self.oracle.note_kept_lost();
        self.subject.wipe();
        if let Some((batch, epoch)) =
            self.mirrored().and_then(|disk| disk.read(|mirrored| mirrored.unharmed()))
        {
            self.oracle.undo_harms(batch, epoch);
        }
    }

    pub(super) fn purge_before(&self, file: u32) {
        let mut database = self.server.replica.database();
        let binlog = database.binlog_mut();
        binlog.first_file = binlog.first_file.max(file.min(binlog.last().end.file));
    }

    fn later(self: &Arc<Self>, delay: u16, act: impl FnOnce(&Self) + Send + 'static) {
        let world = Arc::clone(self);
        self.control.spawn(async move {
            sleep(millis(delay)).await;
            act(&world);
        });
    }

    async fn read_own_writes(self: Arc<Self>) -> Option<()> {
        let since = self.oracle.logged();
        let wipes = self.wipes.load(Relaxed);
        let excluded = self.excluded();
        let entries = self.server.replica.database().entries.len();
        // What a rival has filled the sink with says nothing of what this process knows.
        let filled = self.subject.read_back(&mut Contents::default()).await.ok()?;
        let was_filled =
            filled.zip(self.newest()).is_some_and(|(batch, own)| batch.epoch <= own.epoch.load(Relaxed))
                && !self.mirrored().is_some_and(|disk| disk.read(|mirrored| mirrored.is_restored));
        self.newest()?.handle.catch_up().await.ok()?;
        let held = self.subject.read_back(&mut Contents::default()).await.ok()?;
        // A job cannot know of a wipe until it next commits or probes.
        if wipes == self.wipes.load(Relaxed) && (was_filled || wipes == 0) {
            self.witness
                .count_if(self.server.replica.database().entries.len() > entries, Situation::ReadOwnWrites);
            self.oracle.check_current(held, &since, &excluded, true).ok()?;
        }
        Some(())
    }
}
