//! Makes a trace from which no key or value can be read, and which still replays.
//!
//! Each key becomes a number of the same length, and each sort key its rank. The outputs' digests are then taken anew, from
//! the outputs of the original's replay. One that the replay did not reproduce becomes 0, so that it still differs.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use plimsoll_engine::machine::{Input, Machine, Mask, SORT_MIN_BYTES};
use plimsoll_engine::source::RowWriter;
use plimsoll_engine::{Error, ErrorKind, Result, Row, Table, Value};

use crate::format::{Form, Frame, Record};
use crate::replay::{Observer, Replayed, Scene, player};
use crate::stand_in::{Inflate, Reduce, Secret, TRAILER_BYTES, new_secret};
use crate::trace::Packer;
use crate::{Trace, digest};

const FRAME_BYTES: usize = 1 << 20;
/// A text or a binary string begins with its tag and its length.
const STRING_HEAD_BYTES: usize = 5;

impl Trace {
    /// The same trace with no key and no value in it. It still shows the names of tables and columns, binlog positions,
    /// times, the rows' lengths, and which keys and rows are equal. What a sink or the decoder failed on is left out.
    pub fn redacted(&self) -> Result<Self> {
        let mut mask = Redact::new();
        // The first pass only meets the sort keys.
        rewrite(self, &mut mask, |_| {})?;
        mask.ranks.values_mut().zip(0..).for_each(|(rank, ordinal)| *rank = ordinal);
        let mut packer = Packer::new();
        let mut frame = Frame::new();
        let mut finish = |frame: &mut Frame| {
            let pushed = frame.finish(|frame| {
                packer.push(frame);
                Ok(())
            });
            pushed.expect("a record that was read fits in a frame");
        };
        rewrite(self, &mut mask, |record| {
            frame.push(record);
            if frame.size_bytes() >= FRAME_BYTES {
                finish(&mut frame);
            }
        })?;
        finish(&mut frame);
        Ok(packer.finish())
    }
}

/// Masks each input while the machine is still as it was before it.
struct Inputs<'a>(&'a mut Redact, Option<Input>);

impl Observer for Inputs<'_> {
    fn before(&mut self, _: &Scene, machine: &Machine, input: &Input) {
        machine.mask_input(self.1.insert(input.clone()), self.0);
    }

    fn after(&mut self, _: &Scene, _: &Replayed) {}
}

fn rewrite(trace: &Trace, mask: &mut Redact, mut write: impl FnMut(&Record)) -> Result<()> {
    let mut player = player(trace);
    let mut room = Vec::new();
    while let Some(mut record) = player.next_record()? {
        let mut inputs = Inputs(mask, None);
        let step = player.play(record.clone(), &mut inputs)?;
        let input = inputs.1;
        let is_reproduced = player.divergence.take().is_none();
        let is_whole = player.scene.form() == Form::Whole;
        mask.reduce = if is_whole { Reduce::Whole(mask.secret) } else { Reduce::Inflated };
        let rewrite =
            player.scene.machine.as_ref().map(|machine| machine.view().rewrite.clone()).unwrap_or_default();
        match (&mut record, &step) {
            (Record::Segment(segment), _) => segment.form = Form::Redacted,
            (Record::Begin(setting), _) => setting.state.0.mask(mask),
            (Record::Snapshot(setting), _) => {
                if !is_whole {
                    setting.state.mask(&mut Inflate::default());
                }
                setting.state.mask(mask);
            }
            // One that no machine took cannot be masked.
            (Record::Input(recorded), _) => *recorded = input.unwrap_or(Input::Tick),
            (Record::Requests(recorded), Some(Replayed::Requests(requests))) if is_reproduced => {
                *recorded = digest::of_requests(requests, mask);
            }
            (Record::Output(recorded), Some(Replayed::Output(output))) if is_reproduced => {
                *recorded = digest::of_output(output, &rewrite, mask, &mut room);
            }
            (Record::Requests(recorded) | Record::Output(recorded), _) => *recorded = 0,
            (Record::Correction(_, recorded), Some(Replayed::Correction(_, item))) => {
                recorded.clone_from(item);
                recorded.mask(&rewrite, mask);
            }
            (Record::Undecoded(undecoded), _) => {
                undecoded.reproduction = Bytes::new();
                mask.table(&mut undecoded.table);
                mask.error(&mut undecoded.error);
            }
            (Record::Rejected(rejected), _) => {
                rejected.parts = Vec::new();
                rejected.is_whole = false;
                rejected.commit = None;
                mask.rejection = Some(rejected.error.clone());
                mask.error(&mut rejected.error);
            }
            (Record::Refusal(error) | Record::Outage(error) | Record::End(Some(error)), _) => {
                mask.error(error)
            }
            (Record::Correction(..), _) => unreachable!("a correction is a step"),
            (Record::Time(_) | Record::End(None), _) => {}
        }
        write(&record);
        // The player takes a refusal together with its input.
        if let Some(Replayed::Input(_, Some(mut error))) =
            step.filter(|_| is_reproduced && player.has_taken_refusal())
        {
            mask.error(&mut error);
            write(&Record::Refusal(error));
        }
    }
    Ok(())
}

