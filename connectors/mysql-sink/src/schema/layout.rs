//! The columns and indexes that a source's table has in the sink.

use std::collections::BTreeSet;

use plimsoll_engine::{Column, Result, Table, UniqueIndex};
use plimsoll_kit::sink::{finding, refusal};
use plimsoll_kit::{Merge, ORIGIN_COLUMN};
use serde::{Deserialize, Serialize};

use super::{Family, SinkTable, Type};
use crate::server::Dialect;

/// It leaves three quarters of an index's length to the rest of the key.
pub(crate) const ORIGIN_MAX_CHARS: u32 = 191;
/// The name of an index that only serves to find a row.
pub(super) const LOOKUP: &str = "_plimsoll";
const LOOKUP_COLUMNS: usize = 4;
const LOOKUP_PREFIX: u32 = 32;
const INDEX_MAX_BYTES: u32 = 3072;

#[derive(Clone, Debug, Default)]
pub(crate) struct Layout {
    pub(crate) fields: Vec<Field>,
    pub(crate) indexes: Vec<Index>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    pub(crate) name: String,
    pub(crate) kind: Type,
    pub(crate) collation: Option<String>,
    pub(crate) is_nullable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    Primary,
    Unique,
    Plain,
    Fulltext,
    Spatial,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Index {
    pub(super) name: String,
    pub(super) role: Role,
    pub(super) parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Part {
    pub(super) column: String,
    pub(super) prefix: Option<u32>,
    pub(super) is_descending: bool,
}

/// The server ignores case in the names of columns and indexes.
pub(crate) fn same_name(one: &str, other: &str) -> bool {
    one.chars().flat_map(char::to_lowercase).eq(other.chars().flat_map(char::to_lowercase))
}

/// Whether the server might take one label for another.
pub(super) fn has_case_duplicates(labels: &[String]) -> bool {
    BTreeSet::from_iter(labels.iter().map(|label| label.to_lowercase())).len() < labels.len()
}

impl Part {
    fn whole(column: &str) -> Self {
        Self { column: column.to_owned(), prefix: None, is_descending: false }
    }
}

impl Index {
    pub(super) fn is_unique(&self) -> bool {
        matches!(self.role, Role::Primary | Role::Unique)
    }

    /// Whether the two do the same, whatever they are called.
    pub(super) fn is_like(&self, other: &Self) -> bool {
        let mut pairs = self.parts.iter().zip(&other.parts);
        (self.role, self.parts.len()) == (other.role, other.parts.len())
            && pairs.all(|(one, other)| same_name(&one.column, &other.column) && one.prefix == other.prefix)
    }

    pub(super) fn has(&self, column: &str) -> bool {
        self.parts.iter().any(|part| same_name(&part.column, column))
    }

    /// An index that finds the same rows, and forbids none.
    pub(super) fn for_lookup(&self) -> Self {
        Self { name: LOOKUP.to_owned(), role: Role::Plain, parts: self.parts.clone() }
    }
}

impl Field {
    /// An expression for its value, which the column `into` takes with no rounding.
    pub(crate) fn value_for(&self, into: &Self) -> String {
        let is_printed = self.kind.family == Family::Float && into.kind.family != Family::Float;
        plimsoll_mysql_client::quote::name(&self.name) + if is_printed { " * 1e0" } else { "" }
    }

    /// The same type if this server has it, or else one that keeps the same text or bytes.
    pub(crate) fn of(column: &Column, dialect: &Dialect) -> Self {
        let kind = Type::of(column);
        let collation = column.collation.as_deref();
        // The catalog shows `?` for a character that it cannot show, and a SET's text hides an empty label.
        let is_unsure =
            |label: &String| label.contains('?') || label.is_empty() && kind.family == Family::Set;
        let (kind, collation) = match kind.family {
            Family::Enum | Family::Set
                if kind.labels.iter().any(is_unsure) || has_case_duplicates(&kind.labels) =>
            {
                let collation = collation.filter(|name| *name != "binary").unwrap_or("utf8mb4_bin");
                (Type::new("varchar", &[kind.text_chars()]), Some(dialect.finer_collation(&[collation])))
            }
            Family::Text | Family::Enum | Family::Set => (kind, Some(dialect.collation(collation))),
            Family::Json if dialect.is_mariadb => (Type::new("longtext", &[]), Some(dialect.collation(None))),
            Family::Address if !dialect.is_mariadb => {
                (Type::new("varchar", &[45]), Some(dialect.collation(None)))
            }
            Family::Vector if !dialect.has_vectors => (Type::new("blob", &[]), None),
            _ => (kind, None),
        };
        Self { name: column.name.clone(), kind, collation, is_nullable: column.nullable }
    }
}

impl Layout {
    /// The layout of `table` alone. With `merge`, it is ready for the rows of others, which may lack any column.
    pub(crate) fn of(table: &Table, merge: Option<Merge>, dialect: &Dialect) -> Result<Self> {
        let fields = table.columns.iter().map(|column| Field::of(column, dialect)).collect();
        let mut layout = Self { fields, indexes: Vec::new() };
        if let Some(position) = layout.fields.iter().position(|field| field.kind.family == Family::Unknown) {
            let Column { name, sql_type, .. } = &table.columns[position];
            let cause = format!("the sink does not know the type {sql_type} of {}.{name}", table.name);
            return Err(refusal(cause));
        }
        let role = if merge.is_some() || table.key.name == "PRIMARY" { Role::Primary } else { Role::Unique };
        let key = if table.is_keyless() { layout.lookup() } else { index(table, &table.key, role) };
        let others = table.unique.iter().filter(|own| !may_be_on_expression(own, table));
        layout.indexes = [key].into_iter().chain(others.map(|own| index(table, own, Role::Unique))).collect();
        if let Some(merge) = merge {
            layout.add_origin(table, merge, dialect)?;
        }
        let mut indexes = std::mem::take(&mut layout.indexes);
        let key = Some(indexes.remove(0)).filter(|key| !key.parts.is_empty());
        indexes.retain(|index| index.role == Role::Plain || layout.can_have(index, dialect));
        layout.indexes = key.into_iter().chain(indexes).collect();
        Ok(layout.fitting_rows(dialect))
    }

    fn add_origin(&mut self, table: &Table, merge: Merge, dialect: &Dialect) -> Result<()> {
        if self.field(ORIGIN_COLUMN).is_some() {
            let cause = format!("{} is merged, but has a column {ORIGIN_COLUMN} of its own", table.name);
            return Err(finding(cause, "exclude that column in [columns]"));
        }
        for (position, field) in self.fields.iter_mut().enumerate() {
            field.is_nullable = !table.key.columns.contains(&position);
        }
        let kind = Type::new("varchar", &[ORIGIN_MAX_CHARS]);
        let collation = Some(dialect.collation(None));
        self.fields.push(Field { name: ORIGIN_COLUMN.to_owned(), kind, collation, is_nullable: false });
        for index in self.indexes.iter_mut().filter(|index| merge == Merge::Key || index.role == Role::Plain)
        {
            index.parts.insert(0, Part::whole(ORIGIN_COLUMN));
        }
        if merge != Merge::Key && !table.is_keyless() {
            let parts = vec![Part::whole(ORIGIN_COLUMN)];
            self.indexes.push(Index { name: LOOKUP.to_owned(), role: Role::Plain, parts });
        }
        Ok(())
    }

    /// Without it, each change to a table with no key would read the whole table.
    fn lookup(&self) -> Index {
        let part = |field: &Field| match field.kind.family {
            Family::Integer | Family::Decimal | Family::Date | Family::Time | Family::DateTime => {
                Some(Part::whole(&field.name))
            }
            Family::Text | Family::Bytes if field.kind.size(0) > 0 => {
                let prefix = (field.kind.size(0) > LOOKUP_PREFIX).then_some(LOOKUP_PREFIX);
                Some(Part { prefix, ..Part::whole(&field.name) })
            }
            _ => None,
        };
        let parts = self.fields.iter().filter_map(part).take(LOOKUP_COLUMNS).collect();
        Index { name: LOOKUP.to_owned(), role: Role::Plain, parts }
    }

    /// MariaDB keeps a unique index of any length, as a hash.
    pub(super) fn can_have(&self, index: &Index, dialect: &Dialect) -> bool {
        let first = self.field(&index.parts[0].column);
        let suits = |part: &Part| match (index.role, self.field(&part.column).zip(first)) {
            (Role::Fulltext, Some((field, first))) => {
                field.kind.family == Family::Text && field.collation == first.collation
            }
            (_, field) => {
                field.is_some_and(|(field, _)| field.kind.family == Family::Geometry && !field.is_nullable)
            }
        };
        if matches!(index.role, Role::Fulltext | Role::Spatial) {
            return index.parts.iter().all(suits);
        }
        let bytes = |part: &Part| {
            let field = self.field(&part.column)?;
            let length = match field.kind.family {
                _ if field.kind.is_long() => part.prefix?,
                Family::Text | Family::Bytes => part.prefix.unwrap_or(field.kind.size(0)),
                _ => return part.prefix.is_none().then_some(1),
            };
            Some(length * dialect.char_bytes(field.collation.as_deref()))
        };
        let total: Option<u32> = index.parts.iter().map(bytes).sum();
        total.is_some_and(|bytes| bytes <= INDEX_MAX_BYTES)
            || dialect.is_mariadb && index.role == Role::Unique
    }

    pub(crate) fn field(&self, name: &str) -> Option<&Field> {
        self.fields.iter().find(|field| same_name(&field.name, name))
    }

    pub(super) fn has(&self, index: &Index) -> bool {
        self.indexes.iter().any(|own| own.is_like(index))
    }

    /// Leaves out the unique indexes that rows in the shape `old` may break, apart from the key.
    pub(crate) fn keep_only_constraints_of(
        &mut self,
        old: &Self,
        is_keyless: bool,
        is_kept: impl Fn(&str) -> bool,
    ) {
        let is_same =
            |part: &Part| is_kept(&part.column) && old.field(&part.column) == self.field(&part.column);
        let holds = |(position, index): &(usize, &Index)| {
            *position == 0 && !is_keyless
                || !index.is_unique()
                || old.has(index) && index.parts.iter().all(is_same)
        };
        self.indexes =
            self.indexes.iter().enumerate().filter(holds).map(|(_, index)| index.clone()).collect();
    }

    /// Takes on the indexes that were added to `found` for its readers, as far as their columns are the same.
    pub(crate) fn keep_indexes_of(&mut self, found: &SinkTable) {
        let old = &found.layout;
        let is_added = |index: &&Index| {
            index.role == Role::Plain && !index.name.starts_with(LOOKUP) && !found.built.contains(&index.name)
        };
        for index in old.indexes.iter().filter(is_added) {
            let is_same = |part: &Part| {
                let pair = self.field(&part.column).zip(old.field(&part.column));
                pair.is_some_and(|(new, old)| new.kind.is_like(&old.kind) && new.collation == old.collation)
            };
            if index.parts.iter().all(is_same) {
                self.indexes.push(index.clone());
            }
        }
    }
}

fn index(table: &Table, index: &UniqueIndex, role: Role) -> Index {
    let part = |column: &usize| Part {
        column: table.columns[*column].name.clone(),
        prefix: index.prefixes.get(column).map(|length| *length as u32),
        is_descending: index.descending.contains(column),
    };
    Index { name: index.name.clone(), role, parts: index.columns.iter().map(part).collect() }
}

/// The source lists every column in place of an expression, and those need not be unique where it is.
fn may_be_on_expression(index: &UniqueIndex, table: &Table) -> bool {
    index.columns.windows(table.columns.len()).any(|run| run.iter().copied().eq(0..run.len()))
}
