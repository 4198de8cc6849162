//! The three steps of a batch, which overlap for successive ones: save the checkpoint, write to the sink, and commit it.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::FutureExt;
use futures::future::{Fuse, FusedFuture};
use tokio::sync::mpsc::{Receiver, Sender, UnboundedSender};

use super::journal::{self, Journal};
use super::load::{Load, Share};
use super::shared::Shared;
use super::waits::Timer;
use crate::compare::Comparer;
use crate::kept::Syncing;
use crate::machine::{Checkpoint, Output};
use crate::model::batch::Body;
use crate::run::Clock;
use crate::source::Cursor;
use crate::{Commit, Committing, Error, ErrorKind, Part, Result, Sink, Store};

const PROBE_EVERY: Duration = Duration::from_secs(3);
const COMMITTING: &str = "waiting for the sink to commit";
const SAVING: &str = "waiting for its state to be saved";

pub(super) struct ToSave {
    pub(super) output: Output,
    /// The sync of kept rows that must end before it is saved.
    pub(super) syncing: Option<Syncing>,
    pub(super) share: Option<Share>,
}

pub(super) enum ToDeliver {
    Part(Part, Share),
    Commit(Commit),
}

/// A batch that the sink has committed.
pub(super) struct Confirmation {
    pub(super) checkpoint: Arc<Checkpoint>,
    /// How many streamed changes it held.
    pub(super) changes: u64,
}

/// Passes each batch on to [`deliver`], its commit only once its checkpoint is in the store.
pub(super) struct Saver<'a> {
    pub(super) journal: Journal,
    /// Whether nothing of a batch is passed on until all of it is in the store.
    pub(super) saves_parts: bool,
    pub(super) comparer: Option<Comparer<'a>>,
    pub(super) shared: &'a Shared,
    /// Tells the source the oldest cursor that recovery may use.
    pub(super) acknowledge: &'a (dyn Fn(&Cursor) + Sync),
    /// The parts that it makes or loads, until the sink has had them.
    pub(super) load: Arc<Load>,
}

impl Saver<'_> {
    pub(super) async fn run(
        mut self,
        store: &mut impl Store,
        clock: &impl Clock,
        mut outputs: Receiver<ToSave>,
        deliveries: Sender<ToDeliver>,
    ) -> Result<()> {
        // The receiver outlives this future, unless it has failed, and then this future is dropped.
        let pass = async |delivery| drop(deliveries.send(delivery).await);
        let (resumed_after, shared) = (self.journal.confirmed(), self.shared);
        let timer = Timer { clock, waits: &shared.waits };
        let settle = |confirmed: u64| {
            if confirmed > resumed_after {
                shared.settle_requests();
            }
        };
        while let Some(ToSave { output, syncing, share }) = outputs.recv().await {
            if let Some(syncing) = syncing {
                timer.watch(SAVING, syncing).await?;
            }
            match output {
                Output::Part(part) => {
                    let (mut taken, mut share) = (Some(part), share.filter(|_| self.comparer.is_none()));
                    while let Some(part) = self.next_part(taken.take(), clock)? {
                        if self.saves_parts {
                            timer.watch(SAVING, store.write(self.journal.part(&part))).await?;
                        } else {
                            let share = share.take().unwrap_or_else(|| self.load.add(&part));
                            pass(ToDeliver::Part(part, share)).await;
                            self.load.room().await;
                        }
                    }
                }
                Output::Seal { checkpoint, confirmed } => {
                    let (write, parts) = self.journal.seal(&checkpoint, confirmed);
                    timer.watch(SAVING, store.write(write)).await?;
                    self.journal.oldest_cursor().into_iter().for_each(self.acknowledge);
                    settle(confirmed);
                    for index in 0..parts {
                        let part = journal::load_part(store, checkpoint.batch.number, index).await?;
                        let share = self.load.add(&part);
                        pass(ToDeliver::Part(part, share)).await;
                        self.load.room().await;
                    }
                    pass(ToDeliver::Commit(Commit(checkpoint))).await;
                }
                Output::Amend(checkpoint) => {
                    timer.watch(SAVING, store.write(self.journal.amend(&checkpoint))).await?;
                    self.journal.oldest_cursor().into_iter().for_each(self.acknowledge);
                    settle(checkpoint.batch.number);
                }
            }
        }
        Ok(())
    }

    /// A comparison makes any number of parts out of one.
    fn next_part(&mut self, taken: Option<Part>, clock: &impl Clock) -> Result<Option<Part>> {
        let Some(comparer) = &mut self.comparer else { return Ok(taken) };
        taken.iter().for_each(|part| comparer.take(part));
        comparer.poll(clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs())
    }
}

