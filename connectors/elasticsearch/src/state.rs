//! The index in which jobs keep their records. One is replaced only by whoever has read its latest revision.

use plimsoll_engine::Result;
use plimsoll_kit::sink::read_record;
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::client::{CONFLICT, Client, NOT_FOUND, escape, path};
use crate::index::Index;

/// The version of the records, and of the ids, marks and aliases that go with them.
const FORMAT: u64 = 1;

#[derive(Debug)]
pub(crate) struct StateIndex {
    pub(crate) client: Client,
    pub(crate) name: String,
}

/// A record, as it was read or stored. One that does not exist has the default value, and no revision.
#[derive(Debug)]
pub(crate) struct Document<T> {
    id: String,
    pub(crate) value: T,
    pub(crate) revision: Option<Revision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(crate) struct Revision {
    _seq_no: u64,
    _primary_term: u64,
}

pub(crate) fn decode<T: DeserializeOwned>(id: &str, source: &Value) -> Result<T> {
    let format = source["format"].as_u64().unwrap_or(FORMAT);
    read_record(&format!("the sink's record {id}"), format, FORMAT, source["record"].to_string().as_bytes())
}

impl StateIndex {
    /// Makes the index, which must not make fields of what it stores.
    pub(crate) async fn create(&self) -> Result<()> {
        let mappings = json!({"dynamic": false});
        let settings =
            json!({"number_of_shards": 1, "auto_expand_replicas": "0-2", "translog.durability": "request"});
        let ensure = async |body| Index::ensure(&self.client, &self.name, &body).await;
        let index = match ensure(json!({"settings": settings, "mappings": mappings})).await {
            // Elastic Cloud Serverless sees to all three itself.
            Err(error) if error.cause().contains("serverless mode") => {
                ensure(json!({"mappings": mappings})).await?
            }
            index => index?,
        };
        // The server makes it by itself if it is deleted under a running job.
        if index.mappings["dynamic"].is_null() {
            self.client.put(&path(&self.name, "/_mapping"), &mappings).await?;
        }
        Ok(())
    }

    pub(crate) async fn load<T: DeserializeOwned + Default>(&self, id: String) -> Result<Document<T>> {
        let reply = self.client.call(Method::GET, &self.path(&id), &Value::Null).await?;
        let is_absent =
            |body: Value| body["found"] == false || body["error"]["type"] == "index_not_found_exception";
        if reply.status == NOT_FOUND && serde_json::from_slice(&reply.body).is_ok_and(is_absent) {
            return Ok(Document { id, value: T::default(), revision: None });
        }
        let revision = Some(reply.parse()?);
        Ok(Document { value: decode(&id, &reply.parse::<Value>()?["_source"])?, id, revision })
    }

    /// Returns false, and stores nothing, if somebody else has changed the document.
    pub(crate) async fn store(&self, document: &mut Document<impl Serialize>) -> Result<bool> {
        let condition = document.revision.map_or("op_type=create".to_owned(), |read| {
            format!("if_seq_no={}&if_primary_term={}", read._seq_no, read._primary_term)
        });
        let body = json!({"format": FORMAT, "record": document.value});
        let reply =
            self.client.call(Method::PUT, &format!("{}?{condition}", self.path(&document.id)), &body).await?;
        if reply.status != CONFLICT {
            document.revision = Some(reply.parse()?);
        }
        Ok(reply.status != CONFLICT)
    }

    fn path(&self, id: &str) -> String {
        path(&self.name, &format!("/_doc/{}", escape(id)))
    }
}
