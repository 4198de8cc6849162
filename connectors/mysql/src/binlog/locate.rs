//! Finds a job's position in a server's binlog by the GTIDs that it has.

use std::collections::BTreeMap;

use plimsoll_engine::source::{Cursor, Origin};
use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::assemble::EventGroup;
use super::dump::{AtEnd, is_unreadable};
use super::executed::{has_gtids, read_set};
use super::fingerprint::History;
use super::gtid::{Gtid, GtidSet};
use super::transactions::{FileHead, LogItem, TransactionReader};
use super::{Binlog, node, notes};
use crate::server::Flavor;

/// Why a set of GTIDs has no position in a binlog.
#[derive(Debug)]
pub(super) enum NotLocated {
    /// The server logs transactions with no GTID.
    Anonymous,
    /// It does not have this member of the set, or its binlog does not show it.
    Lacks(Gtid),
    /// It has purged this transaction, which is not in the set.
    Purged(Gtid),
}

impl Binlog {
    /// Where to go on, for a job that has reached `cursor` in the binlog of `origin`.
    pub(crate) async fn locate(&self, origin: &Origin, cursor: &Cursor) -> Result<Cursor> {
        let found = &self.server.origin;
        let refuse =
            |cause: String, lead: &str| Err(Error::new(ErrorKind::Source, cause).with_new_copy(lead));
        let nodes = cursor.notes.get(notes::NODE).zip(node(&self.server));
        let same_id_nodes = nodes.filter(|(old, new)| origin.server == found.server && old != new);
        if origin.server == found.server && same_id_nodes.is_none() {
            // A server that has lost transactions gives their GTIDs out again, so only its files can vouch for it.
            if origin.log_name == found.log_name {
                return Ok(cursor.clone());
            }
            let cause = format!(
                "the job's state belongs to another binlog: {}, not {}",
                origin.log_name, found.log_name
            );
            return refuse(cause, "put the server's log_bin back, or");
        }
        let delivered = notes::read_gtids(cursor)?;
        let located = if delivered.is_empty() {
            Err(NotLocated::Anonymous)
        } else {
            self.cursor_after(&delivered).await?
        };
        let history = match self.server.flavor {
            Flavor::MariaDb => self.history(cursor, &delivered, same_id_nodes.is_some()).await?,
            Flavor::MySql => History::Shared,
        };
        let (why, lead) = match (history, located) {
            (History::SameBinlog, _) => return Ok(cursor.clone()),
            (History::Shared, Ok(mut located)) => {
                let lasts = cursor.notes.iter().filter(|(key, _)| key.starts_with(notes::LAST));
                lasts.for_each(|(key, value)| located.note(key.clone(), Some(value.clone())));
                return Ok(located);
            }
            (History::Differs(gtid), _) => (
                format!("this one has given the GTID {gtid} to another transaction than the one delivered"),
                "point the job at a server that has that transaction, or",
            ),
            (History::Unknown, Ok(_)) => (
                "with one server_id on both, nothing shows that their GTIDs name the same transactions"
                    .to_owned(),
                "point the job at that server, or",
            ),
            (_, Err(NotLocated::Anonymous)) => (
                "without GTIDs on both, its position cannot be found here".to_owned(),
                "point the job at that server, or",
            ),
            (_, Err(NotLocated::Lacks(gtid))) => (
                format!("this one lacks the transaction {gtid}, which the job has delivered"),
                "point the job at a server that has it, or let this one catch up, or",
            ),
            (_, Err(NotLocated::Purged(gtid))) => (
                format!("this one has purged the transaction {gtid}, which the job has not delivered"),
                "point the job at a server whose binlog has it, or",
            ),
        };
        let (old, new) =
            same_id_nodes.map_or((&*origin.server, &*found.server), |(old, new)| (&**old, &**new));
        refuse(format!("the job's state belongs to another server: {old}, not {new}, and {why}"), lead)
    }

