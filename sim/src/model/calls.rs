//! What one run has asked of the source, from which rare situations and the pace of its copy show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use plimsoll_engine::source::Bound;
use plimsoll_engine::{Table, TableName};

use crate::witness::{Situation, Witness};

#[derive(Debug, Default)]
pub(super) struct RunCalls {
    /// The server that the run connected to.
    pub(super) server: usize,
    pub(super) prepared: BTreeMap<TableName, Arc<Table>>,
    /// The ancestors that it streams.
    pub(super) followed: Vec<TableName>,
    pub(super) catalogs: usize,
    pub(super) selects: usize,
    /// The table and first key of each chunk.
    pub(super) chunks: Vec<(TableName, Option<Bound>)>,
    pub(super) last_answered: usize,
    /// The table of each snapshot.
    pub(super) snapshots: Vec<TableName>,
    /// By how many rows the copy was ahead of its rate, and when.
    ahead: Option<(f64, Instant)>,
}

/// How fast a copy may read.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pace {
    pub(crate) rows_per_second: usize,
    /// How far it may get ahead of that.
    pub(crate) burst_rows: usize,
}

impl RunCalls {
    pub(super) fn count_rows(&mut self, rows: usize, pace: Option<Pace>, witness: &Witness) {
        let (Some(Pace { rows_per_second, burst_rows }), now) = (pace, Instant::now()) else { return };
        let left = self
            .ahead
            .map_or(0.0, |(ahead, then)| ahead - (now - then).as_secs_f64() * rows_per_second as f64);
        let ahead = left.max(0.0) + rows as f64;
        self.ahead = Some((ahead, now));
        witness.count_if(left > 0.0, Situation::RateLimited);
        if ahead > burst_rows as f64 {
            witness
                .breach(format_args!("the copy is {ahead:.0} rows ahead of {rows_per_second} rows a second"));
        }
    }
}
