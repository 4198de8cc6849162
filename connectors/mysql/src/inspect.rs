//! Runs the checks that a job meets as it starts, and goes on past each refusal so as to list them all.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use mysql_async::{BinlogStreamRequest, Conn};
use plimsoll_columns::lineage::ReadLineage;
use plimsoll_engine::source::{Action, Described, FollowCascades, ReadSchemas, Scope};
use plimsoll_engine::{Error, ErrorKind, Result, Table, TableName};

use crate::ddl::Notes;
use crate::server::{Flavor, Server, checks};
use crate::{MySqlSource, Retention, sql};

const SERVER_LIMIT: Duration = Duration::from_secs(30);
const TABLES_LIMIT: Duration = Duration::from_secs(600);
/// How the remedy for any refused statement ends.
const ANY_ACCOUNT: &str = " TO ...";
/// About what a kept row takes beside its values, and what each of its index entries takes.
const KEPT_ENTRY_BYTES: u64 = 32;

type Excluded<'a> = &'a (dyn Fn(&Arc<Table>) -> Vec<usize> + Sync);

/// What a look at a server found. Each problem and warning has the SQL or setting that fixes it as its remedy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// What a job cannot start with.
    pub problems: Vec<Error>,
    /// What it can, at some cost or risk.
    pub warnings: Vec<Error>,
    /// The server's version, if it was reached.
    pub version: Option<String>,
    /// How long it keeps its binlog, if that could be read.
    pub retention: Option<Retention>,
    /// How many tables the patterns match, if they were looked at.
    pub tables: Option<usize>,
    /// The schemas of those that can be followed, as a sink would be given them.
    pub schemas: Vec<Arc<Table>>,
    /// The names of the others.
    pub refused: Vec<TableName>,
    /// How many tables have their rows kept in the state folder from the start, so that cascades into them can be worked out.
    pub kept_tables: usize,
    /// About how much disk those rows take before compression, by the server's statistics.
    pub kept_bytes: u64,
}

impl MySqlSource {
    /// Looks at the server's settings and its binlog retention.
    pub async fn inspect_server(&self) -> Findings {
        let mut findings = Findings::default();
        let outcome = within(SERVER_LIMIT, "checking the server", self.inspect_settings(&mut findings)).await;
        findings.problems.extend(outcome.err());
        findings
    }

    /// Looks at the account and the tables too.
    pub async fn inspect(&self) -> Findings {
        self.inspect_without(&|_| Vec::new()).await
    }

    /// The same, for a job that does not read the `excluded` columns of each table.
    #[doc(hidden)]
    pub async fn inspect_without(&self, excluded: Excluded<'_>) -> Findings {
        let mut findings = self.inspect_server().await;
        if findings.version.is_some() {
            let outcome =
                within(TABLES_LIMIT, "checking the tables", self.inspect_rest(&mut findings, excluded)).await;
            findings.problems.extend(outcome.err());
        }
        findings
    }

    async fn inspect_settings(&self, findings: &mut Findings) -> Result<()> {
        findings.problems = self.survey().await?;
        let server = self.server();
        let mut link = server.pool.take().await?;
        findings.version = Some(link.row("identifying the server", "SELECT @@version").await?);
        match Retention::read(&mut link).await {
            Ok(retention) => {
                findings.problems.extend(retention.check().err());
                findings.warnings.extend(retention.warning());
                findings.retention = Some(retention);
            }
            Err(error) if error.kind() == ErrorKind::Outage => return Err(error),
            Err(error) => findings.warnings.push(error),
        }
        server.pool.put(link);
        Ok(())
    }

    async fn inspect_rest(&self, findings: &mut Findings, excluded: Excluded<'_>) -> Result<()> {
        let server = self.server();
        let mut link = server.pool.take().await?;
        let account = checks::account(&mut link).await?;
        if is_dump_denied(&server).await? {
            findings.problems.push(checks::lacking("REPLICATION SLAVE", "*.*", &account));
        }
        findings.problems.extend(server.check_patterns(&mut link, &self.selection).await?);
        findings
            .warnings
            .extend(server.working_tables(&mut link, &self.selection).await?.iter().map(working));
        let outcome = self.inspect_tables(findings, excluded).await;
        // 10.11 logs them and 11.8 does not. The releases between have not been tried.
        if server.flavor == Flavor::MariaDb && link.conn.server_version() >= (11, 0, 0) {
            findings
                .warnings
                .extend(findings.schemas.iter().filter_map(|table| generated(table, &excluded(table))));
        }
        if server.origin.may_skip_cascades {
            findings.warnings.extend(skipped_cascades(&findings.schemas));
        }
        for problem in &mut findings.problems {
            if let Some(grant) = problem.remedy().and_then(|remedy| remedy.strip_suffix(ANY_ACCOUNT)) {
                *problem = problem.clone().with_remedy(format!("{grant} TO {account}"));
            }
        }
        outcome
    }

