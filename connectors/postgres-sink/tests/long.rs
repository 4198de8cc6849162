//! The PostgreSQL sink against a real server, at length.
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod support;

plimsoll_conformance::long!(crate::support::PostgresFixture);
