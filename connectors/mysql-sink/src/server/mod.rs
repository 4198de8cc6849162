//! Talks to the server.

mod dialect;
mod errors;
mod feedback;
mod grants;
mod link;

pub(crate) use dialect::Dialect;
pub(crate) use errors::{Failure, if_exists, unexpected};
pub(crate) use feedback::CapturedSource;
pub(crate) use grants::Grants;
pub(crate) use link::{Endpoint, Link};
