//! A `plimsoll serve` in a folder of its own, driven through its API as a user would.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use crate::{Changelog, Ended, PASSWORD, Row, Running, Server, assert_same_rows, built};

/// The token of every [`Service`]. No output may ever show it.
pub const TOKEN: &str = "token-0123456789-abcdefghij";

/// Keeps a hung test from hanging the run.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL_EVERY: Duration = Duration::from_millis(50);

/// One node, which is killed if this is dropped.
#[derive(Debug)]
pub struct Service {
    /// Where it listens, as `127.0.0.1:PORT`, also after a restart.
    pub address: String,
    /// The limit on open files from its next launch on.
    pub open_files: Option<u32>,
    /// The program that it runs from its next launch on.
    pub program: PathBuf,
    token: String,
    running: Option<Running>,
    folder: TempDir,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
    earlier_log: String,
}

impl Service {
    /// Starts a node with these extra flags, and waits until it answers.
    pub fn start(flags: &[&str]) -> Self {
        Self::start_with(flags, &[])
    }

    /// The same, with these environment variables.
    pub fn start_with(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let mut service = Self::prepare(flags, variables);
        service.launch();
        service
    }

    /// A node that is yet to be launched.
    pub fn prepare(flags: &[&str], variables: &[(&str, &str)]) -> Self {
        let service = Self {
            address: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string(),
            open_files: None,
            program: built("plimsoll"),
            token: TOKEN.to_owned(),
            running: None,
            folder: TempDir::new().unwrap(),
            flags: flags.iter().copied().map(String::from).collect(),
            variables: variables.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
            earlier_log: String::new(),
        };
        fs::write(service.token_file(), format!("{TOKEN}\n")).unwrap();
        service
    }

    /// A config for every table of `database`, followed by `more`.
    pub fn config(url: &str, database: &str, more: &str) -> String {
        format!("state_dir = \"state\"\n[source]\nurl = \"{url}\"\ntables = [\"{database}.*\"]\n{more}")
    }

