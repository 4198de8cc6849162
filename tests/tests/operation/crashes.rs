//! SIGKILL in the middle of a copy, beside concurrent writers, for each shape of key.

use plimsoll_tests::Server;
use plimsoll_tests::workload::{SHAPES, crash_into_changelog, crash_into_mirror};

#[test]
fn every_commit_of_a_changelog_is_exact_and_final() {
    SHAPES.iter().for_each(|shape| crash_into_changelog(Server::shared(), shape));
}

#[test]
fn every_export_of_a_mirror_is_one_commit() {
    SHAPES.iter().for_each(|shape| crash_into_mirror(Server::shared(), shape));
}
