//! Keeps the copy to its rate. Chunk readers and a snapshot's pages run side by side, so they share one debt.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use crate::run::Clock;

#[derive(Clone, Debug)]
pub(super) struct Pace {
    rows_per_second: Option<NonZeroU64>,
    /// How long the rows read so far had yet to be waited for, and when.
    debt: Arc<Mutex<(Duration, SystemTime)>>,
}

impl Pace {
    pub(super) fn new(rows_per_second: Option<NonZeroU64>) -> Self {
        Self { rows_per_second, debt: Arc::new(Mutex::new((Duration::ZERO, SystemTime::UNIX_EPOCH))) }
    }

    /// Waits for as long as `rows`, and all that were read before them, may take.
    pub(super) async fn rest(&self, clock: &impl Clock, rows: usize) {
        let Some(rate) = self.rows_per_second else { return };
        let owed = {
            let mut debt = self.debt.lock().unwrap_or_else(PoisonError::into_inner);
            let now = clock.now();
            let left = debt.0.saturating_sub(now.duration_since(debt.1).unwrap_or_default());
            *debt = (left + Duration::from_secs_f64(rows as f64 / rate.get() as f64), now);
            debt.0
        };
        clock.sleep(owed).await;
    }
}
