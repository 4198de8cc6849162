//! Simulated time and chance.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use madsim::rand::{Rng, thread_rng};
use plimsoll_engine::run::Clock;

/// A machine's clock, and by how many seconds it is ahead.
#[derive(Clone, Debug, Default)]
pub(super) struct SimClock(Arc<AtomicI64>);

impl SimClock {
    pub(super) fn jump(&self, seconds: i32) {
        self.0.fetch_add(seconds.into(), Relaxed);
    }
}

impl Clock for SimClock {
    fn now(&self) -> SystemTime {
        let ahead = self.0.load(Relaxed);
        let error = Duration::from_secs(ahead.unsigned_abs());
        if ahead < 0 { SystemTime::now() - error } else { SystemTime::now() + error }
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        sleep(duration)
    }

    fn random(&self) -> u64 {
        madsim::rand::random()
    }
}

/// madsim's own sleep sets another timer each time that it is polled, which would take a tenth of a run.
pub(super) fn sleep(duration: Duration) -> impl Future<Output = ()> + Send {
    let mut sleep = madsim::time::sleep(duration);
    let mut waiting: Option<Waker> = None;
    std::future::poll_fn(move |context| {
        if !sleep.is_elapsed() && waiting.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
            return Poll::Pending;
        }
        waiting = Some(context.waker().clone());
        Pin::new(&mut sleep).poll(context)
    })
}

pub(super) fn millis(count: u16) -> Duration {
    Duration::from_millis(count.into())
}

/// A random time between so many milliseconds.
pub(super) fn between(least: u64, most: u64) -> Duration {
    Duration::from_micros(thread_rng().gen_range(1000 * least..=1000 * most))
}
