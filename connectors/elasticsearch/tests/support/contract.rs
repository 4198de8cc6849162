//! The contract suite's view of the server. It reads the documents by itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use plimsoll_elasticsearch::{Elasticsearch, ElasticsearchSink, Options};
use plimsoll_engine::{
    BatchId, Column, Commit, Committing, Event, Holdings, Part, Result, Run, Sink, SinkInfo, Table,
    TableName, Value,
};
use plimsoll_kit::{Destination, Routes, Target};
use plimsoll_sim::{Contents, Subject};
use plimsoll_tests::OpenSearch;
use serde_json::json;

type Schemas = Arc<Mutex<BTreeMap<String, Arc<Table>>>>;

pub struct Indexes {
    prefix: String,
    routes: Routes,
    schemas: Schemas,
}

/// Notes the order of each table's columns, which documents do not have.
pub struct Noting(ElasticsearchSink, Schemas);

impl Indexes {
    /// The `routes` lead to indexes whose names begin with `prefix` and a dot.
    pub fn new(prefix: &str, routes: Routes) -> Self {
        Self { prefix: format!("{prefix}."), routes, schemas: Schemas::default() }
    }
}

impl Subject for Indexes {
    type Sink = Noting;

    fn connect(&self) -> Result<Noting> {
        let (mut target, mut options) = (Target::new(OpenSearch::shared().url()), Options::default());
        target.routes = self.routes.clone();
        // Batches must take several rounds of several requests.
        options.bulk_bytes = 1024;
        options.bulk_requests = 2;
        options.state_index = format!("{}state", self.prefix);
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
            let own_fields = 1 + usize::from(self.routes.place(&table.name).merge.is_some());
            let has_columns = table.columns.iter().all(|column| source.get(&column.name).is_some());
            if !has_columns || source.as_object().unwrap().len() != table.columns.len() + own_fields {
                // A crash may leave a document in its old shape. Anywhere else the oracle refuses this, as it is no row.
                contents.add(&name, [Value::Text(&source.to_string())]);
                continue;
            }
            let value = |column: &Column| match &source[&column.name] {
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

    async fn begin_commit(&mut self, commit: &Commit) -> Result<Option<Committing>> {
        self.0.begin_commit(commit).await
    }

    async fn close(&mut self) -> Result<()> {
        self.0.close().await
    }
}
