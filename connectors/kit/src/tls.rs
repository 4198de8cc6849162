//! Whether a connection uses TLS, and the files that it then needs.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use plimsoll_engine::{Error, ErrorKind, Result};

/// How much a connection to MySQL, MariaDB or PostgreSQL asks of TLS. It parses from MySQL's names, in any case, such as `VERIFY_CA`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsMode {
    /// No TLS.
    Disabled,
    /// TLS if the server offers one that can be used, with any certificate.
    #[default]
    Preferred,
    /// TLS, with any certificate.
    Required,
    /// TLS, with a certificate from the authority [`Tls::ca`].
    VerifyCa,
    /// TLS, with a certificate from a trusted authority that bears the server's name.
    VerifyIdentity,
}

impl TlsMode {
    /// The mode that the URL and the settings ask for. `role` is "source" or "sink".
    pub fn choose(in_url: Option<Self>, tls: Option<&Tls>, role: &str) -> Result<Self> {
        let refuse =
            |cause: String, remedy: String| Err(Error::new(ErrorKind::Config, cause).with_remedy(remedy));
        let mode = match (in_url, tls.map(|tls| tls.mode)) {
            (Some(in_url), Some(Some(in_table))) if in_url != in_table => {
                let cause =
                    format!("the {role} URL has the TLS mode {in_url}, and [{role}.tls] has {in_table}");
                return refuse(cause, "remove one of them".to_owned());
            }
            (Some(mode), _) | (None, Some(Some(mode))) => mode,
            (None, Some(None)) => Self::VerifyIdentity,
            (None, None) => Self::Preferred,
        };
        // Anyone can get a certificate for some name from a public authority.
        if mode == Self::VerifyCa && tls.is_none_or(|tls| tls.ca.is_none()) {
            return refuse(
                format!("the {role}'s TLS mode is {mode}, and no authority is given"),
                format!(
                    "set `ca` in [{role}.tls], such as to a copy of ca.pem from the server's data folder"
                ),
            );
        }
        Ok(mode)
    }
}

impl FromStr for TlsMode {
    type Err = Error;

    /// The error does not repeat the text, which may be part of a password in a bad URL.
    fn from_str(text: &str) -> Result<Self> {
        Ok(match &*fold(text) {
            "disabled" | "disable" => Self::Disabled,
            "preferred" | "prefer" => Self::Preferred,
            "required" | "require" => Self::Required,
            "verifyca" => Self::VerifyCa,
            "verifyidentity" | "verifyfull" => Self::VerifyIdentity,
            _ => {
                let cause =
                    "the TLS mode must be disabled, preferred, required, verify-ca or verify-identity";
                return Err(Error::new(ErrorKind::Config, cause));
            }
        })
    }
}

impl fmt::Display for TlsMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Disabled => "disabled",
            Self::Preferred => "preferred",
            Self::Required => "required",
            Self::VerifyCa => "verify-ca",
            Self::VerifyIdentity => "verify-identity",
        })
    }
}

/// A name without what clients write differently: its case, and what is between its words.
pub(crate) fn fold(name: &str) -> String {
    name.trim().replace(['-', '_'], "").to_ascii_lowercase()
}

/// How to check the server's certificate, and which one to show it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Tls {
    /// By default the URL's `ssl-mode`, or else [`TlsMode::VerifyIdentity`]. Sinks other than MySQL and PostgreSQL always use that.
    pub mode: Option<TlsMode>,
    /// A PEM file of the only authorities to trust. By default, the public ones.
    pub ca: Option<PathBuf>,
    /// The name that the certificate must bear. By default, the URL's host.
    pub server_name: Option<String>,
    /// PEM files of a client certificate and of its key.
    pub client: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    /// What to change in `[sink.tls]`, if `error` is the text of a handshake that rustls or the server has refused.
    pub fn remedy(error: &str) -> Option<&'static str> {
        if error.contains("not valid for name") || error.contains("NotValidForName") {
            Some("use a host name that the certificate bears, or set server_name in [sink.tls]")
        } else if error.contains("invalid peer certificate") {
            Some("check the CA file in [sink.tls]")
        } else if error.contains("fatal alert") && !error.contains("InternalError") {
            Some("the server may want another client certificate: check cert and key in [sink.tls]")
        } else {
            None
        }
    }

    /// The error for files that a client library does not take.
    pub fn unusable(why: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Config, format!("cannot use the TLS files: {why}")).with_remedy(
            "check that each is whole, and that the key is the certificate's and has no passphrase",
        )
    }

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
    // MySQL ends its own files with a zero byte, which hides the next certificate where such files are joined.
    Ok(text.replace('\0', ""))
}
