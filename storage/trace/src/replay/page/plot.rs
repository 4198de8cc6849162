//! Follows a replay, and gathers all that the page shows.

use std::collections::BTreeMap;

use plimsoll_engine::machine::{Input, Machine, Stage, TableId};
use plimsoll_engine::source::{Changes, Packed, Target};
use plimsoll_engine::{Error, TableName};
use serde::Serialize;

use super::axis::{Axis, Ruler, X};
use super::batches::{Batch, Batches};
use super::keys::KeyId;
use super::lane::{Fate, Lane};
use crate::format::Form;
use crate::replay::chunks::{Chunks, Turn};
use crate::replay::invariants::{Breach, Invariants, UNLOGGED};
use crate::replay::player::Divergence;
use crate::replay::words::Names;
use crate::replay::{Observer, Replay, Replayed, Scene};

/// The page keeps this much of the changes' whole rows, and this many broken invariants.
const ROWS_BYTES: usize = 16 << 20;
const BREACHES_MAX: usize = 10_000;

#[derive(Debug, Default)]
pub(super) struct Plot {
    replay: Replay,
    chunks: Chunks,
    invariants: Invariants,
    axis: Axis,
    lanes: BTreeMap<TableName, Lane>,
    batches: Batches,
    rows_bytes: usize,
    breaches: usize,
    page: Page,
}

/// What the script is given.
#[derive(Debug, Default, Serialize)]
pub(super) struct Page {
    summary: Vec<(&'static str, String)>,
    verdict: &'static str,
    redacted: bool,
    ruler: Ruler,
    /// Each step at which the clock has moved, with the seconds since 1970.
    times: Vec<(u64, u64)>,
    lanes: Vec<Lane>,
    batches: Vec<Batch>,
    marks: Vec<Mark>,
}

/// Something that happens at one moment, to the job, a table or a row.
#[derive(Debug, Serialize)]
struct Mark {
    kind: &'static str,
    x: X,
    text: String,
    advice: Option<String>,
    #[serde(skip)]
    table: Option<TableName>,
    lane: Option<usize>,
    key: Option<KeyId>,
}

fn lane<'a>(lanes: &'a mut BTreeMap<TableName, Lane>, name: &TableName) -> &'a mut Lane {
    lanes.entry(name.clone()).or_insert_with(|| Lane::new(name))
}

impl Plot {
    pub(super) fn finish(mut self, scene: Scene, divergence: Option<Divergence>) -> Page {
        if let Some(Divergence { how, .. }) = &divergence {
            self.mark(&scene, "divergence", format!("the replay ends here, since {how}"), None);
        }
        self.list_tables(&scene);
        let mut page = self.page;
        let mut replay = self.replay;
        let (ruler, xs) = self.axis.finish();
        let mut indexes = BTreeMap::new();
        for (name, mut lane) in self.lanes {
            indexes.insert(name, (page.lanes.len(), lane.finish(&xs)));
            page.lanes.push(lane);
        }
        page.batches = self.batches.finish(&xs);
        for mark in &mut page.marks {
            mark.x = xs[mark.x];
            if let Some((lane, keys)) = mark.table.as_ref().and_then(|name| indexes.get(name)) {
                mark.lane = Some(*lane);
                mark.key = mark.key.map(|key| keys[key]);
            }
        }
        page.ruler = ruler;
        page.redacted = scene.form() == Form::Redacted;
        replay.scene = scene;
        replay.divergence = divergence;
        page.summary = replay.summary();
        if let Some(error) = replay.failure().map(|failure| failure.error()) {
            page.summary.push(("failure", error.cause().to_owned()));
            page.summary.extend(error.remedy().map(|remedy| ("remedy", remedy.to_owned())));
        }
        page.verdict = match (replay.divergence(), replay.is_sound(), replay.failure()) {
            (Some(_), ..) => "differs",
            (_, false, _) => "broken",
            (.., Some(_)) => "failed",
            _ => "sound",
        };
        page
    }

    fn list_tables(&mut self, scene: &Scene) {
        for entry in scene.machine.iter().flat_map(|machine| machine.view().tables.values()) {
            lane(&mut self.lanes, &entry.name);
        }
    }

    fn mark(
        &mut self,
        scene: &Scene,
        kind: &'static str,
        text: String,
        table: Option<&TableName>,
    ) -> &mut Mark {
        let table = table.cloned().inspect(|name| _ = lane(&mut self.lanes, name));
        let x = self.axis.now(scene);
        let marks = &mut self.page.marks;
        marks.push(Mark { kind, x, text, advice: None, table, lane: None, key: None });
        marks.last_mut().expect("one has been pushed")
    }

    fn mark_step(&mut self, scene: &Scene, step: &Replayed) {
        let (kind, table, error) = match step {
            Replayed::Begin(_) | Replayed::Rejoin => ("run", None, None),
            Replayed::Gap => ("gap", None, None),
            Replayed::Crash => ("crash", None, None),
            Replayed::Outage(error) => ("outage", None, Some(error)),
            Replayed::End(None) => ("stop", None, None),
            Replayed::End(Some(error))
            | Replayed::Input(_, Some(error))
            | Replayed::Input(Input::Refused { error, .. }, _) => ("error", None, Some(error)),
            Replayed::Undecoded(undecoded) => ("error", Some(&undecoded.table.name), Some(&undecoded.error)),
            Replayed::Rejected(rejected) => ("error", None, Some(&rejected.error)),
            Replayed::Input(Input::Ddl(ddl), _) => match &ddl.target {
                Target::Table(name) => ("ddl", Some(name), None),
                _ => ("ddl", None, None),
            },
            _ => return,
        };
        let text = Names::of(scene.machine.as_ref()).step(step);
        self.mark(scene, kind, text, table).advice = error.and_then(Error::remedy).map(String::from);
    }

