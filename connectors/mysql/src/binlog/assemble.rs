//! Gathers events into transactions, and lets one out only when it has ended.
//!
//! An event that may change a captured table in a way that row events do not show is never skipped.

use std::path::PathBuf;
use std::sync::Arc;

use mysql_async::binlog::events::{ExecuteLoadQueryEvent, GtidEvent, QueryEvent};
use plimsoll_engine::Result;
use plimsoll_engine::source::Ddl;

use super::event::Event;
use super::gtid::{Gtid, Series};
use super::rows::{RawRows, read_header};
use super::savepoints::Savepoints;
use super::spool::{Mark, Spool, spill_error};
use super::stale_images::StaleDetector;
use super::table_map::{Mapped, TableMaps};
use super::{cascades, inflate, kind, malformed, unfollowable};
use crate::ddl::lineage::RawLineage;
use crate::ddl::{self, Change, Header, Rules, Statement, SwapStep};
use crate::reader::{DecodeError, Reader};
use crate::selection::is_system;
use crate::server::{Flavor, Xid};

/// The header flag by which a server says that a reader may skip an event that it does not know. Aurora's own
/// events have it.
const IGNORABLE: u16 = 0x80;

/// What a transaction did to captured tables.
#[derive(Debug, Default)]
pub(super) struct CapturedChanges {
    pub(super) ddl: Vec<Change>,
    pub(super) rows: Spool,
    /// Whether a write to any table may have cascaded unlogged, on a server that can log cascades.
    pub(super) has_unlogged_cascades: bool,
}

impl CapturedChanges {
    pub(super) fn is_empty(&self) -> bool {
        self.ddl.is_empty() && self.rows.is_empty()
    }

    /// Records a write that was logged as a statement, with no rows. A transaction may have many, so one is kept per target.
    fn add_unlogged_write(&mut self, write: Ddl) {
        if !self.ddl.iter().any(|known| matches!(known, Change::Ddl(known) if known.target == write.target)) {
            self.ddl.push(Change::Ddl(write));
        }
    }
}

/// A phase of an XA transaction. Its changes are logged when it is prepared, whatever becomes of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum XaPhase {
    Prepare,
    Commit,
    Rollback,
}

/// The events from one GTID event on, up to a commit or the end of a lone statement.
#[derive(Debug, Default)]
pub(super) struct EventGroup {
    pub(super) gtid: Option<Gtid>,
    /// The server on which it was first run.
    pub(super) server_id: u32,
    /// When its last statement began.
    pub(super) unix_seconds: u32,
    /// When it was committed on this server, which MySQL logs from 8.0 on.
    pub(super) unix_micros: Option<u64>,
    pub(super) xa: Option<(XaPhase, Xid)>,
    /// Whether it may give a captured table's name to another table, or take it away.
    pub(super) may_rename: bool,
    /// Its DDL on any table, if the rules ask for that, whether or not its changes are wanted.
    pub(super) lineage: Vec<RawLineage>,
    /// What it does for an online schema change tool, on a table in `trust_swaps`.
    pub(super) swap: Option<SwapStep>,
    /// It is made only on MariaDB.
    pub(super) fingerprint: Fingerprint,
    pub(super) captured: CapturedChanges,
}

/// The time of a transaction's first rows, and a checksum of that and all its rows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Fingerprint(pub(super) Option<(u32, u32)>);

impl Fingerprint {
    /// Takes any event of the transaction.
    fn add(&mut self, event: &Event) {
        let kind = event.header().event_type_raw();
        let mut reader = Reader(event.data());
        // Each server has table ids of its own, and may spread the rows over events in another way.
        let header = match kind {
            kind::WRITE_ROWS_V1..=kind::DELETE_ROWS_V1 => read_header(&mut reader, kind).map(drop),
            kind::MARIADB_COMPRESSED_ROWS_FIRST..=kind::MARIADB_COMPRESSED_ROWS_LAST => {
                reader.take(8).map(drop)
            }
            _ => return,
        };
        let (unix_seconds, sum) = self.0.unwrap_or((event.header().timestamp(), event.header().timestamp()));
        let mut sum = crc32fast::Hasher::new_with_initial(sum);
        sum.update(header.map_or(&[], |()| reader.0));
        self.0 = Some((unix_seconds, sum.finalize()));
    }
}

