//! Finds out whether the patterns may match a table that the account cannot see, and that the job would leave out.
//!
//! The server says that a table is not there only to an account that could read it. So asking for names that the patterns
//! match, made up where they have wildcards, has the server itself apply roles, wildcards in grants and partial revokes.

use std::collections::BTreeSet;

use plimsoll_engine::{Error, ErrorKind, Result, TableName};

use super::{LISTING, is_denied};
use crate::selection::{Pattern, Selection};
use crate::server::{Link, checks};
use crate::sql::{self, Mode, Token};

const NAME_MAX_CHARS: usize = 64;

/// What `SHOW GRANTS` says about the databases that `SHOW DATABASES` leaves out.
pub(super) struct Unlisted {
    /// Whether there are none.
    are_none: bool,
    /// Those that are taken out of a global grant.
    revoked: Vec<String>,
}

impl Unlisted {
    pub(super) async fn read(link: &mut Link) -> Result<Self> {
        let lines: Vec<Vec<u8>> = link.rows(LISTING, "SHOW GRANTS").await?;
        let mut unlisted = Self { are_none: false, revoked: Vec::new() };
        for line in &lines {
            let tokens = Vec::from_iter(sql::tokens(line, Mode::default()));
            for pair in tokens.windows(2) {
                match pair {
                    [on, Token::Name(database)] if on.is("ON") && tokens[0].is("REVOKE") => {
                        unlisted.revoked.push(String::from_utf8_lossy(database).into_owned());
                    }
                    [show, databases] if show.is("SHOW") && databases.is("DATABASES") => {
                        unlisted.are_none = true
                    }
                    _ => {}
                }
            }
        }
        Ok(unlisted)
    }
}

/// The server refuses a name that is too long before it looks at any grant.
fn fitted(example: &str) -> String {
    match example.chars().count() > NAME_MAX_CHARS {
        true => example.replace(Pattern::ANY, &Pattern::ONE.to_string()),
        false => example.to_owned(),
    }
}

/// A problem for each grant that the account lacks for `pattern`. `listed` are the databases that it can see.
pub(super) async fn problems(
    link: &mut Link,
    (selection, pattern): (&Selection, &Pattern),
    listed: &[String],
    unlisted: &Unlisted,
) -> Result<Vec<Error>> {
    let (databases, tables) = pattern.examples();
    let made_up = databases.iter().filter(|_| !unlisted.are_none);
    let known = listed.iter().chain(&unlisted.revoked).filter(|database| pattern.matches_database(database));
    let mut problems = Vec::new();
    for database in BTreeSet::from_iter(known.chain(made_up)) {
        let names = tables.iter().map(|table| TableName::new(fitted(database), fitted(table)));
        let names = Vec::from_iter(names.filter(|name| !selection.excludes(name)));
        // One question settles a whole database.
        if names.len() > 1 && !is_denied(link, &TableName::new(fitted(database), Pattern::ANY)).await? {
            continue;
        }
        for name in names {
            if !is_denied(link, &name).await? {
                continue;
            }
            let on = match (database.contains(Pattern::ONE), name.table.contains(Pattern::ONE)) {
                (true, _) => "*.*".to_owned(),
                (false, true) => format!("{}.*", sql::name(database)),
                (false, false) => sql::table(&name),
            };
            let text = pattern.text();
            let account = checks::account(link).await?;
            let cause = format!(
                "the pattern \"{text}\" may match a table that the account {account} cannot see, since it lacks SELECT on {on}"
            );
            let remedy = format!(
                "run GRANT SELECT ON {on} TO {account}, or name in `tables` only what the account may read"
            );
            let problem = Error::new(ErrorKind::Source, cause).with_remedy(remedy);
            if !problems.contains(&problem) {
                problems.push(problem);
            }
        }
    }
    Ok(problems)
}
