//! Drives the sink by hand, to stop a run at the worst moment.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_elasticsearch::{Elasticsearch, ElasticsearchSink, Options};
use plimsoll_engine::machine::{Body, Checkpoint, Item, Progress};
use plimsoll_engine::source::{ChangesWriter, Origin};
use plimsoll_engine::{
    BatchId, Column, Commit, ErrorKind, Filling, Op, Part, Reshape, Result, Run, Sink, Table, TableName,
    UniqueIndex, Value,
};
use plimsoll_kit::{Destination, Existing, Route, Routes, Target};
use plimsoll_tests::OpenSearch;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::rows;

/// One job with the table `t (id, a, b)`.
struct Rig {
    job: u64,
    table: Arc<Table>,
}

impl Rig {
    fn new(job: u64) -> Self {
        let columns = ["id", "a", "b"].map(|name| Column::new(name, "int", false)).into();
        let name = TableName::new(format!("rig{job}"), "t");
        Self { job, table: Arc::new(Table::new(name, columns, UniqueIndex::new("PRIMARY", vec![0]))) }
    }

    async fn open(&self, epoch: u64) -> ElasticsearchSink {
        self.open_at(Target::new(OpenSearch::shared().url()), epoch).await
    }

    async fn open_at(&self, target: Target, epoch: u64) -> ElasticsearchSink {
        let mut sink = Elasticsearch::new(target, Options::default()).unwrap().sink();
        sink.open(&Run::new(self.job, epoch, Origin::default())).await.unwrap();
        sink
    }

    fn part(&self, bodies: impl IntoIterator<Item = Body>) -> Part {
        Part::from_items(
            bodies.into_iter().map(|body| Item { table: Arc::clone(&self.table), body }).collect(),
        )
    }

    fn commit(&self, number: u64) -> Commit {
        let id = |number| BatchId::new(self.job, 1, number);
        let previous = (number > 1).then(|| id(number - 1));
        Arc::new(Checkpoint { batch: id(number), previous, progress: Progress::default() }).into()
    }

    fn rows(&self) -> serde_json::Value {
        let mut rows = rows(OpenSearch::shared(), &self.table.name.to_string());
        rows.sort_by_key(|row| row["id"].as_i64());
        json!(rows)
    }
}

/// A write is only queued, and `resume` is answered after it.
async fn apply(sink: &mut ElasticsearchSink, part: &Part) -> Result<()> {
    sink.write(part).await?;
    sink.resume(&[]).await
}

fn routed(from: &str, to: &str) -> Target {
    let mut target = Target::new(OpenSearch::shared().url());
    target.routes = Routes::new(None, vec![Route::new(from, to).unwrap()]).unwrap();
    target
}

fn change(op: Op, values: [i64; 3]) -> Body {
    let mut changes = ChangesWriter::default();
    changes.start(op);
    changes.image(|row| values.into_iter().for_each(|value| row.push(Value::Int(value))));
    Body::Rows(None, changes.finish())
}

