//! What a checkpoint claims, and the comparison of the sink's rows with the source's there.

use std::cmp::Ordering;
use std::collections::BTreeSet;
use std::sync::Arc;

use plimsoll_engine::machine::{Checkpoint, Progress, Stage, Unconfirmed};
use plimsoll_engine::source::Bound;
use plimsoll_engine::{BatchId, Row, Table, TableName};

use super::shadow::{Flaw, Shadow, Told, look_alike};
use crate::Contents;
use crate::model::{Database, Executed, TableData, is_refused};

#[derive(Clone, Debug)]
pub(super) struct Claim {
    pub(super) previous: Option<BatchId>,
    pub(super) server: usize,
    /// The transactions that the checkpoint stands after.
    pub(super) executed: Executed,
    pub(super) excluded: Vec<TableName>,
    /// For each table, whether the patterns have left it out since the sink last had it.
    pub(super) was_excluded: Vec<bool>,
    /// For each table and key, whether it is copied.
    pub(super) copied: Vec<Vec<bool>>,
    /// For each table, what the sink has been given.
    pub(super) shadows: Vec<Option<Arc<Shadow>>>,
    /// For each table, whether the checkpoint lists it. A sink keeps any older copy of one that it does.
    listed: Vec<bool>,
    /// For each table, whether some of it is copied.
    pub(super) begun: Vec<bool>,
    /// For each table, whether it is parked.
    pub(super) suspended: Vec<bool>,
    /// Whether the job began with a takeover.
    pub(super) took_over: bool,
    /// The tables that the checkpoint says are being verified.
    pub(super) being_verified: Vec<usize>,
    /// Those of them whose changes it withholds.
    pub(super) withheld: Vec<usize>,
    /// The tables that it says need a recheck.
    pub(super) to_recheck: Vec<usize>,
    /// Those of them in which it says that the sink may differ from the kept rows.
    pub(super) unconfirmed_in_sink: Vec<usize>,
    /// Whether the server has skipped a cascade in one of its transactions.
    pub(super) is_after_skip: bool,
    /// For each table, whether it is left out.
    pub(super) left_out: Vec<bool>,
    pub(super) keeps_rows: bool,
    /// Whether anything has happened so far but row changes and faults.
    pub(super) is_troubled: bool,
}

impl Claim {
    /// The claim, with the sink as it is before the batch.
    pub(super) fn new(
        database: &Database,
        checkpoint: &Checkpoint,
        previous: Option<&Self>,
    ) -> Result<Self, String> {
        let Progress { origin, cursor, tables, copying, .. } = &checkpoint.progress;
        let server: usize = origin.server.parse().map_err(|_| "it names no server")?;
        let binlog = &database.servers[server];
        let position = cursor.position;
        let item =
            binlog.index_of(position).ok_or_else(|| format!("{position:?} is no transaction boundary"))?;
        let logged = &binlog.items[item].executed;
        // Only after a failover can a job have transactions that lie beyond its position.
        let noted = Executed::noted(cursor);
        let has_each = noted
            .iter()
            .flat_map(Executed::notes)
            .all(|(name, value)| cursor.notes.get(name) == value.as_ref());
        let executed = noted.unwrap_or_else(|| logged.clone());
        if !has_each || !executed.covers(logged) || server == 0 && executed != *logged {
            return Err("its cursor's notes are not those of its position".to_owned());
        }

        let mut copied: Vec<_> =
            database.tables.iter().map(|table| vec![false; table.versions.len()]).collect();
        let mut begun = vec![false; copied.len()];
        for (id, entry) in tables.iter() {
            let number = database.number(&entry.name).ok_or("it lists a table that the source never had")?;
            let table = &database.tables[number];
            let keys = &mut copied[number];
            keys.fill(entry.stage == Stage::Live);
            begun[number] = entry.stage == Stage::Live
                || copying.get(id).is_some_and(|own| own.ranges.iter().next().is_some());
            let rank = |bound: &Option<Bound>, open| {
                bound.as_ref().map_or(Some(open), |bound| table.rank(&bound.key))
            };
            for range in copying.get(id).iter().flat_map(|copied| copied.ranges.iter()) {
                let ends = rank(&range.from, 0).zip(rank(&range.to, keys.len()));
                ends.and_then(|(from, to)| keys.get_mut(from..to))
                    .ok_or("a copied range ends at no key")?
                    .fill(true);
            }
        }
        let is_excluded = |table: &&TableData| origin.selection.lines().any(|name| name == table.name);
        let was_excluded = database.tables.iter().enumerate().map(|(number, table)| {
            is_excluded(&table)
                || previous.is_some_and(|then| then.was_excluded[number] && !then.begun[number])
        });
        let being_verified = tables.values().filter(|entry| entry.is_being_verified);
        let is_suspended = |table: &TableData| {
            tables.values().any(|entry| entry.is_suspended && entry.name == table.base.name)
        };
        let is_listed = |table: &TableData| tables.values().any(|entry| entry.name == table.base.name);
        let is_left_out = |table: &TableData| {
            tables.values().any(|entry| entry.refusal.is_some() && entry.name == table.base.name)
        };
        let withheld = tables.values().filter(|entry| entry.is_withheld);
        let in_sink = tables.values().filter(|entry| entry.unconfirmed == Unconfirmed::Sink);
        let to_recheck = tables.values().filter(|entry| !entry.unconfirmed.is_nothing());
        Ok(Self {
            to_recheck: to_recheck.filter_map(|entry| database.number(&entry.name)).collect(),
            unconfirmed_in_sink: in_sink.filter_map(|entry| database.number(&entry.name)).collect(),
            is_after_skip: database.has_skipped(|entry| executed.contains(entry)),
            withheld: withheld.filter_map(|entry| database.number(&entry.name)).collect(),
            left_out: database.tables.iter().map(is_left_out).collect(),
            keeps_rows: checkpoint.progress.kept.is_some(),
            is_troubled: previous.is_some_and(|previous| previous.is_troubled),
            listed: database.tables.iter().map(is_listed).collect(),
            suspended: database.tables.iter().map(is_suspended).collect(),
            was_excluded: was_excluded.collect(),
            previous: checkpoint.previous,
            excluded: database
                .tables
                .iter()
                .filter(is_excluded)
                .map(|table| table.base.name.clone())
                .collect(),
            shadows: previous.map_or_else(|| vec![None; copied.len()], |previous| previous.shadows.clone()),
            took_over: previous.is_some_and(|previous| previous.took_over),
            being_verified: being_verified.filter_map(|entry| database.number(&entry.name)).collect(),
            begun,
            server,
            executed,
            copied,
        })
    }

