//! The backend: applies a batch's operations. Each may have been applied before, and so may any that follow it in the batch.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use plimsoll_engine::{Error, ErrorKind, Filling, Holdings, Reshape, Result, Run, Table, TableName};
use plimsoll_kit::sink::{Backend, Batch, Contents, CopyState, Operation, Rows, StoredTable, needs_resync};
use plimsoll_kit::{Existing, Merge, Place};
use serde_json::{Value, json};

use crate::bulk::Output;
use crate::codec::Codec;
use crate::collisions::Marks;
use crate::destination::Cluster;
use crate::fence::Fence;
use crate::index::Index;
use crate::owners::{self, Claim};
use crate::pipeline::{Action, Pipeline};
use crate::record::{TableRecord, TargetIndex, mark_prefix};
use crate::scan::{Hit, Scan, term};
use crate::sweep::{Scope, Sweep};
use crate::versions::{self, STEP};
use crate::{adopt, mapping, names, read_back, rebuild, types};

/// One run's work on the cluster.
pub struct Session {
    cluster: Arc<Cluster>,
    fence: Fence,
    pipeline: Pipeline,
    /// This and the next three are the fields of the job's record, as the open batch has left them so far.
    tables: BTreeMap<TableName, TableRecord>,
    vacated: Vec<(TableName, String)>,
    version: u64,
    generation: u64,
    outputs: HashMap<TableName, Arc<Output>>,
    /// The tables whose errors are ignored.
    waived: Vec<TableName>,
    has_committed: bool,
}

impl Backend for Session {
    type Config = Cluster;

    async fn open(cluster: &Arc<Cluster>, run: &Run) -> Result<(Self, Contents)> {
        let fence = Fence::open(cluster, run).await?;
        let record = &fence.record.value;
        let stored =
            |own: &TableRecord| StoredTable::new(own.name.clone(), own.stage, own.target.place.clone());
        let contents = Contents::new(record.batch, record.tables.iter().map(stored));
        let session = Self {
            cluster: Arc::clone(cluster),
            pipeline: Pipeline::new(Arc::clone(cluster), Marks::new(run.job(), &record.tables)),
            tables: record.tables.iter().map(|table| (table.name.clone(), table.clone())).collect(),
            vacated: Vec::new(),
            version: record.version,
            generation: record.generation,
            outputs: HashMap::new(),
            waived: Vec::new(),
            has_committed: false,
            fence,
        };
        Ok((session, contents))
    }

