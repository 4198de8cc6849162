//! Reads the sink back for the simulator's contract, with no help from the sink.

use mysql_async::prelude::Queryable;
use mysql_async::{Conn, OptsBuilder};
use plimsoll_engine::{BatchId, Result, Value};
use plimsoll_kit::{Destination, Routes, Target};
use plimsoll_mysql_sink::{MySql, MySqlSink, Options};
use plimsoll_sim::{Contents, Subject};

use super::{server, url};

pub struct Database {
    destination: MySql,
    state: String,
    url: String,
}

impl Database {
    pub fn new(name: &str, routes: Routes) -> Self {
        let url = url(server());
        let state = format!("{name}_state");
        let (mut target, mut options) = (Target::new(&url), Options::default());
        target.routes = routes;
        options.state_database = state.clone();
        Self { destination: MySql::new(target, options).unwrap(), state, url }
    }
}

impl Subject for Database {
    type Sink = MySqlSink;

    fn connect(&self) -> Result<MySqlSink> {
        Ok(self.destination.sink())
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        // A crash may drop this call midway, and leave its connection unfit for another.
        let mut reader = Conn::new(OptsBuilder::from_opts(&*self.url).prefer_socket(false)).await.unwrap();
        let state = &self.state;
        reader.query_drop("SET NAMES utf8mb4; START TRANSACTION WITH CONSISTENT SNAPSHOT").await.unwrap();
        let batches: Vec<Option<String>> =
            reader.query(format!("SELECT batch FROM {state}.jobs")).await.unwrap();
        let records: Vec<String> =
            reader.query(format!("SELECT record FROM {state}.holdings")).await.unwrap();
        for record in records {
            let record: serde_json::Value = serde_json::from_str(&record).unwrap();
            let text = |path| record.pointer(path).unwrap().as_str().unwrap();
            let home = match text("/stage") {
                "stale" => continue,
                "filling" => format!("{state}.{}", text("/id")),
                "live" => format!("{}.{}", text("/target/database"), text("/target/table")),
                other => panic!("a table is left {other}"),
            };
            let origin = text("/place/origin");
            let own = if record["place"]["merge"].is_null() {
                "TRUE".to_owned()
            } else {
                format!("_origin = '{origin}'")
            };
            let columns = record["table"]["columns"].as_array().unwrap();
            let names =
                Vec::from_iter(columns.iter().map(|column| column["name"].as_str().unwrap())).join(",");
            let rows: Vec<mysql_async::Row> =
                reader.query(format!("SELECT {names} FROM {home} WHERE {own}")).await.unwrap();
            for row in rows {
                let cells =
                    Vec::from_iter((0..row.len()).map(|place| row.get::<Option<String>, _>(place).unwrap()));
                let values = cells.iter().zip(columns).map(|(cell, column)| match cell {
                    None => Value::Null,
                    Some(digits) if column["sql_type"] == "int" => Value::Int(digits.parse().unwrap()),
                    Some(text) => Value::Text(text),
                });
                contents.add(origin, values);
            }
        }
        reader.query_drop("COMMIT").await.unwrap();
        reader.disconnect().await.unwrap();
        batches.into_iter().flatten().next().map(|batch| batch.parse()).transpose()
    }
}
