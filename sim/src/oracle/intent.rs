//! What a person has asked of a process, which excuses or demands certain events.

use plimsoll_engine::Resync;

use crate::model::Database;

/// The tables of a resync.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    All,
    Tables(Vec<usize>),
}

impl Asked {
    pub(super) fn has(&self, number: usize) -> bool {
        match self {
            Self::All => true,
            Self::Tables(numbers) => numbers.contains(&number),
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
    /// Whether a new job takes over.
    pub(crate) takeover: bool,
}

impl Intent {
    pub(crate) fn new(resync: Option<Asked>, takeover: bool) -> Self {
        Self { is_resync_due: resync.is_some(), takeover: takeover && resync != Some(Asked::All), resync }
    }

    /// Takes note that a run of the process has had so many batches committed.
    pub(super) fn count_commits(&mut self, commits: usize) {
        self.is_resync_due = false;
        // The third is sealed only once the job has learnt that the first was committed.
        self.resync.take_if(|_| commits >= 3);
    }
}
