//! A row event with all that decoding it takes, so that a recording can reproduce a failure with no server.
//!
//! It is MessagePack with field names, and is part of the trace's format.

use plimsoll_engine::{Error, ErrorKind, Result};

use super::{RawRows, decode};
use crate::types::Layout;

pub(crate) fn reproduction(layout: &Layout, rows: &RawRows) -> Vec<u8> {
    rmp_serde::to_vec_named(&(layout, rows)).expect("a layout is plain data")
}

/// Decodes the row event in a trace's reproduction, and returns what the decoder says. The outer error is for a damaged
/// reproduction.
#[doc(hidden)]
pub fn decode_reproduction(reproduction: &[u8]) -> Result<Result<usize>> {
    let damaged = || Error::new(ErrorKind::State, "the trace is damaged: its row event cannot be read");
    let (layout, rows): (Layout, RawRows) = rmp_serde::from_slice(reproduction).map_err(|_| damaged())?;
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        decode(&layout, &rows).map(|changes| changes.len())
    }))
    .map_err(|_| damaged())
}
