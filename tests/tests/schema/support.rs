//! Ways to run statements past a job, and to compare all that it knows of a table with the server's catalog.

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_engine::{Table, UniqueIndex};
use plimsoll_jsonl::RowFormat;
use plimsoll_storage::Snapshot;
use plimsoll_tests::{Changelog, Job, Row, Running, Server, assert_same_rows};
use rustix::process::Signal;

/// A job into a changelog and one into a mirror, both caught up.
pub fn both(server: &Server, database: &str) -> [Job; 2] {
    let jobs = [Job::jsonl(&server.url(), database, 100), Job::mirror(&server.url(), database, 100)];
    jobs.iter().for_each(|job| drop(job.sync().ok()));
    jobs
}

/// Runs the job until it has caught up, compares its sink with the server, and returns its log.
#[track_caller]
pub fn catch_up(job: &Job, server: &Server, database: &str) -> String {
    let ended = job.sync();
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    if job.has_changelog() {
        assert_changelog_equals(&job.changelog(), server, database);
    } else {
        assert_mirror_equals(job, server, database);
    }
    ended.stderr
}

/// Ends a job cleanly, and returns its log.
pub fn stop(running: Running) -> String {
    running.signal(Signal::TERM);
    let ended = running.wait();
    assert_eq!(ended.code, Some(0), "{}", ended.stderr);
    ended.stderr
}

/// How many rows a job has copied so far.
pub fn reads(job: &Job) -> usize {
    Changelog::fold(Changelog::committed(&job.output()), |_, _| {}).ops.get("read").copied().unwrap_or(0)
}

/// The tables that a log says are read again, each with its first reason.
pub fn reasons(log: &str) -> BTreeMap<String, String> {
    let notices = log.lines().filter_map(|line| line.split_once("WARN reading ")?.1.split_once(" again: "));
    notices.rev().map(|(table, reason)| (table.to_owned(), reason.to_owned())).collect()
}

/// The tables with a line of one of these `ops` in a batch after `batch`.
pub fn tables_with(job: &Job, ops: &[&str], batch: u64) -> BTreeSet<String> {
    let mut tables = BTreeSet::new();
    Changelog::fold(&job.output(), |log, line| {
        if log.batch >= batch && ops.iter().any(|op| line["op"] == *op) {
            tables.insert(line["table"].as_str().unwrap().to_owned());
        }
    });
    tables
}

/// The server's version, with MariaDB's as 0.
pub fn mysql_version(server: &Server) -> u32 {
    let version = &server.connect().query::<String>("SELECT @@version")[0];
    if server.is_mariadb { 0 } else { version.split('.').next().unwrap().parse().unwrap() }
}

/// A field of a SHOW statement's row. It is empty for NULL, and where the server has no such field.
pub fn field(row: &mysql_async::Row, name: &str) -> String {
    let bytes = row.get::<Option<Vec<u8>>, _>(name).flatten().unwrap_or_default();
    // How MariaDB stores a column is no part of the type that a sink is given.
    String::from_utf8_lossy(&bytes).replace(" /*M!100301 COMPRESSED*/", "")
}

fn show(server: &Server, what: &str, database: &str, table: &str) -> Vec<mysql_async::Row> {
    server.connect().query(&format!("SHOW {what} FROM `{database}`.`{}`", table.replace('`', "``")))
}

fn assert_changelog_equals(log: &Changelog, server: &Server, database: &str) {
    log.assert_equals(server, database);
    for (name, schema) in &log.schemas {
        let shown = show(server, "COLUMNS", database, &name[database.len() + 1..]);
        let wanted: Vec<_> = shown.iter().map(|column| field(column, "Type")).collect();
        let columns = schema["columns"].as_array().unwrap();
        let found: Vec<_> = columns.iter().map(|column| column["type"].as_str().unwrap()).collect();
        assert_eq!(found, wanted, "the types of {name}");
    }
}

/// The mirror also shows what a sink is told beyond the changelog: NULL, collations and the other unique indexes.
fn assert_mirror_equals(job: &Job, server: &Server, database: &str) {
    let mirror = Snapshot::open(&job.path("state")).unwrap();
    let held: BTreeSet<_> = mirror.tables().map(|table| table.name.table.clone()).collect();
    assert_eq!(held, server.tables(database).into_iter().collect());
    for table in mirror.tables() {
        assert!(mirror.is_complete(table) && !mirror.is_outdated(table), "{} is not copied", table.name);
        assert_same_columns(table, server);
        assert_same_indexes(table, server);
        let format = RowFormat::new(table);
        let mut rows = Vec::<Row>::new();
        let read = mirror.rows(table, |row| {
            let mut text = Vec::new();
            format.write(row, &mut text).map(|()| rows.push(serde_json::from_slice(&text).unwrap()))
        });
        read.unwrap();
        assert_same_rows(&table.name.to_string(), &rows, &server.rows(database, &table.name.table));
    }
}

fn assert_same_columns(table: &Table, server: &Server) {
    let shown = show(server, "FULL COLUMNS", &table.name.database, &table.name.table);
    let wanted = shown.iter().map(|row| ["Field", "Type", "Null", "Collation"].map(|name| field(row, name)));
    let found = table.columns.iter().map(|column| {
        let null = if column.nullable { "YES" } else { "NO" };
        [&column.name, &column.sql_type, null, column.collation.as_deref().unwrap_or_default()]
    });
    assert_eq!(found.len(), wanted.len(), "the columns of {}", table.name);
    found.zip(wanted).for_each(|(found, wanted)| assert_eq!(found, wanted, "a column of {}", table.name));
}

fn assert_same_indexes(table: &Table, server: &Server) {
    let mut wanted = BTreeMap::<String, Vec<String>>::new();
    let mut on_expressions = BTreeSet::new();
    for part in show(server, "INDEX", &table.name.database, &table.name.table) {
        let [is_plain, index, column, prefix, order] =
            ["Non_unique", "Key_name", "Column_name", "Sub_part", "Collation"].map(|name| field(&part, name));
        if is_plain == "0" {
            on_expressions.extend(column.is_empty().then(|| index.clone()));
            wanted.entry(index).or_default().push(format!("{column}({prefix}) {}", order == "D"));
        }
    }
    let parts = |index: &UniqueIndex| {
        let part = |column: &usize| {
            let prefix = index.prefixes.get(column).map(usize::to_string).unwrap_or_default();
            format!("{}({prefix}) {}", table.columns[*column].name, index.descending.contains(column))
        };
        (index.name.clone(), index.columns.iter().map(part).collect::<Vec<_>>())
    };
    let indexes = table.unique.iter().chain(Some(&table.key).filter(|_| !table.is_keyless()));
    let mut found: BTreeMap<_, _> = indexes.map(parts).collect();
    // An index on an expression is shown as one on every column, so only its name can be compared.
    for (_, parts) in found.iter_mut().chain(&mut wanted).filter(|(name, _)| on_expressions.contains(*name)) {
        parts.clear();
    }
    assert_eq!(found, wanted, "the unique indexes of {}", table.name);
    let key: Vec<_> = table.key.columns.iter().map(|&column| table.columns[column].name.clone()).collect();
    let keys = server.keys(&table.name.database, &table.name.table);
    assert!(keys.contains(&key), "the key of {} is {key:?}, not one of {keys:?}", table.name);
}
