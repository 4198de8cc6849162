//! Inserts, updates, deletes and key changes, as the changelog shows them.

use plimsoll_tests::{Job, Server};

#[test]
fn a_copy_is_followed_by_its_changes() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE plain; CREATE TABLE plain.t (id INT PRIMARY KEY, n INT); \
         INSERT INTO plain.t VALUES (1, 1), (2, 2), (3, 3), (4, 4)",
    );
    let job = Job::jsonl(&server.url(), "plain", 3);
    job.sync().ok();
    server.run("UPDATE plain.t SET n = 0 WHERE id = 1; UPDATE plain.t SET id = 9 WHERE id = 2");
    job.sync().ok();
    let log = job.changelog();
    log.assert_equals(server, "plain");
    assert_eq!(["read", "update", "delete", "insert"].map(|op| log.ops[op]), [4, 1, 1, 1]);
}
