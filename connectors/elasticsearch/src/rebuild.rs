//! Gives fields other types. No server does that in place, so a copy of the index replaces it, in one step.
//!
//! The copy has the old index's identity, documents and versions, so no record changes, and a batch can be sent again
//! whether or not the swap took place. Until then the old index serves readers, and takes no writes. Its `_meta` names the
//! copy, and the job's next run deletes that before it lifts the block, so a replaced run has nothing left to swap in.

use std::sync::Arc;

use plimsoll_engine::{Error, Result, TableName};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::aliases::{self, Alias};
use crate::bulk::Output;
use crate::client::{Client, NOT_FOUND, path};
use crate::collisions::Marks;
use crate::fence::Fence;
use crate::index::{Index, WRITE_BLOCK};
use crate::pipeline::Pipeline;
use crate::record::{TargetIndex, mark_prefix};
use crate::scan::{self, Scan};
use crate::types::Types;
use crate::{mapping, names};

/// Leaves room in an index's name for a suffix.
const STEM_MAX_BYTES: usize = 240;
/// It keeps the copy out of searches by a pattern, which would find each document twice.
const HIDDEN: &str = "index.hidden";

/// Rebuilds the index of `table` with these `types`. The `generation` tells it from the run's other rebuilds.
pub(crate) async fn run(
    fence: &mut Fence,
    table: &TableName,
    target: &TargetIndex,
    types: &Types,
    generation: u64,
) -> Result<()> {
    let fields = Vec::from_iter(types.keys().map(String::as_str)).join(", ");
    let doing = format!("rebuilding the index {}, to change the type of {fields}", target.name);
    tracing::info!("{doing}");
    let alias = &fence.alias(table, target).await??;
    let client = &fence.cluster.client;
    let Err(error) = copy_and_swap(fence, table, target, types, generation).await else { return Ok(()) };
    if let Some(index) = Index::find(client, alias).await? {
        undo(client, fence.run.job(), &index, alias).await?;
    }
    Err(error.context(doing))
}

async fn copy_and_swap(
    fence: &Fence,
    table: &TableName,
    target: &TargetIndex,
    types: &Types,
    generation: u64,
) -> Result<()> {
    let Fence { cluster, run, .. } = fence;
    let client = &cluster.client;
    let alias = &fence.alias_name(table, &target.uuid);
    let describe =
        async || Index::find(client, alias).await?.ok_or_else(|| client.outage("the index is gone"));
    let old = describe().await?;
    old.check_fit(table)?;
    if old.has_setting(WRITE_BLOCK, "true") {
        return Err(client.blocked(&old.name));
    }
    let unique = json!([run.job(), run.epoch(), generation, old.name]).to_string();
    let stem =
        target.name.char_indices().take_while(|(at, _)| *at < STEM_MAX_BYTES - 4).map(|(_, char)| char);
    let name = format!("{}-{}", String::from_iter(stem), &names::digest(&unique)[..12]);
    let rebuild = json!({"job": mark_prefix(run.job()), "into": name});
    old.set_meta(client, alias, "rebuild", rebuild.clone()).await?;

    let mut mappings = old.mappings.clone();
    types.iter().for_each(|(field, kind)| mapping::retype(&mut mappings, field, kind));
    mappings["_meta"]["plimsoll"] = json!({"is_rebuilt": true});
    let mut settings = old.portable_settings();
    let was_hidden = settings.insert(HIDDEN.to_owned(), json!(true));
    let new = Index::ensure(client, &name, &json!({"settings": settings, "mappings": mappings})).await?;
    new.set_identity(client, &old.uuid).await?;
    let on_new = |alias: &String| Alias { name: alias.clone(), index: name.clone() };
    let output = Output::by_id(table, target, fence.alias_name(table, &name));
    // A template may have given it aliases.
    aliases::change(client, &[on_new(&output.alias)], &Vec::from_iter(new.aliases.keys().map(on_new)))
        .await?;

    if client.put(&path(alias, "/_block/write"), &Value::Null).await?["shards_acknowledged"] != true {
        return Err(client.outage("some shard has not stopped taking writes"));
    }
    let all = json!({"match_all": {}});
    let scan = Scan::start(client, alias, target, all.clone(), true).await?;
    let mut pipeline = Pipeline::new(Arc::clone(cluster), Marks::new(run.job(), &[]));
    pipeline.replace_all(scan, &output, |hit| Ok((hit.version, Some(hit.line())))).await?;
    let is_whole =
        scan::count(client, alias, &all).await? == scan::count(client, &output.alias, &all).await?;
    let old = describe().await?;
    if !is_whole || old.meta()["rebuild"] != rebuild || !old.has_setting(WRITE_BLOCK, "true") {
        return Err(client.outage("the index has changed while it was copied"));
    }
    client.put(&path(&name, "/_settings"), &json!({HIDDEN: was_hidden})).await?;
    aliases::apply(client, swap(&old, &name, &target.name, &output.alias)).await
}

/// Takes back a rebuild of the job's that did not reach its swap. `alias` is this run's.
pub(crate) async fn undo(client: &Client, job: u64, index: &Index, alias: &str) -> Result<()> {
    let rebuild = &index.meta()["rebuild"];
    let Some(copy) = rebuild["into"].as_str().filter(|_| rebuild["job"] == mark_prefix(job)) else {
        return Ok(());
    };
    // A late swap may make the copy the only index. The second action then fails, and the first with it.
    let actions = json!([
        {"remove_index": {"index": copy}},
        {"add": {"index": index.name, "alias": format!("{alias}-undone")}},
    ]);
    let reply = client.call(Method::POST, "/_aliases", &json!({"actions": actions})).await?;
    // No copy is swapped in without the block, and an account that may not make one gets no further than that.
    if reply.status != NOT_FOUND && index.has_setting(WRITE_BLOCK, "true") {
        let failed = |error: Error| format!("the unfinished index {copy} stays: {}", error.cause());
        reply.parse::<Value>().map_err(|error| client.outage(failed(error)))?;
    }
    client.put(&path(alias, "/_settings"), &json!({WRITE_BLOCK: null})).await?;
    index.set_meta(client, alias, "rebuild", Value::Null).await
}

/// The actions that delete `old`, and give its users' names for it to `new`. The job knows it as `known_as`.
fn swap(old: &Index, new: &str, known_as: &str, writer: &str) -> Vec<Value> {
    let mut names: Map<_, _> = old.aliases.clone();
    names.retain(|name, _| !aliases::is_of_a_run(name));
    if old.name == known_as || old.meta()["is_rebuilt"] != true {
        names.insert(old.name.clone(), json!({}));
    }
    let add = |(name, mut alias): (String, Value)| {
        alias["index"] = json!(new);
        alias["alias"] = json!(name);
        json!({"add": alias})
    };
    let removals =
        [json!({"remove_index": {"index": old.name}}), json!({"remove": {"index": new, "alias": writer}})];
    removals.into_iter().chain(names.into_iter().map(add)).collect()
}
