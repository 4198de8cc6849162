//! The signals that stop a process.

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

/// The signal for a file past its size limit. With it handled, the write fails as on a full disk.
const SIGXFSZ: i32 = 25;

/// Each message asks for a stop: the first after the batch under way, and the second at once.
pub type Stops = mpsc::UnboundedReceiver<()>;

/// One stop for each SIGINT or SIGTERM.
pub fn stops() -> std::io::Result<Stops> {
    drop(signal(SignalKind::from_raw(SIGXFSZ))?);
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (sender, stops) = mpsc::unbounded_channel();
    tokio::spawn(async move {
        for is_first in [true, false] {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if is_first {
                tracing::info!(
                    "stopping after the batch under way; a second signal stops at once, and loses nothing"
                );
            }
            sender.send(()).ok();
        }
    });
    Ok(stops)
}
