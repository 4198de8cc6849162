//! Reads what a record does to the rows that a consumer holds. It needs no schema, so it also reads the records of earlier
//! shapes, and those of Debezium and Canal themselves.

use std::borrow::Cow;

use plimsoll_kit::ORIGIN_COLUMN;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::Object;
use super::object::Text;
use crate::Format;

pub(crate) struct Record<'a> {
    /// As `database.table`.
    pub(crate) table: Cow<'a, str>,
    pub(crate) origin: Option<Cow<'a, str>>,
    pub(crate) effect: Effect<'a>,
}

pub(crate) enum Effect<'a> {
    Nothing,
    /// Ends the rows that came from its partition.
    Empty,
    /// Gives those rows another shape.
    Shape(Vec<Field>),
    Changes(Changes<'a>),
}

pub(crate) struct Changes<'a> {
    /// Each row before and after, as JSON.
    pub(crate) images: Vec<(Option<Cow<'a, str>>, Option<&'a str>)>,
    /// The key's fields, in the format whose records have no key.
    pub(crate) key_names: Vec<String>,
    /// What the record says about the row's types, which a delete of that row must repeat.
    pub(crate) types: Cow<'a, str>,
}

/// A column in a `schema` record.
#[derive(Deserialize)]
pub(crate) struct Field {
    name: String,
    was: Option<String>,
    fill: Option<Box<RawValue>>,
}

impl Field {
    /// Its name and value in a row that had the shape before.
    pub(crate) fn of<'a>(&'a self, row: &Object<'a>) -> (Cow<'a, str>, &'a RawValue) {
        let value = self.was.as_ref().map(|was| row.get(was)).or(self.fill.as_deref());
        (Cow::Borrowed(&self.name), value.unwrap_or(RawValue::NULL))
    }
}

impl<'a> Record<'a> {
    /// `None` if it is not in that format.
    pub(crate) fn parse(format: Format, value: &'a [u8]) -> Option<Self> {
        match format {
            Format::Plimsoll => serde_json::from_slice::<Line<'_>>(value).ok()?.record(),
            Format::Debezium => serde_json::from_slice::<Envelope<'_>>(value).ok()?.record(),
            Format::Canal => serde_json::from_slice::<Flat<'_>>(value).ok()?.record(),
        }
    }
}

fn change<'a>(before: Option<&'a RawValue>, after: Option<&'a RawValue>, types: &'a str) -> Effect<'a> {
    let images = vec![(before.map(|row| row.get().into()), after.map(RawValue::get))];
    Effect::Changes(Changes { images, key_names: Vec::new(), types: types.into() })
}

#[derive(Deserialize)]
struct Line<'a> {
    op: &'a str,
    table: Text<'a>,
    origin: Option<Text<'a>>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    columns: Option<Vec<Field>>,
}

impl<'a> Line<'a> {
    fn record(self) -> Option<Record<'a>> {
        let effect = match self.op {
            "read" | "insert" | "update" | "delete" => change(self.before, self.after, ""),
            "schema" => Effect::Shape(self.columns?),
            "truncate" | "recopy" | "drop" => Effect::Empty,
            "copied" => Effect::Nothing,
            _ => return None,
        };
        Some(Record { table: self.table.0, origin: self.origin.map(|text| text.0), effect })
    }
}

#[derive(Deserialize)]
struct Envelope<'a> {
    schema: Option<&'a RawValue>,
    payload: Option<Box<Envelope<'a>>>,
    op: Option<&'a str>,
    before: Option<&'a RawValue>,
    after: Option<&'a RawValue>,
    source: Option<Source<'a>>,
}

#[derive(Deserialize)]
struct Source<'a> {
    #[serde(borrow)]
    db: Text<'a>,
    table: Text<'a>,
    #[serde(rename = "_origin")]
    origin: Option<Text<'a>>,
}

impl<'a> Envelope<'a> {
    fn record(mut self) -> Option<Record<'a>> {
        let schema = self.schema.map_or("", RawValue::get);
        let Self { op, before, after, source, .. } = self.payload.take().map_or(self, |payload| *payload);
        let effect = match op? {
            "r" | "c" | "u" | "d" => change(before, after, schema),
            "t" => Effect::Empty,
            _ => return None,
        };
        let Source { db, table, origin } = source?;
        Some(Record {
            table: format!("{}.{}", db.0, table.0).into(),
            origin: origin.map(|text| text.0),
            effect,
        })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flat<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    database: Text<'a>,
    table: Text<'a>,
    data: Option<Vec<&'a RawValue>>,
    old: Option<Vec<Object<'a>>>,
    pk_names: Option<Vec<String>>,
    mysql_type: Option<&'a RawValue>,
    sql_type: Option<&'a RawValue>,
}

impl<'a> Flat<'a> {
    fn record(self) -> Option<Record<'a>> {
        let rows = Vec::from_iter(self.data.iter().flatten().map(|row| row.get()));
        let first = rows.first().map_or(Some(Object::default()), |row| Object::parse(row))?;
        let origin = serde_json::from_str::<Text<'a>>(first.get(ORIGIN_COLUMN).get()).ok();
        let images = |(index, &row): (usize, &&'a str)| match self.kind {
            "INSERT" => Some((None, Some(row))),
            "DELETE" => Some((Some(row.into()), None)),
            _ => Some((
                Some(Object::parse(row)?.overlaid_with(self.old.as_ref()?.get(index)?).to_string().into()),
                Some(row),
            )),
        };
        let effect = match self.kind {
            "INSERT" | "UPDATE" | "DELETE" => {
                let types = format!(
                    r#""mysqlType":{},"old":null,"pkNames":{},"sql":"","sqlType":{}"#,
                    self.mysql_type?,
                    serde_json::to_string(&self.pk_names).ok()?,
                    self.sql_type?
                );
                Effect::Changes(Changes {
                    images: rows.iter().enumerate().map(images).collect::<Option<_>>()?,
                    key_names: self.pk_names.unwrap_or_default(),
                    types: types.into(),
                })
            }
            "TRUNCATE" | "ERASE" => Effect::Empty,
            // Canal's other statements.
            _ if rows.is_empty() => Effect::Nothing,
            _ => return None,
        };
        let table = format!("{}.{}", self.database.0, self.table.0).into();
        Some(Record { table, origin: origin.map(|text| text.0), effect })
    }
}
