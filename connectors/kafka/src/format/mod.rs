//! Writes changes as records, and reads them back. Whatever a table's records share is encoded once, ahead of them.

mod canal;
mod connect;
mod debezium;
mod decoder;
mod encoding;
mod fields;
mod object;
mod own;
mod record;

use plimsoll_engine::{Event, Op, Result, Row, Run, Table, Transaction};
use plimsoll_kit::sink::refusal;
use plimsoll_kit::{Merge, ORIGIN_COLUMN};

use self::canal::Canal;
use self::debezium::Debezium;
pub(crate) use self::decoder::{Decoder, Unknown, as_debezium_keeps};
pub(crate) use self::encoding::Encoding;
use self::fields::Key;
pub(crate) use self::object::Object;
use self::own::Own;
pub(crate) use self::record::{Changes, Effect, Field, Record};
use crate::state::Target;
use crate::{Format, Options};

/// The field that keeps the keys of different tables apart, in a topic for all.
const TABLE_FIELD: &str = "_table";

/// Why a row cannot be written.
type Reason = String;

/// A change to a row, from the source or from the sink itself.
#[derive(Clone, Copy)]
pub(crate) struct RowChange<'a> {
    pub(crate) op: Op,
    pub(crate) before: Option<Row<'a>>,
    pub(crate) after: Option<Row<'a>>,
    pub(crate) transaction: Option<Transaction>,
    /// If it is a half of an update of the key, the row of the other half.
    pub(crate) other_half: Option<Row<'a>>,
}

/// A change to a row that the sink has read back from its own records, for consumers that are told of nothing but rows.
#[derive(Clone, Copy)]
pub(crate) enum Derived<'a> {
    /// With the row and its [types](Changes::types) as its last record had them.
    Delete { row: &'a str, types: &'a str },
    /// With the row as its last record had it, and the fields of that which change.
    Update { before: &'a str, changed: &'a Object<'a>, after: Row<'a> },
}

/// The record that was encoded last, and what the next records share.
pub(crate) struct Buffer {
    pub(crate) run: Run,
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    /// After an update of the key, that of the other half.
    pub(crate) other_key: Vec<u8>,
    /// The number of the open batch.
    pub(crate) batch: u64,
    pub(crate) now_ms: u64,
    /// How many marks the run has written.
    marks: u64,
}

impl Buffer {
    pub(crate) fn new(run: Run) -> Self {
        Self { run, key: Vec::new(), value: Vec::new(), other_key: Vec::new(), batch: 0, now_ms: 0, marks: 0 }
    }
}

/// Encodes the records of one table in one shape.
pub(crate) struct Encoder {
    key: Key,
    body: Body,
}

enum Body {
    Own(Own),
    Debezium(Debezium),
    Canal(Canal),
}

impl Encoder {
    pub(crate) fn new(options: &Options, target: &Target, table: &Table) -> Result<Self> {
        let place = &target.place;
        let in_key = |field| table.column(field).is_some_and(|column| table.key.columns.contains(&column));
        let taken = match () {
            () if place.merge.is_some() && table.column(ORIGIN_COLUMN).is_some() => Some(ORIGIN_COLUMN),
            () => Some(TABLE_FIELD).filter(|field| target.is_shared && in_key(field)),
        };
        if let Some(field) = taken {
            let name = &table.name;
            let cause =
                format!("{name} has a column {field}, and its records need that name to tell tables apart");
            return Err(refusal(cause).with_parking_of(name, "give it a topic of its own"));
        }
        let mut extras = Vec::from_iter(origin_field(target).filter(|_| place.merge == Some(Merge::Key)));
        extras.extend(target.is_shared.then(|| (TABLE_FIELD, place.to_string())));
        let schema = target.layout.schemas.then(|| debezium::key_schema(target, table, &extras));
        let body = match target.layout.format {
            Format::Plimsoll => Body::Own(Own::new(target, table)),
            Format::Canal => Body::Canal(Canal::new(target, table)),
            Format::Debezium => Body::Debezium(Debezium::new(&options.prefix, target, table)),
        };
        Ok(Self { key: Key::new(target, table, &extras, schema), body })
    }

    /// Whether a row has the same key in both.
    pub(crate) fn has_keys_of(&self, other: &Self) -> bool {
        self.key.looks_like(&other.key)
    }

    pub(crate) fn change(&mut self, change: &RowChange<'_>, buffer: &mut Buffer) -> Result<(), Reason> {
        [&mut buffer.key, &mut buffer.value, &mut buffer.other_key].into_iter().for_each(Vec::clear);
        if let Some(row) = change.after.or(change.before) {
            self.key.write(row, &mut buffer.key)?;
        }
        if let Some(row) = change.other_half {
            self.key.write_payload(row, &mut buffer.other_key)?;
        }
        match &mut self.body {
            Body::Own(own) => own.change(change, buffer).map_err(|why| why.to_string()),
            Body::Debezium(debezium) => debezium.change(change, buffer),
            Body::Canal(canal) => canal.change(change, buffer),
        }
    }

    /// Says that the before-images of its derived updates were written by `old`.
    pub(crate) fn follow(&mut self, old: &Self) {
        if let (Body::Debezium(own), Body::Debezium(old)) = (&mut self.body, &old.body) {
            own.follow(old);
        }
    }

    /// Writes a row as the records of Debezium's or Canal's format have it.
    pub(crate) fn row(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), Reason> {
        match &self.body {
            Body::Own(_) => unreachable!("our own format changes held rows by marks"),
            Body::Debezium(Debezium { rows, .. }) | Body::Canal(Canal { rows, .. }) => rows.write(row, out),
        }
    }

    /// Encodes only the value. The key is that of the row's last record.
    pub(crate) fn derived(&mut self, change: Derived<'_>, buffer: &mut Buffer) -> Result<(), Reason> {
        buffer.value.clear();
        match &mut self.body {
            Body::Own(_) => unreachable!("our own format changes held rows by marks"),
            Body::Debezium(debezium) => debezium.derived(change, buffer),
            Body::Canal(canal) => canal.derived(change, buffer),
        }
    }

    /// Encodes a **mark**: an event about the whole table. Returns whether the format has a record for it.
    pub(crate) fn mark(&mut self, mark: Event<'_>, buffer: &mut Buffer) -> Result<bool> {
        buffer.marks += 1;
        let id = format!("{:016x}-{}-{}", buffer.run.job(), buffer.run.epoch(), buffer.marks);
        buffer.key = self.key.for_mark(&id).into_bytes();
        buffer.value.clear();
        match (&mut self.body, mark) {
            (Body::Own(own), _) => own.mark(mark, &mut buffer.value)?,
            (_, Event::Schema(_) | Event::Inherit(_) | Event::Reshape(_) | Event::Copied(_)) => {
                return Ok(false);
            }
            (Body::Debezium(debezium), _) => debezium.truncate(buffer),
            (Body::Canal(canal), _) => canal.truncate(matches!(mark, Event::Drop(_)), buffer),
        }
        Ok(true)
    }
}

/// A field that follows a row's columns, and its text.
type Extra = (&'static str, String);

/// The field by which the rows of a merged table show their origin.
fn origin_field(target: &Target) -> Option<Extra> {
    target.place.merge.map(|_| (ORIGIN_COLUMN, target.place.origin.clone()))
}

fn quoted(text: &str) -> String {
    let mut out = Vec::new();
    encoding::text(text.as_bytes(), &mut out);
    String::from_utf8(out).expect("escaping keeps text UTF-8")
}

#[inline]
fn number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn unknown(what: &impl std::fmt::Debug) -> Reason {
    format!("the format has no form for {what:?}")
}
