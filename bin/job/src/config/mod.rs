//! Reads and checks a job's TOML file.

mod document;
mod file;
mod policy;
pub mod secrets;
mod sink;

use std::fmt::Display;
use std::io::Read;
use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_embed::{
    Columns, Error, ErrorKind, Guarantee, Job, OnSchemaChange, Recording, Relays, Result, Settings,
};

use self::document::Document;
pub use self::policy::{CONFIG_FILE, OWNER_FILE, Policy};
pub use self::sink::SinkChoice;
use crate::{monitor, variables};

const FILE_MAX_BYTES: u64 = 1 << 20;
const RECORDING: &str = "recording";
/// The state folder of a submitted config that names none.
const STATE_DIR: &str = "state";

/// A checked config. Its paths are relative to the working folder, or absolute.
#[derive(Clone, Debug)]
pub struct Config {
    pub path: PathBuf,
    pub state_dir: PathBuf,
    pub sink: SinkChoice,
    pub sink_kind: &'static str,
    pub monitor: monitor::Settings,
    pub recording: Option<Recording>,
    /// Whether a new job begins by repairing the rows that it finds in the sink.
    pub adopts: bool,
    /// Its URL still holds `${NAME}`, so that commands that do not connect need no password. So does the mask's key.
    source: Settings,
    drop_removed: Vec<String>,
    columns: Columns,
    chunk_rows: Option<usize>,
    readers: Option<usize>,
    pub(crate) memory_mib: Option<usize>,
    rows_per_second: Option<NonZeroU64>,
    on_schema_change: OnSchemaChange,
    pub retry_for: Duration,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = |why: &dyn Display| {
            Error::new(
                ErrorKind::Config,
                variables::hide_passwords(&format!("cannot read the config {}: {why}", path.display())),
            )
            .with_remedy("give the path of a TOML file saved as UTF-8; `plimsoll --help` shows one")
        };
        let mut text = String::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(FILE_MAX_BYTES + 1).read_to_string(&mut text));
        if read.map_err(|why| unreadable(&why))? as u64 > FILE_MAX_BYTES {
            return Err(unreadable(&"it is larger than 1 MiB"));
        }
        Document { path, text: &text, is_submitted: false }.parse()
    }

    /// A config that was sent to the service, for a job whose own folder is `folder`. It reads no file and no variable.
    pub fn submitted(text: &str, folder: &Path, policy: &Policy) -> Result<Self> {
        let config = Self::stored(text, folder)?;
        policy.check(&config, folder).map(|()| config)
    }

    /// One that the service has accepted, to look at. It must be checked again before it is run.
    pub fn stored(text: &str, folder: &Path) -> Result<Self> {
        let document = Document { path: &folder.join(CONFIG_FILE), text, is_submitted: true };
        let config = document.parse()?;
        // Its secrets must be found again, to be masked.
        let tables: toml::Table = text.parse().map_err(|error| document.refusal(&error))?;
        match tables.iter().find(|(_, value)| value.is_array()) {
            Some((key, _)) => Err(document.error(0..0, &format!("`{key}` must be a table"))),
            None => Ok(config),
        }
    }

    /// A submitted config as a file for the commands, which need a `state_dir`.
    pub fn file_text(text: &str) -> String {
        let mut table: toml::Table = text.parse().unwrap_or_default();
        table.entry("state_dir").or_insert(STATE_DIR.into());
        table.to_string()
    }

    /// Makes the job read its source through these.
    pub fn share(&mut self, relays: &Relays) {
        self.source.relays = Some(relays.clone());
    }

    /// The source, with its password read from the environment.
    pub fn source(&self) -> Result<Settings> {
        let mut source = self.source.clone();
        source.url = variables::from_environment("the source URL", &source.url)?;
        Ok(source)
    }

    /// Whether the job can go on from another machine: its sink is a server, and fences a run that was replaced.
    pub fn can_move(&self) -> Result<bool> {
        let SinkChoice::Remote(remote) = &self.sink else { return Ok(false) };
        Ok(remote.destination()?.sink().info().guarantee != Guarantee::Convergent)
    }

    pub fn recording_dir(&self) -> PathBuf {
        self.state_dir.join(RECORDING)
    }

    /// The job, with its password read from the environment.
    pub fn job(&self) -> Result<Job> {
        let source = self.source()?;
        let mut columns = self.columns.clone();
        columns.mask_key = variables::from_environment("mask_key", &columns.mask_key)?;
        let mut job = Job::new(source)
            .columns(columns)
            .retry_for(self.retry_for)
            .on_schema_change(self.on_schema_change)
            .drop_removed(&self.drop_removed);
        if let Some(rows) = self.rows_per_second {
            job = job.rows_per_second(rows);
        }
        if let Some(rows) = self.chunk_rows {
            job = job.chunk_rows(rows);
        }
        job = self.memory_mib.into_iter().fold(job, Job::memory_mib);
        if let Some(readers) = self.readers {
            job = job.readers(readers);
        }
        Ok(job)
    }
}
