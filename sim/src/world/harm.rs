//! Changes a sink's rows behind the job's back.

use std::sync::Arc;

use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Row, Table, Value};

use crate::model::{self, Database, Record};
use crate::oracle::Rows;
use crate::plan::{Harm, KEYS_MAX};

/// No row of the source has a seat from here on.
const FOREIGN_SEATS: u8 = 2 * KEYS_MAX + 1;

/// Does to the rows of one of the model's own tables those harms that are meant for it. Returns whether any was.
pub(super) fn inflict(database: &Database, harms: &[(u8, Harm)], table: &Table, rows: &mut Rows) -> bool {
    let own = harms.iter().filter(|(number, _)| Some(database.nth(*number)) == database.number(&table.name));
    let before = rows.clone();
    for &(_, harm) in own {
        let (Harm::Lose(choice) | Harm::Alter(choice) | Harm::Add(choice)) = harm;
        let rank = usize::from(choice).checked_rem(rows.len());
        let seat = FOREIGN_SEATS + choice % KEYS_MAX;
        let (old, new) = match (harm, rank) {
            (Harm::Lose(_), Some(_)) => (rank, None),
            (Harm::Alter(_), Some(rank)) => (Some(rank), Some(altered(table, &rows[rank], seat))),
            (Harm::Add(_), Some(rank)) if table.is_keyless() => (None, Some(Arc::clone(&rows[rank]))),
            _ => {
                let record = Record { key: choice % KEYS_MAX, upper: false, seat, version: 0 };
                (None, Some(model::row(table, record).into()))
            }
        };
        let mut others = rows.iter().enumerate().filter(|(rank, _)| Some(*rank) != old);
        if !new.as_ref().is_some_and(|new| others.any(|(_, other)| clash(table, new, other))) {
            old.into_iter().for_each(|rank| drop(rows.swap_remove(rank)));
            rows.extend(new);
        }
    }
    *rows != before
}

fn parse(row: &[u8]) -> Row<'_> {
    Row::from_bytes(row).expect("it was stored as a row")
}

/// The row with another seat, since no DDL drops that column. In a table with no key, it is the first column.
fn altered(table: &Table, row: &[u8], seat: u8) -> Arc<[u8]> {
    let column = table.unique.first().map_or(0, |index| index.columns[0]);
    let mut bytes = Vec::new();
    let mut out = RowWriter::new(&mut bytes);
    for (rank, value) in parse(row).values().enumerate() {
        out.push(if rank == column { Value::Int(seat.into()) } else { value });
    }
    bytes.into()
}

fn clash(table: &Table, a: &[u8], b: &[u8]) -> bool {
    let mut indexes = table.unique.iter().chain([&table.key]).filter(|index| !index.columns.is_empty());
    indexes.any(|index| index.columns.iter().all(|&column| parse(a).get(column) == parse(b).get(column)))
}
