//! What this source is given.

use std::path::PathBuf;

use plimsoll_engine::Result;
use plimsoll_kit::Tls;

use crate::server::network::{Account, Connector};
use crate::{Relays, Start};

/// The part of a job's settings that this source reads. `plimsoll_embed::Settings` describes each field.
#[derive(Default)]
#[expect(missing_docs, missing_debug_implementations, reason = "the URL holds the password")]
pub struct Settings {
    pub url: String,
    pub tables: Vec<String>,
    pub exclude: Vec<String>,
    pub tls: Option<Tls>,
    pub spill_dir: Option<PathBuf>,
    pub start: Start,
    pub accept_cascades: Vec<String>,
    pub accept_crashes: Vec<String>,
    pub accept_binlog_filter: bool,
    pub ignore_statements_on: Vec<String>,
    pub trust_swaps: Vec<String>,
    pub relays: Option<Relays>,
}

impl Settings {
    /// These tables of the server at `url`, over TLS if it offers that.
    pub fn new(url: impl Into<String>, tables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { url: url.into(), tables: tables.into_iter().map(Into::into).collect(), ..Self::default() }
    }

    /// The URL's `user@host:port`. Jobs share a relay only if they write it alike.
    pub fn account(&self) -> Result<String> {
        Account::account(&self.url)
    }

    pub(crate) fn connector(&self) -> Result<Connector> {
        Account::new(&self.url, self.tls.as_ref(), "source").map(Connector::over_tcp)
    }
}
