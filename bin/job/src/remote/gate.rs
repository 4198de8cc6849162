//! Lets another process pause a job between two batches, so that it can read the sink at one of them.
//!
//! The job holds a lock on the file `gate` while it changes the sink. It would mostly get that back before anyone else, so a
//! reader first takes `turnstile`, which the job must pass each time. The system frees both when a process ends.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use plimsoll_embed::{Error, ErrorKind, Result};

const TRY_EVERY: Duration = Duration::from_millis(5);
const SAY_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct Gate {
    state_dir: PathBuf,
    turnstile: File,
    gate: File,
    is_held: bool,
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
            is_held: false,
        })
    }

    pub(super) async fn enter(&mut self) -> Result<()> {
        if !self.is_held {
            let waiting = "the sink waits while `verify` reads it";
            self.lock(&self.turnstile, waiting).await?;
            self.turnstile.unlock().map_err(|why| failed(&self.state_dir, &why))?;
            self.lock(&self.gate, waiting).await?;
            self.is_held = true;
        }
        Ok(())
    }

    pub(super) fn leave(&mut self) -> Result<()> {
        self.is_held = false;
        self.gate.unlock().map_err(|why| failed(&self.state_dir, &why))
    }

    pub(crate) async fn pause(self) -> Result<PausedJob> {
        self.lock(&self.turnstile, "waiting for another `verify` to read the sink").await?;
        self.lock(&self.gate, "waiting for the job to end its batch").await?;
        Ok(PausedJob { _locks: self })
    }

    async fn lock(&self, file: &File, waiting: &str) -> Result<()> {
        let mut since = Some(Instant::now());
        loop {
            match file.try_lock() {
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
