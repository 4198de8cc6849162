//! Decides whether a source table may have its place.

use plimsoll_engine::{Error, ErrorKind, Result, Table, TableName};
use plimsoll_kit::{Existing, ORIGIN_COLUMN, Place};
use plimsoll_mysql_client::quote as sql;

use super::records::WRITING;
use super::{Desk, Fence, Holding, Stage};
use crate::rows::quoted;
use crate::schema::{Found, Layout, ORIGIN_MAX_CHARS};
use crate::server::Grants;

const APART: &str = "route them to different tables, or give both routes the same `origin`";

/// What is in a place that a source table may have.
#[derive(Debug)]
pub(crate) struct Claim {
    pub(crate) place: Place,
    pub(crate) target: TableName,
    pub(crate) layout: Layout,
    pub(crate) found: Option<Found>,
    /// Whether readers have rows there that a copy is to replace.
    pub(crate) is_served: bool,
    /// Whether other shards lead there too.
    pub(crate) has_others: bool,
    /// Another job that has the same origin there.
    pub(crate) rival: Option<String>,
}

impl Desk {
    /// Fails at once if the job would capture its own records.
    pub(crate) async fn look_for_feedback(&mut self) -> Result<()> {
        let Some(source) = &self.settings.source else { return Ok(()) };
        self.is_source = source.is_behind(&mut self.link, &self.dialect).await?;
        let shadow = format!("{}_1_1_1", self.job);
        ["jobs", "holdings", &shadow]
            .iter()
            .try_for_each(|table| self.check_uncaptured(&self.settings.own(table)))
    }

    pub(super) fn check_uncaptured(&self, target: &TableName) -> Result<()> {
        if !self.is_source || !self.settings.source.as_ref().is_some_and(|source| source.captures(target)) {
            return Ok(());
        }
        let cause = format!(
            "the sink is the source's own server, and the job would capture what it writes to {target}"
        );
        Err(Error::new(ErrorKind::Config, cause).with_remedy(format_args!(
            "use another server, route the tables to another database, or add \"{}.*\" to `exclude`",
            target.database
        )))
    }

    pub(crate) fn locate(&self, name: &TableName) -> Result<(Place, TableName)> {
        let place = self.settings.routes.place(name);
        let target = self.settings.target(name, &place, self.dialect.folds_names)?;
        self.check_uncaptured(&target)?;
        if place.merge.is_some() && place.origin.chars().count() > ORIGIN_MAX_CHARS as usize {
            let cause = format!("the origin {} is longer than {ORIGIN_MAX_CHARS} characters", place.origin);
            return Err(Error::new(ErrorKind::Config, cause).with_remedy("give the source a shorter name"));
        }
        Ok((place, target))
    }

    /// Changes nothing. The answer stays true while the target is [locked](Self::lock).
    pub(crate) async fn claim(&mut self, table: &Table) -> Result<Claim> {
        let (name, (place, target)) = (&table.name, self.locate(&table.name)?);
        let layout = Layout::of(table, place.merge, &self.dialect)?;
        let mut holders = self.holdings_at(&target).await?;
        holders.retain(|holder| !matches!(holder.stage, Stage::Gone | Stage::Ousted));
        let found = self.describe(&target).await?;
        holders.retain(|holder| !found.as_ref().is_some_and(|found| holder.is_replaced_by(found)));
        let (mut rival, mut is_served, mut shards) = (None, false, vec![layout.clone()]);
        for holder in &holders {
            let is_own = holder.job() == self.job;
            if is_own && holder.stage == Stage::Dropped {
                continue;
            }
            if is_own && holder.name() == name || holder.place.origin == place.origin {
                is_served |= holder.is_in_target();
                rival = rival.or((!is_own).then(|| holder.job().to_owned()));
            } else if place.merge.is_some() && holder.place.merge == place.merge {
                shards.extend(self.layouts([holder])?);
            } else if is_own && holder.stage == Stage::Stale {
                // If the source has dropped the holder, that goes once every other table is copied or parked.
                let lead = format!(
                    "if {} is still captured, {APART}; if not, name it in `drop_removed`, or route {name} elsewhere",
                    holder.name()
                );
                return Err(meeting(&place.origin, &holder.place.origin, &target).with_parking_of(name, lead));
            } else {
                return Err(meeting(&place.origin, &holder.place.origin, &target));
            }
        }
        Layout::union(&shards, &self.dialect)
            .map_err(|why| why.context(format_args!("merging {name} into {target}")))?;
        if let Some(rival) = &rival {
            let remedy = "give each source a `name` and a route that merges, or";
            self.check_may_take(format!("{target} holds {} for another job, {rival}", place.origin), remedy)?;
        }
        if let Some(found) = found.as_ref().filter(|_| !is_served) {
            let is_foreign = !holders.iter().any(Holding::is_in_target);
            let is_shared = place.merge.is_some() && found.has_origin();
            let is_leaving = holders.iter().any(|holder| holder.place.origin == place.origin);
            is_served = match is_shared {
                true => !is_leaving && self.has_rows(&target, "IN", &[&place.origin]).await?,
                false => is_foreign,
            };
            if is_foreign || is_served {
                self.check_may_take_foreign(&target)?;
            }
        }
        Ok(Claim { place, target, layout, found, is_served, has_others: shards.len() > 1, rival })
    }

