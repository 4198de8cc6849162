//! What both test targets use: a sink's account, jobs into it, and the conformance suite's fixture.

#![allow(clippy::unwrap_used, reason = "these are tests")]
#![allow(dead_code, reason = "each target uses a part")]

mod contract;
mod fixture;

use std::sync::LazyLock;

use plimsoll_tests::{Job, PASSWORD, Row, Server, assert_same_rows};

pub use self::fixture::MySqlFixture;

/// Starts a server whose global settings would all spoil values, and whose account `sink` has only what the docs ask for.
pub fn start(flags: &[&str]) -> Server {
    let spoilers = ["--default-time-zone=+05:30", "--sql-mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES,NO_ZERO_DATE"];
    let server = Server::start(&[&spoilers, flags].concat());
    server.run(&format!(
        "CREATE USER sink@'%' IDENTIFIED BY '{PASSWORD}'; \
         GRANT SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP ON *.* TO sink@'%'"
    ));
    server
}

/// It is both the source and the sink. Each test has databases of its own.
pub fn server() -> &'static Server {
    static SHARED: LazyLock<Server> = LazyLock::new(|| start(&[]));
    &SHARED
}

/// Runs statements in a mode that stores zero and impossible dates.
pub fn run(sql: &str) {
    let mut connection = server().connect();
    connection.run("SET sql_mode = 'ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO', time_zone = '+00:00'");
    connection.run(sql);
}

pub fn url(server: &Server) -> String {
    format!("mysql://sink:{PASSWORD}@127.0.0.1:{}", server.port)
}

/// `rest` follows the common keys of `[sink]`.
pub fn job_between(source: &Server, sink: &Server, tables: &str, rest: &str) -> Job {
    Job::new(&format!(
        "state_dir = 'state'\n[snapshot]\nchunk_rows = 100\n[source]\nurl = '{}'\ntables = ['{tables}']\n\
         [sink]\nkind = 'mysql'\nurl = '{}'\n{rest}\n",
        source.url(),
        url(sink),
    ))
}

pub fn route(from: &str, to: &str) -> String {
    format!("[[sink.route]]\nfrom = '{from}'\nto = '{to}'\n")
}

/// A job from `database` to `database_copy`, on the shared server.
pub fn job(database: &str) -> Job {
    let tables = format!("{database}.*");
    job_between(server(), server(), &tables, &route(&tables, &format!("{database}_copy.{{table}}")))
}

#[track_caller]
pub fn assert_same_tables((source, from): (&Server, &str), (sink, to): (&Server, &str)) {
    assert_eq!(sink.tables(to), source.tables(from));
    for table in source.tables(from) {
        assert_eq!(sink.columns(to, &table), source.columns(from, &table));
        assert_same_rows(&table, &sink.rows(to, &table), &source.rows(from, &table));
    }
}

/// Has the job catch up, and compares the two databases, by the server and by `verify`.
#[track_caller]
pub fn assert_follows(job: &Job, database: &str) {
    job.sync().ok();
    assert_same_tables((server(), database), (server(), &format!("{database}_copy")));
    assert_eq!(job.run("verify", &[]).ok(), "");
}

/// Fails unless `merged` has the union of the shards' columns, and their rows under these origins.
#[track_caller]
pub fn assert_merged((database, table): (&str, &str), shards: &[(&str, &str, &str)]) {
    let columns = server().columns(database, table);
    let mut wanted =
        Vec::from_iter(shards.iter().flat_map(|(_, database, table)| server().columns(database, table)));
    wanted.push("_origin".to_owned());
    let set = std::collections::BTreeSet::<&String>::from_iter;
    assert_eq!(set(&columns), set(&wanted));
    let mut rows = Vec::new();
    for (server_name, database, table) in shards {
        for mut row in server().rows(database, table) {
            row.insert("_origin".to_owned(), format!("{server_name}{database}.{table}").into());
            rows.push(Row::from_iter(
                columns.iter().map(|name| (name.clone(), row.remove(name).unwrap_or_default())),
            ));
        }
    }
    assert_same_rows(table, &server().rows(database, table), &rows);
}

pub fn count(from: &str) -> u64 {
    server().connect().query(&format!("SELECT COUNT(*) FROM {from}"))[0]
}

/// The kind and the parts of each index of a database, with its table.
pub fn indexes(database: &str) -> Vec<String> {
    indexes_in(server(), database)
}

fn indexes_in(server: &Server, database: &str) -> Vec<String> {
    let mut found: Vec<String> = server.connect().query(&format!(
        "SELECT CONCAT(table_name, IF(non_unique, ' ', ' UNIQUE '), index_type, ' ', \
            GROUP_CONCAT(column_name, IFNULL(CONCAT(':', sub_part), '') ORDER BY seq_in_index)) \
         FROM information_schema.statistics WHERE table_schema = '{database}' AND index_name <> '_plimsoll' \
         GROUP BY table_name, index_name, non_unique, index_type"
    ));
    found.sort();
    found
}

/// The type of each column of a database, and whether it allows NULL.
pub fn types_in(server: &Server, database: &str) -> Vec<String> {
    server.connect().query(&format!(
        "SELECT CONCAT_WS(' ', table_name, column_name, column_type, collation_name, is_nullable) \
         FROM information_schema.columns WHERE table_schema = '{database}' ORDER BY table_name, ordinal_position"
    ))
}