    async fn inspect_tables(&self, findings: &mut Findings, excluded: Excluded<'_>) -> Result<()> {
        let catalog = self.describe_whole(&Scope::AllBut([].into())).await?;
        findings.tables = Some(catalog.tables.len() + catalog.refused.len());
        findings.schemas = catalog.tables.iter().map(|described| Arc::clone(&described.table)).collect();
        findings.refused = catalog.refused.iter().map(|(name, _)| name.clone()).collect();
        findings.problems.extend(catalog.refused.into_iter().map(|(_, error)| error));
        for table in catalog.tables.iter().map(|described| &described.table) {
            match self.prepare_without(table, &excluded(table)).await {
                Err(error) if error.kind() == ErrorKind::Outage => return Err(error),
                Err(error) => findings.problems.push(error),
                Ok(()) if table.is_keyless() => findings.warnings.push(keyless(&table.name)),
                Ok(()) => {}
            }
        }
        self.inspect_cascades(catalog.tables, findings).await
    }

    /// Looks at the tables that cascades come from, one generation at a time.
    async fn inspect_cascades(&self, mut tables: Vec<Described>, findings: &mut Findings) -> Result<()> {
        let mut seen = BTreeSet::new();
        loop {
            let mut parents = BTreeSet::new();
            for Described { table, estimated_rows, estimated_row_bytes } in &tables {
                let keys = &table.foreign_keys;
                if keys.iter().any(|key| key.on_delete != Action::None) {
                    // Of a table that is not captured, only the keys are kept.
                    let row_bytes = if self.captures(&table.name) { *estimated_row_bytes as u64 } else { 0 };
                    findings.kept_tables += 1;
                    findings.kept_bytes +=
                        estimated_rows * (row_bytes + KEPT_ENTRY_BYTES * (1 + keys.len() as u64));
                }
                let names = keys.iter().map(|key| key.parent.clone());
                parents.extend(names.filter(|name| !self.captures(name) && seen.insert(name.clone())));
            }
            if parents.is_empty() {
                return Ok(());
            }
            let parents = Vec::from_iter(parents);
            self.follow(&parents);
            let catalog = self.describe_whole(&Scope::Only(parents.into())).await?;
            findings.problems.extend(catalog.refused.into_iter().map(|(_, error)| {
                let own = error
                    .remedy()
                    .map(|remedy| format!("{}, or ", remedy.trim_end_matches(", or exclude it")))
                    .unwrap_or_default();
                error.with_remedy(format_args!(
                    "{own}add the foreign keys that refer to it to accept_cascades"
                ))
            }));
            tables = catalog.tables;
        }
    }
}

async fn within(limit: Duration, doing: &str, work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
        Err(Error::new(ErrorKind::Outage, format!("{doing}: no answer within {} s", limit.as_secs()))
            .with_remedy(
                "check that the server can be reached, and that no session holds a lock on the tables",
            ))
    })
}

fn keyless(name: &TableName) -> Error {
    let cause = format!(
        "{name} has no key, so it is copied in one snapshot, during which no other table streams and which a crash begins again"
    );
    Error::new(ErrorKind::Source, cause).with_remedy(format_args!(
        "if it is large, give it one, as with ALTER TABLE {} ADD row_id BIGINT AUTO_INCREMENT PRIMARY KEY",
        sql::table(name)
    ))
}

fn working(name: &TableName) -> Error {
    let cause = format!(
        "{name} is left out, since it is named as a working table of gh-ost or pt-online-schema-change"
    );
    Error::new(ErrorKind::Source, cause)
        .with_remedy(format_args!("if it is not one, add \"{name}\" to `tables`"))
}

fn generated(table: &Table, excluded: &[usize]) -> Option<Error> {
    let generated = Notes::of(table)?.generated.into_iter().filter(|it| !excluded.contains(&it.column));
    let names = Vec::from_iter(generated.filter_map(|it| Some(&*table.columns.get(it.column)?.name)));
    let cause = format!(
        "{} has generated columns ({}), which MariaDB 11.8 leaves out of the updates and deletes that it logs; on a \
         server that does so, those reach the sink only when the table has been compared with it",
        table.name,
        names.join(", ")
    );
    let remedy =
        "unless it only gets inserts, add those columns to `exclude` in [columns], or make them plain ones";
    (!names.is_empty()).then(|| Error::new(ErrorKind::Source, cause).with_remedy(remedy))
}

fn skipped_cascades(tables: &[Arc<Table>]) -> Option<Error> {
    let mut children = tables.iter().filter(|table| !table.foreign_keys.is_empty());
    let first = &children.next()?.name;
    let others = match children.count() {
        0 => String::new(),
        count => format!(", as in {count} more of the tables"),
    };
    let cause = format!(
        "{first} has a cascading foreign key{others}; this server may skip a cascade when a statement waits for a lock, and \
         its binlog does not show that, so the job has to compare such tables with it after their cascades"
    );
    let remedy = "upgrade to MySQL 5.7.22 or later";
    Some(Error::new(ErrorKind::Source, cause).with_remedy(remedy))
}

/// Only asking for the binlog shows this on every server, and through any roles. It names no file that exists.
async fn is_dump_denied(server: &Server) -> Result<bool> {
    let link = server.pool.take().await?;
    let explain = link.explainer("asking for the binlog");
    let conn: Conn = link.conn.into_client().map_err(explain)?;
    // The server ends a stream when another comes with the same id.
    let server_id = getrandom::u32().expect("the system has a source of randomness") | 1 << 31;
    let request = BinlogStreamRequest::new(server_id).with_filename(b"plimsoll-check").with_non_blocking();
    let error = match conn.get_binlog_stream(request).await {
        Ok(mut events) => events.next().await.and_then(Result::err),
        Err(error) => Some(error),
    };
    Ok(error.is_some_and(|error| checks::is_denial(&error)))
}
