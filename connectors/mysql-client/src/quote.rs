//! Writes names into SQL so that they stay names.

use plimsoll_engine::TableName;

/// A name in backticks.
pub fn name(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A table's name, after its database's.
pub fn table(table: &TableName) -> String {
    format!("{}.{}", name(&table.database), name(&table.table))
}
