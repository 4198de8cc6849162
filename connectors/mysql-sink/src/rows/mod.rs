//! Turns changes into statements.

mod json;
mod literal;
mod net;
mod postponed;
mod statement;
mod writer;

pub(crate) use literal::{Style, quoted};
pub(crate) use net::Net;
pub(crate) use postponed::Postponed;
pub(crate) use statement::{Statement, Verb};
pub(crate) use writer::Writer;
