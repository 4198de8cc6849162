//! The two tables of the state schema: `jobs` has a row for each job, and `tables` a [`Record`] for each table of each job.

use plimsoll_engine::{BatchId, Error, ErrorKind, Result, Table, TableName};
use plimsoll_kit::sink::{Owner, Stage};
use plimsoll_kit::{ORIGIN_COLUMN, Place};
use postgres_protocol::escape::escape_literal;
use serde::{Deserialize, Serialize};

use crate::connection::Connection;
use crate::tables::Layout;
use crate::values::identifier;

pub(crate) const FORMAT: u64 = 1;

/// One source table in one job. It is stored as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) job: u64,
    pub(crate) name: TableName,
    pub(crate) stage: Stage,
    /// The copy that is in its target.
    pub(crate) shown: Option<TableCopy>,
    /// A newer one, which is in a staging table.
    pub(crate) staged: Option<(String, TableCopy)>,
}

/// One copy of a table's rows.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct TableCopy {
    pub(crate) place: Place,
    /// The schema and the table that readers know, quoted.
    pub(crate) schema: String,
    pub(crate) target: String,
    pub(crate) layout: Layout,
}

impl TableCopy {
    pub(crate) fn new(table: &Table, place: &Place) -> Self {
        let schema = identifier(place.database.as_deref().unwrap_or("public"));
        let target = format!("{schema}.{}", identifier(&place.table));
        Self { place: place.clone(), schema, target, layout: Layout::of(table, place.merge) }
    }

    /// The condition that its rows meet in a table that it may share.
    pub(crate) fn own_rows(&self) -> String {
        let merged =
            self.place.merge.map(|_| format!("{ORIGIN_COLUMN} = {}", escape_literal(&self.place.origin)));
        merged.unwrap_or("TRUE".to_owned())
    }
}

impl Record {
    /// Its newest copy, and the table that has the rows.
    pub(crate) fn newest(&self) -> (&str, &TableCopy) {
        let staged = self.staged.as_ref().map(|(staging, copy)| (&**staging, copy));
        staged.or(self.shown.as_ref().map(|copy| (&*copy.target, copy))).expect("a record has a copy")
    }

    /// Each of its copies that is in `target` or on its way there, as an owner of that.
    pub(crate) fn owners<'a>(&'a self, target: &'a str) -> impl Iterator<Item = Owner<'a>> {
        let copies = self.shown.iter().chain(self.staged.iter().map(|(_, copy)| copy));
        let copies = copies.filter(move |copy| copy.target == target);
        copies.map(|copy| Owner { job: self.job, table: &self.name, place: &copy.place })
    }
}

/// One job's access to the records.
pub(crate) struct Records {
    pub(crate) connection: Connection,
    pub(crate) job: u64,
    /// The state schema, quoted.
    pub(crate) schema: String,
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}

impl Records {
    pub(crate) async fn exist(&self) -> Result<bool> {
        self.connection
            .has_any("SELECT WHERE to_regclass($1) IS NOT NULL", &[&format!("{}.tables", self.schema)])
            .await
    }

    pub(crate) async fn create(&self) -> Result<()> {
        let (connection, schema) = (&self.connection, &self.schema);
        connection.create_schema(schema).await?;
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {schema}.jobs (job text PRIMARY KEY, format bigint NOT NULL, epoch bigint NOT NULL, batch text); \
             CREATE TABLE IF NOT EXISTS {schema}.tables (job text, source text, shown_in text, staged_for text, \
             format bigint NOT NULL, record text NOT NULL, PRIMARY KEY (job, source)); \
             CREATE INDEX IF NOT EXISTS shown_in ON {schema}.tables (shown_in); \
             CREATE INDEX IF NOT EXISTS staged_for ON {schema}.tables (staged_for)"
        );
        connection.run(&sql).await
    }

    /// The newest epoch that has opened the sink, and the last batch.
    pub(crate) async fn head(&self) -> Result<(u64, Option<BatchId>)> {
        let sql =
            format!("SELECT format, epoch, batch FROM {}.jobs WHERE job = '{:016x}'", self.schema, self.job);
        let Some(row) = self.connection.query(&sql, &[]).await?.pop() else { return Ok((0, None)) };
        Error::check_format("the job's record in the sink", row.get::<_, i64>(0) as u64, 1..=FORMAT)?;
        Ok((row.get::<_, i64>(1) as u64, row.get::<_, Option<&str>>(2).map(str::parse).transpose()?))
    }

    async fn select(&self, condition: &str, texts: &[&str]) -> Result<Vec<Record>> {
        let sql = format!("SELECT format, record FROM {}.tables WHERE {condition}", self.schema);
        let read = |row: tokio_postgres::Row| {
            Error::check_format("a table's record in the sink", row.get::<_, i64>(0) as u64, 1..=FORMAT)?;
            serde_json::from_str(row.get(1)).map_err(|why| {
                Error::new(ErrorKind::Sink, format!("a record in {}.tables is damaged: {why}", self.schema))
                    .with_new_copy("put it back from a backup, or")
            })
        };
        self.connection.query(&sql, texts).await?.into_iter().map(read).collect()
    }

    pub(crate) async fn all(&self) -> Result<Vec<Record>> {
        self.select("job = $1", &[&format!("{:016x}", self.job)]).await
    }

    /// That of one job's table. Nobody else can change it, and so take the table over, until the transaction ends.
    pub(crate) async fn lock(&self, job: u64, name: &TableName) -> Result<Option<Record>> {
        let key = [&*format!("{job:016x}"), &json(name)];
        Ok(self.select("job = $1 AND source = $2 FOR UPDATE", &key).await?.pop())
    }

    /// Those of any job that have a copy in this target, or on its way there.
    pub(crate) async fn at(&self, target: &str) -> Result<Vec<Record>> {
        self.select("shown_in = $1 OR staged_for = $1", &[target]).await
    }

    /// One of the job's that takes changes, but whose table is gone.
    pub(crate) async fn lost(&self) -> Result<Option<Record>> {
        let gone = self
            .select(
                "job = $1 AND staged_for = '' AND to_regclass(nullif(shown_in, '')) IS NULL",
                &[&format!("{:016x}", self.job)],
            )
            .await?;
        Ok(gone.into_iter().find(|record| record.stage == Stage::Live))
    }

    /// One that has no copy left is removed.
    pub(crate) async fn save(&self, record: &Record) -> Result<()> {
        let (schema, job, source) = (&self.schema, format!("{:016x}", record.job), json(&record.name));
        let shown_in = record.shown.as_ref().map_or("", |copy| &copy.target);
        let staged_for = record.staged.as_ref().map_or("", |(_, copy)| &copy.target);
        let sql = match (shown_in, staged_for) {
            ("", "") => format!("DELETE FROM {schema}.tables WHERE job = $1 AND source = $2"),
            _ => format!(
                "INSERT INTO {schema}.tables VALUES ($1, $2, $3, $4, {FORMAT}, $5) \
                 ON CONFLICT (job, source) DO UPDATE SET (shown_in, staged_for, record) = ($3, $4, $5)"
            ),
        };
        self.connection.query(&sql, &[&job, &source, shown_in, staged_for, &json(record)]).await.map(drop)
    }
}
