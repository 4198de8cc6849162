//! Checks what a verification or a repair reports: each row that differs from the source's, once, and no other.

use std::collections::BTreeMap;
use std::sync::Arc;

use plimsoll_engine::source::{Effect, Target};
use plimsoll_engine::{BatchId, Finding, Result, Row, Table, TableName};

use super::claim::rows_at;
use super::reread::has_hard_links;
use super::shadow::{Flaw, Told};
use super::span::{Fate, fate, is_unlogged_write};
use super::{Asked, Oracle};
use crate::lock;
use crate::model::{Action, Database, Executed};
use crate::witness::Situation;

/// One table's rows, in any order.
pub(crate) type Rows = Vec<Arc<[u8]>>;

/// What one run has yet to report.
#[derive(Debug, Default)]
pub(crate) struct Comparison {
    is_repair: bool,
    /// Whether some cascade may be beyond it.
    may_miss: bool,
    /// The transactions after which it began.
    executed: Option<Executed>,
    tables: BTreeMap<usize, Compared>,
}

#[derive(Debug)]
struct Compared {
    /// The key of each wrong row, which is empty if there is none. After a skipped gap only the end is checked.
    wrong: Option<Vec<Vec<u8>>>,
    /// The keys of the rows that are right in every index. No DDL drops such a column, and every harm changes one.
    slight: Vec<Vec<u8>>,
    has_rows: bool,
    has_differed: bool,
}

fn parse(row: &[u8]) -> Row<'_> {
    Row::from_bytes(row).expect("it was stored as a row")
}

/// After DDL that the binlog has lost, the source's row may lack one of the key's columns.
fn key(table: &Table, row: &[u8]) -> Vec<u8> {
    table.key.columns.iter().filter_map(|&column| parse(row).cells().nth(column)).flatten().copied().collect()
}

fn wrong_keys(table: &Table, held: &Rows, mut missing: Vec<&[u8]>) -> Vec<Vec<u8>> {
    let mut keys = Vec::new();
    for row in held {
        match missing.iter().position(|own| **own == **row) {
            Some(rank) => drop(missing.swap_remove(rank)),
            None => keys.push(key(table, row)),
        }
    }
    keys.extend(missing.into_iter().map(|row| key(table, row)));
    if !table.is_keyless() {
        keys.sort_unstable();
        keys.dedup();
    }
    keys
}

fn slight_keys(table: &Table, held: &Rows, source: &[&[u8]]) -> Vec<Vec<u8>> {
    let columns = || table.unique.iter().chain([&table.key]).flat_map(|index| &index.columns);
    let are_alike = |a, b| columns().all(|&column| parse(a).get(column) == parse(b).get(column));
    let slight = held.iter().filter(|row| source.iter().any(|own| are_alike(row, own)));
    slight.map(|row| key(table, row)).collect()
}

impl Oracle {
    /// Takes note that the run of `epoch`, and any later one, finds these rows of a table at batch `held`.
    pub(crate) fn harm(&self, held: BatchId, epoch: u64, table: &Table, rows: &Rows) -> Result<()> {
        let mut claim = Arc::unwrap_or_clone(self.found(held, epoch)?);
        let number = self.replica.database().number(&table.name);
        let shadow = number.and_then(|number| claim.shadows[number].as_mut());
        let shadow = Arc::make_mut(shadow.expect("a sink is asked only for its own tables"));
        shadow.rows.clear();
        shadow.flaw.get_or_insert(Flaw::Harmed);
        for row in rows.iter().filter_map(|row| Row::from_bytes(row)) {
            shadow.insert(row).expect("a harm breaks no index");
        }
        lock(&self.ledger).harmed.push((held, epoch, Arc::new(claim)));
        Ok(())
    }

    /// Takes note that the run of `epoch`, and any later one, finds batch `held` as it was committed.
    pub(crate) fn undo_harms(&self, held: BatchId, epoch: u64) {
        let was_harmed = lock(&self.ledger).harmed.iter().any(|(batch, ..)| *batch == held);
        if was_harmed && let Ok(claim) = self.claim(held) {
            lock(&self.ledger).harmed.push((held, epoch, claim));
        }
    }

