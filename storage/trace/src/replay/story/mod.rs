//! Tells one row's story.

mod changes;
mod subject;

use plimsoll_engine::machine::{Body, Input, Item, Machine, Output, Stage};
use plimsoll_engine::source::Target;
use plimsoll_engine::{Op, Position, Result};

use self::changes::shown;
use self::subject::Subject;
use super::chunks::{Chunk, Chunks, Turn};
use super::invariants::{Invariants, UNLOGGED};
use super::player::{Divergence, play};
use super::words::{self, Names, count};
use super::{Observer, Replayed, Scene};
use crate::Trace;

struct StoryWriter {
    subject: Subject,
    chunks: Chunks,
    invariants: Invariants,
    lines: Vec<String>,
    /// Whether the trace has shown all that the sink was given of the table.
    has_start: Option<bool>,
    is_mentioned: bool,
    /// The ends of its changes that wait for a chunk, and of the last that lies over one.
    tail: Vec<Position>,
    overlaid: Option<Position>,
    /// How many row events of its table have been passed over since the last line.
    undecoded: u64,
    /// What the batch under way does to it, and whether the sink then holds it.
    given: Vec<(String, bool)>,
    /// The same, for each batch that is sealed but not known to be committed.
    sealed: Vec<(u64, Vec<(String, bool)>)>,
    /// The last batch committed that did something to it, and whether the sink then held it.
    last: Option<(u64, bool)>,
}

impl Trace {
    /// Tells in plain words what happened to one row. `table` is `database.table`, and `key` is a JSON array of the key's
    /// values, written as in the changelog.
    pub fn story(&self, table: &str, key: &str) -> Result<String> {
        let subject = Subject::find(self, table, key)?;
        let mut teller = StoryWriter {
            subject,
            chunks: Chunks::default(),
            invariants: Invariants::default(),
            lines: Vec::new(),
            has_start: None,
            is_mentioned: false,
            tail: Vec::new(),
            overlaid: None,
            undecoded: 0,
            given: Vec::new(),
            sealed: Vec::new(),
            last: None,
        };
        let divergence = play(self, &mut teller)?.1;
        let mut lines = vec![format!("The story of {}\n", teller.subject.name())];
        if teller.has_start != Some(true) {
            lines.push("The ring has lost the start of this story: the table's copy began before the recording does.\n".to_owned());
        }
        lines.push(format!("{:>9}", "step"));
        lines.append(&mut teller.lines);
        lines.push(format!("\n{}", teller.ending(divergence)));
        Ok(words::printable(&(lines.join("\n") + "\n")))
    }
}

impl StoryWriter {
    fn say(&mut self, scene: &Scene, text: String) {
        if let events @ 1.. = std::mem::take(&mut self.undecoded) {
            self.lines.push(format!(
                "{:>9}  The table's turn has not come, so {} of it, which may or may not touch this row, are dropped \
                 undecoded. Its chunks are read only once those are visible.",
                "",
                count(events, "row event")
            ));
        }
        self.lines.push(format!("{:>9}  {text}", scene.number));
    }

    fn ending(&self, divergence: Option<Divergence>) -> String {
        match (divergence, self.sealed.first(), self.last) {
            (Some(Divergence { number, .. }), ..) => format!("The replay differs from the recording at step {number}, so the story ends there."),
            (_, Some((batch, _)), _) => format!("The recording ends before the sink has confirmed batch {batch}, which changes the row."),
            (.., Some((batch, true))) => format!("The sink holds the row as batch {batch} left it. The recording shows no later change."),
            (.., Some((batch, false))) if self.is_mentioned => format!("The sink has not held the row since batch {batch}."),
            _ if self.is_mentioned => "The sink was not given the row within the recording.".to_owned(),
            _ => "No row of the recording has this key. Keys are compared byte for byte, and in a redacted trace they are numbers.".to_owned(),
        }
    }