/// A group whose last event has not come yet.
#[derive(Debug, Default)]
struct OpenGroup {
    group: EventGroup,
    /// Whether a commit event ends it. Otherwise it is a single statement.
    ends_with_commit: bool,
    /// Whether its changes are gathered. If not, only its end is looked for.
    is_wanted: bool,
    savepoints: Savepoints,
    stale_detector: StaleDetector,
}

#[derive(Debug)]
pub(super) struct Assembler {
    rules: Rules,
    spill_dir: PathBuf,
    maps: TableMaps,
    open: Option<OpenGroup>,
    /// Whether the server is one that can log cascades.
    pub(super) can_log_cascades: bool,
}

impl Assembler {
    pub(super) fn new(rules: Rules, spill_dir: PathBuf, is_aliyun: bool) -> Self {
        Self { rules, spill_dir, maps: TableMaps::new(is_aliyun), open: None, can_log_cascades: false }
    }

    pub(super) fn is_between_transactions(&self) -> bool {
        self.open.is_none()
    }

    /// Takes the next event, and returns the transaction that it ends.
    pub(super) fn take(
        &mut self,
        event: &Event,
        wanted: impl FnOnce(Option<&Gtid>) -> bool,
    ) -> Result<Option<EventGroup>> {
        let kind = event.header().event_type_raw();
        let data = event.data();
        if let Some(open) = self.open.as_mut().filter(|_| self.rules.flavor == Flavor::MariaDb) {
            open.group.fingerprint.add(event);
        }
        let ends = match kind {
            kind::GTID | kind::ANONYMOUS_GTID | kind::TAGGED_GTID | kind::MARIADB_GTID => {
                let mut open = OpenGroup::begin(event).map_err(|_| malformed(event))?;
                open.is_wanted &= wanted(open.group.gtid.as_ref());
                if self.open.replace(open).is_some() {
                    return unfollowable("a transaction in the binlog has no end");
                }
                self.maps.trim();
                false
            }
            kind::FORMAT_DESCRIPTION => {
                // A server that starts has rolled back what a crash left half logged.
                if self.open.take().is_some() && !event.is_server_start() {
                    return unfollowable("a transaction in the binlog has no end");
                }
                false
            }
            kind::XID => true,
            kind::XA_PREPARE => {
                opened(&mut self.open)?.group.xa = prepared(data).map_err(|_| malformed(event))?;
                true
            }
            kind::QUERY | kind::MARIADB_COMPRESSED_QUERY | kind::EXECUTE_LOAD_QUERY => self.query(event)?,
            kind::INCIDENT if self.open.as_ref().is_some_and(|open| !open.is_wanted) => true,
            _ if self.open.as_ref().is_some_and(|open| !open.is_wanted) => false,
            _ => self.gather(event).map(|()| false)?,
        };
        if !ends {
            return Ok(None);
        }
        opened(&mut self.open)?.group.unix_seconds = event.header().timestamp();
        Ok(self.open.take().map(|open| open.group))
    }

