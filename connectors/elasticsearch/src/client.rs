//! Calls on the REST API, and what its refusals mean.

use std::fmt;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plimsoll_engine::{Backoff, Error, ErrorKind, Result};
use plimsoll_kit::sink::{finding, outage};
use plimsoll_kit::{Address, Target};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::Value;

use crate::{Auth, connection};

pub(crate) const SYSTEM: &str = "Elasticsearch";
pub(crate) const NOT_FOUND: u16 = 404;
pub(crate) const CONFLICT: u16 = 409;
pub(crate) const TOO_LARGE: u16 = 413;
pub(crate) const TOO_MANY: u16 = 429;

const GRANT: &str = "grant read, write and manage on the job's indexes, on their names followed by -*, and on Plimsoll-*; \
    in OpenSearch, also the cluster permission cluster_composite_ops";
const UNBLOCK: &str =
    "let the job that is rebuilding the index finish, or if there is none, unset index.blocks.write";

const REASON_MAX_CHARS: usize = 500;
const PAUSE_MAX: Duration = Duration::from_secs(5);
/// For a server that answers 429.
pub(crate) const BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), PAUSE_MAX);
/// A server that stays too busy for this long counts as down.
const PAUSES_MAX: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(crate) struct Client {
    http: reqwest::Client,
    base: String,
    address: Address,
}

pub(crate) struct Reply<'a> {
    client: &'a Client,
    /// Its method and path, for errors.
    request: String,
    pub(crate) status: u16,
    pub(crate) body: Vec<u8>,
}

/// Why the server refused a request, or one item of it.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct ServerError {
    #[serde(rename = "type", default)]
    pub(crate) kind: String,
    reason: Option<String>,
    caused_by: Option<Box<ServerError>>,
}

/// One segment of a path.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    const SPECIAL: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, SPECIAL)
}

/// The path of an index or an alias, followed by `rest`.
pub(crate) fn path(index: &str, rest: &str) -> String {
    format!("/{}{rest}", escape(index))
}

impl Client {
    pub(crate) fn new(target: &Target, auth: Auth) -> Result<Self> {
        let address = Address::parse(&target.url, "sink", &["https", "http"])?;
        let (http, base) = connection::build(&address, target.tls.as_ref(), auth)?;
        Ok(Self { http, base, address })
    }

