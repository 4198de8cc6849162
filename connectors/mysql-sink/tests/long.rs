//! The MySQL sink at length: the conformance suite, crashes around DDL, every type, merged shards, and its operation.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod support;

plimsoll_conformance::long!(crate::support::MySqlFixture);

mod long {
    mod adoption;
    mod crashes;
    mod losses;
    mod operation;
    mod security;
    mod shapes;
    mod shards;
    mod tampering;
    mod values;
}
