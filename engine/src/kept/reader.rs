//! Reads a table for a [fill](super::fill): in chunks, or if it has no key in snapshots.
//!
//! Such a table is a count for each row. The snapshot's counts hold for every row that was not changed between its marks, and the
//! stream adds to them from there on. The few others are counted in another snapshot.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::cascade::Task;
use super::fill::Fill;
use super::graph::NodeId;
use super::rows::{KeptRows, Yield};
use crate::machine::{ChunkId, CopyId, Input, Limits, Refusable, Request, Splitter, Visibility, disorder};
use crate::source::{Action, Changes, KeyRange, Window};
use crate::{Error, Position, Result, Table};

pub(super) struct Reader {
    limits: Limits,
    pub(super) visibility: Visibility,
    turn: Option<Turn>,
    turns: u64,
    /// How many chunks the source is reading, and whether it is asked about a snapshot, for turns that have ended too.
    reading: usize,
    is_reading_snapshot: bool,
}

struct Turn {
    id: CopyId,
    table: Arc<Table>,
    /// The first request that the source refused, and its high mark.
    refusal: Option<(Error, Position)>,
    how: How,
}

enum How {
    Chunks { splitter: Splitter, chunks: BTreeMap<u64, InFlight>, serial: u64, row_bytes: usize },
    Snapshots { missed: u32, low: Position, phase: SnapshotPhase },
}

struct InFlight {
    range: KeyRange,
    low: Position,
    read: Option<(Changes, Position)>,
}

enum SnapshotPhase {
    Idle,
    Opening,
    Opened(Window),
    /// With the only rows that it counts, if not all, and the answer to the last request for a page.
    Counting {
        wanted: Option<BTreeSet<Vec<u8>>>,
        page: Option<Option<Changes>>,
    },
}

impl Reader {
    pub(super) fn new(limits: Limits) -> Self {
        Self {
            limits,
            visibility: Visibility::default(),
            turn: None,
            turns: 0,
            reading: 0,
            is_reading_snapshot: false,
        }
    }

    /// Drops what is being read.
    pub(super) fn cancel(&mut self) {
        self.turn = None;
    }

    fn phase(&self) -> Option<&SnapshotPhase> {
        if let How::Snapshots { phase, .. } = &self.turn.as_ref()?.how { Some(phase) } else { None }
    }

    pub(super) fn needs_snapshot(&self) -> bool {
        self.phase().is_some_and(|phase| !matches!(phase, SnapshotPhase::Idle))
    }

    /// A cascade that updates rows spoils their counts, so none is let in where those are common.
    pub(super) fn holds_stream(&self) -> bool {
        let nulls = |turn: &Turn| turn.table.foreign_keys.iter().any(|key| key.on_delete == Action::SetNull);
        matches!(self.phase(), Some(SnapshotPhase::Counting { .. })) && self.turn.as_ref().is_some_and(nulls)
    }

