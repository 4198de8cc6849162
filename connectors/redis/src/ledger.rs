//! Calls `lua/batch.lua`, which keeps a job's epoch and last batch, and turns its replies into errors.

use std::sync::LazyLock;

use plimsoll_engine::{BatchId, Error, ErrorKind, Result, Row, Run};
use plimsoll_kit::rejected;
use redis::Script;

use crate::layout::shown;
use crate::link::{self, Link};
use crate::step::Step;
use crate::{OWN_PREFIX, VERSION};

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("lua/operations.lua"), include_str!("lua/batch.lua"))));

pub(crate) fn job_name(job: u64) -> String {
    format!("{job:016x}")
}

pub(crate) fn later_version(server: &str, found: impl std::fmt::Display) -> Error {
    let cause =
        format!("Redis at {server} has records of version {found}, and this Plimsoll knows only {VERSION}");
    Error::new(ErrorKind::Sink, cause).with_remedy("use the newer Plimsoll that wrote them")
}

fn batch(text: &[u8]) -> Result<Option<BatchId>> {
    (!text.is_empty()).then(|| String::from_utf8_lossy(text).parse()).transpose()
}

/// A job's last batch, and whether all of it is applied. It changes nothing.
pub(crate) async fn peek(link: &mut Link, job: u64) -> Result<(Option<BatchId>, bool)> {
    let mut reads = redis::pipe();
    reads.hmget(format!("{OWN_PREFIX}job:{}", job_name(job)), &["version", "batch"]);
    reads.sismember(format!("{OWN_PREFIX}unfinished"), job_name(job));
    let ((version, held), is_unfinished): ((Option<String>, Option<String>), bool) =
        link.pipe(&reads).await?;
    match version.filter(|version| *version != VERSION.to_string()) {
        Some(version) => Err(later_version(&link.server, version)),
        None => Ok((batch(held.unwrap_or_default().as_bytes())?, !is_unfinished)),
    }
}

/// Makes the server hold no batch of the job, whose next run then copies every table again.
pub(crate) async fn forget(link: &mut Link, job: u64) -> Result<()> {
    // Records of a later version are not this one's to change.
    peek(link, job).await?;
    link.query(&redis::Cmd::hdel(format!("{OWN_PREFIX}job:{}", job_name(job)), &["batch", "open"])).await
}

pub(crate) enum Outcome {
    Committed,
    /// Nothing is committed, since the server holds this batch and not the one before.
    Holds(Option<BatchId>),
    /// Nothing is committed, since the tables' records have changed.
    Revised,
}

#[derive(Clone, Debug)]
pub(crate) struct Ledger {
    pub(crate) link: Link,
    pub(crate) run: Run,
    step_keys: usize,
    staged: usize,
    has_staged_rows: bool,
}

impl Ledger {
    /// Fences older runs, finishes the last batch, and gives it.
    pub(crate) async fn open(link: Link, run: &Run, step_keys: usize) -> Result<(Self, Option<BatchId>)> {
        let mut ledger = Self { link, run: run.clone(), step_keys, staged: 0, has_staged_rows: false };
        let job = job_name(run.job());
        let reply = ledger.call("open", &job, &[VERSION.to_string().as_bytes()]).await?;
        let held = ledger.held(&reply)?;
        ledger.finish(&job).await?;
        Ok((ledger, held))
    }

    pub(crate) async fn probe(&mut self) -> Result<Option<BatchId>> {
        let reply = self.call("probe", &job_name(self.run.job()), &[]).await?;
        self.held(&reply)
    }

    /// Drops what the run has staged. It can commit nothing after this.
    pub(crate) async fn close(mut self) -> Result<()> {
        self.call("close", &job_name(self.run.job()), &[]).await.map(drop)
    }

    pub(crate) fn has_staged(&self) -> bool {
        self.staged > 0
    }

    pub(crate) async fn stage(&mut self, step: &Step) -> Result<()> {
        let (job, staged) = (job_name(self.run.job()), self.staged.to_string());
        let reply = self.call("stage", &job, &[staged.as_bytes(), step.bytes()]).await?;
        (self.staged, self.has_staged_rows) = (self.staged + 1, self.has_staged_rows || step.writes_rows());
        if reply.word() == "done" { Ok(()) } else { Err(self.failure(&reply, step)) }
    }

