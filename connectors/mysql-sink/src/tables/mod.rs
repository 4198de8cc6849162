//! Keeps the records of whose rows are where, and brings the tables into line with them.
//!
//! | Type | Does |
//! |---|---|
//! | [`Catalog`] | Reads and writes the records, and looks at tables. |
//! | [`Fence`] | Keeps older runs out, and commits. |
//! | [`Claim`] | Decides whether a table may have its target. |
//! | [`Lifecycle`] | Records, inside a batch, what is to happen to a table. |
//! | `Migration` | Runs the DDL for that, after the batch. |

mod catalog;
mod claim;
mod fence;
mod lifecycle;
mod locks;
mod pending;
mod record;
mod reshape;

pub(crate) use self::catalog::Catalog;
pub(crate) use self::claim::Claim;
pub(crate) use self::fence::Fence;
pub(crate) use self::lifecycle::Lifecycle;
pub(crate) use self::record::{CopyStep, TableCopy};
