//! Decides where a run begins, given what the sink holds and what has changed since: the server, the patterns, or a
//! wish to have tables copied again, parked or repaired.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::park::Waiver;
use super::waits::{BRIEF, LONG, Timer};
use super::{Options, Repair, ancestors, repair};
use crate::machine::{Checkpoint, Entry, Progress, Start, TableId};
use crate::run::Clock;
use crate::source::{Cursor, Origin, Source};
use crate::{Error, ErrorKind, Result, Run, SinkInfo, TableName};

/// Which tables to copy again.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resync {
    /// Every table, from the end of the binlog of whichever server the job now reaches. This is the way on after a
    /// purge, a reset, an event that cannot be followed, or the loss of the sink's data.
    All,
    /// The tables with these names, each as `database.table`. The others keep streaming.
    Tables(Vec<String>),
}

pub(super) async fn start(
    source: &impl Source,
    timer: Timer<'_, impl Clock>,
    (run, origin): (&Run, Origin),
    (current, history, requested): (Option<&Checkpoint>, Option<&Progress>, &BTreeSet<TableName>),
    (mut parked, waivers): (Vec<TableName>, Vec<Waiver>),
    sink: SinkInfo,
    options: &Options,
) -> Result<Start> {
    let held = current.map(|current| current.batch);
    let old = current.map_or_else(Progress::default, |current| current.progress.clone());
    let has_new_patterns = held.is_none() || old.origin.selection != origin.selection;
    let has_skipped_gap = held.is_some() && options.repair == Some(Repair::AllFromEnd);
    let afresh = has_skipped_gap || options.resync == Some(Resync::All);
    let (to_verify, incomparable) = repair::choose(&old, &sink, run, options)?;
    let resumed = match (held, afresh) {
        (_, true) => None,
        (Some(_), _) => {
            let doing = "finding the job's position in the binlog";
            Some(timer.within(LONG, doing, source.locate(&old.origin, &old.cursor)).await?)
        }
        (None, _) => timer.within(LONG, "finding the job's `start`", source.takeover()).await?,
    };
    let takeover = held.is_none() && resumed.is_some();
    if takeover && sink.volatile {
        let cause = format!("the {} sink may lose its rows, so it cannot start without a copy", sink.kind);
        return Err(Error::new(ErrorKind::Config, cause).with_remedy("leave `start` out"));
    }
    let earlier = current.map(|current| &current.progress).or(history);
    let skips = resumed.is_none();
    let cursor = match resumed {
        Some(cursor) => cursor,
        None => Cursor::at(timer.within(BRIEF, "reading the binlog's end", source.end()).await?),
    };
    let cursor = timer
        .within(LONG, "reading the DDL that the job skips", source.resume(earlier, cursor, skips))
        .await?;
    if has_new_patterns {
        timer.within(LONG, "checking the table patterns", source.check_patterns()).await?;
    }
    let at = origin.format_position(cursor.position);
    match held {
        Some(_) if has_skipped_gap => tracing::info!("comparing every table, from {at}"),
        Some(_) if afresh => tracing::info!("copying every table again, from {at}"),
        Some(held) => tracing::info!("resuming after batch {} at {at}", held.number),
        None if takeover => tracing::info!("taking over at {at}, with no copy"),
        None => tracing::info!("starting a new copy at {at}"),
    }

    let chosen = |choose: &dyn Fn(&Entry) -> bool| -> Vec<TableId> {
        old.tables.iter().filter(|(_, entry)| choose(entry)).map(|(&id, _)| id).collect()
    };
    // The same patterns may match less than they did in an earlier release.
    let is_removed = |entry: &Entry| !source.captures(&entry.name) || entry.is_removed && !has_new_patterns;
    let is_dropped = |entry: &Entry| is_removed(entry) && options.drop_removed.matches(&entry.name);
    let dropped = chosen(&is_dropped);
    let removed = chosen(&|entry| is_removed(entry) && !is_dropped(entry));
    for entry in removed.iter().map(|id| &old.tables[id]).filter(|entry| entry.described.is_some()) {
        tracing::info!(
            "{} is not captured any more: the sink keeps its rows until `drop_removed` names it",
            entry.name
        );
    }
    let mut resynced = options.resync.as_ref().filter(|_| held.is_some()).map(|resync| match resync {
        Resync::All => chosen(&|_| true),
        Resync::Tables(names) => chosen(&|entry| names.iter().any(|name| entry.name == **name)),
    });
    let (to_park, to_resync): (Vec<_>, Vec<_>) =
        waivers.into_iter().partition(|waiver| waiver.is_for_parking);
    if held.is_some() && (options.repair.is_some() || !options.park.is_empty() || !to_resync.is_empty()) {
        let resynced = resynced.get_or_insert_default();
        resynced
            .extend(incomparable.into_iter().filter(|id| has_skipped_gap && !old.tables[id].is_suspended));
        resynced.extend(chosen(&|entry| to_resync.iter().any(|waiver| waiver.table == entry.name)));
        resynced.sort_unstable();
        resynced.dedup();
    }
    resynced.iter_mut().for_each(|resynced| resynced.retain(|id| !is_removed(&old.tables[id])));
    // A new copy makes up for the rows that the sink left out, just as well.
    let is_resynced = |name: &TableName| resynced.iter().flatten().any(|id| old.tables[id].name == *name);
    parked.extend(
        to_park.into_iter().map(|waiver| waiver.table).filter(|name| held.is_some() && !is_resynced(name)),
    );
    parked.retain(|name| source.captures(name));
    let is_kept = |id: &TableId, entry: &Entry| {
        !has_skipped_gap
            && [&dropped, &removed].into_iter().chain(&resynced).all(|ids| ids.binary_search(id).is_err())
            && !parked.contains(&entry.name)
    };
    let is_parked = |id: &TableId, entry: &Entry| {
        entry.is_suspended && resynced.as_ref().is_none_or(|ids| ids.binary_search(id).is_err())
    };
    let undelivered =
        old.tables.iter().filter(|(id, entry)| is_parked(id, entry)).map(|(_, entry)| &entry.name);
    let undelivered = BTreeSet::from_iter(undelivered.chain(&parked).cloned());
    let mut old = old.clone();
    let is_delivered = |name: &TableName| source.captures(name) && !undelivered.contains(name);
    let preparing = ancestors::prepare(source, &mut old, afresh, is_kept, is_delivered, requested);
    let mut reread = timer.within(LONG, "preparing the tables", preparing).await?;
    // The last server may have skipped cascades, also in the log that is yet to be streamed, and this one gets no rechecks.
    if old.origin.may_skip_cascades && !origin.may_skip_cascades && !options.only_compares {
        let may_be_wrong = |entry: &Entry| {
            entry
                .in_force()
                .is_some_and(|table| !table.foreign_keys.is_empty() || !entry.unconfirmed.is_nothing())
        };
        let tables = old.tables.iter().filter(|(id, entry)| is_kept(id, entry) && may_be_wrong(entry));
        reread = Vec::from_iter(BTreeSet::from_iter(tables.map(|(&id, _)| id).chain(reread)));
        old.kept = None;
    }

    let is_listed = |name: &String| old.tables.values().any(|entry| entry.name == **name);
    let names_another =
        matches!(&options.repair, Some(Repair::Tables(names)) if !names.iter().all(is_listed));
    let surveyed = old.surveyed && !has_new_patterns && !afresh && !names_another;
    let progress = Progress { origin: Arc::new(origin), cursor, surveyed, ..old };
    let rewrite = sink.rewrite;
    let on_schema_change = options.on_schema_change;
    let start = Start::new(run.job(), run.epoch(), held, progress);
    let only_compares = options.only_compares;
    Ok(Start {
        dropped,
        removed,
        resynced,
        parked,
        to_verify,
        reread,
        has_skipped_gap,
        only_compares,
        takeover,
        rewrite,
        on_schema_change,
        read_back: sink.read_back,
        is_volatile: sink.volatile,
        ..start
    })
}
