//! State and output that an earlier build wrote. These fixtures never change: a new format gets new ones.
//!
//! `examples/fixtures.rs` writes them. `mirror` is a finished copy with later changes, a change of shape among them,
//! and a request for a resync. `changelog` ends in the middle of its copy, with a checkpoint saved that its file never got.
//! `hidden` has `[columns]`, a repair and a row that could not be decoded. `rejected.trace` is of a ring that has wrapped.
//! `kept` has a table that is not captured any more, and one that awaits the first rows of a new copy. `cascading` has kept rows.
//! `split` has a store of format 3 and a trace of format 2, each with an uncommitted batch that changes a row's key.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant, SystemTime};

use futures::StreamExt;
use futures::stream::BoxStream;
use plimsoll_embed::Trace;
use plimsoll_engine::run::{self, Clock, Options};
use plimsoll_engine::source::{
    Bound, Catalog, Changes, Chunk, Connect, Cursor, Effect, FollowCascades, KeyRange, LogEvent, Origin,
    Packed, Packet, Pages, Proof, ReadLog, ReadSchemas, ReadTables, Scope, Window,
};
use plimsoll_engine::{
    BatchId, Commit, Edits, Event, Guarantee, KeptStore, Op, Part, Position, Result, Row, Run, Sink,
    SinkInfo, Store, StoreWrite, Table, TableName, Value,
};
use plimsoll_jsonl::JsonLines;
use plimsoll_storage::{RocksKept, StateFolder};
use plimsoll_tests::{Changelog, Job, replay};

const POSITION: Position = Position::new(1, 5054);

/// A copy of a fixture, since opening one writes to it.
fn fixture(name: &str) -> Job {
    let job = Job::new("");
    let from = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name);
    assert!(Command::new("cp").arg("-R").arg(from.join(".")).arg(job.path("")).status().unwrap().success());
    job
}

/// The server of `changelog`, with no more rows and no more events. It notes what it is asked for.
#[derive(Clone, Default)]
struct Quiet {
    cursors: Arc<Mutex<Vec<Cursor>>>,
    ranges: Arc<Mutex<Vec<KeyRange>>>,
    /// Its binlog ends where the job is.
    end: Arc<Mutex<Position>>,
}

impl Connect for Quiet {
    async fn connect(&self) -> Result<Origin> {
        let server = "quiet".to_owned();
        Ok(Origin {
            server,
            log_name: "binlog".to_owned(),
            selection: r#"["shop.words"]"#.to_owned(),
            ..Origin::default()
        })
    }

    async fn check_patterns(&self) -> Result<()> {
        unreachable!("the patterns are the same")
    }

    async fn takeover(&self) -> Result<Option<Cursor>> {
        unreachable!("the job has begun")
    }

    async fn locate(&self, _: &Origin, cursor: &Cursor) -> Result<Cursor> {
        *self.end.lock().unwrap() = cursor.position;
        Ok(cursor.clone())
    }
}

impl ReadLog for Quiet {
    type Rows = ();
    type Alter = ();

    async fn end(&self) -> Result<Position> {
        Ok(*self.end.lock().unwrap())
    }

    async fn prove(&self) -> Result<Proof> {
        Ok(Proof { end: self.end().await?, ..Proof::default() })
    }

    fn stream(&self, from: Cursor) -> BoxStream<'static, Result<Packet<Self>>> {
        let first = Ok(vec![LogEvent::Advance(from.position)]);
        self.cursors.lock().unwrap().push(from);
        futures::stream::iter([first]).chain(futures::stream::pending()).boxed()
    }

    fn decode(&self, _: &Table, (): &()) -> Result<Changes> {
        unreachable!("the stream is empty")
    }

    async fn interpret(&self, _: &Arc<Table>, (): ()) -> Result<Effect> {
        unreachable!("the stream is empty")
    }
}

impl ReadSchemas for Quiet {
    fn captures(&self, name: &TableName) -> bool {
        *name == *"shop.words"
    }

    async fn describe(&self, _: &Scope) -> Result<Catalog> {
        unreachable!("the state holds the catalog")
    }

    async fn prepare(&self, _: &Arc<Table>) -> Result<()> {
        Ok(())
    }
}

impl ReadTables for Quiet {
    async fn cut(&self, _: &Table, _: &KeyRange, _: usize) -> Result<Option<Vec<Bound>>> {
        Ok(Some(Vec::new()))
    }

    async fn read(&self, _: &Table, range: &KeyRange, _: usize, _: usize) -> Result<Option<Chunk>> {
        self.ranges.lock().unwrap().push(range.clone());
        Ok(Some(Chunk { rows: Changes::default(), rest: None, high: self.end().await? }))
    }

