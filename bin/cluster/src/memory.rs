//! A tree in memory, for a node that is alone and for the simulator.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use plimsoll_engine::{Error, ErrorKind, Result};
use tokio::sync::mpsc;

use crate::{Entry, Op, Persistence, STATE, Tree, WATCHED, WatchEvent};

/// Clones are the same tree.
#[derive(Clone)]
pub struct Memory(Arc<Mutex<Contents>>);

struct Contents {
    entries: BTreeMap<String, Entry>,
    sessions: BTreeMap<i64, mpsc::UnboundedSender<WatchEvent>>,
    last_session: i64,
}

/// What a commit leaves at each path that it changes.
type Changes = BTreeMap<String, Option<Entry>>;

impl Memory {
    /// A tree with these lasting entries.
    pub fn new(entries: impl IntoIterator<Item = (String, Vec<u8>)>) -> Self {
        let entries = [WATCHED, STATE].map(|root| (root.to_owned(), Vec::new())).into_iter().chain(entries);
        let entries = entries.map(|(path, data)| (path, Entry { data, ..Entry::default() })).collect();
        Self(Arc::new(Mutex::new(Contents { entries, sessions: BTreeMap::new(), last_session: 0 })))
    }

    /// Begins a session.
    pub fn session(&self) -> MemorySession {
        let mut contents = self.contents();
        let (sender, events) = mpsc::unbounded_channel();
        let number = contents.last_session + 1;
        contents.last_session = number;
        contents.sessions.insert(number, sender);
        MemorySession { memory: self.clone(), number, events: events.into() }
    }

    /// Ends a session.
    pub fn expire(&self, session: i64) {
        let mut contents = self.contents();
        contents.sessions.remove(&session);
        let own = contents.entries.iter().filter(|(_, entry)| entry.session == Some(session));
        let changes = own.map(|(path, _)| (path.clone(), None)).collect();
        contents.apply(changes);
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Contents {
    fn children(&self, path: &str) -> Vec<String> {
        let prefix = format!("{path}/");
        let below = self.entries.range(prefix.clone()..).map_while(|(path, _)| path.strip_prefix(&prefix));
        below.filter(|name| !name.contains('/')).map(String::from).collect()
    }

    fn dry_run(&self, ops: Vec<Op>, session: i64) -> Option<Changes> {
        let mut changes = Changes::new();
        for op in ops {
            let find = |path: &str, version: Option<i32>| {
                let entry = changes.get(path).map_or(self.entries.get(path), Option::as_ref);
                entry.filter(|entry| version.is_none_or(|version| version == entry.version))
            };
            let (path, entry) = match op {
                Op::Check(path, version) => {
                    find(&path, version)?;
                    continue;
                }
                Op::Create(path, data, life) => {
                    find(path.rsplit_once('/')?.0, None).filter(|_| find(&path, None).is_none())?;
                    (
                        path,
                        Some(Entry {
                            data,
                            version: 0,
                            session: (life == Persistence::Ephemeral).then_some(session),
                        }),
                    )
                }
                Op::Set(path, data, version) => {
                    let old = find(&path, version)?;
                    (path, Some(Entry { data, version: old.version + 1, session: old.session }))
                }
                Op::Delete(path, version) => {
                    let is_gone = |child: &String| find(&format!("{path}/{child}"), None).is_none();
                    find(&path, version).filter(|_| self.children(&path).iter().all(is_gone))?;
                    (path, None)
                }
            };
            changes.insert(path, entry);
        }
        Some(changes)
    }

    fn apply(&mut self, changes: Changes) {
        for (path, entry) in changes {
            if let Some(name) = path.strip_prefix(WATCHED).and_then(|rest| rest.strip_prefix('/')) {
                self.sessions
                    .values()
                    .for_each(|session| drop(session.send(WatchEvent::Changed(name.to_owned()))));
            }
            drop(match entry {
                Some(entry) => self.entries.insert(path, entry),
                None => self.entries.remove(&path),
            });
        }
    }
}

/// A session on a [`Memory`].
pub struct MemorySession {
    memory: Memory,
    number: i64,
    events: tokio::sync::Mutex<mpsc::UnboundedReceiver<WatchEvent>>,
}

impl MemorySession {
    /// What a commit would leave at each path that it changes, or `None` if it would be refused.
    pub fn dry_run(&self, ops: Vec<Op>) -> Option<Changes> {
        self.memory.contents().dry_run(ops, self.number)
    }

    fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Contents) -> T,
    ) -> BoxFuture<'static, Result<T>> {
        let mut contents = self.memory.contents();
        let outcome = contents.sessions.contains_key(&self.number).then(|| work(&mut contents));
        ready(outcome.ok_or_else(|| Error::new(ErrorKind::Outage, "the session has expired"))).boxed()
    }
}

impl Tree for MemorySession {
    fn session(&self) -> i64 {
        self.number
    }

    fn get<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Option<Entry>>> {
        self.with(|contents| contents.entries.get(path).cloned())
    }

    fn children<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        self.with(|contents| contents.children(path))
    }

    fn commit(&self, ops: Vec<Op>) -> BoxFuture<'_, Result<bool>> {
        self.with(|contents| {
            contents.dry_run(ops, self.number).map(|changes| contents.apply(changes)).is_some()
        })
    }

    fn next_event(&self) -> BoxFuture<'_, WatchEvent> {
        async { self.events.lock().await.recv().await.unwrap_or(WatchEvent::Expired) }.boxed()
    }
}
