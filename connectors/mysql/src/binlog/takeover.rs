//! Turns a job's `start` setting into the cursor at which it begins to stream.
//!
//! With a `start`, a new job copies nothing. It **takes over** a sink that another tool has filled up to that point, so the cursor must be
//! exactly there. A point that is purged, in the future or inside a transaction is refused, and is never moved to a nearby one.
//!
//! | `start` | The cursor is |
//! |---|---|
//! | `now` | the end of the binlog |
//! | A file and an offset | that position, once a read of the file has shown that a transaction begins or ends there |
//! | A GTID set | before the first transaction that is not in the set, which [`locate`](super::locate) finds as after a failover |
//! | A time | before the first transaction that was logged at or after it |

use std::fmt::Display;

use jiff::Timestamp;
use plimsoll_engine::source::Cursor;
use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::assemble::EventGroup;
use super::dump::{AtEnd, FIRST_OFFSET};
use super::gtid::{Gtid, GtidSet};
use super::locate::NotLocated;
use super::transactions::{LogItem, TransactionReader};
use super::{Binlog, notes};
use crate::server::Flavor;
use crate::start::{Start, StartPoint};

/// The two usual remedies.
const LATER: &str = "start at a later position, or with start = \"copy\"";
const CORRECT: &str = "correct `start`, or point the job at the server that it belongs to";

fn refuse<T>(why: impl Display, remedy: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Source, format!("the job cannot begin at its `start`: {why}"))
        .with_remedy(remedy))
}

/// The file's creation time tells it from a later file of the same name.
fn cursor(position: Position, created_at: u32) -> Cursor {
    let mut cursor = Cursor::at(position);
    cursor.note(notes::FILE_CREATED_AT.into(), Some(created_at.to_string().into()));
    cursor
}

impl Binlog {
    /// `None` for a job that begins with a copy.
    pub(crate) async fn takeover(&self, start: &Start) -> Result<Option<Cursor>> {
        let Some(point) = &start.0 else { return Ok(None) };
        let mut link = self.server.pool.take().await?;
        // Whatever was committed before this time is logged before the end that is read next.
        let now: i64 = link
            .row("reading the server's clock", "SELECT CAST(UNIX_TIMESTAMP(NOW(6)) * 1000000 AS SIGNED)")
            .await?;
        let end = self.server.end(&mut link).await?;
        self.server.pool.put(link);
        Ok(Some(match point {
            StartPoint::Now => {
                cursor(end, TransactionReader::open_file(self, end.file, AtEnd::Close).await?.1.created_at)
            }
            StartPoint::Position(log_name, position) => self.at_position(log_name, *position, end).await?,
            StartPoint::Gtids(set) => self.after_gtids(set, end).await?,
            StartPoint::Time(time) if time.as_microsecond() > now => {
                return refuse(format_args!("by the server's clock, {time} is yet to come"), CORRECT);
            }
            StartPoint::Time(time) => self.at_time(*time, end).await?,
        }))
    }

    async fn at_position(&self, log_name: &str, position: Position, end: Position) -> Result<Cursor> {
        let origin = &self.server.origin;
        let at = origin.format_position(position);
        if log_name != origin.log_name {
            return refuse(
                format_args!("the server's binlog is named {}, not {log_name}", origin.log_name),
                CORRECT,
            );
        }
        if position > end {
            return refuse(
                format_args!("{at} is past the binlog's end, {}", origin.format_position(end)),
                CORRECT,
            );
        }
        if !self.files().await?.contains(&position.file) {
            return refuse(format_args!("{} has been purged", origin.file_name(position.file)), LATER);
        }
        let mut reader =
            TransactionReader::open(self, Position::new(position.file, FIRST_OFFSET), AtEnd::Wait).await?;
        let mut boundaries = [reader.boundary; 2];
        let mut created_at = None;
        while created_at.is_none() || reader.boundary < position {
            match reader.next_without_changes().await? {
                LogItem::KeepAlive => continue,
                LogItem::Between(event) => created_at = created_at.or(event.file_created_at()),
                LogItem::Transaction(..) => {}
            }
            boundaries = [boundaries[1], reader.boundary];
        }
        match created_at {
            Some(created_at) if boundaries.contains(&position) => Ok(cursor(position, created_at)),
            _ if reader.boundary.file > position.file => refuse(
                format_args!("{at} is past that file's end, {}", origin.format_position(boundaries[0])),
                CORRECT,
            ),
            _ => {
                let [before, after] = boundaries.map(|boundary| origin.format_position(boundary));
                refuse(
                    format_args!("{at} is no transaction boundary: the nearest are {before} and {after}"),
                    CORRECT,
                )
            }
        }
    }

