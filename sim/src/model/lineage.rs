//! What a source says of where the model's DDL moves columns.

use std::sync::Arc;

use plimsoll_columns::lineage::{self, Edit, Lineage, TableOperation, Template};
use plimsoll_engine::{Column, Table, TableName};

use super::Database;
use crate::plan::{Birth, Definition};

fn definition(column: &Column) -> lineage::Definition {
    lineage::Definition {
        name: column.name.clone(),
        base_type: Some(column.sql_type.clone()),
        ..Default::default()
    }
}

pub(super) fn definitions(table: &Table) -> Vec<lineage::Definition> {
    table.columns.iter().map(definition).collect()
}

/// The clauses of an ALTER that turns `before` into `after`. The model renames a column by adding to its name.
fn edits(before: &Table, after: &Table, moves_columns: bool) -> Vec<Edit> {
    let mut added = Vec::from_iter(after.columns.iter().filter(|new| before.column(&new.name).is_none()));
    let mut edits = Vec::new();
    for old in &before.columns {
        let renamed = || added.iter().position(|new| new.name.starts_with(&format!("{}_", old.name)));
        let new = match after.column(&old.name) {
            Some(index) => Some(&after.columns[index]),
            None => renamed().map(|index| added.remove(index)),
        };
        if moves_columns || new != Some(old) {
            edits.push(Edit { old: Some(old.name.clone()), new: new.map(definition) });
        }
    }
    edits.extend(added.into_iter().map(|new| Edit { old: None, new: Some(definition(new)) }));
    edits
}

impl Database {
    /// That of this item of the binlog, if it has any.
    pub(super) fn lineage_at(&self, index: usize) -> Option<Lineage> {
        let items = &self.binlog().items;
        let steps = Some(&self.entries[items[index].entry?].lineage).filter(|steps| !steps.is_empty())?;
        Some(Lineage { start: items[index - 1].end, is_certain: true, steps: steps.clone() })
    }

    /// The steps of a statement that has just run. `before` has the schema that each table had.
    pub(super) fn lineage(
        &self,
        number: usize,
        change: Definition,
        before: &[Option<Arc<Table>>],
    ) -> Vec<TableOperation> {
        let table = &self.tables[number];
        let name = || table.base.name.clone();
        let working = |suffix| {
            TableName::new(&table.base.name.database, format!("_{}_{suffix}", table.base.name.table))
        };
        let schemas = before[number].as_ref().zip(table.schema.as_ref());
        let edits = schemas
            .map_or(Vec::new(), |(old, new)| edits(old, new, matches!(change, Definition::Reorder(_))));
        match change {
            Definition::Create(Birth::Unlogged | Birth::Unparsed, _) => Vec::new(),
            Definition::Create(birth, _) => vec![TableOperation::Create {
                table: name(),
                from: Template::Listed(definitions(&table.base)),
                if_absent: birth == Birth::IfAbsent,
            }],
            Definition::Drop => vec![TableOperation::Drop(name())],
            Definition::DropDatabase => vec![TableOperation::DropDatabase(name().database)],
            Definition::Swap(other) => {
                let other = self.nth(other);
                let other_name = || self.tables[other].base.name.clone();
                let renames = [
                    (number, name(), working("old")),
                    (other, other_name(), name()),
                    (number, working("old"), other_name()),
                ];
                let renames = renames.into_iter().filter(|(moved, ..)| before[*moved].is_some());
                renames.map(|(_, from, to)| TableOperation::Rename(from, to)).collect()
            }
            Definition::Rebuild(_) => vec![
                TableOperation::Create {
                    table: working("gho"),
                    from: Template::Like(name()),
                    if_absent: false,
                },
                TableOperation::Alter(working("gho"), edits),
                TableOperation::Rename(name(), working("del")),
                TableOperation::Rename(working("gho"), name()),
                TableOperation::Drop(working("del")),
            ],
            _ if edits.is_empty() => Vec::new(),
            _ => vec![TableOperation::Alter(name(), edits)],
        }
    }
}
