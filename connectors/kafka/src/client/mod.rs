//! The Kafka clients, with a limit on every wait. All of their calls block.

mod cluster;
mod errors;
mod producer;
mod reader;

use std::sync::Arc;
use std::time::{Duration, Instant};

use plimsoll_engine::{Backoff, ErrorKind, Result};
use plimsoll_kit::sink::{outage, refusal};
use tokio::sync::oneshot;

pub(crate) use self::cluster::{Cluster, NewTopic, Topic};
pub(crate) use self::producer::{BATCH_BYTES, Message, Producer};
pub(crate) use self::reader::{Isolation, Reader};
use crate::settings::Settings;

/// The longest wait for one answer, or for any sign of progress.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a cluster gets to settle, as after a topic is made, before that counts as an outage.
const RETRY_TIMEOUT: Duration = Duration::from_secs(10);

/// Tries again for a short while, as long as `attempt` meets an outage.
fn with_retries<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_millis(200));
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Outage && start.elapsed() < RETRY_TIMEOUT => {
                std::thread::sleep(backoff.next_delay());
            }
            outcome => return outcome,
        }
    }
}

/// Runs `work` on a thread of its own. A runtime would wait for one of its blocking tasks as it shuts down.
pub(crate) fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let spawned = std::thread::Builder::new().name("kafka".to_owned()).spawn(work);
    spawned.map(drop).map_err(|why| outage(format_args!("cannot start a thread for Kafka: {why}")))
}

/// Connects and does `work` on a thread of its own. `work` can ask whether its caller has stopped waiting.
pub(crate) async fn with_cluster<T: Send + 'static>(
    settings: &Arc<Settings>,
    work: impl FnOnce(&Cluster, &dyn Fn() -> bool) -> Result<T> + Send + 'static,
) -> Result<T> {
    let settings = Arc::clone(settings);
    let (sender, receiver) = oneshot::channel();
    spawn(move || {
        let outcome = Cluster::connect(&settings).and_then(|cluster| work(&cluster, &|| sender.is_closed()));
        drop(sender.send(outcome));
    })?;
    receiver.await.unwrap_or_else(|_| Err(refusal("the Kafka sink's thread has ended")))
}
