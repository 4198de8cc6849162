//! Plimsoll's Kafka sink. A batch and its name commit in one Kafka transaction, so a `read_committed` consumer sees each
//! change once.

mod check;
mod client;
mod destination;
mod fold;
mod format;
mod options;
mod partition;
mod read_back;
mod session;
mod settings;
mod sink;
mod state;

pub use destination::Kafka;
#[doc(hidden)]
pub use destination::KafkaView;
pub use options::{Compression, Decimals, Format, Options, PartitionBy, Sasl};
pub use sink::KafkaSink;
