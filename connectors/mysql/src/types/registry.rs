//! Makes each table's layout, asking the server once for each character set and collation.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, PoisonError, RwLock};

use plimsoll_engine::{Column, Error, ErrorKind, Result, Table, TableName};

use super::{Charset, Field, Kind, Layout};
use crate::copy::Collation;
use crate::server::Link;
use crate::sql;

#[derive(Debug, Default)]
pub(crate) struct Registry {
    layouts: RwLock<HashMap<TableName, Arc<Layout>>>,
    known: tokio::sync::Mutex<Known>,
}

#[derive(Debug, Default)]
struct Known {
    charsets: HashMap<String, Arc<Charset>>,
    /// By name and column length.
    collations: HashMap<(String, usize), Arc<Collation>>,
}

impl Registry {
    pub(crate) fn layout(&self, table: &Table) -> Arc<Layout> {
        self.find(&table.name).expect("a table is prepared before it is used")
    }

    fn find(&self, name: &TableName) -> Option<Arc<Layout>> {
        self.layouts.read().unwrap_or_else(PoisonError::into_inner).get(name).cloned()
    }

    pub(crate) async fn prepare(&self, link: &mut Link, table: &Arc<Table>) -> Result<()> {
        let older = self.find(&table.name).filter(|older| older.table == *table);
        let relearned = older.as_ref().is_some_and(|older| older.missed_label.load(Ordering::Relaxed));
        if older.is_some() && !relearned {
            return Ok(());
        }
        let mut known = self.known.lock().await;
        let mut fields = Vec::new();
        for (place, column) in table.columns.iter().enumerate() {
            let field = known.field(link, &table.name, column, table.key.columns.contains(&place)).await;
            fields.push(field.map_err(|error| {
                error.context(format_args!("the column {} of {}", column.name, table.name))
            })?);
        }
        let layout =
            Layout { table: Arc::clone(table), fields, missed_label: AtomicBool::new(false), relearned };
        self.layouts
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(table.name.clone(), Arc::new(layout));
        Ok(())
    }
}

impl Known {
    async fn field(
        &mut self,
        link: &mut Link,
        table: &TableName,
        column: &Column,
        in_key: bool,
    ) -> Result<Field> {
        let mut kind = Kind::parse(&column.sql_type).ok_or_else(|| {
            Error::new(ErrorKind::Source, format!("the type {} is not supported", column.sql_type))
                .with_remedy("change the column's type, or exclude its table")
        })?;
        let collation_name = column.collation.as_deref().unwrap_or("binary");
        let charset_name = collation_name.split('_').next().unwrap_or_default();
        let (mut charset, mut collation) = (None, None);
        if kind.is_text() {
            let loaded = self.charset(link, charset_name).await?;
            if in_key {
                collation = Some(self.collation(link, collation_name, &loaded, &kind).await?);
            }
            charset = Some(loaded);
        }
        let is_set = matches!(kind, Kind::Set(_));
        if let Kind::Enum(labels) | Kind::Set(labels) = &mut kind
            && (charset_name == "binary" || self.charset(link, charset_name).await?.is_wide())
        {
            labels.learn(link, is_set, &sql::name(&column.name), &sql::table(table)).await?;
        }
        Ok(Field { kind, charset, collation, in_key })
    }

    async fn charset(&mut self, link: &mut Link, name: &str) -> Result<Arc<Charset>> {
        if !self.charsets.contains_key(name) {
            self.charsets.insert(name.to_owned(), Arc::new(Charset::load(link, name).await?));
        }
        Ok(Arc::clone(&self.charsets[name]))
    }

    async fn collation(
        &mut self,
        link: &mut Link,
        name: &str,
        charset: &Charset,
        kind: &Kind,
    ) -> Result<Arc<Collation>> {
        let length = match kind {
            Kind::Char(length) | Kind::VarChar(length) => *length,
            _ => usize::MAX,
        };
        let key = (name.to_owned(), length);
        if !self.collations.contains_key(&key) {
            self.collations
                .insert(key.clone(), Arc::new(Collation::load(link, name, &charset.name, length).await?));
        }
        Ok(Arc::clone(&self.collations[&key]))
    }
}
