//! The flags of `plimsoll serve`.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, value_parser};

/// How a node runs.
#[derive(Debug, Args)]
pub struct Options {
    /// The node's own folder, for its jobs' state, their files and the relay logs
    #[arg(long, value_name = "DIR")]
    pub(crate) state_dir: PathBuf,
    /// A file with the token that the API and the console ask for; all nodes of a cluster have the same one
    #[arg(long, value_name = "FILE")]
    pub(crate) token_file: PathBuf,
    /// Where to serve plain HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7070")]
    pub(crate) listen: SocketAddr,
    /// Let configs read this environment variable; a config can send a password to any host, so prefer a whole URL
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub(crate) allow_env: Vec<String>,
    /// Let configs read this TLS file, or those in this folder
    #[arg(long, value_name = "PATH")]
    pub(crate) allow_files: Vec<PathBuf>,
    /// The most disk that each source's relay log takes
    #[arg(long, value_name = "MIB", default_value_t = 1024, value_parser = value_parser!(u32).range(1..))]
    pub(crate) relay_mib: u32,
    /// A file with the URL that is told when a job stops or falls behind
    #[arg(long, value_name = "FILE")]
    pub(crate) webhook_file: Option<PathBuf>,
    /// The lag past which a job counts as behind, unless its config says otherwise
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..))]
    pub(crate) lag_limit_seconds: Option<u64>,
    /// What to call this node; by default, its id
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    pub(crate) node: Option<String>,
    /// Join the cluster on this ZooKeeper: host:port,host:port, with an optional /path
    #[arg(long, value_name = "HOSTS", help_heading = "Cluster")]
    pub(crate) zookeeper: Option<String>,
    /// Where other nodes reach this one, as host:port; by default, where it listens
    #[arg(long, value_name = "ADDR", help_heading = "Cluster", requires = "zookeeper")]
    pub(crate) advertise: Option<String>,
    /// How long a node may be silent before its jobs are moved
    #[arg(long, value_name = "SECONDS", help_heading = "Cluster", default_value_t = 8)]
    #[arg(value_parser = value_parser!(u64).range(1..=3600))]
    pub(crate) zookeeper_timeout_seconds: u64,
    /// A file with the user:password that ZooKeeper knows the nodes by; by default, one is made from the token
    #[arg(long, value_name = "FILE", help_heading = "Cluster", requires = "zookeeper")]
    pub(crate) zookeeper_auth_file: Option<PathBuf>,
}