    /// Commits what is staged, or else `step`, and applies all of it.
    pub(crate) async fn commit(
        &mut self,
        step: &Step,
        [previous, id]: [Option<BatchId>; 2],
        changes: &str,
    ) -> Result<Outcome> {
        let (job, staged) = (job_name(self.run.job()), self.staged.to_string());
        let [previous, id] = [previous, id].map(|id| id.map(|id| id.to_string()).unwrap_or_default());
        let writes_rows = if self.has_staged_rows || step.writes_rows() { b"1" } else { b"0" };
        let arguments = [
            staged.as_bytes(),
            step.bytes(),
            previous.as_bytes(),
            id.as_bytes(),
            writes_rows,
            changes.as_bytes(),
        ];
        let reply = self.call("commit", &job, &arguments).await?;
        match &*reply.word() {
            "follows" => return batch(reply.item(1)).map(Outcome::Holds),
            "revised" => return Ok(Outcome::Revised),
            "more" => self.finish(&job).await?,
            "done" => {}
            _ => return Err(self.failure(&reply, step)),
        }
        (self.staged, self.has_staged_rows) = (0, false);
        Ok(Outcome::Committed)
    }

    /// Applies what is left of every job's last batch.
    pub(crate) async fn finish_all(&mut self) -> Result<()> {
        let unfinished = redis::Cmd::smembers(format!("{OWN_PREFIX}unfinished"));
        for job in self.link.query::<Vec<String>>(&unfinished).await? {
            self.finish(&job).await?;
        }
        Ok(())
    }

    async fn finish(&mut self, job: &str) -> Result<()> {
        loop {
            let reply = self.call("finish", job, &[VERSION.to_string().as_bytes()]).await?;
            match &*reply.word() {
                "done" => return Ok(()),
                "more" => {}
                _ => return Err(self.failure(&reply, &Step::default())),
            }
        }
    }

    async fn call(&mut self, verb: &str, job: &str, arguments: &[&[u8]]) -> Result<Reply> {
        let mut call = SCRIPT.arg(verb);
        call.arg(job).arg(self.step_keys).arg(self.run.epoch()).arg(arguments);
        self.link.run(&call).await.map(Reply)
    }

    fn held(&self, reply: &Reply) -> Result<Option<BatchId>> {
        if reply.word() == "done" { batch(reply.item(1)) } else { Err(self.failure(reply, &Step::default())) }
    }

    fn failure(&self, reply: &Reply, step: &Step) -> Error {
        let server = &self.link.server;
        let written = reply.text(1).parse().ok().and_then(|number| step.written(number));
        match (&*reply.word(), written) {
            ("fenced", _) => {
                self.run.check_epoch(reply.text(1).parse().unwrap_or(0)).err().unwrap_or_else(|| {
                    let cause =
                        format!("Redis at {server} was emptied, or another job has taken a table over");
                    Error::new(ErrorKind::Outage, cause)
                })
            }
            ("version", _) => later_version(server, reply.text(1)),
            ("failed", _) => link::reply(server, &reply.text(1)),
            ("rejected", Some((shape, row))) => {
                let row = Row::from_bytes(&row).expect("it was made as a row");
                rejected("Redis", &shape.table, row, reply.obstacle(2))
            }
            ("blocked", _) => {
                let cause =
                    format!("Redis at {server} cannot finish a committed batch: {}", reply.obstacle(1));
                Error::new(ErrorKind::Sink, cause).with_remedy(match &*reply.text(1) {
                    // Removing the key would cost the other shard its row, unknown to its job.
                    "shard" => {
                        "empty the database, and give the shards distinct keys or the route origin = \"key\""
                    }
                    _ => "rename or remove that key, and start the job again",
                })
            }
            (word, _) => link::reply(server, word),
        }
    }
}

struct Reply(Vec<Vec<u8>>);

impl Reply {
    fn item(&self, index: usize) -> &[u8] {
        self.0.get(index).map_or(&[], Vec::as_slice)
    }

    fn text(&self, index: usize) -> String {
        String::from_utf8_lossy(self.item(index)).into_owned()
    }

    fn word(&self) -> String {
        self.text(0)
    }

    /// What is in a row's way, which the items from `first` on say.
    fn obstacle(&self, first: usize) -> String {
        let key = shown(self.item(first + 1));
        match &*self.text(first) {
            "shard" => format!("the key {key} holds a row of {}", self.text(first + 2)),
            "denied" => format!("the user's ACL does not allow the key {key}"),
            _ => format!("the key {key} exists, the job did not write it, and `existing` is \"refuse\""),
        }
    }
}
