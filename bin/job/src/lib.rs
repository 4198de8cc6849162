//! What the commands and the service share. It is no API: embed `plimsoll-embed`.

#[doc(hidden)]
pub mod check;
#[doc(hidden)]
pub mod config;
mod dry_run;
#[doc(hidden)]
pub mod monitor;
#[doc(hidden)]
pub mod read_only;
#[doc(hidden)]
pub mod remedy;
mod remote;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod requests;
#[doc(hidden)]
pub mod runner;
#[doc(hidden)]
pub mod signals;
mod store;
mod variables;
