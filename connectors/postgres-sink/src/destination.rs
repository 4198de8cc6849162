//! The server as the `plimsoll` command uses it: its settings, who may have a target, `check`, and a snapshot for `verify`.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use plimsoll_engine::{
    BatchId, Error, ErrorKind, Guarantee, Holdings, ReadBack, Result, SinkInfo, Table, TableName,
};
use plimsoll_kit::sink::{LayeredSink, Owner, Relation};
use plimsoll_kit::{Destination, Existing, ORIGIN_COLUMN, Report, Routes, Target, View};
use serde::Deserialize;

use crate::connection::{Connection, Connector};
use crate::records::{Record, Records, TableCopy};
use crate::rows::TableRows;
use crate::session::Session;
use crate::values::identifier;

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
#[derive(Clone)]
pub struct Postgres(Arc<Settings>);

/// Writes one job's tables.
pub type PostgresSink = LayeredSink<Session>;

/// The config, checked.
pub struct Settings {
    connector: Connector,
    routes: Routes,
    existing: Existing,
    state_schema: String,
}

/// What is in a target that a table may have.
pub(crate) struct Claim {
    /// The same table in other jobs.
    pub(crate) rivals: Vec<(u64, TableName)>,
    /// Whether readers have rows there that a copy is to replace.
    pub(crate) has_rows: bool,
    /// Whether it tells the rows of shards apart, and whether it does not and no job has written to it.
    pub(crate) is_mergeable: bool,
    pub(crate) is_foreign: bool,
}

impl Settings {
    pub(crate) async fn connect(&self, job: u64, name: &str) -> Result<Records> {
        Ok(Records {
            connection: self.connector.connect(name).await?,
            job,
            schema: self.state_schema.clone(),
        })
    }

    /// Fails unless the table `name` may have this copy. It changes nothing.
    pub(crate) async fn claim(&self, records: &Records, name: &TableName, copy: &TableCopy) -> Result<Claim> {
        let (connection, target) = (&records.connection, &copy.target);
        if copy.schema == self.state_schema {
            return Err(Error::new(
                ErrorKind::Config,
                format!("{name} cannot go to {target}, which is in the `state_schema`"),
            )
            .with_remedy("route it elsewhere"));
        }
        let own = Owner { job: records.job, table: name, place: &copy.place };
        let (mut rivals, mut is_shown, mut has_owner) = (Vec::new(), false, false);
        for other in if records.exist().await? { records.at(target).await? } else { Vec::new() } {
            let relations = other.owners(target).map(|owner| own.relation_to(&owner, target, self.existing));
            let relations = relations.collect::<Result<Vec<_>>>()?;
            let is_in_target = other.shown.as_ref().is_some_and(|shown| shown.target == *target);
            has_owner |= is_in_target;
            is_shown |= is_in_target && !relations.contains(&Relation::Shard);
            rivals.extend(relations.contains(&Relation::Rival).then_some((other.job, other.name)));
        }
        let Some(found) = connection.describe(target).await? else {
            return Ok(Claim { rivals, has_rows: false, is_mergeable: false, is_foreign: false });
        };
        let is_marked = connection.is_marked(target).await?;
        if !is_marked {
            has_owner = false;
            is_shown = false;
        }
        let is_mergeable = copy.place.merge.is_some() && found.type_of(&identifier(ORIGIN_COLUMN)).is_some();
        let has_rows = is_shown
            || !is_mergeable
            || connection
                .has_any(&format!("SELECT FROM {target} WHERE {} LIMIT 1", copy.own_rows()), &[])
                .await?;
        if !has_owner || has_rows && !is_shown {
            let cause = format!("the sink has {target} already, with data that no job put there");
            self.existing.check_may_take(cause, "drop that table, route the source's elsewhere")?;
        }
        Ok(Claim { rivals, has_rows, is_mergeable, is_foreign: !is_marked && !is_mergeable })
    }

    /// Fails unless the table that is there can take the source's changes as it is.
    pub(crate) async fn check_adoptable(connection: &Connection, copy: &TableCopy) -> Result<()> {
        let mut fit = connection.describe(&copy.target).await?.unwrap_or_default().check_holds(&copy.layout);
        if connection
            .has_any(
                "SELECT FROM pg_trigger WHERE tgrelid = to_regclass($1) AND tgenabled IN ('O', 'A')",
                &[&copy.target],
            )
            .await?
        {
            fit =
                Err("it has a trigger or a foreign key, which would act on the source's changes again"
                    .to_owned());
        }
        fit.map_err(|why| {
            Error::new(ErrorKind::Sink, format!("{} cannot be adopted: {why}", copy.target)).with_remedy(
                "correct that, or have it copied: set existing = \"replace\", and leave `start` out",
            )
        })
    }

