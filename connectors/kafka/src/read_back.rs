//! Tells a comparison which rows consumers hold, as of the job's last batch.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::{Holdings, Result, Table};

use crate::Format;
use crate::client::{Cluster, Topic};
use crate::fold::{Bounds, Fold};
use crate::format::{Decoder, Encoder, Unknown, as_debezium_keeps};
use crate::state::{Held, Ledger, Rows, Shapes};

/// `topic_of` describes a table's topic, unless that has lost its records.
pub(crate) fn read_back<'a>(
    cluster: &Cluster,
    ledger: &Ledger,
    topic_of: impl Fn(&Held) -> Option<&'a Topic>,
    mut holdings: Holdings,
    is_abandoned: &dyn Fn() -> bool,
) -> Result<Holdings> {
    let options = &cluster.settings().options;
    if options.format == Format::Debezium {
        holdings.keep_as(as_debezium_keeps);
    }
    let mut by_topic = BTreeMap::<_, (_, Vec<_>, Vec<_>)>::new();
    for table in Vec::from_iter(holdings.tables().cloned()) {
        let Some(held) = ledger.table(&table.name).filter(|held| held.rows != Rows::Stale) else {
            holdings.give_up(&table.name, "its records are not current");
            continue;
        };
        match topic_of(held) {
            None => holdings.give_up(&table.name, "its topic has lost its records"),
            Some(_) if held.rows == Rows::None => {}
            Some(topic) => {
                let (_, helds, tables) =
                    by_topic.entry(&held.seat.topic).or_insert((topic, Vec::new(), Vec::new()));
                helds.push(held);
                tables.push(table);
            }
        }
    }
    for (name, (topic, helds, tables)) in by_topic {
        let bounds =
            Bounds { committed: ledger.ends().get(name).cloned().unwrap_or_default(), open: BTreeMap::new() };
        let mut fold = Fold::play(cluster, topic, &helds, &bounds, is_abandoned)?;
        for (place, (held, table)) in helds.iter().zip(&tables).enumerate() {
            let decoder = Encoder::new(options, &held.seat, table)?.decoder(table);
            let fault = match fold.fault(place) {
                None => hand_over(&mut fold, place, table, &decoder, &mut holdings)?,
                fault => fault,
            };
            if held.log.as_ref().is_none_or(|log| log.shapes != Shapes::Current)
                && options.format != Format::Plimsoll
            {
                holdings.distrust(&table.name);
            }
            if let Some(why) = fault {
                holdings.give_up(&table.name, &why);
            }
        }
    }
    Ok(holdings)
}

/// Returns why the table's rows cannot be read, if they cannot.
fn hand_over(
    fold: &mut Fold,
    place: usize,
    table: &Arc<Table>,
    decoder: &Decoder,
    holdings: &mut Holdings,
) -> Result<Option<String>> {
    let (mut room, mut fault) = (Vec::new(), None);
    // A row must be there before it is removed, and only a table with no key has removals left.
    for sign in [1, -1].into_iter().filter(|sign| *sign > 0 || table.is_keyless()) {
        fold.visit(place, |kept| {
            if kept.count.signum() != sign || fault.is_some() {
                return Ok(());
            }
            match decoder.row(&kept.fields(), &mut room) {
                Ok(row) if sign > 0 => (0..kept.count).try_for_each(|_| holdings.add(table, row))?,
                Ok(row) => (kept.count..0).try_for_each(|_| holdings.remove(table, row))?,
                Err(Unknown(column)) => {
                    fault = Some(format!(
                        "its records have values that do not fit the type of its column {column}"
                    ))
                }
            }
            Ok(())
        })?;
    }
    Ok(fault)
}