    pub(super) fn check_may_take_foreign(&self, target: &TableName) -> Result<()> {
        let cause = format!("the sink has {target} already, with data that no job put there");
        self.check_may_take(cause, "drop that table, route the source's elsewhere, or")
    }

    fn check_may_take(&self, cause: String, lead: &str) -> Result<()> {
        if self.settings.existing != Existing::Refuse {
            return Ok(());
        }
        Err(Error::new(ErrorKind::Sink, cause).with_remedy(format_args!(
            "{lead} set existing = \"replace\" in [sink] to copy over it, or existing = \"adopt\" to keep and repair its rows"
        )))
    }

    /// Whether a merged table has a row whose origin is `IN`, or `NOT IN`, these.
    pub(super) async fn has_rows(
        &mut self,
        target: &TableName,
        test: &str,
        origins: &[&str],
    ) -> Result<bool> {
        let origins = Vec::from_iter(origins.iter().copied().map(quoted)).join(",");
        let sql =
            format!("SELECT 1 FROM {} WHERE {ORIGIN_COLUMN} {test} ({origins}) LIMIT 1", sql::table(target));
        Ok(!self.link.rows::<u8>(&format!("looking at {target}"), &sql).await?.is_empty())
    }

    /// Takes over the rival's rows, to be served until they are replaced. No batch of the rival's commits after this one.
    pub(super) async fn oust(&mut self, fence: &mut Fence, claim: &Claim, name: &TableName) -> Result<()> {
        let Some(rival) = &claim.rival else { return Ok(()) };
        let sql = format!(
            "UPDATE {} SET takeovers = takeovers + 1 WHERE job = {}",
            self.own("jobs"),
            quoted(rival)
        );
        self.link.run(WRITING, sql).await?;
        for theirs in self.holdings_at(&claim.target).await? {
            if theirs.job() != rival
                || theirs.place.origin != claim.place.origin
                || theirs.stage == Stage::Gone
            {
                continue;
            }
            self.remove(&theirs).await?;
            if theirs.is_in_target() {
                let (mut table, Holding { place, target, .. }) =
                    (Table::clone(&theirs.table), theirs.clone());
                table.name = name.clone();
                self.save(&Holding::new(fence.next_id(self), Stage::Stale, &table, place, target)).await?;
            }
            if theirs.is_current() {
                self.save(&Holding {
                    stage: Stage::Ousted,
                    reshape: None,
                    former: None,
                    needs_indexing: false,
                    ..theirs
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Fails unless the table that is there can take the source's changes as it is.
    pub(crate) async fn check_adoptable(&mut self, table: &Table, claim: &Claim) -> Result<()> {
        let (target, Some(found)) = (&claim.target, &claim.found) else { return Ok(()) };
        let sql = format!(
            "SELECT trigger_name FROM information_schema.triggers WHERE event_object_schema = {} AND event_object_table = {}",
            quoted(&target.database),
            quoted(&target.table),
        );
        let trigger = self.link.rows::<String>(&format!("looking at {target}"), &sql).await?.pop();
        let why = match (found.fields_for(table, claim.place.merge.is_some(), &self.dialect), trigger) {
            (Err(why), _) => why.cause().to_owned(),
            _ if !found.has_key_of(table) => "it has no unique index on the source's key".to_owned(),
            (_, Some(trigger)) => format!("its trigger {trigger} would do again what the source has done"),
            _ => return self.check_sees_triggers(target).await,
        };
        Err(Error::new(ErrorKind::Sink, format!("{target} cannot be adopted for {}: {why}", table.name))
            .with_remedy(
                "correct that, or have it copied: set existing = \"replace\", and leave `start` out",
            ))
    }

    /// The catalog hides a table's triggers from an account that could not make one.
    async fn check_sees_triggers(&mut self, target: &TableName) -> Result<()> {
        if Grants::read(&mut self.link).await?.has("TRIGGER", target) {
            return Ok(());
        }
        let cause =
            format!("{target} cannot be adopted: the sink's account cannot see whether it has triggers");
        Err(Error::new(ErrorKind::Sink, cause).with_remedy(format_args!(
            "run GRANT TRIGGER ON {}.* TO ... on the sink",
            sql::name(&target.database)
        )))
    }
}

pub(crate) fn meeting(one: &str, other: &str, target: &TableName) -> Error {
    Error::new(
        ErrorKind::Sink,
        format!("{one} and {other} would both go to {target}, but do not merge in the same way"),
    )
    .with_remedy(APART)
}
