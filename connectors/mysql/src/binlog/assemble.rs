//! Gathers events into transactions, and lets one out only when it has committed.
//!
//! An event that may change a captured table in a way that row events do not show is an error, never skipped.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use mysql_async::binlog::events::Event;
use plimsoll_engine::{Error, ErrorKind, Result};

use super::kind;
use super::rows::RawRows;
use super::spool::{Mark, Spool};
use super::table_map::TableMaps;
use crate::ddl::{self, Change, Rules, Statement};

/// The header flag by which a server says that a reader may skip an event that it does not know.
const IGNORABLE: u16 = 0x80;

/// What a transaction did to captured tables.
#[derive(Debug, Default)]
pub(super) struct Work {
    pub(super) ddl: Vec<Change>,
    pub(super) rows: Spool,
}

#[derive(Debug, Default)]
struct Open {
    work: Work,
    /// Whether a commit event ends it. Otherwise it is a single statement.
    bracketed: bool,
    savepoints: Vec<(String, Mark)>,
    xa_id: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Assembler {
    rules: Rules,
    spill_dir: PathBuf,
    maps: TableMaps,
    open: Option<Open>,
    /// The XA transactions that were seen to be prepared with no change to a captured table.
    harmless_xa: HashSet<Vec<u8>>,
}

fn stop<T>(cause: impl std::fmt::Display) -> Result<T> {
    Err(Error::new(ErrorKind::Source, cause).needing_new_copy())
}

pub(super) fn spill_error(error: std::io::Error) -> Error {
    Error::new(ErrorKind::State, format!("cannot hold a large transaction on disk: {error}"))
        .with_remedy("make room in the state folder, then start the job again")
}

impl Assembler {
    pub(super) fn new(rules: Rules, spill_dir: PathBuf) -> Self {
        let (maps, harmless_xa) = Default::default();
        Self { rules, spill_dir, maps, open: None, harmless_xa }
    }

    pub(super) fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    /// Takes the next event. If it ends a transaction, returns what that did.
    pub(super) fn take(&mut self, event: &Event) -> Result<Option<Work>> {
        let (kind, data) = (event.header().event_type_raw(), event.data());
        let malformed = |_| {
            Error::new(ErrorKind::Source, format!("an event of type {kind} is malformed")).needing_new_copy()
        };
        let ends = match kind {
            kind::GTID | kind::ANONYMOUS_GTID | kind::TAGGED_GTID | kind::MARIADB_GTID => {
                // MariaDB logs no BEGIN, but flags a statement that stands alone.
                let bracketed =
                    kind == kind::MARIADB_GTID && data.get(12).is_some_and(|flags| flags & 1 == 0);
                if self.open.replace(Open { bracketed, ..Open::default() }).is_some() {
                    return stop("a transaction in the binlog has no end");
                }
                self.maps.trim();
                false
            }
            kind::TABLE_MAP => {
                self.maps.take(data, &self.rules.selection).map(|()| false).map_err(malformed)?
            }
            kind::WRITE_ROWS_V1..=kind::DELETE_ROWS_V1
            | kind::WRITE_ROWS..=kind::DELETE_ROWS
            | kind::PARTIAL_UPDATE_ROWS
            | kind::MARIADB_COMPRESSED_ROWS_FIRST..=kind::MARIADB_COMPRESSED_ROWS_LAST => {
                if let Some(map) = self.maps.find(data).map_err(malformed)? {
                    let rows = RawRows { map: Arc::clone(map), kind, body: data.to_vec() };
                    opened(&mut self.open)?.work.rows.push(rows, &self.spill_dir).map_err(spill_error)?;
                }
                false
            }
            kind::XID => true,
            kind::XA_PREPARE => self.prepare_xa(data.first() == Some(&1)).map(|()| true)?,
            kind::QUERY => {
                let query = event.read_event().map_err(|_| malformed(crate::reader::Flaw::Malformed))?;
                self.statement(ddl::classify(&query, event.header().flags_raw(), &self.rules)?)?
            }
            kind::BEGIN_LOAD_QUERY => return Err(ddl::statement_format("LOAD DATA")),
            kind::INCIDENT => {
                return stop("the server logged an incident: it made changes that it could not log");
            }
            kind::MARIADB_COMPRESSED_QUERY => {
                return stop("a statement was logged under log_bin_compress, which is not supported");
            }
            // A compressed transaction's events follow it. The rest change nothing by themselves.
            kind::TRANSACTION_PAYLOAD
            | kind::STOP
            | kind::FORMAT_DESCRIPTION
            | kind::INTVAR
            | kind::RAND
            | kind::USER_VAR
            | kind::ROWS_QUERY
            | kind::PREVIOUS_GTIDS
            | kind::TRANSACTION_CONTEXT
            | kind::VIEW_CHANGE
            | kind::MARIADB_ANNOTATE_ROWS
            | kind::MARIADB_CHECKPOINT
            | kind::MARIADB_GTID_LIST
            | kind::MARIADB_START_ENCRYPTION => false,
            _ if event.header().flags_raw() & IGNORABLE != 0 => false,
            _ => return stop(format_args!("the binlog has an event of type {kind}, which is not known")),
        };
        if !ends {
            return Ok(None);
        }
        let work = std::mem::take(&mut opened(&mut self.open)?.work);
        self.open = None;
        Ok(Some(work))
    }

