//! Finds the keys that match some tables' templates, whoever wrote them, in one pass over the database.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};

use plimsoll_engine::Result;
use plimsoll_kit::Existing;
use redis::{Script, cmd};

use crate::codec::{Codec, Stored};
use crate::connection::Connection;
use crate::layout::quoted;

const PAGE_KEYS: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;

static FETCH: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("lua/fetch.lua")));

/// Goes through the keys that a SCAN or an SSCAN gives, with what they hold. One may come twice.
pub(crate) struct Pages {
    set: Option<String>,
    glob: Vec<u8>,
    cursor: Option<u64>,
    keys: Vec<Vec<u8>>,
}

impl Pages {
    pub(crate) fn of_set(set: &str) -> Self {
        Self { set: Some(set.to_owned()), glob: b"*".to_vec(), cursor: Some(0), keys: Vec::new() }
    }

    fn beginning_with(prefix: &[u8]) -> Self {
        let glob = prefix.iter().flat_map(|&byte| [b'\\', byte]).chain([b'*']).collect();
        Self { set: None, glob, cursor: Some(0), keys: Vec::new() }
    }

    pub(crate) async fn next(
        &mut self,
        connection: &Connection,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<Option<Vec<(Vec<u8>, Stored)>>> {
        while self.keys.is_empty() {
            let Some(cursor) = self.cursor else { return Ok(None) };
            let mut scan = cmd(if self.set.is_some() { "SSCAN" } else { "SCAN" });
            scan.arg(&self.set).arg(cursor).arg("MATCH").arg(&self.glob).arg("COUNT").arg(PAGE_KEYS);
            let (next, keys): (u64, _) = connection.query(&scan).await?;
            self.cursor = (next != 0).then_some(next);
            self.keys = keys;
            self.keys.retain(|key| is_wanted(key));
        }
        let read: Vec<(String, Vec<Vec<u8>>)> = connection.run(FETCH.key(&self.keys).arg(PAGE_BYTES)).await?;
        let page = self.keys.drain(..read.len()).zip(read).filter_map(|(key, (kind, items))| {
            let mut items = items.into_iter();
            let stored = match &*kind {
                "none" => return None,
                "hash" => Stored::Hash(std::iter::from_fn(|| items.next().zip(items.next())).collect()),
                "string" => Stored::Text(items.next()?),
                _ => Stored::Other,
            };
            Some((key, stored))
        });
        Ok(Some(page.collect()))
    }
}

pub(crate) struct Found {
    pub(crate) codec: Arc<Codec>,
    pub(crate) key: Vec<u8>,
    pub(crate) stored: Stored,
    pub(crate) is_live: bool,
    is_stale: bool,
    /// Whether it has been decoded as a row of the table.
    pub(crate) holds_row: bool,
}

impl Found {
    pub(crate) fn is_own(&self) -> bool {
        self.is_live || self.is_stale
    }

    /// Fails unless the job wrote the key, or may replace it.
    pub(crate) fn check_may_take(&self, existing: Existing) -> Result<()> {
        if self.is_own() {
            return Ok(());
        }
        let Codec { table, layout, .. } = &*self.codec;
        let key = quoted(&self.key);
        let name = &table.name;
        let cause = format!(
            "Redis has the key {key} among the keys {layout} of {name}, and the job did not write it"
        );
        existing.check_may_take(cause, "remove it, choose another key template")
    }
}

pub(crate) struct Search {
    pages: Pages,
    tables: Tables,
    freed: Vec<String>,
}

/// The tables by the lengths of their prefixes, and by those.
#[derive(Default)]
struct Tables(BTreeMap<usize, HashMap<Vec<u8>, Vec<Arc<Codec>>>>);

impl Tables {
    fn matching<'a>(&'a self, key: &'a [u8]) -> impl Iterator<Item = &'a Arc<Codec>> {
        let by_prefix =
            self.0.range(..=key.len()).filter_map(|(length, prefixes)| prefixes.get(&key[..*length]));
        by_prefix.flatten().filter(|codec| codec.matches(key))
    }
}

impl Search {
    /// It leaves out the keys that other tables have in the sets `freed`, and are about to give up.
    pub(crate) fn new(codecs: Vec<Arc<Codec>>, freed: Vec<String>) -> Self {
        let mut tables = Tables::default();
        let mut common = None::<Vec<u8>>;
        for codec in codecs {
            let prefix = codec.layout.prefix().into_bytes();
            let common = common.get_or_insert_with(|| prefix.clone());
            common.truncate(common.iter().zip(&prefix).take_while(|(a, b)| a == b).count());
            tables.0.entry(prefix.len()).or_default().entry(prefix).or_default().push(codec);
        }
        let mut pages = Pages::beginning_with(common.as_deref().unwrap_or_default());
        pages.cursor = common.map(|_| 0);
        Self { pages, tables, freed }
    }

    pub(crate) async fn next(&mut self, connection: &Connection) -> Result<Option<Vec<Found>>> {
        let tables = &self.tables;
        let Some(page) = self.pages.next(connection, |key| tables.matching(key).next().is_some()).await?
        else {
            return Ok(None);
        };
        let mut lookups = redis::pipe();
        let mut entries = Vec::new();
        for (key, stored) in page {
            let mut codecs = Vec::from_iter(tables.matching(&key).cloned());
            let origin =
                codecs.iter().any(|codec| codec.layout.is_shared()).then(|| stored.origin()).flatten();
            codecs.retain(|codec| origin.is_none() || origin.as_deref() == codec.origin());
            for codec in &codecs {
                lookups.sismember(&codec.live_set, &key).sismember(&codec.stale_set, &key);
            }
            entries.push((key, stored, codecs));
        }
        let answers: Vec<bool> =
            if lookups.is_empty() { Vec::new() } else { connection.pipe(&lookups).await? };
        let mut answers = answers.chunks(2);
        let mut found = Vec::from_iter(entries.into_iter().filter_map(|(key, stored, codecs)| {
            // A key that no shard wrote goes to the last, so that it is served for as long as may be.
            let (codec, sets) = codecs.into_iter().zip(&mut answers).max_by_key(|(_, sets)| *sets)?;
            Some(Found { codec, key, stored, is_live: sets[0], is_stale: sets[1], holds_row: false })
        }));
        for set in &self.freed {
            if found.iter().all(Found::is_own) {
                break;
            }
            let keys = Vec::from_iter(found.iter().map(|found| &found.key));
            let is_freed: Vec<bool> = connection.query(cmd("SMISMEMBER").arg(set).arg(keys)).await?;
            let mut is_freed = is_freed.into_iter();
            found.retain(|found| is_freed.next() != Some(true) || found.is_own());
        }
        Ok(Some(found))
    }
}
