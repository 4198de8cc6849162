//! The cluster's coordination port, on ZooKeeper 3.6 or later. It serves `plimsoll serve`, and is no API.

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, try_join_all};
use plimsoll_cluster::{
    Coordinator, Entry, Op, Persistence, STATE, Tree, WATCHED, WRONG_KEY_REMEDY, WatchEvent,
};
use plimsoll_engine::{Error, ErrorKind, Result};
use tokio::sync::Mutex;
use zookeeper_client::{
    Acl, Acls, AddWatchMode, Client, CreateMode, Error as Failure, EventType, MultiWriteError,
    PersistentWatcher,
};

const DEFAULT_ROOT: &str = "/plimsoll";
const CALLS_AT_ONCE: usize = 256;

/// An ensemble, and the path under which one cluster lives there.
pub struct ZooKeeper {
    hosts: String,
    root: String,
    timeout: Duration,
    credentials: Box<dyn Fn() -> Credentials + Send + Sync>,
}

/// What a session logs in with. Each is `user:password`, and no two have the same user.
pub struct Credentials {
    /// The one that the tree is restricted to.
    pub own: String,
    /// Those that it may still be restricted to.
    pub earlier: Vec<String>,
}

impl ZooKeeper {
    /// `address` is `host:port,host:port`, and may end in a path. `credentials` is called for each session.
    pub fn new(
        address: &str,
        timeout: Duration,
        credentials: impl Fn() -> Credentials + Send + Sync + 'static,
    ) -> Self {
        let (hosts, root) =
            address.find('/').map_or((address, DEFAULT_ROOT), |slash| address.split_at(slash));
        let hosts = Vec::from_iter(hosts.split(',').map(str::trim)).join(",");
        Self {
            hosts,
            root: root.trim().trim_end_matches('/').to_owned(),
            timeout,
            credentials: Box::new(credentials),
        }
    }

    async fn begin(&self) -> Result<Session, Failure> {
        let Credentials { own, earlier } = (self.credentials)();
        let mut connector = Client::connector().with_session_timeout(self.timeout);
        for credential in earlier.iter().chain([&own]) {
            connector = connector.with_auth("digest", credential.as_bytes());
        }
        let client = connector.connect(&self.hosts).await?;
        // Others may want a path of their own beside this one.
        if let Some((parent, _)) = self.root.rsplit_once('/').filter(|(parent, _)| !parent.is_empty())
            && matches!(client.check_stat(parent).await, Ok(None))
        {
            client.mkdir(parent, &CreateMode::Persistent.with_acls(Acls::anyone_all())).await?;
        }
        let watched = format!("{}{WATCHED}", self.root);
        let private = CreateMode::Persistent.with_acls(Acls::creator_all());
        client.mkdir(&watched, &private).await?;
        client.mkdir(&format!("{}{STATE}", self.root), &private).await?;
        // This server may be behind the one that the last session used.
        client.sync(&watched).await?;
        let watcher = Mutex::new(Some(client.watch(&watched, AddWatchMode::PersistentRecursive).await?));
        // While the tree is open, it may have nodes with no credential, which must be able to read what this one creates.
        let acl = if is_open(&client, &watched).await? { Acls::anyone_all() } else { Acls::creator_all() };
        let root = self.root.clone();
        let user = user_of(&own).to_owned();
        Ok(Session { client, root, user, acl: RwLock::new(acl.to_vec()), watcher })
    }
}

/// Of a credential, or of the digest that stands for it in an ACL.
fn user_of(credential: &str) -> &str {
    credential.split(':').next().unwrap_or_default()
}

async fn is_open(client: &Client, path: &str) -> Result<bool, Failure> {
    Ok(client.get_acl(path).await?.0.iter().any(|entry| entry.scheme() == "world"))
}

impl Coordinator for ZooKeeper {
    fn connect(&self) -> BoxFuture<'_, Result<Arc<dyn Tree>>> {
        let explain = |failure| explain(failure).context(format_args!("connecting to {}", self.hosts));
        async move { Ok(Arc::new(self.begin().await.map_err(explain)?) as Arc<dyn Tree>) }.boxed()
    }
}

fn explain(failure: Failure) -> Error {
    let (kind, remedy) = match failure {
        Failure::BadArguments(_) => {
            (ErrorKind::Config, "give --zookeeper as host:port,host:port, with an optional /path")
        }
        Failure::NoAuth | Failure::AuthFailed | Failure::InvalidAcl => (ErrorKind::Config, WRONG_KEY_REMEDY),
        Failure::Unimplemented => (ErrorKind::Config, "use ZooKeeper 3.6 or later"),
        _ => (ErrorKind::Outage, "check that ZooKeeper runs, and that this node can reach it"),
    };
    Error::new(kind, format!("ZooKeeper: {failure}")).with_remedy(remedy)
}

struct Session {
    client: Client,
    root: String,
    /// That of the node's own credential.
    user: String,
    /// What new entries get. It is held until their request is sent, so that none is created behind a restriction's back.
    acl: RwLock<Vec<Acl>>,
    /// It must not be asked again once the session has ended.
    watcher: Mutex<Option<PersistentWatcher>>,
}

