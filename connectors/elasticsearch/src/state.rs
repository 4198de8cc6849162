//! The documents of the state index. One is replaced only by whoever has read its latest version.

use plimsoll_engine::{Error, ErrorKind, Result};
use reqwest::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::client::{CONFLICT, NOT_FOUND, escape};
use crate::destination::Cluster;
use crate::index::Index;

/// The version of the records, and of the ids, marks and aliases that go with them.
pub(crate) const FORMAT: u64 = 1;

/// Which version of a document was read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Revision {
    seq_no: u64,
    primary_term: u64,
}

pub(crate) fn decode<T: DeserializeOwned>(id: &str, source: &Value) -> Result<T> {
    if let Some(format) = source["format"].as_u64().filter(|format| *format != FORMAT) {
        let cause =
            format!("the sink's record {id} has format {format}, and this release reads format {FORMAT}");
        return Err(
            Error::new(ErrorKind::Sink, cause).with_remedy("use the release that wrote it, or a later one")
        );
    }
    T::deserialize(&source["record"]).map_err(|why| {
        Error::new(ErrorKind::Sink, format!("the sink's record {id} is damaged: {why}")).needing_new_copy()
    })
}

impl Cluster {
    /// Makes the state index, which must not make fields of what it stores.
    pub(crate) async fn prepare_state(&self) -> Result<()> {
        let (name, mappings) = (&self.options.state_index, json!({"dynamic": false}));
        let settings =
            json!({"number_of_shards": 1, "auto_expand_replicas": "0-2", "translog.durability": "request"});
        let index =
            match Index::ensure(&self.client, name, &json!({"settings": settings, "mappings": mappings}))
                .await
            {
                // Elastic Cloud Serverless sees to all three itself.
                Err(error) if error.cause().contains("serverless mode") => {
                    Index::ensure(&self.client, name, &json!({"mappings": mappings})).await?
                }
                index => index?,
            };
        // The server makes it by itself if it is deleted under a running job.
        if index.mappings["dynamic"].is_null() {
            let path = format!("/{}/_mapping", escape(name));
            self.client.ask(Method::PUT, &path, &mappings, &format!("map the index {name}")).await?;
        }
        Ok(())
    }

    pub(crate) async fn load<T: DeserializeOwned>(&self, id: &str) -> Result<Option<(T, Revision)>> {
        let reply = self.client.call(Method::GET, &self.path(id), &Value::Null).await?;
        let is_absent =
            |body: Value| body["found"] == false || body["error"]["type"] == "index_not_found_exception";
        if reply.status == NOT_FOUND && serde_json::from_slice(&reply.body).is_ok_and(is_absent) {
            return Ok(None);
        }
        let doing = format!("read {id} from the index {}", self.options.state_index);
        let found: Value = self.client.parse(&reply, &doing)?;
        let revision = self.revision(&found, &doing)?;
        Ok(Some((decode(id, &found["_source"])?, revision)))
    }

    /// Returns `None`, and stores nothing, unless the document is still as it was `read`.
    pub(crate) async fn store(
        &self,
        id: &str,
        record: &(impl Serialize + Sync),
        read: Option<Revision>,
    ) -> Result<Option<Revision>> {
        let condition = read.map_or("op_type=create".to_owned(), |Revision { seq_no, primary_term }| {
            format!("if_seq_no={seq_no}&if_primary_term={primary_term}")
        });
        let (path, body) =
            (format!("{}?{condition}", self.path(id)), json!({"format": FORMAT, "record": record}));
        let reply = self.client.call(Method::PUT, &path, &body).await?;
        if reply.status == CONFLICT {
            return Ok(None);
        }
        let doing = format!("write {id} to the index {}", self.options.state_index);
        self.revision(&self.client.parse(&reply, &doing)?, &doing).map(Some)
    }

    fn path(&self, id: &str) -> String {
        format!("/{}/_doc/{}", escape(&self.options.state_index), escape(id))
    }

    fn revision(&self, answer: &Value, doing: &str) -> Result<Revision> {
        let numbers = answer["_seq_no"].as_u64().zip(answer["_primary_term"].as_u64());
        numbers
            .map(|(seq_no, primary_term)| Revision { seq_no, primary_term })
            .ok_or_else(|| self.client.strange(doing))
    }
}
