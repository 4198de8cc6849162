//! Works out what an ALTER leaves of a table. Whatever is not surely understood has the table copied again.
//!
//! The work is a pure function. Where it needs a text or a time converted as the server would, it halts with that
//! question, and is run again with the answer.

mod clauses;
mod columns;
mod dialect;
mod fill;
mod foreign;
#[cfg(any(test, feature = "fuzz"))]
mod fuzz;
mod indexes;
mod literal;
mod notes;
mod parser;
mod scalar;
mod types;

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use plimsoll_engine::source::Effect;
use plimsoll_engine::{Filling, Reshape, Result, Table};

use self::clauses::{Clauses, IndexKind};
use self::columns::Origin;
use self::dialect::Dialect;
pub(crate) use self::foreign::ForeignKeys;
#[cfg(any(test, feature = "fuzz"))]
pub use self::fuzz::fuzz_statement;
pub(crate) use self::notes::{Generated, Index, Notes, Part};
use super::RawAlter;
use super::outline::outline;
use super::session::{Session, sql_mode};
use crate::server::{Link, Server};
use crate::types::Kind;

const QUESTIONS_MAX: usize = 2048;

/// Why the work ended early.
#[derive(Debug)]
enum Halt {
    /// What the statement does, in words that follow "ALTER TABLE". They hold names, but no values.
    Replace(String),
    /// An expression that reads no table, for the server to work out.
    Ask(String),
}

type Attempt<T> = std::result::Result<T, Halt>;

fn give_up<T>(what: impl Into<String>) -> Attempt<T> {
    Err(Halt::Replace(what.into()))
}

fn not_understood() -> Halt {
    Halt::Replace("has a clause that is not understood".to_owned())
}

/// For the steps of the parser.
fn expect(found: bool) -> Attempt<()> {
    if found { Ok(()) } else { Err(not_understood()) }
}

fn same_name(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || !(a.is_ascii() && b.is_ascii()) && super::fold_case(a) == super::fold_case(b)
}

struct Context<'a> {
    session: &'a Session,
    dialect: &'a Dialect,
    answers: &'a BTreeMap<String, Option<Vec<u8>>>,
}

impl Context<'_> {
    /// `None` if the server's answer is NULL, or not text.
    fn ask(&self, expression: String) -> Attempt<Option<String>> {
        let answer = self.answers.get(&expression).ok_or(Halt::Ask(expression))?;
        Ok(answer.clone().and_then(|bytes| String::from_utf8(bytes).ok()))
    }
}

/// Keeps the dialect of the server that it last served.
#[derive(Debug, Default)]
pub(crate) struct Interpreter(tokio::sync::Mutex<(Weak<Server>, Arc<Dialect>)>);

impl Interpreter {
    pub(crate) async fn interpret(
        &self,
        server: &Arc<Server>,
        table: &Arc<Table>,
        alter: RawAlter,
    ) -> Result<Effect> {
        let mut link = server.pool.take().await?;
        let dialect = &*self.dialect(server, &mut link).await?;
        let mut answers = BTreeMap::new();
        let shown = alter.text().map(|text| outline(text, &alter.session));
        let effect = loop {
            let context = Context { session: &alter.session, dialect, answers: &answers };
            let reason = match reshape(table, alter.text(), &context) {
                Ok(reshape) => break Effect::Reshape(Arc::new(reshape.made_by(shown.unwrap_or_default()))),
                Err(Halt::Ask(expression)) if answers.len() < QUESTIONS_MAX => {
                    let answer = link.row("converting a constant", &format!("SELECT {expression} v")).await?;
                    answers.insert(expression, answer);
                    continue;
                }
                Err(Halt::Ask(_)) => "has too many texts to convert".to_owned(),
                Err(Halt::Replace(reason)) => reason,
            };
            break Effect::Replace(match shown {
                Some(shown) => format!("ALTER TABLE {reason}, in: {shown}"),
                None => format!("OPTIMIZE TABLE {reason}"),
            });
        };
        server.pool.put(link);
        Ok(effect)
    }

    async fn dialect(&self, server: &Arc<Server>, link: &mut Link) -> Result<Arc<Dialect>> {
        let mut known = self.0.lock().await;
        // Copying can be turned on at any time. Sessions keep it after it is turned off.
        if known.0.as_ptr() != Arc::as_ptr(server)
            || !known.1.always_copies && Dialect::copies_now(link).await?
        {
            *known = (Arc::downgrade(server), Arc::new(Dialect::load(link, server.flavor).await?));
        }
        Ok(Arc::clone(&known.1))
    }
}

