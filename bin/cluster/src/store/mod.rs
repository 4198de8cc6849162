//! The engine's store port, over the tree.
//!
//! Every commit checks the version of the store's `epoch` entry, which each claim raises. A write that is too large for one
//! commit is first stored whole as the intent. From then on it counts, and whoever comes next finishes it.

#[cfg(test)]
mod fixture;
mod pieces;

use std::collections::{BTreeMap, BTreeSet};

use plimsoll_engine::{Error, ErrorKind, Result, Store, StoreWrite};

use self::pieces::{Value, key_of, stem_of};
use crate::admin::{self, Stored, TRIES};
use crate::records::{self, Epoch, JOB, epoch_of, store_of, watched_path};
use crate::{Node, Op, Tree};

/// Half of ZooKeeper's limit.
const COMMIT_MAX_BYTES: usize = 512 << 10;
/// For an operation's ACL, and the prefix of its path.
const OP_BYTES: usize = 256;
/// No key has this stem.
const INTENT: &str = "_intent";

type Entries = BTreeMap<String, Option<Vec<u8>>>;

/// A job's store in the cluster. Only the job's node can claim it.
pub struct TreeStore {
    node: Node,
    name: String,
    id: String,
    /// Known from a claim until a call that does not succeed.
    fenced: Option<Fenced>,
}

/// No earlier commit can land any more, and no intent is left.
struct Fenced {
    epoch: u64,
    version: i32,
    names: BTreeSet<String>,
}

impl Clone for TreeStore {
    fn clone(&self) -> Self {
        self.node.store(&self.name, &self.id)
    }
}

impl Node {
    /// The store of the job with this name and id.
    pub fn store(&self, name: &str, id: &str) -> TreeStore {
        TreeStore { node: self.clone(), name: name.to_owned(), id: id.to_owned(), fenced: None }
    }
}

fn size_bytes(op: &Op) -> usize {
    OP_BYTES
        + match op {
            Op::Create(path, data, _) | Op::Set(path, data, _) => path.len() + data.len(),
            Op::Check(path, _) | Op::Delete(path, _) => path.len(),
        }
}

fn damaged(what: &str) -> Error {
    Error::new(ErrorKind::State, format!("the job's state in ZooKeeper is damaged at `{what}`"))
        .needing_new_copy()
}

impl TreeStore {
    async fn epoch(&self, tree: &dyn Tree) -> Result<(u64, i32)> {
        let path = epoch_of(&self.id);
        let entry =
            tree.get(&path).await?.ok_or_else(|| Error::new(ErrorKind::Stopped, "the job was deleted"))?;
        Ok((records::decode::<Epoch>(&path, &entry.data)?.epoch, entry.version))
    }

    async fn intent(&self, tree: &dyn Tree) -> Result<Entries> {
        match pieces::read(tree, &store_of(&self.id), INTENT).await? {
            Value::Whole(value) => postcard::from_bytes(&value).map_err(|_| damaged(INTENT)),
            _ => Ok(Entries::new()),
        }
    }

    /// What has landed, and may not be in place yet.
    async fn overlay(&self, tree: &dyn Tree) -> Result<Entries> {
        if self.fenced.is_some() { Ok(Entries::new()) } else { self.intent(tree).await }
    }

    /// Fences all earlier commits. It begins a new epoch, unless it is for a `write` of the present one.
    async fn fence(&self, tree: &dyn Tree, write: Option<&StoreWrite>) -> Result<Fenced> {
        for _ in 0..TRIES {
            let (mut epoch, version) = self.epoch(tree).await?;
            let mut ops = Vec::new();
            if let Some(write) = write {
                write.check_epoch(epoch)?;
            } else {
                let job = admin::read(&self.node, tree, &self.name).await?;
                let own = job.filter(|Stored { job, .. }| {
                    job.id == self.id && job.node.as_ref() == Some(&self.node.member.id)
                });
                let Stored { version, .. } =
                    own.ok_or_else(|| Error::new(ErrorKind::Stopped, "the job is on another node"))?;
                ops.push(Op::Check(watched_path(JOB, &self.name), Some(version)));
                epoch += 1;
            }
            ops.push(Op::Set(epoch_of(&self.id), records::encode(&Epoch { epoch }), Some(version)));
            if tree.commit(ops).await? {
                let names = tree.children(&store_of(&self.id)).await?.into_iter().collect();
                let mut fenced = Fenced { epoch, version: version.wrapping_add(1), names };
                let ops = self.write_ops(&mut fenced, &self.intent(tree).await?);
                return self.finish(tree, &mut fenced, ops).await.map(|()| fenced);
            }
        }
        Err(admin::contended(&self.name))
    }

