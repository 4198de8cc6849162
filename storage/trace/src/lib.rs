//! Records a job, and replays the recording with no server.
//!
//! A [`Recording`] is a ring of files that a job writes as it runs. A [`Trace`] is that ring packed into one file, which
//! can be a regression test:
//!
//! ```no_run
//! # fn main() -> plimsoll_engine::Result<()> {
//! let replay = plimsoll_trace::Trace::read("tests/lost-row.trace")?.replay()?;
//! assert!(replay.is_sound(), "{replay}");
//! # Ok(()) }
//! ```

mod digest;
mod format;
mod record;
mod redact;
mod replay;
mod stand_in;
mod trace;

pub use record::{Recording, Tape};
pub use replay::{Failure, Replay};
pub use trace::Trace;
