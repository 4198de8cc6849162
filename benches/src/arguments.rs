//! The command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

/// Runs Plimsoll beside its peers against one real MySQL, and prints tables of figures and targets.
#[derive(Debug, Parser)]
#[command(name = "side-by-side", args_override_self = true)]
pub struct Arguments {
    /// What to measure, separated by commas. They always run in the order listed here
    #[arg(long, value_delimiter = ',')]
    #[arg(
        default_value = "copy,mirror,collated,stream,single,cascading,busy,lag,start,idle,kafka,mysql,postgres,redis,opensearch"
    )]
    pub scenarios: Vec<Scenario>,
    /// Whom to measure, separated by commas
    #[arg(long, value_delimiter = ',', default_value = "plimsoll,debezium,flink,floors")]
    pub contenders: Vec<Contender>,
    /// How many runs each median is taken over
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    pub runs: u32,
    /// The rows of the table. The backlogs and the late binlog are in proportion
    #[arg(long, default_value_t = FULL_ROWS, value_parser = rows)]
    pub rows: u32,
    /// How many untimed copies a Kafka broker takes first. After fewer it is still compiling its own code in the timed ones
    #[arg(long, default_value_t = 10)]
    pub warming_copies: u32,
    /// What Plimsoll writes to Kafka. The target is set for Debezium's format
    #[arg(long, default_value = "debezium", value_parser = ["debezium", "plimsoll"])]
    pub kafka_format: String,
    /// The binary to measure
    #[arg(long, default_value = "target/release/plimsoll")]
    pub plimsoll: PathBuf,
    /// The folder of the Java harnesses, built with `mvn package`
    #[arg(long, default_value = "benches/peers")]
    pub peers: PathBuf,
    /// The `java` that runs them, by its full path [default: the newest in /usr/lib/jvm, else the one on the PATH]
    #[arg(long)]
    pub java: Option<PathBuf>,
}

/// The size that the targets are set for.
pub const FULL_ROWS: u32 = 2_000_000;

fn rows(text: &str) -> Result<u32, String> {
    let valid = |rows: &u32| (1..=FULL_ROWS).contains(rows) && rows.is_multiple_of(1000);
    text.parse().ok().filter(valid).ok_or(format!("expected a multiple of 1000, up to {FULL_ROWS}"))
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, ValueEnum)]
pub enum Scenario {
    /// Copy the table
    Copy,
    /// Copy it into the mirror (Plimsoll alone)
    Mirror,
    /// Copy it under a collated string key (Plimsoll alone)
    Collated,
    /// Catch up with a backlog of transactions of 20 rows
    Stream,
    /// Catch up with a backlog of single-row transactions
    Single,
    /// Copy and stream the table with a foreign key that cascades (Plimsoll alone)
    Cascading,
    /// Copy under 2,000 write transactions a second (Plimsoll alone)
    Busy,
    /// Follow 1,000 transactions a second (Plimsoll and Debezium)
    Lag,
    /// Start, and restart after SIGKILL, early and late in a binlog file (Plimsoll alone)
    Start,
    /// Follow a quiet server (Plimsoll alone)
    Idle,
    /// Copy into Kafka (Plimsoll and Debezium), then catch up with a backlog of updates
    Kafka,
    /// The same into MySQL (Plimsoll and the floor)
    Mysql,
    /// The same into PostgreSQL (Plimsoll alone)
    Postgres,
    /// The same into Redis (Plimsoll alone)
    Redis,
    /// The same into OpenSearch (Plimsoll alone)
    Opensearch,
    /// Copy and stream ten times the rows, which takes 20 GB of disk and 6 GB of memory (Plimsoll alone)
    Tenfold,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd, ValueEnum)]
pub enum Contender {
    Plimsoll,
    Debezium,
    Flink,
    /// `mysql --quick` for a copy, `mysqlbinlog --raw` for a backlog, and `mysqldump | mysql` into MySQL
    Floors,
}

impl Contender {
    pub const PEERS: [Self; 2] = [Self::Debezium, Self::Flink];

    /// As on the command line. A peer's folder has the same name.
    pub fn word(self) -> &'static str {
        match self {
            Self::Plimsoll => "plimsoll",
            Self::Debezium => "debezium",
            Self::Flink => "flink",
            Self::Floors => "floors",
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Plimsoll => "Plimsoll",
            Self::Debezium => "Debezium",
            Self::Flink => "Flink CDC",
            Self::Floors => "the floor",
        }
    }
}
