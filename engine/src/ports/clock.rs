//! Time and chance, which the driver takes from nowhere else.

use std::time::{Duration, SystemTime};

/// The driver's only source of time and randomness.
pub trait Clock: Send + Sync + 'static {
    /// The time of day. It is used to report lag and to give up retrying, never for correctness.
    fn now(&self) -> SystemTime;

    /// Completes once `duration` has passed.
    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send;

    /// A random number, to name a job or a run, or to spread retries.
    fn random(&self) -> u64;
}
