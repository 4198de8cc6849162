//! The layout of a table that holds the rows of several.

use plimsoll_engine::Result;
use plimsoll_kit::sink::refusal;

use super::join::join;
use super::layout::{Index, Role};
use super::{Family, Field, Layout, Type, same_name};
use crate::server::Dialect;

impl Field {
    /// Whether the server may change a string on its way from here `into` that column, with no warning: it rounds the numbers
    /// of a JSON document, takes `0` for the year 2000, digits for bits, and bytes for text in any character set.
    pub(crate) fn is_misread_as(&self, into: &Self) -> bool {
        match (self.kind.family, into.kind.family) {
            (Family::Text | Family::Bytes, Family::Json | Family::Year | Family::Bit) => true,
            (Family::Bytes, _) => into.collation.as_ref().is_some_and(|name| !name.starts_with("utf8")),
            _ => false,
        }
    }
}

impl Layout {
    /// Every column that any of `shards` has, and the unique indexes that all of them have.
    pub(crate) fn union(shards: &[Self], dialect: &Dialect) -> Result<Self> {
        let mut union = Self::default();
        for shard in shards {
            let mut next = 0;
            for field in &shard.fields {
                match union.fields.iter().position(|own| same_name(&own.name, &field.name)) {
                    Some(position) => {
                        union.fields[position] = joined(&union.fields[position], field, dialect)?;
                        next = position + 1;
                    }
                    None => {
                        union.fields.insert(next, field.clone());
                        next += 1;
                    }
                }
            }
        }
        for index in shards.iter().flat_map(|shard| &shard.indexes) {
            union.keep(index, shards.iter().all(|shard| shard.has(index)), dialect);
        }
        union.free_columns();
        Ok(union.fitting_rows(dialect))
    }

    /// The same, but forbidding nothing that `actual` allows. The rows there may be in shapes that are on their way out.
    pub(crate) fn no_narrower_than(mut self, actual: &Self, dialect: &Dialect) -> Result<Self> {
        for field in &mut self.fields {
            match actual.field(&field.name) {
                Some(old) => *field = joined(old, field, dialect)?,
                None => field.is_nullable = true,
            }
        }
        for index in std::mem::take(&mut self.indexes) {
            self.keep(&index, actual.has(&index), dialect);
        }
        Ok(self.fitting_rows(dialect))
    }

    /// Leaves a string of `actual` as it is where ALTER would [misread](Field::is_misread_as) it.
    pub(crate) fn keeping_strings_of(mut self, actual: &Self) -> Self {
        for field in &mut self.fields {
            if let Some(old) = actual.field(&field.name).filter(|old| old.is_misread_as(field)) {
                *field = old.clone();
            }
        }
        self
    }

    /// This with DOUBLE for each FLOAT or the like that is a string in `next`. Only a plain DOUBLE has exact text.
    pub(crate) fn on_the_way_to(&self, next: &Self) -> Self {
        let mut layout = self.clone();
        for field in layout.fields.iter_mut().filter(|field| field.kind.family == Family::Float) {
            if next.field(&field.name).is_some_and(|new| new.kind.family != Family::Float) {
                field.kind = Type::new("double", &[]);
            }
        }
        layout
    }

    /// A shard's rows must be found by their key even where it is not unique.
    fn keep(&mut self, index: &Index, may_be_unique: bool, dialect: &Dialect) {
        let index = match index.role {
            Role::Primary if !may_be_unique => index.for_lookup(),
            Role::Unique if !may_be_unique => return,
            _ => index.clone(),
        };
        if !self.has(&index) && self.can_have(&index, dialect) {
            self.indexes.push(index);
        }
    }

    /// Allows NULL wherever some shard may have no value.
    fn free_columns(&mut self) {
        let key = self.indexes.iter().find(|index| index.role == Role::Primary);
        for field in self.fields.iter_mut().filter(|field| field.name != plimsoll_kit::ORIGIN_COLUMN) {
            field.is_nullable = !key.is_some_and(|key| key.has(&field.name));
        }
    }
}

fn joined(one: &Field, other: &Field, dialect: &Dialect) -> Result<Field> {
    join(one, other, dialect).ok_or_else(|| {
        let Field { name, kind, .. } = one;
        let cause = format!(
            "the column {name} is {kind} in one shard and {} in another, and no type holds both",
            other.kind
        );
        refusal(cause)
    })
}
