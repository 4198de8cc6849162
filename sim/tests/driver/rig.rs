//! One job at a time on the model's replica, with a line and a sink that a test can break.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Once};
use std::time::{Duration, Instant, SystemTime};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use plimsoll_engine::machine::Input;
use plimsoll_engine::run::{self, Activity, Clock, Listener, Options, Recorder};
use plimsoll_engine::source::LogEvent;
use plimsoll_engine::{
    BatchId, Commit, Error, ErrorKind, Event, Finding, Guarantee, Handle, Holdings, MemoryStore, Part,
    ReadBack, Result, Row, Run, Scratch, Sink, SinkInfo, Store, StoreWrite, Table, TableName, Transaction,
};
use plimsoll_sim::model::{Dump, ModelSource, Packet, Replica, Settings, Transport};
use plimsoll_sim::plan::{Definition, Plan, Setup, Statement, TableSetup};

pub async fn sleep(seconds: f64) {
    madsim::time::sleep(Duration::from_secs_f64(seconds)).await;
}

pub fn seconds_since(then: Instant) -> f64 {
    then.elapsed().as_secs_f64()
}

#[derive(Clone, Copy)]
struct SimClock;

impl Clock for SimClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn instant(&self) -> Instant {
        Instant::now()
    }

    fn sleep(&self, duration: Duration) -> impl Future<Output = ()> + Send {
        madsim::time::sleep(duration)
    }

    /// It leaves a retry's delay as it is.
    fn random(&self) -> u64 {
        madsim::rand::random::<u64>() << 8 | 128
    }
}

pub type Rows = BTreeMap<String, Vec<Vec<u8>>>;

