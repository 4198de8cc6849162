//! Globs over tables.

use std::str::Chars;

use plimsoll_engine::run::TableFilter;
use plimsoll_engine::{Error, ErrorKind, Result, TableName};

use crate::Glob;

const TEXT_MAX_BYTES: usize = 4096;
const EXAMPLES_MAX: usize = 4096;

/// A glob of the form `database.table`. Each half is matched by itself.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    database: Glob,
    table: Glob,
}

impl Pattern {
    /// What stands for one unknown character in an [example](Self::examples).
    pub const ONE: char = '~';
    /// What stands for any number of them.
    pub const ANY: &str = "~~~~~~~";

    /// Reads one, and ignores blanks around it.
    pub fn new(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.len() > TEXT_MAX_BYTES {
            return Err(Error::new(ErrorKind::Config, "a table pattern is longer than 4 KiB")
                .with_remedy("split it up"));
        }
        let refuse = |why: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Config, format!("the table pattern {text:?} is not valid: {why}"))
                .with_remedy("write it as database.table, such as \"shop.*\"")
        };
        let parts =
            text.split_once('.').filter(|(database, table)| !database.is_empty() && !table.is_empty());
        let (database, table) = parts.ok_or_else(|| refuse(&"it needs a database and a table"))?;
        let glob = |part| Glob::new(part).map_err(|why| refuse(&why));
        Ok(Self { text: text.to_owned(), database: glob(database)?, table: glob(table)? })
    }

    /// Reads some, and chooses the tables that any of them matches.
    pub fn any_of(texts: &[String]) -> Result<TableFilter> {
        let patterns = texts.iter().map(|text| Self::new(text)).collect::<Result<Vec<_>>>()?;
        Ok(TableFilter::new(move |name| patterns.iter().any(|pattern| pattern.matches(name))))
    }

    /// As it was written.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether it may match a table of this database.
    pub fn matches_database(&self, database: &str) -> bool {
        self.database.matches(database)
    }

    /// Whether it matches this table.
    pub fn matches(&self, name: &TableName) -> bool {
        self.database.matches(&name.database) && self.table.matches(&name.table)
    }

    /// The one database name that it matches, if that is written with no wildcard.
    pub fn literal_database(&self) -> Option<&str> {
        self.database.literal()
    }

    /// The same for the table name.
    pub fn literal_table(&self) -> Option<&str> {
        self.table.literal()
    }

    /// The names of the databases and of the tables that it matches: each that it lists, and a made-up one for a wildcard.
    pub fn examples(&self) -> (Vec<String>, Vec<String>) {
        let all = |half: &Glob| {
            examples(&mut half.text().chars(), false)
                .map_or_else(|| vec![Self::ANY.to_owned()], |(names, _)| names)
        };
        (all(&self.database), all(&self.table))
    }
}

/// Reads a valid glob, or one choice in braces, and also gives the sign that ended it. `None` if it lists too many names.
fn examples(glob: &mut Chars<'_>, is_choice: bool) -> Option<(Vec<String>, Option<char>)> {
    let mut names = vec![String::new()];
    loop {
        let endings = match glob.next() {
            None => return Some((names, None)),
            end @ Some(',' | '}') if is_choice => return Some((names, end)),
            Some('*') => vec![Pattern::ANY.to_owned()],
            Some('?') => vec![Pattern::ONE.into()],
            Some('\\') => vec![glob.next()?.into()],
            Some('[') => class(glob)?,
            Some('{') => {
                let mut choices = Vec::new();
                let mut end = Some(',');
                while end == Some(',') && choices.len() <= EXAMPLES_MAX {
                    let more;
                    (more, end) = examples(glob, true)?;
                    choices.extend(more);
                }
                choices
            }
            Some(plain) => vec![plain.into()],
        };
        if names.len() * endings.len() > EXAMPLES_MAX {
            return None;
        }
        names = names
            .iter()
            .flat_map(|name| endings.iter().map(move |ending| format!("{name}{ending}")))
            .collect();
    }
}

/// The members of a class, read from after its `[`.
fn class(glob: &mut Chars<'_>) -> Option<Vec<String>> {
    let is_negated = glob.as_str().starts_with(['!', '^']);
    // Its first member may be a `]`.
    let first = glob.nth(is_negated.into())?;
    let signs = Vec::from_iter([first].into_iter().chain(glob.take_while(|&sign| sign != ']')));
    let mut members = Vec::new();
    let mut rest = &signs[..];
    while let [low, '-', high, after @ ..] | [low @ high, after @ ..] = rest {
        members.extend((*low..=*high).take(EXAMPLES_MAX + 1).map(String::from));
        rest = after;
    }
    Some(if is_negated { vec![Pattern::ONE.into()] } else { members })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn examples_list_each_name_and_make_one_up_for_a_wildcard() {
        let tables = |glob: &str| {
            let (_, tables) = Pattern::new(&format!("shop.{glob}")).unwrap().examples();
            tables.join(" ").replace(Pattern::ANY, "ANY").replace(Pattern::ONE, "ONE")
        };
        assert_eq!(tables("{a,b{1,2}}_x,"), "a_x, b1_x, b2_x,");
        assert_eq!(tables(r"t[]0-2-]\*"), "t]* t0* t1* t2* t-*");
        assert_eq!(tables("{a*,b?,c[!]x]}"), "aANY bONE cONE");
        assert_eq!(tables("[a-z][a-z][a-z]"), "ANY");
    }
}
