//! Turns the URL and the TLS settings into an HTTP client, and its failures into errors.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll_engine::{Error, Result};
use plimsoll_kit::sink::{bad_config, finding, outage};
use plimsoll_kit::{Address, Tls};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use reqwest::{Certificate, ClientBuilder, Identity, redirect};

use crate::Auth;
use crate::client::escape;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const REQUEST_LIMIT: Duration = Duration::from_secs(120);

/// Dials the URL's host, whatever name the certificate must bear.
struct Host(String);

impl Resolve for Host {
    fn resolve(&self, _: Name) -> Resolving {
        let host = (self.0.clone(), 0);
        Box::pin(async { Ok(Box::new(tokio::net::lookup_host(host).await?) as Addrs) })
    }
}

/// The client, and what goes before each path.
pub(crate) fn build(address: &Address, tls: Option<&Tls>, auth: Auth) -> Result<(reqwest::Client, String)> {
    // A proxy or a redirect would take the rows and the password to a host that the config does not name.
    let mut builder = reqwest::Client::builder()
        .no_proxy()
        .redirect(redirect::Policy::none())
        .connect_timeout(CONNECT_LIMIT)
        .timeout(REQUEST_LIMIT)
        .default_headers(credentials(address, auth)?);
    let mut named = address.clone();
    if let Some(tls) = tls {
        if address.scheme != "https" {
            return Err(bad_config(
                "the sink has TLS settings, and a URL with no TLS",
                "begin the URL with https://",
            ));
        }
        builder = with_certificates(builder, tls)?;
        if let Some(name) = tls.server_name.as_ref().filter(|name| **name != address.host) {
            // The client would dial an address in place of the URL's host.
            let is_name = name.parse::<IpAddr>().is_err()
                && reqwest::Url::parse(&format!("https://{name}"))
                    .is_ok_and(|url| url.domain().is_some_and(|domain| domain.eq_ignore_ascii_case(name)));
            if !is_name {
                return Err(bad_config(
                    format!("server_name cannot be {name:?}"),
                    "give a DNS name that the certificate bears",
                ));
            }
            builder = builder.dns_resolver(Arc::new(Host(address.host.clone())));
            named.host.clone_from(name);
        }
    }
    let prefix =
        address.path.split('/').filter(|part| !part.is_empty()).map(|part| format!("/{}", escape(part)));
    let base = format!("{}://{named}{}", address.scheme, String::from_iter(prefix));
    Ok((builder.build().map_err(unusable)?, base))
}

fn with_certificates(mut builder: ClientBuilder, tls: &Tls) -> Result<ClientBuilder> {
    if let Some(pem) = tls.read_ca()? {
        let authorities = Certificate::from_pem_bundle(pem.as_bytes()).map_err(unusable)?;
        let bare = builder.tls_built_in_root_certs(false);
        builder = authorities.into_iter().fold(bare, ClientBuilder::add_root_certificate);
    }
    if let Some((certificate, key)) = tls.read_client()? {
        let identity = Identity::from_pem(format!("{certificate}\n{key}").as_bytes());
        builder = builder.identity(identity.map_err(unusable)?);
    }
    Ok(builder)
}

fn credentials(address: &Address, auth: Auth) -> Result<HeaderMap> {
    let pair = |user: &str, password: &str| STANDARD.encode(format!("{user}:{password}"));
    let text = match (auth, address.user.as_deref(), address.password.as_deref()) {
        (Auth::Basic, None, None) => return Ok(HeaderMap::new()),
        (Auth::Basic, Some(user), password) => format!("Basic {}", pair(user, password.unwrap_or_default())),
        (Auth::Basic, None, Some(_)) => {
            return Err(bad_config(
                "the sink URL has a password and no user",
                "add the user, or for an API key set auth = \"api_key\"",
            ));
        }
        (Auth::ApiKey, Some(id), Some(secret)) => format!("ApiKey {}", pair(id, secret)),
        (Auth::ApiKey, None, Some(encoded)) => format!("ApiKey {encoded}"),
        (Auth::ApiKey, _, None) => {
            return Err(bad_config(
                "the sink URL holds no API key",
                "write it as https://ID:SECRET@host:port or https://:ENCODED@host:port",
            ));
        }
    };
    let mut value = HeaderValue::from_str(&text)
        .map_err(|_| Address::refusal("sink", "https", "its API key holds a control character"))?;
    value.set_sensitive(true);
    Ok(HeaderMap::from_iter([(AUTHORIZATION, value)]))
}

fn unusable(why: reqwest::Error) -> Error {
    Tls::unusable(root_cause(&why))
}

fn root_cause(why: &reqwest::Error) -> String {
    let causes = std::iter::successors(Some(why as &dyn std::error::Error), |why| why.source());
    causes.last().map(ToString::to_string).unwrap_or_default()
}

/// The error for a request that got no whole answer.
pub(crate) fn failure(address: &Address, why: reqwest::Error) -> Error {
    let why = root_cause(&why.without_url());
    let cause = format!("cannot reach Elasticsearch at {address}: {why}");
    let no_tls = "the server offers no TLS: turn it on there, or begin the URL with http://";
    match Tls::remedy(&why).or(why.contains("corrupt message").then_some(no_tls)) {
        Some(remedy) => finding(cause, remedy),
        None => outage(cause)
            .with_remedy("check that it runs, the URL's port, and whether it wants http:// or https://"),
    }
}