    /// Takes an event that neither begins nor ends a transaction.
    fn gather(&mut self, event: &Event) -> Result<()> {
        let kind = event.header().event_type_raw();
        let data = event.data();
        match kind {
            kind::TABLE_MAP => {
                let open = opened(&mut self.open)?;
                self.maps.take(data, &self.rules.selection).map_err(|_| malformed(event))?;
                if self.can_log_cascades {
                    open.stale_detector
                        .take_map(data, self.maps.find(data).map_err(|_| malformed(event))?.map.as_ref());
                }
                Ok(())
            }
            kind::WRITE_ROWS_V1..=kind::DELETE_ROWS_V1
            | kind::WRITE_ROWS..=kind::DELETE_ROWS
            | kind::PARTIAL_UPDATE_ROWS
            | kind::MARIADB_COMPRESSED_ROWS_FIRST..=kind::MARIADB_COMPRESSED_ROWS_LAST => {
                let open = opened(&mut self.open)?;
                let Mapped { name, map, .. } = self.maps.find(data).map_err(|_| malformed(event))?;
                let mut maybe_stale = None;
                if self.can_log_cascades {
                    open.group.captured.has_unlogged_cascades |=
                        !is_system(&name.database) && cascades::are_unlogged(kind, data, || true);
                    maybe_stale = open.stale_detector.take_rows(kind, data, map.as_ref());
                }
                let Some(map) = map else { return Ok(()) };
                // An event that cannot be inflated is kept as it is. It fails later, when it is decoded, and a resync of its table
                // gets past that.
                let (kind, body) = inflate::rows(kind, data)
                    .map_or_else(|| (kind, event.shared_data()), |(kind, body)| (kind, body.into()));
                let rows = RawRows { map: Arc::clone(map), kind, body, maybe_stale };
                open.group.captured.rows.push(rows, &self.spill_dir).map_err(spill_error)
            }

            kind::INCIDENT => {
                unfollowable("the server logged an incident: it made changes that it could not log")
            }
            // These change nothing by themselves.
            kind::STOP
            | kind::ROTATE
            | kind::INTVAR
            | kind::BEGIN_LOAD_QUERY
            | kind::APPEND_BLOCK
            | kind::DELETE_FILE
            | kind::RAND
            | kind::USER_VAR
            | kind::IGNORABLE
            | kind::ROWS_QUERY
            | kind::PREVIOUS_GTIDS
            | kind::TRANSACTION_CONTEXT
            | kind::VIEW_CHANGE
            | kind::MARIADB_ANNOTATE_ROWS
            | kind::MARIADB_CHECKPOINT
            | kind::MARIADB_GTID_LIST
            | kind::MARIADB_START_ENCRYPTION => Ok(()),
            _ if event.header().flags_raw() & IGNORABLE != 0 => Ok(()),
            _ => unfollowable(format_args!("the binlog has an event of type {kind}, which is not known")),
        }
    }

    /// Returns whether the statement ends the transaction.
    fn query(&mut self, event: &Event) -> Result<bool> {
        let open = opened(&mut self.open)?;
        let mut query = match event.header().event_type_raw() {
            kind::EXECUTE_LOAD_QUERY => event.read_event().map(|load: ExecuteLoadQueryEvent<'_>| {
                QueryEvent::new(load.status_vars_raw().to_vec(), load.schema_raw().to_vec())
                    .with_query(load.query_raw().to_vec())
            }),
            _ => event.read_event(),
        }
        .map_err(|_| malformed(event))?;
        if event.header().event_type_raw() == kind::MARIADB_COMPRESSED_QUERY {
            let text = inflate::statement(query.query_raw()).ok_or_else(|| malformed(event))?;
            query = query.with_query(text);
        }
        let flags = event.header().flags_raw();
        let unix_seconds = event.header().timestamp();
        let classified = ddl::classify(&query, Header { flags, unix_seconds }, &self.rules);
        open.group.may_rename |= matches!(&classified, Ok(Statement::Changes(changes)) if !changes.is_empty())
            && query.query_raw().windows(6).any(|word| word.eq_ignore_ascii_case(b"RENAME"));
        if self.rules.gives_lineage && matches!(classified, Ok(Statement::Changes(_))) {
            open.group.lineage.extend(RawLineage::of(
                &query,
                flags,
                self.rules.flavor,
                open.ends_with_commit,
            ));
        }
        let statement = match classified {
            Ok(
                Statement::Changes(_)
                | Statement::Write(_)
                | Statement::Savepoint(_)
                | Statement::RollbackTo(_),
            )
            | Err(_)
                if !open.is_wanted =>
            {
                return Ok(!open.ends_with_commit);
            }
            classified => classified?,
        };
        let EventGroup { captured, xa, swap, .. } = &mut open.group;
        match statement {
            Statement::Begin => open.ends_with_commit = true,
            Statement::Commit => return Ok(true),
            Statement::Rollback => {
                // Only changes to tables without transactions outlive it, and those are not captured.
                captured.rows.roll_back(Mark::default());
                return Ok(true);
            }
            Statement::Savepoint(name) => {
                open.savepoints.set(name, captured.rows.mark(), &self.spill_dir).map_err(spill_error)?
            }
            Statement::RollbackTo(name) => match open.savepoints.roll_back_to(&name).map_err(spill_error)? {
                Some(mark) => captured.rows.roll_back(mark),
                None if captured.rows.is_empty() => {}
                None => {
                    return unfollowable(
                        "a transaction rolls back to a savepoint that cannot be found for sure",
                    );
                }
            },
            Statement::Write(writes) => {
                writes.into_iter().for_each(|write| captured.add_unlogged_write(write))
            }
            Statement::XaEnd => {}
            Statement::XaCommit(id) => *xa = Some((XaPhase::Commit, Xid::from_text(&id))),
            Statement::XaRollback(id) => *xa = Some((XaPhase::Rollback, Xid::from_text(&id))),
            Statement::Changes(changes) => {
                captured.ddl.extend(changes);
                *swap = ddl::swap_step(&query, flags, &self.rules);
            }
        }
        Ok(!open.ends_with_commit)
    }
}

