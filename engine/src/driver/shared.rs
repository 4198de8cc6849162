//! The state that the driver shares with a job's handles.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Notify;

use super::lag::LagProbe;
use super::waits::Waits;
use super::{Options, Phase, Readiness, Status, status};
use crate::machine::Progress;
use crate::run::{Activity, Clock, Recorder};
use crate::{Error, ErrorKind, Position, Result, Run};

/// A connector may wait or retry for minutes before it reports an outage, and some never do.
const SINK_ANSWERS_WITHIN: Duration = Duration::from_secs(10);

pub(super) struct Shared {
    state: Mutex<State>,
    /// Wakes the handles.
    changed: Notify,
    /// Wakes the driver.
    asked: Notify,
    now: Box<dyn Fn() -> Instant + Send + Sync>,
    time_of_day: Box<dyn Fn() -> SystemTime + Send + Sync>,
    recorder: Option<Arc<dyn Recorder>>,
    pub(super) waits: Waits,
}

#[derive(Default)]
pub(super) struct State {
    run: Option<Run>,
    pub(super) progress: Arc<Progress>,
    /// The sink holds all that was logged before this.
    current_as_of: Option<Instant>,
    changes: u64,
    buffered_bytes: usize,
    /// Whether the run has done anything useful, which ends an outage.
    headway: bool,
    /// The last failure, and the furthest that the sink has been since the outage began.
    outage: Option<(Error, Position)>,
    /// When each call to the sink began that is under way, oldest first.
    sink_calls: Vec<Instant>,
    resync_pending: bool,
    /// Whether the run only takes over, and leaves the repair to the next.
    repair_waits: bool,
    pub(super) outcome: Option<Result<()>>,
    pub(super) stop_asked: bool,
    pub(super) catch_ups_asked: u64,
    pub(super) catch_ups_served: u64,
}

impl State {
    pub(super) fn is_live(&self) -> bool {
        !self.resync_pending && self.progress.is_live()
    }

    pub(super) fn is_resync_pending(&self) -> bool {
        self.resync_pending
    }

    pub(super) fn readiness(&self, table: &str, now: Instant) -> Option<Readiness> {
        if self.outcome.is_some() || self.obstacle(now).is_some() {
            return Some(Readiness::Stale);
        }
        status::find(&self.progress, table).map(|id| status::readiness(&self.progress, id))
    }

    /// What keeps the job from getting further.
    fn obstacle(&self, now: Instant) -> Option<Error> {
        let silence = || {
            self.sink_calls.first().filter(|began| now.duration_since(**began) >= SINK_ANSWERS_WITHIN)?;
            let cause = format!("the sink has not answered for over {} s", SINK_ANSWERS_WITHIN.as_secs());
            Some(Error::new(ErrorKind::Outage, cause).with_remedy(
                "look at the sink for a lock, an overload, a long schema change or a running `verify`: the job goes \
                 on by itself",
            ))
        };
        self.outage.as_ref().map(|(error, _)| error.clone()).or_else(silence)
    }

    fn is_suspended(&self) -> bool {
        let tables = || self.progress.tables.values();
        self.is_live() && tables().all(|entry| entry.is_at_rest()) && tables().any(|entry| entry.is_suspended)
    }

    fn status(&self, now: Instant) -> Status {
        let obstacle = self.obstacle(now);
        let begun = self.progress.surveyed || !self.progress.tables.is_empty();
        let phase = match (&self.outcome, &obstacle) {
            (Some(Ok(())), _) => Phase::Stopped,
            (Some(Err(_)), _) => Phase::Failed,
            (None, Some(_)) => Phase::Retrying,
            (None, None) if self.is_suspended() => Phase::Suspended,
            (None, None) if self.is_live() => Phase::Following,
            (None, None) if begun => Phase::Copying,
            (None, None) => Phase::Starting,
        };
        Status {
            phase,
            position: self.run.as_ref().filter(|_| begun).map(|run| run.spell(self.progress.cursor.position)),
            lag: self.current_as_of.map(|then| now.duration_since(then)),
            copied_rows: self.progress.copied_rows,
            changes: self.changes,
            buffered_bytes: self.buffered_bytes,
            error: self.outcome.clone().map_or(obstacle, Result::err),
            waiting: None,
            resync_pending: self.resync_pending,
            progress: Arc::clone(&self.progress),
        }
    }
}

impl Shared {
    pub(super) fn new(clock: Arc<impl Clock>, options: &Options) -> Self {
        let resync_pending = options.resync.is_some() || options.repair.is_some() || !options.park.is_empty();
        let wall_clock = Arc::clone(&clock);
        Self {
            state: Mutex::new(State { resync_pending, ..State::default() }),
            changed: Notify::new(),
            asked: Notify::new(),
            now: Box::new(move || clock.instant()),
            time_of_day: Box::new(move || wall_clock.now()),
            recorder: options.recorder.clone(),
            waits: Waits::default(),
        }
    }

    pub(super) fn now(&self) -> Instant {
        (self.now)()
    }

    pub(super) fn is_recorded(&self) -> bool {
        self.recorder.is_some()
    }

    pub(super) fn record(&self, activity: Activity<'_>) {
        self.recorder.iter().for_each(|recorder| recorder.record(activity));
    }

    pub(super) fn status(&self) -> Status {
        let now = self.now();
        Status { waiting: self.waits.longest(now), ..self.state().status(now) }
    }

