//! Work on another of the runtime's threads, which ends with whoever waits for it.

use plimsoll_engine::{Error, ErrorKind, Result};
use tokio::task::JoinHandle;

#[derive(Debug)]
pub(crate) struct Task<T>(JoinHandle<Result<T>>);

impl<T: Send + 'static> Task<T> {
    pub(crate) fn spawn(work: impl Future<Output = Result<T>> + Send + 'static) -> Self {
        Self(tokio::spawn(work))
    }

    pub(crate) async fn join(mut self) -> Result<T> {
        (&mut self.0).await.map_err(|error| {
            Error::new(ErrorKind::Source, format!("reading from the source failed: {error}")).with_remedy(
                "start the job again; if it fails the same way, the server's binlog may be damaged",
            )
        })?
    }
}

/// Lets another thread take the task that the caller has just woken. Tokio keeps the last one woken for the caller's own
/// thread, so two busy tasks that feed each other would take turns on one core.
pub(crate) fn release_woken_task() {
    drop(tokio::spawn(async {}));
}

impl<T> Drop for Task<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}
