//! Gives fields other types. No server does that in place, so a copy of the index takes its place, in one step.
//!
//! The copy has the old index's identity, documents and versions, so no record changes, and a batch can be sent again
//! whether or not the swap took place. Until then the old index serves readers, and takes no writes. Its note names the
//! copy, and the job's next run deletes that before it lifts the block, so a replaced run has nothing left to swap in.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::{ErrorKind, Result, Table, TableName};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::aliases::{self, Alias};
use crate::bulk::Outlet;
use crate::client::{NOT_FOUND, escape};
use crate::collisions::Marks;
use crate::index::{Index, WRITE_BLOCK};
use crate::layout::Layout;
use crate::pipeline::{Operation, Pipeline};
use crate::record::{Site, Stage, mark_prefix};
use crate::scan::{self, Scan};
use crate::session::Session;
use crate::types::Types;
use crate::{mapping, names};

/// Leaves room in an index's name for a suffix.
const STEM_MAX_BYTES: usize = 240;
/// It keeps the copy out of searches by a pattern, which would find each document twice.
const HIDDEN: &str = "index.hidden";

impl Session {
    /// Mends the indexes that lag behind their tables, as one does whose last odd shard was dropped.
    pub(crate) async fn retype_all(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        // The batch that is sent again may have changed types already.
        if self.record.is_partial {
            return Ok(());
        }
        let mut by_index = BTreeMap::<_, Vec<_>>::new();
        for table in tables {
            let entry = self.tables.get(&table.name).filter(|entry| entry.stage != Stage::Stale);
            if let Some(entry) = entry.filter(|entry| self.check_in_place(entry).is_ok()) {
                by_index.entry(entry.site.uuid.clone()).or_default().push((table, entry.site.clone()));
            }
        }
        for tables in by_index.values() {
            let tables = Vec::from_iter(tables.iter().map(|(table, site)| (*table, site)));
            let Some(index) = tables[0].1.index(&self.cluster).await? else { continue };
            match self.retype(&index, &tables).await {
                // The run may be about to park the table.
                Err(error) if error.kind() == ErrorKind::Sink => tracing::warn!("{error}"),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// Rebuilds `index` if searches would miss values of these tables. No write may be under way.
    pub(crate) async fn retype(&mut self, index: &Index, tables: &[(&Arc<Table>, &Site)]) -> Result<()> {
        let (types, (table, site)) = (self.cluster.wrong_fields(index, tables).await?, tables[0]);
        if types.is_empty() {
            return Ok(());
        }
        let (name, fields) = (&table.name, Vec::from_iter(types.keys().map(String::as_str)).join(", "));
        tracing::info!("rebuilding the index {}, to change the type of {fields}", site.name);
        let alias = self.alias(name, site).await??;
        if let Err(error) = self.rebuild(name, site, &alias, &types).await {
            if let Some(index) = Index::find(&self.cluster.client, &alias).await? {
                self.undo_rebuild(&index, &alias).await?;
            }
            return Err(error.context(format_args!(
                "rebuilding the index {}, to change the type of {fields}",
                site.name
            )));
        }
        // Every run's aliases have gone with the old index. Other jobs notice that, and open the sink again.
        let mut sites = BTreeMap::from([(name.clone(), site.clone())]);
        for entry in self.tables.values() {
            for own in entry.former.iter().chain([&entry.site]).filter(|own| own.uuid == site.uuid) {
                sites.entry(entry.name.clone()).or_insert_with(|| own.clone());
            }
        }
        for (table, _) in self.left.iter().filter(|(_, uuid)| *uuid == site.uuid) {
            self.aliases.remove(&self.alias_name(table, site));
        }
        self.attach(&Vec::from_iter(sites), &[]).await
    }

    async fn rebuild(&self, table: &TableName, site: &Site, alias: &str, types: &Types) -> Result<()> {
        let client = &self.cluster.client;
        let describe =
            async || Index::find(client, alias).await?.ok_or_else(|| client.outage("the index is gone"));
        let old = describe().await?;
        old.check_fit(table)?;
        if old.has_setting(WRITE_BLOCK, "true") {
            return Err(client.blocked(&old.name));
        }
        let unique = json!([self.run.job(), self.run.epoch(), self.generation, old.name]).to_string();
        let stem =
            site.name.char_indices().take_while(|(at, _)| *at < STEM_MAX_BYTES - 4).map(|(_, char)| char);
        let name = format!("{}-{}", String::from_iter(stem), &names::digest(&unique)[..12]);
        let rebuild = json!({"job": mark_prefix(self.run.job()), "into": name});
        old.set_note(client, alias, "rebuild", rebuild.clone()).await?;

        let (mut settings, mut mappings) = (old.portable_settings(), old.mappings.clone());
        types.iter().for_each(|(field, kind)| mapping::retype(&mut mappings, field, kind));
        mappings["_meta"]["plimsoll"] = json!({"is_rebuilt": true});
        let was_hidden = settings.insert(HIDDEN.to_owned(), json!(true));
        let new = Index::ensure(client, &name, &json!({"settings": settings, "mappings": mappings})).await?;
        new.set_identity(client, &old.uuid).await?;
        let on_new = |alias: &String| Alias { name: alias.clone(), index: name.clone() };
        let writer = aliases::name(self.run.job(), self.run.epoch(), table, &name);
        // A template may have given it aliases.
        aliases::change(client, &[on_new(&writer)], &Vec::from_iter(new.aliases.keys().map(on_new))).await?;

        let path = format!("/{}/_block/write", escape(alias));
        if client.ask(Method::PUT, &path, &Value::Null, "block writes").await?["shards_acknowledged"] != true
        {
            return Err(client.outage("some shard has not stopped taking writes"));
        }
        self.copy_documents(table, site, alias, &writer).await?;
        let all = json!({"match_all": {}});
        let is_whole = scan::count(client, alias, &all).await? == scan::count(client, &writer, &all).await?;
        let old = describe().await?;
        if !is_whole || old.note()["rebuild"] != rebuild || !old.has_setting(WRITE_BLOCK, "true") {
            return Err(client.outage("the index has changed while it was copied"));
        }
        let path = format!("/{}/_settings", escape(&name));
        client.ask(Method::PUT, &path, &json!({HIDDEN: was_hidden}), "show the new index").await?;
        aliases::apply(client, swap(&old, &name, &site.name, &writer)).await
    }

    async fn copy_documents(&self, table: &TableName, site: &Site, from: &str, to: &str) -> Result<()> {
        let layout = Layout::bare(table, &site.place);
        let outlet = Arc::new(Outlet { layout, alias: to.to_owned(), shared: None, is_waived: false });
        let mut pipeline = Pipeline::new(Arc::clone(&self.cluster), Marks::new(self.run.job(), &[]));
        let mut scan = Scan::start(&self.cluster.client, from, site, json!({"match_all": {}}), true).await?;
        while let Some(hits) = scan.next().await? {
            for hit in hits {
                let source = Some(hit.line());
                pipeline
                    .push(&outlet, hit.version, Operation::Found { id: hit.id, routing: hit.routing, source })
                    .await?;
            }
        }
        pipeline.drain().await.map(drop)
    }

    /// Takes back a rebuild of the job's that did not reach its swap. `alias` is this run's.
    pub(crate) async fn undo_rebuild(&self, index: &Index, alias: &str) -> Result<()> {
        let (client, rebuild) = (&self.cluster.client, &index.note()["rebuild"]);
        let Some(copy) = rebuild["into"].as_str().filter(|_| rebuild["job"] == mark_prefix(self.run.job()))
        else {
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
            let deleted = client.parse::<Value>(&reply, &format!("delete the unfinished index {copy}"));
            deleted.map_err(|error| client.outage(error.cause()))?;
        }
        let (path, doing) =
            (format!("/{}/_settings", escape(alias)), format!("lift the block on {}", index.name));
        client.ask(Method::PUT, &path, &json!({WRITE_BLOCK: null}), &doing).await?;
        index.set_note(client, alias, "rebuild", Value::Null).await
    }
}

/// The actions that delete `old`, and give its users' names for it to `new`. The job knows it as `known_as`.
fn swap(old: &Index, new: &str, known_as: &str, writer: &str) -> Vec<Value> {
    let mut names: Map<_, _> = old.aliases.clone();
    names.retain(|name, _| !aliases::is_of_a_run(name));
    if old.name == known_as || old.note()["is_rebuilt"] != true {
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
