//! The key that protects the tree, and its replacement.
//!
//! `/board/key` names the key in force. Each job's secrets are sealed with it, and the tree lets in only its holders. A node
//! has a key of its own, and keeps its earlier ones, beginning with [`NO_KEY`]. So one path leads from an open tree to a
//! protected one, and from an old token to a new one:
//!
//! 1. Nodes start with the new key, one by one, and go on using the one in force.
//! 2. Once every live node has it as its own, the master puts it in force.
//! 3. Each node then seals every job with it, restricts the tree to it, and forgets its earlier keys.
//!
//! A node sets that entry as it registers, so none can slip in between the master's count and its commit. Each write of a job
//! checks the entry, so nothing is sealed with a key that others may have forgotten.

use std::sync::Arc;

use futures::future::try_join_all;
use plimsoll_engine::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::node::CALLS_AT_ONCE;
use crate::records::{self, JOB, KEY, Key, NODE, WATCHED, watched_path};
use crate::{Job, Keyring, Member, Node, Op, Persistence, Tree, admin};

/// Stands for a key's name where nothing is sealed, as in a tree that an earlier release wrote.
pub const NO_KEY: &str = "";

const SEALED_FORMAT: u32 = 2;

/// A job's record under a key. Its config and its failure, which may quote a row, are blank in `job`.
#[derive(Serialize, Deserialize)]
struct Sealed {
    #[serde(flatten)]
    job: Job,
    key: String,
    secrets: String,
}

/// The keys that a node had at one moment. Take them before a read, since they may be forgotten before its answer is used.
pub(crate) struct Keys {
    ring: Arc<dyn Keyring>,
    earlier: Vec<String>,
}

/// The key in force, as it was read.
pub(crate) struct InForce {
    pub(crate) key: String,
    version: i32,
}

impl InForce {
    /// Fails a commit if the key may have been replaced since.
    pub(crate) fn check(&self) -> Op {
        Op::Check(watched_path(KEY, ""), Some(self.version))
    }

    /// The same, and it fails every commit that rests on an earlier read.
    pub(crate) fn set(&self, key: &str) -> Op {
        Op::Set(watched_path(KEY, ""), records::encode(&Key { name: key.to_owned() }), Some(self.version))
    }
}

impl Keys {
    fn has(&self, key: &str) -> bool {
        key == self.ring.own() || self.earlier.iter().any(|earlier| earlier == key)
    }

    /// Fails unless this node has it. The first node to ask names it.
    pub(crate) async fn in_force(&self, tree: &dyn Tree) -> Result<InForce> {
        let path = watched_path(KEY, "");
        loop {
            if let Some(entry) = tree.get(&path).await? {
                let Key { name } = records::decode(&path, &entry.data)?;
                if self.has(&name) {
                    return Ok(InForce { key: name, version: entry.version });
                }
                return Err(if name == NO_KEY {
                    Error::new(ErrorKind::Config, "the cluster's tree was protected, and is open again")
                        .with_remedy("if it was restored from a backup, remove service/keys.json from each node's folder")
                } else {
                    Error::new(
                        ErrorKind::Config,
                        "the cluster's tree is sealed with a key that this node lacks",
                    )
                    .with_remedy(crate::WRONG_KEY_REMEDY)
                });
            }
            let mut name = NO_KEY.to_owned();
            if tree.children(WATCHED).await?.is_empty() {
                tree.restrict().await?;
                self.ring.own().clone_into(&mut name);
            }
            tree.commit(vec![Op::Create(
                path.clone(),
                records::encode(&Key { name }),
                Persistence::Persistent,
            )])
            .await?;
        }
    }

    pub(crate) fn encode(&self, key: &str, job: &Job) -> Vec<u8> {
        if key == NO_KEY {
            return records::encode(job);
        }
        let mut job = job.clone();
        let secrets = (std::mem::take(&mut job.config), job.failure.take());
        let secrets =
            self.ring.seal(key, &job.id, &serde_json::to_vec(&secrets).expect("they are plain data"));
        records::encode_as(SEALED_FORMAT, &Sealed { job, key: key.to_owned(), secrets })
    }

    /// The job, and the key that it was sealed with.
    pub(crate) fn decode(&self, path: &str, data: &[u8]) -> Result<(Job, String)> {
        let unsealed = |Sealed { job, key, secrets }| {
            let (config, failure) =
                serde_json::from_slice(&self.ring.unseal(&key, &job.id, &secrets)?).ok()?;
            Some((Job { config, failure, ..job }, key))
        };
        let found = match records::format_of(path, data, SEALED_FORMAT)? {
            SEALED_FORMAT => unsealed(records::parse(path, data)?),
            _ => Some((records::parse(path, data)?, NO_KEY.to_owned())),
        };
        found.filter(|(_, key)| self.has(key)).ok_or_else(|| {
            Error::new(
                ErrorKind::State,
                format!("the service's record {path} is not sealed with the cluster's key"),
            )
            .with_remedy("put it back from a backup, or remove it")
        })
    }
}

impl Node {
    pub(crate) fn keys(&self) -> Keys {
        Keys { ring: Arc::clone(&self.keyring), earlier: self.keyring.earlier() }
    }

    /// The master's step: puts its own key in force, if that is every live node's.
    pub(crate) async fn replace_key(&self, tree: &dyn Tree) -> Result<()> {
        let own = self.keyring.own();
        let is_due = {
            let cluster = self.cluster.borrow();
            cluster.key != own && cluster.members.values().all(|member| member.key == own)
        };
        if !is_due {
            return Ok(());
        }
        // The cluster state may be behind, so the nodes are counted again after this read.
        let in_force = self.keys().in_force(tree).await?;
        for name in tree.children(WATCHED).await?.iter().filter(|name| name.starts_with(NODE)) {
            if let Some(entry) = tree.get(&watched_path("", name)).await?
                && records::decode::<Member>(name, &entry.data)?.key != own
            {
                return Ok(());
            }
        }
        tree.commit(vec![in_force.set(own)]).await?;
        self.refresh(tree, KEY).await
    }

    /// Each node's step, once its own key is in force. A session that had earlier keys gives them to what it creates, so
    /// no node can do this for another.
    pub(crate) async fn retire_earlier_keys(&self, tree: &dyn Tree) -> Result<()> {
        if self.cluster.borrow().key != self.keyring.own() || self.keyring.earlier().is_empty() {
            return Ok(());
        }
        for names in tree.children(WATCHED).await?.chunks(CALLS_AT_ONCE) {
            let seal = |name| admin::update(self, tree, name, |_| Ok::<_, Error>(()));
            try_join_all(names.iter().filter_map(|name| name.strip_prefix(JOB)).map(seal)).await?;
        }
        tree.restrict().await?;
        self.keyring.forget_earlier()?;
        tracing::info!("the cluster's tree is protected, by this node's token alone");
        Ok(())
    }
}

/// The keys of a node that is alone. Its tree is in its private folder, so nothing is sealed.
pub struct Keyless;

impl Keyring for Keyless {
    fn own(&self) -> &str {
        NO_KEY
    }

    fn earlier(&self) -> Vec<String> {
        Vec::new()
    }

    fn forget_earlier(&self) -> Result<()> {
        Ok(())
    }

    fn seal(&self, _: &str, _: &str, _: &[u8]) -> String {
        unreachable!("it has no key to be asked for")
    }

    fn unseal(&self, _: &str, _: &str, _: &str) -> Option<Vec<u8>> {
        None
    }
}
