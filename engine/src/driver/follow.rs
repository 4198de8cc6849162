//! The loop around the machine: stream and replies in, requests and output out.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{Fuse, FusedFuture};
use futures::{FutureExt, StreamExt};
use tokio::sync::mpsc::{Permit, Sender, UnboundedReceiver};

use super::Options;
use super::calls::{Reply, SourceCalls};
use super::commit::{Confirmation, ToSave};
use super::feed::Feed;
use super::lag::{LagMeter, LagProbe};
use super::load::Load;
use super::recorded::RecordedMachine;
use super::shared::Shared;
use super::waits::{Timer, Wait};
use crate::kept::{CascadeExpander, NextRunNeeds};
use crate::machine::{Input, Output, Progress};
use crate::run::Clock;
use crate::source::Source;
use crate::{BatchId, Error, ErrorKind, Position, Result, Run, TableName};

const TICK: Duration = Duration::from_secs(1);
/// How long the cascade expander waits between pieces of its own work, if nothing else happens.
const EXPANDER_PAUSE: Duration = Duration::from_millis(1);
/// A stream that brings nothing for this many ticks, not even a heartbeat, is taken for dead.
const SILENT_TICKS_MAX: u32 = 20;

/// A wait for another session's lock on a table, which the status shows once it is long.
#[derive(Default)]
struct LockWait<'a>(Option<(TableName, Wait<'a>)>);

impl<'a> LockWait<'a> {
    /// Says which table is waited for now, if any. A wait for the same table goes on.
    fn set(&mut self, table: Option<&TableName>, purpose: &str, timer: Timer<'a, impl Clock>) {
        if self.0.as_ref().map(|(own, _)| own) != table {
            self.0 = table.map(|name| {
                (
                    name.clone(),
                    timer.begin(format!("waiting for another session's lock on {name}, to {purpose}")),
                )
            });
        }
    }
}

pub(super) struct Follower<'a, S: Source, C> {
    machine: RecordedMachine<'a>,
    feed: Feed<'a, S>,
    source: &'a S,
    clock: &'a C,
    options: &'a Options,
    shared: &'a Shared,
    run: &'a Run,
    outputs: Sender<ToSave>,
    load: Arc<Load>,
    confirmations: UnboundedReceiver<Confirmation>,
    /// The kept rows that the last amendment named.
    amended: Option<BatchId>,
    lag: LagMeter,
    /// The low mark that fell short at the last tick, and for how many ticks it has.
    unproved: (Option<Position>, u32),
    proving: Option<Wait<'a>>,
    /// The first table that the catalog has deferred, while it gives none of those that it is asked for.
    locked_schema: LockWait<'a>,
    /// The table whose copy waits for a lock.
    locked_copy: LockWait<'a>,
}

impl<'a, S: Source, C: Clock> Follower<'a, S, C> {
    #[expect(clippy::too_many_arguments, reason = "it is made in one place, from the parts of a run")]
    pub(super) fn new(
        (machine, expander): (RecordedMachine<'a>, CascadeExpander<'a>),
        source: &'a S,
        clock: &'a C,
        options: &'a Options,
        shared: &'a Shared,
        run: &'a Run,
        (outputs, load): (Sender<ToSave>, Arc<Load>),
        confirmations: UnboundedReceiver<Confirmation>,
    ) -> Self {
        shared.begin_run(run, machine.progress());
        Self {
            machine,
            feed: Feed::new(expander),
            amended: None,
            source,
            clock,
            options,
            shared,
            run,
            outputs,
            load,
            confirmations,
            lag: LagMeter::default(),
            unproved: (None, 0),
            proving: None,
            locked_schema: LockWait::default(),
            locked_copy: LockWait::default(),
        }
    }

    /// Follows the source until a stop, an error or the machine's end, and then sees the whole transactions so far committed.
    pub(super) async fn run(mut self, needs: &mut NextRunNeeds, commit_interval: Duration) -> Result<()> {
        let outcome = self.follow(needs, commit_interval).await;
        self.feed.expander.pass_on(needs);
        self.drain().await?;
        outcome
    }

