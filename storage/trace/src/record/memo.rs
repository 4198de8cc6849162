//! Keeps the stand-ins of an input's rows until those come out of the machine, so that each row is digested once.

use std::collections::VecDeque;

use plimsoll_engine::Row;
use plimsoll_engine::machine::Mask;
use plimsoll_engine::source::Changes;

use crate::stand_in::Reduce;

/// Rows that the machine holds, oldest first, each with its stand-ins. The machine passes most buffers on as they are.
#[derive(Debug, Default)]
pub(super) struct Memo(VecDeque<(Changes, Changes)>);

impl Memo {
    /// The mask for an input.
    pub(super) fn keeping(&mut self, reduce: Reduce) -> impl Mask {
        // Rows that went into a tail, or were rewritten, never come out in this buffer.
        while self.0.back().is_some_and(|(whole, _)| !whole.is_shared()) {
            self.0.pop_back();
        }
        Memoised { memo: self, reduce, keeps: true }
    }

    /// The mask for an output.
    pub(super) fn recalling(&mut self, reduce: Reduce) -> impl Mask {
        self.0.retain(|(whole, _)| whole.is_shared());
        Memoised { memo: self, reduce, keeps: false }
    }
}

struct Memoised<'a> {
    memo: &'a mut Memo,
    reduce: Reduce,
    keeps: bool,
}

impl Mask for Memoised<'_> {
    fn row(&mut self, row: Row<'_>, watched: &[usize], out: &mut Vec<u8>) {
        self.reduce.row(row, watched, out);
    }

    fn changes(&mut self, changes: &mut Changes, watched: &[usize]) {
        let kept = &mut self.memo.0;
        if self.keeps {
            let whole = changes.clone();
            self.reduce.changes(changes, watched);
            return kept.push_back((whole, changes.clone()));
        }
        match kept.iter().position(|(whole, _)| whole.shares_with(changes)).and_then(|at| kept.remove(at)) {
            Some((_, reduced)) => *changes = reduced,
            None => self.reduce.changes(changes, watched),
        }
    }
}

#[cfg(test)]
mod tests {
    use plimsoll_engine::source::ChangesWriter;
    use plimsoll_engine::{Op, Value};

    use super::*;

    fn inserted(id: i64) -> Changes {
        let mut changes = ChangesWriter::default();
        changes.start(Op::Insert);
        changes.image(|row| [Value::Int(id), Value::Text("a value")].map(|value| row.push(value)));
        changes.finish()
    }

    #[test]
    fn rows_are_kept_only_while_the_machine_holds_them() {
        let mut memo = Memo::default();
        let held = inserted(0);
        let mut reduced = held.clone();
        memo.keeping(Reduce::Whole([1; 4])).changes(&mut reduced, &[0]);
        (1..100).for_each(|id| memo.keeping(Reduce::Whole([1; 4])).changes(&mut inserted(id), &[0]));
        assert_eq!(memo.0.len(), 2);

        // Another secret shows whether they are digested again.
        let mut recalled = held.clone();
        let mut equal = inserted(0);
        memo.recalling(Reduce::Whole([2; 4])).changes(&mut equal, &[0]);
        memo.recalling(Reduce::Whole([2; 4])).changes(&mut recalled, &[0]);
        assert!(recalled == reduced && equal != reduced && memo.0.is_empty());
    }
}
