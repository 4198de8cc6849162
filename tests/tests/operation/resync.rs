//! `plimsoll resync`: for a stopped job, a running one, and one that crashes in between.

use std::fs;
use std::net::TcpListener;

use plimsoll_tests::support::{assert_catches_up, both, copied, create, kill, tables_with, wait_for_state};
use plimsoll_tests::{Job, PASSWORD, Server, assert_same_rows};
use rustix::process::Signal;
use serde_json::json;

/// Changes a row behind the binlog's back, so that only a new copy can show it.
fn drift(server: &Server, table: &str) {
    server.run(&format!("SET sql_log_bin = 0; UPDATE {table} SET n = n + 100"));
}

fn add_tables(server: &Server, database: &str, names: &[&str]) {
    for name in names {
        server.run(&format!(
            "USE {database}; CREATE TABLE `{name}` LIKE t; INSERT INTO `{name}` SELECT * FROM t"
        ));
    }
}

#[test]
fn a_stopped_job_copies_the_named_tables_again_at_its_next_start() {
    let server = Server::shared();
    create(server, "asked", 5);
    add_tables(server, "asked", &["u", "v w"]);
    let jobs = both(server, "asked", 2);
    jobs.iter().for_each(|job| drop(job.sync().ok()));
    drift(server, "asked.t");
    drift(server, "asked.`v w`");
    server.run("UPDATE asked.u SET n = 0");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (right, wrong) = (format!(":{}\"", server.port), format!(":{closed}\"\nretry_seconds = 0"));
    for job in &jobs {
        job.edit(&right, &wrong);
        job.run("resync", &["asked.u", "asked.x"]).fails(2, &["no table named asked.x"]);
        assert!(job.status()["resync"].is_null());
        job.run("resync", &["asked.t"]).ok();
        job.run("resync", &["asked.v w", "asked.t"]).ok();
        job.sync().fails(75, &["refused"]);
        assert_eq!(job.status()["resync"], json!({"all": false, "tables": ["asked.t", "asked.v w"]}));
        assert!(job.run("status", &[]).ok().contains("asked for asked.t, asked.v w"));
        job.edit(&wrong, &right);
        for _ in 0..2 {
            job.sync().ok();
            assert!(job.status()["resync"].is_null());
        }
        job.assert_equals(server, "asked");
    }
    assert_eq!(tables_with(&jobs[0], "truncate"), ["asked.t", "asked.v w"]);
}

#[test]
fn a_table_that_the_account_can_no_longer_see_is_not_taken_for_dropped() {
    let server = Server::shared();
    create(server, "revoked", 3);
    add_tables(server, "revoked", &["u"]);
    server.run(&format!(
        "CREATE USER curbed@'%' IDENTIFIED BY '{PASSWORD}'; GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO curbed@'%'; \
         GRANT SELECT ON revoked.t TO curbed@'%'; GRANT SELECT ON revoked.u TO curbed@'%'"
    ));
    let job = Job::jsonl(&server.url().replace("//cdc:", "//curbed:"), "revoked", 2);
    job.edit("revoked.*", "revoked.{t,u}");
    job.sync().ok();
    server.run("REVOKE SELECT ON revoked.u FROM curbed@'%'");
    job.run("resync", &[]).ok();
    job.sync().fails(1, &["revoked.u", "GRANT SELECT"]);
    assert_eq!(job.changelog().tables["revoked.u"].len(), 3);
    server.run("GRANT SELECT ON revoked.u TO curbed@'%'");
    assert_catches_up(&job, server, "revoked");
}

#[test]
fn a_running_job_loses_none_of_many_requests() {
    let server = Server::shared();
    let names = ["a", "b", "c", "d", "e", "f"];
    create(server, "raced", 5);
    add_tables(server, "raced", &names);
    for job in both(server, "raced", 2) {
        let mut running = job.start("sync", &[]);
        wait_for_state(&mut running, &job, "following");
        for wave in names.chunks(2) {
            let tables = wave.iter().map(|name| format!("raced.{name}"));
            tables.clone().for_each(|table| drift(server, &table));
            let asking = tables.map(|table| job.start("resync", &[&table]));
            let restarts = running.said().matches("resyncing").count();
            Vec::from_iter(asking).into_iter().for_each(|asked| drop(asked.wait().ok()));
            // The next wave comes while the job is starting again for this one.
            running
                .wait_until("a new start", |running| running.said().matches("resyncing").count() > restarts);
            server.run("UPDATE raced.t SET n = n + 1");
        }
        running.wait_until("the requests are carried out", |_| job.status()["resync"].is_null());
        running.signal(Signal::TERM);
        running.wait().ok();
        job.sync().ok();
        job.assert_equals(server, "raced");
        assert!(!tables_with(&job, "truncate").contains(&"raced.t".to_owned()));
    }
}

#[test]
fn a_crash_on_either_side_of_its_start_loses_no_request_and_the_mirror_serves_its_old_rows() {
    let server = Server::shared();
    create(server, "interrupted", 600);
    for (is_mirror, job) in [false, true].into_iter().zip(both(server, "interrupted", 100)) {
        job.sync().ok();
        let old = server.rows("interrupted", "t");
        drift(server, "interrupted.t");
        job.edit("[snapshot]", "[snapshot]\nrows_per_second = 4");
        let mut running = job.start("sync", &[]);
        wait_for_state(&mut running, &job, "following");
        running.signal(Signal::STOP);
        job.run("resync", &[]).ok();
        kill(running);
        assert_eq!(job.status()["resync"]["all"], true);

        let mut running = job.start("sync", &[]);
        running.wait_until("the copy is under way", |_| {
            let status = job.status();
            status["resync"].is_null() && status["tables"][0]["state"] == "copying"
        });
        kill(running);
        if is_mirror {
            assert!(job.run("export", &["interrupted.t"]).stderr.contains("being copied again"));
            assert_same_rows("the old rows", &job.export("interrupted.t"), &old);
        }
        job.edit("rows_per_second = 4", "");
        job.sync().ok();
        job.assert_equals(server, "interrupted");
        assert_eq!(tables_with(&job, "truncate").len(), usize::from(!is_mirror));
    }
}

#[test]
fn a_sink_whose_data_was_removed_is_filled_again() {
    let server = Server::shared();
    let changelog = copied(server, "refilled");
    let mirror = Job::mirror(&server.url(), "refilled", 2);
    mirror.sync().ok();
    server.run("DELETE FROM refilled.t WHERE id = 1");
    fs::remove_file(changelog.path("changes.jsonl")).unwrap();
    fs::remove_dir_all(mirror.path("state/rocksdb")).unwrap();
    let command = format!("plimsoll resync {}", changelog.path("job.toml").display());
    changelog.sync().fails(1, &["removed or emptied", &command]);
    assert_eq!(changelog.status()["next"], command);
    for job in [changelog, mirror] {
        job.run("resync", &[]).ok();
        job.sync().ok();
        server.run("UPDATE refilled.t SET n = n + 1");
        job.sync().ok();
        job.assert_equals(server, "refilled");
    }
}

#[test]
fn a_request_that_cannot_be_read_stops_the_job_and_stays() {
    let job = copied(Server::shared(), "unread");
    let path = job.path("state/resync-x.json");
    for (text, words) in
        [(r#"{"format":2,"tables":7}"#, "has format 2"), (r#"{"format":1"#, "remove its file")]
    {
        fs::write(&path, text).unwrap();
        job.sync().fails(1, &["resync-x.json", words]);
        assert!(path.exists());
    }
}
