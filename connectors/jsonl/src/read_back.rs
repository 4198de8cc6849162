//! Plays a changelog from its start, to tell a comparison which rows its consumers hold.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::sync::Arc;

use plimsoll_engine::source::Conversion;
use plimsoll_engine::{
    BatchId, Column, Error, ErrorKind, Filling, Holdings, Reshape, Result, Row, Table, TableName,
    UniqueIndex, ValueKind,
};
use plimsoll_kit::json::read_value;
use serde::Deserialize;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Deserialize)]
struct Line<'a> {
    op: &'a str,
    #[serde(borrow, default)]
    table: Cow<'a, str>,
    before: Option<Cells<'a>>,
    after: Option<Cells<'a>>,
    #[serde(default)]
    key: Vec<String>,
    #[serde(default)]
    columns: Vec<Described<'a>>,
    id: Option<&'a str>,
}

#[derive(Deserialize)]
struct Described<'a> {
    name: String,
    #[serde(rename = "type")]
    sql_type: String,
    was: Option<String>,
    #[serde(borrow)]
    fill: Option<&'a RawValue>,
}

/// A row's values as they are written, in order. Going through a number type could round them.
struct Cells<'a>(Vec<&'a RawValue>);

impl<'de: 'a, 'a> Deserialize<'de> for Cells<'a> {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_map(Cells(Vec::new()))
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Cells<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a row")
    }

    fn visit_map<M: MapAccess<'de>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((IgnoredAny, value)) = map.next_entry()? {
            self.0.push(value);
        }
        Ok(self)
    }
}

/// A table as the last of its schema lines gave it.
struct Shape {
    table: Arc<Table>,
    kinds: Vec<ValueKind>,
}

impl Shape {
    fn read(name: &TableName, line: &Line<'_>) -> Option<Self> {
        let columns =
            line.columns.iter().map(|column| Column::new(&column.name, &column.sql_type, true)).collect();
        let mut table = Table::new(name.clone(), columns, UniqueIndex::new("", Vec::new()));
        table.key.columns = line.key.iter().map(|name| table.column(name)).collect::<Option<_>>()?;
        let kinds = table.columns.iter().map(|column| column.data_type().value_kind()).collect();
        Some(Self { table: Arc::new(table), kinds })
    }

    fn row<'a>(&self, Cells(cells): &Cells<'_>, out: &'a mut Vec<u8>) -> Option<Row<'a>> {
        out.clear();
        self.kinds.iter().zip(cells).try_for_each(|(kind, cell)| read_value(*kind, cell, out))?;
        Row::from_bytes(out).filter(|_| cells.len() == self.kinds.len())
    }

    /// How rows get from `old` into this shape, which `line` gave.
    fn reshape(&self, old: &Self, line: &Line<'_>) -> Option<Reshape> {
        let (mut fills, mut places) = (Vec::new(), Vec::new());
        for (column, kind) in line.columns.iter().zip(&self.kinds) {
            read_value(*kind, column.fill.unwrap_or(RawValue::NULL), &mut fills)?;
            places.push(column.was.as_ref().map_or(Some(None), |was| old.table.column(was).map(Some))?);
        }
        let sign = |kind: ValueKind| kind.is_integer().then_some(kind);
        let conversion = |(place, was): (usize, &Option<usize>)| {
            Some(Conversion {
                index: place,
                was: (*was)?,
                from: sign(old.kinds[(*was)?])?,
                into: sign(self.kinds[place])?,
            })
        };
        let conversions = places.iter().enumerate().filter_map(conversion).collect();
        let key = self.table.key.columns.iter().map(|column| places[*column]);
        key.eq(old.table.key.columns.iter().copied().map(Some)).then_some(())?;
        let columns = places.iter().zip(Row::from_bytes(&fills)?.values());
        let columns = columns.map(|(was, fill)| was.map_or(Filling::Fill(fill), Filling::Was));
        // JSON has one kind of integer, so the rows held have the sign of their column.
        let reshape = Reshape::new(Arc::clone(&old.table), Arc::clone(&self.table), columns, Vec::new());
        Some(reshape.provisional(conversions).converting())
    }
}

