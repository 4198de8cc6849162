//! The PostgreSQL sink against a real server, in brief.
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod support;

plimsoll_conformance::quick!(crate::support::PostgresFixture);

mod quick {
    mod access;
    mod tables;
    mod values;
}
