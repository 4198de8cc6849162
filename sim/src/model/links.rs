//! Tables with foreign keys. Each key refers to its parent's column `id`, which begins the parent's key.

use std::sync::Arc;

use plimsoll_engine::source::{Action, ForeignKey};
use plimsoll_engine::{Column, Table, TableName, UniqueIndex, Value};

use super::cells::{self, Record};
use crate::plan::{KEYS_MAX, LinkSetup, Setup};

pub(super) const ID: &str = "id";
/// What the other referring columns' names begin with.
const REFERRING: &str = "ref_";
/// The note that says how many values `id` can have.
const SPAN: &str = "span";
const COLLATION: &str = "utf8mb4_general_ci";

/// The foreign keys that can be had: each does something, and refers to a table with a key.
pub(crate) fn in_effect(setup: &Setup) -> impl Iterator<Item = LinkSetup> {
    let count = setup.tables.len() as u8;
    let links = setup.links.iter().map(move |link| LinkSetup {
        child: link.child % count,
        parent: link.parent % count,
        ..*link
    });
    links.filter(|link| {
        !setup.tables[usize::from(link.parent)].keyless
            && (link.on_delete, link.on_update) != (Action::None, Action::None)
    })
}

/// The table `sim.tN` of a setup with foreign keys, and how many keys it can have. If `id` refers, two rows can share its value.
pub(super) fn table(setup: &Setup, number: usize) -> (Arc<Table>, u8) {
    let first = setup.tables[0];
    let keyless = setup.tables[number].keyless;
    let span = first.keys.clamp(3, KEYS_MAX / 2);
    let column = |name: String, nullable| {
        let mut column = Column::new(name, if first.text_key { "varchar(8)" } else { "int" }, nullable);
        column.collation = first.text_key.then(|| COLLATION.to_owned());
        column
    };
    let mut table = Table::clone(&cells::default_table(number, false, keyless));
    if !keyless {
        table.columns[0] = column(ID.to_owned(), false);
    }
    table.notes.insert(SPAN.to_owned(), span.to_string());
    for (slot, link) in in_effect(setup).filter(|link| usize::from(link.child) == number).enumerate() {
        let nulls = [link.on_delete, link.on_update].contains(&Action::SetNull);
        let rank = table.columns.len();
        let is_in_key = link.is_in_key && !nulls && table.key.columns.len() == 1 && link.child != link.parent;
        if is_in_key {
            table.columns.push(Column::new("part", "int", false));
            table.key = UniqueIndex::new("PRIMARY", vec![0, rank]);
        } else {
            table.columns.push(column(format!("{REFERRING}{slot}"), true));
        }
        table.foreign_keys.push(ForeignKey {
            name: slot.to_string(),
            columns: vec![if is_in_key { 0 } else { rank }],
            parent: TableName::new("sim", format!("t{}", link.parent)),
            parent_columns: vec![ID.to_owned()],
            on_delete: link.on_delete,
            on_update: link.on_update,
            has_dependents: link.has_dependents,
        });
    }
    let keys = span * table.key.columns.len().max(1) as u8;
    (Arc::new(table), keys)
}

pub(super) fn is_referring(column: &Column) -> bool {
    column.name.starts_with(REFERRING)
}

/// If the column is one that foreign keys make special, the number that it holds, or `None` for NULL, and whether in upper case.
pub(super) fn cell(table: &Table, column: usize, record: Record) -> Option<Option<(u32, bool)>> {
    let span: u32 = table.notes.get(SPAN)?.parse().ok()?;
    let Record { key, upper, seat, version } = record;
    let key = u32::from(key);
    let seat = u32::from(seat);
    if let [id, part] = table.key.columns[..]
        && (column == id || column == part)
    {
        return Some(Some(if column == id { (key / 2, upper) } else { (key % 2, false) }));
    }
    let slot: u32 = table.columns[column].name.strip_prefix(REFERRING)?.parse().ok()?;
    // The first rows form a tree, and one update in three gives a row another parent.
    let parent = seat / 2 + 3 * slot + if version % 3 == 1 { version } else { 0 };
    Some(((seat + version) % 7 != 6).then_some((parent % span, seat % 3 == 1)))
}

/// The number that a referring or referenced value stands for, and whether it is in upper case.
pub(super) fn meaning(value: Value<'_>) -> Option<(u8, bool)> {
    match value.as_str() {
        Some(text) => Some((text.get(1..)?.parse().ok()?, text.starts_with(char::is_uppercase))),
        None => Some((value.as_i64()?.try_into().ok()?, false)),
    }
}

/// Drops the foreign key with this number among those of `base`, or adds it if the table lacks it and has its column.
pub(super) fn relink(table: &mut Table, base: &Table, choice: u8) {
    let Some(key) = base.foreign_keys.get(usize::from(choice) % base.foreign_keys.len().max(1)) else {
        return;
    };
    let rank = table.columns.iter().position(|column| *column == base.columns[key.columns[0]]);
    if let Some(own) = table.foreign_keys.iter().position(|own| own.name == key.name) {
        table.foreign_keys.remove(own);
    } else if let Some(rank) =
        rank.filter(|&rank| is_referring(&table.columns[rank]) || table.key.columns.len() == 2)
    {
        table.foreign_keys.push(ForeignKey { columns: vec![rank], ..key.clone() });
    }
}
