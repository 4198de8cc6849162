//! Reads the captured tables' schemas, and refuses a table that cannot be followed exactly.

use std::sync::Arc;

use mysql_async::Row;
use plimsoll_engine::source::{Catalog, Described, Scope};
use plimsoll_engine::{Column, Error, ErrorKind, Result, Table, TableName, UniqueIndex};

use super::connection::field;
use super::{Link, Server};
use crate::selection::Selection;
use crate::sql::{self, Mode, Token};

impl Server {
    pub(crate) async fn describe(
        &self,
        link: &mut Link,
        selection: &Selection,
        scope: &Scope,
    ) -> Result<Catalog> {
        const DOING: &str = "listing the tables";
        let mut tables = Vec::new();
        let mut databases: Vec<String> = link.rows(DOING, "SHOW DATABASES").await?;
        databases.retain(|database| selection.may_capture_in(database));
        for database in databases {
            let sql = format!(
                "SELECT table_schema, table_name, table_type, COALESCE(engine, ''), COALESCE(table_rows, 0), \
                 COALESCE(avg_row_length, 0) FROM information_schema.tables \
                 WHERE table_schema = CONVERT({} USING utf8) AND table_type <> 'VIEW'",
                sql::text(&database)
            );
            let listed: Vec<(String, String, String, String, u64, usize)> = link.rows(DOING, &sql).await?;
            for (schema, table, kind, engine, estimated_rows, estimated_row_bytes) in listed {
                let name = TableName::new(schema, table);
                if name.database == database && selection.captures(&name) && scope.contains(&name) {
                    check_kind(&name, &kind, &engine)?;
                    let table = Arc::new(describe_table(link, name).await?);
                    tables.push(Described { table, estimated_rows, estimated_row_bytes });
                }
            }
        }
        tables.sort_by(|a, b| a.table.name.cmp(&b.table.name));
        Ok(Catalog { tables, refused: Vec::new(), high: self.end(link).await? })
    }

    pub(crate) async fn check_patterns(&self, link: &mut Link, selection: &Selection) -> Result<()> {
        let Catalog { tables, .. } = self.describe(link, selection, &Scope::AllBut([].into())).await?;
        if let Some(pattern) = selection.idle_pattern(tables.iter().map(|described| &described.table.name)) {
            return Err(Error::new(ErrorKind::Source, format!("the pattern \"{pattern}\" matches no table"))
                .with_remedy("check its spelling and case, the exclusions, and that the account has SELECT on the tables"));
        }
        Ok(())
    }
}

fn refuse<T>(name: &TableName, why: impl std::fmt::Display, remedy: &str) -> Result<T> {
    Err(Error::new(ErrorKind::Source, format!("{name} {why}"))
        .with_remedy(format_args!("{remedy}, or exclude it")))
}

fn check_kind(name: &TableName, kind: &str, engine: &str) -> Result<()> {
    if kind != "BASE TABLE" {
        return refuse(
            name,
            format_args!("is of type {kind}, which is not supported"),
            "make it a plain table",
        );
    }
    if engine != "InnoDB" {
        let why = format!("uses the engine {engine:?}, and only InnoDB can be read without locks");
        return refuse(name, why, "convert it with ALTER TABLE ... ENGINE = InnoDB");
    }
    Ok(())
}

async fn describe_table(link: &mut Link, name: TableName) -> Result<Table> {
    let (doing, quoted) = (&format!("reading the schema of {name}"), sql::table(&name));
    // An account with SELECT on only some columns is shown only those.
    link.run(doing, &format!("SELECT * FROM {quoted} LIMIT 0")).await?;
    let (_, definition): (Vec<u8>, Vec<u8>) = link.row(doing, &format!("SHOW CREATE TABLE {quoted}")).await?;
    if let Some(constraint) = cascading_constraint(&definition) {
        let why =
            format!("has the foreign key {constraint}, whose cascades change rows without being logged");
        return refuse(&name, why, "make the constraint RESTRICT");
    }

    let mut columns = Vec::new();
    for row in link.rows::<Row>(doing, &format!("SHOW FULL COLUMNS FROM {quoted}")).await? {
        let (name, sql_type): (String, String) = (field(&row, "Field", doing)?, field(&row, "Type", doing)?);
        let mut column = Column::new(name, sql_type, field::<String>(&row, "Null", doing)? == "YES");
        column.collation = field(&row, "Collation", doing)?;
        columns.push(column);
    }

    if let Some(column) = unsteady_virtual_column(&definition, &columns) {
        let why = format!(
            "has the VIRTUAL column {column}, whose value depends on the reader's time zone or locale"
        );
        return refuse(&name, why, "make the column STORED");
    }

    let parts: Vec<Row> = link.rows(doing, &format!("SHOW INDEX FROM {quoted}")).await?;
    let Indexes { mut unique, hidden_columns } = indexes(&parts, &columns, doing)?;
    let key = unique.iter().position(|(_, usable)| *usable).map(|place| unique.remove(place).0);
    let mut table = Table::new(name, columns, key.unwrap_or_else(|| UniqueIndex::new("", Vec::new())));
    table.unique = unique.into_iter().map(|(index, _)| index).collect();
    table.hidden_columns = hidden_columns;
    Ok(table)
}

