//! Reads what one of the sink's tables is like.

use mysql_async::Row;
use plimsoll_engine::{Result, Table, TableName};
use plimsoll_kit::sink::refusal;
use plimsoll_kit::{ORIGIN_COLUMN, Place};
use plimsoll_mysql_client::quote as sql;

use super::join::covers;
use super::layout::{Index, Part, Role, has_case_duplicates};
use super::secondary::BUILT;
use super::{Field, Layout, Type, same_name};
use crate::rows::quoted;
use crate::server::{Dialect, Link, if_exists, unexpected};

/// A table as the sink has it. One that was adopted may have what Plimsoll would not make.
#[derive(Debug)]
pub(crate) struct SinkTable {
    pub(crate) name: TableName,
    /// It leaves out the indexes on expressions and vectors.
    pub(crate) layout: Layout,
    is_innodb: bool,
    /// That of the table itself.
    pub(crate) comment: String,
    pub(super) index_names: Vec<String>,
    /// The names of the secondary indexes that a job has built.
    pub(super) built: Vec<String>,
    pub(super) comments: Vec<String>,
    generated: Vec<String>,
    /// The columns with ON UPDATE.
    pub(crate) self_updating: Vec<String>,
}

/// `None` if there is no such table.
pub(crate) async fn describe(link: &mut Link, name: &TableName) -> Result<Option<SinkTable>> {
    let doing = &format!("looking at {name}");
    let table = sql::table(name);
    // This keeps DDL off the table until the transaction ends, so that the answers below agree.
    if if_exists(link.run(doing, format!("SELECT 1 FROM {table} LIMIT 0")).await)?.is_none() {
        return Ok(None);
    }
    let columns: Vec<Row> = link.rows(doing, &format!("SHOW FULL COLUMNS FROM {table}")).await?;
    let sql = format!(
        "SELECT engine <=> 'InnoDB', IFNULL(table_comment, '') FROM information_schema.tables \
         WHERE table_schema = {} AND table_name = {}",
        quoted(&name.database),
        quoted(&name.table),
    );
    let (is_innodb, comment) = link.rows::<(bool, Vec<u8>)>(doing, &sql).await?.pop().unwrap_or_default();
    let mut found = SinkTable {
        name: name.clone(),
        layout: Layout::default(),
        is_innodb,
        comment: String::from_utf8_lossy(&comment).into_owned(),
        index_names: Vec::new(),
        built: Vec::new(),
        comments: Vec::new(),
        generated: Vec::new(),
        self_updating: Vec::new(),
    };
    for column in &columns {
        let name = text(column, "Field").ok_or_else(|| unexpected(doing))?;
        let extra = text(column, "Extra").unwrap_or_default().to_lowercase();
        found.generated.extend(extra.contains(" generated").then(|| name.clone()));
        found.self_updating.extend(extra.contains("on update").then(|| name.clone()));
        found.comments.extend(text(column, "Comment"));
        found.layout.fields.push(Field {
            name,
            kind: Type::parse(&text(column, "Type").unwrap_or_default()),
            collation: text(column, "Collation"),
            is_nullable: text(column, "Null").as_deref() == Some("YES"),
        });
    }
    let parts: Vec<Row> = link.rows(doing, &format!("SHOW INDEX FROM {table}")).await?;
    for parts in parts.chunk_by(|one, next| text(one, "Key_name") == text(next, "Key_name")) {
        found.index_names.extend(text(&parts[0], "Key_name"));
        let is_built = text(&parts[0], "Index_comment").as_deref() == Some(BUILT);
        found.built.extend(text(&parts[0], "Key_name").filter(|_| is_built));
        found.layout.indexes.extend(index(parts));
    }
    Ok(Some(found))
}

/// What changes whenever the table is altered, or `None` if there is none. It keeps DDL off until the transaction ends.
///
/// A result's metadata would not do, since it shows no labels, collations or engine.
pub(crate) async fn definition(link: &mut Link, name: &TableName) -> Result<Option<Vec<u8>>> {
    let doing = &format!("looking at {name}");
    let table = sql::table(name);
    // With a reader's lock, an ALTER could begin, and then deadlock with the first write.
    let sql = format!("SELECT 1 FROM {table} LIMIT 0 FOR UPDATE; SHOW CREATE TABLE {table}");
    let Some(mut rows) = if_exists(link.second_rows(doing, &sql).await)? else { return Ok(None) };
    let shown: Vec<u8> = rows.pop().and_then(|row| row.get_opt(1)?.ok()).ok_or_else(|| unexpected(doing))?;
    // An adopted table's counter moves with its rows.
    let words = shown.split(|byte| *byte == b' ').filter(|word| !word.starts_with(b"AUTO_INCREMENT="));
    Ok(Some(Vec::from_iter(words).join(&b' ')))
}

