//! The statements for the sink layer's staging.
//!
//! The state schema has two tables: `jobs` has a row for each job, and `tables` a [`Record`] for each table of each job.

use plimsoll_engine::{BatchId, Error, Reshape, Result, Table, TableName};
use plimsoll_kit::sink::staging::{self, Database, Found, Selection};
use plimsoll_kit::sink::{bad_config, finding, read_record};
use plimsoll_kit::{ORIGIN_COLUMN, Place};
use postgres_protocol::escape::escape_literal;
use serde_json::json;
use tokio_postgres::error::SqlState;

use crate::connection::{Connection, failed};
use crate::layout::{Layout, join};
use crate::values::identifier;

pub(crate) const FORMAT: u64 = 1;
/// Part of the comment of each target. It outlasts a dump.
const MARK: &str = "Written by Plimsoll.";

pub(crate) type Record = staging::Record<Layout>;
pub(crate) type TableCopy = staging::TableCopy<Layout>;

pub(crate) struct Catalog {
    pub(crate) connection: Connection,
    /// The state schema, quoted.
    pub(crate) schema: String,
    /// Whether that has its tables. Only a run makes them.
    pub(crate) has_records: bool,
}

/// The quoted schema of a target.
pub(crate) fn schema_of(place: &Place) -> String {
    identifier(place.database.as_deref().unwrap_or("public"))
}

pub(crate) fn condition(rows: Selection<'_>) -> String {
    match rows {
        Selection::All => "TRUE".to_owned(),
        Selection::Of(origin) => format!("{ORIGIN_COLUMN} = {}", escape_literal(origin)),
        Selection::NotOf(origins) => {
            let origins = join(origins.iter().map(|origin| escape_literal(origin)));
            format!("({ORIGIN_COLUMN} = ANY (ARRAY[{origins}]::text[])) IS NOT TRUE")
        }
    }
}

impl Catalog {
    pub(crate) async fn create_records(&mut self) -> Result<()> {
        let schema = &self.schema;
        self.connection.run("BEGIN").await?;
        self.lock_target(schema).await?;
        self.create_schema(schema).await?;
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {schema}.jobs (job text PRIMARY KEY, format bigint NOT NULL, epoch bigint NOT NULL, batch text); \
             CREATE TABLE IF NOT EXISTS {schema}.tables (job text, source text, shown_in text, staged_for text, \
             format bigint NOT NULL, record text NOT NULL, PRIMARY KEY (job, source)); \
             CREATE INDEX IF NOT EXISTS shown_in ON {schema}.tables (shown_in); \
             CREATE INDEX IF NOT EXISTS staged_for ON {schema}.tables (staged_for); COMMIT"
        );
        self.has_records = true;
        self.connection.run(&sql).await
    }

    /// The newest epoch that has opened the sink, and the last batch.
    pub(crate) async fn head(&self, job: u64) -> Result<(u64, Option<BatchId>)> {
        let sql = format!("SELECT format, epoch, batch FROM {}.jobs WHERE job = '{job:016x}'", self.schema);
        let Some(row) = self.query_records(&sql, &[]).await?.pop() else { return Ok((0, None)) };
        Error::check_format("the job's record in the sink", row.get::<_, i64>(0) as u64, 1..=FORMAT)?;
        Ok((row.get::<_, i64>(1) as u64, row.get::<_, Option<&str>>(2).map(str::parse).transpose()?))
    }

    /// The job's records that meet this condition.
    pub(crate) async fn records_of(&self, job: u64, condition: &str) -> Result<Vec<Record>> {
        self.records(&format!("job = '{job:016x}' AND {condition} ORDER BY source"), &[]).await
    }

    async fn records(&self, condition: &str, texts: &[&str]) -> Result<Vec<Record>> {
        let sql = format!("SELECT format, record FROM {}.tables WHERE {condition}", self.schema);
        let what = &format!("a record in {}.tables", self.schema);
        let read = |row: tokio_postgres::Row| {
            read_record(what, row.get::<_, i64>(0) as u64, FORMAT, row.get::<_, &str>(1).as_bytes())
        };
        self.query_records(&sql, texts).await?.into_iter().map(read).collect()
    }

    async fn query_records(&self, sql: &str, texts: &[&str]) -> Result<Vec<tokio_postgres::Row>> {
        if self.has_records { self.connection.query(sql, texts).await } else { Ok(Vec::new()) }
    }

    /// It looks first, since even IF NOT EXISTS needs the right to make one.
    async fn create_schema(&self, schema: &str) -> Result<()> {
        if self.connection.has_any("SELECT WHERE to_regnamespace($1) IS NULL", &[schema]).await? {
            self.lock_target(schema).await?;
            self.connection.run(&format!("CREATE SCHEMA IF NOT EXISTS {schema}")).await?;
        }
        Ok(())
    }

    async fn mark(&self, table: &str) -> Result<()> {
        let sql = "SELECT concat_ws(' ', old, $2) FROM obj_description(to_regclass($1), 'pg_class') old \
            WHERE strpos(old, $2) > 0 IS NOT TRUE";
        let Some(comment) = self.connection.query(sql, &[table, MARK]).await?.pop() else { return Ok(()) };
        self.connection.run(&format!("COMMENT ON TABLE {table} IS {}", escape_literal(comment.get(0)))).await
    }

    /// Fails if a foreign key refers to the table. A row is deleted at each update, so that could delete other rows unnoticed.
    pub(crate) async fn check_unreferenced(&self, table: &str) -> Result<()> {
        let sql = "SELECT concat(conname, ' of ', conrelid::regclass) FROM pg_constraint WHERE confrelid = to_regclass($1)";
        let Some(key) = self.connection.query(sql, &[table]).await?.pop() else { return Ok(()) };
        Err(finding(
            format!("the foreign key {} refers to {table}", key.get::<_, &str>(0)),
            "drop that key: an update reaches the sink as a delete and an insert",
        ))
    }
}

