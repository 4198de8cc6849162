//! Plimsoll's PostgreSQL sink. A batch's rows, its DDL and its name are committed in one transaction.
//!
//! A table's first copy goes straight into its target. A later one goes into a staging table while readers keep the old rows, and
//! then takes their place. So the target stays the same table, with the grants, views and indexes that its users have given it.

mod connection;
mod destination;
mod records;
mod rows;
mod session;
mod tables;
mod values;

pub use destination::{Options, Postgres, PostgresSink};
