//! Writes schemas and changes as lines of JSON.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use plimsoll_engine::{Change, Event, Part, Result, Run, Table, TableName};
use plimsoll_kit::json::{self, ChangeFormat, PIECE_BYTES, TransactionFields, unwritable};

#[derive(Debug)]
struct TableFormat {
    table: Arc<Table>,
    changes: ChangeFormat,
}

/// Writes a run's parts. It keeps what successive lines share.
#[derive(Debug)]
pub(crate) struct Lines {
    run: Run,
    formats: HashMap<TableName, Arc<TableFormat>>,
    last_format: Option<Arc<TableFormat>>,
    transaction: TransactionFields,
    /// The tables of which consumers may hold rows from before the next schema.
    outdated: HashSet<TableName>,
}

impl Lines {
    pub(crate) fn new(run: Run) -> Self {
        Self {
            run,
            formats: HashMap::new(),
            last_format: None,
            transaction: TransactionFields::default(),
            outdated: HashSet::new(),
        }
    }

    /// Takes note of the tables that the file has. An earlier run may have been told that any of them is to be copied again.
    pub(crate) fn resume(&mut self, tables: &[Arc<Table>]) {
        self.outdated.extend(tables.iter().map(|table| table.name.clone()));
    }

    /// Gives the part's lines to `take`, some at a time.
    pub(crate) fn write(&mut self, part: &Part, mut take: impl FnMut(Vec<u8>)) -> Result<()> {
        let fresh = || Vec::with_capacity((2 * part.size_bytes()).min(PIECE_BYTES + PIECE_BYTES / 8));
        let out = &mut fresh();
        for event in part.events() {
            match event {
                Event::Change(change) => self.change(&change, out, &mut take)?,
                Event::Schema(table) => {
                    if self.outdated.remove(&table.name) {
                        json::write_event(Event::Truncate(table), out)?;
                        out.push(b'\n');
                    }
                    json::write_event(event, out)?;
                }
                Event::Inherit(_) | Event::Reshape(_) | Event::Truncate(_) => json::write_event(event, out)?,
                // Consumers keep their rows until the new copy begins.
                Event::Recopy(table) => {
                    self.outdated.insert(table.name.clone());
                    continue;
                }
                Event::Drop(table) => {
                    self.formats.remove(&table.name);
                    self.outdated.remove(&table.name);
                    json::write_event(event, out)?;
                }
                // The format has no line for it, and a strict consumer refuses an `op` that it does not know.
                Event::Copied(_) => continue,
                other => return Err(unwritable(&other)),
            }
            out.push(b'\n');
            if out.len() >= PIECE_BYTES {
                take(std::mem::replace(out, fresh()));
            }
        }
        take(std::mem::take(out));
        Ok(())
    }

    fn change(
        &mut self,
        change: &Change<'_>,
        out: &mut Vec<u8>,
        take: &mut impl FnMut(Vec<u8>),
    ) -> Result<()> {
        let is_current = |format: &Arc<TableFormat>| Arc::ptr_eq(&format.table, change.table);
        let format = match &mut self.last_format {
            Some(format) if is_current(format) => format,
            last => {
                if !self.formats.get(&change.table.name).is_some_and(is_current) {
                    let format = TableFormat {
                        table: Arc::clone(change.table),
                        changes: ChangeFormat::new(change.table),
                    };
                    self.formats.insert(change.table.name.clone(), Arc::new(format));
                }
                last.insert(Arc::clone(&self.formats[&change.table.name]))
            }
        };
        format.changes.begin(change.op, change.before, change.after, out, Some(take))?;
        if let Some(transaction) = change.transaction {
            out.extend_from_slice(self.transaction.of(transaction, &self.run)?);
        }
        out.push(b'}');
        Ok(())
    }
}
