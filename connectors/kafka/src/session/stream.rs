//! Sends one table's records to their partitions.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use plimsoll_engine::{Change, Error, ErrorKind, Op, Result, Row, Run, Table};
use plimsoll_kit::rejected;

use super::Session;
use crate::Format;
use crate::client::{Message, Outlet};
use crate::fold::Kept;
use crate::format::{self, Encoder, Mark, Object, Restated, Scratch};
use crate::partition::partition;
use crate::state::{Held, Seat};

/// Covers the headers of a record and of its batch.
const FRAME_BYTES: usize = 256;

pub(super) struct Stream {
    table: Arc<Table>,
    pub(super) encoder: Encoder,
    topic: usize,
    topic_name: String,
    /// Those that its records may go to.
    partitions: Range<usize>,
    record_max_bytes: usize,
    has_keys: bool,
    marks_have_keys: bool,
    has_tombstones: bool,
    has_headers: bool,
}

pub(crate) fn check_compaction(seat: &Seat, table: &Table, is_compacted: bool) -> Result<()> {
    if !is_compacted || format::has_keys(seat, table) {
        return Ok(());
    }
    let cause =
        format!("the topic {} is compacted, but the records of {} have no key", seat.topic, table.name);
    Err(Error::new(ErrorKind::Sink, cause)
        .with_parking_of(&table.name, "set the topic's cleanup.policy to delete"))
}

impl Session {
    pub(super) fn stream(&mut self, held: &Held, table: &Arc<Table>) -> Result<Stream> {
        let (topic_name, format) = (held.seat.topic.clone(), held.seat.layout.format);
        let topic = &self.topics[&topic_name];
        // Compression can make a record a little longer.
        let record_max_bytes =
            (topic.message_max_bytes - topic.message_max_bytes / 128).saturating_sub(FRAME_BYTES);
        if self.batch_bytes.fetch_min(record_max_bytes.max(1), Relaxed) > record_max_bytes.max(1) {
            let cause = format!(
                "the topic {topic_name} takes only small batches of records, so the producer must be set up again"
            );
            return Err(Error::new(ErrorKind::Outage, cause));
        }
        Ok(Stream {
            table: Arc::clone(table),
            encoder: Encoder::new(&self.settings.options, &held.seat, table)?,
            topic: self.outlet.topic(&topic_name),
            topic_name,
            partitions: held.used_partitions(),
            record_max_bytes,
            has_keys: format::has_keys(&held.seat, table),
            marks_have_keys: format == Format::Plimsoll || topic.is_compacted,
            has_tombstones: format == Format::Debezium && self.settings.options.tombstones,
            has_headers: format == Format::Debezium,
        })
    }
}

impl Stream {
    pub(super) fn is_for(&self, table: &Arc<Table>) -> bool {
        Arc::ptr_eq(&self.table, table)
    }

    pub(super) fn send(
        &mut self,
        change: &Change<'_>,
        run: &Run,
        scratch: &mut Scratch,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let row = change.after.or(change.before).expect("a change has an image");
        let other_half = change.other_half.filter(|_| self.has_headers);
        let refuse = |reason| rejected("Kafka", &self.table, row, reason);
        self.encoder.change(change, other_half, run, scratch).map_err(refuse)?;
        let Scratch { key, value, other_key, .. } = &*scratch;
        self.check_size(key.len() + value.len() + other_key.len()).map_err(refuse)?;
        let is_delete = change.op == Op::Delete;
        let header = other_half
            .map(|_| (if is_delete { "__debezium.newkey" } else { "__debezium.oldkey" }, &**other_key));
        let partition = self.partitions.start + partition(key, self.partitions.len());
        let message = Message { key: self.has_keys.then_some(key), value: Some(value), header };
        outlet.send(self.topic, partition, &message)?;
        if is_delete && self.has_tombstones && self.has_keys {
            outlet.send(self.topic, partition, &Message { value: None, ..message })?;
        }
        Ok(())
    }

