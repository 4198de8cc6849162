//! Tells a comparison which rows consumers hold, as of the job's last batch.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use plimsoll_engine::{BatchId, Error, Holdings, Result, Table};
use plimsoll_kit::View;

use crate::Format;
use crate::client::{Cluster, with_cluster};
use crate::format::{Decoder, Unknown, as_debezium_keeps};
use crate::job_state::JobState;
use crate::replay::{Bounds, Replay};
use crate::settings::Settings;
use crate::state::{ConsumerRows, Shapes};

/// A job's last batch in Kafka, and its records up to that.
pub struct KafkaView {
    pub(crate) settings: Arc<Settings>,
    pub(crate) state: JobState,
    /// Why the state may not be that of the last batch.
    pub(crate) incomplete: Option<Error>,
}

impl KafkaView {
    pub(crate) fn new(cluster: &Cluster, job: u64) -> Result<Self> {
        let (state, is_complete) = JobState::inspect(cluster, Some(job))?;
        let incomplete = (!is_complete).then(|| cluster.state.left_open());
        Ok(Self { settings: Arc::clone(&cluster.settings), state, incomplete })
    }
}

impl View for KafkaView {
    fn batch(&self) -> Option<BatchId> {
        self.state.ledger.head.batch
    }

    /// Compaction would remove a record for one that the job adds later.
    fn is_snapshot(&self) -> bool {
        self.state.topics.values().all(|topic| !topic.is_compacted)
    }

    async fn read_back(self, holdings: Holdings) -> Result<Holdings> {
        let Self { settings, state, incomplete } = self;
        incomplete.map_or(Ok(()), Err)?;
        with_cluster(&settings, move |cluster, is_abandoned| {
            read_back(cluster, &state, holdings, is_abandoned)
        })
        .await
    }
}

impl fmt::Debug for KafkaView {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaView").field("batch", &self.batch()).finish_non_exhaustive()
    }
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