/// Feeds the sink. The machine seals few batches ahead, which bounds `confirmations`.
pub(super) async fn deliver(
    sink: &mut impl Sink,
    timer: Timer<'_, impl Clock>,
    mut deliveries: Receiver<ToDeliver>,
    confirmations: UnboundedSender<Confirmation>,
) -> Result<()> {
    let finish = async |committing: Option<Committing>, statement, confirmation| {
        if let Some(committing) = committing {
            timer.watch(COMMITTING, committing).await.map_err(|error| after(statement, error))?;
        }
        assert!(confirmations.send(confirmation).is_ok(), "the follower waits for every batch it sealed");
        Ok(())
    };
    // The end of the last commit, while the next batch is written.
    let mut finishing = pin!(Fuse::terminated());
    let mut changes = 0;
    let mut is_in_batch = false;
    let mut statement = None;
    loop {
        let delivery = tokio::select! {
            biased;
            finished = &mut finishing => {
                finished?;
                continue;
            }
            delivery = deliveries.recv() => delivery,
            () = timer.clock.sleep(PROBE_EVERY), if !is_in_batch && finishing.is_terminated() => {
                timer.watch("waiting for the sink to answer", sink.probe()).await?;
                continue;
            }
        };
        is_in_batch = matches!(delivery, Some(ToDeliver::Part(..)));
        match delivery {
            Some(ToDeliver::Part(part, _share)) => {
                statement = last_statement(&part).or(statement);
                let mut write = pin!(timer.watch("waiting for the sink to take rows", sink.write(&part)));
                let written = loop {
                    tokio::select! {
                        biased;
                        finished = &mut finishing => finished?,
                        written = &mut write => break written,
                    }
                };
                if let Err(error) = written {
                    // The commit may be what has failed.
                    return wait(finishing).await.and(Err(after(statement, error)));
                }
                changes += streamed_changes(&part);
            }
            Some(ToDeliver::Commit(commit)) => {
                wait(finishing.as_mut()).await?;
                let committing = timer.watch(COMMITTING, sink.begin_commit(&commit)).await;
                let committing = committing.map_err(|error| after(statement.take(), error))?;
                let confirmation =
                    Confirmation { checkpoint: commit.0, changes: std::mem::take(&mut changes) };
                finishing.set(finish(committing, statement.take(), confirmation).fuse());
            }
            None => return wait(finishing).await,
        }
    }
}

async fn wait(finishing: Pin<&mut Fuse<impl Future<Output = Result<()>>>>) -> Result<()> {
    if finishing.is_terminated() { Ok(()) } else { finishing.await }
}

fn last_statement(part: &Part) -> Option<String> {
    part.0.iter().rev().find_map(|item| match &item.body {
        Body::Reshape(reshape) if !reshape.statement().is_empty() => Some(reshape.statement().to_owned()),
        _ => None,
    })
}

/// Names the change of shape in a batch that the sink has refused.
fn after(statement: Option<String>, error: Error) -> Error {
    match statement.filter(|_| error.kind() == ErrorKind::Sink) {
        Some(statement) => error.context(format_args!("after {statement}")),
        None => error,
    }
}

fn streamed_changes(part: &Part) -> u64 {
    let counts = part.0.iter().map(|item| match &item.body {
        Body::Rows(Some(_), changes) => changes.len() as u64,
        _ => 0,
    });
    counts.sum()
}
