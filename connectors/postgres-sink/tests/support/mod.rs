//! The sink, as the conformance suite sees it.

use std::sync::LazyLock;

use plimsoll_conformance::{Fixture, Rejection};
use plimsoll_engine::{BatchId, Result, TableName, Value};
use plimsoll_kit::{Destination, Routes, Target};
use plimsoll_postgres_sink::{Options, Postgres, PostgresSink};
use plimsoll_sim::{Contents, Subject};
use plimsoll_tests::{PostgresServer, Row};

/// Its own settings are as unlike those that the sink needs as they can be.
pub static SERVER: LazyLock<PostgresServer> = LazyLock::new(|| {
    PostgresServer::start(&[
        "TimeZone=Asia/Tokyo",
        "IntervalStyle=iso_8601",
        "bytea_output=escape",
        "extra_float_digits=0",
    ])
});

pub struct PostgresFixture {
    own_server: Option<PostgresServer>,
    state_schema: String,
}

impl PostgresFixture {
    fn server(&self) -> &PostgresServer {
        self.own_server.as_ref().unwrap_or_else(|| &SERVER)
    }

    /// It differs once the table has been made anew.
    fn identity(&self, target: &TableName) -> String {
        self.server().run(&format!("SELECT '{}'::regclass::oid", quoted(target)))
    }
}

fn quoted(target: &TableName) -> String {
    format!("\"{}\".\"{}\"", target.database, target.table)
}

impl Fixture for PostgresFixture {
    type Subject = Database;

    fn start(name: &str) -> Self {
        LazyLock::force(&SERVER);
        Self { own_server: None, state_schema: format!("{name}_state") }
    }

    fn start_alone(name: &str) -> Self {
        Self { own_server: Some(PostgresServer::start(&[])), ..Self::start(name) }
    }

    fn restart(&mut self) {
        let server = self.own_server.as_mut().unwrap();
        server.kill();
        server.launch();
    }

    fn config(&self) -> String {
        format!("kind = 'postgres'\nurl = '{}'\nstate_schema = '{}'", self.server().url(), self.state_schema)
    }

    fn rows(&self, target: &TableName) -> Vec<Row> {
        let columns = self.server().run(&format!(
            "SELECT string_agg(format(CASE WHEN atttypid IN (20, 21, 23) OR format_type(atttypid, atttypmod) = 'numeric(20,0)' THEN '%I' \
             WHEN atttypid = 17 THEN 'encode(%1$I, ''base64'') %1$I' WHEN atttypid = 1184 THEN '%1$I::timestamp::text %1$I' \
             ELSE '%1$I::text' END, attname), ',') FROM pg_attribute WHERE attrelid = to_regclass('{}') AND attnum > 0 AND NOT attisdropped",
            quoted(target)
        ));
        if columns.is_empty() {
            return Vec::new();
        }
        let rows = self
            .server()
            .run(&format!("SELECT to_json(r) FROM (SELECT {columns} FROM {}) r", quoted(target)));
        rows.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    fn load(&self, target: &TableName, rows: &[(u32, u32)]) {
        let rows = Vec::from_iter(rows.iter().map(|(id, n)| format!("({id}, {n})"))).join(",");
        self.server().run(&format!(
            "CREATE SCHEMA {}; CREATE TABLE {target} (id int PRIMARY KEY, n int); INSERT INTO {target} VALUES {rows}",
            target.database
        ));
    }

    fn delete(&self, target: &TableName) {
        self.server().run(&format!("DROP TABLE {}", quoted(target)));
    }

    fn back_up(&self) -> impl FnOnce() {
        let each = |sql: &str| {
            for table in ["jobs", "tables"] {
                self.server().run(&sql.replace('@', &format!("{}.{table}", self.state_schema)));
            }
        };
        each("CREATE TABLE @_backup AS TABLE @");
        move || each("DELETE FROM @; INSERT INTO @ TABLE @_backup; DROP TABLE @_backup")
    }

    fn reject(&self, target: &TableName) -> Rejection {
        self.server().run(&format!("ALTER TABLE {target} ADD CHECK (note <> 'b')"));
        Rejection { value: "'b'", reason: "violates check constraint" }
    }

    fn subject(&self, name: &str, routes: Routes, _: u64) -> Database {
        let (mut target, mut options) = (Target::new(SERVER.url()), Options::default());
        target.routes = routes;
        options.state_schema = format!("{name}_state");
        Database {
            state_schema: options.state_schema.clone(),
            destination: Postgres::new(target, options).unwrap(),
        }
    }

    /// PostgreSQL leaves out the zeros at the end of a time's fraction.
    fn format(text: String) -> String {
        let is_time = text.as_bytes().get(13) == Some(&b':') && text.as_bytes().get(19) == Some(&b'.');
        if is_time { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
    }

    fn watch(&self, target: &TableName, _: Option<u32>) -> impl FnOnce() {
        let before = self.identity(target);
        move || assert_eq!(self.identity(target), before, "{target} was replaced")
    }

    fn assert_tidy(&self) {
        let sql =
            format!("SELECT tablename FROM pg_tables WHERE schemaname = '{}' ORDER BY 1", self.state_schema);
        assert_eq!(self.server().run(&sql), "jobs\ntables");
    }
}

/// Reads the sink back for the simulator's contract, with no help from the sink.
pub struct Database {
    destination: Postgres,
    state_schema: String,
}

impl Subject for Database {
    type Sink = PostgresSink;

    fn connect(&self) -> Result<PostgresSink> {
        Ok(self.destination.sink())
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        let (reader, connection) =
            tokio_postgres::connect(&SERVER.url(), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let state = &self.state_schema;
        // A snapshot does not cover DDL, so no batch may be committed meanwhile.
        reader
            .batch_execute(&format!(
                "BEGIN; LOCK {state}.tables IN SHARE MODE; LOCK {state}.jobs IN SHARE MODE"
            ))
            .await
            .unwrap();
        let batch = reader.query_one(&format!("SELECT max(batch) FROM {state}.jobs"), &[]).await.unwrap();
        for record in reader.query(&format!("SELECT record FROM {state}.tables"), &[]).await.unwrap() {
            let record: serde_json::Value = serde_json::from_str(record.get(0)).unwrap();
            let (home, copy) = match &record["staged"] {
                _ if record["stage"] == "stale" => continue,
                serde_json::Value::Null => (&record["shown"]["target"], &record["shown"]),
                staged => (&staged[0], &staged[1]),
            };
            let origin = copy["place"]["origin"].as_str().unwrap();
            let own = if copy["place"]["merge"].is_null() {
                "TRUE".to_owned()
            } else {
                format!("_origin = '{origin}'")
            };
            let columns = copy["layout"]["columns"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|column| column[0] != "\"_origin\"");
            let names = Vec::from_iter(
                columns.clone().map(|column| format!("{}::text", column[0].as_str().unwrap())),
            );
            let sql = format!("SELECT {} FROM {} WHERE {own}", names.join(","), home.as_str().unwrap());
            for row in reader.query(&sql, &[]).await.unwrap() {
                let values =
                    columns.clone().enumerate().map(|(at, column)| match row.get::<_, Option<&str>>(at) {
                        None => Value::Null,
                        Some(text) if column[1] == "text" => Value::Text(text),
                        Some(digits) => Value::Int(digits.parse().unwrap()),
                    });
                contents.add(origin, values);
            }
        }
        batch.get::<_, Option<&str>>(0).map(str::parse).transpose()
    }
}
