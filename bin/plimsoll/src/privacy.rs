//! Keeps what the commands write from other users.

use plimsoll_job::config::{Config, SinkChoice};
use plimsoll_storage::StateFolder;
use rustix::fs::Mode;
use rustix::process::umask;

/// The umask that the process was started with.
#[derive(Clone, Copy)]
pub(crate) struct Umask(Mode);

impl Umask {
    /// Gives every new file to its owner alone, also those of RocksDB.
    pub(crate) fn tighten() -> Self {
        Self(umask(Mode::RWXG | Mode::RWXO))
    }

    /// A state folder that is shared with a group must go on being readable by it, as its files come and go.
    pub(crate) fn fit(self, config: &Config) {
        if plimsoll_private::is_shared(&config.state_dir) {
            umask(self.0 | Mode::RWXO);
        }
    }
}

/// Closes a changelog that an earlier release made for every user to read. Call it before the state folder is locked: that
/// closes the folder, so whatever mode the changelog is given from then on stays.
pub(crate) fn close_old_changelog(config: &Config) {
    if let SinkChoice::Jsonl(path) = &config.sink
        && StateFolder::was_left_open_with(&config.state_dir, path)
    {
        plimsoll_private::close(path);
        tracing::warn!(
            "every user could read {}, so it is now private; if a consumer runs as another user, let it in with chgrp \
             and chmod, which will stay",
            path.display()
        );
    }
}
