//! Everything else, against real OpenSearch servers.
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod faults;
mod fencing;
mod inheriting;
mod merging;
mod orphans;
mod rejections;
mod repair;
mod security;
#[path = "../support/mod.rs"]
mod support;
mod values;

#[test]
fn it_keeps_the_contract() {
    support::contract::check(8, false);
}

#[test]
fn it_keeps_the_contract_with_tables_merged() {
    support::contract::check(6, true);
}
