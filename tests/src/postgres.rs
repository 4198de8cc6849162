//! A throwaway PostgreSQL server on loopback.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::server::SUPERVISOR;
use crate::wait_for;

/// The program that `PLIMSOLL_POSTGRES` names. Its database `reports` belongs to the user `sink`, whose password is `s3cret`.
#[derive(Debug)]
pub struct PostgresServer {
    /// Its TCP port.
    pub port: u16,
    /// Holds its log, and its data in `data`.
    pub folder: PathBuf,
    settings: Vec<String>,
    supervisor: Option<Child>,
}

/// The command line of one of its programs. They refuse to run as root, so root appears to them as another user.
fn program(name: &str) -> Vec<PathBuf> {
    let server = PathBuf::from(std::env::var("PLIMSOLL_POSTGRES").unwrap_or_default());
    assert!(server.exists(), "PLIMSOLL_POSTGRES names the server: run `scripts/setup sinks`");
    let wrapper = ["unshare", "--user", "--map-user=65534"]
        .into_iter()
        .filter(|_| rustix::process::geteuid().is_root());
    wrapper.map(PathBuf::from).chain([server.with_file_name(name)]).collect()
}

fn output(name: &str, args: &[&str]) -> String {
    let program = program(name);
    let output = Command::new(&program[0]).args(&program[1..]).args(args).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl PostgresServer {
    /// Starts a new server with these extra settings, each as `name=value`.
    pub fn start(settings: &[&str]) -> Self {
        let folder = tempfile::Builder::new().prefix("plimsoll-postgres-").tempdir().unwrap().keep();
        let data = folder.join("data");
        let auth = ["--auth-local=trust", "--auth-host=scram-sha-256"];
        output(
            "initdb",
            &[&["-N", "-U", "admin", "-E", "UTF8", "--no-locale", data.to_str().unwrap()], &auth[..]]
                .concat(),
        );
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let fixed = [format!("port={port}"), format!("unix_socket_directories={}", folder.display())];
        let settings =
            ["listen_addresses=127.0.0.1", "dynamic_shared_memory_type=mmap"].iter().chain(settings);
        let settings = fixed
            .into_iter()
            .chain(settings.map(|setting| setting.to_string()))
            .map(|setting| format!("--{setting}"));
        let mut server = Self { port, folder, settings: settings.collect(), supervisor: None };
        server.launch();
        server.psql("admin", "postgres", "CREATE USER sink PASSWORD 's3cret'");
        server.psql("admin", "postgres", "CREATE DATABASE reports OWNER sink");
        server
    }

    /// Starts the server again after [`kill`](Self::kill).
    pub fn launch(&mut self) {
        let log = File::create(self.folder.join("log")).unwrap();
        let mut supervisor = Command::new("sh");
        supervisor
            .args(["-c", SUPERVISOR, "supervisor"])
            .arg(&self.folder)
            .args(program("postgres"))
            .args(["-D", "data"]);
        supervisor.args(&self.settings).current_dir(&self.folder).stdin(Stdio::piped());
        self.supervisor = Some(supervisor.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        wait_for("PostgreSQL to start", || {
            let log = fs::read_to_string(self.folder.join("log")).unwrap();
            assert!(!log.contains("database system is shut down"), "PostgreSQL did not start: {log}");
            log.contains("ready to accept connections").then_some(())
        });
    }

    /// Ends the server and all its processes with no checkpoint, as a crash would, and keeps its files.
    pub fn kill(&mut self) {
        output("pg_ctl", &["stop", "-m", "immediate", "-D", self.folder.join("data").to_str().unwrap()]);
        let mut supervisor = self.supervisor.take().expect("the server runs");
        supervisor.stdin.as_mut().unwrap().write_all(b"keep\n").unwrap();
        supervisor.wait().unwrap();
    }

    /// The URL of its database.
    pub fn url(&self) -> String {
        format!("postgres://sink:s3cret@127.0.0.1:{}/reports", self.port)
    }

    /// Runs statements there as its user, and returns the rows, a line each, with `|` between values.
    pub fn run(&self, sql: &str) -> String {
        self.psql("sink", "reports", sql)
    }

    /// The same as any user, in any database.
    pub fn psql(&self, user: &str, database: &str, sql: &str) -> String {
        let folder = self.folder.to_str().unwrap();
        let port = self.port.to_string();
        let session = format!("dbname={database} client_encoding=UTF8 options=-cTimeZone=UTC");
        output("psql", &["-XAtq", "-h", folder, "-p", &port, "-U", user, "-d", &session, "-c", sql])
            .trim_end()
            .to_owned()
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        match &mut self.supervisor {
            Some(supervisor) => drop(supervisor.wait()),
            None => drop(fs::remove_dir_all(&self.folder)),
        }
    }
}
