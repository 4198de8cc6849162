//! What Plimsoll's MySQL source and sink share: connecting, TLS, errors and quoting. It is not part of the API.

mod connector;
mod errors;
pub mod quote;
mod tls;

pub use connector::{Connection, Connector};
pub use errors::{AUTH_SWITCH, explain};
pub use tls::PreparedTls;
