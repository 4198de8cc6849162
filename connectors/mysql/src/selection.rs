//! Which tables a job captures.

use std::collections::BTreeSet;

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use plimsoll_kit::Glob;
pub(crate) use plimsoll_kit::Pattern;

/// The server changes these by statement, or without logging it.
const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

pub(crate) fn is_system(database: &str) -> bool {
    SYSTEM_DATABASES.contains(&database)
}

fn compile(texts: &[String]) -> Result<Vec<Pattern>> {
    texts.iter().map(|text| Pattern::new(text)).collect()
}

#[derive(Clone, Debug)]
pub(crate) struct Selection {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    ignore_statements_on: Vec<Pattern>,
    accept_cascades: Vec<Glob>,
    /// The tables that cascades come from, which count as captured.
    ancestors: BTreeSet<TableName>,
    /// Whether the binlog is taken to show every cascade.
    pub(crate) expects_logged_cascades: bool,
}

impl Selection {
    pub(crate) fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        if include.is_empty() {
            return Err(Error::new(ErrorKind::Config, "the job names no tables")
                .with_remedy("give at least one pattern, such as \"shop.*\""));
        }
        let (ignore_statements_on, accept_cascades, ancestors, expects_logged_cascades) = Default::default();
        Ok(Self {
            include: compile(include)?,
            exclude: compile(exclude)?,
            ignore_statements_on,
            accept_cascades,
            ancestors,
            expects_logged_cascades,
        })
    }

    /// Adds what the user vouches for.
    pub(crate) fn waiving(self, ignore_statements_on: &[String], accept_cascades: &[String]) -> Result<Self> {
        let glob = |text: &String| {
            Glob::new(text.trim()).map_err(|why| {
                Error::new(ErrorKind::Config, format!("{text:?} in accept_cascades is not valid: {why}"))
                    .with_remedy("write a foreign key's name, or database.table.name, such as \"shop.*.*\"")
            })
        };
        Ok(Self {
            ignore_statements_on: compile(ignore_statements_on)?,
            accept_cascades: accept_cascades.iter().map(glob).collect::<Result<_>>()?,
            ..self
        })
    }

    pub(crate) fn follow(&mut self, ancestors: &[TableName]) {
        self.ancestors = ancestors.iter().cloned().collect();
    }

    pub(crate) fn ancestors(&self) -> impl Iterator<Item = &TableName> {
        self.ancestors.iter()
    }

    pub(crate) fn may_capture_in(&self, database: &str) -> bool {
        !is_system(database) && self.include.iter().any(|pattern| pattern.matches_database(database))
            || self.ancestors.iter().any(|name| name.database == database)
    }

    pub(crate) fn captures(&self, name: &TableName) -> bool {
        self.include.iter().any(|pattern| pattern.matches(name)) && !self.excludes(name)
            || self.ancestors.contains(name)
    }

    pub(crate) fn excludes(&self, name: &TableName) -> bool {
        is_system(&name.database) || self.exclude.iter().any(|pattern| pattern.matches(name))
    }

    pub(crate) fn included(&self) -> &[Pattern] {
        &self.include
    }

    pub(crate) fn ignores_statements_on(&self, name: &TableName) -> bool {
        self.ignore_statements_on.iter().any(|pattern| pattern.matches(name))
    }

    /// Whether the job works out what this foreign key does. A glob with no dot is matched with the key's own name alone.
    pub(crate) fn follows_cascade(&self, table: &TableName, constraint: &str) -> bool {
        let qualified = format!("{table}.{constraint}");
        let accepts =
            |glob: &Glob| glob.matches(constraint) || glob.text().contains('.') && glob.matches(&qualified);
        !self.expects_logged_cascades && !self.accept_cascades.iter().any(accepts)
    }

    /// The patterns in a form that their order does not change.
    pub(crate) fn canonical(&self) -> String {
        let sorted = |patterns: &[Pattern]| {
            let texts: BTreeSet<_> = patterns.iter().map(|pattern| pattern.text()).collect();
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
    fn accepted_cascades_are_globs_over_a_name_or_a_qualified_one() {
        let accepted = ["up", "logs*", "old.*", "*.t.k?"].map(String::from);
        let chosen = selection(&["*.*"], &[]).unwrap().waiving(&[], &accepted).unwrap();
        let follows = |database, table, key| chosen.follows_cascade(&TableName::new(database, table), key);
        assert!(
            !follows("a", "b", "up")
                && !follows("a", "b", "logs_1")
                && !follows("old", "b", "c")
                && !follows("a", "t", "k1")
        );
        assert!(follows("a", "b", "upper") && follows("logs", "b", "c") && follows("a", "u", "k1"));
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