struct Player {
    holdings: Holdings,
    /// The wanted tables, by their names in the changelog.
    tables: HashMap<String, (TableName, Option<Shape>)>,
    room: Vec<u8>,
}

impl Player {
    /// `None` for a line that does not fit those before it.
    fn play(&mut self, line: &Line<'_>) -> Option<Result<()>> {
        let Some((name, shape)) = self.tables.get_mut(&*line.table) else { return Some(Ok(())) };
        Some(match (line.op, &line.before, &line.after) {
            ("schema", ..) if shape.is_some() && line.columns.iter().any(|column| column.was.is_some()) => {
                let old = shape.replace(Shape::read(name, line)?)?;
                self.holdings.reshape(&shape.as_ref()?.reshape(&old, line)?)
            }
            ("schema" | "truncate" | "drop", ..) => {
                if line.op == "schema" {
                    *shape = Some(Shape::read(name, line)?);
                }
                self.holdings.empty(name);
                Ok(())
            }
            ("read" | "insert" | "update" | "delete", before, after) => {
                let (shape, mut outcome) = (shape.as_ref()?, Ok(()));
                // Under a key, the new row takes the old one's place by itself.
                if let Some(before) = before.as_ref().filter(|_| after.is_none() || shape.table.is_keyless())
                {
                    outcome = self.holdings.remove(&shape.table, shape.row(before, &mut self.room)?);
                }
                match after {
                    Some(after) => {
                        outcome.and(self.holdings.add(&shape.table, shape.row(after, &mut self.room)?))
                    }
                    None => outcome,
                }
            }
            _ => return None,
        })
    }
}

/// The table that a line is about, if that shows without parsing the line.
fn table_of(line: &[u8]) -> Option<&str> {
    let rest = line.strip_prefix(b"{\"op\":\"")?;
    let rest = rest[memchr::memchr(b'"', rest)?..].strip_prefix(b"\",\"table\":\"")?;
    let end = memchr::memchr2(b'"', b'\\', rest).filter(|&end| rest[end] == b'"')?;
    str::from_utf8(&rest[..end]).ok()
}

/// Plays the file up to the commit line of `batch`.
pub(crate) fn read_back(path: &Path, batch: BatchId, holdings: Holdings) -> Result<Holdings> {
    let failed = |why: &dyn fmt::Display| {
        Error::new(ErrorKind::Sink, format!("cannot read the changelog {} back: {why}", path.display()))
            .with_resync("if it was edited, put it back as it was, or move it away and run", "")
    };
    let mut tables = HashMap::new();
    for table in holdings.tables() {
        if tables.insert(table.name.to_string(), (table.name.clone(), None)).is_some() {
            return Err(failed(&format_args!("two tables go by the name {}", table.name)));
        }
    }
    let mut player = Player { holdings, tables, room: Vec::new() };
    let mut file = BufReader::with_capacity(1 << 18, File::open(path).map_err(|why| failed(&why))?);
    let (mut text, last) = (Vec::new(), batch.to_string());
    for number in 1u64.. {
        text.clear();
        if file.read_until(b'\n', &mut text).map_err(|why| failed(&why))? == 0 {
            break;
        }
        if table_of(&text).is_some_and(|table| !player.tables.contains_key(table)) {
            continue;
        }
        let unfit = || failed(&format_args!("line {number} is not as Plimsoll writes them"));
        let line: Line<'_> =
            str::from_utf8(&text).ok().and_then(|text| serde_json::from_str(text).ok()).ok_or_else(unfit)?;
        match line.op {
            "commit" if line.id == Some(&last) => return Ok(player.holdings),
            "commit" => {}
            _ => player.play(&line).ok_or_else(unfit)??,
        }
    }
    Err(failed(&format_args!("it lacks batch {}", batch.number)))
}
