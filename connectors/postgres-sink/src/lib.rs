//! Plimsoll's PostgreSQL sink. A batch's rows, its DDL and its name are committed in one transaction.
//!
//! The sink layer's [`staging`](plimsoll_kit::sink::staging) decides which table each copy goes into.

mod catalog;
mod connection;
mod destination;
mod layout;
mod rows;
mod session;
mod values;
mod view;

pub use destination::{Options, Postgres, PostgresSink};
