//! The timeline as one page.

use plimsoll_engine::Result;

use crate::Trace;

impl Trace {
    /// One self-contained page with a timeline of the trace.
    pub fn html(&self) -> Result<String> {
        todo!()
    }
}
