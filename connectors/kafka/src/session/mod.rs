//! One run's dealings with Kafka, from fencing the runs before it until its first error.

mod audit;
mod events;
mod forget;
mod reshape;
mod seating;
mod stream;
mod timeout;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use plimsoll_engine::{BatchId, Commit, Error, ErrorKind, Holdings, Result, Run, TableName};

pub(crate) use self::audit::{damaged_topics, lost};
pub(crate) use self::seating::{check_foreign_rows, expiry, new_topic};
use self::stream::Stream;
pub(crate) use self::stream::check_compaction;
use self::timeout::Timeout;
use crate::client::{Cluster, Outlet, Reader, Topic};
use crate::fold::{Bounds, Fold};
use crate::format::Scratch;
use crate::read_back::read_back;
use crate::settings::Settings;
use crate::state::{self, Claims, Head, Held, Ledger, Log, Rows};

pub(crate) struct Session {
    settings: Arc<Settings>,
    run: Run,
    outlet: Outlet,
    timeout: Timeout,
    cluster: Cluster,
    reader: Reader,
    /// As the open transaction would leave it. After an error it is of no more use.
    ledger: Ledger,
    claims: Claims,
    topics: BTreeMap<String, Topic>,
    /// Where the topics of the tables that begin in this part ended before it.
    first_offsets: BTreeMap<String, Vec<i64>>,
    /// The tables whose topic was deleted, or was taken over by another job.
    lost: BTreeSet<TableName>,
    streams: HashMap<TableName, Stream>,
    scratch: Scratch,
    /// How many marks this run has written.
    marks: u64,
    audited: Instant,
    has_dropped_orphans: bool,
    is_ledger_complete: bool,
    /// The size up to which records are sent together. The next session is given it too.
    batch_bytes: Arc<AtomicUsize>,
}

/// Makes the run's producer, which fences all earlier ones, and brings `ledger` up to date.
fn take_over(
    cluster: &Cluster,
    reader: &Reader,
    run: &Run,
    ledger: &mut Ledger,
    batch_bytes: usize,
) -> Result<(Outlet, Timeout)> {
    let settings = cluster.settings();
    loop {
        // Kafka sides with the producer that came last, even a zombie. Most are caught here, before they disturb anyone.
        ledger.glance(reader)?;
        run.check_epoch(ledger.head.epoch)?;
        let recorded = ledger.timeout_seconds;
        let timeout = Timeout::new(recorded, settings.options.transaction_timeout_seconds, Instant::now());
        let outlet = Outlet::fencing(settings, run.job(), batch_bytes, timeout.seconds())?;
        // From here on only this producer can change the ledger, or else it can commit nothing.
        ledger.catch_up(cluster, reader)?;
        run.check_epoch(ledger.head.epoch)?;
        if ledger.timeout_seconds == recorded {
            return Ok((outlet, timeout));
        }
    }
}

impl Session {
    pub(crate) fn open(settings: &Arc<Settings>, run: Run, batch_bytes: Arc<AtomicUsize>) -> Result<Self> {
        let (cluster, reader) = (Cluster::connect(settings)?, Reader::new(settings)?);
        let state_topic = &*settings.options.state_topic;
        if !cluster.list()?.contains_key(state_topic) {
            cluster.create(&state::new_topic(state_topic), false)?;
        }
        state::check_topic(state_topic, &cluster.describe(&[state_topic])?[state_topic])?;

        let mut ledger = Ledger::new(run.job());
        let (outlet, timeout) = take_over(&cluster, &reader, &run, &mut ledger, batch_bytes.load(Relaxed))?;

        let mut session = Self {
            settings: Arc::clone(settings),
            run,
            outlet,
            timeout,
            cluster,
            reader,
            ledger,
            claims: Claims::default(),
            topics: BTreeMap::new(),
            first_offsets: BTreeMap::new(),
            lost: BTreeSet::new(),
            streams: HashMap::new(),
            scratch: Scratch::default(),
            marks: 0,
            audited: Instant::now(),
            has_dropped_orphans: false,
            is_ledger_complete: false,
            batch_bytes,
        };
        session.begin_run().map_err(|error| session.fail(error))?;
        Ok(session)
    }

    fn begin_run(&mut self) -> Result<()> {
        self.audit()?;
        if let Some(warning) = expiry(&self.topics) {
            tracing::warn!("{warning}");
        }
        let mut batch = self.held();
        if batch.take_if(|batch| self.run.may_start_over(*batch)).is_some() {
            // Consumers may have read the batches that were lost.
            for name in Vec::from_iter(self.ledger.tables().map(|held| held.name.clone())) {
                self.ledger.set_rows(&name, Rows::Stale);
                self.ledger.set_log(&name, Log::unknown(true));
            }
        }
        self.seal(batch)
    }

    pub(crate) fn held(&self) -> Option<BatchId> {
        self.ledger.head.batch
    }

    pub(crate) fn read_back(&self, holdings: Holdings, is_abandoned: &dyn Fn() -> bool) -> Result<Holdings> {
        let topic_of =
            |held: &Held| self.topics.get(&held.seat.topic).filter(|_| !self.lost.contains(&held.name));
        read_back(&self.cluster, &self.ledger, topic_of, holdings, is_abandoned)
    }

