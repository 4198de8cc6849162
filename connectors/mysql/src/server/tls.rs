//! Turns a TLS mode and its files into the client's options.
//!
//! The client runs on OpenSSL, since rustls reads no X.509 version 1 certificate, and MySQL's own tools have made many.

use std::sync::{Mutex, PoisonError};

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::stack::Stack;
use openssl::x509::X509;
use plimsoll_engine::{Error, ErrorKind, Result};
use plimsoll_kit::{Tls, TlsMode};

const KEPT_MAX: usize = 16;

/// The mode that the URL and the settings ask for.
pub(super) fn mode(in_url: Option<TlsMode>, tls: Option<&Tls>, role: &str) -> Result<TlsMode> {
    let refuse =
        |cause: String, remedy: String| Err(Error::new(ErrorKind::Config, cause).with_remedy(remedy));
    let mode = match (in_url, tls.map(|tls| tls.mode)) {
        (Some(in_url), Some(Some(in_table))) if in_url != in_table => {
            let cause = format!("the {role} URL has the TLS mode {in_url}, and [{role}.tls] has {in_table}");
            return refuse(cause, "remove one of them".to_owned());
        }
        (Some(mode), _) | (None, Some(Some(mode))) => mode,
        (None, Some(None)) => TlsMode::VerifyIdentity,
        (None, None) => TlsMode::Preferred,
    };
    // Anyone can get a certificate for some name from a public authority.
    if mode == TlsMode::VerifyCa && tls.is_none_or(|tls| tls.ca.is_none()) {
        return refuse(
            format!("the {role}'s TLS mode is {mode}, and no authority is given"),
            format!("set `ca` in [{role}.tls], such as to a copy of ca.pem from the server's data folder"),
        );
    }
    Ok(mode)
}

/// All that a TLS context is made from, with each file's contents.
#[derive(PartialEq)]
struct Context {
    mode: TlsMode,
    ca: Option<String>,
    server_name: Option<String>,
    client: Option<(String, String)>,
}

/// Options that hold nothing but TLS. Their clones share one context, which takes the client tens of milliseconds to make,
/// so jobs with the same settings get the same options.
pub(super) fn options(mode: TlsMode, tls: &Tls) -> Result<OptsBuilder> {
    static KEPT: Mutex<Vec<(Context, OptsBuilder)>> = Mutex::new(Vec::new());
    let (ca, client) = (tls.read_ca()?, tls.read_client()?);
    let context = Context { mode, ca, server_name: tls.server_name.clone(), client };
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, options)) = kept.iter().find(|(known, _)| *known == context) {
        return Ok(options.clone());
    }
    let options = OptsBuilder::default().ssl_opts(context.options().map_err(|why| {
        Error::new(ErrorKind::Config, format!("cannot use the TLS files: {why}")).with_remedy(
            "check that each is whole, and that the key is the certificate's and has no passphrase",
        )
    })?);
    kept.truncate(KEPT_MAX - 1);
    kept.insert(0, (context, options.clone()));
    Ok(options)
}

impl Context {
    fn options(&self) -> Result<SslOpts, ErrorStack> {
        let is_verified = matches!(self.mode, TlsMode::VerifyCa | TlsMode::VerifyIdentity);
        let authorities = match &self.ca {
            _ if !is_verified => Vec::new(),
            Some(ca) => {
                let each = X509::stack_from_pem(ca.as_bytes())?.into_iter();
                each.map(|authority| authority.to_der().map(Into::into)).collect::<Result<_, _>>()?
            }
            None => {
                webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| root.as_ref().into()).collect()
            }
        };
        let identity = self.client.as_ref().map(|(certificate, key)| identity(certificate, key));
        Ok(SslOpts::default()
            .with_disable_built_in_roots(true)
            .with_root_certs(authorities)
            .with_danger_accept_invalid_certs(!is_verified)
            .with_danger_skip_domain_validation(self.mode != TlsMode::VerifyIdentity)
            .with_danger_tls_hostname_override(self.server_name.clone())
            .with_client_identity(identity.transpose()?))
    }
}

/// The client takes a certificate and its key only as PKCS #12.
fn identity(certificates: &str, key: &str) -> Result<ClientIdentity, ErrorStack> {
    let (own, mut chain) = (X509::from_pem(certificates.as_bytes())?, Stack::new()?);
    for issuer in X509::stack_from_pem(certificates.as_bytes())?.into_iter().skip(1) {
        chain.push(issuer)?;
    }
    // With no passphrase at all, OpenSSL would ask for one on the terminal.
    let key = PKey::private_key_from_pem_passphrase(key.as_bytes(), b"")?;
    let archive = Pkcs12::builder().cert(&own).pkey(&key).ca(chain).build2("")?;
    Ok(ClientIdentity::new(archive.to_der()?.into()))
}
