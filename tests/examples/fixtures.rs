//! Writes the fixtures of the current formats into the folder that it is given, which must not exist.
//!
//! ```sh
//! . scripts/env.sh && cargo build --workspace --bins
//! PLIMSOLL_MYSQLD=$MYSQL_8 cargo run --example fixtures -- /tmp/fixtures
//! ```
//!
//! Those of a format that has changed then go into `tests/fixtures/`, under its new version.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use plimsoll_embed::{
    BatchId, Commit, Error, ErrorKind, Event, Guarantee, MemoryStore, Part, Recording, Result, Run, Settings,
    Sink, SinkInfo, Table, Trace,
};
use plimsoll_jsonl::JsonLines;
use plimsoll_storage::StateFolder;
use plimsoll_tests::{Job, Server, Service};

/// A changelog that fails to commit more than so many rows, when that batch's checkpoint is saved already.
struct Failing(JsonLines, isize);

impl Sink for Failing {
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
        self.1 -= part.events().filter(|event| matches!(event, Event::Change(_))).count() as isize;
        self.0.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        if self.1 < 0 { Err(Error::new(ErrorKind::Sink, "far enough")) } else { self.0.commit(commit).await }
    }
}

/// The same, for which the job saves each batch's parts.
struct Convergent(Failing);

impl Sink for Convergent {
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
        self.0.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.0.commit(commit).await
    }
}

fn changelog(server: &Server) -> Job {
    let words = Vec::from_iter((1..=20).map(|n| format!("('w{n:04}', {n})")));
    server.run(&format!(
        "CREATE TABLE shop.words (word VARCHAR(9) PRIMARY KEY, n INT); INSERT INTO shop.words VALUES {}",
        words.join(", ")
    ));
    let job = Job::jsonl(&server.url(), "shop", 3);
    job.edit("shop.*", "shop.words");
    let ended = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let sink = Failing(JsonLines::new(job.path("changes.jsonl")), 3);
        let source = Settings::new(server.url(), ["shop.words"]);
        let paced = plimsoll_embed::Job::new(source).readers(1).rows_per_second(3.try_into().unwrap());
        paced.start(StateFolder::lock(job.path("state"))?.store()?, sink)?.wait().await
    });
    assert_eq!(ended.unwrap_err().cause(), "far enough");
    job
}

fn mirror(server: &Server) -> Job {
    server.run(
        r#"CREATE DATABASE shop; USE shop;
        CREATE TABLE items (id BIGINT UNSIGNED PRIMARY KEY, n INT, f FLOAT, d DOUBLE, price DECIMAL(9, 4), name TEXT,
            raw BLOB, at DATETIME(3), doc JSON);
        INSERT INTO items VALUES (1, -5, 0.1, 1e300, -0.05, 'é中"', x'00ff', '2026-01-02 03:04:05.678', '{"a": [1, null]}');
        INSERT INTO items (id) VALUES (3), (18446744073709551615);
        CREATE TABLE shaped (gone INT, id INT PRIMARY KEY); INSERT INTO shaped VALUES (9, 1);
        CREATE TABLE bag (n INT); INSERT INTO bag VALUES (1), (1), (1)"#,
    );
    let job = Job::mirror(&server.url(), "shop", 2);
    job.sync().ok();
    server.run(
        "USE shop; UPDATE items SET id = 2 WHERE id = 3; UPDATE items SET n = 7 WHERE id > 3; DELETE FROM bag LIMIT 1; \
         ALTER TABLE shaped DROP gone, ADD tier CHAR(5) DEFAULT 'basic'; INSERT INTO shaped VALUES (2, 'gold')",
    );
    job.sync().ok();
    job.run("resync", &["shop.bag"]).ok();
    job.trace(&[]);
    job
}

/// A lone node with a paused job that has a request waiting, a parked job, and a relay log.
fn service(server: &Server) -> Service {
    server
        .run("CREATE DATABASE kept; CREATE TABLE kept.t (id INT PRIMARY KEY); INSERT INTO kept.t VALUES (1)");
    let mut service = Service::start_with(&["--allow-env", "SOURCE"], &[("SOURCE", &server.url())]);
    service.put("paused", &Service::config("${SOURCE}", "kept", "[recorder]\nenabled = false"));
    service.put("parked", &Service::config("${SOURCE}", "absent", "[recorder]\nenabled = false"));
    service.wait_until_caught_up("paused", server);
    server.run("INSERT INTO kept.t VALUES (2); SET binlog_transaction_compression = ON; INSERT INTO kept.t VALUES (3)");
    service.wait_until_caught_up("paused", server);
    service.post("paused", "pause", "");
    service.post("paused", "resync", "");
    service.wait_for_state("paused", "paused");
    service.wait_for_state("parked", "failed");
    service.stop().ok();
    service
}

/// The trace of a ring that has wrapped, which ends with a batch that was rejected.
fn rejected(server: &Server) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    let ended = tokio::runtime::Runtime::new().unwrap().block_on(async {
        let sink = Failing(JsonLines::new(folder.path().join("changes.jsonl")), 19);
        let job =
            plimsoll_embed::Job::new(Settings::new(server.url(), ["shop.words"])).chunk_rows(1).readers(1);
        let job = job.rows_per_second(10.try_into().unwrap());
        job.record(Recording::new(folder.path()).max_bytes(12 << 10))
            .start(MemoryStore::default(), sink)?
            .wait()
            .await
    });
    assert_eq!(ended.unwrap_err().cause(), "far enough");
    Trace::pack(folder.path()).unwrap()
}