    /// The guarantee: the sink has been given what the source held, and has been told the truth about each table.
    pub(super) fn verify(&mut self, database: &Database, progress: &Progress) -> Result<(), String> {
        for (number, table) in database.tables.iter().enumerate() {
            let entry = progress.tables.values().find(|entry| entry.name == table.base.name);
            if let Some(shadow) = self.shadows[number].as_mut().filter(|shadow| shadow.flaw.is_some()) {
                let Shadow { flaw, withheld, .. } = Arc::make_mut(shadow);
                withheld.take_if(|_| !self.withheld.contains(&number));
                match (entry.filter(|entry| entry.is_being_verified).map(|entry| entry.stage), &flaw) {
                    (None, _) if self.is_after_skip && self.to_recheck.contains(&number) => {}
                    (None, _) => *flaw = None,
                    (Some(Stage::Live), Some(Flaw::Adrift(_))) => *flaw = Some(Flaw::Stale),
                    _ => {}
                }
            }
            let shadow = self.shadows[number].as_deref();
            let name = &table.name;
            let given = entry.and_then(|entry| entry.sink_schema());
            if !are_alike(given, shadow.map(|shadow| &shadow.schema)) {
                return Err(format!(
                    "the checkpoint's schema of {name} is not the one that the sink was given"
                ));
            }
            let stage = entry.map(|entry| entry.stage);
            let is_held = stage == Some(Stage::Live)
                || shadow.is_some_and(|own| own.is_adrift() || own.withheld.is_some());
            if is_held != shadow.is_some_and(|shadow| shadow.told == Told::Copied) {
                return Err(format!("{name} is {stage:?}, and the sink was told otherwise"));
            }
            let is_excluded = self.excluded.contains(&table.base.name);
            if entry.is_some_and(|entry| {
                entry.is_removed != is_excluded || is_excluded && entry.stage != Stage::Unread
            }) {
                return Err(format!("it follows {name} other than as the patterns say"));
            }
            if self.left_out[number]
                && (shadow.is_some()
                    || !inherits_refusal(database, number, |table| {
                        Vec::from_iter(
                            table.schema_versions.iter().flat_map(|schema_version| &schema_version.schema),
                        )
                    }))
            {
                return Err(format!(
                    "it leaves {name} out, which the sink has, or the source has never refused"
                ));
            }
            let schema = self.schema(table, &self.executed);
            // Later DDL can give the catalog the shape that lost DDL took away. The table is being verified until that is reached.
            let is_hidden = self.being_verified.contains(&number)
                && database.has_lost_ddl(number)
                && table
                    .schema_versions
                    .iter()
                    .any(|schema_version| !self.executed.contains(schema_version.entry));
            if stage.is_some_and(|stage| stage != Stage::Unread)
                && !is_hidden
                && !is_in_force(entry.and_then(|entry| entry.schema()), schema, database)
            {
                return Err(format!("the schema of {name} is not the one in force"));
            }
            if self.flaw(number).is_none() {
                let wanted = rows_at(table, &self.executed, |key| self.copied[number][key]);
                differ(name, schema.map(Arc::as_ref), bytes(shadow), wanted)
                    .map_err(|difference| format!("after it {difference}"))?;
            }
        }
        let is_excused = |number| self.is_after_skip && self.to_recheck.contains(&number);
        if progress.is_live() && !self.is_whole_at(database, &self.executed, &self.excluded, is_excused) {
            return Err("it says that every table is copied, and one is missing".to_owned());
        }
        Ok(())
    }

