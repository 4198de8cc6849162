//! The state machine alone, with no runtime: named scenarios, random schedules, and every schedule of a tiny world.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod batches;
mod catalog;
mod copying;
mod ddl;
mod fixture;
mod formats;
mod gaps;
mod keyless;
mod limits;
mod marks;
mod parking;
mod resync;
mod rig;
mod schedules;
mod script;
mod sharing;
mod sightings;
mod sink;
mod source;
mod takeover;
mod unconfirmed;
mod verify;
mod views;
mod windows;
mod world;
