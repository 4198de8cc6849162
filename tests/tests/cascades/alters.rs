//! Foreign keys that come, move and go.

use plimsoll_tests::support::tables_with;
use plimsoll_tests::{Job, Server};

/// Each is followed with no read of a table.
const IN_PLACE: &[&str] = &[
    "ALTER TABLE c ADD FOREIGN KEY (id) REFERENCES spared (id)",
    "ALTER TABLE c ADD FOREIGN KEY (b) REFERENCES altered.p (ID) ON UPDATE CASCADE ON DELETE SET NULL",
    "ALTER TABLE c DROP x",
    "ALTER TABLE c ADD FOREIGN KEY (a) REFERENCES p (id) ON DELETE CASCADE",
    "ALTER TABLE c DROP FOREIGN KEY c_ibfk_1, ADD x INT FIRST",
    "ALTER TABLE c CHANGE b renamed INT",
    "ALTER TABLE c DROP FOREIGN KEY c_ibfk_2",
    "ALTER TABLE c CHANGE renamed b INT AFTER id",
    "ALTER TABLE c DROP FOREIGN KEY c_ibfk_3, ADD CONSTRAINT `a b` FOREIGN KEY (a) REFERENCES p (id) ON DELETE SET NULL",
    "ALTER TABLE c ADD CONSTRAINT far FOREIGN KEY (b) REFERENCES altered_far.p (id) ON DELETE CASCADE",
    "ALTER TABLE altered_far.p ADD n INT FIRST",
    "ALTER TABLE c DROP FOREIGN KEY `A B`",
];
/// Each changes what a key refers to.
const READ_AGAIN: &[&str] = &[
    "ALTER TABLE altered_far.p CHANGE id other INT NOT NULL",
    "RENAME TABLE altered_far.p TO altered_far.q; ALTER TABLE altered_far.q CHANGE other id INT NOT NULL; \
     RENAME TABLE altered_far.q TO altered_far.p",
];

#[test]
fn cascades_follow_the_keys_in_force() {
    let server = Server::shared();
    let mut connection = server.connect();
    connection.run(
        "CREATE DATABASE altered; USE altered; CREATE TABLE p (id INT PRIMARY KEY); \
         CREATE TABLE c (x INT, id INT PRIMARY KEY, a INT, b INT); \
         CREATE TABLE spared LIKE p; CREATE DATABASE altered_far; CREATE TABLE altered_far.p LIKE p",
    );
    let job = Job::jsonl(&server.url(), "altered", 10);
    job.sync().ok();
    for (step, alter) in IN_PLACE.iter().chain(READ_AGAIN).enumerate() {
        let a = 2 * step;
        let b = 2 * step + 1;
        connection.run(&format!("SET foreign_key_checks = 0; {alter}"));
        connection.run(&format!("INSERT INTO p VALUES ({a}), ({b}); \
             INSERT INTO altered_far.p ({}) VALUES ({b}); INSERT INTO c (id, a, {}) VALUES ({a}, {a}, NULL), ({b}, NULL, {b}); \
             SET foreign_key_checks = 1",
            server.columns("altered_far", "p").pop().unwrap(),
            if server.columns("altered", "c").contains(&"b".to_owned()) { "b" } else { "renamed" },
        ));
        connection.run("DELETE FROM p; DELETE FROM altered_far.p");
        let ended = job.sync();
        assert!(ended.code == Some(0), "{alter}: {ended:#?}");
        job.changelog().assert_equals(server, "altered");
        // The job has none of the new parent's changes until it has read its schema.
        let is_in_place = step < IN_PLACE.len() && !alter.contains("CONSTRAINT far");
        assert!(!is_in_place || !ended.stderr.contains("WARN"), "{alter}: {}", ended.stderr);
    }
    assert_eq!(tables_with(&job, "truncate"), [""; 0]);
}
