//! Plimsoll's Elasticsearch and OpenSearch sink.
//!
//! These servers have no transactions, so three things make the sink converge. Each change has a version that is the same
//! whenever its batch is sent (`versions`). Each run writes through aliases of its own, which the next run removes. And the
//! batch's name is stored last, in a record that only the newest run can replace (both in `fence`).

mod adopt;
mod aliases;
mod bulk;
mod check;
mod client;
mod codec;
mod collisions;
mod connection;
mod destination;
mod fence;
mod id;
mod index;
mod mapping;
mod names;
mod owners;
mod pipeline;
mod read_back;
mod rebuild;
mod record;
mod scan;
mod session;
mod state;
mod sweep;
mod types;
mod versions;

pub use destination::{Auth, Elasticsearch, Options};

/// Writes one job's rows to an [`Elasticsearch`] cluster.
pub type ElasticsearchSink = plimsoll_kit::sink::LayeredSink<session::Session>;
