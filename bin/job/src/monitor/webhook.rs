//! Delivers events to the operator's URL, in order, from one task that no job waits for.
//!
//! Such a URL is often the only credential that its receiver asks for, so no part of it goes into a message.

use std::error::Error as _;
use std::path::Path;
use std::time::Duration;
use std::{fmt, io};

use plimsoll_embed::{Error, ErrorKind, Result};
use plimsoll_engine::Backoff;
use reqwest::{Client, StatusCode, Url, header, redirect};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use super::Alarm;
use crate::report::Report;

/// Enough for every job of a large node to fail at once.
const QUEUE_EVENTS: usize = 4096;
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// It runs from when the event was queued, so that a backlog does not multiply it.
const RETRY_FOR: Duration = Duration::from_secs(300);
const FLUSH_FOR: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub(super) delivered: u64,
    pub(super) failed: u64,
    /// For want of room in the queue.
    pub(super) dropped: u64,
    waiting: usize,
    is_flushing: bool,
}

struct Letter {
    /// For the log.
    subject: String,
    body: Vec<u8>,
    queued_at: Instant,
}

/// Where events go. Clones share one queue.
#[derive(Clone, Debug)]
pub struct Webhook {
    queue: mpsc::Sender<Letter>,
    tally: watch::Sender<Tally>,
}

impl Webhook {
    /// Reads its URL from a file. It needs a tokio runtime.
    pub fn from_file(path: &Path) -> Result<Self> {
        Self::new(&format!("the webhook in {}", path.display()), &super::read_secret("webhook", path)?)
    }

    /// Messages call the URL `what`.
    pub(super) fn new(what: &str, url: &str) -> Result<Self> {
        let refuse = |why: &dyn fmt::Display| {
            Error::new(ErrorKind::Config, format!("{what} is not a URL that can be posted to: {why}"))
                .with_remedy("give one URL that begins with https:// or http://")
        };
        // The parser would drop a line break, and so join two URLs into one.
        if url.trim().contains(char::is_whitespace) {
            return Err(refuse(&"it holds a blank or a line break"));
        }
        let url = Url::parse(url).map_err(|why| refuse(&why))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(refuse(&"it has another scheme"));
        }
        // A proxy or a redirect would take the event to a host that the operator did not name.
        let client = Client::builder()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .timeout(ANSWER_WITHIN)
            .user_agent(concat!("plimsoll/", env!("CARGO_PKG_VERSION")))
            .build()
            .map_err(|why| Error::new(ErrorKind::State, format!("cannot set the webhook up: {why}")))?;
        let ((queue, letters), tally) = (mpsc::channel(QUEUE_EVENTS), watch::Sender::default());
        tokio::spawn(Courier { client, url, tally: tally.clone() }.run(letters));
        Ok(Self { queue, tally })
    }

    /// Begins to watch a job. If `last` says that it was stopped, that is taken as told, and its recovery will be.
    pub fn alarm(&self, job: &str, node: Option<&str>, last: &Report) -> Alarm {
        Alarm::new(self.clone(), job, node, last)
    }

    /// Waits until every queued event is delivered or refused, for at most 10 s. Call it before the process ends.
    pub async fn flush(&self) {
        self.tally.send_modify(|tally| tally.is_flushing = true);
        if timeout(FLUSH_FOR, self.tally.subscribe().wait_for(|tally| tally.waiting == 0)).await.is_err() {
            let (left, seconds) = (self.tally().waiting, FLUSH_FOR.as_secs());
            tracing::warn!("gave up on the webhook after {seconds} s; events not delivered: {left}");
        }
    }

    pub(super) fn send(&self, subject: String, body: Vec<u8>) {
        match self.queue.try_reserve() {
            Ok(place) => {
                self.tally.send_modify(|tally| tally.waiting += 1);
                place.send(Letter { subject, body, queued_at: Instant::now() });
            }
            Err(_) => {
                self.tally.send_modify(|tally| tally.dropped += 1);
                tracing::warn!(
                    "the webhook is not told that {subject}: {QUEUE_EVENTS} events wait for it already"
                );
            }
        }
    }

    pub(super) fn tally(&self) -> Tally {
        *self.tally.borrow()
    }
}

struct Failure {
    why: String,
    may_pass: bool,
}

struct Courier {
    client: Client,
    url: Url,
    tally: watch::Sender<Tally>,
}

impl Courier {
    async fn run(self, mut letters: mpsc::Receiver<Letter>) {
        while let Some(letter) = letters.recv().await {
            let outcome = self.deliver(&letter).await;
            if let Err(Failure { why, .. }) = &outcome {
                tracing::warn!("the webhook is not told that {}: {why}", letter.subject);
            }
            self.tally.send_modify(|tally| {
                tally.waiting -= 1;
                *if outcome.is_ok() { &mut tally.delivered } else { &mut tally.failed } += 1;
            });
        }
    }

    async fn deliver(&self, letter: &Letter) -> Result<(), Failure> {
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let mut tally = self.tally.subscribe();
        loop {
            let pause = backoff.next_delay();
            match self.post(letter).await {
                Err(Failure { why, may_pass: true }) if letter.queued_at.elapsed() < RETRY_FOR => {
                    if pause == FIRST_PAUSE {
                        tracing::warn!("trying again to tell the webhook that {}: {why}", letter.subject);
                    }
                }
                outcome => return outcome,
            }
            sleep(FIRST_PAUSE).await;
            // A process that is ending has no time for a long pause.
            drop(timeout(pause - FIRST_PAUSE, tally.wait_for(|tally| tally.is_flushing)).await);
        }
    }

    async fn post(&self, letter: &Letter) -> Result<(), Failure> {
        let request = self.client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/json");
        let answer = request.body(letter.body.clone()).send().await;
        let status = answer.map_err(|error| Failure { why: describe(&error), may_pass: true })?.status();
        if status.is_success() {
            return Ok(());
        }
        let is_busy = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let aside = if status.is_redirection() { ", and no redirect is followed" } else { "" };
        Err(Failure {
            why: format!("it answered {status}{aside}"),
            may_pass: is_busy || status.is_server_error(),
        })
    }
}

/// The client's own words would quote the URL or its host.
fn describe(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let kind = causes.filter_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind).next();
    match kind {
        _ if error.is_timeout() => format!("it did not answer within {} s", ANSWER_WITHIN.as_secs()),
        Some(io::ErrorKind::ConnectionRefused) => "the connection was refused".to_owned(),
        _ if error.is_connect() => {
            "no connection could be made; check its host name and certificate".to_owned()
        }
        _ => "the connection ended without an answer".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_full_queue_drops_events_and_waits_for_nothing() {
        let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let webhook = Webhook::new("it", &format!("http://{}", silent.local_addr().unwrap())).unwrap();
        (0..QUEUE_EVENTS + 3).for_each(|_| webhook.send(String::new(), Vec::new()));
        assert_eq!((webhook.tally().waiting, webhook.tally().dropped), (QUEUE_EVENTS, 3));
    }

    #[test]
    fn a_bad_url_is_not_quoted() {
        for url in
            ["", "secret", "secret://127.0.0.1", "http://127.0.0.1:secret", "http://127.0.0.1/\nsecret"]
        {
            let error = Webhook::new("it", url).unwrap_err();
            assert!(error.kind() == ErrorKind::Config && !error.to_string().contains("secret"), "{error}");
        }
    }
}
