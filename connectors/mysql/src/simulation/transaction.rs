//! A transaction as its client ran it, which is the same on every server that has it.

use std::ops::Range;

use plimsoll_engine::Op;

use super::ddl::Ddl;
use super::dialect::Dialect;

/// The database of the captured table `t`. Any other is not captured.
pub(super) const CAPTURED: char = 'd';
/// The names of savepoints, each with the ways in which a client may write it again.
pub(super) const SAVEPOINTS: [&[&str]; 4] = [&["s", "S"], &["t", "T"], &["u"], &["éé", "ÉÉ", "ee"]];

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
    /// On MySQL it stands for a [`tag`].
    pub(super) domain: u32,
    /// On MySQL, each byte of the server's UUID.
    pub(super) server_id: u32,
    pub(super) number: u64,
}

/// The tag of a MySQL GTID in this domain. The first has none.
pub(super) fn tag(domain: u32) -> String {
    if domain == 0 { String::new() } else { format!("t{domain}") }
}

/// An XA transaction's id is one letter.
#[derive(Clone, Debug)]
pub(super) enum Body {
    Plain(Vec<Step>),
    /// A write to a MyISAM table.
    NonTransactional(Write),
    /// It is logged because one of its statements has written to a MyISAM table.
    RolledBack(Vec<Step>),
    XaPrepare(u8, Vec<Step>),
    XaOnePhase(u8, Vec<Step>),
    XaCommit(u8),
    XaRollback(u8),
    Ddl(Ddl),
    Flawed(Flaw, Write),
}

/// Why no job can tell what a transaction did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    /// Only an incident is logged.
    Incident,
    UnknownEvent,
    NoTableMap,
    /// It rolls back to a name that, depending on accents, may be that of either of two savepoints.
    RivalSavepoints,
    /// Its table map shows a change to the table that was not logged.
    OtherColumns,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Write(Write),
    /// An INSERT into this database's table, which is logged as a statement.
    Statement(char),
    /// The same for LOAD DATA.
    Load(char),
    /// A statement on MySQL 9.6 whose own cascade reaches its rows first. It still logs them as it had read them, with the
    /// value `a`. The cascade deletes them or sets `b`, and the statement deletes them or sets `c`.
    Cascade {
        ids: Range<i32>,
        cascade: Op,
        statement: Op,
    },
    /// An event of a type that only its server knows, flagged as one to skip.
    Ignorable,
    Savepoint(&'static str),
    RollbackTo(&'static str),
}

/// One statement on `t (id INT PRIMARY KEY, v VARBINARY(2000) NOT NULL)`.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub(super) database: char,
    pub(super) op: Op,
    /// Each row is logged in an event of its own.
    pub(super) ids: Range<i32>,
    pub(super) length: usize,
    pub(super) form: Form,
    /// The size of a comment in its text. MySQL logs the text only of one that has a comment.
    pub(super) comment_bytes: usize,
}

/// How a statement's rows are logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Full,
    /// Under `binlog_row_image = MINIMAL`.
    Minimal,
    /// Without their cascades, also by a server that logs those of its own writes.
    WithoutCascades,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Effect {
    /// With the id and the text of each image.
    Row(Op, Vec<(i64, String)>),
    /// The last row may have caused cascades that are not logged.
    MayCascade,
    /// A row that is logged without some of its values.
    PartialRow,
    /// Statements may have changed the table.
    UnloggedWrite,
    Truncate,
    /// With its text.
    Alter(String),
    /// Another table has taken its name.
    Replace,
    /// Only a job gives this: the table is to be compared with the catalog.
    CheckSwap,
    /// Only a job gives this: every table is to be read again.
    Reread,
    /// No job gives this, since each must stop before it.
    Unknown,
}

impl Flaw {
    pub(super) const ALL: [Self; 5] =
        [Self::Incident, Self::UnknownEvent, Self::NoTableMap, Self::RivalSavepoints, Self::OtherColumns];

