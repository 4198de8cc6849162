//! What a copy costs its source.

use std::time::{Duration, Instant};

use plimsoll_tests::support::{assert_catches_up, create, wait_for_line};
use plimsoll_tests::{Job, PASSWORD, Server};
use rustix::process::Signal;

#[test]
fn a_copy_keeps_to_its_rate_with_a_key_and_without() {
    let server = Server::shared();
    std::thread::scope(|scope| {
        for (database, change) in [("paced", "ENGINE = InnoDB"), ("paced_bag", "DROP PRIMARY KEY")] {
            scope.spawn(move || {
                create(server, database, 1500);
                server.run(&format!("ALTER TABLE {database}.t {change}"));
                let job = Job::jsonl(&server.url(), database, 8192);
                job.edit("[snapshot]", "[snapshot]\nrows_per_second = 300");
                let begun = Instant::now();
                job.sync().ok();
                // Up to two seconds' rows are not waited for: the first and the last that are read.
                assert!(begun.elapsed() >= Duration::from_secs(3), "{database}");
                job.changelog().assert_equals(server, database);
            });
        }
    });
}

#[test]
fn no_read_view_is_held_between_chunks() {
    let server = Server::shared();
    create(server, "viewed", 3000);
    server.run(&format!(
        "CREATE USER viewer@'%' IDENTIFIED BY '{PASSWORD}'; \
         GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO viewer@'%'"
    ));
    let job = Job::jsonl(&server.url().replace("//cdc:", "//viewer:"), "viewed", 10);
    job.edit("[snapshot]", "[snapshot]\nrows_per_second = 50");
    let mut running = job.start("sync", &[]);
    for row in [1, 40, 80] {
        wait_for_line(&mut running, &job, &format!("\"row {row}\""));
        // The server finishes each SELECT under way by itself. A view that outlasts one would stay for good.
        running.signal(Signal::STOP);
        let mut own = server.connect();
        own.run("START TRANSACTION WITH CONSISTENT SNAPSHOT");
        running.wait_until("only this test's own view is open", |_| {
            // The server refreshes this table only if nobody has read it for a tenth of a second.
            std::thread::sleep(Duration::from_millis(150));
            own.query::<String>(
                "SELECT user FROM information_schema.innodb_trx JOIN information_schema.processlist \
                 ON id = trx_mysql_thread_id WHERE user = 'viewer' OR id = CONNECTION_ID()",
            ) == ["root"]
        });
        running.signal(Signal::CONT);
    }
    running.signal(Signal::TERM);
    running.wait().ok();
    assert_eq!(job.status()["tables"][0]["state"], "copying");
    job.edit("rows_per_second = 50", "");
    assert_catches_up(&job, server, "viewed");
}
