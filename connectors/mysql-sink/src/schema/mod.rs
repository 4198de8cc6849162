//! Works out the tables that rows go into, and the DDL that makes them.

mod alter;
mod describe;
mod join;
mod layout;
mod merge;
mod types;

pub(crate) use alter::{Moves, Origin, alter, create};
pub(crate) use describe::{Found, definition, describe};
pub(crate) use layout::{Field, Layout, ORIGIN_MAX_CHARS, same_name};
pub(crate) use types::{Family, Type};
