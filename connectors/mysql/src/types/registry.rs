//! Makes each table's layout, asking the server once for each character set and collation.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use plimsoll_engine::{Column, Error, ErrorKind, Result, Table, TableName};

use super::{Charset, Field, Kind, Layout};
use crate::copy::{Collation, Matchers};
use crate::ddl::{Generated, Notes};
use crate::selection::exclusion;
use crate::server::Link;
use crate::sql;

#[derive(Debug, Default)]
pub(crate) struct Registry {
    layouts: RwLock<HashMap<TableName, Arc<Layout>>>,
    known: tokio::sync::Mutex<Known>,
    pub(crate) matchers: Matchers,
}

#[derive(Debug, Default)]
struct Known {
    version: String,
    dialect: Option<Dialect>,
    charsets: HashMap<String, Arc<Charset>>,
    collations: HashMap<String, Arc<Collation>>,
}

#[derive(Clone, Copy, Debug)]
struct Dialect {
    is_mariadb: bool,
    bare_doubles: bool,
}

const IDENTIFYING: &str = "identifying the server";
/// The note on a table whose JSON documents were copied from a server that prints whole doubles as integers.
const BARE_DOUBLES: &str = "bare_doubles";

impl Registry {
    /// Forgets what was learnt from another server, since a failover or an upgrade may have changed it.
    pub(crate) async fn meet(&self, link: &mut Link) -> Result<()> {
        let version: String = link.row(IDENTIFYING, "SELECT @@version").await?;
        let mut known = self.known.lock().await;
        if known.version != version {
            *known = Known { version, ..Known::default() };
            self.layouts.write().unwrap_or_else(PoisonError::into_inner).clear();
            self.matchers.clear();
        }
        Ok(())
    }

    /// Notes on a table from the catalog how this server formats its values.
    pub(crate) async fn note_formats(&self, link: &mut Link, table: &mut Arc<Table>) -> Result<()> {
        if self.known.lock().await.dialect(link).await?.bare_doubles {
            Arc::make_mut(table).notes.insert(BARE_DOUBLES.to_owned(), String::new());
        }
        Ok(())
    }

    pub(crate) fn layout(&self, table: &Table) -> Arc<Layout> {
        self.find(&table.name).expect("a table is prepared before it is used")
    }

    /// The same, for a read that may have outlived its table.
    pub(crate) fn layout_to_read(&self, table: &Table) -> Result<Arc<Layout>> {
        self.find(&table.name).ok_or_else(|| Error::new(ErrorKind::Source, format!("{} is gone", table.name)))
    }

    pub(crate) fn keep_only(&self, needed: &dyn Fn(&TableName) -> bool) {
        self.layouts.write().unwrap_or_else(PoisonError::into_inner).retain(|name, _| needed(name));
    }

    /// Whether a prepared table has cascades from this one.
    pub(crate) fn is_parent(&self, name: &TableName) -> bool {
        let layouts = self.layouts.read().unwrap_or_else(PoisonError::into_inner);
        layouts.values().flat_map(|layout| &layout.table.foreign_keys).any(|key| key.parent == *name)
    }

    pub(crate) fn find(&self, name: &TableName) -> Option<Arc<Layout>> {
        self.layouts.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    /// Nothing is asked of the columns at the indexes that are `excluded`.
    pub(crate) async fn prepare(
        &self,
        link: &mut Link,
        table: &Arc<Table>,
        excluded: &[usize],
    ) -> Result<()> {
        let excludes_same = |layout: &Layout| {
            layout
                .fields
                .iter()
                .enumerate()
                .all(|(index, field)| field.is_excluded == excluded.contains(&index))
        };
        let older = self.find(&table.name).filter(|older| older.table == *table && excludes_same(older));
        if older.as_ref().is_some_and(|older| !older.missed_label.load(Ordering::Relaxed)) {
            return Ok(());
        }
        let mut known = self.known.lock().await;
        let notes = Notes::of(table);
        let mut fields = Vec::with_capacity(table.columns.len());
        let is_mysql_5 = !known.dialect(link).await?.is_mariadb && link.conn.server_version() < (8, 0, 0);
        if notes.as_ref().is_some_and(|notes| notes.row_end.is_some()) {
            check_present(link, table).await?;
        }
        let generated = notes.iter().flat_map(|notes| &notes.generated);
        check_virtual(table, generated.filter(|it| !excluded.contains(&it.column)), is_mysql_5)?;
        for (index, column) in table.columns.iter().enumerate() {
            if excluded.contains(&index) {
                // Only the size of a time in an old format depends on its kind.
                let kind = column.sql_type.split("/*").next().and_then(Kind::parse).unwrap_or(Kind::Blob(4));
                fields.push(Field { is_excluded: true, ..Field::new(kind) });
                continue;
            }
            let field = async {
                // A label stays known after the last row that had it is gone.
                let kind = match &older {
                    Some(older) => older.fields[index].kind.clone(),
                    None => parse(column)?,
                };
                let in_key = table.key.columns.contains(&index);
                let prefix = table.key.prefixes.get(&index).copied();
                known.complete(link, table, column, Field { in_key, prefix, ..Field::new(kind) }).await
            };
            fields.push(field.await.map_err(|error| {
                let remedy = error.remedy().and_then(|remedy| remedy.strip_suffix("exclude its table"));
                let remedy =
                    remedy.map(|lead| format!("{lead}exclude its table, with {}", exclusion(&table.name)));
                let error = error.context(format_args!("the column {} of {}", column.name, table.name));
                remedy.into_iter().fold(error, Error::with_remedy)
            })?);
        }
        let searched_in_vain = older
            .is_some_and(|older| older.fields.iter().zip(&fields).all(|(old, new)| old.kind == new.kind));
        let layout = Layout {
            table: Arc::clone(table),
            fields,
            has_foreign_keys: notes.as_ref().is_none_or(|notes| notes.has_foreign_keys),
            row_end: notes.and_then(|notes| notes.row_end),
            missed_label: AtomicBool::new(false),
            searched_in_vain,
        };
        self.layouts
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(table.name.clone(), Arc::new(layout));
        Ok(())
    }
}

/// Refuses a system-versioned table of which a SELECT gives the past. No session can undo that setting.
async fn check_present(link: &mut Link, table: &Table) -> Result<()> {
    if link.row(IDENTIFYING, "SELECT @@system_versioning_asof = 'DEFAULT'").await? {
        return Ok(());
    }
    let cause =
        format!("{} is system-versioned, and the server's system_versioning_asof shows its past", table.name);
    Err(Error::new(ErrorKind::Source, cause).with_remedy("run SET GLOBAL system_versioning_asof = DEFAULT"))
}

/// Refuses the VIRTUAL columns whose values in the binlog may differ from those of a SELECT.
fn check_virtual<'a>(
    table: &Table,
    generated: impl Iterator<Item = &'a Generated>,
    is_mysql_5: bool,
) -> Result<()> {
    let mut whys = Vec::new();
    let mut names = Vec::new();
    for generated in generated.filter(|generated| generated.is_virtual) {
        let column = &table.columns[generated.column];
        let why = if generated.is_unsteady {
            // The binlog would have its value as the writer's session saw it, and a chunk as the job's does.
            "whose value depends on who reads it, in which time zone, or when"
        } else if is_mysql_5 && matches!(Kind::parse(&column.sql_type), Some(Kind::Json | Kind::Geometry)) {
            "whose new value MySQL 5.7 logs as the old one too"
        } else {
            continue;
        };
        whys.push(format!("has the VIRTUAL column {}, {why}", column.name));
        names.push(&*column.name);
    }
    if whys.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Source, format!("{} {}", table.name, whys.join("; and it "))).with_remedy(
        format!(
            "make the column {} STORED, add it to `exclude` in [columns], or exclude its table, with {}",
            names.join(", "),
            exclusion(&table.name)
        ),
    ))
}

