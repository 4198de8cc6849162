//! Which columns the patterns hide, and how.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hmac::{Hmac, Mac};
use plimsoll_engine::{Error, ErrorKind, Result, Table, TableName};
use plimsoll_kit::{Glob, Pattern};
use sha2::Sha256;

use crate::Columns;
use crate::lineage::{Definition, fold_case};
use crate::marks::Marks;

const KEY_MIN_BYTES: usize = 16;

/// What becomes of a column, from the least hidden to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Treatment {
    Keep,
    Mask,
    Exclude,
}

struct Rule {
    text: String,
    tables: Pattern,
    column: Glob,
    treatment: Treatment,
}

impl Rule {
    fn new(text: &str, treatment: Treatment) -> Result<Self> {
        let text = text.trim();
        let refuse = |why: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Config, format!("the column pattern {text:?} is not valid: {why}"))
                .with_remedy("write it as database.table.column, such as \"shop.users.email\"")
        };
        let parts =
            text.rsplit_once('.').filter(|(tables, column)| tables.contains('.') && !column.is_empty());
        let (tables, column) = parts.ok_or_else(|| refuse(&"it needs a database, a table and a column"))?;
        // The server ignores case in column names, in any script.
        let column = Glob::new(&fold_case(column)).map_err(|why| refuse(&why))?;
        Ok(Self { text: text.to_owned(), tables: Pattern::new(tables)?, column, treatment })
    }

    fn matches_column(&self, column: &str) -> bool {
        self.column.matches(&fold_case(column))
    }

    fn matches(&self, table: &TableName, column: &str) -> bool {
        self.tables.matches(table) && self.matches_column(column)
    }

    /// Whether it names a column that each of its tables should have. If one lacks it, it may have been renamed.
    fn is_demanding(&self) -> bool {
        self.column.literal().is_some() && !self.tables.text().ends_with(".*")
    }
}

/// Whether `word` stands by itself in `name`, as `users` does in `_users_gho`, `users2` and `usersOld`.
pub(crate) fn has_word(name: &str, word: &str) -> bool {
    let is_edge = |at: usize| match (name[..at].chars().next_back(), name[at..].chars().next()) {
        (Some(left), Some(right)) if left.is_alphanumeric() && right.is_alphanumeric() => {
            left.is_numeric() != right.is_numeric() || left.is_lowercase() && right.is_uppercase()
        }
        _ => true,
    };
    name.char_indices().any(|(at, _)| name[at..].starts_with(word) && is_edge(at) && is_edge(at + word.len()))
}

/// The patterns of [`Columns`], ready to match.
pub struct Rules {
    rules: Vec<Rule>,
    allowed: Vec<Rule>,
    mac: Hmac<Sha256>,
    /// The source's [`definitions`](crate::lineage::ReadLineage::definitions).
    definitions: fn(&Table) -> Vec<Definition>,
}

impl Rules {
    /// Checks the patterns and the key, for a source that gives these [`definitions`](crate::lineage::ReadLineage::definitions).
    pub fn new(columns: &Columns, definitions: fn(&Table) -> Vec<Definition>) -> Result<Arc<Self>> {
        if !columns.mask.is_empty() && columns.mask_key.len() < KEY_MIN_BYTES {
            let cause = format!("masking needs a `mask_key` of at least {KEY_MIN_BYTES} bytes");
            return Err(Error::new(ErrorKind::Config, cause)
                .with_remedy("make one with `openssl rand -hex 32`, and keep it secret"));
        }
        let excluded = columns.exclude.iter().map(|text| Rule::new(text, Treatment::Exclude));
        let masked = columns.mask.iter().map(|text| Rule::new(text, Treatment::Mask));
        Ok(Arc::new(Self {
            rules: excluded.chain(masked).collect::<Result<_>>()?,
            allowed: columns
                .allow
                .iter()
                .map(|text| Rule::new(text, Treatment::Keep))
                .collect::<Result<_>>()?,
            mac: Hmac::new_from_slice(columns.mask_key.as_bytes()).expect("HMAC takes a key of any length"),
            definitions,
        }))
    }

