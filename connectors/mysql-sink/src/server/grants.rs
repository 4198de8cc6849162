//! Reads `SHOW GRANTS`, which unlike the catalog includes what the account's active roles give.

use plimsoll_engine::{Result, TableName};

use super::Link;

const NEEDED: [&str; 7] = ["SELECT", "INSERT", "UPDATE", "DELETE", "CREATE", "ALTER", "DROP"];

#[derive(Debug)]
pub(crate) struct Grants(Vec<Grant>);

/// `None` stands for `*`.
#[derive(Debug)]
struct Grant {
    privileges: Vec<String>,
    database: Option<String>,
    table: Option<String>,
}

impl Grants {
    pub(crate) async fn read(link: &mut Link) -> Result<Self> {
        Ok(Self::parse(&link.rows::<String>("reading the account's privileges", "SHOW GRANTS").await?))
    }

    fn parse(lines: &[String]) -> Self {
        let grant = |line: &String| {
            let (privileges, rest) = line.strip_prefix("GRANT ")?.split_once(" ON ")?;
            let (database, rest) = name(rest)?;
            let (table, _) = name(rest.strip_prefix('.')?)?;
            Some(Grant { privileges: privileges.split(", ").map(String::from).collect(), database, table })
        };
        Self(lines.iter().filter_map(grant).collect())
    }

    /// Those that every job needs.
    pub(crate) fn lacking(&self, target: &TableName) -> Vec<&'static str> {
        NEEDED.into_iter().filter(|needed| !self.has(needed, target)).collect()
    }

    pub(crate) fn has(&self, privilege: &str, target: &TableName) -> bool {
        let applies = |grant: &&Grant| match (&grant.database, &grant.table) {
            (None, _) => true,
            (Some(pattern), None) => is_like(pattern, &target.database),
            (Some(database), Some(table)) => (database, table) == (&target.database, &target.table),
        };
        let mut held = self.0.iter().filter(applies).flat_map(|grant| &grant.privileges);
        held.any(|own| own == privilege || own == "ALL PRIVILEGES")
    }
}

fn name(text: &str) -> Option<(Option<String>, &str)> {
    if let Some(rest) = text.strip_prefix('*') {
        return Some((None, rest));
    }
    let mut name = String::new();
    let mut rest = text;
    while let Some(inside) = rest.strip_prefix('`') {
        let (piece, after) = inside.split_once('`')?;
        name += piece;
        name.extend(after.starts_with('`').then_some('`'));
        rest = after;
    }
    Some((Some(name), rest))
}

fn is_like(pattern: &str, text: &str) -> bool {
    let (mut signs, mut chars) = (pattern.chars(), text.chars());
    let is_match = match signs.next() {
        None => return text.is_empty(),
        Some('%') => {
            return (0..=text.len())
                .filter_map(|start| text.get(start..))
                .any(|rest| is_like(signs.as_str(), rest));
        }
        Some('_') => chars.next().is_some(),
        Some('\\') => chars.next() == signs.next().or(Some('\\')),
        sign => chars.next() == sign,
    };
    is_match && is_like(signs.as_str(), chars.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_add_up_over_patterns_and_levels() {
        let lines = [
            "GRANT SELECT ON *.* TO `a`@`%`",
            "GRANT INSERT, UPDATE, DELETE, CREATE VIEW ON `re\\_%`.* TO `a`@`%`",
            "GRANT ALL PRIVILEGES ON `o``k`.`t` TO `a`@`%`",
            "GRANT `role`@`%` TO `a`@`%`",
        ];
        let grants = Grants::parse(&lines.map(String::from));
        let lacking = |database, table| grants.lacking(&TableName::new(database, table));
        assert_eq!(lacking("re_port", "t"), ["CREATE", "ALTER", "DROP"]);
        assert_eq!(
            [lacking("report", "t").len(), lacking("o`k", "t").len(), lacking("o`k", "u").len()],
            [6, 0, 6]
        );
    }
}
