//! Reads tables' schemas, many in one round trip.

use std::fmt::Display;

use mysql_async::Row;

use plimsoll_engine::{Column, Error, ErrorKind, Result, Table, TableName};

use super::Listed;
use super::definition::Definition;
use crate::ddl::{ForeignKeys, Index, Notes, Part};
use crate::selection::exclusion;
use crate::server::connection::{field, unexpected};
use crate::server::{Flavor, LOCK_WAIT_TIMEOUT, Link};
use crate::sql;

pub(super) struct Reading<'a> {
    pub(super) defaults: &'a super::Defaults,
    pub(super) flavor: Flavor,
}

fn refuse<T>(name: &TableName, why: impl Display, remedy: impl Display) -> Result<T> {
    Err(Error::new(ErrorKind::Source, format!("{name} {why}"))
        .with_remedy(format_args!("{remedy}, or exclude it, with {}", exclusion(name))))
}

impl Reading<'_> {
    /// Reads the tables up to the first whose queries fail. One that is locked is `None`.
    ///
    /// DDL between the queries can give a schema that the table never had. The binlog then shows that DDL.
    pub(super) async fn tables(
        &self,
        link: &mut Link,
        listed: &[Listed],
    ) -> Result<Vec<Result<Option<Table>>>> {
        // The SELECT fails for an account with rights to only some columns, which would be shown only those.
        let queries = listed.iter().map(|listed| sql::table(&listed.name)).map(|table| {
            format!("SELECT * FROM {table} LIMIT 0; SHOW CREATE TABLE {table}; SHOW FULL COLUMNS FROM {table}; SHOW INDEX FROM {table}")
        });
        let (sets, outcome) = link.sets(&Vec::from_iter(queries).join("; ")).await;
        let answers = sets.as_chunks().0.iter().zip(listed);
        let mut tables = Vec::from_iter(
            answers.map(|([_, rest @ ..], listed): (&[_; 4], _)| self.table(listed, rest).map(Some)),
        );
        // The client may report a query's failure in place of the rows before it.
        if outcome.is_err() && listed.len() > 1 {
            let rest = &listed[tables.len().min(listed.len() - 1)..];
            tables.truncate(listed.len() - rest.len());
            tables.extend(Box::pin(self.tables(link, &rest[..1])).await?);
            return Ok(tables);
        }
        let doing = format!("reading the schema of {}", listed[0].name);
        match outcome {
            Err(mysql_async::Error::Server(error)) if error.code == LOCK_WAIT_TIMEOUT => Ok(vec![Ok(None)]),
            Err(error) => match link.explainer(&doing)(error) {
                error if error.kind() == ErrorKind::Source => Ok(vec![Err(error)]),
                error => Err(error),
            },
            Ok(()) if tables.len() == listed.len() => Ok(tables),
            Ok(()) => Err(unexpected(&doing)),
        }
    }

    /// Takes the table's definition, its columns, and the parts of its indexes.
    fn table(&self, listed: &Listed, [created, shown, parts]: &[Vec<Row>; 3]) -> Result<Table> {
        let Listed { name, kind, .. } = listed;
        let doing = &format!("reading the schema of {name}");
        let is_versioned = kind == "SYSTEM VERSIONED";
        if kind != "BASE TABLE" && !is_versioned {
            return refuse(
                name,
                format_args!("is of type {kind}, which is not supported"),
                "make it a plain table",
            );
        }
        self.defaults.note(name, shown);
        let mut columns = Vec::with_capacity(shown.len());
        let mut extras = Vec::<String>::new();
        for row in shown {
            let (name, sql_type): (String, String) =
                (field(row, "Field", doing)?, field(row, "Type", doing)?);
            // Each row event says which values are compressed, and a SELECT inflates them.
            let sql_type = sql_type.strip_suffix(" /*M!100301 COMPRESSED*/").unwrap_or(&sql_type);
            let mut column = Column::new(name, sql_type, field::<String>(row, "Null", doing)? == "YES");
            column.collation = field(row, "Collation", doing)?;
            columns.push(column);
            extras.push(field::<Option<String>>(row, "Extra", doing)?.unwrap_or_default());
        }
        let text: Vec<u8> = field(created.first().ok_or_else(|| unexpected(doing))?, 1, doing)?;
        let definition = Definition::read(&text, &name.database, &columns);
        self.check(name, &definition, &columns)?;

        let mut notes = Notes {
            collation: listed.collation.clone(),
            indexes: indexes(parts, &columns, doing)?,
            auto_increment: extras.iter().position(|extra| extra.contains("auto_increment")),
            generated: definition.generated,
            defaults: definition.defaults,
            has_foreign_keys: definition.foreign_keys.is_some(),
            foreign_keys: definition.foreign_keys,
            has_checks: definition.has_checks,
            has_generated_key: false,
            row_end: is_versioned.then(|| definition.row_end.unwrap_or(columns.len() + 1)),
        };
        let is_key = |index: &Index| {
            index.name == "PRIMARY" && index.parts == [Part { column: Some(0), ..Part::default() }]
        };
        notes.has_generated_key = self.flavor == Flavor::MySql
            && notes.auto_increment == Some(0)
            && (&*columns[0].name, &*columns[0].sql_type) == ("my_row_id", "bigint unsigned")
            && extras[0].contains("INVISIBLE")
            && notes.indexes.iter().any(is_key);
        Ok(notes.table(name.clone(), columns))
    }

    /// Gives every reason for a refusal at once.
    fn check(&self, name: &TableName, definition: &Definition, columns: &[Column]) -> Result<()> {
        let mut whys = Vec::new();
        let mut remedies = Vec::new();
        if definition.engine != "InnoDB" {
            whys.push(format!(
                "uses the engine {:?}, and only InnoDB can be read without locks",
                definition.engine
            ));
            remedies.push("convert it with ALTER TABLE ... ENGINE = InnoDB".to_owned());
        }
        if definition.row_end.is_some_and(|column| !columns[column].sql_type.starts_with("timestamp")) {
            whys.push("is versioned by transaction ids, so the server logs no rows for it".to_owned());
            remedies.push("version it by timestamps".to_owned());
        }
        if whys.is_empty() { Ok(()) } else { refuse(name, whys.join("; and it "), remedies.join("; and ")) }
    }
}

