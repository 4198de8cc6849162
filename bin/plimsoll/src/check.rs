//! `plimsoll check`.

use std::io::{self, Write};
use std::path::Path;

use plimsoll_embed::{Error, ErrorKind, Findings, Result};
use plimsoll_job::config::Config;
use plimsoll_job::remedy;

use crate::status;

pub(crate) fn run(config: &Config) -> Result<()> {
    let (findings, sink) = crate::run_jobs(plimsoll_job::check::all(config))?;
    crate::printed(print(&findings, sink, &config.path, &mut io::stdout().lock()))?;
    match findings.problems.len() {
        0 => Ok(()),
        count => Err(Error::new(ErrorKind::Source, format!("found {}", counted(count, "problem")))
            .with_remedy("apply each fix that is listed, then check again")),
    }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn kept_rows(findings: &Findings) -> String {
    let size_mib = findings.kept_bytes.div_ceil(1 << 20).max(1);
    let tables = counted(findings.kept_tables, "table");
    format!("about {size_mib} MiB in the state folder, to follow cascades into {tables}")
}

fn print(findings: &Findings, sink: Option<String>, config: &Path, out: &mut impl Write) -> io::Result<()> {
    for (label, value) in [
        ("server", findings.version.clone()),
        ("retention", findings.retention.map(|retention| status::kept(retention.kept()))),
        ("tables", findings.tables.map(|count| count.to_string())),
        ("kept rows", (findings.kept_tables > 0).then(|| kept_rows(findings))),
        ("sink", sink),
    ] {
        value.iter().try_for_each(|value| writeln!(out, "{label:<9} {value}"))?;
    }
    for (label, errors) in [("warning", &findings.warnings), ("problem", &findings.problems)] {
        for error in errors {
            writeln!(out, "\n{label:<9} {}", error.cause())?;
            if let Some(fix) = error.structured_remedy() {
                writeln!(
                    out,
                    "fix       {}",
                    fix.format_commands(|command| remedy::for_shell(command, config)).as_str()
                )?;
            }
        }
    }
    if findings.problems.is_empty() {
        writeln!(out, "\nno problems, {}", counted(findings.warnings.len(), "warning"))?;
    }
    Ok(())
}
