//! Follows a table's indexes through an ALTER. The unique ones show in its schema. The others matter for their names.

use plimsoll_engine::Column;

use super::clauses::{Clauses, IndexEdit, IndexKind, NewIndex, OldName};
use super::columns::{Origin, Slot};
use super::fill::Fill;
use super::{Attempt, Context, Index, Notes, Part, expect, give_up, not_understood, same_name};
use crate::types::Kind;

/// No table has more, though the notes may list some that do not exist.
const INDEXES_MAX: usize = 256;
/// The server cuts a longer name short before it adds a number.
const STEM_MAX_BYTES: usize = 60;
/// No value of a type other than a string takes more.
const SCALAR_MAX_BYTES: usize = 32;

/// `notes` has been renumbered for `slots`, and `old` has not.
pub(super) fn apply(
    notes: &mut Notes,
    old: &Notes,
    clauses: &Clauses,
    slots: &mut [Slot],
    context: &Context<'_>,
) -> Attempt<()> {
    edit(notes, old, &clauses.index_edits, context)?;
    notes.has_checks |= clauses.adds_check;
    notes.has_foreign_keys |= clauses.new_indexes.iter().any(|new| new.kind == IndexKind::Implied);
    for new in &clauses.new_indexes {
        add(notes, old, new, slots, context)?;
        expect(notes.indexes.len() <= INDEXES_MAX)?;
    }
    let primary = notes.indexes.iter().filter(|index| index.is_primary());
    for column in primary.flat_map(|index| &index.parts).filter_map(|part| part.column) {
        expect(!matches!(slots[column].origin, Origin::Added(Fill::Plain(plimsoll_engine::Value::Null))))?;
        slots[column].column.nullable = false;
    }
    let columns: Vec<_> = slots.iter().map(|slot| slot.column.clone()).collect();
    if context.session.is_mariadb() {
        for index in notes.indexes.iter_mut().filter(|index| index.is_unique && !index.is_primary()) {
            index.is_hashed = is_hashed(index, &columns, context)?;
            // A hash has no order.
            index.parts.iter_mut().for_each(|part| part.is_descending &= !index.is_hashed);
        }
    }
    let has_prefix = |index: &Index| index.parts.iter().any(|part| part.prefix.is_some());
    notes.indexes.sort_by_key(|index| {
        (!index.is_primary(), !index.is_unique, index.is_nullable(&columns), has_prefix(index))
    });
    Ok(())
}

fn position(indexes: &[Index], name: &str) -> Option<usize> {
    indexes.iter().position(|index| same_name(&index.name, name))
}

/// Each edit names an index as it was before the statement.
fn edit(notes: &mut Notes, old: &Notes, edits: &[IndexEdit], context: &Context<'_>) -> Attempt<()> {
    let find = |OldName { name, if_exists }: &OldName| match position(&old.indexes, name) {
        None if !if_exists => give_up(format!("names the index {name}, which is not known")),
        _ => Ok(position(&notes.indexes, name)),
    };
    let mut edited: Vec<_> = notes.indexes.iter().cloned().map(Some).collect();
    for edit in edits {
        let (ordinal, new_name, is_invisible) = match edit {
            IndexEdit::Drop(index) => (find(index)?, None, None),
            IndexEdit::DropConstraint(OldName { name, .. }) => {
                let ordinal =
                    position(&notes.indexes, name).filter(|&ordinal| notes.indexes[ordinal].is_unique);
                // MySQL refuses a name that two constraints have. MariaDB looks at its indexes last.
                if ordinal.is_some()
                    && context.session.is_mariadb()
                    && (old.has_checks || old.has_foreign_keys)
                {
                    return give_up(format!("drops {name}, which may be an index or another constraint"));
                }
                (ordinal, None, None)
            }
            IndexEdit::Rename(index, name) => (find(index)?, Some(name), None),
            IndexEdit::Hide(index, is_invisible) => (find(index)?, None, Some(*is_invisible)),
        };
        let Some(slot) = ordinal.map(|ordinal| &mut edited[ordinal]) else { continue };
        match (slot.as_mut(), new_name, is_invisible) {
            (Some(index), Some(name), _) => index.name.clone_from(name),
            (Some(index), _, Some(is_invisible)) => index.is_invisible = is_invisible,
            _ => *slot = None,
        }
    }
    notes.indexes = edited.into_iter().flatten().collect();
    Ok(())
}