    /// Changes the state on a handle's behalf, and wakes the driver.
    pub(super) fn ask<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.asked.notify_one();
        result
    }

    /// Says how the job ended, unless that has been said.
    pub(super) fn end(&self, outcome: Result<()>) {
        if self.state().outcome.is_some() {
            return;
        }
        self.record(Activity::End(outcome.as_ref().err()));
        self.state().outcome = Some(outcome);
        self.changed.notify_waiters();
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) async fn watch<T>(&self, check: impl Fn(&State) -> Option<T>) -> T {
        loop {
            let mut changed = pin!(self.changed.notified());
            changed.as_mut().enable();
            if let Some(found) = check(&self.state()) {
                return found;
            }
            changed.await;
        }
    }

    /// Completes when a handle has asked for something.
    pub(super) async fn asked(&self) {
        self.asked.notified().await;
    }

    pub(super) async fn stop_asked(&self) {
        while !self.is_stop_asked() {
            self.asked().await;
        }
    }

    pub(super) fn is_stop_asked(&self) -> bool {
        self.state().stop_asked
    }

    pub(super) fn is_resync_pending(&self) -> bool {
        self.state().resync_pending
    }

    pub(super) fn catch_ups_asked(&self) -> u64 {
        self.state().catch_ups_asked
    }

    pub(super) fn made_headway(&self) -> bool {
        self.state().headway
    }

    pub(super) fn retrying(&self, error: Error) {
        let mut state = self.state();
        let position = state.progress.cursor.position;
        let furthest = state.outage.as_ref().map_or(position, |(_, earlier)| position.max(*earlier));
        state.outage = Some((error, furthest));
        state.headway = false;
    }

    /// Hold it through a call to the sink, so that the status can tell of one that hangs.
    pub(super) fn time_sink(&self) -> SinkTimer<'_> {
        let now = self.now();
        self.state().sink_calls.push(now);
        SinkTimer(self, now)
    }

    /// Says that the sink came back empty, at once, so that nobody takes a miss in it for a missing row.
    pub(super) fn sink_is_empty(&self) {
        let mut state = self.state();
        state.progress = Arc::default();
        state.current_as_of = None;
    }

    pub(super) fn begin_run(&self, run: &Run, progress: Progress) {
        let mut state = self.state();
        state.run = Some(run.clone());
        // The run may begin behind the last one's progress, and pass for live without a table that was found there.
        state.catch_ups_served = 0;
        drop(state);
        self.publish(progress, None);
    }

    pub(super) fn set_repair_waits(&self, waits: bool) {
        self.state().repair_waits = waits;
    }

    pub(super) fn set_buffered(&self, size_bytes: usize) {
        self.state().buffered_bytes = size_bytes;
    }

    pub(super) fn count_batch(&self, changes: u64) {
        let mut state = self.state();
        state.changes += changes;
        state.headway = true;
        state.outage = None;
    }

    /// Says that the store knows the run's first batch to be committed. That batch has what was asked of the job, and until
    /// now a sink that lost it could have been resumed without it.
    pub(super) fn settle_requests(&self) {
        let mut state = self.state();
        if state.resync_pending && !state.repair_waits {
            state.resync_pending = false;
            drop(state);
            self.changed.notify_waiters();
        }
    }

    /// Says that the sink is at `progress`, and has thereby `reached` the end found by a lag probe.
    pub(super) fn publish(&self, progress: Progress, reached: Option<LagProbe>) {
        let mut state = self.state();
        if reached.is_none() && *state.progress == progress {
            return;
        }
        // A transaction's time is the source's word. One that lies in the future says nothing.
        let logged = SystemTime::UNIX_EPOCH + Duration::from_secs(progress.unix_seconds);
        let age = (self.time_of_day)().duration_since(logged).ok().filter(|_| progress.unix_seconds > 0);
        let logged = age.and_then(|age| self.now().checked_sub(age));
        state.current_as_of = state.current_as_of.max(logged).max(reached.map(|probe| probe.asked_at));
        if !Arc::ptr_eq(&state.progress.tables, &progress.tables) {
            warn_of_left_out(&state.progress, &progress);
        }
        state.progress = Arc::new(progress);
        if let Some(probe) = reached {
            state.catch_ups_served = probe.catch_ups;
            state.headway = state.headway || state.is_live();
        }
        let headway = state.headway;
        let position = state.progress.cursor.position;
        state.outage.take_if(|(_, furthest)| headway || position > *furthest);
        drop(state);
        self.changed.notify_waiters();
    }
}

fn warn_of_left_out(old: &Progress, new: &Progress) {
    for (id, entry) in new.tables.iter() {
        if let Some(why) = &entry.refusal
            && old.tables.get(id).is_none_or(|old| old.refusal.is_none())
        {
            let remedy = why.remedy().map(|remedy| format!("; {remedy}")).unwrap_or_default();
            tracing::warn!("leaving {} out: {}{remedy}", entry.name, why.cause());
        }
    }
}

pub(super) struct SinkTimer<'a>(&'a Shared, Instant);

impl Drop for SinkTimer<'_> {
    fn drop(&mut self) {
        let calls = &mut self.0.state().sink_calls;
        calls.iter().position(|began| *began == self.1).map(|position| calls.remove(position));
    }
}
