//! For a backend that hands work to other tasks and threads.

use plimsoll_engine::Result;
use tokio::task::JoinError;

use super::refusal;

/// Runs heavy work, such as decoding a page of rows, on a thread where it holds up no other task.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    joined(tokio::task::spawn_blocking(work).await)
}

/// A task's result, or an error if it has panicked or was cancelled.
pub fn joined<T>(outcome: Result<Result<T>, JoinError>) -> Result<T> {
    outcome.map_err(|why| refusal(format!("a task of the sink ended early: {why}")))?
}
