//! The aliases through which a run writes, one for each of its tables.
//!
//! Removing one fences that run out. It also goes when its index is deleted, and then the server cannot make an index of
//! that name by itself, since the name has a capital letter. `require_alias` would not do, as it ignores deletes.

use plimsoll_engine::{Result, Run, TableName};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::client::Client;
use crate::names::digest;

pub(crate) struct Alias {
    pub(crate) name: String,
    pub(crate) index: String,
}

const PREFIX: &str = "Plimsoll-";

fn job_prefix(job: u64) -> String {
    format!("{PREFIX}{job:016x}-")
}

pub(crate) fn is_of_a_run(name: &str) -> bool {
    name.starts_with(PREFIX)
}

pub(crate) fn suffix(table: &TableName, uuid: &str) -> String {
    digest(&json!([table.database, table.table, uuid]).to_string())[..16].to_owned()
}

pub(crate) fn name(run: &Run, table: &TableName, uuid: &str) -> String {
    format!("{}{}-{}", job_prefix(run.job()), run.epoch(), suffix(table, uuid))
}

/// Matches those of one run.
pub(crate) fn pattern(run: &Run) -> String {
    format!("{}{}-*", job_prefix(run.job()), run.epoch())
}

impl Alias {
    pub(crate) fn epoch(&self) -> Option<u64> {
        self.name.split('-').nth(2)?.parse().ok()
    }
}

/// Those of all the job's runs.
pub(crate) async fn list(client: &Client, job: u64) -> Result<Vec<Alias>> {
    // With no index named, OpenSearch would want the right to see the aliases of every index.
    let path = format!("/{0}*/_alias/{0}*?expand_wildcards=all", job_prefix(job));
    let indexes: Map<String, Value> = client.call(Method::GET, &path, &Value::Null).await?.parse()?;
    let all = indexes.iter().flat_map(|(index, found)| {
        let names = found["aliases"].as_object().into_iter().flat_map(Map::keys);
        names.map(|name| Alias { name: name.clone(), index: index.clone() })
    });
    Ok(all.collect())
}

/// Removes those whose names end like this.
pub(crate) async fn remove(client: &Client, job: u64, suffix: &str) -> Result<()> {
    let mut found = list(client, job).await?;
    found.retain(|alias| alias.name.ends_with(suffix));
    change(client, &[], &found).await
}

/// Does it all in one step, and returns once every node knows.
pub(crate) async fn change(client: &Client, added: &[Alias], removed: &[Alias]) -> Result<()> {
    let action = |verb: &str, alias: &Alias| json!({verb: {"index": alias.index, "alias": alias.name}});
    let removals = removed.iter().map(|alias| action("remove", alias));
    apply(client, removals.chain(added.iter().map(|alias| action("add", alias))).collect()).await
}

/// The same, for any actions.
pub(crate) async fn apply(client: &Client, actions: Vec<Value>) -> Result<()> {
    if actions.is_empty()
        || client.post("/_aliases", &json!({"actions": actions})).await?["acknowledged"] == true
    {
        return Ok(());
    }
    Err(client.outage("some node has not taken a change of aliases"))
}
