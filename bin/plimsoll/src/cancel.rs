//! `plimsoll cancel`.

use std::io::{self, Write};

use plimsoll_embed::{Error, ErrorKind, Result};
use plimsoll_job::config::Config;
use plimsoll_job::requests::{self, Kind, RequestState};

pub(crate) fn run(config: &Config) -> Result<()> {
    let taken = requests::cancel(&config.state_dir)?;
    let mut begun = Vec::new();
    if taken.is_empty() {
        drop(writeln!(io::stderr(), "no request is waiting"));
    }
    for (kind, wanted, state) in taken {
        let kind = match kind {
            Kind::Resync => "resync",
            Kind::Park => "parking",
            Kind::Repair => "repair",
        };
        let what = wanted.map_or(format!("an unreadable {kind}"), |wanted| format!("the {kind} of {wanted}"));
        match state {
            RequestState::Cancelled => drop(writeln!(io::stderr(), "{what} is cancelled")),
            _ => begun.push(what),
        }
    }
    match begun.is_empty() {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::State, format!("the job has just begun {}", begun.join(" and ")))),
    }
}
