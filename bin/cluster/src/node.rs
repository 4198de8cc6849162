//! One node: keeps a session, registers in it, and keeps its copy of the cluster state current.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use plimsoll_engine::{Error, ErrorKind, Result};
use tokio::sync::{Mutex, Notify, watch};

use crate::records::{self, MASTER, NODE, WATCHED, watched_path};
use crate::{
    Clock, ClusterState, Coordinator, Host, Keyring, Member, Op, Persistence, Tree, WatchEvent, master,
    worker,
};

pub(crate) const RETRY_AFTER: Duration = Duration::from_millis(500);
/// How many calls are under way at once, where there are many to make.
pub(crate) const CALLS_AT_ONCE: usize = 64;
const WAIT_FOR_SESSION: Duration = Duration::from_secs(10);
const LEAVE_WITHIN: Duration = Duration::from_secs(2);

/// A member of a cluster. Clones are the same one.
#[derive(Clone)]
pub struct Node {
    pub(crate) member: Arc<Member>,
    pub(crate) clock: Arc<dyn Clock>,
    pub(crate) keyring: Arc<dyn Keyring>,
    pub(crate) cluster: watch::Sender<ClusterState>,
    /// A watch wakes several waiters in a random order, and a simulated run could then not be repeated.
    changes: Arc<Notify>,
    /// Held from a read until it is applied, so that an older one never replaces a newer.
    reading: Arc<Mutex<()>>,
}

impl Node {
    /// It does nothing until it is run.
    pub fn new(member: Member, clock: Arc<dyn Clock>, keyring: Arc<dyn Keyring>) -> Self {
        let member = Member { key: keyring.own().to_owned(), ..member };
        Self {
            member: Arc::new(member),
            clock,
            keyring,
            cluster: watch::Sender::default(),
            changes: Arc::default(),
            reading: Arc::default(),
        }
    }

    /// Who it is.
    pub fn member(&self) -> &Member {
        &self.member
    }

    /// Follows the cluster.
    pub fn cluster(&self) -> watch::Receiver<ClusterState> {
        self.cluster.subscribe()
    }

    /// Waits until the cluster state differs from what `seen` has last marked as seen.
    pub(crate) async fn change(&self, seen: &watch::Receiver<ClusterState>) {
        loop {
            let notified = self.changes.notified();
            if seen.has_changed().unwrap_or(true) {
                return;
            }
            notified.await;
        }
    }

    /// `change` says whether it has changed anything.
    fn modify(&self, change: impl FnOnce(&mut ClusterState) -> bool) {
        self.cluster.send_if_modified(change);
        self.changes.notify_waiters();
    }

    /// Takes part until `stop` completes and its jobs have stopped. As a new master it first gives the other nodes `grace` to
    /// register, since they may have lost their sessions too.
    pub async fn run(
        &self,
        coordinator: &dyn Coordinator,
        host: &dyn Host,
        grace: Duration,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        tokio::select! {
            biased;
            error = self.keep_session(coordinator) => return Err(error),
            () = master::lead(self, grace) => {}
            () = worker::work(self, host, stop) => {}
        }
        // The others need not wait for the session to time out.
        let tree = self.cluster.borrow().tree.clone();
        if let Some(tree) = tree {
            tokio::select! {
                biased;
                _ = self.leave(&*tree) => {}
                () = self.clock.sleep(LEAVE_WITHIN) => {}
            }
        }
        Ok(())
    }

    async fn leave(&self, tree: &dyn Tree) -> Result<()> {
        for path in [watched_path(NODE, &self.member.id), watched_path(MASTER, "")] {
            if tree.get(&path).await?.is_some_and(|entry| entry.session == Some(tree.session())) {
                tree.commit(vec![Op::Delete(path, None)]).await?;
            }
        }
        Ok(())
    }

    /// Waits a while for the cluster state to have been read, if it never was.
    pub async fn wait_until_loaded(&self) -> Result<()> {
        let is_loaded = self.cluster.borrow().loads > 0;
        if is_loaded { Ok(()) } else { self.tree().await.map(drop) }
    }

    /// The session, for which it waits a while.
    pub(crate) async fn tree(&self) -> Result<Arc<dyn Tree>> {
        let mut cluster = self.cluster();
        let connected = async {
            loop {
                let tree = cluster.borrow_and_update().tree.clone();
                if tree.is_some() {
                    return tree;
                }
                self.change(&cluster).await;
            }
        };
        let tree = tokio::select! {
            biased;
            tree = connected => tree,
            () = async { self.clock.sleep(WAIT_FOR_SESSION).await } => None,
        };
        tree.ok_or_else(|| {
            Error::new(ErrorKind::Outage, "this node is out of touch with ZooKeeper")
                .with_remedy("check that ZooKeeper runs, and that this node can reach it")
        })
    }

