//! Plimsoll's own format: the changelog's lines.

use std::sync::Arc;

use plimsoll_engine::{Op, Result, Run, Table};
use plimsoll_kit::json::{self, RowFormat, TransactionFields};

use super::{Mark, Reason, RowChange, quoted, unknown};
use crate::state::Target;

pub(super) struct Own {
    table: Arc<Table>,
    /// `,"table":"shop.t"`
    name: String,
    /// `,"origin":"shop.t"` if it is merged.
    origin: String,
    rows: RowFormat,
    transaction: TransactionFields,
}

impl Own {
    pub(super) fn new(target: &Target, table: &Arc<Table>) -> Self {
        let origin = target.place.merge.map(|_| format!(r#","origin":{}"#, quoted(&target.place.origin)));
        Self {
            table: Arc::clone(table),
            name: format!(r#","table":{}"#, quoted(&table.name.to_string())),
            origin: origin.unwrap_or_default(),
            rows: RowFormat::new(table),
            transaction: TransactionFields::default(),
        }
    }

    pub(super) fn change(
        &mut self,
        change: &RowChange<'_>,
        run: &Run,
        out: &mut Vec<u8>,
    ) -> Result<(), Reason> {
        let reason = |error: plimsoll_engine::Error| error.cause().to_owned();
        let op = match change.op {
            Op::Read => "read",
            Op::Insert => "insert",
            Op::Update => "update",
            Op::Delete => "delete",
            other => return Err(unknown(&other)),
        };
        self.begin(op, out);
        for (lead, row) in [(r#","before":"#, change.before), (r#","after":"#, change.after)] {
            if let Some(row) = row {
                out.extend_from_slice(lead.as_bytes());
                self.rows.write(row, out).map_err(reason)?;
            }
        }
        if let Some(transaction) = change.transaction {
            out.extend_from_slice(self.transaction.of(transaction, run).map_err(reason)?);
        }
        self.end(out);
        Ok(())
    }

    pub(super) fn mark(&self, mark: Mark<'_>, out: &mut Vec<u8>) -> Result<()> {
        match mark {
            Mark::Schema => json::write_schema(&self.table, out)?,
            Mark::Inherit => json::write_inherited_schema(&self.table, out)?,
            Mark::Reshape(reshape) => json::write_reshaped_schema(reshape, out)?,
            Mark::Copied => self.begin("copied", out),
            Mark::Truncate => self.begin("truncate", out),
            Mark::Recopy => self.begin("recopy", out),
            Mark::Drop => self.begin("drop", out),
        }
        // A schema comes as a whole object, which is opened again for the origin.
        out.pop_if(|last| *last == b'}');
        self.end(out);
        Ok(())
    }

    #[inline]
    fn begin(&self, op: &str, out: &mut Vec<u8>) {
        for piece in [r#"{"op":""#, op, "\"", &self.name] {
            out.extend_from_slice(piece.as_bytes());
        }
    }

    #[inline]
    fn end(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.origin.as_bytes());
        out.push(b'}');
    }
}
