//! Tells whether another MariaDB node has the transactions that a job has delivered.
//!
//! A node with the same `server_id` may have missed the last of them, and have given their GTIDs to others. So a cursor notes a
//! checksum of the last transaction of each domain, made of what replication leaves unchanged.
//!
//! A node with another id may have replicated those others, or the ones that followed a crash which lost the job's. It may also log
//! the same rows in other bytes, as when it compresses them. So there only the transaction's time is compared.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Position, Result};

use super::assemble::EventGroup;
use super::dump::{AtEnd, FIRST_OFFSET};
use super::gtid::{Gtid, GtidSet, Series};
use super::sender::PacketSender;
use super::transactions::{LogItem, TransactionReader};
use super::{Binlog, notes};
use crate::sql;

/// A job that has streamed nothing yet reads at most this much to find the last transaction before its start.
const LOOK_BACK_MAX_BYTES: u64 = 16 << 20;
/// Which words of a note these are. A stored note may lack the time.
const CHECKSUM: usize = 1;
const TIME: usize = 2;

/// Writes the notes that name each domain's last transaction.
#[derive(Debug, Default)]
pub(super) struct Fingerprints {
    keys: BTreeMap<u32, Arc<str>>,
    text: String,
}

impl Fingerprints {
    /// The key and value for this transaction, if it is MariaDB's.
    pub(super) fn note(&mut self, group: &EventGroup) -> Option<(Arc<str>, Arc<str>)> {
        let Some(Gtid { series: Series::MariaDb { domain, server_id }, number }) = group.gtid else {
            return None;
        };
        let key = self.keys.entry(domain).or_insert_with(|| format!("{}{domain}", notes::LAST).into());
        // A replica may reword a statement, so that counts by its time alone.
        let (unix_seconds, sum) = group.fingerprint.0.unwrap_or((group.unix_seconds, group.unix_seconds));
        self.text.clear();
        let mut digits = itoa::Buffer::new();
        for (part, end) in [(domain.into(), "-"), (server_id.into(), "-"), (number, " ")] {
            self.text.extend([digits.format(part), end]);
        }
        write!(self.text, "{sum:x} ").ok()?;
        self.text.push_str(digits.format(unix_seconds));
        Some((Arc::clone(key), self.text.as_str().into()))
    }

    /// Finds the notes for a cursor that has none, if they are near. The stream itself reports whatever fails here.
    pub(super) async fn look_back(&mut self, binlog: &Binlog, from: &Cursor, sender: &mut PacketSender) {
        if from.notes.keys().any(|key| key.starts_with(notes::LAST)) {
            return;
        }
        let files = binlog.files().await.unwrap_or_default();
        let mut left_bytes = LOOK_BACK_MAX_BYTES;
        for file in files.into_iter().rev().filter(|&file| file <= from.position.file) {
            let is_too_far = |at: Position| at.file == file && at.offset > left_bytes;
            if is_too_far(from.position) {
                return;
            }
            let Ok(mut reader) =
                TransactionReader::open(binlog, Position::new(file, FIRST_OFFSET), AtEnd::Close).await
            else {
                return;
            };
            let mut found = BTreeMap::new();
            let mut read_bytes = 0;
            while reader.boundary.file == file && reader.boundary < from.position {
                read_bytes = reader.boundary.offset;
                match reader.next_without_changes().await {
                    Ok(LogItem::Transaction(_, group)) => found.extend(self.note(&group)),
                    Ok(_) if !is_too_far(reader.reached()) => {}
                    _ => return,
                }
                sender.keep_alive().await;
            }
            if !found.is_empty() {
                return found.into_iter().for_each(|(key, value)| sender.note(key, Some(value)));
            }
            left_bytes = left_bytes.saturating_sub(read_bytes);
        }
    }
}

/// How a node's binlog relates to what a job has delivered.
pub(super) enum History {
    /// Its GTIDs name the same transactions.
    Shared,
    /// It has the very files that the job was reading, as when a new container gives them a new host name.
    SameBinlog,
    /// It has given this GTID to another transaction.
    Differs(Gtid),
    Unknown,
}

impl Binlog {
    /// For a job that reached `cursor` on another node.
    pub(super) async fn history(
        &self,
        cursor: &Cursor,
        delivered: &GtidSet,
        has_same_id: bool,
    ) -> Result<History> {
        let compared = if has_same_id { CHECKSUM } else { TIME };
        let differ = |noted: &str, found: &str| {
            noted.split(' ').zip(found.split(' ')).nth(compared).is_some_and(|(noted, found)| noted != found)
        };
        let end = self.server.shared_end().await?;
        let mut is_confirmed = false;
        for gtid in delivered.lasts() {
            let lead = format!("{gtid} ");
            let is_its_note =
                |key: &str, value: &str| key.starts_with(notes::LAST) && value.starts_with(&lead);
            let Some((_, noted)) = cursor.notes.iter().find(|(key, value)| is_its_note(key, value)) else {
                continue;
            };
            match self.find(&gtid, end).await?.and_then(|group| Fingerprints::default().note(&group)) {
                Some((_, found)) if differ(noted, &found) => return Ok(History::Differs(gtid)),
                found => is_confirmed |= found.is_some(),
            }
        }
        if !has_same_id {
            return Ok(History::Shared);
        }
        Ok(match self.is_same_binlog(cursor, delivered).await? {
            true => History::SameBinlog,
            false if is_confirmed => History::Shared,
            false => History::Unknown,
        })
    }

    /// Whether the cursor's file is here, and has at the cursor's position the GTIDs that were last `delivered`.
    async fn is_same_binlog(&self, cursor: &Cursor, delivered: &GtidSet) -> Result<bool> {
        let Position { file, offset, .. } = cursor.position;
        let sql =
            format!("SELECT BINLOG_GTID_POS({}, {offset})", sql::text(&self.server.origin.file_name(file)));
        let mut link = self.server.pool.take().await?;
        let there: Option<String> = link.row("reading the GTIDs at the job's position", &sql).await?;
        self.server.pool.put(link);
        // A domain's last GTID need not have its highest number, and the server may have been told to forget a domain.
        let is_reached = |there: GtidSet| {
            there.is_empty() == delivered.is_empty()
                && there.lasts().all(|gtid| delivered.lasts().any(|last| last == gtid))
        };
        if !there.and_then(|text| GtidSet::parse(&text)).is_some_and(is_reached) {
            return Ok(false);
        }
        let created_at =
            TransactionReader::open_file(self, file, AtEnd::Close).await?.1.created_at.to_string();
        Ok(cursor.notes.get(notes::FILE_CREATED_AT).is_some_and(|noted| **noted == created_at))
    }

    /// The transaction with this GTID, if the binlog has it before `end`.
    async fn find(&self, gtid: &Gtid, end: Position) -> Result<Option<EventGroup>> {
        let opened = self.newest_file(end.file, |head| head.before.contains(gtid).then_some(())).await?;
        let Ok((mut reader, _)) = opened else { return Ok(None) };
        let file = reader.boundary.file;
        while reader.boundary.file == file && reader.boundary < end {
            if let LogItem::Transaction(_, group) = reader.next_without_changes().await?
                && group.gtid.as_ref() == Some(gtid)
            {
                return Ok(Some(group));
            }
        }
        Ok(None)
    }
}
