//! A strict reader of the changelog: any line that breaks its rules fails the test.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Row, Server, assert_same_rows};

/// What a consumer holds after reading a changelog.
#[derive(Debug, Default)]
pub struct Changelog {
    /// Each table's rows, by the JSON of their keys. In a table with none, by the row's own and a count from 0.
    pub tables: BTreeMap<String, BTreeMap<String, Row>>,
    /// Each table's last `schema` line.
    pub schemas: BTreeMap<String, Value>,
    /// How many lines there were of each `op`.
    pub ops: BTreeMap<String, usize>,
    /// The number of the last batch.
    pub batch: u64,
    /// How many times each row of each keyless table is held.
    counts: BTreeMap<String, BTreeMap<String, usize>>,
}

impl Changelog {
    /// `text` up to the end of its last whole commit line.
    pub fn committed(text: &[u8]) -> &[u8] {
        let mut end = 0;
        let mut committed = 0;
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            end += line.len();
            if line.starts_with(br#"{"op":"commit""#) && line.ends_with(b"\n") {
                committed = end;
            }
        }
        &text[..committed]
    }

    /// Reads the file of a job that ended cleanly, showing `after_line` each line once it is applied.
    pub fn fold(text: &[u8], mut after_line: impl FnMut(&Self, &Value)) -> Self {
        assert_eq!(Self::committed(text).len(), text.len(), "the file does not end on a commit line");
        let mut log = Self::default();
        for text in str::from_utf8(text).unwrap().lines() {
            assert!(text.starts_with(r#"{"op":"#), "`op` is not first: {text:.400}");
            let line: Value = serde_json::from_str(text).unwrap();
            log.apply(&line);
            after_line(&log, &line);
        }
        log
    }

    /// Fails unless the consumer holds exactly the tables, columns, keys and rows of `database`.
    pub fn assert_equals(&self, server: &Server, database: &str) {
        let tables = server.tables(database);
        assert_eq!(self.tables.len(), tables.len(), "{:?} against {tables:?}", self.tables.keys());
        for table in tables {
            let name = format!("{database}.{table}");
            let held = self.schemas.get(&name).unwrap_or_else(|| panic!("{name} is not held"));
            assert_eq!(column_names(held), server.columns(database, &table), "the columns of {name}");
            let keys = server.keys(database, &table);
            assert!(
                keys.iter().any(|key| held["key"] == Value::from(&key[..])),
                "{held} against the keys {keys:?}"
            );
            assert_same_rows(&name, self.tables[&name].values(), &server.rows(database, &table));
        }
    }

    fn apply(&mut self, line: &Value) {
        let (op, table) = (line["op"].as_str().unwrap(), line["table"].as_str().unwrap_or_default());
        *self.ops.entry(op.to_owned()).or_default() += 1;
        match op {
            "commit" => {
                self.batch += 1;
                assert!(
                    line["batch"] == self.batch && line["position"].is_string(),
                    "a commit out of turn: {line}"
                );
            }
            "schema" => self.reshape(table, line),
            "truncate" => {
                self.tables.get_mut(table).unwrap_or_else(|| panic!("no such table: {line}")).clear();
                self.counts.remove(table);
            }
            "drop" => {
                assert!(self.schemas.remove(table).is_some(), "no such table: {line}");
                self.tables.remove(table);
                self.counts.remove(table);
            }
            "read" | "insert" | "update" | "delete" => self.change(op, table, line),
            _ => panic!("an unknown op: {line}"),
        }
    }

    fn reshape(&mut self, table: &str, line: &Value) {
        let columns = line["columns"].as_array().unwrap();
        let names = column_names(line);
        assert!(
            line["key"].as_array().unwrap().iter().all(|name| names.iter().any(|own| name == own)),
            "{line}"
        );
        // The rows that a job with a `start` takes over have the shape of its first line.
        let old = column_names(self.schemas.insert(table.to_owned(), line.clone()).as_ref().unwrap_or(line));
        for column in columns {
            let is_sound = match (column.get("was"), column.get("fill")) {
                (Some(was), None) => old.iter().any(|name| was == name),
                (None, fill) => fill.is_none_or(|fill| !fill.is_null()),
                (Some(_), Some(_)) => false,
            };
            assert!(is_sound && column["type"].is_string(), "{column} in {line}");
        }
        let rows = self.tables.insert(table.to_owned(), BTreeMap::new()).unwrap_or_default();
        let is_mapped = columns.iter().any(|column| column.get("was").or(column.get("fill")).is_some());
        let is_keyless = line["key"] == Value::Array(Vec::new());
        assert!(rows.is_empty() || is_mapped || is_keyless, "a new copy over rows that are held: {line}");
        self.counts.remove(table);
        for row in rows.into_values() {
            let value =
                |column: &Value| column["was"].as_str().map_or(&column["fill"], |was| &row[was]).clone();
            self.add(table, names.iter().cloned().zip(columns.iter().map(value)).collect());
        }
    }

    fn change(&mut self, op: &str, table: &str, line: &Value) {
        let columns = self.schemas.get(table).expect("a schema comes first")["columns"].as_array().unwrap();
        let (before, after) = (line["before"].as_object(), line["after"].as_object());
        assert_eq!(
            (before.is_some(), after.is_some()),
            (matches!(op, "update" | "delete"), op != "delete"),
            "{line}"
        );
        for row in before.iter().chain(&after) {
            let names = columns.iter().map(|column| column["name"].as_str().unwrap());
            assert!(row.keys().eq(names), "a row that is not in its table's shape: {line}");
        }
        if let Some((before, after)) = before.zip(after) {
            assert_eq!(self.key(table, before), self.key(table, after), "an update that changes the key");
        }
        before.inspect(|row| self.remove(table, row));
        after.inspect(|&row| self.add(table, row.clone()));
    }

    fn key(&self, table: &str, row: &Row) -> Option<String> {
        let names = self.schemas[table]["key"].as_array().unwrap();
        let values = names.iter().map(|name| row[name.as_str().unwrap()].clone());
        (!names.is_empty()).then(|| Value::from_iter(values).to_string())
    }

    /// A keyless table's row as JSON, and how many times it is held.
    fn count(&mut self, table: &str, row: &Row) -> (String, &mut usize) {
        let text = serde_json::to_string(row).unwrap();
        (text.clone(), self.counts.entry(table.to_owned()).or_default().entry(text).or_default())
    }

    fn add(&mut self, table: &str, row: Row) {
        let key = self.key(table, &row).unwrap_or_else(|| {
            let (text, count) = self.count(table, &row);
            *count += 1;
            format!("{text}{}", *count - 1)
        });
        let earlier = self.tables.get_mut(table).unwrap().insert(key, row);
        assert!(earlier.is_none(), "{table}: a row delivered twice, over {earlier:?}");
    }

    fn remove(&mut self, table: &str, row: &Row) {
        let key = self.key(table, row).unwrap_or_else(|| {
            let (text, count) = self.count(table, row);
            *count = count.saturating_sub(1);
            format!("{text}{count}")
        });
        let held = self.tables.get_mut(table).unwrap().remove(&key);
        assert_eq!(held.as_ref(), Some(row), "{table}: the row held is not the before-image");
    }
}

fn column_names(schema: &Value) -> Vec<String> {
    let columns = schema["columns"].as_array().unwrap();
    columns.iter().map(|column| column["name"].as_str().unwrap().to_owned()).collect()
}
