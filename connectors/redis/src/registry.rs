//! Every job's tables, and the keys that each has claimed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use plimsoll_kit::Routes;
use serde::{Deserialize, Serialize};

use crate::layout::Layout;
use crate::ledger::{job_name, later_version};
use crate::link::Link;
use crate::{OWN_PREFIX, VERSION, step};

/// One table of one job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Record {
    version: u32,
    job: String,
    pub(crate) name: TableName,
    pub(crate) layout: Layout,
    /// Where else it has keys, until its copy is complete.
    pub(crate) former: Vec<Layout>,
}

impl Record {
    pub(crate) fn new(job: u64, name: &TableName, layout: Layout) -> Self {
        Self { version: VERSION, job: job_name(job), name: name.clone(), layout, former: Vec::new() }
    }

    /// Takes on the keys of `old`.
    pub(crate) fn succeed(&mut self, old: &Self) {
        for layout in old.layouts() {
            if !self.layouts().any(|own| own == layout) {
                self.former.push(layout.clone());
            }
        }
    }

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

    /// The operation that comes before the others on this table.
    pub(crate) fn context(&self, replaces: bool) -> Vec<u8> {
        let (id, mut context) = (self.id(), Vec::new());
        let source = self.layout.place.origin.strip_suffix(&id).unwrap_or_default();
        let is_shared = self.layouts().any(Layout::is_shared);
        let origins = self.layouts().filter(|_| is_shared).map(|layout| &*layout.place.origin);
        let items = ["table", &id, if replaces { "1" } else { "0" }, source].into_iter().chain(origins);
        step::pack(items.map(str::as_bytes), &mut context);
        context
    }
}

/// What a batch does to the records, as `lua/batch.lua` reads it.
#[derive(Default, Serialize)]
struct Changes {
    /// What the claims were checked against, if there are any.
    revision: String,
    written: BTreeMap<String, String>,
    removed: Vec<String>,
    ousted: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Registry {
    job: u64,
    revision: u64,
    own: HashMap<TableName, Record>,
    others: Vec<Record>,
    /// The fields that the batch changes, each with its table.
    changed: BTreeMap<String, TableName>,
    claimed: BTreeSet<TableName>,
    ousted: Vec<Record>,
}

impl Registry {
    pub(crate) async fn read(link: &mut Link, job: u64) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let mut reads = redis::pipe();
        // The revision comes first, so that it is never newer than the records. A full server would refuse a MULTI.
        reads.get(format!("{OWN_PREFIX}revision")).hvals(format!("{OWN_PREFIX}tables"));
        let (revision, texts): (Option<u64>, Vec<Vec<u8>>) = link.pipe(&reads).await?;
        let damaged = |why| {
            let cause = format!("Redis at {} has a damaged record in {OWN_PREFIX}tables: {why}", link.server);
            Error::new(ErrorKind::Sink, cause).with_remedy("restore the database, or empty it")
        };
        let (mut own, mut others) = (HashMap::new(), Vec::new());
        for text in texts {
            let Versioned { version } = serde_json::from_slice(&text).map_err(damaged)?;
            if version != VERSION {
                return Err(later_version(&link.server, version));
            }
            let record: Record = serde_json::from_slice(&text).map_err(damaged)?;
            match record.job == job_name(job) {
                true => drop(own.insert(record.name.clone(), record)),
                false => others.push(record),
            }
        }
        let (changed, claimed, ousted) = Default::default();
        Ok(Self { job, revision: revision.unwrap_or(0), own, others, changed, claimed, ousted })
    }

    /// Reads the other jobs' records again, and fails unless the batch's claims still stand.
    pub(crate) async fn refresh(&mut self, link: &mut Link, replaces: bool) -> Result<()> {
        let Self { revision, others, .. } = Self::read(link, self.job).await?;
        let mut is_settled = self.ousted.iter().all(|record| others.contains(record));
        (self.revision, self.others) = (revision, others);
        self.others.retain(|record| !self.ousted.contains(record));
        for record in self.claimed.iter().filter_map(|name| self.own.get(name)) {
            is_settled &= self.rivals(record, replaces)?.is_empty();
        }
        match is_settled {
            true => Ok(()),
            false => {
                Err(Error::new(ErrorKind::Outage, "another job has just claimed the same keys in Redis"))
            }
        }
    }

