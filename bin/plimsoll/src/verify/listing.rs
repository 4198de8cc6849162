//! Prints what a comparison finds as it finds it, as text or as one JSON object a line.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};

use plimsoll_embed::{Difference, Error, ErrorKind, Finding, Result, Row, Run, Table, TableName};
use plimsoll_jsonl::RowFormat;
use serde_json::json;
use serde_json::value::RawValue;

use crate::check::counted;

#[derive(Debug, Default)]
pub(super) struct Listing {
    as_json: bool,
    /// The tables that were asked for, unless all were.
    names: Vec<String>,
    unlogged: usize,
    missing: u64,
    stray: u64,
    different: u64,
    differing: BTreeSet<String>,
    compared: usize,
    skipped: BTreeMap<String, String>,
    /// What standard output has failed with. The comparison goes on, since a repair may follow.
    failure: Option<io::Error>,
}

/// Some columns of a row, formatted as in the changelog.
fn format_columns(table: &Table, row: Row<'_>, columns: &[usize]) -> Box<RawValue> {
    let mut part = table.clone();
    let mut cells = Vec::new();
    let mut out = Vec::new();
    part.columns = columns.iter().map(|&column| table.columns[column].clone()).collect();
    row.project(columns, &mut cells);
    let written = Row::from_bytes(&cells).map(|row| RowFormat::new(&part).write(row, &mut out));
    let text = String::from_utf8(out).ok().filter(|_| written == Some(Ok(())));
    text.and_then(|text| RawValue::from_string(text).ok()).unwrap_or_else(|| RawValue::NULL.to_owned())
}

/// One value of a row.
fn value(table: &Table, row: Row<'_>, column: usize) -> String {
    let object = format_columns(table, row, &[column]);
    let values: BTreeMap<String, &RawValue> = serde_json::from_str(object.get()).unwrap_or_default();
    values.into_values().next().map_or("null", RawValue::get).to_owned()
}

impl Listing {
    pub(super) fn new(names: Vec<String>, as_json: bool) -> Self {
        Self { names, as_json, ..Self::default() }
    }

    pub(super) fn take(&mut self, run: &Run, finding: Finding<'_>) {
        match finding {
            Finding::Difference(difference) => {
                let line = self.line(run, &difference);
                self.list(&difference.table.name, &line);
            }
            Finding::Unlogged(name) if self.is_asked(name) => {
                let line = match self.as_json {
                    true => json!({"kind": "table", "table": name.to_string()}).to_string(),
                    false => format!(
                        "table      {name}  it was created, altered or dropped by a statement that was not logged"
                    ),
                };
                self.unlogged += 1;
                self.list(name, &line);
            }
            Finding::Compared(_) => self.compared += 1,
            Finding::Skipped(name, why) if self.is_asked(name) => {
                self.skipped.entry(name.to_string()).or_insert(why.to_owned());
            }
            _ => {}
        }
    }

    fn is_asked(&self, name: &TableName) -> bool {
        self.names.is_empty() || self.names.iter().any(|asked| *name == **asked)
    }

    fn list(&mut self, name: &TableName, line: &str) {
        self.differing.insert(name.to_string());
        self.failure = self.failure.take().or_else(|| writeln!(io::stdout(), "{line}").err());
    }

    fn line(&mut self, run: &Run, difference: &Difference<'_>) -> String {
        let table = &**difference.table;
        let row = difference.row();
        let (kind, count) = match (difference.source, difference.sink) {
            (_, None) => ("missing", &mut self.missing),
            (None, _) => ("stray", &mut self.stray),
            _ => ("different", &mut self.different),
        };
        *count += 1;
        let whole = |row: Row<'_>| format_columns(table, row, &Vec::from_iter(0..table.columns.len()));
        let key = format!(
            "[{}]",
            Vec::from_iter(table.key.columns.iter().map(|&column| value(table, row, column))).join(",")
        );
        if self.as_json {
            let columns = Vec::from_iter(difference.columns().map(|column| &table.columns[column].name));
            let [source, sink] =
                [difference.source, difference.sink].map(|row| row.map_or(RawValue::NULL.to_owned(), whole));
            let (name, position) = (json!(table.name.to_string()), json!(run.spell(difference.position)));
            return format!(
                r#"{{"kind":"{kind}","table":{name},"key":{key},"columns":{},"source":{source},"sink":{sink},"position":{position}}}"#,
                json!(columns)
            );
        }
        let name = if table.is_keyless() { table.name.to_string() } else { format!("{}:{key}", table.name) };
        let details = match difference.source.zip(difference.sink) {
            None => whole(row).get().to_owned(),
            Some((source, sink)) => {
                let contrast = |column: usize| {
                    let (source, sink) = (value(table, source, column), value(table, sink, column));
                    format!("{} is {source} in the source and {sink} in the sink", table.columns[column].name)
                };
                Vec::from_iter(difference.columns().map(contrast)).join("; ")
            }
        };
        format!("{kind:<9}  {name}  {details}")
    }

    /// The tables that have a difference.
    pub(super) fn differing(&self) -> impl Iterator<Item = String> {
        self.differing.iter().cloned()
    }

    pub(super) fn has_skipped(&self) -> bool {
        !self.skipped.is_empty()
    }

    /// Silence must not pass for a sink that is right.
    pub(super) fn check_complete(&self) -> Result<()> {
        if self.has_skipped() {
            let cause = format!("{} could not be compared", counted(self.skipped.len(), "table"));
            return Err(Error::new(ErrorKind::State, cause).with_remedy(
                "verify again once the job has copied every table, or name the tables to compare",
            ));
        }
        Ok(())
    }

    /// Sums up on standard error, so that standard output has only differences.
    pub(super) fn finish(&mut self, skips_gap: bool) -> io::Result<()> {
        let mut log = io::stderr().lock();
        let hint = if skips_gap { "; a repair puts that right" } else { "" };
        self.skipped.iter().for_each(|(name, why)| {
            drop(writeln!(log, "warning: {name} is not compared, since {why}{hint}"))
        });
        let Self { missing, stray, different, compared, unlogged, .. } = *self;
        let mut found = match missing + stray + different {
            0 => "no differences".to_owned(),
            _ => format!("{missing} missing, {stray} stray, {different} different"),
        };
        if unlogged > 0 {
            found += &format!("; DDL that was not logged has changed {}", counted(unlogged, "table"));
        }
        drop(writeln!(log, "compared {}: {found}", counted(compared, "table")));
        self.failure.take().map_or(Ok(()), Err)
    }
}
