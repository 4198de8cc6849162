//! The Kafka sink's slow tests. Those in `peers` need Maven, and those in `migrations` also Python and pip.

#![allow(clippy::unwrap_used, reason = "a test's helpers may fail as the test does")]

mod support;

plimsoll_conformance::long!(crate::support::KafkaFixture);

mod long {
    mod copies;
    mod crashes;
    mod fencing;
    mod layout;
    mod losses;
    mod migrations;
    mod peers;
    mod resets;
    mod security;
    mod topics;
}
