//! The two steps of a commit, which overlap for successive batches: save the checkpoint, then commit the sink.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tokio::sync::mpsc::{Receiver, Sender, UnboundedSender};

use super::journal::{self, Journal};
use super::load::{Load, Share};
use super::shared::Shared;
use crate::compare::Comparer;
use crate::kept::Syncing;
use crate::machine::{Checkpoint, Output};
use crate::model::batch::Body;
use crate::run::Clock;
use crate::{Commit, Part, Result, Sink, Store};

const PROBE_EVERY: Duration = Duration::from_secs(3);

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
        let settle = |confirmed: u64| {
            if confirmed > resumed_after {
                shared.settle_requests();
            }
        };
        while let Some(ToSave { output, syncing, share }) = outputs.recv().await {
            if let Some(syncing) = syncing {
                syncing.await?;
            }
            match output {
                Output::Part(part) => {
                    let (mut taken, mut share) = (Some(part), share.filter(|_| self.comparer.is_none()));
                    while let Some(part) = self.next_part(taken.take(), clock)? {
                        if self.saves_parts {
                            store.write(self.journal.part(&part)).await?;
                        } else {
                            let share = share.take().unwrap_or_else(|| self.load.add(&part));
                            pass(ToDeliver::Part(part, share)).await;
                            self.load.room().await;
                        }
                    }
                }
                Output::Seal { checkpoint, confirmed } => {
                    let (write, parts) = self.journal.seal(&checkpoint, confirmed);
                    store.write(write).await?;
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
                    store.write(self.journal.amend(&checkpoint)).await?;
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
    clock: &impl Clock,
    mut deliveries: Receiver<ToDeliver>,
    confirmations: UnboundedSender<Confirmation>,
) -> Result<()> {
    let (mut changes, mut is_in_batch) = (0, false);
    loop {
        let delivery = tokio::select! {
            biased;
            delivery = deliveries.recv() => delivery,
            () = clock.sleep(PROBE_EVERY), if !is_in_batch => {
                sink.probe().await?;
                continue;
            }
        };
        let Some(delivery) = delivery else { return Ok(()) };
        is_in_batch = matches!(delivery, ToDeliver::Part(..));
        match delivery {
            ToDeliver::Part(part, _share) => {
                sink.write(&part).await?;
                changes += streamed_changes(&part);
            }
            ToDeliver::Commit(commit) => {
                sink.commit(&commit).await?;
                let confirmation =
                    Confirmation { checkpoint: commit.0, changes: std::mem::take(&mut changes) };
                assert!(
                    confirmations.send(confirmation).is_ok(),
                    "the follower waits for every batch it sealed"
                );
            }
        }
    }
}

fn streamed_changes(part: &Part) -> u64 {
    let counts = part.0.iter().map(|item| match &item.body {
        Body::Rows(Some(_), changes) => changes.len() as u64,
        _ => 0,
    });
    counts.sum()
}
