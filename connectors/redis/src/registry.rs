//! Every job's tables, and the keys that each has claimed.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use plimsoll_engine::{Result, Table, TableName};
use plimsoll_kit::sink::{outage, read_record, refusal, taken_over};
use plimsoll_kit::{Existing, Routes};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::codec::Codec;
use crate::connection::Connection;
use crate::layout::Layout;
use crate::ledger::job_name;
use crate::options::Config;
use crate::{OWN_PREFIX, VERSION, step};

/// One table of one job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    version: u64,
    job: String,
    pub(crate) name: TableName,
    pub(crate) layout: Layout,
    /// Where else it has keys, until its copy is complete.
    pub(crate) former: Vec<Layout>,
}

impl Record {
    fn layouts(&self) -> impl Iterator<Item = &Layout> {
        [&self.layout].into_iter().chain(&self.former)
    }

    /// The table's name, in a form that no other has.
    fn id(&self) -> String {
        Routes::default().place(&self.name).origin
    }

    fn field(&self) -> String {
        format!("{}:{}", self.job, self.id())
    }

    /// The sets of its rows' keys, and of its stale ones.
    pub(crate) fn sets(&self) -> [String; 2] {
        ["live", "stale"].map(|kind| format!("{OWN_PREFIX}{kind}:{}", self.field()))
    }

    /// The command that tells the script which table the next ones are about.
    pub(crate) fn header(&self, replaces: bool) -> Vec<u8> {
        let id = self.id();
        let source = self.layout.place.origin.strip_suffix(&id).unwrap_or_default();
        let is_shared = self.layouts().any(Layout::is_shared);
        let origins = self.layouts().filter(|_| is_shared).map(|layout| &*layout.place.origin);
        let items = ["table", &id, if replaces { "1" } else { "0" }, source].into_iter().chain(origins);
        let mut header = Vec::new();
        step::pack(items.map(str::as_bytes), &mut header);
        header
    }
}

/// What the open batch does to the records. The script removes fields before it writes any.
#[derive(Default)]
struct Changes {
    written: BTreeMap<String, String>,
    removed: Vec<String>,
    claimed: BTreeSet<TableName>,
    /// The records that other jobs lose by those claims.
    rivals: Vec<Record>,
}

pub(crate) struct Registry {
    job: u64,
    existing: Existing,
    /// It grows with each change to any job's records.
    revision: u64,
    own: HashMap<TableName, Record>,
    others: Vec<Record>,
    changes: Changes,
}

impl Registry {
    pub(crate) async fn read(connection: &Connection, job: u64, existing: Existing) -> Result<Self> {
        let mut reads = redis::pipe();
        // The revision comes first, so that it is never newer than the records. A full server would refuse a MULTI.
        reads.get(format!("{OWN_PREFIX}revision")).hvals(format!("{OWN_PREFIX}tables"));
        let (revision, texts): (Option<u64>, Vec<Vec<u8>>) = connection.pipe(&reads).await?;
        let what = &format!("a record of {OWN_PREFIX}tables in Redis at {}", connection.server);
        let mut own = HashMap::new();
        let mut others = Vec::new();
        for text in texts {
            let version = serde_json::from_slice::<Value>(&text).unwrap_or_default()["version"].as_u64();
            let record: Record = read_record(what, version.unwrap_or(VERSION), VERSION, &text)?;
            match record.job == job_name(job) {
                true => drop(own.insert(record.name.clone(), record)),
                false => others.push(record),
            }
        }
        Ok(Self { job, existing, revision: revision.unwrap_or(0), own, others, changes: Changes::default() })
    }

    /// Reads the other jobs' records again, and fails unless the batch's claims still stand.
    pub(crate) async fn refresh(&mut self, connection: &Connection) -> Result<()> {
        let Self { revision, mut others, .. } = Self::read(connection, self.job, self.existing).await?;
        let mut claims_stand = self.changes.rivals.iter().all(|rival| others.contains(rival));
        others.retain(|record| !self.changes.rivals.contains(record));
        self.revision = revision;
        self.others = others;
        for record in self.changes.claimed.iter().filter_map(|name| self.own.get(name)) {
            claims_stand &= self.rivals(&record.name, &record.layout)?.is_empty();
        }
        claims_stand
            .then_some(())
            .ok_or_else(|| outage("another job has just claimed the same keys in Redis"))
    }

