//! Says what a step is, and formats keys and rows as the changelog does.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use plimsoll_engine::machine::{Body, Input, Item, Machine, Output, Request, Start, TableList};
use plimsoll_engine::source::{Bound, Ddl, Effect, KeyRange, Origin, Target};
use plimsoll_engine::{Position, Row, Table, Value};
use serde_json::json;

use super::Replayed;

pub(crate) fn value(value: Value<'_>) -> String {
    match value {
        Value::Int(number) => Ok(number.to_string()),
        Value::UInt(number) => Ok(number.to_string()),
        Value::Float(number) => serde_json::to_string(&number),
        Value::Double(number) => serde_json::to_string(&number),
        Value::Text(text) => serde_json::to_string(text),
        Value::Bytes(bytes) => serde_json::to_string(&STANDARD.encode(bytes)),
        _ => Ok("null".to_owned()),
    }
    .expect("a value is plain data")
}

fn list<'a>(values: impl Iterator<Item = Value<'a>>) -> String {
    format!("[{}]", Vec::from_iter(values.map(value)).join(","))
}

/// A row's key, as a JSON array. A stand-in has it too.
pub(crate) fn key(table: &Table, row: Row<'_>) -> String {
    list(table.key.columns.iter().filter_map(|&column| row.get(column)))
}

/// A whole row, as a JSON object.
pub(crate) fn row(table: &Table, row: Row<'_>) -> String {
    let pairs = table
        .columns
        .iter()
        .zip(row.values())
        .map(|(column, cell)| format!("{}:{}", json!(column.name), value(cell)));
    format!("{{{}}}", Vec::from_iter(pairs).join(","))
}

pub(crate) fn bound(bound: &Bound) -> String {
    list(Row::from_bytes(&bound.key).into_iter().flat_map(Row::values))
}

pub(crate) fn range(range: &KeyRange) -> String {
    match (range.from.as_ref().map(bound), range.to.as_ref().map(bound)) {
        (None, None) => "all keys".to_owned(),
        (None, Some(to)) => format!("the keys below {to}"),
        (Some(from), None) => format!("the keys from {from} on"),
        (Some(from), Some(to)) => format!("the keys from {from} below {to}"),
    }
}

pub(crate) fn count(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    let ending = if count == 1 {
        ""
    } else if noun.ends_with("ch") || noun.ends_with("sh") {
        "es"
    } else {
        "s"
    };
    format!("{count} {noun}{ending}")
}

pub(crate) fn time(unix_millis: u64) -> String {
    jiff::Timestamp::from_second((unix_millis / 1000) as i64)
        .map_or_else(|_| "an unknown time".to_owned(), |time| time.to_string())
}

/// A trace comes from elsewhere, so its text must not steer the terminal.
pub(crate) fn printable(text: &str) -> String {
    let escaped = |char: char| {
        if char.is_control() && char != '\n' { char.escape_default().collect() } else { char.to_string() }
    };
    text.chars().map(escaped).collect()
}

pub(crate) fn ddl(Ddl { target, effect }: &Ddl) -> String {
    let target = match target {
        Target::Table(name) => name.to_string(),
        Target::Database(name) => format!("the tables of {name}"),
        Target::All => "every table".to_owned(),
    };
    match effect {
        Effect::CreateIfAbsent => format!("a statement creates {target}"),
        Effect::Reshape(_) => format!("a statement changes the shape of {target}, in place"),
        Effect::Truncate => format!("a statement empties {target}"),
        Effect::Drop => format!("a statement drops {target}"),
        Effect::Replace(why) => format!("a statement has {target} read afresh: {why}"),
        Effect::UnloggedWrite(why) => format!("a statement has {target} compared: {why}"),
    }
}

