//! Lets another process pause a job between two batches, so that it can read the sink at one of them.
//!
//! The job holds a lock on the file `gate` while any batch is under way. Batches overlap, so a busy job would never let go of
//! it. A reader therefore first takes `turnstile`, which each new batch must pass. The system frees both when a process ends.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use plimsoll_embed::{Error, ErrorKind, Result};

const TRY_EVERY: Duration = Duration::from_millis(5);
const SAY_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Gate {
    state_dir: PathBuf,
    turnstile: File,
    gate: File,
    /// How many have entered and not left. The job holds the lock unless this is 0.
    inside: Mutex<usize>,
}

/// The job changes nothing in the sink until this is dropped.
pub(crate) struct PausedJob {
    _locks: Gate,
}

impl Gate {
    pub(crate) fn open(state_dir: &Path) -> Result<Self> {
        // A reader may run as a user who cannot write here.
        let open = |name| File::open(state_dir.join(name)).or_else(|_| File::create(state_dir.join(name)));
        let open = |name| open(name).map_err(|why| failed(state_dir, &why));
        Ok(Self {
            state_dir: state_dir.to_owned(),
            turnstile: open("turnstile")?,
            gate: open("gate")?,
            inside: Mutex::new(0),
        })
    }

    /// Waits until no reader has paused the job, or is waiting to.
    pub(super) async fn enter(&self) -> Result<()> {
        let waiting = "the sink waits while `verify` reads it";
        self.lock(waiting, || self.turnstile.try_lock()).await?;
        self.unlock(&self.turnstile)?;
        self.lock(waiting, || {
            let mut inside = self.inside();
            if *inside == 0 {
                self.gate.try_lock()?;
            }
            *inside += 1;
            Ok(())
        })
        .await
    }

    pub(super) fn is_entered(&self) -> bool {
        *self.inside() > 0
    }

    pub(super) fn leave(&self) -> Result<()> {
        let mut inside = self.inside();
        *inside = inside.saturating_sub(1);
        if *inside == 0 { self.unlock(&self.gate) } else { Ok(()) }
    }

    pub(super) fn leave_all(&self) -> Result<()> {
        *self.inside() = 0;
        self.unlock(&self.gate)
    }

    pub(crate) async fn pause(self) -> Result<PausedJob> {
        self.lock("waiting for another `verify` to read the sink", || self.turnstile.try_lock()).await?;
        self.lock("waiting for the job to end its batch", || self.gate.try_lock()).await?;
        Ok(PausedJob { _locks: self })
    }

    fn inside(&self) -> MutexGuard<'_, usize> {
        self.inside.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn unlock(&self, file: &File) -> Result<()> {
        file.unlock().map_err(|why| failed(&self.state_dir, &why))
    }

    async fn lock(&self, waiting: &str, try_lock: impl Fn() -> Result<(), TryLockError>) -> Result<()> {
        let mut since = Some(Instant::now());
        loop {
            match try_lock() {
                Ok(()) => return Ok(()),
                Err(TryLockError::WouldBlock) => tokio::time::sleep(TRY_EVERY).await,
                Err(TryLockError::Error(why)) => return Err(failed(&self.state_dir, &why)),
            }
            if since.take_if(|since| since.elapsed() >= SAY_AFTER).is_some() {
                tracing::info!("{waiting}");
            }
        }
    }
}

fn failed(state_dir: &Path, why: &io::Error) -> Error {
    Error::new(ErrorKind::State, format!("cannot take a lock in {}: {why}", state_dir.display()))
        .with_remedy("check the permissions and the disk")
}
