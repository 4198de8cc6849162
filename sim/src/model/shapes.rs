//! What the model's ALTERs make of a schema. They fit any schema, and leave the columns of its indexes alone.

use std::sync::Arc;

use plimsoll_engine::{Column, Filling, Reshape, Row, Table, Value};

use super::cells::{self, Record};
use super::{links, secrets};
use crate::plan::{Definition, Refuser};

/// A table gains no more columns than this, which bounds its rows.
const ADDED_COLUMNS_MAX: usize = 3;
/// The note that makes the source refuse a table. It holds a [`Refuser`].
const REFUSED: &str = "refused";

pub(crate) fn is_refused(table: &Table) -> bool {
    table.notes.contains_key(REFUSED)
}

pub(super) fn is_refused_by(table: &Table, refuser: Refuser) -> bool {
    table.notes.get(REFUSED).is_some_and(|by| *by == format!("{refuser:?}"))
}

pub(super) fn with_refuser(table: &Table, refuser: Option<Refuser>) -> Table {
    let mut table = table.clone();
    table.notes.remove(REFUSED);
    table.notes.extend(refuser.map(|refuser| (REFUSED.to_owned(), format!("{refuser:?}"))));
    table
}

/// The schema after an ALTER that rewrites no value, and where each of its columns comes from. `serial` is new each
/// time. An ALTER that cannot be done changes only the comment.
pub(super) fn reshaped(
    old: &Table,
    base: &Table,
    change: Definition,
    serial: u32,
) -> (Arc<Table>, Vec<Filling<'static>>) {
    let mut new = old.clone();
    let count = old.columns.len();
    let mut columns: Vec<_> = old.columns.iter().cloned().zip((0..count).map(Filling::Was)).collect();
    let is_free = |column: &usize| {
        !old.key.columns.contains(column)
            && !cells::is_seat(old, *column)
            && !links::is_referring(&old.columns[*column])
    };
    let free: Vec<_> = (0..count).filter(is_free).collect();
    let nth_free = |choice: u8| free[usize::from(choice) % free.len()];
    let added = old.columns.iter().filter(|column| column.name.starts_with("added_")).count();
    match change {
        Definition::AddColumn(choice) if added < ADDED_COLUMNS_MAX => {
            let (sql_type, fill) =
                [("int", Value::Int(-7)), ("varchar(20)", Value::Text("f'é")), ("int", Value::Null)]
                    [usize::from(choice % 3)];
            let column = Column::new(format!("added_{serial}"), sql_type, fill == Value::Null);
            columns.insert(usize::from(choice / 3) % (count + 1), (column, Filling::Fill(fill)));
        }
        // One column stays to show which statement wrote a row.
        Definition::DropColumn(choice)
            if free
                .iter()
                .any(|&other| other != nth_free(choice) && !secrets::is_secret(&old.columns[other])) =>
        {
            drop(columns.remove(nth_free(choice)))
        }
        Definition::Reorder(choice) => columns.rotate_left((1 + usize::from(choice)) % count),
        Definition::RenameColumn(choice) if !free.is_empty() => {
            columns[nth_free(choice)].0.name.push_str(&format!("_{serial}"))
        }
        Definition::Relink(choice) => links::relink(&mut new, base, choice),
        Definition::Spoil(refuser) => new = with_refuser(old, Some(refuser)),
        _ => drop(new.notes.insert("comment".to_owned(), serial.to_string())),
    }
    let fillings: Vec<_>;
    (new.columns, fillings) = columns.into_iter().unzip();
    renumber(&mut new, |old| {
        fillings.iter().position(|own| *own == Filling::Was(old)).expect("indexes keep their columns")
    });
    (Arc::new(new), fillings)
}

/// Has the indexes and foreign keys follow their columns, which have `moved`.
pub(super) fn renumber(table: &mut Table, moved: impl Fn(usize) -> usize) {
    for index in table.unique.iter_mut().chain([&mut table.key]) {
        index.columns.iter_mut().chain(&mut index.descending).for_each(|column| *column = moved(*column));
        index.prefixes = index.prefixes.iter().map(|(column, length)| (moved(*column), *length)).collect();
    }
    table
        .foreign_keys
        .iter_mut()
        .flat_map(|key| &mut key.columns)
        .for_each(|column| *column = moved(*column));
}

/// One of the model's own schemas with a key of the other type, or with none, or with one if it had none.
pub(super) fn rekeyed(old: &Table, keyless: bool) -> Arc<Table> {
    let text_key = old.key.columns.iter().any(|column| old.columns[*column].sql_type == "int");
    let mut table = Table::clone(&cells::default_table(0, text_key, keyless && !old.is_keyless()));
    table.name = old.name.clone();
    Arc::new(table)
}

/// Carries each column over that the new shape has too, if that keeps the indexes. The others get placeholders.
pub(crate) fn bridge(old: &Arc<Table>, new: &Arc<Table>) -> Option<Reshape> {
    let was = |ordinal: usize| old.columns.iter().position(|column| *column == new.columns[ordinal]);
    let indexes = |table: &Table, ordinal: &dyn Fn(usize) -> Option<usize>| {
        let indexes = table.unique.iter().chain([&table.key]);
        Vec::from_iter(
            indexes.map(|index| Vec::from_iter(index.columns.iter().map(|&column| ordinal(column)))),
        )
    };
    let placeholders = cells::row(new, Record { key: 0, upper: false, seat: 0, version: 1 });
    let fillings = Row::from_bytes(&placeholders)?.values().enumerate();
    let fillings = fillings.map(|(ordinal, value)| {
        (ordinal, if secrets::is_secret(&new.columns[ordinal]) { Value::Null } else { value })
    });
    let fillings = fillings.map(|(ordinal, value)| was(ordinal).map_or(Filling::Fill(value), Filling::Was));
    (indexes(old, &Some) == indexes(new, &was))
        .then(|| Reshape::new(Arc::clone(old), Arc::clone(new), fillings, Vec::new()).provisional(Vec::new()))
}