/// What a test may change, and what it may look at.
#[derive(Default)]
pub struct State {
    pub settings: Settings,
    pub is_down: bool,
    pub is_stream_silent: bool,
    /// How long before it is streamed each transaction says that it was logged.
    pub transaction_age: Option<Duration>,
    /// How much longer than a millisecond a call on the source takes, and which call fails.
    pub call_seconds: f64,
    pub failing_call: Option<usize>,
    pub source_calls: usize,
    pub streamed: usize,
    pub catalog_reads: usize,
    pub runs: usize,
    pub forgets_tables: bool,
    /// The size of each scan of a comparison's scratch.
    pub scanned_bytes: Vec<usize>,
    /// Is shown each activity too.
    pub watcher: Option<fn(Activity<'_>)>,
    pub info: Option<SinkInfo>,
    pub held: Option<BatchId>,
    pub rows: Rows,
    /// The call on the sink that does not return, and the one that fails. `save` is the store's write of a new batch.
    pub hangs_in: Option<&'static str>,
    pub fails_in: Option<(&'static str, ErrorKind)>,
    pub sink_calls: Vec<&'static str>,
    /// The most that the sink takes in all.
    pub rejects_above_bytes: Option<usize>,
    /// A table whose changes it rejects, unless they are waived.
    pub rejects_table: Option<&'static str>,
    /// How many more batches it commits.
    pub commits_left: Option<usize>,
    /// Each table that was given a schema, each change that was not copied, and how many items those came in.
    pub copies: Vec<String>,
    pub changes: Vec<String>,
    pub items: usize,
    pub largest_part_bytes: usize,
    /// What the sink does to the holdings once it has added its rows.
    pub after_read_back: Option<fn(&mut Holdings)>,
    pub findings: Vec<String>,
    pub recorded: Vec<String>,
}

#[derive(Clone)]
pub struct Rig {
    pub replica: Arc<Replica>,
    pub store: MemoryStore,
    state: Arc<Mutex<State>>,
}

pub fn table(keys: u8) -> TableSetup {
    TableSetup { text_key: false, keys, filled: 4, keyless: false, absent: false, shape: Default::default() }
}

/// Runs a test on two tables of eight rows.
pub fn test(body: impl AsyncFnOnce(Rig)) {
    test_on(vec![table(8); 2], body);
}

pub fn test_on(tables: Vec<TableSetup>, body: impl AsyncFnOnce(Rig)) {
    test_with(setup(tables), &[], body);
}

pub fn setup(tables: Vec<TableSetup>) -> Setup {
    Setup { tables, paged_catalog: false, gtids: true, ..Plan::generate(0).rows_only().setup }
}

pub fn test_with(setup: Setup, schemas: &[Arc<Table>], body: impl AsyncFnOnce(Rig)) {
    static LOGGING: Once = Once::new();
    LOGGING.call_once(|| tracing_subscriber::fmt().without_time().with_writer(|| Log).init());
    LOG.take();
    let mut runtime = madsim::runtime::Runtime::new();
    runtime.set_time_limit(Duration::from_secs(3000));
    runtime.block_on(async {
        let rig = Rig {
            replica: Replica::new(&setup, schemas),
            store: MemoryStore::default(),
            state: Arc::default(),
        };
        body(rig).await;
    });
}

impl Rig {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn job(
        &self,
        sink: impl Sink,
        options: Options,
    ) -> (Handle, impl Future<Output = ()> + Send + 'static) {
        let rig = self.clone();
        let listener = Listener(Arc::new(move |_, finding| rig.state().findings.push(describe(finding))));
        let options = Options { recorder: Some(Arc::new(self.clone())), listener: Some(listener), ..options };
        let source = ModelSource::with_settings(self.clone(), self.state().settings.clone());
        run::job(source, self.clone(), sink, SimClock, options)
    }

    pub fn sink(&self) -> impl Sink {
        TestSink { rig: self.clone(), rows: Rows::new(), waived: Vec::new() }
    }

    pub fn start(&self, options: Options) -> Handle {
        let (handle, job) = self.job(self.sink(), options);
        madsim::task::spawn(job);
        handle
    }

    /// A job that has copied every table.
    pub async fn live(&self, options: Options) -> Handle {
        let job = self.start(options);
        job.catch_up().await.unwrap();
        job
    }

    pub async fn sync(&self, options: Options) {
        self.live(options).await.stop().await.unwrap();
    }

    pub fn update(&self, table: u8) {
        self.replica.write(&[(table, Statement::Update(0, 0))], SystemTime::now());
    }

    pub fn define(&self, table: u8, change: Definition) {
        self.replica.define(table, change, SystemTime::now());
    }

    /// The lines that were logged with these words.
    pub fn logged(&self, words: &str) -> Vec<String> {
        let log = String::from_utf8(LOG.with_borrow(Vec::clone)).unwrap();
        log.lines().filter(|line| line.contains(words)).map(str::to_owned).collect()
    }

    async fn enter(&self, call: &'static str) -> Result<()> {
        self.state().sink_calls.extend((call != "save").then_some(call));
        while self.state().hangs_in == Some(call) {
            sleep(0.1).await;
        }
        let failure = self.state().fails_in.filter(|(failing, _)| *failing == call);
        failure.map_or(Ok(()), |(_, kind)| Err(Error::new(kind, format!("{call} is broken"))))
    }

    fn reach_source(&self) -> Result<()> {
        if self.state().is_down { Err(Error::new(ErrorKind::Outage, "the source is down")) } else { Ok(()) }
    }
}

fn describe(finding: Finding<'_>) -> String {
    match finding {
        Finding::Difference(difference) => {
            let kind =
                difference.source.map_or("stray", |_| difference.sink.map_or("missing", |_| "different"));
            format!(
                "{kind} {:?} {:?}",
                difference.row().get(0).unwrap(),
                Vec::from_iter(difference.columns())
            )
        }
        Finding::Compared(table) => format!("compared {}", table.name),
        Finding::Skipped(name, why) => format!("skipped {name}: {why}"),
        other => format!("{other:?}"),
    }
}

impl std::fmt::Debug for Rig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Rig")
    }
}

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The log of the test on this thread.
struct Log;

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl Recorder for Rig {
    fn record(&self, activity: Activity<'_>) {
        let watcher = self.state().watcher;
        watcher.into_iter().for_each(|watcher| watcher(activity));
        let line = match activity {
            Activity::Begin(..) => return self.state().runs += 1,
            Activity::Input(_, Input::Catalog(_)) => return self.state().catalog_reads += 1,
            Activity::Rejected { parts, is_whole, commit, .. } => {
                let size_bytes: usize = parts.iter().map(Part::size_bytes).sum();
                format!(
                    "rejected {} MiB in {} parts, whole: {is_whole}, commit: {}",
                    size_bytes >> 20,
                    parts.len(),
                    commit.is_some()
                )
            }
            Activity::Outage(_) => "outage".to_owned(),
            Activity::End(error) => format!("end {:?}", error.map(Error::kind)),
            _ => return,
        };
        self.state().recorded.push(line);
    }
}

