//! Turns an update that changes a key into a delete and an insert.
//!
//! The two halves may lie in different chunks, or under different keys of the sink. Identity is byte equality,
//! so `abc` to `ABC` is a key change even where the collation calls them equal.

use crate::source::{Changes, ChangesWriter, Packed, Record};
use crate::{Op, Rewrite, Row, Table};

/// The columns in which a change splits an update, in rising order.
pub fn watched_columns(table: &Table, rewrite: &Rewrite) -> Vec<usize> {
    let others = table.unique.iter().filter(|index| match rewrite {
        Rewrite::Key => false,
        Rewrite::Indexes(names) => names.contains(&index.name),
        Rewrite::AllUnique => true,
    });
    let mut columns: Vec<usize> =
        others.chain([&table.key]).flat_map(|index| index.columns.clone()).collect();
    columns.sort_unstable();
    columns.dedup();
    columns
}

/// Rewrites the changes of a live table. Usually there is nothing to do, and the buffer is passed on.
pub(crate) fn all(changes: Changes, watched: &[usize]) -> Changes {
    if changes.iter().all(|record| halves(record, watched).is_none()) {
        return changes;
    }
    let mut out = ChangesWriter::with_capacity(changes.size_bytes());
    for (record, other_half) in changes.with_other_halves() {
        match halves(record, watched) {
            Some(halves) => halves.into_iter().for_each(|half| out.push_half(half, true)),
            None => out.push_half(record, other_half.is_some()),
        }
    }
    out.finish()
}

/// Rewrites the changes of a table that is being copied, and pairs each result with its one sort key.
pub(super) fn keyed<'a>(
    changes: &'a Changes,
    sort_keys: &'a Packed,
    watched: &'a [usize],
) -> impl Iterator<Item = (Record<'a>, &'a [u8])> {
    let mut sort_keys = sort_keys.iter();
    changes.iter().flat_map(move |record| {
        let mut keys = record.images().map(|_| sort_keys.next().expect("each image has a sort key"));
        let first = keys.next().expect("a change has an image");
        let second = keys.next();
        match halves(record, watched).zip(second) {
            Some(([delete, insert], second)) => [Some((delete, first)), Some((insert, second))],
            None => [Some((record, first)), None],
        }
        .into_iter()
        .flatten()
    })
}

fn halves<'a>(record: Record<'a>, watched: &[usize]) -> Option<[Record<'a>; 2]> {
    let (before, after) = record.before.zip(record.after)?;
    differs(before, after, watched).then_some([
        Record { op: Op::Delete, before: Some(before), after: None },
        Record { op: Op::Insert, before: None, after: Some(after) },
    ])
}

fn differs(before: Row<'_>, after: Row<'_>, watched: &[usize]) -> bool {
    let mut cells = before.cells().zip(after.cells()).enumerate();
    watched.iter().any(|&wanted| {
        let (_, (old, new)) =
            cells.find(|&(column, _)| column == wanted).expect("a row has its key's columns");
        old != new
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Value;

    #[test]
    fn only_the_halves_of_an_update_name_each_other() {
        let mut changes = ChangesWriter::default();
        for (op, keys) in
            [(Op::Delete, &[1][..]), (Op::Insert, &[2]), (Op::Update, &[3, 4]), (Op::Insert, &[5])]
        {
            changes.start(op);
            keys.iter().for_each(|&key| changes.image(|row| row.push(Value::Int(key))));
        }
        let rewritten = all(changes.finish(), &[0]);
        let key = |row: Option<Row<'_>>| row?.get(0)?.as_i64();
        let found = rewritten.with_other_halves().map(|(record, other_half)| (record.op, key(other_half)));
        let delete = Op::Delete;
        let insert = Op::Insert;
        assert_eq!(
            Vec::from_iter(found),
            [(delete, None), (insert, None), (delete, Some(4)), (insert, Some(3)), (insert, None)]
        );
    }
}
