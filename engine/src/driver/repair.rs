//! Decides which tables a run verifies, and reads back what the sink holds of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Options;
use super::recorded::RecordedMachine;
use super::shared::Shared;
use super::waits::{BRIEF, Timer};
use crate::compare::Comparer;
use crate::kept::CascadeExpander;
use crate::machine::{Entry, Input, Progress, TableId};
use crate::run::{Activity, Clock};
use crate::source::Source;
use crate::{Error, ErrorKind, Finding, Holdings, ReadBack, Result, Run, Sink, SinkInfo, Store, TableName};

/// Which tables to compare with the source, and to correct where they differ. The sink must be able to
/// [read back](Sink::read_back).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repair {
    /// Every table that is wholly copied. One that was altered by a statement that was not logged gets its new shape.
    All,
    /// The tables with these names, each as `database.table`.
    Tables(Vec<String>),
    /// Every table, from the end of the binlog of whichever server the job now reaches. This is the gentle way on where
    /// the job cannot resume, as when the server has deleted the binlog that it needs. A table that cannot be compared, or
    /// whose key has changed, is copied again.
    AllFromEnd,
}

/// The tables to verify, and those that were asked for but cannot be compared.
pub(super) fn choose(
    progress: &Progress,
    sink: &SinkInfo,
    run: &Run,
    options: &Options,
) -> Result<(Vec<TableId>, Vec<TableId>)> {
    let Some(repair) = &options.repair else { return Ok(Default::default()) };
    if sink.read_back == ReadBack::Nothing {
        let cause =
            format!("the {} sink cannot be read back, so it cannot be compared with the source", sink.kind);
        return Err(Error::new(ErrorKind::Config, cause).with_remedy("have its tables copied again instead"));
    }
    let is_asked = |entry: &Entry| match repair {
        Repair::Tables(names) => names.iter().any(|name| entry.name == **name),
        Repair::All | Repair::AllFromEnd => true,
    };
    let mut to_verify = Vec::new();
    let mut skipped = Vec::new();
    for (&id, entry) in progress.tables.iter().filter(|(_, entry)| is_asked(entry) && !entry.is_removed) {
        let is_being_read_again = options.only_compares && entry.is_withheld;
        let Some(why) = entry
            .why_incomparable(sink.read_back)
            .or(is_being_read_again.then_some("it is being read again"))
        else {
            to_verify.push(id);
            continue;
        };
        options.listener.iter().for_each(|listener| listener.0(run, Finding::Skipped(&entry.name, why)));
        skipped.push(id);
    }
    Ok((to_verify, skipped))
}

/// Reads back what the sink holds of the tables that the run compares, and of those that the cascade expander lacks.
/// Returns a comparer, if there is anything to compare. Call it before the sink is written to.
pub(super) async fn read_back<'a>(
    (machine, expander): (&mut RecordedMachine<'_>, &mut CascadeExpander<'_>),
    (source, store, sink, clock): (&impl Source, &mut impl Store, &mut impl Sink, &impl Clock),
    run: &'a Run,
    options: &'a Options,
    shared: &'a Shared,
) -> Result<Option<Comparer<'a>>> {
    let tables = Arc::clone(machine.view().tables);
    let restored = expander.restorable(machine);
    let compared = BTreeMap::from_iter(machine.compared().map(|id| (&tables[&id].name, (id, &tables[&id]))));
    let only_restored = Vec::from_iter(restored.iter().filter(|table| !compared.contains_key(&table.name)));
    if compared.is_empty() && restored.is_empty() {
        return Ok(None);
    }
    let purpose = if compared.is_empty() { "follow cascades" } else { "compare it with the source" };
    tracing::info!("reading back what the sink holds, to {purpose}");
    let wanted =
        compared.values().filter_map(|(_, entry)| entry.schema()).chain(only_restored.iter().copied());
    let holdings = Holdings::new(store.scratch()?, Vec::from_iter(wanted.cloned()));
    let timer = Timer { clock, waits: &shared.waits };
    let _wait = timer.begin("reading back what the sink holds");
    let mut holdings = sink.read_back(holdings).await?;
    for table in &restored {
        let is_held = holdings.is_trusted(&table.name);
        let mut from = Vec::new();
        expander.begin_restoring(&table.name, is_held)?;
        while let Some(rows) =
            is_held.then(|| holdings.list(table, &mut from)).transpose()?.filter(|rows| !rows.is_empty())
        {
            while let Some(asked) = expander.restore(&table.name, &rows)? {
                let keys = source.match_keys(&asked.collation, asked.texts.clone());
                let keys = timer.within(BRIEF, "fetching match keys", keys).await?;
                expander.learn(asked, &keys);
            }
        }
    }
    only_restored.iter().for_each(|table| holdings.release(&table.name));
    holdings.given_up().keys().try_for_each(|name| machine.handle(Input::Unreadable(compared[name].0)))?;
    let withheld =
        compared.iter().filter(|(_, (_, entry))| entry.is_withheld).map(|(name, _)| TableName::clone(name));
    Ok((!compared.is_empty()).then(|| {
        Comparer::new(holdings, withheld.collect(), sink.info().rewrite, move |finding| {
            if let Finding::Difference(difference) = finding {
                shared.record(Activity::Difference(difference));
            }
            options.listener.iter().for_each(|listener| listener.0(run, finding));
        })
    }))
}
