//! Sorts the client's errors into those that pass and those that need a person.

use std::fmt::Display;
use std::sync::{Mutex, MutexGuard, PoisonError};

use plimsoll_engine::Error;
use plimsoll_kit::sink::{bad_config, finding, outage};
use rdkafka::ClientContext;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What a client has said about its connections, which its calls report only as timeouts.
#[derive(Default)]
pub(super) struct Listener(Mutex<Reports>);

#[derive(Clone, Default)]
pub(super) struct Reports {
    pub(super) last: Option<String>,
    pub(super) refusal: Option<Error>,
    pub(super) is_all_down: bool,
}

impl Listener {
    pub(super) fn reports(&self) -> Reports {
        lock(&self.0).clone()
    }
}

impl ClientContext for Listener {
    fn error(&self, error: KafkaError, reason: &str) {
        let mut reports = lock(&self.0);
        let has = |words: &[&str]| words.iter().any(|word| reason.contains(word));
        let refused =
            |remedy| Some(bad_config(format!("the connection to Kafka is refused: {reason}"), remedy));
        match error.rdkafka_error_code() {
            Some(Code::PartitionEOF | Code::GroupAuthorizationFailed) => {}
            Some(Code::AllBrokersDown) => reports.is_all_down = true,
            // A broker that goes down in the middle of a login gives the same code.
            Some(Code::Authentication)
                if !has(&["transport failure", "Disconnected", "Timed out", "destroyed"]) =>
            {
                reports.refusal = refused("check the user and password in the sink's URL, and its `sasl`");
            }
            _ if has(&["certificate verify failed"]) => {
                reports.refusal = refused(
                    "set `ca` in [sink.tls] to the brokers' authority, and use a host that their certificates name",
                );
            }
            _ if has(&["alert bad certificate", "alert certificate", "alert unknown ca"]) => {
                reports.refusal = refused("give a client certificate that the brokers trust in [sink.tls]");
            }
            _ => reports.last = Some(reason.to_owned()),
        }
    }
}

impl ConsumerContext for Listener {}

/// The error for a call that failed while `doing` something.
pub(super) fn failure(doing: impl Display, error: &KafkaError) -> Error {
    match error {
        KafkaError::Transaction(error) => classify(doing, error.code(), error.string()),
        KafkaError::AdminOp(code) => classify(doing, *code, code),
        // The error's own text would show the value, which may be a secret.
        KafkaError::ClientConfig(_, _, key, _) => {
            unusable(format_args!("it does not take the setting {key}"))
        }
        KafkaError::ClientCreation(why) => unusable(why),
        KafkaError::Nul(_) => unusable("a setting holds a NUL"),
        other => match other.rdkafka_error_code() {
            Some(code) => classify(doing, code, code),
            None => outage(format_args!("cannot {doing}: {other}")),
        },
    }
}

fn unusable(why: impl Display) -> Error {
    bad_config(format!("cannot set the Kafka client up: {why}"), "check the sink's URL and TLS files")
}

pub(super) fn classify(doing: impl Display, code: Code, why: impl Display) -> Error {
    let remedy = match code {
        Code::TopicAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed
        | Code::ClusterAuthorizationFailed => {
            "grant Create, Describe, DescribeConfigs, Read and Write on the job's topics and the state topic, \
             and Write on the transactional ids that begin with plimsoll-"
        }
        Code::InvalidTransactionTimeout => {
            "lower the sink's `transaction_timeout_seconds`, or raise the brokers' transaction.max.timeout.ms"
        }
        Code::InvalidTopic => {
            "route the table to another name: Kafka takes a dot and an underscore for the same"
        }
        Code::InvalidPartitions
        | Code::InvalidReplicationFactor
        | Code::InvalidConfig
        | Code::PolicyViolation => {
            "correct the sink's `partitions`, `replicas` or `topic_config`, which asks for unlimited retention unless it sets \
             retention.ms and retention.bytes, or create the topic yourself"
        }
        Code::InvalidRecord | Code::InvalidTimestamp | Code::MessageBatchTooLarge => {
            "check the topic's cleanup.policy and segment.bytes, its rules for records, and this machine's clock"
        }
        Code::UnsupportedFeature | Code::UnsupportedVersion | Code::UnsupportedForMessageFormat => {
            "use brokers that have transactions"
        }
        _ => return outage(format_args!("cannot {doing}: {why}")),
    };
    finding(format_args!("cannot {doing}: {why}"), remedy)
}
