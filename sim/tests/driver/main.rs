//! What the oracle does not judge of a job: its status, its messages, its refusals to start, and its pace. Time is simulated.
#![cfg(madsim)]
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod calls;
mod cascades;
mod comparing;
mod layer;
mod masks;
mod messages;
mod outages;
mod recovery;
mod requests;
mod rereads;
mod rig;
mod status;
