//! The sink layer's staging, over a model of a database that two jobs and a user share.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};

use futures::FutureExt;
use plimsoll_engine::{Column, Filling, Reshape, Result, Table, TableName, UniqueIndex, Value};
use plimsoll_kit::sink::staging::{Database, Found, Record, Selection, Staging, TableCopy, TableLayout};
use plimsoll_kit::sink::{CopyState, Operation};
use plimsoll_kit::{Existing, Merge, Place, Route, Routes};
use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};

const SEEDS: u64 = 3000;
const STEPS: u32 = 80;
const TARGETS: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Debug, Default, PartialEq)]
struct Layout {
    columns: BTreeSet<String>,
    has_origin: bool,
}

impl TableLayout for Layout {
    fn check_holds(&self, wanted: &Self) -> Result<(), String> {
        let holds = self.columns.is_superset(&wanted.columns) && self.has_origin >= wanted.has_origin;
        holds.then_some(()).ok_or_else(|| "it lacks a column".to_owned())
    }
}

/// No two rows have the same number.
#[derive(Clone, Debug, PartialEq)]
struct Row {
    number: u32,
    origin: Option<String>,
    /// The columns in which it has a value.
    columns: BTreeSet<String>,
}

#[derive(Clone, Debug, Default)]
struct Stored {
    layout: Layout,
    is_marked: bool,
    rows: Vec<Row>,
}

#[derive(Clone, Debug, Default)]
struct State {
    records: BTreeMap<(u64, TableName), Record<Layout>>,
    tables: BTreeMap<String, Stored>,
    serial: u32,
}

/// A call on a table that is not there panics, where a real database would refuse it.
#[derive(Clone, Default)]
struct Model(Arc<Mutex<State>>);

fn selects(rows: Selection<'_>, row: &Row) -> bool {
    match rows {
        Selection::All => true,
        Selection::Of(origin) => row.origin.as_deref() == Some(origin),
        Selection::NotOf(origins) => row.origin.as_deref().is_none_or(|origin| !origins.contains(&origin)),
    }
}

impl State {
    fn next_number(&mut self) -> u32 {
        self.serial += 1;
        self.serial
    }

    fn rows(&self, table: &str, rows: Selection<'_>) -> Vec<Row> {
        let stored = &self.tables[table];
        assert!(rows == Selection::All || stored.layout.has_origin, "{table} has no origins");
        stored.rows.iter().filter(|row| selects(rows, row)).cloned().collect()
    }

    fn table(&mut self, table: &str) -> &mut Stored {
        self.tables.get_mut(table).unwrap()
    }
}

impl Stored {
    fn drop_columns<'a>(&mut self, names: impl Iterator<Item = &'a String>) {
        for name in names {
            self.layout.columns.remove(name);
            self.rows.iter_mut().for_each(|row| row.columns.retain(|own| own != name));
        }
    }
}

impl Model {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap()
    }
}

impl Database for Model {
    type Layout = Layout;

    fn plan(&self, table: &Table, place: &Place) -> Result<TableCopy<Layout>> {
        let columns = table.columns.iter().map(|column| column.name.clone()).collect();
        let layout = Layout { columns, has_origin: place.merge.is_some() };
        Ok(TableCopy { place: place.clone(), target: place.table.clone(), layout })
    }

    async fn lock_record(&self, job: u64, name: &TableName) -> Result<Option<Record<Layout>>> {
        Ok(self.state().records.get(&(job, name.clone())).cloned())
    }

    async fn records_at(&self, target: &str) -> Result<Vec<Record<Layout>>> {
        let leads_there = |record: &&Record<Layout>| {
            record
                .shown
                .iter()
                .chain(record.staged.iter().map(|(_, copy)| copy))
                .any(|copy| copy.target == target)
        };
        Ok(self.state().records.values().filter(leads_there).cloned().collect())
    }

    async fn save(&self, record: &Record<Layout>) -> Result<()> {
        let key = (record.job, record.name.clone());
        match record.shown.is_some() || record.staged.is_some() {
            true => self.state().records.insert(key, record.clone()),
            false => self.state().records.remove(&key),
        };
        Ok(())
    }

    async fn lock_target(&self, _: &str) -> Result<()> {
        Ok(())
    }

    async fn find(&self, table: &str) -> Result<Option<Found<Layout>>> {
        let stored = self.state().tables.get(table).cloned();
        Ok(stored.map(|Stored { layout, is_marked, .. }| Found {
            has_origin: layout.has_origin,
            layout,
            is_marked,
        }))
    }

    async fn lock_table(&self, table: &str) -> Result<Option<Found<Layout>>> {
        self.find(table).await
    }

