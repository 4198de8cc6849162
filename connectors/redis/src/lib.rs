//! Plimsoll's Redis sink: each row is a hash or a JSON string, under a key made from its values.
//!
//! A batch is a list of commands, cut into steps. One script checks a batch of one step, stores its name and applies it. A
//! longer batch is first checked and staged in a list, a step at a time. Storing its name commits it, and from then on any
//! client may apply what is left, so a crash or a failed command leaves nothing half-done for good.

mod codec;
mod connection;
mod destination;
mod layout;
mod ledger;
mod options;
mod read_back;
mod registry;
mod search;
mod server;
mod step;
mod template;
mod writer;

pub use destination::Redis;
pub use options::{Format, Options, TableOptions};

/// Writes one job's rows to Redis.
pub type RedisSink = plimsoll_kit::sink::LayeredSink<writer::Writer>;

/// Every key that is not a row begins with this. The scripts have it too.
const OWN_PREFIX: &str = "_plimsoll:";
/// The version of what those keys hold.
const VERSION: u64 = 1;
