//! The external versions of documents.
//!
//! Each change or other operation of a job has the next version, and the record keeps the count. So the server refuses a write only if the
//! document has had a later one of the same batch, which is harmless, or has a version that the job did not give it.
//! The job then raises its count above that one, and has the batch sent again.

use std::time::SystemTime;

use plimsoll_engine::Result;
use plimsoll_kit::sink::finding;

/// An edit by hand adds one to a version. With this gap, it does not reach the job's next.
pub(crate) const STEP: u64 = 1 << 10;
/// Room for whatever else the other writer has written.
const HEADROOM: u64 = 1 << 40;
/// Leaves room for 10^14 changes below the server's limit.
const FIRST_MAX: u64 = 9_000_000_000_000_000_000;

/// A first version that is above `floor`. By the clock it is also above those of earlier jobs, and of tools that use the
/// time. Nothing rests on that but how often the count is raised.
pub(crate) fn first(job: u64, floor: u64) -> Result<u64> {
    let micros = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros();
    let by_clock = u64::try_from(micros).unwrap_or(u64::MAX).saturating_mul(STEP);
    let least = by_clock.max(floor.saturating_add(HEADROOM));
    if least > FIRST_MAX {
        return Err(finding(
            format!("a document has the version {floor}, which leaves none above it"),
            "delete its index, and have the table copied again",
        ));
    }
    Ok(least.next_multiple_of(STEP) + job % STEP)
}

/// The versions that have stood in the way of a batch's writes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Conflicts {
    highest: u64,
    has_foreign: bool,
}

impl Conflicts {
    pub(crate) fn add(&mut self, sent: u64, found: u64) {
        self.join(Self { highest: found, has_foreign: found % STEP != sent % STEP });
    }

    pub(crate) fn join(&mut self, other: Self) {
        self.highest = self.highest.max(other.highest);
        self.has_foreign |= other.has_foreign;
    }

    /// The version to get above, unless all are those of a batch that ends before `next`.
    pub(crate) fn foreign(self, next: u64) -> Option<u64> {
        (self.has_foreign || self.highest >= next).then_some(self.highest.max(next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_later_event_of_the_batch_may_stand_in_the_way() {
        let start = first(5, 0).unwrap();
        let foreign = |found| {
            let mut conflicts = Conflicts::default();
            conflicts.add(start, found);
            conflicts.foreign(start + 3 * STEP)
        };
        assert_eq!(foreign(start + 2 * STEP), None);
        assert_eq!(foreign(start + STEP + 1), Some(start + 3 * STEP));
        assert_eq!(foreign(start + 9 * STEP), Some(start + 9 * STEP));
        assert!(first(5, 2 * start).unwrap() > 2 * start && first(5, i64::MAX as u64).is_err());
    }
}
