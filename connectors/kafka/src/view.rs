//! Tells a comparison which rows consumers hold, as of the job's last batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::{Holdings, Result, Table};
use plimsoll_kit::View;

use crate::Format;
use crate::client::{Cluster, with_cluster};
use crate::format::{Decoder, Unknown, as_debezium_keeps};
use crate::job_state::JobState;
use crate::replay::{Bounds, Replay};
use crate::settings::Settings;
use crate::state::{ConsumerRows, Shapes};

/// A job's last batch in Kafka, and its records up to that.
pub(crate) fn open(cluster: &Cluster, job: u64) -> Result<View> {
    let (state, is_complete) = JobState::inspect(cluster, Some(job))?;
    let complete = is_complete.then_some(()).ok_or_else(|| cluster.state.left_open());
    let settings = Arc::clone(&cluster.settings);
    // Compaction would remove a record for one that the job adds later.
    let is_snapshot = state.topics.values().all(|topic| !topic.is_compacted);
    Ok(View::new(state.ledger.head.batch, is_snapshot, async move |holdings| {
        complete?;
        read(&settings, state, holdings).await
    }))
}

/// It reads on another thread, so that the job can stop meanwhile.
pub(crate) async fn read(settings: &Arc<Settings>, state: JobState, holdings: Holdings) -> Result<Holdings> {
    with_cluster(settings, move |cluster, is_abandoned| read_back(cluster, &state, holdings, is_abandoned))
        .await
}

fn read_back(
    cluster: &Cluster,
    state: &JobState,
    mut holdings: Holdings,
    is_abandoned: &dyn Fn() -> bool,
) -> Result<Holdings> {
    if cluster.settings.options.format == Format::Debezium {
        holdings.keep_as(as_debezium_keeps);
    }
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for table in Vec::from_iter(holdings.tables().cloned()) {
        match state.ledger.table(&table.name).filter(|record| record.rows != ConsumerRows::Stale) {
            None => holdings.give_up(&table.name, "its records are not current"),
            Some(_) if state.lost.contains(&table.name) => {
                holdings.give_up(&table.name, "its topic has lost its records");
            }
            Some(record) if record.rows == ConsumerRows::None => {}
            Some(record) => by_topic.entry(&record.target.topic).or_default().push((record, table)),
        }
    }
    for (topic, tables) in by_topic {
        let committed = state.ledger.ends().get(topic).cloned().unwrap_or_default();
        let bounds = Bounds { committed, open: BTreeMap::new() };
        let records = Vec::from_iter(tables.iter().map(|(record, _)| *record));
        let mut replay = Replay::play(cluster, &state.topics[topic], &records, &bounds, is_abandoned)?;
        for (index, (record, table)) in tables.iter().enumerate() {
            let decoder = Decoder::new(record.target.layout, table);
            let fault = match replay.fault(index) {
                None => hand_over(&mut replay, index, table, &decoder, &mut holdings)?,
                fault => fault,
            };
            if record.shapes() != Shapes::Current && cluster.settings.options.format != Format::Plimsoll {
                holdings.distrust(&table.name);
            }
            if let Some(why) = fault {
                holdings.give_up(&table.name, &why);
            }
        }
    }
    Ok(holdings)
}

/// Gives `holdings` the table's rows. Returns why they cannot be read, if they cannot.
fn hand_over(
    replay: &mut Replay,
    index: usize,
    table: &Arc<Table>,
    decoder: &Decoder,
    holdings: &mut Holdings,
) -> Result<Option<String>> {
    let mut room = Vec::new();
    let mut unknown = None;
    // A row must be there before it is removed, and only a table with no key has removals left.
    for sign in [1, -1].into_iter().filter(|sign| *sign > 0 || table.is_keyless()) {
        replay.visit(index, |held| {
            if held.count.signum() != sign || unknown.is_some() {
                return Ok(());
            }
            match decoder.row(&held.fields(), &mut room) {
                Ok(row) if sign > 0 => (0..held.count).try_for_each(|_| holdings.add(table, row))?,
                Ok(row) => (held.count..0).try_for_each(|_| holdings.remove(table, row))?,
                Err(Unknown(column)) => unknown = Some(column),
            }
            Ok(())
        })?;
    }
    Ok(unknown
        .map(|column| format!("its records have values that do not fit the type of its column {column}")))
}
