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
pub(super) struct DeliveryCounts {
    pub(super) delivered: u64,
    pub(super) failed: u64,
    /// For want of room in the queue.
    pub(super) dropped: u64,
    waiting: usize,
    is_flushing: bool,
}

struct QueuedEvent {
    /// For the log.
    subject: String,
    body: Vec<u8>,
    queued_at: Instant,
}

/// Where events go. Clones share one queue.
#[derive(Clone, Debug)]
pub struct Webhook {
    queue: mpsc::Sender<QueuedEvent>,
    counts: watch::Sender<DeliveryCounts>,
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
        let (queue, events) = mpsc::channel(QUEUE_EVENTS);
        let counts = watch::Sender::default();
        tokio::spawn(WebhookSender { client, url, counts: counts.clone() }.run(events));
        Ok(Self { queue, counts })
    }

    /// Begins to watch a job. If `last` says that it was stopped, that is taken as told, and its recovery will be.
    pub fn alarm(&self, job: &str, node: Option<&str>, last: &Report) -> Alarm {
        Alarm::new(self.clone(), job, node, last)
    }

    /// Waits until every queued event is delivered or refused, for at most 10 s. Call it before the process ends.
    pub async fn flush(&self) {
        self.counts.send_modify(|counts| counts.is_flushing = true);
        if timeout(FLUSH_FOR, self.counts.subscribe().wait_for(|counts| counts.waiting == 0)).await.is_err() {
            let left = self.counts().waiting;
            let seconds = FLUSH_FOR.as_secs();
            tracing::warn!("gave up on the webhook after {seconds} s; events not delivered: {left}");
        }
    }

    pub(super) fn send(&self, subject: String, body: Vec<u8>) {
        match self.queue.try_reserve() {
            Ok(permit) => {
                self.counts.send_modify(|counts| counts.waiting += 1);
                permit.send(QueuedEvent { subject, body, queued_at: Instant::now() });
            }
            Err(_) => {
                self.counts.send_modify(|counts| counts.dropped += 1);
                tracing::warn!(
                    "the webhook is not told that {subject}: {QUEUE_EVENTS} events wait for it already"
                );
            }
        }
    }

    pub(super) fn counts(&self) -> DeliveryCounts {
        *self.counts.borrow()
    }
}

struct Failure {
    why: String,
    is_transient: bool,
}

struct WebhookSender {
    client: Client,
    url: Url,
    counts: watch::Sender<DeliveryCounts>,
}

impl WebhookSender {
    async fn run(self, mut events: mpsc::Receiver<QueuedEvent>) {
        while let Some(event) = events.recv().await {
            let outcome = self.deliver(&event).await;
            if let Err(Failure { why, .. }) = &outcome {
                tracing::warn!("the webhook is not told that {}: {why}", event.subject);
            }
            self.counts.send_modify(|counts| {
                counts.waiting -= 1;
                *if outcome.is_ok() { &mut counts.delivered } else { &mut counts.failed } += 1;
            });
        }
    }

    async fn deliver(&self, event: &QueuedEvent) -> Result<(), Failure> {
        let mut backoff = Backoff::new(FIRST_PAUSE, LONGEST_PAUSE);
        let mut counts = self.counts.subscribe();
        loop {
            let pause = backoff.next_delay();
            match self.post(event).await {
                Err(Failure { why, is_transient: true }) if event.queued_at.elapsed() < RETRY_FOR => {
                    if pause == FIRST_PAUSE {
                        tracing::warn!("trying again to tell the webhook that {}: {why}", event.subject);
                    }
                }
                outcome => return outcome,
            }
            sleep(FIRST_PAUSE).await;
            // A process that is ending has no time for a long pause.
            drop(timeout(pause - FIRST_PAUSE, counts.wait_for(|counts| counts.is_flushing)).await);
        }
    }

    async fn post(&self, event: &QueuedEvent) -> Result<(), Failure> {
        let request = self.client.post(self.url.clone()).header(header::CONTENT_TYPE, "application/json");
        let answer = request.body(event.body.clone()).send().await;
        let status = answer.map_err(|error| Failure { why: describe(&error), is_transient: true })?.status();
        if status.is_success() {
            return Ok(());
        }
        let is_busy = matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS);
        let aside = if status.is_redirection() { ", and no redirect is followed" } else { "" };
        Err(Failure {
            why: format!("it answered {status}{aside}"),
            is_transient: is_busy || status.is_server_error(),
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
        assert_eq!((webhook.counts().waiting, webhook.counts().dropped), (QUEUE_EVENTS, 3));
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