    /// Corrects the types in indexes that lag behind their tables, as one does whose last odd shard was dropped.
    async fn resume(&mut self, tables: &[Arc<Table>]) -> Result<()> {
        // The batch that is sent again may have changed types already.
        if self.fence.record.value.is_partial {
            return Ok(());
        }
        let mut by_index = BTreeMap::<_, Vec<_>>::new();
        for table in tables {
            if let Ok(TableRecord { target, .. }) = self.current(&table.name) {
                by_index.entry(target.uuid.clone()).or_default().push((table, target));
            }
        }
        for tables in by_index.values() {
            let Some(index) = tables[0].1.find(&self.cluster.client).await? else { continue };
            match self.retype(&index, tables).await {
                // The run may be about to park the table.
                Err(error) if error.kind() == ErrorKind::Sink => tracing::warn!("{error}"),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.waived = tables.to_vec();
        self.outputs.clear();
    }

    /// Each change takes the next version, and so does each other operation, even where its error is ignored. Documents that an
    /// unfinished batch wrote have these numbers, so the way of counting is part of the stored format. The operations that the
    /// layer adds come last in a batch, and so move no change's number.
    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        if !std::mem::replace(&mut self.fence.record.value.is_partial, true) {
            self.fence.save().await?;
        }
        if let Operation::Write(rows) = operation {
            return self.write(rows).await;
        }
        // Searches must see the earlier writes, and another table's rejected row must not be ignored as this one's.
        self.pipeline.drain().await?;
        self.generation += 1;
        let outcome = match operation {
            Operation::Write(_) => unreachable!("it is applied above"),
            Operation::Create(table, place) => self.begin(table, place, CopyState::Copying).await,
            Operation::Adopt(table, place) => self.begin(table, place, CopyState::Live).await,
            Operation::Alter(reshape) => self.alter(&reshape.converting()).await,
            Operation::Clear(table) => self.clear(&table.name).await,
            Operation::Publish(table) => self.publish(&table.name).await,
            Operation::Retire(name) => {
                self.retire(name);
                Ok(())
            }
            // No later batch could make up for a drop, so its error is never ignored.
            Operation::Discard(table) => Ok(self.discard(&table.name, Scope::All).await?),
            Operation::DiscardLeftover(name) => Ok(self.discard(name, Scope::Marked).await?),
        };
        self.version += STEP;
        outcome.or_else(|error| self.retire_if_waived(operation.table_name(), error))
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        if let Some(floor) = std::mem::take(self.pipeline.drain().await?).foreign(self.version) {
            self.fence.record.value.version = versions::first(self.fence.run.job(), floor)?;
            self.fence.save().await?;
            let what = "a document has a version that the job did not give it, so the batch is sent again with higher ones";
            return Err(self.cluster.client.outage(what));
        }
        // The layer checks targets only after a commit, and an index may have ceased to be durable since the last run.
        if !std::mem::replace(&mut self.has_committed, true) {
            self.check_indexes().await?;
        }
        let record = &mut self.fence.record.value;
        record.batch = batch.id;
        record.is_partial = false;
        record.version = self.version;
        record.generation = self.generation;
        record.tables = self.tables.values().cloned().collect();
        record.vacated = std::mem::take(&mut self.vacated);
        // A job that starts over has yet to sweep what its unfinished batch wrote.
        if batch.id.is_some() {
            record.vacated.extend(record.begun.drain(..).map(|(table, target)| (table, target.uuid)));
        }
        record.vacated.retain(|(table, uuid)| !self.tables.get(table).is_some_and(|own| own.uses(uuid)));
        self.fence.save().await?;
        self.fence.release_vacated().await
    }

    async fn probe(&mut self) -> Result<()> {
        self.fence.check_record().await
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        read_back::read(&self.cluster, self.fence.run.job(), &self.fence.record.value, holdings).await
    }

    async fn check_targets(&mut self) -> Result<()> {
        self.check_live_tables()?;
        self.fence.check_aliases().await?;
        self.check_indexes().await
    }

    /// A job that had nothing to write must not end as if all were well while an index is missing.
    async fn close(self) -> Result<()> {
        self.check_live_tables()
    }
}

impl Session {
    async fn write(&mut self, rows: Rows<'_>) -> Result<()> {
        let output = match self.output(rows.table()).await {
            Ok(output) => Some(output),
            Err(error) => self.retire_if_waived(&rows.table().name, error).map(|()| None)?,
        };
        for change in rows.changes() {
            // An update leaves the key as it is, so its new document replaces the old.
            let put = change.after.map(|row| Action::Put(row.into()));
            let action = put.or_else(|| change.before.map(|row| Action::Delete(row.into())));
            if let Some((output, action)) = output.as_ref().zip(action) {
                self.pipeline.push(output, self.version, action).await?;
            }
            self.version += STEP;
        }
        Ok(())
    }

    async fn begin(&mut self, table: &Arc<Table>, place: &Place, stage: CopyState) -> Result<()> {
        let cluster = Arc::clone(&self.cluster);
        let name = &table.name;
        let mark = self.new_mark(place);
        let index_name = names::index(place, name, &cluster.options.state_index)?;
        let codec = Codec::new(table, place, &mark)?;
        let index = Index::ensure(&cluster.client, &index_name, &Value::Null).await?;
        index.check_fit(name)?;
        mapping::missing(&index, &codec)?;
        index.risks().iter().for_each(|risk| tracing::warn!("{risk}"));
        let mut target = TargetIndex {
            place: place.clone(),
            name: index_name,
            uuid: index.uuid.clone(),
            has_unmarked: cluster.existing != Existing::Refuse,
            has_late_replicas: index.has_setting("index.replication.type", "segment"),
        };
        self.claim(name, place, &index).await?;
        let begun = &mut self.fence.record.value.begun;
        if !begun.iter().any(|(own, begun)| own == name && begun.is_same(&target)) {
            begun.push((name.clone(), target.clone()));
            self.fence.save().await?;
        }
        mapping::extend(&cluster.client, &index, &codec).await?;
        self.fence.renew_alias(name, &target).await?;
        self.retype(&index, &[(table, target.clone())]).await?;
        // Only now is the job that wrote them fenced out.
        if stage == CopyState::Live {
            adopt::check(&cluster.client, &target, codec).await?;
        }

        let known = self.tables.get(name).into_iter().flat_map(TableRecord::targets);
        let begun = self.fence.record.value.begun.iter().filter(|(own, _)| own == name);
        let mut former = Vec::<TargetIndex>::new();
        for old in known.chain(begun.map(|(_, old)| old)) {
            if old.is_same(&target) {
                target.has_unmarked |= old.has_unmarked;
            } else if !former.iter().any(|listed| listed.is_same(old)) {
                former.push(old.clone());
            }
        }
        self.put(TableRecord { name: name.clone(), stage, mark, target, former });
        Ok(())
    }

