//! Works out what a schema change does to the records of the rows that consumers hold.

use std::collections::BTreeSet;

use plimsoll_engine::{Error, Filling, Reshape, Result, Row, Value};
use plimsoll_kit::sink::refusal;

use crate::format::{Decoder, Encoder, Encoding, Unknown};
use crate::replay::{HeldRow, Replay};
use crate::state::{Shapes, Target};
use crate::{Format, Options};

const BEHIND: &str = "their records have not kept up with an earlier change of columns";

pub(crate) struct ShapeChange<'a> {
    reshape: &'a Reshape,
    pub(crate) old_encoder: Encoder,
    old_decoder: Decoder,
    new_decoder: Decoder,
    /// Whether each row's records keep their key.
    pub(crate) keeps_keys: bool,
    /// The columns that are now wrong for a consumer that goes by names, and reads an absent field as NULL.
    pub(crate) changed_columns: BTreeSet<&'a str>,
}

impl<'a> ShapeChange<'a> {
    pub(crate) fn new(options: &Options, target: &Target, reshape: &'a Reshape) -> Result<Self> {
        let (before, after) = (reshape.before(), reshape.after());
        let is_encoded_alike = |now: usize, was: usize| {
            Encoding::of(target.layout, &after.columns[now])
                .extends(&Encoding::of(target.layout, &before.columns[was]))
        };
        let old_encoder = Encoder::new(options, target, before)?;
        // Canal's consumers find the key among the row's fields.
        let mut key_columns = after.key.columns.iter().zip(&before.key.columns);
        let keeps_keys = old_encoder.has_keys_of(&Encoder::new(options, target, after)?)
            && (target.layout.format != Format::Canal
                || key_columns.all(|(&now, &was)| is_encoded_alike(now, was)));

        let mut changed_columns = BTreeSet::from_iter(before.columns.iter().map(|column| &*column.name));
        for (index, filling) in reshape.converting().columns().enumerate() {
            let name = &*after.columns[index].name;
            match filling {
                Filling::Was(was) if before.columns[was].name == name && is_encoded_alike(index, was) => {
                    changed_columns.remove(name);
                }
                Filling::Fill(Value::Null) => {}
                // A comparison gives a new column its values.
                Filling::Fill(_) if reshape.is_provisional() => {}
                _ => drop(changed_columns.insert(name)),
            }
        }
        let [old_decoder, new_decoder] = [before, after].map(|table| Decoder::new(target.layout, table));
        Ok(Self { reshape, old_encoder, old_decoder, new_decoder, keeps_keys, changed_columns })
    }

    /// The row in its new shape.
    pub(crate) fn row<'b>(&self, held: &HeldRow<'_>, room: &'b mut Vec<u8>) -> Result<Row<'b>, Unknown<'_>> {
        self.new_decoder.reshaped(&self.old_decoder, self.reshape, &held.fields(), room)
    }

    /// Why some row cannot be brought into the new shape, if one cannot.
    pub(crate) fn find_fault(&self, replay: &mut Replay, shapes: Shapes) -> Result<Option<String>> {
        // A comparison follows a provisional change, and corrects rows that are in an older shape.
        let shapes = if self.reshape.is_provisional() { Shapes::Current } else { shapes };
        if shapes == Shapes::Behind {
            return Ok(Some(BEHIND.to_owned()));
        }
        let mut room = Vec::new();
        let mut check = |held: &HeldRow<'_>| {
            let fields = (shapes == Shapes::Unknown).then(|| held.fields());
            let columns = &self.reshape.before().columns;
            if fields.is_some_and(|fields| columns.iter().any(|column| !fields.has(&column.name))) {
                return Some(BEHIND.to_owned());
            }
            let Unknown(column) = self.row(held, &mut room).err()?;
            Some(format!(
                "their records do not tell what the column {column} now holds, as where 1970 may stand for a zero date"
            ))
        };
        let mut fault = None;
        replay.visit(0, |held| {
            fault = fault.take().or_else(|| check(&held));
            Ok(())
        })?;
        Ok(fault)
    }

    /// The error for rows that cannot be brought into the new shape, with whether a new copy `can_begin`.
    pub(crate) fn refusal(&self, why: &str, can_begin: bool) -> Error {
        let table = self.reshape.after();
        let name = &table.name;
        let first = match can_begin {
            true => String::new(),
            false => format!(
                " add \"{name}\" to `allow_truncate` once its consumers act on a truncate record or will be rebuilt, and"
            ),
        };
        if !self.keeps_keys {
            let key = Vec::from_iter(table.key_columns().map(|column| &*column.name)).join(", ");
            let cause = format!(
                "the records of {name} would get other keys, since a statement has changed its key ({key}), and {why}"
            );
            return refusal(cause).with_new_copy_of(name, format_args!("to go on,{first}"));
        }
        let columns = Vec::from_iter(self.changed_columns.iter().copied()).join(", ");
        let cause = format!(
            "a statement has changed the columns of {name} ({columns}), and the job cannot send an update for each of its rows: {why}"
        );
        let lead = format!(
            "add \"{name}\" to the sink's `allow_reshape` once its consumers have made the same change, or{first}"
        );
        refusal(cause).with_new_copy_of(name, lead)
    }
}
