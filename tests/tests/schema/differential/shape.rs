//! Tables to alter: how they begin, what the server says they are now, and writes to them.

use std::sync::LazyLock;

use plimsoll_tests::{Connection, Server};

use super::dice::Dice;
use super::types::{Family, value};
use crate::support::field;

/// MariaDB 11.8 leaves generated columns out of the updates that it logs, which stops a job.
pub static LOGS_GENERATED: LazyLock<bool> =
    LazyLock::new(|| Server::shared().connect().query::<u8>("SELECT 0 /*M!110800 + 1 */") == [0]);

/// What a table has besides some random columns, and what follows those.
const STARTS: [(&str, &str); 16] = [
    ("`id` INT PRIMARY KEY, `d` DATE", ""),
    ("`id` INT UNSIGNED AUTO_INCREMENT PRIMARY KEY, `n` SMALLINT UNSIGNED, KEY (`n`)", ""),
    ("`n` INT, `id` BIGINT NOT NULL, `s` VARCHAR(20), PRIMARY KEY (`id`), UNIQUE (`s`)", "CHARSET latin1"),
    ("`id` VARCHAR(20) PRIMARY KEY, `e` ENUM('a','b') NOT NULL", "COLLATE utf8mb4_bin"),
    ("`id` SMALLINT, `s` VARCHAR(9), PRIMARY KEY (`s`(4), `id` DESC)", "CHARSET utf8"),
    ("`id` INT, `e` ENUM('b','a'), PRIMARY KEY (`e`, `id`)", "ROW_FORMAT = COMPACT"),
    (
        "`id` INT NOT NULL, `n` INT NOT NULL, `s` VARCHAR(9) NOT NULL, UNIQUE (`s`(3)), UNIQUE (`n`), UNIQUE (`id`)",
        "",
    ),
    ("`id` INT, `s` VARCHAR(9)", ""),
    (
        "`id` INT PRIMARY KEY, `n` TINYINT, `g` BIGINT AS (`n` + 1) VIRTUAL, `h` VARCHAR(30) AS (CONCAT(`n`, 'x')) STORED",
        "",
    ),
    (
        "`id` INT PRIMARY KEY, `s` CHAR(9), `g` VARCHAR(40) AS (HEX(LEFT(`s`, 4))) STORED, `d` DATE, `w` DATETIME",
        "",
    ),
    (
        "`id` INT PRIMARY KEY, `n` INT, FOREIGN KEY (`n`) REFERENCES `parent` (`id`), CONSTRAINT `c1` CHECK (`id` <> 1000)",
        "",
    ),
    ("`id` INT PRIMARY KEY, `s` TEXT, UNIQUE `u1` (`s`)", ""),
    ("`id` INT PRIMARY KEY, `s` VARCHAR(9), `n` INT INVISIBLE, UNIQUE ((LOWER(`s`)))", ""),
    (
        "`id` INT PRIMARY KEY",
        "PARTITION BY RANGE (`id`) (PARTITION p0 VALUES LESS THAN (30), PARTITION p1 VALUES LESS THAN (100))",
    ),
    ("`id` INT PRIMARY KEY", "PARTITION BY HASH (`id`) PARTITIONS 2"),
    (
        "`id` INT NOT NULL, `n` BOOL NOT NULL, PRIMARY KEY (`id`, `n`)",
        "PARTITION BY LIST (`n`) (PARTITION p0 VALUES IN (0, -1), PARTITION p1 VALUES IN (127))",
    ),
];

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A CREATE TABLE, which the server may refuse.
pub fn create(table: &str, dice: &mut Dice) -> String {
    let starts =
        Vec::from_iter(STARTS.iter().filter(|(start, _)| *LOGS_GENERATED || !start.contains(" AS (")));
    let (start, end) = starts[dice.below(starts.len() + 4).saturating_sub(4)];
    let columns: String = (0..2 + dice.below(4))
        .map(|number| {
            let family = Family::any(dice);
            format!(
                ", `c{number}` {}",
                if dice.percent(70) { family.usual(dice) } else { family.odd_type(dice) }
            )
        })
        .collect();
    let key = dice.maybe(30, "SET sql_generate_invisible_primary_key = ON; ");
    format!("{key}CREATE TABLE {table} ({start}{columns}) {end}")
}