    async fn open_snapshot(&self, _: &Table, _: usize, _: usize) -> Result<(Window, Pages)> {
        unreachable!("the table has a key")
    }

    async fn sort_keys(&self, _: &Table, _: Packed) -> Result<Packed> {
        unreachable!("the stream is empty")
    }
}

impl FollowCascades for Quiet {}

impl Clock for Quiet {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(duration)
    }

    fn random(&self) -> u64 {
        1
    }
}

/// A changelog that is sent its unfinished batches again. It notes each change's op, and the key of its other half.
struct Halves(JsonLines, mpsc::Sender<(Op, Option<i64>)>);

impl Sink for Halves {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("jsonl", Guarantee::Convergent)
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.0.open(run).await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.0.resume(tables).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        for event in part.events() {
            if let Event::Change(change) = event {
                let key = change.other_half.and_then(|row| row.get(0));
                let key = if let Some(Value::Int(key)) = key { Some(key) } else { None };
                self.1.send((change.op, key)).unwrap();
            }
        }
        self.0.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.0.commit(commit).await
    }
}

async fn resume(job: &Job, source: &Quiet) -> Result<()> {
    resume_into(job, source, JsonLines::new(job.path("changes.jsonl"))).await
}

async fn resume_into(job: &Job, source: &Quiet, sink: impl Sink) -> Result<()> {
    let store = StateFolder::lock(job.path("state"))?.store()?;
    let (handle, work) = run::job(source.clone(), store, sink, source.clone(), Options::default());
    tokio::spawn(work);
    handle.catch_up().await.and(handle.stop().await)
}

