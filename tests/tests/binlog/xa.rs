//! An XA transaction's rows are logged when it is prepared, and count only when it commits.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use plimsoll_tests::support::{assert_catches_up, copied, create, kill, tables_with, wait_for_line};
use plimsoll_tests::xa::prepare;
use plimsoll_tests::{Changelog, Job, Server, wait_for};

pub fn end(server: &Server, how: &str, xid: &str) {
    server.run(&format!("XA {how} {xid}"));
}

#[test]
fn a_prepared_transaction_neither_blocks_a_copy_nor_is_missed() {
    let server = Server::shared();
    create(server, "early", 9);
    server.run("CREATE TABLE early.keyless SELECT n FROM early.t");
    let odd = "x'00ff27', 'b,c', 7";
    prepare(
        server,
        "'early'",
        "UPDATE early.t SET n = 70 WHERE id = 1; INSERT INTO early.keyless VALUES (70)",
    );
    prepare(server, odd, "DELETE FROM early.t WHERE id = 2");
    prepare(server, "'undone'", "DELETE FROM early.t WHERE id = 3");
    server.run("FLUSH BINARY LOGS");
    let job = Job::jsonl(&server.url(), "early", 2);
    assert_catches_up(&job, server, "early");
    end(server, "ROLLBACK", "'undone'");
    end(server, "COMMIT", "'early'");
    // An id may be used again.
    prepare(server, "'undone'", "DELETE FROM early.t WHERE id = 4");
    prepare(server, "'early'", "DELETE FROM early.t WHERE id = 5");
    assert_catches_up(&job, server, "early");
    server.run("XA START 'one'; DELETE FROM early.t WHERE id = 6; XA END 'one'; XA COMMIT 'one' ONE PHASE");
    for (how, xid) in [("COMMIT", "'undone'"), ("ROLLBACK", "'early'"), ("COMMIT", odd)] {
        end(server, how, xid);
    }
    assert_catches_up(&job, server, "early");
    assert_eq!((job.changelog().ops["delete"], tables_with(&job, "truncate").len()), (3, 0));
}

/// More are prepared at once than are noted in a checkpoint, and they are larger than what is held in memory.
#[test]
fn many_and_large_transactions_wait_together() {
    const COUNT: usize = 300;
    let server = Server::shared();
    server.run("CREATE DATABASE many; CREATE TABLE many.t (id INT PRIMARY KEY, body LONGTEXT)");
    let [restarted, following] = [(); 2].map(|()| Job::jsonl(&server.url(), "many", 2));
    [&restarted, &following].iter().for_each(|job| drop(job.sync().ok()));
    for id in 0..COUNT {
        let bytes = [5_000_000, 4_000_000, 4_000_000].get(id).unwrap_or(&4000);
        prepare(
            server,
            &format!("'many{id}'"),
            &format!("INSERT INTO many.t VALUES ({id}, REPEAT('x', {bytes}))"),
        );
    }
    restarted.sync().ok();
    assert_eq!(restarted.changelog().ops.get("insert"), None);
    for id in (0..COUNT).rev() {
        end(server, if id % 3 == 1 { "ROLLBACK" } else { "COMMIT" }, &format!("'many{id}'"));
    }
    for job in [restarted, following] {
        job.sync().ok();
        let log = job.changelog();
        log.assert_equals(server, "many");
        assert_eq!((log.ops["insert"], log.ops.get("truncate")), (COUNT / 3 * 2, None));
    }
}

#[test]
fn a_copy_under_xa_writes_shows_only_whole_transactions() {
    let server = Server::shared();
    create(server, "busy", 400);
    server.run("UPDATE busy.t SET n = 0");
    let job = Job::jsonl(&server.url(), "busy", 4);
    let done = AtomicBool::new(false);
    job.edit("chunk_rows", "rows_per_second = 300\nchunk_rows");
    thread::scope(|scope| {
        let copy = scope.spawn(|| {
            let mut running = job.start("sync", &[]);
            wait_for_line(&mut running, &job, "\"read\"");
            kill(running);
            job.sync().ok();
        });
        for writer in 0..2 {
            let done = &done;
            scope.spawn(move || {
                for step in (0..).take_while(|_| !done.load(Relaxed)) {
                    // Each changes both rows of many pairs.
                    let xid = format!("'busy{writer}'");
                    let rest = step % 5 * 2 + writer;
                    let ids: Vec<_> = (0..20)
                        .flat_map(|tens| [1, 201].map(|base| (base + tens * 10 + rest).to_string()))
                        .collect();
                    let updates = ids.iter().map(|id| format!("UPDATE busy.t SET n = n + 1 WHERE id = {id}"));
                    prepare(server, &xid, &updates.collect::<Vec<_>>().join("; "));
                    end(server, if step % 7 == 6 { "ROLLBACK" } else { "COMMIT" }, &xid);
                }
            });
        }
        let copied = copy.join();
        done.store(true, Relaxed);
        copied.unwrap();
    });
    job.sync().ok();
    let log = Changelog::fold(&job.output(), |log, line| {
        for id in (1..=200).filter(|_| line["op"] == "commit") {
            let n = |id: usize| Some(&log.tables.get("busy.t")?.get(&format!("[{id}]"))?["n"]);
            assert!(n(id).zip(n(id + 200)).is_none_or(|(left, right)| left == right), "{id} at {line}");
        }
    });
    log.assert_equals(server, "busy");
    assert!(log.ops["update"] > 0 && log.ops["read"] == 400, "{:?}", log.ops);
}

/// MySQL 5.7 does the rename at once. The others wait for the transaction.
#[test]
fn a_rename_under_a_prepared_transaction_does_not_misplace_its_rows() {
    let server = Server::shared();
    create(server, "swapped", 2);
    server.run("CREATE TABLE swapped.u LIKE swapped.t");
    let job = Job::jsonl(&server.url(), "swapped", 2);
    job.sync().ok();
    prepare(server, "'swap'", "INSERT INTO swapped.t VALUES (3, 0, '')");
    let swap =
        "USE swapped; SET lock_wait_timeout = 1, innodb_lock_wait_timeout = 1; RENAME TABLE t TO v, u TO t";
    assert_eq!(server.connect().try_run(swap).is_ok(), server.is_mysql_5());
    assert_catches_up(&job, server, "swapped");
    end(server, "COMMIT", "'swap'");
    assert_catches_up(&job, server, "swapped");
}

pub fn a_commit_whose_prepare_was_purged_has_the_tables_copied_again(server: &Server) {
    let noted = copied(server, "lost");
    prepare(server, "'lost'", "UPDATE lost.t SET n = 70");
    server.run("FLUSH BINARY LOGS");
    noted.sync().ok();
    let logs = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS");
    let kept: String = logs.last().unwrap().get(0).unwrap();
    wait_for("the purge", || {
        server.run(&format!("PURGE BINARY LOGS TO '{kept}'"));
        (server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS").len() == 1).then_some(())
    });
    let later = Job::jsonl(&server.url(), "lost", 2);
    later.sync().ok();
    end(server, "COMMIT", "'lost'");
    for job in [noted, later] {
        let ended = job.sync();
        assert!(ended.stderr.contains("reading every table again: an XA COMMIT"), "{}", ended.stderr);
        ended.ok();
        job.changelog().assert_equals(server, "lost");
    }
}