fn reshape(before: &Arc<Table>, text: Option<&[u8]>, context: &Context<'_>) -> Attempt<Reshape> {
    let clauses = match text {
        Some(text) => parser::parse(text, context)?,
        None => Clauses { optimizes: true, ..Clauses::default() },
    };
    let Some(old) = Notes::of(before) else {
        return give_up("alters a table that was read by an earlier version of Plimsoll");
    };
    if old.row_end.is_some() {
        return give_up("alters a system-versioned table");
    }
    let mut notes = old.clone();
    if clauses.charset.is_some() || clauses.collation.is_some() {
        let charset = clauses.charset.as_deref();
        let collation = clauses.collation.as_deref();
        notes.collation = Some(context.collation(charset, collation, false, old.collation.as_deref())?);
    }
    let mut slots = columns::arrange(before, &old, &clauses, notes.collation.as_deref(), context)?;
    if let Some((charset, collation)) = &clauses.conversion {
        // Servers differ in what such a statement does to the columns that it also defines.
        expect(clauses.edits.is_empty() && clauses.charset.is_none() && clauses.collation.is_none())?;
        let collation = context.collation(Some(charset), collation.as_deref(), false, None)?;
        columns::convert(&mut slots, &collation, context)?;
        notes.collation = Some(collation);
    }
    let moved = |ordinal| slots.iter().position(|slot| slot.was() == Some(ordinal));
    notes.renumber(moved);
    indexes::apply(&mut notes, &old, &clauses, &mut slots, context)?;
    foreign::apply(&mut notes, before, &clauses, &slots, context)?;
    let mut copies = clauses.copies || clauses.conversion.is_some() || context.dialect.always_copies;
    for slot in &slots {
        copies |= columns::check(before, &old, slot, context)?;
    }
    // A table that changes the index that holds its rows may be copied, though its key keeps its columns.
    let loses_unique =
        |index: &Index| index.is_unique && !notes.indexes.iter().any(|new| new.name == index.name);
    copies |= old.indexes.first().is_some_and(loses_unique)
        || clauses.new_indexes.iter().any(|index| index.kind == IndexKind::Primary);
    notes.auto_increment = slots.iter().position(|slot| slot.auto_increment);

    let mut after = notes.table(before.name.clone(), slots.iter().map(|slot| slot.column.clone()).collect());
    after.notes = before.notes.clone().into_iter().chain(after.notes).collect();
    let made_signed: Vec<_> =
        (0..slots.len()).filter(|&ordinal| slots[ordinal].is_made_signed(before)).collect();
    if let Some(&ordinal) = after.key.columns.iter().find(|ordinal| made_signed.contains(ordinal)) {
        return give_up(format!("makes the key column {} signed", after.columns[ordinal].name));
    }
    let key = |table: &Table, ordinal: &dyn Fn(usize) -> Option<usize>| -> Vec<_> {
        let key = &table.key;
        key.columns
            .iter()
            .map(|at| (ordinal(*at), key.descending.contains(at), key.prefixes.get(at).copied()))
            .collect()
    };
    if key(before, &Some) != key(&after, &|ordinal| slots[ordinal].was()) {
        let listed = |table: &Table| {
            Vec::from_iter(table.key.columns.iter().map(|&at| &*table.columns[at].name)).join(", ")
        };
        return give_up(format!("changes the key, from ({}) to ({})", listed(before), listed(&after)));
    }
    // Only a copy works out stored columns again, and a session can ask for one without the binlog showing it.
    let unsteady = notes.generated.iter().find(|generated| generated.is_unsteady);
    if let Some(generated) = unsteady.filter(|_| !clauses.never_copies) {
        let name = &after.columns[generated.column].name;
        return give_up(format!("may work out {name} anew, which depends on the session's settings"));
    }
    let is_strict = context.session.has(sql_mode::STRICT) && !clauses.optimizes;
    if (copies || old.needs_copying() || notes.needs_copying()) && !clauses.never_copies && !is_strict {
        check_dates(before, &slots, context.session)?;
    }
    let fillings = slots.iter().map(|slot| match &slot.origin {
        Origin::Kept(ordinal) => Filling::Was(*ordinal),
        Origin::Added(fill) => Filling::Fill(fill.value()),
    });
    Ok(Reshape::new(Arc::clone(before), Arc::new(after), fillings, made_signed))
}

/// An ALTER that copies the table row by row checks each date. Outside strict mode it zeroes those that fail.
fn check_dates(before: &Table, slots: &[columns::Slot], session: &Session) -> Attempt<()> {
    let rejects_some = session.has(sql_mode::NO_ZERO_IN_DATE | sql_mode::NO_ZERO_DATE)
        || !session.is_mariadb() && !session.has(sql_mode::ALLOW_INVALID_DATES);
    let is_checked = |kind| matches!(kind, Kind::Date | Kind::DateTime(_));
    let mut kept = slots.iter().filter_map(|slot| before.columns.get(slot.was()?));
    match kept.find(|column| Kind::parse(&column.sql_type).is_some_and(is_checked)) {
        Some(column) if rejects_some => give_up(format!(
            "may copy the table without strict checks, which zeroes any invalid date in {}",
            column.name
        )),
        _ => Ok(()),
    }
}
