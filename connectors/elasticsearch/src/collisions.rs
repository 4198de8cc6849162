//! Keeps shards whose ids leave out the origin from overwriting or deleting each other's documents.
//!
//! The user has said that no two of them have the same key. But a row may move from one to another, and the user may be
//! wrong. So the sink looks up a document's origin before it writes there.

use std::collections::{BTreeMap, HashSet};

use plimsoll_engine::Result;
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_kit::sink::CopyState;
use serde_json::{Value, json};

use crate::bulk::Item;
use crate::client::Client;
use crate::names::MARK_FIELD;
use crate::record::{TableRecord, mark_prefix};

const LOOKUP_DOCUMENTS: usize = 1000;

/// Tells a job's current documents from those of copies that it has given up.
pub(crate) struct Marks {
    prefix: String,
    pub(crate) current: HashSet<String>,
}

impl Marks {
    pub(crate) fn new(job: u64, tables: &[TableRecord]) -> Self {
        let current =
            tables.iter().filter(|table| table.stage != CopyState::Stale).map(|table| table.mark.clone());
        Self { prefix: mark_prefix(job), current: current.collect() }
    }

    /// Whether `found` is due to be swept, or was written later in this batch and so is safe by its version.
    fn may_overwrite(&self, found: &Value, item: &Item) -> bool {
        let own = found["_source"][MARK_FIELD].as_str().filter(|mark| mark.starts_with(&self.prefix));
        own.is_some_and(|mark| {
            !self.current.contains(mark) || found["_version"].as_u64() > Some(item.version)
        })
    }
}

fn origin(item: &Item) -> &str {
    &item.output.codec.place.origin
}

/// Leaves of a round at most one write to each such document, and rejects a row whose id is another shard's.
pub(crate) async fn resolve(client: &Client, marks: &Marks, items: Vec<Item>) -> Result<Vec<Item>> {
    let mut passed = Vec::with_capacity(items.len());
    let mut groups = BTreeMap::<_, Vec<Item>>::new();
    for item in items {
        match &item.output.shared_index {
            Some(uuid) => groups.entry((uuid.clone(), item.id.clone())).or_default().push(item),
            None => passed.push(item),
        }
    }
    let mut groups = groups.into_values();
    while groups.len() > 0 {
        let some = Vec::from_iter(groups.by_ref().take(LOOKUP_DOCUMENTS));
        let docs = Vec::from_iter(
            some.iter().map(|group| json!({"_index": group[0].output.alias, "_id": group[0].id})),
        );
        let path = format!("/_mget?_source_includes={ORIGIN_COLUMN},{MARK_FIELD}");
        let answer = client.post(&path, &json!({"docs": docs})).await?;
        for (position, group) in some.into_iter().enumerate() {
            let found = &answer["docs"][position];
            if !found["found"].is_boolean() {
                return Err(client
                    .outage(format_args!("a document cannot be looked up: {}", found["error"]["reason"])));
            }
            passed.extend(choose(marks, found, group)?);
        }
    }
    Ok(passed)
}

/// `group` has each shard's last write to the document that was `found`.
fn choose(marks: &Marks, found: &Value, group: Vec<Item>) -> Result<Option<Item>> {
    let holder = found["_source"][ORIGIN_COLUMN].as_str();
    let (deletes, mut puts): (Vec<_>, Vec<_>) = group.into_iter().partition(|item| item.source.is_empty());
    let mut chosen = deletes.into_iter().rfind(|delete| holder.is_none_or(|holder| holder == origin(delete)));
    // The holder's own write comes first, and one that the server may be allowed to reject replaces no other.
    puts.sort_by_key(|put| (holder != Some(origin(put)), put.output.ignores_rejections));
    for put in puts {
        let rival = match &chosen {
            Some(other) if !other.source.is_empty() || put.output.ignores_rejections => Some(origin(other)),
            Some(_) => None,
            None => holder.filter(|holder| *holder != origin(&put) && !marks.may_overwrite(found, &put)),
        };
        match rival {
            Some(rival) => put
                .reject(format_args!("{rival} has that key too, which origin = \"column\" does not allow"))?,
            None => chosen = Some(put),
        }
    }
    Ok(chosen)
}
