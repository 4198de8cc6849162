//! A job's last hour of lag and throughput, for the console's plots.

use std::collections::VecDeque;

use plimsoll_job::report::Report;
use serde::Serialize;

const INTERVAL_SECONDS: u32 = 5;
const SAMPLES_MAX: usize = 720;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
struct Sample {
    unix_seconds: u32,
    lag_seconds: Option<f32>,
    changes_per_second: f32,
    copied_rows_per_second: f32,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) struct History {
    interval_seconds: u32,
    samples: VecDeque<Sample>,
    /// The time of the last sample, with the changes and the copied rows by then.
    #[serde(skip)]
    last: Option<(f64, u64, Option<u64>)>,
}

impl Default for History {
    fn default() -> Self {
        Self { interval_seconds: INTERVAL_SECONDS, samples: VecDeque::new(), last: None }
    }
}

impl History {
    /// Takes a report about once a second. `has_position` says whether its count of copied rows is this run's.
    pub(crate) fn observe(&mut self, report: &Report, has_position: bool) {
        let now = (report.unix_seconds, report.changes, has_position.then_some(report.copied_rows));
        let (then, changes, copied_rows) = self.last.get_or_insert(now);
        // What other runs have copied is no throughput.
        *copied_rows = copied_rows.or(now.2);
        let seconds = now.0 - *then;
        if (0.0..f64::from(INTERVAL_SECONDS) - 0.5).contains(&seconds) {
            return;
        }
        let rate = |count: u64| (count as f64 / seconds.abs()) as f32;
        if self.samples.len() == SAMPLES_MAX {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample {
            unix_seconds: now.0 as u32,
            lag_seconds: report.lag_seconds.map(|lag| lag as f32),
            changes_per_second: rate(now.1.saturating_sub(*changes)),
            copied_rows_per_second: rate(
                now.2.zip(*copied_rows).map_or(0, |(now, then)| now.saturating_sub(then)),
            ),
        });
        self.last = Some(now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_an_hour_of_rates() {
        let mut history = History::default();
        let mut report = Report::default();
        history.observe(&report, false);
        for second in 1..=4000 {
            report.unix_seconds = second as f64;
            report.changes = 3 * second;
            report.copied_rows = 1_000_000;
            history.observe(&report, true);
            assert!(history.samples.back().is_none_or(|sample| sample.copied_rows_per_second == 0.0));
        }
        assert_eq!((history.samples.len(), history.samples[0].unix_seconds), (720, 405));
        assert!(history.samples.iter().all(|sample| sample.changes_per_second == 3.0));
    }
}
