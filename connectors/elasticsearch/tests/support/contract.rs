//! The contract suite's view of the server. It reads the documents by itself.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use plimsoll_elasticsearch::{Elasticsearch, ElasticsearchSink, Options};
use plimsoll_engine::{
    BatchId, Column, Commit, Event, Holdings, Part, Result, Run, Sink, SinkInfo, Table, TableName,
    UniqueIndex, Value,
};
use plimsoll_kit::{Destination, Route, Routes, Target};
use plimsoll_sim::{Contents, Contract, Subject};
use plimsoll_tests::OpenSearch;
use serde_json::json;

type Schemas = Arc<Mutex<BTreeMap<String, Arc<Table>>>>;

struct Indexes {
    prefix: String,
    is_merged: bool,
    schemas: Schemas,
}

/// Notes the order of each table's columns, which documents do not have.
struct Noting(ElasticsearchSink, Schemas);

/// Runs the suite with an index for each table, or with one for all. The tables have keys, as this sink demands.
pub fn check(seeds: u64, is_merged: bool) {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let table = |(number, key_type)| {
        let columns = [("k", key_type), ("seat", "int"), ("version", "int"), ("note", "text")];
        let columns = columns.map(|(name, sql_type)| Column::new(name, sql_type, name == "note")).into();
        Table::new(TableName::new("sim", format!("t{number}")), columns, UniqueIndex::new("PRIMARY", vec![0]))
    };
    let contract =
        Contract::new().seeds(seeds).tables([(0, "varchar(8)"), (1, "int"), (2, "bigint")].map(table));
    let subject = async || {
        let prefix = format!("contract-{}-", COUNT.fetch_add(1, Ordering::Relaxed));
        Indexes { prefix, is_merged, schemas: Schemas::default() }
    };
    OpenSearch::shared();
    tokio::runtime::Runtime::new().unwrap().block_on(contract.check(subject)).unwrap();
}

impl Subject for Indexes {
    type Sink = Noting;

    fn connect(&self) -> Result<Noting> {
        let (mut target, mut options) = (Target::new(OpenSearch::shared().url()), Options::default());
        let to = format!("{}{}", self.prefix, if self.is_merged { "all" } else { "{table}" });
        target.routes = Routes::new(None, vec![Route::new("sim.*", &to)?])?;
        // Batches must take several waves of several requests.
        (options.state_index, options.bulk_bytes, options.bulk_requests) =
            (format!("{}state", self.prefix), 1024, 2);
        Ok(Noting(Elasticsearch::new(target, options)?.sink(), Arc::clone(&self.schemas)))
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        let (search, prefix) = (OpenSearch::shared(), &self.prefix);
        search.call("POST", &format!("/{prefix}*/_refresh"), json!(null));
        let found = search.call("GET", &format!("/{prefix}*/_search?size=2000"), json!(null));
        let hits = found["hits"]["hits"].as_array().unwrap().iter();
        let (state, documents): (Vec<_>, Vec<_>) =
            hits.partition(|hit| hit["_index"] == format!("{prefix}state"));
        let job = state.iter().find(|hit| hit["_id"].as_str().unwrap().starts_with("job-")).unwrap();
        let record = &job["_source"]["record"];
        for hit in documents {
            let (index, source) = (hit["_index"].as_str().unwrap(), &hit["_source"]);
            // One that was rebuilt has a suffix.
            let index = &index[..prefix.len() + index[prefix.len()..].split('-').next().unwrap().len()];
            let name = source["_origin"].as_str().map_or(index.replace(prefix, "sim."), String::from);
            let entry = record["tables"]
                .as_array()
                .unwrap()
                .iter()
                .find(|own| own["site"]["place"]["origin"] == name);
            let is_old = entry.is_some_and(|entry| {
                entry["stage"] == "stale"
                    || entry["stage"] == "copying" && entry["mark"] != source["_plimsoll"]
            });
            if is_old {
                continue;
            }
            let table = Arc::clone(&self.schemas.lock().unwrap()[&name]);
            let own_fields = 1 + usize::from(self.is_merged);
            assert_eq!(source.as_object().unwrap().len(), table.columns.len() + own_fields, "{source}");
            let value = |column: &Column| match source.get(&column.name).unwrap() {
                serde_json::Value::Null => Value::Null,
                serde_json::Value::String(text) => Value::Text(text),
                number => Value::Int(number.as_i64().unwrap()),
            };
            contents.add(&name, table.columns.iter().map(value));
        }
        Ok(serde_json::from_value(record["batch"].clone()).unwrap())
    }
}

impl Sink for Noting {
    fn info(&self) -> SinkInfo {
        self.0.info()
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.0.open(run).await
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.0.waive(tables);
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        self.0.read_back(holdings).await
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        for event in part.events() {
            let table = match event {
                Event::Schema(table) => table,
                Event::Reshape(reshape) => reshape.after(),
                _ => continue,
            };
            self.1.lock().unwrap().insert(table.name.to_string(), Arc::clone(table));
        }
        self.0.write(part).await
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.0.commit(commit).await
    }

    async fn close(&mut self) -> Result<()> {
        self.0.close().await
    }
}
