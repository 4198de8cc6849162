//! The events that concern a whole table: its claim to keys, its shape, and its end.

use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Filling, Reshape, Result, Row, Table, TableName, Value};

use super::Writer;
use crate::Format;
use crate::layout::shown;
use crate::read_back::shape_of;
use crate::registry::Record;
use crate::search::{Pages, Search};
use crate::shape::Shape;

impl Writer {
    pub(super) async fn schema(&mut self, table: &Arc<Table>) -> Result<()> {
        let (name, replaces) = (&table.name, self.rules.replaces());
        let record = Record::new(self.job, name, self.rules.layout(table)?);
        if !self.registry.has_claims() {
            self.refresh().await?;
        }
        let is_new =
            self.registry.find(name).is_none_or(|old| old.layout.to_string() != record.layout.to_string());
        if is_new || replaces || self.unsearched.contains_key(name) {
            self.unsearched.insert(name.clone(), Arc::clone(table));
        }
        let ousted = self.registry.claim(record, replaces)?;
        self.shapes.remove(name);
        self.on_table(name, &["pour"]).await?;
        let context = self.registry.get(name)?.context(replaces);
        for set in ousted.iter().flat_map(Record::sets) {
            self.add(&context, "pour", &[set.as_bytes()]).await?;
        }
        Ok(())
    }

    pub(super) async fn copied(&mut self, table: &Arc<Table>) -> Result<()> {
        self.shape(table).await?;
        self.on_table(&table.name, &["sweep"]).await?;
        let mut record = self.registry.get(&table.name)?.clone();
        if !std::mem::take(&mut record.former).is_empty() {
            self.freed.extend(record.sets());
            self.registry.put(record);
            self.shapes.remove(&table.name);
        }
        Ok(())
    }

    pub(super) async fn drop_table(&mut self, name: &TableName) -> Result<()> {
        self.on_table(name, &["pour", "sweep"]).await?;
        self.unsearched.remove(name);
        self.shapes.remove(name);
        self.freed.extend(self.registry.remove(name).into_iter().flatten());
        Ok(())
    }

    /// Reads each row and writes it anew. That can be done twice, since no row changes before the commit.
    pub(super) async fn reshape(&mut self, reshape: &Reshape) -> Result<()> {
        let (name, reshape) = (&reshape.after().name, &reshape.converting());
        let mut record = self.registry.get(name)?.clone();
        let (old, layout) = (
            Shape::new(reshape.before(), record.layout.clone(), Vec::new()),
            self.rules.layout(reshape.after())?,
        );
        let moved = old.layout.reshaped(reshape).ok_or_else(|| {
            Error::new(ErrorKind::Sink, format!("{name} has lost a column of its keys {}", old.layout))
                .with_new_copy_of(name, "to go on,")
        })?;
        layout.check_unmoved(&moved, name)?;
        record.layout = layout;
        let [live, _] = record.sets();
        self.registry.put(record);
        self.shapes.remove(name);
        let new = self.shape(reshape.after()).await?;
        if keeps_values(reshape, new.layout.format) {
            return Ok(());
        }
        let (mut pages, mut before, mut after) = (Pages::of_set(live), Vec::new(), Vec::new());
        while let Some(page) = pages.next(&mut self.ledger.link, |_| true).await? {
            for (key, stored) in page {
                after.clear();
                let row = old.decode(&key, &stored, &mut before).map(|row| {
                    reshape.apply(row, &mut after);
                    Row::from_bytes(&after).expect("a reshape makes a row")
                });
                let stays =
                    |row: &Row<'_>| !reshape.is_provisional() || new.key(*row).is_ok_and(|own| own == key);
                match row.filter(stays) {
                    Some(row) => {
                        self.make_room(None).await?;
                        self.put(&new, &key, row)?;
                    }
                    // The repair might not take such a key for one of the table's. It writes the row anew.
                    None if reshape.is_provisional() => self.add(&new.context, "remove", &[&key]).await?,
                    None => return Err(spoiled(name, &key)),
                }
            }
        }
        Ok(())
    }

    pub(super) async fn shape(&mut self, table: &Arc<Table>) -> Result<Arc<Shape>> {
        if let Some(shape) = self.shapes.get(&table.name).filter(|shape| Arc::ptr_eq(&shape.table, table)) {
            return Ok(Arc::clone(shape));
        }
        if self.unsearched.contains_key(&table.name) {
            self.search().await?;
        }
        let (shape, _) = shape_of(table, &self.registry, &self.rules)?;
        self.shapes.insert(table.name.clone(), Arc::clone(&shape));
        Ok(shape)
    }

    /// Refuses the strangers among the new tables' keys, or has them go at the end of the copy.
    pub(super) async fn search(&mut self) -> Result<()> {
        let tables = std::mem::take(&mut self.unsearched).into_values();
        let sought = tables.map(|table| shape_of(&table, &self.registry, &self.rules));
        let mut search = Search::new(sought.collect::<Result<_>>()?).without(self.freed.clone());
        while let Some(page) = search.next(&mut self.ledger.link).await? {
            for found in page.iter().filter(|found| !found.is_own()) {
                if !self.rules.replaces() {
                    return Err(found.refusal());
                }
                self.add(&found.shape.context, "doubt", &[&found.key]).await?;
            }
        }
        Ok(())
    }

    /// Keys that a record has given up are free only once its batch is applied.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        self.registry.refresh(&mut self.ledger.link, self.rules.replaces()).await?;
        self.ledger.finish_all().await
    }

    /// Adds operations on all of a table's keys, if the job has any.
    pub(super) async fn on_table(&mut self, name: &TableName, operations: &[&str]) -> Result<()> {
        let Some(record) = self.registry.find(name) else { return Ok(()) };
        let context = record.context(self.rules.replaces());
        for operation in operations {
            self.add(&context, operation, &[]).await?;
        }
        Ok(())
    }
}

fn spoiled(name: &TableName, key: &[u8]) -> Error {
    let cause = format!(
        "{name} changes shape, but its key {} in Redis does not hold a row as the job wrote it",
        shown(key)
    );
    Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, "run `plimsoll verify CONFIG --repair`, or")
}

/// Whether every key would be written as it is. A hash has no order, and no field for a NULL.
fn keeps_values(reshape: &Reshape, format: Format) -> bool {
    let (before, after) = (&reshape.before().columns, &reshape.after().columns);
    let is_kept = |(column, filling): (usize, Filling<'_>)| match filling {
        Filling::Was(was) => {
            before[was].name == after[column].name && (was == column || format == Format::Hash)
        }
        filling => filling == Filling::Fill(Value::Null) && format == Format::Hash,
    };
    reshape.columns().filter(|filling| matches!(filling, Filling::Was(_))).count() == before.len()
        && reshape.columns().enumerate().all(is_kept)
}
