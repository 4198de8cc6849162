//! Cuts a batch into steps, and has `lua/batch.lua` stage, commit and apply them. That script keeps a job's epoch and last batch.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use plimsoll_engine::{BatchId, Error, Result, Row, Run, Transaction};
use plimsoll_kit::rejected;
use plimsoll_kit::sink::{finding, outage};
use redis::Script;

use crate::codec::Codec;
use crate::connection::{Connection, server_error};
use crate::layout::quoted;
use crate::step::{Command, Size, Step};
use crate::{OWN_PREFIX, VERSION, server};

const STEP_BYTES: usize = 4 << 20;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

static SCRIPT: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!(include_str!("lua/commands.lua"), include_str!("lua/batch.lua"))));

pub(crate) fn job_name(job: u64) -> String {
    format!("{job:016x}")
}

pub(crate) fn check_version(server: &str, found: u64) -> Result<()> {
    Error::check_format(format_args!("a record in Redis at {server}"), found, VERSION..=VERSION)
}

/// The script has an empty text for no batch.
fn parse_batch(text: &str) -> Result<Option<BatchId>> {
    (!text.is_empty()).then(|| text.parse()).transpose()
}

fn format_batch(batch: Option<BatchId>) -> String {
    batch.map(|batch| batch.to_string()).unwrap_or_default()
}

/// A job's last batch, and whether all of it is applied. It changes nothing.
pub(crate) async fn peek(connection: &Connection, job: u64) -> Result<(Option<BatchId>, bool)> {
    let mut reads = redis::pipe();
    reads.hmget(format!("{OWN_PREFIX}job:{}", job_name(job)), &["version", "batch"]);
    reads.sismember(format!("{OWN_PREFIX}unfinished"), job_name(job));
    let ((version, held), is_unfinished): ((Option<u64>, Option<String>), bool) =
        connection.pipe(&reads).await?;
    check_version(&connection.server, version.unwrap_or(VERSION))?;
    Ok((parse_batch(&held.unwrap_or_default())?, !is_unfinished))
}

/// Makes the server hold no batch of the job, whose next run then copies every table again.
pub(crate) async fn forget(connection: &Connection, job: u64) -> Result<()> {
    // Records of a later version are not this one's to change.
    peek(connection, job).await?;
    connection
        .query(&redis::Cmd::hdel(format!("{OWN_PREFIX}job:{}", job_name(job)), &["batch", "open"]))
        .await
}

pub(crate) struct Ledger {
    connection: Connection,
    run: Run,
    job: String,
    step_keys: usize,
    argument_bytes_max: usize,
    held: Option<BatchId>,
    open: OpenBatch,
}

#[derive(Default)]
struct OpenBatch {
    staged_steps: usize,
    writes_rows: bool,
    /// The one that is being filled.
    step: Step,
    /// The source transaction under way, and what the step held before it.
    transaction: Option<Transaction>,
    transaction_start: Size,
}

impl Ledger {
    /// Fences older runs, and applies the rest of the last batch.
    pub(crate) async fn open(connection: Connection, run: &Run, step_keys: usize) -> Result<Self> {
        let mut ledger = Self {
            argument_bytes_max: server::argument_bytes_max(&connection).await?,
            connection,
            run: run.clone(),
            job: job_name(run.job()),
            step_keys,
            held: None,
            open: OpenBatch::default(),
        };
        ledger.held = parse_batch(&ledger.call("open", &ledger.job, VERSION).await?.text(1))?;
        ledger.finish(&ledger.job).await?;
        Ok(ledger)
    }

    /// The last batch committed.
    pub(crate) fn held(&self) -> Option<BatchId> {
        self.held
    }

    pub(crate) async fn probe(&self) -> Result<()> {
        self.call("probe", &self.job, format_batch(self.held)).await.map(drop)
    }

    /// Drops the staged steps, which may be what has filled the server. If that fails, the next `open` drops them.
    pub(crate) async fn close(self) {
        drop(tokio::time::timeout(CLOSE_TIMEOUT, self.call("close", &self.job, "")).await);
    }

    /// For commands that readers must see together with those before them.
    pub(crate) fn step(&mut self) -> &mut Step {
        &mut self.open.step
    }

    /// Adds a command that may begin a new step.
    pub(crate) async fn add(&mut self, header: &[u8], command: Command, key: Option<&[u8]>) -> Result<()> {
        self.make_room(None).await?;
        self.open.step.add(header, command, key);
        Ok(())
    }

    /// Adds a row to the step, unless it is too large.
    pub(crate) fn write(&mut self, codec: &Arc<Codec>, key: &[u8], row: Row<'_>) -> Result<()> {
        let reject = |why: String| rejected("Redis", &codec.table, row, why);
        let limit = self.argument_bytes_max / 4;
        self.open.writes_rows = true;
        match self.open.step.write(codec, key, row).map_err(|why| reject(why.to_string()))? {
            bytes if bytes <= limit => Ok(()),
            bytes => Err(reject(format!(
                "it takes {bytes} bytes, and the limit is {limit}, a quarter of proto-max-bulk-len"
            ))),
        }
    }

