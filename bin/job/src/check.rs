//! Lists all that would stop a job, and changes nothing.

use std::io;
use std::path::Path;

use plimsoll_embed::{Error, ErrorKind, Findings, Result};
use plimsoll_jsonl::JsonLines;
use plimsoll_kit::Route;
use plimsoll_storage::StateFolder;
use rustix::fs::Access;

use crate::config::{Config, SinkChoice};
use crate::{dry_run, read_only};

/// What was found, and the version of a sink that is a server.
pub type Checked = (Findings, Option<String>);

/// Looks at the source and the sink alone. `job_id` is the id in the job's store.
pub async fn servers(config: &Config, job_id: Option<u64>) -> Result<Checked> {
    let mut findings = config.job()?.check().await?;
    let sink = check_remote(config, job_id, &mut findings).await?;
    Ok((findings, sink.flatten()))
}

/// Looks at the state folder too, and makes a dry run of a start.
pub async fn all(config: &Config) -> Result<Checked> {
    let job = config.job()?;
    let is_running = StateFolder::is_locked(&config.state_dir);
    let mut findings = job.check().await?;
    findings.problems.extend(check_writable("the state folder", &config.state_dir, true).err());
    let mut held = Ok(None);
    // A running job has the changelog to itself, and has shown that it can start.
    if let (SinkChoice::Jsonl(path), false) = (&config.sink, is_running) {
        held = JsonLines::last_batch(path);
        findings.problems.extend(check_writable("the changelog", path, false).err());
    }
    // What is wrong with the state is found in the dry run.
    let sink = check_remote(config, read_only::job_id(config).unwrap_or(None), &mut findings).await?;
    let found = match held {
        Ok(_) if is_running || findings.tables.is_none() || sink == Some(None) => Ok(()),
        Ok(_) => dry_run::run(config, job).await,
        Err(error) => Err(error),
    };
    let is_listed = |error: &Error| findings.problems.iter().any(|listed| is_same(listed, error));
    findings.problems.extend(found.err().filter(|error| !is_listed(error)));
    Ok((findings, sink.flatten()))
}

/// If the sink is a server, adds what is wrong with it, and gives its version unless it cannot be reached.
async fn check_remote(
    config: &Config,
    job_id: Option<u64>,
    findings: &mut Findings,
) -> Result<Option<Option<String>>> {
    let SinkChoice::Remote(remote) = &config.sink else { return Ok(None) };
    let report = remote.destination()?.check(job_id, &findings.schemas).await;
    findings.problems.extend(report.problems);
    findings.warnings.extend(report.warnings);
    let names = findings.schemas.iter().map(|table| &table.name).chain(&findings.refused);
    for route in remote.target.routes.iter().map(Route::from).filter(|_| findings.tables.is_some()) {
        if !names.clone().any(|name| route.matches(name)) {
            let cause = format!("the route from {:?} matches no captured table", route.text());
            findings
                .warnings
                .push(Error::new(ErrorKind::Config, cause).with_remedy("correct it or remove it"));
        }
    }
    Ok(Some(report.version))
}

/// Whether two errors are one, met while doing different things.
pub(crate) fn is_same(one: &Error, other: &Error) -> bool {
    one.cause().ends_with(other.cause()) || other.cause().ends_with(one.cause())
}

/// Whether `path` can be written, or made along with the folders that it lacks.
fn check_writable(what: &str, path: &Path, is_folder: bool) -> Result<()> {
    let check = || {
        let path = std::path::absolute(path)?;
        let nearest = path.ancestors().find(|own| own.exists()).unwrap_or(&path);
        if !nearest.is_dir() && (is_folder || nearest != path) {
            return Err(io::Error::other(format!("{} is not a folder", nearest.display())));
        }
        Ok(rustix::fs::access(nearest, Access::READ_OK | Access::WRITE_OK)?)
    };
    check().map_err(|why| {
        Error::new(ErrorKind::State, format!("cannot write {what} {}: {why}", path.display()))
            .with_remedy("correct its path in the config, or its permissions")
    })
}
