//! `plimsoll serve`, and the monitoring that it shares with `plimsoll sync`.

mod browser;
mod cluster;
mod console;
mod formats;
mod jobs;
mod logins;
mod monitoring;
mod relay;
mod requests;
mod safety;
mod secrets;
mod trouble;

use plimsoll_tests::Server;

const JSONL: &str = "[sink]\nkind = 'jsonl'\npath = 'changes.jsonl'\n";

/// Makes a database with the tables `a` and `b`, of three rows each.
fn shop(server: &Server, database: &str) {
    server.run(&format!(
        "CREATE DATABASE {database}; USE {database}; CREATE TABLE a (id INT PRIMARY KEY, note LONGTEXT); \
         INSERT INTO a VALUES (1, 'one'), (2, 'é'), (3, NULL); CREATE TABLE b LIKE a; INSERT INTO b SELECT * FROM a"
    ));
}

/// An address at which nothing listens.
fn free_address() -> String {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}
