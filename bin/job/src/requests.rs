//! The requests that `plimsoll resync`, `plimsoll park` and `plimsoll verify --repair` leave in the state folder.
//!
//! Each request is a file of its own named `resync-*.json`, `park-*.json` or `repair-*.json`, which is never changed. A job removes
//! exactly the files that it read, once it has committed the start of their work. So none is lost:
//! the worst that a crash can do is have that work begin twice.
//!
//! A request is cancelled by renaming its file. The job holds a shared lock on each that it was started with, so whoever
//! cancels can wait for that, and then sees whether the job has removed the file after all.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use plimsoll_embed::{Error, ErrorKind, Job, Result};
pub use plimsoll_engine::run::{RequestKind as Kind, Requested, TableSelection};
use serde::{Deserialize, Serialize};

const EXTENSION: &str = "json";
const CANCELLED: &str = "cancelled";
const FORMAT: u64 = 1;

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

#[derive(Serialize)]
struct Request<'a> {
    format: u64,
    #[serde(flatten)]
    wanted: &'a TableSelection,
}

/// The requests that a state folder held at one moment.
#[derive(Debug, Default)]
pub struct Requests {
    /// Each with its lock.
    files: BTreeMap<PathBuf, File>,
    pub wanted: Requested,
}

/// What has become of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestState {
    Waiting,
    Begun,
    Cancelled,
}

/// A request's file, for the one who has left it.
#[derive(Debug)]
pub struct Saved(File);

impl Saved {
    pub fn state(&self) -> RequestState {
        match self.0.metadata() {
            Ok(about) if about.len() == 0 => RequestState::Cancelled,
            Ok(about) if about.nlink() > 0 => RequestState::Waiting,
            _ => RequestState::Begun,
        }
    }
}

/// Leaves a request for the job.
pub fn save(folder: &Path, kind: Kind, wanted: &TableSelection) -> Result<Saved> {
    write(folder, kind, wanted).map(Saved).map_err(|why| failed(folder, why))
}

/// Withdraws every request, and returns each with its state. It waits for a running job that has read one to let go of it.
pub fn cancel(folder: &Path) -> Result<Vec<(Kind, Option<TableSelection>, RequestState)>> {
    let mut taken = Vec::new();
    for path in list(folder)? {
        let aside = path.with_extension(CANCELLED);
        let take = || {
            let mut file = File::options().read(true).write(true).open(&path)?;
            let mut text = Vec::new();
            file.read_to_end(&mut text)?;
            fs::rename(&path, &aside).map(|()| (file, text))
        };
        match take() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(failed(&path, error)),
            // One that is damaged can be cancelled too.
            Ok((file, text)) => taken.push((aside, file, parse(&path, &text).ok())),
        }
    }
    let settle = |(aside, file, wanted): (PathBuf, File, _)| {
        let settle = || {
            file.lock()?;
            if file.metadata()?.nlink() == 0 {
                return Ok(RequestState::Begun);
            }
            file.set_len(0).and_then(|()| remove(&aside)).map(|()| RequestState::Cancelled)
        };
        let state = settle().map_err(|why| failed(&aside, why))?;
        Ok((kind_of(&aside).expect("only requests are listed"), wanted, state))
    };
    taken.into_iter().map(settle).collect()
}

fn remove(file: &Path) -> io::Result<()> {
    match fs::remove_file(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => {
            removed.and_then(|()| File::open(file.parent().expect("a request is in a folder"))?.sync_all())
        }
    }
}

fn write(folder: &Path, kind: Kind, wanted: &TableSelection) -> io::Result<File> {
    plimsoll_private::create_folder(folder)?;
    let unique = getrandom::u64().map_err(io::Error::other)?;
    let path = folder.join(format!("{}{unique:016x}.{EXTENSION}", prefix(kind)));
    plimsoll_private::replace_file(&path, |file| {
        // The job may run as another user than the one who asks, and its group may read its status.
        if file.metadata()?.uid() != folder.metadata()?.uid() || plimsoll_private::is_shared(folder) {
            file.set_permissions(Permissions::from_mode(0o644))?;
        }
        file.write_all(&serde_json::to_vec(&Request { format: FORMAT, wanted })?)
    })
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
    pub(crate) fn load_after(earlier: Vec<(Kind, TableSelection)>, state_dir: &Path) -> Result<Self> {
        let mut requests = Self::default();
        earlier.into_iter().for_each(|(kind, wanted)| requests.wanted.add(kind, wanted));
        let mut files = list(state_dir)?;
        files.sort_by_cached_key(|file| fs::metadata(file).and_then(|about| about.modified()).ok());
        for file in files {
            let read = || {
                let lock = File::open(&file)?;
                lock.lock_shared()?;
                fs::read(&file).map(|text| (lock, text))
            };
            let (lock, text) = match read() {
                // It has just been carried out, or cancelled.
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                read => read.map_err(|why| failed(&file, why))?,
            };
            requests.wanted.add(kind_of(&file).expect("only requests are listed"), parse(&file, &text)?);
            requests.files.insert(file, lock);
        }
        Ok(requests)
    }

    pub fn is_empty(&self) -> bool {
        self.wanted.is_empty()
    }

    /// The job, with all of these asked of it.
    pub fn ask(&self, job: Job) -> Job {
        let job = self.wanted.to_resync().into_iter().fold(job, Job::resync);
        self.wanted.to_repair().into_iter().fold(job, Job::repair).park(self.wanted.to_park())
    }

    /// Whether the state folder has a request that is not among these, or has lost one.
    pub fn have_changed(&self, state_dir: &Path) -> Result<bool> {
        let files = list(state_dir)?;
        Ok(files.len() != self.files.len() || files.iter().any(|file| !self.files.contains_key(file)))
    }

    /// Removes them from the state folder, also one that is being cancelled too late.
    pub fn remove(&mut self) -> Result<()> {
        for file in std::mem::take(self).files.keys() {
            remove(file)
                .and_then(|()| remove(&file.with_extension(CANCELLED)))
                .map_err(|why| failed(file, why))?;
        }
        Ok(())
    }
}

/// Reads the format's version by itself first, since another version's request may have any shape.
fn parse(file: &Path, text: &[u8]) -> Result<TableSelection> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u64,
    }
    let Versioned { format } = serde_json::from_slice(text).map_err(|why| failed(file, why))?;
    Error::check_format(file.display(), format, FORMAT..=FORMAT)?;
    serde_json::from_slice(text).map_err(|why| failed(file, why))
}
