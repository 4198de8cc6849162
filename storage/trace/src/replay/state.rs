//! The machine's state at one step, in words.

use plimsoll_engine::machine::{CopyView, Machine, Stage};
use plimsoll_engine::{Error, ErrorKind, Result};

use super::chunks::Chunks;
use super::player::Divergence;
use super::words::{self, Names, count};
use super::{Observer, Replayed, Scene, player};
use crate::Trace;

impl Observer for Chunks {
    fn after(&mut self, scene: &Scene, step: &Replayed) {
        self.follow(scene, step);
    }
}

impl Trace {
    /// Replays up to step `number`, and describes the machine's state after it. The first step is 1.
    pub fn state_at(&self, number: u64) -> Result<String> {
        let mut player = player(self);
        let mut chunks = Chunks::default();
        loop {
            if let Some(Divergence { number: at, .. }) = player.divergence {
                let cause =
                    format!("the replay differs from the recording at step {at}, before step {number}");
                return Err(
                    Error::new(ErrorKind::Config, cause).with_remedy("name that step, or an earlier one")
                );
            }
            match player.step(&mut chunks)? {
                Some(step) if player.scene.number == number => {
                    return Ok(describe(&player.scene, &step, &chunks));
                }
                Some(_) => {}
                None => {
                    let steps = player.scene.number;
                    return Err(Error::new(ErrorKind::Config, format!("the trace has no step {number}"))
                        .with_remedy(format_args!("name one from 1 to {steps}")));
                }
            }
        }
    }
}

fn describe(scene: &Scene, step: &Replayed, chunks: &Chunks) -> String {
    let said = Names::of(scene.machine.as_ref()).step(step);
    let mut lines = vec![
        format!("step       {}: {said}", scene.number),
        format!("time       {}", words::time(scene.unix_millis)),
    ];
    if let Some(machine) = &scene.machine {
        let view = machine.view();
        let open = view.open.map_or(String::new(), |open| {
            format!(", in a transaction that ends at {}", scene.format_position(open.end))
        });
        lines.extend([
            format!("run        {}", view.batch.epoch),
            format!("stream     at {}{open}", scene.format_position(view.position)),
            format!("low mark   {}", low_mark(scene, machine)),
            format!("batches    {} sealed, {} committed", view.batch.number - 1, view.confirmed),
            format!("buffered   {}", count(machine.buffered_bytes(), "byte")),
        ]);
        let copies = Vec::from_iter(machine.copy_views());
        for (id, entry) in view.tables.iter() {
            let copy = copies.iter().find(|copy| copy.table == *id);
            let stage = match (entry.stage, copy) {
                (Stage::Unread, _) if entry.is_suspended => "is parked",
                (Stage::Unread, _) if entry.is_removed => "is not captured any more",
                (Stage::Unread, _) => "waits for its schema",
                (Stage::Live, _) if entry.is_being_verified => "is live, and under repair",
                (Stage::Live, _) => "is live",
                (Stage::Uncopied, Some(_)) => "is being copied",
                (Stage::Uncopied, None) if machine.snapshot_table() == Some(*id) => {
                    "is being read in one snapshot"
                }
                (Stage::Uncopied, None) => "waits for its copy",
            };
            lines.push(format!("\n{} {stage}", entry.name));
            lines.extend(copy.into_iter().flat_map(|copy| describe_copy(scene, copy, chunks)));
        }
    }
    words::printable(&(lines.join("\n") + "\n"))
}

fn low_mark(scene: &Scene, machine: &Machine) -> String {
    match machine.view().low_mark {
        _ if machine.is_live() => "none is needed, since nothing is being copied".to_owned(),
        low if low == Default::default() => "none is proved yet".to_owned(),
        low => scene.format_position(low),
    }
}

fn describe_copy(scene: &Scene, copy: &CopyView<'_>, chunks: &Chunks) -> Vec<String> {
    let mut lines =
        Vec::from_iter(copy.copied.ranges.iter().map(|range| format!("  done     {}", words::range(range))));
    lines.push(format!(
        "  tail     {}, complete from {}",
        count(copy.tail_bytes, "byte"),
        scene.format_position(copy.floor)
    ));
    for (view, chunk) in copy
        .chunks
        .iter()
        .filter_map(|view| Some((view, chunks.in_flight().find(|chunk| chunk.id == view.id)?)))
    {
        let low = chunk.low.map_or("unrecorded".to_owned(), |low| scene.format_position(low));
        let read = view.read.map_or("its SELECT runs".to_owned(), |(rows, high)| {
            format!("{} wait for the high mark {}", count(rows, "row"), scene.format_position(high))
        });
        let changed = view.overlaid.map_or("too many keys".to_owned(), |keys| count(keys, "key"));
        lines.push(format!(
            "  chunk    {}: {}; low mark {low}; {read}; {changed} changed since",
            chunk.number,
            words::range(view.range)
        ));
    }
    lines
}
