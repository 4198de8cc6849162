//! The server as the `plimsoll` command uses it: its settings, and `check`.

use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_engine::{Guarantee, ReadBack, Result, SinkInfo, Table};
use plimsoll_kit::sink::staging::Staging;
use plimsoll_kit::sink::{LayeredSink, finding};
use plimsoll_kit::{Destination, Existing, Report, Routes, Target, View};
use serde::Deserialize;

use crate::catalog::{Catalog, schema_of};
use crate::connection::Connector;
use crate::session::Session;
use crate::values::identifier;
use crate::view;

/// The PostgreSQL sink's own keys in `[sink]`.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// The schema that holds the jobs' records and the staging tables. Jobs that share a table must share it.
    pub state_schema: String,
}

impl Default for Options {
    fn default() -> Self {
        Self { state_schema: "plimsoll".to_owned() }
    }
}

/// A PostgreSQL database that jobs write tables to.
#[derive(Clone, Debug)]
pub struct Postgres(Arc<Settings>);

/// Writes one job's tables.
pub type PostgresSink = LayeredSink<Session>;

/// The config, checked. Its `Debug` form has no password.
#[derive(Debug)]
pub struct Settings {
    connector: Connector,
    routes: Routes,
    existing: Existing,
    state_schema: String,
}

impl Settings {
    /// `name` is the connection's `application_name`.
    pub(crate) async fn connect(&self, job: u64, name: &str) -> Result<Staging<Catalog>> {
        let connection = self.connector.connect(name).await?;
        let schema = self.state_schema.clone();
        let sql = "SELECT WHERE to_regclass($1 || '.tables') IS NOT NULL";
        let has_records = connection.has_any(sql, &[&schema]).await?;
        Ok(Staging { database: Catalog { connection, schema, has_records }, job, existing: self.existing })
    }
}

impl Destination for Postgres {
    type Options = Options;
    type Sink = PostgresSink;

    fn new(target: Target, options: Options) -> Result<Self> {
        let connector = Connector::new(&target)?;
        let Target { routes, existing, .. } = target;
        let state_schema = identifier(&options.state_schema);
        Ok(Self(Arc::new(Settings { connector, routes, existing, state_schema })))
    }

    fn sink(&self) -> PostgresSink {
        let info = SinkInfo::new("postgres", Guarantee::Atomic).reads_back(ReadBack::Rows).large_batches();
        LayeredSink::new(Arc::clone(&self.0), self.0.routes.clone(), info)
    }

    async fn survey(&self, job: Option<u64>, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
        let staging = self.0.connect(job.unwrap_or_default(), "plimsoll check").await?;
        let connection = &staging.database.connection;
        let sql = "SELECT current_setting('server_version'), current_setting('server_version_num')::int < 140000, \
            pg_is_in_recovery(), current_setting('fsync') = 'off'";
        let server = connection.query(sql, &[]).await?.remove(0);
        report.version = Some(format!("PostgreSQL {}", server.get::<_, &str>(0)));
        let found = |at, cause, remedy| server.get::<_, bool>(at).then(|| finding(cause, remedy));
        report.problems.extend(found(1, "the sink is older than PostgreSQL 14", "use a later one"));
        report.problems.extend(found(2, "the sink is a standby", "use its primary"));
        report.warnings.extend(found(3, "with fsync = off, a power cut can damage the sink", "turn that on"));
        report.problems.extend(staging.check(tables, &self.0.routes).await);

        let sql = "SELECT WHERE NOT coalesce(has_schema_privilege(to_regnamespace($1), 'CREATE'), \
            has_database_privilege(current_database(), 'CREATE'))";
        let schemas = tables.iter().map(|table| schema_of(&self.0.routes.place(&table.name)));
        for schema in BTreeSet::from_iter(schemas.chain([self.0.state_schema.clone()])) {
            if connection.has_any(sql, &[&schema]).await? {
                let cause = format!("the sink's user cannot make tables in the schema {schema}");
                let remedy = "grant it CREATE on that schema, or if there is none yet on the database";
                report.problems.push(finding(cause, remedy));
            }
        }
        Ok(())
    }

    async fn view(&self, job: u64) -> Result<View> {
        view::open(&self.0, job).await
    }
}
