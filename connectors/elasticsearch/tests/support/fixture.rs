//! The sink, as the conformance suite sees it.

use plimsoll_conformance::{Fixture, Rejection};
use plimsoll_engine::TableName;
use plimsoll_kit::Routes;
use plimsoll_tests::{OpenSearch, Row};
use serde_json::json;

use super::contract::Indexes;

pub struct SearchFixture {
    own_server: Option<OpenSearch>,
    state_index: String,
}

impl SearchFixture {
    fn search(&self) -> &OpenSearch {
        self.own_server.as_ref().unwrap_or_else(|| OpenSearch::shared())
    }

    /// The target's own name, which is another once it has been rebuilt.
    fn index(&self, target: &TableName) -> Option<String> {
        let found = self.search().call("GET", &format!("/{target}?ignore_unavailable=true"), json!(null));
        found.as_object().unwrap().keys().next().cloned()
    }
}

impl Fixture for SearchFixture {
    const SEEDS: u64 = 8;
    const TAKES_KEYLESS_TABLES: bool = false;

    type Subject = Indexes;

    fn start(name: &str) -> Self {
        OpenSearch::shared();
        Self { own_server: None, state_index: format!("{name}-state") }
    }

    fn start_alone(name: &str) -> Self {
        Self { own_server: Some(OpenSearch::start(&[])), state_index: format!("{name}-state") }
    }

    fn restart(&mut self) {
        let search = self.own_server.as_mut().unwrap();
        search.kill();
        search.launch();
    }

    /// Batches must take several requests.
    fn config(&self) -> String {
        let url = self.search().url();
        format!(
            "kind = 'elasticsearch'\nurl = '{url}'\nstate_index = '{}'\nbulk_bytes = 8000",
            self.state_index
        )
    }

    fn rows(&self, target: &TableName) -> Vec<Row> {
        self.index(target).map(|index| super::rows(self.search(), &index)).unwrap_or_default()
    }

    fn load(&self, target: &TableName, rows: &[(u32, u32)]) {
        for (id, n) in rows {
            self.search().call("PUT", &format!("/{target}/_doc/{id}"), json!({"id": id, "n": n}));
        }
    }

    fn delete(&self, target: &TableName) {
        self.search().call("DELETE", &format!("/{}", self.index(target).unwrap()), json!(null));
    }

    fn back_up(&self) -> impl FnOnce() {
        let records = self.search().documents(&self.state_index);
        move || {
            for (id, record) in records {
                self.search().call("PUT", &format!("/{}/_doc/{id}", self.state_index), record.into());
            }
        }
    }

    fn reject(&self, _: &TableName) -> Rejection {
        Rejection { value: "REPEAT('x', 9000000)", reason: "more than a request may have" }
    }

    fn subject(&self, name: &str, routes: Routes, _: u64) -> Indexes {
        Indexes::new(name, routes)
    }

    /// A document that is written again gets another version.
    fn watch(&self, target: &TableName, unchanged_id: Option<u32>) -> impl FnOnce() {
        let path = unchanged_id.map(|id| format!("/{target}/_doc/{id}"));
        let version =
            move || path.as_ref().map(|path| self.search().call("GET", path, json!(null))["_version"].take());
        let before = version();
        move || assert_eq!(version(), before, "in {target}")
    }
}
