//! Plays a topic's records as a consumer does, to find the rows that consumers hold. The rows go into a scratch on disk.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Error, ErrorKind, Result, Row, Scratch, Value};
use plimsoll_kit::Merge;

use crate::Format;
use crate::client::{Cluster, Isolation, Reader, Topic};
use crate::format::{Changes, Effect, Field, Object, Record};
use crate::state::Held;

/// How far the records of each partition are played.
pub(crate) struct Bounds {
    /// The committed ones, up to here.
    pub(crate) committed: Vec<i64>,
    /// And then those of the job's open transaction. No earlier run can write between them.
    pub(crate) open: BTreeMap<usize, Range<i64>>,
}

/// The rows of some tables of one topic. Each table is known by its place among those.
pub(crate) struct Fold {
    scratch: Box<dyn Scratch>,
    format: Format,
    /// For each table, why its rows cannot be told at all.
    faults: Vec<Option<String>>,
    /// By table and partition.
    shares: BTreeMap<(usize, usize), Share>,
    generations: u64,
    /// Each text of [types](Changes::types) that has been met. One is often longer than its row.
    types: Vec<String>,
}

/// What one partition has said of one table since it last emptied it.
#[derive(Default)]
struct Share {
    /// It begins the key of each of the rows in the scratch.
    generation: u64,
    shapes: Vec<Vec<Field>>,
    /// The offset of a record that is not in the table's format.
    unreadable: Option<i64>,
    /// How many different rows have been removed more often than added.
    overdrawn: u64,
}

/// A row that consumers hold, as its last record had it.
pub(crate) struct Kept<'a> {
    pub(crate) partition: usize,
    pub(crate) key: Option<&'a [u8]>,
    pub(crate) row: &'a str,
    pub(crate) types: &'a str,
    /// How many such rows there are. In our own format it is negative for those that were removed in a later shape than they
    /// were added in.
    pub(crate) count: i64,
    /// The shapes that it has been given since.
    shapes: &'a [Vec<Field>],
}

impl<'a> Kept<'a> {
    /// Its fields in the table's last shape.
    pub(crate) fn fields(&self) -> Object<'a> {
        let written = Object::parse(self.row).unwrap_or_default();
        self.shapes
            .iter()
            .fold(written, |row, shape| Object(shape.iter().map(|field| field.of(&row)).collect()))
    }
}

