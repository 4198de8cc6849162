//! Begins a run: fences the older ones, asks the sink what it holds, and finds the checkpoint that goes with it.

use std::sync::Arc;

use super::errands::{BRIEF, LONG, within};
use super::journal::{self, JobRecord, Journal, Saved};
use super::shared::Shared;
use crate::machine::{Checkpoint, Progress, Start};
use crate::run::Clock;
use crate::source::{Cursor, Described, Origin, Source};
use crate::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Result, Run, Sink, SinkInfo, Store, StoreWrite, Table,
};

/// Tells this process from others on the same store, so that one that was replaced does not take the job back
/// when it reconnects. Safety does not rest on this, but on epochs.
#[derive(Debug)]
pub(super) struct Owner {
    token: u64,
    recorded: bool,
}

impl Owner {
    pub(super) fn new(token: u64) -> Self {
        Self { token, recorded: false }
    }
}

pub(super) struct Recovered {
    pub(super) run: Run,
    pub(super) start: Start,
    pub(super) journal: Journal,
}

pub(super) async fn recover(
    source: &impl Source,
    store: &mut impl Store,
    sink: &mut impl Sink,
    clock: &impl Clock,
    shared: &Shared,
    owner: &mut Owner,
) -> Result<Recovered> {
    let origin = within(clock, BRIEF, "connecting to the source", source.connect()).await?;
    let info = sink.info();
    let (epoch, mut record) = claim(store, clock, owner, &info, &origin).await?;
    let run = Run::new(record.job, epoch, origin.clone());

    // Only now that the store is fenced may the sink be: whatever an older run still commits has a checkpoint.
    let held = sink.open(&run).await?;
    if held.is_none() {
        shared.sink_is_empty();
    }
    let mut current = find_checkpoint(store, held, record.job, &info).await?;
    let unfinished = match info.guarantee {
        Guarantee::Convergent => find_unfinished(store, held).await?,
        Guarantee::Atomic | Guarantee::ExactlyOnce => Vec::new(),
    };
    if !unfinished.is_empty() {
        // A run that was fenced meanwhile may have read a checkpoint whose parts its successor had already removed.
        // This write fails for such a run, before it sends the sink a batch with no rows.
        store.write(StoreWrite { epoch, ..StoreWrite::default() }).await?;
    }
    let newest = unfinished.last().map(|saved| &saved.checkpoint).or(current.as_ref());
    if newest.is_some() {
        check_origin(&record.origin, &origin)?;
    }
    let tables = journal::load_tables(store, newest.map_or(0, |newest| newest.progress.tables)).await?;
    sink.resume(&schemas(&tables[..current.as_ref().map_or(0, |current| current.progress.tables)])).await?;

    // Reading the chunks again could leave behind rows that only the first attempt had.
    for Saved { checkpoint, parts } in unfinished {
        for index in 0..parts {
            sink.write(&journal::load_part(store, &tables, checkpoint.batch.number, index).await?).await?;
        }
        sink.commit(&Commit(Arc::clone(&checkpoint))).await?;
        current = Some(checkpoint);
    }

    record.origin = origin;
    let held = current.as_ref().map(|current| current.batch);
    tidy(store, epoch, &record, held).await?;
    let progress = match current {
        Some(current) => current.progress.clone(),
        None => {
            let position = within(clock, BRIEF, "reading the binlog's end", source.end()).await?;
            Progress { cursor: Cursor { position, file_stamp: None }, ..Progress::default() }
        }
    };
    within(clock, LONG, "preparing the tables", source.prepare(&schemas(&tables))).await?;
    let at = record.origin.spell(progress.cursor.position);
    match held {
        Some(held) => tracing::info!("resuming after batch {} at {at}", held.number),
        None => tracing::info!("starting a new copy at {at}"),
    }
    Ok(Recovered {
        run,
        journal: Journal::new(epoch, held.map_or(0, |held| held.number), Arc::clone(&tables)),
        start: Start { job: record.job, epoch, held, progress, tables, rewrite: info.rewrite },
    })
}

pub(super) fn schemas(tables: &[Described]) -> Vec<Arc<Table>> {
    tables.iter().map(|described| Arc::clone(&described.table)).collect()
}