    async fn has_rows(&self, table: &str, rows: Selection<'_>) -> Result<bool> {
        Ok(!self.state().rows(table, rows).is_empty())
    }

    async fn adopt(&self, target: &str) -> Result<Result<(), String>> {
        self.state().table(target).is_marked = true;
        Ok(Ok(()))
    }

    async fn create_staging(&self, layout: &Layout) -> Result<String> {
        let name = format!("staging {}", self.state().next_number());
        self.state().tables.insert(name.clone(), Stored { layout: layout.clone(), ..Stored::default() });
        Ok(name)
    }

    async fn fit_target(
        &self,
        copy: &TableCopy<Layout>,
        former: Option<&Layout>,
        shards: &[&Layout],
        _: bool,
    ) -> Result<()> {
        let mut state = self.state();
        let stored = state.tables.entry(copy.target.clone()).or_default();
        let is_spent =
            |name: &&String| shards.iter().chain([&&copy.layout]).all(|own| !own.columns.contains(*name));
        stored.drop_columns(former.iter().flat_map(|former| &former.columns).filter(is_spent));
        stored.layout.columns.extend(copy.layout.columns.iter().cloned());
        stored.layout.has_origin |= copy.layout.has_origin;
        stored.is_marked = true;
        Ok(())
    }

    async fn alter(&self, table: &str, _: &Reshape, old: &Layout, new: &Layout) -> Result<()> {
        let mut state = self.state();
        let stored = state.table(table);
        stored.drop_columns(old.columns.difference(&new.columns));
        stored.layout.columns.extend(new.columns.iter().cloned());
        stored
            .rows
            .iter_mut()
            .for_each(|row| row.columns.extend(new.columns.difference(&old.columns).cloned()));
        Ok(())
    }

    async fn copy_rows(&self, copy: &TableCopy<Layout>, from: &str, into: &str) -> Result<()> {
        let mut state = self.state();
        let rows = state.rows(from, copy.own_rows());
        state.table(into).layout.check_holds(&copy.layout).unwrap();
        state.table(into).rows.extend(rows);
        Ok(())
    }

    async fn delete_rows(&self, table: &str, rows: Selection<'_>) -> Result<()> {
        let deleted = self.state().rows(table, rows);
        self.state().table(table).rows.retain(|row| !deleted.contains(row));
        Ok(())
    }

    async fn drop_table(&self, table: &str) -> Result<()> {
        self.state().tables.remove(table);
        Ok(())
    }
}

/// What a job believes of one of its tables, as its planner does.
#[derive(Clone, Debug)]
struct Belief {
    table: Arc<Table>,
    stage: CopyState,
    place: Place,
    /// The numbers of the rows of its newest copy.
    rows: BTreeSet<u32>,
}

struct World {
    random: TestRng,
    model: Model,
    beliefs: BTreeMap<(u64, TableName), Belief>,
    /// The numbers of the rows that no job wrote.
    foreign: BTreeSet<u32>,
    story: Vec<String>,
    reached: BTreeSet<&'static str>,
}

fn table_with(name: &TableName, columns: impl IntoIterator<Item = String>) -> Arc<Table> {
    let columns = columns.into_iter().map(|name| Column::new(name, "int", true)).collect();
    Arc::new(Table::new(name.clone(), columns, UniqueIndex::new("PRIMARY", vec![0])))
}

