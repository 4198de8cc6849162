//! Turns a TLS mode and its files into the client's options.
//!
//! The client runs on OpenSSL, since rustls reads no X.509 version 1 certificate, and MySQL's own tools have made many.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use mysql_async::{ClientIdentity, OptsBuilder, SslOpts};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::stack::Stack;
use openssl::x509::X509;
use plimsoll_engine::Result;
use plimsoll_kit::{Tls, TlsMode};
use tokio_native_tls::{TlsConnector, native_tls};

const KEPT_MAX: usize = 16;

/// All that a TLS context is made from, with each file's contents.
#[derive(PartialEq)]
struct Context {
    mode: TlsMode,
    ca: Option<String>,
    server_name: Option<String>,
    client: Option<(String, String)>,
}

/// TLS settings, as the client library and a raw socket take them. Each makes its context once, which takes tens of milliseconds, so jobs with the
/// same settings share one of these.
pub struct PreparedTls {
    context: Context,
    /// They hold nothing but TLS.
    pub(crate) options: OptsBuilder,
    /// As DER, and as PKCS #12.
    authorities: Vec<Vec<u8>>,
    identity: Option<Vec<u8>>,
    connector: OnceLock<TlsConnector>,
}

pub(crate) fn prepare(mode: TlsMode, tls: &Tls) -> Result<Arc<PreparedTls>> {
    static KEPT: Mutex<Vec<Arc<PreparedTls>>> = Mutex::new(Vec::new());
    let (ca, client) = (tls.read_ca()?, tls.read_client()?);
    let context = Context { mode, ca, server_name: tls.server_name.clone(), client };
    let mut kept = KEPT.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = kept.iter().find(|known| known.context == context) {
        return Ok(Arc::clone(known));
    }
    let prepared = Arc::new(PreparedTls::new(context).map_err(Tls::unusable)?);
    kept.truncate(KEPT_MAX - 1);
    kept.insert(0, Arc::clone(&prepared));
    Ok(prepared)
}

impl Context {
    fn is_verified(&self) -> bool {
        matches!(self.mode, TlsMode::VerifyCa | TlsMode::VerifyIdentity)
    }
}

impl PreparedTls {
    fn new(context: Context) -> Result<Self, ErrorStack> {
        let authorities: Vec<_> = match &context.ca {
            _ if !context.is_verified() => Vec::new(),
            Some(ca) => X509::stack_from_pem(ca.as_bytes())?
                .iter()
                .map(|authority| authority.to_der())
                .collect::<Result<_, _>>()?,
            None => webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| root.to_vec()).collect(),
        };
        let identity =
            context.client.as_ref().map(|(certificate, key)| identity(certificate, key)).transpose()?;
        let options = SslOpts::default()
            .with_disable_built_in_roots(true)
            .with_root_certs(authorities.iter().cloned().map(Into::into).collect())
            .with_danger_accept_invalid_certs(!context.is_verified())
            .with_danger_skip_domain_validation(context.mode != TlsMode::VerifyIdentity)
            .with_danger_tls_hostname_override(context.server_name.clone())
            .with_client_identity(identity.clone().map(|archive| ClientIdentity::new(archive.into())));
        let options = OptsBuilder::default().ssl_opts(options);
        Ok(Self { context, options, authorities, identity, connector: OnceLock::new() })
    }

    /// Starts TLS on a raw socket.
    pub fn connector(&self) -> Result<TlsConnector, native_tls::Error> {
        if let Some(connector) = self.connector.get() {
            return Ok(connector.clone());
        }
        let mut builder = native_tls::TlsConnector::builder();
        builder
            .disable_built_in_roots(true)
            .danger_accept_invalid_certs(!self.context.is_verified())
            .danger_accept_invalid_hostnames(self.context.mode != TlsMode::VerifyIdentity);
        for authority in &self.authorities {
            builder.add_root_certificate(native_tls::Certificate::from_der(authority)?);
        }
        if let Some(archive) = &self.identity {
            builder.identity(native_tls::Identity::from_pkcs12(archive, "")?);
        }
        let connector = builder.build()?.into();
        Ok(self.connector.get_or_init(|| connector).clone())
    }
}

/// The client takes a certificate and its key only as PKCS #12.
fn identity(certificates: &str, key: &str) -> Result<Vec<u8>, ErrorStack> {
    let (own, mut chain) = (X509::from_pem(certificates.as_bytes())?, Stack::new()?);
    for issuer in X509::stack_from_pem(certificates.as_bytes())?.into_iter().skip(1) {
        chain.push(issuer)?;
    }
    // With no passphrase at all, OpenSSL would ask for one on the terminal.
    let key = PKey::private_key_from_pem_passphrase(key.as_bytes(), b"")?;
    Pkcs12::builder().cert(&own).pkey(&key).ca(chain).build2("")?.to_der()
}
