//! Is the sink wrong, in which rows, and why: `verify`, `trace` and `replay`.

mod failures;
mod remedies;
mod repair;
mod replay;
#[expect(dead_code, reason = "it is shared with other suites")]
#[path = "../operation/support.rs"]
mod support;
mod verify;