    /// Brings one entry of the cluster state up to date.
    pub(crate) async fn refresh(&self, tree: &dyn Tree, name: &str) -> Result<()> {
        let _reading = self.reading.lock().await;
        let keys = self.keys();
        let entry = tree.get(&watched_path("", name)).await?;
        let mut outcome = Ok(());
        self.modify(|cluster| {
            let is_current = cluster.tree.as_ref().is_some_and(|own| own.session() == tree.session());
            if is_current {
                outcome = cluster.take(name, entry, tree.session(), &keys);
            }
            is_current
        });
        outcome
    }

    async fn keep_session(&self, coordinator: &dyn Coordinator) -> Error {
        let mut has_registered = false;
        let mut last_warning = None;
        loop {
            let outcome =
                async { self.run_session(coordinator.connect().await?, &mut has_registered).await }.await;
            self.disconnect();
            match outcome {
                Ok(()) => tracing::warn!("this node's ZooKeeper session has expired, and it begins another"),
                Err(error) if error.kind() != ErrorKind::Outage => return error,
                Err(error) => {
                    if last_warning.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::warn!("{}; trying again", error.cause());
                    }
                    self.clock.sleep(RETRY_AFTER).await;
                }
            }
        }
    }

    fn disconnect(&self) {
        self.modify(|cluster| cluster.tree.take().is_some());
    }

    /// Returns when the session has expired.
    async fn run_session(&self, tree: Arc<dyn Tree>, has_registered: &mut bool) -> Result<()> {
        let own_name = format!("{NODE}{}", self.member.id);
        let mut event = WatchEvent::Interrupted;
        loop {
            let is_current = self.cluster.borrow().is_connected();
            let outcome = async {
                match &event {
                    WatchEvent::Changed(name) if is_current => {
                        self.refresh(&*tree, name).await?;
                        if *name == own_name || name == MASTER {
                            self.register(&*tree, has_registered).await?;
                        }
                    }
                    _ => {
                        self.disconnect();
                        self.register(&*tree, has_registered).await?;
                        self.load(&tree).await?;
                        if self.cluster.borrow().key != self.member.key {
                            tracing::warn!(
                                "the cluster's tree is not yet protected by this node's token: it will be once every \
                                 live node has that token and this release"
                            );
                        }
                    }
                }
                self.retire_earlier_keys(&*tree).await
            };
            event = match outcome.await {
                Ok(()) => tree.next_event().await,
                Err(error) if error.kind() != ErrorKind::Outage => return Err(error),
                Err(_) => {
                    self.disconnect();
                    tokio::select! {
                        biased;
                        event = tree.next_event() => event,
                        () = self.clock.sleep(RETRY_AFTER) => WatchEvent::Interrupted,
                    }
                }
            };
            if event == WatchEvent::Expired {
                return Ok(());
            }
        }
    }

    pub(crate) async fn load(&self, tree: &Arc<dyn Tree>) -> Result<()> {
        let _reading = self.reading.lock().await;
        let keys = self.keys();
        let mut cluster = ClusterState { loads: self.cluster.borrow().loads + 1, ..ClusterState::default() };
        for names in tree.children(WATCHED).await?.chunks(CALLS_AT_ONCE) {
            let paths = Vec::from_iter(names.iter().map(|name| watched_path("", name)));
            let entries = try_join_all(paths.iter().map(|path| tree.get(path))).await?;
            names
                .iter()
                .zip(entries)
                .try_for_each(|(name, entry)| cluster.take(name, entry, tree.session(), &keys))?;
        }
        self.modify(|old| {
            *old = ClusterState { tree: Some(Arc::clone(tree)), ..cluster };
            true
        });
        Ok(())
    }

    /// Registers, and stands for master. Whatever an earlier session of this node has left is replaced.
    async fn register(&self, tree: &dyn Tree, has_registered: &mut bool) -> Result<()> {
        for path in [watched_path(NODE, &self.member.id), watched_path(MASTER, "")] {
            loop {
                let mut ops =
                    vec![Op::Create(path.clone(), records::encode(&self.member), Persistence::Ephemeral)];
                if let Some(entry) = tree.get(&path).await? {
                    let holder: Member = records::decode(&path, &entry.data)?;
                    if entry.session == Some(tree.session()) || holder.id != self.member.id {
                        break;
                    }
                    if holder.process != self.member.process && *has_registered && !path.ends_with(MASTER) {
                        let cause =
                            format!("another process, at {}, has taken this node's id", holder.address);
                        return Err(Error::new(ErrorKind::State, cause).with_remedy(
                            "give each node a state folder of its own, which is no copy of another's",
                        ));
                    }
                    ops.insert(0, Op::Delete(path.clone(), Some(entry.version)));
                }
                if !path.ends_with(MASTER) {
                    let in_force = self.keys().in_force(tree).await?;
                    ops.push(in_force.set(&in_force.key));
                }
                if tree.commit(ops).await? {
                    break;
                }
            }
            *has_registered = true;
        }
        Ok(())
    }
}
