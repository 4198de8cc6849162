//! A simulated ZooKeeper. A session's calls are served in order, late, and even after their caller has died. Its reads are
//! now and then those of a follower that is behind.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use madsim::time::{sleep, timeout};
use plimsoll_cluster::{
    Coordinator, Entry, Keyring, MemorySession, NO_KEY, Op, STATE, Tree, WATCHED, WatchEvent,
};
use plimsoll_engine::{Error, ErrorKind, Result};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::keys::{KeySet, Ring};
use crate::world::{World, below, millis};

const SESSION_TIMEOUT: Duration = Duration::from_secs(8);
const COMMIT_MAX_BYTES: usize = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bug {
    SkipsChecks,
    TearsCommits,
    KeepsSessions,
    HidesInterruptions,
    RestrictsOnlyParents,
    ReadsBehindItsCommits,
}

type Call = Box<dyn FnOnce(&MemorySession) + Send>;

/// One node's way to it.
#[derive(Clone)]
pub struct Link(pub Arc<World>, pub usize, pub Ring);

struct Session {
    link: Link,
    inner: Arc<MemorySession>,
    calls: mpsc::UnboundedSender<Call>,
    /// Those that it logged in with.
    keys: KeySet,
    /// What new entries get.
    acl: Mutex<KeySet>,
    behind: Arc<Mutex<Option<Behind>>>,
}

/// The tree as the session's server has it, until a time, or until the session commits or is told of a change.
struct Behind {
    entries: BTreeMap<String, (Option<Entry>, Vec<String>)>,
    until: Instant,
}

fn look(tree: &MemorySession, path: &str) -> Result<(Option<Entry>, Vec<String>)> {
    Ok((tree.get(path).now_or_never().unwrap()?, tree.children(path).now_or_never().unwrap()?))
}

impl Behind {
    fn from_now(tree: &MemorySession) -> Result<Self> {
        let mut entries = BTreeMap::new();
        let mut left = Vec::from([WATCHED, STATE].map(String::from));
        while let Some(path) = left.pop() {
            let (entry, children) = look(tree, &path)?;
            left.extend(children.iter().map(|name| format!("{path}/{name}")));
            entries.insert(path, (entry, children));
        }
        Ok(Self { entries, until: Instant::now() + millis(3000) })
    }
}

fn lost<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Outage, "the connection is lost"))
}

impl Link {
    fn is_cut(&self) -> bool {
        self.0.state().cut[self.1]
    }

    fn open(&self) -> Arc<dyn Tree> {
        let world = Arc::clone(&self.0);
        let inner = Arc::new(self.0.memory.session());
        let (calls, mut queue) = mpsc::unbounded_channel::<Call>();
        let served = Arc::clone(&inner);
        self.0.server.spawn(async move {
            while let Ok(call) = timeout(SESSION_TIMEOUT, queue.recv()).await {
                let Some(call) = call else {
                    sleep(SESSION_TIMEOUT).await;
                    break;
                };
                let is_slow = below(300) == 0 && !world.state().is_calm;
                sleep(millis(if is_slow { 3000 } else { 4 })).await;
                call(&served);
            }
            if world.bug != Some(Bug::KeepsSessions) {
                world.memory.expire(served.session());
            }
        });
        let keys = self.2.all();
        let is_open = self.0.state().acls.is_open(WATCHED);
        let mut acl = keys.clone();
        acl.remove(NO_KEY);
        acl.extend(is_open.then(|| NO_KEY.to_owned()));
        let session = Arc::new(Session {
            link: self.clone(),
            inner,
            calls,
            keys,
            acl: Mutex::new(acl),
            behind: Arc::default(),
        });
        let pinged = Arc::downgrade(&session);
        madsim::task::spawn(async move {
            while let Some(session) = pinged.upgrade() {
                drop(session.call(|_| Ok(())).await);
                drop(session);
                sleep(Duration::from_secs(1)).await;
            }
        });
        session
    }

    fn commit(&self, tree: &MemorySession, mut ops: Vec<Op>, acl: &KeySet) -> Result<bool> {
        let size = |op: &Op| match op {
            Op::Create(path, data, _) | Op::Set(path, data, _) => 64 + path.len() + data.len(),
            Op::Check(path, _) | Op::Delete(path, _) => 64 + path.len(),
        };
        self.0.check(ops.iter().map(size).sum::<usize>() <= COMMIT_MAX_BYTES, "a commit is too large");
        let is_write = matches!(&ops[0], Op::Check(path, Some(_)) if path.starts_with("/state/"));
        match self.0.bug {
            Some(Bug::SkipsChecks) if is_write => drop(ops.remove(0)),
            Some(Bug::TearsCommits) if is_write && below(50) == 0 => ops.truncate(2),
            _ => {}
        }
        let claimed = ops.iter().find_map(|op| match op {
            Op::Set(path, ..) => Some(path.strip_prefix("/state/")?.strip_suffix("/epoch")?.to_owned()),
            _ => None,
        });
        let before = if is_write { Default::default() } else { self.0.records("job:") };
        let has_landed = tree.commit(ops.clone()).now_or_never().unwrap()?;
        for op in ops.iter().filter(|_| has_landed) {
            match op {
                Op::Create(path, ..) => drop(self.0.state().acls.0.insert(path.clone(), acl.clone())),
                Op::Delete(path, _) => drop(self.0.state().acls.0.remove(path)),
                _ => {}
            }
            if let Op::Create(path, ..) | Op::Set(path, ..) = op
                && let Some(name) = path.strip_prefix("/board/job:")
            {
                let key = |job: &Value| job["key"].as_str().unwrap_or(NO_KEY).to_owned();
                let sealed_with = key(&self.0.records("job:")[name]);
                self.0.check(
                    sealed_with == self.0.key_in_force(),
                    "a job is written with a key that is not in force",
                );
                if before.get(name).is_some_and(|job| key(job) != sealed_with) {
                    self.0.reach("a job sealed again");
                }
            }
        }
        if let Some(id) = claimed.filter(|_| has_landed) {
            let node = self.1.to_string();
            let is_own = |job: &Value| job["id"] == id && job["node"] == node;
            self.0.check(self.0.records("job:").values().any(is_own), "a node has claimed another's job");
            if self.0.children(&format!("/state/{id}")).iter().any(|name| name.contains("_intent")) {
                self.0.reach("a claim over an intent");
            }
        }
        Ok(has_landed)
    }
}