fn parse(column: &Column) -> Result<Kind> {
    Kind::parse(&column.sql_type).ok_or_else(|| {
        Error::new(ErrorKind::Source, format!("the type {} is not supported", column.sql_type))
            .with_remedy("change the column's type, add it to `exclude` in [columns], or exclude its table")
    })
}

impl Known {
    /// Adds to `field` what only the server knows.
    async fn complete(
        &mut self,
        link: &mut Link,
        table: &Table,
        column: &Column,
        mut field: Field,
    ) -> Result<Field> {
        let collation_name = column.collation.as_deref().unwrap_or("binary");
        let charset_name = collation_name.split('_').next().unwrap_or_default();
        if field.kind.is_text() {
            let charset = self.charset(link, charset_name).await?;
            if field.in_key {
                Collation::check_type(collation_name, &field.kind, self.dialect(link).await?.is_mariadb)?;
                field.prefix.map_or(Ok(()), |_| Collation::check_prefix(link, collation_name))?;
                field.collation = Some(self.collation(link, collation_name, charset_name).await?);
            }
            field.charset = Some(charset);
        }
        if matches!(field.kind, Kind::Float | Kind::Double) {
            field.unsigned_zero = self.dialect(link).await?.is_mariadb;
        }
        if field.kind == Kind::Json {
            field.bare_doubles = self.dialect(link).await?.bare_doubles;
            if field.bare_doubles != table.notes.contains_key(BARE_DOUBLES) {
                let cause =
                    "this server prints JSON numbers otherwise than the one that the table was copied from";
                return Err(Error::new(ErrorKind::Source, cause).with_new_copy_of(&table.name, "to go on,"));
            }
        }
        let is_set = matches!(field.kind, Kind::Set(_));
        if let Kind::Enum(labels) | Kind::Set(labels) = &mut field.kind
            && labels.has_uncertain()
        {
            let is_binary = charset_name == "binary";
            if is_binary || self.charset(link, charset_name).await?.is_wide() {
                labels
                    .learn(link, is_set, is_binary, &sql::name(&column.name), &sql::table(&table.name))
                    .await?;
            } else {
                labels.trust_catalog();
            }
        }
        Ok(field)
    }

    async fn dialect(&mut self, link: &mut Link) -> Result<Dialect> {
        if let Some(dialect) = self.dialect {
            return Ok(dialect);
        }
        let sql = "SELECT 0 /*M! + 1 */, LENGTH(JSON_ARRAY(1e0)) = 3";
        let (is_mariadb, is_bare): (bool, bool) = link.row(IDENTIFYING, sql).await?;
        // MariaDB's JSON is text.
        Ok(*self.dialect.insert(Dialect { is_mariadb, bare_doubles: is_bare && !is_mariadb }))
    }

    async fn charset(&mut self, link: &mut Link, name: &str) -> Result<Arc<Charset>> {
        if !self.charsets.contains_key(name) {
            self.charsets.insert(name.to_owned(), Arc::new(Charset::load(link, name).await?));
        }
        Ok(Arc::clone(&self.charsets[name]))
    }

    async fn collation(&mut self, link: &mut Link, name: &str, charset: &str) -> Result<Arc<Collation>> {
        if !self.collations.contains_key(name) {
            self.collations.insert(name.to_owned(), Arc::new(Collation::load(link, name, charset).await?));
        }
        Ok(Arc::clone(&self.collations[name]))
    }
}
