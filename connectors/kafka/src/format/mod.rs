//! Writes changes as records, and reads them back. Whatever a table's records share is spelled once, ahead of them.

mod canal;
mod connect;
mod debezium;
mod decoder;
mod fields;
mod object;
mod own;
mod record;
mod spelling;

use std::sync::Arc;

use plimsoll_engine::{Change, Error, ErrorKind, Reshape, Result, Row, Run, Table};
use plimsoll_kit::{Merge, ORIGIN_COLUMN};

use self::canal::Canal;
use self::debezium::Debezium;
pub(crate) use self::decoder::{Decoder, Unknown, as_debezium_keeps};
use self::fields::Key;
pub(crate) use self::object::Object;
use self::own::Own;
pub(crate) use self::record::{Changes, Effect, Field, Record};
use self::spelling::Spelling;
use crate::state::Seat;
use crate::{Format, Options};

/// The field that keeps the keys of different tables apart, in a topic for all.
const TABLE_FIELD: &str = "_table";

/// Why a row cannot be written.
type Refusal = String;

/// A record about a whole table.
#[derive(Clone, Copy)]
pub(crate) enum Mark<'a> {
    Schema,
    /// The schema of a table whose rows consumers have from elsewhere.
    Inherit,
    Reshape(&'a Reshape),
    Copied,
    Truncate,
    Recopy,
    Drop,
}

/// A change that the sink works out from its own earlier records, for consumers that are told of nothing but rows.
#[derive(Clone, Copy)]
pub(crate) enum Restated<'a> {
    /// With the row and its [types](Changes::types) as its last record had them.
    Delete {
        row: &'a str,
        types: &'a str,
    },
    /// With the row as its last record had it, and the fields of that which change.
    Update {
        before: &'a str,
        changed: &'a Object<'a>,
        after: Row<'a>,
    },
    Insert(Row<'a>),
}

/// The record that was written last, and what the records of one part share.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(crate) key: Vec<u8>,
    pub(crate) value: Vec<u8>,
    /// After an update of the key, that of the other half.
    pub(crate) other_key: Vec<u8>,
    batch: u64,
    now_ms: u64,
}

impl Scratch {
    pub(crate) fn begin_part(&mut self, batch: u64) {
        (self.batch, self.now_ms) = (batch, jiff::Timestamp::now().as_millisecond().max(0) as u64);
    }
}

/// Canal gives a record no key, but a merged row must show its origin there too.
pub(crate) fn has_keys(seat: &Seat, table: &Table) -> bool {
    !table.is_keyless() && (seat.layout.format != Format::Canal || seat.place.merge.is_some())
}

pub(crate) struct Encoder {
    key: Key,
    has_schemas: bool,
    body: Body,
}

enum Body {
    Own(Own),
    Debezium(Debezium),
    Canal(Canal),
}

impl Body {
    fn spelling(&self, column: usize) -> &Spelling {
        match self {
            Self::Own(_) => &Spelling::Changelog,
            Self::Debezium(Debezium { rows, .. }) | Self::Canal(Canal { rows, .. }) => rows.spelling(column),
        }
    }
}

impl Encoder {
    pub(crate) fn new(options: &Options, seat: &Seat, table: &Arc<Table>) -> Result<Self> {
        let (place, name) = (&seat.place, &table.name);
        let origin = (place.merge == Some(Merge::Key)).then(|| (ORIGIN_COLUMN, place.origin.clone()));
        let extras = Vec::from_iter(
            origin.into_iter().chain(seat.is_shared.then(|| (TABLE_FIELD, place.to_string()))),
        );
        let in_key = |field| table.column(field).is_some_and(|column| table.key.columns.contains(&column));
        let taken = match () {
            () if place.merge.is_some() && table.column(ORIGIN_COLUMN).is_some() => Some(ORIGIN_COLUMN),
            () => Some(TABLE_FIELD).filter(|field| seat.is_shared && in_key(field)),
        };
        if let Some(field) = taken {
            let cause =
                format!("{name} has a column {field}, and its records need that name to tell tables apart");
            return Err(
                Error::new(ErrorKind::Sink, cause).with_parking_of(name, "give it a topic of its own")
            );
        }
        let plain_key = || Key::new(table, &vec![Spelling::Changelog; table.columns.len()], &extras, None);
        let (key, body) = match seat.layout.format {
            Format::Plimsoll => (plain_key(), Body::Own(Own::new(seat, table))),
            Format::Canal => (plain_key(), Body::Canal(Canal::new(seat, table))),
            Format::Debezium => {
                let (key, body) = Debezium::new(&options.prefix, seat, table, &extras);
                (key, Body::Debezium(body))
            }
        };
        Ok(Self { key, has_schemas: seat.layout.schemas, body })
    }