    /// The rows that consumers will hold of a table once the open transaction commits, or why they are not known. Committed
    /// records count up to `ends`, or else up to the job's last.
    fn fold(&mut self, held: &Held, ends: Option<Vec<i64>>) -> Result<Result<Fold, String>> {
        let name = &held.seat.topic;
        let committed = ends.or_else(|| self.ledger.ends().get(name).cloned()).unwrap_or_default();
        let bounds = Bounds { committed, open: self.outlet.uncommitted(name)? };
        let fold = Fold::play(&self.cluster, &self.topics[name], &[held], &bounds, &|| false)?;
        Ok(fold.fault(0).map_or(Ok(fold), Err))
    }

    /// Gives a log to each table that was stored with none. Only the job knows which were taken over with no copy.
    fn complete_ledger(&mut self) {
        if std::mem::replace(&mut self.is_ledger_complete, true) {
            return;
        }
        for held in Vec::from_iter(self.ledger.tables().filter(|held| held.log.is_none()).cloned()) {
            let is_partial = self.run.has_inherited(&held.name) || held.rows == Rows::Stale;
            self.ledger.set_log(&held.name, Log::unknown(is_partial));
        }
    }

    pub(crate) fn commit(&mut self, commit: &Commit) -> Result<()> {
        commit.check_follows(self.held())?;
        self.complete_ledger();
        self.drop_orphans(commit)?;
        self.check_none_lost()?;
        self.seal(Some(commit.id()))?;
        // A job that is never idle is never probed.
        self.probe()
    }

    fn seal(&mut self, batch: Option<BatchId>) -> Result<()> {
        let state_topic = &*self.settings.options.state_topic;
        self.outlet.begin()?;
        self.ledger.set_head(Head { epoch: self.run.epoch(), batch });
        self.ledger.write(&mut self.outlet, state_topic)?;
        self.outlet.flush()?;
        for (topic, ends) in self.outlet.take_grown().into_iter().filter(|(topic, _)| topic != state_topic) {
            self.ledger.set_ends(&topic, ends);
        }
        self.ledger.write(&mut self.outlet, state_topic)?;
        self.timeout.note_commit(self.outlet.age().unwrap_or_default(), Instant::now());
        self.outlet.commit()
    }

    /// Has the next producer begin with the short timeout.
    pub(crate) fn forget_timeout(&mut self) -> Result<()> {
        match self.ledger.timeout_seconds {
            Some(_) => self.ledger.write_timeout(&self.settings, None),
            None => Ok(()),
        }
    }

    fn shorten_timeout_if_due(&mut self) -> Result<()> {
        if self.outlet.age().is_some() || !self.timeout.is_too_long(Instant::now()) {
            return Ok(());
        }
        self.forget_timeout()?;
        let batch_bytes = self.batch_bytes.load(Relaxed);
        (self.outlet, self.timeout) =
            take_over(&self.cluster, &self.reader, &self.run, &mut self.ledger, batch_bytes)?;
        tracing::info!("batches are quick again, so Kafka transactions get {} s", self.timeout.seconds());
        self.streams.clear();
        // Another job may have taken a topic over, and fenced only the old producer.
        self.audit()
    }

    /// Gives the open transaction up, and returns the error that lies behind `error`.
    pub(crate) fn fail(&mut self, error: Error) -> Error {
        let (age, limit_seconds) = (self.outlet.age().unwrap_or_default(), self.timeout.seconds());
        self.outlet.abort();
        if error.kind() != ErrorKind::Outage {
            return error;
        }
        // A broker that is down would only keep the questions below waiting.
        if Cluster::connect(&self.settings).is_err() {
            return error;
        }
        // The aborted records may have filled such a topic so far that the next run would see nothing wrong.
        if let Err(other) = self.outlet.rewound().iter().try_for_each(|topic| self.void(topic)) {
            return Error::new(
                ErrorKind::Sink,
                format!("{}, and that cannot be recorded: {}", error.cause(), other.cause()),
            )
            .with_remedy("run `plimsoll resync CONFIG` for the tables in that topic");
        }
        let mut ledger = Ledger::new(self.run.job());
        if let Ok(Err(replaced)) =
            ledger.glance(&self.reader).map(|()| self.run.check_epoch(ledger.head.epoch))
        {
            return replaced;
        }
        if age.as_secs() < limit_seconds.into() {
            return error;
        }
        let cause = format!("a batch took more than the {limit_seconds} s that its Kafka transaction may");
        match self.timeout.longer() {
            Some(seconds) => ledger.write_timeout(&self.settings, Some(seconds)).err().unwrap_or_else(|| {
                Error::new(ErrorKind::Outage, format!("{cause}, so the next try gets {seconds} s"))
                    .with_remedy("start the job again, if it does not try again by itself")
            }),
            // Another try at the same batch would end in the same way.
            None => Error::new(ErrorKind::Sink, format!("{cause}: {}", error.cause())).with_remedy(
                "raise the sink's `transaction_timeout_seconds`, and the brokers' transaction.max.timeout.ms to match",
            ),
        }
    }

    pub(crate) fn close(&mut self) {
        self.outlet.abort();
    }
}
