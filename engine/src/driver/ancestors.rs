//! Gets the source ready for a run: for the tables whose schemas stay in force, and for the ancestors that their cascades come from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::kept::ancestors_of;
use crate::machine::{Entry, FIRST_ANCESTOR, Progress, Stage, TableId};
use crate::source::Source;
use crate::{Result, TableName};

/// Gives the entry the foreign keys that this run follows, and returns whether it has gained any.
async fn refresh(source: &impl Source, entry: &mut Arc<Entry>) -> Result<bool> {
    let Some(old) = entry.in_force().cloned() else { return Ok(false) };
    let new = source.refresh(&old).await?;
    let has_gained = new.foreign_keys.iter().any(|key| !old.foreign_keys.contains(key));
    if new != old {
        Arc::make_mut(entry).described.as_mut().expect("it has a schema").table = new;
    }
    Ok(has_gained)
}

/// Brings the foreign keys and the ancestors of `progress` up to date, and returns the tables that have gained a key, whose
/// cascades so far the sink may lack. A run that begins `afresh` knows nothing of ancestors or kept rows.
pub(super) async fn prepare(
    source: &impl Source,
    progress: &mut Progress,
    afresh: bool,
    is_kept: impl Fn(&TableId, &Entry) -> bool,
    is_delivered: impl Fn(&TableName) -> bool,
    requested: &BTreeSet<TableName>,
) -> Result<Vec<TableId>> {
    let mut reread = Vec::new();
    let mut known = BTreeMap::new();
    let mut schemas = Vec::new();
    for (&id, entry) in Arc::clone(&progress.tables).iter() {
        if is_kept(&id, entry) {
            let mut fresh = Arc::clone(entry);
            reread.extend(refresh(source, &mut fresh).await?.then_some(id));
            schemas.extend(fresh.in_force().cloned());
            if !Arc::ptr_eq(&fresh, entry) {
                Arc::make_mut(&mut progress.tables).insert(id, fresh);
            }
        } else if entry.in_force().is_some() {
            // A table that ceases to be delivered may go on as an ancestor.
            let described = entry.described.clone();
            let stage = Stage::Live;
            known.insert(
                entry.name.clone(),
                Arc::new(Entry { described, stage, ..Entry::new(entry.name.clone()) }),
            );
        }
    }
    known.extend(progress.ancestors.values().map(|entry| (entry.name.clone(), Arc::clone(entry))));
    if afresh {
        known = BTreeMap::new();
        progress.kept = None;
    }
    let find = |known: &BTreeMap<TableName, Arc<Entry>>| {
        let mut names = ancestors_of(schemas.iter(), &is_delivered, |name| known.get(name)?.in_force());
        names.extend(requested.iter().filter(|name| !is_delivered(name)).cloned());
        names
    };
    for name in find(&known) {
        if let Some(entry) = known.get_mut(&name)
            && refresh(source, entry).await?
        {
            known.remove(&name);
        }
    }
    let names = Vec::from_iter(find(&known));
    source.follow(&names);
    let entries =
        names.into_iter().map(|name| known.remove(&name).unwrap_or_else(|| Arc::new(Entry::new(name))));
    progress.ancestors = Arc::new((FIRST_ANCESTOR..).zip(entries).collect());
    for table in schemas.iter().chain(progress.ancestors.values().filter_map(|entry| entry.in_force())) {
        source.prepare(table).await?;
    }
    Ok(reread)
}
