//! What Plimsoll's connectors share: addresses, TLS, table patterns, routes, and the form of a sink that is a server.

mod address;
mod beat;
mod destination;
mod glob;
mod pattern;
mod rejection;
mod routes;
mod tls;

pub use destination::{Destination, Existing, MakeScratch, Report, Target};
pub use routes::{Merge, Route, Routes};
pub use tls::{Tls, TlsMode};

// For Plimsoll's own crates.
#[doc(hidden)]
pub use {
    address::Address,
    beat::on_beat,
    destination::{Captured, View},
    glob::Glob,
    pattern::Pattern,
    rejection::rejected,
    routes::{ORIGIN_COLUMN, Place},
};
