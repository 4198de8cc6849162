//! A batch that the mirror cannot keep in memory.

use std::collections::BTreeMap;

use plimsoll_embed::{Error, Value};
use plimsoll_storage::Snapshot;
use plimsoll_tests::support::{create, kill};
use plimsoll_tests::{Job, Server};

const ROWS: usize = 200;
const PAD_BYTES: usize = 100_000;

/// How many rows of each table have each `n`.
fn tally(job: &Job) -> BTreeMap<(String, i64), usize> {
    let snapshot = Snapshot::open(&job.path("state")).unwrap();
    let mut tally = BTreeMap::new();
    for table in snapshot.tables() {
        let counted = snapshot.rows(table, |row| {
            let (Some(Value::Int(n)), Some(Value::Text(pad))) = (row.get(1), row.get(2)) else {
                panic!("{table:?}")
            };
            assert_eq!(pad.len(), if n == 0 { 0 } else { PAD_BYTES });
            *tally.entry((table.name.table.clone(), n)).or_default() += 1;
            Ok::<_, Error>(())
        });
        counted.unwrap();
    }
    tally
}

#[test]
fn a_large_transaction_shows_whole_or_not_at_all_through_crashes() {
    let server = Server::shared();
    create(server, "large", ROWS);
    server.run("USE large; ALTER TABLE t MODIFY note LONGTEXT; UPDATE t SET n = 0, note = ''; CREATE TABLE bag AS SELECT * FROM t");
    let job = Job::mirror(&server.url(), "large", 100);
    job.sync().ok();
    let change = format!("SET n = 1, note = REPEAT('x', {PAD_BYTES})");
    server.run(&format!(
        "USE large; BEGIN; DELETE FROM t WHERE id <= 10; UPDATE t {change}; UPDATE bag {change}; \
         DELETE FROM t WHERE id <= 20; DELETE FROM bag WHERE id <= 20; COMMIT"
    ));
    let whole = |n, rows| BTreeMap::from(["bag", "t"].map(|table| ((table.to_owned(), n), rows)));
    let is_new = || {
        let tally = tally(&job);
        assert!(tally == whole(0, ROWS) || tally == whole(1, ROWS - 20), "{tally:?}");
        tally != whole(0, ROWS)
    };
    let mut running = job.start("sync", &[]);
    running.wait_until("part of it is on disk", |_| {
        let files = std::fs::read_dir(job.path("state/rocksdb")).unwrap();
        is_new() || files.filter_map(|file| file.ok()?.metadata().ok()).any(|file| file.len() > 8 << 20)
    });
    kill(running);
    is_new();
    let mut running = job.start("sync", &[]);
    running.wait_until("it is committed", |_| is_new());
    kill(running);
    assert!(is_new());
    server.run("USE large; ALTER TABLE bag ADD later INT DEFAULT 7; UPDATE t SET n = 2; UPDATE t SET n = 1");
    job.sync().ok();
    assert!(is_new());
}
