//! Finds the statements by which gh-ost or pt-online-schema-change replaces a table in `trust_swaps`.

use mysql_async::binlog::events::QueryEvent;
use plimsoll_engine::TableName;
use plimsoll_engine::source::{Effect, Target};

use super::cursor::Cursor;
use super::session::Session;
use super::statement::{Parsed, Parser, Touch};
use super::{ALTER_MAX_BYTES, RawAlter, Rules, THREAD_SPECIFIC, Task};
use crate::selection::is_working_table;
use crate::sql;

#[derive(Debug)]
pub(crate) enum SwapStep {
    /// This working table is made.
    Create(TableName),
    /// These are dropped, or changed in a way that is not followed.
    Reset(Vec<TableName>),
    Alter(TableName, RawAlter),
    /// One statement sets `table` aside, and gives `working` its name.
    Swap {
        table: TableName,
        working: TableName,
        check: RawAlter,
    },
}

impl Rules {
    /// Column rules follow a column through the working table, so they need the swap as it is.
    pub(crate) fn follows_swaps(&self) -> bool {
        self.selection.trusts_any_swap() && !self.gives_lineage
    }
}

pub(crate) fn swap_step(query: &QueryEvent<'_>, flags: u16, rules: &Rules) -> Option<SwapStep> {
    if !rules.follows_swaps() {
        return None;
    }
    // The session has no time, since a default of CURRENT_TIMESTAMP takes the time at which each row is copied.
    let text = query.query_raw();
    let session = Session::read(query.status_vars_raw(), rules.flavor);
    let cursor = Cursor::new(text, session.mode());
    let lower_case_names = rules.lower_case_names;
    let parser = Parser { cursor, session: &session, database: &query.schema(), lower_case_names };
    let Parsed::Ddl(_, touched) = parser.parse(text) else { return None };
    let is_sure = query.error_code() == 0
        && flags & THREAD_SPECIFIC == 0
        && !session.is_partial
        && text.len() <= ALTER_MAX_BYTES;
    let is_void = session.is_void;
    // With IF NOT EXISTS, the table may be an older one, whose ALTERs are not known.
    let is_conditional = sql::tokens(text, session.mode()).any(|token| token.is("EXISTS"));
    let mut reset = Vec::new();
    for (target, touch) in touched.into_iter().filter(|_| !is_void) {
        let Target::Table(name) = target else { continue };
        match touch {
            Touch::Swap(working) if is_sure && rules.selection.trusts_swaps_of(&name) => {
                return Some(SwapStep::Swap {
                    table: name,
                    working,
                    check: RawAlter { task: Task::CheckSwap, session },
                });
            }
            Touch::Sure(Effect::CreateIfAbsent)
                if is_sure && !is_conditional && is_working_table(&name.table) =>
            {
                return Some(SwapStep::Create(name));
            }
            Touch::Alter if is_sure && is_working_table(&name.table) => {
                return Some(SwapStep::Alter(name, RawAlter { task: Task::Alter(text.to_vec()), session }));
            }
            _ => reset.extend(is_working_table(&name.table).then_some(name)),
        }
    }
    Some(SwapStep::Reset(reset))
}