    /// Makes the table an owner of `index`. First it makes shards of the stale tables there that the routes now merge with it:
    /// their own schemas come only with their first rows, which may be later.
    async fn claim(&mut self, name: &TableName, place: &Place, index: &Index) -> Result<()> {
        let vacated = self.vacated.iter().filter(|(_, uuid)| *uuid == index.uuid);
        let mut leaving = Vec::from_iter(vacated.map(|(table, _)| table.clone()));
        leaving.retain(|table| !self.tables.get(table).is_some_and(|own| own.uses(&index.uuid)));
        for other in self.tables.values_mut() {
            if other.stage != CopyState::Stale || other.name == *name || other.target.uuid != index.uuid {
                continue;
            }
            let routed = self.cluster.routes.place(&other.name);
            if routed != other.target.place && owners::merges(&routed, place) && self.fence.has_alias(other) {
                Claim::new(&self.fence.run, &other.name, &routed)
                    .make(&self.cluster, index, &leaving)
                    .await?;
                other.former.push(other.target.clone());
                other.target.place = routed;
            }
        }
        Claim::new(&self.fence.run, name, place).make(&self.cluster, index, &leaving).await
    }

    async fn alter(&mut self, reshape: &Reshape) -> Result<()> {
        let cluster = Arc::clone(&self.cluster);
        let old = self.current(&reshape.after().name)?;
        let target = &old.target;
        let before = Codec::new(reshape.before(), &target.place, &old.mark)?;
        let after = Codec::new(reshape.after(), &target.place, &old.mark)?;
        let index = target.find(&cluster.client).await?.ok_or_else(|| target.lost(&old.name))?;
        mapping::extend(&cluster.client, &index, &after).await?;
        self.retype(&index, &[(reshape.after(), target.clone())]).await?;
        // A document has no order of columns, and writes signed and unsigned numbers alike.
        let is_kept = |(filling, field)| matches!(filling, Filling::Was(was) if &before.fields[was] == field);
        if before.fields.len() == after.fields.len() && reshape.columns().zip(&after.fields).all(is_kept) {
            self.put(old);
            return Ok(());
        }

        // The documents that have the new shape bear the new mark.
        let mark = self.new_mark(&target.place);
        let query = match old.stage {
            CopyState::Live => target.rows_without(&mark, cluster.existing),
            _ => term(names::MARK_FIELD, &old.mark),
        };
        self.put(TableRecord { mark, ..old.clone() });
        let output = self.output(reshape.after()).await?;
        let scan = Scan::start(&cluster.client, &output.alias, target, query, true).await?;
        let reshape = reshape.clone();
        let new = Arc::clone(&output);
        let version = self.version;
        let rewrite = move |hit: &Hit| Ok((version, Some(new.codec.reshaped(&before, &reshape, hit)?)));
        self.pipeline.replace_all(scan, &output, rewrite).await
    }

    async fn clear(&mut self, name: &TableName) -> Result<()> {
        let mut table = self.current(name)?;
        table.mark = self.new_mark(&table.target.place);
        self.sweep(&mut table, Scope::All).await?;
        self.put(table);
        Ok(())
    }

    async fn publish(&mut self, name: &TableName) -> Result<()> {
        let mut table = self.current(name)?;
        if table.stage == CopyState::Copying {
            self.sweep(&mut table, Scope::All).await?;
            self.put(TableRecord { stage: CopyState::Live, ..table });
        }
        Ok(())
    }

