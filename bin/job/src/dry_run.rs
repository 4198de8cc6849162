//! Starts a job on a copy of its state in memory, and ends it at its first output.
//!
//! So `check` meets what only a start does: a sink that is not the state's, a purged position, a bad `start`.

use std::time::Duration;

use plimsoll_embed::{Error, ErrorKind, Job, Result};

use crate::config::Config;
use crate::read_only;
use crate::requests::Requests;

/// A job that is far behind on quiet tables may have no output for a long time. It has started by then.
const LONGEST: Duration = Duration::from_secs(30);

pub(crate) async fn run(config: &Config, job: Job) -> Result<()> {
    let enough = Error::new(ErrorKind::Stopped, "the dry run is over");
    let (store, mut sink) = read_only::open(config).await?;
    sink.refusal = Some(enough.clone());
    sink.forget_rows();
    let job = Requests::load(&config.state_dir)?.ask(job).retry_for(Duration::ZERO).start(store, sink)?;
    let outcome = tokio::time::timeout(LONGEST, job.catch_up()).await.unwrap_or(Ok(()));
    drop(tokio::time::timeout(LONGEST, job.stop()).await);
    outcome.or_else(|error| if error == enough { Ok(()) } else { Err(error) })
}
