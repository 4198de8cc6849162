//! Lays out a table's columns as the server does, and judges whether a redefined one keeps its values.

use std::collections::BTreeSet;

use plimsoll_engine::{Column, Table};

use super::clauses::{Clauses, ColumnPosition, Definition, Edit, OldName};
use super::dialect::charset_of;
use super::fill::{Fill, labels};
use super::types::VARCHAR_MAX_BYTES;
use super::{Attempt, Context, Notes, expect, give_up, not_understood, same_name};
use crate::ddl::session::sql_mode;
use crate::types::Kind;

#[derive(Debug)]
pub(super) enum Origin {
    /// With its index among the old columns.
    Kept(usize),
    Added(Fill),
}

/// One column of the new shape.
#[derive(Debug)]
pub(super) struct Slot {
    pub(super) column: Column,
    pub(super) origin: Origin,
    pub(super) auto_increment: bool,
    is_redefined: bool,
}

impl Slot {
    pub(super) fn was(&self) -> Option<usize> {
        match self.origin {
            Origin::Kept(index) => Some(index),
            Origin::Added(_) => None,
        }
    }

    pub(super) fn is_made_signed(&self, before: &Table) -> bool {
        let is_unsigned =
            |column: &Column| matches!(Kind::parse(&column.sql_type), Some(Kind::Int { unsigned: true, .. }));
        self.is_redefined
            && self.was().is_some_and(|was| is_unsigned(&before.columns[was]))
            && !is_unsigned(&self.column)
    }
}

/// Drops, renames and redefinitions name the old columns, and happen all at once. Then each addition and each
/// FIRST or AFTER has its turn, and these name the new ones.
pub(super) fn arrange(
    before: &Table,
    notes: &Notes,
    clauses: &Clauses,
    collation: Option<&str>,
    context: &Context<'_>,
) -> Attempt<Vec<Slot>> {
    let kept = before.columns.iter().enumerate().map(|(index, column)| Slot {
        column: column.clone(),
        origin: Origin::Kept(index),
        auto_increment: notes.auto_increment == Some(index),
        is_redefined: false,
    });
    let mut slots: Vec<_> = kept.collect();
    let mut edited = BTreeSet::new();
    let mut dropped = BTreeSet::new();
    let mut turns: Vec<(Option<usize>, &Definition, bool)> = Vec::new();
    for edit in &clauses.edits {
        let old = match edit {
            Edit::Add(definition, if_absent) => {
                turns.push((None, definition, *if_absent));
                continue;
            }
            Edit::Change(old, _) | Edit::Rename(old, _) | Edit::Drop(old) | Edit::Touch(old) => old,
        };
        let Some(index) = find(before, clauses, old, edit)? else { continue };
        if notes.has_generated_key && index == 0 {
            return give_up("alters the generated primary key");
        }
        expect(matches!(edit, Edit::Touch(_)) || edited.insert(index))?;
        match edit {
            Edit::Change(_, definition) => {
                let column = context.column(definition, collation)?.0;
                let auto_increment = definition.auto_increment;
                slots[index] =
                    Slot { column, origin: Origin::Kept(index), auto_increment, is_redefined: true };
                turns.extend(definition.position.is_some().then_some((Some(index), definition, false)));
            }
            Edit::Rename(_, name) => slots[index].column.name.clone_from(name),
            Edit::Drop(_) => drop(dropped.insert(index)),
            Edit::Add(..) | Edit::Touch(_) => {}
        }
    }
    slots.retain(|slot| slot.was().is_none_or(|was| !dropped.contains(&was)));

    let position =
        |slots: &[Slot], name: &str| slots.iter().position(|slot| same_name(&slot.column.name, name));
    for (was, definition, if_absent) in turns {
        if if_absent {
            let old = before.columns.iter().position(|column| same_name(&column.name, &definition.name));
            let now = position(&slots, &definition.name).map(|index| slots[index].was());
            // The server looks at the old columns, whatever else the statement does to them.
            expect(now == old.map(Some) && (old.is_none() || !definition.is_indexed))?;
            if old.is_some() {
                continue;
            }
        }
        let slot = match slots.iter().position(|slot| was.is_some() && slot.was() == was) {
            Some(index) => slots.remove(index),
            None => {
                let (column, kind) = context.column(definition, collation)?;
                let origin = Origin::Added(context.fill(definition, &column, &kind)?);
                Slot { column, origin, auto_increment: false, is_redefined: false }
            }
        };
        let index = match &definition.position {
            None => slots.len(),
            Some(ColumnPosition::First) => 0,
            Some(ColumnPosition::After(name)) => position(&slots, name).ok_or_else(not_understood)? + 1,
        };
        slots.insert(index, slot);
    }
    position_generated_key(&mut slots, before, notes, context)?;
    let names: BTreeSet<_> = slots.iter().map(|slot| crate::ddl::fold_case(&slot.column.name)).collect();
    expect(!slots.is_empty() && names.len() == slots.len()).map(|()| slots)
}

