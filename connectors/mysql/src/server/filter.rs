//! The databases that a server leaves out of its binlog.
//!
//! A filter judges DDL by the session's default database, not by the tables that it touches. So even one that lets the
//! captured databases through drops `USE other; TRUNCATE shop.t`, and the user must vouch that nobody does that.

use plimsoll_engine::{Error, Result, TableName};

use super::checks::problem;
use crate::selection::Selection;

#[derive(Debug, Default)]
pub(crate) enum Filter {
    #[default]
    None,
    Only(Vec<String>),
    AllBut(Vec<String>),
}

impl Filter {
    /// Takes the server's two lists. The first overrides the second.
    pub(super) fn new(logged: &str, ignored: &str) -> Self {
        let split = |list: &str| list.split(',').map(str::to_owned).collect();
        match (logged, ignored) {
            ("", "") => Self::None,
            ("", _) => Self::AllBut(split(ignored)),
            _ => Self::Only(split(logged)),
        }
    }

    /// Why a job with this selection cannot follow the server, if it cannot.
    pub(crate) fn check(&self, selection: &Selection, is_accepted: bool) -> Option<Error> {
        let (option, databases, hides_captured) = match self {
            Self::None => return None,
            Self::Only(databases) => {
                let mut matched = selection.included().iter().flat_map(|pattern| pattern.examples().0);
                ("binlog-do-db", databases, matched.any(|database| !databases.contains(&database)))
            }
            Self::AllBut(databases) => {
                let is_captured = |database: &String| {
                    selection.may_capture_in(database) && !selection.excludes_all_of(database)
                };
                ("binlog-ignore-db", databases, databases.iter().any(is_captured))
            }
        };
        let (harm, other_way) = match (hides_captured, is_accepted) {
            (false, true) => return None,
            (true, _) => (
                "hides a database that the patterns may match",
                "name in `tables` only databases that it logs",
            ),
            (false, false) => (
                "can hide a TRUNCATE or an ALTER of any table",
                "if no session changes a captured table while it uses a filtered database or none, set \
                 accept_binlog_filter = true in [source]",
            ),
        };
        Some(problem(
            format_args!(
                "the server filters its binlog with {option} = {}, which {harm}",
                databases.join(",")
            ),
            format_args!("start it without {option}, and filter on its replicas instead; or {other_way}"),
        ))
    }

    /// Refuses a table whose rows are not logged. It can only be one from which cascades come.
    pub(super) fn check_table(&self, name: &TableName) -> Result<()> {
        let is_logged = match self {
            Self::None => true,
            Self::Only(databases) => databases.contains(&name.database),
            Self::AllBut(databases) => !databases.contains(&name.database),
        };
        let cause = || format!("{name} is in a database that the server leaves out of its binlog");
        if is_logged { Ok(()) } else { Err(problem(cause(), "start the server without that filter")) }
    }
}