impl Transport for Rig {
    async fn call<T>(&self, query: impl FnOnce(&Replica, SystemTime) -> T + Send) -> Result<T> {
        self.state().source_calls += 1;
        let (seconds, is_failing) = {
            let state = self.state();
            (state.call_seconds, state.failing_call == Some(state.source_calls))
        };
        sleep(0.001 + seconds).await;
        if is_failing {
            return Err(Error::new(ErrorKind::Outage, "a call has failed"));
        }
        self.reach_source().map(|()| query(&self.replica, SystemTime::now()))
    }

    fn dump(&self, dump: Dump) -> BoxStream<'static, Result<Packet>> {
        let rig = self.clone();
        let pass = move |mut packet: Packet| {
            let rig = rig.clone();
            async move {
                while rig.state().is_stream_silent {
                    sleep(1.0).await;
                }
                let age = rig.state().transaction_age;
                let logged = age.map_or(0, |age| (SystemTime::UNIX_EPOCH.elapsed().unwrap() - age).as_secs());
                for event in &mut packet {
                    if let LogEvent::Begin(transaction) = event {
                        *transaction = Transaction::new(transaction.end, logged);
                        rig.state().streamed += 1;
                    }
                }
                rig.reach_source().map(|()| packet)
            }
        };
        Arc::clone(&self.replica).dump(SimClock, dump).and_then(pass).boxed()
    }
}

impl Store for Rig {
    async fn claim(&mut self) -> Result<u64> {
        self.store.claim().await
    }

    async fn get(&mut self, key: &str) -> Result<Option<Vec<u8>>> {
        self.store.get(key).await
    }

    async fn keys(&mut self, prefix: &str) -> Result<Vec<String>> {
        self.store.keys(prefix).await
    }

    async fn write(&mut self, write: StoreWrite) -> Result<()> {
        if write.batch.is_some() {
            self.enter("save").await?;
        }
        self.store.write(write).await
    }

    fn scratch(&mut self) -> Result<Box<dyn Scratch>> {
        Ok(Box::new(MeteredScratch(self.store.scratch()?, self.clone())))
    }
}

struct MeteredScratch(Box<dyn Scratch>, Rig);

impl Scratch for MeteredScratch {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get(key)
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        self.0.set(key, value)
    }

    fn scan(&mut self, from: &[u8], visit: &mut dyn FnMut(&[u8], &[u8]) -> bool) -> Result<()> {
        let mut size_bytes = 0;
        self.0.scan(from, &mut |key, value| {
            size_bytes += key.len() + value.len();
            visit(key, value)
        })?;
        self.1.state().scanned_bytes.push(size_bytes);
        Ok(())
    }
}

struct TestSink {
    rig: Rig,
    /// As the open batch leaves them.
    rows: Rows,
    waived: Vec<TableName>,
}