    fn write_ops(&self, fenced: &mut Fenced, entries: &Entries) -> Vec<Op> {
        let store = store_of(&self.id);
        let names = &mut fenced.names;
        entries
            .iter()
            .flat_map(|(key, value)| pieces::write(&store, names, &stem_of(key), value.as_deref()))
            .collect()
    }

    /// Commits these operations, and then removes any intent.
    async fn finish(&self, tree: &dyn Tree, fenced: &mut Fenced, mut ops: Vec<Op>) -> Result<()> {
        ops.extend(pieces::write(&store_of(&self.id), &mut fenced.names, INTENT, None));
        self.commit(tree, fenced, ops).await
    }

    /// In order, and in as few commits as will hold them.
    async fn commit(&self, tree: &dyn Tree, fenced: &Fenced, ops: Vec<Op>) -> Result<()> {
        let mut ops = ops.into_iter().peekable();
        while let Some(first) = ops.next() {
            let mut bytes = size_bytes(&first);
            let mut commit = vec![Op::Check(epoch_of(&self.id), Some(fenced.version)), first];
            while let Some(op) = ops.next_if(|op| bytes + size_bytes(op) <= COMMIT_MAX_BYTES) {
                bytes += size_bytes(&op);
                commit.push(op);
            }
            if !tree.commit(commit).await? {
                let mut write = StoreWrite::default();
                write.epoch = fenced.epoch;
                write.check_epoch(self.epoch(tree).await?.0)?;
                return Err(Error::new(
                    ErrorKind::Outage,
                    "the job's state in ZooKeeper was changed under it",
                ));
            }
        }
        Ok(())
    }
}

impl Store for TreeStore {
    async fn claim(&mut self) -> Result<u64> {
        self.fenced = None;
        let fenced = self.fence(&*self.node.tree().await?, None).await?;
        Ok(self.fenced.insert(fenced).epoch)
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        let tree = self.node.tree().await?;
        if let Some(value) = self.overlay(&*tree).await?.remove(key) {
            return Ok(value);
        }
        match pieces::read(&*tree, &store_of(&self.id), &stem_of(key)).await? {
            Value::Missing => Ok(None),
            Value::Partial => Err(damaged(key)),
            Value::Whole(value) => Ok(Some(value)),
        }
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        let tree = self.node.tree().await?;
        let overlay = self.overlay(&*tree).await?;
        let stored = tree.children(&store_of(&self.id)).await?;
        let stored = stored.iter().filter_map(|name| key_of(name)).filter(|key| !overlay.contains_key(key));
        let coming = overlay.iter().filter(|(_, value)| value.is_some()).map(|(key, _)| key.clone());
        Ok(stored.chain(coming).filter(|key| key.starts_with(prefix)).collect())
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        let tree = &*self.node.tree().await?;
        let mut fenced = match self.fenced.take() {
            Some(fenced) => fenced,
            None => self.fence(tree, Some(&write)).await?,
        };
        write.check_epoch(fenced.epoch)?;
        let entries = Entries::from_iter(write.entries);
        let ops = self.write_ops(&mut fenced, &entries);
        if ops.iter().map(size_bytes).sum::<usize>() > COMMIT_MAX_BYTES {
            let intent = postcard::to_stdvec(&entries).expect("entries are plain data");
            let ops = pieces::write(&store_of(&self.id), &mut fenced.names, INTENT, Some(&intent));
            self.commit(tree, &fenced, ops).await?;
        }
        self.finish(tree, &mut fenced, ops).await?;
        self.fenced = Some(fenced);
        Ok(())
    }
}
