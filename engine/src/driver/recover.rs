//! Begins a run: fences the older ones, asks the sink what it holds, and finds the checkpoint that goes with it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::journal::{self, JobRecord, Journal, Saved};
use super::park::Waivers;
use super::shared::Shared;
use super::waits::{BRIEF, Timer};
use super::{Options, Resync, park, resume, saved_tables};
use crate::machine::{Progress, Start};
use crate::remedy::{Command, Remedy};
use crate::run::{Clock, TableFilter};
use crate::source::Source;
use crate::{
    BatchId, Commit, Error, ErrorKind, Guarantee, Result, Run, Sink, SinkInfo, Store, StoreWrite, TableName,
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
    source: &Arc<impl Source>,
    store: &mut impl Store,
    sink: &mut impl Sink,
    clock: &impl Clock,
    shared: &Shared,
    (owner, ancestors): (&mut Owner, &BTreeSet<TableName>),
    options: &Options,
) -> Result<Recovered> {
    let timer = Timer { clock, waits: &shared.waits };
    let origin = timer.within(BRIEF, "connecting to the source", source.connect()).await?;
    let info = sink.info();
    let (epoch, job) = claim(store, clock, owner, &info).await?;
    let confirmed = journal::load(store, journal::CONFIRMED).await?.unwrap_or(0);
    let may_be_empty = info.volatile || options.resync == Some(Resync::All);
    // Batches are numbered afresh when the job starts over, so a backup from before that may seem to be ahead.
    let resumable = if info.volatile { Some(saved_batches(store).await?) } else { None };
    // A sink may keep its run for longer than the job lasts.
    let patterns = Arc::downgrade(source);
    let drop_removed = options.drop_removed.clone();
    let droppable = TableFilter::new(move |name| {
        drop_removed.matches(name) || patterns.upgrade().is_some_and(|source| source.captures(name))
    });
    let run = Run::new(job, epoch, origin.clone())
        .dropping_only(droppable)
        .resuming_only(resumable)
        .starting_over_below(if may_be_empty { confirmed } else { 0 })
        .forgetting_tables(options.resync.is_some() || !options.park.is_empty());

    // Only now that the store is fenced may the sink be: whatever an older run still commits has a checkpoint.
    let held = sink.open(&run).await?;
    if held.is_none() {
        shared.sink_is_empty();
    }
    let saved = find_checkpoint(store, held, confirmed, job, &info.kind, may_be_empty).await?;
    let unfinished = match info.guarantee {
        Guarantee::Convergent => find_unfinished(store, held, confirmed).await?,
        Guarantee::Atomic | Guarantee::ExactlyOnce => Vec::new(),
    };
    let versions = saved_tables::Versions::list(store).await?;
    let mut current = match &saved {
        Some(saved) => Some(versions.complete(store, saved).await?),
        None => None,
    };
    let mut resent = Vec::new();
    for saved in &unfinished {
        resent.push(versions.complete(store, saved).await?);
    }
    let parked = park::resolve(&options.park, resent.last().or(current.as_ref()).map(|newest| &**newest));
    let mut waivers = Waivers::load(store).await?;
    if let Some(last) = resent.last() {
        waivers.grant(&park::resynced(options.resync.as_ref(), last), last.batch.number, false);
        waivers.grant(&parked, last.batch.number, true);
    }
    if held.is_some() || !resent.is_empty() {
        // A run that was fenced meanwhile may have read a checkpoint whose tables or parts its successor had already
        // changed. This write fails for such a run, before it tells the sink anything.
        store.write(StoreWrite { epoch, entries: vec![waivers.entry()], batch: None }).await?;
    }
    let mut counts = current.iter().zip(&saved).chain(resent.iter().zip(&unfinished));
    if counts.any(|(checkpoint, saved)| checkpoint.progress.tables.len() != saved.tables) {
        return Err(journal::damaged(journal::TABLES, "a table is missing"));
    }
    let entries = current.iter().flat_map(|current| current.progress.tables.values());
    run.set_inherited(entries.filter(|entry| entry.is_inherited).map(|entry| entry.name.clone()).collect());
    sink.resume(&current.as_ref().map_or_else(Vec::new, |current| current.progress.schemas())).await?;

    // Reading the chunks again could leave behind rows that only the first attempt had.
    for (checkpoint, saved) in resent.into_iter().zip(&unfinished) {
        sink.waive(&Vec::from_iter(waivers.of_batch(checkpoint.batch.number).map(|waiver| waiver.table)));
        for index in 0..saved.parts {
            sink.write(&journal::load_part(store, checkpoint.batch.number, index).await?).await?;
        }
        sink.commit(&Commit(Arc::clone(&checkpoint))).await?;
        current = Some(checkpoint);
    }
    sink.waive(&[]);

    let history = match source.needs_history() && current.is_none() {
        true => load_history(store, &versions, confirmed).await?,
        false => None,
    };
    let number = current.as_ref().map_or(0, |current| current.batch.number);
    let tables = current.as_ref().map(|current| Arc::clone(&current.progress.tables)).unwrap_or_default();
    let (tables, stale) = versions.keep(number, tables);
    waivers.settle(number);
    tidy(store, epoch, number, stale, &waivers, history.as_ref()).await?;
    let parking = (parked, waivers.of_batch(number).collect());
    let start = resume::start(
        &**source,
        timer,
        (&run, origin),
        (current.as_deref(), history.as_ref(), ancestors),
        parking,
        info,
        options,
    )
    .await?;
    Ok(Recovered { run, start, journal: Journal::new(epoch, number, tables) })
}