#[test]
fn a_mirror_of_format_1_gives_its_rows() {
    let job = fixture("v1/mirror");
    let nulls = r#""f":null,"d":null,"price":null,"name":null,"raw":null,"at":null,"doc":null}"#;
    let wanted = [
        concat!(
            r#"{"id":1,"n":-5,"f":0.1,"d":1e+300,"price":"-0.0500","name":"é中\"","raw":"AP8=","#,
            r#""at":"2026-01-02 03:04:05.678","doc":"{\"a\": [1, null]}"}"#
        ),
        &format!(r#"{{"id":2,"n":null,{nulls}"#),
        &format!(r#"{{"id":18446744073709551615,"n":7,{nulls}"#),
    ];
    let exported = job.run("export", &["shop.items"]);
    assert_eq!(exported.stderr, "");
    assert_eq!(exported.ok().lines().collect::<Vec<_>>(), wanted);
    let shaped = "{\"id\":1,\"tier\":\"basic\"}\n{\"id\":2,\"tier\":\"gold\"}\n";
    assert_eq!(job.run("export", &["shop.shaped"]).ok(), shaped);
    assert_eq!(job.run("export", &["shop.bag"]).ok(), "{\"n\":1}\n".repeat(2));
    let status = job.status();
    assert!(status["position"].is_string() && status["tables"][2]["state"] == "live", "{status}");
    assert_eq!(status["resync"]["tables"][0], "shop.bag");
}

#[test]
fn a_recording_and_a_trace_of_format_1_replay() {
    let job = fixture("v1/mirror");
    let kept = replay(&job.path("job.trace"), &["--row", "shop.items:[3]"]).ok();
    assert!(kept.contains("finds it") && kept.contains("changes its key to [2]"), "{kept}");
    assert_eq!(replay(&job.trace(&[]), &["--row", "shop.items:[3]"]).ok(), kept);
}

#[test]
fn a_job_of_format_1_with_hidden_columns_gives_its_rows_its_repair_and_its_failure() {
    let job = fixture("v1/hidden");
    let email = "9f70eb4f1d9f0194d58bc08c41ce2b3b2e4e580a424a246ce2484484122343df";
    assert_eq!(
        job.run("export", &["hid.users"]).ok(),
        format!("{{\"id\":1,\"email\":\"{email}\",\"n\":2}}\n")
    );
    let trace = job.trace(&[]);
    let (story, report) = (replay(&trace, &["--row", "hid.users:[1]"]).ok(), replay(&trace, &[]).ok());
    assert!(story.contains("a repair finds"), "{story}");
    assert!(
        report.contains("column s of hid.garbled") && report.contains("fails in the same way"),
        "{report}"
    );
}

#[tokio::test]
async fn a_trace_of_format_1_replays_from_a_snapshot_and_gives_its_rejected_batch() {
    let trace = Trace::read(concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/v1/rejected.trace")).unwrap();
    let replay = trace.replay().unwrap();
    let job = Job::new("");
    assert!(replay.is_sound() && replay.to_string().contains("not the job's start"), "{replay}");
    let failure = replay.failure().unwrap();
    assert_eq!(failure.error().cause(), "far enough");
    failure.play_into(&mut JsonLines::new(job.path("changes.jsonl"))).await.unwrap();
    assert!(String::from_utf8(job.output()).unwrap().contains(r#"{"word":"w0020","n":20}"#));
}

#[tokio::test]
async fn a_copy_of_format_1_resumes_where_its_changelog_ends() {
    let job = fixture("v1/changelog");
    let source = Quiet::default();
    let before = job.output();
    resume(&job, &source).await.unwrap();
    let cursors = source.cursors.lock().unwrap();
    assert!(
        matches!(&cursors[..], [cursor] if cursor.position == POSITION && !cursor.notes.is_empty()),
        "{cursors:?}"
    );
    let ranges = source.ranges.lock().unwrap();
    let [KeyRange { from: Some(from), to: None }] = &ranges[..] else { panic!("{ranges:?}") };
    assert_eq!(Row::from_bytes(&from.key).unwrap().get(0), Some(Value::Text("w0004")));
    assert!(job.output().starts_with(Changelog::committed(&before)));
    assert_eq!(job.changelog().tables["shop.words"].len(), 3);
}

#[tokio::test]
async fn a_store_of_format_2_keeps_its_removed_table_and_begins_its_new_copy() {
    let job = fixture("v2/kept");
    let rows = || ["shop.old", "shop.words"].map(|table| job.changelog().tables[table].len());
    assert_eq!(rows(), [1, 20]);
    resume(&job, &Quiet::default()).await.unwrap();
    assert_eq!(rows(), [1, 0]);
    assert_eq!(job.changelog().schemas["shop.words"]["columns"][1]["type"], "varchar(9)");
}

#[tokio::test]
async fn a_store_of_format_3_and_a_trace_of_format_2_give_the_halves_of_a_split_update() {
    let job = fixture("v3/split");
    let (sender, noted) = mpsc::channel();
    let sink = |file| Halves(JsonLines::new(job.path(file)), sender.clone());
    let halves = [(Op::Delete, Some(2)), (Op::Insert, Some(1))];
    resume_into(&job, &Quiet::default(), sink("changes.jsonl")).await.unwrap();
    assert_eq!(Vec::from_iter(noted.try_iter()), halves);

    let replay = Trace::read(job.path("job.trace")).unwrap().replay().unwrap();
    assert!(replay.is_sound(), "{replay}");
    replay.failure().unwrap().play_into(&mut sink("played.jsonl")).await.unwrap();
    assert_eq!(Vec::from_iter(noted.try_iter()), halves);
}

#[tokio::test]
async fn kept_rows_of_format_3_are_taken_up_and_those_of_another_are_built_again() {
    for (name, is_taken_up) in [("v3/cascading", true), ("v2/cascading", false)] {
        let job = fixture(name);
        let open = || RocksKept::open(&job.path("state")).unwrap();
        // Only rows that are built again lose this.
        let witness = (&b"z"[..], Some(&b""[..]));
        open().write(Edits::from_iter([witness])).unwrap();
        resume(&job, &Quiet::default()).await.unwrap();
        // The next run moves the rows from the log into the map.
        resume(&job, &Quiet::default()).await.unwrap();
        let mut kept = open();
        let mut counts = [0, 0];
        for (kind, count) in b"ri".iter().zip(&mut counts) {
            let mut visit = |_: &[u8], _: &[u8]| {
                *count += 1;
                true
            };
            kept.scan(&[*kind], &[kind + 1], &mut visit).unwrap();
        }
        assert_eq!((counts, kept.get(witness.0).unwrap().is_some()), ([3, 2], is_taken_up));
    }
}

#[tokio::test]
async fn a_later_format_is_refused_by_its_number() {
    let job = fixture("v1/changelog");
    let later = String::from_utf8(job.output()).unwrap().replace("\"format\":1", "\"format\":2");
    fs::write(job.path("changes.jsonl"), &later).unwrap();
    let error = resume(&job, &Quiet::default()).await.unwrap_err();
    assert!(error.cause().contains("changes.jsonl: a commit line has format 2"), "{error}");
    assert_eq!(job.output(), later.as_bytes());

    let job = fixture("v1/changelog");
    let mut store = StateFolder::lock(job.path("state")).unwrap().store().unwrap();
    let mut write = StoreWrite::default();
    write.epoch = store.claim().await.unwrap();
    write.entries.push(("job".to_owned(), Some(br#"{"format":4,"job":"of another shape"}"#.to_vec())));
    store.write(write).await.unwrap();
    drop(store);
    let error = resume(&job, &Quiet::default()).await.unwrap_err();
    assert!(error.cause().contains("has format 4, and this release reads format 3"), "{error}");
}
