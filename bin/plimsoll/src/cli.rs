//! The command line, and its help.

use std::path::PathBuf;

use clap::{Parser, Subcommand};

const GUIDE: &str = r#"A first job:

  1. On the server, which needs a row-format binlog, make an account:

       CREATE USER cdc@'%' IDENTIFIED BY '...';
       GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO cdc@'%';

  2. Write job.toml. Paths are relative to it, and ${NAME} in the URL is read from the environment:

       state_dir = "state"

       [source]
       url = "mysql://cdc:${CDC_PASSWORD}@127.0.0.1:3306"
       tables = ["shop.*"]        # globs; `exclude` takes the same

       [sink]                     # leave this out to keep a mirror in state_dir
       kind = "jsonl"
       path = "changes.jsonl"

  3. Run `plimsoll check job.toml`, which lists all that is still wrong and how to fix it.

  4. Run `plimsoll sync job.toml`, and `plimsoll status job.toml` beside it.

More keys, all optional:
  [source]
  start = "copy"                # or no copy: "now", a GTID set, "file:pos" or a time
  drop_removed = ["shop.old"]   # globs for tables that the sink drops once they are not captured
  on_schema_change = "recopy"   # or "stop", for DDL that cannot be applied in place
  accept_cascades = ["fk_name"] # foreign keys whose cascades are not followed, as globs
  ignore_statements_on = []     # globs for other tables that are changed in statement format
  trust_swaps = []              # globs for tables whose swaps by gh-ost need no comparison

  [source.tls]                  # without it, TLS is used if the server offers it, with any certificate
  mode = "verify-ca"            # or disabled, preferred, required, verify-identity
  ca = "ca.pem"

  [sink]
  kind = "mysql"                # or postgres, kafka, redis, elasticsearch
  url = "mysql://loader:${SINK_PASSWORD}@127.0.0.1:3307/report"
  existing = "refuse"           # or "replace" or "adopt", for rows that are there already

  [[sink.route]]                # renames tables, or merges shards
  from = "shop_*.orders_*"
  to = "orders"

  [columns]
  exclude = ["shop.users.ssn"]
  mask = ["shop.users.email"]   # by a keyed hash
  mask_key = "${MASK_KEY}"
  allow = ["shop.users.domain"] # shown, though it is made from a hidden column

  [snapshot]
  rows_per_second = 50000       # a limit on the copy; by default there is none
  chunk_rows = 8192
  readers = 4

  [recorder]                    # what `plimsoll trace` packs
  rows = "digests"              # or "whole"
  max_mib = 64
  enabled = true

  [monitor]
  listen = "127.0.0.1:7071"     # serves /metrics and /healthz
  webhook = "${WEBHOOK_URL}"    # is told when the job stops or falls behind
  lag_limit_seconds = 60

Exit status:
  0   done, or stopped by a signal
  1   stopped by something that needs a person
  2   bad usage or config
  3   differences found, by verify or replay
  75  gave up on an outage that may pass"#;

const SERVE_EXAMPLE: &str = r#"Example:
  openssl rand -hex 32 > token
  plimsoll serve --state-dir service --token-file token &
  curl -T job.toml -H "Authorization: Bearer $(cat token)" http://127.0.0.1:7070/api/jobs/orders"#;

