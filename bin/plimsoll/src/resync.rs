//! `plimsoll resync`.

use std::io::{self, Write};

use plimsoll_embed::Result;
use plimsoll_job::config::Config;
use plimsoll_job::report::Report;
use plimsoll_job::requests::{self, Kind, TableSelection};
use plimsoll_storage::StateFolder;

pub(crate) fn run(config: &Config, names: Vec<String>) -> Result<()> {
    Report::load(&config.state_dir).check_names(&names)?;
    let wanted = TableSelection { all: names.is_empty(), tables: names.into_iter().collect() };
    requests::save(&config.state_dir, Kind::Resync, &wanted)?;
    announce(config, format_args!("{wanted} will be copied again"));
    Ok(())
}

/// Says what has been asked of the job, and when it will begin.
pub(crate) fn announce(config: &Config, what: std::fmt::Arguments<'_>) {
    let when = match StateFolder::is_locked(&config.state_dir) {
        true => "the running job begins in a moment".to_owned(),
        false => {
            format!("to begin, run `{}`", plimsoll_job::remedy::command_line("sync", &config.path, None))
        }
    };
    drop(writeln!(io::stderr(), "{what}: {when}"));
}
