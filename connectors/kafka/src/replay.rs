//! Plays a topic's records as a consumer does, to find the rows that consumers hold. The rows go into a scratch on disk.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use plimsoll_engine::{Error, ErrorKind, Result, Scratch};
use plimsoll_kit::Merge;
use serde::{Deserialize, Serialize};

use crate::Format;
use crate::client::{Cluster, Isolation, Reader, Topic};
use crate::format::{Changes, Effect, Field, Object, Record};
use crate::state::TableRecord;

/// How far the records of each partition are played.
pub(crate) struct Bounds {
    /// The committed ones, up to here.
    pub(crate) committed: Vec<i64>,
    /// And then those of the job's open transaction. No earlier run can write between them.
    pub(crate) open: BTreeMap<usize, Range<i64>>,
}

/// The rows of some tables of one topic. Each table is known by its index among those.
pub(crate) struct Replay {
    scratch: Box<dyn Scratch>,
    format: Format,
    /// For each table, why its rows cannot be told at all.
    faults: Vec<Option<String>>,
    /// By table and partition.
    partitions: BTreeMap<(usize, usize), PartitionRows>,
    generations: u64,
    /// Each text of [types](Changes::types) that has been met. One is often longer than its row.
    types: Vec<String>,
}

/// What one partition has said of one table since it last emptied it.
#[derive(Default)]
struct PartitionRows {
    /// It begins the key of each of the rows in the scratch.
    generation: u64,
    shapes: Vec<Vec<Field>>,
    /// The offset of a record that is not in the table's format.
    unreadable: Option<i64>,
    /// How many different rows have been removed more often than added.
    overdrawn: u64,
}

/// A row that consumers hold, as its last record had it. This is also its form in the scratch.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct HeldRow<'a> {
    pub(crate) partition: usize,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) row: &'a str,
    /// The index of its [`types`](Self::types), and how many shapes had come before it.
    types_index: usize,
    shape: usize,
    #[serde(skip)]
    pub(crate) types: &'a str,
    /// How many such rows there are. In our own format it is negative for those that were removed in a later shape than they
    /// were added in.
    pub(crate) count: i64,
    /// The shapes that it has been given since.
    #[serde(skip)]
    shapes: &'a [Vec<Field>],
}

impl<'a> HeldRow<'a> {
    /// Its fields in the table's last shape.
    pub(crate) fn fields(&self) -> Object<'a> {
        let written = Object::parse(self.row).unwrap_or_default();
        self.shapes
            .iter()
            .fold(written, |row, shape| Object(shape.iter().map(|field| field.of(&row)).collect()))
    }
}

impl Replay {
    /// Plays the records of `tables`, which have `topic` and so one format. It gives up as soon as `is_abandoned`.
    pub(crate) fn play(
        cluster: &Cluster,
        topic: &Topic,
        tables: &[&TableRecord],
        bounds: &Bounds,
        is_abandoned: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let target = &tables[0].target;
        let replay = Self {
            scratch: cluster.settings.scratch()?,
            format: target.layout.format,
            faults: faults(cluster, topic, tables, bounds)?,
            partitions: BTreeMap::new(),
            generations: 0,
            types: Vec::new(),
        };
        let name = |record: &TableRecord| match record.target.place.merge {
            Some(_) => record.target.place.origin.clone(),
            None => record.name.to_string(),
        };
        let indexes = tables.iter().enumerate().map(|(index, record)| (name(record), index)).collect();
        let mut player = Player { replay, tables, indexes, is_compacted: topic.is_compacted };
        for isolation in [Isolation::Committed, Isolation::Uncommitted] {
            let mut reader = None;
            for partition in 0..topic.partitions {
                let Some(start) = player.start(partition) else { continue };
                let Range { start: first, end } = bounds.offsets(partition, isolation);
                let mut next = start.max(first);
                if next >= end {
                    continue;
                }
                let reader = match &mut reader {
                    Some(reader) => reader,
                    none => none.insert(Reader::new(&cluster.settings, &target.topic, isolation)?),
                };
                reader.wait_for(partition, end)?;
                let played = reader.read(partition, &mut next, end, |offset, key, value| {
                    if is_abandoned() {
                        return Err(Error::new(
                            ErrorKind::Stopped,
                            "nobody waits for the topic's rows any more",
                        ));
                    }
                    player.take(partition, offset, Some(key).filter(|key| !key.is_empty()), value)
                });
                match played {
                    // The user may write to the topic, and not read it.
                    Err(error) if error.kind() == ErrorKind::Sink => {
                        player.replay.faults.fill(Some(error.cause().to_owned()))
                    }
                    played => played?,
                }
            }
        }
        Ok(player.replay)
    }