fn text(row: &Row, column: &str) -> Option<String> {
    row.get_opt::<Vec<u8>, _>(column)?.ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn index(parts: &[Row]) -> Option<Index> {
    let name = text(&parts[0], "Key_name")?;
    let role = match (&*text(&parts[0], "Index_type")?, &*text(&parts[0], "Non_unique")?) {
        _ if name == "PRIMARY" => Role::Primary,
        ("BTREE" | "HASH", "0") => Role::Unique,
        ("BTREE" | "HASH", _) => Role::Plain,
        ("FULLTEXT", _) => Role::Fulltext,
        ("SPATIAL", _) => Role::Spatial,
        _ => return None,
    };
    let part = |part: &Row| {
        Some(Part {
            column: text(part, "Column_name")?,
            prefix: text(part, "Sub_part")
                .filter(|_| role != Role::Spatial)
                .and_then(|length| length.parse().ok()),
            is_descending: text(part, "Collation").as_deref() == Some("D"),
        })
    };
    Some(Index { name, role, parts: parts.iter().map(part).collect::<Option<_>>()? })
}

impl SinkTable {
    /// Whether the server works the column out, and takes no value for it.
    pub(crate) fn is_generated(&self, column: &str) -> bool {
        self.generated.iter().any(|name| same_name(name, column))
    }

    pub(crate) fn has_generated(&self) -> bool {
        !self.generated.is_empty()
    }

    pub(crate) fn has_origin(&self) -> bool {
        self.layout.field(ORIGIN_COLUMN).is_some()
    }

    /// The column for each of `table`'s. It fails if one could change a value, since the server rounds some with no warning.
    pub(crate) fn fields_for(
        &self,
        table: &Table,
        is_merged: bool,
        dialect: &Dialect,
    ) -> Result<Vec<&Field>> {
        if !self.is_innodb {
            return Err(refusal("it is not an InnoDB table, so it has no transactions"));
        }
        if is_merged && !self.has_origin() {
            return Err(refusal(format!("it has no column {ORIGIN_COLUMN}")));
        }
        let mut fields = Vec::new();
        for column in &table.columns {
            let name = &column.name;
            let field = self.layout.field(name).ok_or_else(|| refusal(format!("it has no column {name}")))?;
            let is_own_type = field.kind.is_like(&Type::of(column));
            if !is_own_type && !covers(field, &Field::of(column, dialect), dialect) {
                return Err(refusal(format!("its column {name} is {}, not {}", field.kind, column.sql_type)));
            }
            let minds_case =
                |name: &String| name == "binary" || name.ends_with("_bin") || name.contains("_cs");
            if has_case_duplicates(&field.kind.labels) && !field.collation.as_ref().is_some_and(minds_case) {
                return Err(refusal(format!(
                    "its column {name} has labels that differ only in case, and ignores case"
                )));
            }
            if column.nullable && !field.is_nullable {
                return Err(refusal(format!("its column {name} is NOT NULL")));
            }
            fields.push(field);
        }
        Ok(fields)
    }

    /// The same for a table that has held the rows of `table` so far. Putting a column back does not bring back what it has rounded.
    pub(crate) fn unaltered_fields(
        &self,
        table: &Table,
        place: &Place,
        dialect: &Dialect,
    ) -> Result<Vec<&Field>> {
        self.fields_for(table, place.merge.is_some(), dialect).map_err(|why| {
            why.context(format_args!("{} cannot hold the rows of {}", self.name, table.name))
                .with_repair_of(&table.name, "it may have lost values, so put it back as it was and then run")
        })
    }

    /// Whether no two rows of one origin can have the same key.
    pub(crate) fn has_key_of(&self, table: &Table) -> bool {
        let key = Vec::from_iter(table.key_columns().map(|column| &*column.name));
        let is_in_key =
            |part: &Part| key.iter().chain([&ORIGIN_COLUMN]).any(|name| same_name(name, &part.column));
        table.is_keyless()
            || self.layout.indexes.iter().any(|index| index.is_unique() && index.parts.iter().all(is_in_key))
    }
}
