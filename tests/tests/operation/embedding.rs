//! A job inside another program, into that program's own sink.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use plimsoll_embed::{
    BatchId, Commit, ErrorKind, Event, Guarantee, Handle, Job, MemoryStore, Op, Part, Phase, Readiness,
    Result, Rewrite, Row, Run, Settings, Sink, SinkInfo, Store, Value,
};
use plimsoll_storage::StateFolder;
use plimsoll_tests::support::create;
use plimsoll_tests::{Server, built, wait_for};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

#[derive(Default)]
struct Contents {
    /// The second column, by the first.
    rows: BTreeMap<i64, i64>,
    ops: Vec<Op>,
    held: Option<BatchId>,
}

#[derive(Clone)]
struct Memory {
    info: SinkInfo,
    contents: Arc<Mutex<Contents>>,
    pending: Vec<Part>,
    /// Each commit takes a permit, until this is closed.
    gate: Arc<Semaphore>,
}

impl Memory {
    fn new(adjust: impl FnOnce(SinkInfo) -> SinkInfo) -> Self {
        let info = adjust(SinkInfo::new("memory", Guarantee::Atomic));
        Self { info, contents: Arc::default(), pending: Vec::new(), gate: Arc::new(Semaphore::new(1 << 20)) }
    }

    fn start(&self, runtime: &Runtime, database: &str, store: impl Store) -> Handle {
        let _inside = runtime.enter();
        let source = Settings::new(Server::shared().url(), [format!("{database}.*")]);
        Job::new(source).chunk_rows(2).start(store, self.clone()).unwrap()
    }

    #[track_caller]
    fn assert_equals(&self, database: &str) {
        let rows = Server::shared().connect().query::<(i64, i64)>(&format!("SELECT id, n FROM {database}.t"));
        assert_eq!(self.contents.lock().unwrap().rows, rows.into_iter().collect());
    }
}

fn numbers(row: Row<'_>) -> (i64, i64) {
    let (Some(Value::Int(id)), Some(Value::Int(n))) = (row.get(0), row.get(1)) else { panic!("{row:?}") };
    (id, n)
}

impl Sink for Memory {
    fn info(&self) -> SinkInfo {
        self.info.clone()
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        self.pending.clear();
        Ok(self.contents.lock().unwrap().held)
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.pending.push(part.clone());
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        drop(self.gate.acquire().await.map(|permit| permit.forget()));
        let mut contents = self.contents.lock().unwrap();
        commit.check_follows(contents.held)?;
        for event in std::mem::take(&mut self.pending).iter().flat_map(Part::events) {
            let Event::Change(change) = event else { continue };
            if let Some((id, n)) = change.before.map(numbers) {
                assert_eq!(contents.rows.remove(&id), Some(n));
            }
            if let Some((id, n)) = change.after.map(numbers) {
                assert_eq!(contents.rows.insert(id, n), None);
            }
            contents.ops.push(change.op);
        }
        contents.held = Some(commit.id());
        Ok(())
    }
}

