//! Holds the changes of XA transactions from when they are prepared until they commit or roll back.
//!
//! The binlog has such a transaction's rows at its XA PREPARE, and only its id at its XA COMMIT. At the commit, the rows come from
//! the first of these that applies:
//!
//! 1. Memory or a temporary file, if this run has read the PREPARE and had room for its rows.
//! 2. A second read of the PREPARE, if its position is known. The cursor's notes keep that position across a restart.
//! 3. A search back through the binlog for that position, and then such a read.
//!
//! If the rows cannot be found, or may be those of an older transaction with the same id, the stream has every table read again.

use std::collections::{HashMap, HashSet};

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{ErrorKind, Position, Result};

use super::assemble::{CapturedChanges, EventGroup, XaPhase};
use super::dump::AtEnd;
use super::sender::PacketSender;
use super::spool::spill_error;
use super::transactions::{LogItem, TransactionReader};
use super::{Binlog, notes, xa_search};
use crate::server::Xid;

/// The limit for the rows of all held transactions together. A transaction that does not fit goes to a file.
const MEMORY_MAX_BYTES: usize = super::limit(8 << 20, 1 << 10);
/// Once so many transactions have a file, the rows of one that needs another are dropped, and read again at its commit.
const FILES_MAX: usize = super::limit(64, 1);
/// Every checkpoint saves the notes, so their number is limited. After a restart, a transaction with no note needs a search.
const NOTES_MAX: usize = super::limit(256, 2);

/// A transaction that is prepared and has not ended.
#[derive(Debug)]
struct Held {
    /// Where its PREPARE begins.
    start: Position,
    /// `None` if its changes must be read from the binlog again.
    captured: Option<CapturedChanges>,
    /// Whether the cursor has a note of `start`.
    is_noted: bool,
}

pub(super) struct PreparedTransactions {
    binlog: Binlog,
    held: HashMap<Xid, Held>,
    /// How much memory, how many files and how many notes the held transactions use.
    memory_bytes: usize,
    files: usize,
    notes: usize,
    /// Whether a search has gone back as far as the binlog can be read, so that another would find nothing new.
    is_complete: bool,
    /// Where the last statement that may have renamed a captured table begins. See `take_rename`.
    renamed: Option<Position>,
    /// Where the binlog goes on after the last gap. See `take_gap`.
    gap: Option<Position>,
}

fn key(xid: &Xid) -> std::sync::Arc<str> {
    format!("{}{xid}", notes::PREPARED).into()
}

impl PreparedTransactions {
    pub(super) fn new(binlog: &Binlog, cursor: &Cursor) -> Result<Self> {
        let mut held = HashMap::new();
        for key in cursor.notes.keys() {
            if let Some(id) = key.strip_prefix(notes::PREPARED)
                && let Some(start) = notes::read_position(cursor, key)?
            {
                held.insert(Xid::from_text(id.as_bytes()), Held { start, captured: None, is_noted: true });
            }
        }
        binlog.server.xa_state().restart(held.keys().cloned().collect());
        Ok(Self {
            binlog: binlog.clone(),
            notes: held.len(),
            held,
            memory_bytes: 0,
            files: 0,
            is_complete: false,
            renamed: notes::read_position(cursor, notes::RENAMED)?,
            gap: notes::read_position(cursor, notes::GAP)?,
        })
    }

    /// Remembers a transaction whose PREPARE begins at `start`, and keeps its changes if they are given and there is room.
    pub(super) fn hold(
        &mut self,
        xid: Xid,
        start: Position,
        mut captured: Option<CapturedChanges>,
        sender: &mut PacketSender,
    ) -> Result<()> {
        self.release(&xid, sender);
        if let Some(CapturedChanges { rows, .. }) = &mut captured {
            if !rows.has_file() && self.memory_bytes + rows.memory_bytes() <= MEMORY_MAX_BYTES {
                self.memory_bytes += rows.memory_bytes();
            } else if self.files < FILES_MAX {
                rows.spill(&self.binlog.spill_dir).map_err(spill_error)?;
                self.files += 1;
            } else {
                captured = None;
            }
        }
        let is_noted = self.notes < NOTES_MAX;
        if is_noted {
            self.notes += 1;
            sender.note(key(&xid), notes::write_position(start));
        }
        self.binlog.server.xa_state().mark_not_committing(xid.clone());
        self.held.insert(xid, Held { start, captured, is_noted });
        Ok(())
    }

    /// Records a statement that may rename a captured table, if the server allows that while an XA transaction on it is prepared.
    /// Rows that were prepared earlier are logged under the old name, so `commit` does not use them.
    pub(super) fn take_rename(&mut self, start: Position, sender: &mut PacketSender) {
        if self.binlog.server.has_loose_xa && self.renamed < Some(start) {
            self.renamed = Some(start);
            sender.note(notes::RENAMED.into(), notes::write_position(start));
        }
    }