impl Sink for TestSink {
    fn info(&self) -> SinkInfo {
        let usual = || SinkInfo::new("test", Guarantee::Atomic).reads_back(ReadBack::Rows);
        self.rig.state().info.clone().unwrap_or_else(usual)
    }

    async fn open(&mut self, run: &Run) -> Result<Option<BatchId>> {
        self.rig.state().forgets_tables = run.forgets_tables();
        self.rig.enter("open").await?;
        self.rows = self.rig.state().rows.clone();
        Ok(self.rig.state().held)
    }

    async fn resume(&mut self, _: &[Arc<Table>]) -> Result<()> {
        self.rig.enter("resume").await
    }

    async fn read_back(&mut self, mut holdings: Holdings) -> Result<Holdings> {
        for table in Vec::from_iter(holdings.tables().cloned()) {
            for row in self.rows.get(&table.name.to_string()).into_iter().flatten() {
                holdings.add(&table, Row::from_bytes(row).unwrap())?;
            }
        }
        let change = self.rig.state().after_read_back;
        change.into_iter().for_each(|change| change(&mut holdings));
        Ok(holdings)
    }

    fn waive(&mut self, tables: &[TableName]) {
        self.waived = tables.to_vec();
    }

    async fn write(&mut self, part: &Part) -> Result<()> {
        self.rig.enter("write").await?;
        let mut state = self.rig.state();
        state.largest_part_bytes = state.largest_part_bytes.max(part.size_bytes());
        if let Some(left) = &mut state.rejects_above_bytes {
            *left = left
                .checked_sub(part.size_bytes())
                .ok_or_else(|| Error::new(ErrorKind::Sink, "it is full"))?;
        }
        state.items += part.items().len();
        for event in part.events() {
            if let Event::Schema(table) = event {
                state.copies.push(table.name.to_string());
            }
            match event {
                Event::Change(change) if self.waived.contains(&change.table.name) => {}
                Event::Change(change)
                    if state.rejects_table.is_some_and(|name| change.table.name == *name) =>
                {
                    return Err(Error::new(ErrorKind::Sink, "a row is rejected"));
                }
                Event::Reshape(reshape) => {
                    for row in self.rows.entry(reshape.after().name.to_string()).or_default() {
                        reshape.apply(Row::from_bytes(&std::mem::take(row)).unwrap(), row);
                    }
                }
                Event::Change(change) => {
                    let key = change.before.or(change.after).unwrap().get(0).unwrap();
                    let half = if change.other_half.is_some() { ", a half" } else { "" };
                    state
                        .changes
                        .extend(change.transaction.map(|_| format!("{:?} {key:?}{half}", change.op)));
                    let rows = self.rows.entry(change.table.name.to_string()).or_default();
                    let held =
                        change.before.and_then(|row| rows.iter().position(|own| own == row.as_bytes()));
                    held.into_iter().for_each(|index| drop(rows.remove(index)));
                    rows.extend(change.after.map(|row| row.as_bytes().to_vec()));
                }
                Event::Schema(table) | Event::Truncate(table) | Event::Drop(table) => {
                    drop(self.rows.remove(&table.name.to_string()))
                }
                _ => {}
            }
        }
        Ok(())
    }

    async fn commit(&mut self, commit: &Commit) -> Result<()> {
        self.rig.enter("commit").await?;
        let mut state = self.rig.state();
        if let Some(left) = &mut state.commits_left {
            *left = left.checked_sub(1).ok_or_else(|| Error::new(ErrorKind::Sink, "it commits no more"))?;
        }
        state.held = Some(commit.id());
        state.rows = self.rows.clone();
        state.rows.values_mut().for_each(|rows| rows.sort());
        Ok(())
    }

    async fn probe(&mut self) -> Result<()> {
        self.rig.enter("probe").await
    }

    async fn close(&mut self) -> Result<()> {
        self.rig.enter("close").await
    }
}
