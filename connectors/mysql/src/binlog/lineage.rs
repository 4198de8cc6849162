//! Reads the lineage of a part of the binlog that the job's stream skips, or has not reached.

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Position, Result};

use super::dump::AtEnd;
use super::walk::{Step, Walk, stamp_of};
use super::{Binlog, notes, stop};
use crate::ddl::lineage::Lineage;

impl Binlog {
    /// Gives `take` that of each statement from `from` up to the boundary `to`. Fails if the binlog lacks any of that part.
    pub(crate) async fn lineage(
        &self,
        from: &Cursor,
        to: Position,
        mut take: impl FnMut(Lineage),
    ) -> Result<()> {
        let ahead = notes::read_position(from, notes::AHEAD)?;
        let delivered = notes::read_gtids(from)?;
        let mut walk = Walk::open(self, from.position, AtEnd::Wait).await?;
        let mut stamp = from.notes.get(notes::STAMP);
        while walk.boundary < to || stamp.is_some() {
            match walk.skim().await? {
                Step::Alive => {}
                Step::Between(event) => {
                    let Some(found) = stamp_of(&event) else { continue };
                    if stamp.take().is_some_and(|known| **known != found.to_string()) {
                        return stop("the binlog was reset");
                    }
                }
                Step::Transaction(start, group) => {
                    let is_ahead = ahead.is_some_and(|ahead| start < ahead);
                    if !(is_ahead && group.gtid.is_some_and(|gtid| delivered.contains(&gtid))) {
                        for statement in group.lineage {
                            take(statement.read(&self.server, start).await?);
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
