//! One bulk request, sent until each of its items has had an answer that is final.

use std::ops::Range;
use std::sync::Arc;

use plimsoll_engine::{ErrorKind, Result, TableName};
use plimsoll_kit::rejected;
use plimsoll_kit::sink::refusal;
use reqwest::Method;
use serde::Deserialize;

use crate::client::{BACKOFF, CONFLICT, Client, SYSTEM, ServerError, TOO_LARGE, TOO_MANY};
use crate::codec::Codec;
use crate::record::TargetIndex;
use crate::versions::Conflicts;

/// A request waits for its shards far less long than the server remembers a deleted document.
const PATH: &str = "/_bulk?timeout=20s&filter_path=items.*.status,items.*.error";

/// Where and how one table is written.
pub(crate) struct Output {
    pub(crate) codec: Codec,
    pub(crate) alias: String,
    /// The index's uuid, if other shards there make their ids in the same way.
    pub(crate) shared_index: Option<String>,
    /// Whether rows that the server rejects are left out.
    pub(crate) ignores_rejections: bool,
}

/// The write or the delete of one document.
pub(crate) struct Item {
    pub(crate) output: Arc<Output>,
    pub(crate) id: String,
    pub(crate) version: u64,
    pub(crate) lines: Vec<u8>,
    /// Where among those the document is.
    pub(crate) source: Range<usize>,
}

#[derive(Deserialize)]
struct Answers {
    items: Vec<Answer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Index(Outcome),
    Delete(Outcome),
}

#[derive(Deserialize)]
struct Outcome {
    status: u16,
    error: Option<ServerError>,
}

impl Output {
    /// One that is only for documents that a search has found, and so needs no schema.
    pub(crate) fn by_id(table: &TableName, target: &TargetIndex, alias: String) -> Arc<Self> {
        let codec = Codec::without_columns(table, &target.place);
        Arc::new(Self { codec, alias, shared_index: None, ignores_rejections: false })
    }
}

impl Item {
    pub(crate) fn reject(&self, reason: impl std::fmt::Display) -> Result<()> {
        let Output { codec, ignores_rejections, .. } = &*self.output;
        if *ignores_rejections {
            return Ok(());
        }
        let source = serde_json::from_slice(&self.lines[self.source.clone()]).unwrap_or_default();
        if let Some(row) = codec.read(&self.id, &source) {
            return Err(rejected(SYSTEM, &codec.table, row.as_row(), reason));
        }
        let name = &codec.table.name;
        let cause = format!("{SYSTEM} rejects the document {:?} of {name}: {reason}", self.id);
        Err(refusal(cause).with_parking_of(name, "make the sink accept it"))
    }
}

/// Whether the request alone is more than the memory that a node allows for writes, so that waiting would not help.
fn exceeds_pressure_limit(why: &ServerError) -> bool {
    let limit = why
        .number_after("max_coordinating_and_primary_bytes=")
        .or(why.number_after("max_coordinating_bytes="));
    limit.zip(why.number_after("coordinating_operation_bytes=")).is_some_and(|(limit, own)| own > limit)
}

/// Sends `items`, of which no two are about one document, so their order does not matter.
pub(crate) async fn send(client: &Client, items: Vec<Item>) -> Result<Conflicts> {
    let mut waiting = vec![items];
    let mut conflicts = Conflicts::default();
    let mut backoff = BACKOFF;
    while let Some(mut items) = waiting.pop() {
        let body = Vec::from_iter(items.iter().map(|item| &item.lines[..])).concat();
        let reply = client.send(Method::POST, PATH, body, usize::MAX).await?;
        if [TOO_LARGE, TOO_MANY].contains(&reply.status) {
            let why = reply.error();
            let is_too_large = reply.status == TOO_LARGE || exceeds_pressure_limit(&why);
            if let ([item], true) = (&items[..], is_too_large) {
                item.reject(format_args!(
                    "its {} bytes are more than a request may have{why}",
                    item.lines.len()
                ))?;
                continue;
            }
            if !is_too_large {
                client.pause(&mut backoff, &why).await?;
            }
            // A smaller request may get through where this one never would.
            waiting.extend((items.len() > 1).then(|| items.split_off(items.len() / 2)));
            waiting.push(items);
            continue;
        }
        let Answers { items: answers } = reply.parse()?;
        if answers.len() != items.len() {
            return Err(reply.unexpected());
        }
        let count = items.len();
        let mut again = Vec::new();
        let mut busy = None;
        for (item, Answer::Index(outcome) | Answer::Delete(outcome)) in items.into_iter().zip(answers) {
            match outcome {
                // The delete of a document that is not there has the status 404, and no error.
                Outcome { error: None, .. } => {}
                Outcome { status: TOO_MANY, error } => {
                    again.push(item);
                    busy = error;
                }
                Outcome { status, error: Some(why) } => {
                    handle_error(client, &item, status, &why, &mut conflicts)?
                }
            }
        }
        if again.len() < count {
            backoff.reset();
        }
        if let Some(why) = busy {
            client.pause(&mut backoff, &why).await?;
            waiting.push(again);
        }
    }
    Ok(conflicts)
}

fn handle_error(
    client: &Client,
    item: &Item,
    status: u16,
    why: &ServerError,
    conflicts: &mut Conflicts,
) -> Result<()> {
    let table = &item.output.codec.table.name;
    match (status, &*why.kind, why.number_after("current version [")) {
        (CONFLICT, _, Some(found)) => conflicts.add(item.version, found),
        (_, "invalid_index_name_exception" | "index_not_found_exception", _) => {
            return Err(client
                .outage(format_args!("the index of {table} was deleted, or another run has taken it over")));
        }
        (400, kind, _) if kind != "index_closed_exception" => item.reject(format_args!("{kind}{why}"))?,
        _ => {
            let error = client.refusal(status, why, &format!("the document {:?} of {table}", item.id));
            if !item.output.ignores_rejections || error.kind() == ErrorKind::Outage && status != 500 {
                return Err(error);
            }
        }
    }
    Ok(())
}