    fn mark_breach(&mut self, scene: &Scene, Breach { row, how, .. }: Breach) {
        let key = row.as_ref().and_then(|(table, key)| self.lanes.get(table)?.met.find(key));
        let text = row.as_ref().map_or(how.clone(), |(table, key)| format!("the row {table}:{key}: {how}"));
        let mark = self.mark(scene, "breach", text, row.as_ref().map(|(table, _)| table));
        mark.key = key;
        mark.advice = row.map(|_| UNLOGGED.to_owned());
        self.breaches += 1;
    }

    /// Adds changes to their lane, with as much of their rows as there is room for.
    fn with_room(&mut self, scene: &Scene, add: impl FnOnce(&mut Self, &mut usize)) {
        let had_bytes = if scene.form() == Form::Whole { ROWS_BYTES - self.rows_bytes } else { 0 };
        let mut room_bytes = had_bytes;
        add(self, &mut room_bytes);
        self.rows_bytes += had_bytes - room_bytes;
    }

    fn stream(
        &mut self,
        (scene, machine): (&Scene, &Machine),
        id: TableId,
        changes: &Changes,
        sorts: Option<&Packed>,
    ) {
        let Some(entry) = machine.view().tables.get(&id) else { return };
        let Some(table) = entry.schema() else { return };
        let copy = machine.copy_views().find(|copy| copy.table == id && entry.stage != Stage::Live);
        let mut sorts = sorts.into_iter().flat_map(Packed::iter);
        let mut route = || {
            let sort = sorts.next();
            let fate = match copy.as_ref().zip(sort).filter(|(copy, sort)| !copy.copied.ranges.contains(sort))
            {
                None => Fate::Emitted,
                Some((copy, sort)) if copy.chunks.iter().any(|chunk| chunk.range.contains(sort)) => {
                    Fate::Overlaid
                }
                Some(_) => Fate::Tail,
            };
            (sort, fate)
        };
        self.with_room(scene, |plot, room_bytes| {
            let x = plot.axis.now(scene);
            let lane = lane(&mut plot.lanes, &table.name);
            changes.iter().for_each(|record| lane.change(x, (table, record), &mut route, room_bytes));
        });
    }
}

impl Observer for Plot {
    fn before(&mut self, scene: &Scene, machine: &Machine, input: &Input) {
        let name = |id| machine.view().tables.get(&id).map(|entry| &entry.name);
        let undecoded = match input {
            Input::Rows { table, changes, sort_keys } => {
                return self.stream((scene, machine), *table, changes, sort_keys.as_ref());
            }
            Input::Window(window) if window.opened => {
                let text = format!(
                    "a snapshot of the table opens, with the high mark {}",
                    scene.format_position(window.high)
                );
                self.mark(scene, "snapshot", text, machine.snapshot_table().and_then(name));
                return;
            }
            Input::Mention(id) => name(*id),
            Input::Skipped(name) => Some(&**name),
            _ => return,
        };
        if let Some(name) = undecoded {
            lane(&mut self.lanes, name).undecoded(self.axis.now(scene));
        }
    }

    fn after(&mut self, scene: &Scene, step: &Replayed) {
        self.replay.after(scene, step);
        let seconds = scene.unix_millis / 1000;
        if self.page.times.last().is_none_or(|(_, last)| *last != seconds) {
            self.page.times.push((scene.number, seconds));
        }
        self.mark_step(scene, step);
        self.batches.follow(scene, step, &mut self.axis);
        let turns = self.chunks.follow(scene, step);
        for (turn, chunk) in &turns {
            let (mark, rows) = match (turn, step) {
                (Turn::Asked, _) => (chunk.low, None),
                (Turn::Read, Replayed::Input(Input::Chunk { chunk, .. }, _)) => {
                    (Some(chunk.high), Some(&chunk.rows))
                }
                _ => (None, None),
            };
            let x = match mark {
                Some(position) => self.axis.at(scene, position),
                None => self.axis.now(scene),
            };
            lane(&mut self.lanes, &chunk.table.name).turn(*turn, chunk, x, rows);
        }
        if let Replayed::Correction(position, item) = step {
            self.with_room(scene, |plot, room_bytes| {
                let x = plot.axis.at(scene, *position);
                let lane = lane(&mut plot.lanes, &item.table.name);
                for record in item.body.changes().into_iter().flat_map(Changes::iter) {
                    lane.change(x, (&item.table, record), || (None, Fate::Correction), room_bytes);
                }
            });
        }
        for breach in
            self.invariants.check(scene, step, &turns).into_iter().take(BREACHES_MAX - self.breaches)
        {
            self.mark_breach(scene, breach);
        }
    }
}
