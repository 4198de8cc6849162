//! The files that a TLS connection needs.

use std::fmt;
use std::path::{Path, PathBuf};

use plimsoll_engine::{Error, ErrorKind, Result};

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

impl Tls {
    /// The contents of [`ca`](Self::ca).
    #[doc(hidden)]
    pub fn read_ca(&self) -> Result<Option<String>> {
        self.ca.as_deref().map(|ca| read_pem(ca, "certificate")).transpose()
    }

    /// The contents of [`client`](Self::client).
    #[doc(hidden)]
    pub fn read_client(&self) -> Result<Option<(String, String)>> {
        let Some((certificate, key)) = &self.client else { return Ok(None) };
        Ok(Some((read_pem(certificate, "certificate")?, read_pem(key, "private key")?)))
    }
}

/// A client would take a file of another kind for an empty list, and then blame the server's certificate.
fn read_pem(path: &Path, kind: &str) -> Result<String> {
    let refuse = |why: &dyn fmt::Display| {
        Error::new(ErrorKind::Config, format!("cannot use the TLS file {}: {why}", path.display()))
            .with_remedy(format_args!("give the path of a {kind} in PEM form"))
    };
    let text = std::fs::read_to_string(path).map_err(|error| refuse(&error))?;
    if !text.contains(&format!("{}-----", kind.to_uppercase())) {
        return Err(refuse(&format_args!("it holds no {kind}")));
    }
    Ok(text)
}