struct Indexes {
    /// The unique indexes, primary key first, each with whether it can identify and order rows.
    unique: Vec<(UniqueIndex, bool)>,
    hidden_columns: usize,
}

fn indexes(parts: &[Row], columns: &[Column], doing: &str) -> Result<Indexes> {
    let mut found = Indexes { unique: Vec::new(), hidden_columns: 0 };
    for part in parts {
        let text = |name| part.get_opt::<String, _>(name).and_then(Result::ok).unwrap_or_default();
        let column = columns.iter().position(|column| column.name == text("Column_name"));
        let first = field::<u32>(part, "Seq_in_index", doing)? == 1;
        // MariaDB keeps a long unique index as a hash in a column of its own, and logs that column. MySQL does
        // not log the columns behind its indexes on expressions.
        let hashed = text("Index_type") == "HASH";
        found.hidden_columns += usize::from(hashed && first);
        if field(part, "Non_unique", doing)? {
            continue;
        }
        if first {
            let usable = !hashed && text("Visible") != "NO" && text("Ignored") != "YES";
            found.unique.push((UniqueIndex::new(text("Key_name"), Vec::new()), usable));
        }
        let Some((index, usable)) = found.unique.last_mut() else { continue };
        *usable &= column.is_some_and(|column| !columns[column].nullable);
        // An expression may read any column.
        index.columns.extend(column.map_or(0..columns.len(), |column| column..column + 1));
        index.descending.extend(column.filter(|_| text("Collation") == "D"));
        index.prefixes.extend(column.zip(field::<Option<usize>>(part, "Sub_part", doing)?));
    }
    Ok(found)
}

/// The name of a foreign key in this `CREATE TABLE` that changes rows when their parent does.
fn cascading_constraint(definition: &[u8]) -> Option<String> {
    let tokens: Vec<_> = sql::tokens(definition, Mode::default()).collect();
    let mut constraint: &[u8] = b"";
    for window in tokens.windows(3) {
        match window {
            [keyword, Token::Name(name), _] if keyword.is("CONSTRAINT") => constraint = name,
            [on, event, action]
                if on.is("ON")
                    && (event.is("DELETE") || event.is("UPDATE"))
                    && (action.is("CASCADE") || action.is("SET")) =>
            {
                return Some(String::from_utf8_lossy(constraint).into_owned());
            }
            _ => {}
        }
    }
    None
}

/// Functions whose results depend on the session's time zone, locale or week format.
const UNSTEADY_FUNCTIONS: [&str; 7] =
    ["date_format", "dayname", "from_unixtime", "monthname", "to_char", "unix_timestamp", "week"];

/// The name of a VIRTUAL column in this `CREATE TABLE` that calls one of those, or reads a TIMESTAMP column. The
/// binlog would have its value as the writer's session saw it, and a chunk as the job's does.
fn unsteady_virtual_column(definition: &[u8], columns: &[Column]) -> Option<String> {
    let is_zoned = |name: &[u8]| {
        let is_named =
            |column: &Column| column.name.to_lowercase() == String::from_utf8_lossy(name).to_lowercase();
        columns.iter().any(|column| column.sql_type.starts_with("timestamp") && is_named(column))
    };
    let (mut depth, mut column, mut unsteady) = (0, None, false);
    for token in sql::tokens(definition, Mode::default()) {
        match token {
            Token::Symbol(b'(') => depth += 1,
            Token::Symbol(b')') => depth -= 1,
            Token::Symbol(b',') if depth == 1 => (column, unsteady) = (None, false),
            Token::Name(name) if depth == 1 => drop(column.get_or_insert(name)),
            Token::Name(name) if depth > 1 => unsteady |= is_zoned(&name),
            _ if depth > 1 && UNSTEADY_FUNCTIONS.iter().any(|name| token.is(name)) => unsteady = true,
            _ if unsteady && token.is("VIRTUAL") => {
                return column.map(|name| String::from_utf8_lossy(&name).into_owned());
            }
            _ => {}
        }
    }
    None
}
