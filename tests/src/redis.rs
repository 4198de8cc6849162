//! A throwaway Redis server on loopback.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::server::SUPERVISOR;
use crate::wait_for;

/// The program that `PLIMSOLL_REDIS` names, or else `redis-server` from the PATH. It keeps nothing on disk unless its flags say so.
#[derive(Debug)]
pub struct RedisServer {
    /// Its TCP port.
    pub port: u16,
    /// Holds its data, its log, and the socket `socket`, which needs no TLS.
    pub folder: PathBuf,
    flags: Vec<String>,
    supervisor: Option<Child>,
}

impl RedisServer {
    /// Starts a new server with these extra flags, in which `{port}` stands for its port.
    pub fn start(flags: &[&str]) -> Self {
        let found = Command::new(program()).arg("--version").output();
        found.expect("the Redis server is installed: run `scripts/setup sinks`");
        let folder = tempfile::Builder::new().prefix("plimsoll-redis-").tempdir().unwrap().keep();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let fixed = ["--bind", "127.0.0.1", "--port", "{port}", "--unixsocket", "socket", "--save", ""];
        let flags = fixed.iter().chain(flags).map(|flag| flag.replace("{port}", &port.to_string()));
        let mut server = Self { port, folder, flags: flags.collect(), supervisor: None };
        server.launch();
        server
    }

    /// Starts the server again after [`kill`](Self::kill).
    pub fn launch(&mut self) {
        let log = File::create(self.folder.join("log")).unwrap();
        let mut supervisor = Command::new("sh");
        supervisor.args(["-c", SUPERVISOR, "supervisor"]).arg(&self.folder).arg(program()).args(&self.flags);
        supervisor
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        self.supervisor = Some(supervisor.spawn().unwrap());
        wait_for("Redis to start", || {
            let log = fs::read_to_string(self.folder.join("log")).unwrap().to_lowercase();
            let has_failed =
                ["fatal", "aborting", "failed to configure"].iter().any(|word| log.contains(word));
            assert!(!has_failed, "Redis did not start: {log}");
            log.contains("ready to accept connections").then_some(())
        });
    }

    /// Ends the server with SIGKILL, and keeps its files.
    pub fn kill(&mut self) {
        let mut supervisor = self.supervisor.take().expect("the server runs");
        supervisor.stdin.as_mut().unwrap().write_all(b"keep\n").unwrap();
        supervisor.wait().unwrap();
    }

    /// Its URL, with no user and no database.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }
}

fn program() -> String {
    std::env::var("PLIMSOLL_REDIS").unwrap_or_else(|_| "redis-server".to_owned())
}

impl Drop for RedisServer {
    fn drop(&mut self) {
        match &mut self.supervisor {
            Some(supervisor) => drop(supervisor.wait()),
            None => drop(fs::remove_dir_all(&self.folder)),
        }
    }
}
