//! Drives the sink by hand, to reach tables whose copy has not ended.

use std::sync::Arc;

use plimsoll_engine::machine::{Body, Checkpoint, Item, Progress};
use plimsoll_engine::source::{ChangesWriter, Origin};
use plimsoll_engine::{BatchId, Column, Op, Part, Result, Run, Sink, Table, TableName, UniqueIndex, Value};
use plimsoll_kit::Destination;
use plimsoll_tests::Broker;
use serde_json::json;

use crate::support::{Consumer, block_on, kafka};

/// A job with the table `t (id)`, in Debezium's format.
struct Rig {
    job: u64,
    epoch: u64,
    table: Arc<Table>,
    topic: String,
    consumer: Consumer,
}

impl Rig {
    fn new(job: u64) -> Self {
        let (name, columns) =
            (TableName::new(format!("rig{job}"), "t"), vec![Column::new("id", "int", false)]);
        let topic = format!("plimsoll.{name}");
        let table = Arc::new(Table::new(name, columns, UniqueIndex::new("PRIMARY", vec![0])));
        Self { job, epoch: 0, table, topic, consumer: Consumer::new(Broker::shared()) }
    }

    /// A run of one batch.
    fn run(&mut self, bodies: impl IntoIterator<Item = Body>) -> Result<()> {
        self.epoch += 1;
        let options =
            json!({"format": "debezium", "tombstones": false, "partitions": 2, "allow_truncate": ["*.*"]});
        let mut sink = kafka(Broker::shared(), options).sink();
        let items = bodies.into_iter().map(|body| Item { table: Arc::clone(&self.table), body });
        block_on(async {
            let previous = sink.open(&Run::new(self.job, self.epoch, Origin::default())).await?;
            let batch = BatchId::new(self.job, self.epoch, previous.map_or(1, |held| held.number + 1));
            sink.write(&Part::from_items(items.collect())).await?;
            sink.commit(&Arc::new(Checkpoint { batch, previous, progress: Progress::default() }).into()).await
        })
    }

    /// Each record's key, op and headers.
    fn outline(&self) -> Vec<String> {
        let mut records = self.consumer.read(&self.topic);
        records.sort_by_key(|record| record.key.clone());
        let line = |record: &crate::support::Record| {
            let headers = String::from_iter(record.headers.values().map(|key| format!(" {key}")));
            format!(
                "{} {}{headers}",
                record.key.as_deref().unwrap_or("-"),
                record.value["op"].as_str().unwrap()
            )
        };
        records.iter().map(line).collect()
    }
}

fn rows(list: &[(Op, i64)]) -> Body {
    let mut changes = ChangesWriter::default();
    for &(op, id) in list {
        changes.start(op);
        changes.image(|row| row.push(Value::Int(id)));
    }
    Body::Rows(None, changes.finish())
}

#[test]
fn a_delete_and_an_insert_are_no_change_of_key_unless_they_say_so() {
    let mut rig = Rig::new(1);
    rig.run([Body::Schema, rows(&[(Op::Read, 1), (Op::Read, 3)])]).unwrap();
    // One row has moved out of the range that is copied, and another into it.
    let unrelated = rows(&[(Op::Delete, 1), (Op::Insert, 2)]);
    rig.run([unrelated, Body::Copied, rows(&[(Op::Delete, 3), (Op::Insert, 4)])]).unwrap();
    let wanted = [
        r#"{"id":1} r"#,
        r#"{"id":1} d"#,
        r#"{"id":2} c"#,
        r#"{"id":3} r"#,
        r#"{"id":3} d"#,
        r#"{"id":4} c"#,
    ];
    assert_eq!(rig.outline(), wanted);
}

#[test]
fn a_table_that_loses_its_topic_before_its_first_row_can_be_parked_and_resynced() {
    let mut rig = Rig::new(2);
    rig.run([Body::Schema]).unwrap();
    rig.consumer.delete(&rig.topic);
    rig.consumer.create(&rig.topic, 1, &[]);
    let error = rig.run([rows(&[(Op::Read, 1)])]).unwrap_err();
    assert!(error.cause().contains("has lost the records of rig2.t"), "{error}");
    // The job has no rows to take back, so the batch that parks or resyncs the table is empty.
    rig.run([]).unwrap();
    rig.run([Body::Schema, rows(&[(Op::Read, 1)]), Body::Copied]).unwrap();
    assert_eq!(rig.outline(), [r#"{"id":1} r"#]);
}

#[test]
fn an_empty_table_needs_its_topic_until_it_is_parked() {
    let mut rig = Rig::new(3);
    rig.run([Body::Schema, Body::Copied, Body::Recopy]).unwrap();
    rig.consumer.delete(&rig.topic);
    rig.run([]).unwrap();
    rig.run([Body::Schema, Body::Copied]).unwrap();
    rig.consumer.delete(&rig.topic);
    let error = rig.run([]).unwrap_err();
    assert!(error.cause().contains("has lost the records of rig3.t"), "{error}");
}
