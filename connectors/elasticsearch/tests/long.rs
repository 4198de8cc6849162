//! Everything else, against real OpenSearch servers.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod support;

plimsoll_conformance::long!(crate::support::SearchFixture);

mod long {
    mod faults;
    mod fencing;
    mod inheriting;
    mod merging;
    mod orphans;
    mod rejections;
    mod repair;
    mod security;
    mod values;
}
