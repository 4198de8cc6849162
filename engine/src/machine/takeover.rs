//! Starts a job with no copy, for a sink that already matches the source at some position.
//!
//! The catalog shows the schemas of today. They are those of that position only if no DDL lies between, so the first
//! run streams up to the catalog's high mark just to see that. It then commits the schemas at the position where it
//! began, and the next run streams from there again.

use serde::{Deserialize, Serialize};

use super::Machine;
use crate::model::batch::Body;
use crate::source::{Cursor, Effect, Target};
use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Takeover {
    From(Cursor),
    Done,
}

impl Machine {
    /// Whether the machine has no more to do than see its last batch committed. After a takeover, or to read the sink
    /// back, another run must follow.
    pub fn is_spent(&self) -> bool {
        self.takeover == Some(Takeover::Done) || self.needs_read_back() || self.has_compared_all()
    }

    pub(crate) fn is_taking_over(&self) -> bool {
        self.takeover.is_some()
    }

    pub(super) fn check_takeover(&self, target: &Target, effect: &Effect) -> Result<()> {
        // If this made the table, the binlog has all its rows, under the schema that it still has.
        if self.takeover.is_none() || matches!(effect, Effect::CreateIfAbsent | Effect::UnloggedWrite(_)) {
            return Ok(());
        }
        let what = match target {
            Target::Table(name) => name.to_string(),
            Target::Database(database) => format!("the database {database}"),
            Target::All => "the captured tables".to_owned(),
        };
        let reason = if let Effect::Replace(reason) = effect { format!(": {reason}") } else { String::new() };
        Err(Error::new(ErrorKind::Source, format!("DDL has changed {what} since the job's `start`{reason}"))
            .with_remedy("start after that statement, or with start = \"copy\""))
    }

    pub(super) fn finish_takeover(&mut self) {
        let Some(Takeover::From(cursor)) = &self.takeover else { return };
        if !self.catalog.is_done(&self.tables) {
            return;
        }
        self.cursor = cursor.clone();
        self.unix_seconds = 0;
        self.takeover = Some(Takeover::Done);
        for id in self.tables.covered(&Target::All) {
            if self.tables.entry(id).is_suspended {
                continue;
            }
            self.copies.cancel(id);
            self.emit(id, Body::Inherit);
            self.go_live(id);
            self.tables.change(id, |entry| entry.is_inherited = true);
        }
        self.outbox.fill();
    }
}
