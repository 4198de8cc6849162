//! Has consumers forget a table's rows: by one record where they act on that, and otherwise by a delete for each row.

use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Result, Table};

use super::Session;
use crate::format::Mark;
use crate::state::{Held, Log, Rows};
use crate::{Format, PartitionBy};

impl Session {
    /// Does it for rows that this job did not write, and that may be in any partition.
    pub(super) fn replace_found(&mut self, new: &Held, table: &Arc<Table>) -> Result<()> {
        let log = Some(Log::unknown(false));
        let mut everywhere = Held { rows: Rows::Stale, is_keyless: false, log, ..new.clone() };
        everywhere.seat.layout.partition_by = PartitionBy::Key;
        let mark = if new.used_partitions().len() == new.partitions { Mark::Recopy } else { Mark::Drop };
        let ends = self.cluster.ends_of(&new.seat.topic, new.partitions)?;
        self.forget_up_to(&everywhere, table, mark, Some(ends))
    }

    pub(super) fn replace_own(&mut self, mut old: Held, new: &Held, table: &Arc<Table>) -> Result<()> {
        if old.seat.topic == new.seat.topic {
            old.partitions = old.partitions.min(new.partitions);
        }
        // A partition that the new copy does not reach would wait for its end for ever.
        match old.seat == new.seat && old.used_partitions() == new.used_partitions() {
            true if old.rows == Rows::None => Ok(()),
            true => self.forget(&old, table, Mark::Recopy),
            false => self.forget(&old, table, Mark::Drop),
        }
    }

    pub(super) fn forget(&mut self, held: &Held, table: &Arc<Table>, mark: Mark<'_>) -> Result<()> {
        self.forget_up_to(held, table, mark, None)
    }

    fn forget_up_to(
        &mut self,
        held: &Held,
        table: &Arc<Table>,
        mark: Mark<'_>,
        ends: Option<Vec<i64>>,
    ) -> Result<()> {
        let is_told = held.seat.layout.format == Format::Plimsoll;
        if !is_told && held.rows == Rows::None {
            return Ok(());
        }
        if is_told || self.settings.allows_truncate(&held.name) {
            return self.mark(held, table, mark);
        }
        tracing::info!(
            "reading the topic {} back, to send a delete for each row of {}",
            held.seat.topic,
            held.name
        );
        let mut fold = self.fold(held, ends)?.map_err(|why| cannot_delete(held, mark, &why))?;
        let mut stream = self.stream(held, table)?;
        self.outlet.begin()?;
        fold.visit(0, |kept| stream.delete(&kept, &self.run, &mut self.scratch, &mut self.outlet))
    }

    /// The log of a table whose rows have just been forgotten.
    pub(super) fn empty_log(&mut self, held: &Held) -> Result<Log> {
        self.outlet.flush()?;
        self.cluster.ends_of(&held.seat.topic, held.partitions).map(Log::empty_at)
    }
}

fn cannot_delete(held: &Held, mark: Mark<'_>, why: &str) -> Error {
    let name = &held.name;
    let what = match mark {
        Mark::Truncate => "was truncated",
        Mark::Recopy => "is to be copied again",
        _ => "was dropped or moved",
    };
    let error = Error::new(
        ErrorKind::Sink,
        format!("{name} {what}, and the job cannot send a delete for each of its rows: {why}"),
    );
    let lead = format!(
        "add \"{name}\" to the sink's `allow_truncate` once its consumers act on a truncate record or will be rebuilt"
    );
    if matches!(mark, Mark::Drop) { error.with_remedy(lead) } else { error.with_parking_of(name, lead) }
}