/// Gives every column of text this collation, as CONVERT TO does.
pub(super) fn convert(slots: &mut [Slot], collation: &str, context: &Context<'_>) -> Attempt<()> {
    for slot in slots.iter_mut().filter(|slot| slot.column.collation.is_some()) {
        let column = &mut slot.column;
        let old_bytes = context.char_max_bytes(column.collation.as_deref())?;
        let new_bytes = context.char_max_bytes(Some(collation))?;
        match Kind::parse(&column.sql_type) {
            // The type grows so as to hold as many characters as before.
            Some(Kind::Text(size)) if new_bytes > old_bytes => {
                ["text", "mediumtext", "longtext", "longtext"][usize::from(size) - 1]
                    .clone_into(&mut column.sql_type);
            }
            Some(Kind::VarChar(length)) if length * new_bytes > VARCHAR_MAX_BYTES => {
                return give_up(format!("changes the type of {}", column.name));
            }
            _ => {}
        }
        column.collation = Some(collation.to_owned());
        slot.is_redefined = true;
    }
    Ok(())
}

/// The index of the old column that an edit names. `None` if the edit is skipped.
fn find(before: &Table, clauses: &Clauses, old: &OldName, edit: &Edit) -> Attempt<Option<usize>> {
    let found = before.columns.iter().position(|column| same_name(&column.name, &old.name));
    // MariaDB lets a statement alter a column that it adds, or names anew.
    let is_new = || {
        clauses.edits.iter().any(|other| match other {
            Edit::Add(definition, _) => same_name(&definition.name, &old.name),
            Edit::Change(_, Definition { name, .. }) | Edit::Rename(_, name) => {
                found.is_none() && !std::ptr::eq(other, edit) && same_name(name, &old.name)
            }
            Edit::Drop(_) | Edit::Touch(_) => false,
        })
    };
    let is_indexed = matches!(edit, Edit::Change(_, definition) if definition.is_indexed);
    match (found, edit) {
        (Some(_), Edit::Drop(_) | Edit::Rename(..)) => Ok(found),
        (Some(_), Edit::Change(_, definition)) if !same_name(&definition.name, &old.name) => Ok(found),
        (None, Edit::Drop(_)) if old.if_exists => Ok(None),
        _ if is_new() => give_up(format!("defines {} twice", old.name)),
        (None, _) if !old.if_exists || is_indexed => {
            give_up(format!("names the column {}, which is not known", old.name))
        }
        _ => Ok(found),
    }
}

/// MySQL keeps the key that it generated first, and may take a column that only looks like one for it.
fn position_generated_key(
    slots: &mut [Slot],
    before: &Table,
    notes: &Notes,
    context: &Context<'_>,
) -> Attempt<()> {
    let named =
        slots.iter().position(|slot| same_name(&slot.column.name, "my_row_id") && slot.auto_increment);
    match named.filter(|&index| index > 0 && !context.session.is_mariadb()) {
        Some(index) if notes.has_generated_key => slots[..=index].rotate_right(1),
        Some(index) if slots[index].was().is_some_and(|was| was == 0 || before.key.columns == [was]) => {
            return give_up("may move my_row_id, as it would a generated primary key");
        }
        _ => {}
    }
    Ok(())
}

