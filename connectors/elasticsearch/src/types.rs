//! Decides which fields of an index need another type.
//!
//! Merged shards are altered one by one, perhaps by several jobs. So while they differ in a field, the state index has a
//! document that says which type each needs, and the field has one in which all their values can be found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plimsoll_engine::{Result, Table};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::destination::Cluster;
use crate::index::Index;
use crate::mapping::{own_type, type_for};
use crate::record::TargetIndex;
use crate::{names, owners};

/// Fields, each with a type.
pub(crate) type Types = BTreeMap<String, String>;

/// For each field in which shards differ, the type that each origin needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct ShardTypes(BTreeMap<String, BTreeMap<String, String>>);

impl ShardTypes {
    /// Takes the types that some of the index's `owners` need now, and returns the fields to change.
    fn update(&mut self, mappings: &Value, shards: &[(&str, Types)], owners: &[&str]) -> Types {
        for (origin, wanted) in shards {
            for (field, kind) in wanted {
                if let Some(mapped) = own_type(mappings, field).filter(|mapped| mapped != kind) {
                    let all = owners.iter().map(|owner| ((*owner).to_owned(), mapped.to_owned()));
                    self.0.entry(field.clone()).or_insert_with(|| all.collect());
                }
            }
            for (field, needs) in &mut self.0 {
                needs.remove(*origin);
                needs.extend(wanted.get(field).map(|kind| ((*origin).to_owned(), kind.clone())));
            }
        }
        let mut changes = Types::new();
        self.0.retain(|field, needs| {
            needs.retain(|origin, _| owners.contains(&&**origin));
            let Some(mapped) = own_type(mappings, field) else { return false };
            let common = common_type(needs.values().map(String::as_str).collect());
            changes.extend(
                common.filter(|common| *common != mapped).map(|common| (field.clone(), common.to_owned())),
            );
            needs.values().any(|kind| kind != mapped)
        });
        changes
    }
}

fn common_type(mut kinds: BTreeSet<&str>) -> Option<&str> {
    // Such a field cannot be searched anyway, and every other takes its values.
    if kinds.len() > 1 {
        kinds.remove("binary");
    }
    match kinds.len() {
        0 | 1 => kinds.pop_first(),
        _ if kinds.iter().all(|kind| ["long", "unsigned_long", "float", "double"].contains(kind)) => {
            Some("double")
        }
        _ if kinds.contains("text") => Some("text"),
        _ => Some("keyword"),
    }
}

/// The fields of `index` that need another type, given these schemas of some of its tables.
pub(crate) async fn to_change(
    cluster: &Cluster,
    index: &Index,
    tables: &[(&Arc<Table>, TargetIndex)],
) -> Result<Types> {
    let mut shards = Vec::new();
    for (table, target) in tables {
        let kinds = table.columns.iter().map(|column| type_for(column).to_owned());
        shards.push((&*target.place.origin, names::fields(table)?.into_iter().zip(kinds).collect()));
    }
    if tables.iter().all(|(_, target)| target.place.merge.is_none()) {
        let owners = Vec::from_iter(shards.iter().map(|(origin, _)| *origin));
        return Ok(ShardTypes::default().update(&index.mappings, &shards, &owners));
    }
    loop {
        let mut needs = cluster.state.load::<ShardTypes>(format!("types-{}", index.uuid)).await?;
        let claims = owners::load(cluster, &index.uuid).await?.value;
        let owners = Vec::from_iter(claims.iter().map(|claim| &*claim.place.origin));
        let before = needs.value.clone();
        let changes = needs.value.update(&index.mappings, &shards, &owners);
        if needs.value == before || cluster.state.store(&mut needs).await? {
            return Ok(changes);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the type that the field `n` is to get, if it is `mapped` so and `origin` comes to need `kind`.
    fn update(needs: &mut ShardTypes, mapped: &str, origin: &str, kind: &str) -> Option<String> {
        let mappings = json!({"properties": {"n": {"type": mapped, "meta": {"by": "plimsoll"}}}});
        let wanted = Types::from([("n".to_owned(), kind.to_owned())]);
        needs.update(&mappings, &[(origin, wanted)], &["a", "b"]).remove("n")
    }

    #[test]
    fn a_field_suits_all_shards_until_they_agree() {
        let mut needs = ShardTypes::default();
        assert_eq!(update(&mut needs, "long", "a", "float").unwrap(), "double");
        assert_eq!(json!(needs), json!({"n": {"a": "float", "b": "long"}}));
        assert_eq!(update(&mut needs, "double", "b", "long"), None);
        assert_eq!(update(&mut needs, "double", "b", "float").unwrap(), "float");
        assert_eq!(update(&mut needs, "float", "a", "float"), None);
        assert_eq!(needs, ShardTypes::default());
    }
}
