//! What the config says, checked.

use plimsoll_engine::{Result, TableName};
use plimsoll_kit::sink::bad_config;
use plimsoll_kit::{Address, Existing, Place, Routes, Target};
use serde::Deserialize;

use crate::server::{CapturedSource, Endpoint};

const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];
const NAME_MAX_CHARS: usize = 64;

/// The MySQL sink's own keys in `[sink]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// The database that holds the jobs' records and the copies under way. Jobs that share a table must share it.
    pub state_database: String,
    /// Whether tables get the indexes of their sources that are not unique.
    pub secondary_indexes: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { state_database: "plimsoll".to_owned(), secondary_indexes: true }
    }
}

/// Its `Debug` form has no password.
#[derive(Debug)]
pub struct Settings {
    pub(crate) endpoint: Endpoint,
    pub(crate) routes: Routes,
    pub(crate) existing: Existing,
    pub(crate) source: Option<CapturedSource>,
    pub(crate) state_database: String,
    pub(crate) secondary_indexes: bool,
    /// The URL's database, for routes that name none.
    database: Option<String>,
}

impl Settings {
    pub(crate) fn new(
        target: Target,
        Options { state_database, secondary_indexes }: Options,
    ) -> Result<Self> {
        if !is_name(&state_database) || is_system(&state_database) {
            let cause = format!("`state_database` cannot be {state_database:?}");
            return Err(bad_config(cause, "name a database that is for Plimsoll alone"));
        }
        let path = Address::parse(&target.url, "sink", &["mysql", "mariadb"])?.path;
        Ok(Self {
            endpoint: Endpoint::new(&target.url, target.tls.as_ref(), "sink")?,
            source: target.captured.as_ref().map(CapturedSource::new).transpose()?,
            routes: target.routes,
            existing: target.existing,
            state_database,
            secondary_indexes,
            database: Some(path).filter(|path| !path.is_empty()),
        })
    }

    /// The table that `name` goes to, named as a server that `folds_names` would list it.
    pub(crate) fn target(&self, name: &TableName, place: &Place, folds_names: bool) -> Result<TableName> {
        let Some(database) = place.database.as_ref().or(self.database.as_ref()) else {
            return Err(bad_config(
                format!("the route of {name} names no database"),
                "write its `to` as database.table, or end the sink URL in /database",
            ));
        };
        let fold = |part: &String| if folds_names { part.to_lowercase() } else { part.clone() };
        let target = TableName::new(fold(database), fold(&place.table));
        let why = if is_system(database) || target.database == fold(&self.state_database) {
            "that database is the server's own, or the `state_database`"
        } else if !is_name(database) || !is_name(&place.table) {
            "a name has at most 64 characters, none beyond U+FFFF, and ends in no space"
        } else {
            return Ok(target);
        };
        Err(bad_config(format!("{name} cannot go to {target}: {why}"), "route it elsewhere"))
    }

    /// A table of the state database.
    pub(crate) fn state_table(&self, table: &str) -> TableName {
        TableName::new(&self.state_database, table)
    }
}

fn is_system(database: &str) -> bool {
    SYSTEM_DATABASES.iter().any(|system| system.eq_ignore_ascii_case(database))
}

fn is_name(name: &str) -> bool {
    (1..=NAME_MAX_CHARS).contains(&name.chars().count())
        && !name.ends_with(' ')
        && name.chars().all(|char| char != '\0' && char.len_utf8() < 4)
}
