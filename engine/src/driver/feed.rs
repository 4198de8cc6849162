//! Turns the stream's events into the machine's inputs: decodes rows and interprets ALTERs under the schema in
//! force, has the expander add the cascades, and has sort keys fetched, many at a time, for tables that are being copied.

use std::collections::VecDeque;
use std::sync::Arc;

use super::recorded::RecordedMachine;
use crate::kept::{CascadeExpander, Unmatched, Yield};
use crate::machine::{Entry, Input, Interest, Machine, Stage};
use crate::source::{Changes, Ddl, Effect, LogEvent, Packed, Packet, Scope, Source, Target};
use crate::{Error, Position, Result, Table, TableName};

/// An event of the packet, at some stage on its way to becoming an input.
enum Queued<S: Source> {
    Event(LogEvent<S::Rows, S::Alter>),
    Rows(Box<Decoded>),
    Ready(Input),
}

struct Decoded {
    name: Arc<TableName>,
    changes: Changes,
    /// Until the expander has had them, whether they may cascade.
    may_cascade: Option<bool>,
    sort_keys: Option<Packed>,
    awaits_sort_keys: bool,
}

/// What the source must answer before the feed can go on.
pub(super) enum Question<S: Source> {
    SortKeys(Arc<Table>, Packed),
    MatchKeys(Unmatched),
    Effect(Arc<Table>, S::Alter),
    /// The catalog of these tables, for a gap.
    Gap(Position, Box<Error>, Scope),
}

/// The events of one packet that the machine has not taken yet.
pub(super) struct Feed<'a, S: Source> {
    pub(super) expander: CascadeExpander<'a>,
    queue: VecDeque<Queued<S>>,
    /// The changes that the expander was last given, with their sort keys, if those had been fetched. It mostly gives them
    /// back whole.
    sorted: Option<(Changes, Packed)>,
    asking: bool,
    /// Whether the machine has taken the stream's first boundary.
    pub(super) has_begun: bool,
}

impl Decoded {
    fn new(name: Arc<TableName>, changes: Changes, may_cascade: Option<bool>) -> Box<Self> {
        Box::new(Self { name, changes, may_cascade, sort_keys: None, awaits_sort_keys: false })
    }
}

impl<'a, S: Source> Feed<'a, S> {
    pub(super) fn new(expander: CascadeExpander<'a>) -> Self {
        Self { expander, queue: VecDeque::new(), sorted: None, asking: false, has_begun: false }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty() && !self.asking && !self.expander.is_busy()
    }

    pub(super) fn take_packet(&mut self, events: Packet<S>) {
        self.queue.extend(events.into_iter().map(Queued::Event));
    }

    /// Feeds the machine until the packet is used up, the machine wants no more, or there is a question.
    pub(super) fn pump(
        &mut self,
        machine: &mut RecordedMachine<'_>,
        source: &S,
    ) -> Result<Option<Question<S>>> {
        self.expander.give_turn();
        let mut has_cascaded = false;
        while !self.asking && machine.wants_stream() {
            // One row can cascade into millions, so those wait for the sink as a packet would.
            if has_cascaded && machine.is_backed_up() {
                break;
            }
            let is_kept =
                matches!(self.queue.front(), Some(Queued::Rows(rows)) if rows.may_cascade.is_none());
            let question = match if is_kept { None } else { self.expander.poll(machine)? } {
                Some(Yield::Input(input)) => give(machine, input).map(|()| None)?,
                Some(Yield::Ask(unmatched)) => Some(Question::MatchKeys(unmatched)),
                Some(Yield::Rows(name, changes)) => {
                    let mut rows = Decoded::new(name, changes, None);
                    rows.sort_keys = self
                        .sorted
                        .take()
                        .filter(|(own, _)| own.shares_with(&rows.changes))
                        .map(|(_, keys)| keys);
                    has_cascaded = true;
                    self.deliver(machine, source, rows)?
                }
                None if !is_kept && (self.expander.is_busy() || self.expander.needs_new_run(machine)) => {
                    break;
                }
                None => match self.queue.pop_front() {
                    Some(queued) => self.take(machine, source, queued)?,
                    None => break,
                },
            };
            if question.is_some() {
                self.asking = true;
                return Ok(question);
            }
        }
        // The machine may have adopted tables, and is asked for requests next.
        while let Some(input) = self.expander.reconcile(machine)? {
            machine.handle(input)?;
        }
        Ok(None)
    }