struct Redact {
    /// For whole rows. Nobody keeps it.
    secret: Secret,
    reduce: Reduce,
    ranks: BTreeMap<Vec<u8>, u64>,
    cells: HashMap<Vec<u8>, Vec<u8>>,
    /// How many cells have been met of each length, strings apart.
    counts: HashMap<(bool, usize), u64>,
    texts: HashMap<String, usize>,
    /// What a sink last said of a batch.
    rejection: Option<Error>,
}

impl Redact {
    fn new() -> Self {
        Self {
            secret: new_secret(),
            reduce: Reduce::Inflated,
            ranks: BTreeMap::new(),
            cells: HashMap::new(),
            counts: HashMap::new(),
            texts: HashMap::new(),
            rejection: None,
        }
    }

    /// There are never more cells of one length than numbers that fit in it.
    fn number(&mut self, cell: &[u8], value: Value<'_>, out: &mut Vec<u8>) {
        let masked = self.cells.entry(cell.to_vec()).or_insert_with(|| {
            let is_string = matches!(value, Value::Text(_) | Value::Bytes(_));
            let count = self.counts.entry((is_string, cell.len())).or_default();
            let number = std::mem::replace(count, *count + 1);
            let mut masked = Vec::new();
            match value {
                Value::Null => RowWriter::new(&mut masked).push(value),
                Value::Float(_) => {
                    RowWriter::new(&mut masked).push(Value::Float(f32::from_bits(number as u32)))
                }
                _ if is_string => {
                    let mut bytes = number.to_le_bytes().to_vec();
                    bytes.resize(cell.len() - STRING_HEAD_BYTES, 0);
                    RowWriter::new(&mut masked).push(Value::Bytes(&bytes));
                }
                _ => RowWriter::new(&mut masked).push(Value::UInt(number)),
            }
            masked
        });
        out.extend_from_slice(masked);
    }
}

impl Mask for Redact {
    fn row(&mut self, row: Row<'_>, watched: &[usize], out: &mut Vec<u8>) {
        let mut reduced = Vec::new();
        self.reduce.row(row, watched, &mut reduced);
        let trailer = reduced.split_off(reduced.len() - TRAILER_BYTES);
        self.cells(&mut reduced);
        out.extend(reduced.into_iter().chain(trailer));
    }

    fn cells(&mut self, cells: &mut Vec<u8>) {
        let old = std::mem::take(cells);
        // Bytes that are no cells are not let through.
        let Some(row) = Row::from_bytes(&old) else { return cells.resize(old.len(), 0) };
        row.cells().zip(row.values()).for_each(|(cell, value)| self.number(cell, value, cells));
    }

    fn sort_key(&mut self, sort: &mut Vec<u8>) {
        let length = sort.len().max(SORT_MIN_BYTES);
        *sort = self.ranks.entry(std::mem::take(sort)).or_default().to_be_bytes().to_vec();
        sort.resize(length, 0);
    }

    fn table(&mut self, table: &mut Arc<Table>) {
        let table = Arc::make_mut(table);
        // After a gap the machine compares them.
        table.notes.values_mut().for_each(|note| self.text(note));
        for column in &mut table.columns {
            if let Some((kind, _)) =
                column.sql_type.clone().split_once('(').filter(|(_, rest)| rest.contains('\''))
            {
                self.text(&mut column.sql_type);
                column.sql_type = format!("{kind}({})", column.sql_type);
            }
        }
    }

    fn text(&mut self, text: &mut String) {
        let count = self.texts.len();
        *text = format!("#{}", self.texts.entry(std::mem::take(text)).or_insert(count));
    }

    /// Our own errors hold no values, but for what they quote. What a sink says may hold anything.
    fn error(&mut self, error: &mut Error) {
        let is_sinks = error.kind() == ErrorKind::Sink || self.rejection.as_ref() == Some(error);
        *error = error.reworded(|text| {
            if is_sinks { "(the sink's words are redacted)".to_owned() } else { unquoted(text) }
        });
    }

    fn is_for_rows_only(&self) -> bool {
        false
    }
}

/// Leaves out all from the first quotation mark that opens something to the last.
fn unquoted(text: &str) -> String {
    let is_mark = |char: char| char == '\'' || char == '"';
    let opens = |&(ordinal, _): &(usize, &str)| {
        let before = &text[..ordinal];
        !before.strip_suffix(['x', 'X']).unwrap_or(before).ends_with(char::is_alphanumeric)
    };
    let Some((start, _)) = text.match_indices(is_mark).find(opens) else { return text.to_owned() };
    let end = text.rfind(is_mark).filter(|end| *end > start).map_or(text.len(), |end| end + 1);
    format!("{}(redacted){}", &text[..start], &text[end..])
}

#[cfg(test)]
mod tests {
    use super::unquoted;

    #[test]
    fn quoted_text_is_left_out_and_apostrophes_are_not_quotes() {
        for (text, wanted) in [
            ("the job's place is lost", "the job's place is lost"),
            (
                "the server's word: Duplicate entry 'o'brien' for key 'k' (1062)",
                "the server's word: Duplicate entry (redacted) (1062)",
            ),
            ("the index's type enum(x'ff53','b') is odd", "the index's type enum(x(redacted)) is odd"),
            ("near \"cut sho", "near (redacted)"),
            ("the transaction X'6162' waits", "the transaction X(redacted) waits"),
        ] {
            assert_eq!(unquoted(text), wanted);
        }
    }
}
