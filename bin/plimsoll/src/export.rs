//! `plimsoll export`.

use std::io::{self, BufWriter, Write};

use plimsoll_embed::{Error, ErrorKind, Result};
use plimsoll_job::config::{Config, SinkChoice};
use plimsoll_jsonl::RowFormat;
use plimsoll_storage::Snapshot;

enum Failure {
    Mirror(Error),
    Output(io::Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Mirror(error)
    }
}

pub(crate) fn run(config: &Config, name: &str) -> Result<()> {
    let elsewhere = match &config.sink {
        SinkChoice::Mirror => None,
        SinkChoice::Jsonl(path) => Some(path.display().to_string()),
        SinkChoice::Remote(_) => Some("a server".to_owned()),
    };
    if let Some(elsewhere) = elsewhere {
        return Err(Error::new(
            ErrorKind::Config,
            format!("this job keeps no mirror: its rows go to {elsewhere}"),
        )
        .with_remedy("read them there, or run a job whose config has no [sink]"));
    }
    let snapshot = Snapshot::open(&config.state_dir)?;
    let mut named = snapshot.tables().filter(|table| table.name == name);
    let (Some(table), None) = (named.next(), named.next()) else {
        return Err(Error::new(ErrorKind::Config, format!("the mirror has no one table named {name}"))
            .with_remedy("write it as DB.TABLE; `plimsoll status` lists the tables"));
    };
    let warn = |why| drop(writeln!(io::stderr(), "warning: {name} {why}"));
    if snapshot.is_outdated(table) {
        warn(
            "is parked, is not captured any more or is being copied again, so these are its rows from before that began",
        );
    } else if !snapshot.is_complete(table) {
        warn("is not wholly copied yet, so these are only some of its rows");
    }

    let format = RowFormat::new(table);
    let mut line = Vec::new();
    let mut out = BufWriter::with_capacity(1 << 16, io::stdout().lock());
    let written = snapshot.rows(table, |row| {
        line.clear();
        format.write(row, &mut line)?;
        line.push(b'\n');
        out.write_all(&line).map_err(Failure::Output)
    });
    match written {
        Ok(()) => crate::printed(out.flush()),
        Err(Failure::Output(error)) => crate::printed(Err(error)),
        Err(Failure::Mirror(error)) => Err(error),
    }
}
