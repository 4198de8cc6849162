//! The server as the `plimsoll` command uses it.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Result, Table};
use plimsoll_kit::{Destination, Report, Target};

use crate::link::Endpoint;
use crate::options::Rules;
use crate::registry::{Record, Registry};
use crate::search::Search;
use crate::server::Server;
use crate::shape::Shape;
use crate::{Options, RedisSink, RedisView, ledger};

/// One database of a Redis server.
#[derive(Debug)]
pub struct Redis {
    endpoint: Arc<Endpoint>,
    rules: Arc<Rules>,
}

impl Redis {
    async fn inspect(&self, job: u64, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
        let mut link = self.endpoint.connect().await?;
        let server = Server::read(&mut link).await?;
        server.check_kind()?;
        server.check_primary()?;
        server.check_rights(&mut link).await?;
        report.version = Some(server.version());
        report.problems.extend(server.check_eviction().err());
        report.warnings.extend(server.warnings(&mut link).await?);

        let (mut registry, mut sought) = (Registry::read(&mut link, job).await?, Vec::new());
        // The job drops the tables that it is told to before it claims keys for new ones.
        let mut gone = BTreeSet::from_iter(registry.names());
        gone.retain(|name| self.rules.drop_removed.iter().any(|pattern| pattern.matches(name)));
        for table in tables {
            gone.remove(&table.name);
        }
        let freed = gone.iter().filter_map(|name| registry.remove(name)).flatten().collect();
        for table in tables {
            let Ok(layout) = self.rules.layout(table) else { continue };
            let old = registry.find(&table.name).map(|old| old.layout.clone());
            // The source may have moved columns since the job's last batch.
            let is_same = old.as_ref().is_some_and(|old| {
                (old.to_string(), &old.place, old.format)
                    == (layout.to_string(), &layout.place, layout.format)
            });
            if is_same {
                continue;
            }
            report.warnings.extend(old.and_then(|old| layout.check_unmoved(&old, &table.name).err()));
            let record = Record::new(job, &table.name, layout.clone());
            let sets = record.sets();
            match registry.claim(record, self.rules.replaces()) {
                Ok(_) if self.rules.replaces() => {}
                Ok(_) => sought.push((Shape::new(table, layout, Vec::new()), sets)),
                Err(error) => report.problems.push(error),
            }
        }
        let (mut search, mut named) = (Search::new(sought).without(freed), BTreeSet::new());
        while let Some(page) = search.next(&mut link).await? {
            let first =
                page.iter().filter(|found| !found.is_own() && named.insert(found.shape.table.name.clone()));
            report.problems.extend(first.map(|found| found.refusal()));
        }
        Ok(())
    }
}

impl Destination for Redis {
    type Options = Options;
    type Sink = RedisSink;
    type View = RedisView;

    fn new(target: Target, options: Options) -> Result<Self> {
        Ok(Self {
            endpoint: Arc::new(Endpoint::new(&target)?),
            rules: Arc::new(Rules::new(&target, &options)?),
        })
    }

    fn sink(&self) -> RedisSink {
        RedisSink::new(Arc::clone(&self.endpoint), Arc::clone(&self.rules))
    }

    async fn check(&self, job: Option<u64>, tables: &[Arc<Table>]) -> Report {
        let mut report = Report::default();
        let outcome = self.inspect(job.unwrap_or_default(), tables, &mut report).await;
        report.problems.extend(outcome.err());
        report.problems.extend(tables.iter().filter_map(|table| self.rules.layout(table).err()));
        for pattern in self.rules.patterns() {
            if !tables.is_empty() && !tables.iter().any(|table| pattern.matches(&table.name)) {
                let cause = format!("the [[sink.table]] from {:?} matches no captured table", pattern.text());
                report
                    .warnings
                    .push(Error::new(ErrorKind::Config, cause).with_remedy("correct it or remove it"));
            }
        }
        report
    }

    async fn view(&self, job: u64) -> Result<RedisView> {
        let mut link = self.endpoint.connect().await?;
        Server::read(&mut link).await?.check_kind()?;
        let (held, _) = ledger::peek(&mut link, job).await?;
        Ok(RedisView { link, rules: Arc::clone(&self.rules), job, held })
    }
}
