//! One INSERT or DELETE of many rows, and what its outcome must be.

use std::sync::Arc;

use plimsoll_engine::source::Packed;
use plimsoll_engine::{Error, Result, Row};
use plimsoll_kit::rejected;
use plimsoll_kit::sink::{lacks_rows, needs_resync};

use super::{Postponed, Writer};
use crate::server::{Failure, Link};

/// A longer statement is no faster.
const FULL_BYTES: usize = 512 << 10;
/// Beyond about this many, the optimizer takes long to plan a list of keys.
const KEYS_MAX: usize = 500;
/// The protocol counts warnings in 16 bits.
const WARNINGS_MAX: usize = 30_000;
/// For a statement's end, and the packet's head.
const SPARE_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Insert,
    Delete,
    /// Deletes so many equal rows of a table with no key.
    DeleteEqual(u64),
    /// Deletes the rows that are in the way of these.
    DeleteClashing,
}

#[derive(Debug)]
pub(super) struct Statement {
    writer: Arc<Writer>,
    verb: Verb,
    sql: Vec<u8>,
    /// To say which one was rejected.
    rows: Packed,
    /// The number of the row behind each warning that is bound to come.
    warned: Vec<usize>,
}

impl Statement {
    pub(super) fn new(writer: &Arc<Writer>, verb: Verb) -> Self {
        let head = if verb == Verb::Insert { &writer.insert } else { &writer.delete };
        let sql = head.as_bytes().to_vec();
        let rows = Packed::default();
        Self { writer: Arc::clone(writer), verb, sql, rows, warned: Vec::new() }
    }

    pub(super) fn is_for(&self, writer: &Arc<Writer>) -> bool {
        Arc::ptr_eq(&self.writer, writer)
    }

