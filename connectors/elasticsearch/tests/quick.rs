//! The most telling cases, against a real OpenSearch.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod support;

plimsoll_conformance::quick!(crate::support::SearchFixture);

mod quick {
    mod hosted;
    mod types;
}
