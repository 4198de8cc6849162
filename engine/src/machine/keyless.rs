//! Copies a table with no key. It is a multiset, so no tail can be laid over it.
//!
//! It is read in one snapshot, which counts only if the table did not change between the snapshot's low mark and the
//! stream's position, once that has passed the high mark. The stream then stands still, and the rows go out as one
//! batch. It also stands still while the snapshot is opened, so as not to pass a position that the server may report.

use serde::{Deserialize, Serialize};

use super::TableId;
use super::mask::Mask;
use crate::source::Window;
use crate::{Error, Position, Result};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct KeylessCopy {
    pub(super) table: TableId,
    /// How many earlier snapshots were of no use.
    pub(super) missed: u32,
    pub(super) rows: u64,
    low_mark: Position,
    #[serde(rename = "step")]
    phase: SnapshotPhase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum SnapshotPhase {
    Opening,
    Opened(Window),
    Refused(Error, Position),
    Draining { asking: bool },
}

impl KeylessCopy {
    pub(super) fn new(table: TableId, missed: u32, low_mark: Position) -> Self {
        Self { table, missed, rows: 0, low_mark, phase: SnapshotPhase::Opening }
    }

    pub(super) fn take_window(&mut self, window: Window) {
        assert_eq!(self.phase, SnapshotPhase::Opening, "the snapshot was asked for");
        self.low_mark = self.low_mark.max(window.low);
        self.phase = SnapshotPhase::Opened(window);
    }

    pub(super) fn take_refusal(&mut self, error: Error, high: Position) {
        self.phase = SnapshotPhase::Refused(error, high);
    }

    /// Moves on, with the stream at `position` and the table's last change at `changed`. Returns whether the
    /// snapshot is of no use. That too waits for the high mark, so that tries cannot starve the stream.
    pub(super) fn is_missed(&mut self, position: Position, changed: Position) -> Result<bool> {
        match &self.phase {
            SnapshotPhase::Refused(error, high) if *high <= position => return Err(error.clone()),
            SnapshotPhase::Opened(window) if window.high <= position => {
                if !window.opened || changed > self.low_mark {
                    return Ok(true);
                }
                self.phase = SnapshotPhase::Draining { asking: false };
            }
            _ => {}
        }
        Ok(false)
    }

    pub(super) fn want_page(&mut self) -> bool {
        self.is_draining()
            && std::mem::replace(&mut self.phase, SnapshotPhase::Draining { asking: true })
                == SnapshotPhase::Draining { asking: false }
    }

    pub(super) fn take_page(&mut self, rows: usize) {
        assert_eq!(self.phase, SnapshotPhase::Draining { asking: true }, "the page was asked for");
        self.phase = SnapshotPhase::Draining { asking: false };
        self.rows += rows as u64;
    }

    pub(super) fn mask(&mut self, mask: &mut impl Mask) {
        if let SnapshotPhase::Refused(error, _) = &mut self.phase {
            mask.error(error);
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        matches!(self.phase, SnapshotPhase::Draining { .. })
    }

    pub(super) fn holds_stream(&self) -> bool {
        self.phase == SnapshotPhase::Opening || self.is_draining()
    }
}
