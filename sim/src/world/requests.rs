//! The requests that wait for the job. The shipped code adds them up for the job, and this file does so apart for the oracle.

use std::ops::RangeInclusive;
use std::sync::Arc;

use plimsoll_engine::run::{RequestKind, Requested, TableSelection};

use super::clock::millis;
use super::process::Process;
use super::{Contained, World};
use crate::model::Database;
use crate::oracle::{Asked, Intent};
use crate::plan::Harm;
use crate::witness::{Situation, Witness};
use crate::{Subject, lock};

pub(super) enum Request {
    Resync(Asked),
    Park(usize),
    Repair(Asked),
    /// A repair of every table, from the binlog's end.
    SkipGap,
}

#[derive(Default)]
pub(super) struct Requests {
    /// Oldest first, each with the numbers of the processes that are started with it.
    waiting: Vec<(Request, RangeInclusive<usize>)>,
    ever_parked: Vec<usize>,
    /// What a repair is to find in the sink.
    harms: Vec<(u8, Harm)>,
}

impl Request {
    fn repairs(&self, table: usize) -> bool {
        matches!(self, Self::SkipGap) || matches!(self, Self::Repair(asked) if asked.has(table))
    }

    fn is_repair(&self) -> bool {
        matches!(self, Self::Repair(_) | Self::SkipGap)
    }
}

impl Requests {
    fn of(&self, process: usize) -> impl Iterator<Item = &Request> {
        self.waiting
            .iter()
            .filter(move |(_, processes)| processes.contains(&process))
            .map(|(request, _)| request)
    }

    /// What this process is started with.
    pub(super) fn merged_for(&self, process: usize, database: &Database) -> Requested {
        let named = |is_asked: &dyn Fn(usize) -> bool| {
            let tables = database.tables.iter().enumerate().filter(|(number, _)| is_asked(*number));
            TableSelection { all: false, tables: tables.map(|(_, table)| table.name.clone()).collect() }
        };
        let all = || TableSelection { all: true, ..TableSelection::default() };
        let mut requested = Requested::default();
        for request in self.of(process) {
            match request {
                Request::Resync(Asked::All) => requested.add(RequestKind::Resync, all()),
                Request::Resync(asked) => {
                    requested.add(RequestKind::Resync, named(&|number| asked.has(number)))
                }
                Request::Park(table) => requested.add(RequestKind::Park, named(&|number| number == *table)),
                Request::Repair(asked) => {
                    requested.add(RequestKind::Repair, named(&|number| asked.has(number)))
                }
                Request::SkipGap => requested.add(RequestKind::Repair, all()),
            }
        }
        requested
    }

    /// What the oracle then expects of it.
    pub(super) fn intent_for(&self, process: usize, takeover: bool, witness: &Witness) -> Intent {
        let mut resync = None;
        let mut park = Vec::new();
        for request in self.of(process) {
            match request {
                Request::Resync(asked) => {
                    witness.count_if(park.iter().any(|table| asked.has(*table)), Situation::ParkWithdrawn);
                    park.retain(|table| !asked.has(*table));
                    resync = Some(asked.clone().and(resync));
                }
                Request::Park(table) => park.push(*table),
                Request::Repair(_) | Request::SkipGap => {}
            }
        }
        let kinds = [resync.is_some(), !park.is_empty(), self.of(process).any(Request::is_repair)];
        witness.count_if(kinds.iter().filter(|is_asked| **is_asked).count() > 1, Situation::RequestsMerged);
        let mut intent = Intent::new(resync, takeover);
        intent.may_skip_gap = self.of(process).any(|request| matches!(request, Request::SkipGap));
        intent.park = park;
        intent.may_park.clone_from(&self.ever_parked);
        intent
    }
}

impl<T: Contained, U: Subject> World<T, U> {
    /// Kills the job, and has each process started with this until one has carried it out.
    pub(super) fn request(self: &Arc<Self>, request: Request) {
        self.enqueue(request, usize::MAX);
    }

    fn enqueue(self: &Arc<Self>, request: Request, more_processes: usize) {
        self.kill_all();
        let next = lock(&self.processes).started + 1;
        let requests = &mut lock(&self.config).requests;
        if let Request::Park(table) = request {
            requests.ever_parked.push(table);
        }
        requests.waiting.push((request, next..=next.saturating_add(more_processes)));
    }

    /// A request of the plan's. Unless the operator `insists`, it is cancelled once one process has been started with it.
    pub(super) async fn ask(self: &Arc<Self>, request: Request, insists: bool) {
        if let Some(process) = self.newest().filter(|_| self.setup.gentle_requests && insists) {
            drop(madsim::time::timeout(millis(200), process.handle.stop()).await);
        }
        if !self.is_taking_over() {
            self.enqueue(request, if insists { usize::MAX } else { 0 });
        }
    }

    pub(super) async fn ask_repair(self: &Arc<Self>, asked: Asked, harms: &[(u8, Harm)]) {
        if self.can_compare() && !self.is_taking_over() {
            self.ask(Request::Repair(asked), true).await;
            lock(&self.config).requests.harms.extend(harms);
        }
    }

    /// Has a job that takes over compare every table at once, as for rows that another tool has loaded.
    pub(super) fn adopt(self: &Arc<Self>) {
        if lock(&self.config).takeover && self.setup.skips_gaps && self.can_compare() {
            self.request(Request::SkipGap);
        }
    }

    /// The harms that are due, if process `number` is alone. Each process from that one on is then bound to repair them. A table may
    /// also be read back only for its kept rows, and gets none.
    pub(super) fn take_harms(&self, number: usize) -> Vec<(u8, Harm)> {
        let alive = lock(&self.processes).alive.clone();
        // Only the first run of a process takes up its repair.
        let is_alone =
            matches!(&alive[..], [own] if own.number == number && own.handle.status().resync_pending);
        let Requests { waiting, harms, .. } = &mut lock(&self.config).requests;
        if !is_alone || harms.is_empty() {
            return Vec::new();
        }
        let repairs = waiting.iter_mut().filter(|(request, _)| request.is_repair());
        repairs.for_each(|(_, processes)| *processes = number..=usize::MAX);
        let database = self.server.replica.database();
        harms.retain(|(table, _)| waiting.iter().any(|(request, _)| request.repairs(database.nth(*table))));
        std::mem::take(harms)
    }

    /// Removes the requests of a process that has ended, if it has carried them out. A crash may come between the two.
    pub(super) fn settle_requests(&self, process: &Process, has_crashed: bool) {
        let requests = &mut lock(&self.config).requests;
        if process.handle.status().resync_pending || requests.of(process.number).next().is_none() {
            return;
        }
        if self.setup.gentle_requests && has_crashed && process.number.is_multiple_of(3) {
            return self.witness.count(Situation::RequestRepeated);
        }
        requests.waiting.retain(|(_, processes)| !processes.contains(&process.number));
        if !requests.waiting.iter().any(|(request, _)| request.is_repair()) {
            requests.harms.clear();
        }
    }
}