    /// Why the table's rows are not known, if they are not.
    pub(crate) fn fault(&self, table: usize) -> Option<String> {
        let fault = |(partition, rows): (usize, &PartitionRows)| match rows {
            PartitionRows { unreadable: Some(offset), .. } => Some(format!(
                "its topic has a record in another format, at offset {offset} of partition {partition}"
            )),
            PartitionRows { overdrawn: 1.., .. } if self.format != Format::Plimsoll => {
                Some("its topic has records that change rows which no earlier one has".to_owned())
            }
            _ => None,
        };
        self.faults[table].clone().or_else(|| partitions_of(&self.partitions, table).find_map(fault))
    }

    /// Gives `take` each of the table's rows.
    pub(crate) fn visit(
        &mut self,
        table: usize,
        mut take: impl FnMut(HeldRow<'_>) -> Result<()>,
    ) -> Result<()> {
        for (_, rows) in partitions_of(&self.partitions, table) {
            let prefix = rows.generation.to_be_bytes();
            let mut outcome = Ok(());
            self.scratch.scan(&prefix, &mut |scratch_key, stored| {
                let is_own = scratch_key.starts_with(&prefix);
                if is_own {
                    outcome = unpack(stored).and_then(|held| {
                        let shapes = &rows.shapes[held.shape..];
                        take(HeldRow { types: &self.types[held.types_index], shapes, ..held })
                    });
                }
                is_own && outcome.is_ok()
            })?;
            outcome?;
        }
        Ok(())
    }

    fn rows(&mut self, table: usize, partition: usize) -> &mut PartitionRows {
        self.partitions.entry((table, partition)).or_insert_with(|| {
            self.generations += 1;
            PartitionRows { generation: self.generations, ..PartitionRows::default() }
        })
    }

    fn change(
        &mut self,
        (table, partition): (usize, usize),
        key: Option<&[u8]>,
        changes: &Changes<'_>,
    ) -> Result<()> {
        let PartitionRows { generation, ref shapes, .. } = *self.rows(table, partition);
        let shape = shapes.len();
        let is_keyless = key.is_none() && changes.key_names.is_empty();
        let types_index = self.types.iter().rposition(|known| *known == changes.types).unwrap_or_else(|| {
            self.types.push(changes.types.to_string());
            self.types.len() - 1
        });
        let fields = |row| Object::parse(row).unwrap_or_default();
        let identity = |row| match key {
            Some(key) => key.to_vec(),
            None if is_keyless => [&shape.to_be_bytes()[..], fields(row).identity().as_bytes()].concat(),
            None => {
                let fields = fields(row);
                let values = changes.key_names.iter().map(|name| (name.into(), fields.get(name)));
                Object(values.collect()).identity().into_bytes()
            }
        };
        for (before, after) in &changes.images {
            // Under the record's key, the new row takes the old one's place by itself.
            let before = before.as_deref().filter(|_| key.is_none() || after.is_none());
            for (row, by) in [(before, -1), (*after, 1)] {
                let Some(row) = row else { continue };
                let scratch_key = [&generation.to_be_bytes(), &*identity(row)].concat();
                let mut count = by.max(0);
                if is_keyless {
                    let stored = self.scratch.get(&scratch_key)?;
                    let old_count = stored.as_deref().map(unpack).transpose()?.map_or(0, |held| held.count);
                    count = old_count + by;
                    let rows = self.rows(table, partition);
                    rows.overdrawn = rows.overdrawn + u64::from(count < 0) - u64::from(old_count < 0);
                }
                let held = HeldRow { partition, key, row, types_index, shape, count, ..HeldRow::default() };
                let stored = (count != 0).then(|| postcard::to_stdvec(&held).expect("a row is plain data"));
                self.scratch.set(&scratch_key, stored.as_deref())?;
            }
        }
        Ok(())
    }
}

fn partitions_of(
    partitions: &BTreeMap<(usize, usize), PartitionRows>,
    table: usize,
) -> impl Iterator<Item = (usize, &PartitionRows)> {
    partitions.range((table, 0)..(table + 1, 0)).map(|(&(_, partition), rows)| (partition, rows))
}

fn unpack(stored: &[u8]) -> Result<HeldRow<'_>> {
    let damaged = |_| Error::new(ErrorKind::State, "the scratch of a topic's rows is damaged");
    postcard::from_bytes(stored).map_err(damaged)
}