    /// What a run must report of these tables, with these rows, at batch `held`. Only a repair has an `epoch`.
    pub(crate) fn expect(
        &self,
        held: BatchId,
        epoch: Option<u64>,
        tables: &[(Arc<Table>, Rows)],
    ) -> Result<Comparison> {
        let claim = self.claim(held)?;
        let may_skip_gap = epoch.is_some_and(|epoch| lock(&self.ledger).intents[&epoch].may_skip_gap);
        self.witness
            .count_if(epoch.is_some() && !claim.being_verified.is_empty(), Situation::ComparisonResumed);
        let database = self.replica.database();
        let tables = tables.iter().filter_map(|(table, rows)| {
            let number = database.number(&table.name)?;
            let is_adrift = may_skip_gap
                || claim.withheld.contains(&number)
                || matches!(claim.flaw(number), Some(Flaw::Adrift(_)));
            let source = rows_at(&database.tables[number], &claim.executed, |_| true);
            let wrong = (!is_adrift).then(|| wrong_keys(table, rows, source.clone()));
            let is_wrong = wrong.as_ref().is_some_and(|wrong| !wrong.is_empty());
            let slight = if is_wrong { slight_keys(table, rows, &source) } else { Vec::new() };
            Some((number, Compared { wrong, slight, has_rows: !rows.is_empty(), has_differed: false }))
        });
        let is_repair = epoch.is_some();
        let executed = Some(claim.executed.clone());
        let may_miss = claim.is_troubled || has_hard_links(&database) || !claim.is_copied();
        Ok(Comparison { is_repair, may_miss, executed, tables: tables.collect() })
    }

    /// The tables that were `asked` for, and that the sink has whole at batch `held`.
    pub(crate) fn comparable(&self, held: BatchId, asked: &Asked) -> Result<Vec<Arc<Table>>> {
        let claim = self.claim(held)?;
        let shadows = claim
            .shadows
            .iter()
            .enumerate()
            .filter(|(number, _)| asked.has(*number) && !claim.withheld.contains(number));
        let whole = shadows.filter_map(|(_, shadow)| shadow.as_ref().filter(|own| own.told == Told::Copied));
        Ok(whole.map(|shadow| Arc::clone(&shadow.schema)).collect())
    }

    /// The tables that a repair is under way for at batch `held`.
    pub(crate) fn being_verified(&self, held: BatchId) -> Result<Vec<TableName>> {
        let claim = self.claim(held)?;
        let database = self.replica.database();
        Ok(claim.being_verified.iter().map(|&number| database.tables[number].base.name.clone()).collect())
    }

    /// Whether the `rows` of each table that the sink has whole at batch `held` are the source's.
    pub(crate) fn is_exact(&self, held: BatchId, mut rows: impl FnMut(&TableName) -> Rows) -> Result<bool> {
        let claim = self.claim(held)?;
        let database = self.replica.database();
        Ok(database.tables.iter().zip(&claim.shadows).all(|(table, shadow)| {
            shadow.as_ref().is_none_or(|shadow| shadow.told != Told::Copied) || {
                let held = rows(&table.base.name);
                let mut sides = [
                    Vec::from_iter(held.iter().map(|row| &**row)),
                    rows_at(table, &claim.executed, |_| true),
                ];
                sides.iter_mut().for_each(|side| side.sort_unstable());
                sides[0] == sides[1]
            }
        }))
    }

    /// Fails the run unless the comparison may report this.
    pub(crate) fn check_finding(&self, comparison: &mut Comparison, finding: Finding<'_>) {
        match comparison.take(&self.replica.database(), finding) {
            Ok(situation) => situation.into_iter().for_each(|situation| self.witness.count(situation)),
            Err(why) => {
                let what = if comparison.is_repair { "repair" } else { "verification" };
                self.witness.breach(format_args!("a {what} {why}"));
            }
        }
    }
}

impl Comparison {
    /// Whether each table has been compared or skipped.
    pub(crate) fn is_complete(&self) -> bool {
        self.tables.is_empty()
    }

    /// A verification works cascades out from the sink's rows, so where some are wrong, more may come to differ, or fewer.
    pub(crate) fn allow_for_cascades(&mut self, database: &Database) {
        self.tables
            .iter_mut()
            .filter(|(number, _)| database.was_child(**number))
            .for_each(|(_, compared)| compared.wrong = None);
    }