    /// Sends a request once. An answer that is longer than `limit_bytes` has the status 413.
    pub(crate) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Vec<u8>,
        limit_bytes: usize,
    ) -> Result<Reply<'_>> {
        let failure = |why| connection::failure(&self.address, why);
        let request = format!("{method} {}", path.split('?').next().unwrap_or(path));
        let mut builder = self.http.request(method, format!("{}{path}", self.base));
        if !body.is_empty() {
            builder = builder.header(CONTENT_TYPE, "application/json").body(body);
        }
        let mut response = builder.send().await.map_err(failure)?;
        let mut reply = Reply { client: self, request, status: response.status().as_u16(), body: Vec::new() };
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            if reply.body.len() + chunk.len() > limit_bytes {
                return Ok(Reply { status: TOO_LARGE, body: Vec::new(), ..reply });
            }
            reply.body.extend_from_slice(&chunk);
        }
        Ok(reply)
    }

    /// Sends a request until the server is not too busy for it. A `body` of null is none.
    pub(crate) async fn call_within(
        &self,
        method: Method,
        path: &str,
        body: &Value,
        limit_bytes: usize,
    ) -> Result<Reply<'_>> {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        let mut backoff = BACKOFF;
        loop {
            let reply = self.send(method.clone(), path, body.clone().into(), limit_bytes).await?;
            if reply.status != TOO_MANY {
                return Ok(reply);
            }
            self.pause(&mut backoff, &reply.error()).await?;
        }
    }

    /// The same, for an answer of any length.
    pub(crate) async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Reply<'_>> {
        self.call_within(method, path, body, usize::MAX).await
    }

    /// This and the next are for requests that must succeed.
    pub(crate) async fn post(&self, path: &str, body: &Value) -> Result<Value> {
        self.call(Method::POST, path, body).await?.parse()
    }

    pub(crate) async fn put(&self, path: &str, body: &Value) -> Result<Value> {
        self.call(Method::PUT, path, body).await?.parse()
    }

    /// Waits for a server that is too busy.
    pub(crate) async fn pause(&self, backoff: &mut Backoff, why: &ServerError) -> Result<()> {
        if backoff.total() >= PAUSES_MAX {
            return Err(self.refusal(TOO_MANY, why, "more work"));
        }
        let pause = backoff.next_delay();
        if pause == PAUSE_MAX {
            tracing::warn!("{SYSTEM} is too busy{why}; trying again in {} s", pause.as_secs());
        }
        tokio::time::sleep(pause).await;
        Ok(())
    }

    pub(crate) fn refusal(&self, status: u16, error: &ServerError, what: &str) -> Error {
        let cause = format!("{SYSTEM} at {} refuses {what}, with status {status}{error}", self.address);
        let (kind, remedy) = match status {
            408 | TOO_MANY | 500.. => (ErrorKind::Outage, "look at the cluster's health and load"),
            // What was there a moment ago is gone. Opening the sink again shows what that means.
            NOT_FOUND if !error.kind.is_empty() => {
                (ErrorKind::Outage, "leave the job's indexes and aliases alone")
            }
            401 => (ErrorKind::Sink, "check the user and password, or the API key, in the sink's URL"),
            403 if error.to_string().contains("FORBIDDEN/8/") => (ErrorKind::Outage, UNBLOCK),
            403 if error.kind == "cluster_block_exception" => (ErrorKind::Sink, "lift that block"),
            403 => (ErrorKind::Sink, GRANT),
            300..=308 | NOT_FOUND => (ErrorKind::Sink, "check the sink's URL"),
            _ => (ErrorKind::Sink, "correct that in the cluster"),
        };
        Error::new(kind, cause).with_remedy(remedy)
    }

    pub(crate) fn blocked(&self, index: &str) -> Error {
        self.outage(format_args!("the index {index} takes no writes")).with_remedy(UNBLOCK)
    }

    pub(crate) fn outage(&self, what: impl fmt::Display) -> Error {
        outage(format!("in {SYSTEM} at {}, {what}", self.address))
            .with_remedy("look at the cluster's health, and at what else writes to it")
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Reply<'_> {
    /// The answer to a request that must have succeeded.
    pub(crate) fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        if !(200..300).contains(&self.status) {
            return Err(self.client.refusal(self.status, &self.error(), &self.request));
        }
        serde_json::from_slice(&self.body).map_err(|_| self.unexpected())
    }

    pub(crate) fn unexpected(&self) -> Error {
        let cause = format!("{} does not answer {} as {SYSTEM} does", self.client.address, self.request);
        finding(cause, "check the sink's URL")
    }

    pub(crate) fn error(&self) -> ServerError {
        let body: Value = serde_json::from_slice(&self.body).unwrap_or_default();
        ServerError::deserialize(&body["error"]).unwrap_or_default()
    }
}

impl ServerError {
    /// The number that follows `prefix` in the reason. A key that the reason quotes comes first, so the last counts.
    pub(crate) fn number_after(&self, prefix: &str) -> Option<u64> {
        let (_, rest) = self.reason.as_ref()?.rsplit_once(prefix)?;
        rest.split(|char: char| !char.is_ascii_digit()).next()?.parse().ok()
    }
}

/// On one line, and after a colon unless there is nothing to say.
impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors = std::iter::successors(Some(self), |error| error.caused_by.as_deref());
        for text in errors.filter_map(|error| error.reason.as_ref()) {
            let line =
                text.chars().take(REASON_MAX_CHARS).map(|char| if char.is_control() { ' ' } else { char });
            write!(f, ": {}", String::from_iter(line))?;
        }
        Ok(())
    }
}
