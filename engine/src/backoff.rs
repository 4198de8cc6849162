//! Exponential back-off. It reads no clock and draws no random number, so the simulator can run it.

use std::time::Duration;

/// The delays between the tries of a call that keeps failing. Each is twice the one before, up to a limit.
///
/// ```
/// use std::time::Duration;
///
/// let mut backoff = plimsoll_engine::Backoff::new(Duration::from_secs(1), Duration::from_secs(5));
/// assert_eq!([(); 5].map(|()| backoff.next_delay().as_secs()), [1, 2, 4, 5, 5]);
/// assert_eq!(backoff.total().as_secs(), 17);
/// ```
#[derive(Clone, Debug)]
pub struct Backoff {
    min: Duration,
    max: Duration,
    next: Duration,
    total: Duration,
}

impl Backoff {
    /// Delays that begin at `min`, and grow to `max`.
    pub const fn new(min: Duration, max: Duration) -> Self {
        Self { min, max, next: min, total: Duration::ZERO }
    }

    /// How long to wait before the next try.
    pub fn next_delay(&mut self) -> Duration {
        let delay = self.next;
        self.next = self.max.min(delay.saturating_mul(2));
        self.total = self.total.saturating_add(delay);
        delay
    }

    /// The next delay, made up to a quarter shorter or longer by a `random` number, so that clients that lost one
    /// server do not all come back in the same instant.
    pub fn next_jittered_delay(&mut self, random: u64) -> Duration {
        self.next_delay().mul_f64(0.75 + (random % 256) as f64 / 512.0)
    }

    /// The sum of the delays since the start or the last reset, without their jitter.
    pub fn total(&self) -> Duration {
        self.total
    }

    /// Begins again at the shortest delay, as after a success.
    pub fn reset(&mut self) {
        *self = Self::new(self.min, self.max);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_limit_until_a_reset() {
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_millis(500));
        assert_eq!([(); 5].map(|()| backoff.next_delay().as_millis()), [100, 200, 400, 500, 500]);
        assert_eq!(backoff.total().as_millis(), 1700);
        backoff.reset();
        assert_eq!(backoff.total(), Duration::ZERO);
        assert_eq!(backoff.next_delay().as_millis(), 100);
    }

    #[test]
    fn jitter_stays_within_a_quarter() {
        let mut backoff = Backoff::new(Duration::from_secs(512), Duration::from_secs(512));
        let seconds = [0, 128, u64::MAX].map(|random| backoff.next_jittered_delay(random).as_secs());
        assert_eq!(seconds, [384, 512, 639]);
    }
}