impl Database for Catalog {
    type Layout = Layout;

    fn plan(&self, table: &Table, place: &Place) -> Result<TableCopy> {
        let target = format!("{}.{}", schema_of(place), identifier(&place.table));
        if schema_of(place) == self.schema {
            let cause = format!("{} cannot go to {target}, which is in the `state_schema`", table.name);
            return Err(bad_config(cause, "route it elsewhere"));
        }
        Ok(TableCopy { place: place.clone(), target, layout: Layout::of(table, place.merge) })
    }

    async fn lock_record(&self, job: u64, name: &TableName) -> Result<Option<Record>> {
        let condition = format!("job = '{job:016x}' AND source = $1 FOR UPDATE");
        Ok(self.records(&condition, &[&json!(name).to_string()]).await?.pop())
    }

    async fn records_at(&self, target: &str) -> Result<Vec<Record>> {
        self.records("shown_in = $1 OR staged_for = $1", &[target]).await
    }

    async fn save(&self, record: &Record) -> Result<()> {
        let schema = &self.schema;
        let shown_in = record.shown.as_ref().map_or("", |copy| &copy.target);
        let staged_for = record.staged.as_ref().map_or("", |(_, copy)| &copy.target);
        let sql = match (shown_in, staged_for) {
            ("", "") => format!("DELETE FROM {schema}.tables WHERE job = $1 AND source = $2"),
            _ => format!(
                "INSERT INTO {schema}.tables VALUES ($1, $2, $3, $4, {FORMAT}, $5) \
                 ON CONFLICT (job, source) DO UPDATE SET (shown_in, staged_for, record) = ($3, $4, $5)"
            ),
        };
        let job = format!("{:016x}", record.job);
        let [source, record] = [json!(record.name), json!(record)].map(|value| value.to_string());
        self.connection.query(&sql, &[&job, &source, shown_in, staged_for, &record]).await.map(drop)
    }

    async fn lock_target(&self, target: &str) -> Result<()> {
        let sql = "SELECT FROM pg_advisory_xact_lock(hashtextextended($1, 0))";
        self.connection.query(sql, &[target]).await.map(drop)
    }