    /// The next request, with the stream at `position` and its changes known up to `horizon`.
    pub(super) fn poll(
        &mut self,
        rows: &KeptRows<'_>,
        fill: &mut Fill,
        position: Position,
        horizon: Position,
    ) -> Option<Request> {
        if self.visibility.want_proof(position, horizon) {
            return Some(Request::Prove);
        }
        let low_mark = self.visibility.low_mark();
        let needed = match self.turn.as_ref().map(|turn| &turn.how) {
            Some(How::Chunks { chunks, .. }) => chunks.values().map(|chunk| chunk.low).min(),
            Some(How::Snapshots { low, .. }) if self.needs_snapshot() => Some(*low),
            _ => None,
        };
        fill.recent.forget(needed.map_or(low_mark, |needed| needed.min(low_mark)));
        if self.turn.is_none() && !self.is_reading_snapshot {
            let (node, ranges) = fill.unread()?;
            let table = Arc::clone(rows.schema(node));
            let how = match table.is_keyless() {
                true => How::Snapshots { missed: 0, low: low_mark, phase: SnapshotPhase::Idle },
                false => How::Chunks {
                    splitter: Splitter::new(ranges.gaps()),
                    chunks: BTreeMap::new(),
                    serial: 0,
                    row_bytes: 0,
                },
            };
            self.turns += 1;
            self.turn =
                Some(Turn { id: CopyId { table: node, turn: self.turns }, table, refusal: None, how });
        }
        let Turn { id: copy, table, how, .. } = self.turn.as_mut().filter(|turn| turn.refusal.is_none())?;
        let may_select = low_mark >= fill.recent.floor
            && !self.visibility.is_far_behind(position, self.limits.far_behind_bytes);
        match how {
            How::Snapshots { phase: SnapshotPhase::Counting { page: None, .. }, .. } => {
                (!std::mem::replace(&mut self.is_reading_snapshot, true)).then_some(Request::Page)
            }
            _ if !may_select => None,
            How::Snapshots { missed, low, phase: phase @ SnapshotPhase::Idle } => {
                *low = low_mark;
                *phase = SnapshotPhase::Opening;
                self.is_reading_snapshot = true;
                Some(Request::OpenSnapshot { table: Arc::clone(table), missed: *missed })
            }
            How::Snapshots { .. } => None,
            How::Chunks { splitter, chunks, serial, row_bytes } => {
                let waiting = chunks.values().filter(|chunk| chunk.read.is_some()).count();
                let has_room = self.limits.may_read(self.reading, waiting, *row_bytes)
                    && !Limits::awaits_row_size(self.reading, *row_bytes > 0);
                let readers = self.limits.readers;
                let chunk_rows = self.limits.rows_for(*row_bytes);
                if let Some(range) = has_room.then(|| splitter.next_chunk()).flatten() {
                    *serial += 1;
                    self.reading += 1;
                    chunks.insert(*serial, InFlight { range: range.clone(), low: low_mark, read: None });
                    let id = ChunkId { copy: *copy, serial: *serial };
                    return Some(Request::Read { id, table: Arc::clone(table), range, rows: chunk_rows });
                }
                Some(Request::Cut {
                    range: splitter.poll_cut(readers)?,
                    copy: *copy,
                    table: Arc::clone(table),
                    rows: chunk_rows,
                })
            }
        }
    }

    /// Takes the answer to a request.
    pub(super) fn take(&mut self, input: Input) -> Result<()> {
        let copy = match &input {
            Input::Chunk { id, .. } | Input::Refused { of: Refusable::Read(id), .. } => {
                self.reading -= 1;
                Some(id.copy)
            }
            Input::Cuts { copy, .. } | Input::Refused { of: Refusable::Cut(copy), .. } => Some(*copy),
            Input::Proof(proof) => {
                self.visibility.take_proof(proof.clone());
                return Ok(());
            }
            // No turn begins while one of these is awaited.
            _ => {
                self.is_reading_snapshot = false;
                None
            }
        };
        let Some(turn) = self.turn.as_mut().filter(|turn| copy.is_none_or(|copy| copy == turn.id)) else {
            return Ok(());
        };
        match (input, &mut turn.how) {
            (Input::Refused { error, high, .. }, _) => drop(turn.refusal.get_or_insert((error, high))),
            (Input::Cuts { bounds, .. }, How::Chunks { splitter, .. }) => {
                splitter.take_cuts(bounds).ok_or_else(|| disorder(&turn.table))?
            }
            (Input::Chunk { id, chunk }, How::Chunks { splitter, chunks, row_bytes, .. }) => {
                *row_bytes = chunk.rows.size_bytes().checked_div(chunk.rows.len()).unwrap_or(*row_bytes);
                let own = chunks.get_mut(&id.serial).expect("the chunk was asked for");
                if let Some(bound) = chunk.rest {
                    let Some((read, rest)) = own.range.split(bound) else {
                        turn.refusal.get_or_insert((disorder(&turn.table), chunk.high));
                        return Ok(());
                    };
                    own.range = read;
                    splitter.put_back(rest);
                }
                own.read = Some((chunk.rows, chunk.high));
            }
            (Input::Window(window), How::Snapshots { phase, .. }) => *phase = SnapshotPhase::Opened(window),
            (Input::Page(rows), How::Snapshots { phase: SnapshotPhase::Counting { page, .. }, .. }) => {
                *page = Some(rows)
            }
            _ => unreachable!("it is given only the answers to its requests"),
        }
        Ok(())
    }