    pub(crate) fn has_claims(&self) -> bool {
        !self.claimed.is_empty()
    }

    pub(crate) fn names(&self) -> Vec<TableName> {
        self.own.keys().cloned().collect()
    }

    pub(crate) fn find(&self, name: &TableName) -> Option<&Record> {
        self.own.get(name)
    }

    pub(crate) fn get(&self, name: &TableName) -> Result<&Record> {
        self.find(name).ok_or_else(|| {
            let cause = format!(
                "the keys of {name} in Redis are not this job's any more: another has taken them over"
            );
            Error::new(ErrorKind::Sink, cause).with_parking_of(name, "exclude the table from this job")
        })
    }

    /// Gives the keys of its layout to this table, and returns the records that other jobs lose by that.
    pub(crate) fn claim(&mut self, mut record: Record, replaces: bool) -> Result<Vec<Record>> {
        let ousted = self.rivals(&record, replaces)?;
        self.own.get(&record.name).into_iter().chain(&ousted).for_each(|old| record.succeed(old));
        self.others.retain(|other| !ousted.contains(other));
        self.ousted.extend(ousted.iter().cloned());
        self.claimed.insert(record.name.clone());
        self.put(record);
        Ok(ousted)
    }

    pub(crate) fn put(&mut self, record: Record) {
        self.changed.insert(record.field(), record.name.clone());
        self.own.insert(record.name.clone(), record);
    }

    /// Gives the table's sets, if the job had it.
    pub(crate) fn remove(&mut self, name: &TableName) -> Option<[String; 2]> {
        let record = self.own.remove(name)?;
        self.changed.insert(record.field(), name.clone());
        Some(record.sets())
    }

    pub(crate) fn changes(&self) -> String {
        let mut changes = Changes {
            revision: if self.has_claims() { self.revision.to_string() } else { String::new() },
            removed: self.ousted.iter().map(Record::field).collect(),
            ousted: self.ousted.iter().map(|record| record.job.clone()).collect(),
            ..Changes::default()
        };
        for (field, name) in &self.changed {
            match self.own.get(name) {
                Some(record) => drop(changes.written.insert(field.clone(), json(record))),
                None => changes.removed.push(field.clone()),
            }
        }
        json(&changes)
    }

    /// Takes note that the changes are committed.
    pub(crate) fn settle(&mut self) {
        (self.changed, self.claimed, self.ousted) = Default::default();
    }

    /// The same table in other jobs, with the same keys. It fails for any other that could have one of them.
    fn rivals(&self, record: &Record, replaces: bool) -> Result<Vec<Record>> {
        let (Record { name, layout, .. }, mut rivals) = (record, Vec::new());
        for other in self.own.values().filter(|own| own.name != *name).chain(&self.others) {
            let Some(met) = other.layouts().find(|met| met.overlaps(layout) && !met.is_shard_beside(layout))
            else {
                continue;
            };
            let is_elsewhere = other.job != record.job;
            let is_same_table = is_elsewhere && met.place.origin == layout.place.origin;
            if is_same_table && replaces {
                rivals.push(other.clone());
                continue;
            }
            let whose = if is_elsewhere { format!(" in the job {}", other.job) } else { String::new() };
            let cause = format!(
                "the keys {layout} of {name} could meet the keys {met} of {}{whose}",
                met.place.origin
            );
            let fix = match is_same_table {
                true => {
                    "set existing = \"replace\" to take them over, give each job's source a `name` and a route"
                }
                false if !is_elsewhere => &format!(
                    "give one of them another key template or route, name {} in `drop_removed` if it is not captured any more",
                    other.name
                ),
                false => "give one of them another key template or route",
            };
            return Err(Error::new(ErrorKind::Sink, cause).with_parking_of(name, fix));
        }
        Ok(rivals)
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}
