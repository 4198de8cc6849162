//! Rejected rows, outages and `check`.

use plimsoll_tests::PASSWORD;

use crate::support::{assert_same_tables, count, job, job_between, run, server, start};

#[test]
fn a_value_that_would_be_changed_is_rejected_with_its_whole_batch() {
    run(
        "CREATE DATABASE lossy; USE lossy; CREATE TABLE t (id INT PRIMARY KEY, word VARCHAR(9)); CREATE TABLE other (id INT)",
    );
    let job = job("lossy");
    job.sync().ok();
    run(
        "ALTER TABLE lossy_copy.t MODIFY word VARCHAR(9) CHARSET latin1; USE lossy; BEGIN; INSERT INTO other VALUES (1); \
         INSERT INTO t VALUES (1, 'é'), (2, '中'), (3, 'c'); COMMIT",
    );
    job.sync().fails(1, &["lossy.t", "key [2]", "word", "park"]);
    assert_eq!([count("lossy_copy.t"), count("lossy_copy.other")], [0, 0]);
}

#[test]
fn a_small_or_read_only_sink_is_named_and_waited_for() {
    run(
        "CREATE DATABASE small; USE small; CREATE TABLE t (id INT PRIMARY KEY, data LONGBLOB); INSERT INTO t VALUES (0, '')",
    );
    for doubling in 0..12 {
        run(&format!("INSERT INTO small.t SELECT id + (1 << {doubling}), REPEAT('x', 900) FROM small.t"));
    }
    let sink = start(&["--max-allowed-packet=64K", "--innodb-flush-log-at-trx-commit=2", "--read-only"]);
    sink.run(&format!(
        "CREATE USER weak@'%' IDENTIFIED BY '{PASSWORD}'; GRANT SELECT, INSERT ON small.* TO weak@'%'"
    ));
    let job = job_between(server(), &sink, "small.*", "");
    job.edit("sink:", "weak:");
    let found = job.run("check", &[]).stdout;
    for words in [
        "read-only",
        "max_allowed_packet",
        "innodb_flush_log_at_trx_commit",
        "DELETE, CREATE, ALTER, DROP on small",
        "on plimsoll",
    ] {
        assert!(found.contains(words), "{words} is not in {found}");
    }
    job.edit("weak:", "sink:");
    let mut running = job.start("sync", &["--until-caught-up"]);
    running.wait_until("a retry", |running| running.said().contains("read-only"));
    sink.run("SET GLOBAL read_only = OFF");
    running.wait().ok();
    assert!(job.run("check", &[]).ok().contains("no problems"));

    run("UPDATE small.t SET data = REPEAT('y', 999)");
    job.sync().ok();
    assert_same_tables((server(), "small"), (&sink, "small"));
    run("UPDATE small.t SET data = REPEAT('z', 70000) WHERE id = 77");
    job.sync().fails(1, &["small.t", "key [77]", "max_allowed_packet"]);
    sink.run("SET GLOBAL max_allowed_packet = 1048576");
    job.sync().ok();
    assert_same_tables((server(), "small"), (&sink, "small"));
}

#[test]
fn check_lists_tables_that_are_in_the_way() {
    run(
        "CREATE DATABASE way; USE way; CREATE TABLE t (id INT); CREATE TABLE u (id INT); CREATE DATABASE way_copy; \
         CREATE TABLE way_copy.t (id INT)",
    );
    let found = job("way").run("check", &[]);
    assert!(
        found.code == Some(1)
            && found.stdout.contains("way_copy.t already")
            && !found.stdout.contains("way_copy.u"),
        "{found:?}"
    );
    assert_eq!(server().tables("way_copy"), ["t"]);
    let found = job_between(server(), server(), "*.*", "").run("check", &[]);
    assert!(found.stdout.contains("would capture what it writes to plimsoll.jobs"), "{found:?}");
}