/// A mirror with hidden columns, which is repaired and then meets a row that cannot be decoded.
fn hidden(server: &Server) -> Job {
    server.run(
        "CREATE DATABASE hid; USE hid; CREATE TABLE users (id INT PRIMARY KEY, card TEXT, email TEXT, n INT); \
         INSERT INTO users VALUES (1, '4111', 'ann@example.com', 1); \
         CREATE TABLE garbled (id INT PRIMARY KEY, s VARCHAR(9) CHARSET cp1250)",
    );
    let job = Job::mirror(&server.url(), "hid", 2);
    job.edit(
        "[snapshot]",
        "[columns]\nexclude = [\"hid.users.card\"]\nmask = [\"hid.users.email\"]\nmask_key = \"0123456789abcdef\"\n[snapshot]",
    );
    job.sync().ok();
    server.run("SET sql_log_bin = 0; UPDATE hid.users SET n = 2");
    job.run("verify", &["--repair"]).ok();
    server.run("INSERT INTO hid.garbled VALUES (1, _cp1250 x'81')");
    job.sync().fails(1, &["column s of hid.garbled"]);
    job
}

/// A changelog with a table that is not captured any more, and one whose new copy has yet to read a row.
fn kept(server: &Server) -> Job {
    server.run("USE shop; CREATE TABLE old (id INT PRIMARY KEY); INSERT INTO old VALUES (1)");
    let job = Job::jsonl(&server.url(), "shop", 100);
    job.edit("\"shop.*\"", "\"shop.words\", \"shop.old\"");
    job.edit("[snapshot]", "[recorder]\nenabled = false\n[snapshot]");
    job.sync().ok();
    job.edit(", \"shop.old\"", "");
    server.run(
        "ALTER TABLE shop.words MODIFY n VARCHAR(9) CHARSET cp1250; SET sql_log_bin = 0; \
         UPDATE shop.words SET n = _cp1250 x'81'",
    );
    job.sync().fails(1, &["column n of shop.words"]);
    job
}

/// A changelog with kept rows.
fn cascading(server: &Server) -> Job {
    server.run(
        "DROP DATABASE shop; CREATE DATABASE shop; USE shop; CREATE TABLE words (id INT PRIMARY KEY, root INT, \
         FOREIGN KEY (root) REFERENCES words (id) ON DELETE CASCADE); INSERT INTO words VALUES (1, NULL), (2, 1), (3, 1)",
    );
    let job = Job::jsonl(&server.url(), "shop", 100);
    job.edit("\"shop.*\"", "\"shop.words\"");
    job.edit("[snapshot]", "[recorder]\nenabled = false\n[snapshot]");
    job.sync().ok();
    job
}

/// A store with a saved batch that changes a row's key, and a trace of whole rows that ends as the sink rejects that batch.
fn split(server: &Server) -> Job {
    server.run(
        "DROP DATABASE shop; CREATE DATABASE shop; CREATE TABLE shop.words (id INT PRIMARY KEY); \
         INSERT INTO shop.words VALUES (1)",
    );
    let job = Job::jsonl(&server.url(), "shop", 100);
    job.edit("shop.*", "shop.words");
    let recording = tempfile::tempdir().unwrap();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let started = runtime.block_on(async {
        let sink = Convergent(Failing(JsonLines::new(job.path("changes.jsonl")), 1));
        let handle = plimsoll_embed::Job::new(Settings::new(server.url(), ["shop.words"]))
            .record(Recording::new(recording.path()).whole_rows(true))
            .start(StateFolder::lock(job.path("state"))?.store()?, sink)?;
        handle.catch_up().await.map(|()| handle)
    });
    server.run("UPDATE shop.words SET id = 2");
    assert_eq!(runtime.block_on(started.unwrap().wait()).unwrap_err().cause(), "far enough");
    drop(runtime);
    fs::write(job.path("job.trace"), Trace::pack(recording.path()).unwrap().as_bytes()).unwrap();
    job
}

fn main() {
    let folder = std::env::args().nth(1).expect("name a folder");
    fs::create_dir(&folder).unwrap();
    let server = Server::start(&[]);
    let save = |name: &str, job: Job| {
        job.edit(&server.url(), "mysql://cdc@127.0.0.1");
        keep(&job.path(""), &Path::new(&folder).join(name));
    };
    save("mirror", mirror(&server));
    save("changelog", changelog(&server));
    save("hidden", hidden(&server));
    fs::write(Path::new(&folder).join("rejected.trace"), rejected(&server).as_bytes()).unwrap();
    save("kept", kept(&server));
    keep(&service(&server).path(""), &Path::new(&folder).join("service"));
    save("cascading", cascading(&server));
    save("split", split(&server));
}

fn keep(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let name = entry.file_name().into_string().unwrap();
        // These say nothing of the format, and some hold this machine's paths.
        let is_left_out =
            ["LOG", "LOCK", "OPTIONS", "lock", "secret"].iter().any(|start| name.starts_with(start));
        if entry.path().is_dir() {
            keep(&entry.path(), &to.join(name));
        } else if !is_left_out {
            fs::copy(entry.path(), to.join(name)).unwrap();
        }
    }
}
