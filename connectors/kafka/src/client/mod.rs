//! The Kafka clients, with a limit on every wait. All of their calls block.

mod cluster;
mod outlet;
mod reader;
mod trouble;

use std::time::{Duration, Instant};

use plimsoll_engine::{ErrorKind, Result};

pub(crate) use self::cluster::{Cluster, NewTopic, Topic};
pub(crate) use self::outlet::{BATCH_BYTES, Message, Outlet};
pub(crate) use self::reader::{Isolation, Reader};

/// The longest wait for one answer, or for any sign of progress.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long a cluster gets to settle, as after a topic is made, before that counts as an outage.
const SETTLING: Duration = Duration::from_secs(10);

/// Tries again for a short while, as long as `attempt` meets an outage.
fn settled<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Outage && start.elapsed() < SETTLING => {
                std::thread::sleep(Duration::from_millis(10) + start.elapsed() / 8);
            }
            outcome => return outcome,
        }
    }
}