    #[inline]
    fn take(
        &mut self,
        machine: &mut RecordedMachine<'_>,
        source: &S,
        queued: Queued<S>,
    ) -> Result<Option<Question<S>>> {
        let input = match queued {
            Queued::Event(LogEvent::Begin(transaction)) => Input::Begin(transaction),
            Queued::Event(LogEvent::Ddl(ddl)) => Input::Ddl(ddl),
            Queued::Event(LogEvent::Note(key, value)) => Input::Note(key, value),
            Queued::Event(LogEvent::Commit) => Input::Commit,
            Queued::Event(LogEvent::Advance(position)) => Input::Advance(position),
            Queued::Event(LogEvent::Gap(to, error)) => {
                return Ok(Some(Question::Gap(to, error, machine.gap_scope())));
            }
            Queued::Event(LogEvent::Alter(name, alter)) => match machine.schema(&name) {
                Some(schema) => return Ok(Some(Question::Effect(Arc::clone(schema), alter))),
                None => ddl(name, Effect::Replace("ALTER TABLE".to_owned())),
            },
            Queued::Event(LogEvent::Rows(name, rows)) => {
                if let Some(reason) = source.why_partial(&rows).filter(|_| machine.schema(&name).is_some()) {
                    return self.take(
                        machine,
                        source,
                        Queued::Ready(ddl((*name).clone(), Effect::UnloggedWrite(reason))),
                    );
                }
                if let Some(schema) = self.expander.interest(&name, || source.may_cascade(&rows)) {
                    let changes = match machine.interest(&name) {
                        // No recording gets the rows of an ancestor.
                        Interest::None => source.decode(schema, &rows)?,
                        _ => machine.decode(source, schema, &rows)?,
                    };
                    let rows = Decoded::new(name, changes, Some(source.may_cascade(&rows)));
                    return self.take(machine, source, Queued::Rows(rows));
                }
                match machine.interest(&name) {
                    Interest::Rows(table, schema) => Input::Rows {
                        table,
                        changes: machine.decode(source, &schema, &rows)?,
                        sort_keys: None,
                    },
                    Interest::RowsAndKeys(_, schema) => {
                        let changes = machine.decode(source, &schema, &rows)?;
                        return self.deliver(machine, source, Decoded::new(name, changes, None));
                    }
                    interest => undecoded(name, &interest),
                }
            }
            Queued::Rows(mut rows) => {
                let may_cascade = rows.may_cascade.take();
                let Some(may_cascade) =
                    may_cascade.filter(|may| self.expander.interest(&rows.name, || *may).is_some())
                else {
                    return self.deliver(machine, source, rows);
                };
                self.sorted = rows.sort_keys.map(|keys| (rows.changes.clone(), keys));
                self.expander.take_rows(&rows.name, rows.changes, may_cascade);
                return Ok(None);
            }
            Queued::Ready(input) => input,
        };
        self.has_begun |= matches!(input, Input::Commit | Input::Advance(_) | Input::Gap { .. });
        self.expander.preview(machine, &input)?.map_or(Ok(()), |first| machine.handle(first))?;
        give(machine, input).map(|()| None)
    }

    /// Gives the machine what it wants of changes that are decoded.
    fn deliver(
        &mut self,
        machine: &mut RecordedMachine<'_>,
        source: &S,
        mut rows: Box<Decoded>,
    ) -> Result<Option<Question<S>>> {
        let input = match machine.interest(&rows.name) {
            Interest::RowsAndKeys(_, schema) if rows.sort_keys.is_none() => {
                rows.awaits_sort_keys = true;
                self.queue.push_front(Queued::Rows(rows));
                return Ok(Some(Question::SortKeys(Arc::clone(&schema), self.gather_keys(&schema, source))));
            }
            Interest::RowsAndKeys(table, _) => {
                Input::Rows { table, changes: rows.changes, sort_keys: rows.sort_keys }
            }
            Interest::Rows(table, _) => Input::Rows { table, changes: rows.changes, sort_keys: None },
            interest => undecoded(rows.name, &interest),
        };
        machine.handle(input).map(|()| None)
    }