pub(crate) fn beginning(start: &Start) -> String {
    let at = start.progress.origin.format_position(start.progress.cursor.position);
    let after =
        start.held.map_or("with an empty sink".to_owned(), |held| format!("after batch {}", held.number));
    let purpose = match &start.resynced {
        _ if !start.to_verify.is_empty() => format!(", to repair {}", count(start.to_verify.len(), "table")),
        Some(tables) if !tables.is_empty() => format!(", to copy {} again", count(tables.len(), "table")),
        _ => String::new(),
    };
    format!("run {} begins at {at}, {after}{purpose}", start.epoch)
}

/// As much of a machine as it takes to say what a step is, which is cheap to keep.
#[derive(Clone, Debug, Default)]
pub(crate) struct Names {
    origin: std::sync::Arc<Origin>,
    tables: TableList,
}

impl Names {
    pub(crate) fn of(machine: Option<&Machine>) -> Self {
        let names = |view: plimsoll_engine::machine::View<'_>| Self {
            origin: view.origin.clone(),
            tables: view.tables.clone(),
        };
        machine.map(Machine::view).map(names).unwrap_or_default()
    }

    pub(crate) fn step(&self, step: &Replayed) -> String {
        match step {
            Replayed::Begin(start) => beginning(start),
            Replayed::Rejoin => "the recording takes a run up from a snapshot".to_owned(),
            Replayed::Gap => "the recording has a gap".to_owned(),
            Replayed::Crash => "the process ends without a word, as by SIGKILL or a crash".to_owned(),
            Replayed::Input(input, None) => self.input(input),
            Replayed::Input(input, Some(error)) => {
                format!("{}, and the machine stops: {}", self.input(input), error.cause())
            }
            Replayed::Requests(requests) if requests.is_empty() => {
                "the machine has nothing to ask".to_owned()
            }
            Replayed::Requests(requests) => {
                format!("the machine asks for {}", Vec::from_iter(requests.iter().map(request)).join("; "))
            }
            Replayed::Output(output) => self.output(output),
            Replayed::Correction(position, item) => {
                format!("the repair corrects a row of {} at {}", item.table.name, self.at(*position))
            }
            Replayed::Undecoded(undecoded) => {
                format!("a row event cannot be decoded: {}", undecoded.error.cause())
            }
            Replayed::Rejected(rejected) => format!("the sink rejects a batch: {}", rejected.error.cause()),
            Replayed::Outage(error) => format!("an outage ends the run: {}", error.cause()),
            Replayed::End(None) => "the job stops, as it was asked to".to_owned(),
            Replayed::End(Some(error)) => format!("the job fails: {}", error.cause()),
        }
    }

    fn at(&self, position: Position) -> String {
        self.origin.format_position(position)
    }

    fn input(&self, input: &Input) -> String {
        let table =
            |id| self.tables.get(id).map_or("a dropped table".to_owned(), |entry| entry.name.to_string());
        match input {
            Input::Begin(transaction) => {
                format!("a transaction begins, which ends at {}", self.at(transaction.end))
            }
            Input::Rows { table: id, changes, .. } => {
                format!("it changes {} of {}", count(changes.len(), "row"), table(id))
            }
            Input::Mention(id) => format!("it changes {}, which waits for its copy", table(id)),
            Input::Skipped(name) => format!("it changes {name}, whose schema is not known yet"),
            Input::Ddl(statement) => ddl(statement),
            Input::Note(key, _) => format!("the source notes its {key}"),
            Input::Commit => "the transaction ends".to_owned(),
            Input::Advance(position) => format!("the stream moves on to {}", self.at(*position)),
            Input::Proof(proof) => {
                let unfinished = proof.unnamed.saturating_add(proof.named.len() as u64);
                format!(
                    "the source proves its binlog visible up to {}, but for {}",
                    self.at(proof.end),
                    count(unfinished, "transaction")
                )
            }
            Input::Catalog(catalog) => {
                format!(
                    "the catalog gives {}, with the high mark {}",
                    count(catalog.tables.len(), "table"),
                    self.at(catalog.high)
                )
            }
            Input::Cuts { copy, bounds } => {
                format!("the source gives {} in {}", count(bounds.len(), "cut"), table(&copy.table))
            }
            Input::Chunk { id, chunk } => {
                let rows = count(chunk.rows.len(), "row");
                let high = self.at(chunk.high);
                format!("a chunk of {} has {rows}, and the high mark {high}", table(&id.copy.table))
            }
            Input::Window(window) if window.opened => {
                format!("a snapshot opens, with the high mark {}", self.at(window.high))
            }
            Input::Window(_) => "a snapshot cannot be opened yet".to_owned(),
            Input::Page(Some(rows)) => format!("the snapshot gives {}", count(rows.len(), "row")),
            Input::Page(None) => "the snapshot ends".to_owned(),
            Input::Refused { error, .. } => format!("the source refuses a read: {}", error.cause()),
            Input::Confirmed(number) => format!("the sink has committed batch {number}"),
            Input::Gap { to, error, .. } => {
                format!("the stream passes a gap to {}: {}", self.at(*to), error.cause())
            }
            Input::Missed(id) => format!("a cascade into {} cannot be worked out", table(id)),
            Input::Unconfirmed(id, what) if what.is_nothing() => {
                format!("{} needs no recheck any more", table(id))
            }
            Input::Unconfirmed(id, _) => format!("the server may have skipped a cascade into {}", table(id)),
            Input::Block(ids) => format!("the rows of {} are yet to be kept", count(ids.len(), "table")),
            Input::Share(Some(id)) => format!("the chunks of {} fill its kept rows too", table(id)),
            Input::Share(None) => "no table's chunks fill its kept rows".to_owned(),
            Input::Taken { table: id, is_whole, .. } => {
                let share = if *is_whole { "all" } else { "only some" };
                format!("the kept rows take {share} of a chunk of {}", table(id))
            }
            Input::Kept(_) => "the kept rows have changed".to_owned(),
            Input::Locked(_) => "a read gives up waiting for another session's lock".to_owned(),
            Input::Unreadable(id) => format!("the sink cannot say what it holds of {}", table(id)),
            Input::Tick => "a second passes".to_owned(),
        }
    }

    fn output(&self, output: &Output) -> String {
        match output {
            Output::Part(part) => {
                let rows: usize =
                    part.items().iter().filter_map(|item| item.body.changes()).map(|rows| rows.len()).sum();
                let others = part.items().iter().filter_map(event).take(3).map(|event| format!(", {event}"));
                format!("the machine gives {}{}", count(rows, "row"), String::from_iter(others))
            }
            Output::Seal { checkpoint, .. } => {
                format!(
                    "the machine seals batch {} at {}",
                    checkpoint.batch.number,
                    self.at(checkpoint.progress.cursor.position)
                )
            }
            Output::Amend(checkpoint) => {
                let at = self.at(checkpoint.progress.cursor.position);
                format!("the machine moves the checkpoint of batch {} on to {at}", checkpoint.batch.number)
            }
        }
    }
}

fn request(request: &Request) -> String {
    match request {
        Request::Prove => "a proof".to_owned(),
        Request::Describe(_) => "the catalog".to_owned(),
        Request::Cut { table, range: keys, .. } => format!("cuts in {} of {}", range(keys), table.name),
        Request::Read { table, range: keys, .. } => format!("a chunk with {} of {}", range(keys), table.name),
        Request::OpenSnapshot { table, .. } => format!("a snapshot of {}", table.name),
        Request::Page => "the snapshot's next page".to_owned(),
    }
}

/// What an item says, unless it is rows.
fn event(Item { table, body }: &Item) -> Option<String> {
    let what = match body {
        Body::Rows(..) | Body::Checked(..) => return None,
        Body::Schema => "the schema",
        Body::Inherit => "the takeover",
        Body::Copied => "the end of the copy",
        Body::Reshape(_) => "a new shape",
        Body::Truncate => "the emptying",
        Body::Recopy => "the start of a new copy",
        Body::Drop => "the end",
        Body::Verified(_) => "the end of the comparison",
        Body::Postponed => "the end of a comparison, until the next run",
        Body::Unlogged => "DDL that was not logged",
    };
    Some(format!("{what} of {}", table.name))
}
