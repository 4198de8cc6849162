//! Sends every row through both the copy and the binlog, and compares each with what the server prints.

use crate::{Changelog, Connection, Job, Server};

/// A connection to a new database, in a mode that stores zero and impossible dates.
pub fn database(name: &str) -> Connection {
    let mut connection = Server::shared().connect();
    connection.run(&format!(
        "CREATE DATABASE {name}; USE {name}; SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'"
    ));
    connection
}

/// Creates a table with a key `id` and these columns, each a type and its values. Shorter ones end in NULLs.
pub fn fill(connection: &mut Connection, table: &str, columns: &[(String, Vec<String>)]) {
    let types: String =
        columns.iter().enumerate().map(|(index, (kind, _))| format!(", c{index} {kind} NULL")).collect();
    let count = columns.iter().map(|(_, values)| values.len()).max().unwrap();
    let rows = (0..=count).map(|id| {
        let cells = columns.iter().map(|(_, values)| values.get(id).map_or("NULL", String::as_str));
        format!("({id}, {})", cells.collect::<Vec<_>>().join(", "))
    });
    let rows = rows.collect::<Vec<_>>().join(", ");
    connection
        .run(&format!("CREATE TABLE {table} (id INT PRIMARY KEY{types}); INSERT INTO {table} VALUES {rows}"));
}

/// MariaDB 11.8 leaves generated columns out of the updates and deletes that it logs.
pub fn omits_generated_columns() -> bool {
    Server::shared().connect().query::<u8>("SELECT 0 /*M!110800 + 1 */") == [1]
}

/// Copies the database, then changes each row's `id`. The changelog's reader checks every before-image.
pub fn round_trip(connection: &mut Connection, database: &str) -> Changelog {
    let server = Server::shared();
    let job = Job::jsonl(&server.url(), database, 100);
    job.sync().ok();
    job.changelog().assert_equals(server, database);
    for table in server.tables(database) {
        connection.run(&format!("UPDATE {database}.{table} SET id = id + 1000000"));
    }
    job.sync().ok();
    let log = job.changelog();
    log.assert_equals(server, database);
    assert_eq!([log.ops["delete"], log.ops["insert"]], [log.ops["read"]; 2]);
    // This reads each value back from its JSON.
    assert_eq!(job.run("verify", &[]).ok(), "");
    log
}
