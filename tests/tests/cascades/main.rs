//! Foreign keys that change rows, whether or not the server logs that.

mod alters;
mod following;
mod matching;
#[expect(dead_code, reason = "it is shared with other suites")]
#[path = "../operation/support.rs"]
mod support;
mod tangles;
