//! Large rows, savepoints, and what a restart does to file numbers and table ids.

use std::fs;

use plimsoll_tests::support::{
    assert_catches_up, copied, create, purge, tables_with, wait_for_line, wait_for_state,
};
use plimsoll_tests::{Job, Server};

use crate::{compressed, events, xa};

#[test]
fn a_row_may_span_several_packets() {
    let server = Server::shared();
    server.run("CREATE DATABASE wide; CREATE TABLE wide.t (id INT PRIMARY KEY, body LONGTEXT)");
    let job = Job::jsonl(&server.url(), "wide", 2);
    job.sync().ok();
    server.run("INSERT INTO wide.t VALUES (1, CONCAT(REPEAT('a', 17000000), 'z')), (2, 'small')");
    assert_catches_up(&job, server, "wide");
}

/// These change the whole server, and share one since it is slow to start.
#[test]
fn what_needs_a_server_of_its_own() {
    let mut server = Server::start(&["--loose-gtid-mode=OFF", "--loose-enforce-gtid-consistency=OFF"]);
    savepoints_undo_what_was_logged(&server);
    compressed::compressed_changes_are_followed_and_damaged_ones_stop_the_job(&server);
    xa::a_commit_whose_prepare_was_purged_has_the_tables_copied_again(&server);
    file_numbers_pass_999999_and_table_ids_are_reused(&mut server);
}

/// With a change that cannot be undone in between, MariaDB logs the rows and then their rollback.
fn savepoints_undo_what_was_logged(server: &Server) {
    let job = copied(server, "saved");
    server.run("CREATE DATABASE plain; CREATE TABLE plain.t (id INT) ENGINE = MyISAM");
    let large = "INSERT INTO t SELECT 100 + 25 * a.id + 5 * b.id + c.id, 0, REPEAT('x', 65535) \
        FROM t a, t b, t c WHERE a.id < 6 AND b.id < 6 AND c.id < 6";
    // MariaDB 11.8 tells accents apart.
    let summer =
        if server.connect().query::<u8>("SELECT 0 /*M!110800 + 1 */") == [1] { "ÉTÉ" } else { "ETE" };
    for (first, second, back) in [("a", "b", "A"), ("été", "hiver", summer), ("`a``b`", "`a b`", "`a``b`")]
    {
        server.run(&format!(
            "USE saved; BEGIN; INSERT INTO plain.t VALUES (0); UPDATE t SET n = n + 1; \
             SAVEPOINT {first}; DELETE FROM t WHERE id = 5; \
             SAVEPOINT {second}; SAVEPOINT {first}; {large}; INSERT INTO plain.t VALUES (1); ROLLBACK TO {back}; \
             UPDATE t SET n = n * 2; INSERT INTO plain.t VALUES (2); ROLLBACK TO {back}; \
             INSERT INTO t VALUES (5, 0, 'again'); COMMIT"
        ));
    }
    assert_catches_up(&job, server, "saved");
    let are_logged = events(server).1.last().unwrap().1 > 12 << 20;
    assert_eq!(are_logged, server.is_mariadb, "whether the undone rows were logged");
}

fn file_numbers_pass_999999_and_table_ids_are_reused(server: &mut Server) {
    // A server that starts numbers its file after the highest in its folder.
    fs::write(server.folder.join("data/binlog.999997"), "").unwrap();
    server.restart_with(&[]);
    purge(server);
    create(server, "reused", 2);
    server.run("CREATE TABLE reused.u LIKE reused.t; CREATE TABLE plain.like_t LIKE reused.t");
    let (behind, following) =
        (Job::jsonl(&server.url(), "reused", 2), Job::jsonl(&server.url(), "reused", 2));
    behind.sync().ok();
    assert_eq!(events(server).0, "binlog.999999");
    let mut running = following.start("sync", &[]);
    wait_for_state(&mut running, &following, "following");
    server.run("XA START 'r'; UPDATE reused.t SET n = 77; XA END 'r'; XA PREPARE 'r'");

    // Ids are given out in the order in which tables are opened.
    for (id, tables) in
        [(3, ["reused.t", "reused.u", "plain.like_t"]), (4, ["plain.like_t", "reused.t", "reused.u"])]
    {
        server.restart_with(&[]);
        tables
            .iter()
            .for_each(|table| server.run(&format!("INSERT INTO {table} VALUES ({id}, 0, '{table}')")));
    }
    server.run("XA COMMIT 'r'; INSERT INTO reused.u VALUES (9, 0, 'the last')");
    wait_for_line(&mut running, &following, "the last");
    drop(running);
    for job in [behind, following] {
        assert_catches_up(&job, server, "reused");
        assert!(String::from_utf8(job.output()).unwrap().contains("\"binlog.1000001:"));
        assert_eq!(tables_with(&job, "truncate"), [""; 0]);
    }
}
