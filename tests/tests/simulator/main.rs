//! Where the simulator's kit meets real I/O: our own sinks pass the contract, and the model matches a real server.

mod blocking;
mod contract;
mod reality;