    async fn follow(&mut self, needs: &mut NextRunNeeds, commit_interval: Duration) -> Result<()> {
        let source = self.source;
        let clock = self.clock;
        let shared = self.shared;
        let outputs = self.outputs.clone();
        let mut stream = source.stream(self.machine.cursor().clone());
        let timer = self.timer();
        let mut calls = SourceCalls::new(source, timer, self.options);
        let load = Arc::clone(&self.load);
        let mut fills = calls.sibling();
        let mut rechecks = calls.sibling();
        calls.marks_cuts = self.feed.expander.has_rows();
        let mut tick = pin!(clock.sleep(TICK));
        let mut silent_ticks = 0;
        // Until it ends, the machine is not asked for a batch that it has not had to seal.
        let mut interval = pin!(Fuse::terminated());
        loop {
            let question = self.feed.pump(&mut self.machine, source).map_err(|error| self.locate(error))?;
            if shared.is_stop_asked()
                || self.machine.is_spent()
                || self.feed.expander.needs_new_run(&self.machine)
            {
                return Ok(());
            }
            question.into_iter().for_each(|question| calls.ask(question));
            self.request(&mut calls, &mut fills, &mut rechecks)?;
            // A job at the binlog's end has not caught up if the stream begins with a gap.
            if self.feed.has_begun
                && let Some(probe) = self.lag.poll_probe(shared.catch_ups_asked(), clock)
            {
                calls.end(probe);
            }
            self.publish_if_settled();
            shared.set_buffered(self.machine.buffered_bytes());

            // This is the back-pressure: a slow sink leaves output unpolled, and then the stream is not read.
            let has_output =
                self.machine.is_backed_up() || self.machine.has_output() && interval.is_terminated();
            let has_room = load.has_room();
            let listening = has_room && !has_output && self.feed.is_empty() && self.machine.wants_stream();
            tokio::select! {
                biased;
                () = shared.asked() => {}
                () = &mut tick => {
                    tick.set(clock.sleep(TICK));
                    self.machine.handle(Input::Tick)?;
                    self.feed.expander.tick(&self.machine);
                    self.lag.tick();
                    self.note_unproved();
                    self.locked_copy.set(self.machine.locked(), "copy it", timer);
                    silent_ticks += u32::from(listening);
                    if silent_ticks >= SILENT_TICKS_MAX {
                        let cause = format!("the binlog stream was silent for {silent_ticks} s");
                        return Err(Error::new(ErrorKind::Outage, cause));
                    }
                }
                Some(confirmation) = self.confirmations.recv() => self.confirm(&confirmation)?,
                Ok(permit) = outputs.reserve(), if has_output && has_room => {
                    if self.send(permit)? && !commit_interval.is_zero() {
                        interval.set(clock.sleep(commit_interval).fuse());
                    }
                }
                () = &mut interval => {}
                () = load.room(), if !has_room => {}
                Some(reply) = calls.next() => match reply? {
                    Reply::Input(input) => {
                        if let Input::Catalog(catalog) = &input {
                            let first = catalog.deferred.first().filter(|_| catalog.tables.is_empty());
                            self.locked_schema.set(first, "read its schema", timer);
                        }
                        self.machine.handle(input)?;
                    }
                    Reply::Snapshot(input, pages) => {
                        calls.pages = Some(pages);
                        self.machine.handle(input)?;
                    }
                    Reply::Cuts(input, high) => {
                        self.feed.expander.note_cuts(high);
                        self.machine.handle(input)?;
                    }
                    Reply::SortKeys(sort_keys) => self.feed.take_sort_keys(&sort_keys),
                    Reply::MatchKeys(asked, keys) => self.feed.take_match_keys(asked, &keys),
                    Reply::StreamInput(input) => self.feed.take_input(input),
                    Reply::End(probe, end) => self.lag.take_end(probe, end),
                    Reply::Unfollowed(names) => {
                        needs.ancestors.extend(names);
                        return Ok(());
                    }
                },
                Some(input) = fills.next_input() => self.feed.expander.take_answer(input?)?,
                Some(input) = rechecks.next_input() => self.feed.expander.take_recheck_answer(input?)?,
                packet = stream.next(), if listening => {
                    let ended = || Error::new(ErrorKind::Outage, "the source ended the binlog stream");
                    self.feed.take_packet(packet.ok_or_else(ended)??);
                    silent_ticks = 0;
                }
                () = async { clock.sleep(EXPANDER_PAUSE).await }, if self.feed.expander.wants_turn() => {}
            }
        }
    }