    pub(crate) fn has_claims(&self) -> bool {
        !self.changes.claimed.is_empty()
    }

    /// This job's.
    pub(crate) fn records(&self) -> impl Iterator<Item = &Record> {
        self.own.values()
    }

    pub(crate) fn find(&self, name: &TableName) -> Option<&Record> {
        self.own.get(name)
    }

    pub(crate) fn get(&self, name: &TableName) -> Result<&Record> {
        self.find(name).ok_or_else(|| taken_over(name, "Redis"))
    }

    /// Fails unless the job has the table, with the layout that the config gives it.
    pub(crate) fn codec(&self, table: &Arc<Table>, config: &Config) -> Result<Arc<Codec>> {
        let record = self.get(&table.name)?;
        config.layout(table)?.check_unmoved(&record.layout, &table.name)?;
        Ok(Codec::new(table, record, config.replaces()))
    }

    /// The same for each of these.
    pub(crate) fn codecs<'a>(
        &self,
        tables: impl Iterator<Item = &'a Arc<Table>>,
        config: &Config,
    ) -> Result<Vec<Arc<Codec>>> {
        tables.map(|table| self.codec(table, config)).collect()
    }

    /// Gives the keys of `layout` to this table, and returns the records that other jobs lose by that.
    pub(crate) fn claim(&mut self, name: &TableName, layout: Layout) -> Result<Vec<Record>> {
        let rivals = self.rivals(name, &layout)?;
        let mut former = Vec::new();
        for old in self.own.get(name).into_iter().chain(&rivals).flat_map(Record::layouts) {
            if *old != layout && !former.contains(old) {
                former.push(old.clone());
            }
        }
        self.others.retain(|other| !rivals.contains(other));
        self.changes.removed.extend(rivals.iter().map(Record::field));
        self.changes.rivals.extend(rivals.iter().cloned());
        self.changes.claimed.insert(name.clone());
        self.put(Record { version: VERSION, job: job_name(self.job), name: name.clone(), layout, former });
        Ok(rivals)
    }

    pub(crate) fn put(&mut self, record: Record) {
        self.changes.written.insert(record.field(), json!(record).to_string());
        self.own.insert(record.name.clone(), record);
    }

    /// Returns the table's sets, if the job had it.
    pub(crate) fn remove(&mut self, name: &TableName) -> Vec<String> {
        let Some(record) = self.own.remove(name) else { return Vec::new() };
        self.changes.written.remove(&record.field());
        self.changes.removed.push(record.field());
        record.sets().into()
    }

    /// The batch's changes, as `lua/batch.lua` reads them. With claims, they have the revision that those were checked against.
    pub(crate) fn changes(&self) -> String {
        let Changes { written, removed, rivals, .. } = &self.changes;
        let revision = if self.has_claims() { self.revision.to_string() } else { String::new() };
        let rivals = Vec::from_iter(rivals.iter().map(|rival| &rival.job));
        json!({"revision": revision, "written": written, "removed": removed, "rivals": rivals}).to_string()
    }

    /// Takes note that they are committed.
    pub(crate) fn forget_changes(&mut self) {
        self.changes = Changes::default();
    }

    /// The same table in other jobs, with the same keys. It fails for any other that could have one of them.
    fn rivals(&self, name: &TableName, layout: &Layout) -> Result<Vec<Record>> {
        let mut rivals = Vec::new();
        for other in self.own.values().filter(|own| own.name != *name).chain(&self.others) {
            let collides = |met: &&Layout| met.overlaps(layout) && !met.is_other_shard_of(layout);
            let Some(met) = other.layouts().find(collides) else { continue };
            let origin = &met.place.origin;
            let mut cause =
                format!("the keys {layout} of {name} could collide with the keys {met} of {origin}");
            let mut fix = "give one of them another key template or route".to_owned();
            if other.job == job_name(self.job) {
                fix += &format!(", name {} in `drop_removed` if it is not captured any more", other.name);
            } else {
                cause += &format!(" in another job, {}", other.job);
                if *origin == layout.place.origin {
                    self.existing.check_may_take(cause, "give each job's source a `name` and a route")?;
                    rivals.push(other.clone());
                    continue;
                }
            }
            return Err(refusal(cause).with_parking_of(name, fix));
        }
        Ok(rivals)
    }
}