    fn retire(&mut self, name: &TableName) {
        self.outputs.remove(name);
        if let Some(table) = self.tables.get_mut(name) {
            table.stage = CopyState::Stale;
            self.pipeline.marks.current.remove(&table.mark);
        }
    }

    fn retire_if_waived(&mut self, name: &TableName, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Sink || !self.waived.contains(name) {
            return Err(error);
        }
        self.retire(name);
        Ok(())
    }

    /// The index stays, with whatever settings and aliases its users have given it.
    async fn discard(&mut self, name: &TableName, scope: Scope) -> Result<()> {
        self.retire(name);
        let Some(mut table) = self.tables.remove(name) else { return Ok(()) };
        table.mark = self.new_mark(&table.target.place);
        self.sweep(&mut table, scope).await?;
        self.vacated.push((table.name, table.target.uuid));
        Ok(())
    }

    async fn sweep(&mut self, table: &mut TableRecord, scope: Scope) -> Result<()> {
        let Self { fence, pipeline, vacated, tables, version, .. } = self;
        Sweep { fence, pipeline, vacated, version: *version, scope }.run(table, tables).await
    }

    /// Rebuilds `index` if searches would miss values of these tables. No write may be under way.
    async fn retype(&mut self, index: &Index, tables: &[(&Arc<Table>, TargetIndex)]) -> Result<()> {
        let types = types::to_change(&self.cluster, index, tables).await?;
        if types.is_empty() {
            return Ok(());
        }
        let (table, target) = &tables[0];
        rebuild::run(&mut self.fence, &table.name, target, &types, self.generation).await?;
        // Every run's aliases have gone with the old index. Other jobs notice that, and open the sink again.
        self.fence.forget_aliases(self.vacated.iter().filter(|(_, uuid)| *uuid == target.uuid));
        let mut users = BTreeMap::from([(&table.name, target)]);
        for other in self.tables.values() {
            for own in other.targets().filter(|own| own.uuid == target.uuid) {
                users.entry(&other.name).or_insert(own);
            }
        }
        self.fence.make_aliases(&Vec::from_iter(users), &[]).await
    }

    /// The record of a table whose documents may be written.
    fn current(&self, name: &TableName) -> Result<TableRecord> {
        let table = self.tables.get(name).filter(|table| table.stage != CopyState::Stale);
        let table =
            table.ok_or_else(|| needs_resync(name, format!("the sink has no current copy of {name}")))?;
        self.fence.check_target(table).map(|()| table.clone())
    }

    fn put(&mut self, table: TableRecord) {
        self.retire(&table.name);
        self.pipeline.marks.current.insert(table.mark.clone());
        self.tables.insert(table.name.clone(), table);
    }

    async fn output(&mut self, table: &Arc<Table>) -> Result<Arc<Output>> {
        if let Some(output) = self.outputs.get(&table.name) {
            return Ok(Arc::clone(output));
        }
        let TableRecord { name, mark, target, .. } = self.current(&table.name)?;
        let output = Arc::new(Output {
            codec: Codec::new(table, &target.place, &mark)?,
            alias: self.fence.alias(&name, &target).await??,
            shared_index: (target.place.merge == Some(Merge::Column)).then_some(target.uuid),
            ignores_rejections: self.waived.contains(&name),
        });
        self.outputs.insert(name, Arc::clone(&output));
        Ok(output)
    }

    fn new_mark(&self, place: &Place) -> String {
        let unique = json!([self.fence.record.value.first_epoch, self.generation, place.origin, place.merge]);
        mark_prefix(self.fence.run.job()) + &names::digest(&unique.to_string())[..16]
    }

    /// It cannot be asked as the run opens, since a resync must get through.
    fn check_live_tables(&self) -> Result<()> {
        let mut live = self.tables.values().filter(|table| table.stage == CopyState::Live);
        live.try_for_each(|table| self.fence.check_target(table))
    }

    async fn check_indexes(&self) -> Result<()> {
        let is_written =
            |table: &&TableRecord| table.stage != CopyState::Stale && !self.waived.contains(&table.name);
        self.fence.check_indexes(&Vec::from_iter(self.tables.values().filter(is_written))).await
    }
}