/// Copies live MySQL tables without locks, then follows their changes, exactly once through any crash.
#[derive(Debug, Parser)]
#[command(name = "plimsoll", version, after_help = GUIDE, arg_required_else_help = true)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Copy the tables and follow their changes
    ///
    /// Runs until SIGINT or SIGTERM. Run it again after any stop or crash, and it resumes where the sink left
    /// off, in the middle of the copy too. At every commit the sink equals the source at one transaction
    /// boundary, for the key ranges copied so far. Where that cannot be kept, the job stops and says why.
    #[command(after_long_help = GUIDE)]
    Sync {
        /// The job's TOML file
        config: PathBuf,
        /// End once every table is copied and all that was logged before the start is committed; with 1 if a
        /// table had to be left out
        #[arg(long)]
        until_caught_up: bool,
    },
    /// Check the server, the account, the tables and the sink
    ///
    /// Lists every problem with the SQL or setting that fixes it, and exits with 1 if there is any. It changes
    /// and locks nothing, and works while the job runs.
    Check {
        /// The job's TOML file
        config: PathBuf,
    },
    /// Show the job's position, its lag, the binlog retention left and each table's progress
    ///
    /// Works while the job runs, and needs no server. For a stopped job it shows the last error and the command
    /// to run next.
    Status {
        /// The job's TOML file
        config: PathBuf,
        /// Print one JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print a table's rows from the mirror, one JSON object a line
    ///
    /// Works while the job runs, and needs no server. The rows are those of one commit. The mirror is the sink
    /// of a job whose config has no [sink].
    #[command(after_long_help = "Example:\n  plimsoll export job.toml shop.orders > orders.jsonl")]
    Export {
        /// The job's TOML file
        config: PathBuf,
        /// The table
        #[arg(value_name = "DB.TABLE")]
        table: String,
    },
    /// Copy these tables, or all, again
    ///
    /// Needs no server. A running job begins within a second or two, and a stopped one at its next start. Other
    /// tables keep streaming. With no table named, the job also gives up its position in the binlog: that is the
    /// way on after a purge, a move to another server, or the loss of the sink's data.
    #[command(after_long_help = "Example:\n  plimsoll resync job.toml shop.orders shop.customers")]
    Resync {
        /// The job's TOML file
        config: PathBuf,
        /// The tables, as `plimsoll status` lists them
        #[arg(value_name = "DB.TABLE")]
        tables: Vec<String>,
    },
    /// Suspend these tables, while the others flow
    ///
    /// This is the way past a row that the sink rejects. The sink gets nothing more of them, and `plimsoll status`
    /// shows them as suspended, until `plimsoll resync` copies them again. It needs no server.
    #[command(after_long_help = "Example:\n  plimsoll park job.toml shop.orders")]
    Park {
        /// The job's TOML file
        config: PathBuf,
        /// The tables, as `plimsoll status` lists them
        #[arg(value_name = "DB.TABLE", required = true)]
        tables: Vec<String>,
    },
    /// Withdraw every resync, park and repair that the job has not begun
    ///
    /// `plimsoll status` lists them. It needs no server, and exits with 1 if a running job begins one first.
    Cancel {
        /// The job's TOML file
        config: PathBuf,
    },
    /// Compare the sink with the source, and list the rows that differ
    ///
    /// Works while the job runs and the source is written to, and takes no lock. Each range is compared at one
    /// binlog position, so lag is no difference. It exits with 3 if there are any. On a stopped job whose position
    /// in the binlog is lost, --repair is the gentle way back.
    #[command(after_long_help = "Example:\n  plimsoll verify job.toml shop.orders --repair")]
    Verify {
        /// The job's TOML file
        config: PathBuf,
        /// Compare only these tables
        #[arg(value_name = "DB.TABLE")]
        tables: Vec<String>,
        /// Deliver the corrections through the job, and exit with 0 once they are committed
        #[arg(long)]
        repair: bool,
        /// Print one JSON object for each difference
        #[arg(long)]
        json: bool,
    },
    /// Pack the job's recording into one file, for `plimsoll replay` or a bug report
    ///
    /// Works while the job runs and after it has died, and needs no server.
    #[command(after_long_help = "Example:\n  plimsoll trace job.toml --out job.trace --redact")]
    Trace {
        /// The job's TOML file
        config: PathBuf,
        /// The file to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
        /// Leave out every key and value
        #[arg(long)]
        redact: bool,
    },
    /// Run a trace again, with no server
    ///
    /// Confirms that every output is reproduced and that the engine's invariants hold, or exits with 3. For a
    /// job that failed, it ends with the failure and the steps that led to it.
    #[command(after_long_help = "Example:\n  plimsoll replay job.trace --row 'shop.orders:[42]'")]
    Replay {
        /// A file from `plimsoll trace`, or from the simulator
        file: PathBuf,
        /// Tell this row's story; KEY is a JSON array
        #[arg(long, value_name = "DB.TABLE:KEY")]
        row: Option<String>,
        /// Print the machine's state after this step
        #[arg(long, value_name = "STEP")]
        until: Option<u64>,
        /// Write a page with a timeline of the run
        #[arg(long, value_name = "FILE")]
        html: Option<PathBuf>,
    },
    /// Run many jobs, behind a REST API and a web console
    ///
    /// Jobs of one source account share one binlog connection. With --zookeeper, several nodes share the jobs, and
    /// take over from one that dies. Runs until SIGINT or SIGTERM.
    #[command(after_long_help = SERVE_EXAMPLE)]
    Serve(Box<plimsoll_serve::Options>),
}