    /// The table's schema. A takeover may know one ahead of a CREATE that the binlog then shows.
    fn schema<'a>(&self, table: &'a TableData, executed: &Executed) -> Option<&'a Arc<Table>> {
        let schema_version = table.schema_version_by(|entry| executed.contains(entry));
        schema_version
            .shown
            .as_ref()
            .or((self.took_over && schema_version.entry == 0).then_some(&table.shown_base))
    }

    /// Whether the sink has every table that is not `excluded` or parked, and no other, as after these transactions.
    pub(super) fn is_whole_at(
        &self,
        database: &Database,
        executed: &Executed,
        excluded: &[TableName],
        may_be_wrong: impl Fn(usize) -> bool,
    ) -> bool {
        database.tables.iter().zip(&self.shadows).enumerate().all(|(number, (table, shadow))| {
            if self.suspended[number] || excluded.contains(&table.base.name) {
                return shadow
                    .as_ref()
                    .is_none_or(|shadow| shadow.told != Told::Copied && shadow.rows.is_empty());
            }
            let schema_version = table.schema_version_by(|entry| executed.contains(entry));
            let rows = rows_at(table, executed, |_| true);
            match shadow {
                None if self.left_out[number] => inherits_refusal(database, number, |table| {
                    Vec::from_iter(&table.schema_version_by(|entry| executed.contains(entry)).schema)
                }),
                // Nothing in the binlog tells of a table that was made unlogged, until it has rows.
                None => {
                    !self.listed[number]
                        && (schema_version.schema.is_none() || schema_version.is_unlogged && rows.is_empty())
                }
                Some(shadow) => {
                    shadow.told == Told::Copied
                        && are_alike(self.schema(table, executed), Some(&shadow.schema))
                        && (may_be_wrong(number) || bytes(Some(shadow)).eq(rows))
                }
            }
        })
    }

    /// What the sink must hold. Between a `Recopy` and the next schema that is all the old rows, if it `holds_any`.
    pub(super) fn rows(&self, number: usize, holds_any: bool) -> Vec<&[u8]> {
        let Some(shadow) = self.shadows[number].as_deref() else { return Vec::new() };
        let outdated = shadow.outdated.iter().filter(|_| holds_any);
        shadow.rows.iter().chain(outdated).map(|row| &row.bytes[..]).collect()
    }

    pub(super) fn flaw(&self, number: usize) -> Option<&Flaw> {
        self.shadows[number].as_ref()?.flaw.as_ref()
    }

    /// Takes note that the job may have skipped a gap from just after `executed`, with the tables that the sink has whole.
    pub(super) fn skip_gap_from(&mut self, executed: &Executed) {
        let whole = self.shadows.iter_mut().flatten().filter(|shadow| shadow.told == Told::Copied);
        for shadow in whole.filter(|shadow| !shadow.is_adrift()) {
            Arc::make_mut(shadow).flaw = Some(Flaw::Adrift(executed.clone()));
        }
    }

    /// Takes note that the table's rows may have changed unseen, which matters if the sink has it whole.
    pub(super) fn begin_verifying(&mut self, number: usize) {
        if let Some(shadow) =
            self.shadows[number].as_mut().filter(|own| own.told == Told::Copied && !own.is_adrift())
        {
            Arc::make_mut(shadow).flaw = Some(Flaw::Stale);
        }
    }

    /// Takes note that a skipped cascade may have left any child wrong, unless the checkpoint vouches for it.
    pub(super) fn allow_for_skips(&mut self, database: &Database) {
        for (number, shadow) in self.shadows.iter_mut().enumerate() {
            if let Some(shadow) = shadow.as_mut().filter(|own| !own.is_adrift())
                && self.is_after_skip
                && database.was_child(number)
            {
                Arc::make_mut(shadow).flaw = Some(Flaw::Stale);
            }
        }
    }

    /// Whether the sink has all of each table that it knows of.
    pub(super) fn is_copied(&self) -> bool {
        self.shadows.iter().flatten().all(|shadow| shadow.told == Told::Copied)
    }

    pub(super) fn has_rows(&self, number: usize) -> bool {
        self.shadows[number].as_ref().is_some_and(|shadow| !shadow.rows.is_empty())
    }

    pub(super) fn has_schemas(&self, schemas: &[Arc<Table>]) -> bool {
        let own = self.shadows.iter().flatten();
        own.clone().count() == schemas.len()
            && own.into_iter().all(|own| schemas.iter().any(|schema| look_alike(schema, &own.schema)))
    }
}

