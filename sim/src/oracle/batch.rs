//! Checks one batch change by change: each comes once and in order, fits the row held, and breaks no index.

use plimsoll_engine::{Change, Event, Op, Part, Rewrite, Row, SinkInfo};

use super::claim::{Claim, Rows, show};
use crate::model::{Database, Edit, EntryKind, ImageId};
use crate::witness::{Situation, Witness};

/// One image that a transaction removed (`false`) or added (`true`), with its entry and table.
type Half = (usize, usize, ImageId, bool);

fn halves(entry: usize, table: usize, (before, after): Edit) -> impl Iterator<Item = Half> {
    before
        .map(|image| (entry, table, image, false))
        .into_iter()
        .chain(after.map(|image| (entry, table, image, true)))
}

pub(super) fn check(
    database: &Database,
    previous: Option<&Claim>,
    claim: &Claim,
    parts: &[Part],
    info: &SinkInfo,
    witness: &Witness,
) -> Result<(), String> {
    let mut rows: Rows = match previous {
        Some(previous) => previous.rows.clone(),
        None => claim.rows.iter().map(|keys| vec![None; keys.len()]).collect(),
    };
    let (mut schemas, mut delivered, mut last_transaction) = (Vec::new(), Vec::new(), None);
    for part in parts {
        for (place, event) in part.events().enumerate() {
            match event {
                Event::Schema(table) => schemas.push(table),
                Event::Copied(_) => {}
                Event::Change(change) => {
                    let (table, edit) = apply(database, &mut rows, &change, info)?;
                    if let Some(transaction) = change.transaction {
                        let entry =
                            database.entry_at(transaction.end).ok_or("a change names no transaction")?;
                        witness.count_if(
                            place == 0 && last_transaction == Some(entry),
                            Situation::TransactionInParts,
                        );
                        last_transaction = Some(entry);
                        delivered.extend(halves(entry, table, edit));
                    }
                }
                other => return Err(format!("the oracle does not know {other:?}")),
            }
        }
    }
    for (number, table) in database.tables.iter().enumerate() {
        let describe = |image: &Option<ImageId>| {
            image.map_or("no row".to_owned(), |image| show(&table.images[image].bytes))
        };
        if let Some((given, wanted)) =
            rows[number].iter().zip(&claim.rows[number]).find(|(given, wanted)| given != wanted)
        {
            return Err(format!(
                "it leaves {} with {} where the source has {}",
                table.name,
                describe(given),
                describe(wanted)
            ));
        }
    }

    let Some(previous) = previous else {
        let wanted = database.tables.iter().map(|table| table.schema_by(|entry| entry <= claim.entry));
        return wanted
            .eq(schemas.into_iter().cloned())
            .then_some(())
            .ok_or("its schemas are not those in force".to_owned());
    };
    let lost_range =
        previous.copied.iter().flatten().zip(claim.copied.iter().flatten()).any(|(then, now)| then > now);
    if claim.entry < previous.entry || lost_range {
        return Err("it takes back progress".to_owned());
    }
    let is_copied = |&(_, table, image, _): &Half| {
        previous.copied[table][usize::from(database.tables[table].images[image].record.key)]
    };
    delivered.retain(is_copied);
    let mut logged = logged(database, previous, claim, witness)?;
    logged.retain(is_copied);
    (delivered == logged)
        .then_some(())
        .ok_or("its changes to copied ranges are not the binlog's, each once and in order".to_owned())
}

/// Applies a change as a strict sink would.
fn apply(
    database: &Database,
    rows: &mut Rows,
    change: &Change<'_>,
    info: &SinkInfo,
) -> Result<(usize, Edit), String> {
    let number = database
        .tables
        .iter()
        .position(|table| table.schema.name == change.table.name)
        .ok_or("a table is unknown")?;
    let (table, rows) = (&database.tables[number], &mut rows[number]);
    let wrong = |what: &str| {
        format!("{what}: {:?} in {} from {:?} to {:?}", change.op, table.name, change.before, change.after)
    };
    let find =
        |row: Row<'_>| table.find(row.as_bytes()).ok_or_else(|| wrong("the source never had this row"));
    let edit = (change.before.map(find).transpose()?, change.after.map(find).transpose()?);
    if let Some(before) = edit.0
        && rows[usize::from(table.images[before].record.key)].take() != Some(before)
    {
        return Err(wrong("the before-image is not the row held"));
    }
    if let Some(after) = edit.1 {
        let record = table.images[after].record;
        if table.has_seats
            && rows.iter().flatten().any(|&other| table.images[other].record.seat == record.seat)
        {
            return Err(wrong("a unique index is violated"));
        }
        if rows[usize::from(record.key)].replace(after).is_some() {
            return Err(wrong("a row is delivered twice"));
        }
    }
    if let (Some(before), Some(after)) =
        (edit.0.map(|image| &table.images[image]), edit.1.map(|image| &table.images[image]))
    {
        let moves_seat = table.has_seats && before.record.seat != after.record.seat;
        if before.identity != after.identity || moves_seat && info.rewrite == Rewrite::AllUnique {
            return Err(wrong("an update should have been rewritten"));
        }
    }
    if (change.op == Op::Read) != change.transaction.is_none() {
        return Err(wrong("only a copied row has no transaction"));
    }
    Ok((number, edit))
}

/// What the binlog holds between the two claims.
fn logged(
    database: &Database,
    previous: &Claim,
    claim: &Claim,
    witness: &Witness,
) -> Result<Vec<Half>, String> {
    let mut logged = Vec::new();
    for entry in previous.entry + 1..=claim.entry {
        let statements = match &database.log[entry].kind {
            EntryKind::Transaction(statements) => statements,
            EntryKind::Alter(_) => return Err("it runs past a schema change".to_owned()),
            EntryKind::Rotation => continue,
        };
        for (number, edit) in
            statements.iter().flat_map(|(number, edits)| edits.iter().map(|edit| (*number, *edit)))
        {
            logged.extend(halves(entry, number, edit));
            let (table, then, now) =
                (&database.tables[number], &previous.copied[number], &claim.copied[number]);
            let (Some(before), Some(after)) = edit else { continue };
            let (before, after) = (&table.images[before], &table.images[after]);
            let (from, to) = (usize::from(before.record.key), usize::from(after.record.key));
            witness.count_if(!now[from] && then[to], Situation::MoveIntoCopied);
            witness.count_if(then[from] && !now[to], Situation::MoveOutOfCopied);
            witness.count_if(
                from == to && then[from] && before.identity != after.identity,
                Situation::Respelled,
            );
            let mid_copy = then[from] && now.contains(&false);
            witness.count_if(
                mid_copy && before.record.seat != after.record.seat,
                Situation::UniqueChangedMidCopy,
            );
        }
    }
    Ok(logged)
}