#[derive(Clone)]
pub struct Column {
    pub name: String,
    pub sql_type: String,
    pub collation: String,
    pub nullable: bool,
    /// Whether it is in any unique index.
    pub is_unique: bool,
    pub extra: String,
}

impl Column {
    pub fn is_generated(&self) -> bool {
        self.extra.contains("VIRTUAL") || self.extra.contains("STORED")
    }
}

pub struct Shape {
    pub table: String,
    pub columns: Vec<Column>,
    pub indexes: Vec<String>,
    pub has_primary_key: bool,
    pub is_partitioned: bool,
    /// Whether it has none of the features for which even a usual clause may cause a new copy.
    pub is_plain: bool,
}

impl Shape {
    pub fn read(connection: &mut Connection, table: &str) -> Self {
        let parts = connection.query::<mysql_async::Row>(&format!("SHOW INDEX FROM {table}"));
        let shown = connection.query::<mysql_async::Row>(&format!("SHOW FULL COLUMNS FROM {table}"));
        let created = field(&connection.query(&format!("SHOW CREATE TABLE {table}"))[0], "Create Table");
        let column = |row| Column {
            name: field(row, "Field"),
            sql_type: field(row, "Type"),
            collation: field(row, "Collation"),
            nullable: field(row, "Null") == "YES",
            is_unique: parts.iter().any(|part| {
                field(part, "Non_unique") == "0" && field(part, "Column_name") == field(row, "Field")
            }),
            extra: field(row, "Extra"),
        };
        let mut indexes: Vec<_> = parts.iter().map(|part| field(part, "Key_name")).collect();
        indexes.dedup();
        Self {
            table: table.to_owned(),
            columns: shown.iter().map(column).collect(),
            has_primary_key: indexes.iter().any(|name| name == "PRIMARY"),
            indexes,
            is_partitioned: created.contains("PARTITION BY"),
            is_plain: !["GENERATED", "USING HASH", "my_row_id", "FULLTEXT", "SET binary", "SET=binary", "(("]
                .iter()
                .any(|feature| created.contains(feature)),
        }
    }

    /// Whether the statement may leave in the key an ENUM or a SET of which two values read alike. A job stops at one.
    pub fn risks_ambiguous_key(&self, sql: &str) -> bool {
        let is_ambiguous = |text: &str| text.contains(",''") || text.contains("'z','z'");
        let is_labelled = |column: &Column| column.sql_type.ends_with("')");
        let may_be_key = !self.has_primary_key
            || sql.contains("PRIMARY")
            || self
                .columns
                .iter()
                .any(|column| column.is_unique && (is_labelled(column) || sql.contains(&column.name)));
        may_be_key && (is_ambiguous(sql) || self.columns.iter().any(|column| is_ambiguous(&column.sql_type)))
    }

    /// An insert, an update or a delete. The last two show a row that was there before, as their before-image.
    pub fn write(&self, may_be_any: bool, dice: &mut Dice) -> String {
        let table = &self.table;
        let kind = if may_be_any { dice.below(8) } else { 0 };
        let mut settings = Vec::new();
        for column in self.columns.iter().filter(|column| !column.is_generated()) {
            let is_null = column.nullable && dice.percent(15);
            let value = if is_null { "NULL".to_owned() } else { value(&column.sql_type, dice) };
            if kind < 3 || dice.percent(40) {
                settings.push(format!("{} = {value}", quoted(&column.name)));
            }
        }
        match kind {
            0..3 => format!("INSERT IGNORE INTO {table} SET {}", settings.join(", ")),
            3 => format!("DELETE FROM {table} LIMIT 1"),
            _ => format!("UPDATE IGNORE {table} SET {} LIMIT 2", settings.join(", ")),
        }
    }
}
