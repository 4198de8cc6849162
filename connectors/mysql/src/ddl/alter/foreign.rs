//! Follows a table's foreign keys through an ALTER. Each one that cascades must be known by its exact name, since a later
//! statement may drop it by that.

use plimsoll_engine::source::{Action, ForeignKey};
use plimsoll_engine::{Table, TableName};
use serde::{Deserialize, Serialize};

use super::clauses::{Clauses, IndexEdit, OldName};
use super::columns::Slot;
use super::{Attempt, Context, Notes, expect, give_up, not_understood, same_name};
use crate::ddl::fold_case;

/// A name that the server makes from a longer table name may be cut short.
const TABLE_NAME_MAX_BYTES: usize = 54;

/// A table's foreign keys, whether or not the job follows them. Checkpoints hold it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ForeignKeys {
    pub(crate) cascading: Vec<ForeignKey>,
    /// The names of those that change no rows.
    pub(crate) others: Vec<String>,
    /// Whether `others` may lack a name, or have one too many.
    pub(crate) is_unsure: bool,
}

impl ForeignKeys {
    fn names(&self) -> impl Iterator<Item = &String> {
        self.cascading.iter().map(|key| &key.name).chain(&self.others)
    }

    /// Returns whether it had a key of this name.
    fn remove(&mut self, name: &str) -> bool {
        let count = self.names().count();
        self.cascading.retain(|key| !same_name(&key.name, name));
        self.others.retain(|other| !same_name(other, name));
        self.names().count() < count
    }

    /// The highest number that follows `stem` in a name.
    fn last_number(&self, stem: &str) -> Option<u64> {
        let mut last = 0;
        for name in self.names().filter(|name| fold_case(name).starts_with(&fold_case(stem))) {
            // Servers differ in whether other spellings count.
            let digits = name.strip_prefix(stem).filter(|digits| !digits.starts_with(['0', '+']))?;
            last = last.max(digits.parse::<u32>().ok()?.into());
        }
        Some(last)
    }
}

/// Gives `notes` the keys that the table has after the statement, when its columns are `slots`.
pub(super) fn apply(
    notes: &mut Notes,
    before: &Table,
    clauses: &Clauses,
    slots: &[Slot],
    context: &Context<'_>,
) -> Attempt<()> {
    if notes.foreign_keys.is_none() && clauses.new_keys.is_empty() && clauses.dropped_keys.is_empty() {
        return Ok(());
    }
    let is_unsure = Notes::of(before).is_none_or(|old| old.has_foreign_keys);
    let keys = notes.foreign_keys.get_or_insert_with(|| ForeignKeys { is_unsure, ..ForeignKeys::default() });
    let table = &before.name;
    let is_mariadb = context.session.is_mariadb();
    let stem = format!("{}_ibfk_", table.table);
    let number_before = keys.last_number(&stem);

    for OldName { name, if_exists } in &clauses.dropped_keys {
        if !keys.remove(name) && !if_exists {
            return give_up(format!("drops the foreign key {name}, which is not known"));
        }
    }
    for edit in &clauses.index_edits {
        let IndexEdit::DropConstraint(OldName { name, .. }) = edit else { continue };
        // MariaDB looks at its checks first.
        if !(is_mariadb && notes.has_checks) {
            keys.remove(name);
        } else if keys.cascading.iter().any(|key| same_name(&key.name, name)) {
            return give_up(format!("drops {name}, which may be a foreign key or a check"));
        } else {
            keys.is_unsure |= keys.others.iter().any(|other| same_name(other, name));
        }
    }
    for key in &mut keys.cascading {
        let moved = |&was: &usize| slots.iter().position(|slot| slot.was() == Some(was));
        let Some(columns) = key.columns.iter().map(moved).collect() else {
            return give_up(format!("drops a column of the foreign key {}", key.name));
        };
        key.columns = columns;
    }

    let is_usual = table.table.len() <= TABLE_NAME_MAX_BYTES
        && table.table.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && !(is_mariadb && context.dialect.version >= (12, 0, 0));
    // If they rebuild the table in place, these servers count from 1 again, and fail only if that name is taken.
    let may_recount = (is_mariadb || context.dialect.version < (8, 0, 0))
        && !keys.names().any(|name| name.strip_prefix(&stem) == Some("1"));
    let mut number = number_before.filter(|&last| is_usual && !keys.is_unsure && (last == 0 || !may_recount));
    for new in &clauses.new_keys {
        // Servers differ in whether the statement's other keys count.
        number = number.filter(|_| number == keys.last_number(&stem));
        let generated = || {
            number = number.map(|last| last + 1);
            number.map(|number| format!("{stem}{number}"))
        };
        let name = new.name.clone().or_else(generated).filter(|_| !new.is_unsure);
        let (on_delete, on_update) = new.actions;
        if let Some(name) = &name {
            keys.remove(name);
        }
        match name {
            Some(name) if new.actions == (Action::None, Action::None) => keys.others.push(name),
            None if new.actions == (Action::None, Action::None) => {
                keys.is_unsure = true;
                number = None;
            }
            None => return give_up("adds a foreign key that cascades, and whose name is not certain"),
            Some(name) => {
                let find = |name: &String| slots.iter().position(|slot| same_name(&slot.column.name, name));
                let columns: Vec<_> =
                    new.columns.iter().map(find).collect::<Option<_>>().ok_or_else(not_understood)?;
                expect(columns.len() == new.parent_columns.len())?;
                let database = new.database.as_ref().unwrap_or(&table.database);
                keys.cascading.push(ForeignKey {
                    name,
                    columns,
                    parent: TableName::new(database, &new.parent),
                    parent_columns: new.parent_columns.clone(),
                    on_delete,
                    on_update,
                    has_dependents: false,
                });
            }
        }
    }
    Ok(())
}
