//! Turns the stream's events into the machine's inputs: decodes rows under the schema in force, and has sort
//! keys fetched, many at a time, for tables that are being copied.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::machine::{Input, Interest, Machine, TableId};
use crate::source::{Changes, LogEvent, Packed, Source};
use crate::{Result, Table};

enum Step<R> {
    Event(LogEvent<R>),
    /// Decoded, and waiting for sort keys.
    Unsorted(TableId, Changes),
    Ready(Input),
}

/// The events of one packet that the machine has not taken yet.
pub(super) struct Feed<R> {
    steps: VecDeque<Step<R>>,
}

impl<R> Feed<R> {
    pub(super) fn new() -> Self {
        Self { steps: VecDeque::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub(super) fn take_packet(&mut self, events: Vec<LogEvent<R>>) {
        self.steps.extend(events.into_iter().map(Step::Event));
    }

    /// Feeds the machine until the packet is used up, or until the returned keys need their sort keys.
    pub(super) fn pump(
        &mut self,
        machine: &mut Machine,
        source: &impl Source<Rows = R>,
    ) -> Result<Option<(Arc<Table>, Packed)>> {
        while let Some(step) = self.steps.pop_front() {
            machine.handle(match step {
                Step::Event(LogEvent::Begin(transaction)) => Input::Begin(transaction),
                Step::Event(LogEvent::Ddl(ddl)) => Input::Ddl(ddl),
                Step::Event(LogEvent::Commit) => Input::Commit,
                Step::Event(LogEvent::Advance(cursor)) => Input::Advance(cursor),
                Step::Event(LogEvent::Rows(name, rows)) => match machine.interest(&name)? {
                    Interest::None => continue,
                    Interest::Mention(table) => Input::Mention(table),
                    Interest::Rows(table, schema) => {
                        Input::Rows { table, changes: source.decode(&schema, &rows)?, sort_keys: None }
                    }
                    Interest::RowsAndKeys(table, schema) => {
                        self.steps.push_front(Step::Unsorted(table, source.decode(&schema, &rows)?));
                        let keys = self.gather_keys(table, &schema, source);
                        return Ok(Some((schema, keys)));
                    }
                },
                Step::Unsorted(..) => unreachable!("the feed is not pumped while sort keys are fetched"),
                Step::Ready(input) => input,
            })?;
        }
        Ok(None)
    }

    /// Takes the answer for the keys that [`Self::pump`] returned.
    pub(super) fn take_sort_keys(&mut self, sort_keys: &Packed) {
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

    /// Decodes the table's later changes in the packet too, so that one request serves them all.
    fn gather_keys(&mut self, table: TableId, schema: &Table, source: &impl Source<Rows = R>) -> Packed {
        let mut keys = Packed::default();
        for step in &mut self.steps {
            match step {
                Step::Event(LogEvent::Ddl(_)) => break,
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
