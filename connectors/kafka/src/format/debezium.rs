//! Debezium's JSON.

use plimsoll_engine::source::RawValue;
use plimsoll_engine::{Column, Op, Row, Table, Transaction, Value};

use super::connect::{self, ConnectType};
use super::fields::Fields;
use super::{Buffer, Derived, Extra, Reason, RowChange, number, origin_field, quoted, unknown};
use crate::state::Target;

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
    /// The transaction, whether its rows are copied, and the time for which those two were written.
    encoded_for: Option<(Option<Transaction>, bool, u64)>,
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

/// What the names of the table's schemas begin with.
fn schema_name(target: &Target) -> String {
    if target.is_shared { format!("{}.{}", target.topic, target.place) } else { target.topic.clone() }
}

/// The schemas of these columns, and then of the extra fields.
fn field_schemas<'a>(
    target: &Target,
    columns: impl Iterator<Item = &'a Column>,
    extras: &[Extra],
    are_all_optional: bool,
) -> Vec<String> {
    let own = columns.map(|column| {
        ConnectType::of(column, target.layout.decimals).field(column, column.nullable || are_all_optional)
    });
    own.chain(extras.iter().map(|(name, _)| connect::plain("string", false, name))).collect()
}

pub(super) fn key_schema(target: &Target, table: &Table, extras: &[Extra]) -> String {
    connect::key(&schema_name(target), &field_schemas(target, table.key_columns(), extras, false))
}

impl Debezium {
    pub(super) fn new(prefix: &str, target: &Target, table: &Table) -> Self {
        let origin = origin_field(target);
        let fields = |is_loose| field_schemas(target, table.columns.iter(), origin.as_slice(), is_loose);
        let schema =
            |fields: &[String]| connect::envelope(&schema_name(target), fields, fields, origin.is_some());
        let loose = target.layout.schemas.then(|| Loose {
            name: schema_name(target),
            fields: fields(true),
            is_merged: origin.is_some(),
            are_required: table.columns.iter().map(|column| !column.nullable).collect(),
            lead: lead(&schema(&fields(true))),
        });
        let version = env!("CARGO_PKG_VERSION");
        // A truncate record has no row to say whose rows go.
        let origin =
            String::from_iter(origin.iter().map(|(name, text)| format!(r#","{name}":{}"#, quoted(text))));
        Self {
            lead: lead(&if target.layout.schemas { schema(&fields(false)) } else { String::new() }),
            loose,
            rows: Fields::new(target, table),
            source_lead: format!(
                r#","source":{{"version":"{version}","connector":"mysql","name":{},"ts_ms":"#,
                quoted(prefix)
            ),
            database: format!(r#","db":{},"sequence":null,"ts_us":"#, quoted(&table.name.database)),
            table: format!(r#","table":{},"server_id":0,"gtid":null,"file":"#, quoted(&table.name.table)),
            source_end: format!(r#","row":0,"thread":null,"query":null{origin}}},"transaction":null,"op":""#),
            middle: Vec::new(),
            end: Vec::new(),
            encoded_for: None,
            file: None,
        }
    }

    pub(super) fn change(&mut self, change: &RowChange<'_>, buffer: &mut Buffer) -> Result<(), Reason> {
        let op = match change.op {
            Op::Read => b'r',
            Op::Insert => b'c',
            Op::Update => b'u',
            Op::Delete => b'd',
            other => return Err(unknown(&other)),
        };
        let out = &mut buffer.value;
        let mut rows = change.before.into_iter().chain(change.after);
        let loose = self.loose.as_ref().filter(|loose| rows.any(|row| loose.is_needed_by(row)));
        out.extend_from_slice(loose.map_or(&self.lead, |loose| &loose.lead).as_bytes());
        self.rows.write_or_null(change.before, out)?;
        out.extend_from_slice(br#","after":"#);
        self.rows.write_or_null(change.after, out)?;
        self.finish(op, change.transaction, self.loose.is_some(), buffer);
        Ok(())
    }

    /// Has its derived updates describe their before-images as rows of `old`.
    pub(super) fn follow(&mut self, old: &Self) {
        if let Some((own, old)) = self.loose.as_mut().zip(old.loose.as_ref()) {
            own.lead = lead(&connect::envelope(&own.name, &old.fields, &own.fields, own.is_merged));
        }
    }

    pub(super) fn derived(&mut self, change: Derived<'_>, buffer: &mut Buffer) -> Result<(), Reason> {
        match change {
            Derived::Delete { row, types } => {
                buffer.value.extend(format!(r#"{}{row},"after":null"#, lead(types)).bytes());
                self.finish(b'd', None, !types.is_empty(), buffer);
            }
            Derived::Update { before, after, .. } => {
                let lead = self.loose.as_ref().map_or(&self.lead, |loose| &loose.lead);
                buffer.value.extend(format!(r#"{lead}{before},"after":"#).bytes());
                self.rows.write(after, &mut buffer.value)?;
                self.finish(b'u', None, self.loose.is_some(), buffer);
            }
        }
        Ok(())
    }

    pub(super) fn truncate(&mut self, buffer: &mut Buffer) {
        buffer.value.extend_from_slice(self.lead.as_bytes());
        buffer.value.extend_from_slice(br#"null,"after":null"#);
        self.finish(b't', None, self.loose.is_some(), buffer);
    }

    fn finish(&mut self, op: u8, transaction: Option<Transaction>, is_wrapped: bool, buffer: &mut Buffer) {
        let wanted = (transaction, op == b'r', buffer.now_ms);
        if self.encoded_for.replace(wanted) != Some(wanted) {
            self.encode_source(transaction, op == b'r', buffer);
        }
        buffer.value.extend_from_slice(&self.middle);
        buffer.value.push(op);
        buffer.value.extend_from_slice(&self.end);
        buffer.value.extend(is_wrapped.then_some(b'}'));
    }

    fn encode_source(&mut self, transaction: Option<Transaction>, is_copied: bool, buffer: &Buffer) {
        let Buffer { ref run, now_ms, .. } = *buffer;
        let source_ms = transaction.map_or(now_ms, |transaction| transaction.unix_seconds * 1000);
        let out = &mut self.middle;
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
