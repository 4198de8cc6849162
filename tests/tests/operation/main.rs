//! The product in operation: crashes, bad input, stops, outages and embedding, on MySQL and on MariaDB.

mod bad_output;
mod bad_source;
mod check;
mod columns;
mod crashes;
mod embedding;
mod formats;
mod grants;
mod kindness;
mod large;
mod lifecycle;
mod logins;
mod parking;
mod privacy;
mod reread;
mod resync;
mod settings;
mod stops;
mod tables;
mod tls;
