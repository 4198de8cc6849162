//! What the machine does with each streamed change to the row, and why.

use plimsoll_engine::machine::{Machine, Stage, TableId, watched_columns};
use plimsoll_engine::source::{Changes, Packed, Record};
use plimsoll_engine::{Op, Position, Row, Table};

use super::StoryWriter;
use crate::format::Form;
use crate::replay::{Scene, words};

impl StoryWriter {
    pub(super) fn tell_changes(
        &mut self,
        (scene, machine): (&Scene, &Machine),
        id: TableId,
        changes: &Changes,
        sort_keys: Option<&Packed>,
    ) {
        let view = machine.view();
        let entry = &view.tables[&id];
        let mut sort_keys = sort_keys.into_iter().flat_map(Packed::iter);
        let (Some(table), Some(open)) = (entry.schema().filter(|table| self.subject.is_in(table)), view.open)
        else {
            return;
        };
        for record in changes.iter() {
            let images = Vec::from_iter(
                record.images().map(|image| (self.subject.is(table, image), sort_keys.next())),
            );
            let Some((_, sort)) = images.iter().find(|(is_it, _)| *is_it) else { continue };
            let is_split = record.before.zip(record.after).is_some_and(|(before, after)| {
                watched_columns(table, view.rewrite)
                    .iter()
                    .any(|&column| before.cells().nth(column) != after.cells().nth(column))
            });
            let deed = match (record.op, &images[..], record.before.zip(record.after)) {
                (_, [(true, _), (false, _)], Some((_, after))) => {
                    format!(
                        "changes its key to {}, which is rewritten as a delete here and an insert there",
                        words::key(table, after)
                    )
                }
                (_, [(false, _), (true, _)], Some((before, _))) => {
                    format!(
                        "gives the row {} this key, which is rewritten as a delete there and an insert here",
                        words::key(table, before)
                    )
                }
                _ if is_split => {
                    "changes a unique value of it, which is rewritten as a delete and an insert".to_owned()
                }
                (Op::Insert, ..) => "inserts it".to_owned(),
                (Op::Update, ..) => "updates it".to_owned(),
                _ => "deletes it".to_owned(),
            };
            let fate = match (entry.stage, sort) {
                (Stage::Uncopied, Some(sort)) => self.route(machine, id, sort, open.end),
                _ => "The table is live, so the change is emitted.".to_owned(),
            };
            let values = values(scene, table, record);
            self.say(
                scene,
                format!(
                    "The transaction that ends at {} {deed}{values}. {fate}",
                    scene.format_position(open.end)
                ),
            );
        }
    }

    fn route(&mut self, machine: &Machine, id: TableId, sort: &[u8], end: Position) -> String {
        let copy = machine.copy_views().find(|copy| copy.table == id).expect("its changes have sort keys");
        if copy.copied.ranges.contains(sort) {
            return "Its range is copied, so the change is emitted.".to_owned();
        }
        self.tail.push(end);
        match self.chunks.in_flight().find(|chunk| chunk.id.copy.table == id && chunk.range.contains(sort)) {
            Some(chunk) => {
                self.overlaid = Some(end);
                format!(
                    "Chunk {} is in flight, so the change is not emitted, but merged into that.",
                    chunk.number
                )
            }
            None => {
                "Its range is not copied yet, so the change is not emitted, and waits in the tail.".to_owned()
            }
        }
    }
}

fn values(scene: &Scene, table: &Table, record: Record<'_>) -> String {
    match (record.before, record.after) {
        _ if scene.form() != Form::Whole => String::new(),
        (Some(before), Some(after)) => {
            let cells = before
                .cells()
                .zip(after.cells())
                .zip(before.values().zip(after.values()))
                .zip(&table.columns);
            let changed = cells.filter(|(((old, new), _), _)| old != new).map(|((_, (old, new)), column)| {
                format!("{} from {} to {}", column.name, words::value(old), words::value(new))
            });
            format!(" ({})", Vec::from_iter(changed).join(", "))
        }
        (before, after) => shown(scene, table, before.or(after)),
    }
}

/// The row, if the trace has it whole.
pub(super) fn shown(scene: &Scene, table: &Table, row: Option<Row<'_>>) -> String {
    row.filter(|_| scene.form() == Form::Whole)
        .map_or(String::new(), |row| format!(" as {}", words::row(table, row)))
}