    /// A cursor from which the stream gives all transactions but those `delivered`, which are then all visible.
    pub(super) async fn cursor_after(&self, delivered: &GtidSet) -> Result<Result<Cursor, NotLocated>> {
        let mut link = self.server.pool.take().await?;
        if !has_gtids(&self.server, &mut link).await? {
            return Ok(Err(NotLocated::Anonymous));
        }
        let needed = required_gtids(delivered);
        // A server may have transactions that were never in its binlog, such as those of a backup.
        let (mut executed, mut seen);
        if self.server.flavor == Flavor::MySql {
            executed = read_set(&mut link, "gtid_executed").await?;
            seen = read_set(&mut link, "gtid_purged").await?;
        } else {
            executed = read_set(&mut link, "gtid_binlog_state").await?;
            seen = GtidSet::default();
            let replicated = read_set(&mut link, "gtid_slave_pos").await?;
            let unlogged =
                replicated.lasts().filter(|last| needed.contains(last) && !executed.contains(last));
            unlogged.for_each(|last| seen.insert(&last));
            executed.extend(&seen);
        }
        let end = self.server.end(&mut link).await?;
        self.server.pool.put(link);
        if let Some(gtid) = needed.beyond(&executed) {
            return Ok(Err(NotLocated::Lacks(gtid)));
        }
        if let Some(gtid) = seen.beyond(delivered) {
            return Ok(Err(NotLocated::Purged(gtid)));
        }
        let (mut reader, FileHead { mut created_at, before }) =
            match self.newest_file(end.file, |head| head.before.beyond(delivered)).await? {
                Ok(opened) => opened,
                Err(gtid) => return Ok(Err(NotLocated::Purged(gtid))),
            };
        seen.extend(&before);

        let file_head = reader.boundary;
        let mut from = reader.boundary;
        let mut from_created_at = created_at;
        let mut delivered_until = reader.boundary;
        let mut has_met_new = false;
        while let Some(gtid) = needed.beyond(&seen) {
            if reader.boundary >= end {
                return Ok(Err(NotLocated::Lacks(gtid)));
            }
            let gtid = match reader.next_without_changes().await? {
                LogItem::Transaction(_, EventGroup { gtid: Some(gtid), .. }) => gtid,
                LogItem::Transaction(..) => return Ok(Err(NotLocated::Anonymous)),
                LogItem::Between(event) => {
                    created_at = event.file_created_at().unwrap_or(created_at);
                    continue;
                }
                LogItem::KeepAlive => continue,
            };
            let is_new = !delivered.contains(&gtid);
            // MariaDB's binlog may begin after a gap, so a later number proves nothing, unless it is the very next.
            let previous = Gtid { series: gtid.series.clone(), number: gtid.number.saturating_sub(1) };
            if !is_new || delivered.contains(&previous) {
                seen.insert(&gtid);
            }
            has_met_new |= is_new;
            if !is_new {
                delivered_until = reader.boundary;
            }
            if !has_met_new {
                from = reader.boundary;
                from_created_at = created_at;
            }
        }
        drop(reader);
        self.server.wait_until_committed(delivered_until).await?;
        // The stream must cross the end of each file since the last delivered transaction, or it would miss a crash there.
        if from == file_head
            && self.server.unsynced.get().is_some()
            && let Some(earlier) = self.last_transaction_before(from.file).await?
        {
            // With nothing delivered after `from`, no note may say that there is.
            delivered_until = if delivered_until == from { earlier.0 } else { delivered_until };
            (from, from_created_at) = earlier;
        }

        let mut cursor = Cursor::at(from);
        cursor.note(notes::FILE_CREATED_AT.into(), Some(from_created_at.to_string().into()));
        cursor.note(notes::NODE.into(), node(&self.server).cloned());
        cursor.note(
            notes::DELIVERED_UNTIL.into(),
            notes::write_position(delivered_until).filter(|_| from < delivered_until),
        );
        notes::write_gtids(delivered).for_each(|(key, members)| cursor.note(key, Some(members)));
        Ok(Ok(cursor))
    }

    /// Where the last transaction before `file` ends, and when its own file was created. If the retained files have none, this is
    /// the head of the oldest.
    async fn last_transaction_before(&self, file: u32) -> Result<Option<(Position, u32)>> {
        let mut found = None;
        for older in self.files().await?.into_iter().rev().filter(|&older| older < file) {
            let (mut reader, head) = match TransactionReader::open_file(self, older, AtEnd::Close).await {
                // It has just been purged, or a crash has left no head, which the stream will report.
                Err(error) if is_unreadable(&error) => continue,
                opened => opened?,
            };
            let file_head = reader.boundary;
            let mut last = file_head;
            while reader.boundary.file == older {
                match reader.next_without_changes().await {
                    Ok(LogItem::Transaction(..)) => last = reader.boundary,
                    Ok(_) => {}
                    // A crash has cut it short, which the stream will report.
                    Err(error) if is_unreadable(&error) => break,
                    Err(error) => return Err(error),
                }
            }
            found = Some((last, head.created_at));
            if last > file_head {
                break;
            }
        }
        Ok(found)
    }

    /// Opens the newest file up to `last` for whose head `objection` gives `None`. If there is none, it returns what that
    /// gave for the oldest file.
    pub(super) async fn newest_file<T>(
        &self,
        last: u32,
        objection: impl Fn(&FileHead) -> Option<T>,
    ) -> Result<Result<(TransactionReader, FileHead), T>> {
        let mut file = last;
        let mut older = self.files().await?;
        older.retain(|&file| file < last);
        loop {
            // A dump that waits leaves a thread on the server for a while, so only the chosen file gets one.
            let (_, head) = TransactionReader::open_file(self, file, AtEnd::Close).await?;
            match (objection(&head), older.pop()) {
                (None, _) => return TransactionReader::open_file(self, file, AtEnd::Wait).await.map(Ok),
                (Some(objection), None) => return Ok(Err(objection)),
                (Some(_), Some(previous)) => file = previous,
            }
        }
    }
}

/// The members of a set that a server must show in order to have them all. In a MariaDB domain that is the last.
fn required_gtids(set: &GtidSet) -> GtidSet {
    let mut lasts: Vec<_> = set.lasts().collect();
    lasts.sort_by_key(|last| last.number);
    let by_domain: Option<BTreeMap<_, _>> =
        lasts.iter().map(|last| Some((last.series.domain()?, last))).collect();
    let Some(by_domain) = by_domain else { return set.clone() };
    let mut required_gtids = GtidSet::default();
    by_domain.into_values().for_each(|last| required_gtids.insert(last));
    required_gtids
}
