//! Which server to follow, and which of its tables.

use std::fmt;
use std::path::PathBuf;

use crate::{Relays, Start, Tls};

/// A server and its tables. The scheme of the URL says what kind of server that is. The `Debug` form leaves out the URL, which
/// holds the password.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// `mysql://user:password@host:port` or `mariadb://...`, which may end in a TLS mode, such as `?ssl-mode=required`.
    pub url: String,
    /// Globs of the form `database.table`. Each must match a table when the job first starts.
    pub tables: Vec<String>,
    /// Globs for tables to leave out.
    pub exclude: Vec<String>,
    /// The TLS mode and its files. With none, and no mode in the URL, the mode is `preferred`.
    pub tls: Option<Tls>,
    /// Where a large transaction waits for its commit. The system's temporary folder by default.
    pub spill_dir: Option<PathBuf>,
    /// Where a new job begins. A job that has begun goes on from where it is.
    pub start: Start,
    /// The foreign keys whose cascades are not followed, as globs: `name` or `database.table.name`. The sink does
    /// not get the changes that they make.
    pub accept_cascades: Vec<String>,
    /// The binlog files at whose end the server has crashed and is known to have lost nothing, so that no repair is needed.
    pub accept_crashes: Vec<String>,
    /// Whether the server may leave other databases out of its binlog. That also hides any DDL or write in statement format
    /// from a session that uses such a database, so none may reach a captured table.
    pub accept_binlog_filter: bool,
    /// Globs for tables that are not captured, and whose changes in statement format are known to reach none that is.
    pub ignore_statements_on: Vec<String>,
    /// Globs for tables that gh-ost or pt-online-schema-change is trusted to leave as its ALTER would. The job streams through their
    /// swaps, where it would otherwise compare them with the sink.
    pub trust_swaps: Vec<String>,
    /// With these, the job shares its account's binlog connection with the other jobs that have them.
    pub relays: Option<Relays>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("tables", &self.tables)
            .field("exclude", &self.exclude)
            .finish_non_exhaustive()
    }
}

impl Settings {
    /// These tables of the server at `url`, over TLS if it offers that.
    pub fn new(url: impl Into<String>, tables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let tables = tables.into_iter().map(Into::into).collect();
        Self {
            url: url.into(),
            tables,
            exclude: Vec::new(),
            tls: None,
            spill_dir: None,
            start: Start::default(),
            accept_cascades: Vec::new(),
            accept_crashes: Vec::new(),
            accept_binlog_filter: false,
            ignore_statements_on: Vec::new(),
            trust_swaps: Vec::new(),
            relays: None,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_debug_form_has_no_password() {
        assert!(
            !format!("{:?}", super::Settings::new("mysql://cdc:secret@localhost", ["a.b"]))
                .contains("secret")
        );
    }
}
