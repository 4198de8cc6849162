//! Holds the work of XA transactions from when they are prepared until they commit or roll back.
//!
//! Work that is not held, as after a restart, is read from the binlog again.

use std::collections::{HashMap, HashSet};

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{ErrorKind, Position, Result};

use super::assemble::{Group, Phase, Work};
use super::dump::AtEnd;
use super::outlet::Outlet;
use super::spool::spill_error;
use super::walk::{Step, Walk};
use super::{Binlog, notes, search};
use crate::server::Xid;

const MEMORY_MAX_BYTES: usize = 8 << 20;
const FILES_MAX: usize = 64;
/// Every checkpoint holds the notes. Transactions beyond these are searched for after a restart.
const NOTES_MAX: usize = 256;

#[derive(Debug)]
struct Held {
    /// Where its PREPARE begins.
    start: Position,
    work: Option<Work>,
    is_noted: bool,
}

pub(super) struct Prepared {
    binlog: Binlog,
    held: HashMap<Xid, Held>,
    memory_bytes: usize,
    files: usize,
    notes: usize,
    /// Whether every retained file has been searched, so that all that can be found is held.
    is_complete: bool,
    renamed: Option<Position>,
}

fn key(xid: &Xid) -> std::sync::Arc<str> {
    format!("{}{xid}", notes::PREPARED).into()
}

impl Prepared {
    pub(super) fn new(binlog: &Binlog, cursor: &Cursor) -> Result<Self> {
        let mut held = HashMap::new();
        for key in cursor.notes.keys() {
            if let Some(id) = key.strip_prefix(notes::PREPARED)
                && let Some(start) = notes::read_position(cursor, key)?
            {
                held.insert(Xid::from_text(id.as_bytes()), Held { start, work: None, is_noted: true });
            }
        }
        binlog.server.ledger().restart(held.keys().cloned().collect());
        Ok(Self {
            binlog: binlog.clone(),
            notes: held.len(),
            held,
            memory_bytes: 0,
            files: 0,
            is_complete: false,
            renamed: notes::read_position(cursor, notes::RENAMED)?,
        })
    }

    /// Takes a transaction that is prepared at `start`, with its work if that has been gathered.
    pub(super) fn hold(
        &mut self,
        xid: Xid,
        start: Position,
        mut work: Option<Work>,
        outlet: &mut Outlet,
    ) -> Result<()> {
        self.release(&xid, outlet);
        if let Some(Work { rows, .. }) = &mut work {
            if !rows.has_file() && self.memory_bytes + rows.memory_bytes() <= MEMORY_MAX_BYTES {
                self.memory_bytes += rows.memory_bytes();
            } else if self.files < FILES_MAX {
                rows.spill(&self.binlog.spill_dir).map_err(spill_error)?;
                self.files += 1;
            } else {
                work = None;
            }
        }
        let is_noted = self.notes < NOTES_MAX;
        if is_noted {
            self.notes += 1;
            outlet.note(key(&xid), notes::write_position(start));
        }
        self.binlog.server.ledger().clear(xid.clone());
        self.held.insert(xid, Held { start, work, is_noted });
        Ok(())
    }

    /// Takes a statement that may rename a captured table. Work that was prepared before it is logged under old names.
    pub(super) fn take_rename(&mut self, start: Position, outlet: &mut Outlet) {
        if self.binlog.server.has_loose_xa && self.renamed < Some(start) {
            self.renamed = Some(start);
            outlet.note(notes::RENAMED.into(), notes::write_position(start));
        }
    }

    /// Forgets a transaction that has ended.
    pub(super) fn end(&mut self, xid: &Xid, outlet: &mut Outlet) {
        self.release(xid, outlet);
    }

    fn release(&mut self, xid: &Xid, outlet: &mut Outlet) -> Option<Held> {
        self.binlog.server.ledger().doubt(xid);
        let held = self.held.remove(xid)?;
        if let Some(Work { rows, .. }) = &held.work {
            self.memory_bytes -= rows.memory_bytes();
            self.files -= usize::from(rows.has_file());
        }
        if held.is_noted {
            self.notes -= 1;
            outlet.note(key(xid), None);
        }
        Some(held)
    }

    /// The work of the transaction whose commit begins at `start`, or why that cannot be known.
    pub(super) async fn commit(
        &mut self,
        xid: &Xid,
        start: Position,
        outlet: &mut Outlet,
    ) -> Result<Result<Work, &'static str>> {
        const LOST: &str = "an XA COMMIT ends a transaction whose changes the binlog has lost";
        if !self.held.contains_key(xid) && !self.is_complete {
            self.search(HashSet::from([xid.clone()]), start, outlet).await?;
        }
        Ok(match self.release(xid, outlet) {
            None => Err(LOST),
            Some(held) if Some(held.start) < self.renamed => {
                Err("an XA COMMIT ends a transaction that was prepared before a table was renamed")
            }
            Some(Held { work: Some(work), .. }) => Ok(work),
            Some(held) => match self.fetch(xid, held.start, outlet).await {
                // The file was purged, or cannot be followed. A new copy needs neither.
                Err(error) if error.kind() == ErrorKind::Source => Err(LOST),
                fetched => fetched?.ok_or(LOST),
            },
        })
    }

    /// Finds out about transactions that hold a proof up, and that the stream has not seen prepared.
    pub(super) async fn explain_strangers(&mut self, position: Position, outlet: &mut Outlet) -> Result<()> {
        let strangers = self.binlog.server.ledger().take_strangers(position);
        if !strangers.is_empty() {
            let committed = self.search(strangers.clone(), position, outlet).await?;
            let mut ledger = self.binlog.server.ledger();
            strangers.difference(&committed).for_each(|xid| ledger.clear(xid.clone()));
        }
        Ok(())
    }

    /// Holds every prepared transaction that is met in a search for `wanted`. Returns those that have committed.
    async fn search(
        &mut self,
        wanted: HashSet<Xid>,
        before: Position,
        outlet: &mut Outlet,
    ) -> Result<HashSet<Xid>> {
        let found = search::xa(&self.binlog, wanted, before, outlet).await?;
        self.is_complete |= found.is_complete;
        found.renamed.into_iter().for_each(|start| self.take_rename(start, outlet));
        for (xid, start) in found.prepared {
            if !self.held.contains_key(&xid) {
                self.hold(xid, start, None, outlet)?;
            }
        }
        Ok(found.committed)
    }

    async fn fetch(&self, xid: &Xid, start: Position, outlet: &mut Outlet) -> Result<Option<Work>> {
        let mut walk = Walk::open(&self.binlog, start, AtEnd::Close).await?;
        loop {
            if let Step::Transaction(_, Group { xa, work, .. }) = walk.next(|_| true).await? {
                return Ok((xa == Some((Phase::Prepare, xid.clone()))).then_some(work));
            }
            outlet.keep_alive().await;
        }
    }
}
