//! Stops before a transaction whose cascades a MySQL of 9.6 or later has not logged.
//!
//! Such a server logs them as a rule, so tables with cascading foreign keys are captured. It does not for the row events that
//! it replicates from an older primary, and only each event's flags say so.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use plimsoll_engine::source::{Cursor, Ddl, Effect, Target};
use plimsoll_engine::{Error, ErrorKind, Position, Result, TableName};

use super::assemble::Work;
use super::outlet::Outlet;
use super::rows::flag;
use super::{Binlog, kind, notes};
use crate::ddl::Change;
use crate::selection::Selection;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Write {
    Delete,
    Update,
}

/// What a transaction did that bears on cascades.
#[derive(Debug, Default)]
pub(super) struct Evidence {
    /// The writes, to any table, whose cascades would not be logged.
    unlogged: BTreeSet<(Arc<TableName>, Write)>,
    has_ddl: bool,
    may_drop_key: bool,
    may_rename: bool,
}

impl Evidence {
    pub(super) fn take_rows(&mut self, kind: u8, event: &[u8], table: &Arc<TableName>) {
        if kind != kind::WRITE_ROWS && !flag::has(event, flag::LOGS_CASCADES | flag::NO_CHECKS) {
            let write = if kind == kind::DELETE_ROWS { Write::Delete } else { Write::Update };
            self.unlogged.insert((Arc::clone(table), write));
        }
    }

    pub(super) fn take_ddl(&mut self, text: &[u8]) {
        let has = |word: &[u8]| text.windows(word.len()).any(|part| part.eq_ignore_ascii_case(word));
        self.has_ddl = true;
        self.may_drop_key |= has(b"DROP") && (has(b"FOREIGN") || has(b"CONSTRAINT"));
        self.may_rename |= has(b"RENAME");
    }
}

/// A foreign key that changes its table's rows.
#[derive(Debug)]
struct ForeignKey {
    table: TableName,
    name: String,
    parent: TableName,
    /// Whether the account can see the parent, and so its foreign keys.
    is_parent_visible: bool,
    /// Each write to the parent that it passes on, and as what.
    actions: Vec<(Write, Write)>,
}

/// The writes that can cascade into a captured table, each with the foreign key through which it would arrive.
#[derive(Debug, Default)]
struct Reach {
    writes: HashMap<(TableName, Write), Arc<str>>,
    /// An ancestor whose own parents are not known, so that any write can.
    hidden: Option<(TableName, Arc<str>)>,
}

impl Reach {
    fn new(keys: &[ForeignKey], selection: &Selection) -> Self {
        let (mut reach, mut open) = (Self::default(), Vec::new());
        for key in keys {
            if selection.captures(&key.table) && !selection.accepts_cascade(&key.table, &key.name) {
                let last: Arc<str> = format!("{}.{}", key.table, key.name).into();
                open.extend(key.actions.iter().map(|&(cause, _)| (key, cause, Arc::clone(&last))));
            }
        }
        while let Some((key, write, last)) = open.pop() {
            if !key.is_parent_visible {
                reach.hidden = Some((key.parent.clone(), Arc::clone(&last)));
            }
            if reach.writes.insert((key.parent.clone(), write), Arc::clone(&last)).is_none() {
                for above in keys.iter().filter(|above| above.table == key.parent) {
                    let causes = above.actions.iter().filter(|&&(_, effect)| effect == write);
                    open.extend(causes.map(|&(cause, _)| (above, cause, Arc::clone(&last))));
                }
            }
        }
        reach
    }

    fn check(&self, table: &TableName, write: Write) -> Result<()> {
        let (key, way, grant) = match (self.writes.get(&(table.clone(), write)), &self.hidden) {
            (Some(key), _) => (key, String::new(), String::new()),
            (None, Some((hidden, key))) => (
                key,
                format!(" if {hidden}, which the account cannot see, depends on it,"),
                format!("give the account SELECT on {hidden}, or "),
            ),
            (None, None) => return Ok(()),
        };
        let cause = format!(
            "a change to {table} may have cascaded through the foreign key {key},{way} and the server has not logged that: \
             it logs no cascades for what it replicates from a primary older than 9.6, or with innodb_native_foreign_keys"
        );
        Err(Error::new(ErrorKind::Source, cause).with_new_copy(format_args!(
            "{grant}add \"{key}\" to accept_cascades if the sink can do without those changes; otherwise upgrade the \
             primary or make the constraint RESTRICT, and then"
        )))
    }
}

