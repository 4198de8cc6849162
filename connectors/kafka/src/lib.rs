//! Plimsoll's Kafka sink. A batch and its name commit in one Kafka transaction, so a `read_committed` consumer sees each
//! change once.

mod check;
mod client;
mod destination;
mod format;
mod job_state;
mod options;
mod partition;
mod replay;
mod reshape;
mod session;
mod settings;
mod state;
mod timeout;
mod view;
mod writer;

pub use destination::{Kafka, KafkaSink};
pub use options::{Compression, Decimals, Format, Options, PartitionBy, Sasl};
