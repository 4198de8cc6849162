//! The loop around the machine: stream and replies in, requests and output out.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use tokio::sync::mpsc::{Permit, Sender, UnboundedReceiver};

use super::Options;
use super::commit::Confirmation;
use super::errands::{Errands, Reply};
use super::feed::Feed;
use super::freshness::Freshness;
use super::recorded::RecordedMachine;
use super::shared::Shared;
use crate::machine::{Input, Output, Progress};
use crate::run::Clock;
use crate::source::Source;
use crate::{Error, ErrorKind, Position, Result, Run};

const TICK: Duration = Duration::from_secs(1);
/// A stream that brings nothing for this many ticks, not even a heartbeat, is taken for dead.
const SILENT_TICKS_MAX: u32 = 20;

pub(super) struct Follower<'a, S: Source, C> {
    machine: RecordedMachine<'a>,
    source: &'a S,
    clock: &'a C,
    options: &'a Options,
    shared: &'a Shared,
    run: &'a Run,
    outputs: Sender<Output>,
    confirmations: UnboundedReceiver<Confirmation>,
    freshness: Freshness,
    /// The low mark that fell short at the last tick, and for how many ticks it has.
    unproved: (Option<Position>, u32),
}

impl<'a, S: Source, C: Clock> Follower<'a, S, C> {
    #[expect(clippy::too_many_arguments, reason = "it is made in one place, from the parts of a run")]
    pub(super) fn new(
        machine: RecordedMachine<'a>,
        source: &'a S,
        clock: &'a C,
        options: &'a Options,
        shared: &'a Shared,
        run: &'a Run,
        outputs: Sender<Output>,
        confirmations: UnboundedReceiver<Confirmation>,
    ) -> Self {
        shared.begin_run(run, machine.progress());
        Self {
            machine,
            source,
            clock,
            options,
            shared,
            run,
            outputs,
            confirmations,
            freshness: Freshness::default(),
            unproved: (None, 0),
        }
    }

    /// Follows the source until a stop, an error or the machine's end, and then sees the whole transactions so far committed.
    pub(super) async fn run(mut self) -> Result<()> {
        let outcome = self.follow().await;
        self.drain().await?;
        outcome
    }

    async fn follow(&mut self) -> Result<()> {
        let (source, clock, shared, outputs) = (self.source, self.clock, self.shared, self.outputs.clone());
        let mut stream = source.stream(self.machine.cursor().clone());
        let mut errands = Errands::new(source, clock, self.options);
        let mut feed = Feed::new();
        let mut tick = pin!(clock.sleep(TICK));
        let mut silent_ticks = 0;
        while !shared.is_stop_asked() && !self.machine.is_spent() {
            // A snapshot of no use is closed before another is opened, and at once, since it holds a read view.
            errands.pages.take_if(|_| self.machine.scanned().is_none());
            self.machine
                .poll_requests()
                .into_iter()
                .for_each(|request| errands.request(request, &self.machine));
            if let Some(sounding) = self.freshness.poll_sounding(shared.catch_ups_asked(), clock) {
                errands.end(sounding);
            }
            self.publish_if_settled();
            shared.set_buffered(self.machine.buffered_bytes());

            // This is the back-pressure: a slow sink leaves output unpolled, and then the stream is not read.
            let has_output = self.machine.has_output();
            let listening = !has_output && feed.is_empty() && self.machine.wants_stream();
            tokio::select! {
                biased;
                () = shared.asked() => {}
                () = &mut tick => {
                    tick.set(clock.sleep(TICK));
                    self.machine.handle(Input::Tick)?;
                    self.freshness.tick();
                    self.note_unproved();
                    silent_ticks += u32::from(listening);
                    if silent_ticks >= SILENT_TICKS_MAX {
                        let cause = format!("the binlog stream was silent for {silent_ticks} s");
                        return Err(Error::new(ErrorKind::Outage, cause));
                    }
                }
                Some(confirmation) = self.confirmations.recv() => self.confirm(&confirmation)?,
                Ok(permit) = outputs.reserve(), if has_output => self.send(permit),
                Some(reply) = errands.next() => match reply? {
                    Reply::Input(input) => self.machine.handle(input)?,
                    Reply::Snapshot(input, pages) => {
                        errands.pages = Some(pages);
                        self.machine.handle(input)?;
                    }
                    Reply::SortKeys(sort_keys) => feed.take_sort_keys(&sort_keys),
                    Reply::Step(input) => feed.take_step(input),
                    Reply::End(sounding, end) => self.freshness.take_end(sounding, end),
                },
                packet = stream.next(), if listening => {
                    let ended = || Error::new(ErrorKind::Outage, "the source ended the binlog stream");
                    feed.take_packet(packet.ok_or_else(ended)??);
                    silent_ticks = 0;
                }
            }
            if let Some(question) =
                feed.pump(&mut self.machine, source).map_err(|error| self.locate(error))?
            {
                errands.ask(question);
            }
        }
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
                Ok(permit) = outputs.reserve(), if has_output => self.send(permit),
            }
        }
    }

    /// Waiting for a proof is right however long it takes, but a person should learn why.
    fn note_unproved(&mut self) {
        let (low_mark, (before, ticks)) = (self.machine.unproved_from(), self.unproved);
        self.unproved = (low_mark, if low_mark == before { ticks + 1 } else { 0 });
        if low_mark.is_some() && self.unproved.1 % 60 == 5 {
            tracing::warn!(
                "the source cannot prove its binlog visible yet, which may hold the copy up: some session has owned \
                 a transaction for {} s, as one does after SET gtid_next, or a replica while it applies a long one",
                self.unproved.1
            );
        }
    }

    fn send(&mut self, permit: Permit<'_, Output>) {
        permit.send(self.machine.poll_output().expect("the machine has output"));
    }

    fn confirm(&mut self, Confirmation { checkpoint, changes }: &Confirmation) -> Result<()> {
        self.shared.count_batch(*changes);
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
        let reached = self.freshness.reach(progress.cursor.position);
        self.shared.publish(progress, reached);
    }

    fn locate(&self, error: Error) -> Error {
        error
            .context(format_args!("in the transaction at {}", self.run.spell(self.machine.cursor().position)))
    }
}
