//! What the driver needs from the outside world.

pub(crate) mod clock;
pub(crate) mod kept;
pub(crate) mod memory;
pub(crate) mod recorder;
pub(crate) mod sink;
pub(crate) mod source;
pub(crate) mod store;
