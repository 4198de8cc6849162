//! The state folder, and the lock that keeps a second process out of it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use plimsoll_engine::{Error, ErrorKind, Result};
use plimsoll_private as private;

use crate::db::{Db, Memory};
use crate::{Mirror, RocksStore};

const LOCK: &str = "lock";
/// What a job keeps in its folder. A name that ends in a dash is the start of several.
const OWN: [&str; 14] = [
    LOCK,
    crate::kept::FOLDER,
    "rocksdb",
    "recording",
    "status.json",
    "status.json.new",
    "tables.json",
    "tables.json.new",
    "gate",
    "turnstile",
    "scratch-",
    "resync-",
    "repair-",
    "park-",
];
/// A look at the lock holds it for an instant, and a process that was just killed for a little longer.
const LOCK_TRIES: u32 = 25;
const LOCK_PAUSE: Duration = Duration::from_millis(20);

/// A state folder that this process has to itself, until this and all that was opened from it are dropped.
#[derive(Clone, Debug)]
pub struct StateFolder {
    pub(crate) path: PathBuf,
    pub(crate) memory: Memory,
    _lock: Arc<File>,
}

impl StateFolder {
    /// Sizes the buffers and caches of its databases for a job with this much memory: 256 MiB by default.
    #[must_use]
    pub fn memory_mib(self, size_mib: usize) -> Self {
        Self { memory: Memory(size_mib.saturating_mul(1 << 20)), ..self }
    }
    /// Makes the folder if need be, and locks it. Fails if another process has it.
    ///
    /// Only its owner can enter a new one. One that every user can enter is closed to them. If it holds more than a job's
    /// state, only that state is.
    pub fn lock(path: impl Into<PathBuf>) -> Result<Self> {
        let path: PathBuf = path.into();
        let failed = |error| crate::db::failed(&path, error);
        private::create_folder(&path).and_then(|()| close(&path)).map_err(failed)?;
        let lock = private::file_options().append(true).create(true).open(path.join(LOCK)).map_err(failed)?;
        for _ in 0..LOCK_TRIES {
            match lock.try_lock() {
                Ok(()) => return Ok(Self { path, memory: Memory::default(), _lock: Arc::new(lock) }),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(failed(error)),
            }
        }
        Err(Error::new(
            ErrorKind::State,
            format!("the state folder {} is in use by another process", path.display()),
        )
        .with_remedy("stop that process first, or give this job a state folder of its own"))
    }

    /// Whether some process has the folder at `path` locked.
    pub fn is_locked(path: &Path) -> bool {
        File::open(path.join(LOCK))
            .is_ok_and(|lock| matches!(lock.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Whether the folder at `path` and the file at `other` still have the modes that a default umask gave them both.
    #[doc(hidden)]
    pub fn was_left_open_with(path: &Path, other: &Path) -> bool {
        let rights = |file: &Path| fs::metadata(file).ok().map(|found| (found.mode(), found.gid()));
        private::is_open(path) && private::is_open(other) && rights(other) == rights(&path.join(LOCK))
    }

    /// Opens the store, for a job whose sink is elsewhere.
    pub fn store(self) -> Result<RocksStore> {
        Ok(RocksStore::new(Db::open(self, false)?))
    }

    /// Opens the store and the mirror. Given to one job, they commit rows and checkpoint in one write.
    pub fn mirror(self) -> Result<(RocksStore, Mirror)> {
        let db = Db::open(self, true)?;
        Ok((RocksStore::new(Arc::clone(&db)), Mirror::new(db)))
    }
}

/// The folder may be one that is used for more, such as the config's own.
fn close(folder: &Path) -> io::Result<()> {
    let mut is_all_own = true;
    for entry in fs::read_dir(folder)? {
        let name = entry?.file_name();
        let text = name.to_string_lossy();
        if !OWN.iter().any(|own| text == *own || own.ends_with('-') && text.starts_with(own)) {
            is_all_own = false;
        } else if private::is_open(folder) {
            private::close_all(&folder.join(name));
        }
    }
    if is_all_own {
        private::close(folder);
    }
    Ok(())
}