    fn tell_chunk(&mut self, scene: &Scene, step: &Replayed, turn: Turn, chunk: &Chunk) {
        let number = chunk.number;
        let text = match turn {
            Turn::Asked => {
                let low = chunk
                    .low
                    .map_or("from before the recording".to_owned(), |low| scene.format_position(low));
                let mut text = format!(
                    "Chunk {number} covers it, with {}. Its low mark is {low}.",
                    words::range(&chunk.range)
                );
                let waiting = self.tail.len();
                self.tail.retain(|end| chunk.low.is_none_or(|low| *end > low));
                self.overlaid = self.tail.last().copied();
                if waiting > self.tail.len() {
                    let visible = count(waiting - self.tail.len(), "change");
                    text += &format!(
                        " That proves {visible} visible, which the SELECT will see and the tail has dropped."
                    );
                }
                if !self.tail.is_empty() {
                    text += &format!(
                        " The SELECT may miss {}, which the tail lays over it.",
                        count(self.tail.len(), "change")
                    );
                }
                text
            }
            Turn::Read => {
                let Replayed::Input(Input::Chunk { chunk: reply, .. }, _) = step else { return };
                let row = reply
                    .rows
                    .iter()
                    .filter_map(|record| record.after)
                    .find(|row| self.subject.is(&chunk.table, *row));
                self.is_mentioned |= row.is_some();
                let found = if row.is_some() { "finds" } else { "does not find" };
                let row = shown(scene, &chunk.table, row);
                let high = scene.format_position(reply.high);
                format!("The SELECT of chunk {number} {found} it{row}. The high mark is {high}.")
            }
            Turn::Merged => {
                let at = scene
                    .machine
                    .as_ref()
                    .map_or_else(String::new, |machine| scene.format_position(machine.view().position));
                self.tail.clear();
                let result = match self.overlaid.take() {
                    Some(end) => {
                        format!("as the transaction that ends at {} left it", scene.format_position(end))
                    }
                    None => "as the SELECT saw it".to_owned(),
                };
                format!(
                    "The stream has passed that high mark, so chunk {number} is merged at {at}, with the row {result}."
                )
            }
            Turn::Discarded(why) => format!("Chunk {number} is discarded, since {why}."),
        };
        self.say(scene, text);
    }

    fn take_item(&mut self, Item { table, body }: &Item) {
        match body {
            Body::Rows(_, changes) => {
                for record in
                    changes.iter().filter(|record| record.images().any(|image| self.subject.is(table, image)))
                {
                    let what = match record.op {
                        Op::Read => "its copy",
                        Op::Insert => "its insert",
                        Op::Update => "its update",
                        _ => "its delete",
                    };
                    self.is_mentioned = true;
                    self.given.push((what.to_owned(), record.after.is_some()));
                }
            }
            Body::Truncate | Body::Recopy => self.given.push(("the emptying of its table".to_owned(), false)),
            Body::Drop => self.given.push(("the end of its table".to_owned(), false)),
            _ => {}
        }
    }

    fn commit(&mut self, scene: &Scene, up_to: u64, how: &str) {
        for (batch, given) in self.sealed.extract_if(.., |(batch, _)| *batch <= up_to).collect::<Vec<_>>() {
            self.last = given.last().map(|(_, is_held)| (batch, *is_held));
            let what = Vec::from_iter(given.into_iter().map(|(what, _)| what)).join(", then ");
            self.say(scene, format!("The sink {how} batch {batch}, with {what}."));
        }
    }

    fn begin(&mut self, scene: &Scene, machine: &Machine) {
        let mut entries = machine.view().tables.iter();
        let entry = entries.find(|(_, entry)| entry.name == *self.subject.table);
        let is_begun = entry.is_some_and(|(id, entry)| {
            entry.stage == Stage::Live
                || entry.is_being_verified
                || machine.copy_views().any(|copy| copy.table == *id)
        });
        self.has_start.get_or_insert(!is_begun);
        self.tail = Vec::new();
        self.overlaid = None;
        if !std::mem::take(&mut self.sealed).is_empty() | !std::mem::take(&mut self.given).is_empty() {
            self.say(
                scene,
                "What was emitted since the last commit never reached the sink, so it is done again."
                    .to_owned(),
            );
        }
    }
}

