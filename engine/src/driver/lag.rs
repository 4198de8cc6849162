//! Finds out how current the sink is, by asking for the binlog's end and seeing when the sink reaches it.

use std::collections::VecDeque;
use std::time::Instant;

use crate::Position;
use crate::run::Clock;

/// Past this many, a new probe replaces the last, which it implies.
const OUTSTANDING_MAX: usize = 64;

/// One question for the binlog's end. A sink at that end holds all that was logged before the question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LagProbe {
    pub(super) asked_at: Instant,
    /// How many catch-ups had been asked for by then.
    pub(super) catch_ups: u64,
}

#[derive(Debug, Default)]
pub(super) struct LagMeter {
    outstanding: VecDeque<(LagProbe, Position)>,
    /// The count of catch-ups that the last probe serves, or `None` if another is due anyway.
    served: Option<u64>,
    asking: bool,
}

impl LagMeter {
    pub(super) fn tick(&mut self) {
        self.served = None;
    }

    /// A probe to send: one each tick, and one for new catch-ups, but never two at once.
    pub(super) fn poll_probe(&mut self, catch_ups: u64, clock: &impl Clock) -> Option<LagProbe> {
        if self.asking || self.served == Some(catch_ups) {
            return None;
        }
        self.asking = true;
        self.served = Some(catch_ups);
        Some(LagProbe { asked_at: clock.instant(), catch_ups })
    }

    pub(super) fn take_end(&mut self, probe: LagProbe, end: Position) {
        self.asking = false;
        self.outstanding.truncate(OUTSTANDING_MAX - 1);
        self.outstanding.push_back((probe, end));
    }

    /// The newest probe whose end the sink has reached, now that it is at `position`.
    pub(super) fn reach(&mut self, position: Position) -> Option<LagProbe> {
        let reached = self.outstanding.partition_point(|(_, end)| *end <= position);
        self.outstanding.drain(..reached).next_back().map(|(probe, _)| probe)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[expect(clippy::disallowed_methods, reason = "any instant will do")]
    fn a_sink_that_stands_still_keeps_the_oldest_probes_and_the_newest() {
        let mut meter = LagMeter::default();
        for catch_ups in 1..=1000 {
            meter.take_end(LagProbe { asked_at: Instant::now(), catch_ups }, Position::new(1, catch_ups));
        }
        let mut reach = |offset| meter.reach(Position::new(1, offset)).map(|probe| probe.catch_ups);
        assert_eq!([reach(10), reach(999), reach(1000)], [Some(10), Some(63), Some(1000)]);
    }
}
