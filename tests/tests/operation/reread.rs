//! A program's own sink, which knows nothing of re-reads but how to read back, gets true before-images and no new copy.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use plimsoll_embed::{
    BatchId, Commit, Event, Guarantee, Holdings, Job, MemoryStore, Part, ReadBack, Result, Row, Run,
    Settings, Sink, SinkInfo,
};
use plimsoll_tests::{Rereads, Server};

/// Each table's rows as bytes, in order.
type Tables = BTreeMap<String, Vec<Vec<u8>>>;

#[derive(Default)]
struct Memory {
    tables: Arc<Mutex<Tables>>,
    held: Option<BatchId>,
    pending: Vec<Part>,
}

impl Sink for Memory {
    fn info(&self) -> SinkInfo {
        SinkInfo::new("memory", Guarantee::Atomic).reads_back(ReadBack::Rows)
    }

    async fn open(&mut self, _: &Run) -> Result<Option<BatchId>> {
        self.pending.clear();
        Ok(self.held)
    }

    async fn read_back(&mut self, mut holdings: Holdings) -> Result<Holdings> {
        for table in Vec::from_iter(holdings.tables().cloned()) {
            for row in &self.tables.lock().unwrap()[&table.name.table] {
                holdings.add(&table, Row::from_bytes(row).unwrap())?;
            }
        }
        Ok(holdings)
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.pending.push(part.clone());
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        let mut tables = self.tables.lock().unwrap();
        for event in std::mem::take(&mut self.pending).iter().flat_map(Part::events) {
            match event {
                Event::Schema(table) => assert_eq!(tables.insert(table.name.table.clone(), Vec::new()), None),
                Event::Copied(_) => {}
                Event::Change(change) => {
                    let rows = tables.get_mut(&change.table.name.table).unwrap();
                    if let Some(before) = change.before {
                        rows.remove(
                            rows.iter().position(|row| row == before.as_bytes()).expect("it is held"),
                        );
                    }
                    rows.extend(change.after.map(|row| row.as_bytes().to_vec()));
                }
                Event::Reshape(reshape) => {
                    for row in tables.get_mut(&reshape.after().name.table).unwrap() {
                        reshape.apply(Row::from_bytes(&std::mem::take(row)).unwrap(), row);
                    }
                }
                other => panic!("{other:?}"),
            }
        }
        tables.values_mut().for_each(|rows| rows.sort());
        self.held = Some(commit.id());
        Ok(())
    }
}

#[test]
fn an_embedded_sink_is_corrected_in_place() {
    let server = Server::shared();
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let rereads = Rereads::new(server, "own_reread", &[]);
    let _inside = runtime.enter();
    let start = || {
        let sink = Memory::default();
        let tables = Arc::clone(&sink.tables);
        let job = Job::new(Settings::new(server.url(), ["own_reread.*"]))
            .start(MemoryStore::default(), sink)
            .unwrap();
        runtime.block_on(job.catch_up()).unwrap();
        (job, tables)
    };
    let (job, corrected) = start();
    rereads.migrate();
    runtime.block_on(job.catch_up()).unwrap();
    let (_fresh, copied) = start();
    assert_eq!(*corrected.lock().unwrap(), *copied.lock().unwrap());
}
