//! Works out the low mark: the newest position up to which every transaction is proved visible to a SELECT.
//!
//! The server logs a transaction, and streams it, before a SELECT can see it. A binlog position alone therefore
//! proves nothing.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::mask::Mask;
use crate::Position;
use crate::source::Proof;

/// Only the last few transactions can be invisible, so forgetting older ones at most delays a proof.
const RECENT_MAX: usize = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Visibility {
    low_mark: Position,
    /// The start and end of each transaction that the stream has begun since the low mark.
    recent: VecDeque<(Position, Position)>,
    /// A proof that waits until a later one shows its named transactions to be executed.
    waiting: Option<Proof>,
    /// The proof in force, as its end and its count of unnamed transactions. It proves more as the stream nears
    /// that end.
    in_force: Option<(Position, u64)>,
    /// The end of the binlog by the newest proof.
    end: Position,
    asking: bool,
}

impl Visibility {
    pub(crate) fn low_mark(&self) -> Position {
        self.low_mark
    }

    pub(crate) fn take_transaction(&mut self, start: Position, end: Position) {
        if self.recent.len() == RECENT_MAX {
            self.recent.pop_front();
        }
        self.recent.push_back((start, end));
        self.advance();
    }

    /// Whether to ask for a proof, with the stream at `position` and its changes known up to `horizon`.
    pub(crate) fn want_proof(&mut self, position: Position, horizon: Position) -> bool {
        // While the stream is short of the last proof's end, that proof has more to give.
        let used_up = position >= self.end || self.waiting.is_some();
        let want = !self.asking && used_up && self.low_mark < horizon;
        self.asking |= want;
        want
    }

    pub(crate) fn take_proof(&mut self, proof: Proof) {
        assert!(std::mem::take(&mut self.asking), "the proof was asked for");
        self.end = proof.end;
        if let Some(mut older) = self.waiting.take() {
            older.named.retain(|gtid| proof.named.contains(gtid));
            self.offer(older);
        }
        // An older proof that still waits keeps its place. On a busy server the newest would wait for ever.
        if self.waiting.is_none() {
            self.offer(proof);
        }
    }

    /// Whether more than `limit_bytes` of binlog, or the rest of a file, lie ahead of the stream.
    pub(crate) fn is_far_behind(&self, position: Position, limit_bytes: u64) -> bool {
        self.end > Position::new(position.file, position.offset.saturating_add(limit_bytes))
    }

    pub(crate) fn mask(&mut self, mask: &mut impl Mask) {
        self.waiting.iter_mut().flat_map(|proof| &mut proof.named).for_each(|name| mask.text(name));
    }

    fn offer(&mut self, proof: Proof) {
        if proof.named.is_empty() {
            self.in_force = Some((proof.end, proof.unnamed));
            self.advance();
        } else {
            self.waiting = Some(proof);
        }
    }

    fn advance(&mut self) {
        let Some((proof_end, unnamed)) = self.in_force else { return };
        let proved = if unnamed == 0 {
            Some(proof_end)
        } else {
            // Transactions not yet streamed can only push the unproved ones further on.
            let seen = self.recent.partition_point(|(_, end)| *end <= proof_end);
            let first_unproved = usize::try_from(unnamed).ok().and_then(|unnamed| seen.checked_sub(unnamed));
            first_unproved.map(|index| self.recent[index].0)
        };
        self.low_mark = self.low_mark.max(proved.unwrap_or_default());
        let visible = self.recent.partition_point(|(_, end)| *end <= self.low_mark);
        self.recent.drain(..visible);
    }
}
