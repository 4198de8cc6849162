//! A table's rows as the changelog should format them, worked out by the server and not by the product.

use std::collections::BTreeMap;

use base64::Engine;
use serde_json::{Map, Value};

use crate::Server;

/// A row, by column name.
pub type Row = Map<String, Value>;

const INTEGERS: [&str; 7] = ["tinyint", "smallint", "mediumint", "int", "bigint", "year", "bit"];
const BYTES: [&str; 7] = ["binary", "blob", "vector", "geom", "point", "linestring", "polygon"];

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Server {
    /// The names of a database's tables.
    pub fn tables(&self, database: &str) -> Vec<String> {
        let sql = format!("SHOW FULL TABLES FROM {} WHERE Table_type = 'BASE TABLE'", quoted(database));
        self.connect().query::<(String, String)>(&sql).into_iter().map(|(name, _)| name).collect()
    }

    /// The names of a table's columns.
    pub fn columns(&self, database: &str, table: &str) -> Vec<String> {
        let sql = format!("SHOW COLUMNS FROM {}.{}", quoted(database), quoted(table));
        self.connect().query::<mysql_async::Row>(&sql).iter().map(|row| row.get(0).unwrap()).collect()
    }

    /// The columns of each index that may serve as a table's key: the primary key, else any unique index over NOT
    /// NULL columns that a query can use. For a table with neither, one empty list.
    pub fn keys(&self, database: &str, table: &str) -> Vec<Vec<String>> {
        let sql = format!("SHOW INDEX FROM {}.{} WHERE Non_unique = 0", quoted(database), quoted(table));
        let mut indexes = BTreeMap::<String, (Vec<String>, bool)>::new();
        for part in self.connect().query::<mysql_async::Row>(&sql) {
            let text = |name| part.get::<Option<String>, _>(name).flatten().unwrap_or_default();
            let (columns, is_unfit) = indexes.entry(text("Key_name")).or_default();
            columns.push(text("Column_name"));
            *is_unfit |= [
                ("Column_name", ""),
                ("Null", "YES"),
                ("Index_type", "HASH"),
                ("Visible", "NO"),
                ("Ignored", "YES"),
            ]
            .iter()
            .any(|(name, value)| text(name) == *value);
        }
        let has_primary = indexes.contains_key("PRIMARY");
        indexes.retain(|name, (_, is_unfit)| if has_primary { name == "PRIMARY" } else { !*is_unfit });
        let keys: Vec<_> = indexes.into_values().map(|(columns, _)| columns).collect();
        if keys.is_empty() { vec![Vec::new()] } else { keys }
    }

    /// A table's rows.
    pub fn rows(&self, database: &str, table: &str) -> Vec<Row> {
        let mut connection = self.connect();
        let table = format!("{}.{}", quoted(database), quoted(table));
        connection.run("SET time_zone = '+00:00', sql_mode = 'ALLOW_INVALID_DATES'");
        let shown = connection.query::<mysql_async::Row>(&format!("SHOW COLUMNS FROM {table}"));
        let kind = |row: &mysql_async::Row| {
            row.get::<String, _>(1).unwrap().split(['(', ' ']).next().unwrap().to_owned()
        };
        let columns: Vec<(String, String)> =
            shown.iter().map(|row| (row.get(0).unwrap(), kind(row))).collect();
        let list: Vec<_> = columns.iter().map(|(name, kind)| expression(&quoted(name), kind)).collect();
        let found = connection.query::<mysql_async::Row>(&format!("SELECT {} FROM {table}", list.join(", ")));
        let to_row = |row: mysql_async::Row| {
            let cell = |index, kind| {
                row.get::<Option<Vec<u8>>, _>(index).unwrap().map_or(Value::Null, |raw| to_json(raw, kind))
            };
            columns
                .iter()
                .enumerate()
                .map(|(index, (name, kind))| (name.clone(), cell(index, kind)))
                .collect()
        };
        found.into_iter().map(to_row).collect()
    }
}

fn is_bytes(kind: &str) -> bool {
    BYTES.iter().any(|part| kind.contains(part))
}

fn expression(column: &str, kind: &str) -> String {
    match kind {
        // Adding drops ZEROFILL, makes numbers of BIT and YEAR, and keeps the text protocol from rounding FLOAT.
        "float" | "double" => format!("{column} * 1e0"),
        _ if kind == "decimal" || INTEGERS.contains(&kind) => format!("{column} + 0"),
        _ if is_bytes(kind) => format!("CAST({column} AS BINARY)"),
        _ => format!("CONVERT({column} USING utf8mb4)"),
    }
}

fn to_json(raw: Vec<u8>, kind: &str) -> Value {
    if is_bytes(kind) {
        return base64::engine::general_purpose::STANDARD.encode(raw).into();
    }
    let text = String::from_utf8(raw).unwrap();
    match kind {
        "float" => {
            // The shortest digits that read back, and of those the nearest.
            let stored = text.parse::<f64>().unwrap() as f32;
            let shortest = format!("{stored:e}");
            let digits = shortest.split('e').next().unwrap().bytes().filter(u8::is_ascii_digit).count();
            let nearest = format!("{stored:.*e}", digits - 1);
            (if nearest.parse() == Ok(stored) { nearest } else { shortest }).parse::<f64>().unwrap().into()
        }
        "double" => text.parse::<f64>().unwrap().into(),
        _ if INTEGERS.contains(&kind) => serde_json::from_str(&text).unwrap(),
        // MySQL 5.7 leaves these two unescaped, which is not JSON.
        "json" => text.replace('\n', "\\n").replace('\u{1f}', "\\u001f").into(),
        _ => text.into(),
    }
}

/// Fails unless both hold the same rows, in any order, with their columns in the same order.
pub fn assert_same_rows<'a>(what: &str, found: impl IntoIterator<Item = &'a Row>, wanted: &'a [Row]) {
    fn lines<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<String> {
        let mut lines: Vec<_> = rows.into_iter().map(|row| serde_json::to_string(row).unwrap()).collect();
        lines.sort();
        lines
    }
    let (found, wanted) = (lines(found), lines(wanted));
    let first_absent =
        |rows: &[String], from: &[String]| rows.iter().find(|row| from.binary_search(row).is_err()).cloned();
    assert!(
        found == wanted,
        "{what}: {} rows, not {}\n  stray: {:.2000}\nmissing: {:.2000}",
        found.len(),
        wanted.len(),
        first_absent(&found, &wanted).unwrap_or_default(),
        first_absent(&wanted, &found).unwrap_or_default(),
    );
}
