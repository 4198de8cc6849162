//! Decides whether a source table may have its target.

use plimsoll_engine::{Result, Table, TableName};
use plimsoll_kit::sink::{Owner, Relation, finding};
use plimsoll_kit::{Existing, Place};
use plimsoll_mysql_client::quote as sql;

use super::record::layouts;
use super::{Catalog, CopyStep, TableCopy};
use crate::rows::quoted;
use crate::schema::{Layout, SinkTable};
use crate::server::Grants;

/// What is in a target that a source table may have.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) place: Place,
    pub(crate) target: TableName,
    pub(crate) layout: Layout,
    pub(crate) found: Option<SinkTable>,
    /// Whether readers have rows there that a copy is to replace.
    pub(crate) is_served: bool,
    /// Whether other shards lead there too.
    pub(super) has_other_shards: bool,
    /// The copies that another job has of the same origin there.
    pub(super) rivals: Vec<TableCopy>,
}

impl Claim {
    /// Changes nothing. The answer stays true while the target is locked.
    pub(crate) async fn new(catalog: &mut Catalog, table: &Table) -> Result<Self> {
        let (place, target) = catalog.route(&table.name)?;
        let layout = Layout::of(table, place.merge, &catalog.dialect)?;
        let mut holders = catalog.copies_at(&target).await?;
        let found = catalog.describe(&target).await?;
        holders.retain(|holder| {
            !matches!(holder.stage, CopyStep::RowsDeleted | CopyStep::TakenOver)
                && !found.as_ref().is_some_and(|found| holder.is_replaced_by(found))
        });
        let own = Owner { job: job_number(&catalog.job), table: &table.name, place: &place };
        let mut rivals = Vec::new();
        let mut shards = vec![layout.clone()];
        let mut is_served = false;
        for holder in
            holders.iter().filter(|holder| holder.job() != catalog.job || holder.stage != CopyStep::Dropped)
        {
            let other = Owner { job: job_number(holder.job()), table: holder.name(), place: &holder.place };
            let relation = own.relation_to(&other, &target, catalog.settings.existing)?;
            match relation {
                Relation::Shard => shards.extend(layouts([holder], &catalog.dialect)?),
                Relation::Same | Relation::Rival => is_served |= holder.is_in_target(),
            }
            rivals.extend((relation == Relation::Rival).then(|| holder.clone()));
        }
        Layout::union(&shards, &catalog.dialect)
            .map_err(|why| why.context(format_args!("merging {} into {target}", table.name)))?;
        if let Some(found) = found.as_ref().filter(|_| !is_served) {
            let is_foreign = !holders.iter().any(TableCopy::is_in_target);
            let is_leaving = holders.iter().any(|holder| holder.place.origin == place.origin);
            is_served = match place.merge.is_some() && found.has_origin() {
                true => !is_leaving && catalog.has_rows(&target, "IN", &[&place.origin]).await?,
                false => is_foreign,
            };
            if is_foreign || is_served {
                check_may_take_foreign(catalog.settings.existing, &target)?;
            }
        }
        Ok(Self { place, target, layout, found, is_served, has_other_shards: shards.len() > 1, rivals })
    }

    /// Fails unless the table that is there can take the source's changes as it is.
    pub(crate) async fn check_adoptable(&self, catalog: &mut Catalog, table: &Table) -> Result<()> {
        let (target, Some(found)) = (&self.target, &self.found) else { return Ok(()) };
        let sql = format!(
            "SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {}",
            quoted(&target.database),
            quoted(&target.table),
        );
        let trigger = catalog.link.rows::<String>(&format!("looking at {target}"), &sql).await?.pop();
        let why = match (found.fields_for(table, self.place.merge.is_some(), &catalog.dialect), trigger) {
            (Err(why), _) => why.cause().to_owned(),
            _ if !found.has_key_of(table) => "it has no unique index on the source's key".to_owned(),
            (_, Some(trigger)) => format!("its trigger {trigger} would do again what the source has done"),
            // The server hides a table's triggers from an account that could not make one.
            _ if Grants::read(&mut catalog.link).await?.has("TRIGGER", target) => return Ok(()),
            _ => {
                let cause = format!(
                    "{target} cannot be adopted: the sink's account cannot see whether it has triggers"
                );
                let remedy =
                    format!("run GRANT TRIGGER ON {}.* TO ... on the sink", sql::name(&target.database));
                return Err(finding(cause, remedy));
            }
        };
        Err(finding(
            format!("{target} cannot be adopted for {}: {why}", table.name),
            "correct that, or have it copied: set existing = \"replace\", and leave `start` out",
        ))
    }
}

pub(super) fn check_may_take_foreign(existing: Existing, target: &TableName) -> Result<()> {
    existing.check_may_take(
        format!("the sink has {target} already, with data that no job put there"),
        "drop that table, route the source's elsewhere, set existing = \"adopt\" to keep and repair its rows",
    )
}

fn job_number(job: &str) -> u64 {
    u64::from_str_radix(job, 16).unwrap_or_default()
}
