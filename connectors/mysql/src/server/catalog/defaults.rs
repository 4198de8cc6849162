//! The constant defaults of the columns that were last described. A new column of a table that is read again most likely has its
//! default in each old row. They stay out of the stored schemas, since a hidden column's default may be its secret value.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use mysql_async::Row;
use plimsoll_engine::TableName;

#[derive(Debug, Default)]
pub(crate) struct Defaults(Mutex<HashMap<TableName, HashMap<String, String>>>);

impl Defaults {
    /// `shown` is the answer to `SHOW COLUMNS`.
    pub(super) fn note(&self, name: &TableName, shown: &[Row]) {
        let default = |row: &Row| {
            let text = |field: &str| row.get_opt::<String, _>(field)?.ok();
            text("Extra").filter(|extra| !extra.contains("GENERATED"))?;
            text("Field").zip(text("Default"))
        };
        let defaults = shown.iter().filter_map(default).collect();
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(name.clone(), defaults);
    }

    /// Each as the server prints it, by its column's name.
    pub(crate) fn of(&self, name: &TableName) -> HashMap<String, String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).get(name).cloned().unwrap_or_default()
    }

    /// Call it before each read of the catalog, so that dropped tables are forgotten.
    pub(super) fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}
