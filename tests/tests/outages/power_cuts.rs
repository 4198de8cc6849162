//! A server that does not sync each commit, and loses the end of its binlog in a crash.

use std::fs::File;
use std::sync::{Arc, Mutex};

use plimsoll_embed::{BatchId, Commit, Guarantee, MemoryStore, Part, Result, Run, Settings, Sink, SinkInfo};
use plimsoll_tests::support::{assert_catches_up, both, copied, create, tables_with, wait_for_line};
use plimsoll_tests::{Job, Server};
use tokio::runtime::Runtime;

use crate::{end, with_gtids};

const REPAIRS: &str = "reading every table again";

/// Kills the server, takes its binlog back to `size_bytes`, and starts it again.
fn cut_power(server: &mut Server, (file, size_bytes): (String, u64), flags: &[&str]) {
    server.run("FLUSH ENGINE LOGS");
    server.kill();
    File::options()
        .write(true)
        .open(server.folder.join("data").join(file))
        .unwrap()
        .set_len(size_bytes)
        .unwrap();
    server.launch_with(flags);
}

#[test]
fn a_lost_tail_is_repaired() {
    let mut server = with_gtids(&["--sync-binlog=0"]);
    // The cut falls between transactions, and then inside an event.
    for (database, torn_bytes) in [("whole", 0), ("torn", 30)] {
        create(&server, database, 5);
        let [behind, mirror] = both(&server, database, 2);
        let ahead = Job::jsonl(&server.url(), database, 2);
        behind.sync().ok();
        mirror.sync().ok();
        let mut running = ahead.start("sync", &[]);
        wait_for_line(&mut running, &ahead, "row 5");
        server.run(&format!("UPDATE {database}.t SET note = 'before' WHERE id = 5"));
        let (file, size_bytes) = end(&server);
        server.run(&format!(
            "USE {database}; DELETE FROM t WHERE id = 1; UPDATE t SET n = 0; CREATE TABLE u LIKE t; \
             INSERT INTO t VALUES (6, 6, 'lost'); INSERT INTO u SELECT * FROM t; UPDATE t SET note = 'last' WHERE id = 6"
        ));
        wait_for_line(&mut running, &ahead, "last");
        cut_power(&mut server, (file, size_bytes + torn_bytes), &[]);
        server.run(&format!(
            "USE {database}; UPDATE t SET note = 'after' WHERE id = 2; UPDATE t SET note = 'end' WHERE id = 2"
        ));
        wait_for_line(&mut running, &ahead, "\"end\"");
        assert!(running.said().contains(REPAIRS), "{}", running.said());
        drop(running);
        for job in [&behind, &mirror, &ahead] {
            job.sync().ok();
            job.assert_equals(&server, database);
        }
        // What the binlog still has comes change by change, and no table is emptied.
        let output = String::from_utf8(behind.output()).unwrap();
        assert!(output.contains("\"before\"}") && output.contains("\"after\"}"), "{output}");
        assert!(tables_with(&behind, "truncate").is_empty());
    }

    // Rows that follow a lost ALTER must not be read by the old shape.
    let job = copied(&server, "altered");
    let kept = end(&server);
    server.run("ALTER TABLE altered.t MODIFY id INT AFTER n");
    cut_power(&mut server, kept, &[]);
    server.run("INSERT INTO altered.t (id, n) VALUES (70, 71)");
    assert_catches_up(&job, &server, "altered");
    assert!(!String::from_utf8(job.output()).unwrap().contains("\"id\":71"));

    // A clean shutdown loses nothing.
    let job = copied(&server, "clean");
    server.shut_down();
    server.launch();
    let ended = job.sync();
    assert!(ended.code == Some(0) && !ended.stderr.contains(REPAIRS), "{}", ended.stderr);

    // The setting that counts is the one from before the crash.
    let kept = end(&server);
    server.run("UPDATE clean.t SET n = 0");
    cut_power(&mut server, kept, &["--sync-binlog=1"]);
    assert_catches_up(&job, &server, "clean");
    server.kill();
    server.launch();
    let ended = job.sync();
    assert!(ended.code == Some(0) && !ended.stderr.contains(REPAIRS), "{}", ended.stderr);

    // The tables can lose what the binlog has, too.
    server.kill();
    server.launch_with(&["--sync-binlog=1", "--innodb-flush-log-at-trx-commit=2"]);
    let ended = job.sync();
    assert!(ended.code == Some(0) && ended.stderr.contains(REPAIRS), "{}", ended.stderr);
}

/// A durable sink that cannot be read back.
#[derive(Clone, Default)]
struct WriteOnly(Arc<Mutex<Option<BatchId>>>);

impl Sink for WriteOnly {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("write-only", Guarantee::Atomic)
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        Ok(*self.0.lock().unwrap())
    }

    async fn write(&mut self, _: &Part) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        *self.0.lock().unwrap() = Some(commit.id());
        Ok(())
    }
}

#[test]
fn a_sink_that_cannot_be_repaired_stops_the_job_until_the_crash_is_accepted() {
    let mut server = Server::start(&["--sync-binlog=0"]);
    let runtime = Runtime::new().unwrap();
    create(&server, "blind", 2);
    let mut settings = Settings::new(server.url(), ["blind.t"]);
    let store = MemoryStore::default();
    let sink = WriteOnly::default();
    let sync = |settings: &Settings| {
        runtime.block_on(async {
            let job = plimsoll_embed::Job::new(settings.clone()).start(store.clone(), sink.clone())?;
            job.catch_up().await.and(job.stop().await)
        })
    };
    sync(&settings).unwrap();
    let (file, _) = end(&server);
    server.kill();
    server.launch();
    for _ in 0..2 {
        let error = sync(&settings).unwrap_err().to_string();
        let words = ["sync_binlog = 0", "plimsoll resync", &format!("\"{file}\" to `accept_crashes`")];
        assert!(words.iter().all(|word| error.contains(word)), "{error}");
    }
    settings.accept_crashes.push(file);
    sync(&settings).unwrap();
}
