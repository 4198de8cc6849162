//! A checkpoint's cost does not grow with the number of tables. The oracle's does, so it is left out here.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::SystemTime;

use futures::stream::BoxStream;
use madsim::runtime::{Handle, Runtime};
use plimsoll_engine::run::{self, Options};
use plimsoll_engine::{MemoryStore, Result, Store, StoreWrite};

use super::clock::{SimClock, between, sleep};
use super::{Disk, OwnSubject};
use crate::model::{Dump, ModelSource, Packet, Replica, Transport, default_table};
use crate::plan::{Definition, Plan, Setup, SinkKind, Statement, TableSetup};
use crate::{Contents, Subject};

/// A replica with no faults on the way to it.
struct Near(Arc<Replica>);

impl Transport for Near {
    async fn call<T>(&self, query: impl FnOnce(&Replica, SystemTime) -> T + Send) -> Result<T> {
        sleep(between(0, 1)).await;
        Ok(query(&self.0, SystemTime::now()))
    }

    fn dump(&self, dump: Dump) -> BoxStream<'static, Result<Packet>> {
        Arc::clone(&self.0).dump(SimClock::default(), dump)
    }
}

/// A store that counts the bytes written to it.
#[derive(Clone, Default)]
struct Metered(MemoryStore, Arc<AtomicUsize>);

impl Store for Metered {
    async fn claim(&mut self) -> Result<u64> {
        self.0.claim().await
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.get(key).await
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        self.0.keys(prefix).await
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        let sizes = write.entries.iter().map(|(key, value)| key.len() + value.as_ref().map_or(0, Vec::len));
        self.1.fetch_add(sizes.sum(), Relaxed);
        self.0.write(write).await
    }
}

/// The bytes stored for each table by the copy, and then in all by 20 updates, by an ALTER and by a restart.
async fn costs(tables: usize) -> [(&'static str, usize); 4] {
    let table = TableSetup {
        text_key: false,
        keys: 2,
        filled: 4,
        keyless: false,
        absent: false,
        shape: Default::default(),
    };
    let setup = Setup {
        tables: vec![table],
        sink: SinkKind::Atomic,
        paged_catalog: false,
        ..Plan::generate(0).rows_only().setup
    };
    let schemas: Vec<_> = (0..tables).map(|number| default_table(number, false, false)).collect();
    let replica = Replica::new(&setup, &schemas);
    let store = Metered::default();
    let subject = OwnSubject::new(Disk::new(Handle::current().create_node().build(), Arc::default()), &setup);
    let start = || {
        let source = ModelSource::new(Near(Arc::clone(&replica)));
        let sink = subject.connect().unwrap();
        let (handle, job) = run::job(source, store.clone(), sink, SimClock::default(), Options::default());
        madsim::task::spawn(job);
        handle
    };
    let spent = || store.1.swap(0, Relaxed);

    let job = start();
    job.catch_up().await.unwrap();
    // By then the store has dropped what the copy's last batches superseded.
    sleep(between(3000, 3000)).await;
    let copy = spent() / tables;
    for table in 0..20 {
        replica.write(&[(table, Statement::Update(0, 0))], SystemTime::now());
        job.catch_up().await.unwrap();
    }
    let updates = spent();
    assert_eq!(job.status().changes, 20);
    replica.define(3, Definition::AddColumn(0), SystemTime::now());
    job.catch_up().await.unwrap();
    job.stop().await.unwrap();
    let alter = spent();
    let job = start();
    job.catch_up().await.unwrap();
    job.stop().await.unwrap();

    let mut contents = Contents::default();
    subject.read_back(&mut contents).await.unwrap();
    assert_eq!(contents.0.values().flat_map(|rows| rows.iter()).count(), 2 * tables);
    [("the copy of a table", copy), ("20 updates", updates), ("an ALTER", alter), ("a restart", spent())]
}

#[test]
fn a_checkpoint_costs_no_more_with_5000_tables_than_with_50() {
    let [few, many] = [50, 5000].map(|tables| Runtime::new().block_on(costs(tables)));
    for ((what, few), (_, many)) in few.into_iter().zip(many) {
        println!("{what} stores {few} bytes among 50 tables, and {many} among 5,000");
        // Batches and tables have longer numbers.
        assert!(0 < many && many < few + few / 4, "{what}");
    }
}
