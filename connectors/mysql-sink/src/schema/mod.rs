//! Works out the tables that rows go into, and the DDL that makes them.

mod alter;
mod describe;
mod fit;
mod join;
mod layout;
mod merge;
mod secondary;
mod types;

pub(crate) use alter::{Moves, Origin, alter, create, delete_duplicates};
pub(crate) use describe::{SinkTable, definition, describe};
pub(crate) use layout::{Field, Index, Layout, ORIGIN_MAX_CHARS, same_name};
pub(crate) use secondary::{IndexChanges, secondary_indexes};
pub(crate) use types::{Family, Type};
