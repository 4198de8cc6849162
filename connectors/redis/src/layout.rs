//! Which keys a table has.
//!
//! A key is segments between colons, each with at most one value, in which colons are escaped. So a key can be read in only
//! one way, and two tables' keys can collide only if their segments do, one by one.

use std::fmt;

use percent_encoding::percent_encode_byte;
use plimsoll_engine::{Filling, Reshape, Result, TableName};
use plimsoll_kit::sink::refusal;
use plimsoll_kit::{Merge, Place};
use serde::{Deserialize, Serialize};

use crate::Format;

/// Text, or a column's value with text around it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) before: String,
    pub(crate) column: Option<usize>,
    pub(crate) after: String,
}

impl Segment {
    /// What stands for the column in `text`, if the rest fits.
    pub(crate) fn value<'a>(&self, text: &'a [u8]) -> Option<&'a [u8]> {
        let value = text.strip_prefix(self.before.as_bytes())?.strip_suffix(self.after.as_bytes())?;
        (self.column.is_some() || value.is_empty()).then_some(value)
    }

    pub(crate) fn matches(&self, text: &str) -> bool {
        self.value(text.as_bytes()).is_some()
    }

    fn overlaps(&self, other: &Self) -> bool {
        match (self.column, other.column) {
            (None, _) => other.matches(&self.before),
            (_, None) => self.matches(&other.before),
            _ => {
                (self.before.starts_with(&other.before) || other.before.starts_with(&self.before))
                    && (self.after.ends_with(&other.after) || other.after.ends_with(&self.after))
            }
        }
    }
}

/// How a table's rows are stored. It displays as its keys, with a star for each value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) place: Place,
    pub(crate) format: Format,
    pub(crate) segments: Vec<Segment>,
}

impl Layout {
    /// Whether some key could belong to both.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.segments.len() == other.segments.len()
            && self.segments.iter().zip(&other.segments).all(|(own, other)| own.overlaps(other))
    }

    /// Whether other shards may have keys among its own, so that only a row's origin says whose it is.
    pub(crate) fn is_shared(&self) -> bool {
        self.place.merge == Some(Merge::Column)
    }

    pub(crate) fn is_other_shard_of(&self, other: &Self) -> bool {
        let (own, others) = (&self.place, &other.place);
        self.is_shared()
            && other.is_shared()
            && (&own.database, &own.table) == (&others.database, &others.table)
            && own.origin != others.origin
    }

    /// What each of its keys begins with.
    pub(crate) fn prefix(&self) -> String {
        let count = self.segments.iter().take_while(|segment| segment.column.is_none()).count() + 1;
        Vec::from_iter(self.segments.iter().take(count).map(|segment| &*segment.before)).join(":")
    }

    /// The same keys once the columns have moved, unless one of theirs is gone.
    pub(crate) fn reshaped(&self, reshape: &Reshape) -> Option<Self> {
        let mut moved = self.clone();
        for column in moved.segments.iter_mut().filter_map(|segment| segment.column.as_mut()) {
            // The rows whose keys would change are removed.
            let namesake = reshape.after().column(&reshape.before().columns[*column].name);
            let kept = reshape.columns().position(|filling| filling == Filling::Was(*column));
            *column = kept.or(namesake.filter(|_| reshape.is_provisional()))?;
        }
        Some(moved)
    }

    /// Fails unless the table's rows were written like this.
    pub(crate) fn check_unmoved(&self, recorded: &Self, name: &TableName) -> Result<()> {
        self.place.check_unmoved(&recorded.place, name)?;
        if self == recorded {
            return Ok(());
        }
        let cause =
            format!("the config's key or format for {name} is not the one that its keys {recorded} have");
        Err(refusal(cause).with_new_copy_of(name, "put it back, or"))
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pattern = |Segment { before, column, after }: &Segment| {
            format!("{before}{}{after}", if column.is_some() { "*" } else { "" })
        };
        write!(f, "{:?}", Vec::from_iter(self.segments.iter().map(pattern)).join(":"))
    }
}

/// Appends `value`, with each of the `reserved` bytes as a percent sign and two digits.
pub(crate) fn escape(value: &[u8], reserved: &[u8], out: &mut Vec<u8>) {
    for byte in value {
        match reserved.contains(byte) {
            true => out.extend_from_slice(percent_encode_byte(*byte).as_bytes()),
            false => out.push(*byte),
        }
    }
}

pub(crate) fn escape_text(text: &str) -> String {
    text.replace('%', "%25").replace(':', "%3A")
}

/// A key, for a message.
pub(crate) fn quoted(key: &[u8]) -> String {
    format!("{:?}", String::from_iter(String::from_utf8_lossy(key).chars().take(200)))
}