/// Begins a new epoch in the store. A job that has saved no batch yet may still change its sink.
async fn claim(
    store: &mut impl Store,
    clock: &impl Clock,
    owner: &mut Owner,
    sink: &SinkInfo,
) -> Result<(u64, u64)> {
    if owner.recorded && journal::load(store, journal::OWNER).await? != Some(owner.token) {
        return Err(Error::new(ErrorKind::Stopped, "another process has taken the job over"));
    }
    let epoch = store.claim().await?;
    // That has fenced any process which came since the check. If this one yielded to its record too, none would be left.
    owner.recorded = false;
    let found = journal::load_job(store).await?;
    let begun = !store.keys(journal::CHECKPOINTS).await?.is_empty();
    let fresh = |job| JobRecord { format: journal::FORMAT, job, sink: sink.kind.clone() };
    let record = match found {
        Some(found) if begun => JobRecord { format: journal::FORMAT, ..found },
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
    Ok((epoch, record.job))
}

async fn saved_batches(store: &mut impl Store) -> Result<Vec<BatchId>> {
    let mut batches = Vec::new();
    for key in store.keys(journal::CHECKPOINTS).await? {
        batches.extend(journal::load::<Saved>(store, &key).await?.map(|saved| saved.checkpoint.batch));
    }
    Ok(batches)
}

/// The checkpoint of the batch that the sink holds, or `None` if the job starts afresh.
async fn find_checkpoint(
    store: &mut impl Store,
    held: Option<BatchId>,
    confirmed: u64,
    job: u64,
    kind: &str,
    may_be_empty: bool,
) -> Result<Option<Saved>> {
    let refill =
        |lead| Remedy::from(lead).text(", run ").command(Command::Resync(None)).text(" to fill it again");
    let (cause, restore) = match held {
        None if confirmed == 0 || may_be_empty => return Ok(None),
        None => (
            format!(
                "the {kind} sink is empty, but the job has committed {confirmed} batches: it was removed or emptied"
            ),
            refill("put the sink's data back"),
        ),
        Some(held) if held.job != job => (
            format!(
                "the {kind} sink holds batch {} of another job, or of one whose state was removed",
                held.number
            ),
            "use the state folder that belongs to it".into(),
        ),
        Some(held) if held.number < confirmed => (
            format!(
                "the {kind} sink ends at batch {}, but the job has committed batch {confirmed} to it",
                held.number
            ),
            refill("put the sink's newer data back").text(" (move a changelog aside first)"),
        ),
        Some(held) => match journal::load::<Saved>(store, &journal::checkpoint_key(held.number)).await? {
            Some(saved) if saved.checkpoint.batch == held => return Ok(Some(saved)),
            _ => (
                format!(
                    "the {kind} sink holds batch {}, of which the job's state knows nothing",
                    held.number
                ),
                "put the newer state back".into(),
            ),
        },
    };
    Err(Error::new(ErrorKind::Sink, cause).with_new_copy(restore.text(", or")))
}

/// The saved batches that follow `held`. A sink that is not atomic may hold any part of them.
async fn find_unfinished(
    store: &mut impl Store,
    mut held: Option<BatchId>,
    confirmed: u64,
) -> Result<Vec<Saved>> {
    let mut unfinished = Vec::new();
    loop {
        let number = held.map_or(1, |held| held.number + 1);
        match journal::load::<Saved>(store, &journal::checkpoint_key(number)).await? {
            // A confirmed batch is missing only from a sink that lost everything.
            Some(saved) if number > confirmed => {
                held = Some(saved.checkpoint.batch);
                unfinished.push(saved);
            }
            _ => return Ok(unfinished),
        }
    }
}

/// The last progress of a job that starts over.
async fn load_history(
    store: &mut impl Store,
    versions: &saved_tables::Versions,
    confirmed: u64,
) -> Result<Option<Progress>> {
    match journal::load::<Saved>(store, &journal::checkpoint_key(confirmed)).await? {
        Some(saved) => Ok(Some(versions.complete(store, &saved).await?.progress.clone())),
        None => journal::load(store, journal::HISTORY).await,
    }
}

/// Leaves the store with the checkpoint of batch `number` alone, and without the `stale` keys. The `history` outlives its
/// checkpoint until the very write that confirms a new one.
async fn tidy(
    store: &mut impl Store,
    epoch: u64,
    number: u64,
    mut stale: Vec<String>,
    waivers: &Waivers,
    history: Option<&Progress>,
) -> Result<()> {
    stale.extend((number > 0).then(|| journal::HISTORY.to_owned()));
    stale.extend(store.keys(journal::CHECKPOINTS).await?);
    stale.retain(|key| *key != journal::checkpoint_key(number));
    stale.extend(store.keys(journal::PARTS).await?);
    let mut entries = vec![journal::entry(journal::CONFIRMED, &number), waivers.entry()];
    entries.extend(history.map(|history| journal::entry(journal::HISTORY, history)));
    entries.extend(stale.into_iter().map(|key| (key, None)));
    store.write(StoreWrite { epoch, entries, batch: None }).await
}
