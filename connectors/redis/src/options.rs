//! The sink's own keys in the config, and what they say about each table.

use std::sync::atomic::AtomicBool;

use plimsoll_engine::run::TableFilter;
use plimsoll_engine::{Result, Table};
use plimsoll_kit::sink::bad_config;
use plimsoll_kit::{Existing, Pattern, Routes, Target};
use serde::{Deserialize, Serialize};

use crate::connection::Endpoint;
use crate::layout::Layout;
use crate::template::Template;

const STEP_KEYS: usize = 10_000;

/// What a key holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// A hash with a field for each column that is not NULL.
    #[default]
    Hash,
    /// A string with a JSON object, encoded as in the changelog.
    Json,
}

/// The keys of `[sink]` that only Redis has.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// The template of a row's key. By default the table's name after the routes, its origin if that is part of the key, and its key.
    pub key: Option<String>,
    /// What a key holds.
    pub format: Format,
    /// About how many keys one script may change, while the server serves nobody else. By default 10,000.
    pub step_keys: Option<usize>,
    /// Other choices for some tables. The first that matches a table counts.
    pub table: Vec<TableOptions>,
}

/// One `[[sink.table]]`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct TableOptions {
    /// A pattern of the source's tables, as `database.table`.
    pub from: String,
    /// In place of [`Options::key`].
    pub key: Option<String>,
    /// In place of [`Options::format`].
    pub format: Option<Format>,
}

/// The sink's settings, checked.
#[derive(Debug)]
pub struct Config {
    pub(crate) endpoint: Endpoint,
    /// Whether a run has found a primary there.
    pub(crate) has_reached_primary: AtomicBool,
    pub(crate) existing: Existing,
    pub(crate) step_keys: usize,
    pub(crate) drop_removed: TableFilter,
    pub(crate) routes: Routes,
    key: Option<Template>,
    format: Format,
    tables: Vec<(Pattern, Option<Template>, Option<Format>)>,
}

impl Config {
    pub(crate) fn new(target: &Target, options: &Options) -> Result<Self> {
        let step_keys = options.step_keys.unwrap_or(STEP_KEYS);
        if step_keys == 0 {
            return Err(bad_config(
                "the sink's step_keys is 0",
                format_args!("make it at least 1, or leave it out for {STEP_KEYS}"),
            ));
        }
        let parse = |key: &Option<String>| key.as_deref().map(Template::parse).transpose();
        let tables =
            options.table.iter().map(|own| Ok((Pattern::new(&own.from)?, parse(&own.key)?, own.format)));
        Ok(Self {
            endpoint: Endpoint::new(target)?,
            has_reached_primary: AtomicBool::new(false),
            existing: target.existing,
            step_keys,
            drop_removed: target.drop_removed()?,
            routes: target.routes.clone(),
            key: parse(&options.key)?,
            format: options.format,
            tables: tables.collect::<Result<_>>()?,
        })
    }

    /// Whether keys that no job wrote may be overwritten and removed.
    pub(crate) fn replaces(&self) -> bool {
        self.existing != Existing::Refuse
    }

    pub(crate) fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        self.tables.iter().map(|(pattern, ..)| pattern)
    }

    pub(crate) fn layout(&self, table: &Table) -> Result<Layout> {
        let own = self.tables.iter().find(|(pattern, ..)| pattern.matches(&table.name));
        let format = own.and_then(|(.., format)| *format).unwrap_or(self.format);
        let place = self.routes.place(&table.name);
        let default = Template::default_for(&place);
        let template = own.and_then(|(_, key, _)| key.as_ref()).or(self.key.as_ref()).unwrap_or(&default);
        Ok(Layout { segments: template.bind(table, &place)?, place, format })
    }
}
