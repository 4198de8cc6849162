//! How many jobs fit into the process's limit on open files. Without this, one too many would make the others fail.

use std::sync::Arc;

use plimsoll_embed::{Error, ErrorKind, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const FILES_PER_JOB: u64 = 12;
/// For the API's clients and the connections that jobs share.
const FILES_KEPT: u64 = 256;

pub(crate) struct FileBudget {
    files: u64,
    permits: Arc<Semaphore>,
}

impl FileBudget {
    /// First raises the limit as far as it may.
    pub(crate) fn new() -> Self {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
        let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX).min(u32::MAX.into());
        Self {
            files,
            permits: Arc::new(Semaphore::new((files.saturating_sub(FILES_KEPT) / FILES_PER_JOB) as usize)),
        }
    }

    pub(crate) fn take(&self) -> Result<OwnedSemaphorePermit> {
        Arc::clone(&self.permits).try_acquire_owned().map_err(|_| {
            let cause =
                format!("the node may open {} files, which leaves no room for another job", self.files);
            Error::new(ErrorKind::Outage, cause)
                .with_remedy("raise its hard limit on open files, and restart it")
        })
    }
}