    /// Starts what the machine and the cascade expander ask of the source.
    fn request(
        &mut self,
        calls: &mut SourceCalls<'a, S, C>,
        fills: &mut SourceCalls<'a, S, C>,
        rechecks: &mut SourceCalls<'a, S, C>,
    ) -> Result<()> {
        let expander = &mut self.feed.expander;
        // A snapshot of no use is closed before another is opened, and at once, since it holds a read view.
        calls.pages.take_if(|_| self.machine.snapshot_table().is_none());
        fills.pages.take_if(|_| !expander.needs_snapshot());
        for request in self.machine.poll_requests() {
            match expander.answer(&self.machine, &request)? {
                Some(input) => calls.answer(input),
                None => {
                    let notice = expander.before_reading_source(&self.machine, &request);
                    notice.map_or(Ok(()), |input| self.machine.handle(input))?;
                    calls.request(request, &self.machine);
                }
            }
        }
        while let Some(request) = expander.poll_request(&self.machine) {
            fills.request(request, &self.machine);
        }
        let request = expander.poll_recheck_request(&self.machine)?;
        rechecks.pages.take_if(|_| !expander.recheck_needs_snapshot());
        request.into_iter().for_each(|request| rechecks.request(request, &self.machine));
        Ok(())
    }

    async fn drain(&mut self) -> Result<()> {
        let outputs = self.outputs.clone();
        loop {
            self.machine.handle(Input::Tick)?;
            let has_output = self.machine.has_output();
            if !has_output && !self.machine.is_committing() {
                self.publish_if_settled();
                return Ok(());
            }
            tokio::select! {
                biased;
                Some(confirmation) = self.confirmations.recv() => self.confirm(&confirmation)?,
                Ok(permit) = outputs.reserve(), if has_output => drop(self.send(permit)?),
            }
        }
    }

    fn timer(&self) -> Timer<'a, C> {
        Timer { clock: self.clock, waits: &self.shared.waits }
    }

    /// Waiting for a proof is right however long it takes, but a person should learn why.
    fn note_unproved(&mut self) {
        let low_mark = self.machine.unproved_from();
        let (before, ticks) = self.unproved;
        self.unproved = (low_mark, if low_mark == before { ticks + 1 } else { 0 });
        if self.unproved.1 == 0 {
            self.proving =
                low_mark.map(|_| self.timer().begin("waiting for the source to prove its binlog visible"));
        }
        if low_mark.is_some() && self.unproved.1 % 60 == 5 {
            tracing::warn!(
                "the source cannot prove its binlog visible yet, which may hold the copy up: some session has owned \
                 a transaction for {} s, as one does after SET gtid_next, or a replica while it applies a long one",
                self.unproved.1
            );
        }
    }

    /// Passes on the next output, and returns whether that ends a batch.
    fn send(&mut self, permit: Permit<'_, ToSave>) -> Result<bool> {
        let output = self.machine.poll_output().expect("the machine has output");
        let expander = &mut self.feed.expander;
        let (syncing, share) = match &output {
            Output::Seal { checkpoint, .. } | Output::Amend(checkpoint) => {
                (expander.sync(checkpoint.progress.kept)?, None)
            }
            Output::Part(part) => (None, Some(self.load.add(part))),
        };
        if let Output::Amend(checkpoint) = &output {
            expander.forget_before(std::mem::replace(&mut self.amended, checkpoint.progress.kept))?;
        }
        let is_seal = matches!(output, Output::Seal { .. });
        permit.send(ToSave { output, syncing, share });
        Ok(is_seal)
    }

    fn confirm(&mut self, Confirmation { checkpoint, changes }: &Confirmation) -> Result<()> {
        self.shared.count_batch(*changes);
        self.feed.expander.forget_before(checkpoint.progress.kept)?;
        self.publish(checkpoint.progress.clone());
        self.machine.handle(Input::Confirmed(checkpoint.batch.number))?;
        // A request counts as carried out once the store has this news, so that does not wait for the next tick.
        if self.shared.is_resync_pending() { self.machine.handle(Input::Tick) } else { Ok(()) }
    }

    fn publish_if_settled(&mut self) {
        if self.machine.is_settled() {
            self.publish(self.machine.progress());
        }
    }

    fn publish(&mut self, progress: Progress) {
        let reached = self.lag.reach(progress.cursor.position).map(|probe| LagProbe {
            catch_ups: self.feed.expander.serve_catch_ups(&self.machine, &progress, probe.catch_ups),
            ..probe
        });
        self.shared.publish(progress, reached);
    }

    fn locate(&self, error: Error) -> Error {
        error
            .context(format_args!("in the transaction at {}", self.run.spell(self.machine.cursor().position)))
    }
}
