//! Applies a change of shape. Where the format has no record for one, each row that it changes gets an update.

use std::collections::BTreeSet;

use plimsoll_engine::{Error, ErrorKind, Filling, Reshape, Result, Value};

use super::Session;
use crate::Format;
use crate::fold::{Fold, Kept};
use crate::format::{Encoder, Mark, Unknown};
use crate::state::{Held, Log, Rows, Shapes};

impl Session {
    pub(super) fn reshape(&mut self, reshape: &Reshape) -> Result<()> {
        let (before, after, name) = (reshape.before(), reshape.after(), &reshape.after().name);
        // A new schema comes before any more of its rows.
        if self.ledger.table(name).is_some_and(|held| held.rows == Rows::Stale) {
            return Ok(());
        }
        let held = self.current(name)?;
        let encoder = |table| Encoder::new(&self.settings.options, &held.seat, table);
        let (old, new) = (encoder(before)?, encoder(after)?);
        let keys = after.key.columns.iter().zip(&before.key.columns);
        let keeps_keys = old.has_keys_of(&new)
            && keys.into_iter().all(|(&now, &was)| is_spelled_alike(&held, &new, now, &old, was));
        let is_told = held.seat.layout.format == Format::Plimsoll;
        if held.rows == Rows::None
            || keeps_keys && (is_told || changed_columns(reshape, &old, &new).is_empty())
        {
            return self.mark(&held, after, Mark::Reshape(reshape));
        }
        if keeps_keys && self.settings.allows_reshape(name) {
            self.fall_behind(&held);
            return Ok(());
        }
        tracing::info!(
            "reading the topic {} back, to give the rows of {name} their new shape",
            held.seat.topic
        );
        let (why, is_readable) = match self.fold(&held, None)? {
            Ok(mut fold) => match self.restate(&held, &mut fold, reshape, &old, keeps_keys)? {
                Ok(()) => return Ok(()),
                Err(why) => (why, true),
            },
            Err(why) => (why, false),
        };
        // A new copy begins with a delete for each row, and those come from the topic too.
        let first = match is_readable || is_told || self.settings.allows_truncate(name) {
            true => String::new(),
            false => format!(
                " add \"{name}\" to `allow_truncate` once its consumers act on a truncate record or will be rebuilt, and"
            ),
        };
        // The comparison that follows corrects the rows, or else has the table copied again.
        match (reshape.is_provisional(), keeps_keys) {
            (true, true) => self.fall_behind(&held),
            (true, false) => self.set_rows(name, Rows::Stale),
            (false, true) => {
                let columns = changed_columns(reshape, &old, &new).join(", ");
                let cause = format!(
                    "a statement has changed the columns of {name} ({columns}), and the job cannot send an update for each of its rows: {why}"
                );
                let lead = format!(
                    "add \"{name}\" to the sink's `allow_reshape` once its consumers have made the same change, or{first}"
                );
                return Err(Error::new(ErrorKind::Sink, cause).with_new_copy_of(name, lead));
            }
            (false, false) => {
                let key =
                    Vec::from_iter(after.key.columns.iter().map(|&column| &*after.columns[column].name))
                        .join(", ");
                let cause = format!(
                    "the records of {name} would get other keys, since a statement has changed its key ({key}), and {why}"
                );
                return Err(Error::new(ErrorKind::Sink, cause)
                    .with_new_copy_of(name, format_args!("to go on,{first}")));
            }
        }
        Ok(())
    }

    fn fall_behind(&mut self, held: &Held) {
        if let Some(log) = held.log.clone() {
            self.ledger.set_log(&held.name, Log { shapes: Shapes::Behind, ..log });
        }
    }

