//! Calls on the REST API, and what its refusals mean.

use std::fmt;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use plimsoll_engine::{Error, ErrorKind, Result};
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
const PAUSE_MIN: Duration = Duration::from_millis(25);
const PAUSE_MAX: Duration = Duration::from_secs(5);
/// A server that stays too busy for this long counts as down.
const PAUSES_MAX: Duration = Duration::from_secs(60);

pub(crate) struct Client {
    http: reqwest::Client,
    base: String,
    address: Address,
}

pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) body: Vec<u8>,
}

/// Why the server refused a request, or one item of it.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Fault {
    #[serde(rename = "type", default)]
    pub(crate) kind: String,
    reason: Option<String>,
    caused_by: Option<Box<Fault>>,
}

/// Growing pauses, for a server that answers 429.
#[derive(Default)]
pub(crate) struct Backoff {
    paused: Duration,
}

/// One segment of a path.
pub(crate) fn escape(text: &str) -> impl fmt::Display {
    const SPECIAL: &percent_encoding::AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, SPECIAL)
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
    ) -> Result<Reply> {
        let failure = |why| connection::failure(&self.address, why);
        let mut request = self.http.request(method, format!("{}{path}", self.base));
        if !body.is_empty() {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        let mut response = request.send().await.map_err(failure)?;
        let mut reply = Reply { status: response.status().as_u16(), body: Vec::new() };
        while let Some(chunk) = response.chunk().await.map_err(failure)? {
            if reply.body.len() + chunk.len() > limit_bytes {
                return Ok(Reply { status: TOO_LARGE, body: Vec::new() });
            }
            reply.body.extend_from_slice(&chunk);
        }
        Ok(reply)
    }

    /// Sends a request until the server is not too busy for it. A `body` of null is none.
    pub(crate) async fn call(&self, method: Method, path: &str, body: &Value) -> Result<Reply> {
        let (body, mut backoff) =
            (if body.is_null() { String::new() } else { body.to_string() }, Backoff::default());
        loop {
            let reply = self.send(method.clone(), path, body.clone().into(), usize::MAX).await?;
            if reply.status != TOO_MANY {
                return Ok(reply);
            }
            backoff.pause(self, &reply.fault()).await?;
        }
    }

    /// The same, for a request that must succeed. `doing` follows the word "to".
    pub(crate) async fn ask(&self, method: Method, path: &str, body: &Value, doing: &str) -> Result<Value> {
        self.parse(&self.call(method, path, body).await?, doing)
    }

    /// The answer to a request that must have succeeded.
    pub(crate) fn parse<'a, T: Deserialize<'a>>(&self, reply: &'a Reply, doing: &str) -> Result<T> {
        if !(200..300).contains(&reply.status) {
            return Err(self.refusal(reply.status, &reply.fault(), doing));
        }
        serde_json::from_slice(&reply.body).map_err(|_| self.strange(doing))
    }

    pub(crate) fn strange(&self, doing: &str) -> Error {
        let cause = format!("when asked to {doing}, {} does not answer as {SYSTEM} does", self.address);
        Error::new(ErrorKind::Sink, cause).with_remedy("check the sink's URL")
    }

    pub(crate) fn refusal(&self, status: u16, fault: &Fault, doing: &str) -> Error {
        let cause = format!("{SYSTEM} at {} refuses to {doing}, with status {status}{fault}", self.address);
        let (kind, remedy) = match status {
            408 | TOO_MANY | 500.. => (ErrorKind::Outage, "look at the cluster's health and load"),
            // What was there a moment ago is gone. Opening the sink again shows what that means.
            NOT_FOUND if !fault.kind.is_empty() => {
                (ErrorKind::Outage, "leave the job's indexes and aliases alone")
            }
            401 => (ErrorKind::Sink, "check the user and password, or the API key, in the sink's URL"),
            403 if fault.to_string().contains("FORBIDDEN/8/") => (ErrorKind::Outage, UNBLOCK),
            403 if fault.kind == "cluster_block_exception" => (ErrorKind::Sink, "lift that block"),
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
        Error::new(ErrorKind::Outage, format!("in {SYSTEM} at {}, {what}", self.address))
            .with_remedy("look at the cluster's health, and at what else writes to it")
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

impl Reply {
    pub(crate) fn fault(&self) -> Fault {
        #[derive(Deserialize)]
        struct Refusal {
            error: Fault,
        }
        serde_json::from_slice(&self.body).map(|Refusal { error }| error).unwrap_or_default()
    }
}

impl Fault {
    /// The number that follows `lead` in the reason. A key that the reason quotes comes first, so the last counts.
    pub(crate) fn number_after(&self, lead: &str) -> Option<u64> {
        let (_, rest) = self.reason.as_ref()?.rsplit_once(lead)?;
        rest.split(|char: char| !char.is_ascii_digit()).next()?.parse().ok()
    }
}

/// On one line, and after a colon unless there is nothing to say.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = std::iter::successors(Some(self), |fault| fault.caused_by.as_deref());
        for text in faults.filter_map(|fault| fault.reason.as_ref()) {
            let line =
                text.chars().take(REASON_MAX_CHARS).map(|char| if char.is_control() { ' ' } else { char });
            write!(f, ": {}", String::from_iter(line))?;
        }
        Ok(())
    }
}

impl Backoff {
    pub(crate) async fn pause(&mut self, client: &Client, fault: &Fault) -> Result<()> {
        if self.paused >= PAUSES_MAX {
            return Err(client.refusal(TOO_MANY, fault, "take more work"));
        }
        let pause = self.paused.clamp(PAUSE_MIN, PAUSE_MAX);
        if pause == PAUSE_MAX {
            tracing::warn!("{SYSTEM} is too busy{fault}; trying again in {} s", pause.as_secs());
        }
        self.paused += pause;
        tokio::time::sleep(pause).await;
        Ok(())
    }
}
