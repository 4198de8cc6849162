//! An index as the cluster describes it.

use std::hash::{BuildHasher, RandomState};

use plimsoll_engine::{Error, Result, TableName};
use plimsoll_kit::sink::{finding, refusal};
use reqwest::Method;
use serde_json::{Map, Value, json};

use crate::client::{Client, NOT_FOUND, path};

pub(crate) const WRITE_BLOCK: &str = "index.blocks.write";
/// The beginnings of the settings that the server makes, or that tell of one index's past.
const UNPORTABLE_SETTINGS: &str = "uuid history. creation_date provided_name version. blocks. verified_ resize. shrink. \
    remote_store. routing.allocation.initial_recovery. lifecycle.indexing_complete";
/// The server's default, and what the sink's timeouts allow for.
const GC_DELETES_MIN_SECONDS: f64 = 60.0;

pub(crate) struct Index {
    /// Its own name, also if it was found by an alias.
    pub(crate) name: String,
    /// An index that is made again, or restored, has another. One that was rebuilt has that of the one before it.
    pub(crate) uuid: String,
    pub(crate) mappings: Value,
    settings: Value,
    pub(crate) aliases: Map<String, Value>,
    /// The alias by which it was found, if any.
    alias: Value,
}

impl Index {
    fn new(name: String, mut found: Value, alias: &str) -> Option<Self> {
        let found = found.as_object_mut()?;
        let mut take = |key: &str| found.remove(key).unwrap_or_else(|| json!({}));
        let (settings, mappings) = (take("settings"), take("mappings"));
        let Value::Object(aliases) = take("aliases") else { return None };
        let alias = aliases.get(alias).cloned().unwrap_or_default();
        let mut index = Self { name, uuid: String::new(), mappings, settings, aliases, alias };
        let own = index.server_uuid();
        let identity = &index.meta()["identity"];
        let given = identity["uuid"].as_str().filter(|_| identity["for"] == *own);
        index.uuid = given.map_or(own, str::to_owned);
        Some(index)
    }

    /// It is empty on Elastic Cloud Serverless, which hides it.
    fn server_uuid(&self) -> String {
        // A snapshot that is restored over a closed index keeps that index's uuid, and gets a new history.
        let parts = ["index.uuid", "index.history.uuid"].into_iter().filter_map(|key| self.setting(key));
        Vec::from_iter(parts).join(".")
    }

    /// What this sink keeps in the index's mapping.
    pub(crate) fn meta(&self) -> &Value {
        &self.mappings["_meta"]["plimsoll"]
    }

    /// Sets a key of that, by way of `name`, which may be an alias.
    pub(crate) async fn set_meta(&self, client: &Client, name: &str, key: &str, value: Value) -> Result<()> {
        let mut meta = self.mappings["_meta"].clone();
        meta["plimsoll"][key] = value;
        client.put(&path(name, "/_mapping"), &json!({"_meta": meta})).await.map(drop)
    }

    /// Gives it `uuid` as its identity, for as long as the server's own stays the same.
    pub(crate) async fn set_identity(&self, client: &Client, uuid: &str) -> Result<()> {
        self.set_meta(client, &self.name, "identity", json!({"uuid": uuid, "for": self.server_uuid()})).await
    }

    /// The settings that another index can be made with.
    pub(crate) fn portable_settings(&self) -> Map<String, Value> {
        let mut settings = self.settings.as_object().cloned().unwrap_or_default();
        settings.retain(|key, _| {
            !UNPORTABLE_SETTINGS.split(' ').any(|prefix| key.trim_start_matches("index.").starts_with(prefix))
        });
        settings
    }

    /// Drops the mapping's fields, to save memory where many indexes are held.
    pub(crate) fn without_fields(self) -> Self {
        Self { mappings: json!({"_meta": self.mappings["_meta"]}), ..self }
    }

    /// The indexes whose name or alias matches `pattern`, with no more than their identity and settings.
    pub(crate) async fn list(client: &Client, pattern: &str) -> Result<Vec<Self>> {
        let path = format!(
            "/{pattern}?flat_settings=true&expand_wildcards=all&filter_path=*.settings,*.mappings._meta"
        );
        let reply = client.call(Method::GET, &path, &Value::Null).await?;
        let all = reply.parse::<Map<String, Value>>()?.into_iter();
        all.map(|(name, found)| Self::new(name, found, "").ok_or_else(|| reply.unexpected())).collect()
    }

