//! Checks that a table is parked exactly when it should be, and stays so until it is resynced.

use super::batch::Batch;
use super::claim::Claim;
use crate::witness::Situation;

impl Batch<'_> {
    /// `forgotten` says for each table whether the batch has the sink forget its rows.
    pub(super) fn check_parking(&self, claim: &Claim, forgotten: &[bool]) -> Result<(), String> {
        for (number, table) in self.database.tables.iter().enumerate() {
            let was = self.previous.is_some_and(|previous| previous.suspended[number]);
            let is = claim.suspended[number];
            let is_asked = self.intent.park.contains(&number);
            let is_excluded = claim.excluded.contains(&table.base.name);
            let had_rows = self.previous.is_some_and(|previous| previous.has_rows(number));
            let wrong = match (was, is) {
                (false, true) if !self.intent.may_park.contains(&number) => "nobody has asked it to park",
                (_, false) if is_asked && !is_excluded => "it was asked to park",
                (true, false) if !self.is_resynced(number) && !is_excluded => "only a resync may bring back",
                _ if self.intent.waived.contains(&number) && had_rows && !forgotten[number] => {
                    "it takes the sink to have every row of"
                }
                _ => {
                    self.witness.count_if(is && had_rows, Situation::Parked);
                    self.witness.count_if(
                        is && !was && !is_asked && self.intent.waived.contains(&number),
                        Situation::ParkedUnasked,
                    );
                    let is_unasked = self.intent.resync.is_none() && !is && had_rows;
                    self.witness.count_if(
                        is_unasked && self.intent.may_resync.contains(&number),
                        Situation::ResyncedUnasked,
                    );
                    self.witness.count_if(was && !is && !is_excluded, Situation::Unparked);
                    continue;
                }
            };
            return Err(format!("{wrong} {}", table.name));
        }
        Ok(())
    }
}
