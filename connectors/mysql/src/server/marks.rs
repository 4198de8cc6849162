//! Reads high marks, and the proofs from which low marks follow.

use std::collections::BTreeMap;
use std::sync::PoisonError;
use std::time::Duration;

use mysql_async::Row;
use plimsoll_engine::source::Proof;
use plimsoll_engine::{Error, ErrorKind, Position, Result};

use super::connection::{field, unexpected};
use super::{Flavor, Link, Server, split_file_name, xa};

const PROVING: &str = "proving what is visible";
const COMMIT_PAUSE: Duration = Duration::from_millis(10);

impl Server {
    /// The end of the binlog.
    pub(crate) async fn end(&self, link: &mut Link) -> Result<Position> {
        let before = self.reaches(Position::default());
        self.accept_end(self.ask_end(link).await?, before)
    }

    pub(crate) async fn ask_end(&self, link: &mut Link) -> Result<Position> {
        const DOING: &str = "reading the binlog's end";
        let status: Row = link.row(DOING, self.show_end).await?;
        position(&field::<String>(&status, "File", DOING)?, field(&status, "Position", DOING)?)
    }

    /// `before` is how far the binlog was known to reach before the question was asked.
    pub(super) fn accept_end(&self, end: Position, before: Position) -> Result<Position> {
        // A high mark from a binlog that was reset would count a chunk as exact at a position long past.
        if end < before {
            let end = self.origin.format_position(end);
            let before = self.origin.format_position(before);
            let cause = format!(
                "the binlog ends at {end}, but has reached {before}: it was reset, or this is another server"
            );
            return Err(Error::new(ErrorKind::Source, cause).needing_new_copy());
        }
        self.reaches(end);
        Ok(end)
    }

    /// The numbers of the binlog files that are retained, oldest first.
    pub(crate) async fn files(&self, link: &mut Link) -> Result<Vec<u32>> {
        const DOING: &str = "listing the binlog's files";
        let mut files = Vec::new();
        for row in link.rows::<Row>(DOING, "SHOW BINARY LOGS").await? {
            let name: String = field(&row, 0, DOING)?;
            let own = split_file_name(&name).filter(|(log_name, _)| *log_name == self.origin.log_name);
            files.extend(own.map(|(_, file)| file));
        }
        Ok(files)
    }

    /// A boundary at or after every change that a SELECT has seen.
    pub(crate) async fn high_mark(&self, link: &mut Link) -> Result<Position> {
        self.wait_for_xa_commits(link).await?;
        self.end(link).await
    }

    /// On MariaDB, the position of this connection's consistent snapshot, or with none that of the last commit.
    pub(crate) async fn snapshot_position(&self, link: &mut Link) -> Result<Position> {
        let sql = "SHOW SESSION STATUS LIKE 'Binlog\\_snapshot\\_%'";
        let status: BTreeMap<String, String> = link.rows(PROVING, sql).await?.into_iter().collect();
        let offset = status.get("Binlog_snapshot_position").and_then(|offset| offset.parse().ok());
        let (file, offset) =
            status.get("Binlog_snapshot_file").zip(offset).ok_or_else(|| unexpected(PROVING))?;
        position(file, offset)
    }

    /// On MariaDB, waits until the snapshot position has reached `position`. Its GTIDs say only what is logged.
    pub(crate) async fn wait_until_committed(&self, position: Position) -> Result<()> {
        let mut link = self.pool.take().await?;
        while self.flavor == Flavor::MariaDb && self.snapshot_position(&mut link).await? < position {
            tokio::time::sleep(COMMIT_PAUSE).await;
        }
        self.pool.put(link);
        Ok(())
    }

    /// Notes that the binlog reaches `position`, and returns the furthest that it is known to reach.
    pub(crate) fn reaches(&self, position: Position) -> Position {
        let mut known = self.known_end.lock().unwrap_or_else(PoisonError::into_inner);
        *known = position.max(*known);
        *known
    }

    pub(crate) async fn prove(&self, link: &mut Link) -> Result<Proof> {
        match self.flavor {
            Flavor::MySql => self.prove_by_ownership(link).await,
            Flavor::MariaDb => {
                let snapshot = self.snapshot_position(link).await?;
                let listed = xa::listed(link).await?;
                Ok(self.xa_state().prove(snapshot, listed))
            }
        }
    }

    /// A transaction owns its GTID, or counts as an ongoing anonymous one, from before it is logged until after
    /// it is visible. Both are read each time, since `gtid_mode` can change while the job runs.
    async fn prove_by_ownership(&self, link: &mut Link) -> Result<Proof> {
        let end = self.end(link).await?;
        let sql = "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'";
        let (_, anonymous): (String, u64) = link.row(PROVING, sql).await?;
        let sql = "SELECT @@global.binlog_order_commits, @@global.gtid_owned";
        let (ordered, owned): (bool, String) = link.row(PROVING, sql).await?;
        Ok(Proof::from_unfinished(end, anonymous, owned_gtids(&owned), ordered))
    }
}

fn position(file: &str, offset: u64) -> Result<Position> {
    let (_, number) = split_file_name(file).ok_or_else(|| unexpected("reading a binlog position"))?;
    Ok(Position::new(number, offset))
}

/// Splits `uuid:7#41:8#42,uuid:tag:3#43` into GTIDs. Each keeps its owner, a connection id. Tags are left out,
/// which can only make a finished transaction look unfinished for longer.
fn owned_gtids(owned: &str) -> Vec<String> {
    let of_one_server = |list: &str| {
        let (uuid, items) = list.trim().split_once(':').unwrap_or(("", list));
        items
            .split(':')
            .filter(|item| item.contains('#'))
            .map(|item| format!("{uuid}:{item}"))
            .collect::<Vec<_>>()
    };
    owned.split(',').flat_map(of_one_server).collect()
}

#[cfg(test)]
mod tests {
    use super::owned_gtids;

    #[test]
    fn owned_gtids_are_listed_one_by_one() {
        assert_eq!(owned_gtids("a:7#41:8#42,\nb:tag:3#43"), ["a:7#41", "a:8#42", "b:3#43"]);
        assert!(owned_gtids("").is_empty());
    }
}
