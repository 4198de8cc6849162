//! Where a new job begins.

use std::str::FromStr;

use jiff::Timestamp;
use jiff::civil::DateTime;
use plimsoll_engine::{Error, ErrorKind, Position};

use crate::binlog::GtidSet;
use crate::server::split_file_name;

/// Where a new job begins. It is read from text:
///
/// | Text | The job begins |
/// |---|---|
/// | `copy` | with a copy of every table, which is the default |
/// | `now` | at the binlog's end |
/// | `3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5`, or on MariaDB `0-1-5` | after these transactions |
/// | `binlog.000002:911` | at this transaction boundary |
/// | `2026-01-02T03:04:05Z` | with the first transaction logged at or after this time |
///
/// With any but the first, nothing is copied, and the sink is taken to match the source at that position.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Start(pub(crate) Option<StartPoint>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum StartPoint {
    Now,
    Gtids(GtidSet),
    /// With the binlog files' name.
    Position(String, Position),
    Time(Timestamp),
}

impl FromStr for Start {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        let refuse = |why: &str, remedy: &str| {
            Error::new(ErrorKind::Config, format!("`start` {why}")).with_remedy(remedy)
        };
        if let Ok(time) = text.parse() {
            return Ok(Self(Some(StartPoint::Time(time))));
        }
        Ok(Self(Some(match text {
            "copy" => return Ok(Self(None)),
            "now" => StartPoint::Now,
            // A date can also be read as a MariaDB GTID.
            _ if text.parse::<DateTime>().is_ok() => {
                return Err(refuse(
                    "is a time with no time zone",
                    "add an offset, as in 2026-01-02T03:04:05Z; after a MariaDB GTID that reads as a date, add a comma",
                ));
            }
            _ => {
                let gtids = GtidSet::parse(text).filter(|set| !set.is_empty());
                gtids.map(StartPoint::Gtids).or_else(|| position(text)).ok_or_else(|| {
                    refuse(
                        "is not understood",
                        "give \"copy\", \"now\", a GTID set, a position such as binlog.000002:911, or a time such as \
                         2026-01-02T03:04:05Z",
                    )
                })?
            }
        })))
    }
}

fn position(text: &str) -> Option<StartPoint> {
    let (file, offset) = text.rsplit_once(':')?;
    let (log_name, file) = split_file_name(file)?;
    Some(StartPoint::Position(log_name.to_owned(), Position::new(file, offset.parse().ok()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn point(text: &str) -> Result<Option<StartPoint>, String> {
        text.parse::<Start>().map(|start| start.0).map_err(|error| error.cause().to_owned())
    }

    #[test]
    fn each_form_is_told_from_the_others() {
        assert_eq!((point("copy"), point(" now\n")), (Ok(None), Ok(Some(StartPoint::Now))));
        let position = StartPoint::Position("db.1-bin".to_owned(), Position::new(1_000_000, 1 << 32));
        assert_eq!(point("db.1-bin.1000000:4294967296"), Ok(Some(position)));
        for text in ["1970-01-01T00:01:00Z", "1970-01-01 02:01:00+02:00"] {
            assert_eq!(point(text), Ok(Some(StartPoint::Time(Timestamp::constant(60, 0)))));
        }
        for text in ["3E11FA47-71CA-11E1-9E33-C80AA9429562:1-5:7:tag:1", "0-1-5,1-1-7", "2026-12-25,"] {
            assert_eq!(point(text), Ok(Some(StartPoint::Gtids(GtidSet::parse(text).unwrap()))));
        }
    }

    #[test]
    fn what_is_ambiguous_or_unknown_is_refused() {
        for text in ["2026-01-02T03:04:05", "2026-01-02 03:04:05.5", "2026-12-25"] {
            assert_eq!(point(text), Err("`start` is a time with no time zone".to_owned()), "{text}");
        }
        for text in
            ["", ",", "latest", "binlog.000002", "binlog:4", "binlog.1:-4", "0-1", "2026-13-01T00:00Z"]
        {
            assert_eq!(point(text), Err("`start` is not understood".to_owned()), "{text}");
        }
    }
}
