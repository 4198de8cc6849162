//! The state that a released version has left in a server.

#![allow(clippy::unwrap_used, reason = "these are tests")]

use std::sync::Arc;

use plimsoll_engine::source::Origin;
use plimsoll_engine::{BatchId, Column, Run, Sink, Table, TableName, UniqueIndex};
use plimsoll_kit::{Destination, Route, Routes, Target};
use plimsoll_mysql_sink::{MySql, Options};

use crate::support::{count, run, server, url};

#[test]
fn the_first_format_is_resumed_and_a_newer_one_refused() {
    run(include_str!("../fixtures/state-1.sql"));
    let (mut target, mut options) = (Target::new(url(server())), Options::default());
    target.routes = Routes::new(Some("eu".into()), vec![Route::new("shop.t", "report.t").unwrap()]).unwrap();
    options.state_database = "first_format".into();
    let (destination, runtime) =
        (MySql::new(target, options).unwrap(), tokio::runtime::Runtime::new().unwrap());
    let open = |epoch| {
        runtime.block_on(async { destination.sink().open(&Run::new(255, epoch, Origin::default())).await })
    };
    assert_eq!(open(3).unwrap(), Some(BatchId::new(255, 2, 7)));
    assert_eq!(count("report.t WHERE id = 1 AND n = 7"), 1);

    // The record is found by the name of its source table too.
    let columns = ["id", "n"].map(|name| Column::new(name, "int", false)).into();
    let table = Table::new(TableName::new("shop", "t"), columns, UniqueIndex::new("PRIMARY", vec![0]));
    let report = runtime.block_on(destination.check(Some(255), &[Arc::new(table)]));
    let mut findings = report.problems.iter().chain(&report.warnings);
    assert!(findings.all(|finding| finding.cause().contains("sync_binlog")), "{report:?}");

    run("UPDATE first_format.holdings SET format = 2");
    assert_eq!(
        open(4).unwrap_err().cause(),
        "a record in `first_format`.`holdings` has format 2, and this release reads format 1"
    );
}