#[test]
fn a_daemon_sees_readiness_lag_and_its_own_writes() {
    let server = Server::shared();
    let runtime = Runtime::new().unwrap();
    create(server, "daemon", 200);
    let sink = Memory { gate: Arc::new(Semaphore::new(0)), ..Memory::new(|info| info) };
    let job = sink.start(&runtime, "daemon", MemoryStore::default());
    assert_eq!(job.readiness("daemon.t"), Readiness::Waiting);
    let mut permits = 0;
    wait_for("some rows", || {
        let committed = sink.contents.lock().unwrap().held.map_or(0, |held| held.number);
        let has_rows = !sink.contents.lock().unwrap().rows.is_empty();
        if committed == permits && !has_rows {
            permits += 1;
            sink.gate.add_permits(1);
        }
        (job.readiness("daemon.t") != Readiness::Waiting).then_some(())
    });
    let is_whole = sink.contents.lock().unwrap().rows.len() == 200;
    assert_eq!(job.readiness("daemon.t"), if is_whole { Readiness::Live } else { Readiness::Copying });
    sink.gate.close();
    runtime.block_on(job.live("daemon.t")).unwrap();
    sink.assert_equals("daemon");
    assert_eq!(runtime.block_on(job.live("daemon.u")).unwrap_err().kind(), ErrorKind::Config);

    let mut connection = server.connect();
    for n in 1000..1030 {
        connection.run(&format!("UPDATE daemon.t SET n = {n} WHERE id = 7"));
        let asked = std::time::SystemTime::now();
        runtime.block_on(job.catch_up()).unwrap();
        assert_eq!(sink.contents.lock().unwrap().rows[&7], n);
        assert!(job.status().lag.unwrap() <= asked.elapsed().unwrap());
    }
    let status = job.status();
    assert_eq!((status.phase, status.copied_rows, status.changes), (Phase::Following, 200, 30));
    runtime.block_on(job.stop()).unwrap();
    assert_eq!(job.status().phase, Phase::Stopped);
    assert_eq!(runtime.block_on(job.catch_up()).unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(job.readiness("daemon.t"), Readiness::Stale);
}

#[test]
fn no_table_is_live_during_an_outage_or_once_the_job_has_died() {
    let mut server = Server::start(&["--sync-binlog=1"]);
    let runtime = Runtime::new().unwrap();
    create(&server, "mortal", 3);
    let job = {
        let _inside = runtime.enter();
        let job = plimsoll_embed::Job::new(Settings::new(server.url(), ["mortal.t"]));
        job.start(MemoryStore::default(), Memory::new(|info| info)).unwrap()
    };
    runtime.block_on(job.live("mortal.t")).unwrap();
    server.kill();
    wait_for("the outage", || (job.readiness("mortal.t") == Readiness::Stale).then_some(()));
    server.launch();
    runtime.block_on(job.live("mortal.t")).unwrap();
    assert_eq!(job.readiness("mortal.t"), Readiness::Live);

    server.run("ALTER TABLE mortal.t ENGINE = MyISAM");
    let error = runtime.block_on(job.wait()).unwrap_err();
    assert_eq!(job.readiness("mortal.t"), Readiness::Stale);
    assert_eq!(runtime.block_on(job.live("mortal.t")), Err(error));
}

#[test]
fn only_a_volatile_sink_is_filled_again_over_a_durable_store() {
    let server = Server::shared();
    let runtime = Runtime::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    create(server, "refill", 9);
    let run = |sink: &Memory| {
        server.run("UPDATE refill.t SET n = n + 1");
        let job = sink.start(&runtime, "refill", StateFolder::lock(folder.path())?.store()?);
        runtime.block_on(job.catch_up()).and(runtime.block_on(job.stop()))?;
        sink.assert_equals("refill");
        Result::<usize>::Ok(sink.contents.lock().unwrap().ops.len())
    };
    let sink = Memory::new(SinkInfo::volatile);
    assert_eq!((run(&sink), run(&sink)), (Ok(9), Ok(18)));
    assert_eq!(run(&Memory::new(SinkInfo::volatile)), Ok(9));
    assert_eq!(run(&Memory::new(|info| info)).unwrap_err().kind(), ErrorKind::Sink);
}

#[test]
fn a_sink_chooses_which_updates_are_rewritten() {
    let server = Server::shared();
    let runtime = Runtime::new().unwrap();
    server.run(
        "CREATE DATABASE rewritten; USE rewritten; \
         CREATE TABLE t (id INT PRIMARY KEY, n INT, a INT, b INT, UNIQUE KEY by_a (a), UNIQUE KEY by_b (b)); \
         INSERT INTO t VALUES (1, 1, 1, 1)",
    );
    // The updates change the key, `a`, `b` and `n` in turn, so each choice splits one more of them.
    for (rewrite, split) in
        [(Rewrite::Key, 1), (Rewrite::Indexes(vec!["by_a".into()]), 2), (Rewrite::AllUnique, 3)]
    {
        let sink = Memory::new(|info| info.rewrite(rewrite));
        let job = sink.start(&runtime, "rewritten", MemoryStore::default());
        runtime.block_on(job.catch_up()).unwrap();
        for column in ["id", "a", "b", "n"] {
            server.run(&format!("UPDATE rewritten.t SET {column} = {column} + 1"));
        }
        runtime.block_on(job.catch_up()).and(runtime.block_on(job.stop())).unwrap();
        let wanted = [vec![Op::Read], [Op::Delete, Op::Insert].repeat(split), vec![Op::Update; 4 - split]];
        assert_eq!(sink.contents.lock().unwrap().ops, wanted.concat());
    }
}

#[test]
fn the_example_cache_is_right_before_and_after_a_restart() {
    let server = Server::shared();
    create(server, "cached", 5);
    for gone in [2, 3] {
        server.run(&format!("DELETE FROM cached.t WHERE id = {gone}"));
        let mut command = Command::new(built("examples/cache"));
        command.arg("cached.t").env("MYSQL_URL", server.url()).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut daemon = command.stderr(Stdio::null()).spawn().unwrap();
        let mut answers = BufReader::new(daemon.stdout.take().unwrap()).lines();
        let mut ask = |id: u32| {
            writeln!(daemon.stdin.as_ref().unwrap(), "{id}").unwrap();
            answers.next().unwrap().unwrap()
        };
        assert_eq!([ask(gone), ask(5)], ["no such row", "id=5 n=5 note=row 5"]);
        server.run(&format!("UPDATE cached.t SET n = {gone} WHERE id = 1"));
        assert_eq!(ask(1), format!("id=1 n={gone} note=row 1"));
        server.run("ALTER TABLE cached.t ADD tier INT DEFAULT 7 FIRST");
        assert_eq!(ask(5), "tier=7 id=5 n=5 note=row 5");
        server.run("ALTER TABLE cached.t MODIFY tier DECIMAL(2, 1)");
        assert_eq!(ask(5), "tier=7.0 id=5 n=5 note=row 5");
        server.run("USE cached; ALTER TABLE t DROP tier; CREATE TABLE u AS SELECT * FROM t; TRUNCATE t");
        assert_eq!(ask(5), "no such row");
        server.run("USE cached; INSERT INTO t SELECT * FROM u; DROP TABLE u");
        if gone == 2 {
            daemon.kill().unwrap();
        }
        assert_eq!(daemon.wait().unwrap().success(), gone == 3);
    }
}
