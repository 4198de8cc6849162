//! Picks a job's source by the scheme of its URL. A new kind of source is a variant of each enum here, and no caller changes.

use std::path::PathBuf;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use plimsoll_columns::lineage::ReadLineage;
use plimsoll_columns::{Columns, Rules, Screened};
use plimsoll_engine::run::{self, Clock, Options};
use plimsoll_engine::{Handle, Result, Sink, Store};
use plimsoll_kit::Address;
use plimsoll_mysql::MySqlSource;
pub use plimsoll_mysql::decode_reproduction;

use crate::{Findings, Relay, RelayStatus, Settings};

/// A job's settings, as the source that its URL names takes them.
enum SourceSettings {
    MySql(plimsoll_mysql::Settings),
}

impl Settings {
    fn for_source(&self) -> Result<SourceSettings> {
        Address::parse(&self.url, "source", &["mysql", "mariadb"])?;
        let own = self.clone();
        Ok(SourceSettings::MySql(plimsoll_mysql::Settings {
            url: own.url,
            tables: own.tables,
            exclude: own.exclude,
            tls: own.tls,
            spill_dir: own.spill_dir,
            start: own.start,
            accept_cascades: own.accept_cascades,
            accept_crashes: own.accept_crashes,
            accept_binlog_filter: own.accept_binlog_filter,
            ignore_statements_on: own.ignore_statements_on,
            trust_swaps: own.trust_swaps,
            relays: own.relays.map(|relays| relays.0),
        }))
    }

    /// The URL's `user@host:port`. Jobs share a relay only if they write it alike.
    #[doc(hidden)]
    pub fn account(&self) -> Result<String> {
        match self.for_source()? {
            SourceSettings::MySql(settings) => settings.account(),
        }
    }
}

/// Jobs whose [`Settings::relays`] are these share one binlog connection and one pool of other connections for each host,
/// port, user and TLS setting.
#[derive(Clone, Debug)]
pub struct Relays(plimsoll_mysql::Relays);

impl Relays {
    /// Each log is kept within `max_bytes`, unless one compressed transaction or one event is larger.
    pub fn new(folder: impl Into<PathBuf>, max_bytes: u64) -> Self {
        Self(plimsoll_mysql::Relays::new(folder, max_bytes))
    }

    /// The relay of this server, which is started on the current tokio runtime if need be. Keep it while a job is stopped,
    /// and that job can resume from a position that the server has purged.
    pub fn keep(&self, settings: &Settings) -> Result<Relay> {
        match settings.for_source()? {
            SourceSettings::MySql(settings) => self.0.keep(&settings),
        }
    }

    /// Those that are in use, by their source.
    pub fn status(&self) -> Vec<RelayStatus> {
        self.0.status()
    }

    /// Removes the logs that have been out of use since the last call.
    pub fn sweep(&self) {
        self.0.sweep();
    }
}

pub(crate) enum AnySource {
    MySql(MySqlSource),
}

impl AnySource {
    /// Checks the settings, and does not connect.
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        match settings.for_source()? {
            SourceSettings::MySql(settings) => MySqlSource::new(&settings).map(Self::MySql),
        }
    }

    /// Checks the patterns, for this kind of source.
    pub(crate) fn rules(&self, columns: &Columns) -> Result<Arc<Rules>> {
        match self {
            Self::MySql(_) => Rules::new(columns, MySqlSource::definitions),
        }
    }

    /// Looks at the server's settings, and at how long it keeps its log.
    pub(crate) async fn inspect_server(&self) -> Findings {
        match self {
            Self::MySql(source) => source.inspect_server().await,
        }
    }

    /// Looks at the server, the account and the tables, but not at the columns that `rules` exclude.
    pub(crate) async fn inspect(&self, rules: &Arc<Rules>) -> Findings {
        match self {
            Self::MySql(source) => source.inspect_without(&|whole| rules.excluded(whole)).await,
        }
    }

    /// Makes a job that reads this source, with the columns that `rules` hide taken out.
    pub(crate) fn job(
        self,
        rules: Arc<Rules>,
        store: impl Store,
        sink: impl Sink,
        clock: impl Clock + Clone,
        options: Options,
    ) -> (Handle, BoxFuture<'static, ()>) {
        match self {
            Self::MySql(source) => {
                let (handle, job) =
                    run::job(Screened::new(source, rules, clock.clone()), store, sink, clock, options);
                (handle, job.boxed())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Job;

    #[test]
    fn every_use_of_the_settings_goes_by_the_scheme() {
        let settings = |scheme| Settings::new(format!("{scheme}://cdc@127.0.0.1:1"), ["a.b"]);
        for scheme in ["mysql", "mariadb"] {
            Job::new(settings(scheme)).check_settings().unwrap();
            assert_eq!(settings(scheme).account().unwrap(), "cdc@127.0.0.1:1");
        }
        let other = settings("oracle");
        let kept = Relays::new("unused", 1).keep(&other).map(drop);
        for refused in [kept, other.account().map(drop), Job::new(other).check_settings()] {
            assert!(refused.unwrap_err().cause().contains("does not begin with mysql://"));
        }
    }
}
