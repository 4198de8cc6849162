//! Plimsoll's own format: the changelog's lines.

use plimsoll_engine::{Event, Result, Table};
use plimsoll_kit::json::{self, ChangeFormat, TransactionFields};

use super::{Buffer, RowChange, quoted};
use crate::state::Target;

pub(super) struct Own {
    changes: ChangeFormat,
    transaction: TransactionFields,
    /// `,"origin":"shop.t"` if it is merged, and the closing brace.
    end: String,
}

impl Own {
    pub(super) fn new(target: &Target, table: &Table) -> Self {
        let origin = target.place.merge.map(|_| format!(r#","origin":{}"#, quoted(&target.place.origin)));
        let end = origin.unwrap_or_default() + "}";
        Self { changes: ChangeFormat::new(table), transaction: TransactionFields::default(), end }
    }

    pub(super) fn change(&mut self, change: &RowChange<'_>, buffer: &mut Buffer) -> Result<()> {
        let Buffer { run, value: out, .. } = buffer;
        self.changes.begin(change.op, change.before, change.after, out, None)?;
        if let Some(transaction) = change.transaction {
            out.extend_from_slice(self.transaction.of(transaction, run)?);
        }
        out.extend_from_slice(self.end.as_bytes());
        Ok(())
    }

    pub(super) fn mark(&self, mark: Event<'_>, out: &mut Vec<u8>) -> Result<()> {
        json::write_event(mark, out)?;
        // The object is opened again for the origin.
        out.pop();
        out.extend_from_slice(self.end.as_bytes());
        Ok(())
    }
}
