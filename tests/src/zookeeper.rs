//! A throwaway ZooKeeper server on loopback.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::server::SUPERVISOR;
use crate::wait_for;

/// Where Debian puts it.
const JAR: &str = "/usr/share/java/zookeeper.jar";

/// One server, with its default limits.
#[derive(Debug)]
pub struct ZooKeeper {
    /// As `127.0.0.1:PORT`.
    pub address: String,
    folder: PathBuf,
    supervisor: Option<Child>,
}

impl ZooKeeper {
    /// Starts a new one.
    pub fn start() -> Self {
        assert!(Path::new(JAR).exists(), "ZooKeeper is not installed: run `scripts/setup sinks`");
        let folder = tempfile::Builder::new().prefix("plimsoll-zookeeper-").tempdir().unwrap().keep();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let config = format!(
            "tickTime=2000\ndataDir=data\nclientPortAddress=127.0.0.1\nclientPort={port}\n\
             admin.enableServer=false\n4lw.commands.whitelist=srvr,mntr\n"
        );
        fs::write(folder.join("zoo.cfg"), config).unwrap();
        let mut server = Self { address: format!("127.0.0.1:{port}"), folder, supervisor: None };
        server.launch();
        server
    }

    /// Starts it again after [`kill`](Self::kill).
    pub fn launch(&mut self) {
        let log = File::create(self.folder.join("log")).unwrap();
        let mut supervisor = Command::new("sh");
        supervisor.args(["-c", SUPERVISOR, "keeper"]).arg(&self.folder);
        supervisor.args(["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", JAR]);
        supervisor.args([
            "-Dzookeeper.preAllocSize=4096",
            "org.apache.zookeeper.server.ZooKeeperServerMain",
            "./zoo.cfg",
        ]);
        supervisor
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        self.supervisor = Some(supervisor.spawn().unwrap());
        wait_for("ZooKeeper to start", || {
            std::thread::sleep(Duration::from_millis(50));
            self.ask("srvr").filter(|answer| answer.contains("Mode: standalone"))
        });
    }

    /// Its answer to a four-letter command.
    pub fn ask(&self, command: &str) -> Option<String> {
        let mut stream = TcpStream::connect(&self.address).ok()?;
        let mut answer = String::new();
        stream.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
        stream
            .write_all(command.as_bytes())
            .and_then(|()| stream.read_to_string(&mut answer))
            .ok()
            .map(|_| answer)
    }

    /// Ends it with SIGKILL, and keeps its data.
    pub fn kill(&mut self) {
        let mut supervisor = self.supervisor.take().expect("the server runs");
        supervisor.stdin.as_mut().unwrap().write_all(b"keep\n").unwrap();
        supervisor.wait().unwrap();
    }
}

impl Drop for ZooKeeper {
    fn drop(&mut self) {
        match &mut self.supervisor {
            Some(supervisor) => drop(supervisor.wait()),
            None => drop(fs::remove_dir_all(&self.folder)),
        }
    }
}
