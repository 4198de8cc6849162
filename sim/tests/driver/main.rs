//! What the oracle does not judge of a job: its status, its messages, its refusals to start, and its pace. Time is simulated.
#![cfg(madsim)]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod comparing;
mod messages;
mod outages;
mod recovery;
mod rig;
mod status;
