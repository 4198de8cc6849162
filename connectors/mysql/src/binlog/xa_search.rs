//! Looks back through the retained binlog for what became of XA transactions, newest file first.

use std::collections::{HashMap, HashSet};

use plimsoll_engine::{ErrorKind, Position, Result};

use super::assemble::{EventGroup, XaPhase};
use super::dump::{AtEnd, FIRST_OFFSET, is_unreadable};
use super::sender::PacketSender;
use super::transactions::{LogItem, TransactionReader};
use super::{Binlog, kind};
use crate::server::Xid;

/// After so many reads of a file have each failed in another way, the search fails.
const RETRIES_MAX: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Found {
    /// Every transaction that was seen prepared and not seen to end, with where its PREPARE begins.
    pub(super) prepared: HashMap<Xid, Position>,
    /// The wanted ones whose last event is a commit.
    pub(super) committed: HashSet<Xid>,
    /// Where the last transaction that may rename a captured table begins.
    pub(super) renamed: Option<Position>,
    /// Where the binlog goes on after the last crash that may have lost transactions.
    pub(super) gap: Option<Position>,
    /// Whether the search went back to the oldest file, or to one that cannot be read.
    pub(super) is_complete: bool,
}

#[derive(Debug, Default)]
struct InFile {
    prepared: HashMap<Xid, Position>,
    /// Those that end here, but were prepared in an earlier file.
    ended: HashSet<Xid>,
    /// The last phase of each wanted one.
    last: HashMap<Xid, XaPhase>,
    renamed: Option<Position>,
    ends_in_crash: bool,
}

/// Reads whole files, back from `before`, until it has seen an event of each of `wanted` or can go back no further.
pub(super) async fn find(
    binlog: &Binlog,
    mut wanted: HashSet<Xid>,
    before: Position,
    sender: &mut PacketSender,
) -> Result<Found> {
    let mut found = Found::default();
    let mut ended_later = HashSet::new();
    for file in binlog.files().await?.into_iter().rev().filter(|&file| file <= before.file) {
        // If it cannot be read, nothing in an older one can be known to be the latest.
        let Some(in_file) = read_unless_lost(binlog, file, &wanted, before, sender).await? else { break };
        for (xid, start) in in_file.prepared {
            if !ended_later.remove(&xid) {
                found.prepared.entry(xid).or_insert(start);
            }
        }
        found.renamed = found.renamed.max(in_file.renamed);
        let is_accepted = binlog.accept_crashes.contains(&binlog.server.origin.file_name(file));
        if in_file.ends_in_crash && binlog.server.unsynced.get().is_some() && !is_accepted {
            found.gap.get_or_insert(Position::new(file + 1, FIRST_OFFSET));
        }
        ended_later.extend(in_file.ended);
        for (xid, phase) in in_file.last {
            wanted.remove(&xid);
            found.committed.extend((phase == XaPhase::Commit).then_some(xid));
        }
        if wanted.is_empty() {
            return Ok(found);
        }
    }
    Ok(Found { is_complete: true, ..found })
}

/// `None` if the file is older than `before`, and has just been purged or is damaged.
///
/// The caller then takes it that the file has no commit under way. So damage counts only once two reads have failed in the same way,
/// since one may be damaged in transit.
async fn read_unless_lost(
    binlog: &Binlog,
    file: u32,
    wanted: &HashSet<Xid>,
    before: Position,
    sender: &mut PacketSender,
) -> Result<Option<InFile>> {
    let mut errors = Vec::new();
    loop {
        match read_file(binlog, file, wanted, before, sender).await {
            Err(error)
                if error.kind() == ErrorKind::Source && file < before.file && errors.len() < RETRIES_MAX =>
            {
                if is_unreadable(&error) || errors.last() == Some(&error) {
                    return Ok(None);
                }
                errors.push(error);
            }
            in_file => return in_file.map(Some),
        }
    }
}

async fn read_file(
    binlog: &Binlog,
    file: u32,
    wanted: &HashSet<Xid>,
    before: Position,
    sender: &mut PacketSender,
) -> Result<InFile> {
    let mut reader = TransactionReader::open(binlog, Position::new(file, FIRST_OFFSET), AtEnd::Close).await?;
    let mut in_file = InFile::default();
    let mut is_shut_down = false;
    while reader.boundary.file == file && reader.boundary < before {
        sender.keep_alive().await;
        let (start, EventGroup { xa, may_rename, .. }) = match reader.next_without_changes().await? {
            LogItem::Transaction(start, group) => (start, group),
            LogItem::Between(event) => {
                is_shut_down |= event.header().event_type_raw() == kind::STOP;
                in_file.ends_in_crash =
                    reader.boundary.file > file && event.is_server_start() && !is_shut_down;
                continue;
            }
            LogItem::KeepAlive => continue,
        };
        if may_rename {
            in_file.renamed = Some(start);
        }
        if let Some((phase, xid)) = xa {
            if wanted.contains(&xid) {
                in_file.last.insert(xid.clone(), phase);
            }
            if phase == XaPhase::Prepare {
                in_file.prepared.insert(xid, start);
            } else if in_file.prepared.remove(&xid).is_none() {
                in_file.ended.insert(xid);
            }
        }
    }
    Ok(in_file)
}
