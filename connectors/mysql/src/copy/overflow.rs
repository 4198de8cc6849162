//! Keeps the server from skipping partitions that hold a chunk's rows.
//!
//! An impossible date, such as 30 February, sorts before March in the index, but `TO_DAYS` puts it in the partition
//! of 2 March. The server picks partitions by the ends of a range, and then misses rows without a word. So a range
//! that is near such dates also names the days that they overflow into, in a test that no row passes.

use plimsoll_engine::Row;
use plimsoll_engine::source::{Bound, KeyRange};

use crate::sql;
use crate::types::{Kind, Layout};

const SHORT_MONTHS: [i8; 5] = [2, 4, 6, 9, 11];

/// What to append to the condition for `range`. Only a key's first column narrows the choice of partitions.
pub(super) fn decoys(layout: &Layout, range: &KeyRange) -> String {
    let column = layout.table.key.columns[0];
    if !matches!(layout.fields[column].kind, Kind::Date | Kind::DateTime(_)) {
        return String::new();
    }
    let (from, to) = (range.from.as_ref().and_then(day), range.to.as_ref().and_then(day));
    let impossible = [from, to].into_iter().flatten().filter(|&(year, month, day)| {
        // The server's year 0 has no leap day.
        SHORT_MONTHS.contains(&month) && day > 28 && jiff::civil::Date::new(year.max(1), month, day).is_err()
    });
    let crossing = to.filter(|&(year, month, day)| {
        SHORT_MONTHS.contains(&(month - 1)) && day <= 3 && from.is_none_or(|from| from < (year, month, 0))
    });
    let windows = (impossible.map(|(year, month, _)| (year, (month, 28), month + 1)))
        .chain(crossing.map(|(year, month, _)| (year, (month, 1), month)));
    let name = sql::name(&layout.table.columns[column].name);
    let decoy = |(year, (month, day), last_month)| {
        format!(
            " OR {name} >= '{year:04}-{month:02}-{day:02}' AND {name} <= '{year:04}-{last_month:02}-04' \
             AND LENGTH({name}) = 0"
        )
    };
    windows.map(decoy).collect()
}

/// The year, month and day of a bound's first column.
fn day(bound: &Bound) -> Option<(i16, i8, i8)> {
    let text = Row::from_bytes(&bound.key)?.get(0)?.as_str()?;
    Some((text.get(..4)?.parse().ok()?, text.get(5..7)?.parse().ok()?, text.get(8..10)?.parse().ok()?))
}
