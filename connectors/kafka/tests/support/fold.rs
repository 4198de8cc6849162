//! Applies records as the docs tell a consumer to, and fails at one that is repeated, or that follows a gap.

use std::collections::BTreeMap;

use plimsoll_tests::{Row, Server, assert_same_rows};
use serde_json::{Value, json};

use super::Record;

/// What one partition has said of one table.
#[derive(Default)]
pub struct Share {
    pub columns: Vec<Value>,
    /// By the record's key. Only a table with none has several under one.
    rows: BTreeMap<Option<String>, Vec<Row>>,
}

/// The shares by topic, partition, and origin or table.
#[derive(Default)]
pub struct Fold(pub BTreeMap<(String, i32, String), Share>);

impl Share {
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.rows.values().flatten()
    }

    fn change(&mut self, record: &Record, key: Option<String>, value: &Value) {
        let held = self.rows.entry(key.clone()).or_default();
        if let Some(before) = value["before"].as_object() {
            let place = held
                .iter()
                .position(|row| row == before || self.columns.is_empty() && by_name(row) == by_name(before));
            held.swap_remove(place.unwrap_or_else(|| panic!("{record:?} follows {held:?}")));
        }
        if let Some(after) = value["after"].as_object() {
            assert!(key.is_none() || held.is_empty(), "{record:?} follows {held:?}");
            held.push(after.clone());
        }
    }

    fn reshape(&mut self, columns: &[Value]) {
        for row in self.rows.values_mut().flatten() {
            let cell = |column: &Value| {
                column["was"].as_str().map_or(column["fill"].clone(), |was| row[was].clone())
            };
            *row = columns
                .iter()
                .map(|column| (column["name"].as_str().unwrap().to_owned(), cell(column)))
                .collect();
        }
        self.columns = columns.to_vec();
    }
}

impl Fold {
    pub fn of(records: &[Record]) -> Self {
        let mut fold = Self::default();
        records.iter().for_each(|record| fold.apply(record));
        fold
    }

    pub fn apply(&mut self, record: &Record) {
        let flat = record.value.get("isDdl").map(|_| from_canal(&record.value));
        let value = flat.as_ref().or(record.value.get("payload")).unwrap_or(&record.value);
        let key = record.key.clone().or(value.get("key").filter(|_| flat.is_some()).map(Value::to_string));
        if let Some(schema) = record.value.get("schema") {
            ["before", "after"]
                .iter()
                .enumerate()
                .for_each(|(place, image)| assert_fits(&value[image], &schema["fields"][place]));
        }
        let Some(op) = value["op"].as_str() else { return assert!(value.is_null(), "{record:?}") };
        let table = match (value.get("source"), value.get("origin").or(value.get("table"))) {
            (Some(source), _) => match source["_origin"].as_str() {
                Some(origin) => origin.to_owned(),
                None => format!("{}.{}", source["db"].as_str().unwrap(), source["table"].as_str().unwrap()),
            },
            (None, table) => table.unwrap().as_str().unwrap().to_owned(),
        };
        let share = self.0.entry((record.topic.clone(), record.partition, table)).or_default();
        match op {
            "read" | "insert" | "update" | "delete" | "r" | "c" | "u" | "d" => {
                share.change(record, key, value)
            }
            "schema" => share.reshape(value["columns"].as_array().unwrap()),
            "truncate" | "recopy" | "drop" | "t" => share.rows.clear(),
            "copied" => {}
            _ => panic!("{record:?}"),
        }
    }

    pub fn rows(&self, origin: &str) -> Vec<Row> {
        let shares = self.0.iter().filter(|((_, _, own), _)| own == origin);
        let mut rows = Vec::from_iter(shares.flat_map(|(_, share)| share.rows()).cloned());
        rows.iter_mut().for_each(|row| drop(row.shift_remove("_origin")));
        rows
    }

    /// Each table's rows, as a consumer holds them that goes by names.
    pub fn tables(&self) -> BTreeMap<&str, Vec<String>> {
        let mut tables = BTreeMap::<_, Vec<_>>::new();
        for ((_, _, table), share) in &self.0 {
            share.rows().for_each(|row| tables.entry(&**table).or_default().push(by_name(row)));
        }
        tables.values_mut().for_each(|rows| rows.sort());
        tables
    }

    #[track_caller]
    pub fn assert_equals(&self, server: &Server, database: &str) {
        for table in server.tables(database) {
            let name = format!("{database}.{table}");
            assert_same_rows(&name, &self.rows(&name), &server.rows(database, &table));
        }
    }
}

/// To such a consumer, a field that is absent is NULL.
fn by_name(row: &Row) -> String {
    json!(BTreeMap::from_iter(row.iter().filter(|(_, value)| !value.is_null()))).to_string()
}

/// Kafka Connect refuses a row that lacks what its schema requires, and drops a field that it does not list.
fn assert_fits(row: &Value, schema: &Value) {
    let (Some(row), Some(fields)) = (row.as_object(), schema["fields"].as_array()) else { return };
    for field in fields {
        let value = row.get(field["field"].as_str().unwrap()).unwrap_or(&Value::Null);
        let fits = match field["type"].as_str().unwrap() {
            _ if value.is_null() => field["optional"] == true,
            "string" | "bytes" => value.is_string(),
            kind => !kind.starts_with("int") || value.is_number(),
        };
        assert!(fits, "{value} does not fit {field}");
    }
    let is_listed = |name: &str| fields.iter().any(|field| field["field"] == name);
    assert!(
        row.iter().all(|(name, value)| value.is_null() || is_listed(name)),
        "{row:?} does not fit {schema}"
    );
}

/// The same change in Debezium's terms, with its `key`.
fn from_canal(flat: &Value) -> Value {
    let (row, mut before) = (&flat["data"][0], flat["data"][0].clone());
    flat["old"][0].as_object().into_iter().flatten().for_each(|(name, value)| before[name] = value.clone());
    let mut value = match flat["type"].as_str().unwrap() {
        "INSERT" => json!({"op": "c", "after": row}),
        "UPDATE" => json!({"op": "u", "before": before, "after": row}),
        "DELETE" => json!({"op": "d", "before": row}),
        "TRUNCATE" | "ERASE" => json!({"op": "t"}),
        _ => panic!("{flat}"),
    };
    value["source"] = json!({"db": flat["database"], "table": flat["table"], "_origin": row["_origin"]});
    if let Some(names) = flat["pkNames"].as_array() {
        value["key"] = names.iter().map(|name| json!([name, row[name.as_str().unwrap()]])).collect();
    }
    value
}
