//! A sink that takes nothing for longer than the server waits for a client.

use std::sync::Arc;
use std::time::Duration;

use plimsoll_embed::{BatchId, Commit, Job, MemoryStore, Part, Result, Run, Settings, Sink, SinkInfo, Table};
use plimsoll_jsonl::JsonLines;
use plimsoll_tests::support::create;
use plimsoll_tests::{Changelog, Server, wait_for};
use tokio::sync::Mutex;

struct Gated(JsonLines, Arc<Mutex<()>>);

impl Sink for Gated {
    fn info(&self) -> SinkInfo {
        self.0.info()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.0.open(run).await
    }

    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        self.0.resume(tables).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        drop(self.1.lock().await);
        self.0.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.0.commit(commit).await
    }

    async fn close(&mut self) -> Result<()> {
        self.0.close().await
    }
}

/// Also where the server gives up on the stream after all, nothing is lost.
pub fn a_stalled_sink_loses_nothing(server: &Server) {
    create(server, "stalled", 20);
    server.run("SET GLOBAL net_write_timeout = 1");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("changes.jsonl");
    let gate = Arc::new(Mutex::new(()));
    let sink = Gated(JsonLines::new(&path), Arc::clone(&gate));
    let job = Job::new(Settings::new(server.url(), ["stalled.*"]));
    let handle = runtime.block_on(async { job.start(MemoryStore::default(), sink) }).unwrap();
    runtime.block_on(handle.catch_up()).unwrap();

    let closed = gate.blocking_lock();
    let mut connection = server.connect();
    let sending =
        "SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%' ORDER BY id DESC";
    let dump = connection.query::<u64>(sending)[0];
    let mut updates = 0;
    // The stream's thread waits at the binlog's end until every buffer on the way to the sink is full.
    let idle =
        format!("SELECT state LIKE '%has sent all%' FROM information_schema.processlist WHERE id = {dump}");
    wait_for("the server to be unable to send", || {
        updates += 20;
        connection.run(&format!("UPDATE stalled.t SET note = RPAD({updates}, 20000, 'x')"));
        (0..60)
            .all(|_| connection.query::<bool>(&format!("{idle} AND SLEEP(0.005) = 0")) == [false])
            .then_some(())
    });
    std::thread::sleep(Duration::from_secs(2));
    connection.run(&format!(
        "KILL {dump}; SET GLOBAL net_write_timeout = DEFAULT; DELETE FROM stalled.t WHERE id = 1"
    ));
    drop(closed);
    runtime.block_on(async { handle.catch_up().await.and(handle.stop().await) }).unwrap();
    let log = Changelog::fold(&std::fs::read(path).unwrap(), |_, _| {});
    log.assert_equals(server, "stalled");
    assert_eq!((log.ops["read"], log.ops["update"]), (20, updates));
}
