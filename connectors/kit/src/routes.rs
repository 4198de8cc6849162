//! Says where each table goes, and which tables are merged there.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};
use plimsoll_engine::{Error, ErrorKind, Result, TableName};
use serde::{Deserialize, Serialize};

use crate::Pattern;

/// The column or field in which a merged row keeps its origin.
pub const ORIGIN_COLUMN: &str = "_origin";

const DATABASE: &str = "{database}";
const TABLE: &str = "{table}";
/// With these escaped, no two tables have the same origin.
const SEPARATORS: &AsciiSet = &CONTROLS.add(b'.').add(b'/').add(b'%');

/// How the rows of several tables are told apart in one target. Either way each keeps its origin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Merge {
    /// The origin is part of the key and of every unique index.
    Key,
    /// It is part of none, since no two origins have the same key.
    Column,
}

/// Sends the tables that match a pattern somewhere.
#[derive(Clone, Debug)]
pub struct Route {
    from: Pattern,
    database: Option<String>,
    table: String,
    merge: Option<Merge>,
}

impl Route {
    /// `to` is `name` or `database.name`, and may hold `{database}` and `{table}`.
    pub fn new(from: &str, to: &str) -> Result<Self> {
        let from = Pattern::new(from)?;
        let to = to.trim();
        let (database, table) = to.split_once('.').map_or((None, to), |(first, rest)| (Some(first), rest));
        let has_stray = to.replace(DATABASE, "").replace(TABLE, "").contains(['{', '}', '*']);
        if has_stray || table.is_empty() || database == Some("") {
            return Err(Error::new(ErrorKind::Config, format!("a route cannot lead to {to:?}")).with_remedy(
                "write a name such as \"orders\" or \"report.{table}\", with no placeholder but {database} and {table}",
            ));
        }
        Ok(Self { from, database: database.map(String::from), table: table.to_owned(), merge: None })
    }

    /// Has rows keep their origin in this way, even where the route brings no two tables together.
    #[must_use]
    pub fn merge(mut self, merge: Merge) -> Self {
        self.merge = Some(merge);
        self
    }

    /// Its pattern.
    #[doc(hidden)]
    pub fn from(&self) -> &Pattern {
        &self.from
    }

    /// Where it leads, with what the pattern fixes filled in.
    fn target(&self) -> (Option<String>, String) {
        let fill = |part: &String| {
            fill(
                part,
                self.from.literal_database().unwrap_or(DATABASE),
                self.from.literal_table().unwrap_or(TABLE),
            )
        };
        (self.database.as_ref().map(fill), fill(&self.table))
    }

    /// Whether the target leaves out a name in which the tables may differ.
    fn joins_tables(&self) -> bool {
        let has = |word: &str| self.database.iter().chain([&self.table]).any(|part| part.contains(word));
        self.from.literal_database().is_none() && !has(DATABASE)
            || self.from.literal_table().is_none() && !has(TABLE)
    }
}

/// Replaces the placeholders in one pass, so that a name which looks like one stays text.
fn fill(template: &str, database: &str, table: &str) -> String {
    Vec::from_iter(template.split(DATABASE).map(|piece| piece.replace(TABLE, table))).join(database)
}

/// A job's routes. The first that matches a table counts, and a table that none matches keeps its name.
#[derive(Clone, Debug, Default)]
pub struct Routes {
    source_name: Option<String>,
    routes: Vec<Route>,
}

impl Routes {
    /// `source_name` tells this job's server from those of other jobs with the same sink. With one, every route merges.
    pub fn new(source_name: Option<String>, mut routes: Vec<Route>) -> Result<Self> {
        let targets = Vec::from_iter(routes.iter().map(Route::target));
        let chosen = Vec::from_iter(routes.iter().map(|route| route.merge));
        for (route, target) in routes.iter_mut().zip(&targets) {
            let sharers = targets.iter().zip(&chosen).filter(|(other, _)| *other == target);
            let mut choices = sharers.clone().filter_map(|(_, merge)| *merge);
            let merge = choices.next();
            if choices.any(|other| Some(other) != merge) {
                let cause = format!("the routes to {} disagree on `origin`", target.1);
                return Err(Error::new(ErrorKind::Config, cause).with_remedy("give them all the same"));
            }
            let merges = source_name.is_some() || route.joins_tables() || sharers.count() > 1;
            route.merge = merge.or(merges.then_some(Merge::Key));
        }
        Ok(Self { source_name, routes })
    }

    /// The routes, in order.
    pub fn iter(&self) -> impl Iterator<Item = &Route> {
        self.routes.iter()
    }

