//! Plimsoll's MySQL and MariaDB sink. It commits a batch's rows and its name in one transaction.
//!
//! DDL cannot be part of that transaction. So every copy goes into a new table that no reader knows, and whatever is to be
//! done to a table that they do know is written down with the batch, and done after its commit, or else at the next `open`.

mod check;
mod destination;
mod places;
mod rows;
mod schema;
mod server;
mod session;
mod settings;
mod sink;
mod view;

pub use destination::MySql;
pub use settings::Options;
pub use sink::MySqlSink;
#[doc(hidden)]
pub use view::MySqlView;