pub(super) struct Cascades {
    /// It is read when it is first needed after any DDL.
    reach: Option<Reach>,
    /// The catalog may be ahead of the stream. This is how far, when it last let a write pass.
    read_at: Option<Position>,
}

impl Cascades {
    pub(super) fn new(cursor: &Cursor) -> Result<Self> {
        Ok(Self { reach: None, read_at: notes::read_position(cursor, notes::FOREIGN_KEYS)? })
    }

    /// Takes the work of the transaction that ends at `end`, before it is sent.
    pub(super) async fn take(
        &mut self,
        binlog: &Binlog,
        work: &mut Work,
        end: Position,
        outlet: &mut Outlet,
    ) -> Result<()> {
        let Evidence { unlogged, has_ddl, may_drop_key, may_rename } = std::mem::take(&mut work.cascades);
        if (may_drop_key || may_rename) && self.read_at.is_some_and(|read_at| end <= read_at) {
            // Earlier writes were judged by foreign keys that this statement had changed already.
            let effect = || {
                Effect::Replace("a foreign key may have cascaded unlogged before it was changed".to_owned())
            };
            if !read(binlog).await?.0.writes.is_empty() {
                work.ddl.push(Change::Ddl(Ddl { target: Target::All, effect: effect() }));
            }
            for change in work.ddl.iter_mut().filter(|_| may_drop_key) {
                if let Change::Alter(name, _) = change {
                    *change = Change::Ddl(Ddl { target: Target::Table(name.clone()), effect: effect() });
                }
            }
        }
        self.reach.take_if(|_| has_ddl);
        if self.reach.is_none() && !unlogged.is_empty() {
            let (reach, read_at) = read(binlog).await?;
            (self.reach, self.read_at) = (Some(reach), Some(read_at));
            outlet.note(notes::FOREIGN_KEYS.into(), notes::write_position(read_at));
        }
        if self.read_at.take_if(|read_at| *read_at <= end).is_some() {
            outlet.note(notes::FOREIGN_KEYS.into(), None);
        }
        let Some(reach) = &self.reach else { return Ok(()) };
        let outcome = unlogged.iter().try_for_each(|(table, write)| reach.check(table, *write));
        outcome.map_err(|error| error.context(format_args!("before {}", binlog.server.origin.spell(end))))
    }
}

/// Also returns the binlog's end after the read.
async fn read(binlog: &Binlog) -> Result<(Reach, Position)> {
    const SQL: &str = "SELECT k.constraint_schema, k.table_name, k.constraint_name, k.unique_constraint_schema, \
        k.referenced_table_name, t.table_name IS NOT NULL, k.delete_rule, k.update_rule \
        FROM information_schema.referential_constraints k LEFT JOIN information_schema.tables t \
        ON t.table_schema = k.unique_constraint_schema AND t.table_name = k.referenced_table_name";
    type Listed = (String, String, String, String, String, bool, String, String);
    let key = |(database, table, name, parent_database, parent, is_parent_visible, on_delete, on_update): Listed| {
        let deleted = if on_delete == "CASCADE" { Write::Delete } else { Write::Update };
        let rules = [(on_delete, (Write::Delete, deleted)), (on_update, (Write::Update, Write::Update))];
        let acting = rules.into_iter().filter(|(rule, _)| !matches!(&**rule, "RESTRICT" | "NO ACTION"));
        ForeignKey {
            table: TableName::new(database, table),
            name,
            parent: TableName::new(parent_database, parent),
            is_parent_visible,
            actions: acting.map(|(_, action)| action).collect(),
        }
    };
    let mut link = binlog.server.pool.take().await?;
    let keys = Vec::from_iter(link.rows("reading the foreign keys", SQL).await?.into_iter().map(key));
    let end = binlog.server.end(&mut link).await?;
    binlog.server.pool.put(link);
    Ok((Reach::new(&keys, &binlog.rules.selection), end))
}
