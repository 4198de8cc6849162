//! Which server to follow, and which of its tables.

use std::fmt;
use std::path::{Path, PathBuf};

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use percent_encoding::percent_decode_str;
use plimsoll_engine::{Error, ErrorKind, Result};
use url::{Host, Url};

use crate::Start;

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
}

/// How to check the server's certificate, and which one to show it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tls {
    /// A PEM file of the only authorities to trust. By default, the public ones.
    pub ca: Option<PathBuf>,
    /// The name that the certificate must bear. By default, the URL's host.
    pub server_name: Option<String>,
    /// PEM files of a client certificate and of its key.
    pub client: Option<(PathBuf, PathBuf)>,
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
        }
    }

    pub(crate) fn client_options(&self) -> Result<OptsBuilder> {
        let url = Url::parse(self.url.trim()).map_err(bad_url)?;
        if !matches!(url.scheme(), "mysql" | "mariadb") {
            return Err(bad_url("it does not begin with mysql://"));
        }
        // A bare / ? or # in a password ends the host early, and the rest must not be echoed or dialled.
        if url.query().is_some() || url.fragment().is_some() || url.path().contains('@') {
            return Err(bad_url(
                "it has a /, ? or # out of place (options such as TLS are not set in the URL)",
            ));
        }
        let host = match url.host().ok_or_else(|| bad_url("it names no host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        if url.username().is_empty() {
            return Err(bad_url("it names no user"));
        }
        let decode = |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(bad_url);
        // Messages show the user, so it must not be a user and a password in one.
        if decode(url.username())?.contains(':') {
            return Err(bad_url(
                "its user holds a colon (one variable cannot give both the user and the password)",
            ));
        }
        Ok(OptsBuilder::default()
            .ip_or_hostname(host)
            .tcp_port(url.port().unwrap_or(3306))
            .user(Some(decode(url.username())?))
            .pass(url.password().map(decode).transpose()?)
            .ssl_opts(self.tls.as_ref().map(Tls::options).transpose()?))
    }
}

fn bad_url(why: impl fmt::Display) -> Error {
    Error::new(ErrorKind::Config, format!("the source URL is not valid: {why}")).with_remedy(
        "write it as mysql://user:password@host:port, with any / ? # or % in the password percent-encoded",
    )
}

impl Tls {
    fn options(&self) -> Result<SslOpts> {
        let mut options = SslOpts::default().with_danger_tls_hostname_override(self.server_name.clone());
        if let Some(ca) = &self.ca {
            options = options
                .with_root_certs(vec![read_pem(ca, "certificate")?.into()])
                .with_disable_built_in_roots(true);
        }
        if let Some((certificate, key)) = &self.client {
            options = options.with_client_identity(Some(ClientIdentity::new(
                read_pem(certificate, "certificate")?.into(),
                read_pem(key, "private key")?.into(),
            )));
        }
        Ok(options)
    }
}

/// The client would take a file of another kind for an empty list, and then blame the server's certificate.
fn read_pem(path: &Path, kind: &str) -> Result<Vec<u8>> {
    let refuse = |why: &dyn fmt::Display| {
        Error::new(ErrorKind::Config, format!("cannot use the TLS file {}: {why}", path.display()))
            .with_remedy(format_args!("give the path of a {kind} in PEM form"))
    };
    let text = std::fs::read_to_string(path).map_err(|error| refuse(&error))?;
    if !text.contains(&format!("{}-----", kind.to_uppercase())) {
        return Err(refuse(&format_args!("it holds no {kind}")));
    }
    Ok(text.into_bytes())
}

#[cfg(test)]
mod tests {
    use mysql_async::Opts;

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