impl Fold {
    /// Plays the records of `tables`, which have `topic` and so one format. It gives up as soon as `is_abandoned`.
    pub(crate) fn play(
        cluster: &Cluster,
        topic: &Topic,
        tables: &[&Held],
        bounds: &Bounds,
        is_abandoned: &dyn Fn() -> bool,
    ) -> Result<Self> {
        let (settings, seat) = (cluster.settings(), &tables[0].seat);
        let faults = faults(cluster, topic, tables, bounds)?;
        let fold = Self {
            scratch: settings.scratch()?,
            format: seat.layout.format,
            faults,
            shares: BTreeMap::new(),
            generations: 0,
            types: Vec::new(),
        };
        let name = |held: &Held| {
            if held.seat.place.merge.is_some() {
                held.seat.place.origin.clone()
            } else {
                held.name.to_string()
            }
        };
        let places = tables.iter().enumerate().map(|(place, held)| (name(held), place)).collect();
        let mut player = Player { fold, tables, places, is_compacted: topic.is_compacted };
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
                    none => none.insert(Reader::of(settings, &seat.topic, isolation)?),
                };
                reader.wait_for(partition, end)?;
                let played =
                    reader.read(partition, &mut next, end, |offset, key, value| match is_abandoned() {
                        true => {
                            Err(Error::new(ErrorKind::Stopped, "nobody waits for the topic's rows any more"))
                        }
                        false => {
                            player.take(partition, offset, Some(key).filter(|key| !key.is_empty()), value)
                        }
                    });
                match played {
                    // The user may write to the topic, and not read it.
                    Err(error) if error.kind() == ErrorKind::Sink => {
                        player.fold.faults.fill(Some(error.cause().to_owned()))
                    }
                    played => played?,
                }
            }
        }
        Ok(player.fold)
    }

    /// Why the table's rows are not known, if they are not.
    pub(crate) fn fault(&self, table: usize) -> Option<String> {
        let fault = |(partition, share): (usize, &Share)| match share {
            Share { unreadable: Some(offset), .. } => Some(format!(
                "its topic has a record in another format, at offset {offset} of partition {partition}"
            )),
            Share { overdrawn: 1.., .. } if self.format != Format::Plimsoll => {
                Some("its topic has records that change rows which no earlier one has".to_owned())
            }
            _ => None,
        };
        self.faults[table].clone().or_else(|| shares_of(&self.shares, table).find_map(fault))
    }

    /// Gives `take` each of the table's rows.
    pub(crate) fn visit(&mut self, table: usize, mut take: impl FnMut(Kept<'_>) -> Result<()>) -> Result<()> {
        for (partition, share) in shares_of(&self.shares, table) {
            let (prefix, mut outcome) = (share.generation.to_be_bytes(), Ok(()));
            self.scratch.scan(&prefix, &mut |place, stored| {
                let is_own = place.starts_with(&prefix);
                if is_own {
                    outcome = unpack(stored, partition, &share.shapes, &self.types).and_then(&mut take);
                }
                is_own && outcome.is_ok()
            })?;
            outcome?;
        }
        Ok(())
    }

    fn share(&mut self, table: usize, partition: usize) -> &mut Share {
        self.shares.entry((table, partition)).or_insert_with(|| {
            self.generations += 1;
            Share { generation: self.generations, ..Share::default() }
        })
    }

    fn change(
        &mut self,
        (table, partition): (usize, usize),
        key: Option<&[u8]>,
        changes: &Changes<'_>,
    ) -> Result<()> {
        let Share { generation, ref shapes, .. } = *self.share(table, partition);
        let (shape, is_keyless) = (shapes.len() as u64, key.is_none() && changes.key_names.is_empty());
        let types = self.types.iter().rposition(|known| *known == changes.types).unwrap_or_else(|| {
            self.types.push(changes.types.to_string());
            self.types.len() - 1
        });
        let fields = |row| Object::parse(row).unwrap_or_default();
        let identity = |row| match key {
            Some(key) => key.to_vec(),
            None if is_keyless => [&shape.to_be_bytes(), fields(row).identity().as_bytes()].concat(),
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
                let place = [&generation.to_be_bytes(), &*identity(row)].concat();
                let mut count = by.max(0);
                if is_keyless {
                    let held = self.scratch.get(&place)?;
                    let held = held.map_or(Ok(0), |held| {
                        unpack(&held, partition, &[], &self.types).map(|kept| kept.count)
                    })?;
                    count = held + by;
                    let share = self.share(table, partition);
                    share.overdrawn = share.overdrawn + u64::from(count < 0) - u64::from(held < 0);
                }
                let stored = (count != 0).then(|| {
                    let (mut stored, key) = (Vec::new(), key.map_or(Value::Null, Value::Bytes));
                    let values = [
                        Value::Int(count),
                        Value::UInt(shape),
                        key,
                        Value::Text(row),
                        Value::UInt(types as u64),
                    ];
                    values.into_iter().for_each(|value| RowWriter::new(&mut stored).push(value));
                    stored
                });
                self.scratch.set(&place, stored.as_deref())?;
            }
        }
        Ok(())
    }
}

fn shares_of(
    shares: &BTreeMap<(usize, usize), Share>,
    table: usize,
) -> impl Iterator<Item = (usize, &Share)> {
    shares.range((table, 0)..(table + 1, 0)).map(|(&(_, partition), share)| (partition, share))
}

