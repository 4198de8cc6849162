//! Works out where each event of a binlog file ends, and proves that it begins where the one before it ended.
//!
//! MariaDB leaves out the event that holds a statement's text, so there a table map may follow a gap. From 11.4 on it also
//! logs no position inside a transaction. Such a gap then shows only at the transaction's last event.

use mysql_async::binlog::events::BinlogEventHeader;
use plimsoll_engine::Position;

use super::kind;

/// The header flag of an event that the server made up for this connection.
pub(super) const ARTIFICIAL: u16 = 0x20;
/// No server takes a longer statement.
const STATEMENT_MAX_BYTES: u64 = (1 << 30) + (1 << 10);
/// The list of GTIDs at a file's head may follow an event that starts encryption, which some servers do not send.
const ENCRYPTION_MAX_BYTES: u64 = 64;

/// How well a position says where a stream is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Precision {
    /// An event ends there, so another stream can go on from it.
    #[default]
    Exact,
    /// The last event has no position. It ends there or later.
    AtLeast,
    /// A compressed transaction ends there, and more of its events are to come.
    Inflating,
}

/// How far a stream has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reached {
    pub(super) position: Position,
    pub(super) precision: Precision,
}

impl Reached {
    pub(super) fn exactly(position: Position) -> Self {
        Self { position, precision: Precision::Exact }
    }

    pub(super) fn is_exact(self) -> bool {
        self.precision == Precision::Exact
    }
}

/// An event that does not begin where the last one ended.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Discontinuity;

#[derive(Debug)]
pub(super) struct Offsets {
    /// The end of the last event.
    pub(super) reached: Reached,
    is_mariadb: bool,
    /// How much the server may have left out since the last exact position.
    gap_max_bytes: u64,
}

impl Offsets {
    pub(super) fn new(from: Position, is_mariadb: bool) -> Self {
        Self { reached: Reached::exactly(from), is_mariadb, gap_max_bytes: 0 }
    }

    pub(super) fn begin_file(&mut self, start: Position) {
        *self = Self::new(start, self.is_mariadb);
    }

    /// Moves past an event. Returns false for one that is not from this part of the file.
    #[inline]
    pub(super) fn pass(&mut self, header: &BinlogEventHeader) -> Result<bool, Discontinuity> {
        let kind = header.event_type_raw();
        let logged = header.log_pos();
        let least = self.reached.position.offset + u64::from(header.event_size());
        // A header has 32 bits for its position.
        let gap_bytes = u64::from(logged.wrapping_sub(least as u32));
        match kind {
            _ if header.flags_raw() & ARTIFICIAL != 0 => return Ok(false),
            // Every stream begins with the head of its file.
            kind::FORMAT_DESCRIPTION if logged == 0 => return Ok(false),
            kind::MARIADB_START_ENCRYPTION if gap_bytes != 0 => return Ok(false),
            kind::TABLE_MAP if self.is_mariadb => self.gap_max_bytes += STATEMENT_MAX_BYTES,
            kind::PREVIOUS_GTIDS | kind::MARIADB_GTID_LIST => self.gap_max_bytes += ENCRYPTION_MAX_BYTES,
            _ => {}
        }
        // An event that ends at a multiple of 4 GiB has the position 0 too.
        let (offset, precision) =
            if logged == 0 && self.is_mariadb && (gap_bytes != 0 || self.gap_max_bytes != 0) {
                (least, Precision::AtLeast)
            } else if gap_bytes <= std::mem::take(&mut self.gap_max_bytes) {
                (least + gap_bytes, Precision::Exact)
            } else {
                return Err(Discontinuity);
            };
        self.reached = Reached { position: Position::new(self.reached.position.file, offset), precision };
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::super::fixture::event_at;
    use super::super::kind::{MARIADB_GTID as GTID, TABLE_MAP as MAP, WRITE_ROWS as ROWS, XID};
    use super::*;

    const GIB_4: u64 = 1 << 32;

    /// The exact offsets in a stream of events of 100 bytes, each given by its type and the position in its header.
    fn exact(from: u64, is_mariadb: bool, events: &[(u8, u64)]) -> Result<Vec<u64>, Discontinuity> {
        let mut offsets = Offsets::new(Position::new(1, from), is_mariadb);
        let mut found = Vec::new();
        for &(kind, end) in events {
            offsets.pass(&event_at(kind, 0, end as u32, &[0; 81]).header())?;
            found.extend(offsets.reached.is_exact().then_some(offsets.reached.position.offset));
        }
        Ok(found)
    }

    #[test]
    fn an_event_with_no_position_cannot_be_resumed_from() {
        let events = [(GTID, 200), (MAP, 0), (ROWS, 0), (XID, 530), (GTID, 630)];
        assert_eq!(exact(100, true, &events), Ok(vec![200, 530, 630]));
        assert_eq!(exact(100, false, &events), Err(Discontinuity));
    }

    #[test]
    fn a_skipped_or_repeated_event_is_found() {
        for (is_mariadb, events) in [
            (false, [(GTID, 200), (MAP, 300), (ROWS, 400), (XID, 500), (GTID, 600)]),
            (true, [(GTID, 200), (MAP, 330), (ROWS, 430), (XID, 530), (GTID, 630)]),
            (true, [(GTID, 200), (MAP, 0), (ROWS, 0), (XID, 530), (GTID, 630)]),
        ] {
            assert!(exact(100, is_mariadb, &events).is_ok());
            for index in 0..4 {
                let repeated = [&events[..=index], &events[index..]].concat();
                assert_eq!(exact(100, is_mariadb, &repeated), Err(Discontinuity), "{repeated:?}");
                // These gaps may be a statement's text. The assembler misses the first and last events of a transaction.
                let is_hidden = is_mariadb && index == 0 || events[2].1 == 0 && index >= 2;
                let skipped = [&events[..index], &events[index + 1..]].concat();
                assert_eq!(exact(100, is_mariadb, &skipped).is_ok(), is_hidden, "{skipped:?}");
            }
        }
    }

    #[test]
    fn offsets_go_on_past_4_gib() {
        for is_mariadb in [false, true] {
            let ends = [GIB_4 - 100, GIB_4, GIB_4 + 100];
            assert_eq!(exact(GIB_4 - 200, is_mariadb, &ends.map(|end| (XID, end))), Ok(ends.to_vec()));
        }
        assert_eq!(
            exact(GIB_4 - 100, true, &[(MAP, 0), (ROWS, 0), (XID, GIB_4 + 230)]),
            Ok(vec![GIB_4 + 230])
        );
    }
}
