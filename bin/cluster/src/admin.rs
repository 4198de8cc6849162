//! The changes that any node can make to the cluster. Each is in that node's cluster state when it returns.

use std::sync::Arc;

use futures::future::try_join;
use plimsoll_engine::{Error, ErrorKind, Result};

use crate::keys::Keys;
use crate::records::{
    self, DELETED, DRAIN, DeletedJob, Epoch, JOB, LOGOUT, REBALANCE, epoch_of, store_of, watched_path,
};
use crate::{Job, Node, Op, Persistence, Tree};

/// It leaves room in a commit for the other operations and for sealing, and in a record for a failure.
const RECORD_MAX_BYTES: usize = 768 << 10;
pub(crate) const TRIES: usize = 50;

pub(crate) fn contended(name: &str) -> Error {
    Error::new(ErrorKind::Outage, format!("the job {name} changed {TRIES} times while it was being changed"))
        .with_remedy("try again")
}

/// A job as the tree has it.
pub(crate) struct Stored {
    pub(crate) job: Job,
    pub(crate) version: i32,
    key: String,
}

pub(crate) async fn read(node: &Node, tree: &dyn Tree, name: &str) -> Result<Option<Stored>> {
    let keys = node.keys();
    let path = watched_path(JOB, name);
    let Some(entry) = tree.get(&path).await? else { return Ok(None) };
    keys.decode(&path, &entry.data).map(|(job, key)| Some(Stored { job, version: entry.version, key }))
}

fn encode(keys: &Keys, key: &str, job: &Job) -> Result<Vec<u8>> {
    if records::encode(job).len() > RECORD_MAX_BYTES {
        return Err(Error::new(
            ErrorKind::Config,
            "the job's config and waiting requests would exceed 768 KiB",
        )
        .with_remedy("let the job carry out its requests, or shorten its config"));
    }
    Ok(keys.encode(key, job))
}

/// Changes a job in one step, and leaves it sealed with the key in force. `change` may be called again with a newer one.
pub(crate) async fn update<E: From<Error>>(
    node: &Node,
    tree: &dyn Tree,
    name: &str,
    change: impl Fn(&mut Job) -> Result<(), E>,
) -> Result<Option<Job>, E> {
    for _ in 0..TRIES {
        let keys = node.keys();
        let (in_force, stored) = try_join(keys.in_force(tree), read(node, tree, name)).await?;
        let Some(Stored { job: old, version, key }) = stored else { return Ok(None) };
        let mut job = old.clone();
        change(&mut job)?;
        let path = watched_path(JOB, name);
        let version = Some(version);
        // With nothing to change it still commits, since the read may have been behind.
        let op = if job == old && key == in_force.key {
            Op::Check(path, version)
        } else {
            Op::Set(path, encode(&keys, &in_force.key, &job)?, version)
        };
        if tree.commit(vec![in_force.check(), Op::Check(epoch_of(&old.id), None), op]).await? {
            return Ok(Some(job));
        }
    }
    Err(contended(name).into())
}

impl Node {
    /// The job as it is now, or as it was last seen if the node is out of touch.
    pub async fn job(&self, name: &str) -> Option<Arc<Job>> {
        let tree = self.cluster.borrow().tree.clone();
        if let Some(tree) = tree {
            drop(self.refresh(&*tree, &format!("{JOB}{name}")).await);
        }
        self.cluster.borrow().jobs.get(name).cloned()
    }

    /// Gives the job an id, and adds it unless the name is taken.
    pub async fn create(&self, name: &str, job: Job) -> Result<Option<Job>> {
        let tree = self.tree().await?;
        let job = Job { id: format!("{:016x}", self.clock.random()), ..job };
        for _ in 0..TRIES {
            let keys = self.keys();
            let in_force = keys.in_force(&*tree).await?;
            let ops = vec![
                in_force.check(),
                Op::Create(
                    watched_path(JOB, name),
                    encode(&keys, &in_force.key, &job)?,
                    Persistence::Persistent,
                ),
                Op::Create(store_of(&job.id), Vec::new(), Persistence::Persistent),
                Op::Create(epoch_of(&job.id), records::encode(&Epoch::default()), Persistence::Persistent),
            ];
            let is_new = tree.commit(ops).await?;
            if is_new || tree.get(&watched_path(JOB, name)).await?.is_some() {
                return self.refresh(&*tree, &format!("{JOB}{name}")).await.map(|()| is_new.then_some(job));
            }
        }
        Err(contended(name))
    }

    /// Changes a job in one step, if there is one of that name. `change` may be called again with a newer one.
    pub async fn update<E: From<Error>>(
        &self,
        name: &str,
        change: impl Fn(&mut Job) -> Result<(), E>,
    ) -> Result<Option<Job>, E> {
        let tree = self.tree().await?;
        let job = update(self, &*tree, name, change).await?;
        self.refresh(&*tree, &format!("{JOB}{name}")).await?;
        Ok(job)
    }

    /// Deletes a job, and returns it. No run can write to its store in the tree from then on.
    pub async fn delete(&self, name: &str) -> Result<Option<Job>> {
        let tree = self.tree().await?;
        for _ in 0..TRIES {
            let Some(Stored { job, version, .. }) = read(self, &*tree, name).await? else { return Ok(None) };
            let deleted = DeletedJob { name: name.to_owned(), node: job.node.clone().filter(|_| job.pinned) };
            let ops = vec![
                Op::Delete(watched_path(JOB, name), Some(version)),
                Op::Delete(epoch_of(&job.id), None),
                Op::Create(
                    watched_path(DELETED, &job.id),
                    records::encode(&deleted),
                    Persistence::Persistent,
                ),
            ];
            if tree.commit(ops).await? {
                return self.refresh(&*tree, &format!("{JOB}{name}")).await.map(|()| Some(job));
            }
        }
        Err(contended(name))
    }

    /// Makes the node with this id hand over the jobs that can move, and take none. With `false` it takes them again.
    pub async fn drain(&self, id: &str, is_drained: bool) -> Result<()> {
        self.flag(&format!("{DRAIN}{id}"), is_drained).await
    }

    /// Makes the master move whole sources until the nodes are about even.
    pub async fn rebalance(&self) -> Result<()> {
        self.flag(REBALANCE, true).await
    }

    /// Ends a login to the console on every node, and forgets the ended ones that have `expired`.
    pub async fn log_out(&self, login: &str, expired: impl Fn(&str) -> bool) -> Result<()> {
        self.flag(&format!("{LOGOUT}{login}"), true).await?;
        let ended = self.cluster.borrow().logged_out.clone();
        for login in ended.iter().filter(|login| expired(login)) {
            self.flag(&format!("{LOGOUT}{login}"), false).await?;
        }
        Ok(())
    }

    /// Whether that login has been ended, or had been when the node was last in touch.
    pub async fn is_logged_out(&self, login: &str) -> Result<bool> {
        self.wait_until_loaded().await?;
        let tree = self.cluster.borrow().tree.clone();
        if let Some(tree) = tree
            && let Ok(Some(_)) = tree.get(&watched_path(LOGOUT, login)).await
        {
            return Ok(true);
        }
        Ok(self.cluster.borrow().logged_out.contains(login))
    }

    async fn flag(&self, name: &str, is_set: bool) -> Result<()> {
        let tree = self.tree().await?;
        let path = watched_path("", name);
        let op = if is_set {
            Op::Create(path, Vec::new(), Persistence::Persistent)
        } else {
            Op::Delete(path, None)
        };
        tree.commit(vec![op]).await?;
        self.refresh(&*tree, name).await
    }
}
