//! The contract suite, on sinks that are written with blocking calls and have a plausible fault.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use plimsoll_engine::{
    BatchId, Commit, Event, Guarantee, Holdings, OwnedRow, Part, ReadBack, Result, Row, Run, Sink, SinkInfo,
    Value,
};
use plimsoll_sim::{Contents, Contract, Failure, Subject};
use tempfile::TempDir;

type Tables = BTreeMap<String, Vec<Vec<u8>>>;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    None,
    /// It stores the rows, and then the batch's name.
    RowsFirst,
    /// Its `read_back` gives NULL for each row's last value.
    LossyReadBack,
}

/// Keeps its rows and the batch's name in one file, which it replaces in one step.
#[derive(Clone)]
struct FileSink {
    path: PathBuf,
    fault: Fault,
    open: Tables,
}

impl FileSink {
    fn new(folder: &Path, fault: Fault) -> Self {
        Self { path: folder.join("rows.json"), fault, open: Tables::new() }
    }

    fn load(&self) -> (Option<BatchId>, Tables) {
        std::fs::read(&self.path).map(|json| serde_json::from_slice(&json).unwrap()).unwrap_or_default()
    }

    fn store(&self, batch: Option<BatchId>) {
        let next = self.path.with_extension("next");
        std::fs::write(&next, serde_json::to_vec(&(batch, &self.open)).unwrap()).unwrap();
        // The folder may be in memory, where a sync takes no time.
        std::thread::sleep(Duration::from_millis(2));
        std::fs::rename(next, &self.path).unwrap();
    }
}

impl Subject for FileSink {
    type Sink = Self;

    fn connect(&self) -> Result<Self> {
        Ok(self.clone())
    }

    async fn read_back(&self, contents: &mut Contents) -> Result<Option<BatchId>> {
        let (batch, tables) = self.load();
        for (table, rows) in &tables {
            rows.iter().for_each(|row| contents.add_bytes(table, row));
        }
        Ok(batch)
    }

    fn is_shared(&self) -> bool {
        false
    }
}

impl Sink for FileSink {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("file", Guarantee::Atomic).reads_back(ReadBack::Rows)
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        let (batch, tables) = self.load();
        self.open = tables;
        Ok(batch)
    }

    async fn read_back(&mut self, mut holdings: Holdings) -> Result<Holdings> {
        for table in Vec::from_iter(holdings.tables().cloned()) {
            for row in self.open.get(&table.name.to_string()).into_iter().flatten() {
                let mut values = Vec::from_iter(Row::from_bytes(row).unwrap().values());
                if self.fault == Fault::LossyReadBack {
                    *values.last_mut().unwrap() = Value::Null;
                }
                holdings.add(&table, OwnedRow::from_iter(values).as_row())?;
            }
        }
        Ok(holdings)
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        for event in part.events() {
            let Event::Change(change) = event else { continue };
            let rows = self.open.entry(change.table.name.to_string()).or_default();
            rows.retain(|row| change.before.is_none_or(|before| before.as_bytes() != row));
            rows.extend(change.after.map(|row| row.as_bytes().to_vec()));
        }
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        if self.fault == Fault::RowsFirst {
            self.store(self.load().0);
        }
        self.store(Some(commit.id()));
        Ok(())
    }
}

async fn check(fault: Fault) -> Result<(), Failure> {
    let mut folders = Vec::new();
    let subject = async || {
        folders.push(TempDir::new().unwrap());
        FileSink::new(folders.last().unwrap().path(), fault)
    };
    Contract::new().seeds(3).rows_only().check(subject).await
}

#[tokio::test]
async fn a_sink_that_stores_all_in_one_step_is_whole_after_a_kill() -> Result<(), Failure> {
    Contract::new().check_kills(async |folder: &Path| FileSink::new(folder, Fault::None)).await
}

#[tokio::test]
async fn a_kill_catches_a_sink_that_stores_its_rows_first() {
    let subject = async |folder: &Path| FileSink::new(folder, Fault::RowsFirst);
    let failure = Contract::new().seeds(25).check_kills(subject).await.unwrap_err().to_string();
    assert!(failure.contains("must be stored in one step") && failure.contains("version: "), "{failure}");
}

#[tokio::test]
async fn a_read_back_that_loses_a_value_breaks_the_contract() {
    check(Fault::None).await.unwrap();
    let failure = check(Fault::LossyReadBack).await.unwrap_err().to_string();
    assert!(
        failure.contains("the sink's `read_back` gives") && failure.contains("version: Null"),
        "{failure}"
    );
}
