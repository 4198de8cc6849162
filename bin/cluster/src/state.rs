//! A node's copy of the entries that all nodes watch.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_engine::Result;

use crate::keys::Keys;
use crate::records::{self, DELETED, DRAIN, DeletedJob, JOB, KEY, Key, LOGOUT, MASTER, NODE, REBALANCE};
use crate::{Entry, Job, Member, Tree};

/// The cluster, as one node last saw it.
#[derive(Clone, Default)]
pub struct ClusterState {
    /// By name.
    pub jobs: BTreeMap<String, Arc<Job>>,
    /// The live nodes, by id.
    pub members: BTreeMap<String, Member>,
    /// The ids of the nodes that are drained.
    pub drained: BTreeSet<String>,
    /// The id of the node that assigns jobs.
    pub master: Option<String>,
    /// The name of the key in force.
    pub key: String,
    /// The logins to the console that have been ended.
    pub logged_out: BTreeSet<String>,
    pub(crate) is_master: bool,
    pub(crate) must_rebalance: bool,
    /// By id.
    pub(crate) deleted: BTreeMap<String, DeletedJob>,
    /// The session that keeps it current.
    pub(crate) tree: Option<Arc<dyn Tree>>,
    /// How often it was read whole.
    pub(crate) loads: u64,
}

impl ClusterState {
    /// Whether it is current.
    pub fn is_connected(&self) -> bool {
        self.tree.is_some()
    }

    /// Whether the job is on a node that is alive.
    pub fn is_on_live_node(&self, job: &Job) -> bool {
        job.node.as_ref().is_some_and(|node| self.members.contains_key(node))
    }

    /// Takes what `session` has read of the entry with this name.
    pub(crate) fn take(&mut self, name: &str, entry: Option<Entry>, session: i64, keys: &Keys) -> Result<()> {
        fn record<T: serde::de::DeserializeOwned>(name: &str, entry: Option<&Entry>) -> Result<Option<T>> {
            entry.map(|entry| records::decode(name, &entry.data)).transpose()
        }
        fn set<T>(map: &mut BTreeMap<String, T>, key: &str, value: Option<T>) {
            drop(match value {
                Some(value) => map.insert(key.to_owned(), value),
                None => map.remove(key),
            });
        }
        fn flag(flags: &mut BTreeSet<String>, key: &str, entry: Option<&Entry>) {
            flags.remove(key);
            flags.extend(entry.map(|_| key.to_owned()));
        }
        let entry = entry.as_ref();
        if let Some(job) = name.strip_prefix(JOB) {
            let found = entry.map(|entry| keys.decode(name, &entry.data)).transpose()?;
            set(&mut self.jobs, job, found.map(|(job, _)| Arc::new(job)));
        } else if let Some(id) = name.strip_prefix(NODE) {
            set(&mut self.members, id, record(name, entry)?);
        } else if let Some(id) = name.strip_prefix(DELETED) {
            set(&mut self.deleted, id, record(name, entry)?);
        } else if let Some(id) = name.strip_prefix(DRAIN) {
            flag(&mut self.drained, id, entry);
        } else if let Some(login) = name.strip_prefix(LOGOUT) {
            flag(&mut self.logged_out, login, entry);
        } else if name == KEY {
            self.key = record::<Key>(name, entry)?.map(|key| key.name).unwrap_or_default();
        } else if name == MASTER {
            self.master = record::<Member>(name, entry)?.map(|member| member.id);
            self.is_master = entry.is_some_and(|entry| entry.session == Some(session));
        } else if name == REBALANCE {
            self.must_rebalance = entry.is_some();
        }
        Ok(())
    }
}
