//! What a table's columns have to do with the columns that the patterns name.
//!
//! Checkpoints hold [`Marks`] as JSON. They name origins and not treatments, so they follow a change of the rules.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use plimsoll_engine::{Position, TableName};
use serde::{Deserialize, Serialize};

use crate::lineage::Definition;
use crate::rules::{Rules, Treatment};

/// What a column is to its origin, from the closest link to the loosest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Link {
    /// It is that column, or a copy of it.
    Same,
    /// The server computes it from that column.
    Derived,
    /// It may be either. Only a person can tell.
    Maybe,
}

/// A column that a pattern matches.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub(crate) link: Link,
    /// `None` if it may be any table.
    pub(crate) table: Option<TableName>,
    pub(crate) column: String,
}

pub(crate) type Origins = BTreeSet<Origin>;

/// The names of those origins that a column is, or is a copy of.
pub(crate) fn same_names(origins: impl IntoIterator<Item = Origin>) -> BTreeSet<String> {
    origins.into_iter().filter(|origin| origin.link == Link::Same).map(|origin| origin.column).collect()
}

impl Origin {
    /// The same origin, by a link that is no closer than `link`.
    pub(crate) fn loosened(self, link: Link) -> Self {
        Self { link: self.link.max(link), ..self }
    }

    pub(crate) fn treatment(&self, rules: &Rules) -> Treatment {
        rules.treatment(self.table.as_ref(), &self.column)
    }
}

/// It reads on from a column's name: "is made from shop.users.card".
impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.link {
            Link::Same => "has the values of ",
            Link::Derived => "is made from ",
            Link::Maybe => "may have the values of ",
        })?;
        match &self.table {
            Some(table) => write!(f, "{table}.{}", self.column),
            None => write!(f, "a hidden column named {}", self.column),
        }
    }
}

/// What DDL has shown of one table that its names do not. Most tables have none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Marks {
    /// The tables whose patterns hold for it too, since it had their names or was copied from them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) ancestors: BTreeSet<TableName>,
    /// By each column's name, in lower case.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) columns: BTreeMap<String, Origins>,
    /// The same for the names that its columns have lost. Once another column has taken such a name, a dump may have either.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) former: BTreeMap<String, Origins>,
    /// The names of the origins whose values no column of this table has, since the job saw them dropped. That excuses a table
    /// which lacks such a column, so it holds only while the job has seen how each column came by its values. It goes where the
    /// table goes, and ends when a column holds the origin again. A name keeps it only for a table that is written out, as a dump's is.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) dropped: BTreeSet<String>,
    /// Whether it was made as a copy, and still has its first name.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) is_copy: bool,
    /// Where the name lost its table, unless it has another since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) gone_at: Option<Position>,
}

impl Marks {
    pub(crate) fn is_empty(&self) -> bool {
        self.ancestors.is_empty()
            && self.columns.is_empty()
            && self.former.is_empty()
            && self.dropped.is_empty()
    }

    pub(crate) fn add(&mut self, column: &str, origins: impl IntoIterator<Item = Origin>) {
        for origin in origins {
            self.columns.entry(column.to_owned()).or_default().insert(origin);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.ancestors.extend(other.ancestors.iter().cloned());
        self.dropped.extend(other.dropped.iter().cloned());
        for (column, origins) in &other.former {
            self.former.entry(column.clone()).or_default().extend(origins.iter().cloned());
        }
        other.columns.iter().for_each(|(column, origins)| self.add(column, origins.iter().cloned()));
    }

    /// Forgets what no pattern matches, or what the patterns say of `table` anyway.
    pub(crate) fn prune(&mut self, table: &TableName, rules: &Rules) {
        self.ancestors.retain(|ancestor| rules.reach_only(ancestor, table));
        self.dropped.retain(|column| rules.treatment(None, column) != Treatment::Keep);
        let is_needed = |column: &String, origins: &mut Origins| {
            let own = rules.treatment(Some(table), column);
            origins.retain(|origin| match origin.treatment(rules) {
                Treatment::Keep => false,
                treatment => origin.column != *column || treatment > own,
            });
            !origins.is_empty()
        };
        self.columns.retain(is_needed);
        self.former.retain(is_needed);
    }
}

/// One table, with all that decides which of its columns are hidden.
#[derive(Clone, Copy)]
pub(crate) struct Subject<'a> {
    pub(crate) rules: &'a Rules,
    pub(crate) name: &'a TableName,
    pub(crate) marks: &'a Marks,
    pub(crate) columns: &'a [Definition],
}

impl Subject<'_> {
    /// The hidden columns that this one is, or is made from, the closest first. None if it is shown.
    pub(crate) fn origins(&self, column: &str) -> Origins {
        let mut found = Origins::new();
        let mut seen = BTreeSet::new();
        let mut pending = vec![column];
        while let Some(name) = pending.pop() {
            if !seen.insert(name) {
                continue;
            }
            let Some(mut origins) = self.direct_origins(name) else { continue };
            // A pattern for the column itself wins over those for its inputs, even if those are not known for sure.
            if origins.first().is_some_and(|origin| origin.link == Link::Same) {
                origins.retain(|origin| origin.link == Link::Same);
            } else if let Some(definition) = self.columns.iter().find(|definition| definition.name == name) {
                pending.extend(definition.reads.iter().map(String::as_str));
            }
            let link = if name == column { Link::Same } else { Link::Derived };
            found.extend(origins.into_iter().map(|origin| origin.loosened(link)));
        }
        found
    }

    /// The [`same_names`] over all its columns, also those that the config allows. A mark on a name that the table lacks does not
    /// count: that column may have been renamed again.
    pub(crate) fn held(&self) -> BTreeSet<String> {
        let marked = self.columns.iter().filter_map(|column| self.marks.columns.get(&column.name)).flatten();
        same_names(self.columns.iter().flat_map(|column| self.origins(&column.name)).chain(marked.cloned()))
    }

    /// The marks, with those that the columns' expressions imply. A column keeps its values when it loses its expression.
    pub(crate) fn all_marks(&self) -> Marks {
        let mut marks = self.marks.clone();
        for column in self.columns.iter().filter(|column| !column.reads.is_empty()) {
            marks.add(
                &column.name,
                self.origins(&column.name).into_iter().filter(|origin| origin.link != Link::Same),
            );
        }
        marks
    }

    /// Whether the sink gets the column, though the config does not say that it may.
    pub(crate) fn shows_by_default(&self, column: &str) -> bool {
        self.origins(column).is_empty() && !self.rules.allows(self.name, column)
    }

    /// `None` if the config lets the sink have it.
    fn direct_origins(&self, column: &str) -> Option<Origins> {
        let named = |table: &TableName| Origin {
            link: Link::Same,
            table: Some(table.clone()),
            column: column.into(),
        };
        let is_hidden = |origin: &Origin| origin.treatment(self.rules) != Treatment::Keep;
        let own = Some(named(self.name)).filter(is_hidden);
        if self.rules.allows(self.name, column) {
            return own.map(|own| [own].into());
        }
        let marked = self.marks.columns.get(column).into_iter().flatten().cloned();
        Some(self.marks.ancestors.iter().map(named).chain(marked).filter(is_hidden).chain(own).collect())
    }
}