#[tokio::test]
async fn a_zombie_brings_back_no_document_though_the_server_has_forgotten_the_delete() {
    let rig = Rig::new(1);
    OpenSearch::shared().call("PUT", "/rig1.t", json!({"settings": {"gc_deletes": "0s"}}));
    let first = rig.part([Body::Schema, Body::Copied, change(Op::Insert, [1, 2, 3])]);
    let mut idle = rig.open(1).await;
    let mut zombie = rig.open(1).await;
    apply(&mut zombie, &first).await.unwrap();

    let mut sink = rig.open(2).await;
    for (number, part) in [(1, first), (2, rig.part([change(Op::Delete, [1, 2, 3])]))] {
        apply(&mut sink, &part).await.unwrap();
        sink.commit(&rig.commit(number)).await.unwrap();
    }
    assert!(
        zombie.commit(&rig.commit(1)).await.unwrap_err().cause().contains("another run has taken it over")
    );
    assert_eq!(idle.probe().await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(rig.rows(), json!([]));
}

#[tokio::test]
async fn a_batch_that_is_sent_again_never_takes_a_document_back() {
    let rig = Rig::new(2);
    // `Copied` has the sink send what it has gathered.
    let early =
        rig.part([Body::Schema, change(Op::Insert, [1, 1, 1]), change(Op::Insert, [2, 1, 1]), Body::Copied]);
    let late = rig.part([Body::Truncate, change(Op::Insert, [1, 2, 2]), Body::Copied]);
    for epoch in 1..=2 {
        let mut sink = rig.open(epoch).await;
        apply(&mut sink, &early).await.unwrap();
        assert!(epoch == 1 || rig.rows() == json!([{"id": 1, "a": 2, "b": 2}]));
        apply(&mut sink, &late).await.unwrap();
        if epoch == 2 {
            sink.commit(&rig.commit(1)).await.unwrap();
        }
        assert_eq!(rig.rows(), json!([{"id": 1, "a": 2, "b": 2}]));
    }
}

/// An earlier release may have written a part of the batch with these versions and marks.
#[tokio::test]
async fn each_event_has_the_next_version_and_each_that_is_no_change_the_next_generation() {
    let (rig, search) = (Rig::new(10), OpenSearch::shared());
    let mut sink = rig.open(1).await;
    let record =
        || search.call("GET", "/plimsoll-state/_source/job-000000000000000a", json!(null))["record"].take();
    let first = record()["version"].as_u64().unwrap();
    let insert = |id| change(Op::Insert, [id, 0, 0]);
    let nothing = Body::Rows(None, ChangesWriter::default().finish());
    let events = [
        Body::Schema,
        Body::Recopy,
        Body::Schema,
        Body::Truncate,
        insert(1),
        nothing,
        Body::Copied,
        insert(2),
    ];
    apply(&mut sink, &rig.part(events)).await.unwrap();
    sink.commit(&rig.commit(1)).await.unwrap();

    let mark = &hex::encode(Sha256::digest(r#"[1,4,"rig10.t",null]"#))[..16];
    for (id, event) in [(1, 4), (2, 6)] {
        let found = search.call("GET", &format!("/rig10.t/_doc/{id}"), json!(null));
        assert_eq!(found["_version"], first + event * 1024);
        assert_eq!(found["_source"]["_plimsoll"], format!("000000000000000a-{mark}"));
    }
    assert_eq!([&record()["version"], &record()["generation"]], [first + 7 * 1024, 5]);
}

#[tokio::test]
async fn two_columns_trade_names_once_however_often_that_is_sent() {
    let (rig, search) = (Rig::new(3), OpenSearch::shared());
    let mut sink = rig.open(1).await;
    let inserts = [1, 2].map(|id| change(Op::Insert, [id, 10, 20]));
    apply(&mut sink, &rig.part([Body::Schema, Body::Copied].into_iter().chain(inserts))).await.unwrap();
    sink.commit(&rig.commit(1)).await.unwrap();
    // This version keeps one document from the first attempts, and makes the job lift its own.
    let source = search.call("GET", "/rig3.t/_source/2", json!(null));
    search.call("PUT", "/rig3.t/_doc/2?version_type=external&version=5000000000000000000", source);

    let swap =
        Reshape::new(Arc::clone(&rig.table), Arc::clone(&rig.table), [0, 2, 1].map(Filling::Was), Vec::new());
    let part = rig.part([Body::Reshape(Arc::new(swap))]);
    apply(&mut sink, &part).await.unwrap();
    for (epoch, outcome) in [(2, Err(ErrorKind::Outage)), (3, Ok(()))] {
        let mut sink = rig.open(epoch).await;
        apply(&mut sink, &part).await.unwrap();
        assert_eq!(sink.commit(&rig.commit(2)).await.map_err(|error| error.kind()), outcome);
    }
    assert_eq!(rig.rows(), json!([{"id": 1, "a": 20, "b": 10}, {"id": 2, "a": 20, "b": 10}]));
}

#[tokio::test]
async fn a_run_notices_a_restore_that_brings_its_aliases_back() {
    for (job, is_idle) in [(4, true), (5, false)] {
        let (rig, index) = (Rig::new(job), format!("rig{job}.t"));
        let mut sink = rig.open(1).await;
        apply(&mut sink, &rig.part([Body::Schema])).await.unwrap();
        let restore = OpenSearch::shared().snapshot(&index);
        apply(&mut sink, &rig.part([change(Op::Insert, [1, 2, 3]), Body::Copied])).await.unwrap();
        if is_idle {
            sink.commit(&rig.commit(1)).await.unwrap();
            sink.probe().await.unwrap();
        }
        restore();
        let outcome = match is_idle {
            true => {
                // An audit is due every five seconds.
                tokio::time::sleep(Duration::from_secs(6)).await;
                sink.probe().await
            }
            false => sink.commit(&rig.commit(1)).await,
        };
        assert!(outcome.unwrap_err().cause().contains("restored"));
    }
}

#[tokio::test]
async fn a_document_that_cannot_be_read_is_not_rewritten_with_nulls() {
    let (rig, search) = (Rig::new(6), OpenSearch::shared());
    search.call("PUT", "/rig6.t", json!({"mappings": {"dynamic": false}}));
    let mut sink = rig.open(1).await;
    apply(&mut sink, &rig.part([Body::Schema, change(Op::Insert, [1, 2, 3]), Body::Copied])).await.unwrap();
    sink.commit(&rig.commit(1)).await.unwrap();
    // The server takes half of a surrogate pair for a name.
    let source =
        search.call("GET", "/rig6.t/_source/1", json!(null)).to_string().replace('}', r#","\ud800":0}"#);
    assert_eq!(search.try_call("PUT", "/rig6.t/_doc/1", &source).unwrap().0, 200);

    let swap =
        Reshape::new(Arc::clone(&rig.table), Arc::clone(&rig.table), [0, 2, 1].map(Filling::Was), Vec::new());
    let error = apply(&mut sink, &rig.part([Body::Reshape(Arc::new(swap))])).await.unwrap_err();
    assert_eq!(error.cause(), "the document \"1\" of rig6.t cannot be read, to change its shape");
}

#[tokio::test]
async fn another_tools_documents_go_though_the_last_shard_was_truncated_in_its_copy() {
    let (last, first, search) = (Rig::new(7), Rig::new(8), OpenSearch::shared());
    search.call("POST", "/rig7.t/_doc", json!({"id": 9}));
    let mut target = routed("rig*.t", "rig7.t");
    target.existing = Existing::Replace;
    let mut sink = last.open_at(target, 1).await;
    for part in
        [first.part([Body::Schema]), last.part([Body::Schema, Body::Truncate]), first.part([Body::Copied])]
    {
        apply(&mut sink, &part).await.unwrap();
    }
    assert_eq!(last.rows(), json!([{"id": 9}]));
    apply(&mut sink, &last.part([Body::Copied])).await.unwrap();
    assert_eq!(last.rows(), json!([]));
}

#[tokio::test]
async fn a_batch_that_is_sent_again_by_another_route_leaves_nothing_behind() {
    let rig = Rig::new(9);
    let [early, late] = [1, 2].map(|id| change(Op::Insert, [id, 0, 0]));
    let (part, wanted) = (
        rig.part([Body::Schema, early, Body::Copied, late, Body::Copied]),
        [1, 2].map(|id| json!({"id": id, "a": 0, "b": 0})),
    );
    apply(&mut rig.open_at(routed("rig9.t", "astray"), 1).await, &part).await.unwrap();
    assert_eq!(rows(OpenSearch::shared(), "astray").len(), 2);
    let mut sink = rig.open(2).await;
    apply(&mut sink, &part).await.unwrap();
    sink.commit(&rig.commit(1)).await.unwrap();
    assert_eq!((rig.rows(), rows(OpenSearch::shared(), "astray")), (json!(wanted), Vec::new()));
}