    /// Whether a row has the same key in both.
    pub(crate) fn has_keys_of(&self, other: &Self) -> bool {
        self.key.looks_like(&other.key)
    }

    /// Whether this `column` spells each value that `old` could have in the column `was` as that did.
    pub(crate) fn spells_as(&self, column: usize, old: &Self, was: usize) -> bool {
        self.body.spelling(column).extends(old.body.spelling(was))
    }

    pub(crate) fn change(
        &mut self,
        change: &Change<'_>,
        other_half: Option<Row<'_>>,
        run: &Run,
        scratch: &mut Scratch,
    ) -> Result<(), Refusal> {
        [&mut scratch.key, &mut scratch.value, &mut scratch.other_key].into_iter().for_each(Vec::clear);
        if let Some(row) = change.after.or(change.before) {
            self.key.write(row, &mut scratch.key)?;
        }
        if let Some(row) = other_half {
            self.key.write_payload(row, &mut scratch.other_key)?;
        }
        match &mut self.body {
            Body::Own(own) => own.change(change, run, &mut scratch.value),
            Body::Debezium(debezium) => debezium.change(change, run, scratch),
            Body::Canal(canal) => canal.change(change, scratch),
        }
    }

    pub(crate) fn decoder(&self, table: &Table) -> Decoder {
        Decoder::new(table, (0..table.columns.len()).map(|column| self.body.spelling(column)))
    }

    /// Says that the rows that it restates were written by `old`.
    pub(crate) fn follow(&mut self, old: &Self) {
        if let (Body::Debezium(own), Body::Debezium(old)) = (&mut self.body, &old.body) {
            own.follow(old);
        }
    }

    /// Writes a row as the records of Debezium's or Canal's format have it.
    pub(crate) fn row(&self, row: Row<'_>, out: &mut Vec<u8>) -> Result<(), Refusal> {
        match &self.body {
            Body::Own(_) => unreachable!("our own format changes held rows by marks"),
            Body::Debezium(Debezium { rows, .. }) | Body::Canal(Canal { rows, .. }) => rows.write(row, out),
        }
    }

    /// Only an insert gets a key. The others keep that of the row's last record.
    pub(crate) fn restate(
        &mut self,
        restated: Restated<'_>,
        run: &Run,
        scratch: &mut Scratch,
    ) -> Result<(), Refusal> {
        [&mut scratch.key, &mut scratch.value].into_iter().for_each(Vec::clear);
        if let Restated::Insert(row) = restated {
            self.key.write(row, &mut scratch.key)?;
        }
        match (&mut self.body, restated) {
            (Body::Own(own), Restated::Insert(row)) => own.copy(row, &mut scratch.value),
            (Body::Own(_), _) => unreachable!("our own format changes held rows by marks"),
            (Body::Debezium(debezium), _) => debezium.restate(restated, run, scratch),
            (Body::Canal(canal), _) => canal.restate(restated, scratch),
        }
    }

    /// Returns whether the format has a record for it.
    pub(crate) fn mark(&mut self, mark: Mark<'_>, run: &Run, scratch: &mut Scratch) -> Result<bool> {
        scratch.value.clear();
        match (&mut self.body, mark) {
            (Body::Own(own), _) => own.mark(mark, &mut scratch.value)?,
            (_, Mark::Schema | Mark::Inherit | Mark::Reshape(_) | Mark::Copied) => return Ok(false),
            (Body::Debezium(debezium), _) => debezium.truncate(run, scratch),
            (Body::Canal(canal), _) => canal.truncate(matches!(mark, Mark::Drop), scratch),
        }
        Ok(true)
    }

    pub(crate) fn mark_key(&self, id: &str) -> String {
        match self.has_schemas {
            true => format!(r#"{{"schema":null,"payload":{{"_mark":"{id}"}}}}"#),
            false => format!(r#"{{"_mark":"{id}"}}"#),
        }
    }
}

fn quoted(text: &str) -> String {
    let mut out = Vec::new();
    spelling::text(text.as_bytes(), &mut out);
    String::from_utf8(out).expect("escaping keeps text UTF-8")
}

#[inline]
fn number(number: impl itoa::Integer, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

fn unknown(what: &impl std::fmt::Debug) -> Refusal {
    format!("the format has no form for {what:?}")
}
