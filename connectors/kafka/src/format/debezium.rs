//! Debezium's JSON.

use plimsoll_engine::source::RawValue;
use plimsoll_engine::{Change, Op, Row, Run, Table, Transaction, Value};
use plimsoll_kit::ORIGIN_COLUMN;

use super::connect::{self, ConnectType};
use super::fields::{Fields, Key};
use super::{Refusal, Restated, Scratch, number, quoted, unknown};
use crate::state::Seat;

pub(super) struct Debezium {
    /// Up to the value of `before`.
    lead: String,
    /// With schemas.
    loose: Option<Loose>,
    pub(super) rows: Fields,
    /// The fixed stretches of `source`.
    source_lead: String,
    database: String,
    table: String,
    source_end: String,
    /// From `source` to the value of `op`, for this transaction and time.
    middle: Vec<u8>,
    /// What follows that value.
    end: Vec<u8>,
    spelled: Option<(Option<Transaction>, bool, u64)>,
    /// A binlog file's number, and its name in quotes.
    file: Option<(u32, String)>,
}

/// A schema in which every column is optional. While a table changes shape, a row may lack what its column requires.
struct Loose {
    name: String,
    fields: Vec<String>,
    is_merged: bool,
    are_required: Vec<bool>,
    lead: String,
}

impl Loose {
    fn lead_from(&self, before: &[String]) -> String {
        lead(&connect::envelope(&self.name, before, &self.fields, self.is_merged))
    }

    fn is_needed_by(&self, row: Row<'_>) -> bool {
        let mut cells = row.raw_values().zip(&self.are_required);
        cells.any(|(value, is_required)| *is_required && value == RawValue::Other(Value::Null))
    }
}

