//! Streams through the swap of an online schema tool, for the tables in `trust_swaps`.
//!
//! The ALTERs that the tool ran on its working table are applied to the table itself, at the swap. Their texts may hold values, so
//! the cursor notes only where they are in the binlog. If the working table was not followed since its CREATE, an ALTER cannot be
//! found, or the result differs from the catalog, the table is read again as after any other swap.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::source::{Cursor, Ddl, Target};
use plimsoll_engine::{ErrorKind, Position, Result, TableName};

use super::assemble::{CapturedChanges, EventGroup};
use super::dump::AtEnd;
use super::sender::PacketSender;
use super::transactions::{LogItem, TransactionReader};
use super::{Binlog, notes};
use crate::ddl::{Change, RawAlter, Rules, SwapStep};

/// Every checkpoint saves the notes, so their number is limited. The oldest working table is forgotten first.
const NOTES_MAX: usize = 32;
/// A working table with more ALTERs than this is forgotten too.
const ALTERS_MAX: usize = 8;

/// By its note's key, where each working table was created, and then where it was altered.
pub(super) struct TrustedSwaps(BTreeMap<Arc<str>, Vec<Position>>);

fn key(working: &TableName) -> Arc<str> {
    format!("{}{working}", notes::WORKING_TABLE).into()
}

impl TrustedSwaps {
    /// A stream that does not follow swaps may pass ALTERs that are in no list, so it removes the notes.
    pub(super) fn new(cursor: &Cursor, rules: &Rules, sender: &mut PacketSender) -> Self {
        let own = cursor.notes.iter().filter(|(key, _)| key.starts_with(notes::WORKING_TABLE));
        let read = |text: &str| text.split(' ').filter_map(notes::parse_position).collect();
        let mut swaps = Self(own.map(|(key, text)| (Arc::clone(key), read(text))).collect());
        if !rules.follows_swaps() {
            swaps.forget_all(sender);
        }
        swaps
    }

    /// Takes the step of the transaction that begins at `start`, and may replace its `captured` changes.
    pub(super) async fn take(
        &mut self,
        binlog: &Binlog,
        (start, step): (Position, SwapStep),
        captured: &mut CapturedChanges,
        sender: &mut PacketSender,
    ) -> Result<()> {
        match step {
            SwapStep::Reset(names) => {
                names.iter().for_each(|working| drop(self.forget(&key(working), sender)))
            }
            SwapStep::Create(working) => self.remember(key(&working), vec![start], sender),
            SwapStep::Alter(working, _) => {
                let mut starts = self.forget(&key(&working), sender);
                if (1..=ALTERS_MAX).contains(&starts.len()) {
                    starts.push(start);
                    self.remember(key(&working), starts, sender);
                }
            }
            SwapStep::Swap { table, working, check } => {
                let starts = self.forget(&key(&working), sender);
                let starts = starts.get(1..).unwrap_or_default();
                let mut alters = Vec::new();
                for &start in starts {
                    match fetch(binlog, &working, start, sender).await {
                        // The file was purged.
                        Err(error) if error.kind() == ErrorKind::Source => {}
                        fetched => alters.extend(fetched?),
                    }
                }
                // Every ALTER must be known. The check against the catalog would miss one that changes values but not the schema.
                if starts.is_empty() || alters.len() < starts.len() {
                    return Ok(());
                }
                let is_own = |change: &Change| matches!(change, Change::Ddl(Ddl { target: Target::Table(name), .. }) if *name == table);
                captured.ddl.retain(|change| !is_own(change));
                captured.ddl.extend(
                    alters.into_iter().chain([check]).map(|alter| Change::Alter(table.clone(), alter)),
                );
            }
        }
        Ok(())
    }

    /// For a part of the binlog, such as a gap, that may hide an ALTER of any working table.
    pub(super) fn forget_all(&mut self, sender: &mut PacketSender) {
        std::mem::take(&mut self.0).into_keys().for_each(|key| sender.note(key, None));
    }

    fn remember(&mut self, key: Arc<str>, starts: Vec<Position>, sender: &mut PacketSender) {
        let oldest = self.0.iter().min_by_key(|(_, starts)| *starts).map(|(key, _)| Arc::clone(key));
        if let Some(oldest) = oldest.filter(|_| self.0.len() >= NOTES_MAX) {
            self.forget(&oldest, sender);
        }
        let text = Vec::from_iter(starts.iter().copied().filter_map(notes::write_position)).join(" ");
        sender.note(Arc::clone(&key), Some(text.into()));
        self.0.insert(key, starts);
    }

    fn forget(&mut self, key: &Arc<str>, sender: &mut PacketSender) -> Vec<Position> {
        self.0.remove(key).inspect(|_| sender.note(Arc::clone(key), None)).unwrap_or_default()
    }
}

async fn fetch(
    binlog: &Binlog,
    working: &TableName,
    start: Position,
    sender: &mut PacketSender,
) -> Result<Option<RawAlter>> {
    let mut reader = TransactionReader::open(binlog, start, AtEnd::Close).await?;
    loop {
        if let LogItem::Transaction(_, EventGroup { swap, .. }) = reader.next(|_| true).await? {
            return Ok(match swap {
                Some(SwapStep::Alter(name, alter)) if name == *working => Some(alter),
                _ => None,
            });
        }
        sender.keep_alive().await;
    }
}
