//! A throwaway OpenSearch server on loopback.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::server::SUPERVISOR;
use crate::{Row, wait_for};

const NOBODY: u32 = 65534;
const LOGGING: &str = "appender.all.type=Console\nappender.all.name=all\nappender.all.layout.type=PatternLayout\n\
    appender.all.layout.pattern=%d %p %c{1} %m%n\nrootLogger.level=warn\nrootLogger.appenderRef.all.ref=all\n";

/// One node, with no module but its HTTP server.
#[derive(Debug)]
pub struct OpenSearch {
    /// Its HTTP port.
    pub port: u16,
    folder: PathBuf,
    arguments: Vec<String>,
    supervisor: Option<Child>,
}

impl OpenSearch {
    /// The server that the tests of one file share. Each uses indexes of its own. It takes requests of up to 8 MB.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<OpenSearch> =
            LazyLock::new(|| OpenSearch::start(&["http.max_content_length=8mb"]));
        &SHARED
    }

    /// Starts a small server that is quick to start, with these settings, each as `key=value`.
    pub fn start(settings: &[&str]) -> Self {
        Self::start_with(&["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"], settings)
    }

    /// The same with these flags for the JVM.
    pub fn start_with(flags: &[&str], settings: &[&str]) -> Self {
        let prefix = PathBuf::from(std::env::var_os("PLIMSOLL_OPENSEARCH").unwrap_or_default());
        assert!(
            prefix.join(".complete").exists(),
            "PLIMSOLL_OPENSEARCH names the server's folder: run `make test`"
        );
        let folder = tempfile::Builder::new().prefix("plimsoll-opensearch-").tempdir().unwrap().keep();
        // It will not run as root, and another user may be unable to read the installation. So it runs from a copy.
        for (into, from) in [
            ("", "libexec/opensearch/lib libexec/opensearch/agent"),
            ("modules", "libexec/opensearch/modules/transport-netty4"),
            ("runtime", "lib/jvm lib/libz.so.1 lib/libstdc++.so.6 lib/libgcc_s.so.1"),
        ] {
            fs::create_dir_all(folder.join(into)).unwrap();
            run(Command::new("cp")
                .arg("-rL")
                .args(from.split(' '))
                .arg(folder.join(into))
                .current_dir(&prefix));
        }
        ["config", "plugins", "tmp"].iter().for_each(|name| fs::create_dir(folder.join(name)).unwrap());
        fs::write(folder.join("config/log4j2.properties"), LOGGING).unwrap();
        if rustix::process::geteuid().is_root() {
            run(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(&folder));
        }

        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let at = folder.display();
        let mut arguments = vec![format!("{at}/runtime/jvm/bin/java")];
        arguments.extend(flags.iter().copied().map(String::from));
        arguments.extend([
            "-javaagent:agent/opensearch-agent.jar".to_owned(),
            "-XX:-UsePerfData".to_owned(),
            "-Dlog4j2.disable.jmx=true".to_owned(),
            "-Dopensearch.distribution.type=tar".to_owned(),
            format!("-Djava.io.tmpdir={at}/tmp"),
            format!("-Dopensearch.path.home={at}"),
            format!("-Dopensearch.path.conf={at}/config"),
            format!("--class-path={at}/lib/*"),
            "org.opensearch.bootstrap.OpenSearch".to_owned(),
            format!("-Ehttp.port={port}"),
            format!("-Epath.repo={at}/tmp/snapshots"),
        ]);
        let fixed = "discovery.type=single-node network.host=127.0.0.1 transport.port=0 node.name=test \
            cluster.routing.allocation.disk.threshold_enabled=false indices.breaker.total.use_real_memory=false";
        arguments
            .extend(fixed.split(' ').chain(settings.iter().copied()).map(|setting| format!("-E{setting}")));
        let mut server = Self { port, folder, arguments, supervisor: None };
        server.launch();
        server
    }

    /// Starts the server again after [`kill`](Self::kill).
    pub fn launch(&mut self) {
        let log = File::create(self.folder.join("log")).unwrap();
        let mut supervisor = Command::new("sh");
        supervisor
            .args(["-c", SUPERVISOR, "supervisor"])
            .arg(&self.folder)
            .args(&self.arguments)
            .current_dir(&self.folder);
        if rustix::process::geteuid().is_root() {
            supervisor.uid(NOBODY).gid(NOBODY);
        }
        supervisor
            .env_remove("LD_LIBRARY_PATH")
            .stdin(Stdio::piped())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        self.supervisor = Some(supervisor.spawn().unwrap());
        wait_for("OpenSearch to start", || {
            check_log(&self.folder);
            std::thread::sleep(std::time::Duration::from_millis(50));
            let (status, _) = self.try_call("GET", "/_cluster/health?wait_for_status=yellow", "").ok()?;
            (status == 200).then_some(())
        });
    }

    /// Ends the server with SIGKILL, and keeps its data.
    pub fn kill(&mut self) {
        let mut supervisor = self.supervisor.take().expect("the server runs");
        supervisor.stdin.as_mut().unwrap().write_all(b"keep\n").unwrap();
        supervisor.wait().unwrap();
    }

    /// Its URL.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Sends a request, and returns the answer's status and body.
    pub fn try_call(&self, method: &str, path: &str, body: &str) -> io::Result<(u16, String)> {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port))?;
        let head = format!("{method} {path} HTTP/1.1\r\nHost: test\r\nContent-Type: application/json");
        stream.write_all(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).as_bytes())?;
        let mut reader = BufReader::new(stream);
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length =
            head.to_lowercase().lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut body = String::new();
        reader.take(length.unwrap_or(0)).read_to_string(&mut body)?;
        Ok((head[9..12].parse().unwrap(), body))
    }

    /// Sends a request that must succeed. A `body` of null is none.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let (status, answer) = self.try_call(method, path, &body).unwrap();
        assert!(status < 300, "{method} {path}: {status} {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    /// Takes a snapshot of an index, and returns what restores it over that index.
    pub fn snapshot(&self, index: &str) -> impl Fn() {
        self.call(
            "PUT",
            &format!("/_snapshot/{index}"),
            json!({"type": "fs", "settings": {"location": index}}),
        );
        let path = format!("/_snapshot/{index}/only");
        let which = json!({"indices": index, "include_global_state": false});
        self.call("PUT", &format!("{path}?wait_for_completion=true"), which.clone());
        move || {
            self.call("POST", &format!("/{index}/_close"), Value::Null);
            self.call("POST", &format!("{path}/_restore?wait_for_completion=true"), which.clone());
        }
    }

    /// Every document of an index, with its id.
    #[track_caller]
    pub fn documents(&self, index: &str) -> Vec<(String, Row)> {
        self.call("POST", &format!("/{index}/_refresh"), Value::Null);
        let request = json!({"size": 5000, "sort": ["_doc"]});
        let mut page = self.call("POST", &format!("/{index}/_search?scroll=1m"), request);
        let mut all = Vec::new();
        let total = page["hits"]["total"]["value"].clone();
        loop {
            for hit in page["hits"]["hits"].as_array().unwrap() {
                all.push((
                    hit["_id"].as_str().unwrap().to_owned(),
                    hit["_source"].as_object().unwrap().clone(),
                ));
            }
            if total == all.len() {
                self.call("DELETE", "/_search/scroll", json!({"scroll_id": page["_scroll_id"]}));
                return all;
            }
            page = self.call(
                "POST",
                "/_search/scroll",
                json!({"scroll": "1m", "scroll_id": page["_scroll_id"]}),
            );
            assert_ne!(page["hits"]["hits"], json!([]));
        }
    }
}

fn run(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn check_log(folder: &Path) {
    let log = fs::read_to_string(folder.join("log")).unwrap();
    let has_failed = ["in thread [main]", "Error: ", "supervisor: "].iter().any(|words| log.contains(words));
    assert!(!has_failed, "OpenSearch did not start: {log}");
}

impl Drop for OpenSearch {
    fn drop(&mut self) {
        match &mut self.supervisor {
            Some(supervisor) => drop(supervisor.wait()),
            None => drop(fs::remove_dir_all(&self.folder)),
        }
    }
}