    async fn after_gtids(&self, set: &GtidSet, end: Position) -> Result<Cursor> {
        let is_mariadb = self.server.flavor == Flavor::MariaDb;
        if set.lasts().any(|last| last.series.domain().is_some() != is_mariadb) {
            return refuse("its GTIDs are not in the form that this server uses", CORRECT);
        }
        let set = if is_mariadb { &self.whole_domains(set, end).await? } else { set };
        match self.cursor_after(set).await? {
            Ok(cursor) => Ok(cursor),
            Err(NotLocated::Anonymous) => {
                refuse("the server logs transactions with no GTID", "give a position or a time")
            }
            Err(NotLocated::Lacks(gtid)) => {
                refuse(format_args!("the server lacks the transaction {gtid}"), CORRECT)
            }
            Err(NotLocated::Purged(gtid)) => {
                refuse(format_args!("the transaction {gtid} is not in the set, and has been purged"), LATER)
            }
        }
    }

    /// A MariaDB position names the last GTID of each domain. This adds what other servers wrote there before it.
    async fn whole_domains(&self, named: &GtidSet, end: Position) -> Result<GtidSet> {
        let is_up_to = |gtid: &Gtid, last: &Gtid| {
            last.series.domain() == gtid.series.domain() && gtid.number <= last.number
        };
        let is_meant = |gtid: &Gtid| named.lasts().any(|last| is_up_to(gtid, &last));
        let mut set = named.clone();
        let mut awaited = named.lasts().collect::<Vec<_>>();
        let opened =
            self.newest_file(end.file, |head| head.before.lasts().find(|gtid| !is_meant(gtid))).await?;
        let Ok((mut reader, head)) = opened else { return Ok(set) };
        set.extend(&head.before);
        awaited.retain(|last| !head.before.contains(last));
        while !awaited.is_empty() && reader.boundary < end {
            if let LogItem::Transaction(_, EventGroup { gtid: Some(gtid), .. }) =
                reader.next_without_changes().await?
            {
                if awaited.iter().any(|last| is_up_to(&gtid, last)) {
                    set.insert(&gtid);
                }
                awaited.retain(|last| last.series != gtid.series || gtid.number < last.number);
            }
        }
        Ok(set)
    }

    /// The position before the first transaction that was logged at or after `time`.
    async fn at_time(&self, time: Timestamp, end: Position) -> Result<Cursor> {
        let seconds = time.as_second();
        let micros = time.as_microsecond();
        // A file's time is rounded down, so one created in the very second may have been created after that time.
        let opened = self
            .newest_file(end.file, |head| (i64::from(head.created_at) >= seconds).then_some(head.created_at))
            .await?;
        let (mut reader, mut created_at) = match opened {
            Ok((reader, head)) => (reader, head.created_at),
            Err(created_at) => {
                let begun = Timestamp::from_second(created_at.into()).unwrap_or_default();
                return refuse(
                    format_args!("the binlog goes back only to {begun}: the rest was purged, or never kept"),
                    LATER,
                );
            }
        };
        // It stays at the last earlier transaction, so that the stream sees any crash between that and the next.
        let mut found = (reader.boundary, created_at);
        while reader.boundary < end {
            match reader.next_without_changes().await? {
                LogItem::KeepAlive => {}
                LogItem::Between(event) => created_at = event.file_created_at().unwrap_or(created_at),
                LogItem::Transaction(_, EventGroup { unix_micros, unix_seconds, .. }) => {
                    let logged =
                        unix_micros.map_or(i64::from(unix_seconds) * 1_000_000, |micros| micros as i64);
                    if logged >= micros {
                        break;
                    }
                    if unix_micros.is_none() && i64::from(unix_seconds) == seconds {
                        let why = format!(
                            "the server logs whole seconds, and a transaction may be either side of {time}"
                        );
                        return refuse(why, "give a whole second, a position or GTIDs");
                    }
                    found = (reader.boundary, created_at);
                }
            }
        }
        Ok(cursor(found.0, found.1))
    }
}
