//! Plimsoll's source for MySQL and MariaDB. It takes no lock, writes nothing, and needs only SELECT,
//! REPLICATION SLAVE and REPLICATION CLIENT.

mod binlog;
mod bridge;
mod copy;
mod ddl;
mod format;
mod inspect;
mod reader;
mod selection;
mod server;
mod settings;
#[cfg(test)]
mod simulation;
mod source;
mod sql;
mod start;
mod task;
mod types;

#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub use binlog::fuzz::{decoder as bench_decoder, document as fuzz_document, rows as fuzz_rows};
pub use binlog::reproduction::decode_reproduction;
pub use binlog::{Relay, RelayStatus, Relays};
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub use ddl::fuzz_statement;
pub use inspect::Findings;
pub use plimsoll_kit::{Tls, TlsMode};
pub use server::Retention;
pub use settings::Settings;
pub use source::MySqlSource;
pub use start::Start;
