//! Time and chance, which the driver takes from nowhere else.

use std::time::{Duration, Instant, SystemTime};

/// The driver's only source of time and randomness.
pub trait Clock: Send + Sync + 'static {
    /// The time of day, which may jump. It dates corrections, and gives the age of a transaction.
    fn now(&self) -> SystemTime;

    /// A time that never jumps, by which every wait is measured.
    fn instant(&self) -> Instant;

    /// Completes once `duration` has passed.
    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send;

    /// A random number, to name a job or a run, or to spread retries.
    fn random(&self) -> u64;
}
