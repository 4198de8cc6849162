//! Memory and scale, for the changelog and the mirror. It needs Linux, a C compiler and about 25 GB of disk.
//!
//! `PLIMSOLL_BINARY` should name a release build. `PLIMSOLL_HEAVY_PERCENT` shrinks the data, for a first try.

mod cascades;
mod memory;
mod soak;
mod support;
mod tables;
