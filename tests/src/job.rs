//! A job in a folder of its own, driven through the `plimsoll` command as a user would.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::{Changelog, PASSWORD, Server, assert_same_rows, wait_for};

/// A program that cargo built along with the tests, such as `plimsoll` or `examples/cache`.
///
/// `PLIMSOLL_BINARY` names another `plimsoll`, such as a release build.
pub fn built(name: &str) -> PathBuf {
    if let Some(other) = std::env::var_os("PLIMSOLL_BINARY").filter(|_| name == "plimsoll") {
        return other.into();
    }
    let path = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join(name);
    assert!(path.exists(), "{} is not built: run `make test`", path.display());
    path
}

/// Runs `plimsoll replay FILE ARGS`.
pub fn replay(trace: &Path, args: &[&str]) -> Ended {
    Running::start(Command::new(built("plimsoll")).arg("replay").arg(trace).args(args)).wait()
}

/// A folder with `job.toml`, and in time `state` and `changes.jsonl`.
#[derive(Debug)]
pub struct Job {
    folder: TempDir,
}

impl Job {
    /// A job with this config.
    pub fn new(config: &str) -> Self {
        let job = Self { folder: TempDir::new().unwrap() };
        fs::write(job.path("job.toml"), config).unwrap();
        job
    }

    /// A job that mirrors every table of `database`.
    pub fn mirror(url: &str, database: &str, chunk_rows: usize) -> Self {
        Self::new(&format!(
            "state_dir = \"state\"\n[source]\nurl = \"{url}\"\ntables = [\"{database}.*\"]\n[snapshot]\nchunk_rows = {chunk_rows}\n"
        ))
    }

    /// The same, into `changes.jsonl`.
    pub fn jsonl(url: &str, database: &str, chunk_rows: usize) -> Self {
        let job = Self::mirror(url, database, chunk_rows);
        job.edit("[snapshot]", "[sink]\nkind = \"jsonl\"\npath = \"changes.jsonl\"\n[snapshot]");
        job
    }

    /// Replaces text in the config.
    pub fn edit(&self, old: &str, new: &str) {
        let config = fs::read_to_string(self.path("job.toml")).unwrap();
        assert!(config.contains(old), "{old} is not in the config");
        fs::write(self.path("job.toml"), config.replace(old, new)).unwrap();
    }

    /// A path in the job's folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Starts `plimsoll VERB job.toml ARGS`, from another folder.
    pub fn start(&self, verb: &str, args: &[&str]) -> Running {
        Running::start(Command::new(built("plimsoll")).arg(verb).arg(self.path("job.toml")).args(args))
    }

    /// Runs that to its end.
    pub fn run(&self, verb: &str, args: &[&str]) -> Ended {
        self.start(verb, args).wait()
    }

    /// Runs `sync --until-caught-up`.
    pub fn sync(&self) -> Ended {
        self.run("sync", &["--until-caught-up"])
    }

    /// Runs it until it stops with `words`, and pastes the command with this verb from its remedy.
    #[track_caller]
    pub fn follow_remedy(&self, words: &[&str], verb: &str) {
        let ended = self.sync();
        let mut command = ended.remedy(verb);
        ended.fails(1, words);
        Running::start(&mut command).wait().ok();
    }

    /// Packs its recording, and returns the file.
    #[track_caller]
    pub fn trace(&self, args: &[&str]) -> PathBuf {
        let path = self.path("job.trace");
        self.run("trace", &[&["--out", path.to_str().unwrap()], args].concat()).ok();
        path
    }

    /// The changelog's bytes.
    pub fn output(&self) -> Vec<u8> {
        fs::read(self.path("changes.jsonl")).unwrap_or_default()
    }

    /// What `status --json` prints.
    pub fn status(&self) -> serde_json::Value {
        serde_json::from_str(&self.run("status", &["--json"]).ok()).unwrap()
    }

    /// The rows that `export` prints.
    pub fn export(&self, table: &str) -> Vec<crate::Row> {
        self.run("export", &[table]).ok().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Whether its sink is a changelog.
    pub fn has_changelog(&self) -> bool {
        fs::read_to_string(self.path("job.toml")).unwrap().contains("kind = \"jsonl\"")
    }

    /// Fails unless its sink, of either kind, holds exactly the tables and rows of `database`.
    #[track_caller]
    pub fn assert_equals(&self, server: &Server, database: &str) {
        if self.has_changelog() {
            return self.changelog().assert_equals(server, database);
        }
        let tables = server.tables(database);
        assert_eq!(self.status()["tables"].as_array().unwrap().len(), tables.len());
        for table in tables {
            let name = format!("{database}.{table}");
            let exported = self.run("export", &[&name]);
            assert_eq!(exported.stderr, "");
            let rows = Vec::from_iter(exported.ok().lines().map(|line| serde_json::from_str(line).unwrap()));
            assert_same_rows(&name, &rows, &server.rows(database, &table));
        }
    }

    /// The changelog, read strictly.
    pub fn changelog(&self) -> Changelog {
        Changelog::fold(&self.output(), |_, _| {})
    }
}

/// A process, which is killed if this is dropped.
#[derive(Debug)]
pub struct Running {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    /// Starts a command with its output going to files.
    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        let open = |file: &NamedTempFile| File::create(file.path()).unwrap();
        let child = command.stdin(Stdio::null()).stdout(open(&stdout)).stderr(open(&stderr)).spawn().unwrap();
        Self { child, stdout, stderr }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Its standard error so far.
    pub fn said(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.stderr.path()).unwrap()).into_owned()
    }

    /// Polls until `check` holds, and fails if the process ends first.
    pub fn wait_until(&mut self, what: &str, mut check: impl FnMut(&Self) -> bool) {
        wait_for(what, || {
            assert!(self.child.try_wait().unwrap().is_none(), "it ended before {what}: {}", self.said());
            check(self).then_some(())
        });
    }

    /// Waits for its end. Whatever happened, it must not have panicked or shown the password.
    pub fn wait(mut self) -> Ended {
        let status = wait_for("the command to end", || self.child.try_wait().unwrap());
        let ended = Ended {
            code: status.code(),
            stdout: fs::read_to_string(self.stdout.path()).unwrap(),
            stderr: self.said(),
        };
        for text in [&ended.stdout, &ended.stderr] {
            assert!(!text.contains(PASSWORD) && !text.contains("panicked"), "{text}");
        }
        ended
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

/// What a process did.
#[derive(Debug)]
#[must_use]
pub struct Ended {
    /// Its exit status, or `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Ended {
    /// Fails unless it succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// The command with this verb that its remedy gives, ready for a shell.
    #[track_caller]
    pub fn remedy(&self, verb: &str) -> Command {
        let remedy = self.stderr.rsplit_once("remedy: ").map_or("", |(_, remedy)| remedy);
        let text = remedy
            .split('`')
            .find(|part| part.starts_with(&format!("plimsoll {verb} ")))
            .expect(&self.stderr);
        let mut command = Command::new("sh");
        let folder = built("plimsoll").with_file_name("");
        command.args(["-c", text]).env("PATH", format!("{}:/usr/bin:/bin", folder.display()));
        command
    }

    /// Fails unless it ended with `code` and one message, with a remedy, that has each of `words`.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) {
        let message = self.stderr.find("error: ").map_or("", |start| &self.stderr[start..]);
        let is_one = message.lines().count() == 2 && message.contains("\nremedy: ");
        let has_words = words.iter().all(|word| message.contains(word));
        assert!(self.code == Some(code) && is_one && has_words, "wanted {code} and {words:?}, got {self:#?}");
    }
}
