//! `plimsoll park`.

use plimsoll_embed::Result;
use plimsoll_job::config::Config;
use plimsoll_job::report::Report;
use plimsoll_job::requests::{self, Kind, TableSelection};

use crate::resync;

pub(crate) fn run(config: &Config, names: Vec<String>) -> Result<()> {
    Report::load(&config.state_dir).check_names(&names)?;
    let wanted = TableSelection { all: false, tables: names.into_iter().collect() };
    requests::save(&config.state_dir, Kind::Park, &wanted)?;
    resync::announce(config, format_args!("{wanted} will be suspended until a resync"));
    Ok(())
}
