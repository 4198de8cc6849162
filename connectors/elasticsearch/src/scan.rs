//! Searches that see every write so far, and every document, or else fail.

use std::collections::BTreeMap;

use plimsoll_engine::Result;
use reqwest::Method;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::client::{Client, TOO_LARGE, path};
use crate::record::TargetIndex;

const PAGE_DOCUMENTS: usize = 1000;
/// A scan that meets a longer page begins again with shorter ones.
const PAGE_MAX_BYTES: usize = 32 << 20;
const KEEP_FOR: &str = "10m";

/// A document's fields as they are written. Going through a number type could round them.
pub(crate) type Source<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
pub(crate) struct Hit {
    #[serde(rename = "_id")]
    pub(crate) id: String,
    #[serde(rename = "_routing")]
    pub(crate) routing: Option<String>,
    #[serde(rename = "_version")]
    pub(crate) version: u64,
    #[serde(rename = "_source")]
    source: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct Page {
    #[serde(rename = "_scroll_id")]
    scroll_id: Option<String>,
    timed_out: bool,
    #[serde(rename = "_shards")]
    shards: Value,
    hits: Hits,
}

#[derive(Deserialize)]
struct Hits {
    total: Total,
    hits: Vec<Hit>,
}

#[derive(Deserialize)]
struct Total {
    value: usize,
}

/// Reads the documents that match a query. It may give one twice.
pub(crate) struct Scan<'a> {
    client: &'a Client,
    index: &'a str,
    path: String,
    request: Value,
    page_documents: usize,
    /// With how many documents are yet to come.
    scroll: Option<(String, usize)>,
}

impl Hit {
    pub(crate) fn source(&self) -> Option<Source<'_>> {
        serde_json::from_str(self.source.as_ref()?.get()).ok()
    }

    /// The document as it is, on one line.
    pub(crate) fn line(&self) -> Vec<u8> {
        self.source.iter().flat_map(|source| source.get().bytes()).filter(|byte| *byte != b'\n').collect()
    }
}

pub(crate) fn has(field: &str) -> Value {
    json!({"exists": {"field": field}})
}

pub(crate) fn term(field: &str, value: &str) -> Value {
    json!({"term": {field: value}})
}

/// Matches what `query`, or each of a list of queries, does, and `excluded` does not.
pub(crate) fn except(query: Value, excluded: Value) -> Value {
    json!({"bool": {"filter": query, "must_not": excluded}})
}

fn check_whole(client: &Client, index: &str, shards: &Value, timed_out: bool) -> Result<()> {
    match shards["failed"] == 0 && shards["successful"] == shards["total"] && !timed_out {
        true => Ok(()),
        false => Err(client.outage(format_args!("some shards of {index} do not answer"))),
    }
}

async fn refresh(client: &Client, index: &str) -> Result<()> {
    let shards = client.post(&path(index, "/_refresh"), &Value::Null).await?["_shards"].take();
    // Replicas that no node holds count towards the total. A primary that is yet to start fails the search.
    match shards["failed"] == 0 && shards["successful"] != 0 {
        true => Ok(()),
        false => Err(client.outage(format_args!("some shards of {index} cannot be refreshed"))),
    }
}

pub(crate) async fn count(client: &Client, index: &str, query: &Value) -> Result<u64> {
    refresh(client, index).await?;
    let reply = client.call(Method::POST, &path(index, "/_count"), &json!({"query": query})).await?;
    let answer: Value = reply.parse()?;
    check_whole(client, index, &answer["_shards"], false)?;
    answer["count"].as_u64().ok_or_else(|| reply.unexpected())
}

impl<'a> Scan<'a> {
    /// `index` is a name or an alias of the target's.
    pub(crate) async fn start(
        client: &'a Client,
        index: &'a str,
        target: &TargetIndex,
        query: Value,
        has_source: bool,
    ) -> Result<Self> {
        refresh(client, index).await?;
        let preference = if target.has_late_replicas { "&preference=_primary" } else { "" };
        let path = path(
            index,
            &format!("/_search?scroll={KEEP_FOR}&allow_partial_search_results=false{preference}"),
        );
        let request = json!({"query": query, "sort": ["_doc"], "_source": has_source, "version": true});
        Ok(Self { client, index, path, request, page_documents: PAGE_DOCUMENTS, scroll: None })
    }

    /// The next documents, until there are no more.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Hit>>> {
        loop {
            self.request["size"] = self.page_documents.into();
            let (path, body) = match &self.scroll {
                None => (&*self.path, self.request.clone()),
                Some((_, 0)) => {
                    self.end().await;
                    return Ok(None);
                }
                Some((id, _)) => ("/_search/scroll", json!({"scroll": KEEP_FOR, "scroll_id": id})),
            };
            let limit_bytes = if self.page_documents > 1 { PAGE_MAX_BYTES } else { usize::MAX };
            let reply = self.client.call_within(Method::POST, path, &body, limit_bytes).await?;
            if reply.status != TOO_LARGE || self.page_documents == 1 {
                return self.take(reply.parse()?).map(Some);
            }
            self.end().await;
            self.page_documents /= 10;
        }
    }

    fn take(&mut self, Page { scroll_id, timed_out, shards, hits }: Page) -> Result<Vec<Hit>> {
        check_whole(self.client, self.index, &shards, timed_out)?;
        let left = self.scroll.as_ref().map_or(hits.total.value, |(_, left)| *left);
        // A page that was refused may have moved the scroll on all the same.
        let Some(left) = left.checked_sub(hits.hits.len()).filter(|left| *left == 0 || !hits.hits.is_empty())
        else {
            return Err(self.client.outage(format_args!("a search of {} has lost its position", self.index)));
        };
        self.scroll = Some((scroll_id.unwrap_or_default(), left));
        Ok(hits.hits)
    }

    /// A scroll that cannot be ended expires.
    async fn end(&mut self) {
        if let Some((id, _)) = self.scroll.take() {
            let body = json!({"scroll_id": id}).to_string();
            drop(self.client.send(Method::DELETE, "/_search/scroll", body.into(), usize::MAX).await);
        }
    }
}