fn are_alike(a: Option<&Arc<Table>>, b: Option<&Arc<Table>>) -> bool {
    a.zip(b).map_or(a.is_none() && b.is_none(), |(a, b)| look_alike(a, b))
}

/// The notes of a table with hidden columns are the column rules' own.
fn is_in_force(held: Option<&Arc<Table>>, wanted: Option<&Arc<Table>>, database: &Database) -> bool {
    match held.zip(wanted).filter(|(_, wanted)| database.setup.hides_columns && wanted.notes.is_empty()) {
        Some((held, wanted)) => look_alike(held, wanted) && held.foreign_keys == wanted.foreign_keys,
        None => held == wanted,
    }
}

fn bytes(shadow: Option<&Shadow>) -> impl Iterator<Item = &[u8]> {
    shadow.into_iter().flat_map(|shadow| &shadow.rows).map(|row| &row.bytes[..])
}

/// The source's rows under the chosen keys, in the order of their bytes.
pub(super) fn rows_at<'a>(
    table: &'a TableData,
    executed: &Executed,
    is_chosen: impl Fn(usize) -> bool,
) -> Vec<&'a [u8]> {
    let keys = (0..table.versions.len()).filter(|key| is_chosen(*key));
    let mut rows: Vec<_> =
        keys.filter_map(|key| Some(&*table.row_by(key, |entry| executed.contains(entry))?.shown)).collect();
    rows.sort_unstable();
    rows
}

/// A row's values, each after its column's name if that is known.
pub(crate) fn show_row(schema: Option<&Table>, row: &[u8]) -> String {
    let Some(row) = Row::from_bytes(row) else { return "bytes that are no row".to_owned() };
    let name =
        |index: usize| schema.and_then(|schema| schema.columns.get(index)).map_or("?", |column| &column.name);
    let cells = row.values().enumerate().map(|(index, value)| format!("{}: {value:?}", name(index)));
    format!("({})", Vec::from_iter(cells).join(", "))
}

/// Names a row that two sorted multisets do not share.
pub(crate) fn differ<'a>(
    table: &str,
    schema: Option<&Table>,
    held: impl IntoIterator<Item = &'a [u8]>,
    wanted: Vec<&[u8]>,
) -> Result<(), String> {
    let mut held = held.into_iter();
    let show = |row: &[u8]| show_row(schema, row);
    let stray =
        |row| Err(format!("{table} holds {}, which the source's copied ranges do not have there", show(row)));
    for wanted in wanted {
        match held.next().map(|row| (row, row.cmp(wanted))) {
            Some((_, Ordering::Equal)) => {}
            Some((row, Ordering::Less)) => return stray(row),
            _ => return Err(format!("{table} lacks {}", show(wanted))),
        }
    }
    held.next().map_or(Ok(()), stray)
}

/// Says how `contents` differs from the rows `wanted` of each table, given whether it holds any.
pub(super) fn compare<'a>(
    database: &Database,
    claim: Option<&Claim>,
    contents: &Contents,
    wanted: impl Fn(usize, bool) -> Vec<&'a [u8]>,
) -> Result<(), String> {
    if let Some(name) =
        contents.0.keys().find(|name| database.tables.iter().all(|table| table.name != **name))
    {
        return Err(format!("it holds rows of {name}, which the source does not have"));
    }
    database.tables.iter().enumerate().try_for_each(|(number, table)| {
        let held = contents.sorted_rows(&table.name);
        let wanted = wanted(number, !held.is_empty());
        let schema = claim.and_then(|claim| claim.shadows[number].as_ref()).map(|shadow| &*shadow.schema);
        differ(&table.name, schema.or(Some(&table.shown_base)), held, wanted)
    })
}

/// Whether the source refuses one of the `schemas` of this table, or of one that its cascades come from, or the column rules may.
fn inherits_refusal<'a>(
    database: &'a Database,
    number: usize,
    schemas: impl Fn(&'a TableData) -> Vec<&'a Arc<Table>>,
) -> bool {
    let mut due = vec![number];
    let mut seen = BTreeSet::new();
    while let Some(number) = due.pop() {
        for schema in schemas(&database.tables[number]) {
            if is_refused(schema) {
                return true;
            }
            let parents = schema.foreign_keys.iter().filter_map(|key| database.number(&key.parent));
            due.extend(parents.filter(|parent| seen.insert(*parent)));
        }
    }
    database.may_refuse_columns()
}
