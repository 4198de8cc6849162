//! One row event, from the task that reads the binlog to the engine's task.
//!
//! A row event has no column names, signs or character sets. Decoding it needs a **layout**: the table's schema, with how to read each
//! column. Only the engine knows which schema is in force at the event's position, since it applies the DDL in the stream.
//!
//! So that the two tasks share the work, the reading task guesses. It decodes a small event at once, with the table's newest layout.
//! The engine later asks for the event's changes, and gives the right layout. If the guess was wrong, as just after an ALTER, the
//! event is decoded again from its bytes.

use std::sync::{Arc, Mutex, PoisonError};

use plimsoll_engine::Result;
use plimsoll_engine::source::Changes;

use super::rows::{RawRows, decode, flag};
use super::spool::spill_error;
use super::stale_images::TouchedRows;
use crate::types::{Layout, Registry};

/// A larger event is not decoded early, since it would wait in memory both as bytes and as changes.
const PREDECODE_MAX_BYTES: usize = 64 << 10;

/// One row event of a captured table, on its way to the machine.
#[derive(Debug)]
pub struct RowEvent {
    pub(crate) raw: RawRows,
    predecoded: Option<(Arc<Layout>, Changes)>,
    lacks_columns: bool,
    /// The rows that its statement has changed so far, if its own rows may need [correcting](super::stale_images).
    touched: Option<Arc<Mutex<TouchedRows>>>,
}

impl RowEvent {
    pub(super) fn new(raw: RawRows, registry: &Registry, touched: Option<Arc<Mutex<TouchedRows>>>) -> Self {
        let layout = registry.find(&raw.map.name).filter(|_| raw.body.len() <= PREDECODE_MAX_BYTES);
        Self { touched, ..Self::decoded_under(layout, raw) }
    }

    /// An error is dropped here. If the layout was the right one, [`changes`](Self::changes) meets it again.
    fn decoded_under(layout: Option<Arc<Layout>>, raw: RawRows) -> Self {
        let predecoded =
            layout.and_then(|layout| decode(&layout, &raw).ok().map(|changes| (layout, changes)));
        Self { lacks_columns: raw.lacks_columns(), raw, predecoded, touched: None }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.raw.body.len() + self.predecoded.as_ref().map_or(0, |(_, changes)| changes.size_bytes())
    }

    pub(crate) fn may_cascade(&self, can_log_cascades: impl FnOnce() -> bool) -> bool {
        super::cascades::are_unlogged(self.raw.kind, &self.raw.body, can_log_cascades)
    }

    /// Why the event lacks values that its table's newest layout needs, if it does.
    pub(crate) fn why_partial(&self, registry: &Registry) -> Option<String> {
        let layout = self.lacks_columns.then(|| registry.find(&self.raw.map.name))??;
        self.raw.why_partial(&layout)
    }

    /// Call once for each event of a table, in their order.
    pub(crate) fn changes(&self, layout: &Arc<Layout>) -> Result<Changes> {
        let changes = match &self.predecoded {
            Some((used, changes)) if Arc::ptr_eq(used, layout) => changes.clone(),
            _ => decode(layout, &self.raw)?,
        };
        let (Some(touched), Some(maybe_stale), true) =
            (&self.touched, self.raw.maybe_stale, layout.has_foreign_keys)
        else {
            return Ok(changes);
        };
        let mut touched = touched.lock().unwrap_or_else(PoisonError::into_inner);
        let is_cascade = flag::has(&self.raw.body, flag::NO_CHECKS);
        touched.correct(&layout.table, &changes, maybe_stale, is_cascade).map_err(spill_error)
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::Value;

    use super::super::kind;
    use super::super::table_map::{Encoding, TableMap};
    use super::*;

    #[test]
    fn rows_decoded_under_another_layout_are_decoded_again() {
        let [signed, unsigned] = ["tinyint", "tinyint unsigned"].map(|kind| Arc::new(Layout::of(&[kind])));
        let name = Arc::new(signed.table.name.clone());
        let map =
            Arc::new(TableMap { name, columns: Some(vec![Encoding::Int(1)]), may_end_in_row_id: false });
        let body = [&[0; 8][..], &[1, 1, 0, 0xff]].concat();
        let event = RowEvent::decoded_under(
            Some(Arc::clone(&signed)),
            RawRows { map, kind: kind::WRITE_ROWS_V1, body: body.into(), maybe_stale: None },
        );
        for (layout, wanted) in [(signed, Value::Int(-1)), (unsigned, Value::UInt(255))] {
            let changes = event.changes(&layout).unwrap();
            assert_eq!(changes.iter().next().unwrap().after.unwrap().get(0), Some(wanted));
        }
    }
}
