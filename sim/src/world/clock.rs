//! Simulated time and chance.

use std::time::{Duration, SystemTime};

use madsim::rand::{Rng, thread_rng};
pub(super) use madsim::time::sleep;
use plimsoll_engine::run::Clock;

#[derive(Clone, Copy, Debug)]
pub(super) struct SimClock;

impl Clock for SimClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        sleep(duration)
    }

    fn random(&self) -> u64 {
        madsim::rand::random()
    }
}

pub(super) fn millis(count: u16) -> Duration {
    Duration::from_millis(count.into())
}

/// A random time between so many milliseconds.
pub(super) fn between(least: u64, most: u64) -> Duration {
    Duration::from_micros(thread_rng().gen_range(1000 * least..=1000 * most))
}