impl Observer for StoryWriter {
    fn before(&mut self, scene: &Scene, machine: &Machine, input: &Input) {
        match input {
            Input::Rows { table, changes, sort_keys } => {
                let said = self.lines.len();
                self.tell_changes((scene, machine), *table, changes, sort_keys.as_ref());
                self.is_mentioned |= self.lines.len() > said;
            }
            Input::Mention(id) => {
                self.undecoded += u64::from(machine.view().tables[id].name == *self.subject.table)
            }
            Input::Skipped(name) => self.undecoded += u64::from(**name == *self.subject.table),
            _ => {}
        }
    }

    fn after(&mut self, scene: &Scene, step: &Replayed) {
        let is_about_it = match step {
            Replayed::Input(Input::Ddl(ddl), _) => match &ddl.target {
                Target::Table(name) => *name == *self.subject.table,
                Target::Database(name) => self.subject.table.starts_with(&format!("{name}.")),
                Target::All => true,
            },
            Replayed::Begin(..)
            | Replayed::Gap
            | Replayed::Crash
            | Replayed::Outage(_)
            | Replayed::End(_) => true,
            _ => false,
        };
        if is_about_it {
            let said = Names::of(scene.machine.as_ref()).step(step);
            self.say(scene, format!("{}{}.", said[..1].to_uppercase(), &said[1..]));
        }
        let turns = self.chunks.follow(scene, step);
        for (turn, chunk) in &turns {
            if self.subject.is_covered_by(chunk) {
                self.tell_chunk(scene, step, *turn, chunk);
            }
        }
        match (step, &scene.machine) {
            (Replayed::Begin(start), Some(machine)) => {
                self.commit(scene, start.held.map_or(0, |held| held.number), "turns out to have committed");
                self.begin(scene, machine);
            }
            (Replayed::Rejoin, Some(machine)) => self.begin(scene, machine),
            (Replayed::Gap, _) => {
                self.sealed.clear();
                self.given.clear();
            }
            (Replayed::Input(Input::Confirmed(number), _), _) => self.commit(scene, *number, "commits"),
            (Replayed::Output(Output::Part(part)), _) => {
                for item in part.items() {
                    if self.subject.is_in(&item.table) {
                        self.take_item(item);
                    }
                }
            }
            (Replayed::Output(Output::Seal { checkpoint, .. }), _) if !self.given.is_empty() => {
                self.sealed.push((checkpoint.batch.number, std::mem::take(&mut self.given)));
            }
            (Replayed::Correction(position, Item { table, body }), _) if self.subject.is_in(table) => {
                let records = body.changes().into_iter().flat_map(|changes| changes.iter());
                let Some(record) =
                    { records }.find(|record| record.images().any(|image| self.subject.is(table, image)))
                else {
                    return;
                };
                let fault = record.before.map_or("lacks it", |_| {
                    record.after.map_or("has it, though the source does not", |_| "has it wrong")
                });
                let row = shown(scene, table, record.after);
                self.is_mentioned = true;
                self.last = None;
                self.given.push(("its correction".to_owned(), record.after.is_some()));
                self.say(
                    scene,
                    format!(
                        "At {}, a repair finds that the sink {fault}, and corrects it{row}.",
                        scene.format_position(*position)
                    ),
                );
            }
            _ => {}
        }
        for breach in self.invariants.check(scene, step, &turns) {
            let is_it = |(table, key): &(_, String)| self.subject.is_named(table, key);
            if breach.row.as_ref().is_some_and(is_it) {
                self.say(scene, format!("THIS DOES NOT FIT: {}. {UNLOGGED}", breach.how));
            }
        }
    }
}
