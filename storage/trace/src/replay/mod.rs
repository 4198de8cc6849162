//! Replays a trace, and says what it finds.

mod chunks;
mod failure;
mod invariants;
mod page;
mod player;
mod shadow;
mod sink;
mod state;
mod story;
mod words;

use std::collections::VecDeque;
use std::fmt;

pub use failure::Failure;
pub(crate) use player::{Observer, Replayed, Scene, player};
use plimsoll_engine::Result;
use plimsoll_engine::machine::{Input, Output};

use self::chunks::Chunks;
use self::invariants::{Breach, Invariants, UNLOGGED};
use self::player::{Divergence, play};
use self::words::{Names, count};
use crate::Trace;
use crate::format::Form;

const LAST_STEPS: usize = 12;
const BREACHES_SHOWN: usize = 20;

/// What a replay has found. It displays as `plimsoll replay` prints it.
#[derive(Debug, Default)]
pub struct Replay {
    scene: Scene,
    divergence: Option<Divergence>,
    began_at_millis: Option<u64>,
    /// Whether the trace begins with its job.
    has_start: Option<bool>,
    /// Whether any of it has whole rows, since the setting may have changed.
    has_whole_rows: bool,
    runs: u64,
    crashes: u64,
    outages: u64,
    gaps: u64,
    outputs: u64,
    batches: u64,
    chunks: Chunks,
    invariants: Invariants,
    breaches: Vec<Breach>,
    breach_count: u64,
    last_steps: VecDeque<(u64, Names, Replayed)>,
    failure: Option<Failure>,
    has_ended: bool,
}

impl Trace {
    /// Runs the real machine on the recording, and checks its outputs and the engine's invariants.
    ///
    /// Fails only if the trace is damaged.
    pub fn replay(&self) -> Result<Replay> {
        let mut replay = Replay::default();
        (replay.scene, replay.divergence) = play(self, &mut replay)?;
        Ok(replay)
    }
}

impl Replay {
    /// Whether every output was reproduced, and every invariant held. A job that failed can still replay so.
    pub fn is_sound(&self) -> bool {
        self.divergence.is_none() && self.breaches.is_empty()
    }

    /// How many steps were replayed.
    pub fn steps(&self) -> u64 {
        self.scene.number
    }

    /// The number of the first step that was not as recorded.
    pub fn divergence(&self) -> Option<u64> {
        self.divergence.as_ref().map(|divergence| divergence.number)
    }

    /// What ended the job's last start, if that was an error.
    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref().filter(|_| self.has_ended)
    }

    fn summary(&self) -> Vec<(&'static str, String)> {
        let (from, to) =
            (words::time(self.began_at_millis.unwrap_or_default()), words::time(self.scene.unix_millis));
        let release = self.scene.segment.as_ref().map_or("", |segment| &segment.release);
        let kept = match self.scene.form() {
            Form::Digests if self.has_whole_rows => "some whole rows, and keys and digests of the rest",
            Form::Digests => "keys, and digests of the rows",
            Form::Whole => "whole rows",
            Form::Redacted => "no key and no value",
        };
        let start =
            if self.has_start == Some(true) { "from the job's first start" } else { "not the job's start" };
        let events = [(self.crashes, "crash"), (self.outages, "outage"), (self.gaps, "gap")];
        let events = events
            .into_iter()
            .filter(|(number, _)| *number > 0)
            .map(|(number, noun)| format!(", {}", count(number, noun)));
        let steps =
            [count(self.steps(), "step"), count(self.batches, "batch"), count(self.runs, "run")].join(", ");
        let outputs = match &self.divergence {
            None => format!("all {} are reproduced", self.outputs),
            Some(Divergence { number, how }) => format!("DIFFER at step {number}: {how}"),
        };
        let invariants = match self.breach_count {
            0 => "hold".to_owned(),
            times => format!("BROKEN {}", count(times, "time")),
        };
        vec![
            ("recorded", format!("from {from} to {to}, by release {release}")),
            ("holds", format!("{kept}; {start}")),
            ("replayed", format!("{steps}{}", String::from_iter(events))),
            ("outputs", outputs),
            ("invariants", invariants),
        ]
    }
}

impl Observer for Replay {
    fn after(&mut self, scene: &Scene, step: &Replayed) {
        self.began_at_millis.get_or_insert(scene.unix_millis);
        self.has_whole_rows |= scene.form() == Form::Whole;
        let turns = self.chunks.follow(scene, step);
        let breaches = self.invariants.check(scene, step, &turns);
        self.breach_count += breaches.len() as u64;
        self.breaches.extend(breaches.into_iter().take(BREACHES_SHOWN - self.breaches.len()));
        match step {
            Replayed::Begin(start) => {
                self.has_start.get_or_insert(start.held.is_none());
                self.runs += 1;
            }
            Replayed::Rejoin => {
                self.runs += u64::from(self.has_start.is_none());
                self.has_start.get_or_insert(false);
            }
            Replayed::Gap => self.gaps += 1,
            Replayed::Crash => self.crashes += 1,
            Replayed::Outage(_) => self.outages += 1,
            Replayed::Requests(requests) => self.outputs += requests.len() as u64,
            Replayed::Output(output) => {
                self.outputs += 1;
                self.batches += u64::from(matches!(output, Output::Seal { .. }));
            }
            _ => {}
        }
        Failure::follow(
            &mut self.failure,
            std::mem::replace(&mut self.has_ended, matches!(step, Replayed::End(_))),
            scene,
            step,
        );
        let is_dull = matches!(step, Replayed::Input(Input::Tick | Input::Note(..), None))
            || matches!(step, Replayed::Requests(requests) if requests.is_empty());
        if !is_dull {
            self.last_steps.push_back((scene.number, Names::of(scene.machine.as_ref()), step.clone()));
            self.last_steps.drain(..self.last_steps.len().saturating_sub(LAST_STEPS));
        }
    }
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines =
            Vec::from_iter(self.summary().into_iter().map(|(label, text)| format!("{label:<11}{text}")));
        lines.extend(self.breaches.first().map(|_| String::new()));
        for Breach { number, row, how } in &self.breaches {
            let row = row.as_ref().map_or(String::new(), |(table, key)| format!("{table}:{key}: "));
            lines.push(format!("step {number}: {row}{how}"));
        }
        if self.breaches.iter().any(|breach| breach.row.is_some()) {
            lines.push(format!("{UNLOGGED} `--row` tells a row's story."));
        }
        if self.divergence.is_some() || self.failure().is_some() {
            lines.push("\nThe last steps:".to_owned());
            lines.extend(
                self.last_steps
                    .iter()
                    .map(|(number, names, step)| format!("{number:>9}  {}", names.step(step))),
            );
        }
        if let Some(error) = self.failure().map(Failure::error) {
            lines.push(format!("\nfailure    {}", error.cause()));
            lines.extend(error.remedy().map(|remedy| format!("remedy     {remedy}")));
        }
        writeln!(f, "{}", words::printable(&lines.join("\n")))
    }
}
