//! What has been measured, run by run.

use std::collections::BTreeMap;

use crate::arguments::Contender;
use crate::process::Usage;
use crate::statistics::median;

#[derive(Debug, Default)]
pub struct Figures {
    pub timed: BTreeMap<(Work, Contender), Vec<Timed>>,
    /// The commits a second that each busy copy ran under.
    pub busy_rates: Vec<f64>,
    pub lags: BTreeMap<Contender, Vec<Lag>>,
    /// One small append and its `fdatasync`, on a quiet disk.
    pub fsync: Option<Spread>,
    pub starts: Vec<Starts>,
    /// Percentages of a core.
    pub idle: Vec<f64>,
}

impl Figures {
    /// The median of one figure, if that contender did that work.
    pub fn median(&self, work: Work, contender: Contender, figure: fn(&Timed) -> f64) -> Option<f64> {
        Some(median(self.timed.get(&(work, contender))?.iter().map(figure)))
    }
}

/// Something that a process does from its start to its end.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum Work {
    Copy,
    Mirror,
    Collated,
    CascadingCopy,
    Busy,
    TenfoldCopy,
    Stream,
    CascadingStream,
    TenfoldStream,
    Single,
    CopyInto(System),
    UpdatesInto(System),
}

/// A sink that is a server.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub enum System {
    Kafka,
    MySql,
    Postgres,
    Redis,
    Search,
}

impl System {
    fn name(self) -> &'static str {
        match self {
            Self::Kafka => "Kafka",
            Self::MySql => "MySQL",
            Self::Postgres => "PostgreSQL",
            Self::Redis => "Redis",
            Self::Search => "OpenSearch",
        }
    }
}

impl Work {
    pub fn name(self) -> String {
        let name = match self {
            Self::CopyInto(system) => return format!("Copy into {}", system.name()),
            Self::UpdatesInto(system) => return format!("Updates into {}", system.name()),
            Self::Copy => "Copy",
            Self::Mirror => "Copy into the mirror",
            Self::Collated => "Copy, collated key",
            Self::CascadingCopy => "Copy, cascading key",
            Self::CascadingStream => "Stream, cascading key",
            Self::Busy => "Copy under writes",
            Self::TenfoldCopy => "Copy, tenfold",
            Self::Stream => "Stream",
            Self::TenfoldStream => "Stream, tenfold",
            Self::Single => "Single-row transactions",
        };
        name.to_owned()
    }

    pub fn contender_name(self, contender: Contender) -> &'static str {
        match (contender, self) {
            (Contender::Floors, Self::Copy) => "`mysql --quick`",
            (Contender::Floors, Self::CopyInto(_)) => "`mysqldump \\| mysql`",
            (Contender::Floors, _) => "`mysqlbinlog --raw`",
            _ => contender.name(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Timed {
    pub records: usize,
    pub usage: Usage,
    /// From the first record in the file to the end of the process. NaN for a sink that is no file.
    pub from_first_seconds: f64,
    pub server_cpu_seconds: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Spread {
    pub median_ms: f64,
    pub p99_ms: f64,
}

#[derive(Clone, Copy, Debug)]
pub struct Lag {
    /// From the source's acknowledgement until the change is durable in the sink.
    pub durable: Spread,
    /// From the same moment until it can be read there.
    pub visible: Spread,
    /// From sending the statement until the acknowledgement.
    pub source_commit: Spread,
    pub rate: f64,
}

/// The seconds to the first row, in each run, at one position in a binlog file.
#[derive(Debug, Default)]
pub struct Starts {
    pub binlog_bytes: u64,
    pub new: Vec<f64>,
    pub killed_copying: Vec<f64>,
    pub killed_following: Vec<f64>,
}

impl Starts {
    pub fn medians(&self) -> [f64; 3] {
        [&self.new, &self.killed_copying, &self.killed_following].map(|runs| median(runs.iter().copied()))
    }
}
