//! Decides which tables a run doubts, and reads back what the sink holds of them.

use super::Options;
use super::shared::Shared;
use crate::compare::Comparer;
use crate::machine::{Entry, Machine, Progress, TableId};
use crate::run::Step;
use crate::{Error, ErrorKind, Finding, Holdings, ReadBack, Result, Run, Sink, SinkInfo, Store};

/// Which tables to compare with the source, and to correct where they differ. The sink must be able to
/// [read back](Sink::read_back).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repair {
    /// Every table that is wholly copied. One that was altered with no word in the binlog is copied again.
    All,
    /// The tables with these names, each as `database.table`.
    Tables(Vec<String>),
    /// Every table, from the end of the binlog of whichever server the job now reaches. This is the gentle way on where
    /// the job has lost its place. A table that cannot be compared, or whose shape has changed, is copied again.
    AllFromEnd,
}

/// The tables to doubt, and those that were asked for but cannot be compared.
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
    let (mut doubted, mut skipped) = (Vec::new(), Vec::new());
    for (&id, entry) in progress.tables.iter().filter(|(_, entry)| is_asked(entry) && !entry.is_removed) {
        let Some(why) = entry.why_incomparable(sink.read_back) else {
            doubted.push(id);
            continue;
        };
        options.listener.iter().for_each(|listener| listener.0(run, Finding::Skipped(&entry.name, why)));
        skipped.push(id);
    }
    Ok((doubted, skipped))
}

/// A comparer for the machine's doubted tables, if it has any. Call it before the sink is written to.
pub(super) async fn comparer<'a>(
    machine: &Machine,
    (store, sink): (&mut impl Store, &mut impl Sink),
    run: &'a Run,
    options: &'a Options,
    shared: &'a Shared,
) -> Result<Option<Comparer<'a>>> {
    let doubted = machine.view().tables.values().filter(|entry| entry.is_doubted);
    let tables = Vec::from_iter(doubted.filter_map(|entry| entry.schema().cloned()));
    if tables.is_empty() {
        return Ok(None);
    }
    tracing::info!("reading back what the sink holds, to compare it with the source");
    let holdings = sink.read_back(Holdings::new(store.scratch()?, tables)).await?;
    Ok(Some(Comparer::new(holdings, sink.info().rewrite, move |finding| {
        if let Finding::Difference(difference) = finding {
            shared.record(Step::Difference(difference));
        }
        options.listener.iter().for_each(|listener| listener.0(run, finding));
    })))
}