    /// What a job says as it stops.
    pub(super) fn words(self) -> &'static str {
        match self {
            Self::Incident => "logged an incident",
            Self::UnknownEvent => "which is not known",
            Self::NoTableMap => "is malformed",
            Self::RivalSavepoints => "cannot be found for sure",
            Self::OtherColumns => "differs from its schema",
        }
    }
}

impl Write {
    pub(super) fn new(database: char, op: Op, ids: Range<i32>, length: usize) -> Self {
        Self { database, op, ids, length, form: Form::Full, comment_bytes: 0 }
    }

    /// The text in each image of a row.
    pub(super) fn values(&self) -> Vec<String> {
        let letters = if self.op == Op::Update { &["a", "b"][..] } else { &["a"] };
        letters.iter().map(|letter| letter.repeat(self.length)).collect()
    }

    /// Whether its images lack a column.
    pub(super) fn is_partial(&self) -> bool {
        self.form == Form::Minimal && self.op != Op::Insert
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

impl Step {
    /// What it does to the captured table's rows.
    fn rows(&self, dialect: &Dialect) -> Vec<Effect> {
        match *self {
            Self::Write(ref write) if write.database == CAPTURED => {
                let may_cascade = write.op != Op::Insert
                    && (write.form == Form::WithoutCascades || !dialect.logs_cascades());
                let effects = |id| match write.is_partial() {
                    true => vec![Effect::PartialRow],
                    false if may_cascade => vec![row(write.op, id, &write.values()), Effect::MayCascade],
                    false => vec![row(write.op, id, &write.values())],
                };
                write.ids.clone().flat_map(effects).collect()
            }
            Self::Cascade { ref ids, cascade, statement } => {
                let first: &[&str] = if cascade == Op::Update { &["a", "b"] } else { &["a"] };
                let second: Option<(Op, &[&str])> = match (cascade, statement) {
                    (Op::Update, Op::Update) => Some((Op::Update, &["b", "c"])),
                    (Op::Update, _) => Some((Op::Delete, &["b"])),
                    // InnoDB revives the row.
                    (_, Op::Update) => Some((Op::Insert, &["c"])),
                    _ => None,
                };
                let changes = [(cascade, first)].into_iter().chain(second);
                changes.flat_map(|(op, values)| ids.clone().map(move |id| row(op, id, values))).collect()
            }
            _ => Vec::new(),
        }
    }
}

fn row(op: Op, id: i32, values: &[impl ToString]) -> Effect {
    Effect::Row(op, values.iter().map(|value| (id.into(), value.to_string())).collect())
}

/// What is left of these steps at their commit.
pub(super) fn effects(steps: &[Step], dialect: &Dialect) -> Vec<Effect> {
    let mut effects = Vec::new();
    // From the last step back, a rollback hides all up to the nearest savepoint of its name.
    let mut undone_until = None;
    for step in steps.iter().rev() {
        match (step, undone_until) {
            (Step::RollbackTo(name), None) => undone_until = SAVEPOINTS.iter().find(|it| it.contains(name)),
            (Step::Savepoint(name), Some(wanted)) if wanted.contains(name) => undone_until = None,
            (step, None) => effects.extend(step.rows(dialect).into_iter().rev()),
            _ => {}
        }
    }
    effects.extend(unlogged_write(steps, dialect));
    effects.reverse();
    effects
}

/// A statement may reach any table through a trigger, and no rollback is sure to undo it. MySQL says which databases it reached.
pub(super) fn unlogged_write(steps: &[Step], dialect: &Dialect) -> Option<Effect> {
    let may_reach = |step: &Step| match step {
        Step::Statement(database) | Step::Load(database) => *database == CAPTURED || dialect.is_mariadb(),
        _ => false,
    };
    steps.iter().any(may_reach).then_some(Effect::UnloggedWrite)
}
