//! The product in operation: crashes, bad input, stops, outages and embedding, on MySQL and on MariaDB.

mod bad_output;
mod bad_source;
mod crashes;
mod embedding;
mod formats;
mod lifecycle;
mod stops;
mod support;
mod tls;
mod workload;
