//! The values that pass between the source, the machine and the sink.

pub(crate) mod batch;
pub(crate) mod changes;
pub(crate) mod conversion;
pub(crate) mod data_type;
pub(crate) mod ddl;
pub(crate) mod decimal;
pub(crate) mod filter;
pub(crate) mod key;
pub mod named;
pub(crate) mod position;
pub(crate) mod reshape;
pub(crate) mod row;
pub(crate) mod table;
pub(crate) mod temporal;
