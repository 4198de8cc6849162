//! One binlog connection for each server and account, however many jobs read it.
//!
//! It feeds a log on disk. A job reads the log in place of a dump, and gets the same events at the same positions, so
//! nothing after that knows of it.

mod hub;
mod log;
mod reader;
mod segment;
mod writer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::{fmt, fs};

use plimsoll_engine::{Error, ErrorKind, Result};
use plimsoll_kit::TlsMode;
use sha2::{Digest, Sha256};
use tokio::task::AbortHandle;

use self::hub::Hub;
pub(super) use self::reader::{DirectRead, Reader};
use crate::Settings;
use crate::server::{Connector, SharedConnections};

/// The relay logs of one process, each in a folder of its own. Clones share them.
///
/// There is one log for each host, port, user and TLS setting.
#[derive(Clone)]
pub struct Relays(Arc<Registry>);

struct Registry {
    folder: PathBuf,
    max_bytes: u64,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// By the name of their folder.
    writers: HashMap<String, Weak<WriterTask>>,
    /// By that and the password, so that a wrong one gets nothing.
    connections: HashMap<(String, String), Weak<SharedConnections>>,
    /// The folders that had no writer at the last sweep, nor since.
    unused: Vec<String>,
}

struct WriterTask {
    hub: Arc<Hub>,
    task: AbortHandle,
}

impl Drop for WriterTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Keeps a relay log growing until it is dropped, as a running job does.
#[derive(Clone)]
pub struct Relay {
    writer: Arc<WriterTask>,
    options: Connector,
    pub(crate) connections: Arc<SharedConnections>,
}

/// A relay at one moment.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RelayStatus {
    /// `user@host:port`.
    pub source: String,
    /// The name of its folder, which no other relay has.
    pub folder: String,
    /// The log's size.
    pub size_bytes: u64,
    /// Whether its binlog connection is up.
    pub is_connected: bool,
    /// Why it is not.
    pub error: Option<Error>,
    /// How many jobs read the log.
    pub readers: usize,
    /// How many read the source by themselves, since the log lacks their position.
    pub direct_readers: usize,
}

impl Relays {
    /// Each log is kept within `max_bytes`, unless one compressed transaction or one event is larger.
    pub fn new(folder: impl Into<PathBuf>, max_bytes: u64) -> Self {
        Self(Arc::new(Registry { folder: folder.into(), max_bytes, known: Mutex::default() }))
    }

    /// The relay of this server, which is started on the current tokio runtime if need be.
    pub fn keep(&self, settings: &Settings) -> Result<Relay> {
        self.keep_through(settings.connector()?, settings)
    }

    pub(crate) fn keep_through(&self, options: Connector, settings: &Settings) -> Result<Relay> {
        let runtime =
            tokio::runtime::Handle::try_current().map_err(|why| Error::new(ErrorKind::Config, why))?;
        let account = options.account.to_string();
        let files = settings.tls.clone().unwrap_or_default();
        let files = serde_json::json!([
            files.ca.as_ref().map(|ca| ca.to_string_lossy()),
            files.server_name,
            files.client.as_ref().map(|(certificate, _)| certificate.to_string_lossy()),
        ]);
        // Logs are stored under these names, so the two default modes must keep theirs.
        let tls = match options.account.mode() {
            TlsMode::Preferred if settings.tls.is_none() => serde_json::Value::Null,
            TlsMode::VerifyIdentity => files,
            mode => serde_json::json!([mode.to_string(), files]),
        };
        let name = format!("{:.16x}", Sha256::digest(serde_json::json!([account, tls]).to_string()));

        let mut known = self.known();
        known.writers.retain(|_, writer| writer.strong_count() > 0);
        known.connections.retain(|_, connections| connections.strong_count() > 0);
        known.unused.retain(|unused| *unused != name);
        let key = (name.clone(), options.account.password().to_owned());
        let connections = share(known.connections.entry(key).or_default(), SharedConnections::new);
        let folder = self.0.folder.join(&name);
        let writer = share(known.writers.entry(name).or_default(), || {
            let hub = Arc::new(Hub::new(account, folder, self.0.max_bytes, options.clone()));
            WriterTask { task: runtime.spawn(writer::run(Arc::clone(&hub))).abort_handle(), hub }
        });
        writer.hub.state().offer(&options);
        Ok(Relay { writer, options, connections })
    }

    /// Those that are in use, by their source.
    pub fn status(&self) -> Vec<RelayStatus> {
        let known = self.known();
        let status = |(folder, writer): (&String, &Weak<WriterTask>)| {
            let writer = writer.upgrade()?;
            let state = writer.hub.state();
            Some(RelayStatus {
                source: writer.hub.account.clone(),
                folder: folder.clone(),
                size_bytes: state.index.size_bytes(),
                is_connected: state.instance.is_some(),
                error: state.failure.as_ref().map(|(_, error)| error.clone()),
                readers: state.readers.len(),
                direct_readers: state.direct_readers,
            })
        };
        let mut all = Vec::from_iter(known.writers.iter().filter_map(status));
        all.sort_by(|one, other| (&one.source, &one.folder).cmp(&(&other.source, &other.folder)));
        all
    }

    /// Removes the logs that have been out of use since the last call.
    pub fn sweep(&self) {
        let mut known = self.known();
        let names = fs::read_dir(&self.0.folder).into_iter().flatten().flatten();
        let names = names.filter_map(|entry| entry.file_name().into_string().ok());
        let is_own = |name: &String| name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_unused =
            |name: &String| known.writers.get(name).is_none_or(|writer| writer.strong_count() == 0);
        let unused = Vec::from_iter(names.filter(is_own).filter(is_unused));
        for name in unused.iter().filter(|name| known.unused.contains(name)) {
            if let Err(why) = fs::remove_dir_all(self.0.folder.join(name)) {
                tracing::warn!("cannot remove the unused relay log {name}: {why}");
            }
        }
        known.unused = unused;
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn share<T>(slot: &mut Weak<T>, make: impl FnOnce() -> T) -> Arc<T> {
    let shared = slot.upgrade().unwrap_or_else(|| Arc::new(make()));
    *slot = Arc::downgrade(&shared);
    shared
}

impl fmt::Debug for Relays {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relays").field("folder", &self.0.folder).finish_non_exhaustive()
    }
}

impl fmt::Debug for Relay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relay").field("source", &self.writer.hub.account).finish_non_exhaustive()
    }
}
