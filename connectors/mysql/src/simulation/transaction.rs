//! A transaction as its client ran it, which is the same on every server that has it.

use std::ops::Range;

use plimsoll_engine::Op;

/// The database of the captured table `t`. Any other is not captured.
pub(super) const CAPTURED: char = 'd';

#[derive(Debug)]
pub(super) struct Transaction {
    /// No other has it, even if a GTID is given out twice.
    pub(super) id: usize,
    pub(super) gtid: Option<Gtid>,
    /// The node on which it ran, and that node's `server_id`.
    pub(super) node: usize,
    pub(super) server_id: u32,
    pub(super) unix_seconds: u32,
    pub(super) body: Body,
    /// What it does to the captured table. Those of an XA transaction are with its commit.
    pub(super) effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gtid {
    /// It is 0 on MySQL.
    pub(super) domain: u32,
    /// On MySQL, each byte of the server's UUID.
    pub(super) server_id: u32,
    pub(super) number: u64,
}

/// An XA transaction's id is one letter.
#[derive(Clone, Debug)]
pub(super) enum Body {
    Plain(Vec<Step>),
    /// A write to a MyISAM table.
    NonTransactional(Write),
    XaPrepare(u8, Vec<Step>),
    XaOnePhase(u8, Vec<Step>),
    XaCommit(u8),
    XaRollback(u8),
    Truncate,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Write(Write),
    Savepoint(char),
    RollbackTo(char),
}

/// One statement on `t (id INT PRIMARY KEY, v VARBINARY(2000) NOT NULL)`.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub(super) database: char,
    pub(super) op: Op,
    /// Each row is logged in an event of its own.
    pub(super) ids: Range<i32>,
    pub(super) length: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// With the id and the text of each image.
    Row(Op, Vec<(i64, String)>),
    Truncate,
    /// Only a job gives this: every table is to be read again.
    Reread,
}

impl Write {
    /// The text in each image of a row.
    pub(super) fn values(&self) -> Vec<String> {
        let letters = if self.op == Op::Update { &["a", "b"][..] } else { &["a"] };
        letters.iter().map(|letter| letter.repeat(self.length)).collect()
    }

    /// MariaDB logs it, and leaves it out of a dump.
    pub(super) fn sql(&self) -> String {
        let Self { database, length, ids: Range { start: id, .. }, .. } = self;
        match self.op {
            Op::Insert => format!("INSERT INTO {database}.t VALUES ({id}, REPEAT('a', {length}))"),
            Op::Update => format!("UPDATE {database}.t SET v = REPEAT('b', {length}) WHERE id = {id}"),
            _ => format!("DELETE FROM {database}.t WHERE id = {id}"),
        }
    }
}

/// What is left of these steps at their commit.
pub(super) fn effects(steps: &[Step]) -> Vec<Effect> {
    let mut effects = Vec::new();
    // From the last step back, a rollback hides all up to the nearest savepoint of its name.
    let mut undone_until = None;
    for step in steps.iter().rev() {
        match (step, undone_until) {
            (Step::RollbackTo(name), None) => undone_until = Some(name),
            (Step::Savepoint(name), Some(wanted)) if name.eq_ignore_ascii_case(wanted) => undone_until = None,
            (Step::Write(write), None) if write.database == CAPTURED => {
                let images = |id: i32| write.values().into_iter().map(|value| (id.into(), value)).collect();
                effects.extend(write.ids.clone().rev().map(|id| Effect::Row(write.op, images(id))));
            }
            _ => {}
        }
    }
    effects.reverse();
    effects
}