    /// Records a gap just before `position`. It may hide a rename, or the end of a prepared transaction and the PREPARE of another
    /// with the same id. So `commit` does not use rows that were prepared earlier.
    pub(super) fn take_gap(&mut self, position: Position, sender: &mut PacketSender) {
        if self.gap < Some(position) {
            self.gap = Some(position);
            sender.note(notes::GAP.into(), notes::write_position(position));
        }
    }

    /// Forgets a transaction that has ended.
    pub(super) fn end(&mut self, xid: &Xid, sender: &mut PacketSender) {
        self.release(xid, sender);
    }

    fn release(&mut self, xid: &Xid, sender: &mut PacketSender) -> Option<Held> {
        self.binlog.server.xa_state().mark_may_be_committing(xid);
        let held = self.held.remove(xid)?;
        if let Some(CapturedChanges { rows, .. }) = &held.captured {
            self.memory_bytes -= rows.memory_bytes();
            self.files -= usize::from(rows.has_file());
        }
        if held.is_noted {
            self.notes -= 1;
            sender.note(key(xid), None);
        }
        Some(held)
    }

    /// Forgets the transaction whose commit begins at `start`, and returns its changes. The inner error says why they are unknown.
    pub(super) async fn commit(
        &mut self,
        xid: &Xid,
        start: Position,
        sender: &mut PacketSender,
    ) -> Result<Result<CapturedChanges, &'static str>> {
        const LOST: &str = "an XA COMMIT ends a transaction whose changes the binlog has lost";
        if !self.held.contains_key(xid) && !self.is_complete {
            self.search(HashSet::from([xid.clone()]), start, sender).await?;
        }
        Ok(match self.release(xid, sender) {
            None => Err(LOST),
            Some(held) if Some(held.start) < self.renamed => {
                Err("an XA COMMIT ends a transaction that was prepared before a table was renamed")
            }
            Some(held) if Some(held.start) < self.gap => {
                Err("an XA COMMIT ends a transaction that was prepared before a gap in the binlog")
            }
            Some(Held { captured: Some(captured), .. }) => Ok(captured),
            Some(held) => match self.fetch(xid, held.start, sender).await {
                // The file was purged, or cannot be read. The job goes on without it, by reading the tables again.
                Err(error) if error.kind() == ErrorKind::Source => Err(LOST),
                fetched => fetched?.ok_or(LOST),
            },
        })
    }

    /// On MariaDB, searches the binlog for transactions that `XA RECOVER` keeps listing but the stream has not seen prepared. Such
    /// a one may be in the middle of its commit: logged, but not yet visible. So it holds back the snapshot's low mark, the
    /// position up to which all changes are known to be visible. Those whose last event is not a commit stop holding it back.
    pub(super) async fn resolve_unknown(
        &mut self,
        position: Position,
        sender: &mut PacketSender,
    ) -> Result<()> {
        let unknown = self.binlog.server.xa_state().take_unknown(position);
        if !unknown.is_empty() {
            let committed = self.search(unknown.clone(), position, sender).await?;
            let mut xa_state = self.binlog.server.xa_state();
            unknown.difference(&committed).for_each(|xid| xa_state.mark_not_committing(xid.clone()));
        }
        Ok(())
    }

    /// Searches back from `before` for `wanted`, and remembers the position of every transaction that it finds still prepared.
    /// Returns those of `wanted` whose last event is a commit.
    async fn search(
        &mut self,
        wanted: HashSet<Xid>,
        before: Position,
        sender: &mut PacketSender,
    ) -> Result<HashSet<Xid>> {
        let found = xa_search::find(&self.binlog, wanted, before, sender).await?;
        self.is_complete |= found.is_complete;
        found.renamed.into_iter().for_each(|start| self.take_rename(start, sender));
        found.gap.into_iter().for_each(|position| self.take_gap(position, sender));
        for (xid, start) in found.prepared {
            if !self.held.contains_key(&xid) {
                self.hold(xid, start, None, sender)?;
            }
        }
        Ok(found.committed)
    }

    /// Reads the changes of the transaction at `start`. `None` if that is not the PREPARE of `xid`.
    async fn fetch(
        &self,
        xid: &Xid,
        start: Position,
        sender: &mut PacketSender,
    ) -> Result<Option<CapturedChanges>> {
        let mut reader = TransactionReader::open(&self.binlog, start, AtEnd::Close).await?;
        loop {
            if let LogItem::Transaction(_, EventGroup { xa, captured, .. }) = reader.next(|_| true).await? {
                return Ok((xa == Some((XaPhase::Prepare, xid.clone()))).then_some(captured));
            }
            sender.keep_alive().await;
        }
    }
}
