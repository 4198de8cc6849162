//! Two columns that the job is told to hide, and what a sink should get of a table that has them.
//!
//! The model knows them by their collations, which no DDL changes. The job has only their first names, and the binlog.

use std::sync::Arc;

use hmac::{Hmac, Mac};
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Column, Row, Table, Value};
use sha2::Sha256;

use super::shapes;
use crate::plan::Definition;

/// The first name, and the collation, of the column that is left out and of the one that is masked.
pub(crate) const EXCLUDED: &str = "pin";
pub(crate) const MASKED: &str = "card";
/// What each of their values begins with.
pub(crate) const SECRET: &str = "SECRET";
pub(crate) const MASK_KEY: &str = "the key of a simulation";

fn is(column: &Column, kind: &str) -> bool {
    column.collation.as_deref() == Some(kind)
}

pub(super) fn is_secret(column: &Column) -> bool {
    is(column, EXCLUDED) || is(column, MASKED)
}

/// The table with both in front, so that hiding them moves every other column.
pub(super) fn added_to(table: &Table) -> Arc<Table> {
    let mut table = table.clone();
    let others = table.columns.len() as u8;
    for name in [EXCLUDED, MASKED] {
        let mut column = Column::new(name, "varchar(24)", true);
        column.collation = Some(name.to_owned());
        table.columns.push(column);
    }
    shapes::reshaped(&table, &table, Definition::Reorder(others - 1), 0).0
}

/// The schema that a sink should get. If that is another, it has no notes.
pub(super) fn shown_schema(whole: &Arc<Table>) -> Arc<Table> {
    if !whole.columns.iter().any(is_secret) {
        return Arc::clone(whole);
    }
    let mut shown = Table::clone(whole);
    shown.notes.clear();
    shown.columns.retain(|column| !is(column, EXCLUDED));
    for column in shown.columns.iter_mut().filter(|column| is(column, MASKED)) {
        *column = Column::new(&column.name, "char(64)", column.nullable);
        column.collation = Some("ascii_bin".to_owned());
    }
    shapes::renumber(&mut shown, |old| whole.columns[..old].iter().filter(|own| !is(own, EXCLUDED)).count());
    Arc::new(shown)
}

/// The row that it should get.
pub(super) fn shown_row(whole: &Table, row: &Arc<[u8]>) -> Arc<[u8]> {
    if !whole.columns.iter().any(is_secret) {
        return Arc::clone(row);
    }
    let mut bytes = Vec::new();
    let mut out = RowWriter::new(&mut bytes);
    for (column, value) in
        whole.columns.iter().zip(Row::from_bytes(row).expect("the model wrote it").values())
    {
        match value.as_str().filter(|_| is(column, MASKED)) {
            Some(text) => {
                let mac = Hmac::<Sha256>::new_from_slice(MASK_KEY.as_bytes()).expect("any key will do");
                out.push(Value::Text(&hex::encode(mac.chain_update(text).finalize().into_bytes())));
            }
            None if is(column, EXCLUDED) => {}
            None => out.push(value),
        }
    }
    bytes.into()
}
