//! Finds where DDL has moved columns, in a part of the binlog that the job skips or has not reached. So a column that the config hides
//! stays hidden under a new name.

use plimsoll_columns::lineage::Lineage;
use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Position, Result};

use super::dump::AtEnd;
use super::transactions::{LogItem, TransactionReader};
use super::{Binlog, notes, unfollowable};

impl Binlog {
    /// Gives `take` the lineage of each statement from `from` up to the boundary `to`, except those that the job delivered before a
    /// failover. Fails if the binlog lacks any of that part.
    pub(crate) async fn lineage(
        &self,
        from: &Cursor,
        to: Position,
        mut take: impl FnMut(Lineage),
    ) -> Result<()> {
        let delivered_until = notes::read_position(from, notes::DELIVERED_UNTIL)?;
        let delivered = notes::read_gtids(from)?;
        let mut reader = TransactionReader::open(self, from.position, AtEnd::Wait).await?;
        let mut created_at = from.notes.get(notes::FILE_CREATED_AT);
        while reader.boundary < to || created_at.is_some() {
            match reader.next_without_changes().await? {
                LogItem::KeepAlive => {}
                LogItem::Between(event) => {
                    let Some(found) = event.file_created_at() else { continue };
                    if created_at.take().is_some_and(|known| **known != found.to_string()) {
                        return unfollowable("the binlog was reset");
                    }
                }
                LogItem::Transaction(start, group) => {
                    let is_ahead = delivered_until.is_some_and(|delivered_until| start < delivered_until);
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
