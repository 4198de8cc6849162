//! The same generated workloads on a real server and on the simulated replica give the same changelog.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use plimsoll_engine::MemoryStore;
use plimsoll_engine::run::{self, Options};
use plimsoll_jsonl::JsonLines;
use plimsoll_sim::model::{Direct, ModelSource, Replica, TokioClock};
use plimsoll_sim::plan::{KEYS_MAX, Plan, PlanStep, Statement, TableSetup};
use plimsoll_tests::{Changelog, Connection, Job, Server};

const SPARE_SEAT: u8 = 2 * KEYS_MAX;

fn key(table: TableSetup, key: u8, upper: bool) -> String {
    let key = key % table.keys;
    let first = if upper { b'A' } else { b'a' };
    if table.text_key { format!("'{}{key:02}'", char::from(first + key / 5)) } else { key.to_string() }
}

fn create(connection: &mut Connection, tables: &[TableSetup]) {
    connection.run("DROP DATABASE IF EXISTS sim; CREATE DATABASE sim; USE sim");
    for (number, &table) in tables.iter().enumerate() {
        let kind = if table.text_key { "VARCHAR(8)" } else { "INT" };
        connection.run(&format!(
            "CREATE TABLE t{number} (k {kind} PRIMARY KEY, seat INT NOT NULL UNIQUE, version INT NOT NULL)"
        ));
        let rows = (0..table.keys).filter(|own| own % 4 < table.filled);
        let rows: Vec<_> = rows.map(|own| format!("({}, {own}, 0)", key(table, own, own % 2 == 1))).collect();
        if !rows.is_empty() {
            connection.run(&format!("INSERT INTO t{number} VALUES {}", rows.join(", ")));
        }
    }
}

/// The statement as a user would write it, leaving it to the server to say what changes.
fn sql(name: &str, table: TableSetup, statement: Statement, version: u32) -> String {
    let key = |own| key(table, own, false);
    let update = |also: &str, rows: &str| {
        format!("UPDATE IGNORE {name} SET version = {version}{also} WHERE {rows} ORDER BY k")
    };
    let only = |own| format!("k = {}", key(own));
    let from = |own: u8, more: u8| {
        format!("k BETWEEN {} AND {}", key(own), key((own % table.keys + more).min(table.keys - 1)))
    };
    match statement {
        Statement::Insert(own, seat) => {
            format!("INSERT IGNORE INTO {name} VALUES ({}, {}, {version})", key(own), seat % SPARE_SEAT)
        }
        Statement::Update(own, more) => update("", &from(own, more)),
        Statement::Move(from, to) => update(&format!(", k = {}", key(to)), &only(from)),
        Statement::ChangeKeyCase(own) if table.text_key => {
            update(", k = IF(ASCII(k) < 97, LOWER(k), UPPER(k))", &only(own))
        }
        Statement::ChangeKeyCase(own) => update("", &only(own)),
        Statement::Delete(own) | Statement::Orphan(own) | Statement::DeleteJoined(own) => {
            format!("DELETE FROM {name} WHERE {}", only(own))
        }
        Statement::Purge(own, more) => format!("DELETE FROM {name} WHERE {} ORDER BY k", from(own, more)),
        Statement::Swap(a, b) => {
            let seat = |own| format!("(SELECT seat FROM {name} WHERE {})", only(own));
            let steps = [(a, &*SPARE_SEAT.to_string()), (b, "@a"), (a, "@b")].map(|(own, seat)| {
                update(&format!(", seat = {seat}"), &format!("{} AND @a <> @b", only(own)))
            });
            format!("SET @a = {}, @b = {}; {}", seat(a), seat(b), steps.join("; "))
        }
    }
}

/// The streamed changes by transaction, and the rows at the end.
fn digest(changelog: &Path) -> (Vec<Vec<String>>, impl PartialEq + std::fmt::Debug + use<>) {
    let mut transactions = Vec::<Vec<String>>::new();
    let mut position = serde_json::Value::Null;
    let log = Changelog::fold(&std::fs::read(changelog).unwrap(), |_, line| {
        if line["time"].is_string() {
            if std::mem::replace(&mut position, line["position"].clone()) != position {
                transactions.push(Vec::new());
            }
            transactions
                .last_mut()
                .unwrap()
                .push(["op", "table", "before", "after"].map(|field| line[field].to_string()).join(" "));
        }
    });
    (transactions, BTreeMap::from_iter(log.tables))
}

#[test]
fn the_model_logs_what_a_real_server_logs() {
    let server = Server::shared();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut connection = server.connect();
    let mut changes = 0;
    for seed in 0..20 {
        let Plan { setup, steps, .. } = Plan::generate(seed).rows_only();
        create(&mut connection, &setup.tables);
        let job = Job::jsonl(&server.url(), "sim", setup.chunk_rows);
        let replica = Replica::new(&setup, &[]);
        let store = MemoryStore::default();
        let sync_both = || {
            job.sync().ok();
            let source = ModelSource::new(Direct(Arc::clone(&replica)));
            let sink = JsonLines::new(job.path("model.jsonl"));
            let options = Options { limits: setup.limits(), ..Options::default() };
            let (handle, running) = run::job(source, store.clone(), sink, TokioClock, options);
            runtime.spawn(running);
            runtime.block_on(async { handle.catch_up().await.and(handle.stop().await) }).unwrap();
        };
        sync_both();
        let mut version = 0;
        for step in &steps {
            let PlanStep::Write { statements, .. } = step else { continue };
            replica.write(statements, SystemTime::now());
            let texts = statements.iter().map(|&(table, statement)| {
                let number = usize::from(table) % setup.tables.len();
                version += 1;
                sql(&format!("t{number}"), setup.tables[number], statement, version) + "; "
            });
            connection.run(&format!("BEGIN; {}COMMIT", texts.collect::<String>()));
        }
        sync_both();
        let (real, model) = (digest(&job.path("changes.jsonl")), digest(&job.path("model.jsonl")));
        assert_eq!(real, model, "seed {seed}");
        changes += real.0.concat().len();
    }
    assert!(changes > 500, "only {changes} changes were compared");
}