/// Up to the value of `before`, in a record with this schema, if any.
fn lead(schema: &str) -> String {
    match schema {
        "" => r#"{"before":"#.to_owned(),
        _ => format!(r#"{{"schema":{schema},"payload":{{"before":"#),
    }
}

impl Debezium {
    pub(super) fn new(
        prefix: &str,
        seat: &Seat,
        table: &Table,
        key_extras: &[(&str, String)],
    ) -> (Key, Self) {
        let types =
            Vec::from_iter(table.columns.iter().map(|column| ConnectType::of(column, seat.layout.decimals)));
        let spellings = Vec::from_iter(types.iter().map(|connect| connect.spelling.clone()));
        let extras = Vec::from_iter(seat.place.merge.map(|_| (ORIGIN_COLUMN, seat.place.origin.clone())));
        let name = if seat.is_shared { format!("{}.{}", seat.topic, seat.place) } else { seat.topic.clone() };
        let fields = |columns: &mut dyn Iterator<Item = usize>, extras: &[(&str, String)], is_loose| {
            let columns = columns.map(|place| {
                let column = &table.columns[place];
                types[place].field(column, column.nullable || is_loose)
            });
            Vec::from_iter(
                columns.chain(extras.iter().map(|(name, _)| connect::plain("string", false, name))),
            )
        };
        let key_schema =
            || connect::key(&name, &fields(&mut table.key.columns.iter().copied(), key_extras, false));
        let key = Key::new(table, &spellings, key_extras, seat.layout.schemas.then(key_schema));
        let is_merged = !extras.is_empty();
        let schema = |is_loose| {
            let fields = fields(&mut (0..types.len()), &extras, is_loose);
            (connect::envelope(&name, &fields, &fields, is_merged), fields)
        };
        let loose = seat.layout.schemas.then(|| {
            let (schema, fields) = schema(true);
            let are_required = table.columns.iter().map(|column| !column.nullable).collect();
            Loose { name: name.clone(), fields, is_merged, are_required, lead: lead(&schema) }
        });
        let version = env!("CARGO_PKG_VERSION");
        // A truncate record has no row to say whose rows go.
        let origin =
            String::from_iter(extras.iter().map(|(name, text)| format!(r#","{name}":{}"#, quoted(text))));
        let debezium = Self {
            lead: lead(&if seat.layout.schemas { schema(false).0 } else { String::new() }),
            loose,
            rows: Fields::new(table, &spellings, &extras),
            source_lead: format!(
                r#","source":{{"version":"{version}","connector":"mysql","name":{},"ts_ms":"#,
                quoted(prefix)
            ),
            database: format!(r#","db":{},"sequence":null,"ts_us":"#, quoted(&table.name.database)),
            table: format!(r#","table":{},"server_id":0,"gtid":null,"file":"#, quoted(&table.name.table)),
            source_end: format!(r#","row":0,"thread":null,"query":null{origin}}},"transaction":null,"op":""#),
            middle: Vec::new(),
            end: Vec::new(),
            spelled: None,
            file: None,
        };
        (key, debezium)
    }

    pub(super) fn change(
        &mut self,
        change: &Change<'_>,
        run: &Run,
        scratch: &mut Scratch,
    ) -> Result<(), Refusal> {
        let op = match change.op {
            Op::Read => b'r',
            Op::Insert => b'c',
            Op::Update => b'u',
            Op::Delete => b'd',
            other => return Err(unknown(&other)),
        };
        let out = &mut scratch.value;
        out.extend_from_slice(self.lead_for(change.before.into_iter().chain(change.after)).as_bytes());
        self.rows.write_or_null(change.before, out)?;
        out.extend_from_slice(br#","after":"#);
        self.rows.write_or_null(change.after, out)?;
        self.finish(op, change.transaction, self.loose.is_some(), run, scratch);
        Ok(())
    }

    #[inline]
    fn lead_for<'a>(&self, mut rows: impl Iterator<Item = Row<'a>>) -> &str {
        let loose = self.loose.as_ref().filter(|loose| rows.any(|row| loose.is_needed_by(row)));
        loose.map_or(&self.lead, |loose| &loose.lead)
    }

    /// Has its restated updates describe their before-images as rows of `old`.
    pub(super) fn follow(&mut self, old: &Self) {
        if let Some((own, old)) = self.loose.as_mut().zip(old.loose.as_ref()) {
            own.lead = own.lead_from(&old.fields);
        }
    }

    pub(super) fn restate(
        &mut self,
        restated: Restated<'_>,
        run: &Run,
        scratch: &mut Scratch,
    ) -> Result<(), Refusal> {
        let (out, mut is_wrapped) = (&mut scratch.value, self.loose.is_some());
        let (op, before, after) = match restated {
            Restated::Delete { row, types } => {
                out.extend_from_slice(lead(types).as_bytes());
                is_wrapped = !types.is_empty();
                (b'd', row, None)
            }
            Restated::Update { before, after, .. } => {
                out.extend_from_slice(self.loose.as_ref().map_or(&self.lead, |loose| &loose.lead).as_bytes());
                (b'u', before, Some(after))
            }
            Restated::Insert(row) => {
                out.extend_from_slice(self.lead_for(std::iter::once(row)).as_bytes());
                (b'c', "null", Some(row))
            }
        };
        out.extend_from_slice(before.as_bytes());
        out.extend_from_slice(br#","after":"#);
        self.rows.write_or_null(after, out)?;
        self.finish(op, None, is_wrapped, run, scratch);
        Ok(())
    }

    pub(super) fn truncate(&mut self, run: &Run, scratch: &mut Scratch) {
        scratch.value.extend_from_slice(self.lead.as_bytes());
        scratch.value.extend_from_slice(br#"null,"after":null"#);
        self.finish(b't', None, self.loose.is_some(), run, scratch);
    }

    fn finish(
        &mut self,
        op: u8,
        transaction: Option<Transaction>,
        is_wrapped: bool,
        run: &Run,
        scratch: &mut Scratch,
    ) {
        let wanted = (transaction, op == b'r', scratch.now_ms);
        if self.spelled.replace(wanted) != Some(wanted) {
            self.spell(wanted, run);
        }
        scratch.value.extend_from_slice(&self.middle);
        scratch.value.push(op);
        scratch.value.extend_from_slice(&self.end);
        scratch.value.extend(is_wrapped.then_some(b'}'));
    }

    fn spell(&mut self, (transaction, is_copied, now_ms): (Option<Transaction>, bool, u64), run: &Run) {
        let (out, source_ms) =
            (&mut self.middle, transaction.map_or(now_ms, |transaction| transaction.unix_seconds * 1000));
        out.clear();
        out.extend_from_slice(self.source_lead.as_bytes());
        number(source_ms, out);
        out.extend_from_slice(if is_copied { br#","snapshot":"true""# } else { br#","snapshot":"false""# });
        out.extend_from_slice(self.database.as_bytes());
        finer_times(source_ms, out);
        out.extend_from_slice(self.table.as_bytes());
        let file = transaction.map_or("\"\"", |Transaction { end, .. }| {
            self.file.take_if(|(file, _)| *file != end.file);
            let name = || quoted(&run.log_file(end));
            &self.file.get_or_insert_with(|| (end.file, name())).1
        });
        out.extend_from_slice(file.as_bytes());
        out.extend_from_slice(br#","pos":"#);
        number(transaction.map_or(0, |transaction| transaction.end.offset), out);
        out.extend_from_slice(self.source_end.as_bytes());

        let out = &mut self.end;
        out.clear();
        out.extend_from_slice(br#"","ts_ms":"#);
        number(now_ms, out);
        out.extend_from_slice(br#","ts_us":"#);
        finer_times(now_ms, out);
        out.push(b'}');
    }
}

/// The value of `ts_us`, and then `ts_ns`.
fn finer_times(milliseconds: u64, out: &mut Vec<u8>) {
    number(milliseconds * 1000, out);
    out.extend_from_slice(br#","ts_ns":"#);
    number(milliseconds * 1_000_000, out);
}
