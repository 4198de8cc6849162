//! The Redis sink against a real server, in a few seconds.

#![allow(clippy::unwrap_used, reason = "these are tests")]

mod support;

plimsoll_conformance::quick!(crate::support::RedisFixture);

mod quick {
    mod batches;
    mod hand;
    mod jobs;
    mod keys;
    mod sharing;
}
