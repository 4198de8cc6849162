//! Draws the `start` of a new job, and says where that is.

use jiff::Timestamp;
use plimsoll_engine::Position;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::encode::file_name;
use super::node::{Entry, Node};
use super::queries;
use super::world::{State, Trouble};

/// The position that a `start` stands for, or the words with which it must be refused.
type Wanted = Result<Position, &'static str>;

pub(super) struct Takeover {
    pub(super) start: String,
    pub(super) node: usize,
    pub(super) wanted: Wanted,
}

/// One of the forms of `start`, for a transaction that the primary's binlog has since its last loss. `None` is for a copy.
pub(super) fn choose(state: &mut State) -> Option<Takeover> {
    let is_wrong = state.strikes(Trouble::WrongStart, 0.6);
    let State { nodes, random, .. } = state;
    let node = nodes.last()?;
    let whole = node.entries.rsplit(|entry| !entry.is_in_binlog()).next()?;
    let entry = whole.choose(random).filter(|entry| entry.start.file >= node.files[0].number)?;
    let (start, wanted) = match random.random_range(0..5) {
        _ if is_wrong => {
            wrong(node, entry).choose(random).map(|(start, words)| (start.clone(), Err(*words)))?
        }
        0 => ("now".to_owned(), Ok(node.entries.last()?.end)),
        1 => (position(entry.start.file, entry.start.offset), Ok(entry.start)),
        2 if node.settings.has_gtids
            && !node.entries.iter().any(|it| it.end <= entry.end && it.is_unfinished()) =>
        {
            (format!("{},", queries::position(node, |other| other.end <= entry.end)), Ok(entry.end))
        }
        // A replica's transactions have the times of their origin, in another order.
        3 if node.index == 0 && whole.len() == node.entries.len() => {
            let fraction = if random.random_bool(0.5) { entry.unix_micros % 1_000_000 } else { 0 };
            time(node, entry.unix_micros - fraction)?
        }
        _ => return None,
    };
    Some(Takeover { start, node: node.index, wanted })
}

fn position(file: u32, offset: u64) -> String {
    format!("{}:{offset}", file_name(file))
}

/// For a time in a second in which a transaction was logged.
fn time(node: &Node, unix_micros: u64) -> Option<(String, Wanted)> {
    let wanted = if unix_micros / 1_000_000 <= node.files[0].created_at.into() {
        Err("the binlog goes back only to")
    } else if !unix_micros.is_multiple_of(1_000_000) && !node.settings.dialect.is_mysql_8() {
        Err("the server logs whole seconds")
    } else {
        Ok(node.entries.iter().find(|entry| entry.unix_micros >= unix_micros)?.start)
    };
    Some((Timestamp::from_microsecond(unix_micros as i64).ok()?.to_string(), wanted))
}

/// Those that name no boundary of this binlog, each with the words of its refusal.
fn wrong(node: &Node, entry: &Entry) -> Vec<(String, &'static str)> {
    let mut gtids = ["63636363-6363-6363-6363-636363636363:1", "99-99-99,"].map(str::to_owned);
    gtids.rotate_left(node.settings.dialect.is_mariadb().into());
    let [own_form, other_form] = gtids;
    let oldest = &node.files[0];
    let mut starts = vec![
        ("2100-01-01T00:00:00Z".to_owned(), "is yet to come"),
        ("other.000001:4".to_owned(), "binlog is named"),
        (position(9999, 4), "is past the binlog's end"),
        (position(oldest.number - 1, 4), "has been purged"),
        (position(entry.start.file, entry.start.offset + 1), "is no transaction boundary"),
        (other_form, "not in the form that this server uses"),
        (own_form, if node.settings.has_gtids { "the server lacks" } else { "with no GTID" }),
    ];
    if node.files.len() > 1 {
        starts.push((position(oldest.number, oldest.contents().size_bytes + 1), "is past that file's end"));
    }
    starts
}
