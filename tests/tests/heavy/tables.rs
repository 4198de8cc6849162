//! A job with thousands of tables.

use std::fs;
use std::os::unix::fs::MetadataExt;

use plimsoll_embed::Error;
use plimsoll_storage::Snapshot;

use crate::support::{assert_stayed_small, catch_up, jobs, measure, scaled, server};

const COMMITS: u64 = 10;

#[test]
fn twenty_thousand_tables_fit_in_the_bound() {
    let server = server();
    let count = scaled(20_000);
    let mut connection = server.connect();
    connection.run("SET GLOBAL innodb_file_per_table = OFF; CREATE DATABASE many; USE many");
    let columns = String::from_iter((0..20).map(|n| format!(", column_{n} VARCHAR(20)")));
    (0..count)
        .for_each(|table| connection.run(&format!("CREATE TABLE t{table} (id INT PRIMARY KEY{columns})")));
    for job in jobs(&server, "many") {
        for what in ["20,000 tables", "20,000 tables, after a restart"] {
            connection.run("REPLACE INTO t0 (id) VALUES (1)");
            let mut running = job.start("sync", &[]);
            catch_up(&mut running, &job, &server);
            assert_stayed_small(running, &job, what, 0);
        }
        assert_eq!(job.status()["tables"].as_array().unwrap().len() as u64, count);
    }
}

#[test]
fn a_commit_costs_no_more_with_5000_tables() {
    let server = server();
    let count = scaled(5000);
    let mut connection = server.connect();
    connection.run("CREATE DATABASE many; USE many");
    for table in 0..count {
        connection.run(&format!(
            "CREATE TABLE t{table} (id INT PRIMARY KEY, n INT, note VARCHAR(20)); INSERT INTO t{table} VALUES (1, {table}, 'a')"
        ));
    }
    for job in jobs(&server, "many") {
        let mut running = job.start("sync", &[]);
        catch_up(&mut running, &job, &server);
        assert_stayed_small(running, &job, "a copy of many tables", 0);

        let mut running = job.start("sync", &[]);
        let mut commit = |running: &mut _, table| {
            connection.run(&format!("UPDATE t{table} SET note = CONCAT(note, 'b')"));
            catch_up(running, &job, &server);
        };
        commit(&mut running, count - 1);
        let listed =
            || fs::metadata(job.path("state/tables.json")).map(|file| (file.ino(), file.mtime())).unwrap();
        let before = (measure(&running, "io", "wchar:"), listed());
        (0..COMMITS).for_each(|table| commit(&mut running, table));
        // That is all that the process wrote, to files and to the server. At full size it is not 4 bytes a table.
        let commit_bytes = (measure(&running, "io", "wchar:") - before.0) / COMMITS;
        println!("{count} tables: {commit_bytes} bytes written for each commit");
        assert!(commit_bytes < 16 << 10 && listed() == before.1);
        assert_stayed_small(running, &job, "following many tables", 0);

        assert_eq!(job.status()["copied_rows"], count);
        if job.has_changelog() {
            job.changelog().assert_equals(&server, "many");
            continue;
        }
        // An export for each table would read all the schemas each time.
        let snapshot = Snapshot::open(&job.path("state")).unwrap();
        assert_eq!(snapshot.tables().count() as u64, count);
        for table in snapshot.tables() {
            let mut rows = Vec::new();
            let visited = snapshot.rows(table, |row| {
                rows.push((
                    row.get(1).unwrap().as_i64().unwrap(),
                    row.get(2).unwrap().as_str().unwrap().to_owned(),
                ));
                Ok::<_, Error>(())
            });
            visited.unwrap();
            assert_eq!(
                rows,
                connection.query::<(i64, String)>(&format!("SELECT n, note FROM {}", table.name))
            );
        }
    }
}
