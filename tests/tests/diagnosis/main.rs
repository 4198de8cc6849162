//! Is the sink wrong, in which rows, and why: `verify`, `trace` and `replay`.

mod failures;
mod remedies;
mod repair;
mod replay;
mod verify;
