//! Plimsoll's own format: the changelog's lines.

use std::sync::Arc;

use plimsoll_engine::{Result, Run, Table};
use plimsoll_kit::json::{self, ChangeFormat, TransactionFields};

use super::{Mark, RowChange, quoted};
use crate::state::Target;

pub(super) struct Own {
    table: Arc<Table>,
    changes: ChangeFormat,
    transaction: TransactionFields,
    /// `,"origin":"shop.t"` if it is merged, and the closing brace.
    end: String,
}

impl Own {
    pub(super) fn new(target: &Target, table: &Arc<Table>) -> Self {
        let origin = target.place.merge.map(|_| format!(r#","origin":{}"#, quoted(&target.place.origin)));
        let end = origin.unwrap_or_default() + "}";
        Self {
            table: Arc::clone(table),
            changes: ChangeFormat::new(table),
            transaction: TransactionFields::default(),
            end,
        }
    }

    pub(super) fn change(&mut self, change: &RowChange<'_>, run: &Run, out: &mut Vec<u8>) -> Result<()> {
        self.changes.begin(change.op, change.before, change.after, out, None)?;
        if let Some(transaction) = change.transaction {
            out.extend_from_slice(self.transaction.of(transaction, run)?);
        }
        out.extend_from_slice(self.end.as_bytes());
        Ok(())
    }

    pub(super) fn mark(&self, mark: Mark<'_>, out: &mut Vec<u8>) -> Result<()> {
        match mark {
            Mark::Schema => json::write_schema(&self.table, out)?,
            Mark::Inherit => json::write_inherited_schema(&self.table, out)?,
            Mark::Reshape(reshape) => json::write_reshaped_schema(reshape, out)?,
            Mark::Copied => json::begin_line("copied", &self.table, out),
            Mark::Truncate => json::begin_line("truncate", &self.table, out),
            Mark::Recopy => json::begin_line("recopy", &self.table, out),
            Mark::Drop => json::begin_line("drop", &self.table, out),
        }
        // A schema comes as a whole object, which is opened again for the origin.
        out.pop_if(|last| *last == b'}');
        out.extend_from_slice(self.end.as_bytes());
        Ok(())
    }
}
