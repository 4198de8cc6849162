//! The Kafka sink in brief: the conformance suite, and the most telling cases of its own.

mod support;

plimsoll_conformance::quick!(crate::support::KafkaFixture);

mod quick {
    mod basics;
}