/// Begins a new epoch in the store. A job that has saved no batch yet may still change its source and sink.
async fn claim(
    store: &mut impl Store,
    clock: &impl Clock,
    owner: &mut Owner,
    sink: &SinkInfo,
    origin: &Origin,
) -> Result<(u64, JobRecord)> {
    if owner.recorded && journal::load(store, journal::OWNER).await? != Some(owner.token) {
        return Err(Error::new(ErrorKind::Stopped, "another process has taken the job over"));
    }
    let epoch = store.claim().await?;
    let found = journal::load_job(store).await?;
    let begun = !store.keys(journal::CHECKPOINTS).await?.is_empty();
    let fresh =
        |job| JobRecord { format: journal::FORMAT, job, sink: sink.kind.clone(), origin: origin.clone() };
    let record = match found {
        Some(found) if begun => found,
        Some(found) => fresh(found.job),
        None => fresh(clock.random()),
    };
    if record.sink != sink.kind {
        let cause = format!("the job's state belongs to a {} sink, not to a {} sink", record.sink, sink.kind);
        return Err(
            Error::new(ErrorKind::State, cause).with_remedy("give each sink a state folder of its own")
        );
    }
    let entries = vec![journal::entry(journal::JOB, &record), journal::entry(journal::OWNER, &owner.token)];
    store.write(StoreWrite { epoch, entries, batch: None }).await?;
    owner.recorded = true;
    Ok((epoch, record))
}

/// The checkpoint of the batch that the sink holds, or `None` if the job starts afresh.
async fn find_checkpoint(
    store: &mut impl Store,
    held: Option<BatchId>,
    job: u64,
    sink: &SinkInfo,
) -> Result<Option<Arc<Checkpoint>>> {
    let confirmed: u64 = journal::load(store, journal::CONFIRMED).await?.unwrap_or(0);
    let kind = &sink.kind;
    let (cause, restore) = match held {
        None if confirmed == 0 || sink.volatile => return Ok(None),
        None => (
            format!(
                "the {kind} sink is empty, but the job has committed {confirmed} batches: it was removed or emptied"
            ),
            "put the sink's data back",
        ),
        Some(held) if held.job != job => (
            format!(
                "the {kind} sink holds batch {} of another job, or of one whose state was removed",
                held.number
            ),
            "use the state folder that belongs to it",
        ),
        Some(held) if held.number < confirmed => (
            format!(
                "the {kind} sink ends at batch {}, but the job has committed batch {confirmed} to it",
                held.number
            ),
            "put the sink's newer data back",
        ),
        Some(held) => match journal::load::<Saved>(store, &journal::checkpoint_key(held.number)).await? {
            Some(saved) if saved.checkpoint.batch == held => return Ok(Some(saved.checkpoint)),
            _ => (
                format!(
                    "the {kind} sink holds batch {}, of which the job's state knows nothing",
                    held.number
                ),
                "put the newer state back",
            ),
        },
    };
    Err(Error::new(ErrorKind::Sink, cause).with_new_copy(format_args!("{restore}, or")))
}

/// The saved batches that follow `held`. A sink that is not atomic may hold any part of them.
async fn find_unfinished(store: &mut impl Store, mut held: Option<BatchId>) -> Result<Vec<Saved>> {
    let mut unfinished = Vec::new();
    let confirmed: u64 = journal::load(store, journal::CONFIRMED).await?.unwrap_or(0);
    loop {
        let number = held.map_or(1, |held| held.number + 1);
        match journal::load::<Saved>(store, &journal::checkpoint_key(number)).await? {
            // A confirmed batch is missing only from a volatile sink that lost everything.
            Some(saved) if number > confirmed => {
                held = Some(saved.checkpoint.batch);
                unfinished.push(saved);
            }
            _ => return Ok(unfinished),
        }
    }
}

fn check_origin(stored: &Origin, found: &Origin) -> Result<()> {
    let (what, stored, found, restore) = if stored.server != found.server {
        ("another server", &stored.server, &found.server, "point the job at that server")
    } else if stored.log_name != found.log_name {
        ("another binlog", &stored.log_name, &found.log_name, "put the server's log_bin back")
    } else if stored.selection != found.selection {
        ("other tables", &stored.selection, &found.selection, "put the table patterns back")
    } else {
        return Ok(());
    };
    let cause = format!("the job's state belongs to {what}: {stored}, not {found}");
    Err(Error::new(ErrorKind::State, cause).with_new_copy(format_args!("{restore}, or")))
}

/// Leaves the store with the checkpoint of `held` alone.
async fn tidy(store: &mut impl Store, epoch: u64, record: &JobRecord, held: Option<BatchId>) -> Result<()> {
    let number = held.map_or(0, |held| held.number);
    let mut stale = store.keys(journal::CHECKPOINTS).await?;
    stale.retain(|key| *key != journal::checkpoint_key(number));
    stale.extend(store.keys(journal::PARTS).await?);
    if held.is_none() {
        stale.extend(store.keys(journal::TABLES).await?);
    }
    let mut entries = vec![journal::entry(journal::JOB, record), journal::entry(journal::CONFIRMED, &number)];
    entries.extend(stale.into_iter().map(|key| (key, None)));
    store.write(StoreWrite { epoch, entries, batch: None }).await
}