impl World {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.next_u32() as usize % choices.len()]
    }

    /// A user makes a table where there is none, as another tool would.
    fn make_foreign_table(&mut self) {
        let target = self.pick(&TARGETS);
        let origin = self.pick(&[None, Some("d.a"), Some("other")]).map(String::from);
        let layout = Layout { columns: ["id".to_owned()].into(), has_origin: origin.is_some() };
        let row = Row { number: self.model.state().next_number(), origin, columns: layout.columns.clone() };
        self.foreign.insert(row.number);
        self.story.push(format!("a user offers {target} with {row:?}"));
        self.model.state().tables.entry(target.to_owned()).or_insert(Stored {
            layout,
            is_marked: false,
            rows: vec![row],
        });
    }

    /// One batch of one job, which does one thing to one table. A batch that fails is rolled back, and the table is parked.
    async fn run_batch(&mut self) {
        let job = self.pick(&[1, 2]);
        let name = TableName::new("d", self.pick(&["a", "b", "c"]));
        let existing = self.pick(&[Existing::Refuse, Existing::Refuse, Existing::Replace]);
        let staging = Staging { database: self.model.clone(), job, existing };
        let key = (job, name.clone());
        let before = self.model.state().clone();
        let outcome = match self.beliefs.get(&key).filter(|belief| belief.stage != CopyState::Stale).cloned()
        {
            Some(belief) => self.go_on(&staging, belief).await,
            None => self.begin(&staging, &name).await,
        };
        let told = outcome
            .as_ref()
            .map(|belief| belief.as_ref().map(|own| (own.stage, &own.place.table, own.place.merge)));
        self.story
            .push(format!("  job {job}, {name}, {existing:?}: {:?}", told.map_err(|error| error.cause())));
        match outcome {
            Ok(Some(belief)) => drop(self.beliefs.insert(key.clone(), belief)),
            Ok(None) => drop(self.beliefs.remove(&key)),
            Err(error) => {
                self.reached.insert(if error.cause().contains("taken over") {
                    "takeover"
                } else {
                    "refusal"
                });
                *self.model.state() = before.clone();
                staging.apply(Operation::Retire(&name)).await.unwrap();
                self.beliefs.entry(key.clone()).and_modify(|belief| belief.stage = CopyState::Stale);
            }
        }
        self.check_nothing_else_is_lost(&before, &key, existing);
    }

    async fn begin(&mut self, staging: &Staging<Model>, name: &TableName) -> Result<Option<Belief>> {
        let route = Route::new(&name.to_string(), self.pick(&TARGETS))?;
        let route = if self.pick(&[true, true, false]) { route.merge(Merge::Key) } else { route };
        let place = Routes::new(None, vec![route])?.place(name);
        let table = table_with(name, ["id".to_owned()]);
        let mut belief = Belief { table, stage: CopyState::Copying, place, rows: BTreeSet::new() };
        let act = self.pick(&["create", "create", "create", "adopt", "discard"]);
        self.story.push(act.to_owned());
        match act {
            "create" => staging.apply(Operation::Create(&belief.table, &belief.place)).await?,
            "adopt" => {
                staging.apply(Operation::Adopt(&belief.table, &belief.place)).await?;
                staging.apply(Operation::Publish(&belief.table)).await?;
                let copy = staging.lock(&belief.table).await?.copy;
                belief.rows = self
                    .model
                    .state()
                    .rows(&copy.target, copy.own_rows())
                    .iter()
                    .map(|row| row.number)
                    .collect();
                belief.stage = CopyState::Live;
                self.reached.extend((!belief.rows.is_empty()).then_some("adoption"));
            }
            _ => return staging.apply(Operation::DiscardLeftover(name)).await.map(|()| None),
        }
        Ok(Some(belief))
    }

    async fn go_on(&mut self, staging: &Staging<Model>, mut belief: Belief) -> Result<Option<Belief>> {
        let table = Arc::clone(&belief.table);
        let act = self
            .pick(&["write", "write", "write", "publish", "publish", "alter", "clear", "retire", "discard"]);
        self.story.push(act.to_owned());
        match act {
            "write" => {
                let opened = staging.lock(&table).await?;
                self.reached.extend(opened.location.starts_with("staging").then_some("staged write"));
                let origin = belief.place.merge.map(|_| belief.place.origin.clone());
                let number = self.model.state().next_number();
                let row = Row { number, origin, columns: opened.copy.layout.columns };
                self.model.state().table(&opened.location).rows.push(row);
                belief.rows.insert(number);
            }
            "publish" => {
                staging.apply(Operation::Publish(&table)).await?;
                belief.stage = CopyState::Live;
            }
            "alter" => {
                let added = format!("c{}", self.pick(&[1, 2]));
                let old = Vec::from_iter(table.columns.iter().map(|column| column.name.clone()));
                let kept = old.iter().filter(|name| **name != added).cloned();
                belief.table =
                    table_with(&table.name, kept.chain((!old.contains(&added)).then(|| added.clone())));
                let filling = |column: &Column| {
                    table.column(&column.name).map_or(Filling::Fill(Value::Int(0)), Filling::Was)
                };
                let fillings = Vec::from_iter(belief.table.columns.iter().map(filling));
                let reshape =
                    Reshape::new(Arc::clone(&table), Arc::clone(&belief.table), fillings, Vec::new());
                staging.apply(Operation::Alter(&reshape)).await?;
            }
            "clear" => {
                staging.apply(Operation::Clear(&table)).await?;
                belief.rows.clear();
            }
            "retire" => {
                staging.apply(Operation::Retire(&table.name)).await?;
                belief.stage = CopyState::Stale;
            }
            _ => return staging.apply(Operation::Discard(&table)).await.map(|()| None),
        }
        // Only a job that has been told nothing believes in a copy that is not there.
        if belief.stage != CopyState::Stale {
            let record = self.model.lock_record(staging.job, &table.name).await?.unwrap();
            assert_eq!(
                (record.stage, &record.newest().1.place),
                (belief.stage, &belief.place),
                "{}",
                self.story.join("\n")
            );
        }
        Ok(Some(belief))
    }

    /// A row that readers had goes only by an act of its own table, or of one that may replace it.
    fn check_nothing_else_is_lost(&self, before: &State, key: &(u64, TableName), existing: Existing) {
        let after = self.model.state();
        let origin = key.1.to_string();
        let own = before.records.get(key).and_then(|record| record.shown.as_ref());
        let is_copying = self.beliefs.get(key).is_some_and(|belief| belief.stage == CopyState::Copying);
        let is_staged = after.records.get(key).is_some_and(|record| record.staged.is_some());
        for (target, old) in before.tables.iter().filter(|(name, _)| TARGETS.contains(&name.as_str())) {
            let is_awaited = after
                .records
                .values()
                .flat_map(|record| &record.staged)
                .any(|(_, copy)| copy.target == *target);
            assert!(
                !is_awaited || after.tables.contains_key(target),
                "{target} is dropped\n{}",
                self.story.join("\n")
            );
            let now = after.tables.get(target).map_or(&[][..], |table| &table.rows);
            let shown = before
                .records
                .values()
                .flat_map(|record| &record.shown)
                .filter(|shown| shown.target == *target);
            for row in &old.rows {
                let holder = shown.clone().find(|shown| selects(shown.own_rows(), row));
                let needed =
                    holder.map_or(row.columns.clone(), |holder| &holder.layout.columns & &row.columns);
                if now.iter().any(|kept| kept.number == row.number && kept.columns.is_superset(&needed)) {
                    continue;
                }
                let is_own = own.is_some_and(|own| own.target == *target && selects(own.own_rows(), row));
                let is_other_shards = holder.is_some_and(|holder| holder.place.origin != origin);
                let is_served = is_other_shards || is_copying && is_staged;
                let may_go = !is_served && (is_own || existing != Existing::Refuse);
                assert!(may_go, "{target} has lost {row:?}\n{}", self.story.join("\n"));
            }
        }
    }

    /// Each copy that takes changes has just its rows, each with all of its values, and no row or staging table is left over.
    fn check_copies(&self) {
        let state = self.model.state();
        for (key, record) in state.records.iter().filter(|(_, record)| record.stage != CopyState::Stale) {
            let (location, copy) = record.newest();
            let rows = state.rows(location, copy.own_rows());
            let numbers = Vec::from_iter(rows.iter().map(|row| row.number));
            let is_whole = rows.iter().all(|row| row.columns.is_superset(&copy.layout.columns));
            let wanted = &self.beliefs[key].rows;
            let is_right =
                numbers.len() == wanted.len() && numbers.iter().all(|number| wanted.contains(number));
            assert!(is_right && is_whole, "{key:?} has {rows:?}, not {wanted:?}\n{}", self.story.join("\n"));
        }
        for target in TARGETS.into_iter().filter(|target| state.tables.contains_key(*target)) {
            let shown = state
                .records
                .values()
                .flat_map(|record| &record.shown)
                .filter(|shown| shown.target == target);
            for row in
                state.rows(target, Selection::All).iter().filter(|row| !self.foreign.contains(&row.number))
            {
                let is_owned = shown.clone().any(|shown| selects(shown.own_rows(), row));
                assert!(is_owned, "{row:?} is left in {target}\n{}", self.story.join("\n"));
            }
        }
        let staged = state.records.values().filter_map(|record| record.staged.as_ref().map(|(name, _)| name));
        let stagings = state.tables.keys().filter(|name| name.starts_with("staging"));
        assert_eq!(BTreeSet::from_iter(staged), stagings.collect(), "{}", self.story.join("\n"));
    }
}

#[test]
fn each_copy_keeps_its_rows_and_takes_no_others() {
    let mut reached = BTreeSet::new();
    for seed in 0..SEEDS {
        let random = TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
        let story = vec![format!("seed {seed}")];
        let mut world = World {
            random,
            model: Model::default(),
            beliefs: BTreeMap::new(),
            foreign: BTreeSet::new(),
            story,
            reached,
        };
        for _ in 0..STEPS {
            match world.random.next_u32() % 20 {
                0 => world.make_foreign_table(),
                _ => world.run_batch().now_or_never().unwrap(),
            }
            world.check_copies();
        }
        reached = world.reached;
    }
    assert_eq!(reached, ["adoption", "refusal", "staged write", "takeover"].into());
}