    async fn check(&self, job: u64, tables: &[Arc<Table>], report: &mut Report) -> Result<()> {
        let records = self.connect(job, "plimsoll check").await?;
        let sql = "SELECT current_setting('server_version'), current_setting('server_version_num')::int < 140000, \
            pg_is_in_recovery(), current_setting('fsync') = 'off'";
        let server = records.connection.query(sql, &[]).await?.remove(0);
        report.version = Some(format!("PostgreSQL {}", server.get::<_, &str>(0)));
        let finding = |at, cause, remedy| {
            server.get::<_, bool>(at).then(|| Error::new(ErrorKind::Sink, cause).with_remedy(remedy))
        };
        report.problems.extend(finding(1, "the sink is older than PostgreSQL 14", "use a later one"));
        report.problems.extend(finding(2, "the sink is a standby", "use its primary"));
        report.warnings.extend(finding(
            3,
            "the sink has fsync = off, so a power cut can damage it",
            "turn that on",
        ));

        let (mut schemas, mut planned) = (vec![self.state_schema.clone()], HashMap::new());
        for table in tables {
            let copy = TableCopy::new(table, &self.routes.place(&table.name));
            let (first, place) =
                &*planned.entry(copy.target.clone()).or_insert((&table.name, copy.place.clone()));
            let own = Owner { job, table: &table.name, place: &copy.place };
            report.problems.extend(
                own.relation_to(&Owner { job, table: first, place }, &copy.target, self.existing).err(),
            );
            report.problems.extend(self.claim(&records, &table.name, &copy).await.err());
            schemas.extend((!schemas.contains(&copy.schema)).then_some(copy.schema));
        }
        let sql = "SELECT WHERE NOT coalesce(has_schema_privilege(to_regnamespace($1), 'CREATE'), has_database_privilege(current_database(), 'CREATE'))";
        for schema in schemas {
            if records.connection.has_any(sql, &[&schema]).await? {
                let error = Error::new(
                    ErrorKind::Sink,
                    format!("the sink's user cannot make tables in the schema {schema}"),
                );
                report.problems.push(
                    error.with_remedy(
                        "grant it CREATE on that schema, or if there is none yet on the database",
                    ),
                );
            }
        }
        Ok(())
    }
}

impl Destination for Postgres {
    type Options = Options;
    type Sink = PostgresSink;
    type View = Snapshot;

    fn new(target: Target, options: Options) -> Result<Self> {
        let (connector, state_schema) = (Connector::new(&target)?, identifier(&options.state_schema));
        Ok(Self(Arc::new(Settings {
            connector,
            routes: target.routes,
            existing: target.existing,
            state_schema,
        })))
    }

    fn sink(&self) -> PostgresSink {
        let info = SinkInfo::new("postgres", Guarantee::Atomic).reads_back(ReadBack::Rows).large_batches();
        LayeredSink::new(Arc::clone(&self.0), self.0.routes.clone(), info)
    }

    async fn check(&self, job: Option<u64>, tables: &[Arc<Table>]) -> Report {
        let mut report = Report::default();
        let outcome = self.0.check(job.unwrap_or_default(), tables, &mut report).await;
        report.problems.extend(outcome.err());
        report
    }

    async fn view(&self, job: u64) -> Result<Snapshot> {
        Snapshot::open(&self.0, job).await
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.0.connector.address).finish()
    }
}

/// One job's tables as of its last batch. DDL on them waits until it has been read or dropped.
pub struct Snapshot {
    connection: Connection,
    batch: Option<BatchId>,
    records: HashMap<TableName, Record>,
}

impl Snapshot {
    pub(crate) async fn open(settings: &Settings, job: u64) -> Result<Self> {
        let records = settings.connect(job, "plimsoll verify").await?;
        let read = async || match records.exist().await? {
            true => Ok::<_, Error>((records.head().await?.1, records.all().await?)),
            false => Ok((None, Vec::new())),
        };
        // A table that is rewritten looks empty to an earlier snapshot, so the locks come first.
        let (listed_at, listed) = read().await?;
        let mut begin = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY".to_owned();
        for (home, _) in listed.iter().map(Record::newest) {
            if records.connection.describe(home).await?.is_some() {
                begin += &format!("; LOCK {home} IN ACCESS SHARE MODE");
            }
        }
        records.connection.run(&begin).await?;
        let (batch, all) = read().await?;
        if batch != listed_at {
            return Err(Error::new(
                ErrorKind::Outage,
                "the job has committed a batch while its tables were being locked",
            ));
        }
        Ok(Self {
            connection: records.connection,
            batch,
            records: all.into_iter().map(|record| (record.name.clone(), record)).collect(),
        })
    }
}

impl View for Snapshot {
    fn batch(&self) -> Option<BatchId> {
        self.batch
    }

    fn is_snapshot(&self) -> bool {
        true
    }

    async fn read_back(self, mut holdings: Holdings) -> Result<Holdings> {
        for table in Vec::from_iter(holdings.tables().cloned()) {
            let rows = TableRows::open(&self.connection, &table, self.records.get(&table.name)).await?;
            rows.read(&self.connection, &mut holdings).await?;
        }
        Ok(holdings)
    }
}