impl Session {
    fn path(&self, path: &str) -> String {
        format!("{}{path}", self.root)
    }

    async fn write(&self, ops: Vec<Op>) -> Result<bool, Failure> {
        let sent = {
            let mut writer = self.client.new_multi_writer();
            let acl = self.acl.read().unwrap_or_else(PoisonError::into_inner);
            ops.iter().try_for_each(|op| match op {
                Op::Check(path, version) => writer.add_check_version(&self.path(path), version.unwrap_or(-1)),
                Op::Create(path, data, life) => {
                    let mode = if *life == Persistence::Ephemeral {
                        CreateMode::Ephemeral
                    } else {
                        CreateMode::Persistent
                    };
                    writer.add_create(&self.path(path), data, &mode.with_acls(Acls::new(&acl)))
                }
                Op::Set(path, data, version) => writer.add_set_data(&self.path(path), data, *version),
                Op::Delete(path, version) => writer.add_delete(&self.path(path), *version),
            })?;
            writer.commit()
        };
        match sent.await {
            Ok(_) => Ok(true),
            Err(MultiWriteError::OperationFailed {
                source: Failure::BadVersion | Failure::NoNode | Failure::NodeExists | Failure::NotEmpty,
                ..
            }) => Ok(false),
            Err(other) => Err(other.into()),
        }
    }

    /// The ACL for the own credential alone. The server makes it, since its settings choose the digest.
    async fn own_acl(&self) -> Result<Vec<Acl>, Failure> {
        self.client.set_acl(&self.path(STATE), &Acls::creator_all(), None).await?;
        let (mut acl, _) = self.client.get_acl(&self.path(STATE)).await?;
        acl.retain(|entry| entry.scheme() == "digest" && user_of(entry.id()) == self.user);
        Ok(acl)
    }

    /// Returns the entry's children. They are listed afterwards, when no stranger can add one.
    async fn restrict_entry(&self, path: &str, acl: &[Acl]) -> Result<Vec<String>> {
        if found(self.client.set_acl(&self.path(path), acl, None).await)?
            .is_none_or(|stat| stat.num_children == 0)
        {
            return Ok(Vec::new());
        }
        Ok(self.children(path).await?.iter().map(|name| format!("{path}/{name}")).collect())
    }

    /// A root that others use too, or that an administrator has set up, is left as it is.
    async fn restrict_root(&self, acl: &[Acl]) -> Result<(), Failure> {
        let outcome = async {
            let is_shared = self.root.is_empty()
                || is_open(&self.client, &self.root).await?
                    && self.client.list_children(&self.root).await?.len() > [WATCHED, STATE].len();
            if is_shared { Ok(()) } else { self.client.set_acl(&self.root, acl, None).await.map(drop) }
        };
        outcome.await.or_else(|failure| if failure == Failure::NoAuth { Ok(()) } else { Err(failure) })
    }
}

fn found<T>(outcome: Result<T, Failure>) -> Result<Option<T>> {
    match outcome {
        Err(Failure::NoNode) => Ok(None),
        outcome => outcome.map(Some).map_err(explain),
    }
}

impl Tree for Session {
    fn session(&self) -> i64 {
        self.client.session_id().0
    }

    fn get<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Option<Entry>>> {
        async {
            Ok(found(self.client.get_data(&self.path(path)).await)?.map(|(data, stat)| Entry {
                data,
                version: stat.version,
                session: Some(stat.ephemeral_owner).filter(|&owner| owner != 0),
            }))
        }
        .boxed()
    }

    fn children<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<Vec<String>>> {
        async { found(self.client.list_children(&self.path(path)).await).map(Option::unwrap_or_default) }
            .boxed()
    }

    fn commit(&self, ops: Vec<Op>) -> BoxFuture<'_, Result<bool>> {
        async { self.write(ops).await.map_err(explain) }.boxed()
    }

    /// The root goes last, so that a node with only the new key gets in once it can reach everything.
    fn restrict(&self) -> BoxFuture<'_, Result<()>> {
        async {
            let acl = self.own_acl().await.map_err(explain)?;
            self.acl.write().unwrap_or_else(PoisonError::into_inner).clone_from(&acl);
            let mut left = Vec::from([WATCHED, STATE].map(String::from));
            while !left.is_empty() {
                let paths = left.split_off(left.len().saturating_sub(CALLS_AT_ONCE));
                left.extend(
                    try_join_all(paths.iter().map(|path| self.restrict_entry(path, &acl))).await?.concat(),
                );
            }
            self.restrict_root(&acl).await.map_err(explain)
        }
        .boxed()
    }

    fn next_event(&self) -> BoxFuture<'_, WatchEvent> {
        async {
            let mut watcher = self.watcher.lock().await;
            let Some(live) = watcher.as_mut() else { return WatchEvent::Expired };
            let event = live.changed().await;
            if event.event_type == EventType::Session && event.session_state.is_terminated() {
                *watcher = None;
                return WatchEvent::Expired;
            }
            let name = event.path.strip_prefix(&self.path(WATCHED)).and_then(|rest| rest.strip_prefix('/'));
            name.map_or(WatchEvent::Interrupted, |name| WatchEvent::Changed(name.to_owned()))
        }
        .boxed()
    }
}
