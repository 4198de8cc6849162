//! How long a transaction may stay open.
//!
//! That is also how long a killed job holds its consumers up, and a producer is given it once, before the size of any
//! batch is known. So it is short, grows when a batch outlasts it, and goes back once such batches are over.

use std::time::{Duration, Instant};

pub(crate) const SHORT_SECONDS: u32 = 20;
const GROWTH: u32 = 4;
/// How long a run waits for the slow batch, which need not be its first.
const SLOW_BATCH_WAIT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Timeout {
    seconds: u32,
    max_seconds: u32,
    needed_until: Instant,
}

impl Timeout {
    /// `recorded` is what an earlier run has found to be needed.
    pub(crate) fn new(recorded: Option<u32>, max_seconds: u32, now: Instant) -> Self {
        let seconds = recorded.unwrap_or(SHORT_SECONDS).clamp(1, max_seconds);
        Self { seconds, max_seconds, needed_until: now + SLOW_BATCH_WAIT }
    }

    pub(crate) fn seconds(&self) -> u32 {
        self.seconds
    }

    /// The timeout for the next try at a batch that has outlasted this one, if there may be a longer one.
    pub(crate) fn longer(&self) -> Option<u32> {
        (self.seconds < self.max_seconds).then(|| self.max_seconds.min(self.seconds * GROWTH))
    }

    pub(crate) fn note_commit(&mut self, took: Duration, now: Instant) {
        if took.as_secs() >= u64::from(SHORT_SECONDS / 2) {
            self.needed_until = now + Duration::from_secs(self.seconds.into());
        }
    }

    pub(crate) fn is_too_long(&self, now: Instant) -> bool {
        self.seconds > SHORT_SECONDS && now >= self.needed_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_grows_up_to_the_limit() {
        let steps = |max| {
            let longer = |seconds: &u32| Timeout::new(Some(*seconds), max, Instant::now()).longer();
            Vec::from_iter(std::iter::successors(
                Some(Timeout::new(None, max, Instant::now()).seconds()),
                longer,
            ))
        };
        assert_eq!(steps(900), [20, 80, 320, 900]);
        assert_eq!(steps(2), [2]);
    }

    #[test]
    fn it_stays_long_until_the_slow_batches_are_over() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut timeout = Timeout::new(Some(80), 900, start);
        timeout.note_commit(seconds(1), start);
        assert!(!timeout.is_too_long(start + seconds(599)) && timeout.is_too_long(start + seconds(600)));
        timeout.note_commit(seconds(50), start + seconds(60));
        assert!(!timeout.is_too_long(start + seconds(139)) && timeout.is_too_long(start + seconds(140)));
        assert!(!Timeout::new(None, 900, start).is_too_long(start + seconds(9999)));
    }
}