/// Halts unless the column keeps its values. Returns whether the server may have to copy the table for it.
pub(super) fn check(before: &Table, notes: &Notes, slot: &Slot, context: &Context<'_>) -> Attempt<bool> {
    let (Some(was), new) = (slot.was(), &slot.column) else { return Ok(false) };
    let old = &before.columns[was];
    let name = &new.name;
    // In strict mode the statement fails if there is a NULL, but for one in a TIMESTAMP, which may become the time.
    let refuses_nulls = context.session.has(sql_mode::STRICT) && !old.sql_type.starts_with("timestamp");
    if old.nullable && !new.nullable && !refuses_nulls {
        return give_up(format!("makes {name} NOT NULL, which may replace its NULLs"));
    }
    if !slot.is_redefined {
        return Ok(false);
    }
    // The server keeps a zero only in a column that was AUTO_INCREMENT already.
    let was_numbered = notes.auto_increment == Some(was);
    if slot.auto_increment && !was_numbered {
        return give_up(format!("makes {name} AUTO_INCREMENT, which numbers its zeros"));
    }
    if notes.generated.iter().any(|generated| generated.column == was) {
        return give_up(format!("redefines the generated column {name}"));
    }
    let (from, to) = Kind::parse(&old.sql_type).zip(Kind::parse(&new.sql_type)).ok_or_else(not_understood)?;
    let in_key = before.key.columns.contains(&was);
    let is_read = notes.generated.iter().any(|generated| generated.inputs.contains(&was));
    // utf8mb4 encodes all of utf8mb3 with the same bytes.
    let keeps_bytes = match [old, new].map(|column| column.collation.as_deref().map(charset_of)) {
        [Some("utf8mb3" | "utf8"), Some("utf8mb4")] => true,
        [old, new] => old == new,
    };
    if !keeps_bytes && from.is_text() == to.is_text() {
        return give_up(format!("changes the character set of {name}"));
    }
    if old.collation != new.collation
        && from.is_text() == to.is_text()
        && (in_key || is_read || !from.is_text() && !are_surely_distinct(&labels(&new.sql_type)))
    {
        return give_up(format!("changes the collation of {name}"));
    }
    let char_bytes = context.char_max_bytes(old.collation.as_deref())?;
    let is_free = !in_key && !is_read && keeps_bytes;
    let has_flag = |flag| [old, new].map(|column| column.sql_type.contains(flag));
    let is_same = old.sql_type == new.sql_type;
    let (keeps, in_place) = match (&from, &to) {
        (&Kind::Int { bytes: old, unsigned: was_unsigned }, &Kind::Int { bytes: new, unsigned }) => {
            let is_wider = if was_unsigned == unsigned { new >= old } else { was_unsigned && new > old };
            let reads_alike = was_unsigned == unsigned && (is_same || has_flag("zerofill") == [false; 2]);
            (is_wider && (reads_alike || !is_read), is_same)
        }
        (Kind::VarChar(old), Kind::VarChar(new)) | (Kind::VarBinary(old), Kind::VarBinary(new)) => {
            (new >= old, (old * char_bytes > 255) == (new * char_bytes > 255))
        }
        (Kind::Enum(_), Kind::Enum(_)) | (Kind::Set(_), Kind::Set(_)) => {
            let (old, new) = (labels(&old.sql_type), labels(&new.sql_type));
            let size =
                |count: usize| if matches!(from, Kind::Set(_)) { count.div_ceil(8) } else { count / 256 };
            let is_sure = context.session.has(sql_mode::STRICT) || are_surely_distinct(&new);
            (new.starts_with(&old) && is_sure, size(old.len()) == size(new.len()))
        }
        _ if is_same || from == Kind::Year && to == Kind::Year => (true, true),
        (Kind::Char(old), Kind::Char(new)) => (is_free && new >= old, false),
        (Kind::Text(old), Kind::Text(new)) | (Kind::Blob(old), Kind::Blob(new)) => (new >= old, false),
        (Kind::VarChar(length), Kind::Text(size)) | (Kind::VarBinary(length), Kind::Blob(size)) => {
            (is_free && (*size > 1 || length * char_bytes <= 255), false)
        }
        (Kind::Decimal { precision: old, scale: old_scale }, Kind::Decimal { precision, scale }) => (
            is_free && precision >= old && scale == old_scale && has_flag("unsigned") != [false, true],
            false,
        ),
        _ => (false, false),
    };
    if !keeps {
        return give_up(format!("changes the type of {name}"));
    }
    Ok(!in_place || old.collation != new.collation || was_numbered != slot.auto_increment)
}

/// A copy finds each value's label by its text. Outside strict mode two labels may be equal in their collation, and
/// one that the catalog shows with a `?` may be gone.
fn are_surely_distinct(labels: &[String]) -> bool {
    let folded: BTreeSet<_> = labels.iter().map(|label| label.to_ascii_lowercase()).collect();
    // Some collations pass over control characters.
    let is_plain = |byte: u8| (b' '..=b'~').contains(&byte) && byte != b'?';
    folded.len() == labels.len() && labels.iter().all(|label| label.bytes().all(is_plain))
}
