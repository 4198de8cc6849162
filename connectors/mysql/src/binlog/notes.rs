//! What a cursor's notes hold.

use std::sync::Arc;

use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::gtid::{GtidSet, Series};

/// When the cursor's file was created. That tells it from another of the same name, as after a reset.
pub(super) const FILE_CREATED_AT: &str = "stamp";
/// The end of the last transaction ahead of the cursor that the job already has, as it may after a failover.
pub(super) const DELIVERED_UNTIL: &str = "ahead";
/// A setting that the server has had since that file was created, under which it does not sync each commit.
pub(super) const UNSYNCED: &str = "unsynced";
/// On a server that renames a table under a prepared XA transaction, where a captured one was last renamed.
pub(super) const RENAMED: &str = "renamed";
/// With a series' name, its transactions that the job has. Either every series has a note, or none has.
const GTIDS: &str = "gtid ";
/// It is there once a server that logs its own cascades has shown changes without them.
pub(super) const FOREIGN_KEYS: &str = "foreign keys";
/// On MariaDB, the node whose binlog it is.
pub(super) const NODE: &str = "node";
/// With the number of a MariaDB domain, the GTID, the checksum and the time of its last transaction that the job has.
pub(super) const LAST: &str = "last ";
/// With a working table's name, where it was altered.
pub(super) const ALTERED: &str = "altered ";
/// With an XA transaction's id, where it was prepared.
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

/// It is empty if the job's GTIDs are not known.
pub(crate) fn read_gtids(cursor: &Cursor) -> Result<GtidSet> {
    let parts = cursor
        .notes
        .iter()
        .filter_map(|(key, members)| Some(format!("{}{members},", key.strip_prefix(GTIDS)?)));
    GtidSet::parse(&parts.collect::<String>()).ok_or_else(|| unreadable(GTIDS))
}