fn unpack<'a>(
    stored: &'a [u8],
    partition: usize,
    shapes: &'a [Vec<Field>],
    all_types: &'a [String],
) -> Result<Kept<'a>> {
    let values = Vec::from_iter(Row::from_bytes(stored).into_iter().flat_map(Row::values));
    let [Value::Int(count), Value::UInt(shape), key, Value::Text(row), Value::UInt(types)] = values[..]
    else {
        return Err(Error::new(ErrorKind::State, "the scratch of a topic's rows is damaged"));
    };
    let key = if let Value::Bytes(key) = key { Some(key) } else { None };
    let types = &all_types[types as usize];
    Ok(Kept { partition, key, row, types, count, shapes: shapes.get(shape as usize..).unwrap_or_default() })
}

impl Bounds {
    fn offsets(&self, partition: usize, isolation: Isolation) -> Range<i64> {
        let (committed, open) =
            (self.committed.get(partition).copied().unwrap_or(0), self.open.get(&partition));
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
    tables: &[&Held],
    bounds: &Bounds,
) -> Result<Vec<Option<String>>> {
    let name = &*tables[0].seat.topic;
    let oldest = cluster.starts(&Vec::from_iter((0..topic.partitions).map(|partition| (name, partition))))?;
    let fault = |held: &&Held| {
        let has_expired = |partition| {
            let mut spans = [Isolation::Committed, Isolation::Uncommitted]
                .map(|isolation| bounds.offsets(partition, isolation))
                .into_iter();
            spans.any(|span| span.start.max(held.start(partition)) < span.end.min(oldest[partition]))
        };
        if held.log.as_ref().is_some_and(|log| log.is_partial) {
            Some(format!("consumers may hold rows of it that the topic {name} does not show"))
        } else if held.partitions > topic.partitions || held.used_partitions().any(has_expired) {
            Some(format!("records of the topic {name} have expired"))
        } else if topic.is_compacted && held.seat.place.merge == Some(Merge::Column) {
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
    fold: Fold,
    tables: &'a [&'a Held],
    /// By the origin of a table that is merged, and by the name of any other.
    places: HashMap<String, usize>,
    is_compacted: bool,
}

impl Player<'_> {
    /// Where the table's records in this partition begin, if it needs any.
    fn start_of(&self, table: usize, partition: usize) -> Option<i64> {
        let held = self.tables[table];
        (self.fold.faults[table].is_none() && held.used_partitions().contains(&partition))
            .then(|| held.start(partition))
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
                let place = [&self.fold.share(table, partition).generation.to_be_bytes(), key].concat();
                self.fold.scratch.set(&place, None)?;
            }
            return Ok(());
        };
        let Some(record) = Record::parse(self.fold.format, value) else {
            for table in Vec::from_iter((0..self.tables.len()).filter(is_reached)) {
                self.fold.share(table, partition).unreadable.get_or_insert(offset);
            }
            return Ok(());
        };
        let seat = &self.tables[0].seat;
        let table = match seat.is_shared || seat.place.merge.is_some() {
            true => {
                record.origin.iter().chain([&record.table]).find_map(|name| self.places.get(&**name)).copied()
            }
            false => Some(0),
        };
        // A merged table's origin may be its name, which a shard of another source has too.
        let is_own = |table: &usize| {
            self.tables[*table].seat.place.merge.is_none()
                || record.origin.as_deref() == Some(&self.tables[*table].seat.place.origin)
        };
        let Some(table) = table.filter(is_reached).filter(is_own) else { return Ok(()) };
        match record.effect {
            Effect::Nothing => {}
            Effect::Empty => drop(self.fold.shares.remove(&(table, partition))),
            Effect::Shape(fields) => self.fold.share(table, partition).shapes.push(fields),
            Effect::Changes(changes) => self.fold.change((table, partition), key, &changes)?,
        }
        Ok(())
    }
}
