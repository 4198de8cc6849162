//! Rewrites the sources in the current folder so that one build holds every mutant, and `MUTANT=<number>` turns one on.
//!
//! cargo-mutants builds each mutant by itself, which for the simulator takes most of a day. This takes its `--list --json`
//! on standard input, and a `cargo check` command as its arguments. It prints the number and the name of each mutant that compiles.

mod switch;

use std::collections::BTreeMap;
use std::error::Error;
use std::process::Command;

use serde::Deserialize;

use crate::switch::{Mutant, SourceFile};

/// A line of `cargo check --message-format json`.
#[derive(Deserialize)]
struct Report {
    message: Option<Diagnostic>,
}

#[derive(Deserialize)]
struct Diagnostic {
    level: String,
    rendered: String,
    spans: Vec<Span>,
}

#[derive(Deserialize)]
struct Span {
    file_name: String,
    byte_start: usize,
    is_primary: bool,
}

fn main() -> Result<(), Box<dyn Error>> {
    let command = Vec::from_iter(std::env::args().skip(1));
    let (program, arguments) = command.split_first().ok_or("the arguments are a `cargo check` command")?;
    let mut mutants = BTreeMap::<String, Vec<(usize, Mutant)>>::new();
    for (mutant, number) in serde_json::from_reader::<_, Vec<Mutant>>(std::io::stdin())?.into_iter().zip(1..)
    {
        mutants.entry(mutant.file.clone()).or_default().push((number, mutant));
    }
    let mut files = BTreeMap::new();
    for (path, mutants) in mutants {
        files.insert(path.clone(), SourceFile::new(std::fs::read_to_string(path)?, mutants)?);
    }
    loop {
        files.iter_mut().try_for_each(|(path, file)| std::fs::write(path, file.render()))?;
        let checked = Command::new(program).args(arguments).arg("--message-format=json").output()?;
        if checked.status.success() {
            break;
        }
        let reports = serde_json::Deserializer::from_slice(&checked.stdout).into_iter::<Report>();
        let mut errors = Vec::from_iter(reports.filter_map(|report| report.ok()?.message));
        errors.retain(|diagnostic| diagnostic.level == "error");
        let mut removed = 0;
        for error in &mut errors {
            error.spans.sort_by_key(|span| !span.is_primary);
            let remove = |span: &Span| files.get_mut(&span.file_name)?.remove_at(span.byte_start);
            removed += error.spans.iter().find_map(remove).unwrap_or(0);
        }
        if removed == 0 {
            errors.iter().for_each(|error| eprint!("{}", error.rendered));
            eprint!("{}", String::from_utf8_lossy(&checked.stderr));
            return Err("the check fails, and no mutant is the cause".into());
        }
        eprintln!("{removed} mutants do not compile");
    }
    files.values().flat_map(SourceFile::mutants).for_each(|(number, name)| println!("{number} {name}"));
    Ok(())
}
