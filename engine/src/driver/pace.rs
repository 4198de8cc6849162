//! Keeps the copy to its rate. Chunk readers and a snapshot's pages run side by side, so they share one debt.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::run::Clock;

#[derive(Clone, Debug)]
pub(super) struct Pace {
    rows_per_second: Option<NonZeroU64>,
    /// Until when the rows read so far have to be waited for.
    paid_at: Arc<Mutex<Option<Instant>>>,
}

impl Pace {
    pub(super) fn new(rows_per_second: Option<NonZeroU64>) -> Self {
        Self { rows_per_second, paid_at: Arc::default() }
    }

    /// Waits for as long as `rows`, and all that were read before them, may take.
    pub(super) async fn rest(&self, clock: &impl Clock, rows: usize) {
        let Some(rate) = self.rows_per_second else { return };
        let owed = {
            let mut paid_at = self.paid_at.lock().unwrap_or_else(PoisonError::into_inner);
            let now = clock.instant();
            let from = paid_at.map_or(now, |paid_at| paid_at.max(now));
            *paid_at.insert(from + Duration::from_secs_f64(rows as f64 / rate.get() as f64)) - now
        };
        clock.sleep(owed).await;
    }
}
