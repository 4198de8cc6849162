//! What a person has asked of a process, which excuses or demands certain events.

use plimsoll_engine::{Resync, TableName};

use crate::model::Database;

/// The tables of a resync or a repair.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    All,
    Tables(Vec<usize>),
}

impl Asked {
    pub(crate) fn has(&self, number: usize) -> bool {
        match self {
            Self::All => true,
            Self::Tables(numbers) => numbers.contains(&number),
        }
    }

    /// Both wishes at once.
    #[cfg(madsim)]
    pub(crate) fn and(self, earlier: Option<Self>) -> Self {
        match (earlier, self) {
            (None, asked) => asked,
            (Some(Self::Tables(earlier)), Self::Tables(more)) => Self::Tables([earlier, more].concat()),
            _ => Self::All,
        }
    }

    #[cfg(madsim)]
    pub(crate) fn to_repair(&self, database: &Database) -> plimsoll_engine::Repair {
        match self.to_option(database) {
            Resync::Tables(names) => plimsoll_engine::Repair::Tables(names),
            _ => plimsoll_engine::Repair::All,
        }
    }

    pub(crate) fn to_option(&self, database: &Database) -> Resync {
        match self {
            Self::All => Resync::All,
            Self::Tables(numbers) => {
                Resync::Tables(numbers.iter().map(|number| database.tables[*number].name.clone()).collect())
            }
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Intent {
    /// What a run's first batch may have copied again.
    pub(crate) resync: Option<Asked>,
    /// Whether it must, since no earlier run of the process can have.
    pub(super) is_resync_due: bool,
    /// The tables that it must park, and those that it may, since some process was asked to.
    pub(crate) park: Vec<usize>,
    pub(crate) may_park: Vec<usize>,
    /// The tables that it must have the sink forget, since the sink was allowed to leave their rows out.
    pub(super) waived: Vec<usize>,
    /// Those of them that it may resync, since some process was asked to.
    pub(super) may_resync: Vec<usize>,
    /// The tables that it must drop if the patterns leave them out. It must keep any other.
    pub(crate) drop_removed: Vec<TableName>,
    /// Whether a new job takes over.
    pub(crate) takeover: bool,
    /// Whether a run's first batch may have skipped to the binlog's end, to repair every table from there.
    pub(crate) may_skip_gap: bool,
}

impl Intent {
    pub(crate) fn new(resync: Option<Asked>, takeover: bool) -> Self {
        let takeover = takeover && resync != Some(Asked::All);
        Self { is_resync_due: resync.is_some(), takeover, resync, ..Self::default() }
    }

    /// Takes note that a run of the process has had a batch committed.
    pub(super) fn note_commit(&mut self) {
        self.is_resync_due = false;
        self.park.clear();
    }

    /// Takes note that the process knows its requests to be carried out, so that no later run may repeat them.
    pub(super) fn settle(&mut self) {
        self.resync = None;
        self.may_skip_gap = false;
    }
}
