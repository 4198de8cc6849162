//! Turns the stream's events into the machine's inputs: decodes rows and interprets ALTERs under the schema in
//! force, and has sort keys fetched, many at a time, for tables that are being copied.

use std::collections::VecDeque;
use std::sync::Arc;

use super::recorded::RecordedMachine;
use crate::machine::{Input, Interest, Machine, TableId};
use crate::source::{Changes, Ddl, Effect, LogEvent, Packed, Packet, Scope, Source, Target};
use crate::{Error, Position, Result, Table, TableName};

enum Step<S: Source> {
    Event(LogEvent<S::Rows, S::Alter>),
    /// Decoded, and waiting for sort keys.
    Unsorted(TableId, Changes),
    Ready(Input),
}

/// What the source must answer before the feed can go on.
pub(super) enum Question<S: Source> {
    SortKeys(Arc<Table>, Packed),
    Effect(Arc<Table>, S::Alter),
    /// The catalog of these tables, for a gap.
    Gap(Position, Box<Error>, Scope),
}

/// The events of one packet that the machine has not taken yet.
pub(super) struct Feed<S: Source> {
    steps: VecDeque<Step<S>>,
    asking: bool,
}

impl<S: Source> Feed<S> {
    pub(super) fn new() -> Self {
        Self { steps: VecDeque::new(), asking: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty() && !self.asking
    }

    pub(super) fn take_packet(&mut self, events: Packet<S>) {
        self.steps.extend(events.into_iter().map(Step::Event));
    }

    /// Feeds the machine until the packet is used up, the machine wants no more, or there is a question.
    pub(super) fn pump(
        &mut self,
        machine: &mut RecordedMachine<'_>,
        source: &S,
    ) -> Result<Option<Question<S>>> {
        while !self.asking
            && machine.wants_stream()
            && let Some(step) = self.steps.pop_front()
        {
            let input = match step {
                Step::Event(LogEvent::Begin(transaction)) => Input::Begin(transaction),
                Step::Event(LogEvent::Ddl(ddl)) => Input::Ddl(ddl),
                Step::Event(LogEvent::Note(key, value)) => Input::Note(key, value),
                Step::Event(LogEvent::Commit) => Input::Commit,
                Step::Event(LogEvent::Advance(position)) => Input::Advance(position),
                Step::Event(LogEvent::Gap(to, error)) => {
                    return Ok(self.ask(Question::Gap(to, error, machine.gap_scope())));
                }
                Step::Event(LogEvent::Alter(name, alter)) => match machine.schema(&name) {
                    Some(schema) => return Ok(self.ask(Question::Effect(Arc::clone(schema), alter))),
                    None => ddl(name, Effect::Replace("ALTER TABLE".to_owned())),
                },
                Step::Event(LogEvent::Rows(name, rows)) => match machine.interest(&name) {
                    Interest::None => Input::Skipped(name),
                    Interest::Unlisted => ddl((*name).clone(), Effect::CreateIfAbsent),
                    Interest::Mention(table) => Input::Mention(table),
                    Interest::Rows(table, schema) => Input::Rows {
                        table,
                        changes: machine.decode(source, &schema, &rows)?,
                        sort_keys: None,
                    },
                    Interest::RowsAndKeys(table, schema) => {
                        self.steps.push_front(Step::Unsorted(table, machine.decode(source, &schema, &rows)?));
                        let keys = self.gather_keys(table, &schema, source);
                        return Ok(self.ask(Question::SortKeys(schema, keys)));
                    }
                },
                Step::Unsorted(..) => unreachable!("the feed is not pumped while sort keys are fetched"),
                Step::Ready(input) => input,
            };
            let notice = notice(&input, machine);
            machine.handle(input)?;
            notice.into_iter().for_each(|notice| tracing::warn!("{notice}"));
        }
        Ok(None)
    }

    /// Takes the answer to [`Question::SortKeys`].
    pub(super) fn take_sort_keys(&mut self, sort_keys: &Packed) {
        self.asking = false;
        let mut sort_keys = sort_keys.iter();
        for step in &mut self.steps {
            if let Step::Unsorted(table, changes) = step {
                let images = changes.iter().flat_map(|record| record.images());
                let own = images.map(|_| sort_keys.next().expect("the source sorts every key")).collect();
                *step = Step::Ready(Input::Rows {
                    table: *table,
                    changes: std::mem::take(changes),
                    sort_keys: Some(own),
                });
            }
        }
    }

    /// Takes the answer to any other question, which is the stream's next input.
    pub(super) fn take_step(&mut self, input: Input) {
        self.asking = false;
        self.steps.push_front(Step::Ready(input));
    }

    fn ask(&mut self, question: Question<S>) -> Option<Question<S>> {
        self.asking = true;
        Some(question)
    }

    /// Decodes the table's later changes in the packet too, so that one request serves them all.
    fn gather_keys(&mut self, table: TableId, schema: &Table, source: &S) -> Packed {
        let mut keys = Packed::default();
        for step in &mut self.steps {
            match step {
                Step::Event(LogEvent::Ddl(_) | LogEvent::Alter(..) | LogEvent::Gap(..)) => break,
                Step::Event(LogEvent::Rows(name, rows)) if **name == schema.name => {
                    match source.decode(schema, rows) {
                        Ok(changes) => *step = Step::Unsorted(table, changes),
                        // The error comes again in its turn, after the transactions before it.
                        Err(_) => break,
                    }
                }
                _ => {}
            }
            if let Step::Unsorted(_, changes) = step {
                for image in changes.iter().flat_map(|record| record.images()) {
                    keys.push_with(|out| image.project(&schema.key.columns, out));
                }
            }
        }
        keys
    }
}

pub(super) fn ddl(name: TableName, effect: Effect) -> Input {
    Input::Ddl(Ddl { target: Target::Table(name), effect })
}

/// What a person should hear of, since it has tables read again.
fn notice(input: &Input, machine: &Machine) -> Option<String> {
    if let Input::Gap { error, .. } = input {
        return Some(format!("reading every table again: {}", error.cause()));
    }
    let Input::Ddl(Ddl { target, effect: Effect::Replace(reason) }) = input else { return None };
    match target {
        Target::Table(name) => machine.schema(name).map(|_| format!("copying {name} again: {reason}")),
        Target::Database(database) => Some(format!("copying the tables of {database} again: {reason}")),
        Target::All => Some(format!("copying every table again: {reason}")),
    }
}