    /// As few statements as take these rows.
    pub(super) fn all<'a>(
        writer: &Arc<Writer>,
        verb: Verb,
        rows: impl IntoIterator<Item = Row<'a>>,
    ) -> Result<Vec<Self>> {
        let mut statements = Vec::new();
        let mut open = None;
        for row in rows {
            statements.extend(open.get_or_insert_with(|| Self::new(writer, verb)).push(row)?);
        }
        statements.extend(open);
        Ok(statements)
    }

    /// Adds a row. If that needs a new statement, this becomes it, and the old one is returned.
    #[inline]
    pub(super) fn push(&mut self, row: Row<'_>) -> Result<Option<Self>> {
        let is_full = match self.verb {
            Verb::Insert => self.warned.len() >= WARNINGS_MAX,
            _ => self.rows.len() >= KEYS_MAX,
        };
        if (self.rows.is_empty() || !is_full && self.sql.len() < FULL_BYTES) && self.append(row) {
            return Ok(None);
        }
        let mut next = Self::new(&self.writer, self.verb);
        next.sql.reserve(self.sql.len());
        if !next.append(row) {
            let reason = format!(
                "as a statement it is longer than max_allowed_packet, which is {} bytes",
                self.writer.packet_bytes
            );
            return Err(rejected("MySQL", &self.writer.table, row, reason));
        }
        Ok(Some(std::mem::replace(self, next)))
    }

    /// Returns whether the row fitted.
    #[inline]
    fn append(&mut self, row: Row<'_>) -> bool {
        let start = self.sql.len();
        let mut warnings = 0;
        if !self.rows.is_empty() {
            self.sql.extend_from_slice(if self.verb == Verb::Insert {
                b","
            } else {
                self.writer.separator()
            });
        }
        match self.verb {
            Verb::Insert => warnings = self.writer.push_values(row, &mut self.sql),
            Verb::DeleteClashing => self.writer.push_clashes(row, &mut self.sql),
            _ => self.writer.push_condition(row, &mut self.sql),
        }
        if self.sql.len() + SPARE_BYTES > self.writer.packet_bytes {
            self.sql.truncate(start);
            return false;
        }
        self.rows.push_with(|out| out.extend_from_slice(row.as_bytes()));
        self.warned.extend(std::iter::repeat_n(self.rows.len(), warnings));
        true
    }

    /// After an error, the transaction must not be committed.
    pub(super) async fn run(mut self, link: &mut Link) -> Result<()> {
        let (count, end) = match self.verb {
            Verb::Insert => (self.rows.len() as u64, String::new()),
            Verb::Delete | Verb::DeleteClashing => (self.rows.len() as u64, ")".to_owned()),
            Verb::DeleteEqual(count) => {
                let first = self.writer.postponed.as_ref().zip(self.rows().next());
                let count = count - u64::from(first.is_some_and(|(postponed, row)| postponed.remove(row)));
                (count, format!(") LIMIT {count}"))
            }
        };
        self.sql.extend_from_slice(end.as_bytes());
        let Writer { table, target, is_repairing, postponed, .. } = &*self.writer;
        let doing = &format!("writing to {target}");
        let mut outcome = link.run(doing, &self.sql).await;
        if let Some(postponed) =
            postponed.as_ref().filter(|_| outcome.as_ref().is_err_and(Failure::is_duplicate))
        {
            if table.is_keyless() {
                return self.postpone_clashing(link, postponed).await;
            }
            for delete in Self::all(&self.writer, Verb::DeleteClashing, self.rows())? {
                Box::pin(delete.run(link)).await?;
            }
            outcome = link.run(doing, &self.sql).await;
        }
        let found = match outcome {
            Ok(found) => found,
            Err(Failure { error, .. }) if error.remedy().is_some() => return Err(error),
            Err(failure)
                if failure.is_absent() || failure.code == Some(1054) || self.verb != Verb::Insert =>
            {
                return Err(failure.error.with_new_copy_of(&table.name, "if the sink's table was changed,"));
            }
            Err(failure) => return Err(self.find_refused(link, doing).await?.unwrap_or(failure.error)),
        };
        if self.verb == Verb::Insert && usize::from(link.conn.get_warnings()) != self.warned.len() {
            return Err(self.explain_warnings(&link.warnings().await?));
        }
        let is_foreseen = *is_repairing && found < count || self.verb == Verb::DeleteClashing;
        if found != count && !is_foreseen {
            let cause =
                format!("{target} has drifted from {}: a change to {count} rows found {found}", table.name);
            return Err(lacks_rows(&table.name, cause));
        }
        Ok(())
    }

    /// The server has taken all the rows back, so they are sent one by one.
    async fn postpone_clashing(&self, link: &mut Link, postponed: &Postponed) -> Result<()> {
        for row in self.rows() {
            if self.rows.len() > 1 {
                Box::pin(self.only(row).run(link)).await?;
            } else if !postponed.add(row) {
                let cause =
                    format!("too many rows of {} have unique values that others need", self.writer.target);
                return Err(needs_resync(&self.writer.table.name, cause));
            }
        }
        Ok(())
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.rows.iter().map(|bytes| Row::from_bytes(bytes).expect("it was a row"))
    }

    /// The same statement for one of its rows.
    fn only(&self, row: Row<'_>) -> Self {
        let mut single = Self::new(&self.writer, self.verb);
        single.append(row);
        single
    }

    /// The server does not say which row it refused, and has taken them all back, so they are sent one by one.
    async fn find_refused(&self, link: &mut Link, doing: &str) -> Result<Option<Error>> {
        for row in self.rows() {
            match link.run(doing, &self.only(row).sql).await {
                Ok(_) => {}
                Err(Failure { error, .. }) if error.remedy().is_some() => return Err(error),
                Err(failure) => return Ok(Some(rejected("MySQL", &self.writer.table, row, failure.error))),
            }
        }
        Ok(None)
    }

    /// A warning about a value ends in the number of its row.
    fn explain_warnings(&self, warnings: &[String]) -> Error {
        let number = |warning: &String| warning.rsplit_once(" row ")?.1.parse::<usize>().ok();
        let is_foreseen =
            |warning: &&String| number(warning).is_some_and(|number| self.warned.contains(&number));
        let warning = warnings.iter().find(|warning| !is_foreseen(warning)).or(warnings.last());
        let row = warning.and_then(number).and_then(|number| self.rows().nth(number.checked_sub(1)?));
        let reason = warning.map_or("its table has changed", |warning| warning);
        let reason = match row {
            None if self.rows.len() > 1 => {
                format!("{reason} (or this is one of the {} rows after it)", self.rows.len() - 1)
            }
            _ => reason.to_owned(),
        };
        let row = row.or(self.rows().next()).expect("a statement has a row");
        rejected(
            "MySQL",
            &self.writer.table,
            row,
            format_args!("writing to {}: {reason}", self.writer.target),
        )
    }
}
