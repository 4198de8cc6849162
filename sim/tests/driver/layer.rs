//! What the sink layer's planner tells a backend, and what it refuses.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::{Arc, Mutex};

use plimsoll_engine::run::Options;
use plimsoll_engine::{
    BatchId, Guarantee, Handle, Holdings, ReadBack, Repair, Result, Run, SinkInfo, TableName,
};
use plimsoll_kit::sink::{Backend, Batch, Contents, CopyState, LayeredSink, Operation, StoredTable};
use plimsoll_kit::{Place, Routes};
use plimsoll_sim::plan::Definition;

use crate::rig::{Rig, sleep, table, test, test_on};

/// It keeps no rows.
#[derive(Default)]
struct Server {
    batch: Option<BatchId>,
    tables: BTreeMap<TableName, (CopyState, Place)>,
    calls: Vec<String>,
}

struct Notetaker(Arc<Mutex<Server>>);

impl Backend for Notetaker {
    type Config = Mutex<Server>;

    async fn open(config: &Arc<Self::Config>, _: &Run) -> Result<(Self, Contents)> {
        let server = config.lock().unwrap();
        let tables = server
            .tables
            .clone()
            .into_iter()
            .map(|(name, (stage, place))| StoredTable::new(name, stage, place));
        Ok((Self(Arc::clone(config)), Contents::new(server.batch, tables)))
    }

    async fn apply(&mut self, operation: Operation<'_>) -> Result<()> {
        let server = &mut *self.0.lock().unwrap();
        let name = operation.table_name();
        let call = match operation {
            Operation::Create(_, place) => {
                server.tables.insert(name.clone(), (CopyState::Live, place.clone()));
                "create"
            }
            Operation::Write(rows) if rows.is_repairing() => "repair",
            Operation::Write(_) => "write",
            Operation::Retire(_) => "retire",
            Operation::DiscardLeftover(_) => "discard",
            _ => return Ok(()),
        };
        server.calls.push(format!("{call} {}", name.table));
        Ok(())
    }

    async fn commit(&mut self, batch: &Batch<'_>) -> Result<()> {
        sleep(0.05).await;
        let mut server = self.0.lock().unwrap();
        server.batch = batch.id;
        let copied = batch.changed.iter().filter(|table| table.is_copied && !table.is_repairing);
        server.calls.extend(copied.map(|table| format!("copied {}", table.name.table)));
        Ok(())
    }

    async fn probe(&mut self) -> Result<()> {
        Ok(())
    }

    async fn read_back(&mut self, holdings: Holdings) -> Result<Holdings> {
        Ok(holdings)
    }

    fn spawn(work: Pin<Box<dyn Future<Output = ()> + Send>>) -> Result<()> {
        madsim::task::spawn(work);
        Ok(())
    }
}

fn start(rig: &Rig, server: &Arc<Mutex<Server>>, options: Options) -> Handle {
    let info = SinkInfo::new("test", Guarantee::Convergent).reads_back(ReadBack::Rows);
    let (handle, job) =
        rig.job(LayeredSink::<Notetaker>::new(Arc::clone(server), Routes::default(), info), options);
    madsim::task::spawn(job);
    handle
}

/// The calls since the last time, once the job has caught up.
async fn calls(job: &Handle, server: &Mutex<Server>) -> Vec<String> {
    job.catch_up().await.unwrap();
    std::mem::take(&mut server.lock().unwrap().calls)
}

#[test]
fn a_backend_is_told_which_tables_are_copied_and_which_rows_are_repairs() {
    test_on(vec![table(1)], async |rig| {
        let server = Arc::default();
        let job = start(&rig, &server, Options::default());
        assert_eq!(calls(&job, &server).await, ["create t0", "write t0", "copied t0"]);
        job.stop().await.unwrap();
        let job = start(&rig, &server, Options { repair: Some(Repair::All), ..Options::default() });
        assert_eq!(calls(&job, &server).await, ["repair t0", "copied t0"]);
        rig.update(0);
        assert_eq!(calls(&job, &server).await, ["write t0"]);
        job.stop().await.unwrap();
        let job = start(&rig, &server, Options { park: vec!["sim.t0".to_owned()], ..Options::default() });
        assert_eq!(calls(&job, &server).await, ["retire t0"]);
    });
}

#[test]
fn tables_with_no_batch_are_retired_and_those_that_are_gone_discarded_last() {
    test_on(vec![table(1), table(1)], async |rig| {
        rig.define(1, Definition::Drop);
        let stored = |table, stage| {
            (TableName::new("sim", table), (stage, Routes::default().place(&TableName::new("sim", table))))
        };
        let tables = [stored("t0", CopyState::Live), stored("t1", CopyState::Stale)].into();
        let server = Arc::new(Mutex::new(Server { tables, ..Server::default() }));
        let job = start(&rig, &server, Options::default());
        assert_eq!(
            calls(&job, &server).await,
            ["retire t0", "create t0", "write t0", "discard t1", "copied t0"]
        );
    });
}

#[test]
fn a_table_that_is_lost_or_routed_elsewhere_is_refused_until_it_is_parked() {
    let name = TableName::new("sim", "t0");
    let place = |table| Routes::default().place(&TableName::new("sim", table));
    for (stored, words) in
        [((CopyState::Stale, place("t0")), "no current copy"), ((CopyState::Live, place("other")), "other")]
    {
        test(async |rig| {
            let server = Arc::default();
            let job = start(&rig, &server, Options::default());
            calls(&job, &server).await;
            job.stop().await.unwrap();
            server.lock().unwrap().tables.insert(name.clone(), stored);
            rig.update(0);
            let error = start(&rig, &server, Options::default()).catch_up().await.unwrap_err();
            assert!(error.cause().contains(words), "{error}");
            let job = start(&rig, &server, Options { park: vec![name.to_string()], ..Options::default() });
            assert!(calls(&job, &server).await.contains(&"retire t0".to_owned()));
        });
    }
}

#[test]
fn each_batch_is_counted_though_the_next_is_written_during_its_commit() {
    test(async |rig| {
        let server = Arc::default();
        let job = start(&rig, &server, Options::default());
        calls(&job, &server).await;
        for _ in 0..30 {
            rig.update(0);
            sleep(0.01).await;
        }
        calls(&job, &server).await;
        assert_eq!(job.status().changes, 30);
    });
}
