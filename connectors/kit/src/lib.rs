//! What Plimsoll's connectors share: addresses, TLS, table patterns, routes, [JSON](json), and the [sink layer](sink).

mod address;
mod beat;
mod destination;
mod glob;
#[doc(hidden)]
pub mod index_notes;
mod indexes;
pub mod json;
mod pattern;
mod rejection;
mod routes;
pub mod sink;
mod tls;

pub use destination::{Destination, Existing, MakeScratch, Report, Target};
pub use indexes::{IndexPart, SecondaryIndex, secondary_indexes};
pub use rejection::rejected;
pub use routes::{Merge, ORIGIN_COLUMN, Place, Route, Routes};
pub use tls::{Tls, TlsMode};

// For Plimsoll's own crates.
#[doc(hidden)]
pub use {
    address::Address,
    beat::on_beat,
    destination::{Captured, View},
    glob::Glob,
    pattern::Pattern,
};
