//! Finds the logged changes that a cascade has **overtaken**: it has deleted or changed the row since the statement read it. A DELETE
//! from a parent and its children logs each child so.
//!
//! Exact rows show that by themselves, since the change does not fit them. A fill or a verification may lack the row anyway. So
//! those note each value that a cascade reaches, on the disk, since one transaction may have any number.

use super::graph::{LinkId, NodeId};
use super::rows::KeptRows;
use super::table::Note;
use crate::source::Record;
use crate::{Position, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Overtaken {
    /// It is the delete of a row that is gone, or was not known.
    Repeat,
    /// What it has done to the row cannot be told.
    Uncertain,
}

/// The notes of the open transaction.
#[derive(Debug, Default)]
pub(super) struct Overtaking {
    end: Position,
    has_notes: bool,
}

impl Overtaking {
    pub(super) fn in_transaction(end: Position) -> Self {
        Self { end, has_notes: false }
    }

    fn note(&self) -> Vec<u8> {
        [&self.end.file.to_le_bytes()[..], &self.end.offset.to_le_bytes()].concat()
    }
}

/// Notes that no child of `link` has the value `matched` any more, and that some may have been `moved_to` another.
pub(super) fn note_cascade(
    rows: &mut KeptRows<'_>,
    link: LinkId,
    matched: &[u8],
    moved_to: Option<&[u8]>,
) -> Result<()> {
    rows.overtaking.has_notes = true;
    let note = rows.overtaking.note();
    for (matched, note) in
        [(matched, Some(&*note))].into_iter().chain(moved_to.map(|matched| (matched, None)))
    {
        if let Some((key, ledger)) = rows.note_key(Note::Cascaded, link, matched).zip(rows.ledger.as_mut()) {
            // No mark is inside a transaction, so an undo need not bring an earlier note back.
            ledger.set(&key, None, note)?;
        }
    }
    Ok(())
}

/// Whether the before-image of a logged change is not the row held, and has a value that was noted.
pub(super) fn check(rows: &mut KeptRows<'_>, node: NodeId, record: Record<'_>) -> Result<Option<Overtaken>> {
    let Some(before) = record.before.filter(|_| rows.overtaking.has_notes) else { return Ok(None) };
    let note = rows.overtaking.note();
    let keys = Vec::from_iter(rows.graph.nodes[node].parents.iter().filter_map(|&link| {
        let matched = rows.matcher.key(rows.schema(node), &rows.graph.links[link].key.columns, before)?;
        rows.note_key(Note::Cascaded, link, &matched)
    }));
    let Some((table, ledger, _)) = rows.open(node) else { return Ok(None) };
    for key in keys {
        if ledger.get(&key)?.as_ref() != Some(&note) {
            continue;
        }
        return Ok(match table.held(ledger, before)? {
            Some(held) if held == before.as_bytes() => None,
            None if record.after.is_none() => Some(Overtaken::Repeat),
            _ => Some(Overtaken::Uncertain),
        });
    }
    Ok(None)
}
