//! One contender capturing one table: its folder, and the commands that start it.

use std::fs::{self, File};
use std::io::{BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use plimsoll_tests::PASSWORD;

use crate::Result;
use crate::arguments::Contender;
use crate::delivery::{self, Format, Orders};
use crate::process::Process;
use crate::programs::Programs;
use crate::remote::Remote;
use crate::scenarios::Bench;

const TOPIC_SETTINGS: &str = "topic.properties";

/// What a process is to do. For the floors, a backlog names its binlog file.
#[derive(Clone, Copy, Debug)]
pub enum Task<'a> {
    Copy { rows: usize },
    Backlog { changes: usize, binlog: &'a str },
    Follow,
}

/// Where a job writes.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Sink {
    File,
    Mirror,
    Remote { port: u16 },
}

/// Its folder is removed when it is dropped.
#[derive(Debug)]
pub struct Job {
    pub contender: Contender,
    pub database: &'static str,
    /// The file that it writes. Other sinks have none.
    pub output: PathBuf,
    pub sink: Sink,
    folder: PathBuf,
    programs: Programs,
    port: String,
}

impl Job {
    /// A job that has never run.
    pub fn new(bench: &Bench, contender: Contender, database: &'static str) -> Result<Self> {
        Self::with_sink(
            bench,
            contender,
            database,
            Sink::File,
            "kind = \"jsonl\"\npath = \"changes.jsonl\"\n",
        )
    }

    pub fn mirror(bench: &Bench, database: &'static str) -> Result<Self> {
        Self::with_sink(bench, Contender::Plimsoll, database, Sink::Mirror, "kind = \"mirror\"\n")
    }

    pub fn remote(
        bench: &Bench,
        contender: Contender,
        database: &'static str,
        remote: &Remote,
    ) -> Result<Self> {
        let job = Self::with_sink(
            bench,
            contender,
            database,
            Sink::Remote { port: remote.port() },
            &remote.config(&bench.arguments.kafka_format),
        )?;
        if let Some(prefix) = remote.prefix() {
            fs::write(job.folder.join(TOPIC_SETTINGS), format!("topic.prefix={prefix}\n"))?;
        }
        Ok(job)
    }

    fn with_sink(
        bench: &Bench,
        contender: Contender,
        database: &'static str,
        sink: Sink,
        config: &str,
    ) -> Result<Self> {
        let server = &bench.source.server;
        let folder = bench.new_folder(contender.word())?;
        let url = server.url() + "?ssl-mode=disabled";
        let source = format!("[source]\nurl = \"{url}\"\ntables = [\"{database}.orders\"]\n");
        fs::write(folder.join("job.toml"), format!("state_dir = \"state\"\n{source}[sink]\n{config}"))?;
        let programs = bench.programs.clone();
        let port = server.port.to_string();
        Ok(Self { contender, database, output: folder.join("changes.jsonl"), sink, folder, programs, port })
    }

    pub fn start(&self, task: Task) -> Result<Process> {
        let mut command = match (self.contender, task) {
            (Contender::Plimsoll, Task::Follow) => self.plimsoll(&["sync", "job.toml"]),
            (Contender::Plimsoll, _) => self.plimsoll(&["sync", "job.toml", "--until-caught-up"]),
            (Contender::Floors, Task::Copy { .. }) => match self.sink {
                Sink::Remote { port } => self.dump(port),
                _ => self.select()?,
            },
            (Contender::Floors, Task::Backlog { binlog, .. }) => self.fetch(binlog)?,
            (Contender::Floors, Task::Follow) => return Err("no floor follows".into()),
            (_, Task::Copy { rows: records } | Task::Backlog { changes: records, .. }) => {
                self.peer(records, &[])
            }
            (_, Task::Follow) => self.peer(0, &["live.properties"]),
        };
        self.spawn(&mut command)
    }

    fn spawn(&self, command: &mut Command) -> Result<Process> {
        Process::spawn(command.current_dir(&self.folder).env("MYSQL_PWD", PASSWORD), &self.folder.join("log"))
    }