    /// The index with this name or alias.
    pub(crate) async fn find(client: &Client, name: &str) -> Result<Option<Self>> {
        let reply = client.call(Method::GET, &path(name, "?flat_settings=true"), &Value::Null).await?;
        if reply.status == NOT_FOUND && reply.error().kind == "index_not_found_exception" {
            return Ok(None);
        }
        let mut all = reply.parse::<Map<String, Value>>()?.into_iter();
        match (all.next(), all.next()) {
            (Some((own, found)), None) if found["data_stream"].is_null() => {
                Self::new(own, found, name).map(Some).ok_or_else(|| reply.unexpected())
            }
            _ => Err(finding(
                format!("{name} is a data stream, or an alias of several indexes"),
                "route its tables to an index, or to an alias of one",
            )),
        }
    }

    /// The same, made with `body` and the cluster's templates if there is none.
    pub(crate) async fn ensure(client: &Client, name: &str, body: &Value) -> Result<Self> {
        let find_new = async || {
            let found = Self::find(client, name).await?;
            found.ok_or_else(|| client.outage(format_args!("the new index {name} is not there")))
        };
        let index = match Self::find(client, name).await? {
            Some(found) => found,
            None => {
                let reply = client.call(Method::PUT, &path(name, ""), body).await?;
                if reply.error().kind != "resource_already_exists_exception" {
                    reply.parse::<Value>()?;
                }
                find_new().await?
            }
        };
        if !index.uuid.is_empty() {
            return Ok(index);
        }
        index.set_identity(client, &format!("{:016x}", RandomState::new().hash_one(name))).await?;
        let marked = Some(find_new().await?).filter(|index| !index.uuid.is_empty());
        let cause = format!("the index {name} has no uuid, and keeps none in its _meta");
        marked.ok_or_else(|| finding(cause, "check the sink's URL"))
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.settings[name].as_str()
    }

    pub(crate) fn has_setting(&self, name: &str, value: &str) -> bool {
        self.setting(name).is_some_and(|own| own.eq_ignore_ascii_case(value))
    }

    /// Fails if it could lose a write that it has acknowledged, or a part of a document, or if readers see only some of it.
    pub(crate) fn check_fit(&self, table: &TableName) -> Result<()> {
        let source = &self.mappings["_source"];
        let is_cut = |key: &&str| source[*key].as_array().is_some_and(|patterns| !patterns.is_empty());
        let (why, remedy) = if self.has_setting("index.translog.durability", "async") {
            ("acknowledges writes before they are durable", "set its index.translog.durability to request")
        } else if source["enabled"] == false
            || source["mode"] == "synthetic"
            || ["includes", "excludes"].iter().any(is_cut)
            || ["synthetic", "disabled"]
                .iter()
                .any(|mode| self.has_setting("index.mapping.source.mode", mode))
            || self.has_setting("index.derived_source.enabled", "true")
        {
            ("does not store the whole _source", "use an index that does")
        } else if ["filter", "index_routing", "search_routing"].iter().any(|key| !self.alias[key].is_null()) {
            // The job writes through an alias of its own, and would replace documents that this one hides.
            (
                "is named by an alias with a filter or routing",
                "route the table to an index, or to a plain alias",
            )
        } else {
            return Ok(());
        };
        Err(refusal(format!("the index {}, for {table}, {why}", self.name)).with_parking_of(table, remedy))
    }

    /// The settings with which a job can run, at some risk.
    pub(crate) fn risks(&self) -> Vec<Error> {
        let risk = |what: String, remedy| finding(format!("the index {} {what}", self.name), remedy);
        let short = self.setting("index.gc_deletes").filter(|kept| is_too_short(kept)).map(|kept| {
            let what =
                format!("forgets a deleted document after {kept}, so a late request could bring one back");
            risk(what, "set its index.gc_deletes to 60s or more")
        });
        let pipelines = ["index.default_pipeline", "index.final_pipeline"].map(|key| {
            let name = self.setting(key).filter(|name| *name != "_none")?;
            let what = format!(
                "has the ingest pipeline {name:?}, and the job cannot tell if that changes or drops a row"
            );
            Some(risk(what, "make sure that it only adds fields"))
        });
        short.into_iter().chain(pipelines.into_iter().flatten()).collect()
    }
}

fn is_too_short(time: &str) -> bool {
    let (number, unit) = time.split_at(time.find(char::is_alphabetic).unwrap_or(time.len()));
    let seconds = match unit {
        "d" | "h" | "m" => GC_DELETES_MIN_SECONDS,
        "s" => 1.0,
        "ms" => 1e-3,
        _ => 1e-6,
    };
    number.parse().is_ok_and(|number: f64| number * seconds < GC_DELETES_MIN_SECONDS)
}
