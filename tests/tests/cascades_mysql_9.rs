//! MySQL 9.6, which logs its own cascades, and none for the events of an older primary.

use plimsoll_tests::support::{assert_catches_up, tables_with};
use plimsoll_tests::{Job, Server};

const NATIVE: [&str; 1] = ["--innodb-native-foreign-keys=ON"];

/// Under that flag the server logs row events as it does those that it replicates from an older primary.
#[test]
fn rows_are_kept_only_once_a_cascade_is_not_logged() {
    let mut server = Server::start(&[]);
    server.run(
        "CREATE DATABASE other; USE other; CREATE TABLE top (id INT PRIMARY KEY); \
         CREATE TABLE middle (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES top (id) ON DELETE CASCADE); \
         CREATE DATABASE shop; CREATE TABLE shop.t (id INT PRIMARY KEY, \
         CONSTRAINT up FOREIGN KEY (id) REFERENCES other.middle (id) ON DELETE CASCADE); \
         INSERT INTO top VALUES (1), (2), (3), (4), (5); INSERT INTO middle TABLE top; INSERT INTO shop.t TABLE top",
    );
    let [job, late] = [(); 2].map(|()| Job::jsonl(&server.url(), "shop", 10));
    job.sync().ok();
    server.run("DELETE FROM other.top WHERE id = 1");
    [&job, &late].iter().for_each(|job| assert_catches_up(job, &server, "shop"));
    assert!(!job.path("state/kept").exists());

    server.restart_with(&NATIVE);
    server.run("DELETE FROM other.top WHERE id = 2");
    server.restart_with(&[]);
    assert_catches_up(&job, &server, "shop");
    assert!(job.path("state/kept").exists());

    // From now on both kinds are followed, with no other read of the table.
    server.run("DELETE FROM other.top WHERE id = 3");
    server.restart_with(&NATIVE);
    server.run("DELETE FROM other.top WHERE id = 4");
    server.restart_with(&[]);
    let log = job.sync().stderr;
    assert!(!log.contains("WARN"), "{log}");
    job.changelog().assert_equals(&server, "shop");

    // The catalog shows no cascade any more, but there were some.
    server.run("ALTER TABLE shop.t DROP FOREIGN KEY up");
    for job in [&job, &late] {
        assert_catches_up(job, &server, "shop");
        assert_eq!(tables_with(job, "truncate"), [""; 0]);
    }
}
