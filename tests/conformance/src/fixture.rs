//! What the scenarios need to know about one kind of sink.

use plimsoll_engine::{Column, Table, TableName, UniqueIndex};
use plimsoll_kit::Routes;
use plimsoll_sim::{Contract, Subject};
use plimsoll_tests::{Row, Server};

/// One scenario's access to a sink's server. It uses none of the sink's code to read or change that server.
///
/// Every table is routed. A `target` is the `database.name` to which its route leads.
pub trait Fixture: Sized {
    /// How often the job is killed under load.
    const KILLS: usize = 20;
    /// How many seeds each long run of the contract has.
    const SEEDS: u64 = 24;
    /// Whether it takes tables with no key.
    const TAKES_KEYLESS_TABLES: bool = true;
    /// Whether it accepts `existing = "adopt"`.
    const ADOPTS: bool = true;
    /// Whether a job stops when a target has been deleted. Otherwise only `verify` notices.
    const AUDITS_TARGETS: bool = true;
    /// Whether a job starts over by itself when the server has lost batches.
    const IS_VOLATILE: bool = false;

    /// The server as the simulator's contract reads it back.
    type Subject: Subject;

    /// Gives access to a server, which other scenarios may share. `name` is a lower-case identifier that no other scenario has. Use it
    /// for the database, topic or index that holds the jobs' records.
    fn start(name: &str) -> Self;

    /// The same, on a server that is then [restarted](Self::restart).
    fn start_alone(name: &str) -> Self;

    /// Kills the server, and starts it again with its data.
    fn restart(&mut self);

    /// The lines of `[sink]`: `kind`, `url` and the sink's own keys, but not `existing`, and no other table.
    fn config(&self) -> String;

    /// The rows that a reader sees, with `_origin` if they are merged. A target that does not exist has none.
    ///
    /// They are compared as text, in any order of columns, and a NULL may be left out. An integer column gives numbers.
    fn rows(&self, target: &TableName) -> Vec<Row>;

    /// Makes a target with the integer columns `id`, which is the key, and `n`, and puts these rows in it, as another tool would.
    fn load(&self, target: &TableName, rows: &[(u32, u32)]);

    /// Deletes a target, as a user would.
    fn delete(&self, target: &TableName);

    /// Saves the jobs' records, and returns what puts them back, as a restore from a backup would. No job runs at either time.
    fn back_up(&self) -> impl FnOnce();

    /// Has a target with the columns `id INT` and `note LONGTEXT` reject some value of `note`, but take `'a'`.
    fn reject(&self, target: &TableName) -> Rejection;

    /// A new, empty subject with these routes. `name` is unique, and begins the name of each target. The sink's own options may vary
    /// with `seed`. It is called inside a tokio runtime.
    fn subject(&self, name: &str, routes: Routes, seed: u64) -> Self::Subject;

    /// The source's server.
    fn source() -> &'static Server {
        Server::shared()
    }

    /// The contract, on tables that the sink takes.
    fn contract() -> Contract {
        match Self::TAKES_KEYLESS_TABLES {
            true => Contract::new(),
            false => {
                Contract::new().tables(["varchar(8)", "int", "bigint"].iter().enumerate().map(keyed_table))
            }
        }
    }

    /// The text that [`rows`](Self::rows) gives for a value that a changelog has as `text`.
    fn format(text: String) -> String {
        text
    }

    /// Fails unless a target that is not merged has the schema that its source table calls for.
    fn assert_schema(&self, source: &TableName, target: &TableName) {
        let _ = (source, target);
    }

    /// Returns what fails if the target has been replaced since this call, or if the row with `unchanged_id` has been written again.
    fn watch(&self, target: &TableName, unchanged_id: Option<u32>) -> impl FnOnce() {
        let _ = (target, unchanged_id);
        || {}
    }

    /// Fails if the server has anything that only a copy or a batch under way needs. The job has caught up and ended.
    fn assert_tidy(&self) {}
}

/// A value that a target does not take.
#[derive(Clone, Copy, Debug)]
pub struct Rejection {
    /// An SQL expression for it.
    pub value: &'static str,
    /// Words of the error that say why.
    pub reason: &'static str,
}

fn keyed_table((number, key_type): (usize, &&str)) -> Table {
    let columns = [("k", *key_type), ("seat", "int"), ("version", "int"), ("note", "text")];
    let columns = columns.map(|(name, sql_type)| Column::new(name, sql_type, name == "note")).into();
    let name = TableName::new("sim", format!("t{number}"));
    let mut table = Table::new(name, columns, UniqueIndex::new("PRIMARY", vec![0]));
    table.unique.push(UniqueIndex::new("seat", vec![1]));
    table
}