    /// A path under its state folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join("node").join(name)
    }

    /// The file that holds its token.
    pub fn token_file(&self) -> PathBuf {
        self.folder.path().join("token")
    }

    /// Replaces its token, which takes effect at its next launch.
    pub fn set_token(&mut self, token: &str) {
        fs::write(self.token_file(), token).unwrap();
        token.clone_into(&mut self.token);
    }

    /// Starts a process on its folder that listens at `address`, and waits for nothing.
    pub fn spawn(&self, address: &str) -> Running {
        let limit = self.open_files.map(|limit| format!("ulimit -n {limit} && ")).unwrap_or_default();
        let mut command = Command::new("sh");
        command.args(["-c", &format!(r#"{limit}exec "$0" "$@""#)]).arg(&self.program);
        command.arg("serve").arg("--state-dir").arg(self.path("../node")).args(["--listen", address]);
        command.arg("--token-file").arg(self.token_file()).args(&self.flags);
        Running::start(command.envs(self.variables.iter().cloned()))
    }

    /// Starts it, or starts it again with the same folder, port and flags.
    pub fn launch(&mut self) {
        assert!(self.running.is_none(), "it runs already");
        let mut running = self.spawn(&self.address);
        running.wait_until("its first answer", |_| {
            self.try_send("GET", "/healthz", &[], b"").is_ok_and(|answer| answer.status == 200)
        });
        self.running = Some(running);
    }

    /// Its process.
    pub fn process(&self) -> &Running {
        self.running.as_ref().expect("it runs")
    }

    /// Ends it with SIGKILL.
    pub fn kill(&mut self) {
        drop(self.end(Signal::KILL));
    }

    /// Ends it with SIGTERM.
    pub fn stop(&mut self) -> Ended {
        self.end(Signal::TERM)
    }

    fn end(&mut self, signal: Signal) -> Ended {
        self.process().signal(signal);
        let ended = self.running.take().unwrap().wait();
        assert!(!ended.stderr.contains(TOKEN), "{}", ended.stderr);
        self.earlier_log += &ended.stderr;
        ended
    }

    /// What it has logged, in all its runs.
    pub fn log(&self) -> String {
        self.earlier_log.clone() + &self.running.as_ref().map(Running::said).unwrap_or_default()
    }

    /// Sends one request, with no token but what `headers` give. The answer must not show a secret.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> io::Result<Answer> {
        let mut head = format!("{method} {path} HTTP/1.1\r\nHost: {}\r\nConnection: close\r\n", self.address);
        headers.iter().for_each(|(name, value)| head += &format!("{name}: {value}\r\n"));
        let mut stream = TcpStream::connect(&self.address)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(
            &[format!("{head}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat(),
        )?;
        Answer::read(&mut stream)
    }

    /// The same, which must be answered.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
        self.try_send(method, path, headers, body).unwrap()
    }

    /// Sends one request with the token.
    pub fn try_call(&self, method: &str, path: &str, body: &str) -> io::Result<Answer> {
        self.try_send(method, path, &[("Authorization", &format!("Bearer {}", self.token))], body.as_bytes())
    }

    /// The same, which must be answered.
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: &str) -> Answer {
        self.try_call(method, path, body).unwrap()
    }

    /// The JSON at `path`.
    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call("GET", path, "").expect(200)
    }

    /// Creates or changes a job.
    #[track_caller]
    pub fn put(&self, name: &str, config: &str) {
        let answer = self.call("PUT", &format!("/api/jobs/{name}"), config);
        assert!([200, 201].contains(&answer.status), "{}: {}", answer.status, answer.text());
    }

    /// One job, with its config and tables.
    #[track_caller]
    pub fn job(&self, name: &str) -> Value {
        self.get(&format!("/api/jobs/{name}"))
    }

    /// The list of jobs.
    #[track_caller]
    pub fn jobs(&self) -> Vec<Value> {
        self.get("/api/jobs")["jobs"].as_array().unwrap().clone()
    }

    /// Polls a job until `check` holds of it, and returns it.
    #[track_caller]
    pub fn wait_for_job(&self, name: &str, check: impl Fn(&Value) -> bool) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let job = self.job(name);
            if check(&job) {
                return job;
            }
            assert!(Instant::now() < deadline, "gave up waiting on {job}\n{}", self.log());
            std::thread::sleep(POLL_EVERY);
        }
    }

    /// Polls a job until it is in `state`, and returns it.
    #[track_caller]
    pub fn wait_for_state(&self, name: &str, state: &str) -> Value {
        self.wait_for_job(name, |job| job["state"] == state)
    }

    /// The value of the first metric whose line begins with `start`.
    pub fn metric(&self, start: &str) -> Option<f64> {
        let text = self.call("GET", "/metrics", "").text();
        text.lines().find(|line| line.starts_with(start))?.rsplit_once(' ')?.1.parse().ok()
    }

    /// Asks something of a job.
    #[track_caller]
    pub fn post(&self, name: &str, verb: &str, body: &str) {
        self.call("POST", &format!("/api/jobs/{name}/{verb}"), body).expect(202);
    }

    /// Runs `plimsoll VERB CONFIG ARGS` on a job of this node.
    pub fn command(&self, verb: &str, name: &str, args: &[&str]) -> Ended {
        let config = self.path(&format!("jobs/{name}/config.toml"));
        Running::start(Command::new(built("plimsoll")).arg(verb).arg(config).args(args)).wait()
    }

    /// Waits until a job has passed the present end of the server's binlog, with every table copied.
    #[track_caller]
    pub fn wait_until_caught_up(&self, name: &str, server: &Server) {
        let logs = server.connect().query::<mysql_async::Row>("SHOW BINARY LOGS");
        let end = logs.last().map(|log| (log.get::<String, _>(0).unwrap(), log.get::<u64, _>(1).unwrap()));
        let position = |job: &Value| {
            let (file, offset) = job["position"].as_str()?.rsplit_once(':')?;
            Some((file.to_owned(), offset.parse().ok()?))
        };
        self.wait_for_job(name, |job| job["state"] == "following" && position(job) >= end);
    }

    /// Fails unless a job on this node catches up and then holds exactly the rows of `database`, to which nothing may be
    /// writing. Its sink is the mirror, or `changes.jsonl`.
    #[track_caller]
    pub fn wait_until_exact(&self, name: &str, server: &Server, database: &str) {
        self.wait_until_caught_up(name, server);
        let changelog = self.path(&format!("jobs/{name}/changes.jsonl"));
        if changelog.exists() {
            let text = fs::read(changelog).unwrap();
            return Changelog::fold(Changelog::committed(&text), |_, _| {}).assert_equals(server, database);
        }
        for table in server.tables(database) {
            let full_name = format!("{database}.{table}");
            let exported = self.command("export", name, &[&full_name]).ok();
            let rows: Vec<Row> = exported.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            assert_same_rows(&full_name, &rows, &server.rows(database, &table));
        }
    }
}

/// An HTTP response.
#[derive(Debug)]
pub struct Answer {
    /// Its status code.
    pub status: u16,
    /// Its headers, with their names in lower case.
    pub headers: Vec<(String, String)>,
    /// Its body.
    pub body: Vec<u8>,
}

impl Answer {
    /// Reads one up to the end of the stream. It must not show a secret.
    pub fn read(stream: &mut TcpStream) -> io::Result<Self> {
        let mut bytes = Vec::new();
        stream.read_to_end(&mut bytes)?;
        let all = String::from_utf8_lossy(&bytes);
        assert!(!all.contains(PASSWORD) && !all.contains(TOKEN), "an answer shows a secret: {all:.4000}");
        let (head, _) = all.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
        let headers = head.lines().skip(1).filter_map(|line| line.split_once(": "));
        Ok(Self {
            status: head[9..12].parse().unwrap(),
            headers: headers.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect(),
            body: bytes[head.len() + 4..].to_vec(),
        })
    }

    /// The header with this name, in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| &**value)
    }

    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// The body as JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("{}: {}", self.status, self.text()))
    }

    /// Fails unless it has this status, and returns the body as JSON.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text());
        self.json()
    }

    /// Fails unless it is an error with this status and a remedy, which has each of `words`.
    #[track_caller]
    pub fn fails(&self, status: u16, words: &[&str]) {
        let error = &self.expect(status)["error"];
        let parts = error["cause"].as_str().zip(error["remedy"].as_str());
        let said = parts.map(|(cause, remedy)| format!("{cause}; {remedy}"));
        assert!(
            said.is_some_and(|said| words.iter().all(|word| said.contains(word))),
            "wanted {words:?} in {error}"
        );
    }
}