    /// Takes one thing that has been read into the rows, with the stream between transactions. Returns whether there was any.
    pub(super) fn merge(
        &mut self,
        rows: &mut KeptRows<'_>,
        fill: &mut Fill,
        position: Position,
        next: &mut Vec<Task>,
    ) -> Result<bool> {
        let Some((turn, (node, _))) = self.turn.as_mut().zip(fill.unread()) else { return Ok(false) };
        if let Some((error, high)) = &turn.refusal {
            // DDL that explained it would have ended this turn.
            return if *high <= position { Err(error.clone()) } else { Ok(false) };
        }
        let is_merged = match &mut turn.how {
            How::Chunks { splitter, chunks, .. } => {
                let Some(oldest) = chunks.first_entry() else { return Ok(false) };
                let Some((read, _)) = oldest.get().read.as_ref().filter(|(_, high)| *high <= position) else {
                    return Ok(false);
                };
                let Some(read) = matched(rows, node, read) else { return Ok(true) };
                let InFlight { range, low, .. } = oldest.remove();
                if low >= fill.recent.floor && fill.take_chunk(rows, node, &read, low, next)? {
                    fill.count_read(node, range);
                } else {
                    splitter.put_back(range);
                }
                rows.matcher.trim();
                true
            }
            How::Snapshots { missed, low, phase } => count(rows, fill, node, (missed, low, phase), position)?,
        };
        if fill.unread().is_none_or(|(unread, _)| unread != node) {
            self.turn = None;
        }
        Ok(is_merged)
    }
}

/// The rows as they are kept, unless the server must first be asked to match them.
pub(super) fn matched(rows: &mut KeptRows<'_>, node: NodeId, read: &Changes) -> Option<Changes> {
    if let Some(unmatched) = rows.check(node, || read.iter().filter_map(|record| record.after)) {
        rows.yields.push_back(Yield::Ask(unmatched));
        return None;
    }
    Some(rows.tables[node].as_ref().expect("it is being filled").narrow(read.clone()))
}

/// Moves on with a table that has no key, and returns whether it could.
fn count(
    rows: &mut KeptRows<'_>,
    fill: &mut Fill,
    node: NodeId,
    (missed, low, phase): (&mut u32, &mut Position, &mut SnapshotPhase),
    position: Position,
) -> Result<bool> {
    match phase {
        SnapshotPhase::Opened(window) if window.high <= position => {
            *missed = missed.saturating_add(1);
            *low = window.low.max(*low);
            if !window.opened || *low < fill.recent.floor {
                *phase = SnapshotPhase::Idle;
                return Ok(true);
            }
            let wanted = fill.uncounted.take().map(|(_, keys)| keys);
            let changed = fill.recent.rows_of(rows.tables[node].as_ref().expect("it is being filled"), *low);
            let uncounted = changed.filter(|key| wanted.as_ref().is_none_or(|wanted| wanted.contains(*key)));
            fill.uncounted = Some((node, uncounted.cloned().collect()));
            *phase = SnapshotPhase::Counting { wanted, page: None };
        }
        // It has lost track of the cascades since the snapshot.
        SnapshotPhase::Counting { .. } if *low < fill.recent.floor => rows.discard(node)?,
        SnapshotPhase::Counting { page: Some(None), .. } => {
            if fill.uncounted.as_ref().is_none_or(|(_, keys)| keys.is_empty()) {
                fill.count_read(node, KeyRange::default());
            }
            *phase = SnapshotPhase::Idle;
        }
        SnapshotPhase::Counting { wanted, page: page @ Some(Some(_)) } => {
            let read = page.iter().flatten().next().expect("it has a page");
            let Some(read) = matched(rows, node, read) else { return Ok(true) };
            for row in read.iter().filter_map(|record| record.after) {
                let is_gone = fill.may_be_stale(rows, node, row, *low);
                let Some((table, ledger, matcher)) = rows.open(node) else { break };
                let key = table.row_key(row);
                let is_counted = wanted.as_ref().is_none_or(|wanted| wanted.contains(&key))
                    && fill.uncounted.as_ref().is_some_and(|(_, keys)| !keys.contains(&key));
                if is_counted && !is_gone {
                    table.add(ledger, matcher, row, 1)?;
                }
            }
            rows.matcher.trim();
            *page = None;
        }
        _ => return Ok(false),
    }
    Ok(true)
}
