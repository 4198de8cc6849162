//! Schedules jobs over workers. It serves `plimsoll serve`, and is no API.
//!
//! It has no runtime and does no I/O. Coordination, time and the running of a job are ports, so the same code runs on
//! ZooKeeper, on one node's folder, and under the simulator.
//!
//! Exactness does not rest on the scheduler: two nodes may run one job for a while. Only the node that a job is assigned
//! to can claim an epoch, and the store and the sink refuse every older one.

mod admin;
mod keys;
mod master;
mod memory;
mod node;
mod placement;
mod ports;
mod records;
mod state;
mod store;
mod worker;

pub use keys::{Keyless, NO_KEY};
pub use memory::{Memory, MemorySession};
pub use node::Node;
pub use ports::{Clock, Coordinator, Entry, Host, Keyring, Op, Persistence, Tree, WatchEvent};
pub use records::{Job, Member, Request, RequestKind, STATE, WATCHED};
pub use state::ClusterState;
pub use store::TreeStore;

/// What to do about a node that its cluster's tree does not let in.
pub const WRONG_KEY_REMEDY: &str = "give it the same --token-file and --zookeeper-auth-file as the other nodes; while a \
    token is being replaced, start a new node last";