/// The foreign keys that a table of this name has now, over these columns.
pub(super) async fn foreign_keys(link: &mut Link, table: &Table) -> Result<ForeignKeys> {
    let doing = &format!("reading the foreign keys of {}", table.name);
    let created: Row = link.row(doing, &format!("SHOW CREATE TABLE {}", sql::table(&table.name))).await?;
    let text: Vec<u8> = field(&created, 1, doing)?;
    Ok(Definition::read(&text, &table.name.database, &table.columns).foreign_keys.unwrap_or_default())
}

fn indexes(parts: &[Row], columns: &[Column], doing: &str) -> Result<Vec<Index>> {
    let mut indexes = Vec::<Index>::new();
    for part in parts {
        let text = |name| part.get_opt::<String, _>(name).and_then(Result::ok).unwrap_or_default();
        if field::<u32>(part, "Seq_in_index", doing)? == 1 {
            let is_unique = !field::<bool>(part, "Non_unique", doing)?;
            let kind = text("Index_type");
            indexes.push(Index {
                name: text("Key_name"),
                is_unique,
                is_hashed: is_unique && kind == "HASH",
                is_invisible: text("Visible") == "NO" || text("Ignored") == "YES",
                is_special: !matches!(&*kind, "BTREE" | "HASH"),
                ..Index::default()
            });
        }
        let name = text("Column_name");
        indexes.last_mut().ok_or_else(|| unexpected(doing))?.parts.push(Part {
            column: columns.iter().position(|column| column.name == name),
            is_descending: text("Collation") == "D",
            prefix: field(part, "Sub_part", doing)?,
        });
    }
    Ok(indexes)
}