fn opened(open: &mut Option<OpenGroup>) -> Result<&mut OpenGroup> {
    open.as_mut().map_or_else(|| unfollowable("the binlog has an event outside any transaction"), Ok)
}

/// Reads an XA_PREPARE event. It gives `None` for one that ends a transaction which commits in one phase.
fn prepared(event: &[u8]) -> Result<Option<(XaPhase, Xid)>, DecodeError> {
    let mut reader = Reader(event);
    let is_one_phase = reader.byte()? != 0;
    let format = reader.le(4)?;
    let global_bytes = reader.le(4)? as usize;
    let branch_bytes = reader.le(4)? as usize;
    let xid = Xid::new(format, reader.take(global_bytes)?, reader.take(branch_bytes)?);
    Ok((!is_one_phase).then_some((XaPhase::Prepare, xid)))
}

impl OpenGroup {
    fn begin(event: &Event) -> Result<Self, DecodeError> {
        let mut open = Self { is_wanted: true, ..Self::default() };
        open.group.server_id = event.header().server_id();
        if event.header().event_type_raw() == kind::MARIADB_GTID {
            open.begin_mariadb(Reader(event.data()))?;
        } else {
            let begun: GtidEvent = event.read_event().map_err(|_| DecodeError::Malformed)?;
            open.group.gtid = Gtid::of_mysql(&begun);
            open.group.unix_micros = Some(begun.immediate_commit_timestamp()).filter(|&micros| micros > 0);
        }
        Ok(open)
    }

    fn begin_mariadb(&mut self, mut reader: Reader<'_>) -> Result<(), DecodeError> {
        const STANDS_ALONE: u8 = 1;
        const HAS_COMMIT_ID: u8 = 2;
        const HAS_XID: u8 = 64 | 128;
        const STARTS_OR_UNDOES_ALTER: u8 = 2 | 8;
        let number = reader.le(8)?;
        let domain = reader.le(4)? as u32;
        let flags = reader.byte()?;
        self.group.gtid =
            Some(Gtid { series: Series::MariaDb { domain, server_id: self.group.server_id }, number });
        // MariaDB logs no BEGIN.
        self.ends_with_commit = flags & STANDS_ALONE == 0;
        reader.take(if flags & HAS_COMMIT_ID == 0 { 0 } else { 8 })?;
        // Under binlog_alter_two_phase an ALTER is logged as it starts, and again as it commits or fails.
        self.is_wanted = flags & HAS_XID != 0 || reader.byte().unwrap_or(0) & STARTS_OR_UNDOES_ALTER == 0;
        Ok(())
    }
}
