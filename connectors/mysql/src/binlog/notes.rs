//! The keys of a cursor's notes, and the formats of their values.
//!
//! A note is a key and a text that every checkpoint saves with the position. A key that ends in a space is a prefix: a name follows
//! it, and there is one note for each name. A position is written as `file:offset`, with the file's number.

use std::sync::Arc;

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::gtid::{GtidSet, Series};

/// When the cursor's binlog file was created, in seconds since 1970. After a reset, a new file has the same name but another time.
pub(super) const FILE_CREATED_AT: &str = "stamp";
/// After a failover, the job may have delivered transactions that lie ahead of the cursor. This is where the last of them ends.
pub(super) const DELIVERED_UNTIL: &str = "ahead";
/// A server setting under which commits are not synced to disk, if the cursor's file may have been written under it.
pub(super) const UNSYNCED: &str = "unsynced";
/// Where the last statement that may have renamed a captured table begins. It is noted only on a server that may rename a table
/// while an XA transaction on it is prepared.
pub(super) const RENAMED: &str = "renamed";
/// Where the binlog goes on after the last gap. The rows of an XA transaction that was prepared before it are not used.
pub(super) const GAP: &str = "gap";
/// Followed by the name of a GTID series. Holds the delivered numbers. Either every series has a note, or none has.
const GTIDS: &str = "gtid ";
/// Present once a server that should log foreign key cascades has logged a change without them.
pub(super) const FOREIGN_KEYS: &str = "foreign keys";
/// On MariaDB, the node whose binlog the position is in. Several nodes may have the same `server_id`.
pub(super) const NODE: &str = "node";
/// Followed by a MariaDB domain's number. Holds the GTID, the checksum and the time of its last delivered transaction.
pub(super) const LAST: &str = "last ";
/// Followed by the name of an online schema change tool's working table. Holds the positions of its CREATE and of its ALTERs.
pub(super) const WORKING_TABLE: &str = "working ";
/// Followed by an XA transaction's id. Holds the position at which its PREPARE begins.
pub(super) const PREPARED: &str = "xa ";

fn unreadable(key: &str) -> Error {
    Error::new(ErrorKind::Source, format!("the note \"{key}\" in the job's checkpoint cannot be read"))
        .needing_new_copy()
}

pub(super) fn write_position(position: Position) -> Option<Arc<str>> {
    Some(format!("{}:{}", position.file, position.offset).into())
}

pub(super) fn read_position(cursor: &Cursor, key: &str) -> Result<Option<Position>> {
    cursor.notes.get(key).map(|text| parse_position(text).ok_or_else(|| unreadable(key))).transpose()
}

pub(super) fn parse_position(text: &str) -> Option<Position> {
    let (file, offset) = text.split_once(':')?;
    Some(Position::new(file.parse().ok()?, offset.parse().ok()?))
}

pub(super) fn series_key(series: &Series) -> Arc<str> {
    format!("{GTIDS}{series}").into()
}

pub(super) fn write_gtids(set: &GtidSet) -> impl Iterator<Item = (Arc<str>, Arc<str>)> {
    set.lasts().map(|last| {
        let mut members = String::new();
        set.write_members(&last.series, &mut members);
        (series_key(&last.series), members.into())
    })
}

/// The GTIDs that the job has delivered. The set is empty if they are not known.
pub(crate) fn read_gtids(cursor: &Cursor) -> Result<GtidSet> {
    let parts = cursor
        .notes
        .iter()
        .filter_map(|(key, members)| Some(format!("{}{members},", key.strip_prefix(GTIDS)?)));
    GtidSet::parse(&parts.collect::<String>()).ok_or_else(|| unreadable(GTIDS))
}