    #[inline]
    fn check_size(&self, size_bytes: usize) -> Result<(), String> {
        let (topic, most) = (&self.topic_name, self.record_max_bytes);
        match size_bytes <= most {
            true => Ok(()),
            false => Err(format!(
                "its record has {size_bytes} bytes, and the max.message.bytes of {topic} leaves room for {most}"
            )),
        }
    }

    /// Deletes a row that consumers hold, in whatever shape it has.
    pub(super) fn delete(
        &mut self,
        kept: &Kept<'_>,
        run: &Run,
        scratch: &mut Scratch,
        outlet: &mut Outlet,
    ) -> Result<()> {
        self.restate(Restated::Delete { row: kept.row, types: kept.types }, kept, run, scratch, outlet)?;
        match kept.key.filter(|_| self.has_tombstones) {
            Some(key) => outlet.send(
                self.topic,
                kept.partition,
                &Message { key: Some(key), value: None, header: None },
            ),
            None => Ok(()),
        }
    }

    /// Updates a row that consumers hold, unless it has those values already.
    pub(super) fn update(
        &mut self,
        kept: &Kept<'_>,
        after: Row<'_>,
        run: &Run,
        scratch: &mut Scratch,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let mut text = Vec::new();
        self.encoder.row(after, &mut text).map_err(|why| rejected("Kafka", &self.table, after, why))?;
        let fields =
            str::from_utf8(&text).ok().and_then(Object::parse).expect("a row is written as an object");
        let changed = kept.fields().apart_from(&fields);
        match changed.0.is_empty() {
            true => Ok(()),
            false => self.restate(
                Restated::Update { before: kept.row, changed: &changed, after },
                kept,
                run,
                scratch,
                outlet,
            ),
        }
    }

    /// Inserts a row under a new key.
    pub(super) fn insert(
        &mut self,
        row: Row<'_>,
        run: &Run,
        scratch: &mut Scratch,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let refuse = |why| rejected("Kafka", &self.table, row, why);
        self.encoder.restate(Restated::Insert(row), run, scratch).map_err(refuse)?;
        let Scratch { key, value, .. } = &*scratch;
        self.check_size(key.len() + value.len()).map_err(refuse)?;
        let message = Message { key: self.has_keys.then_some(key), value: Some(value), header: None };
        outlet.send(self.topic, self.partitions.start + partition(key, self.partitions.len()), &message)
    }

    /// Sends a record with the key and the partition of the row's last, once for each such row.
    fn restate(
        &mut self,
        restated: Restated<'_>,
        kept: &Kept<'_>,
        run: &Run,
        scratch: &mut Scratch,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let name = &self.table.name;
        let written = self.encoder.restate(restated, run, scratch);
        written
            .and_then(|()| self.check_size(kept.key.map_or(0, <[u8]>::len) + scratch.value.len()))
            .map_err(|why| {
                Error::new(
                    ErrorKind::Sink,
                    format!("Kafka rejects the change to a row of {name} that consumers hold: {why}"),
                )
                .with_parking_of(name, "raise the topic's max.message.bytes")
            })?;
        let message = Message { key: kept.key, value: Some(&scratch.value), header: None };
        (0..kept.count).try_for_each(|_| outlet.send(self.topic, kept.partition, &message))
    }

    /// Each partition gets the mark, since there is no order between them. `id` keeps it from being compacted away.
    pub(super) fn mark(
        &mut self,
        mark: Mark<'_>,
        id: &str,
        run: &Run,
        scratch: &mut Scratch,
        outlet: &mut Outlet,
    ) -> Result<()> {
        if !self.encoder.mark(mark, run, scratch)? {
            return Ok(());
        }
        let (key, name) = (self.encoder.mark_key(id), &self.table.name);
        if key.len() + scratch.value.len() > self.record_max_bytes {
            let cause = format!("the description of {name} is too large for the topic {}", self.topic_name);
            return Err(
                Error::new(ErrorKind::Sink, cause).with_parking_of(name, "raise its max.message.bytes")
            );
        }
        let message = Message {
            key: self.marks_have_keys.then_some(key.as_bytes()),
            value: Some(&scratch.value),
            header: None,
        };
        self.partitions.clone().try_for_each(|partition| outlet.send(self.topic, partition, &message))
    }
}