impl Bounds {
    fn offsets(&self, partition: usize, isolation: Isolation) -> Range<i64> {
        let committed = self.committed.get(partition).copied().unwrap_or(0);
        let open = self.open.get(&partition);
        match isolation {
            Isolation::Committed => 0..open.map_or(committed, |open| open.start.min(committed)),
            Isolation::Uncommitted => open.cloned().unwrap_or(0..0),
        }
    }
}

/// For each table, why the topic cannot have all the records that matter.
fn faults(
    cluster: &Cluster,
    topic: &Topic,
    tables: &[&TableRecord],
    bounds: &Bounds,
) -> Result<Vec<Option<String>>> {
    let name = &*tables[0].target.topic;
    let oldest = cluster.starts_of(name, topic.partitions)?;
    let fault = |record: &&TableRecord| {
        let has_expired = |partition| {
            let mut spans = [Isolation::Committed, Isolation::Uncommitted]
                .map(|isolation| bounds.offsets(partition, isolation))
                .into_iter();
            spans.any(|span| span.start.max(record.start(partition)) < span.end.min(oldest[partition]))
        };
        if record.log.as_ref().is_some_and(|log| log.is_partial) {
            Some(format!("consumers may hold rows of it that the topic {name} does not show"))
        } else if record.partitions > topic.partitions || record.used_partitions().any(has_expired) {
            Some(format!("records of the topic {name} have expired"))
        } else if topic.is_compacted && record.target.place.merge == Some(Merge::Column) {
            Some(format!(
                "the compaction of the topic {name} may have removed its rows for those of another origin"
            ))
        } else {
            None
        }
    };
    Ok(tables.iter().map(fault).collect())
}

struct Player<'a> {
    replay: Replay,
    tables: &'a [&'a TableRecord],
    /// By the origin of a table that is merged, and by the name of any other.
    indexes: HashMap<String, usize>,
    is_compacted: bool,
}

impl Player<'_> {
    /// Where the table's records in this partition begin, if it needs any.
    fn start_of(&self, table: usize, partition: usize) -> Option<i64> {
        let record = self.tables[table];
        (self.replay.faults[table].is_none() && record.used_partitions().contains(&partition))
            .then(|| record.start(partition))
    }

    fn start(&self, partition: usize) -> Option<i64> {
        (0..self.tables.len()).filter_map(|table| self.start_of(table, partition)).min()
    }

    fn take(
        &mut self,
        partition: usize,
        offset: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<()> {
        let is_reached =
            |table: &usize| self.start_of(*table, partition).is_some_and(|start| start <= offset);
        let Some(value) = value else {
            // A tombstone follows a delete, which compaction may have removed after the row before it was read.
            let Some(key) = key.filter(|_| self.is_compacted) else { return Ok(()) };
            for table in Vec::from_iter((0..self.tables.len()).filter(is_reached)) {
                let scratch_key =
                    [&self.replay.rows(table, partition).generation.to_be_bytes(), key].concat();
                self.replay.scratch.set(&scratch_key, None)?;
            }
            return Ok(());
        };
        let Some(record) = Record::parse(self.replay.format, value) else {
            for table in Vec::from_iter((0..self.tables.len()).filter(is_reached)) {
                self.replay.rows(table, partition).unreadable.get_or_insert(offset);
            }
            return Ok(());
        };
        let target = &self.tables[0].target;
        let table = match target.is_shared || target.place.merge.is_some() {
            true => record
                .origin
                .iter()
                .chain([&record.table])
                .find_map(|name| self.indexes.get(&**name))
                .copied(),
            false => Some(0),
        };
        // A merged table's origin may be its name, which a shard of another source has too.
        let is_own = |table: &usize| {
            self.tables[*table].target.place.merge.is_none()
                || record.origin.as_deref() == Some(&self.tables[*table].target.place.origin)
        };
        let Some(table) = table.filter(is_reached).filter(is_own) else { return Ok(()) };
        match record.effect {
            Effect::Nothing => {}
            Effect::Empty => drop(self.replay.partitions.remove(&(table, partition))),
            Effect::Shape(fields) => self.replay.rows(table, partition).shapes.push(fields),
            Effect::Changes(changes) => self.replay.change((table, partition), key, &changes)?,
        }
        Ok(())
    }
}