    /// Takes the answer to [`Question::SortKeys`].
    pub(super) fn take_sort_keys(&mut self, sort_keys: &Packed) {
        self.asking = false;
        let mut sort_keys = sort_keys.iter();
        for queued in &mut self.queue {
            if let Queued::Rows(rows) = queued
                && std::mem::take(&mut rows.awaits_sort_keys)
            {
                let images = rows.changes.iter().flat_map(|record| record.images());
                rows.sort_keys =
                    Some(images.map(|_| sort_keys.next().expect("the source sorts every key")).collect());
            }
        }
    }

    /// Takes the answer to [`Question::MatchKeys`].
    pub(super) fn take_match_keys(&mut self, asked: Unmatched, keys: &Packed) {
        self.asking = false;
        self.expander.learn(asked, keys);
    }

    /// Takes the answer to any other question, which is the stream's next input.
    pub(super) fn take_input(&mut self, input: Input) {
        self.asking = false;
        self.queue.push_front(Queued::Ready(input));
    }

    /// Decodes the table's later changes in the packet too, so that one request serves them all.
    fn gather_keys(&mut self, schema: &Table, source: &S) -> Packed {
        let mut keys = Packed::default();
        for queued in &mut self.queue {
            match queued {
                Queued::Event(LogEvent::Ddl(_) | LogEvent::Alter(..) | LogEvent::Gap(..)) => break,
                Queued::Event(LogEvent::Rows(name, rows)) if **name == schema.name => {
                    // An error comes again in its turn, after the transactions before it.
                    let Ok(changes) = source.decode(schema, rows) else { break };
                    let mut rows = Decoded::new(Arc::clone(name), changes, Some(source.may_cascade(rows)));
                    rows.awaits_sort_keys = true;
                    *queued = Queued::Rows(rows);
                }
                _ => {}
            }
            if let Queued::Rows(rows) = queued
                && rows.awaits_sort_keys
            {
                for image in rows.changes.iter().flat_map(|record| record.images()) {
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

/// The input for changes whose rows the machine does not want.
fn undecoded(name: Arc<TableName>, interest: &Interest) -> Input {
    match *interest {
        Interest::Unlisted => ddl((*name).clone(), Effect::CreateIfAbsent),
        Interest::Mention(table) => Input::Mention(table),
        _ => Input::Skipped(name),
    }
}

#[inline]
fn give(machine: &mut RecordedMachine<'_>, input: Input) -> Result<()> {
    let notice = notice(&input, machine);
    machine.handle(input).map(|()| notice.into_iter().for_each(|notice| tracing::warn!("{notice}")))
}

/// What a person should hear of, since it has tables read again.
fn notice(input: &Input, machine: &Machine) -> Option<String> {
    let entries = || machine.view().tables.values();
    let (target, reason, is_unlogged_write) = match input {
        Input::Gap { error, .. } => return Some(format!("reading every table again: {}", error.cause())),
        Input::Missed(id) => {
            let entry = machine
                .view()
                .tables
                .get(id)
                .filter(|entry| entry.stage == Stage::Live && !entry.is_withheld)?;
            return Some(format!("reading {} again: a cascade into it could not be worked out", entry.name));
        }
        Input::Ddl(Ddl { target, effect: Effect::Replace(reason) }) => (target, reason, false),
        Input::Ddl(Ddl { target, effect: Effect::UnloggedWrite(reason) }) => (target, reason, true),
        _ => return None,
    };
    // Unlogged writes come by the thousand, and only the first is news.
    let is_news = |entry: &Arc<Entry>| {
        target.covers(&entry.name) && entry.in_force().is_some() && !(is_unlogged_write && entry.is_unsettled)
    };
    entries().any(is_news).then(|| match target {
        Target::Table(name) => format!("reading {name} again: {reason}"),
        Target::Database(database) => format!("reading the tables of {database} again: {reason}"),
        Target::All => format!("reading every table again: {reason}"),
    })
}
