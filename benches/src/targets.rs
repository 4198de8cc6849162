//! The targets, each beside what was measured. One whose figures were not all taken has none.

use std::fmt;

use crate::arguments::Contender::{self, Floors, Plimsoll};
use crate::figures::{Figures, Lag, System, Work};
use crate::statistics::median;

/// Time still counts as linear if a row takes this much longer at ten times the rows.
const TENFOLD_ALLOWANCE: f64 = 1.2;

#[derive(Clone, Copy, Debug)]
pub enum Bound {
    AtLeast(f64),
    AtMost(f64),
    Under(f64),
}

#[derive(Debug)]
pub struct Target {
    pub name: String,
    pub bound: Bound,
    pub unit: &'static str,
    pub measured: Option<f64>,
}

impl fmt::Display for Bound {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtLeast(limit) => write!(formatter, "at least {limit}"),
            Self::AtMost(limit) => write!(formatter, "at most {limit}"),
            Self::Under(limit) => write!(formatter, "under {limit}"),
        }
    }
}

impl Target {
    pub fn is_met(&self) -> Option<bool> {
        self.measured.map(|measured| match self.bound {
            Bound::AtLeast(limit) => measured >= limit,
            Bound::AtMost(limit) => measured <= limit,
            Bound::Under(limit) => measured < limit,
        })
    }
}

pub fn targets(figures: &Figures) -> Vec<Target> {
    use Bound::{AtLeast, AtMost, Under};
    let seconds = |work, contender| figures.median(work, contender, |run| run.usage.seconds);
    let peak = |work| figures.median(work, Plimsoll, |run| run.usage.peak_mib);
    let over = |a: Option<f64>, b: Option<f64>| Some(a? / b?);
    let target = |name: &str, bound, unit, measured| Target { name: name.to_owned(), bound, unit, measured };

    let peer = |work: Work, limit| {
        let times = Contender::PEERS.into_iter().filter_map(|peer| Some((seconds(work, peer)?, peer)));
        let faster = times.min_by(|a, b| a.0.total_cmp(&b.0));
        let name = faster.map_or("the faster Java peer", |(_, peer)| peer.name());
        let measured = over(faster.map(|(seconds, _)| seconds), seconds(work, Plimsoll));
        target(&format!("{}: speed against {name}", work.name()), AtLeast(limit), "×", measured)
    };
    let floor = |work: Work, limit| {
        let name = format!("{}: time against {}", work.name(), work.contender_name(Floors));
        target(&name, AtMost(limit), "×", over(seconds(work, Plimsoll), seconds(work, Floors)))
    };
    let plain = |work: Work, plain: Work, limit| {
        let name = format!("{}: time against the plain {}", work.name(), plain.name().to_lowercase());
        target(&name, AtMost(limit), "×", over(seconds(work, Plimsoll), seconds(plain, Plimsoll)))
    };
    let memory =
        |work: Work| target(&format!("{}: peak memory", work.name()), AtMost(128.0), " MiB", peak(work));
    let lag =
        |figure: fn(&Lag) -> f64| figures.lags.get(&Plimsoll).map(|runs| median(runs.iter().map(figure)));
    let slowest_start = figures.starts.iter().flat_map(|starts| starts.medians()).reduce(f64::max);
    let busy_rate = (!figures.busy_rates.is_empty()).then(|| median(figures.busy_rates.iter().copied()));
    let idle = (!figures.idle.is_empty()).then(|| median(figures.idle.iter().copied()));

    vec![
        peer(Work::Copy, 12.0),
        floor(Work::Copy, 1.2),
        peer(Work::Stream, 15.0),
        floor(Work::Stream, 2.2),
        memory(Work::Copy),
        memory(Work::Stream),
        memory(Work::TenfoldCopy),
        memory(Work::TenfoldStream),
        plain(Work::TenfoldCopy, Work::Copy, 10.0 * TENFOLD_ALLOWANCE),
        plain(Work::TenfoldStream, Work::Stream, 10.0 * TENFOLD_ALLOWANCE),
        plain(Work::Mirror, Work::Copy, 2.0),
        plain(Work::Collated, Work::Copy, 2.0),
        plain(Work::CascadingCopy, Work::Copy, 2.5),
        plain(Work::CascadingStream, Work::Stream, 2.5),
        plain(Work::Busy, Work::Copy, 2.0),
        // The ratio above means little if the writers fell behind.
        target("Copy under writes: transactions, of 2000 asked for", AtLeast(1900.0), " a second", busy_rate),
        peer(Work::Single, 10.0),
        target("Lag: median", Under(5.0), " ms", lag(|run| run.durable.median_ms)),
        target("Lag: 99th percentile", Under(25.0), " ms", lag(|run| run.durable.p99_ms)),
        target("Start or restart: the slowest case", Under(0.3), " s", slowest_start),
        peer(Work::CopyInto(System::Kafka), 5.0),
        floor(Work::CopyInto(System::MySql), 1.0),
        target("Idle: share of a core", Under(1.0), "%", idle),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::figures::Timed;
    use crate::process::Usage;

    #[test]
    fn a_ratio_is_of_medians_and_against_the_faster_peer() {
        let run = |seconds| Timed {
            records: 1,
            usage: Usage { seconds, cpu_seconds: 0.0, peak_mib: 0.0 },
            from_first_seconds: 0.0,
            server_cpu_seconds: 0.0,
        };
        let mut figures = Figures::default();
        figures.timed.insert((Work::Copy, Plimsoll), vec![run(9.0), run(2.0), run(1.0)]);
        figures.timed.insert((Work::Copy, Contender::Debezium), vec![run(40.0)]);
        figures.timed.insert((Work::Copy, Contender::Flink), vec![run(24.0)]);
        figures.timed.insert((Work::Copy, Floors), vec![run(1.0)]);

        let targets = targets(&figures);
        assert_eq!(targets[0].name, "Copy: speed against Flink CDC");
        let verdicts: Vec<_> = targets[..3].iter().map(|target| (target.measured, target.is_met())).collect();
        assert_eq!(verdicts, [(Some(12.0), Some(true)), (Some(2.0), Some(false)), (None, None)]);
    }
}