    fn take(&mut self, database: &Database, finding: Finding<'_>) -> Result<Option<Situation>, String> {
        let name = match finding {
            Finding::Difference(difference) => &difference.table.name,
            Finding::Compared(table) => &table.name,
            Finding::Skipped(name, _) => name,
            Finding::Unlogged(name) => {
                let schema_versions =
                    database.number(name).map_or(&[][..], |number| &database.tables[number].schema_versions);
                let is_lost = database.number(name).is_some_and(|number| database.has_lost_ddl(number));
                self.tables.retain(|number, _| !is_lost || Some(*number) != database.number(name));
                return match is_lost
                    || schema_versions.iter().any(|schema_version| schema_version.is_unlogged)
                {
                    true => Ok(None),
                    false => Err(format!("raises a false alarm about DDL on {name}")),
                };
            }
            other => return Err(format!("reports {other:?}, which the oracle does not know")),
        };
        let found = database.number(name).and_then(|number| self.tables.remove_entry(&number));
        let Some(((number, mut compared), executed)) = found.zip(self.executed.as_ref()) else {
            let is_skipped = matches!(finding, Finding::Skipped(..));
            return if is_skipped { Ok(None) } else { Err(format!("reports on {name} out of turn")) };
        };
        let later = database.entries.iter().enumerate().filter(|(entry, _)| !executed.contains(*entry));
        let mut later = later.flat_map(|(_, entry)| &entry.actions);
        // A repair ends at a gap, and the next knows what is wrong. A verification goes on, and finds more.
        let has_gap = later.clone().any(|action| matches!(action, Action::Gap));
        let has_ddl = later.clone().any(|action| !matches!(action, Action::Rows(..)));
        let is_written = |action| {
            database.tables.iter().any(|table| {
                is_unlogged_write(action, &table.base.name)
                    && (table.base.name == *name || database.was_child(number))
            })
        };
        let is_skipped = database.was_child(number) && database.has_skipped(|_| true);
        if !self.is_repair && has_gap || later.clone().any(is_written) || is_skipped {
            compared.wrong = None;
        }
        Ok(match finding {
            Finding::Difference(difference) => {
                let table = difference.table;
                let source = difference.source;
                let sink = difference.sink;
                if let Some(wrong) = &mut compared.wrong {
                    let key = key(table, difference.row().as_bytes());
                    wrong.swap_remove(wrong.iter().position(|own| *own == key).ok_or_else(|| {
                        format!(
                            "raises a false alarm in {name}: {source:?} in the source, {sink:?} in the sink"
                        )
                    })?);
                }
                self.tables.insert(number, Compared { has_differed: true, ..compared });
                Some(match (source, sink) {
                    _ if table.is_keyless() => Situation::KeylessDifference,
                    (_, None) => Situation::MissingFound,
                    (None, _) => Situation::StrayFound,
                    _ => Situation::DifferentFound,
                })
            }
            Finding::Compared(table) => {
                // A difference goes with its row, or with its column.
                let is_slight = compared.wrong.iter().flatten().all(|key| compared.slight.contains(key));
                let may_heal = |action: &Action| match action {
                    Action::Ddl(ddl) => {
                        ddl.effect == Effect::Truncate && ddl.target == Target::Table(name.clone())
                    }
                    Action::Alter(alter) => {
                        let drops_column = matches!(&alter.effect, Effect::Reshape(reshape)
                            if reshape.after().columns.len() < alter.before.columns.len());
                        alter.before.name == *name && (table.is_keyless() || drops_column && is_slight)
                    }
                    Action::Rows(..) | Action::Gap => false,
                };
                let left = compared.wrong.as_ref().map_or(0, Vec::len);
                if left > 0 && !later.any(may_heal) {
                    return Err(format!("overlooks {left} wrong rows of {name}"));
                }
                match (self.is_repair, compared.has_differed) {
                    (true, true) if compared.wrong.is_none() => Some(Situation::RepairedAfterSkip),
                    (true, true) => Some(Situation::RepairedWrong),
                    (false, true) => Some(Situation::VerifiedWrong),
                    (true, false) => compared.has_rows.then_some(Situation::RepairedExact),
                    (false, false) => compared.has_rows.then_some(Situation::VerifiedExact),
                }
            }
            _ if compared.wrong.is_none() => None,
            // At a gap the catalog may show DDL that was lost, or that is yet to be streamed.
            _ if has_gap
                && database.tables[number]
                    .schema_versions
                    .iter()
                    .any(|schema_version| !executed.contains(schema_version.entry)) =>
            {
                None
            }
            _ if later.any(|action| fate(action, name) != Fate::Kept) => Some(Situation::ComparisonCalledOff),
            // A verification cannot read a table again for a cascade that it has missed.
            _ if !self.is_repair && database.was_child(number) && (self.may_miss || has_ddl) => None,
            _ => return Err(format!("skips {name} for no reason")),
        })
    }
}