    /// Stages a step that is full: between two transactions, unless one fills a step by itself.
    pub(crate) async fn make_room(&mut self, transaction: Option<Transaction>) -> Result<()> {
        let is_new = transaction.is_none() || transaction != self.open.transaction;
        let start = if is_new { Size::default() } else { self.open.transaction_start };
        let size = self.open.step.size();
        let bytes_max = STEP_BYTES.min(self.argument_bytes_max / 8);
        if size.keys - start.keys >= self.step_keys || size.bytes - start.bytes >= bytes_max {
            self.stage().await?;
        }
        if is_new {
            self.open.transaction = transaction;
            self.open.transaction_start = self.open.step.size();
        }
        Ok(())
    }

    async fn stage(&mut self) -> Result<()> {
        self.call("stage", &self.job, (self.open.staged_steps, self.open.step.bytes())).await?;
        self.open.staged_steps += 1;
        self.open.step = Step::default();
        self.open.transaction_start = Size::default();
        Ok(())
    }

    /// Commits the batch with these `changes` to the registry, and applies all of it. It does nothing, and returns false, if
    /// another job has changed the registry since those were checked.
    pub(crate) async fn commit(&mut self, id: Option<BatchId>, changes: &str) -> Result<bool> {
        if self.open.staged_steps > 0 && self.open.step.size().keys > 0 {
            self.stage().await?;
        }
        let OpenBatch { staged_steps, step, writes_rows, .. } = &self.open;
        let arguments =
            (staged_steps, step.bytes(), format_batch(self.held), format_batch(id), writes_rows, changes);
        match &*self.call("commit", &self.job, arguments).await?.text(0) {
            "revised" => return Ok(false),
            "more" => self.finish(&self.job).await?,
            _ => {}
        }
        self.held = id;
        self.open = OpenBatch::default();
        Ok(true)
    }

    /// Applies what is left of every job's last batch.
    pub(crate) async fn finish_all(&self) -> Result<()> {
        let unfinished = redis::Cmd::smembers(format!("{OWN_PREFIX}unfinished"));
        for job in self.connection.query::<Vec<String>>(&unfinished).await? {
            self.finish(&job).await?;
        }
        Ok(())
    }

    async fn finish(&self, job: &str) -> Result<()> {
        while self.call("finish", job, VERSION).await?.text(0) == "more" {}
        Ok(())
    }

    /// Runs the script. Only the replies `done`, `more` and `revised` are no errors.
    async fn call(&self, verb: &str, job: &str, arguments: impl redis::ToRedisArgs) -> Result<Reply> {
        let mut call = SCRIPT.arg(verb);
        call.arg(job).arg(self.step_keys).arg(self.run.epoch()).arg(arguments);
        let reply = Reply(self.connection.run(&call).await?);
        let server = &self.connection.server;
        let changed = |what: &str| outage(format!("Redis at {server} {what}"));
        let number = reply.text(1).parse().unwrap_or(0);
        Err(match &*reply.text(0) {
            "done" | "more" | "revised" => return Ok(reply),
            "fenced" => {
                self.run.check_epoch(number)?;
                changed("was emptied, or another job has taken a table over")
            }
            "holds" => changed(&format!(
                "holds the batch {:?}, and not {:?}",
                reply.text(1),
                format_batch(self.held)
            )),
            "version" => {
                check_version(server, number)?;
                server_error(server, &reply.text(1))
            }
            "rejected" => self.open.step.rejection(number as usize, reply.conflict(2)),
            "blocked" => {
                let cause =
                    format!("Redis at {server} cannot finish a committed batch: {}", reply.conflict(1));
                finding(
                    cause,
                    match &*reply.text(1) {
                        // Removing the key would cost the other shard its row, unknown to its job.
                        "shard" => {
                            "empty the database, and give the shards distinct keys or the route origin = \"key\""
                        }
                        _ => "rename or remove that key, and start the job again",
                    },
                )
            }
            _ => server_error(server, &reply.text(1)),
        })
    }
}

/// A status, and its details.
struct Reply(Vec<Vec<u8>>);

impl Reply {
    fn text(&self, index: usize) -> String {
        self.0.get(index).map(|item| String::from_utf8_lossy(item).into_owned()).unwrap_or_default()
    }

    /// Why a row cannot be written, which the items from `first` on say.
    fn conflict(&self, first: usize) -> String {
        let key = quoted(self.text(first + 1).as_bytes());
        match &*self.text(first) {
            "shard" => format!("the key {key} holds a row of {}", self.text(first + 2)),
            "denied" => format!("the user's ACL does not allow the key {key}"),
            _ => format!("the key {key} exists, the job did not write it, and `existing` is \"refuse\""),
        }
    }
}
