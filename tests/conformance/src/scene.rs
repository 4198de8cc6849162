//! What each scenario has: a source database, a sink, jobs from the one to the other, and ways to compare the two.

use plimsoll_engine::TableName;
use plimsoll_kit::ORIGIN_COLUMN;
use plimsoll_tests::{Job, Row, Running, assert_same_rows};
use serde_json::Value;

use crate::Fixture;

/// The name of the target in which shards are merged.
const MERGED: &str = "merged";

pub(crate) struct Scene<F> {
    pub(crate) sink: F,
    /// The source's database. The targets are in `{database}_copy`.
    pub(crate) database: String,
}

impl<F: Fixture> Scene<F> {
    /// A scene whose database does not exist yet.
    pub(crate) fn with(start: fn(&str) -> F, name: &str) -> Self {
        let database = format!("conformance_{name}");
        let sink = std::thread::scope(|scope| {
            scope.spawn(F::source);
            start(&database)
        });
        Self { sink, database }
    }

    /// Makes the database, with these tables of the form `(id, n)`, each with the ids 1 to 3.
    pub(crate) fn new(name: &str, tables: &[&str]) -> Self {
        let scene = Self::with(F::start, name);
        F::source().run(&format!("CREATE DATABASE {}", scene.database));
        for table in tables {
            scene.run(&format!(
                "CREATE TABLE {table} (id INT PRIMARY KEY, n INT); INSERT INTO {table} VALUES (1, 1), (2, 2), (3, 3)"
            ));
        }
        scene
    }

    /// Runs statements in the source's database.
    pub(crate) fn run(&self, sql: &str) {
        F::source().run(&format!("USE {}; {sql}", self.database));
    }

    /// A source table's name, as the command takes and prints it.
    pub(crate) fn name(&self, table: &str) -> String {
        format!("{}.{table}", self.database)
    }

    pub(crate) fn target(&self, table: &str) -> TableName {
        TableName::new(format!("{}_copy", self.database), table)
    }

    /// A new job that sends each table to a target of its own.
    pub(crate) fn job(&self) -> Job {
        Job::new(&format!(
            "state_dir = 'state'\n[snapshot]\nchunk_rows = 100\n[source]\nurl = '{}'\ntables = ['{}']\n[sink]\n{}\n{}",
            F::source().url(),
            self.name("*"),
            self.sink.config(),
            self.route("*", "{table}"),
        ))
    }

    /// The same, but it merges the tables whose names begin with `shard_`. `origin` is the route's key of that name.
    pub(crate) fn merging_job(&self, origin: &str) -> Job {
        let job = self.job();
        let route = self.route("shard_*", MERGED);
        job.edit("[[sink.route]]", &format!("{route}origin = '{origin}'\n[[sink.route]]"));
        job
    }

    fn route(&self, from: &str, to: &str) -> String {
        format!("[[sink.route]]\nfrom = '{}'\nto = '{}'\n", self.name(from), self.target(to))
    }

    /// What a reader sees of a target.
    pub(crate) fn rows(&self, table: &str) -> Vec<Row> {
        self.sink.rows(&self.target(table)).into_iter().map(|row| as_text(row, |text| text)).collect()
    }

    /// A source table's rows, in the same form.
    pub(crate) fn source_rows(&self, table: &str) -> Vec<Row> {
        F::source().rows(&self.database, table).into_iter().map(|row| as_text(row, F::format)).collect()
    }

    #[track_caller]
    pub(crate) fn assert_rows(&self, table: &str, wanted: &[Row]) {
        assert_same_rows(&self.target(table).to_string(), &self.rows(table), wanted);
    }

    #[track_caller]
    pub(crate) fn assert_equal(&self, table: &str) {
        self.assert_rows(table, &self.source_rows(table));
        self.sink.assert_schema(&TableName::new(&self.database, table), &self.target(table));
    }

    /// Has the job catch up, and compares every table, both by the fixture and by `verify`.
    #[track_caller]
    pub(crate) fn assert_follows(&self, job: &Job) {
        job.sync().ok();
        F::source().tables(&self.database).iter().for_each(|table| self.assert_equal(table));
        assert_eq!(job.run("verify", &[]).ok(), "");
        self.sink.assert_tidy();
    }

    /// Fails unless the merged target has just the rows of these shards. Each is a table, after `name/` if its job's source has a name.
    #[track_caller]
    pub(crate) fn assert_merged(&self, shards: &[&str]) {
        let mut wanted = Vec::new();
        for shard in shards {
            let (source, table) = shard.split_at(shard.find('/').map_or(0, |slash| slash + 1));
            for mut row in self.source_rows(table) {
                row.insert(ORIGIN_COLUMN.to_owned(), format!("{source}{}", self.name(table)).into());
                row.sort_keys();
                wanted.push(row);
            }
        }
        self.assert_rows(MERGED, &wanted);
    }
}

/// Adds a line to a table of the job's config.
pub(crate) fn set(job: &Job, table: &str, line: &str) {
    job.edit(&format!("[{table}]\n"), &format!("[{table}]\n{line}\n"));
}

/// Starts a job that has run before, and waits until it has opened the sink.
pub(crate) fn resume(job: &Job) -> Running {
    let mut running = job.start("sync", &[]);
    running.wait_until("its start", |running| running.said().contains("resuming after"));
    running
}

/// The row with its columns in order of name, each value as text, and no NULL.
fn as_text(row: Row, format: fn(String) -> String) -> Row {
    let mut row = Row::from_iter(row.into_iter().filter_map(|(name, value)| match value {
        Value::Null => None,
        Value::String(text) => Some((name, format(text).into())),
        other => Some((name, other.to_string().into())),
    }));
    row.sort_keys();
    row
}
