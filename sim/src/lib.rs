//! Runs Plimsoll's real machine and driver against a simulated replica, and checks every commit against an
//! oracle that keeps the source's whole history.
//!
//! There are two ways to put your own sink through it. Both take a [`Subject`].
//!
//! - A sink that does real I/O passes the [`Contract`], under plain `cargo test`.
//! - A sink whose system can be modelled on a `Disk` runs in the deterministic `Simulation`, with every fault.
//!   Those two exist only under `RUSTFLAGS="--cfg madsim"`.

#[cfg(madsim)]
#[doc(hidden)]
pub mod campaign;
mod contract;
mod generate;
#[doc(hidden)]
pub mod model;
mod oracle;
#[doc(hidden)]
pub mod plan;
#[cfg(madsim)]
mod simulation;
mod subject;
mod witness;
#[cfg(madsim)]
mod world;

pub use contract::Contract;
#[cfg(madsim)]
pub use simulation::Simulation;
pub use subject::{Contents, Failure, Subject};
#[cfg(madsim)]
pub use world::Disk;

/// Locks a mutex. A panic elsewhere has failed the run already, so poisoning says nothing more.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
