//! Checks that a table is read again only for a reason, and that a re-read leaves alone the rows that are right.

use std::sync::Arc;

use plimsoll_engine::source::Action as Reaction;
use plimsoll_engine::{Change, ReadBack};

use super::batch::Batch;
use super::claim::Claim;
use super::shadow::{Flaw, Shadow, Told};
use super::span::{Fate, Span};
use crate::model::{Action, Database, Logging, bridge, links_in_effect};
use crate::witness::Situation;

/// Whether a cascade may be missed even in a calm run: the first of a foreign key that deletes nothing, or one into columns that others
/// follow from.
pub(super) fn has_hard_links(database: &Database) -> bool {
    links_in_effect(&database.setup).any(|link| link.on_delete == Reaction::None || link.has_dependents)
}

/// Whether the binlog has a delete of a row that is gone. The job takes that for a sign of an unlogged change.
fn has_repeat(database: &Database) -> bool {
    let mut actions = database.entries.iter().flat_map(|entry| &entry.actions);
    actions.any(|action| matches!(action, Action::Rows(.., Logging::Repeated)))
}

impl Batch<'_> {
    /// Whether the tables, the config or the sink have had anything done to them that may cost a cascade.
    pub(super) fn is_troubled(&self, claim: &Claim) -> bool {
        let Self { database, intent, .. } = self;
        let mut actions = database.entries.iter().flat_map(|entry| &entry.actions);
        database.is_linked()
            && (claim.is_troubled
                || claim.is_after_skip
                || !claim.unconfirmed_in_sink.is_empty()
                // One batch may hold all of such a copy, and its recheck too.
                || self.previous.is_some_and(|then| {
                    then.to_recheck.iter().any(|&number| then.copied[number].contains(&false))
                })
                || self.has_left_skipping_server(claim)
                || intent.resync.is_some()
                || intent.may_skip_gap
                || intent.takeover
                || database.setup.tables.iter().any(|table| table.absent)
                || !intent.waived.is_empty()
                || !claim.excluded.is_empty()
                || claim.suspended.contains(&true)
                || claim.being_verified.iter().any(|number| !claim.withheld.contains(number))
                || self.has_lost_kept
                    && (self.sink.read_back == ReadBack::Nothing
                        || self.previous.is_none_or(|then| !then.is_copied()))
                || actions.any(|action| !matches!(action, Action::Rows(..))))
    }

    /// Whether the batch is the first after a server that skips cascades. Every child is then read again.
    pub(super) fn has_left_skipping_server(&self, claim: &Claim) -> bool {
        self.database.setup.skips_cascades
            && claim.server > 0
            && self.previous.is_some_and(|then| then.server == 0)
    }

    /// Whether the job may have been unable to work out a cascade into the table.
    pub(super) fn may_miss(&self, claim: &Claim, number: usize) -> bool {
        self.database.was_child(number)
            && (claim.is_troubled || has_hard_links(self.database) || has_repeat(self.database))
    }

    /// Takes note of the tables that the batch begins to read again.
    pub(super) fn check_rereads(&self, claim: &mut Claim, span: &Span<'_>) -> Result<(), String> {
        for number in claim.withheld.clone() {
            let table = &self.database.tables[number];
            // A comparison begins with the catalog, which may show DDL that was lost, or is yet to be streamed.
            let is_altered = self.database.has_lost_ddl(number)
                || table
                    .schema_versions
                    .iter()
                    .any(|schema_version| !claim.executed.contains(schema_version.entry));
            let is_logged = span.fates[number] == Fate::Replaced
                || is_altered
                || span.has_gap && table.schema_versions.len() > 2;
            let may_miss = self.may_miss(claim, number);
            let since = self.previous.map(|then| then.executed.clone()).unwrap_or_default();
            let shadow = claim.shadows[number].as_mut().filter(|shadow| shadow.told == Told::Copied);
            let shadow = shadow
                .ok_or_else(|| format!("it withholds {}, which the sink does not have whole", table.name))?;
            if shadow.withheld.is_some() {
                continue;
            }
            if !is_logged && !may_miss && !shadow.is_adrift() {
                return Err(format!("nothing calls for {} to be read again", table.name));
            }
            self.witness.count_if(
                !shadow.rows.is_empty(),
                if is_logged { Situation::Reread } else { Situation::CascadeMissed },
            );
            let shadow = Arc::make_mut(shadow);
            shadow.withheld = Some(since);
            shadow.flaw.get_or_insert(Flaw::Outdated);
        }
        Ok(())
    }

    /// Whether the catalog may have shown the table with a key other than the one that the sink has.
    pub(super) fn may_be_rekeyed(&self, shadow: &Shadow, number: usize) -> bool {
        let mut schemas = self.database.tables[number]
            .schema_versions
            .iter()
            .flat_map(|schema_version| &schema_version.schema);
        schemas.any(|schema| bridge(&shadow.schema, schema).is_none())
    }

    /// Whether a re-read takes away a row that the source has had, untouched, since before it began.
    pub(super) fn is_needless(&self, claim: &Claim, number: usize, change: &Change<'_>) -> bool {
        let table = &self.database.tables[number];
        let shadow = claim.shadows[number].as_ref().filter(|shadow| shadow.flaw == Some(Flaw::Outdated));
        let Some((since, before)) = shadow.and_then(|shadow| shadow.withheld.as_ref()).zip(change.before)
        else {
            return false;
        };
        let mut identity = Vec::new();
        before.project(&change.table.key.columns, &mut identity);
        table.rank(&identity).is_some_and(|key| {
            table.versions[key].iter().all(|(entry, _)| since.contains(*entry))
                && table.row_by(key, |_| true).is_some_and(|row| *row.shown == *before.as_bytes())
        })
    }
}