fn add(notes: &mut Notes, old: &Notes, new: &NewIndex, slots: &[Slot], context: &Context<'_>) -> Attempt<()> {
    let mut index = Index {
        is_unique: matches!(new.kind, IndexKind::Unique | IndexKind::Primary),
        is_invisible: new.is_invisible,
        is_special: new.kind == IndexKind::Special,
        may_not_exist: new.kind == IndexKind::Implied,
        ..Index::default()
    };
    for part in &new.parts {
        let find = |name: &String| slots.iter().position(|slot| same_name(&slot.column.name, name));
        let column = part.column.as_ref().map(|name| find(name).ok_or_else(not_understood)).transpose()?;
        let is_whole = |prefix: &usize| {
            let kind = column.and_then(|column| Kind::parse(&slots[column].column.sql_type));
            kind.and_then(|kind| length(&kind)).is_some_and(|length| length <= *prefix)
        };
        // MySQL 5.7 reads DESC, and ignores it.
        let is_descending = part.is_descending && context.dialect.version >= (8, 0, 0);
        index.parts.push(Part {
            column,
            is_descending,
            prefix: part.prefix.filter(|prefix| !is_whole(prefix)),
        });
    }
    // The server drops the hash at the next ALTER if the index is short enough to do without.
    if index.is_unique && new.asks_for_hash && context.session.is_mariadb() {
        return give_up("adds a unique index USING HASH");
    }
    let stem = index
        .parts
        .first()
        .and_then(|part| part.column)
        .map_or("functional_index", |at| &slots[at].column.name);
    let name = if new.kind == IndexKind::Primary { Some("PRIMARY") } else { new.name.as_deref() };
    if new.if_absent && new.kind != IndexKind::Implied {
        let name = name.unwrap_or(stem);
        let was = position(&old.indexes, name);
        let is = position(&notes.indexes, name);
        match is.map(|ordinal| &notes.indexes[ordinal]) {
            Some(known) if was.is_some() && !(known.may_not_exist && index.is_unique) => return Ok(()),
            None if was.is_none() => {}
            _ => return give_up(format!("adds the index {name} unless it exists, which is not known")),
        }
    }
    if notes.has_foreign_keys {
        for known in notes.indexes.iter_mut().filter(|known| !known.is_unique) {
            let is_covered = known.parts.iter().zip(&index.parts).all(|(a, b)| a.column == b.column);
            known.may_not_exist |= is_covered && known.parts.len() <= index.parts.len();
        }
    }
    let Some(name) = name else { return add_unnamed(&mut notes.indexes, index, stem) };
    match position(&notes.indexes, name) {
        Some(_) if new.kind == IndexKind::Implied => return Ok(()),
        Some(ordinal) if notes.indexes[ordinal].may_not_exist => drop(notes.indexes.remove(ordinal)),
        Some(_) => return give_up(format!("adds the index {name}, which was thought to exist")),
        None => {}
    }
    notes.indexes.push(Index { name: name.to_owned(), ..index });
    Ok(())
}

/// The server names an index after its first column, with the first number that makes the name new.
fn add_unnamed(indexes: &mut Vec<Index>, mut index: Index, stem: &str) -> Attempt<()> {
    let unsure = || give_up("adds a unique index whose name is not certain");
    let numbered =
        (2..100).map(|number| format!("{stem}_{number}")).take_while(|_| stem.len() <= STEM_MAX_BYTES);
    for name in [stem.to_owned()].into_iter().chain(numbered).filter(|name| !same_name(name, "PRIMARY")) {
        match position(indexes, &name).map(|ordinal| indexes[ordinal].may_not_exist) {
            Some(true) if index.is_unique => return unsure(),
            Some(may_not_exist) => index.may_not_exist |= may_not_exist,
            None => {
                indexes.push(Index { name, ..index });
                return Ok(());
            }
        }
    }
    unsure()
}

/// The length of a string type that an index can hold whole.
fn length(kind: &Kind) -> Option<usize> {
    match kind {
        Kind::Char(length) | Kind::VarChar(length) | Kind::Binary(length) | Kind::VarBinary(length) => {
            Some(*length)
        }
        _ => None,
    }
}

/// Whether MariaDB finds this unique index too long to hold as it is.
fn is_hashed(index: &Index, columns: &[Column], context: &Context<'_>) -> Attempt<bool> {
    let mut least_bytes = 0;
    let mut scalars = 0;
    for part in &index.parts {
        let column = &columns[part.column.ok_or_else(not_understood)?];
        let kind = Kind::parse(&column.sql_type).ok_or_else(not_understood)?;
        match part.prefix.or(length(&kind)) {
            Some(length) => least_bytes += length * context.char_max_bytes(column.collation.as_deref())?,
            None if matches!(kind, Kind::Text(_) | Kind::Blob(_)) => return Ok(true),
            None if kind == Kind::Geometry => return Err(not_understood()),
            None => scalars += 1,
        }
    }
    let limit_bytes = context.dialect.index_max_bytes;
    if least_bytes <= limit_bytes
        && (index.is_hashed || least_bytes + scalars * SCALAR_MAX_BYTES > limit_bytes)
    {
        return give_up(format!("may change whether the index {} is kept as a hash", index.name));
    }
    Ok(least_bytes > limit_bytes)
}
