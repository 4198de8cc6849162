//! Sends one table's records to their partitions.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use plimsoll_engine::{Event, Op, Result, Row, Table};
use plimsoll_kit::rejected;
use plimsoll_kit::sink::{outage, refusal};

use crate::Format;
use crate::client::{Message, Producer, Topic};
use crate::format::{Buffer, Derived, Encoder, Object, RowChange};
use crate::partition::partition;
use crate::replay::HeldRow;
use crate::settings::Settings;
use crate::state::TableRecord;

/// Covers the headers of a record and of its batch.
const FRAME_BYTES: usize = 256;

/// What the writers of one run share.
pub(crate) struct Output {
    pub(crate) producer: Producer,
    pub(crate) buffer: Buffer,
}

pub(crate) struct TableWriter {
    table: Arc<Table>,
    pub(crate) encoder: Encoder,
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

impl TableWriter {
    pub(crate) fn new(
        settings: &Settings,
        record: &TableRecord,
        table: &Arc<Table>,
        topic: &Topic,
        producer: &mut Producer,
    ) -> Result<Self> {
        let target = &record.target;
        // Compression can make a record a little longer.
        let record_max_bytes =
            (topic.message_max_bytes - topic.message_max_bytes / 128).saturating_sub(FRAME_BYTES).max(1);
        if producer.batch_bytes > record_max_bytes {
            settings.batch_bytes.fetch_min(record_max_bytes, Relaxed);
            return Err(outage(format_args!(
                "the topic {} takes only small batches of records, so the producer must be set up again",
                target.topic
            )));
        }
        let is_debezium = target.layout.format == Format::Debezium;
        Ok(Self {
            table: Arc::clone(table),
            encoder: Encoder::new(&settings.options, target, table)?,
            topic: producer.topic(&target.topic),
            topic_name: target.topic.clone(),
            partitions: record.used_partitions(),
            record_max_bytes,
            has_keys: target.has_keys(table),
            marks_have_keys: target.has_marks() || topic.is_compacted,
            has_tombstones: is_debezium && settings.options.tombstones,
            has_headers: is_debezium,
        })
    }

    pub(crate) fn is_for(&self, table: &Arc<Table>) -> bool {
        Arc::ptr_eq(&self.table, table)
    }

    pub(crate) fn send(&mut self, mut change: RowChange<'_>, output: &mut Output) -> Result<()> {
        change.other_half = change.other_half.filter(|_| self.has_headers);
        let row = change.after.or(change.before).expect("a change has an image");
        let refuse = |reason| rejected("Kafka", &self.table, row, reason);
        self.encoder.change(&change, &mut output.buffer).map_err(refuse)?;
        let Buffer { key, value, other_key, .. } = &output.buffer;
        self.check_size(key.len() + value.len() + other_key.len()).map_err(refuse)?;
        let is_delete = change.op == Op::Delete;
        let header_name = if is_delete { "__debezium.newkey" } else { "__debezium.oldkey" };
        let header = change.other_half.map(|_| (header_name, &**other_key));
        let partition = self.partitions.start + partition(key, self.partitions.len());
        let message = Message { key: self.has_keys.then_some(key), value: Some(value), header };
        self.produce(&mut output.producer, partition, message, is_delete)
    }

    /// Sends a record, and after a delete any tombstone.
    #[inline]
    fn produce(
        &self,
        producer: &mut Producer,
        partition: usize,
        message: Message<'_>,
        is_delete: bool,
    ) -> Result<()> {
        producer.send(self.topic, partition, &message)?;
        if is_delete && self.has_tombstones && message.key.is_some() {
            producer.send(self.topic, partition, &Message { value: None, ..message })?;
        }
        Ok(())
    }

    #[inline]
    fn check_size(&self, size_bytes: usize) -> Result<(), String> {
        let Self { topic_name, record_max_bytes, .. } = self;
        match size_bytes <= *record_max_bytes {
            true => Ok(()),
            false => Err(format!(
                "its record has {size_bytes} bytes, and the max.message.bytes of {topic_name} leaves room for {record_max_bytes}"
            )),
        }
    }

    /// Deletes a row that consumers hold, in whatever shape it has.
    pub(crate) fn delete(&mut self, held: &HeldRow<'_>, output: &mut Output) -> Result<()> {
        self.send_derived(Derived::Delete { row: held.row, types: held.types }, held, output)
    }

    /// Updates a row that consumers hold, unless it has those values already.
    pub(crate) fn update(&mut self, held: &HeldRow<'_>, after: Row<'_>, output: &mut Output) -> Result<()> {
        let mut text = Vec::new();
        self.encoder.row(after, &mut text).map_err(|why| rejected("Kafka", &self.table, after, why))?;
        let fields =
            str::from_utf8(&text).ok().and_then(Object::parse).expect("a row is written as an object");
        let changed = held.fields().differences(&fields);
        if changed.0.is_empty() {
            return Ok(());
        }
        self.send_derived(Derived::Update { before: held.row, changed: &changed, after }, held, output)
    }

    /// Sends a record with the key and the partition of the row's last, once for each such row.
    fn send_derived(&mut self, change: Derived<'_>, held: &HeldRow<'_>, output: &mut Output) -> Result<()> {
        let name = &self.table.name;
        let encoded = self.encoder.derived(change, &mut output.buffer);
        let value = &output.buffer.value;
        if let Err(why) =
            encoded.and_then(|()| self.check_size(held.key.map_or(0, <[u8]>::len) + value.len()))
        {
            let cause = format!("Kafka rejects the change to a row of {name} that consumers hold: {why}");
            return Err(refusal(cause).with_parking_of(name, "raise the topic's max.message.bytes"));
        }
        let message = Message { key: held.key, value: Some(value), header: None };
        let is_delete = matches!(change, Derived::Delete { .. });
        (0..held.count)
            .try_for_each(|_| self.produce(&mut output.producer, held.partition, message, is_delete))
    }

    /// Each partition gets the mark, since there is no order between them. A new key keeps it from being compacted away.
    pub(crate) fn mark(&mut self, mark: Event<'_>, Output { producer, buffer }: &mut Output) -> Result<()> {
        if !self.encoder.mark(mark, buffer)? {
            return Ok(());
        }
        let Buffer { key, value, .. } = &*buffer;
        if key.len() + value.len() > self.record_max_bytes {
            let name = &self.table.name;
            let cause = format!("the description of {name} is too large for the topic {}", self.topic_name);
            return Err(refusal(cause).with_parking_of(name, "raise its max.message.bytes"));
        }
        let message = Message { key: self.marks_have_keys.then_some(key), value: Some(value), header: None };
        self.partitions.clone().try_for_each(|partition| producer.send(self.topic, partition, &message))
    }
}
