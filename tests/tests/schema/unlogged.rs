//! Writes whose rows the binlog lacks, wholly or in part. The tables that they may have reached are repaired.

use plimsoll_tests::{Job, Server};

use crate::support::{both, catch_up, stop, tables_with};

fn by_statement(server: &Server, sql: &str) {
    server.run(&format!("USE said; SET binlog_format = STATEMENT; {sql}"));
}

/// Each is followed by a change in row format, whose before-image the changelog's reader checks.
fn assert_repairs_what_a_statement_reached(server: &Server, jobs: &[Job; 2]) {
    let file = server.folder.join("rows.txt");
    std::fs::write(&file, "7\t7\n8\t8\n").unwrap();
    let load = format!("LOAD DATA INFILE '{}' INTO TABLE t", file.display());
    let mut writes = vec![
        ("INSERT INTO aside.fuse VALUES (1, 1)", "INSERT on aside.fuse"),
        ("UPDATE aside.v SET n = n + 1; SELECT aside.f()", "UPDATE on aside.v"),
        (&load, "LOAD on said.t"),
        (
            "CREATE TABLE made SELECT * FROM t; DELETE t FROM t JOIN made USING (id) WHERE id = 7",
            "CREATE TABLE",
        ),
        // The second of these is not safe as a statement, so its rows are logged.
        (
            "SET binlog_format = MIXED; BEGIN; UPDATE t SET n = 50; UPDATE t SET n = n + LENGTH(UUID()); COMMIT",
            "UPDATE on said.t",
        ),
    ];
    if server.is_mariadb {
        writes.push(("ANALYZE FORMAT = JSON DELETE FROM t WHERE id = 8", "DELETE on said.t"));
    }
    for (sql, words) in writes {
        by_statement(server, sql);
        server.run("UPDATE said.t SET n = n + 100 WHERE id = 1");
        let log = catch_up(&jobs[0], server, "said");
        assert!(
            log.contains(&format!("the statement {words}")) && log.contains("binlog_format = ROW"),
            "{sql}: {log}"
        );
    }
    catch_up(&jobs[1], server, "said");
    assert_eq!(tables_with(&jobs[0], &["truncate", "drop"], 0), [].into());
}

/// The number of statements with which the server has been asked for a chunk.
fn chunk_reads(server: &Server) -> u64 {
    server.connect().query::<(String, u64)>("SHOW GLOBAL STATUS LIKE 'Com_stmt_execute'")[0].1
}

fn assert_a_checksum_run_costs_one_comparison(server: &Server, job: &Job) {
    let checksum = "REPLACE INTO aside.sums SELECT 1, BIT_XOR(CRC32(n)) FROM said.t;";
    let cost = |batches: usize| {
        let before = chunk_reads(server);
        let mut running = job.start("sync", &[]);
        running.wait_until("it has begun", |running| running.said().contains("resuming"));
        (0..batches).for_each(|_| by_statement(server, &checksum.repeat(100)));
        let log = stop(running) + &catch_up(job, server, "said");
        assert!(log.contains("ignore_statements_on"), "{log}");
        chunk_reads(server) - before
    };
    let (one, many) = (cost(1), cost(20));
    assert!(one > 0 && many <= 2 * one, "{many} reads after 2000 statements, and {one} after 100");

    job.edit("tables =", "ignore_statements_on = [\"aside.sums\"]\ntables =");
    by_statement(server, checksum);
    assert!(!catch_up(job, server, "said").contains("WARN"));
}

/// It has a server of its own, since a write in statement format may disturb every job there.
#[test]
fn a_write_in_statement_format_has_the_tables_repaired_that_it_may_have_reached() {
    let server = &Server::start(&[
        "--secure-file-priv=",
        "--loose-enforce-gtid-consistency=OFF",
        "--loose-gtid-mode=OFF",
    ]);
    server.run(
        "CREATE DATABASE said; CREATE TABLE said.t (id INT PRIMARY KEY, n INT); INSERT INTO said.t VALUES (1, 0), (2, 0); \
         CREATE DATABASE aside; USE aside; CREATE TABLE sums (id INT PRIMARY KEY, n BIGINT); CREATE TABLE fuse LIKE said.t; \
         CREATE VIEW v AS SELECT * FROM said.t; CREATE TRIGGER lit AFTER INSERT ON fuse FOR EACH ROW UPDATE said.t SET n = n + 1; \
         CREATE FUNCTION f() RETURNS INT DETERMINISTIC BEGIN UPDATE said.t SET n = n + 7; RETURN 1; END; \
         CREATE TABLE mysql.rds_heartbeat2 (id INT PRIMARY KEY, value BIGINT)",
    );
    let jobs = both(server, "said");
    by_statement(
        server,
        "INSERT INTO mysql.rds_heartbeat2(id, value) values (1,17) ON DUPLICATE KEY UPDATE value = 17",
    );
    // Only MySQL logs which databases a statement reached.
    if !server.is_mariadb {
        by_statement(server, "USE aside; REPLACE INTO sums VALUES (1, UNIX_TIMESTAMP())");
    }
    assert!(!catch_up(&jobs[0], server, "said").contains("WARN"));
    assert_repairs_what_a_statement_reached(server, &jobs);
    assert_a_checksum_run_costs_one_comparison(server, &jobs[0]);
}

#[test]
fn a_partial_image_has_only_its_table_repaired() {
    let server = Server::shared();
    server.run(
        "CREATE DATABASE part; USE part; CREATE TABLE t (id INT PRIMARY KEY, n INT DEFAULT 5, note TEXT); \
         INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 3, 'c'); CREATE TABLE u LIKE t; INSERT INTO u SELECT * FROM t",
    );
    let jobs = both(server, "part");
    server.run(
        "USE part; SET binlog_row_image = MINIMAL; BEGIN; INSERT INTO u VALUES (4, 4, 'd'); DELETE FROM t WHERE id = 1; \
         INSERT INTO t VALUES (1, 9, 'again'); INSERT INTO t (id) VALUES (5); COMMIT; \
         SET binlog_row_image = NOBLOB; UPDATE t SET n = n + 1; \
         SET binlog_row_image = FULL; UPDATE t SET note = 'whole' WHERE id = 2; UPDATE u SET n = 0",
    );
    for job in &jobs {
        let log = catch_up(job, server, "part");
        assert!(log.contains("reading part.t again") && log.contains("binlog_row_image = FULL"), "{log}");
        assert!(!log.contains("reading part.u"), "{log}");
    }
    assert_eq!(tables_with(&jobs[0], &["truncate"], 0), [].into());
}
