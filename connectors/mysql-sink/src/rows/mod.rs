//! Turns changes into statements.

mod json;
mod literal;
mod loader;
mod postponed;
mod statement;
mod writer;

pub(crate) use literal::{Style, quoted};
pub(crate) use loader::Loader;
use postponed::Postponed;
use statement::{Statement, Verb};
use writer::Writer;
