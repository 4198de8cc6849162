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

/// Whether gh-ost or pt-online-schema-change gives such a name to a table that it fills, logs to or has replaced.
pub(crate) fn is_working_table(table: &str) -> bool {
    let parts = table.strip_prefix('_').and_then(|rest| rest.rsplit_once('_'));
    parts.is_some_and(|(own, ending)| {
        !own.is_empty() && ["gho", "ghc", "ghk", "del", "new", "old"].contains(&ending)
    })
}

/// The line of a config that leaves out this table, and where it goes.
pub(crate) fn exclusion(name: &TableName) -> String {
    let escaped = |part: &str| {
        let escape = |char| if "*?[]{}\\".contains(char) { format!("\\{char}") } else { String::from(char) };
        part.chars().map(escape).collect::<String>()
    };
    // A pattern's first dot ends its database.
    let pattern = format!("{}.{}", escaped(&name.database).replace('.', "?"), escaped(&name.table));
    format!("exclude = [{}] in [source]", serde_json::Value::from(pattern))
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
    trust_swaps: Vec<Pattern>,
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
        Ok(Self {
            include: compile(include)?,
            exclude: compile(exclude)?,
            ignore_statements_on: Vec::new(),
            accept_cascades: Vec::new(),
            trust_swaps: Vec::new(),
            ancestors: BTreeSet::new(),
            expects_logged_cascades: false,
        })
    }

    /// Adds what the user vouches for.
    pub(crate) fn ignoring(
        self,
        ignore_statements_on: &[String],
        accept_cascades: &[String],
    ) -> Result<Self> {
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

    pub(crate) fn trusting_swaps(self, patterns: &[String]) -> Result<Self> {
        Ok(Self { trust_swaps: compile(patterns)?, ..self })
    }

    pub(crate) fn trusts_any_swap(&self) -> bool {
        !self.trust_swaps.is_empty()
    }

    pub(crate) fn trusts_swaps_of(&self, name: &TableName) -> bool {
        self.captures(name) && self.trust_swaps.iter().any(|pattern| pattern.matches(name))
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
        self.matches(name) && !self.passes_over(name) || self.ancestors.contains(name)
    }

    fn matches(&self, name: &TableName) -> bool {
        self.include.iter().any(|pattern| pattern.matches(name)) && !self.excludes(name)
    }

    /// Whether it is a working table, which only a pattern that writes out its first underscore captures.
    pub(crate) fn passes_over(&self, name: &TableName) -> bool {
        let asks = |pattern: &Pattern| {
            pattern.matches(name) && pattern.examples().1.iter().any(|table| table.starts_with('_'))
        };
        is_working_table(&name.table) && self.matches(name) && !self.include.iter().any(asks)
    }

    pub(crate) fn excludes_all_of(&self, database: &str) -> bool {
        let is_whole =
            |pattern: &Pattern| pattern.text().split_once('.').is_some_and(|(_, table)| table == "*");
        self.exclude.iter().any(|pattern| pattern.matches_database(database) && is_whole(pattern))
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
        let chosen = selection(&["*.*"], &[]).unwrap().ignoring(&[], &accepted).unwrap();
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
    fn a_working_table_is_captured_only_on_request() {
        let captures =
            |pattern, table| selection(&[pattern], &[]).unwrap().captures(&TableName::new("d", table));
        for table in ["_t_gho", "_t_ghc", "_t_20300101000000_del", "_t_new", "__t_old"] {
            assert!(!captures("d.*", table) && captures("d._*", table), "{table}");
        }
        assert!(["t_new", "_new", "_PostToTag", "_t_news"].iter().all(|table| captures("d.*", table)));
        assert!(captures("d.{t,_t_new}", "_t_new"));
    }

    #[test]
    fn an_exclusion_matches_its_table_alone() {
        let name = TableName::new("a.b", "c*\"[d]");
        let line = exclusion(&name);
        let patterns = line.strip_prefix("exclude = ").unwrap().strip_suffix(" in [source]").unwrap();
        let [pattern]: [String; 1] = serde_json::from_str(patterns).unwrap();
        let chosen = selection(&["*.*"], &[&pattern]).unwrap();
        assert!(!chosen.captures(&name) && chosen.captures(&TableName::new("a.b", "cc\"d")));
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
