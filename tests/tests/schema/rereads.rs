//! A table that is read again reaches the changelog and the mirror as differences.

use std::collections::BTreeMap;

use plimsoll_tests::{Changelog, Job, Rereads, Server};

#[test]
fn a_changelog_gets_only_differences_through_kills() {
    let server = Server::shared();
    let rereads = Rereads::new(server, "differences", &[]);
    let job = Job::jsonl(&server.url(), "differences", 50);
    job.sync().ok();
    let copied = job.changelog().batch;
    rereads.migrate();
    rereads.sync_through_kills(&job);

    let mut found = BTreeMap::<_, [usize; 3]>::new();
    let log = Changelog::fold(&job.output(), |log, line| {
        let op = line["op"].as_str().unwrap();
        if log.batch >= copied && !["commit", "schema"].contains(&op) {
            let index = ["insert", "update", "delete"].iter().position(|own| *own == op);
            let table = line["table"].as_str().unwrap().trim_start_matches("differences.").to_owned();
            found.entry(table).or_default()[index.unwrap_or_else(|| panic!("{line}"))] += 1;
        }
    });
    log.assert_equals(server, "differences");
    let changed = rereads.cases.iter().filter(|case| case.changes != [0; 3]);
    assert_eq!(found, changed.map(|case| (case.table.to_owned(), case.changes)).collect());
    assert_eq!(job.run("verify", &[]).ok(), "");
}

#[test]
fn a_mirror_is_corrected_through_kills() {
    let server = Server::shared();
    let rereads = Rereads::new(server, "corrected", &[]);
    let job = Job::mirror(&server.url(), "corrected", 50);
    job.sync().ok();
    rereads.migrate();
    rereads.sync_through_kills(&job);
    server.run(
        "USE corrected; UPDATE `unsigned` SET v = 0 WHERE id = 1; DELETE FROM keyless WHERE id = 1 LIMIT 1",
    );
    job.sync().ok();
    job.assert_equals(server, "corrected");
    assert_eq!(job.run("verify", &[]).ok(), "");
}

#[test]
fn the_default_of_a_masked_column_is_not_shown() {
    let server = Server::shared();
    server
        .run("CREATE DATABASE hush; USE hush; CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (1)");
    server.run("CREATE TABLE hush.other (id INT PRIMARY KEY, pin CHAR(64))");
    let job = Job::jsonl(&server.url(), "hush", 50);
    job.edit(
        "[snapshot]",
        "[columns]\nmask = [\"hush.*.pin\"]\nmask_key = \"a key that is long enough for this\"\n[snapshot]",
    );
    job.sync().ok();
    server.run(
        "USE hush; CREATE TABLE _t_gho (id INT PRIMARY KEY, pin CHAR(64) DEFAULT 'open sesame', n INT DEFAULT 7); \
         INSERT INTO _t_gho (id) VALUES (1); RENAME TABLE t TO _t_del, _t_gho TO t; DROP TABLE _t_del",
    );
    job.sync().ok();
    let log = job.changelog();
    assert_eq!((log.ops.get("truncate"), &log.schemas["hush.t"]["columns"][2]["fill"]), (None, &7.into()));
    assert_eq!(log.tables["hush.t"]["[1]"]["pin"].as_str().map(str::len), Some(64));
    assert!(!String::from_utf8(job.output()).unwrap().contains("sesame"));
}