    pub(crate) fn definitions(&self, table: &Table) -> Vec<Definition> {
        (self.definitions)(table)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The patterns in a form that their order does not change. Checkpoints hold it.
    pub(crate) fn canonical(&self) -> String {
        let texts = BTreeSet::from_iter(self.rules.iter().map(|rule| rule.text.as_str()));
        let quoted = Vec::from_iter(texts.into_iter().map(|text| serde_json::Value::from(text).to_string()));
        format!("{{{}}}", quoted.join(", "))
    }

    /// What the patterns do to a column of this name, in this table or in any.
    pub(crate) fn treatment(&self, table: Option<&TableName>, column: &str) -> Treatment {
        let in_table = self.rules.iter().filter(|rule| table.is_none_or(|table| rule.tables.matches(table)));
        let matching = in_table.filter(|rule| rule.matches_column(column));
        matching.map(|rule| rule.treatment).max().unwrap_or(Treatment::Keep)
    }

    pub(crate) fn hides_by_name(&self, table: &TableName, column: &str) -> bool {
        self.treatment(Some(table), column) != Treatment::Keep
    }

    pub(crate) fn allows(&self, table: &TableName, column: &str) -> bool {
        self.allowed.iter().any(|rule| rule.matches(table, column))
    }

    pub(crate) fn reach_into(&self, database: &str) -> bool {
        self.rules.iter().any(|rule| rule.tables.matches_database(database))
    }

    /// Whether some pattern is for `table` and not for `other`.
    pub(crate) fn reach_only(&self, table: &TableName, other: &TableName) -> bool {
        self.rules.iter().any(|rule| rule.tables.matches(table) && !rule.tables.matches(other))
    }

    pub(crate) fn hash(&self, bytes: &[u8]) -> String {
        format!("{:x}", self.mac.clone().chain_update(bytes).finalize().into_bytes())
    }

    /// The table that a pattern for this column names outright, if that name is a word in `table`'s.
    pub(crate) fn original_of(&self, table: &TableName, column: &str) -> Option<&str> {
        let alike =
            |rule: &&Rule| rule.tables.matches_database(&table.database) && rule.matches_column(column);
        let mut originals = self.rules.iter().filter(alike).filter_map(|rule| rule.tables.literal_table());
        originals.find(|original| has_word(&table.table, original))
    }

    /// A pattern that names a column which the table should have, and that is none of `columns`.
    pub(crate) fn unmet(&self, table: &TableName, columns: &[&String]) -> Option<&str> {
        let mut demanding =
            self.rules.iter().filter(|rule| rule.is_demanding() && rule.tables.matches(table));
        demanding
            .find(|rule| !columns.iter().any(|column| rule.matches_column(column)))
            .map(|rule| &*rule.text)
    }

    /// An error for each pattern that is most likely mistyped. Nothing is known of the columns of `unread` tables.
    pub fn unmatched(&self, tables: &[Arc<Table>], unread: &[TableName]) -> Vec<Error> {
        self.unmatched_with(tables, unread, &BTreeMap::new())
    }

    /// The same, for a job that may have followed a pattern's column or table to another name.
    pub(crate) fn unmatched_with(
        &self,
        tables: &[Arc<Table>],
        unread: &[TableName],
        marked: &BTreeMap<TableName, Marks>,
    ) -> Vec<Error> {
        let is_matched = |rule: &Rule| {
            let is_in = |table: &Arc<Table>| {
                let marks = marked.get(&table.name);
                let ancestors = marks.into_iter().flat_map(|marks| &marks.ancestors);
                let dropped = marks.into_iter().flat_map(|marks| &marks.dropped);
                let mut columns = table.columns.iter().map(|column| &column.name).chain(dropped);
                ancestors.chain([&table.name]).any(|name| rule.tables.matches(name))
                    && columns.any(|column| rule.matches_column(column))
            };
            let origins = marked.values().flat_map(|marks| marks.columns.values().flatten());
            let mut origins = origins.filter_map(|origin| Some((origin.table.as_ref()?, &origin.column)));
            tables.iter().any(is_in)
                || unread.iter().any(|name| rule.tables.matches(name))
                || origins.any(|(table, column)| rule.matches(table, column))
        };
        let refuse = |rule: &Rule| {
            Error::new(
                ErrorKind::Source,
                format!("the pattern {:?} matches no column of a captured table", rule.text),
            )
            .with_remedy("correct it or remove it; database and table names match case exactly")
        };
        self.rules.iter().filter(|rule| !is_matched(rule)).map(refuse).collect()
    }
}
