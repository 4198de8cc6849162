//! The server as the `plimsoll` command uses it.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_engine::{Guarantee, ReadBack, Result, SinkInfo, Table};
use plimsoll_kit::sink::bad_config;
use plimsoll_kit::{Destination, Report, Target, View};

use crate::options::Config;
use crate::registry::Registry;
use crate::search::Search;
use crate::server::Server;
use crate::{Options, RedisSink, read_back};

/// One database of a Redis server.
#[derive(Debug)]
pub struct Redis(Arc<Config>);

impl Destination for Redis {
    type Options = Options;
    type Sink = RedisSink;

    fn new(target: Target, options: Options) -> Result<Self> {
        Ok(Self(Arc::new(Config::new(&target, &options)?)))
    }

    fn sink(&self) -> RedisSink {
        // No update need be rewritten: each has both images, and so both keys, and they come in an order that the source's
        // unique indexes allowed.
        let info = SinkInfo::new("redis", Guarantee::ExactlyOnce).volatile().reads_back(ReadBack::Rows);
        RedisSink::new(Arc::clone(&self.0), self.0.routes.clone(), info)
    }

    async fn survey(&self, job: Option<u64>, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
        report.problems.extend(tables.iter().filter_map(|table| self.0.layout(table).err()));
        for pattern in self.0.patterns() {
            if !tables.is_empty() && !tables.iter().any(|table| pattern.matches(&table.name)) {
                let cause = format!("the [[sink.table]] from {:?} matches no captured table", pattern.text());
                report.warnings.push(bad_config(cause, "correct it or remove it"));
            }
        }
        check_server(&self.0, job.unwrap_or_default(), tables, report).await
    }

    async fn view(&self, job: u64) -> Result<View> {
        read_back::view(Arc::clone(&self.0), job).await
    }
}

/// Checks the server's settings, and tries the tables' claims on a registry that is never saved.
async fn check_server(config: &Config, job: u64, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
    let connection = config.endpoint.connect().await?;
    let server = Server::read(&connection).await?;
    server.check_primary()?;
    server.check_rights(&connection).await?;
    report.version = Some(server.version());
    report.problems.extend(server.check_eviction().err());
    report.warnings.extend(server.warnings(&connection).await?);

    let mut registry = Registry::read(&connection, job, config.existing).await?;
    // The job drops the tables that it is told to before it claims keys for new ones.
    let captured = BTreeSet::from_iter(tables.iter().map(|table| &table.name));
    let mut dropped = Vec::from_iter(registry.records().map(|record| record.name.clone()));
    dropped.retain(|name| !captured.contains(name) && config.drop_removed.matches(name));
    let freed = dropped.iter().flat_map(|name| registry.remove(name)).collect();
    let mut new_tables = Vec::new();
    for table in tables {
        let Ok(layout) = config.layout(table) else { continue };
        if let Some(old) = registry.find(&table.name).map(|old| &old.layout) {
            // The source may have moved columns since the job's last batch.
            if old.to_string() == layout.to_string()
                && old.place == layout.place
                && old.format == layout.format
            {
                continue;
            }
            report.warnings.extend(layout.check_unmoved(old, &table.name).err());
        }
        match registry.claim(&table.name, layout) {
            Ok(_) if config.replaces() => {}
            Ok(_) => new_tables.push(registry.codec(table, config)?),
            Err(error) => report.problems.push(error),
        }
    }
    let mut search = Search::new(new_tables, freed);
    let mut reported = BTreeSet::new();
    while let Some(page) = search.next(&connection).await? {
        let first =
            page.iter().filter(|found| !found.is_own() && reported.insert(found.codec.table.name.clone()));
        report.problems.extend(first.filter_map(|found| found.check_may_take(config.existing).err()));
    }
    Ok(())
}
