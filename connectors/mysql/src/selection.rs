//! Which tables a job captures.

use globset::{GlobBuilder, GlobMatcher};
use plimsoll_engine::{Error, ErrorKind, Result, TableName};

/// The server changes these by statement, or without logging it.
const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    database: GlobMatcher,
    table: GlobMatcher,
}

impl Pattern {
    fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        let refuse = |why: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Config, format!("the table pattern {text:?} is not valid: {why}"))
                .with_remedy("write it as database.table, such as \"shop.*\"")
        };
        let parts =
            text.split_once('.').filter(|(database, table)| !database.is_empty() && !table.is_empty());
        let (database, table) = parts.ok_or_else(|| refuse(&"it needs a database and a table"))?;
        let glob = |part| {
            GlobBuilder::new(part).backslash_escape(true).build().map_err(|error| refuse(error.kind()))
        };
        Ok(Self {
            text: text.to_owned(),
            database: glob(database)?.compile_matcher(),
            table: glob(table)?.compile_matcher(),
        })
    }

    fn matches(&self, name: &TableName) -> bool {
        self.database.is_match(&name.database) && self.table.is_match(&name.table)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Selection {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
}

impl Selection {
    pub(crate) fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        if include.is_empty() {
            return Err(Error::new(ErrorKind::Config, "the job names no tables")
                .with_remedy("give at least one pattern, such as \"shop.*\""));
        }
        let compile = |texts: &[String]| texts.iter().map(|text| Pattern::new(text)).collect::<Result<_>>();
        Ok(Self { include: compile(include)?, exclude: compile(exclude)? })
    }

    pub(crate) fn may_capture_in(&self, database: &str) -> bool {
        !SYSTEM_DATABASES.contains(&database)
            && self.include.iter().any(|pattern| pattern.database.is_match(database))
    }

    pub(crate) fn captures(&self, name: &TableName) -> bool {
        let any = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        self.may_capture_in(&name.database) && any(&self.include) && !any(&self.exclude)
    }

    /// A pattern that captures none of these tables, which is most likely mistyped.
    pub(crate) fn idle_pattern<'a>(
        &self,
        captured: impl Iterator<Item = &'a TableName> + Clone,
    ) -> Option<&str> {
        let idle = self.include.iter().find(|pattern| !captured.clone().any(|name| pattern.matches(name)));
        idle.map(|pattern| &*pattern.text)
    }

    /// The patterns in a form that their order does not change.
    pub(crate) fn canonical(&self) -> String {
        let sorted = |patterns: &[Pattern]| {
            let texts: std::collections::BTreeSet<_> = patterns.iter().map(|pattern| &pattern.text).collect();
            texts.into_iter().map(|text| format!("\"{text}\"")).collect::<Vec<_>>().join(", ")
        };
        match self.exclude.is_empty() {
            true => format!("[{}]", sorted(&self.include)),
            false => format!("[{}] without [{}]", sorted(&self.include), sorted(&self.exclude)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selection(include: &[&str], exclude: &[&str]) -> Result<Selection> {
        let own = |texts: &[&str]| texts.iter().map(|text| text.to_string()).collect::<Vec<_>>();
        Selection::new(&own(include), &own(exclude))
    }

    #[test]
    fn globs_match_database_and_table_apart() {
        let chosen = selection(&["shop_?.*", "*.orders"], &["*.tmp_*"]).unwrap();
        let captures = |database, table| chosen.captures(&TableName::new(database, table));
        assert!(captures("shop_1", "a/b.c") && captures("x.y", "orders"));
        assert!(!captures("shop_1", "tmp_a") && !captures("shop_12", "a") && !captures("x", "y.orders"));
        assert!(!captures("mysql", "orders"));
    }

    #[test]
    fn order_and_repeats_do_not_change_a_selection() {
        let canonical = |include: &[&str]| selection(include, &["a.z"]).unwrap().canonical();
        assert_eq!(canonical(&["b.*", " a.*", "b.*"]), r#"["a.*", "b.*"] without ["a.z"]"#);
    }

    #[test]
    fn bad_patterns_are_refused() {
        for include in [&[][..], &["shop"], &["shop."], &["shop.[a"]] {
            assert_eq!(selection(include, &[]).unwrap_err().kind(), ErrorKind::Config, "{include:?}");
        }
    }
}
