//! Plimsoll's MySQL and MariaDB sink. It commits a batch's rows and its name in one transaction.
//!
//! DDL cannot be part of that transaction. So every copy goes into a shadow table that no reader knows. DDL on a table that they
//! do know is recorded with the batch, and run after its commit, or else at the next `open`.

mod check;
mod destination;
mod rows;
mod schema;
mod server;
mod session;
mod settings;
mod tables;
mod view;

pub use destination::{MySql, MySqlSink};
pub use settings::Options;
