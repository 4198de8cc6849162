//! The gap between a transaction being logged and being visible, which MySQL can be told to widen.

mod proof;

use plimsoll_tests::{Server, workload};

const SLOW_COMMITS: &str = "--binlog-group-commit-sync-delay=20000";
const GTIDS: [&str; 2] = ["--gtid-mode=ON", "--enforce-gtid-consistency=ON"];
/// MySQL 9.6 has them by default.
const NO_GTIDS: [&str; 2] = ["--gtid-mode=OFF", "--enforce-gtid-consistency=OFF"];

fn slow_server(gtids: bool) -> Server {
    let flags = [&[SLOW_COMMITS][..], if gtids { &GTIDS } else { &NO_GTIDS }].concat();
    let server = Server::start(&flags);
    assert!(!server.is_mariadb, "these tests need MySQL");
    server
}

fn survives_crashes(server: &Server) {
    for shape in &workload::SHAPES {
        workload::crash_into_changelog(server, shape);
    }
    workload::crash_into_mirror(server, &workload::SHAPES[0]);
}

#[test]
fn slow_commits_without_gtids_are_survived() {
    let server = slow_server(false);
    proof::assert_covers_the_invisible(&server, false);
    survives_crashes(&server);
}

#[test]
fn slow_commits_with_gtids_are_survived() {
    let server = slow_server(true);
    proof::assert_covers_the_invisible(&server, true);
    survives_crashes(&server);
}
