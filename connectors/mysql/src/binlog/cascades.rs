//! Notices when a MySQL of 9.6 or later does not log its cascades.
//!
//! Such a server logs them as a rule, so the job follows no foreign keys there. It does not for the row events that it replicates
//! from an older primary, and only each event's flags say so. At the first such event the run ends. From the next run on, the job
//! follows the keys as on any other server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, ErrorKind};

use super::rows::flag;
use super::{kind, notes};

/// Whether a row event sets off foreign keys with no trace in the binlog. Only a server that `can_log` them has the flag for that.
pub(super) fn are_unlogged(kind: u8, event: &[u8], can_log: impl FnOnce() -> bool) -> bool {
    !(matches!(kind, kind::WRITE_ROWS | kind::WRITE_ROWS_V1)
        || flag::has(event, flag::NO_CHECKS)
        || flag::has(event, flag::LOGS_CASCADES) && can_log())
}

/// Whether a job has met such an event on a server that logs its own cascades.
#[derive(Debug, Default)]
pub(crate) struct UnloggedCascades(AtomicBool);

impl UnloggedCascades {
    /// Returns the error that ends the run.
    pub(super) fn meet(&self) -> Error {
        self.0.store(true, Relaxed);
        let cause = "the binlog has changes whose cascades are not logged, as on a replica of a primary older than 9.6, \
            so the job follows foreign keys itself from now on";
        Error::new(ErrorKind::Outage, cause)
    }

    /// Whether this process or an earlier one has. The cursor where a run begins carries that to the next.
    pub(crate) fn recall(&self, cursor: &mut Cursor) -> bool {
        if self.0.load(Relaxed) {
            cursor.note(notes::FOREIGN_KEYS.into(), Some("unlogged".into()));
        }
        cursor.notes.contains_key(notes::FOREIGN_KEYS)
    }
}
