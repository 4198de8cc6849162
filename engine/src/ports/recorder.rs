//! Where a job says what it does, so that it can be done again with no server.

use std::fmt;
use std::sync::Arc;

use crate::machine::{Input, Limits, Machine, Output, Request, Start};
use crate::{Commit, Difference, Error, Part, SinkInfo, Table};

/// Is told of each activity, on the job's own task. It cannot fail a job: one that cannot keep one must cope by itself.
pub trait Recorder: fmt::Debug + Send + Sync + 'static {
    /// Takes the next activity.
    fn record(&self, activity: Activity<'_>);
}

/// Something that a job does.
#[derive(Clone, Copy, Debug)]
pub enum Activity<'a> {
    /// A run has found its starting position, and makes its machine.
    Begin(&'a Start, Limits, &'a SinkInfo),
    /// The machine is about to take this.
    Input(&'a Machine, &'a Input),
    /// It has answered that input with this error.
    Refusal(&'a Error),
    /// It has been polled until it had no more requests. That may change it even if there were none.
    Requests(&'a [Request]),
    /// It has given this.
    Output(&'a Machine, &'a Output),
    /// A comparison has found this.
    Difference(Difference<'a>),
    /// The source cannot decode row changes.
    Undecoded {
        /// The schema in force.
        table: &'a Arc<Table>,
        /// What [`ReadLog::reproduction`](crate::source::ReadLog::reproduction) gave.
        reproduction: &'a [u8],
        /// What the source said.
        error: &'a Error,
    },
    /// The sink has rejected a batch.
    Rejected {
        /// The last parts that it was given.
        parts: &'a [Part],
        /// Whether those are all that it was given of the batch.
        is_whole: bool,
        /// The commit, if that is what failed.
        commit: Option<&'a Commit>,
        /// What the sink said.
        error: &'a Error,
    },
    /// A run, or a try at one, has ended with this outage, and another will follow.
    Outage(&'a Error),
    /// The job has ended, by this error if any.
    End(Option<&'a Error>),
}