    /// Where this table goes.
    pub fn place(&self, name: &TableName) -> Place {
        let escape = |text: &str| -> String {
            let piece = |char: char| match char.is_ascii() {
                true => percent_encode(&[char as u8], SEPARATORS).to_string(),
                false => char.to_string(),
            };
            text.chars().map(piece).collect()
        };
        let server = self.source_name.as_deref().map(|server| escape(server) + "/").unwrap_or_default();
        let origin = format!("{server}{}.{}", escape(&name.database), escape(&name.table));
        let fill = |part: &String| fill(part, &name.database, &name.table);
        let (database, table, merge, is_routed) =
            match self.routes.iter().find(|route| route.from.matches(name)) {
                Some(route) => (route.database.as_ref().map(fill), fill(&route.table), route.merge, true),
                None => (Some(name.database.clone()), name.table.clone(), None, false),
            };
        Place { database, table, is_routed, origin, merge }
    }
}

/// Where one table goes. It displays as `database.table`, or as the table alone.
///
/// Names that differ may still meet in a sink, so a sink records which origins each of its targets has. It refuses a second
/// one unless both merge, in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Place {
    /// The database, unless a route leaves it out.
    pub database: Option<String>,
    /// The table, topic, index or prefix.
    pub table: String,
    /// Whether a route chose it. Otherwise it is the table's own name.
    pub is_routed: bool,
    /// `database.table`, after `name/` if the source has a name. No two tables have the same.
    pub origin: String,
    /// How its rows keep that origin, if other tables may come here too.
    pub merge: Option<Merge>,
}

impl Place {
    /// Fails unless this is the target that the sink `recorded` at the table's last schema. A sink asks before it applies
    /// anything else to the table's rows but a recopy or a drop, so that a resync moves the table.
    pub fn check_unmoved(&self, recorded: &Self, name: &TableName) -> Result<()> {
        if self == recorded {
            return Ok(());
        }
        let cause =
            format!("the config's routes for {name} are not those by which it was sent to {recorded}");
        Err(Error::new(ErrorKind::Sink, cause)
            .with_new_copy_of(name, "put the routes and the source's name back, or"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.database.iter().try_for_each(|database| write!(f, "{database}."))?;
        f.write_str(&self.table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(server: Option<&str>, routes: &[(&str, &str)], database: &str, table: &str) -> Place {
        let routes = routes.iter().map(|(from, to)| Route::new(from, to).unwrap()).collect();
        Routes::new(server.map(String::from), routes).unwrap().place(&TableName::new(database, table))
    }

    #[test]
    fn a_route_merges_wherever_two_tables_could_meet() {
        for (server, routes, wanted, merges) in [
            (None, &[][..], "shop_1.orders_2", false),
            (Some("eu"), &[], "shop_1.orders_2", false),
            (None, &[("shop_1.orders_2", "orders")], "orders", false),
            (None, &[("shop_1.*", " report.{table} ")], "report.orders_2", false),
            (None, &[("*.*", "{database}_{table}")], "shop_1_orders_2", false),
            (None, &[("shop_*.orders_*", "orders"), ("*.*", "other")], "orders", true),
            (None, &[("shop_*.*", "all.{table}")], "all.orders_2", true),
            (None, &[("shop_1.orders_2", "orders"), ("old.orders", "{table}")], "orders", true),
            (Some("eu"), &[("shop_1.orders_2", "orders")], "orders", true),
        ] {
            let found = place(server, routes, "shop_1", "orders_2");
            assert_eq!(
                (&*found.to_string(), found.merge),
                (wanted, merges.then_some(Merge::Key)),
                "{routes:?}"
            );
        }
    }

    #[test]
    fn names_stay_text_and_origins_stay_apart() {
        let found = place(Some("e/u"), &[("*.*", "{database}.{table}")], "{table}.é", "{database}%");
        assert_eq!((found.database.unwrap(), found.table), ("{table}.é".into(), "{database}%".into()));
        assert_eq!(found.origin, "e%2Fu/{table}%2Eé.{database}%25");
        assert_ne!(place(None, &[], "a.b", "c").origin, place(None, &[], "a", "b.c").origin);
    }

    #[test]
    fn bad_routes_are_refused() {
        for to in ["", "report.", ".orders", "{db}", "orders_*"] {
            assert_eq!(Route::new("shop.*", to).unwrap_err().kind(), ErrorKind::Config, "{to}");
        }
        let route = |from, merge| Route::new(from, "orders").unwrap().merge(merge);
        assert!(Routes::new(None, vec![route("a.t", Merge::Key), route("b.t", Merge::Column)]).is_err());
    }
}
