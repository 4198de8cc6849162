//! The MySQL sink at length: many seeds of the contract, crashes, every type, merged shards, and its operation.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod adoption;
mod crashes;
mod losses;
mod operation;
mod security;
mod shapes;
mod shards;
#[path = "../support/mod.rs"]
mod support;
mod tampering;
mod values;

#[test]
fn it_keeps_the_contract() {
    support::subject::check("alone", "{table}", 24);
}

#[test]
fn it_keeps_the_contract_in_a_merged_table() {
    support::subject::check("merged", "all_rows", 24);
}
