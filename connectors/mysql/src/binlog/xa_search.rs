//! Looks back through the retained binlog for what became of XA transactions, newest file first.

use std::collections::{HashMap, HashSet};

use plimsoll_engine::{ErrorKind, Position, Result};

use super::Binlog;
use super::assemble::{EventGroup, XaPhase};
use super::dump::{AtEnd, FIRST_OFFSET};
use super::sender::PacketSender;
use super::transactions::{LogItem, TransactionReader};
use crate::server::Xid;

#[derive(Debug, Default)]
pub(super) struct Found {
    /// Every transaction that was seen prepared and not seen to end, with where its PREPARE begins.
    pub(super) prepared: HashMap<Xid, Position>,
    /// The wanted ones whose last event is a commit.
    pub(super) committed: HashSet<Xid>,
    /// Where the last transaction that may rename a captured table begins.
    pub(super) renamed: Option<Position>,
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
        let in_file = match read_file(binlog, file, &wanted, before, sender).await {
            // It has just been purged, or is damaged. Nothing in an older one can then be known to be the latest.
            Err(error) if error.kind() == ErrorKind::Source && file < before.file => break,
            in_file => in_file?,
        };
        for (xid, start) in in_file.prepared {
            if !ended_later.remove(&xid) {
                found.prepared.entry(xid).or_insert(start);
            }
        }
        found.renamed = found.renamed.max(in_file.renamed);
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

async fn read_file(
    binlog: &Binlog,
    file: u32,
    wanted: &HashSet<Xid>,
    before: Position,
    sender: &mut PacketSender,
) -> Result<InFile> {
    let mut reader = TransactionReader::open(binlog, Position::new(file, FIRST_OFFSET), AtEnd::Close).await?;
    let mut in_file = InFile::default();
    while reader.boundary.file == file && reader.boundary < before {
        sender.keep_alive().await;
        let LogItem::Transaction(start, EventGroup { xa, may_rename, .. }) =
            reader.next_without_changes().await?
        else {
            continue;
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