    /// Brings each row that consumers hold into the new shape, or sends nothing and returns why it cannot.
    fn restate(
        &mut self,
        held: &Held,
        fold: &mut Fold,
        reshape: &Reshape,
        old: &Encoder,
        keeps_keys: bool,
    ) -> Result<Result<(), String>> {
        let is_told = held.seat.layout.format == Format::Plimsoll;
        let shapes = held.log.as_ref().map_or(Shapes::Unknown, |log| log.shapes);
        if shapes == Shapes::Behind && !reshape.is_provisional() {
            return Ok(Err(BEHIND.to_owned()));
        }
        let mut stream = self.stream(held, reshape.after())?;
        stream.encoder.follow(old);
        let (from, to, mut room) =
            (old.decoder(reshape.before()), stream.encoder.decoder(reshape.after()), Vec::new());
        let fault = find_fault(fold, |kept| {
            let fields = kept.fields();
            let is_behind = || reshape.before().columns.iter().any(|column| !fields.has(&column.name));
            if shapes == Shapes::Unknown && !reshape.is_provisional() && is_behind() {
                return Some(BEHIND.to_owned());
            }
            let Unknown(column) = to.reshaped(&from, reshape, &fields, &mut room).err()?;
            Some(format!(
                "their records do not tell what the column {column} now holds, as where 1970 may stand for a zero date"
            ))
        })?;
        if let Some(why) = fault {
            return Ok(Err(why));
        }
        self.outlet.begin()?;
        // Consumers of our own format get the rows under their new keys as a new copy.
        let mut log = held.log.clone();
        if is_told {
            self.mark(held, reshape.before(), Mark::Recopy)?;
            log = Some(self.empty_log(held)?);
            self.mark(held, reshape.after(), Mark::Schema)?;
        }
        let Self { run, scratch, outlet, .. } = self;
        // A row's new key may be another's old one.
        if !keeps_keys && !is_told {
            fold.visit(0, |kept| stream.delete(&kept, run, scratch, outlet))?;
        }
        fold.visit(0, |kept| {
            let Ok(row) = to.reshaped(&from, reshape, &kept.fields(), &mut room) else {
                unreachable!("each row was tried")
            };
            match keeps_keys {
                true => stream.update(&kept, row, run, scratch, outlet),
                false => stream.insert(row, run, scratch, outlet),
            }
        })?;
        if is_told && !held.is_copying {
            self.mark(held, reshape.after(), Mark::Copied)?;
        }
        if let Some(log) = log {
            let shapes = if reshape.is_provisional() { log.shapes } else { Shapes::Current };
            self.ledger.set_log(&held.name, Log { shapes, ..log });
        }
        Ok(Ok(()))
    }
}

const BEHIND: &str = "their records have not kept up with an earlier change of columns";

/// The first fault that `find` finds with a row.
fn find_fault(fold: &mut Fold, mut find: impl FnMut(&Kept<'_>) -> Option<String>) -> Result<Option<String>> {
    let mut fault = None;
    fold.visit(0, |kept| {
        fault = fault.take().or_else(|| find(&kept));
        Ok(())
    })?;
    Ok(fault)
}

/// Whether a column of the key still identifies a row to Canal's consumers, who find it among the row's fields.
fn is_spelled_alike(held: &Held, new: &Encoder, now: usize, old: &Encoder, was: usize) -> bool {
    held.seat.layout.format != Format::Canal || new.spells_as(now, old, was)
}

/// The columns that are now wrong for a consumer that goes by names, and reads an absent field as NULL.
fn changed_columns(reshape: &Reshape, old: &Encoder, new: &Encoder) -> Vec<String> {
    let (before, after) = (&reshape.before().columns, &reshape.after().columns);
    let mut changed = BTreeSet::from_iter(before.iter().map(|column| &column.name));
    let mut others = Vec::new();
    for (place, filling) in reshape.converting().columns().enumerate() {
        let name = &after[place].name;
        match filling {
            Filling::Was(was) if before[was].name == *name && new.spells_as(place, old, was) => {
                changed.remove(name);
            }
            Filling::Fill(Value::Null) => {}
            // A comparison gives a new column its values.
            Filling::Fill(_) if reshape.is_provisional() => {}
            _ => others.push(name),
        }
    }
    changed.extend(others);
    changed.into_iter().cloned().collect()
}
