//! Looks at the server's settings: what rules it out, what is a risk, and how large a step may be.

use std::collections::HashMap;

use plimsoll_engine::{Error, ErrorKind, Result};
use plimsoll_kit::sink::finding;
use redis::{InfoDict, Script, cmd};

use crate::OWN_PREFIX;
use crate::connection::Connection;

const BULK_BYTES: usize = 512 << 20;
/// Every command that a script calls. One that was denied half-way would leave a batch unfinished. Each has a number of
/// arguments that it takes, since Redis 8.6 and later say nothing about a call with another.
const SCRIPTED: &str = "exists/1 get/1 hdel/2 hget/2 hgetall/1 hmget/2 hset/3 incr/1 lindex/2 llen/1 ltrim/3 rename/2 \
    rpush/2 sadd/2 set/2 sismember/2 smismember/2 srandmember/2 srem/2 type/1 unlink/1";
const DENIED: &str = "local denied = {} for name, count in ARGV[1]:gmatch('(%a+)/(%d)') do \
    if not redis.acl_check_cmd(name, unpack({KEYS[1], KEYS[1], KEYS[1]}, 1, tonumber(count))) then \
    denied[#denied + 1] = name end end return denied";

pub(crate) fn grant() -> String {
    format!(
        "allow the user the tables' keys, and `~{OWN_PREFIX}* +@read +@write +@scripting +@connection +info`"
    )
}

pub(crate) fn cluster(server: &str) -> Error {
    let cause =
        format!("Redis at {server} is part of a Redis Cluster, where a batch cannot commit atomically");
    finding(cause, "use a server with `cluster-enabled no`")
}

pub(crate) struct Server {
    name: String,
    info: InfoDict,
}

impl Server {
    /// Fails for a server that cannot even be asked what it holds.
    pub(crate) async fn read(connection: &Connection) -> Result<Self> {
        let server = Self { name: connection.server.clone(), info: connection.query(&cmd("INFO")).await? };
        let version = server.get("redis_version");
        if server.get("cluster_enabled") == "1" {
            Err(cluster(&server.name))
        } else if ["redis_mode", "server_mode"].iter().any(|field| server.get(field) == "sentinel") {
            Err(server.error("is a Sentinel", "give the address of the primary"))
        } else if version.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0) < 7 {
            Err(server.error(&format!("has version {version}"), "use Redis 7.0 or later"))
        } else {
            Ok(server)
        }
    }

    fn get(&self, field: &str) -> String {
        self.info.get(field).unwrap_or_default()
    }

    pub(crate) fn version(&self) -> String {
        match self.info.get::<String>("valkey_version") {
            Some(version) => format!("Valkey {version}"),
            None => format!("Redis {}", self.get("redis_version")),
        }
    }

    fn error(&self, what: &str, remedy: &str) -> Error {
        finding(format!("Redis at {} {what}", self.name), remedy)
    }

    pub(crate) fn check_primary(&self) -> Result<()> {
        match &*self.get("role") {
            "master" => Ok(()),
            _ => Err(self.error("is a read-only replica", "give the address of the primary")),
        }
    }

    /// The sink's keys never expire, so the `volatile` policies spare them.
    pub(crate) fn check_eviction(&self) -> Result<()> {
        let policy = self.get("maxmemory_policy");
        if !policy.starts_with("allkeys") || self.get("maxmemory") == "0" {
            return Ok(());
        }
        let what = format!("has the eviction policy {policy}, so it may silently drop any row");
        Err(self.error(&what, "set maxmemory-policy to noeviction, or to a volatile one"))
    }

    pub(crate) async fn check_rights(&self, connection: &Connection) -> Result<()> {
        let script = Script::new(DENIED);
        let denied: Vec<String> =
            connection.run(script.key(format!("{OWN_PREFIX}tables")).arg(SCRIPTED)).await?;
        match denied.is_empty() {
            true => Ok(()),
            false => Err(self.error(&format!("denies the user {}", denied.join(", ")), &grant())),
        }
    }

    pub(crate) async fn warnings(&self, connection: &Connection) -> Result<Vec<Error>> {
        let mut warnings = Vec::new();
        let policy = self.get("maxmemory_policy");
        if policy != "noeviction" && self.check_eviction().is_ok() {
            let when =
                if policy.starts_with("allkeys") { "it has a maxmemory" } else { "they have an expiry" };
            let what = format!("has the eviction policy {policy}, so it may drop rows once {when}");
            warnings.push(self.error(&what, "set maxmemory-policy to noeviction"));
        }
        let loss = "a crash loses its latest batches, and then every table is copied again";
        if self.get("aof_enabled") != "1" {
            let remedy = "set appendonly to yes and appendfsync to always";
            warnings.push(self.error(&format!("has no append-only file: {loss}"), remedy));
        } else if let Some(sync) = setting(connection, "appendfsync").await?.filter(|sync| sync != "always") {
            warnings
                .push(self.error(&format!("has appendfsync {sync}: {loss}"), "set appendfsync to always"));
        }
        Ok(warnings)
    }
}

/// The longest argument that the server takes.
pub(crate) async fn argument_bytes_max(connection: &Connection) -> Result<usize> {
    let mut least = BULK_BYTES;
    for name in ["proto-max-bulk-len", "client-query-buffer-limit"] {
        least =
            least.min(setting(connection, name).await?.and_then(|text| text.parse().ok()).unwrap_or(least));
    }
    Ok(least)
}

/// Hosted servers and most ACLs deny CONFIG, which the sink can do without.
async fn setting(connection: &Connection, name: &str) -> Result<Option<String>> {
    match connection.query::<HashMap<String, String>>(cmd("CONFIG").arg("GET").arg(name)).await {
        Ok(mut found) => Ok(found.remove(name)),
        Err(error) if error.kind() == ErrorKind::Outage => Err(error),
        Err(_) => Ok(None),
    }
}
