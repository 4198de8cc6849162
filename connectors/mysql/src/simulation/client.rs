//! Draws the transactions that the primary's clients run.

use plimsoll_engine::Op;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::ddl::{self, Ddl};
use super::transaction::{Body, CAPTURED, Flaw, Form, SAVEPOINTS, Step, Write};
use super::world::{State, Trouble};

/// Few, so that each is used again and again.
const XIDS: [u8; 3] = *b"abc";

#[derive(Default)]
pub(super) struct Client {
    /// How many ids it has given to rows and to ALTERs.
    ids: i32,
}

impl Client {
    pub(super) fn body(&mut self, state: &mut State) -> Body {
        if state.strikes(Trouble::Xa, 0.35)
            && let Some(body) = self.xa(state)
        {
            return body;
        }
        if state.strikes(Trouble::Ddl, 0.3)
            && let Some(ddl) = self.ddl(state)
        {
            return Body::Ddl(ddl);
        }
        if state.strikes(Trouble::Flaw, 0.03) {
            let flaws = &Flaw::ALL[usize::from(state.primary().settings.dialect.is_mariadb())..];
            let flaw = *flaws.choose(&mut state.random).unwrap();
            return Body::Flawed(flaw, Write { form: Form::Full, ..self.write(state, CAPTURED) });
        }
        match state.random.random_range(0..20) {
            0 if state.primary().prepared(|_| true).is_empty() => Body::Ddl(Ddl::Truncate),
            1 => Body::NonTransactional(self.write(state, 'm')),
            2 if state.strikes(Trouble::Unlogged, 1.0) => {
                Body::RolledBack([self.steps(state), vec![Step::Statement('m')]].concat())
            }
            _ => Body::Plain(self.steps(state)),
        }
    }

    fn xa(&mut self, state: &mut State) -> Option<Body> {
        let xid = *XIDS.choose(&mut state.random).unwrap();
        let is_listed = state.primary().prepared(|entry| !entry.is_unfinished()).contains_key(&xid);
        let is_prepared =
            state.primary().prepared(|_| true).get(&xid).is_some_and(|entry| !entry.is_unfinished());
        Some(match (is_listed, is_prepared) {
            (false, _) if state.chance(0.15) => Body::XaOnePhase(xid, self.steps(state)),
            (false, _) => Body::XaPrepare(xid, self.steps(state)),
            (_, true) if state.chance(0.25) => Body::XaRollback(xid),
            // The last one stays prepared for long.
            (_, true) if xid != XIDS[2] || state.chance(0.3) => Body::XaCommit(xid),
            _ => return None,
        })
    }

    fn ddl(&mut self, state: &mut State) -> Option<Ddl> {
        let dialect = state.primary().settings.dialect;
        // A prepared transaction keeps its table locked, except on MySQL 5.7.
        let is_free = state.primary().prepared(|_| true).is_empty();
        let has_working_table = ddl::working_table(&state.primary().entries).is_some();
        self.ids += 1;
        match state.random.random_range(0..12) {
            0 => is_free.then_some(Ddl::Alter(self.ids)),
            1 => (is_free && dialect.is_mariadb()).then_some(Ddl::StartAlter(self.ids)),
            _ if !has_working_table => Some(Ddl::CreateWorking),
            2 => Some(Ddl::DropWorking),
            3..6 => (is_free || dialect.is_mysql_5()).then_some(Ddl::Swap),
            _ => Some(Ddl::AlterWorking(self.ids)),
        }
    }

    pub(super) fn steps(&mut self, state: &mut State) -> Vec<Step> {
        let logs_cascades = state.primary().settings.dialect.logs_cascades();
        let mut steps = vec![Step::Write(self.write(state, CAPTURED))];
        let mut savepoints = Vec::new();
        let more_share = if state.chance(0.1) { 0.9 } else { 0.55 };
        while state.chance(more_share) {
            if logs_cascades && state.strikes(Trouble::Cascades, 0.25) {
                steps.extend(self.cascade(state));
                continue;
            }
            let names = *SAVEPOINTS.choose(&mut state.random).unwrap();
            let set_at = savepoints.iter().position(|set| *set == names);
            let database = *[CAPTURED, 'o'].choose(&mut state.random).unwrap();
            steps.push(match (state.random.random_range(0..6), set_at) {
                _ if state.strikes(Trouble::Unlogged, 0.06) => Step::Statement(database),
                _ if state.strikes(Trouble::Unlogged, 0.03) => Step::Load(database),
                _ if state.chance(0.02) => Step::Ignorable,
                (0 | 1, Some(index)) => {
                    savepoints.truncate(index + 1);
                    Step::RollbackTo(names.choose(&mut state.random).unwrap())
                }
                (0..=2, _) => {
                    savepoints.retain(|set| *set != names);
                    savepoints.push(names);
                    Step::Savepoint(names[0])
                }
                (3, _) => Step::Write(self.write(state, 'o')),
                _ => Step::Write(self.write(state, CAPTURED)),
            });
        }
        steps
    }

    fn cascade(&mut self, state: &mut State) -> Vec<Step> {
        let ids = self.write(state, CAPTURED).ids;
        let [cascade, statement] =
            [(); 2].map(|()| *[Op::Update, Op::Delete].choose(&mut state.random).unwrap());
        let step = Step::Cascade { ids: ids.clone(), cascade, statement };
        match statement == Op::Delete && state.chance(0.5) {
            // What one statement has done to a row says nothing of the same values in the next.
            true => vec![step.clone(), Step::Write(Write::new(CAPTURED, Op::Insert, ids, 1)), step],
            false => vec![step],
        }
    }

    /// A transaction of `count` writes, each with a text of about this size.
    pub(super) fn long_statements(&mut self, state: &mut State, count: usize, comment_bytes: usize) -> Body {
        let write = |_| Step::Write(Write { comment_bytes, ..self.write(state, CAPTURED) });
        Body::Plain((0..count).map(write).collect())
    }

    /// No two writes have a row in common, so the oracle can tell each from any other.
    pub(super) fn write(&mut self, state: &mut State, database: char) -> Write {
        let first = self.ids;
        self.ids += *[1, 1, 1, 2, 5].choose(&mut state.random).unwrap();
        let op = *[Op::Insert, Op::Update, Op::Delete].choose(&mut state.random).unwrap();
        let length =
            if state.chance(0.02) { 2000 } else { *[0, 1, 3, 20, 300].choose(&mut state.random).unwrap() };
        let form = if state.strikes(Trouble::Unlogged, 0.05) {
            Form::Minimal
        } else if state.strikes(Trouble::Cascades, 0.01) {
            Form::WithoutCascades
        } else {
            Form::Full
        };
        let comment_bytes = if state.chance(0.05) { 30 } else { 0 };
        Write { database, op, ids: first..self.ids, length, form, comment_bytes }
    }
}
