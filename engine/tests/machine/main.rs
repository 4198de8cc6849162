//! The state machine alone, with no runtime: named scenarios, random schedules, and every schedule of a tiny world.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod batches;
mod catalog;
mod copying;
mod fixture;
mod marks;
mod schedules;
mod world;
