//! Watches the one job of `plimsoll sync`, as its `[monitor]` table asks.

use std::time::Duration;

use plimsoll_embed::{Error, ErrorKind, Result};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::endpoint::Endpoint;
use super::metrics::JobFigures;
use super::{Alarm, Token, Webhook};
use crate::config::Config;
use crate::report::{Report, State};
use crate::variables;

/// A job gives up at its first failure past `retry_seconds`, and that is told. One whose sink hangs meets none.
const GIVES_UP_WITHIN: Duration = Duration::from_secs(90);

/// Serves a job's metrics and fires its webhook, until it is dropped.
#[derive(Debug)]
pub struct Monitor {
    lag_limit: Option<Duration>,
    alarm: Option<(Alarm, Webhook)>,
    figures: watch::Sender<JobFigures>,
    server: JoinSet<()>,
}

impl Monitor {
    /// Begins to listen, if that is asked for. `last` is the report that the job's last run left.
    pub async fn start(config: &Config, last: &Report) -> Result<Self> {
        let settings = &config.monitor;
        let config_path = &config.path;
        let stem = || config_path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let name = settings.name.clone().unwrap_or_else(stem);
        let lag_limit = settings.lag_limit();
        let webhook =
            |url| Webhook::new("monitor.webhook", &variables::from_environment("monitor.webhook", url)?);
        let webhook = settings.webhook.as_deref().map(webhook).transpose()?;
        let mut alarm = webhook.clone().map(|webhook| (webhook.alarm(&name, None, last), webhook));
        if let Some((alarm, _)) = &mut alarm {
            alarm.report_outage_after(config.retry_for.saturating_add(GIVES_UP_WITHIN));
        }

        let mut first = JobFigures::from(last);
        first.state = State::Starting;
        let figures = watch::Sender::new(first);
        let mut server = JoinSet::new();
        if let Some(address) = settings.listen {
            let token = settings
                .token_file
                .as_ref()
                .map(|file| Token::read(&config_path.with_file_name("").join(file), address));
            let token = token.transpose()?;
            let listener = TcpListener::bind(address).await.map_err(|why| {
                Error::new(ErrorKind::Config, format!("cannot serve metrics on {address}: {why}"))
                    .with_remedy("set monitor.listen to an address of this machine, with a port that is free")
            })?;
            tracing::info!("serving /metrics and /healthz on {}", listener.local_addr().unwrap_or(address));
            server.spawn(
                Endpoint { name, lag_limit, token, webhook, figures: figures.subscribe() }.serve(listener),
            );
        }
        Ok(Self { lag_limit, alarm, figures, server })
    }

    /// Takes a report of the running job, and never waits. One of a stop is ignored, since the job may start again.
    pub fn observe(&mut self, report: &Report) {
        if !matches!(report.state, State::Stopped | State::Failed) {
            self.take(report);
        }
    }

    /// Takes the last report, and gives the webhook up to 10 s to hear of it.
    pub async fn finish(&mut self, report: &Report) {
        // Nothing says that the last run's end was delivered, so each run tells of its own.
        self.alarm.iter_mut().for_each(|(alarm, _)| alarm.forget_stop());
        self.take(report);
        if let Some((_, webhook)) = &self.alarm {
            webhook.flush().await;
        }
    }

    fn take(&mut self, report: &Report) {
        if !self.server.is_empty() {
            self.figures.send_replace(report.into());
        }
        if let Some((alarm, _)) = &mut self.alarm {
            alarm.observe(report, self.lag_limit);
        }
    }
}