    fn plimsoll(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.programs.plimsoll);
        command.args(arguments).stdout(Stdio::null());
        command
    }

    fn peer(&self, records: usize, more_settings: &[&str]) -> Command {
        let home = self.programs.peers.join(self.contender.word());
        let mut command = Command::new(&self.programs.java);
        command.arg(format!("@{}", home.join("jvm.options").display()));
        command.arg(format!("-Djava.io.tmpdir={}", self.folder.display()));
        let mut settings =
            Vec::from_iter(["settings.properties"].iter().chain(more_settings).map(|file| home.join(file)));
        if let Sink::Remote { port } = self.sink {
            command.arg(format!("-Dkafka=127.0.0.1:{port}"));
            settings.extend([home.join("kafka.properties"), self.folder.join(TOPIC_SETTINGS)]);
        }
        command.arg("-jar").arg(home.join("target/peer.jar"));
        command.args([&self.port, "cdc", self.database, &records.to_string()]).stdout(Stdio::null());
        command.args(settings);
        command
    }

    /// No contender uses TLS, which these clients would by default.
    fn client(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.mysql.join(program));
        command.args(["--no-defaults", "--host=127.0.0.1", "--user=cdc", "--ssl-mode=DISABLED"]);
        command.args(["--get-server-public-key", "--port", &self.port]);
        command
    }

    fn select(&self) -> Result<Command> {
        let mut command = self.client("mysql");
        command.args(["--quick", "--batch", "--skip-column-names", "--default-character-set=utf8mb4"]);
        command
            .args(["--execute", "SELECT * FROM orders", self.database])
            .stdout(File::create(&self.output)?);
        Ok(command)
    }

    /// The target has the same account as the source.
    fn dump(&self, target_port: u16) -> Command {
        let script = r#""$1/mysqldump" "${@:4}" --single-transaction --no-tablespaces --databases "$2" |
            "$1/mysql" "${@:4}" --port "$3""#;
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", script, "dump"]).arg(&self.programs.mysql);
        command.args([self.database, &target_port.to_string()]).args(self.client("mysql").get_args());
        command
    }

    fn fetch(&self, binlog: &str) -> Result<Command> {
        // It names its output after the binlog file.
        let link = self.folder.join(binlog);
        if !link.is_symlink() {
            std::os::unix::fs::symlink(&self.output, link)?;
        }
        let mut command = self.client("mysqlbinlog");
        command.args(["--raw", "--read-from-remote-server", binlog]);
        Ok(command)
    }

    pub fn output_bytes(&self) -> u64 {
        fs::metadata(&self.output).map_or(0, |file| file.len())
    }

    /// Fails unless what it has written from `offset` on leads from `before` to `after`.
    pub fn check(&self, offset: u64, before: &Orders, after: &Orders) -> Result<()> {
        let format = if self.sink == Sink::Mirror {
            let mut export = self.plimsoll(&["export", "job.toml", &format!("{}.orders", self.database)]);
            self.spawn(export.stdout(File::create(&self.output)?))?.finish()?;
            Format::Export
        } else if self.contender == Contender::Floors {
            Format::Tabs
        } else {
            Format::Changes
        };
        let mut file = File::open(&self.output)?;
        file.seek(SeekFrom::Start(offset))?;
        delivery::check(BufReader::with_capacity(1 << 18, file), format, before, after)
    }

    /// Fails unless `plimsoll verify` finds its sink equal to the source.
    pub fn verify(&self) -> Result<()> {
        self.spawn(&mut self.plimsoll(&["verify", "job.toml"]))?.finish().map(drop)
    }

    /// Keeps the state of a stopped job, and gives the length of its output, for [`rewind`](Self::rewind).
    pub fn save(&self) -> Result<u64> {
        replace_folder(&self.folder.join("state"), &self.folder.join("saved"))?;
        Ok(self.output_bytes())
    }

    /// Puts the job back as it was saved, so that it meets the same backlog again.
    pub fn rewind(&self, output_bytes: u64) -> Result<()> {
        replace_folder(&self.folder.join("saved"), &self.folder.join("state"))?;
        Ok(File::options().append(true).create(true).open(&self.output)?.set_len(output_bytes)?)
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        drop(fs::remove_dir_all(&self.folder));
    }
}

fn replace_folder(from: &Path, to: &Path) -> Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    // The floors have no state.
    if from.exists() && !Command::new("cp").arg("-a").args([from, to]).status()?.success() {
        return Err(format!("cannot copy {}", from.display()).into());
    }
    Ok(())
}
