//! Which tables a job captures.

use plimsoll_engine::{Error, ErrorKind, Result, TableName};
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
    accept_cascades: Vec<String>,
}

impl Selection {
    pub(crate) fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        if include.is_empty() {
            return Err(Error::new(ErrorKind::Config, "the job names no tables")
                .with_remedy("give at least one pattern, such as \"shop.*\""));
        }
        let (ignore_statements_on, accept_cascades) = Default::default();
        Ok(Self {
            include: compile(include)?,
            exclude: compile(exclude)?,
            ignore_statements_on,
            accept_cascades,
        })
    }

    /// Adds what the user vouches for.
    pub(crate) fn waiving(self, ignore_statements_on: &[String], accept_cascades: &[String]) -> Result<Self> {
        Ok(Self {
            ignore_statements_on: compile(ignore_statements_on)?,
            accept_cascades: accept_cascades.to_vec(),
            ..self
        })
    }

    pub(crate) fn may_capture_in(&self, database: &str) -> bool {
        !is_system(database) && self.include.iter().any(|pattern| pattern.matches_database(database))
    }

    pub(crate) fn captures(&self, name: &TableName) -> bool {
        self.include.iter().any(|pattern| pattern.matches(name)) && !self.excludes(name)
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

    pub(crate) fn accepts_cascade(&self, table: &TableName, constraint: &str) -> bool {
        let qualified = format!("{table}.{constraint}");
        self.accept_cascades.iter().any(|accepted| [constraint, &qualified].contains(&accepted.trim()))
    }

    /// The patterns in a form that their order does not change.
    pub(crate) fn canonical(&self) -> String {
        let sorted = |patterns: &[Pattern]| {
            let texts: std::collections::BTreeSet<_> =
                patterns.iter().map(|pattern| pattern.text()).collect();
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
