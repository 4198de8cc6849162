//! What both test targets use.

mod contract;
mod fixture;
pub mod gateway;

pub use fixture::SearchFixture;
use plimsoll_tests::{Job, OpenSearch, Row, Server, assert_same_rows};

/// A job for the tables that match `pattern`. `sink` has further lines for `[sink]` and what follows it.
pub fn job_into(url: &str, pattern: &str, sink: &str) -> Job {
    Job::new(&format!(
        "state_dir = \"state\"\n[source]\nurl = \"{}\"\ntables = [\"{pattern}\"]\n[snapshot]\nchunk_rows = 200\n\
         [sink]\nkind = \"elasticsearch\"\nurl = \"{url}\"\n{sink}\n",
        Server::shared().url()
    ))
}

/// The same, into the shared server.
pub fn job(pattern: &str, sink: &str) -> Job {
    job_into(&OpenSearch::shared().url(), pattern, sink)
}

/// Makes the table `t (id, n)` in a new database.
pub fn create(database: &str, rows: usize) {
    let rows = Vec::from_iter((1..=rows).map(|id| format!("({id},'{id}')"))).join(",");
    Server::shared().run(&format!(
        "CREATE DATABASE {database}; CREATE TABLE {database}.t (id INT PRIMARY KEY, n VARCHAR(20)); \
         INSERT INTO {database}.t VALUES {rows}"
    ));
}

/// An index's documents without their marks. Their fields are in order of name, since a document's order means nothing.
#[track_caller]
pub fn rows(search: &OpenSearch, index: &str) -> Vec<Row> {
    let row = |(_, mut row): (String, Row)| {
        row.remove("_plimsoll");
        row.sort_keys();
        row
    };
    search.documents(index).into_iter().map(row).collect()
}

/// Fails unless the index holds exactly the table's rows.
#[track_caller]
pub fn assert_holds(search: &OpenSearch, index: &str, database: &str, table: &str) {
    let mut wanted = Server::shared().rows(database, table);
    wanted.iter_mut().for_each(Row::sort_keys);
    assert_same_rows(index, &rows(search, index), &wanted);
}

/// Runs the job until it has caught up, and then does the same for each table of the database.
#[track_caller]
pub fn assert_catches_up(job: &Job, database: &str) {
    job.sync().ok();
    for table in Server::shared().tables(database) {
        assert_holds(OpenSearch::shared(), &format!("{database}.{table}"), database, &table);
    }
}
