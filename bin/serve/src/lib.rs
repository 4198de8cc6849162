//! `plimsoll serve`: runs many jobs behind a REST API and a web console. The crate is no API.

mod api;
mod file_budget;
mod files;
mod folders;
mod history;
mod host;
mod hosted;
mod keys;
mod local_tree;
mod options;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use plimsoll_cluster::{Clock, Coordinator, Keyless, Keyring, Member, Node};
use plimsoll_embed::{Error, ErrorKind, Relays, Result};
use plimsoll_job::config::Policy;
use plimsoll_job::monitor::{self, Token, Webhook};
use plimsoll_job::signals;
use plimsoll_storage::StateFolder;
use plimsoll_zookeeper::ZooKeeper;
use tokio::net::TcpListener;

use self::file_budget::FileBudget;
use self::folders::Folders;
use self::host::Jobs;
use self::keys::{Key, Keys};
use self::local_tree::LocalTree;
pub use self::options::Options;

const CONNECTIONS_MAX: usize = 512;
const MASTER_GRACE: Duration = Duration::from_secs(2);

/// Runs a node until a signal, on the current tokio runtime.
pub async fn run(options: Options) -> Result<()> {
    let mut stops = signals::stops().map_err(|why| Error::new(ErrorKind::State, why))?;
    let token = Token::read(&options.token_file, options.listen)?;
    let webhook = options.webhook_file.as_deref().map(Webhook::from_file).transpose()?;
    options
        .node
        .iter()
        .try_for_each(|name| api::check_name(name).map_err(|error| error.context("--node")))?;
    let files = allowed_files(&options)?;
    let is_clustered = options.zookeeper.is_some();
    let listener = TcpListener::bind(options.listen).await.map_err(|why| {
        // At boot the address may not be up yet, and the last process may still have the port.
        Error::new(ErrorKind::Outage, format!("cannot listen on {}: {why}", options.listen))
            .with_remedy("give --listen an address of this machine, with a port that is free")
    })?;
    let listening = listener.local_addr().unwrap_or(options.listen);
    let address = advertised(&options, listening)?;

    let folders = Folders::new(&options.state_dir)?;
    let root = folders.root.clone();
    let lock = StateFolder::lock(root.join("service"))?;
    let id = folders.node_id(is_clustered)?;
    let credential = zookeeper_credential(&options)?;
    let key = Key::new(&token, credential.as_deref());
    let (coordinator, keyring, grace): (Box<dyn Coordinator>, Arc<dyn Keyring>, _) = match &options.zookeeper
    {
        Some(hosts) => {
            let keys = Arc::new(Keys::open(root.join("service/keys.json"), key, credential)?);
            let keyring = Arc::clone(&keys);
            let timeout = Duration::from_secs(options.zookeeper_timeout_seconds);
            (Box::new(ZooKeeper::new(hosts, timeout, move || keys.credentials())), keyring, MASTER_GRACE)
        }
        None => (Box::new(LocalTree::open(lock.clone()).await?), Arc::new(Keyless), Duration::ZERO),
    };

    let name = options.node.unwrap_or_else(|| id.clone());
    tracing::info!("node {name} serves its console and API on http://{listening}");
    let jobs = Arc::new(Jobs {
        node: Node::new(
            Member { id, name, address, process: random(), ..Member::default() },
            Arc::new(TokioClock),
            keyring,
        ),
        is_clustered,
        folders,
        policy: Policy { variables: options.allow_env, files },
        relays: Relays::new(root.join("relays"), u64::from(options.relay_mib) << 20),
        webhook,
        lag_limit: options.lag_limit_seconds.map(Duration::from_secs),
        file_budget: FileBudget::new(),
        hosted_jobs: Default::default(),
    });
    tokio::spawn(monitor::serve(listener, api::router(Arc::clone(&jobs), token, key)?, CONNECTIONS_MAX));
    tokio::spawn(Arc::clone(&jobs).run_timers());

    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let signalled = async {
        stops.recv().await;
        drop(stop);
        stops.recv().await;
    };
    let host = host::Runner(Arc::clone(&jobs));
    tokio::select! {
        outcome = jobs.node.run(&*coordinator, &host, grace, stopped.map(drop)) => outcome?,
        () = signalled => return Ok(()),
    }
    if let Some(webhook) = &jobs.webhook {
        webhook.flush().await;
    }
    Ok(())
}

/// Each as it was given, and with its links resolved.
fn allowed_files(options: &Options) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for path in &options.allow_files {
        for form in [std::path::absolute(path), path.canonicalize()] {
            files.push(form.map_err(|why| {
                Error::new(ErrorKind::Config, format!("cannot use --allow-files {}: {why}", path.display()))
                    .with_remedy("name a file or a folder that exists")
            })?);
        }
    }
    Ok(files)
}

fn advertised(options: &Options, listening: SocketAddr) -> Result<String> {
    let refuse =
        |cause| Err(Error::new(ErrorKind::Config, cause).with_remedy("give --advertise as host:port"));
    match &options.advertise {
        Some(given) => match given.trim().parse::<axum::http::uri::Authority>() {
            Ok(address) if address.port_u16().is_some() && !given.contains('@') => Ok(address.to_string()),
            _ => refuse("--advertise is not an address with a port".to_owned()),
        },
        None if options.zookeeper.is_some() && listening.ip().is_unspecified() => {
            refuse(format!("other nodes cannot reach this one as {listening}"))
        }
        None => Ok(listening.to_string()),
    }
}

fn zookeeper_credential(options: &Options) -> Result<Option<String>> {
    let read = |file| monitor::read_secret("ZooKeeper credential", file);
    let credential = options.zookeeper_auth_file.as_deref().map(read).transpose()?;
    if credential.as_ref().is_some_and(|text| !text.contains(':') || text.contains('\n')) {
        return Err(Error::new(
            ErrorKind::Config,
            "the ZooKeeper credential is not one line of user:password",
        )
        .with_remedy("correct the file that --zookeeper-auth-file names"));
    }
    Ok(credential)
}

fn random() -> u64 {
    getrandom::u64().expect("the system has a source of randomness")
}

struct TokioClock;

impl Clock for TokioClock {
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        tokio::time::sleep(duration).boxed()
    }

    fn random(&self) -> u64 {
        random()
    }
}

/// Runs `work` where it may block.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(|why| Error::new(ErrorKind::State, why))?
}