    /// Returns whether the statement ends the transaction.
    fn statement(&mut self, statement: Statement) -> Result<bool> {
        let open = opened(&mut self.open)?;
        match statement {
            Statement::Begin => open.bracketed = true,
            Statement::Commit => return Ok(true),
            Statement::Rollback => {
                // Only changes to tables without transactions outlive it, and those are not captured.
                open.work.rows.roll_back(Mark::default());
                return Ok(true);
            }
            Statement::Savepoint(name) => {
                open.savepoints.retain(|(older, _)| !older.eq_ignore_ascii_case(&name));
                open.savepoints.push((name, open.work.rows.mark()));
            }
            Statement::RollbackTo(name) => open.roll_back_to(&name)?,
            Statement::XaEnd(id) => open.xa_id = id,
            Statement::XaRollback(id) => drop(self.harmless_xa.remove(&id)),
            Statement::XaCommit(id) if self.harmless_xa.remove(&id) => {}
            Statement::XaCommit(_) => {
                return stop("an XA COMMIT ends a transaction whose changes were logged before this run");
            }
            Statement::Changes(changes) => open.work.ddl.extend(changes),
        }
        Ok(!open.bracketed)
    }

    /// An XA transaction's rows are logged when it is prepared, whatever becomes of it.
    fn prepare_xa(&mut self, one_phase: bool) -> Result<()> {
        let open = opened(&mut self.open)?;
        if one_phase {
            return Ok(());
        }
        if !open.work.rows.is_empty() {
            return stop("an XA transaction changes a captured table in two phases, which is not supported");
        }
        self.harmless_xa.insert(std::mem::take(&mut open.xa_id));
        Ok(())
    }
}

fn opened(open: &mut Option<Open>) -> Result<&mut Open> {
    open.as_mut().map_or_else(|| stop("the binlog has an event outside any transaction"), Ok)
}

impl Open {
    fn roll_back_to(&mut self, name: &str) -> Result<()> {
        // The server compares these names without regard to accents, so only ASCII ones can be matched for sure.
        let sure = self.savepoints.iter().all(|(known, _)| known.is_ascii());
        match self.savepoints.iter().position(|(known, _)| sure && known.eq_ignore_ascii_case(name)) {
            Some(place) => {
                self.work.rows.roll_back(self.savepoints[place].1);
                self.savepoints.truncate(place + 1);
                Ok(())
            }
            None if self.work.rows.is_empty() => Ok(()),
            None => stop("a transaction rolls back to a savepoint that cannot be found"),
        }
    }
}
