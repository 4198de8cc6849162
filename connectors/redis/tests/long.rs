//! The Redis sink against real servers, at length.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod support;

plimsoll_conformance::long!(crate::support::RedisFixture);

mod long {
    mod access;
    mod data;
    mod failover;
    mod losses;
    mod scale;
}
