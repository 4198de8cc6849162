//! Which columns the patterns hide, and how.

use std::collections::BTreeSet;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};
use hmac::{Hmac, Mac};
use plimsoll_engine::{Error, ErrorKind, Result, Table, TableName};
use plimsoll_kit::Pattern;
use sha2::Sha256;

use super::Columns;

const KEY_MIN_BYTES: usize = 16;

/// What becomes of a column, from the least hidden to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Treatment {
    Keep,
    Mask,
    Exclude,
}

struct Rule {
    text: String,
    tables: Pattern,
    column: GlobMatcher,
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
        let column = GlobBuilder::new(&column.to_lowercase()).backslash_escape(true).build();
        let column = column.map_err(|error| refuse(error.kind()))?.compile_matcher();
        Ok(Self { text: text.to_owned(), tables: Pattern::new(tables)?, column, treatment })
    }

    fn matches(&self, table: &TableName, column: &str) -> bool {
        self.tables.matches(table) && self.column.is_match(column.to_lowercase())
    }

    fn matches_in(&self, table: &Table) -> bool {
        table.columns.iter().any(|column| self.matches(&table.name, &column.name))
    }

    /// Whether it names a column that each of its tables should have. If one lacks it, it may have been renamed.
    fn is_demanding(&self) -> bool {
        Pattern::literal(self.column.glob().glob()).is_some() && !self.tables.text().ends_with(".*")
    }

    /// Whether it would hide the column in a table whose name is part of this one's, as a backup's or a schema tool's is.
    fn matches_original_of(&self, table: &TableName, column: &str) -> bool {
        self.tables.matches_database(&table.database)
            && self.tables.literal_table().is_some_and(|original| table.table.contains(original))
            && self.column.is_match(column.to_lowercase())
    }
}

pub(crate) struct Rules {
    rules: Vec<Rule>,
    mac: Hmac<Sha256>,
}

impl Rules {
    pub(crate) fn new(columns: &Columns) -> Result<Self> {
        if !columns.mask.is_empty() && columns.mask_key.len() < KEY_MIN_BYTES {
            let cause = format!("masking needs a `mask_key` of at least {KEY_MIN_BYTES} bytes");
            return Err(Error::new(ErrorKind::Config, cause)
                .with_remedy("make one with `openssl rand -hex 32`, and keep it secret"));
        }
        let excluded = columns.exclude.iter().map(|text| Rule::new(text, Treatment::Exclude));
        let masked = columns.mask.iter().map(|text| Rule::new(text, Treatment::Mask));
        Ok(Self {
            rules: excluded.chain(masked).collect::<Result<_>>()?,
            mac: Hmac::new_from_slice(columns.mask_key.as_bytes()).expect("HMAC takes a key of any length"),
        })
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// The patterns in a form that their order does not change. Checkpoints hold it.
    pub(super) fn canonical(&self) -> String {
        let texts = BTreeSet::from_iter(self.rules.iter().map(|rule| rule.text.as_str()));
        let quoted = Vec::from_iter(texts.into_iter().map(|text| serde_json::Value::from(text).to_string()));
        format!("{{{}}}", quoted.join(", "))
    }

    pub(super) fn treatment(&self, table: &TableName, column: &str) -> Treatment {
        let matching = self.rules.iter().filter(|rule| rule.matches(table, column));
        matching.map(|rule| rule.treatment).max().unwrap_or(Treatment::Keep)
    }

    pub(super) fn hash(&self, bytes: &[u8]) -> String {
        format!("{:x}", self.mac.clone().chain_update(bytes).finalize().into_bytes())
    }

    /// Refuses a table that seems to be a copy of another, and would show what is hidden there.
    fn check_not_twin(&self, table: &Table) -> Result<()> {
        let name = &table.name;
        for column in
            table.columns.iter().filter(|column| self.treatment(name, &column.name) == Treatment::Keep)
        {
            if let Some(rule) = self.rules.iter().find(|rule| rule.matches_original_of(name, &column.name)) {
                let cause = format!(
                    "{name} may be a copy of the table in {:?}, but its column {} is not hidden",
                    rule.text, column.name
                );
                return Err(Error::new(ErrorKind::Source, cause).with_remedy(
                    "hide that column too, or exclude the table; if it may be seen, put the pattern's table in braces",
                ));
            }
        }
        Ok(())
    }

    /// Refuses a table, as the catalog shows it, in which a column that is to be hidden seems to escape its pattern.
    pub(super) fn check_table(&self, table: &Table) -> Result<()> {
        self.check_not_twin(table)?;
        let is_unmet =
            |rule: &&Rule| rule.is_demanding() && rule.tables.matches(&table.name) && !rule.matches_in(table);
        self.rules.iter().find(is_unmet).map_or(Ok(()), |rule| {
            Err(Error::new(
                ErrorKind::Source,
                format!("{} has no column that {:?} matches", table.name, rule.text),
            )
            .with_remedy(
                "if the column was renamed, give its new name; if it was dropped, remove the pattern",
            ))
        })
    }

    /// An error for each pattern that is most likely mistyped. Nothing is known of the columns of `unread` tables.
    pub(crate) fn unmatched(&self, tables: &[Arc<Table>], unread: &[TableName]) -> Vec<Error> {
        let is_matched = |rule: &Rule| {
            tables.iter().any(|table| rule.matches_in(table))
                || unread.iter().any(|name| rule.tables.matches(name))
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
