//! Detects row events whose foreign key cascades are missing from the binlog.
//!
//! InnoDB does not log the child rows that a cascade changes, so the engine computes them from its own copy of the child tables.
//! MySQL 9.6 and later do log them, so there the job keeps no such copy. But such a server leaves them out too when it replicates
//! from an older primary, and only a flag in each row event shows that.
//!
//! The first such event ends the run with an outage, so the job reconnects. A note in the cursor makes the next run, and every later
//! one, compute cascades as on an older server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, ErrorKind};

use super::rows::flag;
use super::{kind, notes};

/// Whether a row event may cause cascades that are not logged: it is an update or a delete, made with foreign key checks on, and is
/// not flagged as having its cascades logged. That flag counts only on a server that `can_log` them.
pub(super) fn are_unlogged(kind: u8, event: &[u8], can_log: impl FnOnce() -> bool) -> bool {
    !(matches!(kind, kind::WRITE_ROWS | kind::WRITE_ROWS_V1)
        || flag::has(event, flag::NO_CHECKS)
        || flag::has(event, flag::LOGS_CASCADES) && can_log())
}

/// Whether this process has seen such an event on a server that logs its own cascades.
#[derive(Debug, Default)]
pub(crate) struct UnloggedCascades(AtomicBool);

impl UnloggedCascades {
    /// Records that it has, and returns the error that ends the run.
    pub(super) fn record(&self) -> Error {
        self.0.store(true, Relaxed);
        let cause = "the binlog has changes whose cascades are not logged, as on a replica of a primary older than 9.6, \
            so the job follows foreign keys itself from now on";
        Error::new(ErrorKind::Outage, cause)
    }

    /// Saves that in the cursor at which a run begins. Returns whether this process or an earlier one has seen such an event.
    pub(crate) fn save_and_check(&self, cursor: &mut Cursor) -> bool {
        if self.0.load(Relaxed) {
            cursor.note(notes::FOREIGN_KEYS.into(), Some("unlogged".into()));
        }
        cursor.notes.contains_key(notes::FOREIGN_KEYS)
    }
}