impl Coordinator for Link {
    fn connect(&self) -> BoxFuture<'_, Result<Arc<dyn Tree>>> {
        async {
            sleep(millis(50)).await;
            if self.is_cut() {
                return lost();
            }
            self.0.state().acls.admit(WATCHED, &self.2.all())?;
            Ok(self.open())
        }
        .boxed()
    }
}

impl Session {
    /// The entry at `path`, and its children.
    async fn read(&self, path: &str) -> Result<(Option<Entry>, Vec<String>)> {
        let path = path.to_owned();
        let world = Arc::clone(&self.link.0);
        let behind = Arc::clone(&self.behind);
        self.call_on(vec![path.clone()], move |tree| {
            let current = look(tree, &path)?;
            let behind = &mut *behind.lock().unwrap();
            behind.take_if(|behind| behind.until <= Instant::now());
            if behind.is_none() && below(8) == 0 && !world.state().is_calm {
                *behind = Some(Behind::from_now(tree)?);
            }
            let Some(behind) = behind else { return Ok(current) };
            let old = behind.entries.get(&path).cloned().unwrap_or_default();
            if old != current {
                world.reach("a stale read");
            }
            Ok(old)
        })
        .await
    }

    /// A call that needs a right to each of `paths`.
    async fn call_on<T: Send + 'static>(
        &self,
        paths: Vec<String>,
        work: impl FnOnce(&MemorySession) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let world = Arc::clone(&self.link.0);
        let keys = self.keys.clone();
        self.call(move |tree| {
            // One that has expired is told that.
            tree.get(WATCHED).now_or_never().unwrap()?;
            paths.iter().try_for_each(|path| world.state().acls.admit(path, &keys))?;
            work(tree)
        })
        .await
    }

    async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&MemorySession) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        if self.link.is_cut() {
            sleep(millis(500)).await;
            return lost();
        }
        let (answer, answered) = oneshot::channel();
        drop(self.calls.send(Box::new(|tree| drop(answer.send(work(tree))))));
        // The call is on its way all the same.
        if below(400) == 0 && !self.link.0.state().is_calm {
            return lost();
        }
        answered.await.ok().filter(|_| !self.link.is_cut()).unwrap_or_else(lost)
    }
}

impl Tree for Session {
    fn session(&self) -> i64 {
        self.inner.session()
    }

    fn get<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Option<Entry>>> {
        self.read(path).map(|read| Ok(read?.0)).boxed()
    }

    fn children<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        self.read(path).map(|read| Ok(read?.1)).boxed()
    }

    fn commit(&self, ops: Vec<Op>) -> BoxFuture<'_, Result<bool>> {
        let guarded = |op: &Op| match op {
            Op::Check(path, _) | Op::Set(path, ..) => path.clone(),
            Op::Create(path, ..) | Op::Delete(path, _) => path.rsplit_once('/').unwrap().0.to_owned(),
        };
        async move {
            let link = self.link.clone();
            let acl = self.acl.lock().unwrap().clone();
            let behind = Arc::clone(&self.behind);
            self.call_on(ops.iter().map(guarded).collect(), move |tree| {
                behind.lock().unwrap().take_if(|_| link.0.bug != Some(Bug::ReadsBehindItsCommits));
                link.commit(tree, ops, &acl)
            })
            .await
        }
        .boxed()
    }

    fn restrict(&self) -> BoxFuture<'_, Result<()>> {
        async {
            let own = KeySet::from([self.link.2.own().to_owned()]);
            self.acl.lock().unwrap().clone_from(&own);
            let mut left = Vec::from([WATCHED, STATE].map(String::from));
            while let Some(path) = left.pop() {
                let world = Arc::clone(&self.link.0);
                let own = own.clone();
                let children = self.call_on(vec![path.clone()], move |tree| {
                    if tree.get(&path).now_or_never().unwrap()?.is_some() {
                        world.state().acls.0.insert(path.clone(), own);
                    }
                    Ok(Vec::from_iter(world.children(&path).iter().map(|name| format!("{path}/{name}"))))
                });
                left.extend(
                    children
                        .await?
                        .into_iter()
                        .filter(|_| self.link.0.bug != Some(Bug::RestrictsOnlyParents)),
                );
            }
            Ok(())
        }
        .boxed()
    }

    fn next_event(&self) -> BoxFuture<'_, WatchEvent> {
        async {
            loop {
                let event = self.inner.next_event().await;
                *self.behind.lock().unwrap() = None;
                match event {
                    WatchEvent::Changed(_)
                        if self.link.is_cut() && self.link.0.bug == Some(Bug::HidesInterruptions) => {}
                    WatchEvent::Changed(_) if self.link.is_cut() => return WatchEvent::Interrupted,
                    event => return event,
                }
            }
        }
        .boxed()
    }
}
