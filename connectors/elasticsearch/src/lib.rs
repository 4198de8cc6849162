//! Plimsoll's Elasticsearch and OpenSearch sink.
//!
//! These servers have no transactions, so three things make the sink converge. Each change has a version that is the same
//! whenever its batch is sent (`versions`). Each run writes through aliases of its own, which the next run removes
//! (`aliases`). And the batch's name is stored last, in a record that only the newest run can replace (`record`).

mod aliases;
mod bulk;
mod check;
mod client;
mod collisions;
mod connection;
mod destination;
mod events;
mod id;
mod index;
mod inherit;
mod layout;
mod mapping;
mod names;
mod owners;
mod pipeline;
mod read_back;
mod rebuild;
mod record;
mod scan;
mod session;
mod sink;
mod state;
mod sweep;
mod types;
mod versions;
mod watch;

pub use destination::{Auth, Elasticsearch, Options};
#[doc(hidden)]
pub use read_back::ElasticsearchView;
pub use sink::ElasticsearchSink;
