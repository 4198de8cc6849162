//! Which server to follow, and which of its tables.

use std::fmt;
use std::path::PathBuf;

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use plimsoll_engine::Result;
use plimsoll_kit::{Address, Tls};

use crate::{Relays, Start};

/// A server and its tables. Its `Debug` form leaves out the URL, which holds the password.
#[derive(Clone)]
#[non_exhaustive]
pub struct Settings {
    /// `mysql://user:password@host:port`.
    pub url: String,
    /// Globs of the form `database.table`. Each must match a table when the job first starts.
    pub tables: Vec<String>,
    /// Globs for tables to leave out.
    pub exclude: Vec<String>,
    /// With this, every connection uses TLS and checks the server's certificate.
    pub tls: Option<Tls>,
    /// Where a large transaction waits for its commit. The system's temporary folder by default.
    pub spill_dir: Option<PathBuf>,
    /// Where a new job begins. A job that has begun goes on from where it is.
    pub start: Start,
    /// The foreign keys whose unlogged cascades are accepted, each as `name` or `database.table.name`. The sink does
    /// not get the changes that they make.
    pub accept_cascades: Vec<String>,
    /// Globs for tables that are not captured, and whose changes in statement format are known to reach none that is.
    pub ignore_statements_on: Vec<String>,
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
    /// These tables of the server at `url`, without TLS.
    pub fn new(url: impl Into<String>, tables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let tables = tables.into_iter().map(Into::into).collect();
        let (exclude, tls, spill_dir, start, accept_cascades, ignore_statements_on) = Default::default();
        Self {
            url: url.into(),
            tables,
            exclude,
            tls,
            spill_dir,
            start,
            accept_cascades,
            ignore_statements_on,
            relays: None,
        }
    }

    /// The URL's `user@host:port`. Jobs share a relay only if they spell it alike.
    #[doc(hidden)]
    pub fn account(&self) -> Result<String> {
        client_options(&self.url, None, "source").map(|options| crate::server::account(&options.into()))
    }

    pub(crate) fn client_options(&self) -> Result<OptsBuilder> {
        client_options(&self.url, self.tls.as_ref(), "source")
    }
}

/// How to reach the job's `role`, which is "source" or "sink".
pub fn client_options(url: &str, tls: Option<&Tls>, role: &str) -> Result<OptsBuilder> {
    let Address { host, port, user, password, .. } = Address::parse(url, role, &["mysql", "mariadb"])?;
    let user = user.ok_or_else(|| Address::refusal(role, "mysql", "it names no user"))?;
    Ok(OptsBuilder::default()
        .ip_or_hostname(host)
        .tcp_port(port.unwrap_or(3306))
        .user(Some(user))
        .pass(password)
        .ssl_opts(tls.map(ssl_options).transpose()?))
}

fn ssl_options(tls: &Tls) -> Result<SslOpts> {
    let mut options = SslOpts::default().with_danger_tls_hostname_override(tls.server_name.clone());
    if let Some(ca) = tls.read_ca()? {
        options = options.with_root_certs(vec![ca.into_bytes().into()]).with_disable_built_in_roots(true);
    }
    let identity = |(certificate, key): (String, String)| {
        ClientIdentity::new(certificate.into_bytes().into(), key.into_bytes().into())
    };
    Ok(options.with_client_identity(tls.read_client()?.map(identity)))
}

#[cfg(test)]
mod tests {
    use mysql_async::Opts;
    use plimsoll_engine::ErrorKind;

    use super::*;

    fn options(url: &str) -> Result<Opts> {
        Settings::new(url, ["a.b"]).client_options().map(Opts::from)
    }

    #[test]
    fn a_url_gives_its_parts() {
        let found = options(" mysql://c%40dc:p%2Fa:s@s@[::1]:3307/shop\n").unwrap();
        assert_eq!((found.user(), found.pass()), (Some("c@dc"), Some("p/a:s@s")));
        assert_eq!((found.ip_or_hostname(), found.tcp_port(), found.db_name()), ("::1", 3307, None));
        assert_eq!(options("mysql://cdc@localhost").unwrap().tcp_port(), 3306);
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for url in [
            "mysql://cdc:secret#@localhost",
            "mysql://cdc:12#secret@localhost",
            "mysql://cdc:12/secret@localhost",
            "mysql://cdc:12?secret@localhost",
            "postgres://cdc:secret@localhost",
            "cdc:secret@localhost",
            "mysql://cdc%3Asecret@localhost",
            "mysql://:secret@localhost",
            "mysql://cdc:secret@localhost:99999",
        ] {
            let error = options(url).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config, "{url}");
            assert!(!format!("{error:?} {:?}", Settings::new(url, ["a.b"])).contains("secret"), "{url}");
        }
    }
}
