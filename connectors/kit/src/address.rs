//! A server's URL, taken apart.

use std::fmt;

use percent_encoding::percent_decode_str;
use plimsoll_engine::{Error, ErrorKind, Result};
use url::{Host, Url};

use crate::tls::{TlsMode, fold};

/// Where a server is, and who to be there. It displays as `host:port`, and its `Debug` form has no more than that.
#[derive(Clone)]
#[non_exhaustive]
pub struct Address {
    /// One of the schemes that were allowed.
    pub scheme: String,
    /// A name or an IP address, with no brackets.
    pub host: String,
    /// The port, if the URL or its scheme gives one.
    pub port: Option<u16>,
    /// The user, decoded.
    pub user: Option<String>,
    /// The password, decoded.
    pub password: Option<String>,
    /// The path, decoded, with no slash at either end.
    pub path: String,
    /// The `ssl-mode` of a MySQL or PostgreSQL URL.
    pub tls_mode: Option<TlsMode>,
}

impl Address {
    /// Reads the URL of the job's `role`, which is "source" or "sink". No error repeats any of it.
    pub fn parse(text: &str, role: &str, schemes: &[&str]) -> Result<Self> {
        let refuse = |why: &dyn fmt::Display| Self::refusal(role, schemes[0], why);
        let url = Url::parse(text.trim()).map_err(|why| refuse(&why))?;
        if !schemes.contains(&url.scheme()) {
            return Err(refuse(&format_args!("it does not begin with {}://", schemes[0])));
        }
        let takes_mode = ["mysql", "postgres"].contains(&schemes[0]);
        let mut pairs = url.query_pairs();
        let mut tls_mode = None;
        if let Some((_, mode)) = pairs.next().filter(|(key, _)| takes_mode && fold(key) == "sslmode") {
            tls_mode = Some(mode.parse().map_err(|why: Error| {
                refuse(&why.cause()).with_remedy("end it in one of them, as in ?ssl-mode=required")
            })?);
        }
        let has_other_query = url.query().is_some() && (tls_mode.is_none() || pairs.next().is_some());
        // A bare / ? or # in a password ends the host early, and the rest must not be echoed or dialled.
        if has_other_query || url.fragment().is_some() || url.path().contains('@') {
            let options = if takes_mode {
                "its only option is ssl-mode"
            } else {
                "options such as TLS are not set in the URL"
            };
            return Err(refuse(&format_args!("it has a /, ? or # out of place ({options})")));
        }
        let host = match url.host().ok_or_else(|| refuse(&"it names no host"))? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let decode =
            |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(|why| refuse(&why));
        let user = decode(url.username())?;
        // Messages show the user, so it must not be a user and a password in one.
        if user.contains(':') {
            return Err(refuse(
                &"its user holds a colon (one variable cannot give both the user and the password)",
            ));
        }
        Ok(Self {
            scheme: url.scheme().to_owned(),
            host,
            port: url.port_or_known_default(),
            user: Some(user).filter(|user| !user.is_empty()),
            password: url.password().map(decode).transpose()?,
            path: decode(url.path().trim_matches('/'))?,
            tls_mode,
        })
    }

    /// The error for a URL that will not do.
    pub fn refusal(role: &str, scheme: &str, why: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Config, format!("the {role} URL is not valid: {why}")).with_remedy(format_args!(
            "write it as {scheme}://user:password@host:port, with any / ? # or % in the password percent-encoded"
        ))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.contains(':') {
            true => write!(f, "[{}]", self.host)?,
            false => f.write_str(&self.host)?,
        }
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
