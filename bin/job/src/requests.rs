//! The requests that `plimsoll resync`, `plimsoll park` and `plimsoll verify --repair` leave in the state folder.
//!
//! Each request is a file of its own named `resync-*.json`, `park-*.json` or `repair-*.json`, which is never changed. A job removes
//! exactly the files that it read, once it has committed the start of their work. So none needs a lock, and none is lost:
//! the worst that a crash can do is have that work begin twice.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use plimsoll_cluster::RequestKind as Kind;
use plimsoll_embed::{Error, ErrorKind, Job, Repair, Result, Resync};
use serde::{Deserialize, Serialize};

const EXTENSION: &str = "json";
const FORMAT: u32 = 1;

fn prefix(kind: Kind) -> &'static str {
    match kind {
        Kind::Resync => "resync-",
        Kind::Park => "park-",
        Kind::Repair => "repair-",
    }
}

fn kind_of(file: &Path) -> Option<Kind> {
    let name = file.file_name()?.to_string_lossy();
    [Kind::Resync, Kind::Park, Kind::Repair].into_iter().find(|&kind| name.starts_with(prefix(kind)))
}

/// Which tables a request is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wanted {
    pub all: bool,
    pub tables: BTreeSet<String>,
}

#[derive(Serialize)]
struct Request<'a> {
    format: u32,
    #[serde(flatten)]
    wanted: &'a Wanted,
}

/// The requests that a state folder held at one moment.
#[derive(Debug, Default)]
pub struct Requests {
    files: Vec<PathBuf>,
    /// All of each kind as one.
    pub resync: Option<Wanted>,
    pub park: Option<Wanted>,
    pub repair: Option<Wanted>,
}

/// Leaves a request for the job.
pub fn save(folder: &Path, kind: Kind, wanted: &Wanted) -> Result<()> {
    write(folder, kind, wanted).map_err(|why| failed(folder, why))
}

fn write(folder: &Path, kind: Kind, wanted: &Wanted) -> io::Result<()> {
    plimsoll_private::create_folder(folder)?;
    let mut draft = tempfile::Builder::new().prefix(prefix(kind)).rand_bytes(16).tempfile_in(folder)?;
    // The job may run as another user than the one who asks, and its group may read its status.
    if draft.as_file().metadata()?.uid() != folder.metadata()?.uid() || plimsoll_private::is_shared(folder) {
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
    }
    draft.write_all(&serde_json::to_vec(&Request { format: FORMAT, wanted })?)?;
    draft.as_file().sync_all()?;
    let path = draft.path().with_extension(EXTENSION);
    draft.persist(path)?;
    File::open(folder)?.sync_all()
}

fn failed(path: &Path, why: impl Display) -> Error {
    Error::new(ErrorKind::State, format!("cannot use {} for requests to the job: {why}", path.display()))
        .with_remedy(
            "check the permissions and the disk; if a request is damaged, remove its file and ask again",
        )
}

fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let listed = fs::read_dir(folder).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = match listed {
        Err(error) if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&error.kind()) => {
            Vec::new()
        }
        listed => listed.map_err(|why| failed(folder, why))?,
    };
    files.retain(|file| file.extension().is_some_and(|extension| extension == EXTENSION));
    files.retain(|file| kind_of(file).is_some());
    Ok(files)
}

impl Requests {
    pub fn load(state_dir: &Path) -> Result<Self> {
        Self::load_after(Vec::new(), state_dir)
    }

    /// The same, after `earlier` ones that are kept elsewhere.
    pub(crate) fn load_after(earlier: Vec<(Kind, Wanted)>, state_dir: &Path) -> Result<Self> {
        let mut requests = Self::default();
        earlier.into_iter().for_each(|(kind, wanted)| requests.add(kind, wanted));
        let mut files = list(state_dir)?;
        files.sort_by_cached_key(|file| fs::metadata(file).and_then(|about| about.modified()).ok());
        for file in files {
            let text = match fs::read(&file) {
                // The job has just carried it out.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                text => text.map_err(|why| failed(&file, why))?,
            };
            requests.add(kind_of(&file).expect("only requests are listed"), parse(&file, &text)?);
            requests.files.push(file);
        }
        Ok(requests)
    }

    fn add(&mut self, kind: Kind, Wanted { all, tables }: Wanted) {
        let wanted = match kind {
            Kind::Repair => self.repair.get_or_insert_default(),
            Kind::Park => self.park.get_or_insert_default(),
            Kind::Resync => {
                // The later wish counts, and in the job parking wins.
                self.park
                    .iter_mut()
                    .for_each(|park| park.tables.retain(|name| !all && !tables.contains(name)));
                self.park.take_if(|park| park.tables.is_empty());
                self.resync.get_or_insert_default()
            }
        };
        wanted.all |= all;
        wanted.tables.extend(tables);
        wanted.tables.retain(|_| !wanted.all);
    }

    pub fn is_empty(&self) -> bool {
        self.resync.is_none() && self.park.is_none() && self.repair.is_none()
    }

    /// The job, with all of these asked of it.
    pub fn ask(&self, job: Job) -> Job {
        let names = |wanted: &Wanted| (!wanted.all).then(|| wanted.tables.iter().cloned().collect());
        let resync = self.resync.iter().map(|wanted| names(wanted).map_or(Resync::All, Resync::Tables));
        let repair =
            self.repair.iter().map(|wanted| names(wanted).map_or(Repair::AllFromEnd, Repair::Tables));
        repair
            .fold(resync.fold(job, Job::resync), Job::repair)
            .park(self.park.iter().flat_map(|park| &park.tables))
    }

    /// Whether the state folder has a request that is not among these.
    pub fn have_grown(&self, state_dir: &Path) -> Result<bool> {
        Ok(list(state_dir)?.iter().any(|file| !self.files.contains(file)))
    }

    /// Removes them from the state folder.
    pub fn remove(&mut self) -> Result<()> {
        for file in std::mem::take(self).files {
            let folder = file.parent().expect("a request is in a folder");
            match fs::remove_file(&file).and_then(|()| File::open(folder)?.sync_all()) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(failed(&file, error)),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Reads the format's version by itself first, since another version's request may have any shape.
fn parse(file: &Path, text: &[u8]) -> Result<Wanted> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let Versioned { format } = serde_json::from_slice(text).map_err(|why| failed(file, why))?;
    if format != FORMAT {
        return Err(Error::other_format(file.display(), format, FORMAT));
    }
    serde_json::from_slice(text).map_err(|why| failed(file, why))
}

impl Display for Wanted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.all {
            true => f.write_str("every table"),
            false => f.write_str(&Vec::from_iter(self.tables.iter().map(String::as_str)).join(", ")),
        }
    }
}