    async fn find(&self, table: &str) -> Result<Option<Found<Layout>>> {
        let sql = "SELECT WHERE strpos(obj_description(to_regclass($1), 'pg_class'), $2) > 0";
        let texts = [table, MARK];
        let (layout, is_marked) =
            futures::try_join!(Layout::read(&self.connection, table), self.connection.has_any(sql, &texts))?;
        Ok(layout.map(|layout| Found { has_origin: layout.has_origin(), layout, is_marked }))
    }

    async fn lock_table(&self, table: &str) -> Result<Option<Found<Layout>>> {
        let gone = [SqlState::UNDEFINED_TABLE, SqlState::INVALID_SCHEMA_NAME];
        match self.connection.client.batch_execute(&format!("LOCK {table} IN ACCESS SHARE MODE")).await {
            Ok(()) => self.find(table).await,
            Err(error) if error.code().is_some_and(|code| gone.contains(code)) => Ok(None),
            Err(error) => Err(failed(format!("locking {table}"))(error)),
        }
    }

    async fn has_rows(&self, table: &str, rows: Selection<'_>) -> Result<bool> {
        self.connection.has_any(&format!("SELECT FROM {table} WHERE {} LIMIT 1", condition(rows)), &[]).await
    }

    async fn adopt(&self, target: &str) -> Result<Result<(), String>> {
        let sql = "SELECT FROM pg_trigger WHERE tgrelid = to_regclass($1) AND tgenabled IN ('O', 'A')";
        let why = "it has a trigger or a foreign key, which would act on the source's changes again";
        match self.connection.has_any(sql, &[target]).await? {
            true => Ok(Err(why.to_owned())),
            false => self.mark(target).await.map(Ok),
        }
    }

    async fn create_staging(&self, layout: &Layout) -> Result<String> {
        let number: String = self.connection.query("SELECT gen_random_uuid()::text", &[]).await?[0].get(0);
        let staging = format!("{}.\"copy {number}\"", self.schema);
        layout.conform(&self.connection, &staging, &[], true).await.map(|()| staging)
    }

    async fn fit_target(
        &self,
        copy: &TableCopy,
        former: Option<&Layout>,
        shards: &[&Layout],
        is_alone: bool,
    ) -> Result<()> {
        let mut spent =
            Vec::from_iter(former.iter().flat_map(|former| &former.columns).map(|(name, _)| &**name));
        spent.retain(|name| shards.iter().all(|shard| shard.type_of(name).is_none()));
        // It has a key only while all its shards have the same.
        let mut wanted = copy.layout.clone();
        if !is_alone && shards.iter().any(|shard| shard.check_key(&wanted).is_err()) {
            wanted.key.clear();
        }
        self.create_schema(&schema_of(&copy.place)).await?;
        wanted.conform(&self.connection, &copy.target, &spent, is_alone).await?;
        self.mark(&copy.target).await
    }

    async fn alter(&self, table: &str, reshape: &Reshape, old: &Layout, new: &Layout) -> Result<()> {
        new.reshape_from(old, &self.connection, table, reshape).await
    }

    async fn copy_rows(&self, copy: &TableCopy, from: &str, into: &str) -> Result<()> {
        let found = Layout::read(&self.connection, into).await?.unwrap_or_default();
        let value = |(name, kind): &(String, String)| {
            format!("{name}::text::{}", found.type_of(name).unwrap_or(kind))
        };
        let values = join(copy.layout.columns.iter().map(value));
        let own = condition(copy.own_rows());
        let sql =
            format!("INSERT INTO {into} ({}) SELECT {values} FROM {from} WHERE {own}", copy.layout.names());
        self.connection.run(&sql).await
    }

    /// TRUNCATE would hold up readers, and hide the rows from their snapshots.
    async fn delete_rows(&self, table: &str, rows: Selection<'_>) -> Result<()> {
        self.check_unreferenced(table).await?;
        self.connection.run(&format!("DELETE FROM {table} WHERE {}", condition(rows))).await
    }

    async fn drop_table(&self, table: &str) -> Result<()> {
        self.connection.run(&format!("DROP TABLE IF EXISTS {table}")).await
    }
}
