//! A strict reader of the changelog: any line that breaks its rules fails the test.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::{Row, Server, assert_same_rows};

/// What a consumer holds after reading a changelog.
#[derive(Debug, Default)]
pub struct Changelog {
    /// Each table's rows, by the JSON of their keys.
    pub tables: BTreeMap<String, BTreeMap<String, Row>>,
    /// Each table's last `schema` line.
    pub schemas: BTreeMap<String, Value>,
    /// How many lines there were of each `op`.
    pub ops: BTreeMap<String, usize>,
    /// The number of the last batch.
    pub batch: u64,
}

impl Changelog {
    /// `text` up to the end of its last whole commit line.
    pub fn committed(text: &[u8]) -> &[u8] {
        let (mut end, mut committed) = (0, 0);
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

    /// Fails unless the consumer holds exactly the tables and rows of `database`.
    pub fn assert_equals(&self, server: &Server, database: &str) {
        let tables = server.tables(database);
        assert_eq!(self.tables.len(), tables.len(), "{:?} against {tables:?}", self.tables.keys());
        for table in tables {
            let name = format!("{database}.{table}");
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
            "schema" => {
                assert!(
                    self.schemas.insert(table.to_owned(), line.clone()).is_none(),
                    "a second schema: {line}"
                );
                self.tables.insert(table.to_owned(), BTreeMap::new());
            }
            "read" | "insert" | "update" | "delete" => self.change(op, table, line),
            _ => panic!("an unknown op: {line}"),
        }
    }

    fn change(&mut self, op: &str, table: &str, line: &Value) {
        let names = self.schemas.get(table).expect("a schema comes first")["key"].as_array().unwrap();
        let key = |row: &Row| {
            Value::from_iter(names.iter().map(|name| row[name.as_str().unwrap()].clone())).to_string()
        };
        let (rows, before, after) =
            (self.tables.get_mut(table).unwrap(), line["before"].as_object(), line["after"].as_object());
        assert_eq!(
            (before.is_some(), after.is_some()),
            (matches!(op, "update" | "delete"), op != "delete"),
            "{line}"
        );
        if let Some(before) = before {
            assert_eq!(
                rows.remove(&key(before)).as_ref(),
                Some(before),
                "{table}: the row held is not the before-image"
            );
            assert!(
                after.is_none_or(|after| key(after) == key(before)),
                "an update that changes the key: {line}"
            );
        }
        if let Some(after) = after {
            assert!(rows.insert(key(after), after.clone()).is_none(), "a row delivered twice: {line}");
        }
    }
}
