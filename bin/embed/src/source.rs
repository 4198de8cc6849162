//! Picks a job's source by the scheme of its URL. A new kind of source is a variant here, and no caller changes.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use plimsoll_engine::run::{self, Clock, Options};
use plimsoll_engine::{Handle, Result, Sink, Store};
use plimsoll_kit::Address;
use plimsoll_mysql::MySqlSource;
pub use plimsoll_mysql::decode_reproduction;

use crate::columns::{Rules, Screened};
use crate::{Findings, Settings};

pub(crate) enum AnySource {
    MySql(MySqlSource),
}

impl AnySource {
    /// Checks the settings, and does not connect.
    pub(crate) fn new(settings: &Settings) -> Result<Self> {
        let address = Address::parse(&settings.url, "source", &["mysql", "mariadb"])?;
        match &*address.scheme {
            "mysql" | "mariadb" => MySqlSource::new(settings).map(Self::MySql),
            scheme => unreachable!("{scheme} is allowed above, but has no source"),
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
        clock: impl Clock,
        options: Options,
    ) -> (Handle, BoxFuture<'static, ()>) {
        match self {
            Self::MySql(source) => {
                let (handle, job) = run::job(Screened::new(source, rules), store, sink, clock, options);
                (handle, job.boxed())
            }
        }
    }
}
